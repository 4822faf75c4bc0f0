// The results that the page holds. They never change.

import { byId } from "../../_support/dom.js";

async function unpackColumns(packed) {
  const unpacked = {};
  for (const [key, text] of Object.entries(packed)) {
    const [type, name] = key.split(" ");
    const binary = atob(text);
    const bytes = new Uint8Array(binary.length);
    for (let n = 0; n < bytes.length; n++) bytes[n] = binary.charCodeAt(n);
    const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
    const TypedArray = globalThis[`${type}Array`];
    unpacked[name] = new TypedArray(await new Response(stream).arrayBuffer());
  }
  return unpacked;
}

// The page before anything is drawn on it, for "Save page".
export const pristine = document.documentElement.cloneNode(true);
export const data = JSON.parse(byId("results").textContent);
export const columns = await unpackColumns(data.columns);
export const sources = data.sources.map((source, number) => ({ ...source, number }));
export const videos = sources.filter((source) => !source.still);
export const stills = sources.filter((source) => source.still);
export const WRONG = -1; // in place of a query, for a card that belongs to none

export const jpeg = (base64) => `data:image/jpeg;base64,${base64}`;
export const percent = (share) => `${(100 * share).toFixed(1)}%`;
export const sourceOf = (card) => sources[columns.cardSource[card]];

// The first index of a sorted column whose value is not less than that.
function bisect(column, value) {
  let low = 0;
  let high = column.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (column[middle] < value) low = middle + 1;
    else high = middle;
  }
  return low;
}

export function boxesInFrame(frame) {
  const first = bisect(columns.boxFrame, frame);
  const stop = bisect(columns.boxFrame, frame + 1);
  return Array.from({ length: stop - first }, (_, n) => first + n);
}

// These two are for a card's best box, and for any box in a frame that has a picture.
export function xyxyOf(box) {
  const at = bisect(columns.placedBox, box);
  return [...columns.placedXyxy.subarray(4 * at, 4 * at + 4)].map((x) => Number(x.toFixed(2)));
}

export function frameSizeOf(box) {
  const at = bisect(columns.placedBox, box);
  return [...columns.placedFrameSize.subarray(2 * at, 2 * at + 2)];
}

const firstFrames = new Map(); // by card
const lastFrames = new Map();
columns.boxCard.forEach((card, box) => {
  if (!firstFrames.has(card)) firstFrames.set(card, columns.boxFrame[box]);
  lastFrames.set(card, columns.boxFrame[box]);
});

// When a card's first frame starts and its last one ends.
export function spanOf(card) {
  return [columns.start[firstFrames.get(card)], columns.end[lastFrames.get(card)]];
}

// With its last slash.
const folderOf = (path) => path.replace(/[^\\/]*$/, "");

function commonFolder(paths) {
  let common = folderOf(paths[0]);
  for (const path of paths) {
    while (!path.startsWith(common)) common = folderOf(common.slice(0, -1));
  }
  return common;
}

const sharedFolder = commonFolder(sources.map((source) => source.label));
// Without the folders that all the sources share.
export const shortName = (source) => source.label.slice(sharedFolder.length);
