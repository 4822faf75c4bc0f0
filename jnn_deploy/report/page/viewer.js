// The dialog with a whole frame: one of its boxes to judge, or a picture to add missed objects to.

import { ask, byId, clamp, clock, element } from "../../_support/dom.js";
import { letDraw, placeBox, regionsLayer } from "./overlay.js";
import {
  boxesInFrame,
  columns,
  data,
  frameSizeOf,
  jpeg,
  sourceOf,
  WRONG,
  xyxyOf,
} from "./results.js";
import { cornerInWords, positionOf, session, verdictOf, view } from "./state.js";
import { isSameObject } from "./totals.js";

const MOST_ZOOM = 32;
const LEGIBLE_BOX = 40; // px on the screen: a smaller one is zoomed in on
const viewer = {
  source: null,
  box: null, // the one to judge, or null for a picture as a whole
  isDrawing: false,
  zoom: 1, // beyond the size at which the picture fits
};

export const openedCard = () => (viewer.box === null ? null : columns.boxCard[viewer.box]);
const shownFrame = () =>
  viewer.box === null ? viewer.source.rows[0] : columns.boxFrame[viewer.box];
const shownSize = () => (viewer.box === null ? viewer.source.size : frameSizeOf(viewer.box));

// A box in a frame that has no picture gives way to its card's best.
export function openBox(box) {
  const card = columns.boxCard[box];
  const hasPicture = columns.boxFrame[box] in data.pictures;
  viewer.box = hasPicture ? box : columns.cardBox[card];
  show(sourceOf(card), xyxyOf(viewer.box));
}

// With `xyxy`, it looks there.
export function openPicture(source, xyxy = null) {
  viewer.box = null;
  show(source, xyxy);
}

function show(source, xyxy) {
  viewer.source = source;
  viewer.isDrawing = false;
  const picture = data.pictures[shownFrame()];
  byId("pane").hidden = !picture;
  if (picture) byId("whole").src = jpeg(picture);
  byId("give").selectedIndex = 0;
  byId("add-as").selectedIndex = view.query;
  if (!byId("viewer").open) byId("viewer").showModal();
  drawViewer();
  if (!picture) return;

  const [width, height] = shownSize();
  const [left, top, right, bottom] = xyxy ?? [0, 0, width, height];
  const onScreen = Math.max(right - left, bottom - top) * fittingScale();
  const zoom = source.still ? LEGIBLE_BOX / onScreen : 1;
  setZoom(zoom, [(left + right) / 2 / width, (top + bottom) / 2 / height]);
}

// Screen pixels for each of the frame's, when all of it shows.
function fittingScale() {
  const [width, height] = shownSize();
  const pane = byId("pane");
  return Math.min(pane.offsetWidth / width, pane.offsetHeight / height);
}

// `centre` is in shares of the picture's sides. By default it stays what it is.
function setZoom(zoom, centre = null) {
  const pane = byId("pane");
  const frame = byId("frame");
  const [x, y] = centre ?? [
    (pane.scrollLeft + pane.clientWidth / 2) / pane.scrollWidth,
    (pane.scrollTop + pane.clientHeight / 2) / pane.scrollHeight,
  ];
  viewer.zoom = clamp(zoom, 1, MOST_ZOOM);
  const [width, height] = shownSize().map((side) => side * fittingScale() * viewer.zoom);
  frame.style.width = `${Math.floor(width)}px`;
  frame.style.height = `${Math.floor(height)}px`;
  pane.scrollTo(x * width - pane.clientWidth / 2, y * height - pane.clientHeight / 2);
  byId("zoom-out").disabled = viewer.zoom === 1;
}

// Brings it up to date with the review.
export function drawViewer() {
  if (!byId("viewer").open) return;
  const card = openedCard();
  const canAdd = viewer.source.still && shownFrame() in data.pictures;
  byId("judging").hidden = card === null;
  byId("adding").hidden = !canAdd;
  byId("zoom").hidden = byId("pane").hidden;
  byId("add").ariaPressed = viewer.isDrawing;
  byId("add").textContent = viewer.isDrawing ? "Stop adding" : "Add a missed object";
  byId("add-as").hidden = card !== null;
  byId("undo-here").hidden = !viewer.isDrawing;
  byId("undo-here").disabled = !session.work.history.length;
  byId("frame").classList.toggle("drawing", viewer.isDrawing);
  byId("caption").textContent = card === null ? pictureCaption() : boxCaption(card);
  const verdict = card === null ? { className: "", text: "" } : verdictOf(card);
  byId("verdict").textContent = verdict.text;
  byId("verdict").className = verdict.className;
  if (!byId("pane").hidden) drawBoxes();
}

