"""Searches for architectural distortion with the cascade of SVMs."""

from dataclasses import dataclass

import numpy as np

from cadnode.options import DistortionMethod
from cadnode.reader.detection_context import DetectionContext
from cadnode.reader.detector_protocol import DetectionResult
from cadnode.reader.distortion.detector import DistortionRegion, list_candidate_regions, score_regions
from cadnode.reader.distortion.parenchyma import sample_search_points
from cadnode.reader.distortion.region_features import FeatureMap, extract_feature_map
from cadnode.reader.distortion.svm_cascade import SvmCascade
from cadnode.reader.inference.backend import NetworkCall
from cadnode.reader.model.linear_scorers import Scorers


@dataclass(frozen=True)
class CascadeDetector:
    """Applies the cascade to sampled points of the breast or, in the combined method, to the networks' candidates."""

    method: DistortionMethod
    scorers: Scorers
    feature_extractor: NetworkCall
    cascade: SvmCascade

    def search(self, context: DetectionContext) -> DetectionResult:
        """Returns the strongest regions."""
        regions = self._rescore_candidates(context) if self.method.uses_networks else self._find_clusters(context)
        return score_regions(context, regions, self.scorers, self.method)

    def _rescore_candidates(self, context: DetectionContext) -> list[DistortionRegion]:
        regions = list_candidate_regions(context)
        if regions:
            centres = np.array([region.centre for region in regions])
            margins = self.cascade.score_points(self._extract_features(context), centres, context.mammogram.acquisition)
            for region, margin in zip(regions, margins, strict=True):
                region.features["cascade"] = float(margin)
        return regions

    def _find_clusters(self, context: DetectionContext) -> list[DistortionRegion]:
        assert context.anatomy
        points = sample_search_points(self.method, context.breast, context.anatomy)
        regions = []
        for cluster in self.cascade.search(self._extract_features(context), points, context.mammogram.acquisition):
            features = _get_features_within(context, cluster.centre, cluster.size_mm) | {"cascade": cluster.confidence}
            regions.append(DistortionRegion(cluster.centre, cluster.size_mm, features))
        return regions

    def _extract_features(self, context: DetectionContext) -> FeatureMap:
        return extract_feature_map(self.feature_extractor, context.breast.coarse, context.breast.background)


def _get_features_within(context: DetectionContext, centre: np.ndarray, size_mm: np.ndarray) -> dict[str, float]:
    """Returns the features of the networks' candidate nearest to the middle of a box, if one lies in it."""
    inside = [candidate for candidate in context.candidates if (np.abs(candidate.centre - centre) < size_mm / 2).all()]
    if not inside:
        return {}
    return min(inside, key=lambda candidate: float(np.linalg.norm(candidate.centre - centre))).features
