// The form that makes a query from a box, a file or words.

import { ask, byId } from "../../_support/dom.js";
import { CHANGED_MEANWHILE } from "./api.js";
import { clearFormErrors, complainOfForm, saveDraft } from "./drafts.js";
import { previewOf, stillFrame } from "./frames.js";
import { mayChangeForGood, putQuery, queryChanges, queryNamed } from "./queries.js";
import { Latest } from "./replies.js";

const EXAMPLE_PREVIEW_SIDE = 240;

const readingExample = new Latest();
// It has a `body()`. One from a box also has its `box`, and one from a file its `file`.
// While that file is being read, it has nothing else.
let chosenExample = null;
let suggestedName = ""; // from a file's name: unlike one that was typed, it goes with its file

// The server cuts the box out of the picture, so that a model can see the object's surroundings.
export function chooseExampleBox(box, frame) {
  offerExample({ body: frame.body, box, preview: previewOf(frame, box) });
}

export function chooseExampleFile(file) {
  const example = { body: () => file, file };
  if (/\.jnnq$/i.test(file.name)) {
    offerExample(example);
    return;
  }
  // The example before it must not be sent in its place, whether or not this one can be read.
  setExample({ file });
  clearFormErrors(byId("adding-messages"));
  readingExample.run({
    load: (signal) => stillFrame(file, signal, EXAMPLE_PREVIEW_SIDE),
    show: (frame) => offerExample({ ...example, preview: previewOf(frame) }),
    fail(error) {
      setExample(null);
      complainOfForm(byId("adding-messages"), `${file.name} cannot be used. ${error.message}`);
    },
  });
}

function offerExample(example) {
  if (byId("match").value === "words") byId("match").value = "";
  setExample(example);
  clearFormErrors(byId("adding-messages"));
  if (example.file && !byId("name").value) {
    suggestedName = example.file.name.replace(/\.[^.]*$/, "").slice(0, byId("name").maxLength);
    byId("name").value = suggestedName;
    byId("name").select();
  }
  byId("name").focus({ preventScroll: true });
  byId("adding").scrollIntoView({ block: "nearest" });
}

function setExample(example) {
  readingExample.cancel();
  chosenExample = example;
  if (byId("name").value === suggestedName) byId("name").value = "";
  suggestedName = "";
  byId("preview").hidden = !example?.preview;
  if (example?.preview) byId("preview").src = example.preview;
  byId("example-text").textContent = exampleText(example);
  byId("discard").hidden = !example;
  showMatchFields();
}

function exampleText(example) {
  if (!example) return "Drag a box around an object, or choose an example";
  if (!example.file) return "";
  return example.body ? example.file.name : `Opening ${example.file.name}…`;
}

function showMatchFields() {
  const match = byId("match").value;
  byId("example-bar").hidden = match === "words";
  byId("turned-label").hidden = !["", "instance"].includes(match);
}

function submitQuery(event) {
  event.preventDefault();
  const lines = byId("adding-messages");
  const name = byId("name").value.trim().normalize();
  const match = byId("match").value;
  const isWords = match === "words";
  if (!isWords && !chosenExample?.body) {
    complainOfForm(lines, "First drag a box around an object, or choose an example.");
    return;
  }
  if (!name) {
    complainOfForm(lines, "Give it a name.");
    return;
  }
  const example = isWords ? null : chosenExample;
  const parameters = isWords ? { words: name } : exampleParameters(example, match);
  const suggested = suggestedName;
  byId("name").value = "";
  if (example) setExample(null);
  clearFormErrors(lines);
  saveDraft(lines, {
    name,
    save: () => queryChanges.run(() => addQuery(name, example, parameters)),
    putBack() {
      const isInUse = byId("name").value || (example && chosenExample);
      if (isInUse || byId("match").value !== match) return false;
      if (example) setExample(example);
      byId("name").value = name;
      suggestedName = suggested;
      return true;
    },
  });
}

function exampleParameters({ box }, match) {
  const parameters = {};
  if (box) parameters.box = box;
  if (match) parameters.match = match;
  if (byId("turned").checked && !byId("turned-label").hidden) parameters.rotation = 180;
  return parameters;
}

// Gives false if the user cancels.
async function addQuery(name, example, parameters) {
  const body = await example?.body();
  const before = queryNamed(name);
  let answer = null;
  if (before) {
    answer = await ask(nameTakenQuestion(before, parameters), "Add to it", "Replace it");
    if (!answer || !await mayChangeForGood(before)) return false;
  }
  const request = { parameters: { ...parameters, add: answer === "Add to it" }, body };
  const verb = { "Add to it": "Added to", "Replace it": "Replaced" }[answer] ?? "Made";
  try {
    await putQuery(name, before, `${verb} “${name}”`, request);
  } catch (error) {
    // Another client was quicker, and the user must be asked about what it has stored.
    const hasChanged = queryNamed(name)?.version !== before?.version;
    if (error.status !== CHANGED_MEANWHILE || !hasChanged) throw error;
    return addQuery(name, example, parameters);
  }
  return true;
}

function nameTakenQuestion(query, { words, match }) {
  const question = `There is already a query named “${query.name}”.`;
  const newMatch = words ? "kind" : match;
  if (query.match !== "appearance" || !newMatch) return question;
  return `${question} If you add to it, it will match by ${newMatch} and no longer by ` +
    "appearance, so it may miss what it finds now.";
}

byId("adding").onsubmit = submitQuery;
byId("match").onchange = showMatchFields;
byId("discard").onclick = () => {
  setExample(null);
  clearFormErrors(byId("adding-messages"));
};
setExample(null);
