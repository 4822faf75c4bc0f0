// The server's queries: their list, their settings, and adding and removing them.

import { byId, download, element, plural } from "../../_support/dom.js";
import { asJson, ask, callQuery, tell, warn } from "./api.js";
import { bitmapOf } from "./scene.js";
import { boxOf, caption, outline, shownBlob } from "./stage.js";

const COLOURS = ["#3cdc50", "#ff3cc8", "#ffe119", "#5aa0ff", "#ff7d14", "#32e6f0", "#ff5a6e", "#be8cff"];
const MOST_CAPTIONS = 30;
export const known = { queries: [], finds: null, example: null, removed: null, onChange() {} };
const thumbnails = new Map(), opened = new Set();
const colourOf = (name) => COLOURS[Math.max(0, known.queries.findIndex((q) => q.name === name)) % COLOURS.length];

export function findMarks() {
  const finds = known.finds ?? [];
  return finds.toReversed().flatMap(({ query, confidence, corners, xyxy }) => [
    outline(corners, colourOf(query)),
    ...(finds.length > MOST_CAPTIONS ? [] : [caption(`${query} ${confidence.toFixed(2)}`, xyxy, colourOf(query))]),
  ]);
}

// With null, nothing has been searched, and so nothing is said to be found.
export function setFinds(finds) {
  known.finds = finds;
  for (const cell of document.querySelectorAll("#queries .found"))
    cell.textContent = finds ? `${finds.filter((find) => find.query === cell.queryName).length} found` : "";
}

export async function loadQueries() {
  const queries = await ask("GET", "queries");
  if (JSON.stringify(queries) === JSON.stringify(known.queries)) return;
  known.queries = queries;
  drawQueries();
  await known.onChange();
}

function drawQueries() {
  const rows = known.queries.map(queryRow), { removed } = known;
  if (removed) {
    const undo = element("button", { id: "restore", onclick: restore }, "Undo");
    const row = element("li", { className: "line soft" }, element("span", { className: "name" }, `Removed ${removed.name}`), undo);
    rows.splice(removed.place, 0, row);
  }
  byId("queries").replaceChildren(...rows);
  setFinds(known.finds);
}

function queryRow(query, place) {
  const { name } = query, picture = element(query.examples ? "img" : "span", { className: "swatch", alt: "" });
  picture.style.borderColor = colourOf(name);
  if (query.examples) thumbnailOf(query).then((address) => (picture.src = address), () => {});
  const once = (act) => (event) => event.detail < 2 && act(); // a double click is one click
  const line = element(
    "div", { className: "line" }, picture, element("span", { className: "name" }, name),
    element("span", { className: "found", queryName: name }),
    element("button", { title: "Download the saved query", onclick: once(() => saveQuery(query)) }, "Save"),
    element("button", { title: "Remove", ariaLabel: "Remove", onclick: once(() => forget(name, place)) }, "✕"),
  );
  return element("li", {}, line, settingsOf(query));
}

function thumbnailOf({ name, version }) {
  const fetched = async () => URL.createObjectURL(await (await callQuery("GET", name, { thumbnail: true })).blob());
  if (!thumbnails.has(version)) thumbnails.set(version, fetched());
  return thumbnails.get(version);
}

function settingsOf(query) {
  const { name } = query;
  async function change(key, value) {
    try {
      warn((await (await callQuery("PATCH", name, {}, asJson({ [key]: value }))).json()).warnings);
    } catch (error) {
      drawQueries();
      throw error;
    }
    await loadQueries();
  }
  const number = (key, limits) => element("input", {
    type: "number", name: key, value: query[key] ?? "", ...limits,
    onchange: ({ target }) => change(key, target.value === "" ? null : +target.value),
  });
  const choice = (key, values) => element(
    "select", { name: key, onchange: ({ target }) => change(key, target.value) },
    ...values.map((value) => element("option", { selected: value === query[key] }, value)),
  );
  const fields = {
    "Own threshold": number("conf", { min: 0, max: 1, step: "any", placeholder: "the slider's" }),
    "Match": choice("match", ["appearance", "kind", "instance"]),
    "Rotation, degrees": number("rotation", { min: 0, max: 180, step: "any" }),
    "Even turns": number("turns", { min: 1, max: 24 }),
    "Colour": choice("colour", ["similar", "same", "any"]),
    "Mirrored too": element("input", {
      type: "checkbox", checked: query.mirror, onchange: ({ target }) => change("mirror", target.checked),
    }),
  };
  const facts = [
    query.examples && plural(query.examples, "example"),
    ...query.words.map((words) => `“${words}”`),
    query.unlike && `${query.unlike} unlike`,
    query.conf !== null && `own threshold ${query.conf}`,
    query.most_like.length && `most like: ${query.most_like[0].join(", ")}`,
  ];
  return element(
    "details", { open: opened.has(name), ontoggle: ({ target }) => opened[target.open ? "add" : "delete"](name) },
    element("summary", {}, facts.filter(Boolean).join(" · ")),
    ...Object.entries(fields).map(([label, field]) => element("label", {}, label, field)),
  );
}

async function saveQuery({ name, conf }) {
  const response = await callQuery("GET", name, { conf: conf ?? byId("threshold").value });
  download(`${name}.jnnq`, await response.blob());
}

async function forget(name, place) {
  const saved = await (await callQuery("GET", name)).blob();
  await callQuery("DELETE", name);
  known.removed = { name, saved, place };
  await loadQueries();
}

async function restore({ detail }) {
  if (detail > 1) return;
  const { name, saved } = known.removed;
  await callQuery("PUT", name, { add: true }, { body: saved });
  known.removed = null;
  await loadQueries();
}

function offer(example, preview) {
  known.example = example;
  byId("preview").hidden = !preview;
  if (preview) byId("preview").src = URL.createObjectURL(preview);
  if (byId("match").value === "words") byId("match").value = "";
  byId("name").focus();
  byId("name").select();
  byId("adding").scrollIntoView({ block: "nearest" });
}

// The server cuts the box out of the picture that was searched.
export async function chooseBox(body, drag) {
  const box = boxOf(drag);
  if (box[2] > box[0] && box[3] > box[1]) offer({ body, box }, await shownBlob(box));
}

export async function chooseFile(file) {
  byId("name").value = file.name.replace(/\.[^.]*$/, "");
  if (file.name.endsWith(".jnnq")) return offer({ body: file }, null);
  const bitmap = await bitmapOf(file), canvas = element("canvas", { width: bitmap.width, height: bitmap.height });
  canvas.getContext("2d").drawImage(bitmap, 0, 0);
  offer({ body: file }, await new Promise((done) => canvas.toBlob(done)));
}

byId("adding").onsubmit = async (event) => {
  event.preventDefault();
  const name = byId("name").value.trim(), match = byId("match").value, described = match === "words";
  if (!name) return tell("Give it a name that is more than spaces.", true);
  if (!described && !known.example) return tell("First drag a box around a thing, or choose an example.", true);
  const { body, box } = described ? {} : known.example;
  const settings = {
    add: true,
    ...(box && { box }),
    ...(described ? { words: name } : match && { match }),
    ...(byId("turned").checked && ["", "instance"].includes(match) && { rotation: 180 }),
  };
  byId("add").disabled = true;
  try {
    const { warnings } = await (await callQuery("PUT", name, settings, { body })).json();
    [known.example, byId("preview").hidden, byId("name").value] = [null, true, ""];
    await loadQueries();
    if (warnings.length) warn(warnings);
  } finally {
    byId("add").disabled = false;
  }
};
