// A point is [x, y], and a box is [left, top, right, bottom].

/** Returns a box's corners. */
export function getCorners([left, top, right, bottom]) {
  return [[left, top], [right, top], [right, bottom], [left, bottom]];
}

/** Returns the bounding box of `points`. */
export function getBoundingBox(points) {
  const xs = points.map(([x]) => x);
  const ys = points.map(([, y]) => y);
  return [Math.min(...xs), Math.min(...ys), Math.max(...xs), Math.max(...ys)];
}

/** Returns a box's centre. */
export function getCentre([left, top, right, bottom]) {
  return [(left + right) / 2, (top + bottom) / 2];
}

/** Returns a box's width and height. */
export function getSize([left, top, right, bottom]) {
  return [right - left, bottom - top];
}

/** Returns a box with a margin on every side. */
export function expandBox([left, top, right, bottom], margin) {
  return [left - margin, top - margin, right + margin, bottom + margin];
}

/** Returns whether the boxes `a` and `b` intersect. */
export function hasOverlap(a, b) {
  return a[0] < b[2] && b[0] < a[2] && a[1] < b[3] && b[1] < a[3];
}

/** Returns the distance between two points. */
export function getDistance(a, b) {
  return Math.hypot(a[0] - b[0], a[1] - b[1]);
}

/** Returns the distance from `point` to the segment from `start` to `end`. */
export function getDistanceToLine(point, start, end) {
  const deltaX = end[0] - start[0];
  const deltaY = end[1] - start[1];
  const projection = ((point[0] - start[0]) * deltaX + (point[1] - start[1]) * deltaY) / (deltaX ** 2 + deltaY ** 2);
  const fraction = clamp(projection, 0, 1);
  return getDistance(point, [start[0] + fraction * deltaX, start[1] + fraction * deltaY]);
}

/** Clamps `value` to [min, max]. */
export function clamp(value, min, max) {
  return Math.min(max, Math.max(min, value));
}

/** Applies a DOMMatrix to points. */
export function transformPoints({ a, b, c, d, e, f }, points) {
  return points.map(([x, y]) => [a * x + c * y + e, b * x + d * y + f]);
}

/** Returns whether a point is inside `polygon`, by ray casting. */
export function isInside([x, y], polygon) {
  let hasOddCrossings = false;
  let [x0, y0] = polygon.at(-1) ?? [];
  for (const [x1, y1] of polygon) {
    const spansRow = y0 > y !== y1 > y;
    if (spansRow && x < x0 + ((y - y0) * (x1 - x0)) / (y1 - y0)) hasOddCrossings = !hasOddCrossings;
    x0 = x1;
    y0 = y1;
  }
  return hasOddCrossings;
}
