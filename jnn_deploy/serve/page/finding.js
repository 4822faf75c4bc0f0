// The Find screen: the detections of all queries, on the very frame that was searched.

import { byId } from "../../_support/dom.js";
import { chooseExampleBox } from "./adding.js";
import { callForJson } from "./api.js";
import { detectionLabels, detectionOutlines } from "./detections.js";
import { captions } from "./marks.js";
import { complain, say, showWarnings } from "./messages.js";
import { queries } from "./queries.js";
import { showFoundCounts } from "./query_list.js";
import { failVideo, nextPlayedFrame, scene, showPlayedFrame, showScene } from "./scene.js";
import { drawMarks, staging } from "./stage.js";

const SEARCH_AGAIN_MS = 1000; // after a failure while a video plays
let shownDetections = [];
let isThresholdChosen = false;

export const findScreen = {
  refresh: refreshFind,
  marks: (view) => [
    ...detectionOutlines(shownDetections),
    ...captions(detectionLabels(shownDetections), view),
  ],
  tool: () => ({ boxed: chooseExampleBox }),
};

export function takeSearchDefaults({ conf, exclusive }) {
  if (!isThresholdChosen) byId("threshold").value = conf;
  byId("exclusive").defaultChecked = exclusive;
  showThreshold();
}

function refreshFind() {
  const { frame } = scene;
  showSearched(null);
  showScene();
  if (!frame || !queries.all.length) {
    say(byId("status"), frame ? "Now drag a box around an object." : "");
    return;
  }
  say(byId("status"), "Searching…");
  if (scene.isPlaying) {
    searchWhilePlaying();
    return;
  }
  staging.run({
    load: (signal) => searchFrame(frame, { signal }),
    show: showSearched,
    fail: (error) => complain(byId("status"), error, refreshFind),
  });
}

// When a search fails, the video plays on without boxes, and a later frame is tried.
function searchWhilePlaying() {
  let failure = null;

  async function load(signal) {
    const frame = await nextPlayedFrame();
    if (failure && performance.now() < failure.until) return { frame, record: null };
    try {
      return { frame, record: await searchFrame(frame, { signal, retries: 0 }) };
    } catch (error) {
      failure = { error, until: performance.now() + SEARCH_AGAIN_MS };
      return { frame, record: null };
    }
  }

  function show({ frame, record }) {
    showPlayedFrame(frame);
    showSearched(record);
    if (record) return;
    const { status, message } = failure.error;
    const cause = status === 503 ? "The server is busy." : message;
    complain(byId("status"), `${cause} Trying again…`);
  }

  staging.repeat({ load, show, fail: failVideo }, 0);
}

async function searchFrame(frame, options) {
  const parameters = new URLSearchParams({ conf: byId("threshold").value });
  const { checked, defaultChecked } = byId("exclusive");
  // Left alone, it is the server's own setting, under which words may overlap.
  if (checked !== defaultChecked) parameters.set("exclusive", checked);
  const began = performance.now();
  const body = await frame.body();
  const record = await callForJson("POST", `detect?${parameters}`, { ...options, body });
  return { ...record, ms: Math.round(performance.now() - began) };
}

function showSearched(record) {
  shownDetections = record?.detections ?? [];
  showFoundCounts(record?.detections);
  const inQueryRows = queries.all.flatMap((query) => query.warnings);
  const warnings = record?.warnings?.filter((warning) => !inQueryRows.includes(warning));
  showWarnings(byId("warnings"), warnings);
  drawMarks();
  if (record) say(byId("status"), `Searched in ${record.ms} ms`);
}

function showThreshold() {
  byId("level").value = Number(byId("threshold").value).toFixed(2);
}

byId("threshold").oninput = () => {
  isThresholdChosen = true;
  showThreshold();
  refreshFind();
};
byId("exclusive").onchange = refreshFind;
