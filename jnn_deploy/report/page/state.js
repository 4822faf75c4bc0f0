// What is being looked at, and the review that it shows.

import { clock } from "../../_support/dom.js";
import { columns, data, sourceOf, spanOf, WRONG, xyxyOf } from "./results.js";
import { Session } from "./session.js";

export const view = {
  query: 0, // the one under review
  totals: null, // as `countTotals` gives them
  refresh() {}, // draws everything again; report.js sets it
};
export const session = new Session(() => view.refresh());

export const cornerInWords = ([left, top]) => `at ${Math.round(left)}, ${Math.round(top)}`;

// Where it is in a picture, or when in a video.
export function positionOf(card) {
  if (sourceOf(card).still) return cornerInWords(xyxyOf(columns.cardBox[card]));
  return spanOf(card).map(clock).join("–");
}

export function verdictOf(card) {
  const owner = session.verdicts.get(card);
  const foundBy = columns.cardQuery[card];
  if (owner === undefined) return { className: "", text: "" };
  if (owner === WRONG) return { className: "wrong", text: "wrong" };
  if (owner === foundBy) return { className: "right", text: "confirmed" };
  let text = owner === view.query ? `from ${data.names[foundBy]}` : `to ${data.names[owner]}`;
  if (view.totals.duplicates[card]) text = `counted once: ${text}`;
  return { className: "moved", text };
}
