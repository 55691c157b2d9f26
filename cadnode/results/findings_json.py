"""A reading as findings.json."""

import json
from dataclasses import asdict
from typing import Any

from cadnode.findings.lesions import Finding
from cadnode.findings.readings import ImageReading
from cadnode.results.marks import Mark, get_finding_attributes
from cadnode.results.report_text import format_study_status
from cadnode.results.revision import RESEARCH_NOTICE, Revision

FINDINGS_FILE = "findings.json"


def format_findings_json(revision: Revision) -> str:
    """Return the text of findings.json."""
    return json.dumps(build_findings_content(revision)) + "\n"


def build_findings_content(revision: Revision) -> dict[str, Any]:
    """Return the content of findings.json. The classes in `api/results.py` declare each key as an attribute."""
    reading = revision.reading
    triage = reading.exam_triage
    marks = {(id(mark.image), id(mark.finding)): mark for mark in revision.marks}
    unread_ids = set(map(id, reading.unread))
    not_analysed_ids = set(map(id, reading.not_analysed))

    def build_image_entry(image: ImageReading) -> dict[str, Any]:
        assessment = image.assessment
        return {
            "sop_instance_uid": image.sop_instance_uid,
            "laterality": image.laterality,
            "view": image.view,
            "status": image.status,
            "reason": image.reason,
            "standing": image.standing,
            "unread": id(image) in unread_ids,
            "not_analysed": id(image) in not_analysed_ids,
            "earlier_model": image.earlier_model,
            "acquisition": assessment and assessment.acquisition,
            "birads": reading.conclude_image(image).birads,
            "density": assessment and assessment.density,
            "malignancy": assessment and assessment.malignancy,
            "has_unlocalized_finding": image.has_unlocalized_finding,
            "searched": assessment.searched if assessment else [],
            "not_searched": reading.get_failed_searches(image),
            "findings": [
                _build_finding_entry(finding, marks.get((id(image), id(finding)))) for finding in image.findings
            ],
        }

    return {
        "study_instance_uid": reading.study_instance_uid,
        "summary": format_study_status(reading),
        "notice": RESEARCH_NOTICE,
        "model_name": reading.model.name,
        "model_checksum": reading.model.checksum,
        "operating_point": reading.model.shown_point,
        "localizes": reading.localizes,
        "complete": reading.is_complete,
        "missing_views": list(reading.missing_views),
        "gaps": [asdict(gap) for gap in reading.gaps],
        "unusable_files": reading.unusable_files,
        "score": reading.score,
        "scores": {side: reading.conclude_breast(side).breast_score for side in "RL"},
        "max_image_score": reading.conclusion.max_image_score,
        "triage": triage and triage.band,
        "triage_rank": triage and triage.rank,
        "density": reading.density,
        "birads": {side: reading.get_birads(side) for side in "RL"},
        "images": [build_image_entry(image) for image in reading.images],
    }


def _build_finding_entry(finding: Finding, mark: Mark | None) -> dict[str, Any]:
    return {
        "kind": finding.kind,
        "score": finding.score,
        "shown": finding.shown,
        "marked_from": finding.marked_from,
        "name": mark and mark.name,
        "tracking_uid": mark and mark.tracking_uid,
        "lesion_uid": mark and mark.lesion_uid,
        **get_finding_attributes(finding),
        "features": finding.features,
        "box": finding.box,
        "outline": finding.outline,
    }
