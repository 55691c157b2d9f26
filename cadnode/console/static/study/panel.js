// The side panel: a card for each finding, and the export status of each image.

import { joinClasses, createElement } from "./elements.js";

const OUTCOMES = {
  unjudged: "Not judged yet.",
  label: "Exported as a lesion.",
  rejected: "Not exported.",
  disputed: "The readers disagree, so it is not exported.",
  duplicate: "Another label here is exported in its place.",
};
const VERDICT_LABELS = { accepted: "Accepted", rejected: "Rejected", added: "Drawn" };

/** Creates a finding's card. `actions` has selectFinding(finding) and saveVerdict(occurrences, verdict). */
export function createFindingCard(finding, isSelected, reader, actions) {
  const viewCount = new Set(finding.occurrences.map(({ image }) => image.id)).size;
  const title = viewCount > 1 ? `${finding.title}, in ${viewCount} views` : finding.title;
  const onclick = (event) => {
    const isVerdict = event.target.closest(".verdicts button");
    if (!isVerdict) actions.selectFinding(finding);
  };
  return createElement(
    "li",
    { class: joinClasses("finding", finding.kind, isSelected && "selected"), onclick },
    createElement("button", { class: "title", id: `title-${finding.uid}` }, title),
    ...finding.occurrences.map((occurrence) => createOccurrenceRow(occurrence, reader, actions)),
  );
}

function createOccurrenceRow(occurrence, reader, actions) {
  const { image, lesion, mark } = occurrence;
  const userVerdict = Object.hasOwn(lesion.verdicts, reader) && lesion.verdicts[reader];
  const createButton = (label, verdict, attributes) => {
    const onclick = () => actions.saveVerdict([occurrence], verdict);
    const id = `${verdict}-${lesion.id}`;
    const disabled = !image.picture.is_kept;
    const ariaLabel = `${label} in ${image.label}`;
    return createElement("button", { id, "aria-label": ariaLabel, disabled, onclick, ...attributes }, label);
  };
  const createToggle = (label, verdict) =>
    createButton(label, verdict, { "aria-pressed": String(userVerdict === verdict) });
  const clearButton = userVerdict && createButton("Clear", "withdrawn", { class: "link-button" });
  const verdictButtons = [createToggle("Accept", "accepted"), createToggle("Reject", "rejected"), clearButton];
  const buttons = userVerdict === "added" ? [createButton("Remove", "withdrawn")] : verdictButtons;
  const outcomeClasses = joinClasses("outcome", lesion.consensus, image.left_out && "left-out");
  return createElement(
    "div",
    { class: "occurrence" },
    createElement("p", { class: "verdicts" }, createElement("strong", {}, image.label), ...buttons),
    mark && createElement("p", { class: "dim" }, describeMark(mark)),
    createElement("p", { class: outcomeClasses }, formatOutcome(occurrence, reader)),
  );
}

function describeMark(mark) {
  const phrases = [...mark.descriptors, `certainty ${Math.round(mark.certainty_percent)}%`];
  return phrases.join(", ").replaceAll(" mm", "\u00a0mm");
}

function formatOutcome({ image, lesion }, reader) {
  const verdictLabels = Object.entries(lesion.verdicts).map(
    ([name, verdict]) => `${VERDICT_LABELS[verdict]} by ${formatUserName(name, reader)}.`,
  );
  const result = image.left_out ? "The image is not exported." : OUTCOMES[lesion.consensus];
  return [...verdictLabels, result].join(" ");
}

/** Creates the row with the export status of `image`. `actions` has confirm(image, isComplete). */
export function createExportRow(image, reader, actions) {
  const { confirmed_by: confirmedBy, lapsed_for: lapsedFor } = image.review;
  const isConfirmed = confirmedBy.includes(reader);
  const onclick = (event) => {
    event.preventDefault(); // the checkbox reflects the stored state only
    actions.confirm(image, !isConfirmed);
  };
  const disabled = !image.picture.is_kept;
  const id = `complete-${image.id}`;
  const checkbox = createElement("input", { type: "checkbox", id, checked: isConfirmed, disabled, onclick });
  const hasLapsed = lapsedFor.includes(reader);
  const lapsed = hasLapsed && createElement("span", { class: "skipped" }, " Changed since you confirmed it.");
  const status = createElement("span", { class: "export-status" }, formatExportStatus(image, reader), lapsed);
  return createElement("li", {}, createElement("label", {}, checkbox, image.label), status);
}

function formatExportStatus(image, reader) {
  if (image.left_out) return `Not exported. ${image.left_out}`;
  if (!image.is_exported) return "Not exported.";
  const count = image.review.lesions.filter((lesion) => lesion.consensus === "label").length;
  const lesions = count === 1 ? "1 lesion" : `${count || "No"} lesions`;
  const names = image.review.confirmed_by.map((name) => formatUserName(name, reader));
  return names.length ? `${lesions}, confirmed by ${names.join(" and ")}.` : `${lesions}, not confirmed.`;
}

function formatUserName(name, reader) {
  return name === reader ? "you" : name;
}
