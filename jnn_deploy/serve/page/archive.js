// The Archive screen: words or a box are searched for in the index, and matches refine the search.

import { byId, element, plural } from "../../_support/dom.js";
import { callForBlob, callForJson } from "./api.js";
import { previewOf } from "./frames.js";
import { captions, outline } from "./marks.js";
import {
  drawMatches, indexedPicturePath, matchColour, matchLabel, matchPicture,
} from "./matches.js";
import { complain, say, showWarnings } from "./messages.js";
import { Latest } from "./replies.js";
import { scene, setSceneAside, showScene } from "./scene.js";
import { showFrame, stage, staging } from "./stage.js";
import { forgetThumbnails } from "./thumbnails.js";
import { UndoHistory } from "./undo.js";

const MATCHES_AT_ONCE = 48;
const MOST_MATCHES = 960;
const OPENED_SIDE = 2400;
const indexSearch = new Latest();
const archiveHistory = new UndoHistory(byId("archive-undo"));

// Each step makes a new one. An example has a `box`, a `preview`, and either an indexed picture's
// `id` or a file's `body()`.
let sought = { words: "", examples: [], rejected: [], match: "kind", top: MATCHES_AT_ONCE };

export const archiveScreen = {
  refresh() {
    showScene();
    say(byId("status"), scene.frame ? "Drag a box around an object." : "");
  },
  marks: matchMarks,
  tool: () => ({ boxed: searchForBox }),
};

function changeSearch(what, changes) {
  const before = sought;
  archiveHistory.record(what, () => {
    sought = before;
    byId("words").value = before.words;
    searchIndex();
  });
  sought = { ...before, ...changes };
  searchIndex();
}

function startAfresh(what, words, examples) {
  byId("words").value = words;
  forgetThumbnails(); // an id may stand for another picture after the index is rebuilt
  changeSearch(what, { words, examples, rejected: [], top: MATCHES_AT_ONCE });
}

async function requestMatches({ words, examples, rejected, match, top }, signal) {
  const parameters = new URLSearchParams({ top });
  let body;
  if (words) parameters.set("words", words);
  if (examples.length) parameters.set("match", match);
  for (const example of examples) {
    if (example.body) {
      body = await example.body();
      parameters.set("box", example.box);
    } else {
      parameters.append("like", `${example.id}:${example.box}`);
    }
  }
  for (const { id, box } of rejected) parameters.append("unlike", `${id}:${box}`);
  return callForJson("POST", `index/search?${parameters}`, { body, signal });
}

function outcomeOf({ matches, pictures }) {
  const passed = matches.filter((match) => !match.below_threshold).length;
  const among = `among ${plural(pictures, "picture")}`;
  if (!passed) return `Nothing matches ${among}.${matches.length ? " These came nearest." : ""}`;
  if (passed === sought.top) return `The best ${passed} matches ${among}.`;
  return `${passed} ${passed === 1 ? "match" : "matches"} ${among}.`;
}

function showMatches({ matches = [], warnings = [] } = {}) {
  drawMatches(matches, {
    open: openMatch,
    like: (match) => refineWith(match, "examples", "Added an example"),
    unlike: (match) => refineWith(match, "rejected", "Rejected a match"),
  });
  showWarnings(byId("archive-warnings"), warnings);
  byId("more-matches").hidden = matches.length < sought.top || sought.top >= MOST_MATCHES;
  byId("archive-matches").inert = false;
}

function searchIndex() {
  const status = byId("archive-status");
  const wanted = sought;
  drawSought();
  if (!wanted.words && !wanted.examples.length) {
    indexSearch.cancel();
    showMatches();
    say(status, "Describe an object, or open a picture and drag a box around one.");
    return;
  }
  say(status, "Searching…");
  byId("archive-matches").inert = true; // they belong to the search before this one
  indexSearch.run({
    load: (signal) => requestMatches(wanted, signal),
    show(answer) {
      showMatches(answer);
      say(status, outcomeOf(answer));
    },
    fail(error) {
      showMatches();
      complain(status, error, searchIndex);
    },
  });
}

function refineWith(match, list, what) {
  const box = match.detections[0].xyxy.map(Math.round);
  const isOther = (other) => other.id !== match.id || String(other.box) !== String(box);
  const lists = {
    examples: sought.examples.filter(isOther),
    rejected: sought.rejected.filter(isOther),
  };
  lists[list].push({ id: match.id, box, preview: matchPicture(match, box) });
  changeSearch(what, lists);
  byId("archive-form").scrollIntoView({ block: "nearest" });
}

function drawSought() {
  const chip = (list, text) => (example) => {
    const remove = element("button", { type: "button", ariaLabel: "Remove" }, "✕");
    remove.onclick = () => {
      const others = sought[list].filter((other) => other !== example);
      changeSearch("Removed an example", { [list]: others });
    };
    return element("span", { className: `chip ${list}` }, text, example.preview, remove);
  };
  byId("archive-examples").replaceChildren(
    ...sought.examples.map(chip("examples", "Like")),
    ...sought.rejected.map(chip("rejected", "Not")),
  );
  byId("archive-match").value = sought.match;
  byId("archive-match").hidden = !sought.examples.length;
}

function openMatch(match) {
  const { id, width, height } = match;
  setSceneAside();
  showFrame(null);
  say(byId("status"), "Opening…");
  byId("scene").scrollIntoView({ block: "nearest" });
  staging.run({
    async load(signal) {
      const { blob } = await callForBlob("GET", indexedPicturePath(id, OPENED_SIDE), { signal });
      return createImageBitmap(blob);
    },
    show(picture) {
      showFrame({ picture, width, height, match });
      say(byId("status"), `${matchLabel(match)}. Drag a box to search for an object in it.`);
      byId("scene").scrollIntoView({ block: "nearest" });
    },
    fail: (error) => complain(byId("status"), error, () => openMatch(match)),
  });
}

function matchMarks(view) {
  const { match } = stage.frame;
  if (!match) return [];
  const colour = matchColour(match);
  const labels = match.detections.map(({ xyxy, confidence }) => (
    { text: confidence.toFixed(2), colour, at: xyxy }
  ));
  const outlines = match.detections.map(({ corners }) => outline(corners, colour));
  return [...outlines, ...captions(labels, view)];
}

function searchForBox(box, frame) {
  const source = frame.match ? { id: frame.match.id } : { body: frame.body };
  const preview = element("img", { alt: "", src: previewOf(frame, box) });
  startAfresh("Searched for a box", "", [{ ...source, box, preview }]);
  byId("archive-form").scrollIntoView({ block: "nearest" });
}

byId("archive-form").onsubmit = (event) => {
  event.preventDefault();
  const words = byId("words").value.trim();
  if (words === sought.words) searchIndex();
  else startAfresh("Searched for words", words, []);
};
byId("archive-match").onchange = (event) => {
  changeSearch("Changed what to match", { match: event.target.value });
};
byId("more-matches").onclick = () => {
  sought = { ...sought, top: sought.top + MATCHES_AT_ONCE };
  searchIndex();
};
searchIndex();
