"""Groups calcifications into clusters, where they lie densest."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import ConvexHull
from scipy.spatial.distance import cdist
from scipy.special import expit

from cadnode.reader.calcifications.detection import CONFIDENT_LOGIT, Calcifications
from cadnode.reader.preprocessing.geometry import build_ellipse

_MIN_LOGIT = -2.5
_KERNEL_SIGMA_MM = 3.0
_WIDE_KERNEL_SIGMA_MM = 7.5
_MIN_DISTANT_MM = 25.0
_MIN_CORE_PROBABILITY = 0.3
_CORE_RADIUS_MM = 4.0
_MEMBER_RADIUS_MM = 6.0
_LINK_MM = 3.0
_GAP_MM = 4.0  # between two stretches of one line of calcifications
_MIN_CALCIFICATION_COUNT = 3
_MAX_CLUSTER_COUNT = 8
_MARGIN_MM = 1.0


@dataclass(frozen=True, eq=False)
class CalcificationCluster:
    """Calcifications that lie together, and the features that they are scored by."""

    points: np.ndarray  # in the frame
    seed_point: np.ndarray  # the calcification with the highest density
    features: dict[str, float]

    @property
    def outline(self) -> np.ndarray:
        """The convex hull around its calcifications, with a margin."""
        margin_points = np.concatenate([build_ellipse(point, 2 * _MARGIN_MM)[::4] for point in self.points])
        return margin_points[ConvexHull(margin_points).vertices]


class _DensityField:
    """The calcifications of a breast, with their pairwise distances, probabilities and kernel density."""

    def __init__(self, calcifications: Calcifications) -> None:
        is_retained = calcifications.logits > _MIN_LOGIT
        self.points = calcifications.points[is_retained]
        self.heights = calcifications.heights[is_retained]
        self.probabilities = expit(calcifications.logits[is_retained])
        self.confidences = expit(calcifications.logits[is_retained] - CONFIDENT_LOGIT)
        self.distances = cdist(self.points, self.points)
        self.kernel_weights = np.exp(-((self.distances / _KERNEL_SIGMA_MM) ** 2) / 2) * self.probabilities
        self.density = self.kernel_weights.sum(axis=1)

    def grow_core(self, seed: int, is_unassigned: np.ndarray) -> np.ndarray:
        """Returns the mask of the cluster that grows from `seed` through neighbours of at least half its density."""
        is_likely = is_unassigned & (self.probabilities > _MIN_CORE_PROBABILITY)
        is_dense = is_likely & (self.density > self.density[seed] / 2)
        reached = np.arange(len(self.points)) == seed
        while True:
            new = is_dense & ~reached & (self.distances[reached].min(axis=0) < _LINK_MM)
            if not new.any():
                return reached | (is_likely & (self.distances[seed] < _CORE_RADIUS_MM))
            reached |= new

    def compute_features(self, seed: int, members: np.ndarray, is_unassigned: np.ndarray) -> dict[str, float]:
        """Returns a cluster's features. Excludes assigned calcifications, or noise beside a cluster would be marked."""
        weights = np.exp(-((self.distances[seed] / _WIDE_KERNEL_SIGMA_MM) ** 2) / 2) * self.probabilities
        minor_variance, major_variance = np.linalg.eigvalsh(np.cov(self.points.T, aweights=weights + 1e-9, ddof=0)) + 1
        return {
            "density": np.log(self.kernel_weights[seed] @ is_unassigned),
            "certain": np.log(0.1 + self.confidences[members].sum()),
            "height": np.log(self.heights[members].max()),
            "elongation": np.log(major_variance / minor_variance),
            "far_away": np.log1p(self.confidences[self.distances[seed] > _MIN_DISTANT_MM].sum()),
        }


def find_clusters(calcifications: Calcifications) -> list[CalcificationCluster]:
    """Returns the clusters, densest first. No calcification is in two."""
    field = _DensityField(calcifications)
    is_unassigned = np.ones(len(field.points), bool)
    clusters: list[CalcificationCluster] = []
    for seed in np.argsort(-field.density, kind="stable"):
        if not is_unassigned[seed]:
            continue
        core = field.grow_core(seed, is_unassigned)
        members = is_unassigned & (
            (field.distances[seed] < _MEMBER_RADIUS_MM) | (field.distances[core].min(axis=0) < _LINK_MM)
        )
        if core.sum() >= _MIN_CALCIFICATION_COUNT:
            features = field.compute_features(seed, members, is_unassigned)
            _add_or_merge_cluster(clusters, CalcificationCluster(field.points[core], field.points[seed], features))
        is_unassigned &= ~members
        if len(clusters) == _MAX_CLUSTER_COUNT:
            break
    return clusters


def _add_or_merge_cluster(clusters: list[CalcificationCluster], new: CalcificationCluster) -> None:
    """Appends `new` to `clusters`, or merges it into an adjacent one that is at most three times as dense."""
    for i, cluster in enumerate(clusters):
        is_near = cdist(cluster.points, new.points).min() < _GAP_MM
        if is_near and new.features["density"] > cluster.features["density"] - np.log(3):
            clusters[i] = replace(cluster, points=np.concatenate([cluster.points, new.points]))
            return
    clusters.append(new)
