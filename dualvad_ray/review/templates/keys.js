// What the buttons and the keys do. Each action is given the event of its press.
const ACTIONS = {
  real: press => mark("real", press),
  false_alarm: press => mark("false_alarm", press),
  clear: press => mark("", press),
  skip: () => step(1),
  undo,
  save: () => chosen && offerClip(),
  like: () => chosen && !$("like").hidden && searchFor({ like: chosen.video, like_at: secondOfInterest() }),
  close: () => openMoment(null),
};
for (const [id, action] of Object.entries(ACTIONS)) $(id).onclick = action;

const type = field => () => {
  $(field).focus();
  field === "corrected_label" ? $(field).select() : $(field).setSelectionRange?.(1e6, 1e6);
};
const KEYS = {
  r: ACTIONS.real, f: ACTIONS.false_alarm, c: ACTIONS.clear, u: ACTIONS.undo, m: ACTIONS.like, s: ACTIONS.save,
  j: ACTIONS.skip, arrowdown: ACTIONS.skip, k: () => step(-1), arrowup: () => step(-1), x: () => pick([chosen], !picked.has(chosen)),
  l: type("corrected_label"), n: type("note"), a: type("question"), "/": type("phrase"), "?": () => $("keys").showModal(),
  " ": () => { player.paused ? player.play().catch(() => {}) : player.pause(); },
  arrowleft: () => { player.currentTime -= 1; }, arrowright: () => { player.currentTime += 1; },
  escape: () => search && searchFor(null),
};

// A verdict, an undo or the next page of the list takes a moment. Keys that come meanwhile wait, and then act in order.
let heldKeys = null;
async function act(action, press) {
  heldKeys = [];
  try {
    await action(press);
    while (heldKeys.length) {
      const held = heldKeys.shift(), { key } = held, field = document.activeElement.closest("input");
      if (!field) await KEYS[key.toLowerCase()]?.(held);
      else if (key.length === 1) field.setRangeText(key, field.selectionStart, field.selectionEnd, "end");
      else if (key === "Enter" && field.form) field.form.requestSubmit();
      else leaveField(field, key);
    }
  } finally {
    heldKeys = null;
  }
}

// They were meant for the next event, and that has not come.
function dropHeldKeys() {
  heldKeys?.splice(0);
}

function leaveField(field, key) {
  if (key === "Escape" && field.closest("#remarks")) field.value = field.defaultValue;
  if (key === "Escape" || (key === "Enter" && field.closest("#remarks"))) field.blur();
}

document.onkeydown = event => {
  const { target, key = "" } = event, action = KEYS[key.toLowerCase()];
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing || document.querySelector("dialog[open]")) return;
  if (target.matches("input, select, textarea")) return leaveField(target, key);
  if (!(action || heldKeys) || (key === " " && target.matches("button, summary, video")) || (view === "cameras" && !chosen)) return;
  event.preventDefault();
  if (event.repeat && /^[rfcu]$/i.test(key)) return;  // A key that is held down marks only one.
  heldKeys ? heldKeys.push(event) : act(action, event);
};

// A button that has been clicked lets go of the focus, or the space bar would press it again.
document.onpointerup = ({ target }) => setTimeout(() => target.closest?.("button:not(dialog *)")?.blur());
$("show-keys").onclick = KEYS["?"];
for (const button of document.querySelectorAll("[data-closes]")) button.onclick = () => button.closest("dialog").close();
