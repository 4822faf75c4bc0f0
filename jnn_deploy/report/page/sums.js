// The ranking, the timeline and the counts.

import { byId, clock, element, fillTable } from "../../_support/dom.js";
import { choose, openNearest } from "./cards.js";
import { columns, data, jpeg, percent, session, shortName, stills, videos, view } from "./state.js";

const MOST_ROWS = 500;

function named(query) {
  const example = data.examples[query] && element("img", { className: "example", src: jpeg(data.examples[query]), alt: "" });
  return element("span", { title: data.names[query] }, example || "", data.names[query]);
}

export function overAllSources(query) {
  const sum = { query, seconds: 0, boxes: 0, appearances: 0 };
  for (const total of view.totals.sources.map((totals) => totals.get(query)).filter(Boolean)) {
    sum.seconds += total.seconds;
    sum.boxes += total.boxes;
    sum.appearances += total.spans.length;
  }
  return sum;
}

export function drawRanking() {
  const measure = (sum) => (videos.length ? sum.seconds : sum.boxes);
  const sums = data.names.map((_, query) => overAllSources(query));
  sums.sort((a, b) => measure(b) - measure(a));
  const whole = sums.reduce((total, sum) => total + measure(sum), 0) || 1;
  const rows = sums.map((sum) => {
    const meter = element("div", { className: "meter" });
    meter.style.width = percent(measure(sum) / (measure(sums[0]) || 1));
    const [name, share] = [named(sum.query), percent(measure(sum) / whole)];
    if (!videos.length) return [name, meter, sum.boxes, share, sum.appearances];
    const covered = session.isAsMade(sum.query) ? percent(data.covered[sum.query]) : "–";
    return [name, meter, sum.seconds.toFixed(2), share, sum.appearances, sum.boxes, covered];
  });
  const header = videos.length
    ? ["Seconds", "Share of time", "Appearances", "Boxes", "Frame covered"]
    : ["Count", "Share", "Pictures"];
  fillTable(byId("ranking"), ["Query", "", ...header], rows).forEach((row, n) => {
    row.classList.toggle("chosen", sums[n].query === view.query);
    row.onclick = () => choose(sums[n].query);
  });
  return sums;
}

function strip(source, query, spans) {
  const canvas = element("canvas", { width: 1200, height: 1 }), pen = canvas.getContext("2d");
  const [first, stop] = source.rows, from = columns.start[first];
  const scale = canvas.width / (columns.end[stop - 1] - from || 1);
  const paint = (colour, a, b) => {
    pen.fillStyle = colour;
    pen.fillRect((a - from) * scale, 0, Math.max(1, (b - a) * scale), 1);
  };
  paint("#e7ebf1", from, columns.end[stop - 1]);
  for (const [a, b] of (source.outages ??= outagesOf(source))) paint("#f0b429", a, b);
  for (const [a, b] of spans) paint("#1f63d6", a, b);
  canvas.onclick = ({ offsetX }) => openNearest(source, query, from + (offsetX * canvas.width) / canvas.clientWidth / scale);
  return canvas;
}

function outagesOf({ rows: [first, stop] }) {
  const found = [];
  for (let row = first + 1; row < stop; row++)
    if (columns.segment[row] !== columns.segment[row - 1])
      found.push([columns.end[row - 1], columns.start[row]]);
  return found;
}

export function drawTimeline(ranked) {
  const source = videos[byId("source").selectedIndex], totals = view.totals.sources[source.number];
  const ends = [columns.start[source.rows[0]], columns.end[source.rows[1] - 1]];
  const axis = element("div", {}, ...ends.map((time) => element("span", {}, clock(time))));
  const rows = ranked.map(({ query }) => {
    const { seconds = 0, spans = [] } = totals.get(query) ?? {};
    return [named(query), strip(source, query, spans), seconds.toFixed(2), spans.length];
  });
  fillTable(byId("timeline"), ["Query", axis, "Seconds", "Appearances"], rows);
}

export function drawCounts() {
  const rows = stills.slice(0, Math.min(MOST_ROWS, 6000 / data.names.length)).map((source) => {
    const totals = view.totals.sources[source.number];
    const name = element("span", { title: source.label }, shortName(source));
    return [name, ...data.names.map((_, query) => totals.get(query)?.boxes ?? 0)];
  });
  fillTable(byId("counts"), ["Picture", ...data.names], rows);
  byId("counts-note").textContent =
    rows.length < stills.length ? `The first ${rows.length} pictures. counts.csv has all.` : "";
}
