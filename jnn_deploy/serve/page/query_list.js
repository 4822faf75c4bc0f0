// The list of queries. A row is updated in place, so that it keeps its focus and what was typed.

import { byId, download, element, plural } from "../../_support/dom.js";
import { complain, messageLine, say, showWarnings } from "./messages.js";
import { colourOf, queries, queryChanges, queryNamed, removeQuery, savedQuery } from "./queries.js";
import { exampleChips, examplePicture } from "./query_examples.js";
import { settingFields } from "./query_settings.js";

const queryRows = new Map(); // by name

export function drawQueries() {
  for (const [name, row] of queryRows) {
    if (queryNamed(name)) continue;
    row.element.remove();
    queryRows.delete(name);
  }
  for (const query of queries.all) {
    if (!queryRows.has(query.name)) {
      queryRows.set(query.name, new QueryRow(query.name));
      byId("queries").append(queryRows.get(query.name).element);
    }
    queryRows.get(query.name).show(query);
  }
}

// With null, nothing has been searched, and so nothing is said to be found.
export function showFoundCounts(detections) {
  for (const [name, row] of queryRows) {
    row.showFound(detections?.filter((detection) => detection.query === name).length);
  }
}

class QueryRow {
  #name;
  #fields;
  #version = null;
  #swatch = element("span", { className: "swatch" });
  #found = element("span", { className: "found" });
  #line = messageLine();
  #warnings = element("p", { className: "warning" });
  #summary = element("summary");
  #examples = element("div", { className: "bar examples" });

  constructor(name) {
    this.#name = name;
    this.#fields = settingFields(name);
    this.#swatch.style.borderColor = colourOf(name);
    const save = element("button", { title: "Download the saved query" }, "Save");
    save.onclick = () => this.#inTurn(() => this.#download());
    const remove = element("button", { title: "Remove", ariaLabel: "Remove" }, "✕");
    remove.onclick = () => this.#inTurn(() => this.#remove());
    const title = element("span", { className: "name" }, name);
    const fields = this.#fields.map((field) => field.element);
    this.element = element(
      "li",
      {},
      element("div", { className: "line" }, this.#swatch, title, this.#found, save, remove),
      this.#line,
      this.#warnings,
      element("details", {}, this.#summary, this.#examples, ...fields),
    );
  }

  show(query) {
    showWarnings(this.#warnings, query.warnings);
    this.#summary.textContent = summaryOf(query);
    for (const field of this.#fields) field.show(query);
    if (query.version === this.#version) return;
    this.#version = query.version;
    this.#swatch.replaceChildren(query.examples ? examplePicture(query, { picture: 0 }) : "");
    this.#examples.replaceChildren(...exampleChips(query, (work) => this.#inTurn(work)));
  }

  showFound(count) {
    this.#found.textContent = count === undefined ? "" : `${count} found`;
  }

  // Save waits its turn too, so that the file has a setting that was typed just before.
  async #inTurn(work) {
    say(this.#line);
    this.element.ariaBusy = true;
    try {
      await queryChanges.run(work);
    } catch (error) {
      complain(this.#line, error);
    }
    this.element.ariaBusy = false;
  }

  async #download() {
    download(`${this.#name}.jnnq`, await savedQuery(this.#name));
  }

  async #remove() {
    const query = queryNamed(this.#name);
    if (query) await removeQuery(query);
  }
}

function summaryOf(query) {
  const facts = [
    query.examples && plural(query.examples, "example"),
    ...query.words.map((words) => `“${words}”`),
    query.unlike && `${query.unlike} unlike`,
    query.match !== "appearance" && `by ${query.match}`,
    query.conf !== null && `own threshold ${query.conf}`,
    query.most_like.length && `most like: ${query.most_like[0].join(", ")}`,
  ];
  return facts.filter(Boolean).join(" · ");
}
