// Events, and their totals. Each counts for as long as its find does.

import { byId, clock, element, fillTable } from "../../_support/dom.js";
import { choose, openViewer } from "./cards.js";
import { columns, data, jpeg, session, shortName } from "./state.js";
import { WRONG } from "./totals.js";

const MOST_EVENTS = 500, SUMS = ["appeared", "forward", "back", "entered"];
const queryOfEvent = ({ find }) => (find === null ? null : session.queryOf(find));

export function drawEvents() {
  const kept = data.events.filter((event) => queryOfEvent(event) !== WRONG), sums = new Map();
  for (const event of kept.filter(({ direction, type }) => SUMS.includes(direction ?? type))) {
    const key = JSON.stringify([shortName(data.sources[event.source]), data.names[queryOfEvent(event)], event.place ?? ""]);
    if (!sums.has(key)) sums.set(key, SUMS.map(() => 0));
    sums.get(key)[SUMS.indexOf(event.direction ?? event.type)]++;
  }
  const header = ["Source", "Query", "Place", "Things", "Forward", "Back", "Entered"];
  fillTable(byId("event-totals"), header, [...sums].map(([key, counts]) => [...JSON.parse(key), ...counts]));
  const wanted = byId("event-type").value, listed = kept.filter(({ type }) => !wanted || type === wanted);
  const shown = listed.toSorted((a, b) => a.source - b.source || a.time - b.time).slice(0, MOST_EVENTS);
  const rows = shown.map((event) => [
    event.picture ? element("img", { src: jpeg(event.picture), alt: "" }) : "",
    clock(event.time),
    [event.type, event.place, event.direction].filter(Boolean).join(" "),
    event.find === null ? "" : `${data.names[queryOfEvent(event)]} #${event.track}`,
    shortName(data.sources[event.source]),
  ]);
  fillTable(byId("event-list"), ["", "Time", "Event", "Thing", "Source"], rows).forEach((row, n) => {
    const { find } = shown[n];
    if (find !== null) row.onclick = () => (choose(session.verdicts.get(find) ?? columns.findQuery[find]), openViewer(find));
  });
  byId("events-note").textContent = shown.length < listed.length ? `The first ${shown.length}. events.csv has all.` : "";
}
