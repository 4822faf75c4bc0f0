// A camera's lines and zones as one list, and their marks.

import { directedLine, outline, shortened } from "./marks.js";

const REGION_COLOUR = "#ffe119";

// Each has a `name`, a `kind`, its `points` and `totals`, and `isFixed` if a flag gave it.
export function regionsOf(source) {
  const totals = new Map(Object.entries(source.totals));
  const byName = new Map(); // a drawn one hides a fixed one of its name, as on the server
  for (const [{ lines, zones }, isFixed] of [[source.fixed_places, true], [source.places, false]]) {
    const add = (name, kind, points) => {
      byName.set(name, { name, kind, points, isFixed, totals: totals.get(name) ?? {} });
    };
    for (const [name, points] of Object.entries(lines)) add(name, "line", points);
    for (const [name, { points }] of Object.entries(zones)) add(name, "zone", points);
  }
  return [...byName.values()];
}

export function regionShape(points, view, colour = REGION_COLOUR) {
  return points.length === 2 ? directedLine(points, colour, view) : outline(points, colour);
}

export function regionLabel({ name, points }) {
  return { text: shortened(name), colour: REGION_COLOUR, at: points[0] };
}

export function totalsInWords({ kind, totals }) {
  const zeros = kind === "line" ? { forward: 0, back: 0 } : { entered: 0, exited: 0 };
  const counts = Object.entries({ ...zeros, ...totals });
  return counts.map(([what, count]) => `${count} ${what}`).join(", ");
}
