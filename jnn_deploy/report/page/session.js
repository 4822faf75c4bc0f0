// A person's thresholds and verdicts: with undo, shared by tabs, and saved as a file.

import { WRONG } from "./totals.js";

export class Session {
  // A page that was saved with its decisions has them in `data.sent`.
  constructor(data, columns, onOtherTab) {
    Object.assign(this, { data, columns, history: [], kept: true });
    this.thresholds = [...data.thresholds];
    this.verdicts = new Map(Object.entries(data.verdicts).map(([find, owner]) => [+find, owner]));
    this.asMade = this.snapshot();
    if (data.sent) this.restore(data.sent.snapshot);
    this.key = `jnn-report ${data.key}${data.sent?.time ?? ""}`;
    this.load();
    addEventListener("storage", ({ key }) => key === this.key && (this.load(), onOtherTab()));
    addEventListener("focus", () => (this.load(), onOtherTab()));
  }

  snapshot() {
    return JSON.stringify([this.thresholds, [...this.verdicts]]);
  }

  restore(snapshot) {
    const [thresholds, verdicts] = JSON.parse(snapshot);
    this.thresholds = thresholds;
    this.verdicts = new Map(verdicts);
  }

  load() {
    try {
      const saved = this.kept && localStorage.getItem(this.key);
      if (saved) this.restore(saved);
    } catch {
      this.kept = false; // the browser forbids storage for this file
    }
  }

  // Only what is named changes, on top of what any tab has stored. Gives the change that undoes it.
  apply({ thresholds = [], verdicts = [] }) {
    this.load();
    const before = {
      thresholds: thresholds.map(([query]) => [query, this.thresholds[query]]),
      verdicts: verdicts.map(([find]) => [find, this.verdicts.get(find)]),
    };
    for (const [query, value] of thresholds) this.thresholds[query] = value;
    for (const [find, owner] of verdicts) owner === undefined ? this.verdicts.delete(find) : this.verdicts.set(find, owner);
    try {
      localStorage.setItem(this.key, this.snapshot());
    } catch {
      this.kept = false;
    }
    return before;
  }

  // Changes that share a `gesture`, such as one drag of the slider, are undone together.
  change(what, gesture = null) {
    const before = this.apply(what);
    if (gesture === null || gesture !== this.gesture) this.history.push(before);
    this.gesture = gesture;
  }

  undo() {
    if (this.history.length) this.apply(this.history.pop());
    this.gesture = null;
  }

  // With no owner, the verdict is taken back.
  judge(find, owner) {
    this.load();
    if (this.verdicts.get(find) !== owner) this.change({ verdicts: [[find, owner]] });
  }

  reset() {
    this.load();
    const [thresholds, verdicts] = JSON.parse(this.asMade), made = new Map(verdicts);
    const finds = new Set([...made.keys(), ...this.verdicts.keys()]);
    this.change({ thresholds: [...thresholds.entries()], verdicts: [...finds].map((find) => [find, made.get(find)]) });
  }

  // Whether a query's boxes are still those that the report was made with.
  isAsMade(query) {
    const [thresholds, verdicts] = JSON.parse(this.asMade);
    const touching = (list) =>
      list.filter(([find, owner]) => owner === query || this.columns.findQuery[find] === query);
    const same = String(touching(verdicts).sort()) === String(touching([...this.verdicts]).sort());
    return same && thresholds[query] === this.thresholds[query];
  }

  // As Review.query_of: the query that a find counts for, or WRONG.
  queryOf(find) {
    const query = this.columns.findQuery[find], threshold = this.thresholds[query];
    const passes = threshold <= this.data.floors[query] || this.columns.findScore[find] >= threshold;
    return this.verdicts.get(find) ?? (passes ? query : WRONG);
  }

  decisions() {
    this.load();
    const { data, columns } = this;
    const finds = [...this.verdicts].map(([find, owner]) => {
      const query = columns.findQuery[find];
      const verdict = owner === WRONG ? "wrong" : owner === query ? "right" : "moved";
      return {
        source: data.sources[columns.findSource[find]].name,
        frame: columns.findIndex[find],
        query: data.names[query],
        xyxy: [...columns.findBox.subarray(4 * find, 4 * find + 4)].map((x) => +x.toFixed(2)),
        verdict,
        ...(verdict === "moved" && { to: data.names[owner] }),
      };
    });
    const thresholds = Object.fromEntries(data.names.map((name, q) => [name, this.thresholds[q]]));
    const { format, bridge, linking, minSeconds } = data;
    return { format, bridge, linking, min_seconds: minSeconds, thresholds, finds };
  }
}
