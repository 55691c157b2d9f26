// Groups the lesions of a study's images into findings. A finding has one occurrence for each view that shows it.

import { joinClasses } from "./elements.js";
import { getCorners } from "./geometry.js";

export const OPERATING_POINTS = ["specific", "default", "sensitive"];
const CONSENSUS_SUFFIXES = { unjudged: "", label: " ✓", duplicate: " ✓", rejected: " ✗", disputed: " ?" };

/** Returns the findings at an operating point, in the report's order. A lesion with a verdict is always included. */
export function groupFindings(view, point) {
  const findings = new Map();
  const displayedImages = view.hanging.flatMap((slot) => view.images.filter((image) => image.id === slot.image_id));
  for (const image of displayedImages) {
    for (const lesion of image.review.lesions) {
      const mark = image.marks.find((candidate) => candidate.tracking_uid === lesion.id);
      const isJudged = lesion.consensus !== "unjudged";
      if (!isJudged && OPERATING_POINTS.indexOf(mark.marked_from) > OPERATING_POINTS.indexOf(point)) continue;
      const uid = mark?.lesion_uid ?? lesion.id;
      const { title, region } = lesion;
      if (!findings.has(uid)) findings.set(uid, { uid, title, kind: region.kind, occurrences: [] });
      const outline = mark?.outline ?? getCorners(region.box);
      findings.get(uid).occurrences.push({ image, lesion, mark, outline });
    }
  }
  return [...findings.values()].sort((a, b) => getFindingNumber(a) - getFindingNumber(b));
}

/** Returns the marks of `findings` in the image `imageId`. */
export function listImageMarks(imageId, findings, selectedUid) {
  return findings.flatMap((finding) =>
    finding.occurrences
      .filter(({ image }) => image.id === imageId)
      .map((occurrence) => buildMark(finding, occurrence, finding.uid === selectedUid)),
  );
}

function buildMark({ uid, title, kind }, { lesion, mark, outline }, isSelected) {
  const { consensus, region } = lesion;
  const isOptional = mark && !mark.is_required && consensus === "unjudged";
  const hasDistinctBox = mark && region.box.some((value, index) => Math.abs(value - mark.box[index]) > 1);
  return {
    uid,
    title: shortenTitle(title) + CONSENSUS_SUFFIXES[consensus],
    classes: joinClasses("mark", kind, consensus, !mark && "drawn", isOptional && "optional", isSelected && "selected"),
    outline,
    exportedBox: hasDistinctBox && consensus === "label" && region.box,
  };
}

function shortenTitle(title) {
  return title.replace("Calcification cluster", "Cluster").replace("calcification cluster", "cluster");
}

/** Drawings have no number, and come last. */
function getFindingNumber(finding) {
  return Number(finding.title.match(/\d+/)?.[0] ?? Number.MAX_SAFE_INTEGER);
}
