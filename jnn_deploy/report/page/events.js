// Events, and their totals. Each counts for as long as its object does, as in events.py.

import { byId, clock, element, fillTable } from "../../_support/dom.js";
import { choose } from "./cards.js";
import { columns, data, jpeg, shortName, sources, WRONG } from "./results.js";
import { session, view } from "./state.js";
import { openBox } from "./viewer.js";

const MOST_EVENTS = 500;
const COUNTED_TYPES = ["appeared", "crossed", "entered"];

// A track is one object, so a verdict on any of its cards holds for the others' events too.
function decidingCards(event) {
  const own = columns.boxCard[event.box];
  if (session.verdicts.has(own)) return [own];
  const all = data.tracks[event.track];
  const judged = all.filter((card) => session.verdicts.has(card));
  return judged.length ? judged : all;
}

// A source's own events, such as going offline, have none.
function queryOfEvent(event) {
  if (event.box === null) return null;
  const queries = decidingCards(event).map((card) => view.totals.queryOfCard[card]);
  return queries.find((query) => query !== WRONG) ?? WRONG;
}

export function drawEvents() {
  const events = data.events.map((event) => ({ ...event, query: queryOfEvent(event) }));
  const counted = events.filter(({ query }) => query !== WRONG);
  drawEventTotals(counted);
  drawEventList(counted);
}

function drawEventTotals(events) {
  const totals = new Map();
  for (const event of events.filter(({ type }) => COUNTED_TYPES.includes(type))) {
    const labels = [shortName(sources[event.source]), data.names[event.query], event.region ?? ""];
    const key = JSON.stringify(labels);
    if (!totals.has(key)) {
      totals.set(key, { labels, tracks: new Set(), forward: 0, back: 0, entered: 0, appeared: 0 });
    }
    totals.get(key).tracks.add(`${event.id} ${event.track}`); // one card may hold two tracks
    totals.get(key)[event.direction ?? event.type]++;
  }
  const header = ["Source", "Query", "Line or zone", "Objects", "Forward", "Back", "Entered"];
  const rows = [...totals.values()].map(({ labels, tracks, forward, back, entered }) => (
    [...labels, tracks.size, forward, back, entered]
  ));
  fillTable(byId("event-totals"), header, rows);
}

function drawEventList(events) {
  const wantedType = byId("event-type").value;
  const listed = events.filter((event) => !wantedType || event.type === wantedType);
  listed.sort((a, b) => a.source - b.source || a.time - b.time);
  const shown = listed.slice(0, MOST_EVENTS);
  const header = ["", "Time", "Event", "Object", "Source"];
  const rows = fillTable(byId("event-list"), header, shown.map(eventCells));
  rows.forEach((row, n) => {
    const { box, query } = shown[n];
    if (box === null) return;
    row.onclick = () => {
      choose(query);
      openBox(box);
    };
  });
  const isCut = shown.length < listed.length;
  byId("events-note").textContent = isCut ? `The first ${shown.length}. events.csv has all.` : "";
}

function eventCells(event) {
  return [
    event.picture ? element("img", { src: jpeg(event.picture), alt: "" }) : "",
    clock(event.time),
    [event.type, event.region, event.direction].filter(Boolean).join(" "),
    event.box === null ? "" : `${data.names[event.query]} #${event.id}`,
    shortName(sources[event.source]),
  ];
}
