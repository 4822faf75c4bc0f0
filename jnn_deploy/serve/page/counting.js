// The Count screen: one box, and then corrections, each of which teaches the rest.

import { ask, byId, plural } from "../../_support/dom.js";
import { callForJson } from "./api.js";
import { centreOf, cornersOf } from "./boxes.js";
import { correctedByClick } from "./corrections.js";
import { countDots, dotRadius, saveCountPicture, saveCountTable } from "./count_dots.js";
import { dot, DRAWING_COLOUR, outline } from "./marks.js";
import { complain, say, showWarnings } from "./messages.js";
import { returnToFrame, scene, showScene } from "./scene.js";
import { drawMarks, stageView, staging } from "./stage.js";
import { UndoHistory } from "./undo.js";

const DOT_REACH = 1.3; // of its radius
const countHistory = new UndoHistory(byId("count-undo-bar"));

// Each step makes a new count, so Undo only has to go back to the one `before`. A count gets its
// `record` when the server has answered, and `step` is its entry in the history.
let count = { frame: null, box: null, corrections: [], byKind: false, record: null };
let savedCount = null;

export const countScreen = {
  refresh: refreshCount,
  marks: countMarks,
  tool() {
    if (!count.box) return { boxed: countFromBox };
    return { boxed: countFromBox, clicked: correct, hasWork: true };
  },
};

function refreshCount() {
  const frame = scene.isPlaying ? null : scene.frame;
  if (frame !== count.frame) {
    const empty = { frame, box: null, corrections: [] };
    if (count.box) takeStep("Left the counted picture", empty);
    else count = { ...count, ...empty };
  }
  showScene();
  recount();
}

function takeStep(what, changes) {
  const before = count;
  const step = countHistory.record(what, () => returnToCount(before));
  count = { ...before, ...changes, record: null, before, step };
}

function returnToCount(earlier) {
  count = earlier;
  returnToFrame(earlier.frame);
}

async function countFromBox(box, frame) {
  const { length } = count.corrections;
  if (length) {
    const question = `Count again from this box? That drops ${plural(length, "correction")}.`;
    if (!await ask(question, "Count again") || frame !== count.frame) return;
  }
  takeStep("Drew a box", { box, corrections: [] });
  recount();
}

function correct(point) {
  const detections = answeredCount()?.record.detections;
  if (!detections) return; // there are no dots to correct yet
  const reach = DOT_REACH * dotRadius(count.box, stageView().unit);
  const outcome = correctedByClick({ ...count, detections }, point, reach);
  if (!outcome) {
    complain(byId("refusal"), "That is the example. To change it, draw another box.");
    return;
  }
  takeStep(outcome.what, { corrections: outcome.corrections });
  recount();
}

// The newest count of this example that the server has answered. Its dots stay until the next.
function answeredCount() {
  for (let each = count; each?.box && each.box === count.box; each = each.before) {
    if (each.record) return each;
  }
  return null;
}

function recount() {
  const wanted = count;
  say(byId("refusal"));
  showCount();
  if (!scene.isPlaying) staging.cancel();
  if (!wanted.box) {
    say(byId("status"), scene.frame ? "Drag a box around one of the objects." : "");
    return;
  }
  say(byId("status"), wanted.record ? "" : "Counting…");
  if (wanted.record) return;
  const began = performance.now();
  staging.run({
    load: (signal) => requestCount(wanted, signal),
    show(record) {
      wanted.record = record;
      showCount();
      say(byId("status"), `Counted in ${Math.round(performance.now() - began)} ms`);
    },
    fail: failCount,
  });
}

async function requestCount({ frame, box, corrections, byKind }, signal) {
  const parameters = new URLSearchParams({ box, name: "object" });
  for (const correction of corrections) parameters.append(correction.kind, correction.box);
  if (byKind) parameters.set("match", "kind");
  return callForJson("POST", `count?${parameters}`, { body: await frame.body(), signal });
}

// A step that the server refuses is taken back, or it would block every later one.
function failCount(error) {
  if (!error.isRefusal) {
    complain(byId("status"), error, recount);
    return;
  }
  countHistory.forget(count.step);
  count = count.before;
  recount();
  complain(byId("refusal"), error);
}

function showCount() {
  const record = answeredCount()?.record;
  byId("total").textContent = record?.count ?? "–";
  byId("total").classList.toggle("stale", !count.record);
  byId("doubtful").textContent = record ? `${record.doubtful} doubtful` : "";
  byId("by-kind").checked = count.byKind;
  byId("count-picture").disabled = !count.record;
  byId("count-table").disabled = !count.record;
  showWarnings(byId("warnings"), record?.warnings);
  drawMarks();
}

function countMarks(view) {
  if (!count.box) return [];
  const answered = answeredCount();
  const unanswered = count.corrections.filter((each) => !answered?.corrections.includes(each));
  return [
    outline(cornersOf(count.box), DRAWING_COLOUR),
    ...countDots(count.box, answered?.record.detections ?? [], view),
    ...unanswered.map(({ box }) => dot(centreOf(box), dotRadius(count.box, view.unit), "#bbb")),
  ];
}

function saveCount(save) {
  savedCount = count;
  save(count);
}

byId("by-kind").onchange = (event) => {
  const byKind = event.target.checked;
  if (count.box) takeStep("Changed how objects match", { byKind });
  else count = { ...count, byKind };
  recount();
};
byId("count-picture").onclick = () => saveCount(saveCountPicture);
byId("count-table").onclick = () => saveCount(saveCountTable);
// Corrections are kept nowhere else, so the browser asks before the page is left.
addEventListener("beforeunload", (event) => {
  if (count.corrections.length && count !== savedCount) event.preventDefault();
});
