// Save the chosen moment as a clip, or any other span of its recording.
const newDownload = latestOnly(), clipForm = $("saving").firstChild, clipStatus = clipForm.querySelector("p");
let offered;  // the moment, and how its seconds are written in the two fields

async function offerClip() {
  const item = chosen, clip = played ?? await get("curve", spanOf(item)).catch(error => toast(sentence(error.message)));
  if (!clip) return;
  const zero = clip.clock == null ? null : clip.clock - clip.start;  // what the site's clocks showed at second 0
  offered = { item, zero };
  const ends = { start: Math.floor(clip.start + (zero ?? 0) + 1e-3), end: Math.ceil(clip.start + clip.seconds + (zero ?? 0) - 1e-3) };
  for (const [name, value] of Object.entries(ends)) {
    const field = Object.assign(clipForm.elements[name], { type: zero == null ? "number" : "datetime-local", step: 1 });
    field.value = zero == null ? value : new Date(1000 * value).toISOString().slice(0, 19);
  }
  clipStatus.textContent = zero == null ? "These are seconds of the video." : "";
  $("saving").showModal();
}

clipForm.onsubmit = async event => {
  event.preventDefault();
  const { item, zero } = offered, [start, end] = ["start", "end"].map(name => {
    const { value } = clipForm.elements[name];
    return zero == null ? Number(value) : Date.parse(`${value}Z`) / 1000 - zero;
  });
  clipStatus.textContent = "The clip is being made…";
  try {
    const reply = await request(`download?${query({ ...spanOf(item), start, end })}`, { signal: newDownload() });
    const [name, missing] = ["X-Name", "X-Missing"].map(header => decodeURIComponent(reply.headers.get(header) ?? ""));
    const href = URL.createObjectURL(await reply.blob());
    element("a", { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
    if (missing) clipStatus.textContent = `${name} holds only a part, since ${missing}.`;
    else $("saving").close();
  } catch (error) {
    if (!wasCancelled(error)) clipStatus.textContent = sentence(error.message);
  }
};
$("saving").onclose = () => newDownload();
