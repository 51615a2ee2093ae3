// Pictures are fetched when they come into view. One that fails is tried again, since its file may come back.
const PICTURES_AT_ONCE = 2;  // The browser's other connections stay free for the player.
const RETRY_PICTURE_MILLISECONDS = 5000, picturesInView = new Set();
let loadingPictures = 0;
const pictureWatcher = new IntersectionObserver(changes => {
  for (const { target, isIntersecting } of changes) isIntersecting ? picturesInView.add(target) : picturesInView.delete(target);
  loadPictures();
}, { root: $("browse"), rootMargin: "200px" });

function showPicture(frame, route) {
  if (frame.route === route) return;
  frame.route = route;
  pictureWatcher.observe(frame);
}

function forgetPicture(frame) {
  URL.revokeObjectURL(frame.querySelector("img")?.src);
  pictureWatcher.unobserve(frame);
  picturesInView.delete(frame);
}

function loadPictures() {
  for (const frame of picturesInView) {
    if (loadingPictures >= PICTURES_AT_ONCE) return;
    loadingPictures++;
    picturesInView.delete(frame);
    pictureWatcher.unobserve(frame);
    const { route } = frame;
    request(route).then(reply => reply.blob()).then(blob => {
      if (frame.route !== route) return;
      URL.revokeObjectURL(frame.querySelector("img")?.src);
      frame.replaceChildren(element("img", { src: URL.createObjectURL(blob), alt: "" }));
      frame.title = "";
    }, error => {
      Object.assign(frame, { textContent: "No video", title: error.message });
      setTimeout(() => frame.isConnected && pictureWatcher.observe(frame), RETRY_PICTURE_MILLISECONDS);
    }).finally(() => { loadingPictures--; loadPictures(); });
  }
}
