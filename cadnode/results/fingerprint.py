"""A digest that detects whether two reports of a study have the same content."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from pydicom import Dataset

from cadnode.findings.lesions import Finding
from cadnode.findings.readings import ImageReading, StudyReading
from cadnode.intake.header import Header
from cadnode.results.marks import get_finding_attributes


def compute_report_fingerprint(reading: StudyReading, headers: Mapping[str, Header], identity: Dataset) -> str:
    """Return a digest of the patient and study, and of what a report says of each image.

    The node stores it, so it hashes explicit keys and values, not the classes that hold them. Images that are merely
    named as not analysed are left out: a tomosynthesis volume that arrives late is no reason for another report.
    """
    fields = {
        "identity": [[element.keyword, str(element.value)] for element in identity.iterall() if element.VR != "SQ"],
        "model": reading.model.fingerprint,
        "unusable_files": reading.unusable_files,
        "images": [
            _get_image_fields(reading, image, headers[image.sop_instance_uid])
            for image in reading.read + reading.unread
        ],
    }
    optional_fields = {
        "missing_views": reading.missing_views or None,
        "other_patient_image_count": len(reading.other_patient_images) or None,
    }
    fields |= _drop_none(optional_fields)
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()


def _get_image_fields(reading: StudyReading, image: ImageReading, header: Header) -> dict[str, Any]:
    assessment = image.assessment
    fields = {
        "sop_instance_uid": image.sop_instance_uid,
        "series_instance_uid": header.series_instance_uid,
        "label": image.label,
        "reason": image.reason,
        "earlier_model": image.earlier_model,
        "not_searched": reading.get_failed_searches(image) or None,
        "birads": assessment and assessment.birads,
        "malignancy": assessment and assessment.malignancy,
        "has_unlocalized_finding": image.has_unlocalized_finding or None,
        "density": assessment and assessment.density,
        "marks": [_get_mark_fields(finding) for finding in image.findings if finding.operating_point is not None],
    }
    return _drop_none(fields)


def _get_mark_fields(finding: Finding) -> dict[str, Any]:
    fields = {
        "kind": finding.kind,
        "score": finding.score,
        "operating_point": finding.operating_point,
        "pair": finding.pair,
        "outline": finding.outline,
    }
    return _drop_none(fields | get_finding_attributes(finding))


def _drop_none(fields: dict[str, Any]) -> dict[str, Any]:
    """Omit None values, so that a field which a later release adds changes no stored reading's digest."""
    return {name: value for name, value in fields.items() if value is not None}
