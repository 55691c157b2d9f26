"""Estimates with 95% intervals that hold at small counts, and allow for several observations of one patient.

Each estimator starts from an interval for independent observations, and widens it by the design effect: the ratio of
the variance between patients to the variance that independent observations would have.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats
from scipy.optimize import brentq
from sklearn.metrics import roc_auc_score

_TAIL_PROBABILITY = 0.025
_RESAMPLE_COUNT = 500
_Z = stats.norm.isf(_TAIL_PROBABILITY)


@dataclass(frozen=True)
class Estimate:
    """A point estimate and its 95% confidence interval."""

    value: float
    low: float
    high: float
    count: int  # of the lesions, images, breasts or exams in the sample

    def __str__(self) -> str:
        if isinstance(self.value, int):
            return str(self.value)
        return f"{self.value:.3f} ({self.low:.2f}-{self.high:.2f}) n={self.count}"

    def scale(self, factor: float) -> "Estimate":
        """Returns the estimate multiplied by `factor`."""
        return Estimate(self.value * factor, self.low * factor, self.high * factor, self.count)


MetricRows = dict[str, Estimate | None]  # by name; None where the labels allow no metric


class Bootstrap:
    """Seeded resamples of patients, each as a weight for every observation.

    It gives the intervals of curves, and of metrics whose threshold is itself estimated.
    """

    def __init__(self, patients: ArrayLike) -> None:
        patient_ids, patient_indices = np.unique(patients, return_inverse=True)
        probabilities = np.full(len(patient_ids), 1 / len(patient_ids))
        counts = np.random.default_rng(0).multinomial(len(patient_ids), probabilities, _RESAMPLE_COUNT)
        self._weights = counts[:, patient_indices].astype(float)

    def compute_interval(self, statistic: Callable[[np.ndarray], float | np.ndarray | None]) -> np.ndarray:
        """Returns the 95% percentile interval of `statistic(weights)`. Resamples for which it is None are skipped."""
        values = [value for value in map(statistic, self._weights) if value is not None]
        return np.quantile(np.array(values), [_TAIL_PROBABILITY, 1 - _TAIL_PROBABILITY], axis=0)


def format_estimate(estimate: Estimate | None, format_spec: str) -> str:
    """Formats an estimate and its interval with a format specification."""
    if estimate is None:
        return "unknown"
    return f"{estimate.value:{format_spec}} ({estimate.low:{format_spec}} to {estimate.high:{format_spec}})"


def estimate_proportion(successes: ArrayLike, patients: ArrayLike) -> Estimate | None:
    """Estimates a proportion, with Clopper and Pearson's exact interval at the effective sample size."""
    values = np.asarray(successes, float)
    if not values.size:
        return None
    value = float(values.mean())
    size = _compute_effective_sample_size(values, patients, variance=value * (1 - value))
    success_count = value * size
    low = stats.beta.ppf(_TAIL_PROBABILITY, success_count, size - success_count + 1) if value > 0 else 0
    high = stats.beta.isf(_TAIL_PROBABILITY, success_count + 1, size - success_count) if value < 1 else 1
    return Estimate(value, float(low), float(high), values.size)


def estimate_rate(counts: ArrayLike, patients: ArrayLike) -> Estimate | None:
    """Estimates a mean count, such as marks per image, with the exact Poisson interval at the effective sample size."""
    values = np.asarray(counts, float)
    if not values.size:
        return None
    value = float(values.mean())
    size = _compute_effective_sample_size(values, patients, variance=value)
    low = stats.gamma.ppf(_TAIL_PROBABILITY, value * size) if value > 0 else 0
    high = stats.gamma.isf(_TAIL_PROBABILITY, value * size + 1)
    return Estimate(value, float(low / size), float(high / size), values.size)


