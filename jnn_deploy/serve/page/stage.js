// The picture with its marks, its zoom, and drags and clicks on it. Places are in its own pixels.

import { byId } from "../../_support/dom.js";

const LONGEST_SIDE = 4096, LEAST_DRAG = 6; // of the canvas; on the screen
export const stage = { size: [0, 0], zoom: 1, drag: null, marks: () => [], tool: {}, onPress() {} };
export const screenPixel = () => stage.size[0] / byId("sheet").clientWidth;

export function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

export function outline(points, colour, closed = true) {
  const look = { fill: "none", stroke: colour, "stroke-width": 2 * screenPixel() };
  return shape(closed ? "polygon" : "polyline", { points: points.join(" "), ...look });
}

export function caption(text, [x, y], colour) {
  const unit = screenPixel(), place = { x, y: Math.max(y - 4 * unit, 13 * unit), "font-size": 12 * unit };
  return shape("text", { ...place, fill: colour, stroke: "#000", "stroke-width": 3 * unit, "paint-order": "stroke" }, text);
}

export const boxOf = ([[a, b], [c, d]]) => [Math.min(a, c), Math.min(b, d), Math.max(a, c), Math.max(b, d)];
export const cornersOf = ([x1, y1, x2, y2]) => [[x1, y1], [x2, y1], [x2, y2], [x1, y2]];

export function drawMarks() {
  if (byId("window").hidden) return byId("marks").replaceChildren();
  const dragged = stage.drag && (stage.tool.draws === "line" ? stage.drag : cornersOf(boxOf(stage.drag)));
  byId("marks").replaceChildren(...stage.marks(), ...(dragged ? [outline(dragged, "#fff")] : []));
}

export function showPicture(source, width, height) {
  const view = byId("view"), scale = Math.min(1, LONGEST_SIDE / Math.max(width, height));
  if (String(stage.size) !== String([width, height])) stage.zoom = 1;
  stage.size = [width, height];
  Object.assign(view, { width: Math.ceil(width * scale), height: Math.ceil(height * scale) });
  const pen = view.getContext("2d");
  pen.fillStyle = "#fff";
  pen.fillRect(0, 0, view.width, view.height);
  pen.drawImage(source, 0, 0, view.width, view.height);
  byId("marks").setAttribute("viewBox", `0 0 ${width} ${height}`);
  [byId("window").hidden, byId("hint").hidden] = [false, true];
  fitSheet();
}

export function clearPicture() {
  [byId("window").hidden, byId("hint").hidden] = [true, false];
  drawMarks();
}

// Of the picture as it is shown, or of a box in it.
export function shownBlob([x1, y1, x2, y2] = [0, 0, ...stage.size]) {
  const view = byId("view"), scale = view.width / stage.size[0], part = document.createElement("canvas");
  [part.width, part.height] = [x2 - x1, y2 - y1].map((side) => Math.ceil(side * scale));
  part.getContext("2d").drawImage(view, -x1 * scale, -y1 * scale);
  return new Promise((done) => part.toBlob(done, "image/png"));
}

function fitSheet() {
  const [width, height] = stage.size, tallest = Math.max(200, innerHeight - 204);
  const whole = Math.min(byId("window").offsetWidth, (tallest * width) / height, 2 * width);
  byId("sheet").style.width = `${whole * stage.zoom}px`;
  drawMarks();
}

// About a point of the window, which stays where it is.
function zoomBy(factor, x = byId("window").clientWidth / 2, y = byId("window").clientHeight / 2) {
  const frame = byId("window"), before = stage.zoom, { scrollLeft, scrollTop } = frame;
  stage.zoom = Math.max(1, Math.min(32, before * factor));
  fitSheet();
  const grown = stage.zoom / before;
  frame.scrollTo((scrollLeft + x) * grown - x, (scrollTop + y) * grown - y);
}

function pointOf({ clientX, clientY }) {
  const { left, top } = byId("sheet").getBoundingClientRect();
  const within = (value, axis) => Math.round(Math.max(0, Math.min(value * screenPixel(), stage.size[axis])));
  return [clientX - left, clientY - top].map(within);
}

function endDrag() {
  const drag = stage.drag;
  stage.drag = null;
  drawMarks();
  return drag;
}

byId("sheet").onpointerdown = (event) => {
  if (!event.isPrimary || event.button) return endDrag(); // a second finger moves the picture
  stage.onPress();
  byId("sheet").setPointerCapture(event.pointerId);
  stage.drag = [pointOf(event), pointOf(event)];
};
byId("sheet").onpointermove = (event) => {
  if (!stage.drag) return;
  stage.drag[1] = pointOf(event);
  drawMarks();
};
byId("sheet").onpointercancel = endDrag;
byId("sheet").onpointerup = () => {
  const drag = endDrag();
  if (!drag) return;
  const [x1, y1, x2, y2] = boxOf(drag), moved = Math.max(x2 - x1, y2 - y1) >= LEAST_DRAG * screenPixel();
  return moved ? stage.tool.dragged?.(drag) : stage.tool.clicked?.(drag[0]);
};
byId("window").addEventListener("wheel", (event) => {
  if (!event.ctrlKey) return;
  event.preventDefault();
  const { left, top } = byId("window").getBoundingClientRect();
  zoomBy(event.deltaY < 0 ? 1.25 : 0.8, event.clientX - left, event.clientY - top);
}, { passive: false });
byId("zoom-in").onclick = () => zoomBy(1.5);
byId("zoom-out").onclick = () => zoomBy(1 / 1.5);
addEventListener("resize", fitSheet);
