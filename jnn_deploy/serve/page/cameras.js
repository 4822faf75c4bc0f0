// The Cameras screen: the chosen camera's frames, with their detections, lines and zones.

import { byId } from "../../_support/dom.js";
import { callForBlob } from "./api.js";
import { detectionLabels, detectionOutlines } from "./detections.js";
import { startEvents, stopEvents } from "./events.js";
import { frameOfReply } from "./frames.js";
import { isPressed } from "./gestures.js";
import { captions } from "./marks.js";
import { complain, say } from "./messages.js";
import { showFoundCounts } from "./query_list.js";
import { regionLabel, regionShape, regionsOf } from "./region_marks.js";
import { cameraTool, drawRegionList, unsavedRegionMarks } from "./regions.js";
import { setSceneAside } from "./scene.js";
import { chosenSource, outageOf, sourceNamed, sourcePath, stateInWords } from "./sources.js";
import { drawMarks, showFrame, stage, staging } from "./stage.js";
import { drawWall, startWall, stopWall } from "./wall.js";

const LIVE_FRAME_MS = 100;
let frameFailure = null; // why the chosen camera's last frame could not be fetched

export const camerasScreen = {
  enter() {
    setSceneAside();
    startWall();
    startEvents();
  },
  leave() {
    stopWall();
    stopEvents();
  },
  refresh: watchChosenSource,
  marks: cameraMarks,
  tool: cameraTool,
};

export function showSources() {
  drawWall();
  drawRegionList();
  showCameraState();
  drawMarks();
}

// The last camera's picture goes at once, so that nothing meant for this one is drawn on it.
function watchChosenSource() {
  frameFailure = null;
  showFrame(null);
  showSources();
  staging.repeat({
    load: loadCameraFrame,
    show(frame) {
      frameFailure = null;
      if (!isPressed()) showFrame(frame);
      showCameraState();
    },
    fail(error) {
      frameFailure = error;
      showCameraState();
      drawMarks();
    },
  }, LIVE_FRAME_MS);
}

// A frame that also has its `source` and `detections`. Null if the camera has given none.
async function loadCameraFrame(signal) {
  const source = chosenSource();
  if (!source?.width) return null;
  const path = `${sourcePath(source.name)}/snapshot?plain=true`;
  const reply = await callForBlob("GET", path, { signal, isLive: true, retries: 0 });
  const detections = JSON.parse(reply.headers.get("Detections"));
  return { ...await frameOfReply(reply), source: source.name, detections };
}

function stageOutage() {
  const source = chosenSource();
  return (source && outageOf(source)) ?? (frameFailure ? "No picture" : null);
}

// Null for a picture that is not live: its objects may be long gone.
function liveDetections() {
  return stage.frame && !stageOutage() ? stage.frame.detections : null;
}

function showCameraState() {
  const source = chosenSource();
  const outage = stageOutage();
  byId("outage").textContent = outage ?? "";
  showFoundCounts(liveDetections());
  if (frameFailure) complain(byId("status"), frameFailure);
  else say(byId("status"), source && outage !== "No connection" ? stateInWords(source) : "");
}

function cameraMarks(view) {
  const source = sourceNamed(stage.frame.source);
  if (!source) return [];
  const regions = regionsOf(source);
  const detections = liveDetections() ?? [];
  const labels = [...regions.map(regionLabel), ...detectionLabels(detections)];
  return [
    ...detectionOutlines(detections),
    ...regions.map(({ points }) => regionShape(points, view)),
    ...unsavedRegionMarks(source.name, view),
    ...captions(stageOutage() ? [] : labels, view), // the outage's badge would lie on them
  ];
}

byId("camera").onchange = watchChosenSource;
