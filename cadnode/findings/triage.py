"""Assigns an exam a triage band, and ranks it against a reference population."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from cadnode.findings.assessment import Assessment
from cadnode.findings.conclusion import LOWEST_SUSPICIOUS_CATEGORY
from cadnode.findings.model_identity import ModelIdentity
from cadnode.findings.triage_reference import select_reference


class TriageBand(StrEnum):
    """How much attention an exam needs, in ascending order."""

    LOW = "low"
    INTERMEDIATE = "intermediate"
    HIGH = "high"


@dataclass(frozen=True)
class Triage:
    """An exam's band and rank."""

    band: TriageBand
    rank: int | None  # its decile, from 1 to 10; None if the bundle has no reference population


def compute_triage(
    assessments: Sequence[Assessment], model: ModelIdentity, earlier_assessments: Sequence[Assessment] = ()
) -> Triage:
    """Returns the highest band and rank of an exam's images, which are at least one, as if the exam were complete.

    `assessments` are by `model`. `earlier_assessments` are by other models, whose scores are not on its scale: they
    leave the exam without a rank, and it cannot be low.
    """
    triages = [_compute_image_triage(assessment, model) for assessment in assessments]
    triages += [
        Triage(_get_band_by_category(assessment, is_never_low=True), None) for assessment in earlier_assessments
    ]
    ranks = [triage.rank for triage in triages if triage.rank]
    band = max((triage.band for triage in triages), key=list(TriageBand).index)
    return Triage(band, max(ranks) if len(ranks) == len(triages) else None)


def _compute_image_triage(assessment: Assessment, model: ModelIdentity) -> Triage:
    is_marked = _is_marked_at_any_point(assessment, model)
    reference = select_reference(model.triage_references, assessment.acquisition, assessment.make)
    if reference is None:
        return Triage(_get_band_by_category(assessment, is_marked), None)
    score = assessment.malignancy
    if score >= reference.high_from:
        band = TriageBand.HIGH
    elif score >= reference.low_below or is_marked or assessment.birads >= LOWEST_SUSPICIOUS_CATEGORY:
        band = TriageBand.INTERMEDIATE
    else:
        band = TriageBand.LOW
    return Triage(band, reference.get_rank(score))


def _get_band_by_category(assessment: Assessment, is_never_low: bool) -> TriageBand:
    if assessment.birads >= LOWEST_SUSPICIOUS_CATEGORY:
        return TriageBand.HIGH
    return TriageBand.INTERMEDIATE if is_never_low else TriageBand.LOW


def _is_marked_at_any_point(assessment: Assessment, model: ModelIdentity) -> bool:
    """Returns whether any operating point marks a finding of `assessment`, or makes its image score positive."""
    image_points = model.image_operating_points.get(assessment.acquisition, ())
    is_positive = any(assessment.malignancy >= point.threshold for point in image_points)
    return is_positive or any(finding.marked_from for finding in assessment.findings)
