// Follow the run as it changes.
const POLL_MILLISECONDS = 2000, CAMERA_POLLS = 5;
let shownState = null, polls = 0;

function showState() {
  const { name, unreviewed, real, false_alarms, unfinished } = state;
  $("name").textContent = name;
  document.title = `${unreviewed ? `(${unreviewed}) ` : ""}${name}: dualvad review`;
  $("counts").textContent = `${unreviewed.toLocaleString("en")} to review · ${real} real · ${counted(false_alarms, "false alarm")}${unfinished && ` · so far ${unfinished}`}`;
  $("zone").textContent = state.has_times ? `Times are in ${state.zone}` : "";
  $("show-lesson").disabled = !(real || false_alarms);
  setOptions(fields.camera, state.cameras);
  setOptions(fields.label, state.labels);
  if ($("labels").children.length !== state.known_labels.length) $("labels").replaceChildren(...state.known_labels.map(each => new Option(each)));
  for (const field of document.querySelectorAll("[data-needs]")) field.hidden = !(state[field.dataset.needs].length ?? state[field.dataset.needs]);
}

// Search hits and a chosen moment that the filters leave out are in no list that is loaded again.
async function catchUp(now) {
  if (view === "timeline") loadView();
  if (!await loadList({ quietly: true })) return;
  if (now.verdicts_version !== shownState.verdicts_version) {
    for (const item of new Set([chosen, ...shownSearch ? items : []])) if (item) await reload(item);
  }
  shownState = now;
}

async function follow() {
  try {
    if ($("sign-in").open || (document.hidden && state)) return;
    state = await get("state");
    setProblem("state", "");
    showState();
    if (!shownState) {
      shownState = state;
      await followAddress({ isFirst: true });
    } else if ((state.version !== shownState.version || (problems.has("list") && !items.length)) && !unsaved.length) await catchUp(state);
    if (view === "cameras" && ++polls % CAMERA_POLLS === 0) loadCameras();
  } catch (error) {
    if (!$("sign-in").open) setProblem("state", error.message);
  }
}

$("sign-in").onclose = () => {
  sessionStorage.setItem("key", /^[ -~]*$/.test($("key").value) ? $("key").value.trim() : "");
  $("keep-key").checked ? localStorage.setItem("key", sessionStorage.getItem("key")) : localStorage.removeItem("key");
  follow();
};
document.onvisibilitychange = follow;
showView("events");
(async function poll() {
  await follow();
  setTimeout(poll, POLL_MILLISECONDS);
})();
