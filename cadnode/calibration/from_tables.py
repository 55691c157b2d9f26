"""Calibrates a bundle on a site's tables: sets triage bands, and refits the scorers if that improves them."""

from dataclasses import dataclass, replace
from math import ceil
from pathlib import Path

import numpy as np

from cadnode.calibration.candidates import RefitError, read_candidates
from cadnode.calibration.operating_points import derive_bundle
from cadnode.calibration.references import build_references
from cadnode.calibration.refitting import apply_weight_deltas, fit_weight_deltas
from cadnode.calibration.site import SiteData
from cadnode.calibration.targets import Metric, Target, fit_thresholds
from cadnode.errors import CadnodeError
from cadnode.evaluation.classification import Sample
from cadnode.evaluation.intervals import Estimate, estimate_auc_difference
from cadnode.findings.triage_reference import MIN_REFERENCE_EXAM_COUNT, TriageReference
from cadnode.reader.model.bundle import Bundle
from cadnode.reader.model.linear_scorers import Scorers
from cadnode.reader.two_stage.description import MODEL_TYPE, TwoStageInfo

_FOLD_COUNT = 5
MIN_CROSS_VALIDATION_PATIENT_COUNT = 10  # patients with cancer, and patients without
_EXAMS_PER_CANCER = 5  # a sensitivity needs a fifth as many cancers as a recall rate needs exams
_EXAMS_PER_CANCER_FREE_EXAM = 2  # and a specificity half as many cancer-free exams


@dataclass(frozen=True, eq=False)
class _Scoring:
    """Scorers, the scores that they give the site's exams, and those of the same scorers fitted without each fold."""

    scorers: Scorers | None  # None if they are not refitted
    scores: np.ndarray
    scores_without_fold: list[np.ndarray]


@dataclass(frozen=True, eq=False)
class SiteCalibration:
    """A calibrated bundle, and its predictions for the site's exams."""

    bundle: Bundle
    target: Target
    references: list[TriageReference]  # the common one first
    after: Sample  # an exam is predicted positive if its band is high
    is_held_out: bool  # whether each exam in `after` was predicted by a fit without its patient
    auc_difference: Estimate | None  # of the refitted scorers' AUC, if they were tried
    refit_error: str | None  # the reason that the scorers are kept


