// The page as a whole: what it says of itself, and drawing it again after each change.

import { byId, clock, element, plural } from "../../_support/dom.js";
import { choose, drawCards } from "./cards.js";
import { connectControls } from "./controls.js";
import { drawEvents } from "./events.js";
import { columns, data, stills, videos } from "./results.js";
import { session, view } from "./state.js";
import { drawCounts, drawRanking, drawTimeline, overAllSources } from "./sums.js";
import { countTotals } from "./totals.js";
import { drawViewer } from "./viewer.js";

// Returns each query's sums, the highest first.
function refresh() {
  session.update();
  view.totals = countTotals(session);
  const ranked = drawRanking();
  if (videos.length) drawTimeline(ranked);
  if (stills.length) drawCounts(ranked);
  if (data.events.length) drawEvents();
  if (data.names.length) drawReview();
  drawViewer();

  const { changes, history, isKept } = session.work;
  byId("differs").hidden = data.names.every((_, query) => session.isAsMade(query));
  byId("unmatched").hidden = !session.unmatched;
  byId("unmatched").textContent =
    `This browser holds ${plural(session.unmatched, "earlier verdict")} on cards that this ` +
    "report does not have, so they do not count here. To use them, make the report as it was " +
    "before, save the decisions, and make the new report from those.";
  byId("reset").disabled = !changes.size;
  byId("undo").disabled = !history.length;
  byId("save").textContent = isKept ? "Save decisions" : "Save decisions (lost on reload)";
  return ranked;
}

function drawReview() {
  const threshold = session.thresholds[view.query];
  byId("threshold").value = data.steps.indexOf(threshold);
  byId("level").value = Number(threshold.toFixed(4));
  const sum = overAllSources(view.query);
  byId("tally").textContent = videos.length
    ? `${sum.seconds.toFixed(2)} s in ${plural(sum.appearances, "appearance")}`
    : `${sum.boxes} counted`;
  drawCards();
}

function aboutText() {
  const parts = [];
  if (videos.length) {
    const seconds = columns.start.reduce((sum, start, row) => sum + columns.end[row] - start, 0);
    parts.push(`${plural(videos.length, "video")}, ${clock(seconds)} observed`);
  }
  if (stills.length) parts.push(plural(stills.length, "picture"));
  parts.push(plural(columns.cardQuery.length, "card"));
  return parts.join(" · ");
}

function rulesText() {
  if (!videos.length) return "";
  const sentences = [];
  const { bridge, min_seconds: minSeconds } = data.settings;
  if (bridge) sentences.push(`Gaps of up to ${bridge} s count as on screen.`);
  if (minSeconds) sentences.push(`Appearances under ${minSeconds} s are left out.`);
  sentences.push(
    "Frame covered is the mean share under a query's boxes while it is shown.",
    "After a change it is blank, until the report is made again from the saved decisions.",
    "Amber is time that was not observed.",
  );
  return sentences.join(" ");
}

// The parts that no decision changes.
function describe() {
  document.title = videos.length ? "Screen time" : "Counts";
  byId("title").textContent = document.title;
  byId("about").textContent = aboutText();
  byId("rules").textContent = rulesText();
  byId("notes").append(...data.notes.map((note) => element("p", {}, note)));
  byId("notes").hidden = !data.notes.length;
  byId("videos").hidden = !videos.length;
  byId("pictures").hidden = !stills.length;
  byId("events").hidden = !data.events.length;
  byId("review").hidden = !data.names.length;
}

view.refresh = refresh;
connectControls();
describe();
const [leader] = refresh();
if (leader) choose(leader.query);
document.body.dataset.ready = "yes";
