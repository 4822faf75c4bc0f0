// The file that is open. A still is sent as it is, and a video's frame as a lossless picture.

import { byId, element } from "../../_support/dom.js";
import { call, tell } from "./api.js";
import { clearPicture, showPicture } from "./stage.js";

export const video = element("video", { muted: true, playsInline: true });
export const scene = { file: null, picture: null, onChange() {} };
const UNPLAYABLE = "This browser cannot decode that video, which may be HEVC. Use H.264, or jnn-detect.";

export async function bitmapOf(file) {
  try {
    return await createImageBitmap(file);
  } catch {
    return createImageBitmap(await (await call("POST", "picture", { body: file })).blob());
  }
}

export async function openScene(file) {
  video.pause();
  Object.assign(scene, { file: null, picture: null });
  byId("player").hidden = true;
  clearPicture();
  await scene.onChange();
  if (file.type.startsWith("video/") || /\.(mkv|mov|avi|ts)$/i.test(file.name)) {
    URL.revokeObjectURL(video.src);
    scene.file = file;
    return (video.src = URL.createObjectURL(file));
  }
  Object.assign(scene, { picture: await bitmapOf(file), file });
  await scene.onChange();
}

// What is open now: `body` to send, and `show` to put that very picture on the stage.
export async function currentFrame() {
  if (scene.picture) {
    const { picture, file } = scene;
    return { body: file, show: () => showPicture(picture, picture.width, picture.height) };
  }
  if (byId("player").hidden) return null;
  const copy = element("canvas", { width: video.videoWidth, height: video.videoHeight });
  copy.getContext("2d").drawImage(video, 0, 0);
  const body = await new Promise((done) => copy.toBlob(done, "image/png"));
  return { body, show: () => showPicture(copy, copy.width, copy.height) };
}

function videoMoved() {
  if (scene.picture || !scene.file) return;
  byId("player").hidden = false;
  byId("play").textContent = video.paused ? "Play" : "Pause";
  return scene.onChange();
}

// Only after a seek can its first frame be drawn.
video.onloadeddata = () => (video.videoWidth ? (video.currentTime = 0) : tell(UNPLAYABLE, true));
video.onseeked = video.onplay = video.onpause = videoMoved;
video.ontimeupdate = () => Object.assign(byId("seek"), { max: video.duration, value: video.currentTime });
video.onerror = () => tell(UNPLAYABLE, true);
byId("play").onclick = () => (video.paused ? video.play() : video.pause());
byId("seek").oninput = (event) => (video.currentTime = event.target.value);
