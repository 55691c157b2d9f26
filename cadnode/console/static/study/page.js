// The study page: its state, the reader's actions, and rendering.

import { showToast } from "../console.js";
import { createElement, getElement, setPressedButton } from "./elements.js";
import { OPERATING_POINTS, groupFindings, listImageMarks } from "./findings.js";
import { clamp } from "./geometry.js";
import { Hanging } from "./hanging.js";
import { bindKeys } from "./keys.js";
import { createExportRow, createFindingCard } from "./panel.js";
import { Server, parseStudyView } from "./server.js";

const KINDS = [...getElement("kinds").children].map((button) => button.value);
const VIEW_STATE_KEY = "study-view-state"; // in the tab's session storage
const reader = document.querySelector(".study").dataset.reader;
const csrfToken = document.querySelector("meta[name=csrf-token]").content;

let view = parseStudyView(document);
const state = { isShown: false, isDrawing: false, point: view.operating_point, kind: KINDS[0], selected: null };
const hanging = new Hanging(getElement("hanging"), saveDrawing, (uid) => actions.selectFinding(findFinding(uid)));
const server = new Server(view, setView);

function listVisibleFindings() {
  return state.isShown ? groupFindings(view, state.point) : [];
}

function findFinding(uid) {
  return listVisibleFindings().find((finding) => finding.uid === uid);
}

function findImage(id) {
  return view.images.find((image) => image.id === id);
}

/** Returns whether the marks are shown and all `images` are loaded. If not, shows a toast with the reason. */
function checkVisible(images) {
  const unloaded = images.find((image) => !hanging.findTile(image).loader.isLoaded);
  if (!state.isShown) showToast("Show the marks first, with M.");
  else if (unloaded) showToast(`Not saved, because the image ${unloaded.label} is not displayed.`);
  return state.isShown && !unloaded;
}

function saveDrawing(tile, box) {
  if (!checkVisible([tile.image])) return;
  const request = { image_id: tile.image.id, verdict: "added", kind: state.kind, box: tile.toStoredBox(box) };
  setState({ isDrawing: false, selected: null });
  server.save("feedback", () => [request]);
}

/**
 * Returns the stamp for a confirmation that was made while the reader's own change was in flight.
 * Returns an invalid stamp if that change failed, or if its response contained other changes too.
 */
function getStampAfterLocalChange(seenImage) {
  const isOtherUsersVerdict = (feedback) => feedback.user_name !== reader && feedback.verdict !== "complete";
  const serializeRemoteState = (image) => JSON.stringify([image?.marks, image?.feedback.filter(isOtherUsersVerdict)]);
  const image = findImage(seenImage.id);
  const isAsExpected = !server.hasLostChange && serializeRemoteState(image) === serializeRemoteState(seenImage);
  return isAsExpected ? image.review.stamp : "";
}

const actions = {
  toggleMarks: () => setState({ isShown: !state.isShown, isDrawing: false }),
  stopDrawing: () => setState({ isDrawing: false }),
  stepKind: () => setState({ kind: KINDS[(KINDS.indexOf(state.kind) + 1) % KINDS.length] }),
  drawCentreBox: () => saveDrawing(hanging.active, hanging.active.centreBox),

  stepPoint(step) {
    const index = clamp(OPERATING_POINTS.indexOf(state.point) + step, 0, OPERATING_POINTS.length - 1);
    setState({ point: OPERATING_POINTS[index] });
  },

  toggleDrawing() {
    if (!hanging.active || !checkVisible([])) return;
    setState({ isDrawing: !state.isDrawing });
    if (state.isDrawing) getElement("hanging").scrollIntoView({ block: "nearest" });
  },

  selectFinding(finding) {
    setState({ selected: finding.uid });
    hanging.reveal(finding.occurrences.map(({ image, outline }) => [hanging.findTile(image), outline]));
    document.querySelector(".finding.selected").scrollIntoView({ block: "nearest" });
    getElement("hanging").scrollIntoView({ block: "nearest" });
  },

  stepFinding(step) {
    const findings = listVisibleFindings();
    if (!checkVisible([]) || !findings.length) return;
    const index = findings.findIndex((finding) => finding.uid === state.selected);
    const first = step > 0 ? 0 : -1;
    actions.selectFinding(findings.at(index < 0 ? first : (index + step) % findings.length));
  },

  saveVerdict(occurrences, verdict) {
    if (verdict !== "withdrawn" && !checkVisible(occurrences.map(({ image }) => image))) return;
    const requests = occurrences.map(({ image, lesion }) => ({ image_id: image.id, mark: lesion.id, verdict }));
    server.save("feedback", () => requests);
  },

  saveSelectedVerdict(verdict) {
    const finding = findFinding(state.selected);
    if (finding) actions.saveVerdict(finding.occurrences, verdict);
    else if (checkVisible([])) showToast("Choose a finding first, with N or a click.");
  },

  confirm(image, isComplete) {
    if (isComplete && !checkVisible([image])) return;
    const verdict = isComplete ? "complete" : "withdrawn";
    const hidesRequiredMarks = OPERATING_POINTS.indexOf(state.point) < OPERATING_POINTS.indexOf(view.operating_point);
    if (isComplete && image.review.unjudged && hidesRequiredMarks) setState({ point: view.operating_point });
    const followsLocalChange = server.pendingSaveCount > 0;
    const getSeenStamp = () => (followsLocalChange ? getStampAfterLocalChange(image) : image.review.stamp);
    server.save("feedback", () => [{ image_id: image.id, verdict, seen: getSeenStamp() }]);
  },

  confirmActive() {
    if (hanging.active) actions.confirm(findImage(hanging.active.image.id), true);
  },

  async undo() {
    if (!checkVisible([])) return;
    await server.waitUntilSaved();
    const action = view.undoable;
    if (!action) showToast("There is nothing to undo in this study.");
    else if (await server.save("feedback/undo", () => null)) showToast(`Undone: ${action}.`);
  },

  /** Follows the link `id` after pending saves finish, unless one of them fails. */
  async navigate(id) {
    const wasSaving = server.pendingSaveCount > 0;
    await server.waitUntilSaved();
    if (wasSaving && server.hasLostChange) return;
    if (getElement(id).href) location.assign(getElement(id).href);
    else showToast(`The worklist has no ${id} study.`);
  },

  toggleHelp() {
    getElement("help").open = !getElement("help").open;
    getElement("help").scrollIntoView({ block: "nearest" });
  },
};

