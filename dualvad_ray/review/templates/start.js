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

// An alert links to its event, and the list may not reach that far.
let linked = linkInTheAddress();
function linkInTheAddress() {
  const { event, on, at } = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  return event && { event, on, at };
}

async function openLink(link) {
  try {
    const item = await get("event", link);
    choose(items.find(listed => nameOf(listed) === nameOf(item)) ?? item);
    linked = null;
    setProblem("link", "");
  } catch (error) {
    setProblem("link", error.message);
  }
}
onhashchange = () => (linked = linkInTheAddress()) && openLink(linked);

async function follow() {
  try {
    if ($("sign-in").open || (document.hidden && state)) return;
    state = await get("state");
    setProblem("state", "");
    showState();
    if (shownVersion === undefined) {
      const { version } = state;
      const link = linked;
      if (await loadList() || items.length) shownVersion = version;
      if (link) await openLink(link);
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
  r: ACTIONS.real, f: ACTIONS.false_alarm, c: () => mark(""), u: ACTIONS.undo, m: ACTIONS.like,
  j: ACTIONS.skip, arrowdown: ACTIONS.skip, k: () => step(-1), arrowup: () => step(-1),
  l: type("corrected_label"), n: type("note"), a: type("question"), "/": type("phrase"), "?": () => $("keys").showModal(),
  " ": () => { player.paused ? player.play().catch(() => {}) : player.pause(); },
  arrowleft: () => { player.currentTime -= 1; }, arrowright: () => { player.currentTime += 1; },
  escape: () => search && searchFor(null),
};

// An undo or the next page of the list takes a moment. Keys that come meanwhile wait, and then act in order.
let heldKeys = null;
async function act(action) {
  heldKeys = [];
  try {
    await action();
    while (heldKeys.length) {
      const key = heldKeys.shift(), field = document.activeElement.closest("input");
      if (!field) await KEYS[key.toLowerCase()]?.();
      else if (key.length === 1) field.setRangeText(key, field.selectionStart, field.selectionEnd, "end");
      else if (key === "Enter" && field.form) field.form.requestSubmit();
      else leaveField(field, key);
    }
  } finally {
    heldKeys = null;
  }
}

function leaveField(field, key) {
  if (key === "Escape" && field.closest("#remarks")) field.value = field.defaultValue;
  if (key === "Escape" || (key === "Enter" && field.closest("#remarks"))) field.blur();
}

document.onkeydown = event => {
  const { target, key = "" } = event, action = KEYS[key.toLowerCase()];
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing || document.querySelector("dialog[open]")) return;
  if (target.matches("input, select")) return leaveField(target, key);
  if (!(action || heldKeys) || (key === " " && target.matches("button, summary, video"))) return;
  event.preventDefault();
  if (event.repeat && /^[rfcu]$/i.test(key)) return;  // A key that is held down marks only one.
  heldKeys ? heldKeys.push(key) : act(action);
};

$("filters").onchange = ({ target }) => {
  if (target.matches("select")) target.blur();  // The next key is for the event, and not for this menu.
  applyFilters();
};
$("filters").onreset = () => setTimeout(applyFilters);
$("filters").onsubmit = event => event.preventDefault();
$("show-filters").onclick = () => { $("show-filters").ariaExpanded = document.body.classList.toggle("filtering"); };
for (const button of document.querySelectorAll("header button, #back-to-events")) button.onpointerup = () => setTimeout(() => button.blur());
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