function boxCaption(card) {
  const { source } = viewer;
  const name = data.names[columns.cardQuery[card]];
  const score = columns.cardScore[card].toFixed(2);
  const caption = `${name}, ${score}: ${positionOf(card)} in ${source.label}`;
  return source.still ? caption : `${caption}. Shown at ${clock(columns.start[shownFrame()])}.`;
}

function pictureCaption() {
  const query = byId("add-as").selectedIndex;
  const count = view.totals.bySource[viewer.source.number].get(query)?.boxes ?? 0;
  const hint = viewer.isDrawing ? " Drag a box around each one that was missed." : "";
  return `${viewer.source.label}: ${count} counted as ${data.names[query]}.${hint}`;
}

function drawBoxes() {
  const size = shownSize();
  const mainQuery = viewer.source.still ? byId("add-as").selectedIndex : view.query;
  const classOf = (query) => (query === mainQuery ? "box own" : "box");
  const marks = [regionsLayer(viewer.source.regions, size)];
  for (const box of boxesInFrame(shownFrame())) {
    const query = view.totals.queryOfBox[box];
    if (query === WRONG || box === viewer.box) continue;
    const mark = element("div", { className: classOf(query), title: data.names[query] });
    mark.onclick = () => selectBox(box);
    marks.push(placeBox(mark, xyxyOf(box), size));
  }
  for (const { source, query, xyxy } of session.added.values()) {
    if (source !== viewer.source) continue;
    const title = `${data.names[query]}, added ${cornerInWords(xyxy)}`;
    const mark = element("div", { className: `${classOf(query)} added`, title });
    marks.push(placeBox(mark, xyxy, size));
  }
  if (viewer.box !== null) {
    const outline = element("div", { id: "outline", className: "box" });
    marks.push(placeBox(outline, xyxyOf(viewer.box), size));
  }
  byId("marks").replaceChildren(...marks);
}

function selectBox(box) {
  viewer.box = box;
  drawViewer();
}

async function addObject(shares) {
  const { source } = viewer;
  const xyxy = shares.map((share, n) => Number((share * source.size[n % 2]).toFixed(2)));
  const [left, top, right, bottom] = xyxy;
  if (right - left < 1 || bottom - top < 1) return;
  const query = byId("add-as").selectedIndex;
  const counted = countedBoxesOn(xyxy);
  const isCountedAsIt = counted.some((box) => view.totals.queryOfBox[box] === query);
  let answer = "Count both";
  if (counted.length && !isCountedAsIt) {
    const owner = data.names[view.totals.queryOfBox[counted[0]]];
    const question = `That object is counted as ${owner}. Move it to ${data.names[query]}?`;
    answer = await ask(question, "Move it", "Count both");
  }
  if (answer === "Move it") session.judge(columns.boxCard[counted[0]], query);
  if (answer === "Count both") session.setAdded({ source, xyxy }, query);
  view.refresh();
}

function countedBoxesOn(xyxy) {
  return boxesInFrame(shownFrame()).filter(
    (box) => view.totals.queryOfBox[box] !== WRONG && isSameObject(xyxyOf(box), xyxy),
  );
}

export function toggleDrawing() {
  viewer.isDrawing = !viewer.isDrawing;
  viewer.box = null;
  drawViewer();
  setZoom(viewer.zoom); // the pane has more room, or less
}

export function connectViewer() {
  byId("close").onclick = () => byId("viewer").close();
  byId("zoom-in").onclick = () => setZoom(viewer.zoom * 2);
  byId("zoom-out").onclick = () => setZoom(viewer.zoom / 2);
  byId("add").onclick = toggleDrawing;
  byId("add-as").onchange = drawViewer;
  letDraw(byId("frame"), () => viewer.isDrawing, addObject);
}
