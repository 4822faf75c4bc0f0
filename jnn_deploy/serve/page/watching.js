// Cameras: their frames with boxes, their lines and zones, and events as they come.

import { byId, clock, element } from "../../_support/dom.js";
import { asJson, ask, call, latestOnly, tell } from "./api.js";
import { chooseBox, findMarks, setFinds } from "./queries.js";
import { caption, clearPicture, drawMarks, outline, showPicture, stage } from "./stage.js";

const FRAME_MS = 100, MOST_EVENTS = 200, PLACE_COLOUR = "#ffe119", nextWatch = latestOnly();
const watch = { sources: [], body: null, corners: [], lastEvent: "none" };
const chosenSource = () => watch.sources[byId("camera").selectedIndex];
const sourcePath = ({ name }) => `sources/${encodeURIComponent(name)}`;
const pause = (ms) => new Promise((done) => setTimeout(done, ms));

export async function loadSources() {
  const before = watch.sources, sources = await ask("GET", "sources");
  const changed = (facts) => JSON.stringify(before.map(facts)) !== JSON.stringify(sources.map(facts));
  watch.sources = sources;
  if (changed(({ name }) => name)) {
    byId("camera").replaceChildren(...sources.map(({ name }) => element("option", {}, name)));
    byId("wall").replaceChildren(...(sources.length > 1 ? sources.map(tile) : []));
    byId("mode-watch").hidden = !sources.length;
  }
  if (changed(({ places, totals }) => [places, totals])) drawPlaces();
  return sources;
}

function tile({ name }, number) {
  const onclick = () => ((byId("camera").selectedIndex = number), byId("camera").onchange());
  return element("button", { onclick }, element("img", { alt: "" }), name);
}

function placesOf({ lines, zones }) {
  const zonePoints = Object.entries(zones).map(([name, { points }]) => [name, points]);
  return [...Object.entries(lines), ...zonePoints];
}

function placeMarks() {
  const source = chosenSource(), every = source ? [source.places, source.fixed_places].flatMap(placesOf) : [];
  const marks = every.flatMap(([name, points]) => [outline(points, PLACE_COLOUR), caption(name, points[0], PLACE_COLOUR)]);
  return [...marks, outline(watch.corners, "#fff", false), ...watch.corners.map((at) => caption("+", at, "#fff"))];
}

function drawPlaces() {
  const source = chosenSource(), own = new Set(placesOf(source.places).map(([name]) => name));
  byId("places").replaceChildren(...Object.entries(source.totals).map(([name, totals]) => {
    const sums = Object.entries(totals).map(([kind, count]) => `${count} ${kind}`).join(", ") || "nothing yet";
    const onclick = ({ detail }) => detail < 2 && putPlace(name);
    const remove = element("button", { ariaLabel: "Remove", disabled: !own.has(name), onclick }, "✕");
    return element("li", { className: "line" }, element("span", { className: "name" }, name), sums, remove);
  }));
  drawMarks();
}

// With no `kind`, the place of that name is removed.
async function putPlace(name, kind, place) {
  const source = chosenSource(), places = {};
  for (const [key, named] of Object.entries(source.places)) {
    const others = Object.entries(named).filter(([other]) => other !== name);
    places[key] = Object.fromEntries(key === kind ? [...others, [name, place]] : others);
  }
  await call("PUT", `${sourcePath(source)}/places`, asJson(places));
  [watch.corners, byId("place-name").value] = [[], ""];
  await loadSources();
}

function placeName(kind) {
  let number = 1;
  while (Object.hasOwn(chosenSource().totals, `${kind} ${number}`)) number++;
  return byId("place-name").value.trim() || `${kind} ${number}`;
}

async function showFrame(signal) {
  const source = chosenSource();
  if (!source.width) return setFinds(null), clearPicture(), tell(`${source.name}: ${source.state}`, true);
  const response = await call("GET", `${sourcePath(source)}/snapshot?plain=true`, { signal });
  const body = await response.blob(), picture = await createImageBitmap(body);
  if (stage.drag || signal.aborted) return; // the frame holds still under a drag
  watch.body = body;
  setFinds(source.state === "online" ? JSON.parse(response.headers.get("Detections")) : null);
  showPicture(picture, picture.width, picture.height);
  picture.close();
  const state = source.behind ? "online, but the server cannot keep up, so it may miss objects" : source.state;
  if (state !== watch.state) tell(`${source.name}: ${state}`, state !== "online");
  watch.state = state;
}

async function showWall(signal) {
  await loadSources();
  for (const [number, { firstChild: image }] of [...byId("wall").children].entries()) {
    if (!watch.sources[number].width) continue;
    const blob = await (await call("GET", `${sourcePath(watch.sources[number])}/snapshot`, { signal })).blob();
    URL.revokeObjectURL(image.src);
    image.src = URL.createObjectURL(blob);
  }
}

async function readEvents(signal) {
  const response = await call("GET", "events", { headers: { "Last-Event-ID": watch.lastEvent }, signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", part; !(part = await reader.read()).done;) {
    const lines = (rest + part.value).split("\n");
    rest = lines.pop();
    for (const line of lines) if (line.startsWith("data: ")) listEvent(JSON.parse(line.slice(6)));
  }
}

function listEvent({ id, utc, time, source, query, track, type, place, direction }) {
  watch.lastEvent = id;
  const when = element("span", { className: "soft" }, `${utc ? new Date(utc).toLocaleTimeString() : clock(time)} ${source} `);
  const what = [query && `${query} #${track}`, type, place, direction].filter(Boolean).join(" ");
  byId("events").prepend(element("li", {}, when, what));
  byId("events").children[MOST_EVENTS]?.remove();
}

async function repeat(step, ms, signal) {
  while (!signal.aborted) {
    await step(signal).catch(async (error) => {
      if (signal.aborted) return;
      setFinds(null), drawMarks(), (watch.state = null);
      if (step !== readEvents) tell(error.message, true);
      await pause(1000);
    });
    await pause(ms);
  }
}

export const watching = {
  refresh() {
    const signal = nextWatch();
    watch.state = null;
    drawPlaces();
    for (const [step, ms] of [[showFrame, FRAME_MS], [showWall, 1000], [readEvents, 1000]]) repeat(step, ms, signal);
  },
  leave: nextWatch,
  marks: () => [...findMarks(), ...placeMarks()],
  tool: {
    get draws() {
      return byId("tool").value;
    },
    dragged(drag) {
      if (this.draws === "query") return chooseBox(watch.body, drag);
      if (this.draws === "line") return putPlace(placeName("line"), "lines", drag);
    },
    clicked(point) {
      if (this.draws === "zone") watch.corners.push(point);
      drawMarks();
    },
  },
};
byId("camera").onchange = () => ((watch.corners = []), watching.refresh());
byId("close-zone").onclick = () =>
  putPlace(placeName("zone"), "zones", { points: watch.corners, dwell: +byId("dwell").value || null });
byId("tool").onchange = () => {
  watch.corners = [];
  byId("place-form").hidden = byId("tool").value === "query";
  byId("dwell").hidden = byId("close-zone").hidden = byId("tool").value !== "zone";
};
byId("tool").onchange();
