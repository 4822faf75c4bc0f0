// The review as it stands: the report as it was made, with a person's changes on top.
//
// A change names its subject by source, frame and box, and not by its number on this page. So it
// still holds when the report is made again in the same folder, with other flags. A verdict on a
// card that the new report lacks is kept for a later one, and counted in `unmatched`.

import { columns, data, sourceOf, sources, spanOf, stills, WRONG, xyxyOf } from "./results.js";
import { Work } from "./work.js";

// As in the file of decisions.
function cardRecord(card) {
  return {
    source: sourceOf(card).name,
    frame: columns.cardFrameIndex[card],
    query: data.names[columns.cardQuery[card]],
    xyxy: xyxyOf(columns.cardBox[card]),
  };
}

const verdictKey = (card) => JSON.stringify(["verdict", cardRecord(card), spanOf(card)]);
// A new threshold in the report itself comes before one that was chosen against the old.
const thresholdKey = (query) =>
  JSON.stringify(["threshold", data.names[query], data.thresholds[query]]);
const addedKey = ({ name, frame, size }, xyxy) =>
  JSON.stringify(["added", name, frame, size, xyxy]);

export class Session {
  constructor(onOtherTab) {
    const storageKey = `jnn-report ${location.pathname} ${data.sent?.time ?? ""}`;
    this.work = new Work(storageKey, data.sent?.changes ?? [], onOtherTab);
    this.cardOfKey = null; // made when it is first needed
    this.asMade = this.stateWith(new Map());
    this.update();
  }

  // Call it after any change to `work`.
  update() {
    Object.assign(this, this.stateWith(this.work.entries));
  }

  // `verdicts` gives a card an owner: the query that it counts for, or WRONG.
  // `added` has the objects that a person has boxed, by their keys.
  stateWith(changes) {
    const thresholds = data.thresholds.map((asMade, query) => {
      const chosen = changes.get(thresholdKey(query));
      return data.steps.includes(chosen) && chosen >= data.floors[query] ? chosen : asMade;
    });
    const verdicts = new Map(Object.entries(data.verdicts).map(([card, x]) => [Number(card), x]));
    const added = new Map();
    for (const { source, query, xyxy } of data.added) {
      added.set(addedKey(sources[source], xyxy), { source: sources[source], query, xyxy });
    }
    let unmatched = 0;
    for (const [key, value] of changes) {
      if (key.startsWith('["added"')) applyAdded(added, key, value);
      if (!key.startsWith('["verdict"')) continue;
      const card = this.cardOf(key);
      if (card !== undefined) applyVerdict(verdicts, card, value);
      else if (value !== null) unmatched++;
    }
    return { thresholds, verdicts, added, unmatched };
  }

  cardOf(key) {
    this.cardOfKey ??= new Map([...columns.cardQuery.keys()].map((n) => [verdictKey(n), n]));
    return this.cardOfKey.get(key);
  }

  setThreshold(query, value, gesture) {
    this.work.change([[thresholdKey(query), value]], gesture);
  }

  // With no owner, the verdict is taken back.
  judge(card, owner) {
    this.work.load();
    this.update();
    if (this.verdicts.get(card) === owner) return;
    const value = owner === WRONG ? WRONG : data.names[owner] ?? null;
    this.work.change([[verdictKey(card), value]]);
  }

  // With no query, the object is removed.
  setAdded({ source, xyxy }, query) {
    this.work.change([[addedKey(source, xyxy), data.names[query] ?? null]]);
  }

  // Whether a query's boxes are still those that the report was made with.
  isAsMade(query) {
    const concernsIt = ([card, owner]) => owner === query || columns.cardQuery[card] === query;
    const asText = ({ thresholds, verdicts, added }) =>
      JSON.stringify([
        thresholds[query],
        [...verdicts].filter(concernsIt).sort(),
        [...added.keys()].filter((key) => added.get(key).query === query).sort(),
      ]);
    return asText(this) === asText(this.asMade);
  }

  // The content of the file for --decisions.
  decisions() {
    this.work.load();
    this.update();
    return {
      ...data.settings,
      thresholds: Object.fromEntries(data.names.map((name, n) => [name, this.thresholds[n]])),
      finds: [...this.verdicts].map(([card, owner]) => verdictRecord(card, owner)),
      added: [...this.added.values()].map(({ source, query, xyxy }) => (
        { source: source.name, frame: source.frame, query: data.names[query], xyxy }
      )),
    };
  }
}

// `owner` is a query's name, WRONG, or null for undecided.
function applyVerdict(verdicts, card, owner) {
  if (owner === null) verdicts.delete(card);
  else if (owner === WRONG) verdicts.set(card, WRONG);
  else if (data.names.includes(owner)) verdicts.set(card, data.names.indexOf(owner));
}

function applyAdded(added, key, queryName) {
  const xyxy = JSON.parse(key).at(-1);
  const source = stills.find((still) => addedKey(still, xyxy) === key);
  const query = data.names.indexOf(queryName);
  if (source && query >= 0) added.set(key, { source, query, xyxy });
  else added.delete(key);
}

function verdictRecord(card, owner) {
  const record = cardRecord(card);
  if (owner === WRONG) return { ...record, verdict: "wrong" };
  if (owner === columns.cardQuery[card]) return { ...record, verdict: "right" };
  return { ...record, verdict: "moved", to: data.names[owner] };
}
