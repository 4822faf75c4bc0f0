// What counts, and its screen time: the same as review.py and totals.py work out.

import { boxesInFrame, columns, data, sources, WRONG, xyxyOf } from "./results.js";

const SLACK = 1e-5; // seconds: times in results are rounded
const SAME_OBJECT_IOU = 0.5;

// WRONG for the boxes that were marked so, or are under their thresholds.
function queryOfEachBox({ thresholds, verdicts }) {
  const { boxCard, boxStep, cardQuery } = columns;
  // A box's score is held as a step of the slider. At the run's own threshold every box counts.
  const leastStep = thresholds.map((threshold, query) =>
    threshold > data.floors[query] ? data.steps.indexOf(threshold) : 0
  );
  return boxCard.map((card, box) => {
    const query = cardQuery[card];
    return verdicts.get(card) ?? (boxStep[box] >= leastStep[query] ? query : WRONG);
  });
}

// Sets to WRONG each box that was moved to a query which has a box on that object already.
// Returns how many of each card's boxes that were.
function dropDuplicates(queryOfBox) {
  const { boxCard, boxFrame, boxesAfterObject, cardQuery } = columns;
  const objectOf = (box) => box - boxesAfterObject[box];
  const isMoved = (box) => queryOfBox[box] !== WRONG && queryOfBox[box] !== cardQuery[boxCard[box]];
  const duplicates = new Int32Array(cardQuery.length);
  for (let box = 0; box < queryOfBox.length; box++) {
    if (!isMoved(box)) continue;
    const takesItsPlace = (other) =>
      objectOf(other) === objectOf(box) &&
      queryOfBox[other] === queryOfBox[box] &&
      (other < box || !isMoved(other));
    if (boxesInFrame(boxFrame[box]).some(takesItsPlace)) {
      queryOfBox[box] = WRONG;
      duplicates[boxCard[box]]++;
    }
  }
  return duplicates;
}

// Unbroken stretches of frames in which a query has a box, as {source, query, first, last, boxes}.
function runsOf(queryOfBox) {
  const { start, end, segment, boxFrame, boxCard, cardSource } = columns;
  const { bridge } = data.settings;

  function carriesOn(run, frame) {
    if (frame === run.last) return true;
    if (sources[run.source].still || segment[frame] !== segment[run.last]) return false;
    const isBridged = bridge > 0 && start[frame] - end[run.last] <= bridge + SLACK;
    return frame === run.last + 1 || isBridged;
  }

  const runs = [];
  const latest = new Map(); // by query
  queryOfBox.forEach((query, box) => {
    if (query === WRONG) return;
    const frame = boxFrame[box];
    if (!latest.has(query) || !carriesOn(latest.get(query), frame)) {
      runs.push({ source: cardSource[boxCard[box]], query, first: frame, last: frame, boxes: [] });
      latest.set(query, runs.at(-1));
    }
    latest.get(query).last = frame;
    latest.get(query).boxes.push(box);
  });
  return runs;
}

export function isSameObject(one, other) {
  const area = ([left, top, right, bottom]) => (right - left) * (bottom - top);
  const width = Math.min(one[2], other[2]) - Math.max(one[0], other[0]);
  const height = Math.min(one[3], other[3]) - Math.max(one[1], other[1]);
  const shared = Math.max(0, width) * Math.max(0, height);
  return shared / (area(one) + area(other) - shared) >= SAME_OBJECT_IOU;
}

// Those that lie on no box which counts for their query already.
function newObjects(added, queryOfBox) {
  const kept = [];
  for (const object of added.values()) {
    const { source, query, xyxy } = object;
    const found = boxesInFrame(source.rows[0]).filter((box) => queryOfBox[box] === query);
    const earlier = kept.filter((other) => other.source === source && other.query === query);
    const boxes = [...found.map(xyxyOf), ...earlier.map((other) => other.xyxy)];
    if (!boxes.some((box) => isSameObject(box, xyxy))) kept.push(object);
  }
  return kept;
}

// `bySource` has a map from query to {seconds, boxes, spans} for each source. `queryOfBox` and
// `queryOfCard` are WRONG for what does not count.
export function countTotals(session) {
  const { start, end, boxCard, cardQuery } = columns;
  const queryOfBox = queryOfEachBox(session);
  const duplicates = dropDuplicates(queryOfBox);
  const bySource = sources.map(() => new Map());

  function totalOf(source, query) {
    const totals = bySource[source];
    if (!totals.has(query)) totals.set(query, { seconds: 0, boxes: 0, spans: [] });
    return totals.get(query);
  }

  const newBoxes = new Int32Array(cardQuery.length);
  for (const run of runsOf(queryOfBox)) {
    const seconds = end[run.last] - start[run.first];
    if (!sources[run.source].still && seconds < data.settings.min_seconds - SLACK) {
      for (const box of run.boxes) queryOfBox[box] = WRONG;
      continue;
    }
    const total = totalOf(run.source, run.query);
    total.seconds += seconds;
    total.boxes += run.boxes.length;
    total.spans.push([start[run.first], end[run.last]]);
    for (const box of run.boxes) newBoxes[boxCard[box]]++;
  }
  const added = newObjects(session.added, queryOfBox);
  for (const { source, query } of added) {
    const total = totalOf(source.number, query);
    total.boxes++;
    total.spans = [[0, 0]]; // a picture is one appearance
  }
  const queryOfCard = cardQuery.map((query, card) =>
    newBoxes[card] > duplicates[card] ? session.verdicts.get(card) ?? query : WRONG
  );
  return { bySource, queryOfBox, queryOfCard, duplicates, added };
}
