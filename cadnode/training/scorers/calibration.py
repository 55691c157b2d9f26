"""Fits every scorer, and then the thresholds, on what trained networks found in a corpus.

The networks' scores on their training images are optimistic, so the models that use them are fitted on held-out
patients.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from cadnode.evaluation.predictions import Prediction, combine_studies
from cadnode.findings.lesions import LesionKind
from cadnode.findings.mammogram import Acquisition
from cadnode.findings.model_identity import KindThresholds, ModelIdentity, OperatingPoints
from cadnode.findings.triage_reference import TriageReference
from cadnode.options import DistortionMethod
from cadnode.reader.assessment.birads import limit_specific_threshold
from cadnode.reader.assessment.decision import decide_study
from cadnode.reader.assessment.multi_view import score_study
from cadnode.reader.model.linear_scorers import Scorers
from cadnode.reader.two_stage.description import TwoStageInfo
from cadnode.training.patch_predictions import PatchPrediction
from cadnode.training.recipe import Recipe
from cadnode.training.scorers.operating_points import build_operating_points, compute_thresholds, fit_triage_references
from cadnode.training.scorers.single_view import fit_single_view
from cadnode.training.scorers.suspicion import (
    fit_categories,
    fit_highly_suggestive_from,
    fit_soft_tissue,
    fit_suspicion,
)
from cadnode.training.scorers.two_view import fit_two_view
from cadnode.training.uncalibrated_predictions import UncalibratedPrediction

_CROSS_FIT_FOLD_COUNT = 5  # of the held-out patients


@dataclass(frozen=True)
class Calibration:
    """The scorers, operating points and triage references of a bundle."""

    scorers: Scorers
    operating_points: dict[LesionKind, OperatingPoints]  # of every kind but distortion
    distortion_points: dict[DistortionMethod, OperatingPoints]
    highly_suggestive_from: float | None = None
    trained_thresholds: KindThresholds = field(default_factory=dict)
    triage_references: tuple[TriageReference, ...] = ()

    @classmethod
    def from_description(cls, description: TwoStageInfo) -> "Calibration":
        """Returns the calibration of an existing bundle."""
        return cls(
            description.scorers,
            description.operating_points,
            description.distortion_points,
            description.highly_suggestive_from,
            description.trained_thresholds,
            description.triage_references,
        )

    @classmethod
    def from_points(cls, scorers: Scorers, points: OperatingPoints) -> "Calibration":
        """Returns `scorers` with the same `points` for every kind."""
        kinds = [kind for kind in scorers.suspicion if kind is not LesionKind.DISTORTION]
        return cls(scorers, dict.fromkeys(kinds, points), dict.fromkeys(scorers.distortion, points))

    @classmethod
    def from_scorers(cls, scorers: Scorers) -> "Calibration":
        """Returns scorers without thresholds, which score findings but mark none."""
        return cls.from_points(scorers, dict.fromkeys(Acquisition, ()))

    def retain_acquisitions(self, previous: "Calibration", acquisitions: list[Acquisition]) -> "Calibration":
        """Returns a copy with the suspicion scorers, thresholds and references of `acquisitions` from `previous`."""

        def merge_tables(new: dict, old: dict) -> dict:
            retained = {
                key: {acquisition: old[key][acquisition] for acquisition in acquisitions} for key in new if key in old
            }
            return {key: by_acquisition | retained.get(key, {}) for key, by_acquisition in new.items()}

        def select_retained(by_kind: dict) -> dict:
            return {
                kind: {key: values[key] for key in acquisitions if key in values} for kind, values in by_kind.items()
            }

        suspicion = merge_tables(self.scorers.suspicion, previous.scorers.suspicion)
        trained_suspicion = select_retained(previous.scorers.trained_suspicion)
        references = [reference for reference in self.triage_references if reference.acquisition not in acquisitions]
        references += [reference for reference in previous.triage_references if reference.acquisition in acquisitions]
        return Calibration(
            self.scorers.model_copy(update={"suspicion": suspicion, "trained_suspicion": trained_suspicion}),
            merge_tables(self.operating_points, previous.operating_points),
            merge_tables(self.distortion_points, previous.distortion_points),
            self.highly_suggestive_from or previous.highly_suggestive_from,
            select_retained(previous.trained_thresholds),
            tuple(references),
        )

    def decide(
        self, predictions: list[UncalibratedPrediction], method: DistortionMethod = DistortionMethod.LEARNED
    ) -> list[Prediction]:
        """Scores, marks and grades `predictions`, study by study, as a reader with this calibration would."""
        points = dict(self.operating_points)
        if method in self.distortion_points:
            points[LesionKind.DISTORTION] = self.distortion_points[method]
        model = ModelIdentity(
            "", points, highly_suggestive_from=self.highly_suggestive_from, trained_thresholds=self.trained_thresholds
        )
        score = partial(score_study, scorers=self.scorers, method=method)
        scored = [
            prediction.apply_scorers(self.scorers, method, model.fingerprint)
            for prediction in predictions
            if prediction.has_method(method)
        ]
        return combine_studies(partial(decide_study, score=score, model=model), scored)


def fit_calibration(
    initial_scorers: Scorers,
    trained: list[UncalibratedPrediction],
    held_out: list[UncalibratedPrediction],
    recipe: Recipe,
    patches: Sequence[PatchPrediction] = (),
) -> Calibration:
    """Fits each scorer on the output of those before it, and sets one threshold for all kinds at each point."""
    scorers = fit_single_view(initial_scorers, trained, held_out, recipe)
    scorers = fit_two_view(scorers, [prediction.apply_scorers(scorers) for prediction in held_out])
    without_thresholds = Calibration.from_scorers(scorers)
    scorers = fit_suspicion(scorers, without_thresholds.decide(held_out), patches)
    cascade_suspicion = {
        method: fit_soft_tissue(without_thresholds.decide(held_out, method), LesionKind.DISTORTION, prior)
        for method, prior in scorers.cascade_suspicion.items()
    }
    scorers = scorers.model_copy(update={"cascade_suspicion": cascade_suspicion})

    without_thresholds = Calibration.from_scorers(scorers)
    unmarked = without_thresholds.decide(held_out)
    scorers = fit_categories(scorers, without_thresholds.decide(trained), unmarked)
    highly_suggestive_from = fit_highly_suggestive_from(unmarked)
    thresholds = {
        acquisition: [limit_specific_threshold(specific, default, highly_suggestive_from), default, sensitive]
        for acquisition, (specific, default, sensitive) in compute_thresholds(
            unmarked, recipe.false_positive_rates
        ).items()
    }

    unmeasured = Calibration.from_points(scorers, build_operating_points(thresholds, [], LesionKind.MASS))
    marked = unmeasured.decide(held_out)
    return Calibration(
        scorers,
        {kind: build_operating_points(thresholds, marked, kind) for kind in unmeasured.operating_points},
        {
            method: build_operating_points(thresholds, unmeasured.decide(held_out, method), LesionKind.DISTORTION)
            for method in scorers.distortion
        },
        highly_suggestive_from,
        triage_references=fit_triage_references(marked),
    )


def predict_out_of_fold(
    initial_scorers: Scorers,
    trained: list[UncalibratedPrediction],
    held_out: list[UncalibratedPrediction],
    recipe: Recipe,
    patches: Sequence[PatchPrediction] = (),
) -> list[Prediction]:
    """Returns a prediction for each of `held_out`, from a calibration that was fitted without its patient."""
    learned = {
        method: scorer for method, scorer in initial_scorers.distortion.items() if method is DistortionMethod.LEARNED
    }
    initial_scorers = initial_scorers.model_copy(update={"distortion": learned, "cascade_suspicion": {}})
    patients = sorted({prediction.image.patient_id for prediction in held_out})
    predictions = []
    for fold_index in range(min(_CROSS_FIT_FOLD_COUNT, len(patients))):
        fold_patients = set(patients[fold_index::_CROSS_FIT_FOLD_COUNT])
        training_predictions = [
            prediction for prediction in held_out if prediction.image.patient_id not in fold_patients
        ]
        training_patches = [row for row in patches if row.patch.patient_id not in fold_patients]
        calibration = fit_calibration(initial_scorers, trained, training_predictions, recipe, training_patches)
        predictions += calibration.decide(
            [prediction for prediction in held_out if prediction.image.patient_id in fold_patients]
        )
    return predictions
