// The timelines of each camera and day, or else of each video.
const newTimelines = latestOnly(), CLICK_PIXELS = 6;

function showView(view) {
  $("list-view").hidden = view !== "events";
  $("timelines").hidden = view === "events";
  document.body.classList.toggle("on-timelines", view !== "events");
  for (const name of ["events", "timelines"]) $(`show-${name}`).ariaPressed = name === view;
}

// Given a date, the days before it are added to those that are shown.
async function loadTimelines(before) {
  const signal = newTimelines();
  if (!$("timelines").children.length) $("timelines").innerHTML = '<p class="empty">Loading…</p>';
  try {
    const { html } = await get("timelines", { ...filters(), before }, signal);
    if (before) $("timelines").lastElementChild.outerHTML = html; else $("timelines").innerHTML = html;
    $("timelines").dataset.extended = before ?? "";
    setProblem("timelines", "");
  } catch (error) {
    if (!signal.aborted) setProblem("timelines", error.message);
  }
}

function momentUnder(event) {
  const { target } = event, strip = target.closest(".footage"), plot = target.closest("[data-video] .plot");
  if (strip) {
    const { start, end } = target.closest(".day").dataset, on_camera = target.closest(".camera").dataset.camera;
    const when = Number(start) + shareOf(strip, event) * (end - start);
    return get("spot", { ...filters(), on_camera, when, reach: CLICK_PIXELS * (end - start) / strip.clientWidth });
  }
  if (plot) {
    const { video, seconds, gaps } = plot.parentElement.dataset;
    let start = Math.min(shareOf(plot, event), 0.999) * seconds, end = Number(seconds);
    for (const gap of JSON.parse(gaps)) {  // Gaps take no room on the plot, but a file's seconds count them.
      if (start >= gap.start) start += gap.end - gap.start;
      end += gap.end - gap.start;
    }
    const id = target.closest("a")?.hash.replace("#event-", "");
    return get("moment", { video, start, end: Math.min(start + 10, end), peak_time: start, id });
  }
}

$("timelines").onclick = async event => {
  event.preventDefault();
  const { before, day } = event.target.dataset, { camera, since, until } = $("filters").elements;
  if (before) return loadTimelines(before);
  if (day) {
    const next = new Date(Date.parse(day) + 86_400_000).toISOString().slice(0, 10);
    [camera.value, since.value, until.value] = [event.target.closest(".camera").dataset.camera, `${day}T00:00`, `${next}T00:00`];
    search = null;
    showView("events");
    return applyFilters();
  }
  try {
    const moment = await momentUnder(event);
    if (moment) choose(items.find(item => nameOf(item) === nameOf(moment)) ?? moment);
  } catch (error) {
    toast(sentence(error.message), false);
  }
};
$("show-events").onclick = () => search ? searchFor(null) : showView("events");
$("show-timelines").onclick = () => {
  showView("timelines");
  loadTimelines();
};
