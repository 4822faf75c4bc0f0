// The server's queries as the page knows them, and the changes to them. Each can be undone.

import { ask, byId } from "../../_support/dom.js";
import { call, callForBlob, callForJson, CHANGED_MEANWHILE } from "./api.js";
import { InOrder, Latest } from "./replies.js";
import { UndoHistory } from "./undo.js";

const QUERY_COLOURS = [
  "#3cdc50", "#ff3cc8", "#32e6f0", "#ff7d14", "#5aa0ff", "#ff5a6e", "#be8cff", "#c8f03c",
];

export const queries = { all: [], onChange() {} };
export const queryChanges = new InOrder();
const queryListing = new Latest();
const queryHistory = new UndoHistory(byId("query-undo"), queryChanges);
const coloursByName = new Map(); // so that removing one query recolours no other

export const queryNamed = (name) => queries.all.find((query) => query.name === name);

export function colourOf(name) {
  if (!coloursByName.has(name)) {
    coloursByName.set(name, QUERY_COLOURS[coloursByName.size % QUERY_COLOURS.length]);
  }
  return coloursByName.get(name);
}

// The name goes in a header, since a browser rewrites a path that ends in "." or "..".
export function queryAddress(name, parameters = {}) {
  return {
    path: `queries/-?${new URLSearchParams(parameters)}`,
    headers: { "Query-Name": encodeURIComponent(name) },
  };
}

export function loadQueries(fail) {
  const load = (signal) => callForJson("GET", "queries", { signal });
  return queryListing.run({ load, show: setQueries, fail });
}

export async function savedQuery(name, parameters = {}) {
  const { path, headers } = queryAddress(name, parameters);
  const { blob } = await callForBlob("GET", path, { headers });
  return blob;
}

// The next three run inside `queryChanges`. `what` is the step's name beside Undo.

// With no `before`, the name must be free.
export async function putQuery(name, before, what, { parameters, body }) {
  const saved = before && await copyForUndo(name);
  const after = await sendChange("PUT", name, before, { parameters, body });
  recordForUndo(what, name, saved, after);
}

export async function patchQuery(before, what, json) {
  const saved = before.searched ? await copyForUndo(before.name) : null;
  const after = await sendChange("PATCH", before.name, before, { json });
  if (saved) recordForUndo(what, before.name, saved, after);
}

export async function removeQuery(before) {
  const { name } = before;
  if (!await mayChangeForGood(before)) return;
  const saved = await copyForUndo(name);
  await sendChange("DELETE", name, before);
  if (before.searched) recordForUndo(`Removed “${name}”`, name, saved, null);
}

// The server takes back only a query that it can search for.
export async function mayChangeForGood({ name, searched }) {
  if (searched) return true;
  const question = `The server cannot search for “${name}”, so this cannot be undone.`;
  return Boolean(await ask(question, "Go on"));
}

function copyForUndo(name) {
  return savedQuery(name, { surroundings: true });
}

// It is refused if another client has changed the query since `before`. Gives the query as it
// then is, or null.
async function sendChange(method, name, before, { parameters, body, json } = {}) {
  const { path, headers } = queryAddress(name, parameters);
  if (before) headers["If-Match"] = before.version;
  else headers["If-None-Match"] = "*";
  let after = null;
  try {
    if (method === "DELETE") await call(method, path, { headers });
    else after = await callForJson(method, path, { headers, body, json });
  } catch (error) {
    if (error.status === CHANGED_MEANWHILE) await loadQueries(() => {});
    throw error;
  }
  queryListing.cancel(); // a list that is on its way may be from before this change
  const replaced = queries.all.map((query) => (query.name === name ? after : query));
  setQueries((queryNamed(name) ? replaced : [...replaced, after]).filter(Boolean));
  return after;
}

// `saved` is the query as it was before the step, if there was one.
function recordForUndo(what, name, saved, after) {
  queryHistory.record(what, async () => {
    const now = queryNamed(name);
    if (now && now.version !== after?.version) {
      const question = `“${name}” has changed since then. Undo those changes too?`;
      if (!await ask(question, "Undo")) return false;
    }
    if (saved) await sendChange("PUT", name, now, { body: saved });
    else if (now) await sendChange("DELETE", name, now);
    return true;
  });
}

function setQueries(all) {
  if (JSON.stringify(all) === JSON.stringify(queries.all)) return;
  queries.all = all;
  queries.onChange();
}
