// The study page's keys. The page's "Mouse and keys" lists them for the reader.

import { isShortcut } from "../console.js";

const PAN_PX = 40;
const WINDOW_PX = 25;
const ZOOM = 1.25;

/** Binds the keys to the page's actions and to the hanging. */
export function bindKeys(actions, hanging) {
  const createArrowAction = (deltaX, deltaY) => (event) => {
    if (event.shiftKey) hanging.changeWindow(WINDOW_PX * deltaX, WINDOW_PX * deltaY);
    else hanging.active?.pan(-PAN_PX * deltaX, -PAN_PX * deltaY);
  };
  const repeatableActions = {
    "+": () => hanging.active?.zoom(ZOOM),
    "=": () => hanging.active?.zoom(ZOOM),
    "-": () => hanging.active?.zoom(1 / ZOOM),
    arrowleft: createArrowAction(-1, 0),
    arrowright: createArrowAction(1, 0),
    arrowup: createArrowAction(0, -1),
    arrowdown: createArrowAction(0, 1),
  };
  const singleActions = {
    m: () => actions.toggleMarks(),
    "[": () => actions.stepPoint(-1),
    "]": () => actions.stepPoint(1),
    n: () => actions.stepFinding(1),
    p: () => actions.stepFinding(-1),
    a: () => actions.saveSelectedVerdict("accepted"),
    r: () => actions.saveSelectedVerdict("rejected"),
    d: () => actions.toggleDrawing(),
    t: () => actions.stepKind(),
    c: () => actions.confirmActive(),
    u: () => actions.undo(),
    j: () => actions.navigate("next"),
    k: () => actions.navigate("previous"),
    w: () => actions.navigate("worklist"),
    f: () => hanging.toggleMaximized(hanging.active),
    0: () => hanging.reset(),
    escape: () => actions.stopDrawing(),
    "?": () => actions.toggleHelp(),
  };
  for (let number = 1; number <= 9; number++) singleActions[number] = () => hanging.activateAt(number - 1);

  function findAction(event, key) {
    if (key === "z" && (event.ctrlKey || event.metaKey) && !event.shiftKey) return singleActions.u;
    if (!isShortcut(event)) return null;
    if (key === "enter" && hanging.isDrawing) return () => actions.drawCentreBox();
    return repeatableActions[key] ?? singleActions[key];
  }

  addEventListener("keydown", (event) => {
    const key = event.key.toLowerCase();
    const action = findAction(event, key);
    if (!action) return;
    event.preventDefault();
    if (!event.repeat || key in repeatableActions) action(event);
  });
}
