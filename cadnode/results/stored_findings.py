"""Reads a stored findings.json, whichever release wrote it."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pydicom

from cadnode.findings.conclusion import Conclusion, CoverageGap, ImageCoverage, collect_gaps, select_gaps
from cadnode.findings.lesions import LesionKind
from cadnode.findings.readings import ReconciliationStatus, Status
from cadnode.options import PointName, ResultKind
from cadnode.results.findings_json import FINDINGS_FILE
from dicom_sr_templates import read_report

_NO_STORED_REASON = "Its pixels were too coarse, or the model of that time did not know them."


def read_findings(directory: Path) -> dict[str, Any]:
    """Return the findings.json in `directory`, upgraded to the current keys for the study and its images.

    Raises OSError if a file is missing, and ValueError if it is corrupt.
    """
    content = json.loads((directory / FINDINGS_FILE).read_bytes())
    if "unusable_files" not in content:
        _upgrade_content(content, directory)
    if "model_name" not in content:  # up to release 0.3.0, models had no name, and all localized
        content.update(model_name=None, localizes=True)
        for image in content["images"]:
            image["has_unlocalized_finding"] = False
    if "gaps" not in content:
        _add_gaps(content)
    return content


def conclude_entries(images: list[dict[str, Any]], gaps: tuple[CoverageGap, ...]) -> Conclusion:
    """Return the Conclusion on `images`, which are entries of a findings.json."""
    read = [image for image in images if image["status"] == Status.READ]
    return Conclusion.from_images([(image["malignancy"], image["birads"] or None) for image in read], gaps)


def _add_gaps(content: dict[str, Any]) -> None:
    """Add what releases up to 0.3.0 did not store. They expected no views, and gave scores despite a gap."""
    images = content["images"]
    gaps = collect_gaps(map(_get_coverage, images), content["unusable_files"])
    if not (content["complete"] or gaps):
        gaps = (CoverageGap(None, content["summary"]),)
    exam = conclude_entries(images, gaps)
    content.update(missing_views=[], triage=None, triage_rank=None, gaps=[asdict(gap) for gap in exam.gaps])
    content.update(score=exam.exam_score, max_image_score=exam.max_image_score)
    for image in images:
        image["birads"] = conclude_entries([image], select_gaps(gaps, image["laterality"])).birads


def _get_coverage(image: dict[str, Any]) -> ImageCoverage:
    unread_reason = image["reason"] if image["unread"] else None
    failed_searches = {LesionKind(kind): reason for kind, reason in image["not_searched"].items()}
    return ImageCoverage(image["laterality"], image["view"], unread_reason, failed_searches)


def _upgrade_content(content: dict[str, Any], directory: Path) -> None:
    """Add what releases 0.1.0 and 0.2.0 did not store. They called a study complete even if a search had not run."""
    images = content["images"]
    unread = _find_unread_uids(images, directory)
    for image in images:
        is_read = image["status"] == Status.READ
        searched = image.setdefault("searched", [LesionKind.MASS] if is_read else [])
        image["not_searched"] = {kind: _NO_STORED_REASON for kind in LesionKind if is_read and kind not in searched}
        image["unread"] = image["sop_instance_uid"] in unread
        image.update(standing=ReconciliationStatus.CURRENT, not_analysed=False, earlier_model=None, acquisition=None)
    has_gap = any(image["unread"] or image["not_searched"] for image in images)
    content["complete"] = any(image["status"] == Status.READ for image in images) and not has_gap
    content["unusable_files"] = []
    content.setdefault("operating_point", PointName.DEFAULT)
    content.setdefault("birads", {})
    content.setdefault("density", None)


def _find_unread_uids(images: list[dict[str, Any]], directory: Path) -> set[str]:
    """Of the objects that were not read, the CAD SR lists only those that should have been."""
    not_read = {image["sop_instance_uid"] for image in images if image["status"] != Status.READ}
    report_file = directory / f"{ResultKind.CAD_SR}.dcm"
    if not (not_read and report_file.exists()):
        return not_read
    report = read_report(pydicom.dcmread(report_file, force=True))
    return not_read.intersection(image.sop_instance_uid for image in report.images)
