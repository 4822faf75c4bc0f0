// The grid of an index's matches, and their pictures.

import { byId, clock, element } from "../../_support/dom.js";
import { call } from "./api.js";
import { shape } from "./stage.js";

export const PASSED = "#3cdc50";
export const WEAK = "#ff9628";
const THUMBNAIL_SIDE = 400;
const LOADED_AT_ONCE = 3; // so that the server's queue keeps room for a search
const loadedThumbnails = new Map(); // by picture id, an object URL
let latestGrid = null;

export async function indexedPicture(id, side, signal) {
  return (await call("GET", `index/pictures/${id}?side=${side}`, { signal })).blob();
}

// Its times or its page. Of a photo, nothing.
function partOf({ source, frame, times }) {
  if (times) return times.map((span) => span.map(clock).join("–")).join(", ");
  return frame > 0 || /\.pdf$/i.test(source) ? `page ${frame + 1}` : "";
}

export const matchLabel = (match) => [match.source, partOf(match)].filter(Boolean).join(", ");

// A small picture of one box, or of the whole, with any marks on it.
export function pictureOf({ width, height }, address, box = [0, 0, width, height]) {
  const [left, top, right, bottom] = box;
  const image = shape("image", { width, height, preserveAspectRatio: "none" });
  if (address) image.setAttribute("href", address);
  return shape("svg", { viewBox: `${left} ${top} ${right - left} ${bottom - top}` }, image);
}

export const thumbnailAddress = (id) => loadedThumbnails.get(id);

// A dark line under a bright one shows on any background.
function boxShapes([left, top, right, bottom], colour) {
  const rectangle = { x: left, y: top, width: right - left, height: bottom - top, fill: "none" };
  const line = (stroke, width) =>
    shape("rect", { ...rectangle, stroke, "stroke-width": width, "vector-effect": "non-scaling-stroke" });
  return [line("#000", 4), line(colour, 2)];
}

function makeTile(match, actions) {
  const picture = pictureOf(match, loadedThumbnails.get(match.id));
  const colour = match.below_threshold ? WEAK : PASSED;
  picture.append(...match.detections.flatMap(({ xyxy }) => boxShapes(xyxy, colour)));
  const opener = element("button", { className: "open", title: match.source }, picture);
  opener.ariaLabel = `Open ${matchLabel(match)}`;
  opener.onclick = () => actions.open(match);
  const score = element("b", {}, match.detections[0].confidence.toFixed(2));
  const button = (text, act) => element("button", { onclick: () => act(match) }, text);
  return element(
    "div",
    { className: match.below_threshold ? "match weak" : "match" },
    opener,
    element("p", { title: matchLabel(match) }, score, " ", partOf(match)),
    element("p", { title: matchLabel(match), className: "soft" }, match.source.replace(/^.*[\\/]/, "")),
    element("div", {}, button("More like this", actions.like), button("Not this", actions.unlike)),
  );
}

async function loadThumbnail({ id }, tile) {
  try {
    if (!loadedThumbnails.has(id)) {
      loadedThumbnails.set(id, URL.createObjectURL(await indexedPicture(id, THUMBNAIL_SIDE)));
    }
    tile.querySelector("image").setAttribute("href", loadedThumbnails.get(id));
  } catch (error) {
    tile.querySelector(".open").append(element("span", { title: error.message }, "No picture"));
  }
}

// `actions` has a function of a match for each of `open`, `like` and `unlike`.
export function drawMatches(matches, actions) {
  const tiles = matches.map((match) => makeTile(match, actions));
  byId("matches").replaceChildren(...tiles);
  const firstWeak = matches.findIndex((match) => match.below_threshold);
  tiles[firstWeak]?.before(element("h2", {}, "Under the threshold"));

  const waiting = [...matches.keys()];
  latestGrid = waiting;
  async function loadInTurn() {
    while (latestGrid === waiting && waiting.length) {
      const next = waiting.shift();
      await loadThumbnail(matches[next], tiles[next]);
    }
  }
  for (let lane = 0; lane < LOADED_AT_ONCE; lane++) loadInTurn();
}

// A picture's id may stand for another one after the index is rebuilt.
export function forgetThumbnails() {
  for (const address of loadedThumbnails.values()) URL.revokeObjectURL(address);
  loadedThumbnails.clear();
}
