// The cards of the query under review, and what a person does to them.

import { byId, element, svgElement } from "../../_support/dom.js";
import { columns, data, jpeg, shortName, sourceOf, WRONG } from "./results.js";
import { cornerInWords, positionOf, session, verdictOf, view } from "./state.js";
import { openBox, openPicture } from "./viewer.js";

const PAGE_SIZE = 240; // cards that are added at a time
const CARD_BUTTONS = [
  { action: "right", text: "✓", title: "Confirm" },
  { action: "wrong", text: "✕", title: "Wrong" },
  { action: "move", text: "→", title: "Give to another query" },
];
const grid = {
  cards: [], // the best first
  shown: 0, // how many of them have a tile
};

export const cardOfTile = (tile) => Number(tile.dataset.find);

function makeButton({ action, text, title }) {
  const button = element("button", { title, ariaLabel: title, tabIndex: -1 }, text);
  button.dataset.act = action;
  return button;
}

function makeTile({ crop, heading, buttons, source, position }) {
  const name = element("span", { className: "tail" }, element("bdi", {}, shortName(source)));
  return element(
    "div",
    { tabIndex: 0, title: `${position} in ${source.label}` },
    crop ?? element("div", { className: "crop" }, "no picture"),
    element("p", {}, element("span", {}, element("b", {}, heading)), ...buttons),
    element("p", { className: "soft" }, name),
    element("p", { className: "soft" }, element("span", {}, position)),
    element("em"), // for its verdict
  );
}

function cardTile(card) {
  const picture = data.crops[card];
  const tile = makeTile({
    crop: picture && element("img", { className: "crop", src: jpeg(picture), alt: "" }),
    heading: columns.cardScore[card].toFixed(2),
    buttons: CARD_BUTTONS.map(makeButton),
    source: sourceOf(card),
    position: positionOf(card),
  });
  tile.dataset.find = card;
  return tile;
}

// Cut from the whole picture, since it was not known when the page was made.
function addedCrop({ source, xyxy: [left, top, right, bottom] }) {
  const picture = data.pictures[source.rows[0]];
  if (!picture) return null;
  const [width, height] = source.size;
  const image = svgElement("image", { href: jpeg(picture), width, height });
  const viewBox = `${left} ${top} ${right - left} ${bottom - top}`;
  return svgElement("svg", { class: "crop", viewBox }, image);
}

function addedTile(object) {
  const remove = element("button", { title: "Remove", ariaLabel: "Remove" }, "✕");
  remove.onclick = (event) => {
    event.stopPropagation();
    session.setAdded(object, undefined);
    view.refresh();
  };
  const tile = makeTile({
    crop: addedCrop(object),
    heading: "added",
    buttons: [remove],
    source: object.source,
    position: cornerInWords(object.xyxy),
  });
  const counts = view.totals.added.includes(object);
  tile.className = `tile right ${counts ? "" : "out"}`;
  tile.lastChild.textContent = counts ? "" : "counted once: it has a box";
  tile.onclick = () => openPicture(object.source, object.xyxy);
  return tile;
}

// Adds the tiles that are missing, and brings all up to date.
export function drawCards() {
  const listed = new Set(grid.cards);
  for (const [card, owner] of session.verdicts) {
    if (owner === view.query && !listed.has(card)) grid.cards.push(card);
  }
  const tiles = byId("finds");
  tiles.append(...grid.cards.slice(tiles.children.length, grid.shown).map(cardTile));
  for (const tile of tiles.children) {
    const card = cardOfTile(tile);
    const verdict = verdictOf(card);
    const counts = view.totals.queryOfCard[card] === view.query;
    tile.className = `tile find ${verdict.className} ${counts ? "" : "out"}`;
    tile.lastChild.textContent = verdict.text;
  }
  byId("more").hidden = grid.shown >= grid.cards.length;
  const added = [...session.added.values()].filter(({ query }) => query === view.query);
  byId("added").replaceChildren(...added.map(addedTile));
}

// Review this query: its own cards, and those that were given to it.
export function choose(query) {
  view.query = query;
  grid.cards = [...columns.cardQuery.keys()]
    .filter((card) => columns.cardQuery[card] === query || session.verdicts.get(card) === query)
    .sort((a, b) => columns.cardScore[b] - columns.cardScore[a]);
  grid.shown = PAGE_SIZE;
  byId("query").selectedIndex = query;

  const lowest = Math.min(data.floors[query], data.thresholds[query]);
  byId("threshold").min = data.steps.indexOf(lowest);
  byId("threshold").max = data.steps.length - 1;
  const example = data.examples[query];
  byId("own-picture").hidden = !example;
  if (example) byId("own-picture").src = jpeg(example);
  byId("finds").replaceChildren();
  view.refresh();
}

export function setThreshold(value, gesture) {
  session.setThreshold(view.query, value, gesture);
  view.refresh();
}

// What a key or a button does to a card.
export function act(action, card) {
  switch (action) {
    case "open":
      openBox(columns.cardBox[card]);
      break;
    case "move":
      if (!byId("viewer").open) openBox(columns.cardBox[card]);
      byId("give").focus();
      break;
    case "threshold": {
      const justBelow = data.steps.findLast((step) => step <= columns.cardScore[card]);
      setThreshold(Math.max(justBelow, data.floors[view.query]), null);
      break;
    }
    case "wrong":
      judge(card, WRONG);
      break;
    case "right":
      judge(card, confirmedOwner(card));
      break;
    case "clear":
      judge(card, undefined);
      break;
  }
}

// The viewer also shows other queries' boxes. Such a one stays with the query that it has.
function confirmedOwner(card) {
  if (grid.cards.includes(card)) return view.query;
  const owner = session.verdicts.get(card) ?? WRONG;
  return owner === WRONG ? columns.cardQuery[card] : owner;
}

export function judge(card, owner) {
  session.judge(card, owner);
  byId("viewer").close();
  view.refresh();
}

export function showMore() {
  grid.shown += PAGE_SIZE;
  drawCards();
}

// From that tile by an arrow key. With no tile, to the first one.
export function moveFocus(tile, key) {
  const tiles = byId("finds").children;
  const across = getComputedStyle(byId("finds")).gridTemplateColumns.split(" ").length;
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -across, ArrowDown: across }[key];
  const target = tile ? [...tiles].indexOf(tile) + step : 0;
  if (target >= tiles.length) showMore();
  tiles[Math.max(0, Math.min(target, tiles.length - 1))]?.focus();
}
