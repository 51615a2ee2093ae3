// The address holds all that is shown, so that Back, a reload, a bookmark and an alert's link lead to it.
const VIEWS = ["events", "timeline", "cameras"], newAddress = latestOnly();
let view = "events", isFollowingAddress = false;

function showView(wanted) {
  document.body.dataset.view = view = VIEWS.includes(wanted) ? wanted : "events";
  for (const name of VIEWS) {
    $(`${name}-view`).hidden = name !== view;
    $(`show-${name}`).ariaPressed = name === view;
  }
}

function loadView() {
  if (view === "timeline") return Promise.all([loadLanes(), loadVideoTimelines()]);
  if (view === "cameras") return loadCameras();
}

// The camera and the time lead to an event's footage even when the event has gone.
function addressOf(item) {
  if (!item?.id) return item && spanOf(item);
  return { event: item.id, on: item.at && item.camera, at: item.camera && item.at };
}

function remember({ replace = false } = {}) {
  if (isFollowingAddress && replace) return;
  const shown = { timeline: shownPeriod && { from: Math.floor(shownPeriod.start), to: Math.ceil(shownPeriod.end) }, cameras: { edit: editedCamera } }[view];
  const hash = `#${query({ view: view === "events" ? "" : view, ...shown, ...filters(), ...search, ...addressOf(chosen) })}`;
  if (hash === (location.hash || "#")) return;
  try {
    history[replace ? "replaceState" : "pushState"](null, "", hash);
  } catch {}  // Safari refuses more than some changes a second.
}

async function followAddress({ isFirst = false } = {}) {
  const wanted = Object.fromEntries(new URLSearchParams(location.hash.slice(1))), signal = newAddress();
  const listed = () => JSON.stringify([filters(), search]), before = listed(), namesAMoment = wanted.event || wanted.video;
  setFilters(wanted);
  appliedPeriod = `${filters().since} to ${filters().until}`;
  showSearch(wanted.text ? { text: wanted.text } : wanted.like ? { like: wanted.like, like_at: Number(wanted.like_at) } : null);
  shownPeriod = wanted.to - wanted.from > 0 ? { start: Number(wanted.from), end: Number(wanted.to) } : null;
  showView(wanted.view);
  if (editedCamera !== (wanted.edit ?? null)) editCamera(wanted.edit);
  if (!namesAMoment) choose(null);
  loadView();
  if (isFirst || before !== listed()) loadList({ mayChoose: !namesAMoment });
  setProblem("address", "");
  if (!namesAMoment) return;
  isFollowingAddress = true;
  try {
    const { event, on, at } = wanted, moment = await (event ? get("event", { event, on, at }, signal) : get("moment", spanOf(wanted), signal));
    if (!chosen || nameOf(chosen) !== nameOf(moment)) choose(asListed(moment));
  } catch (error) {
    if (!signal.aborted) setProblem("address", error.message);
  } finally {
    isFollowingAddress = false;
  }
}

for (const name of VIEWS) {
  $(`show-${name}`).onclick = () => {
    if (name === "events" && search && view === name) return searchFor(null);
    showView(name);
    if (name === "cameras") {
      choose(null);
      editCamera(null);
    }
    remember();
    Promise.resolve(loadView()).then(showChosenOnTimeline);
  };
}
onpopstate = () => state && followAddress();
