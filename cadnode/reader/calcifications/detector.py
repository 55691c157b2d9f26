"""Searches for clusters of calcifications."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from cadnode.findings.lesions import LesionKind
from cadnode.reader.calcifications.clustering import CalcificationCluster, find_clusters
from cadnode.reader.calcifications.detection import (
    CONFIDENT_LOGIT,
    DETAIL_MM,
    Calcifications,
    NoiseNormalisedImage,
    can_resolve_calcifications,
    exclude_skin,
    find_calcifications,
    resample_detail,
)
from cadnode.reader.detection_context import DetectionContext
from cadnode.reader.detector_protocol import DetectionResult, DetectionSkipped
from cadnode.reader.inference.backend import Backend, NetworkCall
from cadnode.reader.measurement import build_finding, select_top_candidates
from cadnode.reader.model.linear_scorers import Scorers
from cadnode.reader.preprocessing.masks import compute_area_mm2

_CLASSIFIER_FEATURES = ("picture", "malignant")  # in the order of ClusterOutput; a compact classifier has the first


@dataclass(frozen=True)
class CalcificationDetector:
    """Searches for clusters of calcifications."""

    backend: Backend
    scorers: Scorers

    def search(self, context: DetectionContext) -> DetectionResult | DetectionSkipped:
        """Returns the strongest clusters, unless the pixels are too coarse."""
        if not can_resolve_calcifications(context.mammogram):
            return DetectionSkipped("The pixels are too coarse to show calcifications.")
        assert self.backend.calcification_filter
        search_mask = exclude_skin(context.anatomy.breast if context.anatomy else context.breast.mask)
        image = NoiseNormalisedImage(resample_detail(context.mammogram, context.breast, self.backend.resize))
        calcifications = find_calcifications(self.backend.calcification_filter, image, search_mask)

        clusters = find_clusters(calcifications)
        if self.backend.cluster_classifier:
            clusters = classify_clusters(clusters, image, self.backend.cluster_classifier)
        scorer = self.scorers.cluster[context.mammogram.acquisition]
        findings = [
            build_finding(
                context,
                LesionKind.CALCIFICATION_CLUSTER,
                scorer.score(cluster.features),
                cluster.outline,
                cluster.features,
                calcifications=len(cluster.points),
            )
            for cluster in select_top_candidates(clusters, lambda cluster: scorer.score(cluster.features))
        ]
        return DetectionResult(findings, compute_area_mm2(search_mask), _compute_image_features(calcifications))


def classify_clusters(
    clusters: list[CalcificationCluster], image: NoiseNormalisedImage, classifier: NetworkCall
) -> list[CalcificationCluster]:
    """Adds the classifier's logits as features, each the mean over a crop and its rotation by 180 degrees."""
    if not clusters:
        return []
    crops = np.stack([image.extract_cluster_crop(cluster.seed_point[::-1] / DETAIL_MM) for cluster in clusters])
    outputs = np.array(classifier(np.concatenate([crops, crops[:, ::-1, ::-1]])))
    logits = outputs.reshape(len(outputs), 2, -1).mean(axis=1).T.tolist()
    return [
        replace(cluster, features=cluster.features | dict(zip(_CLASSIFIER_FEATURES, cluster_logits, strict=False)))
        for cluster, cluster_logits in zip(clusters, logits, strict=True)
    ]


def _compute_image_features(calcifications: Calcifications) -> dict[str, float]:
    """Describes all of an image's calcifications. Any, however benign, separates BI-RADS 2 from 1."""
    if not len(calcifications.logits):
        return {}
    confidences = expit(calcifications.logits - CONFIDENT_LOGIT)
    return {
        "calcification_count": float(np.log1p(confidences.sum())),
        "calcification_certainty": float(confidences.max()),
        "calcification_height": float(np.log(calcifications.heights.max())),
    }
