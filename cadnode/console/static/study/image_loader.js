// Loads an image's preview, and its full resolution once the preview is magnified. Shows a notice on failure.

import { checkSession } from "../console.js";
import { createElement } from "./elements.js";

/** The pixels of one image, and the notice about their loading. */
export class ImageLoader {
  /** The element is in stored pixels. The notice overlays it. */
  constructor(image) {
    this.image = image;
    this.element = createElement("g", { class: "pixels" });
    this.notice = createElement("p", { class: "note", role: "status" });
    this.isLoaded = false;
    this.isFullSizeRequested = false;
    if (image.picture.is_kept) this.loadPreview();
    else this.showNotice("Read, but its pixels are no longer kept here.");
  }

  loadPreview() {
    this.load("", "Loading the image…", "The image did not load.", () => this.loadPreview());
  }

  loadFullSize() {
    const errorMessage = "REDUCED RESOLUTION: the full-size image did not load.";
    this.load("?full=true", "Loading the full size…", errorMessage, () => this.loadFullSize());
  }

  /** Loads the full resolution once, after the preview has loaded. */
  requestFullSize() {
    if (this.isFullSizeRequested) return;
    this.isFullSizeRequested = true;
    if (this.isLoaded) this.loadFullSize();
  }

  load(query, loadingMessage, errorMessage, retry) {
    const [width, height] = this.image.picture.size;
    const onload = () => {
      const isPreview = !this.isLoaded;
      this.isLoaded = true;
      this.showNotice("");
      if (isPreview && this.isFullSizeRequested) this.loadFullSize();
    };
    const onerror = ({ target }) => {
      target.remove();
      this.showNotice(errorMessage, retry);
      checkSession();
    };
    const href = `/api/images/${this.image.id}${query}`;
    this.showNotice(loadingMessage);
    this.element.append(createElement("image", { onload, onerror, width, height, preserveAspectRatio: "none", href }));
  }

  showNotice(text, retry) {
    this.notice.textContent = text;
    this.notice.classList.toggle("alert", Boolean(retry));
    if (retry) this.notice.append(" ", createElement("button", { onclick: retry }, "Try again"));
  }
}
