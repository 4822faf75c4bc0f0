// Clicks and drags on the stage, which go to the screen's tool. A tool may have:
//   clicked(point, frame)
//   boxed(box, frame), or lined([start, end], frame)
//   hasWork: true if a stray drag would replace something

import { byId, clamp } from "../../_support/dom.js";
import { boxBetween, cornersOf, distanceBetween, sizeOf } from "./boxes.js";
import { directedLine, DRAWING_COLOUR, outline } from "./marks.js";
import { drawMarks, stage, stageView } from "./stage.js";

// In px on the screen.
const CLICK_SLIP = 14; // a press that moves less is a click
const LEAST_DRAG = 8; // the same for a tool that only draws boxes, since objects may be small
const LEAST_THICKNESS = 3;

export const gestures = { tool: () => ({}), onPress() {} };
let press = null;
let isDrawArmed = false;

// While this is true, the frame must hold still.
export const isPressed = () => press !== null;

export function cancelGesture() {
  press = null;
  stage.sketch = null;
  drawMarks();
}

// A finger has no other way to scroll, so it draws only where that is clearly what is meant.
function dragScrolls(isTouch) {
  const { boxed, lined, hasWork } = gestures.tool();
  if (!boxed && !lined) return true;
  if (isDrawArmed) return false;
  const isZoomed = stage.zoom > 1;
  return isTouch ? isZoomed || Boolean(hasWork) : isZoomed && Boolean(hasWork);
}

function showDragMode() {
  const { boxed, lined } = gestures.tool();
  const hasTouch = navigator.maxTouchPoints > 0;
  byId("sheet").classList.toggle("scrolls", dragScrolls(true));
  byId("draw").hidden = !(boxed || lined) || !(isDrawArmed || dragScrolls(hasTouch));
  byId("draw").ariaPressed = isDrawArmed;
}

function picturePoint({ clientX, clientY }) {
  const { left, top } = byId("sheet").getBoundingClientRect();
  const { width, height, unit } = stageView();
  return [
    Math.round(clamp((clientX - left) * unit, 0, width)),
    Math.round(clamp((clientY - top) * unit, 0, height)),
  ];
}

function beginPress(event) {
  if (!event.isPrimary || event.button) {
    cancelGesture(); // a second finger moves the picture
    return;
  }
  byId("sheet").setPointerCapture(event.pointerId);
  press = {
    frame: stage.frame,
    start: picturePoint(event),
    pointer: [event.clientX, event.clientY],
    scroll: [byId("window").scrollLeft, byId("window").scrollTop],
    scrolls: dragScrolls(event.pointerType === "touch"),
    hasLeftStart: false,
  };
  gestures.onPress();
}

function movePress(event) {
  if (!press || !stage.frame) return;
  const tool = gestures.tool();
  const { start, pointer, scroll } = press;
  const moved = distanceBetween(pointer, [event.clientX, event.clientY]);
  press.hasLeftStart ||= moved >= (tool.clicked || tool.lined ? CLICK_SLIP : LEAST_DRAG);
  if (!press.hasLeftStart) return;
  if (press.scrolls) {
    const left = scroll[0] + pointer[0] - event.clientX;
    const top = scroll[1] + pointer[1] - event.clientY;
    byId("window").scrollTo(left, top);
    return;
  }
  const end = picturePoint(event);
  stage.sketch = (view) => {
    if (tool.lined) return [directedLine([start, end], DRAWING_COLOUR, view)];
    return [outline(cornersOf(boxBetween(start, end)), DRAWING_COLOUR)];
  };
  drawMarks();
}

function endPress(event) {
  if (!press) return;
  const { frame, start, scrolls, hasLeftStart } = press;
  cancelGesture();
  if (frame !== stage.frame) return;
  if (!hasLeftStart) gestures.tool().clicked?.(start, frame);
  else if (!scrolls) endDrawing(start, picturePoint(event), frame);
}

function endDrawing(start, end, frame) {
  const tool = gestures.tool();
  const box = boxBetween(start, end);
  const { unit } = stageView();
  if (distanceBetween(start, end) < LEAST_THICKNESS * unit) return; // it came back to its start
  if (tool.boxed && Math.min(...sizeOf(box)) < LEAST_THICKNESS * unit) return;
  isDrawArmed = false;
  showDragMode();
  tool.lined?.([start, end], frame);
  tool.boxed?.(box, frame);
}

stage.onDraw = showDragMode;
byId("sheet").onpointerdown = beginPress;
byId("sheet").onpointermove = movePress;
byId("sheet").onpointerup = endPress;
byId("sheet").onpointercancel = cancelGesture;
byId("draw").onclick = () => {
  isDrawArmed = !isDrawArmed;
  showDragMode();
};
addEventListener("keydown", (event) => {
  if (event.key === "Escape") cancelGesture();
});
