// Periodically refreshes the data-live elements, and shows a banner while the refresh fails.

import { fetchPage, formatLocalTime, showLocalTimes } from "./console.js";

const REFRESH_INTERVAL_MILLISECONDS = 4000;
const POINTER_IDLE_MILLISECONDS = 1000;

const banner = document.getElementById("stale");
const parts = [...document.querySelectorAll("[data-live]")];
const shownHtml = new Map(parts.map((part) => [part.id, part.innerHTML])); // as served, before user interaction
let shownAt = new Date();
let pointerMovedAt = -Infinity;
let requestCount = 0;

/** Replaces the content of `part` with that of `updated`. Preserves the focus and the expanded <details>. */
function replacePart(part, updated) {
  showLocalTimes(updated);
  if (shownHtml.get(part.id) === updated.innerHTML) return;
  shownHtml.set(part.id, updated.innerHTML);
  const focusedId = part.contains(document.activeElement) ? document.activeElement.id : "";
  const expandedIds = [...part.querySelectorAll("details[open]")].map((details) => details.id);

  part.replaceChildren(...updated.childNodes);
  for (const id of expandedIds) document.getElementById(id)?.setAttribute("open", "");
  document.getElementById(focusedId)?.focus({ preventScroll: true });
}

/** Rows must not move under a pointer that is about to click. */
function isUserPointing() {
  return performance.now() - pointerMovedAt < POINTER_IDLE_MILLISECONDS;
}

/** Refreshes the page. Unless `immediate`, it skips the update while the pointer is moving. */
export async function refresh({ immediate }) {
  const requestNumber = ++requestCount;
  const { page, errorMessage } = await fetchPage();
  if (requestNumber !== requestCount) return; // a later request supersedes this one

  banner.hidden = !errorMessage;
  document.body.classList.toggle("stale", Boolean(errorMessage));
  if (errorMessage) {
    banner.textContent = `${errorMessage} This page shows how things stood at ${formatLocalTime(shownAt)}.`;
    return;
  }
  if (!immediate && isUserPointing()) return;
  for (const part of parts) replacePart(part, page.getElementById(part.id));
  shownAt = new Date();
}

async function refreshPeriodically() {
  if (!document.hidden) await refresh({ immediate: false });
  setTimeout(refreshPeriodically, REFRESH_INTERVAL_MILLISECONDS);
}

addEventListener("pointermove", () => (pointerMovedAt = performance.now()));
addEventListener("posted", () => refresh({ immediate: true }));
document.addEventListener("visibilitychange", () => {
  if (!document.hidden) refresh({ immediate: true });
});
setTimeout(refreshPeriodically, REFRESH_INTERVAL_MILLISECONDS);
