"""Fits the threshold of the band `high`, separately for each manufacturer whose scores differ."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from cadnode.evaluation.classification import Sample, find_max_negative_score, find_sensitivity_threshold
from cadnode.evaluation.intervals import estimate_proportion

_MIN_THRESHOLD = 1e-5  # an exam without any candidate scores 0


class Metric(StrEnum):
    """A metric of the band `high` that a site can set."""

    RECALL_RATE = "recall rate"
    SENSITIVITY = "sensitivity"
    SPECIFICITY = "specificity"


@dataclass(frozen=True)
class Target:
    """The value that `metric` is to have."""

    metric: Metric
    value: float
    prevalence: float | None = None  # of cancer in the population that a recall rate is for; None for the sample's

    def select_population(self, cancer: np.ndarray, cancer_free: np.ndarray) -> np.ndarray:
        """Returns the mask of the exams that the threshold mainly depends on."""
        if self.metric is Metric.SENSITIVITY:
            return cancer
        if self.metric is Metric.SPECIFICITY or self.prevalence:
            return cancer_free
        return np.ones(len(cancer), bool)

    def compute_weights(self, cancer: np.ndarray, cancer_free: np.ndarray) -> np.ndarray:
        """Returns each exam's weight in the metric."""
        if self.prevalence and cancer.any() and cancer_free.any():
            return self.prevalence * cancer / cancer.sum() + (1 - self.prevalence) * cancer_free / cancer_free.sum()
        return self.select_population(cancer, cancer_free).astype(float)

    def compute_threshold(self, exams: Sample, cancer_free: np.ndarray) -> float:
        """Returns a threshold halfway between the lowest score that is high and the highest that is not."""
        if self.metric is Metric.SENSITIVITY:
            scores = exams.scores[exams.labels]
            min_positive_score = find_sensitivity_threshold(scores, self.value)
            # Nothing is known of the scores below the weakest cancer.
            max_negative_score = scores[scores < min_positive_score].max(initial=0) or 0.99 * min_positive_score
        else:
            fraction = 1 - self.value if self.metric is Metric.SPECIFICITY else self.value
            weights = self.compute_weights(exams.labels, cancer_free)
            max_negative_score = max(0, find_max_negative_score(exams.scores, fraction, weights))
            min_positive_score = exams.scores[exams.scores > max_negative_score].min(initial=1)
        return max(float(min_positive_score + max_negative_score) / 2, _MIN_THRESHOLD)


@dataclass(frozen=True)
class ManufacturerThresholds:
    """A threshold for each manufacturer in `by_manufacturer`, and `common` for the rest."""

    common: float
    by_manufacturer: dict[str, float]

    def get_values(self, manufacturers: np.ndarray) -> np.ndarray:
        """Returns the threshold for each of `manufacturers`."""
        return np.array([self.by_manufacturer.get(manufacturer, self.common) for manufacturer in manufacturers])


def fit_thresholds(
    exams: Sample, cancer_free: np.ndarray, manufacturers: np.ndarray, target: Target, min_count: int
) -> ManufacturerThresholds:
    """Fits a separate threshold for each manufacturer that has `min_count` cases and differs significantly."""
    population = target.select_population(exams.labels, cancer_free)
    pooled = target.compute_threshold(exams, cancer_free)
    is_high = exams.scores >= pooled
    high_fraction = float(is_high[population].mean())
    by_manufacturer = {}
    for manufacturer in sorted(set(manufacturers.tolist()) - {""}):
        members = manufacturers == manufacturer
        estimate = estimate_proportion(is_high[population & members], exams.patients[population & members])
        if estimate and estimate.count >= min_count and not estimate.low <= high_fraction <= estimate.high:
            by_manufacturer[manufacturer] = target.compute_threshold(exams.select_subset(members), cancer_free[members])
    uses_common = ~np.isin(manufacturers, list(by_manufacturer))
    if (population & uses_common).sum() < min_count:
        return ManufacturerThresholds(pooled, by_manufacturer)
    return ManufacturerThresholds(
        target.compute_threshold(exams.select_subset(uses_common), cancer_free[uses_common]), by_manufacturer
    )
