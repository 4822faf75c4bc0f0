// The fields for one query's settings. They are made once, and a field that the user has edited
// is left alone until that very edit is saved.

import { element } from "../../_support/dom.js";
import { complain, messageLine, say } from "./messages.js";
import { patchQuery, queryChanges, queryNamed } from "./queries.js";

const SETTINGS = [
  {
    key: "conf",
    label: "Own threshold",
    input: { type: "number", min: 0, max: 1, step: "any", placeholder: "the slider's" },
  },
  { key: "match", label: "Match", choices: ["appearance", "kind", "instance"] },
  {
    key: "rotation",
    label: "Rotation, degrees",
    input: { type: "number", min: 0, max: 180, step: "any", required: true },
  },
  { key: "turns", label: "Even turns", input: { type: "number", min: 1, max: 24, required: true } },
  { key: "colour", label: "Colour", choices: ["similar", "same", "any"] },
  { key: "mirror", label: "Mirrored too", input: { type: "checkbox" } },
];

export function settingFields(name) {
  return SETTINGS.map((setting) => new SettingField(name, setting));
}

class SettingField {
  #name;
  #setting;
  #field;
  #line = messageLine();
  #edits = 0;
  #savedEdits = 0;

  constructor(name, setting) {
    const { key, label, input, choices } = setting;
    this.#name = name;
    this.#setting = setting;
    this.#field = choices
      ? element("select", { name: key }, ...choices.map((choice) => element("option", {}, choice)))
      : element("input", { name: key, ...input });
    this.#field.oninput = () => this.#edits++;
    this.#field.onchange = () => this.#save();
    this.element = element("div", {}, element("label", {}, label, this.#field), this.#line);
  }

  show(query) {
    const value = query[this.#setting.key];
    if (this.#edits !== this.#savedEdits || this.#value() === value) return;
    if (this.#field.type === "checkbox") this.#field.checked = value;
    else this.#field.value = value ?? "";
  }

  #value() {
    const { type, checked, value } = this.#field;
    if (type === "checkbox") return checked;
    if (type === "number") return value === "" ? null : Number(value);
    return value;
  }

  async #save() {
    if (!this.#field.validity.valid) {
      complain(this.#line, `Not saved. ${this.#field.validationMessage}`);
      return;
    }
    const edits = this.#edits;
    const value = this.#value();
    say(this.#line);
    try {
      await queryChanges.run(() => this.#send(value));
      say(this.#line);
    } catch (error) {
      // What was typed stays to be put right. A choice goes back to the one that is in force.
      const isTyped = this.#field.type === "number";
      const retry = isTyped && !error.isRefusal ? () => this.#save() : null;
      complain(this.#line, `Not saved. ${error.message}`, retry);
      if (isTyped) return;
    }
    this.#savedEdits = edits;
    const query = queryNamed(this.#name);
    if (query) this.show(query);
  }

  async #send(value) {
    const { key, label } = this.#setting;
    const query = queryNamed(this.#name);
    if (!query || query[key] === value) return;
    const what = `Changed “${this.#name}”: ${label.toLowerCase()}`;
    await patchQuery(query, what, { [key]: value });
  }
}
