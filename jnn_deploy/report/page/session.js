// A person's thresholds and verdicts: with undo, kept across reloads, and saved as a file.

class Session {
  constructor(data, columns) {
    this.data = data;
    this.columns = columns;
    this.history = [];
    this.thresholds = [...data.thresholds];
    this.verdicts = new Map(Object.entries(data.verdicts).map(([find, owner]) => [+find, owner]));
    this.asMade = this.snapshot();
    this.kept = true;
    try {
      const saved = localStorage.getItem(`jnn-report ${data.key}`);
      if (saved) this.restore(saved);
    } catch {
      this.kept = false; // the browser forbids storage for this file
    }
  }

  snapshot() {
    return JSON.stringify([this.thresholds, [...this.verdicts]]);
  }

  restore(snapshot) {
    const [thresholds, verdicts] = JSON.parse(snapshot);
    this.thresholds = thresholds;
    this.verdicts = new Map(verdicts);
  }

  // Changes that share a `gesture`, such as one drag of the slider, are undone together.
  change(apply, gesture = null) {
    if (gesture === null || gesture !== this.gesture) this.history.push(this.snapshot());
    this.gesture = gesture;
    apply();
    this.keep();
  }

  undo() {
    if (this.history.length) this.restore(this.history.pop());
    this.gesture = null;
    this.keep();
  }

  keep() {
    try {
      localStorage.setItem(`jnn-report ${this.data.key}`, this.snapshot());
    } catch {
      this.kept = false;
    }
  }

  // Giving the same verdict again takes it back.
  judge(find, owner) {
    const again = this.verdicts.get(find) === owner;
    this.change(() => (again ? this.verdicts.delete(find) : this.verdicts.set(find, owner)));
  }

  // Whether a query's boxes are still those that the report was made with.
  isAsMade(query) {
    const [thresholds, verdicts] = JSON.parse(this.asMade);
    const touching = (list) =>
      list.filter(([find, owner]) => owner === query || this.columns.findQuery[find] === query);
    const same = String(touching(verdicts).sort()) === String(touching([...this.verdicts]).sort());
    return same && thresholds[query] === this.thresholds[query];
  }

  decisions() {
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
    return { format: data.format, bridge: data.bridge, min_seconds: data.minSeconds, thresholds, finds };
  }
}
