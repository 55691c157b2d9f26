"""Searches for architectural distortion among the networks' candidates."""

from dataclasses import dataclass

import numpy as np

from cadnode.findings.lesions import Finding, LesionKind
from cadnode.options import DistortionMethod
from cadnode.reader.detection_context import DetectionContext
from cadnode.reader.detector_protocol import DetectionResult
from cadnode.reader.measurement import build_finding, select_top_candidates
from cadnode.reader.model.linear_scorers import Scorers
from cadnode.reader.preprocessing.geometry import build_ellipse
from cadnode.reader.preprocessing.masks import compute_area_mm2


@dataclass(frozen=True, eq=False)
class DistortionRegion:
    """A possible distortion, in the frame."""

    centre: np.ndarray
    size_mm: np.ndarray | float
    features: dict[str, float]


@dataclass(frozen=True)
class DistortionDetector:
    """Scores the soft-tissue candidates as distortions."""

    scorers: Scorers

    def search(self, context: DetectionContext) -> DetectionResult:
        """Returns the strongest regions."""
        return score_regions(context, list_candidate_regions(context), self.scorers, DistortionMethod.LEARNED)


def list_candidate_regions(context: DetectionContext) -> list[DistortionRegion]:
    """Returns the soft-tissue candidates of `context`, each with a copy of its features."""
    return [
        DistortionRegion(candidate.centre, candidate.verified.candidate.diameter_mm, dict(candidate.features))
        for candidate in context.candidates
    ]


def score_regions(
    context: DetectionContext, regions: list[DistortionRegion], scorers: Scorers, method: DistortionMethod
) -> DetectionResult:
    """Scores `regions` with the scorer of `method`, and returns the strongest as findings."""
    scorer = scorers.distortion[method]
    selected = select_top_candidates(regions, lambda region: scorer.score(region.features))
    findings = [_build_finding(context, region, scorer.score(region.features), scorers) for region in selected]
    return DetectionResult(findings, compute_area_mm2(context.breast.mask))


def _build_finding(context: DetectionContext, region: DistortionRegion, score: float, scorers: Scorers) -> Finding:
    features = region.features
    is_candidate = "detector" in features
    outranking = scorers.outranks_mass
    return build_finding(
        context,
        LesionKind.DISTORTION,
        score,
        build_ellipse(region.centre, region.size_mm),  # a distortion has no edge
        features,
        outranks_mass=bool(is_candidate and outranking and outranking.evaluate(features) > 0),
    )
