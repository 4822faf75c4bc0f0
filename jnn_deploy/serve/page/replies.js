// The page's defence against replies that come late. Whatever it waits for goes through one of
// these: `Latest` for what is only shown, and `InOrder` for what changes the server's state.

export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

// One job at a time, of which a new one withdraws the one before. A job has three parts:
// `load(signal)` waits and changes nothing, and then either `show(value)` or `fail(error)` changes
// the page without waiting. Neither is called for a job that was withdrawn.
export class Latest {
  #controller = new AbortController();

  cancel() {
    this.#controller.abort();
  }

  run(job) {
    return this.#attempt(job, this.#begin());
  }

  // Until it is withdrawn, with a pause of `ms` after each round, and a longer one after a failure.
  async repeat(job, ms) {
    const signal = this.#begin();
    while (!signal.aborted) {
      const succeeded = await this.#attempt(job, signal);
      await pause(succeeded ? ms : Math.max(ms, 1000));
    }
  }

  #begin() {
    this.cancel();
    this.#controller = new AbortController();
    return this.#controller.signal;
  }

  async #attempt({ load, show, fail }, signal) {
    let value;
    try {
      value = await load(signal);
    } catch (error) {
      if (!signal.aborted) fail(error);
      return false;
    }
    if (!signal.aborted) show(value);
    return true;
  }
}

// Changes are never withdrawn. Each begins when the one before it has ended, so they reach the
// server in the order in which the user made them.
export class InOrder {
  #last = Promise.resolve();

  run(change) {
    const outcome = this.#last.then(change);
    this.#last = outcome.catch(() => {}); // its caller is told, and the next change goes ahead
    return outcome;
  }
}
