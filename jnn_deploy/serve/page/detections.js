// The marks for detections, in their queries' colours.

import { outline, shortened } from "./marks.js";
import { colourOf } from "./queries.js";

const MOST_LABELLED = 30; // more captions would hide the picture

// The best come last, and so lie on top.
export function detectionOutlines(detections) {
  return detections.toReversed().map(({ query, corners }) => outline(corners, colourOf(query)));
}

export function detectionLabels(detections) {
  if (detections.length > MOST_LABELLED) return [];
  return detections.map(({ query, confidence, xyxy }) => ({
    text: `${shortened(query)} ${confidence.toFixed(2)}`,
    colour: colourOf(query),
    at: xyxy,
  }));
}
