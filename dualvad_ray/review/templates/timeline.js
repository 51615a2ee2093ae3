// The timeline: a lane for each camera, all on one scale. Videos without a camera or a time each have their own.
const newLanes = latestOnly(), newVideos = latestOnly(), CLICK_PIXELS = 8, REDRAW_MILLISECONDS = 120;
const SHORTEST_SECONDS = 10, LONGEST_SECONDS = 400 * 86_400;
let shownPeriod = null;  // in Unix time, once a person has moved or zoomed. Until then the server chooses.
let drawn = null, redrawTimer, scrubbedTo = null, isFetchingStill = false;
const period = () => shownPeriod ?? drawn;
const lengthOf = ({ start, end }) => end - start;

async function loadLanes() {
  const signal = newLanes();
  try {
    const lanes = await get("lanes", { ...filters(), ...shownPeriod, pixels: $("track").clientWidth || $("browse").clientWidth }, signal);
    $("cameras-timeline").hidden = !lanes.html;
    drawn = lanes.html ? lanes : null;
    $("lanes").innerHTML = lanes.html;
    $("window").textContent = lanes.words ?? "";
    placeLanes();
    setProblem("lanes", "");
  } catch (error) {
    if (!signal.aborted) setProblem("lanes", error.message);
  }
}

async function loadVideoTimelines() {
  const signal = newVideos();
  try {
    $("video-timelines").innerHTML = (await get("timelines", filters(), signal)).html;
  } catch (error) {
    if (!signal.aborted) setProblem("lanes", error.message);
  }
}

function placeLanes() {
  if (!drawn) return;
  const { start, end } = period();
  $("board").style.setProperty("--shift", `${100 * (drawn.start - start) / (end - start)}%`);
  $("board").style.setProperty("--stretch", lengthOf(drawn) / (end - start));
  for (const lane of $("lanes").children) lane.ariaCurrent = Boolean(chosen?.camera) && lane.dataset.camera === chosen.camera;
  showPlayhead();
}

function showPlayhead() {
  if (!drawn || view !== "timeline") return;
  const { start, end } = period(), at = scrubbedTo ?? (played?.at ? played.at + player.currentTime : chosen?.at);
  $("now").hidden = !at;
  $("scrubber").style.visibility = at ? "" : "hidden";
  $("now").style.left = `${100 * (at - start) / (end - start)}%`;
  if (scrubbedTo === null) $("scrubber").value = 100 * (at - start) / (end - start);
}

function showChosenOnTimeline() {
  const isOutside = view === "timeline" && drawn && chosen?.at && !(chosen.at >= period().start && chosen.at < period().end);
  isOutside ? showPeriod(chosen.at - lengthOf(period()) / 2, lengthOf(period())) : placeLanes();
}

function showPeriod(start, length) {
  const inReach = Math.min(Math.max(start, drawn.whole.start - length), drawn.whole.end);
  shownPeriod = { start: inReach, end: inReach + length };
  placeLanes();
  clearTimeout(redrawTimer);
  redrawTimer = setTimeout(() => { remember({ replace: true }); loadLanes(); }, REDRAW_MILLISECONDS);
}

// Make the period so many times as long. What lies at one share of its width moves to another.
function zoom(factor, from, to = from) {
  const before = lengthOf(period()), length = Math.min(Math.max(before * factor, SHORTEST_SECONDS), LONGEST_SECONDS);
  showPeriod(period().start + from * before - to * length, length);
}

const timeAt = share => period().start + share * lengthOf(period());
const playheadShare = () => $("now").hidden ? 0.5 : Math.min(Math.max(parseFloat($("now").style.left) / 100, 0), 1);
$("zoom-in").onclick = () => zoom(1 / 3, playheadShare());
$("zoom-out").onclick = () => zoom(3, playheadShare());
$("earlier").onclick = () => zoom(1, 0, 0.75);
$("later").onclick = () => zoom(1, 0.75, 0);
$("zoom-all").onclick = () => showPeriod(drawn.whole.start, Math.min(Math.max(lengthOf(drawn.whole), SHORTEST_SECONDS), LONGEST_SECONDS));
$("track").addEventListener("wheel", event => {
  event.preventDefault();
  const share = shareOf($("track"), event), [across, down] = [event.deltaX, event.deltaY];
  zoom(Math.exp(down / (event.ctrlKey ? 100 : 400)), share, share - across / $("track").clientWidth);
}, { passive: false });

