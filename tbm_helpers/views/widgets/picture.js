// Shows the kernel's picture, and tells the kernel what the pointer, the wheel and the keys do in its panes.

// Steps to the right, upwards and through the plane.
const KEYS = {
  ArrowLeft: [-1, 0, 0],
  ArrowRight: [1, 0, 0],
  ArrowDown: [0, -1, 0],
  ArrowUp: [0, 1, 0],
  PageDown: [0, 0, -1],
  PageUp: [0, 0, 1],
};
const NOTCH_PIXELS = 40; // a mouse sends more than this at once, and a touchpad a few at a time
const PATIENCE_MS = 1000;

// One message is under way at a time, so the picture stops when the hand does, however slow the kernel is.
function outbox(model) {
  let waiting = [];
  let timer = null;
  function flush() {
    clearTimeout(timer);
    timer = null;
    if (waiting.length) {
      model.send({ gestures: waiting });
      waiting = [];
      timer = setTimeout(flush, PATIENCE_MS); // an answer is lost when the connection drops
    }
  }
  model.on("msg:custom", flush);
  return (gesture) => {
    waiting.push(gesture);
    if (timer === null) flush();
  };
}

function render({ model, el }) {
  const image = Object.assign(document.createElement("img"), { draggable: false, alt: "Described in the read-out" });
  const send = outbox(model);
  let chosen = 0; // the pane that the keys act in
  let aimed = false; // a page that scrolls under a resting pointer must keep scrolling
  let rolled = 0;

  function show() {
    const old = image.src;
    image.src = URL.createObjectURL(new Blob([model.get("jpeg")], { type: "image/jpeg" }));
    URL.revokeObjectURL(old);
  }

  // Shares of a pane's width and height, from its lower left corner.
  function place(event, [left, top, right, bottom]) {
    const frame = image.getBoundingClientRect();
    const zoom = model.get("width") / frame.width;
    const [x, y] = [(event.clientX - frame.left) * zoom, (event.clientY - frame.top) * zoom];
    return [(x - left) / (right - left), (bottom - y) / (bottom - top)];
  }

  const paneUnder = (event) =>
    model.get("boxes").findIndex((box) => place(event, box).every((share) => share >= 0 && share <= 1));
  const point = (event) => send({ pane: chosen, at: place(event, model.get("boxes")[chosen]) });

  image.addEventListener("pointerdown", (event) => {
    if (event.button !== 0 || paneUnder(event) < 0) return;
    chosen = paneUnder(event);
    image.setPointerCapture(event.pointerId);
    image.focus({ preventScroll: true });
    point(event);
  });
  image.addEventListener("pointermove", (event) => {
    aimed = true;
    image.style.cursor = paneUnder(event) < 0 ? "" : "crosshair";
    if (image.hasPointerCapture(event.pointerId)) point(event);
  });
  image.addEventListener("pointerleave", () => (aimed = false));
  image.addEventListener(
    "wheel",
    (event) => {
      aimed &&= paneUnder(event) >= 0;
      if (!aimed || event.ctrlKey) return;
      event.preventDefault();
      rolled += event.deltaY * (event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : NOTCH_PIXELS);
      if (Math.abs(rolled) < NOTCH_PIXELS) return;
      send({ pane: paneUnder(event), by: [0, 0, -Math.sign(rolled)] });
      rolled = 0;
    },
    { passive: false },
  );
  image.addEventListener("keydown", (event) => {
    if (!(event.key in KEYS) || event.ctrlKey || event.altKey || event.metaKey) return;
    event.preventDefault(); // or the page scrolls, and JupyterLab selects another cell
    send({ pane: Math.min(chosen, model.get("boxes").length - 1), by: KEYS[event.key] });
  });

  if (model.get("boxes").length) image.tabIndex = 0;
  model.on("change:jpeg", show);
  show();
  el.append(image);
  return () => URL.revokeObjectURL(image.src);
}

export default { render };
