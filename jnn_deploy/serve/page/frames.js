// A frame is one picture that never changes: `picture` to draw, its `width` and `height` as the
// server counts them, and `body()` to send. Boxes are always kept with the frame that they were
// drawn on, so that what was shown is what is used.

import { element } from "../../_support/dom.js";
import { callForBlob } from "./api.js";
import { sizeOf } from "./boxes.js";

export const LONGEST_SHOWN = 4096; // px
const PREVIEW_SIDE = 240;
const UNPLAYABLE = "This browser cannot play that video, which may be HEVC. Convert it to H.264.";

// The server decodes it, because a browser may turn, scale or fill in a picture differently.
export async function stillFrame(file, signal, side = LONGEST_SHOWN) {
  const reply = await callForBlob("POST", `picture?side=${side}`, { body: file, signal });
  return frameOfReply(reply, file);
}

// `body` is the whole picture, of which the reply may be a smaller copy.
export async function frameOfReply({ blob, headers }, body = blob) {
  const [width, height] = headers.get("Picture-Size").split("x").map(Number);
  return { picture: await createImageBitmap(blob), width, height, body: () => body };
}

export function isVideoFile(file) {
  return file.type.startsWith("video/") || /\.(mkv|mov|avi|ts)$/i.test(file.name);
}

export async function firstVideoFrame(file) {
  const video = element("video", { muted: true, playsInline: true });
  video.src = URL.createObjectURL(file);
  await videoEvent(video, "loadeddata");
  if (!video.videoWidth) throw new Error(UNPLAYABLE);
  return videoFrameAt(video, 0); // only after a seek can its first frame be drawn
}

export function videoFrameAt(video, time) {
  video.currentTime = time;
  return presentVideoFrame(video);
}

// It is sent as a lossless picture, and also has its `video` and `time`.
export async function presentVideoFrame(video) {
  if (video.error) throw new Error(UNPLAYABLE);
  if (video.seeking) await videoEvent(video, "seeked");
  const { videoWidth: width, videoHeight: height, currentTime: time } = video;
  const picture = element("canvas", { width, height });
  picture.getContext("2d").drawImage(video, 0, 0);
  let encoded = null;
  const body = () => (encoded ??= new Promise((resolve) => picture.toBlob(resolve, "image/png")));
  return { picture, width, height, body, video, time };
}

function videoEvent(video, type) {
  return new Promise((resolve, reject) => {
    video.addEventListener(type, resolve, { once: true });
    video.addEventListener("error", () => reject(new Error(UNPLAYABLE)), { once: true });
  });
}

// The address of a small copy of that box, or of the whole frame.
export function previewOf(frame, box = [0, 0, frame.width, frame.height]) {
  const [width, height] = sizeOf(box);
  const scale = Math.min(1, PREVIEW_SIDE / Math.max(width, height));
  const copy = element("canvas", {
    width: Math.ceil(width * scale),
    height: Math.ceil(height * scale),
  });
  const pen = copy.getContext("2d");
  pen.scale(scale, scale);
  pen.drawImage(frame.picture, -box[0], -box[1], frame.width, frame.height);
  return copy.toDataURL();
}