// One pointer drags the lanes, and two zoom them. A pointer that hardly moves is a click.
const pointers = new Map();
let travelled = 0;
$("track").onpointerdown = event => {
  $("track").setPointerCapture(event.pointerId);
  travelled = pointers.size ? Infinity : 0;
  pointers.set(event.pointerId, shareOf($("track"), event));
};
$("track").onpointermove = event => {
  if (!pointers.has(event.pointerId)) return;
  const from = pointers.get(event.pointerId), to = shareOf($("track"), event);
  travelled = Math.max(travelled, Math.abs(to - from) * $("track").clientWidth);
  if (travelled < CLICK_PIXELS) return;
  pointers.set(event.pointerId, to);
  const other = [...pointers].find(([id]) => id !== event.pointerId)?.[1];
  other === undefined ? zoom(1, from, to) : zoom(Math.max(Math.abs(from - other), 0.05) / Math.max(Math.abs(to - other), 0.05), other);
};
$("track").onpointercancel = ({ pointerId }) => pointers.delete(pointerId);
$("track").onpointerup = event => {
  const lane = document.elementsFromPoint(event.clientX, event.clientY).find(each => each.dataset.camera);
  if (!pointers.delete(event.pointerId) || travelled >= CLICK_PIXELS || !lane) return;
  playFrom(lane.dataset.camera, timeAt(shareOf($("track"), event)), CLICK_PIXELS * lengthOf(period()) / $("track").clientWidth, openMoment);
};

async function playFrom(on, at, reach, show) {
  try {
    const moment = await get("spot", { ...filters(), on, at, reach });
    show(asListed(moment), reach ? undefined : at);
  } catch (error) {
    toast(sentence(error.message));
  }
}

// While the playhead is dragged, the chosen camera's pictures follow as fast as they come.
const isInTheClip = at => played?.at && at >= played.at && at < played.at + played.seconds;
$("scrubber").oninput = async () => {
  scrubbedTo = timeAt($("scrubber").value / 100);
  showPlayhead();
  player.pause();
  if (isInTheClip(scrubbedTo)) {
    $("still").hidden = true;
    $("stage-words").textContent = "";
    player.currentTime = scrubbedTo - played.at;
  }
  if (isFetchingStill) return;
  isFetchingStill = true;
  for (let at; scrubbedTo !== null && at !== scrubbedTo && !isInTheClip(scrubbedTo);) {
    const picture = await request(`still?${query({ on: chosen.camera, at: at = scrubbedTo, side: 640 })}`).then(reply => reply.blob(), () => null);
    if (scrubbedTo === null) break;
    URL.revokeObjectURL($("still").src);
    picture ? $("still").src = URL.createObjectURL(picture) : $("still").removeAttribute("src");
    $("still").hidden = false;
    $("stage-words").textContent = picture ? "" : "There is no footage here.";
  }
  isFetchingStill = false;
};
$("scrubber").onchange = async () => {
  const at = scrubbedTo;
  if (!isInTheClip(at)) await playFrom(chosen.camera, at, 0, stepTo);
  if (scrubbedTo !== at) return;  // It is being dragged again.
  scrubbedTo = null;
  $("still").hidden = true;
  if (player.readyState) $("stage-words").textContent = "";
  player.play().catch(() => {});
};
$("scrubber").onpointerup = () => setTimeout(() => $("scrubber").blur());

$("lanes").onclick = ({ target }) => {
  const camera = target.closest("button")?.parentElement.dataset.camera;
  if (camera) changeFilters({ camera: filters().camera === camera ? "" : camera });
};

$("video-timelines").onclick = async event => {
  event.preventDefault();
  const plot = event.target.closest("[data-video] .plot");
  if (!plot) return;
  const { video, seconds, gaps } = plot.parentElement.dataset;
  let start = Math.min(shareOf(plot, event), 0.999) * seconds, end = Number(seconds);
  for (const gap of JSON.parse(gaps)) {  // Gaps take no room on the plot, but a file's seconds count them.
    if (start >= gap.start) start += gap.end - gap.start;
    end += gap.end - gap.start;
  }
  const id = event.target.closest("a")?.hash.replace("#event-", "");
  await get("moment", { video, start, end: Math.min(start + 10, end), peak_time: start, id }).then(moment => openMoment(asListed(moment)), error => toast(sentence(error.message)));
};
