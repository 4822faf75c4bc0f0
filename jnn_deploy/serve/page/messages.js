// Each control has a line beside it for its messages. If an error comes when that line is far off
// the screen, a notice at the bottom repeats it, so that the page need not jump.

import { byId, element } from "../../_support/dom.js";
import { inPageWords } from "./wording.js";

const NEAR = 120; // px: a line that is so little off the screen is scrolled to
let unseenLine = null; // whose error the notice shows
const unseenObserver = new IntersectionObserver((entries) => {
  for (const { target, intersectionRatio } of entries) {
    if (intersectionRatio >= 0.9) withdrawNotice(target);
  }
}, { threshold: 0.9 });

export function messageLine() {
  return element("p", { className: "message", role: "status" });
}

export function say(line, text = "") {
  line.textContent = text;
  line.classList.remove("failed");
  withdrawNotice(line);
}

// `problem` is an error or a sentence. `retry` is offered unless the server refused the request.
export function complain(line, problem, retry = null) {
  const text = problem.message ?? problem;
  const isRepeat = line.classList.contains("failed") && line.firstChild.data === text;
  line.classList.add("failed");
  line.replaceChildren(text);
  if (retry && !problem.isRefusal) {
    line.append(element("button", { type: "button", onclick: () => retry() }, "Try again"));
  }
  if (!isRepeat) bringToNotice(line, text);
}

export function showWarnings(line, warnings = []) {
  line.textContent = warnings.map(inPageWords).join("\n");
}

function bringToNotice(line, text) {
  const { top, bottom } = line.getBoundingClientRect();
  const isDisplayed = bottom > top;
  const isNear = isDisplayed && bottom > -NEAR && top < innerHeight + NEAR;
  const isDrawing = byId("sheet").matches(":active"); // the picture must not move under a drag
  if (isNear && !isDrawing) {
    line.scrollIntoView({ block: "nearest" });
    return;
  }
  if (isDisplayed && top >= 0 && bottom <= innerHeight) return;
  withdrawNotice(unseenLine);
  unseenLine = line;
  unseenObserver.observe(line);
  byId("notice").textContent = text;
  byId("notice").hidden = false;
}

function withdrawNotice(line) {
  if (!line || line !== unseenLine) return;
  unseenObserver.disconnect();
  unseenLine = null;
  byId("notice").hidden = true;
}

byId("notice").onclick = () => {
  unseenLine.scrollIntoView({ block: "center" });
  withdrawNotice(unseenLine);
};
