// What the two pages share. Users' text only ever becomes text nodes.

export const byId = (id) => document.getElementById(id);
export const clamp = (value, least, most) => Math.max(least, Math.min(value, most));

export function plural(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function svgElement(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

export function download(name, blob) {
  element("a", { href: URL.createObjectURL(blob), download: name }).click();
}

// As 1:02:03.4, or 2:03.4 within the first hour.
export function clock(seconds) {
  const twoDigits = (number) => String(number).padStart(2, "0");
  const tenths = Math.round(seconds * 10);
  const hours = Math.floor(tenths / 36000);
  const minutes = Math.floor(tenths / 600) % 60;
  const rest = `${twoDigits(Math.floor(tenths / 10) % 60)}.${tenths % 10}`;
  return hours ? `${hours}:${twoDigits(minutes)}:${rest}` : `${minutes}:${rest}`;
}

// Returns the rows of its body.
export function fillTable(table, header, rows) {
  const cell = (tag) => (x) => element(tag, { className: x === 0 ? "zero" : "" }, x);
  const body = rows.map((row) => element("tr", {}, ...row.map(cell("td"))));
  const head = element("thead", {}, element("tr", {}, ...header.map(cell("th"))));
  table.replaceChildren(head, element("tbody", {}, ...body));
  return body;
}

// Asks before a step that would lose work. Gives the chosen answer, or null for Cancel and Escape.
// Cancel has the focus, so that a stray Enter loses nothing.
export function ask(question, ...answers) {
  const buttons = answers.map((answer) => element("button", { value: answer }, answer));
  const cancel = element("button", { value: "", autofocus: true }, "Cancel");
  const form = element("form", { method: "dialog" }, ...buttons, cancel);
  const dialog = element("dialog", { className: "question" }, element("p", {}, question), form);
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue || null);
    };
  });
}
