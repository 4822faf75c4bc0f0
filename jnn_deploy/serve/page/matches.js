// The grid of an index's matches.

import { byId, clock, element } from "../../_support/dom.js";
import { cornersOf } from "./boxes.js";
import { outline } from "./marks.js";
import { thumbnail } from "./thumbnails.js";

const MATCH_SIDE = 400; // px of its picture

export const matchColour = (match) => (match.below_threshold ? "#ff9628" : "#3cdc50");
export const indexedPicturePath = (id, side) => `index/pictures/${id}?side=${side}`;

// Its times or its page. Of a photo, nothing.
function partOf({ source, frame, times }) {
  if (times) return times.map((span) => span.map(clock).join("–")).join(", ");
  return frame > 0 || /\.pdf$/i.test(source) ? `page ${frame + 1}` : "";
}

export const matchLabel = (match) => [match.source, partOf(match)].filter(Boolean).join(", ");

// Of one box, or of the whole.
export function matchPicture({ id, width, height }, box = null) {
  return thumbnail({ path: indexedPicturePath(id, MATCH_SIDE), width, height }, box);
}

function matchTile(match, actions) {
  const picture = matchPicture(match);
  const boxes = match.detections.map(({ xyxy }) => outline(cornersOf(xyxy), matchColour(match)));
  picture.append(...boxes);
  const opener = element("button", { className: "open", title: match.source }, picture);
  opener.ariaLabel = `Open ${matchLabel(match)}`;
  opener.onclick = () => actions.open(match);
  const score = element("b", {}, match.detections[0].confidence.toFixed(2));
  const fileName = match.source.replace(/^.*[\\/]/, "");
  const button = (text, act) => element("button", { onclick: () => act(match) }, text);
  return element(
    "div",
    { className: match.below_threshold ? "match weak" : "match" },
    opener,
    element("p", { title: matchLabel(match) }, score, " ", partOf(match)),
    element("p", { title: matchLabel(match), className: "soft" }, fileName),
    element("div", {}, button("More like this", actions.like), button("Not this", actions.unlike)),
  );
}

// `actions` has a function of a match for each of `open`, `like` and `unlike`.
export function drawMatches(matches, actions) {
  const tiles = matches.map((match) => matchTile(match, actions));
  byId("matches").replaceChildren(...tiles);
  const firstWeak = matches.findIndex((match) => match.below_threshold);
  tiles[firstWeak]?.before(element("h2", {}, "Under the threshold"));
}
