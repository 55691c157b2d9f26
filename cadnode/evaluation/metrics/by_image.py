"""Metrics of whole images: counts, anatomy, BI-RADS, density, and the pairing of views."""

from collections.abc import Sequence
from typing import NamedTuple

from cadnode.corpus.breasts import get_breast_key
from cadnode.corpus.dataset import CorpusImage, Label
from cadnode.evaluation.intervals import Estimate, MetricRows, estimate_mean, estimate_proportion, estimate_rate
from cadnode.evaluation.metrics.by_breast import build_cancer_sample, list_evaluable_groups
from cadnode.evaluation.metrics.by_lesion import EvaluatedLesion
from cadnode.evaluation.predictions import Prediction, group_views, list_patient_keys
from cadnode.findings.assessment import DENSITIES


class GradePair(NamedTuple):
    """An image's labelled and estimated grade on an ordinal scale that starts at 1."""

    image: CorpusImage
    label: int
    estimate: int


def compute_image_metrics(predictions: Sequence[Prediction]) -> MetricRows:
    """Returns the counts of images, and the measures of their masks."""
    total = len(predictions)
    unread = sum(prediction.assessment is None for prediction in predictions)
    rows: MetricRows = {
        "Images": Estimate(total, total, total, total),
        "Not read": Estimate(unread, unread, unread, total),
    }
    for name in dict.fromkeys(name for prediction in predictions for name in prediction.anatomy):
        measured = [(prediction, value) for prediction in predictions for value in prediction.anatomy.get(name, ())]
        estimate = estimate_mean if name.endswith("Dice") else estimate_proportion
        rows[name] = estimate(
            [value for _, value in measured], list_patient_keys(prediction for prediction, _ in measured)
        )
    return rows


def compute_grading_metrics(predictions: Sequence[Prediction]) -> MetricRows:
    """Returns the metrics of BI-RADS, density and pairing."""
    birads = list_birads_grades(predictions)
    densities = list_density_grades(predictions)
    images = list_evaluable_groups(predictions, lambda image: image.image_id)
    biopsied = [group for group in images if group.image.malignant]
    return {
        "BI-RADS error": estimate_rate(
            [abs(grade.label - grade.estimate) for grade in birads], list_patient_keys(birads)
        ),
        "Malignancy AUC by image": build_cancer_sample(images).estimate_auc(),
        "Malignant by biopsy: BI-RADS 4 or 5": estimate_proportion(
            [group.is_predicted_positive for group in biopsied], list_patient_keys(biopsied)
        ),
        "Density accuracy": estimate_proportion(
            [grade.label == grade.estimate for grade in densities], list_patient_keys(densities)
        ),
        "Lesions shown in both views: paired": _estimate_pairing_rate(predictions),
    }


def list_birads_grades(predictions: Sequence[Prediction]) -> list[GradePair]:
    """Returns the images that have both a labelled and an estimated BI-RADS category."""
    return [
        GradePair(prediction.image, prediction.image.category, prediction.grade.birads)
        for prediction in predictions
        if prediction.image.category and prediction.grade
    ]


def list_density_grades(predictions: Sequence[Prediction]) -> list[GradePair]:
    """Returns the images that have both a labelled and an estimated density."""
    return [
        GradePair(prediction.image, prediction.image.density, DENSITIES.index(prediction.assessment.density) + 1)
        for prediction in predictions
        if prediction.image.density and prediction.assessment and prediction.assessment.density
    ]


def get_single_lesion(prediction: Prediction) -> Label | None:
    """Returns an image's soft-tissue lesion, if it has exactly one."""
    lesions = [label for label in prediction.image.labels if label.is_soft_tissue]
    return lesions[0] if len(lesions) == 1 else None


def _estimate_pairing_rate(predictions: Sequence[Prediction]) -> Estimate | None:
    """Estimates how often marks are paired, in breasts with exactly one soft-tissue lesion in each standard view."""
    standard = [prediction for prediction in predictions if prediction.image.view in ("CC", "MLO")]
    cases = []
    paired = []
    for breast in group_views(standard, get_breast_key):
        if sorted(str(image.view) for image in breast.images) != ["CC", "MLO"]:
            continue
        first, second = map(_get_pair_ids, breast.predictions)
        if first and second:
            cases.append(breast)
            paired.append(any(first & second))
    return estimate_proportion(paired, list_patient_keys(cases))


def _get_pair_ids(prediction: Prediction) -> set[int | None]:
    label = get_single_lesion(prediction)
    return {mark.pair for mark in EvaluatedLesion(prediction, label).list_soft_tissue_marks()} if label else set()
