// SVG marks for a picture. Each is bright with a dark rim, so that it shows on any background.
// A `view` has the picture's `width` and `height`, and `unit`: its pixels for one of the screen's.

import { clamp, element, svgElement } from "../../_support/dom.js";
import { boxesOverlap, distanceBetween } from "./boxes.js";

export const DRAWING_COLOUR = "#fff";
const CAPTION_SIZE = 12; // px on the screen, as are the next two
const ARROW_LENGTH = 26;
const ARROW_HEAD = 8;
const LONGEST_CAPTION = 32; // characters
const captionRuler = element("canvas").getContext("2d");
captionRuler.font = `600 ${CAPTION_SIZE}px system-ui`;

export function outline(points, colour) {
  const rim = svgElement("path", { class: "rim", d: `M${points.join(" ")}Z` });
  const line = svgElement("polygon", { points: points.join(" "), stroke: colour });
  return svgElement("g", {}, rim, line);
}

export function openLine(points, colour) {
  const rim = svgElement("path", { class: "rim", d: `M${points.join(" ")}` });
  const line = svgElement("polyline", { points: points.join(" "), stroke: colour });
  return svgElement("g", {}, rim, line);
}

export function dot([x, y], radius, colour) {
  return svgElement("circle", { cx: x, cy: y, r: radius, fill: colour });
}

// With an arrow for forward: to the right of one who goes from its start to its end.
export function directedLine([start, end], colour, { unit }) {
  const length = distanceBetween(start, end) || 1;
  const alongX = (end[0] - start[0]) / length;
  const alongY = (end[1] - start[1]) / length;
  const fromMiddle = (forward, along) => [
    (start[0] + end[0]) / 2 + (along * alongX - forward * alongY) * unit,
    (start[1] + end[1]) / 2 + (along * alongY + forward * alongX) * unit,
  ];
  const tip = fromMiddle(ARROW_LENGTH, 0);
  const barb = (side) => fromMiddle(ARROW_LENGTH - ARROW_HEAD, side * ARROW_HEAD);
  const arrow = openLine([fromMiddle(0, 0), tip, barb(1), tip, barb(-1)], colour);
  arrow.classList.add("arrow");
  return svgElement("g", {}, openLine([start, end], colour), arrow);
}

export function shortened(name) {
  const letters = [...name];
  if (letters.length <= LONGEST_CAPTION) return name;
  return `${letters.slice(0, LONGEST_CAPTION).join("")}…`;
}

// Each label has a `text`, a `colour`, and the point that it stands `at`. It is moved into the
// picture, and left out if it would lie on an earlier one.
export function captions(labels, { width, height, unit }) {
  const size = CAPTION_SIZE * unit;
  const taken = [];
  const placed = [];
  for (const { text, colour, at } of labels) {
    const length = captionRuler.measureText(text).width * unit;
    const x = clamp(at[0], 2 * unit, width - length - 2 * unit);
    const y = clamp(at[1] - 5 * unit, size, height);
    const room = [x, y - size, x + length + 2 * unit, y + size / 3];
    if (taken.some((other) => boxesOverlap(other, room))) continue;
    taken.push(room);
    const look = { class: "caption", fill: colour, "font-size": size, "stroke-width": 3 * unit };
    placed.push(svgElement("text", { x, y, ...look }, text));
  }
  return placed;
}
