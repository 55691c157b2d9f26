"""Sets the operating points and the triage references, on patients that the networks did not see."""

from dataclasses import replace

import numpy as np

from cadnode.corpus.breasts import get_breast_key, get_exam_key, is_cancer_free, is_negative
from cadnode.evaluation.froc import is_false_positive, is_hit
from cadnode.evaluation.predictions import Prediction, ViewGroup, group_views
from cadnode.findings.lesions import Finding, LesionKind
from cadnode.findings.mammogram import Acquisition
from cadnode.findings.model_identity import OperatingPoint
from cadnode.findings.triage_reference import MIN_REFERENCE_EXAM_COUNT, TriageReference, fit_reference
from cadnode.options import PointName
from cadnode.reader.model.bundle import OperatingPoints
from cadnode.training.recipe import FalsePositiveRates

_MIN_THRESHOLD = 0.02  # a small sample of negatives could otherwise give a threshold near 0
_SUFFICIENT_NEGATIVE_COUNT = 50
_MIN_BREAST_COUNT = 20  # of an acquisition, for separate thresholds

Thresholds = dict[Acquisition, list[float]]  # from the specific point to the sensitive one


def list_negative_scores(predictions: list[Prediction]) -> list[float]:
    """Returns the score of each negative breast. With too few, also that of each fully labelled one outside its
    lesions.
    """
    breasts = group_views(predictions, get_breast_key)
    negative_breasts = [breast for breast in breasts if is_negative(breast.images)]
    scores = map(
        _compute_negative_score, negative_breasts if len(negative_breasts) >= _SUFFICIENT_NEGATIVE_COUNT else breasts
    )
    return [score for score in scores if score is not None]


def _compute_negative_score(breast: ViewGroup) -> float | None:
    images = breast.images
    if is_negative(images):
        return breast.max_suspicion
    if not all(image.findings_complete and image.labels for image in images):
        return None
    scores_outside_lesions = [
        finding.suspicion or 0
        for view in breast.predictions
        for finding in view.findings
        if not any(is_hit(label, finding) for label in view.image.labels)
    ]
    return max(scores_outside_lesions, default=0)


def compute_thresholds(predictions: list[Prediction], false_positive_rates: FalsePositiveRates) -> Thresholds:
    """Returns the suspicion thresholds for `false_positive_rates`. An acquisition with few breasts uses all breasts."""
    thresholds = {}
    for acquisition in Acquisition:
        scores = list_negative_scores(
            [prediction for prediction in predictions if prediction.image.acquisition is acquisition]
        )
        if len(scores) < _MIN_BREAST_COUNT:
            scores = list_negative_scores(predictions)
        # With this estimator, the expected false-positive rate on new breasts is unbiased at any sample size.
        quantiles = np.quantile(scores or [0], 1 - np.array(false_positive_rates), method="weibull")
        thresholds[acquisition] = [round(max(float(quantile) + 1e-6, _MIN_THRESHOLD), 6) for quantile in quantiles]
    return thresholds


def fit_triage_references(predictions: list[Prediction]) -> tuple[TriageReference, ...]:
    """Returns each acquisition's reference, from the cancer-free exams of `predictions`.

    An acquisition with too few takes those of both, and has no reference if these are too few as well.
    """
    exams = [exam for exam in group_views(predictions, get_exam_key) if is_cancer_free(exam.images)]
    references = []
    for acquisition in Acquisition:
        population = [exam for exam in exams if exam.image.acquisition is acquisition]
        if len(population) < MIN_REFERENCE_EXAM_COUNT:
            population = exams
        if len(population) >= MIN_REFERENCE_EXAM_COUNT:
            reference = fit_reference(acquisition, [exam.max_suspicion for exam in population])
            references.append(replace(reference, high_from=max(reference.high_from, _MIN_THRESHOLD)))
    return tuple(references)


def build_operating_points(thresholds: Thresholds, predictions: list[Prediction], kind: LesionKind) -> OperatingPoints:
    """Returns the points of one kind, with the metrics of predictions that were marked by these thresholds."""
    points = {}
    for acquisition, values in thresholds.items():
        evaluated = [
            prediction
            for prediction in predictions
            if prediction.image.acquisition is acquisition and prediction.image.findings_complete
            if prediction.assessment and kind in prediction.assessment.searched
        ]
        points[acquisition] = tuple(
            _build_point(name, value, evaluated, kind) for name, value in zip(PointName, values, strict=True)
        )
    return points


def _build_point(name: PointName, threshold: float, predictions: list[Prediction], kind: LesionKind) -> OperatingPoint:
    """Returns an operating point with its false marks per image and its sensitivity for cancers of `kind`."""
    false_positive_counts = []
    is_detected = []
    for prediction in predictions:
        image = prediction.image
        marks = [finding for finding in prediction.findings if _is_marked(finding, threshold)]
        false_positive_counts.append(sum(mark.kind is kind and is_false_positive(image, mark) for mark in marks))
        comparable_marks = [mark for mark in marks if mark.kind.is_soft_tissue == kind.is_soft_tissue]
        for label in image.labels:
            if label.has_kind(kind) and image.is_malignant and label.malignant is not False:
                is_detected.append(any(is_hit(label, mark) for mark in comparable_marks))
    return OperatingPoint(name, threshold, _compute_mean(false_positive_counts), _compute_mean(is_detected))


def _is_marked(finding: Finding, threshold: float) -> bool:
    return finding.marked_from is not None and (finding.suspicion or 0) >= threshold


def _compute_mean(values: list[int] | list[bool]) -> float | None:
    return round(float(np.mean(values)), 4) if values else None
