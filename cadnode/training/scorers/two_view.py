"""Fits the scorers that weigh a breast's other view."""

from collections.abc import Iterator
from itertools import product

from cadnode.corpus.breasts import get_breast_key
from cadnode.evaluation.froc import find_best_hit, is_false_positive
from cadnode.evaluation.metrics.by_image import get_single_lesion
from cadnode.evaluation.predictions import Prediction, group_views
from cadnode.findings.lesions import Finding, LesionKind
from cadnode.reader.assessment.multi_view import are_opposite_views
from cadnode.reader.assessment.view_pairing import compute_match_features, compute_second_view_features
from cadnode.reader.model.linear_scorers import LinearModel, Scorers
from cadnode.training.scorers.regression import LabelledFeatures, fit_logistic
from cadnode.training.scorers.single_view import find_datasets_with_labels, is_distortion_example

_ViewPair = tuple[Prediction, Prediction]  # an image, and its breast's other view


def fit_two_view(initial_scorers: Scorers, held_out: list[Prediction]) -> Scorers:
    """Fits the match of two findings, and then each kind's score given its best match."""
    if initial_scorers.match is None:
        return initial_scorers
    view_pairs = list(_iter_view_pairs(held_out))
    match = fit_logistic(list(_iter_match_examples(view_pairs)), initial_scorers.match)
    second_view = {
        kind: fit_logistic(list(_iter_second_view_examples(view_pairs, kind, match)), prior, regularization_strength=50)
        for kind, prior in initial_scorers.second_view.items()
    }
    return initial_scorers.model_copy(update={"match": match, "second_view": second_view})


def _iter_view_pairs(predictions: list[Prediction]) -> Iterator[_ViewPair]:
    usable = [
        prediction
        for prediction in predictions
        if prediction.image.findings_complete and all(finding.location for finding in prediction.findings)
    ]
    for breast in group_views(usable, get_breast_key):
        for view, second_view in product(breast.predictions, repeat=2):
            if are_opposite_views(view.image.view, second_view.image.view):
                yield view, second_view


def _iter_match_examples(view_pairs: list[_ViewPair]) -> Iterator[LabelledFeatures]:
    """Yields a breast's only lesion against itself in the other view, and against the strongest false mass there."""
    for view, second_view in view_pairs:
        first = _find_single_mass(view)
        second = _find_single_mass(second_view)
        false_positives = [
            finding
            for finding in second_view.findings
            if finding.kind is LesionKind.MASS and is_false_positive(second_view.image, finding)
        ]
        if first and second and false_positives:
            yield compute_match_features(first, second), True
            yield compute_match_features(first, max(false_positives, key=lambda finding: finding.score)), False


def _find_single_mass(prediction: Prediction) -> Finding | None:
    label = get_single_lesion(prediction)
    return find_best_hit(label, prediction.findings, LesionKind.MASS) if label else None


def _iter_second_view_examples(
    view_pairs: list[_ViewPair], kind: LesionKind, match: LinearModel
) -> Iterator[LabelledFeatures]:
    datasets = find_datasets_with_labels(kind, [view.image for view, _ in view_pairs])
    for view, second_view in view_pairs:
        for finding in view.findings:
            if finding.kind is not kind or view.image.dataset not in datasets:
                continue
            if kind is not LesionKind.DISTORTION or is_distortion_example(view.image, finding):
                yield (
                    compute_second_view_features(finding, second_view.findings, match),
                    not is_false_positive(view.image, finding),
                )
