// A query's finds as cards, the viewer, and what a person does to them.

import { byId, clock, element } from "../../_support/dom.js";
import { columns, data, jpeg, percent, session, shortName, view } from "./state.js";
import { WRONG } from "./totals.js";

const PAGE_SIZE = 240;
const BUTTONS = [["right", "✓", "Confirm"], ["wrong", "✕", "Wrong"], ["move", "→", "Give to another query"]];
const sourceOf = (find) => data.sources[columns.findSource[find]];
const [firstRows, lastRows] = [new Map(), new Map()];
columns.boxFind.forEach((find, box) => {
  if (!firstRows.has(find)) firstRows.set(find, columns.boxFrame[box]);
  lastRows.set(find, columns.boxFrame[box]);
});
const spanOf = (find) => [columns.start[firstRows.get(find)], columns.end[lastRows.get(find)]];

function whenOf(find) {
  const [x1, y1] = columns.findBox.subarray(4 * find);
  return sourceOf(find).still ? `at ${Math.round(x1)}, ${Math.round(y1)}` : spanOf(find).map(clock).join("–");
}

function verdictOf(find) {
  const owner = session.verdicts.get(find), own = columns.findQuery[find];
  if (owner === undefined) return ["", ""];
  if (owner === WRONG) return ["wrong", "wrong"];
  if (owner === own) return ["right", "confirmed"];
  return ["moved", owner === view.query ? `from ${data.names[own]}` : `to ${data.names[owner]}`];
}

function card(find) {
  const place = `${whenOf(find)} in ${sourceOf(find).label}`;
  const crop = data.crops[find]
    ? element("img", { className: "crop", src: jpeg(data.crops[find]), alt: place })
    : element("div", { className: "crop" }, "no picture");
  const button = ([act, text, title]) => {
    const made = element("button", { title, ariaLabel: title, tabIndex: -1 }, text);
    made.dataset.act = act;
    return made;
  };
  const score = element("span", {}, element("b", {}, columns.findScore[find].toFixed(2)));
  const made = element(
    "div", { tabIndex: 0, title: place }, crop,
    element("p", {}, score, ...BUTTONS.map(button)),
    element("p", { className: "soft" }, element("span", { className: "tail" }, element("bdi", {}, shortName(sourceOf(find))))),
    element("p", { className: "soft" }, element("span", {}, whenOf(find))),
    element("em"),
  );
  made.dataset.find = find;
  return made;
}

export function drawFinds() {
  const cards = byId("finds");
  cards.append(...view.finds.slice(cards.children.length, view.shown).map(card));
  for (const made of cards.children) {
    const find = +made.dataset.find, [verdict, note] = verdictOf(find);
    const counts = view.totals.counted[find] && session.queryOf(find) === view.query;
    made.className = `find ${verdict} ${counts ? "" : "out"}`;
    made.lastChild.textContent = note;
  }
  byId("more").hidden = view.shown >= view.finds.length;
}

export function choose(query) {
  view.query = byId("query").selectedIndex = query;
  view.finds = [...columns.findQuery.keys()]
    .filter((find) => columns.findQuery[find] === query || session.verdicts.get(find) === query)
    .sort((a, b) => columns.findScore[b] - columns.findScore[a]);
  view.shown = PAGE_SIZE;
  const lowest = Math.min(data.floors[query], data.thresholds[query]);
  Object.assign(byId("threshold"), { min: data.steps.indexOf(lowest), max: data.steps.length - 1 });
  byId("own-picture").hidden = !data.examples[query];
  if (data.examples[query]) byId("own-picture").src = jpeg(data.examples[query]);
  byId("finds").replaceChildren();
  view.refresh();
}

export function setThreshold(value, gesture) {
  session.change({ thresholds: [[view.query, value]] }, gesture);
  view.refresh();
}

export function openNearest(source, query, time) {
  choose(query);
  const away = (find) => Math.max(spanOf(find)[0] - time, time - spanOf(find)[1]);
  const [nearest] = view.finds.filter((find) => columns.findSource[find] === source.number).sort((a, b) => away(a) - away(b));
  if (nearest !== undefined) openViewer(nearest);
}

export function openViewer(find) {
  view.opened = find;
  const picture = data.pictures[columns.findFrame[find]];
  byId("frame").hidden = !picture;
  if (picture) byId("frame").firstChild.src = jpeg(picture);
  const [x1, y1, x2, y2] = columns.findBox.subarray(4 * find, 4 * find + 4);
  const [width, height] = columns.findSize.subarray(2 * find, 2 * find + 2);
  Object.assign(byId("outline").style, {
    left: percent(x1 / width), top: percent(y1 / height),
    width: percent((x2 - x1) / width), height: percent((y2 - y1) / height),
  });
  const name = data.names[columns.findQuery[find]];
  const [verdict, note] = verdictOf(find);
  byId("caption").textContent = `${name}, ${columns.findScore[find].toFixed(2)}: ${whenOf(find)} in ${sourceOf(find).label}`;
  Object.assign(byId("verdict"), { textContent: note, className: verdict });
  byId("give").selectedIndex = 0;
  if (!byId("viewer").open) byId("viewer").showModal();
}

export function act(what, find) {
  if (what === "open" || what === "move") {
    openViewer(find);
    if (what === "move") byId("give").focus();
  } else if (what === "threshold") {
    const below = data.steps.findLast((step) => step <= columns.findScore[find]);
    setThreshold(Math.max(below, data.floors[view.query]), null);
  } else judge(find, { wrong: WRONG, right: view.query, clear: undefined }[what]);
}

export function judge(find, owner) {
  session.judge(find, owner);
  byId("viewer").close();
  view.refresh();
}

export function showMore() {
  view.shown += PAGE_SIZE;
  drawFinds();
}

export function moveFocus(made, key) {
  const cards = byId("finds").children;
  const across = getComputedStyle(byId("finds")).gridTemplateColumns.split(" ").length;
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -across, ArrowDown: across }[key];
  const target = made ? [...cards].indexOf(made) + step : 0;
  if (target >= cards.length) showMore();
  cards[Math.max(0, Math.min(target, cards.length - 1))]?.focus();
}
