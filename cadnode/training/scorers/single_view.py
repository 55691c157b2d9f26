"""Fits the scorers of single-view detection, and the scale of density."""

from collections.abc import Iterator

import numpy as np

from cadnode.corpus.dataset import CorpusImage, Label
from cadnode.evaluation.froc import is_false_positive, is_hit
from cadnode.findings.lesions import Finding, LesionKind
from cadnode.findings.mammogram import Acquisition
from cadnode.options import DistortionMethod
from cadnode.reader.model.linear_scorers import LinearModel, Scorers
from cadnode.training.data.targets import get_convergence_weight
from cadnode.training.recipe import Recipe
from cadnode.training.scorers.regression import LabelledFeatures, fit_density, fit_logistic
from cadnode.training.uncalibrated_predictions import UncalibratedPrediction

_MIN_MASS_COUNT = 30


def fit_single_view(
    initial_scorers: Scorers,
    trained: list[UncalibratedPrediction],
    held_out: list[UncalibratedPrediction],
    recipe: Recipe,
) -> Scorers:
    """Fits the detection scorers on `held_out`, and the scale of density on `trained` and `held_out`."""
    complete = [prediction for prediction in held_out if prediction.image.findings_complete]
    masses = [
        (finding.features, not is_false_positive(prediction.image, finding))
        for prediction in complete
        for finding in prediction.list_findings(LesionKind.MASS)
    ]
    distortion = {
        method: fit_logistic(list(_iter_distortion_examples(complete, method)), prior, regularization_strength=99)
        for method, prior in initial_scorers.distortion.items()
    }
    all_predictions = trained + held_out
    changes = {
        "mass": fit_logistic(masses, initial_scorers.mass),
        "distortion": distortion,
        "outranks_mass": initial_scorers.outranks_mass
        and _fit_outranks_mass(complete, initial_scorers.outranks_mass, recipe),
        "cluster": {
            acquisition: _fit_cluster_scorer(held_out, acquisition, prior)
            for acquisition, prior in initial_scorers.cluster.items()
        },
        "density": {
            acquisition: _fit_density_scorer(all_predictions, acquisition, prior)
            for acquisition, prior in initial_scorers.density.items()
        },
    }
    return initial_scorers.model_copy(update=changes)


def list_soft_tissue_labels(image: CorpusImage, finding: Finding) -> list[Label]:
    """Returns the soft-tissue lesions that a finding hits."""
    return [label for label in image.labels if label.is_soft_tissue and is_hit(label, finding)]


def is_distortion_example(image: CorpusImage, finding: Finding) -> bool:
    """Returns whether a distortion finding is true or false. On a mass without spicules it is neither."""
    labels = list_soft_tissue_labels(image, finding)
    return not labels or any(get_convergence_weight(label, spiculated_weight=1) > 0 for label in labels)


def find_datasets_with_labels(kind: LesionKind, images: list[CorpusImage]) -> set[str]:
    """Returns the data sets that have a label of a kind. Any other may hold unlabelled lesions of it."""
    return {image.dataset for image in images if any(label.has_kind(kind) for label in image.labels)}


def _iter_distortion_examples(
    predictions: list[UncalibratedPrediction], method: DistortionMethod
) -> Iterator[LabelledFeatures]:
    for prediction in (prediction for prediction in predictions if prediction.has_method(method)):
        for finding in prediction.list_findings(LesionKind.DISTORTION, method):
            if is_distortion_example(prediction.image, finding):
                yield finding.features, not is_false_positive(prediction.image, finding)


def _fit_outranks_mass(predictions: list[UncalibratedPrediction], prior: LinearModel, recipe: Recipe) -> LinearModel:
    """Shifts the bias so that `recipe.masses_as_distortion` of the masses without distortion are shown as one."""
    values = [
        prior.evaluate(finding.features)
        for prediction in predictions
        for finding in prediction.list_findings(LesionKind.MASS)
        if [label.kind for label in list_soft_tissue_labels(prediction.image, finding)] == ["mass"]
    ]
    if len(values) < _MIN_MASS_COUNT:
        return prior
    quantile = float(np.quantile(values, 1 - recipe.masses_as_distortion))
    return LinearModel(weights=prior.weights, bias=round(prior.bias - quantile, 4))


def _fit_cluster_scorer(
    predictions: list[UncalibratedPrediction], acquisition: Acquisition, prior: LinearModel
) -> LinearModel:
    datasets = find_datasets_with_labels(
        LesionKind.CALCIFICATION_CLUSTER, [prediction.image for prediction in predictions]
    )
    examples: list[LabelledFeatures] = []
    for prediction in predictions:
        if (
            prediction.image.findings_complete
            and prediction.image.dataset in datasets
            and prediction.image.acquisition is acquisition
        ):
            examples += _iter_cluster_examples(prediction)
    return fit_logistic(examples, prior)


def _iter_cluster_examples(prediction: UncalibratedPrediction) -> Iterator[LabelledFeatures]:
    """Yields each cluster finding, except duplicates on a labelled cluster, which are neither true nor false."""
    kind = LesionKind.CALCIFICATION_CLUSTER
    matched_labels: list[Label] = []
    for finding in sorted(prediction.list_findings(kind), key=lambda finding: -finding.score):
        labels = [label for label in prediction.image.labels if label.has_kind(kind) and is_hit(label, finding)]
        if not labels or any(label not in matched_labels for label in labels):
            yield finding.features, bool(labels)
        matched_labels += labels


def _fit_density_scorer(
    predictions: list[UncalibratedPrediction], acquisition: Acquisition, prior: LinearModel
) -> LinearModel:
    examples = [
        (prediction.density, prediction.image.density)
        for prediction in predictions
        if prediction.density and prediction.image.density and prediction.image.acquisition is acquisition
    ]
    return fit_density(examples, prior)
