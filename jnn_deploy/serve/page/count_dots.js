// A count's dots: on the stage, in a saved picture, and as a table.

import { clamp, download, element, svgElement } from "../../_support/dom.js";
import { centreOf, sizeOf } from "./boxes.js";
import { dot } from "./marks.js";

const DOUBTFUL = 0.75;
const LEAST_NUMBERED = 8; // px of radius: a smaller dot has no room for its number
const LEAST_SAVED_WIDTH = 1600;
const SAVED_SCREEN_SIDE = 1100; // a saved picture's dots are as on a screen of this size

const isDoubtful = ({ confidence }) => confidence < DOUBTFUL;
const dotColour = (detection) => (isDoubtful(detection) ? "#ff9628" : "#82ff96");

// By the example's box. `unit` is the picture's pixels for one of the screen's.
export function dotRadius(box, unit) {
  return clamp(0.32 * Math.min(...sizeOf(box)), 4 * unit, 11 * unit);
}

export function countDots(box, detections, { unit }) {
  const radius = dotRadius(box, unit);
  return detections.flatMap((detection, n) => {
    const [x, y] = centreOf(detection.xyxy);
    const mark = dot([x, y], radius, dotColour(detection));
    if (radius < LEAST_NUMBERED * unit) return [mark];
    return [mark, svgElement("text", { class: "number", x, y, "font-size": radius }, n + 1)];
  });
}

export function saveCountPicture({ frame, box, record }) {
  const width = Math.max(frame.picture.width, LEAST_SAVED_WIDTH);
  const scale = width / frame.width;
  const canvas = element("canvas", { width, height: Math.round(frame.height * scale) });
  const pen = canvas.getContext("2d");
  pen.drawImage(frame.picture, 0, 0, canvas.width, canvas.height);
  const radius = scale * dotRadius(box, Math.max(frame.width, frame.height) / SAVED_SCREEN_SIDE);
  pen.font = `${radius}px system-ui`;
  pen.textAlign = "center";
  pen.textBaseline = "middle";
  pen.lineWidth = radius / 6;
  record.detections.forEach((detection, n) => {
    const [x, y] = centreOf(detection.xyxy).map((value) => value * scale);
    pen.beginPath();
    pen.arc(x, y, radius, 0, 2 * Math.PI);
    pen.fillStyle = dotColour(detection);
    pen.fill();
    pen.stroke();
    pen.fillStyle = "#000";
    pen.fillText(n + 1, x, y);
  });
  canvas.toBlob((blob) => download(`counted-${record.count}.png`, blob));
}

export function saveCountTable({ record }) {
  const rows = record.detections.map((detection, n) => (
    [n + 1, ...detection.xyxy, detection.confidence, isDoubtful(detection)]
  ));
  const lines = ["number,x1,y1,x2,y2,confidence,doubtful", ...rows, ""];
  download("count.csv", new Blob([lines.join("\r\n")]));
}
