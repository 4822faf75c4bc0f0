// Drawing, listing and removing a camera's lines and zones. Totals that were cleared cannot be
// counted again, so replacing or removing a region is asked about and has no Undo.

import { ask, byId, element } from "../../_support/dom.js";
import { chooseExampleBox } from "./adding.js";
import { CHANGED_MEANWHILE } from "./api.js";
import { clearFormErrors, complainOfForm, saveDraft } from "./drafts.js";
import { dot, DRAWING_COLOUR, openLine } from "./marks.js";
import { complain, messageLine, say } from "./messages.js";
import { regionShape, regionsOf, totalsInWords } from "./region_marks.js";
import { InOrder } from "./replies.js";
import { changeRegion, chosenSource, sourceNamed } from "./sources.js";
import { drawMarks } from "./stage.js";

const CORNER_RADIUS = 4; // px on the screen
const regionChanges = new InOrder();
const cornersBySource = new Map(); // of the zone that is being drawn on each
const unsavedRegions = new Set();
const regionRows = new Map(); // by source and name

const cornersOn = (sourceName) => cornersBySource.get(sourceName) ?? [];

export function cameraTool() {
  const tools = {
    query: { boxed: chooseExampleBox },
    line: { lined: drawLine },
    zone: { clicked: (point, { source }) => setCorners(source, [...cornersOn(source), point]) },
  };
  return tools[byId("tool").value];
}

// What has been drawn on that source and is not saved yet.
export function unsavedRegionMarks(sourceName, view) {
  const unsaved = [...unsavedRegions].filter((draft) => draft.sourceName === sourceName);
  const marks = unsaved.map(({ points }) => regionShape(points, view, DRAWING_COLOUR));
  const corners = cornersOn(sourceName);
  if (byId("tool").value !== "zone" || !corners.length) return marks;
  const dots = corners.map((corner) => dot(corner, CORNER_RADIUS * view.unit, DRAWING_COLOUR));
  return [...marks, openLine(corners, DRAWING_COLOUR), ...dots];
}

// Rows are updated in place, since totals change under the user's finger.
export function drawRegionList() {
  const source = chosenSource();
  const rows = (source ? regionsOf(source) : []).map((region) => {
    const key = JSON.stringify([source.name, region.name, region.isFixed]);
    if (!regionRows.has(key)) regionRows.set(key, regionRow(source.name, region));
    const row = regionRows.get(key);
    row.querySelector(".totals").textContent = totalsInWords(region);
    return row;
  });
  const shown = byId("places").children;
  if (rows.length !== shown.length || rows.some((row, n) => row !== shown[n])) {
    byId("places").replaceChildren(...rows);
  }
  byId("corner-undo").disabled = !cornersOn(source?.name).length;
}

function regionRow(sourceName, { name, isFixed }) {
  const line = messageLine();
  const remove = element("button", { ariaLabel: "Remove", disabled: isFixed }, "✕");
  remove.title = isFixed ? "It was given when the server started" : "Remove";
  remove.onclick = () => removeRegion(sourceName, name, line);
  const title = element("span", { className: "name" }, name);
  const totals = element("span", { className: "totals" });
  return element("li", {}, element("div", { className: "line" }, title, totals, remove), line);
}

function regionNamed(sourceName, name) {
  return regionsOf(sourceNamed(sourceName)).find((region) => region.name === name);
}

async function removeRegion(sourceName, name, line) {
  const region = regionNamed(sourceName, name);
  const totals = totalsInWords(region);
  const question = `Remove the ${region.kind} “${name}” and its totals (${totals})?`;
  if (!await ask(question, "Remove")) return;
  say(line);
  try {
    const removal = { name, [region.kind]: null };
    await regionChanges.run(() => changeRegion(sourceName, removal, { mayReplace: true }));
  } catch (error) {
    complain(line, error);
  }
}

function setCorners(sourceName, corners) {
  cornersBySource.set(sourceName, corners);
  drawRegionList();
  drawMarks();
}

function drawLine(points, { source }) {
  saveRegion({ sourceName: source, kind: "line", points, region: points });
}

function finishZone() {
  const sourceName = chosenSource().name;
  const points = cornersOn(sourceName);
  if (points.length < 3) {
    complainOfForm(byId("region-messages"), "Click at least three corners.");
    return;
  }
  if (!byId("dwell").validity.valid) {
    complainOfForm(byId("region-messages"), "The dwell time is a number of seconds, or empty.");
    return;
  }
  const dwell = Number(byId("dwell").value) || null;
  setCorners(sourceName, []);
  saveRegion({ sourceName, kind: "zone", points, region: { points, dwell } });
}

function saveRegion(draft) {
  const { sourceName, kind, points } = draft;
  const typedName = byId("place-name").value.trim().normalize();
  byId("place-name").value = "";
  clearFormErrors(byId("region-messages"));
  saveDraft(byId("region-messages"), {
    name: typedName || kind,
    async save() {
      unsavedRegions.add(draft);
      drawMarks();
      try {
        return await regionChanges.run(() => putRegion(draft, typedName));
      } finally {
        unsavedRegions.delete(draft);
        drawMarks();
      }
    },
    putBack(error) {
      // The form holds no line, so one that may yet be saved must wait with its name.
      if (kind === "line" && error && !error.isRefusal) return false;
      const hasNewCorners = kind === "zone" && cornersOn(sourceName).length > 0;
      if (byId("place-name").value || hasNewCorners) return false;
      byId("place-name").value = typedName;
      if (kind === "zone") setCorners(sourceName, points);
      return true;
    },
  });
}

// Gives false if the user cancels.
async function putRegion(draft, typedName) {
  const { sourceName, kind, region } = draft;
  const name = typedName || freeRegionName(sourceName, kind);
  const before = regionNamed(sourceName, name);
  if (before && !before.isFixed) {
    const question = `There is already a ${before.kind} named “${name}” ` +
      `(${totalsInWords(before)}). If you replace it, the totals start at 0.`;
    if (!await ask(question, "Replace it")) return false;
  }
  try {
    await changeRegion(sourceName, { name, [kind]: region }, { mayReplace: Boolean(before) });
  } catch (error) {
    // Another client was quicker, and the user must be asked about what it has drawn.
    const isTaken = error.status === CHANGED_MEANWHILE && regionNamed(sourceName, name);
    if (isTaken) return putRegion(draft, typedName);
    throw error;
  }
  return true;
}

function freeRegionName(sourceName, kind) {
  let number = 1;
  while (regionNamed(sourceName, `${kind} ${number}`)) number++;
  return `${kind} ${number}`;
}

function showToolFields() {
  const tool = byId("tool").value;
  byId("place-form").hidden = tool === "query";
  for (const id of ["dwell", "corner-undo", "close-zone"]) byId(id).hidden = tool !== "zone";
  drawMarks();
}

byId("tool").onchange = showToolFields;
byId("close-zone").onclick = finishZone;
byId("corner-undo").onclick = () => {
  const { name } = chosenSource();
  setCorners(name, cornersOn(name).slice(0, -1));
};
showToolFields();
