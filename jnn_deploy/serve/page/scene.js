// The picture or video that the user opened, and the video's player.

import { byId, clock } from "../../_support/dom.js";
import {
  firstVideoFrame, isVideoFile, presentVideoFrame, stillFrame, videoFrameAt,
} from "./frames.js";
import { complain, say } from "./messages.js";
import { Latest, pause } from "./replies.js";
import { showFrame, staging } from "./stage.js";

const PLAYING_MS = 25; // between two frames, at least

// While a video plays, `frame` is the last one that was shown.
export const scene = { frame: null, isPlaying: false, onChange() {} };
const opening = new Latest();
const seeking = new Latest();

export function openFile(file) {
  returnToFrame(null);
  say(byId("open-message"), `Opening ${file.name}…`);
  opening.run({
    load: (signal) => (isVideoFile(file) ? firstVideoFrame(file) : stillFrame(file, signal)),
    show: returnToFrame,
    fail(error) {
      const retry = error.status === undefined ? null : () => openFile(file);
      complain(byId("open-message"), error, retry);
    },
  });
}

// It may be from a file that was opened earlier.
export function returnToFrame(frame) {
  stopScene();
  scene.frame = frame;
  scene.onChange();
}

// The frame that is shown stays, even if the video has run on past it.
export function holdFrame() {
  const wasPlaying = scene.isPlaying;
  stopVideo();
  if (wasPlaying) scene.onChange();
  else if (scene.frame?.video) byId("seek").value = scene.frame.time; // a seek was withdrawn
}

// For a screen that puts another picture on the stage. No file that is still opening replaces it.
export function setSceneAside() {
  stopScene();
  byId("player").hidden = true;
}

export async function nextPlayedFrame() {
  const { video } = scene.frame;
  await pause(PLAYING_MS);
  return presentVideoFrame(video);
}

export function showPlayedFrame(frame) {
  scene.frame = frame;
  showFrame(frame);
  drawPlayer();
}

// For a screen that searches no frame of a video while it plays.
export function showScene() {
  staging.cancel();
  showFrame(scene.frame);
  drawPlayer();
  if (!scene.isPlaying) return;
  staging.repeat({ load: nextPlayedFrame, show: showPlayedFrame, fail: failVideo }, 0);
}

export function failVideo(error) {
  holdFrame();
  complain(byId("open-message"), error);
}

function stopScene() {
  opening.cancel();
  say(byId("open-message"));
  stopVideo();
}

function stopVideo() {
  seeking.cancel();
  scene.isPlaying = false;
  scene.frame?.video?.pause();
}

function play() {
  const { video, time } = scene.frame;
  seeking.cancel();
  video.currentTime = time < video.duration ? time : 0;
  video.onpause = () => {
    const isByBrowser = scene.isPlaying && video.paused && video === scene.frame.video;
    if (isByBrowser) seekTo(video.currentTime);
  };
  video.play().catch(() => {}); // a pause before it has begun is no fault
  scene.isPlaying = true;
  scene.onChange();
}

function seekTo(time) {
  const { video } = scene.frame;
  holdFrame();
  byId("seek").value = time;
  seeking.run({ load: () => videoFrameAt(video, time), show: returnToFrame, fail: failVideo });
}

function drawPlayer() {
  const video = scene.frame?.video;
  byId("player").hidden = !video;
  if (!video) return;
  byId("play").textContent = scene.isPlaying ? "Pause" : "Play";
  byId("seek").max = video.duration;
  byId("seek").value = scene.frame.time;
  byId("time").value = clock(scene.frame.time);
}

byId("play").onclick = () => (scene.isPlaying ? holdFrame() : play());
byId("seek").oninput = (event) => seekTo(Number(event.target.value));
