"""Metrics that apply to only one kind of lesion."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cadnode.corpus.dataset import CorpusImage, Label
from cadnode.evaluation.froc import find_best_hit
from cadnode.evaluation.intervals import (
    Estimate,
    MetricRows,
    estimate_auc,
    estimate_mean,
    estimate_proportion,
    estimate_rate,
)
from cadnode.evaluation.metrics.by_lesion import DetectionMetrics, EvaluatedLesion
from cadnode.evaluation.overlap import compute_polygon_dice, select_overlapping
from cadnode.evaluation.predictions import Prediction, list_patient_keys
from cadnode.findings.lesions import Finding, LesionKind, Shape
from cadnode.reader.preprocessing.geometry import compute_box_iou

_PUBLISHED_FALSE_POSITIVE_RATE = 0.46  # at which Ben-Ari et al. give their sensitivity for distortion


class _Hit(NamedTuple):
    image: CorpusImage
    label: Label
    finding: Finding


def compute_kind_metrics(detection: DetectionMetrics) -> MetricRows:
    """Returns the further metrics of a detection's kind, if it has any."""
    if detection.kind is LesionKind.MASS:
        return _compute_mass_metrics(detection)
    if detection.kind is LesionKind.DISTORTION:
        return _compute_distortion_metrics(detection)
    return {}


def _compute_mass_metrics(detection: DetectionMetrics) -> MetricRows:
    """Returns metrics of the highest-scoring finding on each detected mass."""
    hits = []
    for prediction in detection.predictions:
        for label in detection.list_labels(prediction):
            finding = find_best_hit(label, prediction.findings, detection.kind)
            if finding:
                hits.append(_Hit(prediction.image, label, finding))
    outlined = [hit for hit in hits if hit.label.outline]
    dices = [compute_polygon_dice(np.array(hit.label.outline), np.array(hit.finding.outline)) for hit in outlined]
    overlaps = [compute_box_iou(hit.label.box, hit.finding.box) for hit in hits]
    biopsied = [hit for hit in hits if hit.label.malignant is not None]
    suspicions = [hit.finding.suspicion or 0 for hit in biopsied]
    return {
        "Dice": estimate_mean(dices, list_patient_keys(outlined)),
        "Box overlap": estimate_mean(overlaps, list_patient_keys(hits)),
        "Shape agrees": _estimate_agreement(
            hits, lambda hit: (hit.finding.shape, _get_fifth_edition_shapes(hit.label))
        ),
        "Margins agree": _estimate_agreement(hits, lambda hit: (hit.finding.margins, hit.label.parse_descriptors()[1])),
        "Suspicion AUC": estimate_auc(
            suspicions, [bool(hit.label.malignant) for hit in biopsied], list_patient_keys(biopsied)
        ),
    }


def _get_fifth_edition_shapes(label: Label) -> set[Shape]:
    """The fifth edition of BI-RADS counts a lobular mass as oval."""
    shapes, _ = label.parse_descriptors()
    return {Shape.OVAL if shape is Shape.LOBULAR else shape for shape in shapes}


def _estimate_agreement(hits: list[_Hit], get_terms: Callable[[_Hit], tuple[str | None, set]]) -> Estimate | None:
    """Estimates how often a finding's term is among its label's. `get_terms` returns both."""
    described = [hit for hit in hits if all(get_terms(hit))]
    return estimate_proportion(
        [found in labelled for found, labelled in map(get_terms, described)], list_patient_keys(described)
    )


def _compute_distortion_metrics(detection: DetectionMetrics) -> MetricRows:
    masses = [
        EvaluatedLesion(prediction, label)
        for prediction in detection.complete
        for label in prediction.image.labels
        if label.kind == "mass"
    ]
    rows = {
        f"Sensitivity at {_PUBLISHED_FALSE_POSITIVE_RATE} FPI": detection.estimate_sensitivity(
            _PUBLISHED_FALSE_POSITIVE_RATE
        ),
        "Plain masses shown as distortion": estimate_proportion(
            [lesion.is_shown_as(detection.kind) for lesion in masses], list_patient_keys(masses)
        ),
    }
    if detection.lesions:
        rows |= _compute_overlap_metrics(detection, detection.complete, "Overlap rule")
        positive = [prediction for prediction in detection.complete if detection.list_marks(prediction)]
        rows |= _compute_overlap_metrics(detection, positive, "Overlap rule, in images called positive")
    return rows


def _compute_overlap_metrics(detection: DetectionMetrics, predictions: list[Prediction], title: str) -> MetricRows:
    lesions = [
        EvaluatedLesion(prediction, label) for prediction in predictions for label in detection.list_labels(prediction)
    ]
    found = [bool(select_overlapping(lesion.label, detection.list_marks(lesion.prediction))) for lesion in lesions]
    false_positive_counts = []
    for prediction in predictions:
        marks = detection.list_marks(prediction)
        labels = [label for label in prediction.image.labels if label.is_soft_tissue]
        matched = [mark for label in labels for mark in select_overlapping(label, marks)]
        false_positive_counts.append(sum(mark not in matched for mark in marks))
    return {
        f"{title}: sensitivity": estimate_proportion(found, list_patient_keys(lesions)),
        f"{title}: FPI": estimate_rate(false_positive_counts, list_patient_keys(predictions)),
    }
