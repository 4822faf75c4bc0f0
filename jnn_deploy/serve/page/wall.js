// A tile for each camera, if there are several.

import { byId, element, svgElement } from "../../_support/dom.js";
import { callForBlob } from "./api.js";
import { detectionOutlines } from "./detections.js";
import { regionShape, regionsOf } from "./region_marks.js";
import { Latest } from "./replies.js";
import { chosenSource, outageOf, sourceNamed, sourcePath, sources } from "./sources.js";
import { dataUrlOf } from "./thumbnails.js";

const TILE_SIDE = 400; // px of its picture
const WALL_MS = 1000;
const wallTiles = new Map(); // by source
const wallLoading = new Latest();

export function drawWall() {
  const shown = sources.all.length > 1 ? sources.all : [];
  const names = shown.map((source) => source.name);
  if (JSON.stringify(names) !== JSON.stringify([...wallTiles.keys()])) {
    wallTiles.clear();
    names.forEach((name, number) => wallTiles.set(name, wallTile(name, number)));
    byId("wall").replaceChildren(...wallTiles.values());
  }
  for (const source of shown) {
    const tile = wallTiles.get(source.name);
    tile.querySelector(".outage").textContent = outageOf(source) ?? "";
    tile.ariaPressed = source === chosenSource();
  }
}

export function startWall() {
  wallLoading.repeat({
    load: loadTilePictures,
    show: (pictures) => pictures.forEach(showTilePicture),
    fail() {}, // the chosen camera's line tells of it
  }, WALL_MS);
}

export function stopWall() {
  wallLoading.cancel();
}

function wallTile(name, number) {
  const picture = svgElement("svg", { class: "marks" });
  const outage = element("span", { className: "outage" });
  const tile = element("button", {}, picture, outage, name);
  tile.onclick = () => {
    byId("camera").selectedIndex = number;
    byId("camera").dispatchEvent(new Event("change"));
    byId("scene").scrollIntoView({ block: "nearest" });
  };
  return tile;
}

async function loadTilePictures(signal) {
  const pictures = [];
  for (const { name, width } of sources.all) {
    if (!width || !wallTiles.has(name)) continue;
    const path = `${sourcePath(name)}/snapshot?plain=true&side=${TILE_SIDE}`;
    const { blob, headers } = await callForBlob("GET", path, { signal, isLive: true, retries: 0 });
    const detections = JSON.parse(headers.get("Detections"));
    pictures.push({ name, detections, address: await dataUrlOf(blob) });
  }
  return pictures;
}

function showTilePicture({ name, detections, address }) {
  const source = sourceNamed(name);
  if (!source?.width || !wallTiles.has(name)) return;
  const { width, height } = source;
  const view = { width, height, unit: width / TILE_SIDE };
  const picture = wallTiles.get(name).firstChild;
  // The same element is kept, since a new one would be blank until it is decoded.
  const wholeTile = { width: "100%", height: "100%" };
  const image = picture.querySelector("image") ?? svgElement("image", wholeTile);
  image.setAttribute("href", address);
  picture.setAttribute("viewBox", `0 0 ${width} ${height}`);
  picture.replaceChildren(
    image,
    ...detectionOutlines(outageOf(source) ? [] : detections),
    ...regionsOf(source).map(({ points }) => regionShape(points, view)),
  );
}
