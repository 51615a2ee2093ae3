// The chosen moment: showing it, moving on from it, and asking about it.
const onPhone = matchMedia("(max-width: 760px), (max-height: 500px)"), REMARKS = { corrected_label: "shown_label", note: "note" };
let chosen = null;

function choose(item, at) {
  document.activeElement?.closest("#remarks") && document.activeElement.blur();  // This saves what was typed.
  if (chosen?.row_element) chosen.row_element.ariaCurrent = false;
  chosen = item ?? null;
  $("detail").hidden = !chosen;
  $("nothing-chosen").hidden = Boolean(chosen);
  showChosenOnTimeline();
  if (!chosen) return stopPlaying();
  if (item.row_element) {
    item.row_element.ariaCurrent = true;
    item.row_element.scrollIntoView({ block: "nearest" });
  }
  $("answers").replaceChildren(...item.answers ?? []);
  $("question").value = "";
  $("about").replaceChildren();
  $("detail").scrollTop = 0;
  drawDetail();
  play(item, at);
  if (items.length - items.indexOf(item) < 10) loadMore();
}

// Back returns from a moment that was opened, but not through each one that was stepped to.
function openMoment(item, at) {
  choose(item, at);
  remember();
}

function stepTo(item, at) {
  choose(item, at);
  remember({ replace: true });
}

function drawDetail() {
  const hasDetails = $("about").querySelector("details")?.open ?? false;
  $("heading").innerHTML = chosen.heading;
  $("about").replaceChildren($("heading").querySelector(".about"));
  $("about").querySelector("details").open = hasDetails;
  $("clear").disabled = !chosen.verdict;
  for (const [field, name] of Object.entries(REMARKS)) {
    if (document.activeElement !== $(field) && !isUnsaved(chosen, field)) $(field).value = $(field).defaultValue = chosen[name] ?? "";
  }
}

// The chosen moment keeps the bounds that are being played, so that a verdict covers only what was seen.
function update(item, fresh) {
  Object.assign(item, fresh, item === chosen ? spanOf(item) : {}, { key: fresh.key ?? item.key, region: fresh.region ?? item.region });
  if (item.row_element) drawRow(item);
  if (item === chosen) drawDetail();
  return item;
}

const reload = item => get("moment", { ...spanOf(item), found_by: item.found_by }).then(fresh => update(item, fresh), () => {});

// Return the moment that follows the chosen one, or with -1 comes before it. On the timeline, that goes by time.
async function neighbour(by, { unreviewed = false } = {}) {
  if (view === "timeline" && chosen?.at) {
    const [order, after_key] = by > 0 ? ["oldest", Math.round(1000 * chosen.at)] : ["newest", -Math.round(1000 * chosen.at)];
    const verdict = filters().verdict || (unreviewed ? "none" : "");
    const { items: [found] } = await get("events", { ...filters(), verdict, order, after_key, after_id: chosen.id, count: 1 });
    return found && asListed(found);
  }
  if (chosen && !items.includes(chosen) && !unreviewed && view !== "events") return undefined;
  if (by < 0) return items[items.indexOf(chosen) - 1];
  const from = chosen, fits = item => item !== from && !(unreviewed && item.verdict);
  for (let count = -1; count < items.length; await loadMore()) {
    const found = items.slice(items.indexOf(from) + 1).find(fits);
    if (found) return found;
    count = items.length;
  }
}

async function step(by) {
  const next = await neighbour(by).catch(error => toast(sentence(error.message)));
  if (next) stepTo(next);
}

async function ask(event) {
  event.preventDefault();
  const item = chosen, question = $("question").value.trim() || $("question").placeholder, answer = element("div");
  (item.answers ??= []).unshift(answer);
  $("answers").prepend(answer);
  $("question").value = "";
  $("question").blur();
  const answering = runTask(answer, "ask", posting({ ...spanOf(item), question }));
  answer.scrollIntoView({ block: "nearest" });
  try {
    Object.assign(answer, { innerHTML: await answering, className: "card" });
  } catch (error) {
    if (!wasCancelled(error)) answer.append(warning(`There is no answer: ${error.message}`));
  }
  if (item === chosen) answer.scrollIntoView({ block: "nearest" });
}

$("ask").onsubmit = ask;
// The lists of what a change would add or remove lead to their footage.
document.addEventListener("click", async ({ target }) => {
  if (!target.dataset?.span) return;
  target.closest("dialog")?.close();
  await get("moment", JSON.parse(target.dataset.span)).then(moment => openMoment(asListed(moment)), error => toast(sentence(error.message)));
});
