// The server's front page: which job is shown, files that are given, and the start.

import { byId } from "../../_support/dom.js";
import { ask, tell } from "./api.js";
import { archive } from "./archive.js";
import { counting } from "./counting.js";
import { finding } from "./finding.js";
import { chooseFile, known, loadQueries, setFinds } from "./queries.js";
import { openScene, scene, video } from "./scene.js";
import { clearPicture, stage } from "./stage.js";
import { loadSources, watching } from "./watching.js";

const MODES = { find: finding, count: counting, watch: watching, archive }, POLL_MS = 2000;
let mode = finding, wasReached = true;

function chooseMode(name) {
  mode.leave();
  mode = MODES[name];
  document.body.dataset.mode = name;
  for (const other of Object.keys(MODES)) byId(`mode-${other}`).className = other === name ? "primary" : "";
  for (const part of document.querySelectorAll("[data-modes]")) part.hidden = !part.dataset.modes.includes(name);
  Object.assign(stage, { marks: mode.marks, tool: mode.tool });
  video.pause(), setFinds(null), clearPicture(), tell("");
  byId("player").hidden = mode === watching || !scene.file || Boolean(scene.picture);
  return mode.refresh();
}

// Other clients may change the queries, and the server may go away and come back.
async function poll() {
  try {
    await loadQueries();
    if (!wasReached) tell(""), await mode.refresh();
    wasReached = true;
  } catch (error) {
    if (error.name !== "AbortError") (wasReached = false), tell(error.message, true);
  }
}

async function start() {
  const health = await ask("GET", "health");
  byId("engine").textContent = health.engine;
  byId("threshold").value = health.conf;
  byId("exclusive").checked = byId("exclusive").defaultChecked = health.exclusive;
  byId("mode-archive").hidden = !health.index;
  await loadQueries();
  const hasCameras = (await loadSources()).length > 0;
  if (scene.file) await chooseMode("find");
  else if (hasCameras) await chooseMode("watch");
  else await chooseMode(health.index ? "archive" : "find");
}

// The input is emptied, so that the same file can be chosen again.
const takesFile = (use) => ({ target }) => {
  const [file] = target.files;
  target.value = "";
  return file && use(file);
};

scene.onChange = () => mode === watching || mode.refresh();
known.onChange = () => mode === finding && mode.refresh();
stage.onPress = () => video.pause();
for (const name of Object.keys(MODES)) byId(`mode-${name}`).onclick = () => chooseMode(name);
byId("open").onchange = takesFile(openScene);
byId("pick").onchange = takesFile(chooseFile);
byId("token").onchange = start;
document.ondragover = (event) => event.preventDefault();
document.ondrop = async (event) => {
  event.preventDefault();
  const [file] = event.dataTransfer.files;
  if (!file) return;
  if (event.target.closest("#adding")) return chooseFile(file);
  if (mode === watching) await chooseMode("find");
  return openScene(file);
};
addEventListener("unhandledrejection", (event) => {
  event.preventDefault();
  if (event.reason.name !== "AbortError") tell(event.reason.message, true);
});
setInterval(poll, POLL_MS);
chooseMode("find");
start();
