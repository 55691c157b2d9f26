// The study page's API client. It serializes requests, saves feedback, and polls for changes.

import { fetchPage, getJson, postJson } from "../console.js";
import { getElement } from "./elements.js";

const POLL_MS = 3000;
const TIMEOUT_MS = 10000;

/** Parses the study view that is embedded in the document `page`. */
export function parseStudyView(page) {
  return JSON.parse(page.querySelector(".study").dataset.view);
}

/** Runs `task`, and shows the offline banner after TIMEOUT_MS, since it blocks all later requests. */
async function warnIfStalled(task) {
  const timer = setTimeout(() => (getElement("offline").hidden = false), TIMEOUT_MS);
  try {
    return await task();
  } finally {
    clearTimeout(timer);
  }
}

/** The API client for one study. */
export class Server {
  /** `onView(view)` is called with the study whenever it has changed. */
  constructor(view, onView) {
    this.url = `/api/studies/${view.study.id}`;
    this.stamps = view.stamps; // of what the page shows
    this.onView = onView;
    this.queue = Promise.resolve();
    this.pendingSaveCount = 0;
    this.hasLostChange = false;
    setTimeout(() => this.poll(), POLL_MS);
    document.addEventListener("visibilitychange", () => this.enqueue(() => this.update()));
  }

  /** Posts `getBody()` after all earlier requests have finished. Resolves to whether it was saved. */
  save(path, getBody) {
    this.pendingSaveCount += 1;
    return this.enqueue(async () => {
      const view = await postJson(`${this.url}/${path}`, getBody());
      this.pendingSaveCount -= 1;
      this.hasLostChange = !view;
      if (view?.stamps.report === this.stamps.report) this.setView(view);
      else getElement("offline").hidden = await this.reload(); // an error often means a stale page
      return Boolean(view);
    });
  }

  /** Resolves when all pending saves have finished. */
  waitUntilSaved() {
    return this.pendingSaveCount ? this.queue : Promise.resolve();
  }

  enqueue(task) {
    this.queue = this.queue.then(() => warnIfStalled(task)).catch(reportError);
    return this.queue;
  }

  async poll() {
    await this.enqueue(() => this.update());
    setTimeout(() => this.poll(), POLL_MS);
  }

  async update() {
    if (document.hidden) return;
    const stamps = await getJson(`${this.url}/stamps`);
    const isCurrent = stamps?.report === this.stamps.report && stamps?.feedback === this.stamps.feedback;
    const isUpToDate = isCurrent || (Boolean(stamps) && (await this.reload()));
    getElement("offline").hidden = isUpToDate;
  }

  /** Refetches the page, and replaces its data-follows-report elements. Resolves to whether it succeeded. */
  async reload() {
    const { page } = await fetchPage();
    if (!page) return false;
    for (const updated of page.querySelectorAll("[data-follows-report]")) {
      const current = getElement(updated.id);
      if (!current.isEqualNode(updated)) current.replaceWith(updated);
    }
    this.setView(parseStudyView(page));
    return true;
  }

  setView(view) {
    this.stamps = view.stamps;
    this.onView(view);
  }
}
