// The list of events, or of a search's hits.
const newList = latestOnly(), PICTURES_AT_ONCE = 2;  // The browser's other connections stay free for the player.
let items = [], more = false, search = null, state = null, loadingMore = null, listSignal;
const filters = () => Object.fromEntries(new FormData($("filters")));
const nameOf = item => item.id ?? `${item.start} ${item.video}`;
const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

const inView = new Set();
let loadingPictures = 0;
const watcher = new IntersectionObserver(changes => {
  for (const { target, isIntersecting } of changes) isIntersecting ? inView.add(target) : inView.delete(target);
  loadPictures();
}, { root: $("browse"), rootMargin: "200px" });

function loadPictures() {
  for (const row of inView) {
    if (loadingPictures >= PICTURES_AT_ONCE) return;
    loadingPictures++;
    inView.delete(row);
    watcher.unobserve(row);
    request(`picture?${query({ ...spanOf(row.item), region: row.item.region })}`).then(reply => reply.blob()).then(
      blob => row.firstChild.replaceChildren(Object.assign(new Image(), { src: URL.createObjectURL(blob), alt: "" })),
      error => Object.assign(row.firstChild, { textContent: "No video", title: error.message }),
    ).finally(() => { loadingPictures--; loadPictures(); });
  }
}

function drawRow(item) {
  if (!item.row_element) {
    const row = item.row_element = Object.assign(document.createElement("li"), { item, onclick: () => choose(item) });
    row.innerHTML = '<span class="picture"></span><span class="words"></span>';
    watcher.observe(row);
  }
  item.row_element.lastChild.innerHTML = item.row;
  item.row_element.dataset.verdict = item.verdict ?? "";
  item.row_element.ariaCurrent = item === chosen;
  return item.row_element;
}

// Rows that stay keep their pictures. So does the chosen one its place, even if it no longer fits the filters.
function setItems(fresh, keepChosen) {
  const old = new Map(items.map(item => [nameOf(item), item])), place = items.indexOf(chosen);
  if (chosen) old.set(nameOf(chosen), chosen);
  const next = fresh.map(item => old.has(nameOf(item)) ? update(old.get(nameOf(item)), item) : item);
  if (keepChosen && place >= 0 && !next.includes(chosen)) {
    const following = items.slice(place + 1).find(item => next.includes(item));
    next.splice(following ? next.indexOf(following) : next.length, 0, chosen);
  }
  const staying = new Set(next);
  for (const item of items.filter(item => !staying.has(item))) {
    URL.revokeObjectURL(item.row_element.querySelector("img")?.src);
    watcher.unobserve(item.row_element);
    inView.delete(item.row_element);
    item.row_element.remove();
    delete item.row_element;
  }
  items = next;
  items.forEach((item, at) => $("list").children[at] === drawRow(item) || $("list").insertBefore(item.row_element, $("list").children[at]));
}

function describeList(page) {
  more = page.more;
  $("more").hidden = !more;
  const found = search && `${counted(page.total, "moment")} ${search.text ? `for “${search.text}”` : "like that one"}, best first`;
  $("list-title").textContent = found ?? counted(page.total, "event");
  $("empty").hidden = page.total > 0;
  if (search) $("empty").textContent = "There is no footage to search for these filters.";
  else if (!state.events) $("empty").textContent = state.unfinished ? "No events yet. They appear here as the job finds them." : "This run has no events. Timeline plays any of its footage.";
  else if (filters().verdict === "none") $("empty").textContent = "Nothing here is left to review.";
  else $("empty").textContent = "No event fits these filters.";
}

// `quietly` brings the list up to date where it is. Otherwise it starts afresh.
async function loadList(quietly = false) {
  if (quietly && search) return;
  const signal = listSignal = newList(), chosenBefore = chosen;
  document.body.classList.toggle("searching", Boolean(search));
  $("back-to-events").hidden = !search;
  if (!quietly) {
    setItems([]);
    $("list-title").textContent = search ? "Searching… The first search loads a model and indexes the run." : "Loading…";
    $("empty").hidden = $("more").hidden = true;
  }
  try {
    const count = Math.min(Math.max(items.length, 40), 2000);
    const page = await (search ? get("search", { ...filters(), ...search }, signal) : get("events", { ...filters(), count }, signal));
    if (quietly && unsaved.size) return;  // It is out of date already.
    setItems(page.items, quietly);
    describeList(page);
    setProblem("list", "");
    const isBusy = chosen !== chosenBefore || document.activeElement.closest("#remarks, #ask");
    if (!quietly && !isBusy && !onPhone.matches && !$("list-view").hidden) choose(items.find(item => search || !item.verdict) ?? items[0]);
    return true;
  } catch (error) {
    if (signal.aborted) return;
    if (!quietly) $("list-title").textContent = "The list cannot be shown.";
    setProblem("list", error.message);
  }
}

function loadMore() {
  const last = items.findLast(item => item.key != null), signal = listSignal;
  if (!more || !last) return Promise.resolve();
  return loadingMore ??= get("events", { ...filters(), after_key: last.key, after_id: last.id }).then(page => {
    if (signal !== listSignal && items.findLast(item => item.key != null) !== last) return;
    const known = new Set(items.map(nameOf));
    for (const item of page.items.filter(item => !known.has(nameOf(item)))) {
      items.push(item);
      $("list").append(drawRow(item));
    }
    describeList(page);
  }, error => setProblem("list", error.message)).finally(() => { loadingMore = null; });
}

function searchFor(wanted) {
  search = wanted;
  $("phrase").value = wanted?.text ?? "";
  $("phrase").blur();
  if (onPhone.matches) choose(null);
  showView("events");
  loadList();
}

$("more").onclick = loadMore;
new IntersectionObserver(([button]) => button.isIntersecting && loadMore(), { root: $("browse"), rootMargin: "400px" }).observe($("more"));
$("search").onsubmit = event => {
  event.preventDefault();
  searchFor($("phrase").value.trim() ? { text: $("phrase").value.trim() } : null);
};
$("back-to-events").onclick = () => searchFor(null);
