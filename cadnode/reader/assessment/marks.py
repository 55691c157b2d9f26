"""Decides which findings become marks. One lesion gets one mark, however many kinds it resembles."""

from collections.abc import Iterable
from dataclasses import replace

from cadnode.findings.lesions import Finding, LesionKind
from cadnode.findings.mammogram import Acquisition
from cadnode.findings.model_identity import ModelIdentity


def apply_thresholds(
    findings: Iterable[Finding], model: ModelIdentity, acquisition: Acquisition
) -> tuple[Finding, ...]:
    """Gives each finding the first operating point that its suspicion reaches, unless another has its lesion's mark.

    A mark is `suspicious` if it is shown, or if the model's own default point would show it.
    """
    thresholded = [_assign_operating_point(finding, model, acquisition) for finding in findings]
    marked: list[Finding] = []
    for finding in sorted(thresholded, key=_get_precedence_key):
        if any(previous.operating_point is not None and is_same_lesion(finding, previous) for previous in marked):
            finding = replace(finding, operating_point=None, marked_from=None, suspicious=False)
        marked.append(finding)
    return tuple(sorted(marked, key=_get_listing_key))


def is_same_lesion(first: Finding, second: Finding) -> bool:
    """Returns whether two findings of one image are of compatible kinds, and either contains the other's centre."""
    if first.kind.is_soft_tissue != second.kind.is_soft_tissue:
        return False
    return first.contains_point(second.centre) or second.contains_point(first.centre)


def _assign_operating_point(finding: Finding, model: ModelIdentity, acquisition: Acquisition) -> Finding:
    suspicion = finding.max_suspicion
    reached = [point for point in model.operating_points[finding.kind][acquisition] if suspicion >= point.threshold]
    offered = model.get_offered_points(finding.kind, acquisition)
    return replace(
        finding,
        operating_point=next((i for i, point in enumerate(offered) if point in reached), None),
        marked_from=reached[0].name if reached else None,
        suspicious=suspicion >= model.get_lesion_threshold(finding.kind, acquisition),
    )


def _get_precedence_key(finding: Finding) -> tuple[float, ...]:
    """Puts first the finding that takes a lesion's mark: a mass, unless a distortion outranks it."""
    point = float("inf") if finding.operating_point is None else finding.operating_point
    return point, not finding.suspicious, not finding.outranks_mass, finding.kind is not LesionKind.MASS, -finding.score


def _get_listing_key(finding: Finding) -> tuple[float, ...]:
    return not finding.shown, list(LesionKind).index(finding.kind), -finding.score
