// The ranking, the timeline and the counts.

import { byId, clock, element, fillTable } from "../../_support/dom.js";
import { choose } from "./cards.js";
import {
  boxesInFrame,
  columns,
  data,
  jpeg,
  percent,
  shortName,
  spanOf,
  stills,
  videos,
} from "./results.js";
import { session, view } from "./state.js";
import { openBox, openPicture } from "./viewer.js";

const MOST_ROWS = 500; // in the table of counts
const MOST_CELLS = 6000;
const TIMELINE_STEPS = 1200;
// A timeline's colours, as in the style sheets.
const ABSENT = "#e7ebf1";
const UNOBSERVED = "#f0b429";
const ON_SCREEN = "#1f63d6";

// Its name, after its example if the page has that.
function queryLabel(query) {
  const name = data.names[query];
  const label = element("span", { title: name }, name);
  const example = data.examples[query];
  if (example) label.prepend(element("img", { className: "example", src: jpeg(example), alt: "" }));
  return label;
}

export function overAllSources(query) {
  const sum = { query, seconds: 0, boxes: 0, appearances: 0 };
  for (const totalsOfSource of view.totals.bySource) {
    const total = totalsOfSource.get(query);
    if (!total) continue;
    sum.seconds += total.seconds;
    sum.boxes += total.boxes;
    sum.appearances += total.spans.length;
  }
  return sum;
}

// By screen time, or by count if there is no video. Returns each query's sums, in that order.
export function drawRanking() {
  const hasVideo = videos.length > 0;
  const measure = (sum) => (hasVideo ? sum.seconds : sum.boxes);
  const sums = data.names.map((_, query) => overAllSources(query));
  sums.sort((a, b) => measure(b) - measure(a));
  const ofAllQueries = sums.reduce((total, sum) => total + measure(sum), 0) || 1;

  function cells(sum) {
    const label = queryLabel(sum.query);
    const meter = element("div", { className: "meter" });
    meter.style.width = percent(measure(sum) / (measure(sums[0]) || 1));
    const share = percent(measure(sum) / ofAllQueries);
    if (!hasVideo) return [label, meter, sum.boxes, share, sum.appearances];
    // The page lacks the boxes from which to work this out again.
    const covered = session.isAsMade(sum.query) ? percent(data.covered[sum.query]) : "–";
    return [label, meter, sum.seconds.toFixed(2), share, sum.appearances, sum.boxes, covered];
  }

  const header = hasVideo
    ? ["Query", "", "Seconds", "Share of time", "Appearances", "Boxes", "Frame covered"]
    : ["Query", "", "Count", "Share", "Pictures"];
  const rows = fillTable(byId("ranking"), header, sums.map(cells));
  rows.forEach((row, n) => {
    row.classList.toggle("chosen", sums[n].query === view.query);
    row.onclick = () => choose(sums[n].query);
  });
  return sums;
}

// When its first frame starts and its last one ends.
function timesOf(source) {
  const [firstRow, stopRow] = source.rows;
  return [columns.start[firstRow], columns.end[stopRow - 1]];
}

function outagesOf(source) {
  const [firstRow, stopRow] = source.rows;
  const outages = [];
  for (let row = firstRow + 1; row < stopRow; row++) {
    if (columns.segment[row] !== columns.segment[row - 1]) {
      outages.push([columns.end[row - 1], columns.start[row]]);
    }
  }
  return outages;
}

// The detection that counts for that query and is nearest to that time, in the frame nearest to it.
function openNearest(source, query, time) {
  const { start, boxCard, boxFrame, cardBox, cardSource } = columns;
  const { queryOfBox, queryOfCard } = view.totals;
  const least = (items, measure) => items.reduce((a, b) => (measure(b) < measure(a) ? b : a));
  const cards = [...cardSource.keys()].filter(
    (card) => cardSource[card] === source.number && queryOfCard[card] === query,
  );
  choose(query);
  if (!cards.length) return;
  const card = least(cards, (each) => Math.max(spanOf(each)[0] - time, time - spanOf(each)[1]));
  const pictured = Object.keys(data.pictures)
    .flatMap((frame) => boxesInFrame(Number(frame)))
    .filter((box) => boxCard[box] === card && queryOfBox[box] === query);
  openBox(least([cardBox[card], ...pictured], (box) => Math.abs(start[boxFrame[box]] - time)));
}

function timelineBar(source, query, appearances) {
  const canvas = element("canvas", { width: TIMELINE_STEPS, height: 1 });
  const pen = canvas.getContext("2d");
  const [from, to] = timesOf(source);
  const stepsPerSecond = TIMELINE_STEPS / (to - from || 1);

  function paint(colour, spans) {
    pen.fillStyle = colour;
    for (const [start, end] of spans) {
      const width = Math.max(1, (end - start) * stepsPerSecond);
      pen.fillRect((start - from) * stepsPerSecond, 0, width, 1);
    }
  }

  source.outages ??= outagesOf(source);
  paint(ABSENT, [[from, to]]);
  paint(UNOBSERVED, source.outages);
  paint(ON_SCREEN, appearances);
  canvas.onclick = (event) => {
    const step = (event.offsetX * TIMELINE_STEPS) / canvas.clientWidth;
    openNearest(source, query, from + step / stepsPerSecond);
  };
  return canvas;
}

export function drawTimeline(ranked) {
  const source = videos[byId("source").selectedIndex];
  const totals = view.totals.bySource[source.number];
  const ends = timesOf(source).map((time) => element("span", {}, clock(time)));
  const rows = ranked.map(({ query }) => {
    const { seconds = 0, spans = [] } = totals.get(query) ?? {};
    return [queryLabel(query), timelineBar(source, query, spans), seconds.toFixed(2), spans.length];
  });
  const header = ["Query", element("div", {}, ...ends), "Seconds", "Appearances"];
  fillTable(byId("timeline"), header, rows);
}

// The queries are in the order of their ranking, so that the empty columns come last.
export function drawCounts(ranked) {
  const queries = ranked.map(({ query }) => query);
  const shown = stills.slice(0, Math.min(MOST_ROWS, MOST_CELLS / data.names.length));
  const rows = shown.map((source) => {
    const totals = view.totals.bySource[source.number];
    const name = element("button", { className: "link", title: source.label }, shortName(source));
    name.disabled = !(source.rows[0] in data.pictures);
    name.onclick = () => openPicture(source);
    return [name, ...queries.map((query) => totals.get(query)?.boxes ?? 0)];
  });
  fillTable(byId("counts"), ["Picture", ...queries.map((query) => data.names[query])], rows);
  const note = `The first ${shown.length} pictures. counts.csv has all.`;
  byId("counts-note").textContent = shown.length < stills.length ? note : "";
}
