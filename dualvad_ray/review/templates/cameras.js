// The cameras: how each is, and an editor for its masks and rules. That changes nothing, and gives the lines that would.
const newCameras = latestOnly(), newLines = latestOnly(), newTrial = latestOnly(), editor = $("editor").elements;
const MASKS = "masks", NEW_RULE = "new", DRAG_SHARE = 0.02, RULE_FIELDS = ["name", "hours", "threshold", "zone"];
const cameraCards = new Map(), drawing = $("canvas").querySelector("svg");
let site = null, editedCamera = null, draft = null;  // The draft has all rules, and the edited camera's masks.
let corners = [], dragged = null;  // of the polygon, or of the box, that is being drawn

async function loadCameras() {
  const signal = newCameras();
  try {
    site = await get("cameras", {}, signal);
    setProblem("cameras", "");
  } catch (error) {
    return signal.aborted || setProblem("cameras", error.message);
  }
  $("watch").innerHTML = site.watch;
  site.cameras.forEach(({ camera, at, html }, place) => {
    if (!cameraCards.has(camera)) {
      const card = element("button", { innerHTML: '<span class="picture">No picture</span><span class="words"></span>' });
      card.onclick = () => { editCamera(camera); remember(); };
      $("cameras").insertBefore(cameraCards.set(camera, card).get(camera), $("cameras").children[place]);
    }
    cameraCards.get(camera).lastChild.innerHTML = html;
    if (at) showPicture(cameraCards.get(camera).firstChild, `still?${query({ on: camera, at, side: 480 })}`);
  });
  if (editedCamera && !draft) editCamera(editedCamera);
}

function editCamera(name) {
  const camera = site?.cameras.find(each => each.camera === name);
  [editedCamera, draft] = [name ?? null, null];
  $("overview").hidden = Boolean(camera);
  $("editor").hidden = !camera;
  if (!camera) return;
  draft = { camera: name, rules: structuredClone(site.rules), masks: camera.masks };
  $("edited").innerHTML = camera.html;
  Object.assign($("canvas").firstChild, { textContent: camera.at ? "Loading…" : "No picture", route: null });
  if (camera.at) showPicture($("canvas").firstChild, `still?${query({ on: name, at: camera.at, side: 1280 })}`);
  const rules = draft.rules.flatMap((rule, at) => camera.rules.includes(rule.name) ? new Option(`The rule ${rule.name}`, at) : []);
  $("edited-part").replaceChildren(...rules, new Option("The masks", MASKS), new Option("A new rule", NEW_RULE));
  $("browse").scrollTop = 0;
  showPart();
}

const editedRule = () => draft.rules[$("edited-part").value];
const shapesOf = words => (words ?? "").split(";").map(shape => shape.split(",").map(Number)).filter(shape => shape.length >= 4 && shape.every(Number.isFinite));

function showPart() {
  const { key } = site.cameras.find(each => each.camera === editedCamera);
  if ($("edited-part").value === NEW_RULE) {
    const at = draft.rules.push({ name: `${editedCamera} ${draft.rules.length + 1}`, look_for: ["a person"], cameras: [key] }) - 1;
    $("edited-part").add(new Option(`The rule ${draft.rules[at].name}`, at, true, true), $("edited-part").length - 2);
  }
  const rule = editedRule(), isShared = rule && rule.cameras?.join() !== key;
  $("editor").classList.toggle(MASKS, !rule);
  for (const field of RULE_FIELDS) editor[field].value = rule?.[field] ?? "";
  editor.name.required = Boolean(rule);
  editor.look_for.value = rule?.look_for?.join("\n") ?? "";
  editor.threshold.placeholder = site.threshold;
  if (!rule) editor.zone.value = draft.masks;
  $("hint").textContent = `Drag a box on the picture, or tap a shape's corners. ${rule ? "The rule looks only there." : "Nothing is seen there. A new mask has the camera's footage scanned again, so it cannot be tried first."}`
    + (isShared ? ` It holds for ${rule.cameras?.join(", ") ?? "all cameras"}. For this camera alone, add a new rule.` : "");
  corners = [];
  takeEdit();
}

