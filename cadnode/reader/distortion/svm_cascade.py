"""The domain-specific R-CNN of Ben-Ari et al.: linear SVMs filter regions, and clusters of accepted ones are
distortions.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from cadnode.findings.mammogram import Acquisition
from cadnode.reader.distortion.region_features import NOMINAL_SIDE_MM, SCALES, FeatureMap

LEVEL_COUNT = 5
DESCRIPTION_LENGTH = 128
MIN_MEMBER_COUNT = 15
_BANDWIDTH_MM = 0.6 * NOMINAL_SIDE_MM
_ITERATION_COUNT = 20
_SIDE_RANGE_MM = (8, 60)


@dataclass(frozen=True, eq=False)
class RegionCluster:
    """Regions that passed every level of the cascade, and lie together."""

    centre: np.ndarray
    size_mm: np.ndarray  # the width and height of its box
    confidence: float


@dataclass(frozen=True, eq=False)
class SvmCascade:
    """The cascade as plain arrays. The last column of `levels` and of `box` is the bias."""

    means: np.ndarray  # of pooled features, a row for each Acquisition: all that differs between film and digital
    projection: np.ndarray  # from pooled features to a description
    levels: np.ndarray
    box: np.ndarray  # from a cluster's mean description to the logarithms of its width and height

    def describe(self, pooled: np.ndarray, acquisition: Acquisition) -> np.ndarray:
        """Projects pooled features to the short descriptions that the SVMs take."""
        mean = self.means[list(Acquisition).index(acquisition)]
        return (pooled - mean) @ self.projection

    def compute_margins(self, descriptions: np.ndarray) -> np.ndarray:
        """Returns the margin of each description at each level."""
        return descriptions @ self.levels[:, :-1].T + self.levels[:, -1]

    def score_points(self, features: FeatureMap, points: np.ndarray, acquisition: Acquisition) -> np.ndarray:
        """Returns the mean margin of each point's regions."""
        margins = self.compute_margins(self.describe(features.pool(points), acquisition))
        return margins.reshape(len(points), len(SCALES) * LEVEL_COUNT).mean(axis=1)

    def search(self, features: FeatureMap, points: np.ndarray, acquisition: Acquisition) -> list[RegionCluster]:
        """Returns the clusters among the regions around some points, the most confident first."""
        descriptions = self.describe(features.pool(points), acquisition)
        margins = self.compute_margins(descriptions)
        accepted = (margins > 0).all(axis=1)
        descriptions = descriptions[accepted]
        centres = np.repeat(points, len(SCALES), axis=0)[accepted]
        scores = margins[accepted].mean(axis=1)
        clusters = []
        for members in cluster_by_mean_shift(centres):
            if len(members) < MIN_MEMBER_COUNT:
                continue
            log_size = self.box[:, :-1] @ descriptions[members].mean(axis=0) + self.box[:, -1]
            size = np.clip(np.exp(log_size), *_SIDE_RANGE_MM)
            centre = np.average(centres[members], axis=0, weights=scores[members])
            clusters.append(RegionCluster(centre, size, float(scores[members].mean())))
        return sorted(clusters, key=lambda cluster: -cluster.confidence)


def cluster_by_mean_shift(points: np.ndarray) -> list[np.ndarray]:
    """Returns the indices of each cluster's members. scikit-learn's MeanShift takes 1.5 s, and this 0.03 s."""
    if not len(points):
        return []
    modes, mode_of_point = np.unique(points, axis=0, return_inverse=True)
    for _ in range(_ITERATION_COUNT):
        near = cdist(modes, points) <= _BANDWIDTH_MM
        modes = near @ points / near.sum(axis=1, keepdims=True)
    is_unassigned = np.ones(len(points), bool)
    clusters = []
    for mode in modes[np.argsort(-near.sum(axis=1), kind="stable")]:
        is_at_mode = np.linalg.norm(modes[mode_of_point] - mode, axis=1) <= _BANDWIDTH_MM
        members = np.flatnonzero(is_unassigned & is_at_mode)
        is_unassigned[members] = False
        if len(members):
            clusters.append(members)
    return clusters
