// Small pictures from the server. Each is fetched only when it comes near the screen.

import { svgElement } from "../../_support/dom.js";
import { callForBlob } from "./api.js";
import { sizeOf } from "./boxes.js";

const LOADED_AT_ONCE = 2; // so that the server and the browser keep room for a search
const LOAD_AGAIN_MS = 5000;
const MOST_THUMBNAILS = 1000;
const loadedThumbnails = new Map(); // by key, a data URL, which needs no revoking
const thumbnailRequests = new WeakMap(); // by element
const waitingThumbnails = [];
let thumbnailsLoading = 0;

const nearScreen = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) {
    if (!isIntersecting) continue;
    nearScreen.unobserve(target);
    waitingThumbnails.push(target);
    loadThumbnails();
  }
}, { rootMargin: "600px" });

// An SVG in the picture's own pixels, to which marks can be appended. `source` has a `path`, and
// may have `headers`, a `key` that tells it from others of that path, and a `width` and `height`.
export function thumbnail(source, box = null) {
  const { path, key = path, width = 100, height = 100 } = source;
  const shown = box ?? [0, 0, width, height];
  const viewBox = [shown[0], shown[1], ...sizeOf(shown)].join(" ");
  const image = svgElement("image", { width, height });
  const picture = svgElement("svg", { class: "marks thumbnail", viewBox }, image);
  if (loadedThumbnails.has(key)) {
    image.setAttribute("href", loadedThumbnails.get(key));
  } else {
    thumbnailRequests.set(picture, { ...source, key });
    nearScreen.observe(picture);
  }
  return picture;
}

// For when a path may have come to stand for another picture.
export function forgetThumbnails() {
  loadedThumbnails.clear();
}

export function dataUrlOf(blob) {
  const reader = new FileReader();
  reader.readAsDataURL(blob);
  return new Promise((resolve) => {
    reader.onload = () => resolve(reader.result);
  });
}

async function loadThumbnails() {
  if (thumbnailsLoading === LOADED_AT_ONCE) return;
  thumbnailsLoading++;
  while (waitingThumbnails.length) {
    const picture = waitingThumbnails.shift();
    if (picture.isConnected) await loadThumbnail(picture);
  }
  thumbnailsLoading--;
}

async function loadThumbnail(picture) {
  const { path, headers, key } = thumbnailRequests.get(picture);
  try {
    if (!loadedThumbnails.has(key)) {
      const { blob } = await callForBlob("GET", path, { headers });
      if (loadedThumbnails.size >= MOST_THUMBNAILS) forgetThumbnails();
      loadedThumbnails.set(key, await dataUrlOf(blob));
    }
    picture.firstChild.setAttribute("href", loadedThumbnails.get(key));
    picture.classList.remove("missing");
  } catch (error) {
    picture.classList.add("missing");
    if (!error.isRefusal) setTimeout(() => nearScreen.observe(picture), LOAD_AGAIN_MS);
  }
}