def calibrate_site(
    bundle: Bundle, site: SiteData, lesions_path: Path, target: Target, min_exam_count: int
) -> SiteCalibration:
    """Sets the triage bands to `target`, after refitting the scorers if that improves held-out accuracy.

    The operating points stay, so every mark of `bundle` does too.
    """
    min_count = _require_case_count(site, target, min_exam_count)
    folds = site.assign_folds(_FOLD_COUNT)
    is_held_out = site.count_minority_patients() >= MIN_CROSS_VALIDATION_PATIENT_COUNT
    scoring = _Scoring(None, site.sample.scores, [site.sample.scores] * _FOLD_COUNT)
    after = _predict_out_of_fold(site, scoring, folds, target, min_count) if is_held_out else None
    auc_difference = None
    refit_error = None
    try:
        if not isinstance(bundle.description, TwoStageInfo):
            raise RefitError(f"learning needs a bundle of model_type {MODEL_TYPE}")
        if after is None:
            raise RefitError(
                f"learning needs the outcomes of {MIN_CROSS_VALIDATION_PATIENT_COUNT} patients with cancer and without"
            )
        refitted = _refit_scorers(site, lesions_path, bundle.description.scorers, folds)
        after_refit = _predict_out_of_fold(site, refitted, folds, target, min_count)
        old = after.select_subset(site.has_outcome)
        new = after_refit.select_subset(site.has_outcome)
        auc_difference = estimate_auc_difference(old.scores, new.scores, old.labels, old.patients)
        _require_improvement(auc_difference, old, new)
        scoring = refitted
        after = after_refit
    except RefitError as reason:
        refit_error = str(reason)

    thresholds = fit_thresholds(
        replace(site.sample, scores=scoring.scores), site.cancer_free, site.manufacturers, target, min_count
    )
    if after is None:
        after = replace(site.sample, predicted_positive=scoring.scores >= thresholds.get_values(site.manufacturers))
    min_reference_count = min(MIN_REFERENCE_EXAM_COUNT, max(1, min_exam_count // _EXAMS_PER_CANCER_FREE_EXAM))
    references = build_references(site, scoring.scores, thresholds, min_reference_count)
    retained_references = [
        reference for reference in bundle.description.triage_references if reference.acquisition != site.acquisition
    ]
    changes = {"scorers": scoring.scorers} if scoring.scorers else {}
    calibrated = derive_bundle(bundle, triage_references=(*retained_references, *references), **changes)
    return SiteCalibration(calibrated, target, references, after, is_held_out, auc_difference, refit_error)


def _require_case_count(site: SiteData, target: Target, min_exam_count: int) -> int:
    """Returns how many exams of its population `target` needs. Raises CadnodeError if `site` has fewer."""
    if target.metric is Metric.SENSITIVITY:
        divisor, cases = _EXAMS_PER_CANCER, "cancers"
    elif target.metric is Metric.SPECIFICITY or target.prevalence:
        divisor, cases = _EXAMS_PER_CANCER_FREE_EXAM, "cancer-free exams"
    else:
        divisor, cases = 1, "exams"
    min_count = max(1, min_exam_count // divisor)
    count = target.select_population(site.cancer, site.cancer_free).sum()
    if count < min_count:
        raise CadnodeError(f"A {target.metric} needs {min_count} {cases}, and there are {count}.")
    return min_count


def _refit_scorers(site: SiteData, lesions_path: Path, scorers: Scorers, folds: np.ndarray) -> _Scoring:
    candidates = read_candidates(lesions_path, site, scorers)
    without_fold = [
        candidates.compute_exam_scores(fit_weight_deltas(candidates, site, folds != fold))
        for fold in range(_FOLD_COUNT)
    ]
    weight_deltas = fit_weight_deltas(candidates, site, exam_mask=site.has_outcome)
    changed = apply_weight_deltas(scorers, site.acquisition, candidates, weight_deltas)
    return _Scoring(changed, candidates.compute_exam_scores(weight_deltas), without_fold)


def _predict_out_of_fold(
    site: SiteData, scoring: _Scoring, folds: np.ndarray, target: Target, min_count: int
) -> Sample:
    """Scores and classifies each exam with the scorers and thresholds of the other folds."""
    scores = np.empty(len(site.exams))
    predicted_positive = np.empty(len(site.exams), bool)
    min_training_count = ceil(min_count * (_FOLD_COUNT - 1) / _FOLD_COUNT)
    for fold, fold_scores in enumerate(scoring.scores_without_fold):
        in_fold = folds == fold
        training_sample = replace(site.sample, scores=fold_scores).select_subset(~in_fold)
        thresholds = fit_thresholds(
            training_sample, site.cancer_free[~in_fold], site.manufacturers[~in_fold], target, min_training_count
        )
        scores[in_fold] = fold_scores[in_fold]
        predicted_positive[in_fold] = fold_scores[in_fold] >= thresholds.get_values(site.manufacturers[in_fold])
    return replace(site.sample, scores=scores, predicted_positive=predicted_positive)


def _require_improvement(auc_difference: Estimate, old: Sample, new: Sample) -> None:
    """Raises RefitError unless the AUC is significantly higher, and no fewer cancers are found at equal recalls."""
    if auc_difference.low <= 0:
        raise RefitError("refitted scorers were not clearly better on held-out patients")
    recall_count = old.predicted_positive.sum()
    if _count_top_cancers(new, recall_count) < _count_top_cancers(old, recall_count):
        raise RefitError("refitted scorers found fewer held-out cancers for as many recalls")


def _count_top_cancers(exams: Sample, count: int) -> int:
    highest = np.argsort(-exams.scores, kind="stable")[:count]
    return int(exams.labels[highest].sum())