def estimate_mean(fractions: ArrayLike, patients: ArrayLike) -> Estimate | None:
    """Estimates the mean of a measure from 0 to 1, such as Dice, with Student's interval over patients."""
    values = np.asarray(fractions, float)
    if not values.size:
        return None
    value = float(values.mean())
    totals = _sum_by_patient((values - value) / values.size, patients)
    degrees_of_freedom = len(totals) - 1
    if not degrees_of_freedom:
        return Estimate(value, 0.0, 1.0, values.size)
    margin = float(
        stats.t.isf(_TAIL_PROBABILITY, degrees_of_freedom) * np.sqrt(totals @ totals * len(totals) / degrees_of_freedom)
    )
    return Estimate(value, max(0.0, value - margin), min(1.0, value + margin), values.size)


def estimate_auc(scores: ArrayLike, labels: ArrayLike, patients: ArrayLike) -> Estimate | None:
    """Estimates the area under the ROC curve, with Newcombe's score interval, widened to DeLong's variance.

    Unlike a bootstrap's, that interval has a non-zero width when a few cases are ranked perfectly.
    """
    scores = np.asarray(scores, float)
    labels = np.asarray(labels, bool)
    patients = np.asarray(patients)
    if labels.all() or not labels.any():
        return None
    value = float(roc_auc_score(labels, scores))
    positive_count = len(np.unique(patients[labels]))
    negative_count = len(np.unique(patients[~labels]))

    def compute_model_variance(area: float) -> float:
        shape = (1 - area) / (2 - area) + area / (1 + area)
        return (
            area
            * (1 - area)
            * (1 + ((positive_count + negative_count) / 2 - 1) * shape)
            / (positive_count * negative_count)
        )

    totals = _sum_by_patient(_compute_influences(scores, labels), patients)
    design_effect = max(1, totals @ totals / compute_model_variance(value)) if 0 < value < 1 else 1

    def compute_score_residual(area: float) -> float:
        return (area - value) ** 2 - _Z**2 * design_effect * compute_model_variance(area)

    clipped_value = np.clip(value, 1e-12, 1 - 1e-12)  # 0 and 1 are trivial roots
    low = brentq(compute_score_residual, 0, clipped_value) if value > 0 else 0
    high = brentq(compute_score_residual, clipped_value, 1) if value < 1 else 1
    return Estimate(value, float(low), float(high), labels.size)


def estimate_auc_difference(
    before: np.ndarray, after: np.ndarray, labels: np.ndarray, patients: np.ndarray
) -> Estimate:
    """Estimates the AUC of `after` minus that of `before` on the same cases, by DeLong's paired test."""
    value = float(roc_auc_score(labels, after) - roc_auc_score(labels, before))
    totals = _sum_by_patient(_compute_influences(after, labels) - _compute_influences(before, labels), patients)
    minority_count = min(len(np.unique(patients[labels])), len(np.unique(patients[~labels])))
    if minority_count < 2:
        return Estimate(value, -1.0, 1.0, labels.size)
    margin = float(
        stats.t.isf(_TAIL_PROBABILITY, minority_count - 1)
        * np.sqrt(totals @ totals * minority_count / (minority_count - 1))
    )
    return Estimate(value, value - margin, value + margin, labels.size)


def _compute_influences(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Returns each case's contribution to the AUC's error: DeLong's placement values, centred and scaled."""
    ranks = stats.rankdata(scores)
    influences = np.empty(len(scores))
    for members, sign in ((labels, 1), (~labels, -1)):
        opposite_class_ranks = ranks[members] - stats.rankdata(scores[members])
        influences[members] = sign * (opposite_class_ranks - opposite_class_ranks.mean())
    return influences / (labels.sum() * (~labels).sum())


def _compute_effective_sample_size(values: np.ndarray, patients: ArrayLike, variance: float) -> float:
    """Returns the equivalent number of independent observations with `variance`, or the patient count if it is
    undefined.
    """
    totals = _sum_by_patient((values - values.mean()) / values.size, patients)
    if np.allclose(totals, 0, atol=1e-12):
        return len(totals)
    return min(values.size, variance / float(totals @ totals))


def _sum_by_patient(values: np.ndarray, patients: ArrayLike) -> np.ndarray:
    _, patient_indices = np.unique(patients, return_inverse=True)
    return np.bincount(patient_indices, values)
