// The page's keys, buttons and lists, and saving.

import { ask, byId, download, element } from "../../_support/dom.js";
import { act, cardOfTile, choose, judge, moveFocus, setThreshold, showMore } from "./cards.js";
import { drawEvents } from "./events.js";
import { data, pristine, shortName, stills, videos } from "./results.js";
import { session, view } from "./state.js";
import { connectViewer, openedCard, openPicture, toggleDrawing } from "./viewer.js";

const ACTION_KEYS = { x: "wrong", c: "right", m: "move", t: "threshold", u: "clear" };
const SHORTCUT_BUTTONS = { z: "undo", s: "save" }; // with Ctrl
let isChoosingByKeys = false; // in the viewer's list of queries, where only Enter gives

// Give the card in the viewer to the query that is chosen there. The first entry is no query.
function giveToChosenQuery() {
  const entry = byId("give").selectedIndex;
  if (entry > 0) judge(openedCard(), entry - 1);
}

// Returns whether the key did anything.
function handleKey(event) {
  const { key, target } = event;
  if (target.closest(".question")) return false;
  if (event.ctrlKey || event.metaKey || event.altKey) {
    const button = SHORTCUT_BUTTONS[key];
    if (button) byId(button).click();
    return Boolean(button);
  }
  if (target === byId("give")) {
    isChoosingByKeys = key !== "Enter";
    if (isChoosingByKeys) return false;
    giveToChosenQuery();
    return true;
  }
  if (target.matches("select, input")) return false;

  const action = ACTION_KEYS[key.toLowerCase()];
  if (byId("viewer").open) {
    if (!action || openedCard() === null) return false;
    act(action, openedCard());
    return true;
  }
  if (key === "[" || key === "]") {
    const count = data.names.length;
    const step = key === "]" ? 1 : -1;
    choose((view.query + step + count) % count);
    byId("finds").firstChild?.focus();
    return true;
  }
  const tile = target.closest(".find");
  if (key === "ArrowRight" || (tile && key.startsWith("Arrow"))) {
    moveFocus(tile, key);
    return true;
  }
  if (tile && (action || key === "Enter")) {
    act(action ?? "open", cardOfTile(tile));
    return true;
  }
  return false;
}

function saveDecisions() {
  const text = JSON.stringify(session.decisions(), null, 1);
  download("decisions.json", new Blob([text], { type: "application/json" }));
}

function savePage() {
  session.work.load();
  const sent = { changes: [...session.work.entries], time: Date.now() };
  const text = JSON.stringify({ ...data, sent });
  // Escaped, so that no name can end the script.
  pristine.querySelector("#results").textContent = text.replaceAll("<", "\\u003c");
  const page = new Blob(["<!doctype html>", pristine.outerHTML], { type: "text/html" });
  download("reviewed.html", page);
}

function undo() {
  session.work.undo();
  view.refresh();
}

async function reset() {
  const origin = data.sent ? "saved" : "made";
  const question = `Go back to this page as it was ${origin}? Undo brings your changes back.`;
  if (await ask(question, "Reset")) {
    session.work.reset();
    view.refresh();
  }
}

function fillList(id, names) {
  byId(id).append(...names.map((name) => element("option", {}, name)));
}

function connectAdding() {
  const pictures = stills.filter((still) => still.rows[0] in data.pictures);
  fillList("add-as", data.names);
  fillList("add-to", ["Add a missed object to…", ...pictures.map(shortName)]);
  byId("add-to").hidden = !pictures.length;
  byId("add-to").onchange = ({ target }) => {
    openPicture(pictures[target.selectedIndex - 1]);
    toggleDrawing();
    target.selectedIndex = 0;
  };
}

export function connectControls() {
  fillList("query", data.names);
  byId("query").onchange = (event) => choose(event.target.selectedIndex);
  fillList("source", videos.map((source) => source.name));
  byId("source").onchange = () => view.refresh();
  fillList("event-type", [...new Set(data.events.map((event) => event.type))]);
  byId("event-type").onchange = drawEvents;
  fillList("give", ["Give to…", ...data.names]);
  byId("give").onpointerdown = () => {
    isChoosingByKeys = false;
  };
  byId("give").onchange = () => {
    if (!isChoosingByKeys) giveToChosenQuery();
  };

  byId("threshold").oninput = (event) => setThreshold(data.steps[event.target.value], "slider");
  byId("threshold").onchange = () => session.work.endGesture();
  byId("undo").onclick = undo;
  byId("undo-here").onclick = undo;
  byId("reset").onclick = reset;
  byId("save").onclick = saveDecisions;
  byId("send").onclick = savePage;
  byId("more").onclick = showMore;
  byId("judging").onclick = ({ target }) => {
    if (target.dataset.act) act(target.dataset.act, openedCard());
  };
  byId("finds").onclick = ({ target }) => {
    const tile = target.closest(".find");
    if (tile) act(target.dataset.act ?? "open", cardOfTile(tile));
  };
  document.onkeydown = (event) => {
    if (handleKey(event)) event.preventDefault();
  };
  connectAdding();
  connectViewer();
}
