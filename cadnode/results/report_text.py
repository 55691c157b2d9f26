"""Formats a reading as report text."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from cadnode.findings.assessment import Assessment
from cadnode.findings.conclusion import LOWEST_SUSPICIOUS_CATEGORY
from cadnode.findings.lesions import Finding, LesionKind
from cadnode.findings.readings import ImageReading, StudyReading
from cadnode.results.lesion_codes import KINDS
from cadnode.results.marks import build_marks, get_finding_attributes
from cadnode.results.revision import RESEARCH_NOTICE, Revision

_PHRASES = {
    "long_axis_mm": "{:.0f} mm",
    "calcifications": "{} calcifications",
    "shape": "{}",
    "margins": "{} margins",
    "region": "{}",
    "depth": "{} third",
    "nipple_distance_mm": "about {:.0f} mm from the nipple",
    "suspicion": "suspicion {:.2f}",
    "birads": "BI-RADS {}",
}
_BREASTS = {"R": "right breast", "L": "left breast"}
_DOES_NOT_LOCALIZE = "The model does not localize findings."
_NOT_LOCALIZED = "The model does not localize this result."
_MARK_HIDDEN = "A suspicious finding's mark is not shown at this operating point."
_COMPOSITIONS = {
    "a": "almost entirely fatty",
    "b": "scattered fibroglandular density",
    "c": "heterogeneously dense",
    "d": "extremely dense",
}


class Statement(NamedTuple):
    """What a report says of one image."""

    text: str
    is_gap: bool  # whether it leaves the study incomplete


def format_descriptors(attributes: Mapping[str, Any]) -> list[str]:
    """Return a phrase for each value in `attributes`, which has the keys of `get_finding_attributes`."""
    phrases = [
        template.format(attributes[name]) for name, template in _PHRASES.items() if attributes.get(name) is not None
    ]
    if not attributes.get("suspicious", True):
        phrases.append("of low suspicion")
    return phrases


def describe_finding(finding: Finding) -> str:
    """Describe a finding in one phrase."""
    return ", ".join(format_descriptors(get_finding_attributes(finding)))


def format_image_status(image: ImageReading) -> str:
    """Say whether an image was read, and with what result."""
    assessment = image.assessment
    if assessment is None:
        return f"NOT READ. {image.reason}"
    sentences = [_describe_result(assessment), *_describe_search_gaps(assessment)]
    if image.is_synthetic:
        sentences.append("It is a synthetic 2D image, on which the model has not been tested.")
    if image.earlier_model:
        sentences.append(f"Read by the earlier model {image.earlier_model[:12]}, since its pixels are no longer kept.")
    # A lower category is left to `format_overview`, since it holds only if the breast's other views were read too.
    if assessment.birads >= LOWEST_SUSPICIOUS_CATEGORY:
        source = "" if image.shown else " for this breast, from all its views"
        sentences.append(f"Estimated BI-RADS {assessment.birads}{source}.")
    return " ".join(sentences)


def _describe_result(assessment: Assessment) -> str:
    """State an image's marks, or its score if the marks do not account for it."""
    if assessment.has_unlocalized_finding or not assessment.localizes:
        result = "POSITIVE" if assessment.has_unlocalized_finding else "below the threshold"
        note = _explain_missing_mark(assessment.findings) if assessment.localizes else _DOES_NOT_LOCALIZE
        return f"Read, score {assessment.malignancy:.2f}, {result}. {note}"
    counts = Counter(finding.kind for finding in assessment.findings if finding.shown)
    marked = ", ".join(_format_count(count, KINDS[kind].title.lower(), kind.plural) for kind, count in counts.items())
    return f"Read, {marked or 'nothing'} marked."


def _explain_missing_mark(findings: Iterable[Finding]) -> str:
    """Say why a positive image has no shown mark."""
    is_hidden = any(finding.suspicious and not finding.shown for finding in findings)
    return _MARK_HIDDEN if is_hidden else _NOT_LOCALIZED


def _describe_search_gaps(assessment: Assessment) -> list[str]:
    """Name the searches that did not run on an image or missed some of its tissue, each with its reason."""
    kinds_by_reason: dict[str, list[str]] = {}
    for kind in LesionKind:
        if kind not in assessment.searched:
            kinds_by_reason.setdefault(assessment.not_searched.get(kind, ""), []).append(kind.plural)
    gaps = [f"NOT SEARCHED for {' or '.join(kinds)}. {reason}".strip() for reason, kinds in kinds_by_reason.items()]
    if assessment.hidden_tissue:
        gaps.append(f"Part of its tissue was NOT SEARCHED. {assessment.hidden_tissue}")
    return gaps


