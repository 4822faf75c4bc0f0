// What a click on a counted photo means. A count has its `frame`, the example's `box`, its
// `corrections`, each with a `kind` ("added" or "unlike") and a `box`, and the `detections` shown.

import { clamp } from "../../_support/dom.js";
import { centreOf, distanceBetween, sizeOf } from "./boxes.js";

const LEAST_COUNTED_SIDE = 8; // px: the server refuses a smaller box
const SAME_OBJECT = 0.4; // of a box's shorter side, between two centres

// Gives `what` the click does and the `corrections` after it, or null for a click on the example.
// It hits a dot within `reach`.
export function correctedByClick({ frame, box, corrections, detections }, point, reach) {
  const distanceTo = (xyxy) => distanceBetween(centreOf(xyxy), point);
  const boxes = [box, ...detections.map((detection) => detection.xyxy)];
  const [nearest] = boxes.toSorted((a, b) => distanceTo(a) - distanceTo(b));
  const removes = distanceTo(nearest) <= reach;
  if (removes && isSameObject(nearest, box)) return null;

  const clicked = withinFrame(removes ? nearest : centredOn(nearest, point), frame);
  const earlier = corrections.find((each) => isSameObject(each.box, clicked));
  const others = corrections.filter((each) => each !== earlier);
  if (!removes) {
    const wasFound = earlier?.kind === "unlike" || Boolean(earlier?.wasFound);
    const added = { kind: "added", box: clicked, wasFound };
    return { what: "Added a dot", corrections: [...others, added] };
  }
  // A dot that only the user put there is taken back. A rejection would teach the rest.
  const isUsersOwn = earlier?.kind === "added" && !earlier.wasFound;
  const rejection = isUsersOwn ? [] : [{ kind: "unlike", box: clicked }];
  return { what: "Removed a dot", corrections: [...others, ...rejection] };
}

function isSameObject(a, b) {
  return distanceBetween(centreOf(a), centreOf(b)) <= SAME_OBJECT * Math.min(...sizeOf(b));
}

function centredOn(box, [x, y]) {
  const [width, height] = sizeOf(box);
  return [x - width / 2, y - height / 2, x + width / 2, y + height / 2];
}

// In whole pixels. At an edge it is cut off, but never to less than the server takes.
function withinFrame([left, top, right, bottom], { width, height }) {
  function span(start, end, length) {
    const first = clamp(Math.round(start), 0, length - LEAST_COUNTED_SIDE);
    return [first, clamp(Math.round(end), first + LEAST_COUNTED_SIDE, length)];
  }
  const [x1, x2] = span(left, right, width);
  const [y1, y2] = span(top, bottom, height);
  return [x1, y1, x2, y2];
}
