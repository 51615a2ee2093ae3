// Verdicts, labels and notes: saving them, taking them back, and learning from them.
const RETRY_MILLISECONDS = 2000, SLIP_MILLISECONDS = 450;
const VERDICTS = { real: "is marked real", false_alarm: "is marked as a false alarm", "": "has no verdict now" };
const unsaved = [], undoable = [];  // the changes that the server has yet to confirm, and those of each action
let saving = Promise.resolve(), retryTimer, lastMark = {};
const isUnsaved = (item, field) => unsaved.some(change => change.item === item && field in change.marking);
const newToken = () => Array.from(crypto.getRandomValues(new Uint8Array(16)), byte => byte.toString(16).padStart(2, "0")).join("");
const nameAll = changes => changes.length === 1 ? changes[0].item.name : `each of ${counted(changes.length, "event")}`;

// Say whether the first try has saved them all. Changes are sent in the order in which they were made.
async function save(some, remarks, words) {
  const changes = some.map(item => {
    const seen = "verdict" in remarks && !isUnsaved(item, "verdict") ? item.verdict ?? "" : null;
    return { item, marking: { ...spanOf(item), ...remarks, seen, token: newToken() } };
  });
  changes.at(-1).onSaved = () => changes.every(change => change.name) && toast(`${nameAll(changes)} ${words}.`, true);
  unsaved.push(...changes);
  undoable.push(changes);
  $("undo").disabled = false;
  setProblem("refused", "");
  await sendUnsaved();
  return changes.every(change => change.name);
}

function sendUnsaved() {
  clearTimeout(retryTimer);
  return saving = saving.then(async () => {
    for (let change; (change = unsaved[0]);) {
      try {
        change.name = (await post("verdicts", change.marking, { keepalive: true })).change;
      } catch (error) {
        change.mayBeSaved ||= !error.status || error.status > 503 || error.status === 502;  // The reply may have been lost.
        if (![409, 410, 422].includes(error.status)) {
          setProblem("saving", `The change to ${change.item.name} is not saved yet. ${sentence(error.message)} It is tried again`);
          retryTimer = setTimeout(sendUnsaved, RETRY_MILLISECONDS);
          return;
        }
        setProblem("refused", `The change to ${change.item.name} is not saved: ${error.message}`);
      }
      unsaved.shift();
      await reload(change.item);
      change.onSaved?.();
    }
    setProblem("saving", "");
  });
}

// A second press so soon would mark the next event unseen. `press` is the event of the key or the button.
async function mark(verdict, press) {
  const isSlip = press.timeStamp - lastMark.timeStamp < SLIP_MILLISECONDS;
  if (!chosen || isSlip || lastMark.isUnderWay) return;
  const item = chosen, skips = ["", "none"].includes(filters().verdict) || search;
  const isRepeat = unsaved.findLast(change => change.item === item)?.marking.verdict === verdict;
  lastMark = { timeStamp: press.timeStamp, isUnderWay: true };
  try {
    const isSaved = await (isRepeat ? sendUnsaved().then(() => item.verdict === verdict) : save([item], { verdict }, VERDICTS[verdict]));
    if (!isSaved) dropHeldKeys();
    if (!isSaved || !verdict || chosen !== item || view === "cameras") return;
    const next = await neighbour(1, { unreviewed: skips }).catch(() => item);
    if (chosen === item && next !== item && (next || view === "events")) stepTo(next);
  } finally {
    lastMark.isUnderWay = false;
    if (press.type === "click") lastMark.timeStamp = performance.now();
  }
}

function undo() {
  lastMark.timeStamp = -Infinity;
  return saving = saving.then(async () => {
    const changes = undoable.at(-1);
    if (!changes) return;
    unsaved.splice(0, Infinity, ...unsaved.filter(change => !changes.includes(change)));
    if (!unsaved.length) setProblem("saving", "");
    setProblem("refused", "");
    try {
      for (const { name, mayBeSaved, marking } of changes) if (name || mayBeSaved) await request(`verdicts/${name ?? marking.token}`, { method: "DELETE" });
    } catch (error) {
      return setProblem("undo", `The change to ${nameAll(changes)} is not undone. ${sentence(error.message)} Then undo it again`);
    }
    undoable.pop();
    $("undo").disabled = !undoable.length;
    setProblem("undo", "");
    for (const { item } of changes) await reload(item);
    if (changes.some(({ item }) => item.id && !items.includes(item))) await loadList({ quietly: true });
    if (changes.length === 1) stepTo(asListed(changes[0].item));
    toast(`The change to ${nameAll(changes)} ${changes.some(change => change.name) ? "is undone" : "was never saved, and is dropped"}.`);
  });
}

$("picked").onclick = ({ target: { dataset: { verdict } } }) => {
  if (verdict === undefined || !picked.size) return;
  save(items.filter(item => picked.has(item)), { verdict }, VERDICTS[verdict]);
  pick(items, false);
};
$("toast").lastChild.onclick = undo;
for (const field of Object.keys(REMARKS)) {
  $(field).onblur = ({ target }) => {
    if (!chosen || target.value === target.defaultValue) return;
    save([chosen], { [field]: target.defaultValue = target.value }, field === "note" ? "has its note" : "has its new label");
  };
}
addEventListener("beforeunload", event => {
  if (unsaved.length) event.preventDefault();
  document.activeElement.blur();  // This sends a note that is still being typed.
});

const newLesson = latestOnly(), lesson = $("lesson").querySelector("div");
$("lesson").onclose = () => newLesson();
$("show-lesson").onclick = async () => {
  $("learn").disabled = true;
  $("lesson").showModal();
  try {
    await saving;
    lesson.innerHTML = await runTask(lesson, "lesson", { signal: newLesson() });
    $("learn").disabled = false;
  } catch (error) {
    wasCancelled(error) ? $("lesson").close() : lesson.append(warning(error.message));
  }
};
$("learn").onclick = async () => {
  $("learn").disabled = true;
  lesson.textContent = "Scoring the run again…";
  try {
    const { events_before, events_after } = await post("learn", {});
    $("lesson").close();
    toast(events_after == null ? "It is learnt. The job that holds the run applies it." : `The run had ${counted(events_before, "event")}, and now has ${events_after}.`);
  } catch (error) {
    lesson.replaceChildren(warning(error.message));
  }
};
