// Points are [x, y] and boxes are [left, top, right, bottom], in a picture's own pixels.

export function boxBetween([x1, y1], [x2, y2]) {
  return [Math.min(x1, x2), Math.min(y1, y2), Math.max(x1, x2), Math.max(y1, y2)];
}

export function cornersOf([left, top, right, bottom]) {
  return [[left, top], [right, top], [right, bottom], [left, bottom]];
}

export function centreOf([left, top, right, bottom]) {
  return [(left + right) / 2, (top + bottom) / 2];
}

export function sizeOf([left, top, right, bottom]) {
  return [right - left, bottom - top];
}

export function distanceBetween([x1, y1], [x2, y2]) {
  return Math.hypot(x2 - x1, y2 - y1);
}

export function boxesOverlap(a, b) {
  return a[0] < b[2] && b[0] < a[2] && a[1] < b[3] && b[1] < a[3];
}