async function takeEdit() {
  const rule = editedRule(), signal = newLines();
  if (rule) {
    for (const field of RULE_FIELDS) rule[field] = editor[field].value.trim() || null;
    rule.look_for = editor.look_for.value.split("\n").map(line => line.trim()).filter(Boolean);
    $("edited-part").selectedOptions[0].text = `The rule ${rule.name ?? ""}`;
  } else draft.masks = editor.zone.value.trim();
  drawShapes();
  newTrial();
  $("tried").replaceChildren();
  try {
    const { lines } = await post("lines", draft, { signal });
    $("lines").hidden = !($("lines").lastChild.textContent = lines);
  } catch (error) {
    if (signal.aborted) return;
    $("lines").hidden = true;
    $("tried").replaceChildren(warning(error.message));
  }
}

function drawShapes() {
  const points = shape => shape.length === 4 ? [0, 1, 2, 1, 2, 3, 0, 3].map(at => shape[at]) : shape;
  const drawnAs = (kind, shapes) => shapes.map(shape => `<polygon class="${kind}" points="${points(shape)}"/>`);
  const others = [...$("edited-part").options].map(option => draft.rules[option.value]).filter(rule => rule && rule !== editedRule());
  drawing.innerHTML = [
    ...drawnAs("mask", shapesOf(draft.masks)),
    ...drawnAs("other", others.flatMap(rule => shapesOf(rule.zone))),
    ...drawnAs("zone", [...shapesOf(editedRule()?.zone), ...dragged?.box ? [dragged.box] : []]),
    `<polyline points="${corners}"/>`,
    ...corners.map(corner => `<path class="corner" d="M${corner}h0"/>`),
  ].join("");
  $("close-shape").hidden = corners.length < 3;
}

function setShapes(shapes) {
  editor.zone.value = shapes.join("; ");
  corners = [];
  takeEdit();
}

function pointOf({ clientX, clientY }) {
  const { left, top, width, height } = drawing.getBoundingClientRect();
  return [(clientX - left) / width, (clientY - top) / height].map(share => Math.round(100 * Math.min(Math.max(share, 0), 1)) / 100);
}

const addShape = shape => setShapes([...shapesOf(editor.zone.value), shape]);
drawing.onpointerdown = event => {
  drawing.setPointerCapture(event.pointerId);
  dragged = { from: pointOf(event) };
};
drawing.onpointermove = event => {
  if (!dragged) return;
  const [xs, ys] = pointOf(event).map((share, axis) => [share, dragged.from[axis]]), box = [Math.min(...xs), Math.min(...ys), Math.max(...xs), Math.max(...ys)];
  dragged.box = Math.min(box[2] - box[0], box[3] - box[1]) >= DRAG_SHARE ? box : null;
  drawShapes();
};
drawing.onpointerup = () => {
  if (!dragged) return;
  const { from, box } = dragged, isAtTheFirst = corners.length >= 3 && from.every((share, axis) => Math.abs(share - corners[0][axis]) <= 2 * DRAG_SHARE);
  dragged = null;
  if (box || isAtTheFirst) return addShape(box ?? corners.flat());
  corners.push(from);
  drawShapes();
};
$("close-shape").onclick = () => addShape(corners.flat());
$("remove-shape").onclick = () => setShapes(shapesOf(editor.zone.value).slice(0, corners.length ? undefined : -1));
$("editor").oninput = ({ target }) => target === $("edited-part") ? showPart() : takeEdit();
$("editor").onsubmit = async event => {
  event.preventDefault();
  if (!editedRule()) return;
  const { since, until } = filters();
  try {
    $("tried").innerHTML = await runTask($("tried"), "preview", { ...posting({ ...draft, since, until }), signal: newTrial() });
  } catch (error) {
    if (!wasCancelled(error)) $("tried").replaceChildren(warning(error.message));
  }
  $("tried").scrollIntoView({ block: "nearest" });
};
$("close-editor").onclick = () => { editCamera(null); remember(); };
