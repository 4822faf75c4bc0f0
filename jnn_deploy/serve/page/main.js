// The server's front page: which screen is shown, files that are given, and the start.
// A screen has `refresh()`, `marks(view)` and `tool()`, and may have `enter()` and `leave()`.

import { byId } from "../../_support/dom.js";
import { chooseExampleFile } from "./adding.js";
import { archiveScreen } from "./archive.js";
import { camerasScreen, showSources } from "./cameras.js";
import { connect } from "./connection.js";
import { countScreen } from "./counting.js";
import { findScreen, takeSearchDefaults } from "./finding.js";
import { cancelGesture, gestures } from "./gestures.js";
import { complain, say, showWarnings } from "./messages.js";
import { queries } from "./queries.js";
import { drawQueries } from "./query_list.js";
import { holdFrame, openFile, scene } from "./scene.js";
import { sources } from "./sources.js";
import { showFrame, stage, staging } from "./stage.js";

const SCREENS = {
  find: findScreen,
  count: countScreen,
  watch: camerasScreen,
  archive: archiveScreen,
};
let shownScreen = findScreen;
let hasUserBegun = false; // from then on, the page does not choose a screen for them

function chooseScreen(name) {
  holdFrame();
  shownScreen.leave?.();
  staging.cancel();
  showFrame(null);
  cancelGesture();
  say(byId("status"));
  say(byId("refusal"));
  showWarnings(byId("warnings"));

  shownScreen = SCREENS[name];
  document.body.dataset.mode = name;
  for (const other of Object.keys(SCREENS)) {
    byId(`mode-${other}`).classList.toggle("primary", other === name);
  }
  for (const part of document.querySelectorAll("[data-modes]")) {
    part.hidden = !part.dataset.modes.includes(name);
  }
  stage.marks = shownScreen.marks;
  gestures.tool = shownScreen.tool;
  shownScreen.enter?.();
  shownScreen.refresh();
}

function showConnected(health) {
  byId("engine").textContent = health.engine;
  byId("mode-archive").hidden = !health.index;
  byId("mode-watch").hidden = !sources.all.length;
  takeSearchDefaults(health);
  if (!hasUserBegun && sources.all.length) chooseScreen("watch");
  else if (!hasUserBegun && health.index) chooseScreen("archive");
  else if (shownScreen === findScreen) findScreen.refresh();
}

function openGivenFile(file) {
  hasUserBegun = true;
  if (shownScreen === camerasScreen) chooseScreen("find");
  openFile(file);
}

// The input is emptied, so that the same file can be chosen again.
function onFileChosen(input, use) {
  input.onchange = () => {
    const [file] = input.files;
    input.value = "";
    if (file) use(file);
  };
}

// The second click of a double click would land on whatever the first has put in its place.
function ignoreSecondClick(event) {
  if (event.detail < 2 || !event.target.closest("button:not(.repeats)")) return;
  event.preventDefault();
  event.stopPropagation();
}

scene.onChange = () => shownScreen.refresh();
gestures.onPress = holdFrame;
queries.onChange = () => {
  drawQueries();
  if (shownScreen === findScreen) findScreen.refresh();
};
sources.onChange = () => {
  if (shownScreen === camerasScreen) showSources();
};
for (const name of Object.keys(SCREENS)) byId(`mode-${name}`).onclick = () => chooseScreen(name);
for (const part of [byId("modes"), document.querySelector("main")]) {
  for (const type of ["click", "input"]) part.addEventListener(type, () => (hasUserBegun = true));
}
addEventListener("click", ignoreSecondClick, { capture: true });
onFileChosen(byId("open"), openGivenFile);
onFileChosen(byId("pick"), chooseExampleFile);
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  event.preventDefault();
  const [file] = event.dataTransfer.files;
  if (!file) return;
  if (event.target.closest("#adding")) chooseExampleFile(file);
  else openGivenFile(file);
};
// Every expected failure has its own line. This one is so that no other goes untold.
addEventListener("unhandledrejection", (event) => complain(byId("refusal"), event.reason));
byId("token").onchange = () => connect(showConnected);
chooseScreen("find");
connect(showConnected);
