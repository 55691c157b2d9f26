// A view that was read: its image and marks, at its own zoom.
//
// There are three coordinate systems: stored pixels; millimetres from the middle of the chest wall; and screen pixels.
// A zoom is {scale, centre}: millimetres per screen pixel, and the centre point.

import { joinClasses, createElement } from "./elements.js";
import { getBoundingBox, getCentre, clamp, getCorners, transformPoints, getSize } from "./geometry.js";
import { drawMarks } from "./marks.js";
import { ImageLoader } from "./image_loader.js";

const MARGIN_MM = 5;
const MIN_SCALE = 0.01;
const MIN_FIELD_MM = 36; // around a selected finding
const FIELD_PER_FINDING = 2.5;

/** Creates the <figure> of a slot in the hanging. */
export function createFigure(side, label, ...content) {
  const attributes = { class: joinClasses("tile", side === "R" ? "right" : "left"), "aria-label": label };
  return createElement("figure", attributes, createElement("figcaption", {}, label), ...content);
}

/** A view that can be zoomed, panned and drawn on. */
export class Tile {
  constructor(image, side) {
    this.image = image;
    this.loader = new ImageLoader(image);
    this.marks = [];
    this.fitted = { scale: 1, centre: [0, 0] };
    this.zoomed = null; // the user's zoom, which persists across resizes

    const [left, top, right, bottom] = image.picture.extent;
    this.anteriorSign = side === "R" ? -1 : 1;
    this.sizeMm = [right - left + MARGIN_MM, bottom - top + 2 * MARGIN_MM];
    const fromHung = new DOMMatrix([this.anteriorSign, 0, 0, 1, -this.anteriorSign * left, -(top + bottom) / 2]);
    this.toMillimetres = fromHung.multiply(new DOMMatrix(image.picture.to_hung));

    this.layer = createElement("g");
    this.selectionBox = createElement("polygon", { class: "selection-box" });
    this.svg = createElement("svg", {}, this.loader.element, this.layer, this.selectionBox);
    const unsearched = image.not_searched.join(", ");
    const caveat = unsearched && createElement("p", { class: "note caveat" }, `NOT FULLY SEARCHED for ${unsearched}`);
    const notes = createElement("div", { class: "notes" }, this.loader.notice, caveat);
    this.element = createFigure(side, image.label, this.svg, notes);
    this.element.tabIndex = 0;
    this.magnification = createElement("span", { class: "magnification" });
    this.element.querySelector("figcaption").append(this.magnification);
  }

  /** Its width and height in screen pixels, which are 0 while it is hidden. */
  get size() {
    const { width, height } = this.svg.getBoundingClientRect();
    return [width, height];
  }

  get current() {
    return this.zoomed ?? this.fitted;
  }

  get toScreen() {
    const { scale, centre } = this.current;
    const [width, height] = this.size;
    const view = new DOMMatrix().translate(width / 2, height / 2).scale(1 / scale).translate(-centre[0], -centre[1]);
    return view.multiply(this.toMillimetres);
  }

  /** The scale at which the whole breast shows. */
  get fittingScale() {
    const [width, height] = this.size;
    return Math.max(this.sizeMm[0] / width, this.sizeMm[1] / height);
  }

  /** The box that Enter draws: the central third of the viewport. */
  get centreBox() {
    const [width, height] = this.size;
    const half = Math.min(width, height) / 6;
    return [width / 2 - half, height / 2 - half, width / 2 + half, height / 2 + half];
  }

  /** Sets the default zoom: aligned to the chest wall, or centred if `isMaximized`. */
  fit(scale, isMaximized) {
    const fieldMm = isMaximized ? this.sizeMm[0] : scale * this.size[0];
    this.fitted = { scale, centre: [(this.anteriorSign * fieldMm) / 2, 0] };
    this.render();
  }

  setZoom(zoomed) {
    this.zoomed = zoomed;
    this.render();
  }

  /** Zooms about a point on the screen. Zooming out ends at the whole breast. */
  zoom(factor, [x, y] = getCentre([0, 0, ...this.size])) {
    const { scale, centre } = this.current;
    const nextScale = Math.max(MIN_SCALE, scale / factor);
    if (factor < 1 && nextScale >= this.fitted.scale) return this.setZoom(null);
    const [width, height] = this.size;
    const shift = [(x - width / 2) * (scale - nextScale), (y - height / 2) * (scale - nextScale)];
    this.setZoom({ scale: nextScale, centre: [centre[0] + shift[0], centre[1] + shift[1]] });
  }

  /** Moves the image by screen pixels, clamped so that it stays visible. */
  pan(deltaX, deltaY) {
    const { scale, centre } = this.current;
    const cornersMm = this.convertToMillimetres(this.imageCorners);
    const [left, top, right, bottom] = getBoundingBox([...cornersMm, this.fitted.centre]);
    const moved = [clamp(centre[0] - deltaX * scale, left, right), clamp(centre[1] - deltaY * scale, top, bottom)];
    this.setZoom({ scale, centre: moved });
  }

  /** Zooms to an outline, with its surroundings. */
  zoomTo(outline) {
    const box = getBoundingBox(this.convertToMillimetres(outline));
    const fieldMm = Math.max(MIN_FIELD_MM, FIELD_PER_FINDING * Math.max(...getSize(box)));
    this.setZoom({ scale: Math.min(this.fitted.scale, fieldMm / Math.min(...this.size)), centre: getCentre(box) });
  }

  /** Sets the marks, with their outlines and boxes in stored pixels. */
  setMarks(marks) {
    this.marks = marks;
    this.render();
  }

  /** Shows the box that is being dragged; without one, the box that Enter would draw. */
  showSelectionBox(box) {
    this.selectionBox.setAttribute("points", getCorners(box ?? this.centreBox));
  }

  /** Converts a box on the screen to stored pixels. */
  toStoredBox(box) {
    return getBoundingBox(transformPoints(this.toScreen.inverse(), getCorners(box)));
  }

  get imageCorners() {
    return getCorners([0, 0, ...this.image.picture.size]);
  }

  convertToMillimetres(points) {
    return transformPoints(this.toMillimetres, points);
  }

  render() {
    const { size, toScreen } = this;
    if (!size[0] || !size[1]) return;
    this.loader.element.setAttribute("transform", toScreen);
    this.element.classList.toggle("zoomed", Boolean(this.zoomed));
    this.magnification.textContent = this.zoomed ? `${(this.fitted.scale / this.zoomed.scale).toFixed(1)}×` : "";
    const marks = this.marks.map((mark) => ({
      ...mark,
      outline: transformPoints(toScreen, mark.outline),
      exportedBox: mark.exportedBox && getBoundingBox(transformPoints(toScreen, getCorners(mark.exportedBox))),
    }));
    drawMarks(this.layer, marks, transformPoints(toScreen, this.image.picture.breast_outline), size);
    this.showSelectionBox(null);
    const { pixel_mm: pixelMm, preview_factor: factor } = this.image.picture;
    const isPreviewMagnified = factor * Math.max(...pixelMm) > this.current.scale / devicePixelRatio;
    if (isPreviewMagnified) this.loader.requestFullSize();
  }
}
