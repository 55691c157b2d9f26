"""Scores a study for the two-stage model: each finding's suspicion, given the other views."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from cadnode.findings.assessment import Assessment
from cadnode.findings.lesions import Finding
from cadnode.options import DistortionMethod
from cadnode.reader.anatomy.location import CRANIOCAUDAL_VIEWS, LATERAL_VIEWS
from cadnode.reader.assessment.score_levels import group_by_breast
from cadnode.reader.assessment.suspicion import compute_suspicion
from cadnode.reader.assessment.view_pairing import add_second_view_features
from cadnode.reader.model.interface import ImageScores, StudyImage, StudyScores
from cadnode.reader.model.linear_scorers import Features, Scorers

NO_NIPPLE_FEATURE = "has_no_nipple"  # an image feature: its findings, if any, have no location
_IMAGE_FEATURES = ("calcification_count", "calcification_certainty", "calcification_height")


def are_opposite_views(first: str | None, second: str | None) -> bool:
    """Returns whether two views are the CC and the MLO view."""
    return {first, second} == {"CC", "MLO"}


def _are_orthogonal_projections(first: str | None, second: str | None) -> bool:
    return all(first in views or second in views for views in (CRANIOCAUDAL_VIEWS, LATERAL_VIEWS))


def score_study(study: Sequence[StudyImage], scorers: Scorers, method: DistortionMethod) -> StudyScores:
    """Returns the findings of each image of `study` with their suspicion. `method` is that of distortion."""
    scores = {}
    for indices in group_by_breast(study):
        views = [study[index] for index in indices]
        scored = []
        for view in views:
            findings = [
                compute_suspicion(finding, view, scorers, method) for finding in _add_support(view, views, scorers)
            ]
            scored.append(replace(view, findings=tuple(findings)))
        features = compute_benign_finding_features(scored)
        benign_scorers = [scorers.benign_finding.get(view.acquisition) for view in views]
        has_benign_finding = any(scorer.evaluate(features) > 0 for scorer in benign_scorers if scorer)
        for index, view in zip(indices, scored, strict=True):
            scores[index] = ImageScores(view.findings, has_benign_finding=has_benign_finding)
    return StudyScores([scores[index] for index in range(len(study))], view_matcher=scorers.match)


def _add_support(view: StudyImage, views: list[StudyImage], scorers: Scorers) -> list[Finding]:
    """Rescores each finding of `view` against the images of the other projection, if they and `view` have a nipple.

    That projection's CC or MLO view must have been searched for the finding's kind. A supplementary view, such as
    XCCL, shows only part of the breast, so a finding's absence from it alone must not lower a suspicion.
    """
    orthogonal_views = [image for image in views if _are_orthogonal_projections(view.view, image.view)]
    orthogonal_views = [image for image in orthogonal_views if NO_NIPPLE_FEATURE not in image.features]
    orthogonal_views = [image for image in orthogonal_views if all(finding.location for finding in image.findings)]
    searched = {kind for image in orthogonal_views if image.view in ("CC", "MLO") for kind in image.searched}
    orthogonal_findings = [finding for image in orthogonal_views for finding in image.findings]
    findings = []
    for finding in view.findings:
        if scorers.match and finding.location and finding.kind in searched:
            finding = add_second_view_features(finding, view.findings, orthogonal_findings, scorers)
        findings.append(finding)
    return findings


def compute_benign_finding_features(views: Sequence[Assessment | StudyImage]) -> Features:
    """Returns the features that separate BI-RADS 2 from 1: calcification statistics and the highest `score`."""
    # A set, so that a duplicate image does not count twice.
    rows = {tuple(view.features.get(name, 0) for name in _IMAGE_FEATURES) for view in views}
    features = dict(zip(_IMAGE_FEATURES, map(fmean, zip(*rows, strict=True)), strict=True))
    features["best_score"] = max((finding.score for view in views for finding in view.findings), default=0)
    return features