def build_image_statements(reading: StudyReading) -> list[Statement]:
    """Return the status of each file and image, beginning with those that leave the study incomplete."""
    statements = [Statement(f"A file: NOT READ. {reason}", True) for reason in reading.unusable_files]
    statements += [Statement(f"{label}: MISSING. The exam has no such image.", True) for label in reading.missing_views]
    for image in reading.unread + reading.read:
        is_gap = image.assessment is None or bool(reading.get_failed_searches(image))
        statements.append(Statement(f"{image.label}: {format_image_status(image)}", is_gap))
    # One statement per label and reason, since tomosynthesis may come as many slices.
    not_analysed_counts = Counter((image.label, image.reason) for image in reading.not_analysed)
    for (label, reason), count in not_analysed_counts.items():
        name = label if count == 1 else f"{label} ({count} images)"
        statements.append(Statement(f"{name}: Not analysed. {reason}", False))
    return statements


def format_study_status(reading: StudyReading) -> str:
    """Say how much of a study was read, and whether anything was marked."""
    read_count = len(reading.read)
    unread_count = len(reading.unread)
    if not read_count:
        if reading.not_analysed and not unread_count:
            return "WITHDRAWN: every image was rejected."
        return "NOT READ: no image of this study could be read."
    outcome = _format_outcome(reading)
    if reading.is_complete:
        return f"{read_count} of {_format_count(read_count, 'image', 'images')} read, {outcome}"
    gaps = [f"missing {', '.join(reading.missing_views)}"] if reading.missing_views else []
    if unread_count:
        gaps.append(f"{unread_count} of {read_count + unread_count} images not read")
    if reading.partly_searched:
        gaps.append(f"{len(reading.partly_searched)} of {read_count + unread_count} images not fully searched")
    if reading.unusable_files:
        gaps.append(_format_count(len(reading.unusable_files), "unusable file", "unusable files"))
    if reading.other_patient_images:
        gaps.append(
            f"{_format_count(len(reading.other_patient_images), 'image', 'images')} of another patient not read"
        )
    return f"INCOMPLETE: {'; '.join(gaps)}. The rest was read {outcome}"


def _format_outcome(reading: StudyReading) -> str:
    """Count the marked lesions, and name the positive images without a mark. One lesion in two views is one finding."""
    results = []
    marks = [mark for mark in build_marks(reading) if mark.finding.shown]
    if marks:
        lesion_count = len({mark.lesion_uid for mark in marks})
        in_views = f" ({len(marks)} marks)" if len(marks) > lesion_count else ""
        results.append(f"{_format_count(lesion_count, 'finding', 'findings')}{in_views}")
    labels = dict.fromkeys(image.label for image in reading.read if image.has_unlocalized_finding)
    if labels:
        results.append(f"a POSITIVE score ({', '.join(labels)})")
    if not reading.localizes:
        return f"with {' and '.join(results) or 'no score at or above the threshold'}. {_DOES_NOT_LOCALIZE}"
    if labels:
        return f"with {' and '.join(results)}. {_explain_missing_mark(mark.finding for mark in build_marks(reading))}"
    return f"with {results[0]}." if results else "without findings."


def format_composition(density: str) -> str:
    """State a category of breast density, from a to d."""
    return f"Breast density {density} ({_COMPOSITIONS[density]})."


def format_overview(reading: StudyReading) -> str:
    """State a study's BI-RADS categories, density, score and triage, as far as it has them."""
    sentences = []
    categories = [
        f"{breast} {reading.get_birads(side)}" for side, breast in _BREASTS.items() if reading.get_birads(side)
    ]
    if categories:
        sentences.append(f"Estimated BI-RADS: {', '.join(categories)}.")
    if reading.density:
        sentences.append(format_composition(reading.density))
    if reading.score is not None:
        sentences.append(f"Study score {reading.score:.2f}.")
    if triage := reading.exam_triage:
        rank = f", rank {triage.rank} of 10" if triage.rank else ""
        sentences.append(f"Triage {triage.band}{rank}.")
    return " ".join(sentences)


def format_scope(reading: StudyReading) -> str:
    """State the limitations of the model and of its scores."""
    sentences = []
    supported_kinds = [kind.plural for kind in LesionKind if kind in reading.model.kinds]
    if len(supported_kinds) < len(LesionKind):
        sentences.append(f"This model searches only for {' and '.join(supported_kinds)}.")
    sentences.append("BI-RADS and density are the model's estimates. No score is a probability of cancer.")
    return " ".join(sentences)


def format_impression(revision: Revision) -> str:
    """Write the whole report as one paragraph, with the unread images first."""
    reading = revision.reading
    views = [statement.text for statement in build_image_statements(reading)]
    marks = [f"{mark.name}: {describe_finding(mark.finding)}." for mark in revision.shown]
    parts = [
        format_study_status(reading),
        *views,
        *marks,
        format_overview(reading),
        format_scope(reading),
        RESEARCH_NOTICE,
    ]
    return " ".join(part for part in parts if part)


def _format_count(count: int, singular: str, plural: str) -> str:
    noun = singular if count == 1 else plural
    return f"{count} {noun}"
