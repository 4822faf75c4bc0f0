// Keeps the page in step with the server: other clients may change its queries and regions, and
// it may go away and come back.

import { byId } from "../../_support/dom.js";
import { callForJson } from "./api.js";
import { complain, say } from "./messages.js";
import { loadQueries } from "./queries.js";
import { Latest } from "./replies.js";
import { loadSources, loseSources, sources } from "./sources.js";

const POLL_MS = 1000;
const polling = new Latest();

// `onConnect(health)` is called when the server first answers, and whenever it is back.
export function connect(onConnect) {
  let isConnected = false;

  function rethrow(error) {
    throw error;
  }

  // The two lists show themselves, since a change by the user must be able to withdraw either.
  async function load(signal) {
    const health = isConnected ? null : await callForJson("GET", "health", { signal });
    await loadQueries(rethrow);
    if (health || sources.all.length) await loadSources(rethrow);
    return health;
  }

  function show(health) {
    isConnected = true;
    say(byId("connection"));
    if (health) onConnect(health);
  }

  function fail(error) {
    isConnected = false;
    loseSources();
    complain(byId("connection"), error);
  }

  polling.repeat({ load, show, fail }, POLL_MS);
}
