// The filters, the keys, and following the run as it changes.
const POLL_MILLISECONDS = 2000;
let shownVersion;

// The address holds the filters, so that a reload or a bookmark keeps them.
function applyFilters() {
  history.replaceState(null, "", `#${query(filters())}`);
  if (!$("timelines").hidden) loadTimelines();
  return loadList();
}

function setOptions(select, values) {
  const value = select.value, wanted = [...new Set([...values, value])].filter(Boolean);
  if (wanted.join("\n") === [...select.options].slice(1).map(option => option.value).join("\n")) return;
  select.replaceChildren(select.options[0], ...wanted.map(each => new Option(each, each)));
  select.value = value;
}

function showState() {
  const { name, unreviewed, real, false_alarms, unfinished } = state, { camera, label } = $("filters").elements;
  $("name").textContent = name;
  document.title = `${unreviewed ? `(${unreviewed}) ` : ""}${name}: dualvad review`;
  $("counts").textContent = `${unreviewed.toLocaleString("en")} to review · ${real} real · ${counted(false_alarms, "false alarm")}${unfinished && ` · so far ${unfinished}`}`;
  $("zone").textContent = state.has_times ? `Times of day are in ${state.zone}.` : "";
  setOptions(camera, state.cameras);
  setOptions(label, state.labels);
  if ($("labels").children.length !== state.known_labels.length) $("labels").replaceChildren(...state.known_labels.map(each => new Option(each)));
  for (const field of document.querySelectorAll("[data-needs]")) field.hidden = !(state[field.dataset.needs].length ?? state[field.dataset.needs]);
}

async function follow() {
  try {
    if ($("sign-in").open || (document.hidden && state)) return;
    state = await get("state");
    setProblem("state", "");
    showState();
    if (shownVersion === undefined) {
      shownVersion = state.version;
      await loadList();
    } else if (state.version !== shownVersion && !unsaved.size) {
      if (!$("timelines").hidden && !$("timelines").dataset.extended) loadTimelines();
      const { version } = state;
      if (search || await loadList(true)) shownVersion = version;
    }
  } catch (error) {
    if (!$("sign-in").open) setProblem("state", error.message);
  }
}

const type = field => () => {
  $(field).focus();
  field === "corrected_label" ? $(field).select() : $(field).setSelectionRange?.(1e6, 1e6);
};
const KEYS = {
  r: ACTIONS.real, f: ACTIONS.false_alarm, c: inTurn(() => mark("")), u: ACTIONS.undo, m: ACTIONS.like,
  j: ACTIONS.skip, arrowdown: ACTIONS.skip, k: inTurn(() => step(-1)), arrowup: inTurn(() => step(-1)),
  l: type("corrected_label"), n: type("note"), a: type("question"), "/": type("phrase"), "?": () => $("keys").showModal(),
  " ": () => player.paused ? player.play().catch(() => {}) : player.pause(),
  arrowleft: () => { player.currentTime -= 1; }, arrowright: () => { player.currentTime += 1; },
  escape: () => search && searchFor(null),
};
document.onkeydown = event => {
  const { target } = event, key = event.key?.toLowerCase();
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing || document.querySelector("dialog[open]")) return;
  if (target.matches("input, select")) {
    if (key === "escape" && target.closest("#remarks")) target.value = target.defaultValue;
    if (key === "escape" || (key === "enter" && target.closest("#remarks"))) target.blur();
  } else if (Object.hasOwn(KEYS, key) && !(key === " " && target.matches("button:focus-visible, summary, video"))) {
    event.preventDefault();
    if (!(event.repeat && "rfcu".includes(key))) KEYS[key]();  // A key that is held down marks only one.
  }
};

$("filters").onchange = ({ target }) => {
  if (target.matches("select")) target.blur();  // The next key is for the event, and not for this menu.
  applyFilters();
};
$("filters").onreset = () => setTimeout(applyFilters);
$("filters").onsubmit = event => event.preventDefault();
$("show-filters").onclick = () => { $("show-filters").ariaExpanded = document.body.classList.toggle("filtering"); };
$("show-keys").onclick = KEYS["?"];
$("sign-in").onclose = () => {
  sessionStorage.setItem("key", /^[ -~]*$/.test($("key").value) ? $("key").value.trim() : "");
  follow();
};

for (const [name, value] of new URLSearchParams(location.hash.slice(1))) {
  const field = $("filters").elements.namedItem(name);
  if (["camera", "label"].includes(name)) field.append(new Option(value, value));
  if (field) field.value = value;
}
(async function poll() {
  await follow();
  setTimeout(poll, POLL_MILLISECONDS);
})();
