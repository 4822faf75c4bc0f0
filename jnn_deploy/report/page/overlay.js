// Boxes, lines and zones over the viewer's picture. They are placed in shares of its sides.

import { clamp, element, svgElement } from "../../_support/dom.js";

const ARROW_LENGTH = 0.06; // of the frame's width

export function placeBox(box, [left, top, right, bottom], [width, height]) {
  box.style.left = `${(100 * left) / width}%`;
  box.style.top = `${(100 * top) / height}%`;
  box.style.width = `${(100 * (right - left)) / width}%`;
  box.style.height = `${(100 * (bottom - top)) / height}%`;
  return box;
}

// From the middle of a line, in the direction that counts as forward.
function arrowPath([[x1, y1], [x2, y2]], frameWidth) {
  const scale = (ARROW_LENGTH * frameWidth) / Math.hypot(x2 - x1, y2 - y1);
  const dx = (y1 - y2) * scale;
  const dy = (x2 - x1) * scale;
  const barb = (side) => `l${(side * dy - dx) / 3},${(-side * dx - dy) / 3}`;
  const tip = `${(x1 + x2) / 2 + dx},${(y1 + y2) / 2 + dy}`;
  return `M${tip} l${-dx},${-dy} M${tip} ${barb(1)} M${tip} ${barb(-1)}`;
}

export function regionsLayer(regions, [width, height]) {
  const paths = regions.flatMap(({ name, isLine, points }) => {
    const pixels = points.map(([x, y]) => [x * width, y * height]);
    const d = `M${pixels.join(" L")} ${isLine ? arrowPath(pixels, width) : "Z"}`;
    const title = svgElement("title", {}, name);
    return [svgElement("path", { d, class: "edge" }), svgElement("path", { d }, title)];
  });
  return svgElement("svg", { id: "regions", viewBox: `0 0 ${width} ${height}` }, ...paths);
}

// Lets a drag on `surface` draw a box, for as long as `isOn()`. `onDrawn` gets it as shares.
export function letDraw(surface, isOn, onDrawn) {
  const LEAST_SIDE = 6; // px on the screen: less is a click that slipped
  const band = element("div", { className: "box band", hidden: true });
  let anchor = null;

  function shareAt(event) {
    const { left, top, width, height } = surface.getBoundingClientRect();
    const shares = [(event.clientX - left) / width, (event.clientY - top) / height];
    return shares.map((share) => clamp(share, 0, 1));
  }

  function boxTo(event) {
    const [x, y] = shareAt(event);
    const [anchorX, anchorY] = anchor;
    return [Math.min(x, anchorX), Math.min(y, anchorY), Math.max(x, anchorX), Math.max(y, anchorY)];
  }

  function stop() {
    anchor = null;
    band.hidden = true;
  }

  surface.append(band);
  surface.onpointerdown = (event) => {
    if (!isOn() || !event.isPrimary || event.button !== 0) return;
    anchor = shareAt(event);
    surface.setPointerCapture(event.pointerId);
    event.preventDefault();
  };
  surface.onpointermove = (event) => {
    if (anchor && event.isPrimary) placeBox(band, boxTo(event), [1, 1]).hidden = false;
  };
  surface.onpointercancel = stop;
  surface.onpointerup = (event) => {
    if (!anchor || !event.isPrimary) return;
    const [left, top, right, bottom] = boxTo(event);
    stop();
    const { width, height } = surface.getBoundingClientRect();
    const isBox = Math.min((right - left) * width, (bottom - top) * height) >= LEAST_SIDE;
    if (isBox) onDrawn([left, top, right, bottom]);
  };
}
