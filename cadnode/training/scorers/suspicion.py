"""Fits the scorers of suspicion, and those that turn it into a BI-RADS category."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from cadnode.corpus.breasts import get_breast_key, has_cancer, is_cancer_free, is_negative
from cadnode.corpus.dataset import CorpusImage, Label
from cadnode.evaluation.froc import is_hit
from cadnode.evaluation.predictions import Prediction, ViewGroup, group_views
from cadnode.findings.lesions import LesionKind
from cadnode.findings.mammogram import Acquisition
from cadnode.reader.assessment.birads import BENIGN, HIGHLY_SUGGESTIVE, SUSPICIOUS
from cadnode.reader.assessment.multi_view import compute_benign_finding_features
from cadnode.reader.model.linear_scorers import Features, LinearModel, Scorers
from cadnode.training.patch_predictions import PatchPrediction
from cadnode.training.scorers.regression import LabelledFeatures, build_feature_matrix, fit_bags, fit_logistic

_REGULARIZATION_STRENGTH = 30  # a prior's effective sample size, in breasts
_MAX_CLASS_WEIGHT = 3
_MIN_GRADED_COUNT = 20  # breasts of BI-RADS 4 or 5, to tell the two apart


class _Bag(NamedTuple):
    candidates: Sequence[Features]
    has_cancer: bool  # then at least one of the candidates is on it
    weight: float = 1


def fit_suspicion(initial_scorers: Scorers, held_out: list[Prediction], patches: Sequence[PatchPrediction]) -> Scorers:
    """Fits one scorer for soft tissue and one for clusters, each for both acquisitions, on held-out patients."""
    fitted = {kind: dict(scorers) for kind, scorers in initial_scorers.suspicion.items()}
    cluster_bags = [*_iter_cluster_bags(held_out), *(_Bag(row.clusters, row.patch.malignant) for row in patches)]
    for acquisition in Acquisition:
        soft_tissue = fit_soft_tissue(
            held_out, LesionKind.MASS, initial_scorers.suspicion[LesionKind.MASS][acquisition]
        )
        for kind, scorers in fitted.items():
            # A mass and a distortion at one location are one lesion, with one suspicion.
            scorers[acquisition] = (
                soft_tissue if kind.is_soft_tissue else _fit_on_bags(cluster_bags, scorers[acquisition])
            )
    return initial_scorers.model_copy(update={"suspicion": fitted})


def fit_soft_tissue(predictions: list[Prediction], kind: LesionKind, prior: LinearModel) -> LinearModel:
    """Fits the suspicion of one soft-tissue kind's findings.

    Within each data set, both classes of breasts weigh the same. The scorer would otherwise learn a set's prevalence.
    """
    breasts = group_views(predictions, get_breast_key)
    keys = [(breast.image.dataset, has_cancer(breast.images)) for breast in breasts]
    counts = Counter(keys)
    bags = []
    for breast, (dataset, is_cancer) in zip(breasts, keys, strict=True):
        weight = min(
            _MAX_CLASS_WEIGHT, (counts[dataset, False] + counts[dataset, True]) / 2 / counts[dataset, is_cancer]
        )
        bags += [bag._replace(weight=weight) for bag in _iter_soft_tissue_bags(breast, kind)]
    return _fit_on_bags(bags, prior)


def _iter_soft_tissue_bags(breast: ViewGroup, kind: LesionKind) -> Iterator[_Bag]:
    """Splits a breast's findings into those that may be its cancer, and those that are known not to be."""
    on_cancer = []
    elsewhere = []
    for view in breast.predictions:
        is_known = view.image.findings_complete or is_negative([view.image])
        labels = [label for label in view.image.labels if label.is_lesion and _may_be_cancer(view.image, label)]
        for finding in (finding for finding in view.findings if finding.kind is kind):
            if any(is_hit(label, finding) for label in labels):
                on_cancer.append(finding.features)
            elif is_known:
                elsewhere.append(finding.features)
    if has_cancer(breast.images):
        yield _Bag(on_cancer, True)
    yield _Bag(elsewhere, False)


def _may_be_cancer(image: CorpusImage, label: Label) -> bool:
    is_malignant = image.is_malignant if label.malignant is None else label.malignant
    return is_malignant is not False


def _iter_cluster_bags(predictions: list[Prediction]) -> Iterator[_Bag]:
    """Takes whole breasts, since a cancer's calcifications are often not all boxed."""
    kind = LesionKind.CALCIFICATION_CLUSTER
    for breast in group_views(predictions, get_breast_key):
        images = breast.images
        findings = [finding.features for finding in breast.findings if finding.kind is kind]
        labels = [label for image in images for label in image.labels]
        if has_cancer(images):
            if any(label.has_kind(kind) for label in labels) or not any(label.is_soft_tissue for label in labels):
                yield _Bag(findings, True)
        elif is_cancer_free(images):
            yield _Bag(findings, False)


def _fit_on_bags(bags: Sequence[_Bag], prior: LinearModel) -> LinearModel:
    rows = build_feature_matrix([features for bag in bags for features in bag.candidates], prior)
    indices = np.repeat(np.arange(len(bags)), [len(bag.candidates) for bag in bags])
    labels = np.array([bag.has_cancer for bag in bags])
    return fit_bags(
        rows, indices, labels, prior, _REGULARIZATION_STRENGTH, bag_weights=np.array([bag.weight for bag in bags])
    )


def fit_categories(initial_scorers: Scorers, trained: list[Prediction], held_out: list[Prediction]) -> Scorers:
    """Fits the scorer that separates BI-RADS 2 from 1."""
    benign_finding = {
        acquisition: fit_logistic(list(_iter_benign_examples(trained + held_out, acquisition)), prior)
        for acquisition, prior in initial_scorers.benign_finding.items()
    }
    return initial_scorers.model_copy(update={"benign_finding": benign_finding})


def _iter_benign_examples(predictions: list[Prediction], acquisition: Acquisition) -> Iterator[LabelledFeatures]:
    for breast in group_views(predictions, get_breast_key):
        if breast.image.acquisition is acquisition and 0 < breast.labelled_category <= BENIGN:
            assessments = [view.assessment for view in breast.predictions if view.assessment]
            yield compute_benign_finding_features(assessments), breast.labelled_category == BENIGN


def fit_highly_suggestive_from(predictions: list[Prediction]) -> float | None:
    """Returns the suspicion that as many breasts reach as are labelled BI-RADS 5."""
    graded = [breast for breast in group_views(predictions, get_breast_key) if breast.labelled_category >= SUSPICIOUS]
    category_5_count = sum(breast.labelled_category == HIGHLY_SUGGESTIVE for breast in graded)
    if len(graded) < _MIN_GRADED_COUNT or not category_5_count:
        return None
    return sorted(breast.max_suspicion for breast in graded)[-category_5_count]
