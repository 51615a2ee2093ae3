// The player. It fetches a clip in parts as they are needed, and plays each while the server is still encoding it.
const player = $("player"), newClip = latestOnly(), Source = window.ManagedMediaSource ?? window.MediaSource;
const CODEC = 'video/mp4; codecs="avc1.42C020"', PART_SECONDS = 20, NEAR_PEAK_SECONDS = 1.5;
let played = null;  // the clip's moment, its first second, its length, and its time of day
const once = (target, ...events) => new Promise(resolve => {
  const listening = new AbortController();
  for (const event of events) target.addEventListener(event, () => { listening.abort(); resolve(); }, { signal: listening.signal });
});

function stopPlaying() {
  const signal = newClip();
  URL.revokeObjectURL(player.src);
  player.removeAttribute("src");
  player.removeAttribute("poster");
  player.load();
  played = null;
  $("playhead").hidden = $("clip-notes").hidden = $("still").hidden = true;
  $("region").toggleAttribute("hidden", true);
  $("curve").replaceChildren();
  return signal;
}

// `at` is the Unix time to begin with, if that lies in the clip.
async function play(item, at) {
  const signal = stopPlaying(), poster = item.row_element?.querySelector("img")?.src;
  if (poster) player.poster = poster;
  $("stage-words").textContent = "Loading…";
  try {
    const curve = await get("curve", spanOf(item), signal);
    $("curve").innerHTML = curve.html;
    Object.assign($("clip-notes"), { textContent: curve.notes.join(" "), hidden: !curve.notes.length });
    if (curve.problem) throw new Error(`It cannot be played: ${curve.problem}`);
    played = { ...curve, item };
    const source = Source?.isTypeSupported(CODEC) ? new Source() : await (await fetchClip(0, curve.seconds, signal)).blob();
    player.src = URL.createObjectURL(source);
    player.play().catch(() => {});  // Another clip has been chosen, or the browser waits for a tap.
    if (at > curve.at && at < curve.at + curve.seconds) once(player, "loadedmetadata").then(() => { if (!signal.aborted) player.currentTime = at - curve.at; });
    if (!(source instanceof Blob)) await feed(source, signal);
  } catch (error) {
    if (!signal.aborted) $("stage-words").textContent = sentence(error.message);
  }
}

function fetchClip(from, to, signal) {
  return request(`clip?${query({ video: played.item.video, start: played.start + from, end: played.start + to })}`, { signal });
}

// Keep the part that is playing and the next one in the buffer. A browser may throw either out at any time.
async function feed(source, signal) {
  await once(source, "sourceopen");
  const { seconds, start } = played, last = Math.max(Math.ceil(seconds / PART_SECONDS - 0.05), 1) - 1, loadedAt = new Map();
  source.duration = seconds;
  const buffer = source.addSourceBuffer(CODEC);
  const holds = time => Array.from({ length: buffer.buffered.length }).some((_, at) => buffer.buffered.start(at) - 0.1 <= time && time < buffer.buffered.end(at));
  while (!signal.aborted) {
    const playing = Math.min(Math.floor(player.currentTime / PART_SECONDS), last);
    const hasEnough = [0, 0.3].every(ahead => holds(Math.min(player.currentTime + ahead, seconds - 0.3)));
    const isStalled = !player.paused && !player.ended && player.readyState < player.HAVE_FUTURE_DATA;
    const isStarved = (isStalled || !hasEnough) && Date.now() - loadedAt.get(playing) > 1000;
    if (isStarved) loadedAt.clear();
    const part = [playing, playing + 1].find(each => each <= last && !loadedAt.has(each));
    if (part === undefined) {
      if (playing >= last - 1 && source.readyState === "open") source.endOfStream();
      await Promise.race([once(player, "timeupdate", "seeking", "emptied"), new Promise(resolve => setTimeout(resolve, 500))]);
      continue;
    }
    const reply = await fetchClip(part * PART_SECONDS, part === last ? seconds : (part + 1) * PART_SECONDS, signal);
    buffer.timestampOffset = Math.max(reply.headers.get("X-Start") - start, 0);
    for (let reader = reply.body.getReader(), piece; !(piece = await reader.read()).done;) await append(buffer, piece.value, signal);
    loadedAt.set(part, Date.now());
  }
}

// When the buffer is full, the parts that have been played make room, as does what lies far ahead.
// A browser removes up to the next key frame, so a cut within the playing part could take the present picture.
async function append(buffer, bytes, signal) {
  for (;;) {
    signal.throwIfAborted();
    try {
      buffer.appendBuffer(bytes);
      return await once(buffer, "updateend");
    } catch (error) {
      if (error.name !== "QuotaExceededError") throw error;
    }
    const partStart = player.currentTime - player.currentTime % PART_SECONDS;
    for (const [from, to] of [[0, partStart - 3], [partStart + 2 * PART_SECONDS + 3, played.seconds]]) {
      if (from >= to) continue;
      buffer.remove(from, to);
      await once(buffer, "updateend");
    }
    await new Promise(resolve => setTimeout(resolve, 250));
  }
}

// The picture on which a person has paused, or else the peak.
const secondOfInterest = () => played && player.paused && player.currentTime > 0 ? played.start + player.currentTime : chosen.peak_time;

function showRegion() {
  const { videoWidth: width, videoHeight: height } = player, region = played?.item.region;
  $("region").toggleAttribute("hidden", !region);
  if (!region) return;
  const [left, top, right, bottom] = region;
  $("region").setAttribute("viewBox", `0 0 ${width} ${height}`);
  const box = { x: left * width, y: top * height, width: (right - left) * width, height: (bottom - top) * height };
  for (const [name, value] of Object.entries(box)) $("region").firstChild.setAttribute(name, value);
}

let nextFrame;
function followPlayer() {
  if (played && player.readyState) {
    $("playhead").hidden = false;
    $("playhead").style.left = `${Math.min(100 * player.currentTime / played.seconds, 99.7)}%`;
    // The region is that of the peak, and what happens may move.
    $("region").classList.toggle("far", Math.abs(played.start + player.currentTime - played.item.peak_time) > NEAR_PEAK_SECONDS);
    showPlayhead();
  }
  cancelAnimationFrame(nextFrame);
  if (!player.paused) nextFrame = requestAnimationFrame(followPlayer);
}

const shareOf = (area, { clientX }) => (({ left, width }) => (clientX - left) / width)(area.getBoundingClientRect());
player.onloadeddata = () => {
  $("stage-words").textContent = "";
  showRegion();
};
player.onerror = () => { if (played) $("stage-words").textContent = "This browser cannot play H.264 video. Try another."; };
player.onplay = player.onseeking = followPlayer;
$("scores").onpointerdown = $("scores").onpointermove = event => {
  if (played && event.buttons === 1) player.currentTime = Math.max(shareOf($("scores"), event), 0) * played.seconds;
};
