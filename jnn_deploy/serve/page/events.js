// The cameras' events as they come, each with its date and the frame that showed its object.

import { byId, clock, element } from "../../_support/dom.js";
import { call } from "./api.js";
import { cornersOf } from "./boxes.js";
import { outline } from "./marks.js";
import { colourOf } from "./queries.js";
import { regionShape } from "./region_marks.js";
import { Latest } from "./replies.js";
import { thumbnail } from "./thumbnails.js";

const MOST_EVENTS = 200;
const RECONNECT_MS = 1000;
const EVENT_DATE = { dateStyle: "medium", timeStyle: "medium" };
// Roughly how wide an event's picture is on the screen, for the size of an arrow.
const LISTED_WIDTH = 300;
const OPENED_WIDTH = 500;
const eventReading = new Latest();
let lastEventId = "none"; // no event has this id, so the server gives all that it keeps

export function startEvents() {
  // A lost connection is told at the top of the page, and the next one resumes after the last id.
  eventReading.repeat({ load: readEvents, show() {}, fail() {} }, RECONNECT_MS);
}

export function stopEvents() {
  eventReading.cancel();
}

async function readEvents(signal) {
  const headers = { "Last-Event-ID": lastEventId };
  const response = await call("GET", "events", { headers, signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const { done, value } = await reader.read();
    if (done || signal.aborted) return;
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop();
    const data = lines.filter((line) => line.startsWith("data: ")).slice(-MOST_EVENTS);
    for (const line of data) listEvent(JSON.parse(line.slice("data: ".length)));
  }
}

function listEvent(event) {
  lastEventId = event.id;
  const { what, when } = eventInWords(event);
  const words = element("span", {}, what, element("span", { className: "soft" }, when));
  const row = element("li", {}, words);
  if (event.picture) {
    const opener = element("button", { ariaLabel: `Show: ${what}` });
    opener.append(eventPicture(event, LISTED_WIDTH));
    opener.onclick = () => openEvent(event);
    row.prepend(opener);
  }
  byId("events").prepend(row);
  byId("events").children[MOST_EVENTS]?.remove();
}

function eventInWords({ utc, time, source, query, track, type, place, direction }) {
  const what = [`${source}:`, query && `${query} #${track}`, type, place, direction];
  // A video file has no date, only its own time.
  const when = utc ? new Date(utc).toLocaleString(undefined, EVENT_DATE) : `at ${clock(time)}`;
  return { what: what.filter(Boolean).join(" "), when };
}

function eventPicture({ picture, points, xyxy, query }, shownWidth) {
  const { id, width, height } = picture;
  const made = thumbnail({ path: `events/pictures/${id}`, width, height });
  if (points) made.append(regionShape(points, { unit: width / shownWidth }));
  if (xyxy) made.append(outline(cornersOf(xyxy), colourOf(query)));
  return made;
}

function openEvent(event) {
  const { what, when } = eventInWords(event);
  byId("event-what").textContent = what;
  byId("event-when").textContent = when;
  byId("event-picture").replaceChildren(eventPicture(event, OPENED_WIDTH));
  byId("event-viewer").showModal();
}
