// The large picture that all screens share: its frame, its marks and its zoom.

import { byId, clamp } from "../../_support/dom.js";
import { LONGEST_SHOWN } from "./frames.js";
import { Latest } from "./replies.js";

const MOST_ZOOM = 32;

// `marks(view)` gives the screen's marks, and `sketch(view)` what is being dragged.
export const stage = {
  frame: null,
  zoom: 1,
  marks: () => [],
  sketch: null,
  onDraw() {},
};
// Whatever is on its way to the stage, whichever screen asked for it.
export const staging = new Latest();

export function stageView() {
  const { width, height } = stage.frame;
  return { width, height, unit: width / byId("sheet").getBoundingClientRect().width };
}

// With null, the stage is empty.
export function showFrame(frame) {
  const before = stage.frame;
  stage.frame = frame;
  byId("window").hidden = !frame;
  byId("zoom").hidden = !frame;
  byId("hint").hidden = Boolean(frame);
  if (frame && frame !== before) {
    if (frame.width !== before?.width || frame.height !== before?.height) stage.zoom = 1;
    paintFrame(frame);
  }
  fitSheet();
}

export function drawMarks() {
  const view = stage.frame && stageView();
  const marks = view ? [...stage.marks(view), ...(stage.sketch?.(view) ?? [])] : [];
  byId("marks").replaceChildren(...marks);
  stage.onDraw();
}

function paintFrame({ picture, width, height }) {
  const canvas = byId("view");
  const scale = Math.min(1, LONGEST_SHOWN / Math.max(width, height));
  canvas.width = Math.ceil(width * scale);
  canvas.height = Math.ceil(height * scale);
  canvas.getContext("2d").drawImage(picture, 0, 0, canvas.width, canvas.height);
  byId("marks").setAttribute("viewBox", `0 0 ${width} ${height}`);
}

function fitSheet() {
  if (stage.frame) {
    const { width, height } = stage.frame;
    const tallest = parseFloat(getComputedStyle(byId("window")).maxHeight) - 1;
    const whole = Math.min(byId("window").offsetWidth, (tallest * width) / height, 2 * width);
    byId("sheet").style.width = `${whole * stage.zoom}px`;
  }
  drawMarks();
}

// About a point of the window, which stays where it is.
function zoomBy(factor, x = byId("window").clientWidth / 2, y = byId("window").clientHeight / 2) {
  const { scrollLeft, scrollTop } = byId("window");
  const before = stage.zoom;
  stage.zoom = clamp(before * factor, 1, MOST_ZOOM);
  if (stage.zoom < 1.01) stage.zoom = 1; // rounding must not leave it counted as zoomed
  fitSheet();
  const growth = stage.zoom / before;
  byId("window").scrollTo((scrollLeft + x) * growth - x, (scrollTop + y) * growth - y);
}

function zoomByWheel(event) {
  if (!event.ctrlKey) return;
  event.preventDefault();
  const { left, top } = byId("window").getBoundingClientRect();
  zoomBy(event.deltaY < 0 ? 1.25 : 0.8, event.clientX - left, event.clientY - top);
}

byId("window").addEventListener("wheel", zoomByWheel, { passive: false });
byId("zoom-in").onclick = () => zoomBy(1.5);
byId("zoom-out").onclick = () => zoomBy(1 / 1.5);
addEventListener("resize", fitSheet);
