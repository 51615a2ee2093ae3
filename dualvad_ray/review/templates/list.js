// The list of events, or of a search's hits.
const newList = latestOnly(), picked = new Set();
let items = [], more = false, loadingMore = null, listSignal, lastPicked;
let search = null, shownSearch = null;  // The list stays as it is until a search has ended.
const nameOf = item => item.id ?? `${item.start} ${item.video}`;
const asListed = moment => items.find(item => nameOf(item) === nameOf(moment)) ?? moment;

function drawRow(item) {
  if (!item.row_element) {
    const row = item.row_element = element("li", { innerHTML: '<span class="picture"></span><span class="words"></span><label class="pick"><input type="checkbox" aria-label="Select"></label>' });
    row.onclick = event => event.target.matches("input") ? pickFromClick(item, event) : event.target.matches(".pick") || openMoment(item);
    showPicture(row.firstChild, `picture?${query({ ...spanOf(item), region: item.region })}`);
  }
  item.row_element.children[1].innerHTML = item.row;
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
    forgetPicture(item.row_element.firstChild);
    picked.delete(item);
    item.row_element.remove();
    delete item.row_element;
  }
  items = next;
  items.forEach((item, at) => $("list").children[at] === drawRow(item) || $("list").insertBefore(item.row_element, $("list").children[at]));
  pick([], false);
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

function showSearch(wanted) {
  search = wanted;
  $("phrase").value = search?.text ?? "";
  document.body.classList.toggle("searching", Boolean(search));
  $("back-to-events").hidden = !search;
  showFiltersInForce();
}

// `quietly` brings the list up to date where it is. Otherwise it starts afresh, and may choose its first.
async function loadList({ quietly = false, mayChoose = !quietly } = {}) {
  if (quietly && search) return true;
  const signal = listSignal = newList(), chosenBefore = chosen;
  if (!quietly && !search) {
    setItems([]);
    $("list-title").textContent = "Loading…";
    $("empty").hidden = $("more").hidden = true;
  }
  try {
    const count = Math.min(Math.max(items.length, 40), 2000);
    const page = await (search ? runTask($("searching"), `search?${query({ ...filters(), ...search })}`, { signal }) : get("events", { ...filters(), count }, signal));
    if (quietly && unsaved.length) return false;  // It is out of date already.
    shownSearch = search;
    setItems(page.items, quietly);
    describeList(page);
    setProblem("list", "");
    const isBusy = chosen !== chosenBefore || document.activeElement.closest("#remarks, #ask");
    if (mayChoose && !isBusy && !onPhone.matches && view === "events") stepTo(items.find(item => search || !item.verdict) ?? items[0]);
    return true;
  } catch (error) {
    if (signal.aborted) return false;
    if (!wasCancelled(error)) setProblem("list", error.message);
    if (!search && !quietly) $("list-title").textContent = "The list cannot be shown.";
    if (search) {
      showSearch(shownSearch);
      remember({ replace: true });
    }
    return false;
  }
}

function loadMore() {
  const last = items.findLast(item => item.key != null), signal = listSignal;
  if (!more || !last || search) return Promise.resolve();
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
  showSearch(wanted);
  $("phrase").blur();
  if (onPhone.matches) choose(null);
  showView("events");
  remember();
  loadList();
}

// Select some rows, or let them go.
function pick(some, isPicked) {
  for (const item of some.filter(item => item?.row_element)) {
    isPicked ? picked.add(item) : picked.delete(item);
    item.row_element.querySelector("input").checked = isPicked;
  }
  $("picked").hidden = !picked.size;
  $("picked").firstChild.textContent = `${picked.size} selected`;
  Object.assign($("pick-all"), { textContent: picked.size ? "Select none" : "Select all shown", hidden: !items.length });
}

function pickFromClick(item, { target, shiftKey }) {
  const ends = [item, shiftKey && items.includes(lastPicked) ? lastPicked : item].map(each => items.indexOf(each));
  pick(items.slice(Math.min(...ends), Math.max(...ends) + 1), target.checked);
  lastPicked = item;
  target.blur();  // The next key is for the event.
}

$("pick-all").onclick = () => pick(items, !picked.size);
$("more").onclick = loadMore;
new IntersectionObserver(([button]) => button.isIntersecting && loadMore(), { root: $("browse"), rootMargin: "400px" }).observe($("more"));
$("search").onsubmit = event => {
  event.preventDefault();
  searchFor($("phrase").value.trim() ? { text: $("phrase").value.trim() } : null);
};
$("back-to-events").onclick = () => searchFor(null);
