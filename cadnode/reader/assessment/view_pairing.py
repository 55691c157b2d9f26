"""Rescores a finding with the breast's other projection, in which a lesion is about as far from the nipple."""

import math
from collections.abc import Sequence
from dataclasses import replace

from cadnode.findings.lesions import Finding
from cadnode.reader.assessment.marks import is_same_lesion
from cadnode.reader.assessment.suspicion import compute_clipped_logit
from cadnode.reader.model.linear_scorers import Features, LinearModel, Scorers


def compute_match_features(first: Finding, second: Finding) -> dict[str, float]:
    """Returns how far two located findings differ in location and size."""
    assert first.location and second.location
    distances = first.location.nipple_distance_mm, second.location.nipple_distance_mm
    scale = 20 + sum(distances) / 2  # errors grow with distance
    return {
        "distance_gap": abs(distances[0] - distances[1]) / scale,
        "depth_gap": abs(first.location.behind_nipple_mm - second.location.behind_nipple_mm) / scale,
        "size_gap": compute_size_gap(first, second),
    }


def compute_size_gap(first: Finding, second: Finding) -> float:
    """Returns the absolute log ratio of two findings' long axes, damped for small findings."""
    return abs(math.log(first.long_axis_mm + 4) - math.log(second.long_axis_mm + 4))


def find_counterpart(
    finding: Finding, candidates: Sequence[Finding], match: LinearModel
) -> tuple[Finding | None, float]:
    """Returns the finding of the other view that best supports this one, and how strongly, from 0 to 1."""
    supports = [
        (candidate, candidate.score * match.score(compute_match_features(finding, candidate)))
        for candidate in candidates
    ]
    return max(supports, key=lambda pair: pair[1], default=(None, 0.0))


def compute_second_view_features(finding: Finding, candidates: Sequence[Finding], match: LinearModel) -> Features:
    """Returns a finding's own score, and its support from findings of its kind in the other view."""
    _, support = find_counterpart(
        finding, [candidate for candidate in candidates if candidate.kind is finding.kind], match
    )
    return {"own": compute_clipped_logit(finding.score), "support": math.sqrt(support)}


def add_second_view_features(
    finding: Finding, neighbors: Sequence[Finding], candidates: Sequence[Finding], scorers: Scorers
) -> Finding:
    """Returns a located finding with the score and the features that `candidates`, of the other projection, give it.

    `neighbors` are the findings of its own image. Its counterpart's `malignant` counts only if it is the best match
    for that counterpart among them: a cancer is no evidence for another candidate at the same depth.
    """
    assert scorers.match
    matched, support = find_counterpart(finding, _select_comparable(finding, candidates), scorers.match)
    features = finding.features | {"support": math.sqrt(support), "has_other_view": 1.0}
    if matched and "malignant" in features and "malignant" in matched.features:
        best_match, _ = find_counterpart(matched, _select_comparable(matched, neighbors), scorers.match)
        if best_match and is_same_lesion(finding, best_match):
            features["malignant"] = (features["malignant"] + support * matched.features["malignant"]) / (1 + support)
    score = finding.score
    if finding.kind in scorers.second_view:
        score = scorers.second_view[finding.kind].score(
            compute_second_view_features(finding, candidates, scorers.match)
        )
    return replace(finding, score=round(score, 6), features=features)


def _select_comparable(finding: Finding, candidates: Sequence[Finding]) -> list[Finding]:
    return [
        candidate
        for candidate in candidates
        if candidate.location and candidate.kind.is_soft_tissue == finding.kind.is_soft_tissue
    ]
