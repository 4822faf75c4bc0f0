// Archive: words or a box are searched for in the index, and matches refine the search.

import { byId, element, plural } from "../../_support/dom.js";
import { ask, latestOnly, tell, warn } from "./api.js";
import {
  drawMatches, forgetThumbnails, indexedPicture, matchLabel, PASSED, pictureOf, thumbnailAddress, WEAK,
} from "./matches.js";
import { currentFrame } from "./scene.js";
import { boxOf, caption, clearPicture, outline, showPicture, shownBlob } from "./stage.js";

const MATCHES_AT_ONCE = 48;
const MOST_MATCHES = 960;
const OPENED_SIDE = 2400;
const nextIndexSearch = latestOnly();
const nextOpening = latestOnly();

// An example has a `box`, a `preview`, and either an indexed picture's `id` or a file's `body`.
const sought = { words: "", examples: [], rejected: [], top: MATCHES_AT_ONCE };
// What is on the stage: a match, or else the `body` of a file that the user opened.
let staged = {};

function say(text, failed = false) {
  byId("archive-status").textContent = text;
  byId("archive-status").className = failed ? "failed" : "";
}

function indexRequest() {
  const parameters = new URLSearchParams({ top: sought.top });
  let body;
  if (sought.words) parameters.set("words", sought.words);
  if (sought.examples.length) parameters.set("match", byId("archive-match").value);
  for (const example of sought.examples) {
    if (example.body) {
      body = example.body;
      parameters.set("box", example.box);
    } else {
      parameters.append("like", `${example.id}:${example.box}`);
    }
  }
  for (const { id, box } of sought.rejected) parameters.append("unlike", `${id}:${box}`);
  return { path: `index/search?${parameters}`, body };
}

function outcomeOf({ matches, pictures }) {
  const passed = matches.filter((match) => !match.below_threshold).length;
  const among = `among ${plural(pictures, "picture")}`;
  if (!passed) return `Nothing matches ${among}.${matches.length ? " These came nearest." : ""}`;
  if (passed === sought.top) return `The best ${passed} matches ${among}.`;
  return `${passed} ${passed === 1 ? "match" : "matches"} ${among}.`;
}

function showAnswer({ matches, warnings }) {
  drawMatches(matches, { open: openMatch, like: refineWith("examples"), unlike: refineWith("rejected") });
  byId("archive-warnings").textContent = warnings.join("\n");
  byId("more-matches").hidden = matches.length < sought.top || sought.top >= MOST_MATCHES;
  byId("matches").inert = false;
}

async function searchIndex() {
  const signal = nextIndexSearch();
  drawExamples();
  if (!sought.words && !sought.examples.length) {
    showAnswer({ matches: [], warnings: [] });
    say("Describe an object, or open a picture and drag a box around one.");
    return;
  }
  say("Searching…");
  byId("matches").inert = true; // they belong to the search before this one
  const { path, body } = indexRequest();
  try {
    const answer = await ask("POST", path, { body, signal });
    showAnswer(answer);
    say(outcomeOf(answer));
  } catch (error) {
    if (signal.aborted) return;
    showAnswer({ matches: [], warnings: [] });
    say(error.message, true);
  }
}

function startAfresh(words, examples) {
  Object.assign(sought, { words, examples, rejected: [], top: MATCHES_AT_ONCE });
  byId("words").value = words;
  forgetThumbnails();
  return searchIndex();
}

function refineWith(list) {
  return (match) => {
    const box = match.detections[0].xyxy.map(Math.round);
    const isThis = (other) => other.id === match.id && String(other.box) === String(box);
    sought.examples = sought.examples.filter((other) => !isThis(other));
    sought[list].push({ id: match.id, box, preview: pictureOf(match, thumbnailAddress(match.id), box) });
    byId("archive-form").scrollIntoView({ block: "nearest" });
    return searchIndex();
  };
}

function drawExamples() {
  const chip = (list, text) => (example) => {
    const remove = element("button", { type: "button", title: "Remove", ariaLabel: "Remove" }, "✕");
    remove.onclick = () => {
      sought[list] = sought[list].filter((other) => other !== example);
      return searchIndex();
    };
    return element("span", { className: `chip ${list}` }, text, example.preview, remove);
  };
  byId("archive-examples").replaceChildren(
    ...sought.examples.map(chip("examples", "Like")),
    ...sought.rejected.map(chip("rejected", "Not")),
  );
  byId("archive-match").hidden = !sought.examples.length;
}

async function openMatch(match) {
  const signal = nextOpening();
  byId("scene").scrollIntoView({ block: "nearest" });
  staged = {};
  clearPicture();
  tell("Opening…");
  const picture = await createImageBitmap(await indexedPicture(match.id, OPENED_SIDE, signal));
  if (signal.aborted) return;
  staged = { match };
  showPicture(picture, match.width, match.height);
  tell(`${matchLabel(match)}. Drag a box to search for an object in it.`);
  byId("scene").scrollIntoView({ block: "nearest" });
}

function stagedMarks() {
  const colour = staged.match?.below_threshold ? WEAK : PASSED;
  return (staged.match?.detections ?? []).flatMap(({ corners, xyxy, confidence }) => [
    outline(corners, colour),
    caption(confidence.toFixed(2), xyxy, colour),
  ]);
}

async function searchForBox(drag) {
  const box = boxOf(drag);
  const source = staged.match ? { id: staged.match.id } : { body: staged.body };
  const preview = element("img", { alt: "", src: URL.createObjectURL(await shownBlob(box)) });
  byId("archive-form").scrollIntoView({ block: "nearest" });
  return startAfresh("", [{ ...source, box, preview }]);
}

async function showOpenFile() {
  const signal = nextOpening();
  const frame = await currentFrame();
  if (signal.aborted) return;
  staged = { body: frame?.body };
  frame?.show();
  warn();
  tell(frame ? "Drag a box around an object." : "");
}

export const archive = {
  refresh: showOpenFile,
  leave: nextOpening,
  marks: stagedMarks,
  tool: { dragged: searchForBox },
};

byId("archive-form").onsubmit = (event) => {
  event.preventDefault();
  const words = byId("words").value.trim();
  return words === sought.words ? searchIndex() : startAfresh(words, []);
};
byId("archive-match").onchange = searchIndex;
byId("more-matches").onclick = () => {
  sought.top += MATCHES_AT_ONCE;
  return searchIndex();
};
searchIndex();
