// The page as a whole: its keys, its buttons, and saving.

import { byId, clock, download, element, plural } from "../../_support/dom.js";
import { act, choose, drawFinds, judge, moveFocus, setThreshold, showMore } from "./cards.js";
import { drawEvents } from "./events.js";
import { columns, data, pristine, session, stills, videos, view } from "./state.js";
import { drawCounts, drawRanking, drawTimeline, overAllSources } from "./sums.js";
import { countTotals } from "./totals.js";

function refresh() {
  view.totals = countTotals(data, columns, session.thresholds, session.verdicts);
  const ranked = drawRanking();
  if (videos.length) drawTimeline(ranked);
  if (stills.length) drawCounts();
  if (data.events.length) drawEvents();
  byId("differs").hidden = data.names.every((_, query) => session.isAsMade(query));
  byId("reset").disabled = byId("differs").hidden;
  byId("undo").disabled = !session.history.length;
  byId("save").textContent = session.kept ? "Save decisions" : "Save decisions (lost on reload)";
  if (!data.names.length) return ranked;
  const sum = overAllSources(view.query), threshold = session.thresholds[view.query];
  byId("threshold").value = data.steps.indexOf(threshold);
  byId("level").value = +threshold.toFixed(4);
  byId("tally").textContent = videos.length
    ? `${sum.seconds.toFixed(2)} s in ${plural(sum.appearances, "appearance")}`
    : `${sum.boxes} counted`;
  drawFinds();
  return ranked;
}

function give() {
  if (byId("give").selectedIndex > 0) judge(view.opened, byId("give").selectedIndex - 1);
}

function onKey(event) {
  const { key, target } = event, made = target.closest(".find");
  const what = { x: "wrong", c: "right", m: "move", t: "threshold", u: "clear" }[key.toLowerCase()];
  if (event.ctrlKey || event.metaKey || event.altKey) {
    if (key !== "z" && key !== "s") return;
    byId(key === "z" ? "undo" : "save").click();
  } else if (target === byId("give")) {
    view.typing = key !== "Enter"; // arrows and letters only choose; Enter gives
    if (view.typing) return;
    give();
  } else if (target.matches("select, input")) return;
  else if (byId("viewer").open) {
    if (!what) return;
    act(what, view.opened);
  } else if (key === "[" || key === "]") {
    choose((view.query + data.names.length + (key === "]" ? 1 : -1)) % data.names.length);
    byId("finds").firstChild?.focus();
  } else if (key.startsWith("Arrow") && (made || key === "ArrowRight")) moveFocus(made, key);
  else if (made && (what || key === "Enter")) act(what ?? "open", +made.dataset.find);
  else return;
  event.preventDefault();
}

function save() {
  download("decisions.json", new Blob([JSON.stringify(session.decisions(), null, 1)], { type: "application/json" }));
}

function savePage() {
  const sent = { snapshot: session.snapshot(), time: Date.now() };
  pristine.querySelector("#results").textContent = JSON.stringify({ ...data, sent }).replaceAll("<", "\\u003c");
  download("reviewed.html", new Blob(["<!doctype html>", pristine.outerHTML], { type: "text/html" }));
}

function describe() {
  const seconds = columns.start.reduce((total, start, row) => total + columns.end[row] - start, 0);
  document.title = byId("title").textContent = videos.length ? "Screen time" : "Counts";
  byId("about").textContent = [
    videos.length && `${plural(videos.length, "video")}, ${clock(seconds)} observed`,
    stills.length && plural(stills.length, "picture"),
    plural(columns.findQuery.length, "find"),
  ].filter(Boolean).join(" · ");
  byId("rules").textContent = [
    videos.length && data.bridge && `Gaps of up to ${data.bridge} s count as on screen.`,
    videos.length && data.minSeconds && `Appearances under ${data.minSeconds} s are left out.`,
    videos.length && "Frame covered is the mean share under a query's boxes while it is shown; " +
      "after a change, jnn-report --decisions works it out again. Amber is time that was not observed.",
  ].filter(Boolean).join(" ");
  byId("notes").append(...data.notes.map((note) => element("p", {}, note)));
  byId("notes").hidden = !data.notes.length;
  byId("videos").hidden = !videos.length;
  byId("pictures").hidden = !stills.length;
  byId("events").hidden = !data.events.length;
  byId("review").hidden = !data.names.length;
}

const options = (names) => names.map((name) => element("option", {}, name));
byId("query").append(...options(data.names));
byId("give").append(...options(["Give to…", ...data.names]));
byId("source").append(...options(videos.map((source) => source.name)));
byId("query").onchange = (event) => choose(event.target.selectedIndex);
byId("source").onchange = refresh;
byId("give").onpointerdown = () => (view.typing = false);
byId("give").onchange = () => view.typing || give();
byId("threshold").oninput = (event) => setThreshold(data.steps[event.target.value], "slider");
byId("threshold").onchange = () => (session.gesture = null);
byId("undo").onclick = () => (session.undo(), refresh());
byId("reset").onclick = () => (session.reset(), refresh());
byId("save").onclick = save;
byId("send").onclick = savePage;
byId("event-type").append(...options([...new Set(data.events.map(({ type }) => type))]));
byId("event-type").onchange = drawEvents;
byId("more").onclick = showMore;
byId("close").onclick = () => byId("viewer").close();
byId("viewer").onclick = ({ target }) => target.dataset.act && act(target.dataset.act, view.opened);
byId("finds").onclick = ({ target }) => {
  const made = target.closest(".find");
  if (made) act(target.dataset.act ?? "open", +made.dataset.find);
};
document.onkeydown = onKey;
view.refresh = refresh;
describe();
const [leader] = refresh();
if (leader) choose(leader.query);
document.body.dataset.ready = "yes";
