// The page's defence against lost work. A step that drops anything is recorded in one of these.
// One that cannot be reversed is asked about first, with `ask`.

import { complain, say } from "./messages.js";

const MOST_STEPS = 300;

export class UndoHistory {
  #steps = [];
  #button;
  #line;
  #inTurn;

  // `bar` holds the button and its message line. An undo waits for the changes in `queue`.
  constructor(bar, queue = null) {
    this.#button = bar.querySelector("button");
    this.#line = bar.querySelector(".message");
    this.#inTurn = queue ? (work) => queue.run(work) : (work) => work();
    this.#button.onclick = () => this.#inTurn(() => this.#undo());
    this.#draw();
  }

  // `what` says what was done. If `reverse` fails or gives false, the step can be undone later.
  record(what, reverse) {
    const step = { what, reverse };
    this.#steps = [...this.#steps, step].slice(-MOST_STEPS);
    this.#draw();
    return step;
  }

  // For a step that turned out to have no effect.
  forget(step) {
    this.#steps = this.#steps.filter((other) => other !== step);
    this.#draw();
  }

  async #undo() {
    const step = this.#steps.at(-1);
    if (!step) return;
    try {
      if (await step.reverse() !== false) this.forget(step);
    } catch (error) {
      if (error.isRefusal) this.forget(step); // or it would block the steps before it
      complain(this.#line, error);
    }
  }

  #draw() {
    this.#button.disabled = !this.#steps.length;
    say(this.#line, this.#steps.at(-1)?.what);
  }
}
