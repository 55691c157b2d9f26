// Turns mouse, pen and touch on a view into zoom, pan, window and drawing.

import { getBoundingBox, getCentre, getDistance, getSize } from "./geometry.js";

const DRAG_THRESHOLD_PX = 6; // a shorter drag is a click
const ZOOM_PER_WHEEL_PX = 0.002;
const MAX_WHEEL_STEP_PX = 120;

/** Adds the pointer and wheel listeners of `tile`. */
export function bindGestures(tile, hanging) {
  const { svg } = tile;
  const pointers = new Map(); // position by pointer id
  let drag = null;

  function getPointerPosition(event) {
    const { left, top } = svg.getBoundingClientRect();
    return [event.clientX - left, event.clientY - top];
  }

  function getDragMode(event) {
    if (pointers.size > 1) return "pinch";
    if (event.button || event.shiftKey) return "window";
    return hanging.isDrawing ? "draw" : "pan";
  }

  function onPointerDown(event) {
    hanging.activate(tile);
    svg.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, getPointerPosition(event));
    const finding = event.target.closest("[data-finding]")?.dataset.finding;
    drag = { mode: getDragMode(event), start: getPointerPosition(event), finding, hasMoved: false };
  }

  function onPointerMove(event) {
    if (!drag || !pointers.has(event.pointerId)) return;
    const previous = pointers.get(event.pointerId);
    const position = getPointerPosition(event);
    pointers.set(event.pointerId, position);
    drag.hasMoved ||= getDistance(drag.start, position) >= DRAG_THRESHOLD_PX;
    const shift = [position[0] - previous[0], position[1] - previous[1]];
    if (drag.mode === "pan" && drag.hasMoved) tile.pan(...shift);
    if (drag.mode === "window") hanging.changeWindow(...shift);
    if (drag.mode === "draw" && hanging.isDrawing) tile.showSelectionBox(getBoundingBox([drag.start, position]));
    if (drag.mode === "pinch") {
      const secondPosition = [...pointers.values()].find((candidate) => candidate !== position);
      const factor = getDistance(position, secondPosition) / Math.max(1, getDistance(previous, secondPosition));
      tile.zoom(factor, getCentre(getBoundingBox([position, secondPosition])));
    }
  }

  function onPointerUp(event) {
    if (drag?.mode === "draw" && hanging.isDrawing) {
      const box = getBoundingBox([drag.start, getPointerPosition(event)]);
      if (Math.min(...getSize(box)) >= DRAG_THRESHOLD_PX) hanging.onDraw(tile, box);
    }
    if (drag?.mode === "pan" && !drag.hasMoved && drag.finding) hanging.onSelect(drag.finding);
  }

  function onCaptureLost(event) {
    pointers.delete(event.pointerId);
    drag = null;
    tile.showSelectionBox(null);
  }

  function onWheel(event) {
    event.preventDefault();
    hanging.activate(tile);
    const step = Math.sign(event.deltaY) * Math.min(Math.abs(event.deltaY), MAX_WHEEL_STEP_PX);
    tile.zoom(Math.exp(-step * ZOOM_PER_WHEEL_PX), getPointerPosition(event));
  }

  svg.addEventListener("pointerdown", onPointerDown);
  svg.addEventListener("pointermove", onPointerMove);
  svg.addEventListener("pointerup", onPointerUp);
  svg.addEventListener("lostpointercapture", onCaptureLost);
  svg.addEventListener("wheel", onWheel, { passive: false });
  svg.addEventListener("dblclick", () => hanging.toggleMaximized(tile));
  svg.addEventListener("contextmenu", (event) => event.preventDefault());
  tile.element.addEventListener("focus", () => hanging.activate(tile));
}
