"""Assigns BI-RADS categories. A category is 4 or 5 exactly where a mark is suspicious or an image is positive."""

from collections.abc import Sequence
from dataclasses import replace

from cadnode.findings.assessment import Assessment
from cadnode.findings.lesions import Finding
from cadnode.findings.model_identity import ModelIdentity, OperatingPoint, OperatingPoints
from cadnode.options import PointName

NEGATIVE = 1
BENIGN = 2
PROBABLY_BENIGN = 3
SUSPICIOUS = 4
HIGHLY_SUGGESTIVE = 5
_MIN_LESION_SCORE = 0.5  # the score from which a finding without a mark still counts as a lesion
_SPECIFIC_FRACTION = 2 / 3  # of the score range of BI-RADS 4, which the specific point may hide at most


def assign_birads(finding: Finding, model: ModelIdentity) -> Finding:
    """Returns a copy of the thresholded `finding` with `birads` set."""
    return replace(finding, birads=_get_lesion_category(finding, model))


def _get_lesion_category(finding: Finding, model: ModelIdentity) -> int | None:
    if finding.suspicious:
        return _get_positive_category(finding.max_suspicion, model)
    if finding.operating_point is not None and finding.score >= _MIN_LESION_SCORE:
        return PROBABLY_BENIGN
    return None


def _get_positive_category(score: float, model: ModelIdentity) -> int:
    threshold = model.highly_suggestive_from
    return HIGHLY_SUGGESTIVE if threshold is not None and score >= threshold else SUSPICIOUS


def get_breast_category(views: Sequence[Assessment], has_benign_finding: bool, model: ModelIdentity) -> int:
    """Returns the highest category of the lesions and positive scores in `views`, or else 2 or 1."""
    findings = [finding for view in views for finding in view.findings]
    categories = [finding.birads for finding in findings if finding.birads]
    categories += [_get_positive_category(view.malignancy, model) for view in views if view.has_unlocalized_finding]
    if categories:
        return max(categories)
    return BENIGN if has_benign_finding or any(finding.score >= _MIN_LESION_SCORE for finding in findings) else NEGATIVE


def limit_specific_threshold(threshold: float, default_threshold: float, highly_suggestive_from: float | None) -> float:
    """Returns the specific point's `threshold`, lowered if needed to show all of BI-RADS 5 and the top of BI-RADS 4."""
    if highly_suggestive_from is None:
        return threshold
    limit = default_threshold + _SPECIFIC_FRACTION * (highly_suggestive_from - default_threshold)
    return min(threshold, max(default_threshold, round(limit, 6)))


def limit_specific_points(tables: OperatingPoints, highly_suggestive_from: float | None) -> OperatingPoints:
    """Applies `limit_specific_threshold` to `tables`. A point that it lowers loses its validation metrics."""
    limited = dict(tables)
    for acquisition, points in tables.items():
        if [point.name for point in points[:2]] == [PointName.SPECIFIC, PointName.DEFAULT]:
            specific, default = points[:2]
            threshold = limit_specific_threshold(specific.threshold, default.threshold, highly_suggestive_from)
            if threshold < specific.threshold:
                limited[acquisition] = (OperatingPoint(specific.name, threshold, None, None), *points[1:])
    return limited
