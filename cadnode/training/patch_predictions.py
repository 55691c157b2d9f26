"""Reads calcification patches with trained networks, so that the clusters' suspicion can be fitted on them too."""

from dataclasses import dataclass

from cadnode.corpus.patches import CalcificationPatch
from cadnode.reader.calcifications.detector import classify_clusters
from cadnode.reader.inference.backend import Backend
from cadnode.training.data.cluster_examples import is_in_patch_box, propose_patch_clusters

ClusterFeatures = list[dict[str, float]]


@dataclass(frozen=True)
class PatchPrediction:
    """The features of each cluster that the reader finds on a patch's finding."""

    patch: CalcificationPatch
    clusters: ClusterFeatures


def compute_cluster_features(backend: Backend, patch: CalcificationPatch) -> ClusterFeatures:
    """Returns PatchPrediction.clusters."""
    if backend.calcification_filter is None:
        return []
    _, image, clusters = propose_patch_clusters(patch, backend.calcification_filter)
    clusters = [cluster for cluster in clusters if is_in_patch_box(patch, cluster)]
    if backend.cluster_classifier:
        clusters = classify_clusters(clusters, image, backend.cluster_classifier)
    return [{name: round(float(value), 3) for name, value in cluster.features.items()} for cluster in clusters]
