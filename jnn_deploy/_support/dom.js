// What the two pages share. Users' text only ever becomes text nodes.

export const byId = (id) => document.getElementById(id);
export const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function download(name, blob) {
  element("a", { href: URL.createObjectURL(blob), download: name }).click();
}

export function clock(seconds) {
  const tenths = Math.round(seconds * 10), pad = (n) => String(n).padStart(2, "0");
  const [hours, minutes] = [Math.floor(tenths / 36000), Math.floor(tenths / 600) % 60];
  const rest = `${pad(Math.floor(tenths / 10) % 60)}.${tenths % 10}`;
  return hours ? `${hours}:${pad(minutes)}:${rest}` : `${minutes}:${rest}`;
}

export function fillTable(table, header, rows) {
  const cell = (tag) => (x) => element(tag, { className: x === 0 ? "zero" : "" }, x);
  const body = rows.map((row) => element("tr", {}, ...row.map(cell("td"))));
  const head = element("thead", {}, element("tr", {}, ...header.map(cell("th"))));
  table.replaceChildren(head, element("tbody", {}, ...body));
  return body;
}
