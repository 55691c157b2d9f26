// The hanging: all views of a study in one grid and at one scale, for comparing the two breasts.

import { createElement } from "./elements.js";
import { clamp } from "./geometry.js";
import { bindGestures } from "./gestures.js";
import { Tile, createFigure } from "./tile.js";

const BREAST_MM = [120, 200]; // typical width and height, for selecting the grid layout

/** The grid of views, with the active one and the window that they share. */
export class Hanging {
  /** `onDraw(tile, box)` gets a box in screen pixels, and `onSelect(uid)` the finding of a clicked mark. */
  constructor(element, onDraw, onSelect) {
    this.element = element;
    this.onDraw = onDraw;
    this.onSelect = onSelect;
    this.tiles = [];
    this.active = null; // the tile that keys act on
    this.maximized = null;
    this.isDrawing = false;
    this.window = { contrast: 0, brightness: 0 }; // as logarithms
    this.layoutKey = "";
    new ResizeObserver(() => this.layOut()).observe(element);
  }

  /** Rebuilds the tiles if `hanging` or `images` changed. Each image keeps its zoom. */
  hang({ hanging, images }) {
    const imageKeys = images.map((image) => [image.label, image.reason, image.not_searched, image.picture]);
    const layoutKey = JSON.stringify([hanging, imageKeys]);
    if (layoutKey === this.layoutKey) return;
    this.layoutKey = layoutKey;
    const viewState = this.viewState;
    this.tiles = [];
    const figures = hanging.map(({ side, view, image_id }) => {
      const image = images.find((candidate) => candidate.id === image_id);
      if (!image) return createEmptySlot(side, view, images);
      if (image.reason) return createUnreadSlot(side, image);
      const tile = new Tile(image, side);
      bindGestures(tile, this);
      this.tiles.push(tile);
      return tile.element;
    });
    this.element.replaceChildren(...figures);
    this.viewState = viewState;
  }

  findTile(image) {
    return this.tiles.find((tile) => tile.image.id === image.id);
  }

  /** The zooms, active tile and window, as serializable values. */
  get viewState() {
    const getUid = (tile) => tile?.image.sop_instance_uid;
    const zooms = Object.fromEntries(this.tiles.map((tile) => [getUid(tile), tile.zoomed]));
    return { zooms, active: getUid(this.active), maximized: getUid(this.maximized), window: this.window };
  }

  set viewState({ zooms, active, maximized, window }) {
    const findByUid = (uid) => this.tiles.find((tile) => tile.image.sop_instance_uid === uid) ?? null;
    for (const tile of this.tiles) tile.zoomed = zooms[tile.image.sop_instance_uid] ?? null;
    this.setWindow(window);
    this.activate(findByUid(active) ?? this.tiles[0]);
    this.maximize(findByUid(maximized));
  }

  layOut() {
    const pairs = this.element.children.length / 2;
    this.element.style.setProperty("--columns", 2 * choosePairsPerRow(pairs, this.element.getBoundingClientRect()));
    const shown = this.tiles.filter((tile) => tile.size.every(Boolean));
    const scale = Math.max(...shown.map((tile) => tile.fittingScale));
    for (const tile of shown) tile.fit(scale, tile === this.maximized);
  }

  activate(tile) {
    this.active = tile;
    for (const candidate of this.tiles) candidate.element.classList.toggle("active", candidate === tile);
  }

  /** Activates the tile in slot `index`. */
  activateAt(index) {
    const tile = this.tiles.find((candidate) => candidate.element === this.element.children[index]);
    if (!tile) return;
    this.activate(tile);
    if (this.maximized) this.maximize(tile);
  }

  maximize(tile) {
    this.maximized = tile;
    for (const candidate of this.tiles) candidate.element.classList.toggle("maximized", candidate === tile);
    if (tile) this.activate(tile);
    this.layOut();
  }

  toggleMaximized(tile) {
    this.maximize(this.maximized ? null : tile);
  }

  /** Zooms to a finding, given as [tile, outline] for each of its views. The other views show the whole breast. */
  reveal(outlines) {
    const tiles = outlines.map(([tile]) => tile);
    this.maximize(this.maximized && tiles.length === 1 ? tiles[0] : null);
    if (!tiles.includes(this.active)) this.activate(tiles[0]);
    for (const tile of this.tiles) tile.setZoom(null);
    for (const [tile, outline] of outlines) tile.zoomTo(outline);
  }

  setDrawing(isDrawing) {
    this.isDrawing = isDrawing;
    this.element.classList.toggle("drawing", isDrawing);
  }

  /** Changes the window of all views by a drag, in screen pixels. */
  changeWindow(deltaX, deltaY) {
    const contrast = clamp(this.window.contrast + deltaX / 300, -1, 2.5);
    const brightness = clamp(this.window.brightness - deltaY / 500, -1.5, 1.5);
    this.setWindow({ contrast, brightness });
  }

  setWindow(window) {
    this.window = window;
    const filter = `brightness(${Math.exp(window.brightness)}) contrast(${Math.exp(window.contrast)})`;
    this.element.style.setProperty("--window", filter);
  }

  reset() {
    this.viewState = { ...this.viewState, zooms: {}, maximized: null, window: { contrast: 0, brightness: 0 } };
  }
}

/** Creates a slot without an image. It has no label if it only pads the row of a repeated view. */
function createEmptySlot(side, view, images) {
  const isDisplayedElsewhere = images.some((image) => image.laterality === side && image.view === view);
  if (isDisplayedElsewhere) return createFigure(side, "");
  return createFigure(side, `${side} ${view}`, createElement("p", { class: "placeholder" }, "No image."));
}

function createUnreadSlot(side, image) {
  const heading = createElement("strong", {}, "NOT READ");
  const warning = createElement("p", { class: "placeholder alert" }, heading, image.reason);
  return createFigure(side, image.label, warning);
}

/** Returns the number of pairs per row that maximizes the display scale. */
function choosePairsPerRow(pairs, { width, height }) {
  const getPixelsPerMm = (pairsPerRow) => {
    const tileWidth = width / (2 * pairsPerRow);
    const tileHeight = height / Math.ceil(pairs / pairsPerRow);
    return Math.min(tileWidth / BREAST_MM[0], tileHeight / BREAST_MM[1]);
  };
  let best = 1;
  for (let pairsPerRow = 2; pairsPerRow <= pairs; pairsPerRow++) {
    if (getPixelsPerMm(pairsPerRow) > getPixelsPerMm(best)) best = pairsPerRow;
  }
  return best;
}
