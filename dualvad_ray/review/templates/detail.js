// The chosen moment, and what a person does with it.
const onPhone = matchMedia("(max-width: 760px)"), REMARKS = { corrected_label: "shown_label", note: "note" };
const undoable = [], unsaved = new Set();
let chosen = null, saving = Promise.resolve(), toastTimer;

function choose(item) {
  document.activeElement?.closest("#remarks") && document.activeElement.blur();  // This saves what was typed.
  if (chosen?.row_element) chosen.row_element.ariaCurrent = false;
  chosen = item ?? null;
  $("detail").hidden = !chosen;
  $("nothing-chosen").hidden = Boolean(chosen);
  if (!chosen) return stopPlaying();
  if (item.row_element) {
    item.row_element.ariaCurrent = true;
    item.row_element.scrollIntoView({ block: "nearest" });
  }
  $("answers").replaceChildren(...item.answers ?? []);
  $("question").value = "";
  $("detail").scrollTop = 0;
  drawDetail();
  play(item);
  if (items.length - items.indexOf(item) < 10) loadMore();
}

function drawDetail() {
  $("heading").innerHTML = chosen.heading;
  $("about").replaceChildren($("heading").querySelector(".about"));
  for (const [field, name] of Object.entries(REMARKS)) {
    if (document.activeElement !== $(field)) $(field).value = $(field).defaultValue = chosen[name] ?? "";
  }
}

// The chosen moment keeps the bounds that are being played, so that a verdict covers only what was seen.
function update(item, fresh) {
  Object.assign(item, fresh, item === chosen ? spanOf(item) : {}, fresh.key == null ? { key: item.key } : {});
  if (item.row_element) drawRow(item);
  if (item === chosen) drawDetail();
  return item;
}

async function step(by) {
  const place = items.indexOf(chosen);
  if (by > 0 && place === items.length - 1) await loadMore();
  if (items[place + by] && (place >= 0 || !$("list-view").hidden)) choose(items[place + by]);
}

// Changes are sent one after another, in the order in which they were made, and no key waits for them.
function save(item, remarks, words) {
  const marking = { ...spanOf(item), ...remarks }, [field] = Object.keys(remarks), about = `${field} ${nameOf(item)}`;
  unsaved.add(marking);
  $("undo").disabled = false;
  saving = saving.then(async () => {
    try {
      undoable.push({ item, ...await post("verdicts", marking) });
      setProblem(about, "");
      toast(words, true);
    } catch (error) {
      setProblem(about, `That was not saved. ${sentence(error.message)} Make the change again`);
      if (item === chosen && field in REMARKS) {  // What was typed stays, and counts as new.
        $(field).defaultValue = item[REMARKS[field]] ?? "";
        $(field).value = remarks[field];
      }
    }
    await reload(item);
    unsaved.delete(marking);
  });
}

const reload = item => get("moment", { ...spanOf(item), peak_score: item.peak_score }).then(fresh => update(item, fresh), () => {});

async function mark(verdict) {
  if (!chosen) return;
  const item = chosen, words = { real: "Marked real.", false_alarm: "Marked as a false alarm.", "": "The verdict is cleared." };
  save(item, { verdict }, words[verdict]);
  if (!verdict) return;
  await step(1);
  if (chosen === item && items.includes(item)) choose(null);
}

function undo() {
  return saving = saving.then(async () => {
    const last = undoable.at(-1);
    if (!last) return;
    try {
      await request(`verdicts/${last.change}`, { method: "DELETE" });
      undoable.pop();
      $("undo").disabled = !undoable.length;
      setProblem("undo", "");
      await reload(last.item);
      if (!search && last.item.id && !items.includes(last.item)) await loadList(true);
      choose(items.find(item => nameOf(item) === nameOf(last.item)) ?? last.item);
      toast("Undone.", false);
    } catch (error) {
      setProblem("undo", `That was not undone. ${error.message}`);
    }
  });
}

function toast(words, canUndo) {
  $("toast").firstChild.textContent = words;
  $("toast").lastChild.hidden = !canUndo;
  $("toast").hidden = false;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => { $("toast").hidden = true; }, 4000);
}

async function ask(event) {
  event.preventDefault();
  const item = chosen, question = $("question").value.trim() || $("question").placeholder;
  const answer = Object.assign(document.createElement("div"), { className: "card", textContent: "Asking the model… On a CPU this can take a minute." });
  (item.answers ??= []).unshift(answer);
  $("answers").prepend(answer);
  $("question").value = "";
  $("question").blur();
  answer.scrollIntoView({ block: "nearest" });
  try {
    answer.innerHTML = (await post("ask", { ...spanOf(item), question })).html;
  } catch (error) {
    Object.assign(answer, { className: "card warning", textContent: `There is no answer. ${sentence(error.message)}` });
  }
  if (item === chosen) answer.scrollIntoView({ block: "nearest" });
}

const ACTIONS = {
  real: () => mark("real"),
  false_alarm: () => mark("false_alarm"),
  skip: () => step(1),
  undo,
  like: () => chosen && !$("like").hidden && searchFor({ video: chosen.video, seconds: player.paused && played ? played.start + player.currentTime : chosen.peak_time }),
  close: () => choose(null),
};
for (const [id, action] of Object.entries(ACTIONS)) {
  $(id).onclick = action;
  $(id).onpointerup = () => setTimeout(() => $(id).blur());  // Or the space bar would press it again.
}
$("toast").lastChild.onclick = ACTIONS.undo;
$("ask").onsubmit = ask;
for (const field of Object.keys(REMARKS)) {
  $(field).onblur = ({ target }) => {
    if (!chosen || target.value === target.defaultValue) return;
    save(chosen, { [field]: target.defaultValue = target.value }, field === "note" ? "The note is saved." : "The label is saved.");
  };
}
addEventListener("beforeunload", event => {
  if (unsaved.size) event.preventDefault();
  document.activeElement.blur();  // This sends a note that is still being typed.
});
