// The player. A clip is played while the server is still encoding it, and the curve follows.
const player = $("player"), newClip = latestOnly(), Source = window.ManagedMediaSource ?? window.MediaSource;
const CODEC = 'video/mp4; codecs="avc1.42C020"';
let played = null;  // the first second and the length of the clip
const once = (target, event) => new Promise(resolve => target.addEventListener(event, resolve, { once: true }));

function stopPlaying() {
  const signal = newClip();
  URL.revokeObjectURL(player.src);
  player.removeAttribute("src");
  player.removeAttribute("poster");
  player.load();
  played = null;
  $("playhead").hidden = $("clip-notes").hidden = true;
  $("curve").replaceChildren();
  return signal;
}

async function play(item) {
  const signal = stopPlaying(), poster = item.row_element?.querySelector("img")?.src;
  if (poster) player.poster = poster;
  $("stage-words").textContent = "Loading…";
  try {
    const curve = await get("curve", spanOf(item), signal);
    $("curve").innerHTML = curve.html;
    Object.assign($("clip-notes"), { textContent: curve.notes.join(" "), hidden: !curve.notes.length });
    if (curve.problem) throw new Error(`It cannot be played: ${curve.problem}`);
    played = curve;
    const reply = await request(`clip?${query(spanOf(item))}`, { signal });
    if (Source?.isTypeSupported(CODEC)) await stream(reply.body.getReader(), curve.seconds, signal);
    else start(await reply.blob());
  } catch (error) {
    if (!signal.aborted) $("stage-words").textContent = sentence(error.message);
  }
}

function start(source) {
  player.src = URL.createObjectURL(source);
  player.play().catch(() => {});  // Another clip has been chosen, or the browser waits for a tap.
}

async function stream(reader, seconds, signal) {
  const source = new Source();
  start(source);
  await once(source, "sourceopen");
  source.duration = seconds;
  const buffer = source.addSourceBuffer(CODEC);
  for (let piece = await reader.read(); !piece.done && !signal.aborted; piece = await reader.read()) {
    buffer.appendBuffer(piece.value);
    await once(buffer, "updateend");
  }
  if (!signal.aborted) source.endOfStream();
}

function followPlayer() {
  if (played && player.readyState) {
    $("playhead").hidden = false;
    $("playhead").style.left = `${Math.min(100 * player.currentTime / played.seconds, 99.7)}%`;
  }
  if (!player.paused) requestAnimationFrame(followPlayer);
}

const shareOf = (element, { clientX }) => (({ left, width }) => (clientX - left) / width)(element.getBoundingClientRect());
player.onloadeddata = () => { $("stage-words").textContent = ""; };
player.onerror = () => { if (played) $("stage-words").textContent = "This browser cannot play H.264 video. Try another."; };
player.onplay = player.onseeked = followPlayer;
$("scores").onclick = event => { if (played) player.currentTime = shareOf($("scores"), event) * played.seconds; };
