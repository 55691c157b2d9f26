"""Turns an exam and the content of its findings.json into rows of the three tables."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from cadnode.findings.conclusion import Conclusion, CoverageGap, select_gaps
from cadnode.findings.readings import Status
from cadnode.findings.triage import TriageBand
from cadnode.results.stored_findings import conclude_entries, read_findings
from cadnode.results.tables.columns import BOX_COLUMNS, SEPARATOR, ExamStatus
from cadnode.results.tables.exam import ExamMetadata

Row = dict[str, Any]  # it may hold more than its table's columns
_Entry = dict[str, Any]  # of findings.json

_MAX_FILES_PER_CELL = 16


class ExamRows(NamedTuple):
    """One exam's part of each table. A lesion's row has its features as a mapping, under "features"."""

    exam: Row
    breasts: list[Row]
    lesions: list[Row]


def load_exam_rows(exam: ExamMetadata, directory: Path) -> ExamRows:
    """Return the rows of `exam`, from the findings.json in `directory` if it has a report."""
    if exam.revision is None:
        return _build_unreported_rows(exam, exam.problem)
    try:
        findings = read_findings(directory)
    except (OSError, ValueError):
        return _build_unreported_rows(exam, "Its result files are lost or corrupt. Have it read again.")
    return build_exam_rows(exam, findings)


def _build_unreported_rows(exam: ExamMetadata, reason: str | None) -> ExamRows:
    files = _join_files(list(exam.source_files.values()))
    return ExamRows(vars(exam) | {"status": ExamStatus.NOT_REPORTED, "reason": reason, "source_file": files}, [], [])


def build_exam_rows(exam: ExamMetadata, findings: _Entry) -> ExamRows:
    """Return the rows of an exam, from the content of its findings.json."""
    images = [image for image in findings["images"] if image["status"] == Status.READ or image["unread"]]
    common_cells = vars(exam) | {"model": findings["model_checksum"], "operating_point": findings["operating_point"]}
    common_cells["localizes"] = localizes = findings["localizes"]
    gaps = tuple(CoverageGap(**gap) for gap in findings["gaps"])
    triage = {name: findings[name] for name in ("triage", "triage_rank")}
    if exam.problem:
        gaps = (CoverageGap(None, exam.problem), *gaps)
        if triage["triage"] != TriageBand.HIGH:
            triage = {}

    breasts = []
    for side in ("R", "L", None):
        side_images = [image for image in images if image["laterality"] == side]
        missing_views = [label for label in findings["missing_views"] if label[0] == side]
        if side_images or (images and missing_views):
            breast = conclude_entries(side_images, select_gaps(gaps, side))
            row = _build_outcome(exam, side_images, breast, missing_views, localizes)
            breasts.append(common_cells | row | {"side": side, "score": breast.breast_score})
    conclusion = conclude_entries(images, gaps)
    row = _build_outcome(exam, images, conclusion, findings["missing_views"], localizes)
    if not images:
        row["reason"] = findings["summary"]
    lesions = [row for image in images for row in _build_lesion_rows(exam, common_cells, image)]
    return ExamRows(common_cells | row | triage | {"score": conclusion.exam_score}, breasts, lesions)


def _build_outcome(
    exam: ExamMetadata, images: list[_Entry], conclusion: Conclusion, missing_views: list[str], localizes: bool
) -> Row:
    """Return the cells that an exam and a breast have in common."""
    read = [image for image in images if image["status"] == Status.READ]
    row: Row = {
        "source_file": _join_files([exam.source_files.get(image["sop_instance_uid"], "") for image in images]),
        "status": ExamStatus.NOT_READ,
        "reason": " ".join(gap.description for gap in conclusion.gaps),
        "missing_views": SEPARATOR.join(missing_views),
        "images_read": len(read),
        "images_not_read": len(images) - len(read),
        "birads": conclusion.birads,
        "max_image_score": conclusion.max_image_score,
    }
    if read:
        row["status"] = ExamStatus.COMPLETE if conclusion.is_complete else ExamStatus.INCOMPLETE
        row["density"] = max(image["density"] or "" for image in read)
        mark_count = sum(finding["shown"] for image in read for finding in image["findings"])
        if mark_count or (localizes and not any(image["has_unlocalized_finding"] for image in read)):
            row["marks"] = mark_count  # otherwise a count of 0 would read as normal
    return row


def _build_lesion_rows(exam: ExamMetadata, common_cells: Row, image: _Entry) -> Iterator[Row]:
    uid = image["sop_instance_uid"]
    image_cells = common_cells | {
        "side": image["laterality"],
        "view": image["view"],
        "sop_instance_uid": uid,
        "source_file": exam.source_files.get(uid),
        "acquisition": image["acquisition"] or exam.acquisition,
        "model": image["earlier_model"] or common_cells["model"],
    }
    for finding in image["findings"]:
        yield image_cells | finding | dict(zip(BOX_COLUMNS, finding["box"], strict=True))


def _join_files(files: list[str]) -> str:
    return SEPARATOR.join(file for file in files[:_MAX_FILES_PER_CELL] if file)
