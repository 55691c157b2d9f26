"""Screening metrics by breast and exam: positive rates, localization and AUC."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

import numpy as np

from cadnode.corpus.breasts import (
    get_breast_key,
    get_exam_key,
    has_cancer,
    has_no_lesion,
    is_cancer_free,
    is_negative,
    is_normal,
)
from cadnode.corpus.dataset import CorpusImage, Label
from cadnode.evaluation.classification import Sample
from cadnode.evaluation.froc import is_hit
from cadnode.evaluation.intervals import Estimate, MetricRows, estimate_proportion, estimate_rate
from cadnode.evaluation.predictions import Prediction, ViewGroup, group_views, list_patient_keys
from cadnode.findings.conclusion import LOWEST_SUSPICIOUS_CATEGORY
from cadnode.findings.lesions import LesionKind


def compute_breast_metrics(predictions: Sequence[Prediction]) -> MetricRows:
    """Returns the metrics by breast and exam."""
    breasts = list_evaluable_groups(predictions, get_breast_key)
    exams = list_evaluable_groups(predictions, get_exam_key)
    breast_sample = build_cancer_sample(breasts)
    exam_sample = build_cancer_sample(exams)
    without_lesion = [prediction for prediction in predictions if prediction.grade and has_no_lesion(prediction.image)]
    return {
        "Breast AUC": breast_sample.estimate_auc(),
        "Cancer breasts called": breast_sample.estimate_sensitivity(),
        "Cancer-free breasts called": breast_sample.estimate_false_positive_rate(),
        "Clear breasts called": build_cancer_sample(breasts, is_negative).estimate_false_positive_rate(),
        "Normal breasts called": build_cancer_sample(breasts, is_normal).estimate_false_positive_rate(),
        "Cancer breasts localized": _estimate_localization_rate(breasts, lambda label: label.is_lesion),
        "Calcification cancer breasts localized": _estimate_localization_rate(
            breasts, lambda label: label.has_kind(LesionKind.CALCIFICATION_CLUSTER)
        ),
        "Exam AUC": exam_sample.estimate_auc(),
        "Cancer exams called": exam_sample.estimate_sensitivity(),
        "Clear exams called": build_cancer_sample(exams, is_negative).estimate_false_positive_rate(),
        "Marks on a clear image": estimate_rate(
            [len(prediction.shown) for prediction in without_lesion], list_patient_keys(without_lesion)
        ),
    }


def compare_with_radiologist(predictions: Sequence[Prediction]) -> MetricRows:
    """Returns the radiologist's and the model's metrics on the breasts that have a BI-RADS category and pathology."""
    breasts = [
        breast
        for breast in list_evaluable_groups(predictions, get_breast_key)
        # Without `malignant`, the ground truth is derived from the radiologist's own category.
        if breast.labelled_category and all(image.malignant is not None for image in breast.images)
    ]
    model = build_cancer_sample(breasts)
    categories = np.array([breast.labelled_category for breast in breasts], float)
    radiologist = replace(model, scores=categories).apply_threshold(LOWEST_SUSPICIOUS_CATEGORY)
    return {
        "Radiologist: sensitivity": radiologist.estimate_sensitivity(),
        "Model: sensitivity": model.estimate_sensitivity(),
        "Radiologist: false-positive rate": radiologist.estimate_false_positive_rate(),
        "Model: false-positive rate": model.estimate_false_positive_rate(),
        "Radiologist: AUC": radiologist.estimate_auc(),
        "Model: AUC": model.estimate_auc(),
    }


def list_evaluable_groups(predictions: Sequence[Prediction], key: Callable[[CorpusImage], Hashable]) -> list[ViewGroup]:
    """Groups `predictions` by `key`. An unread cancer counts as missed, and any other unread group is excluded."""
    if not any(prediction.grade for prediction in predictions):
        return []
    return [group for group in group_views(predictions, key) if group.assessments or has_cancer(group.images)]


def build_cancer_sample(
    groups: list[ViewGroup], is_control: Callable[[list[CorpusImage]], bool] = is_cancer_free
) -> Sample:
    """Returns the cancers among `groups`, against those whose images satisfy `is_control`."""
    included = [group for group in groups if has_cancer(group.images) or is_control(group.images)]
    return Sample.from_lists(
        scores=[group.score for group in included],
        predicted_positive=[group.is_predicted_positive for group in included],
        labels=[has_cancer(group.images) for group in included],
        patients=list_patient_keys(included),
    )


def _estimate_localization_rate(breasts: list[ViewGroup], is_target: Callable[[Label], bool]) -> Estimate | None:
    """Estimates the fraction of cancer breasts that have a shown mark of any kind on a target label.

    A label that is known to be benign is no target. A breast without a target label is excluded.
    """
    labelled_cancers = []
    is_localized = []
    for breast in breasts:
        targets = [
            (label, prediction.shown)
            for prediction in breast.predictions
            for label in prediction.image.labels
            if is_target(label) and label.malignant is not False
        ]
        if targets and has_cancer(breast.images):
            labelled_cancers.append(breast)
            is_localized.append(any(is_hit(label, mark) for label, marks in targets for mark in marks))
    return estimate_proportion(is_localized, list_patient_keys(labelled_cancers))
