// Count: one box, and then corrections, each of which teaches the rest.

import { byId, download, element } from "../../_support/dom.js";
import { ask, latestOnly, tell, warn } from "./api.js";
import { currentFrame, scene, video } from "./scene.js";
import { boxOf, cornersOf, drawMarks, outline, screenPixel, shape, stage } from "./stage.js";

const DOUBTFUL = 0.75, nextCount = latestOnly();
const tally = { key: null, body: null, box: null, corrections: [], things: [] };
const centreOf = ([x1, y1, x2, y2]) => [(x1 + x2) / 2, (y1 + y2) / 2];
const dotColour = ({ confidence }) => (confidence < DOUBTFUL ? "#ff9628" : "#82ff96");
const shorterSide = ([x1, y1, x2, y2]) => Math.min(x2 - x1, y2 - y1);
const dotRadius = (unit) => Math.max(5 * unit, Math.min(0.32 * shorterSide(tally.box), 11 * unit));
const distanceTo = (point) => ({ xyxy }) => Math.hypot(...centreOf(xyxy).map((x, axis) => x - point[axis]));

function dots() {
  if (!tally.box) return [];
  const r = dotRadius(screenPixel()), font = { "font-size": r, "text-anchor": "middle", "dominant-baseline": "central" };
  const marks = tally.things.flatMap((thing, n) => {
    const [x, y] = centreOf(thing.xyxy);
    const dot = shape("circle", { cx: x, cy: y, r, fill: dotColour(thing), stroke: "#000", "stroke-width": r / 10 });
    return [dot, shape("text", { x, y, ...font }, n + 1)];
  });
  return [outline(cornersOf(tally.box), "#fff"), ...marks];
}

function showCount(record) {
  tally.things = record?.detections ?? [];
  byId("total").textContent = record?.count ?? "–";
  byId("doubtful").textContent = record ? `${record.doubtful} doubtful` : "";
  byId("count-picture").disabled = byId("count-table").disabled = !record;
  byId("count-undo").disabled = !tally.corrections.length;
  warn(record?.warnings);
  drawMarks();
}

async function recount() {
  const signal = nextCount();
  if (!tally.box) return showCount(null), tell(tally.body ? "Drag a box around one of the things." : "");
  const options = new URLSearchParams([["box", tally.box], ...tally.corrections]);
  if (byId("by-kind").checked) options.set("match", "kind");
  tell("Counting…");
  const began = performance.now();
  showCount(await ask("POST", `count?${options}`, { body: tally.body, signal }).catch((error) => {
    if (!signal.aborted) showCount(null);
    throw error;
  }));
  tell(`Counted in ${Math.round(performance.now() - began)} ms`);
}

function correct(point) {
  if (!tally.box) return;
  const distance = distanceTo(point), [nearest] = tally.things.toSorted((a, b) => distance(a) - distance(b));
  const removes = nearest && distance(nearest) <= 1.2 * dotRadius(screenPixel());
  const like = nearest?.xyxy ?? tally.box, [x, y] = centreOf(like);
  const box = (removes ? like : like.map((edge, n) => edge + point[n % 2] - [x, y][n % 2])).map(Math.round);
  // The newest word on a place takes the place of an earlier one.
  const elsewhere = ([, xyxy]) => distanceTo(centreOf(box))({ xyxy }) > 0.4 * shorterSide(box);
  tally.corrections = [...tally.corrections.filter(elsewhere), [removes ? "unlike" : "added", box]];
  return recount();
}

function saveMarked() {
  const view = byId("view"), scale = Math.max(view.width, 1600) / stage.size[0];
  const [width, height] = stage.size.map((side) => Math.round(side * scale));
  const canvas = element("canvas", { width, height }), pen = canvas.getContext("2d");
  pen.drawImage(view, 0, 0, width, height);
  const radius = dotRadius(Math.max(...stage.size) / 1100) * scale;
  Object.assign(pen, { font: `${radius}px system-ui`, textAlign: "center", textBaseline: "middle" });
  tally.things.forEach((thing, n) => {
    const [x, y] = centreOf(thing.xyxy).map((value) => value * scale), dot = new Path2D();
    dot.arc(x, y, radius, 0, 2 * Math.PI);
    pen.fillStyle = dotColour(thing);
    pen.fill(dot);
    pen.fillStyle = "#000";
    pen.fillText(n + 1, x, y);
  });
  canvas.toBlob((blob) => download(`counted-${tally.things.length}.png`, blob));
}

function saveTable() {
  const rows = tally.things.map(({ xyxy, confidence }, n) => [n + 1, ...xyxy, confidence, confidence < DOUBTFUL]);
  download("count.csv", new Blob([["number,x1,y1,x2,y2,confidence,doubtful", ...rows, ""].join("\r\n")]));
}

export const counting = {
  async refresh() {
    video.pause();
    const frame = await currentFrame(), key = scene.picture ?? `${scene.file?.name} ${video.currentTime}`;
    if (key !== tally.key) Object.assign(tally, { key, box: null, corrections: [], things: [] });
    tally.body = frame?.body;
    frame?.show();
    await recount();
  },
  leave: nextCount,
  marks: dots,
  tool: {
    clicked: correct,
    dragged(drag) {
      Object.assign(tally, { box: boxOf(drag), corrections: [] });
      showCount(null);
      return recount();
    },
  },
};
byId("by-kind").onchange = recount;
byId("count-undo").onclick = () => (tally.corrections.pop(), recount());
byId("count-picture").onclick = saveMarked;
byId("count-table").onclick = saveTable;
