"""Builds a bundle from trained networks: fits its scorers and thresholds on predictions for held-out patients."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from cadnode.corpus.breasts import get_breast_key, has_cancer
from cadnode.corpus.dataset import CorpusImage
from cadnode.evaluation.predictions import Prediction, combine_studies, group_views, read_images
from cadnode.findings.mammogram import Acquisition
from cadnode.reader.reader import Reader
from cadnode.reader.two_stage.description import TwoStageBundle
from cadnode.settings.reader import ReaderSettings
from cadnode.training.cost import read_cost
from cadnode.training.progress import RunProgress
from cadnode.training.scorers.calibration import Calibration, fit_calibration, predict_out_of_fold
from cadnode.training.scorers.operating_points import list_negative_scores
from cadnode.training.split_run import SplitRun
from cadnode.training.uncalibrated_predictions import UncalibratedPrediction

# The minimum held-out breasts of an acquisition for recalibrating a tuned bundle.
MIN_NORMAL_BREAST_COUNT = 40
MIN_CANCER_COUNT = 15


@dataclass(frozen=True)
class BuiltBundle:
    """A new bundle, and the predictions of it and of the starting bundle for the held-out patients."""

    bundle: TwoStageBundle
    after: list[Prediction]  # each by networks, scorers and thresholds that were fitted without its patient
    retained_acquisitions: list[Acquisition]  # those whose calibration is the starting bundle's, for lack of data
    before: Sequence[Prediction] = ()  # empty without a starting bundle


def build_bundle(runs: list[SplitRun], progress: RunProgress) -> BuiltBundle:
    """Calibrates the last split's networks. A tuned bundle keeps its calibration where the data is insufficient."""
    last = runs[-1]
    start = last.start
    networks = _add_provenance(last.load_networks(), runs)
    initial_scorers = networks.description.scorers
    calibrating = [run for run in runs if not run.split.is_test]
    held_out = [prediction for run in calibrating for prediction in run.load_held_out()]
    refused = _list_refused_predictions(calibrating, held_out)

    retained = (
        _list_undersampled_acquisitions(Calibration.from_scorers(initial_scorers).decide(held_out)) if start else []
    )
    if start and len(retained) == len(Acquisition):
        calibration = Calibration.from_description(start.description)
        after = calibration.decide(held_out)
        return BuiltBundle(_apply_calibration(networks, calibration), after + refused, retained)

    progress.print_message("Fitting scorers and thresholds.")
    trained = last.load_sampled()
    patches = [row for run in calibrating for row in run.load_held_out_patches()]
    calibration = fit_calibration(initial_scorers, trained, held_out, last.recipe, patches)
    if last.split.is_test and last.split.held_out:
        test = last.load_held_out()
        return BuiltBundle(
            _apply_calibration(networks, calibration),
            calibration.decide(test) + _list_refused_predictions([last], test),
            [],
        )
    after = predict_out_of_fold(initial_scorers, trained, held_out, last.recipe, patches)
    if start and retained:
        calibration = calibration.retain_acquisitions(Calibration.from_description(start.description), retained)
        after = [prediction for prediction in after if prediction.image.acquisition not in retained]
        after += calibration.decide([prediction for prediction in held_out if prediction.image.acquisition in retained])
    return BuiltBundle(_apply_calibration(networks, calibration), after + refused, retained)


def _list_refused_predictions(runs: list[SplitRun], predictions: list[UncalibratedPrediction]) -> list[Prediction]:
    """Returns the held-out images that the reader refused, whose lesions count as missed."""
    read_ids = {prediction.image.image_id for prediction in predictions}
    images = [image for run in runs for image in run.split.held_out]
    return [Prediction(image, None) for image in images if image.image_id not in read_ids]


def _list_undersampled_acquisitions(held_out: list[Prediction]) -> list[Acquisition]:
    """Returns the acquisitions that have too few normal breasts or cancers to be calibrated on."""
    unsupported = []
    for acquisition in Acquisition:
        predictions = [prediction for prediction in held_out if prediction.image.acquisition is acquisition]
        cancer_count = sum(has_cancer(breast.images) for breast in group_views(predictions, get_breast_key))
        if len(list_negative_scores(predictions)) < MIN_NORMAL_BREAST_COUNT or cancer_count < MIN_CANCER_COUNT:
            unsupported.append(acquisition)
    return unsupported


def read_with_bundle(
    bundle: TwoStageBundle, images: list[CorpusImage], device: str, progress: RunProgress
) -> list[Prediction]:
    """Returns the predictions of the bundle that a run started from."""
    reader = Reader(bundle, ReaderSettings(device=device))
    tracked_images = progress.track(images, "Reading with the starting bundle")
    return combine_studies(
        reader.combine, [prediction for _, prediction in zip(tracked_images, read_images(reader, images), strict=True)]
    )


def _add_provenance(bundle: TwoStageBundle, runs: list[SplitRun]) -> TwoStageBundle:
    last = runs[-1]
    datasets = sorted({image.dataset for run in runs for image in run.split.training + run.split.held_out})
    terms = {name: last.recipe.data_terms.get(name, "not stated") for name in datasets}
    if origin := last.start or last.reused:
        terms = origin.description.data_terms | terms
    core_hours, gpu_hours = read_cost(last.run_directory)
    changes = {"data_terms": terms, "core_hours": core_hours, "gpu_hours": gpu_hours}
    return replace(bundle, description=bundle.description.model_copy(update=changes))


def _apply_calibration(bundle: TwoStageBundle, calibration: Calibration) -> TwoStageBundle:
    limit = calibration.highly_suggestive_from or bundle.description.highly_suggestive_from
    changes = vars(calibration) | {"highly_suggestive_from": limit}
    return replace(bundle, description=bundle.description.model_copy(update=changes), checksum="")