function setState(changes) {
  Object.assign(state, changes);
  render();
}

function setView(updated) {
  if (updated.revision !== view.revision) {
    showNotification(`The report changed while this page was open. The page now shows revision ${updated.revision}.`);
    Object.assign(state, { point: updated.operating_point, selected: null, isDrawing: false });
    hanging.maximize(null);
  }
  view = updated;
  render();
}

function showNotification(text) {
  getElement("notification-text").textContent = text;
  getElement("notification").hidden = false;
}

function render() {
  const focused = document.activeElement.id;
  hanging.hang(view);
  hanging.setDrawing(state.isDrawing);
  const visibleFindings = listVisibleFindings();
  for (const tile of hanging.tiles) tile.setMarks(listImageMarks(tile.image.id, visibleFindings, state.selected));
  renderControls();
  renderLists(visibleFindings);
  if (focused) getElement(focused)?.focus({ preventScroll: true });
}

function renderControls() {
  getElement("toggle").ariaPressed = state.isShown;
  getElement("toggle-text").textContent = state.isShown ? "Hide CAD marks" : "Show CAD marks";
  getElement("cad").hidden = !state.isShown;
  getElement("marks-hidden-hint").hidden = state.isShown;
  getElement("feedback").hidden = !hanging.tiles.length;
  getElement("draw").ariaPressed = state.isDrawing;
  getElement("drawing-hint").hidden = !state.isDrawing;
  getElement("undo").disabled = !view.undoable;
  getElement("undo").title = view.undoable ? `Undo ${view.undoable}` : "";
  setPressedButton(getElement("points"), state.point);
  setPressedButton(getElement("kinds"), state.kind);
}

function renderLists(visibleFindings) {
  const cards = visibleFindings.map((finding) =>
    createFindingCard(finding, finding.uid === state.selected, reader, actions),
  );
  const placeholder = createElement("li", { class: "dim" }, "The report holds no mark at this operating point.");
  getElement("count").textContent = `In this list: ${cards.length}`;
  getElement("count").hidden = cards.length < 2;
  getElement("findings").replaceChildren(...(cards.length ? cards : [placeholder]));
  const rows = hanging.tiles.map((tile) => createExportRow(findImage(tile.image.id), reader, actions));
  getElement("export").replaceChildren(...rows);
}

function saveViewState() {
  const hasLostChange = server.hasLostChange || server.pendingSaveCount > 0;
  const viewState = { study: view.study.id, reader, csrfToken, state, hanging: hanging.viewState, hasLostChange };
  sessionStorage.setItem(VIEW_STATE_KEY, JSON.stringify(viewState));
}

/** Restores the view state after a new login. Otherwise a study opens without marks. */
function restoreViewState() {
  const viewState = JSON.parse(sessionStorage.getItem(VIEW_STATE_KEY));
  if (viewState?.study !== view.study.id || viewState.reader !== reader || viewState.csrfToken === csrfToken) return;
  hanging.viewState = viewState.hanging;
  setState({ ...viewState.state, isDrawing: false });
  if (viewState.hasLostChange) showNotification("Your last change before the login was not saved. Please repeat it.");
}

function onClick(id, action) {
  getElement(id).addEventListener("click", action);
}

/** A click re-renders the list, so the second click of a double click would hit another element. */
function ignoreDoubleClick(event) {
  if (event.detail < 2) return;
  event.preventDefault();
  event.stopPropagation();
}

getElement("feedback").addEventListener("click", ignoreDoubleClick, { capture: true });
onClick("toggle", actions.toggleMarks);
onClick("draw", actions.toggleDrawing);
onClick("undo", actions.undo);
onClick("reset", () => hanging.reset());
onClick("notification-close", () => (getElement("notification").hidden = true));
onClick("points", ({ target }) => target.value && setState({ point: target.value }));
onClick("kinds", ({ target }) => target.value && setState({ kind: target.value }));
bindKeys(actions, hanging);
addEventListener("pagehide", saveViewState);
render();
restoreViewState();
