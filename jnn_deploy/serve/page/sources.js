// The server's cameras as the page knows them, and which of them is chosen.

import { byId, element } from "../../_support/dom.js";
import { callForJson, CHANGED_MEANWHILE } from "./api.js";
import { Latest } from "./replies.js";
import { inPageWords } from "./wording.js";

// While `isKnown` is false, the server does not answer and `all` may be out of date.
export const sources = { all: [], isKnown: false, onChange() {} };
const sourceListing = new Latest();

export const chosenSource = () => sources.all[byId("camera").selectedIndex];
export const sourceNamed = (name) => sources.all.find((source) => source.name === name);
export const sourcePath = (name) => `sources/${encodeURIComponent(name)}`;

export function loadSources(fail) {
  return sourceListing.run({
    load: (signal) => callForJson("GET", "sources", { signal, isLive: true }),
    show: setSources,
    fail,
  });
}

export function loseSources() {
  sources.isKnown = false;
  sources.onChange();
}

// Why its picture is not live, in a word or two. Null if it is.
export function outageOf({ state }) {
  if (!sources.isKnown) return "No connection";
  if (state === "online") return null;
  return state === "ended" ? "Ended" : "Offline";
}

export function stateInWords({ name, state, behind }) {
  if (!behind) return `${name}: ${inPageWords(state)}`;
  return `${name}: Online, but the server cannot keep up, so it may miss objects.`;
}

// `change` has a region's `name`, and its `line` or `zone`.
export async function changeRegion(sourceName, change, { mayReplace }) {
  const headers = mayReplace ? {} : { "If-None-Match": "*" };
  const path = `${sourcePath(sourceName)}/places`;
  try {
    const after = await callForJson("PATCH", path, { json: change, headers });
    sourceListing.cancel(); // a list that is on its way may be from before this change
    setSources(sources.all.map((source) => (source.name === sourceName ? after : source)));
  } catch (error) {
    if (error.status === CHANGED_MEANWHILE) await loadSources(() => {});
    throw error;
  }
}

function setSources(all) {
  const namesOf = (each) => JSON.stringify(each.map((source) => source.name));
  if (namesOf(all) !== namesOf(sources.all)) {
    byId("camera").replaceChildren(...all.map(({ name }) => element("option", {}, name)));
  }
  sources.all = all;
  sources.isKnown = true;
  sources.onChange();
}
