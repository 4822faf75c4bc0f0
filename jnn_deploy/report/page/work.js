// A person's changes to a report, as a map of texts to values: with undo, kept by the browser, and
// shared by the tabs that show the same file.

const MOST_STEPS = 200; // that can be undone

export class Work {
  // `received` are the changes that were saved inside this file.
  constructor(storageKey, received, onOtherTab) {
    this.storageKey = storageKey;
    this.received = received;
    this.changes = new Map();
    this.history = []; // for each step, the entries that undo it
    this.gesture = null; // that of the last step
    this.isKept = true; // false if the browser forbids storage for this file
    this.load();

    const catchUp = () => {
      if (this.load()) onOtherTab();
    };
    addEventListener("focus", catchUp);
    addEventListener("storage", catchUp);
  }

  get entries() {
    return new Map([...this.received, ...this.changes]);
  }

  // Takes over what any tab has stored. Returns whether that was new.
  load() {
    if (!this.isKept) return false;
    try {
      const text = localStorage.getItem(this.storageKey);
      if (text === null || text === this.storedText) return false;
      const { changes, history } = JSON.parse(text);
      this.changes = new Map(changes);
      this.history = history;
      this.storedText = text;
      return true;
    } catch {
      this.isKept = false;
      return false;
    }
  }

  store() {
    this.storedText = JSON.stringify({ changes: [...this.changes], history: this.history });
    try {
      localStorage.setItem(this.storageKey, this.storedText);
    } catch {
      this.isKept = false;
    }
  }

  // An entry is [key, value], or [key] to take a change back. Returns the entries that undo them.
  apply(entries) {
    const undoing = entries.map(([key]) =>
      this.changes.has(key) ? [key, this.changes.get(key)] : [key]
    );
    for (const entry of entries) {
      if (entry.length === 1) this.changes.delete(entry[0]);
      else this.changes.set(...entry);
    }
    return undoing;
  }

  // Steps that share a `gesture`, such as one drag of the slider, are undone together.
  change(entries, gesture = null) {
    this.load();
    const undoing = this.apply(entries);
    if (gesture === null || gesture !== this.gesture) this.history.push(undoing);
    this.history = this.history.slice(-MOST_STEPS);
    this.gesture = gesture;
    this.store();
  }

  endGesture() {
    this.gesture = null;
  }

  undo() {
    this.load();
    if (this.history.length) this.apply(this.history.pop());
    this.endGesture();
    this.store();
  }

  // Back to what the file holds. This is a step like any other, so it can be undone.
  reset() {
    this.load();
    this.change([...this.changes.keys()].map((key) => [key]));
  }
}
