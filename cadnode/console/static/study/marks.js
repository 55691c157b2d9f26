// Draws a view's marks, in screen pixels. A label overlaps no mark, and if possible not the breast.

import { createElement } from "./elements.js";
import {
  clamp, expandBox, getBoundingBox, getCentre, getCorners, getDistance, getDistanceToLine, getSize, hasOverlap,
  isInside,
} from "./geometry.js";

const LABEL_HEIGHT = 18;
const PADDING = 3; // between a label and the edge of the view
const MIN_STEP = 14; // between candidate label positions
const MAX_STEP_COUNT = 32; // along each side, so that a large view pans smoothly
const CLEARANCE_FRACTION = 0.5; // of a mark's size: spicules and stray calcifications lie outside its outline

/** Replaces the layer's marks. Each is {uid, title, classes, outline, exportedBox}, where the box is optional. */
export function drawMarks(layer, marks, breast, [width, height]) {
  const groups = marks.map((mark) =>
    createElement(
      "g",
      { class: mark.classes, "data-finding": mark.uid },
      createElement("polygon", { points: mark.outline }),
      mark.exportedBox && createElement("polygon", { class: "exported", points: getCorners(mark.exportedBox) }),
    ),
  );
  layer.replaceChildren(...groups);

  const boxes = marks.map((mark) => getBoundingBox(mark.outline));
  const getClearance = (box) => Math.max(LABEL_HEIGHT, CLEARANCE_FRACTION * Math.max(...getSize(box)));
  const layout = {
    size: [width, height],
    breast,
    marks: boxes,
    occupied: boxes.map((box) => expandBox(box, PADDING)),
    clearances: boxes.map((box) => expandBox(box, getClearance(box))),
  };
  for (const [index, mark] of marks.entries()) {
    if (hasOverlap(boxes[index], [0, 0, width, height])) addLabel(groups[index], mark, layout);
  }
}

function addLabel(group, mark, layout) {
  const text = createElement("text", {}, mark.title);
  group.append(text);
  const centre = getCentre(getBoundingBox(mark.outline));
  const box = placeLabel(centre, text.getComputedTextLength(), layout);
  if (!box) {
    text.remove();
    return;
  }
  layout.occupied.push(expandBox(box, PADDING));
  text.setAttribute("x", box[0]);
  text.setAttribute("y", getCentre(box)[1]);
  const [x1, y1] = getLineEnd(box, centre);
  const [x2, y2] = findNearest(mark.outline, [x1, y1]);
  group.prepend(createElement("line", { x1, y1, x2, y2 }));
}

/** Returns the point at which the line from a mark's centre meets its label. */
function getLineEnd([left, top, right, bottom], [x, y]) {
  return [clamp(x, left - PADDING, right + PADDING), clamp(y, top, bottom)];
}

/**
 * Returns the nearest free box in the background, or else at the view's edge, or undefined if the marks fill the view.
 * Prefers a box whose leader line crosses no other mark.
 */
function placeLabel(centre, labelWidth, { size, breast, marks, occupied, clearances }) {
  const lefts = listSteps(PADDING, size[0] - PADDING - labelWidth);
  const tops = listSteps(PADDING, size[1] - PADDING - LABEL_HEIGHT);
  const isClearOf = (obstacles) => (box) => !obstacles.some((obstacle) => hasOverlap(box, obstacle));
  const isInBackground = (box) => !getCorners(expandBox(box, PADDING)).some((corner) => isInside(corner, breast));
  const isAtEdge = ([left, top]) => [lefts[0], lefts.at(-1)].includes(left) || [tops[0], tops.at(-1)].includes(top);
  const getRadius = (mark) => Math.max(...getSize(mark)) / 2 + PADDING;
  const otherMarks = marks.filter((mark) => getDistance(getCentre(mark), centre) > getRadius(mark));
  const hasClearLine = (box) =>
    otherMarks.every((mark) => getDistanceToLine(getCentre(mark), centre, getLineEnd(box, centre)) > getRadius(mark));
  const selectBest = (boxes) => boxes.find(isInBackground) ?? boxes.find(isAtEdge);

  const boxes = lefts.flatMap((left) => tops.map((top) => [left, top, left + labelWidth, top + LABEL_HEIGHT]));
  const free = sortByDistance(boxes.filter(isClearOf(occupied)), centre);
  const unobstructed = free.filter(isClearOf(clearances));
  return selectBest(unobstructed.filter(hasClearLine)) ?? selectBest(unobstructed) ?? free.at(-1);
}

function sortByDistance(boxes, point) {
  const measured = boxes.map((box) => ({ box, distance: getDistance(getCentre(box), point) }));
  return measured.sort((a, b) => a.distance - b.distance).map(({ box }) => box);
}

function listSteps(first, last) {
  const step = Math.max(MIN_STEP, (last - first) / MAX_STEP_COUNT);
  const values = [];
  for (let value = first; value < last; value += step) values.push(value);
  return last >= first ? [...values, last] : [];
}

function findNearest(points, target) {
  return points.reduce((best, point) => (getDistance(point, target) < getDistance(best, target) ? point : best));
}
