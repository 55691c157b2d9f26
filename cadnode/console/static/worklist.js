// The worklist: keyboard navigation, and restoring the focused row.

import { isShortcut } from "./console.js";
import "./live.js";

const STEPS = { j: 1, k: -1 };

function getRowLinks() {
  return [...document.querySelectorAll(".rows tbody a")];
}

/** Moves the focus by one row, and past the last or first row to the next or previous page. */
function moveFocus(step) {
  const links = getRowLinks();
  const index = links.indexOf(document.activeElement);
  if (index === -1) {
    links[0]?.focus();
  } else if (links[index + step]) {
    links[index + step].focus();
  } else {
    document.querySelector(step > 0 ? "[rel=next]" : "[rel=prev]")?.click();
  }
}

addEventListener("keydown", (event) => {
  if (!isShortcut(event)) return;
  const key = event.key.toLowerCase();
  if (key === "/") {
    event.preventDefault();
    document.querySelector(".filters input").select();
  } else if (key in STEPS) {
    moveFocus(STEPS[key]);
  }
});

// The URL fragment names the row that was opened, so that the browser's Back returns to it.
addEventListener("click", (event) => {
  const link = event.target.closest(".rows tbody a");
  if (link) history.replaceState(null, "", `#${link.id}`);
});

addEventListener("pageshow", () => {
  const link = getRowLinks().find((row) => `#${row.id}` === location.hash);
  link?.focus({ preventScroll: true });
  link?.scrollIntoView({ block: "nearest" });
});
