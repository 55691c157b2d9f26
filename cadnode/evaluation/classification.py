"""Binary classification: ROC curves, accuracy at a threshold, and the threshold for a target rate."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from sklearn.metrics import roc_curve

from cadnode.evaluation.intervals import Estimate, estimate_auc, estimate_proportion

_TOLERANCE = 1e-9  # for the rounding error of a cumulative fraction


@dataclass(frozen=True)
class Accuracy:
    """The metrics of one decision rule. Each is None if its denominator is 0. The field names are JSON keys."""

    called: int
    cancers_called: int
    sensitivity: Estimate | None
    specificity: Estimate | None
    recall_rate: Estimate | None
    cancers_per_1000: Estimate | None
    positive_predictive_value: Estimate | None


@dataclass(frozen=True, eq=False)
class Sample:
    """Exams, breasts or images, as arrays of equal length."""

    scores: np.ndarray
    predicted_positive: np.ndarray
    labels: np.ndarray  # the ground truth: whether each case has cancer, or the lesion that is being evaluated
    patients: np.ndarray  # the index of each case's patient

    @classmethod
    def from_lists(
        cls,
        scores: Sequence[float],
        predicted_positive: Sequence[bool],
        labels: Sequence[bool],
        patients: Sequence[str],
    ) -> "Sample":
        """Builds a sample from lists."""
        _, patient_indices = np.unique(patients, return_inverse=True)
        return cls(np.array(scores, float), np.array(predicted_positive, bool), np.array(labels, bool), patient_indices)

    def __len__(self) -> int:
        return len(self.scores)

    def select_subset(self, members: np.ndarray) -> "Sample":
        """Returns the cases that a mask selects."""
        return Sample(
            self.scores[members], self.predicted_positive[members], self.labels[members], self.patients[members]
        )

    def apply_threshold(self, threshold: float) -> "Sample":
        """Returns the sample with `predicted_positive` set where the score is at least `threshold`."""
        return replace(self, predicted_positive=self.scores >= threshold)

    def compute_roc_curve(self, weights: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Returns the false-positive and true-positive rates, with optional `weights` of the cases."""
        false_positive_rates, true_positive_rates, _ = roc_curve(self.labels, self.scores, sample_weight=weights)
        return false_positive_rates, true_positive_rates

    def estimate_auc(self) -> Estimate | None:
        """Estimates the area under the ROC curve, if there are positive and negative cases."""
        return estimate_auc(self.scores, self.labels, self.patients)

    def estimate_sensitivity(self) -> Estimate | None:
        """Estimates the fraction of the positive cases that are predicted positive."""
        return self._estimate_proportion(self.predicted_positive, mask=self.labels)

    def estimate_specificity(self) -> Estimate | None:
        """Estimates the fraction of the negative cases that are predicted negative."""
        return self._estimate_proportion(~self.predicted_positive, mask=~self.labels)

    def estimate_false_positive_rate(self) -> Estimate | None:
        """Estimates the fraction of the negative cases that are predicted positive."""
        return self._estimate_proportion(self.predicted_positive, mask=~self.labels)

    def estimate_accuracy(self) -> Accuracy:
        """Estimates the screening metrics of `predicted_positive`."""
        true_positives = self.predicted_positive & self.labels
        detection_rate = estimate_proportion(true_positives, self.patients)
        return Accuracy(
            called=int(self.predicted_positive.sum()),
            cancers_called=int(true_positives.sum()),
            sensitivity=self.estimate_sensitivity(),
            specificity=self.estimate_specificity(),
            recall_rate=estimate_proportion(self.predicted_positive, self.patients),
            cancers_per_1000=detection_rate.scale(1000) if detection_rate else None,
            positive_predictive_value=self._estimate_proportion(self.labels, mask=self.predicted_positive),
        )

    def _estimate_proportion(self, successes: np.ndarray, mask: np.ndarray) -> Estimate | None:
        return estimate_proportion(successes[mask], self.patients[mask])


def find_max_negative_score(scores: np.ndarray, positive_rate: float, weights: np.ndarray | None = None) -> float:
    """Returns the lowest of `scores` that at most `positive_rate` of them exceed, or -inf if all may be positive."""
    probability = 1 - positive_rate - _TOLERANCE
    if probability <= 0:
        return -np.inf
    return float(np.quantile(scores, probability, weights=weights, method="inverted_cdf"))


def find_recall_rate_threshold(scores: np.ndarray, recall_rate: float) -> float:
    """Returns the lowest threshold that at most `recall_rate` of `scores` reach. It may exceed every score."""
    max_negative_score = find_max_negative_score(scores, recall_rate)
    positive_scores = scores[scores > max_negative_score]
    return float(positive_scores.min() if positive_scores.size else np.nextafter(max_negative_score, np.inf))


def find_sensitivity_threshold(cancer_scores: np.ndarray, sensitivity: float) -> float:
    """Returns the highest threshold that at least `sensitivity` of `cancer_scores` reach."""
    return -float(np.quantile(-cancer_scores, max(0, sensitivity - _TOLERANCE), method="inverted_cdf"))
