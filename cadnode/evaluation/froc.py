"""Scores marks against labels, lesion by lesion."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from cadnode.corpus.dataset import CorpusImage, Label
from cadnode.findings.lesions import Finding, LesionKind

_NOT_FOUND = -1


def is_hit(label: Label, finding: Finding) -> bool:
    """Returns whether the centre of a finding's box lies in a label's box."""
    x, y = finding.centre
    return label.x0 <= x <= label.x1 and label.y0 <= y <= label.y1


def find_best_hit(label: Label, findings: Iterable[Finding], kind: LesionKind) -> Finding | None:
    """Returns the finding of a kind that hits a label with the highest score."""
    hits = (finding for finding in findings if finding.kind is kind and is_hit(label, finding))
    return max(hits, key=lambda finding: finding.score, default=None)


def is_false_positive(image: CorpusImage, finding: Finding) -> bool:
    """Returns whether a finding is a false positive. A soft-tissue finding on any soft-tissue lesion is not."""
    if finding.kind.is_soft_tissue:
        labels = [label for label in image.labels if label.is_soft_tissue]
    else:
        labels = [label for label in image.labels if label.has_kind(finding.kind)]
    return not any(is_hit(label, finding) for label in labels)


@dataclass(frozen=True, eq=False)
class Froc:
    """The free-response ROC curve of one kind of lesion. Each method takes optional per-image `weights`."""

    lesion_scores: np.ndarray  # of the best finding on each lesion; negative where there is none
    lesion_images: np.ndarray  # the index of each lesion's image
    false_scores: np.ndarray  # in descending order
    false_images: np.ndarray
    is_included: np.ndarray  # for each image, whether all its lesions are labelled

    @classmethod
    def from_predictions(cls, results: Iterable[tuple[CorpusImage, Sequence[Finding]]], kind: LesionKind) -> "Froc":
        """Builds the curve from images and their findings."""
        lesions = []
        false_positives = []
        is_included = []
        for index, (image, findings) in enumerate(results):
            is_included.append(image.findings_complete)
            if not image.findings_complete:
                continue
            hits = (find_best_hit(label, findings, kind) for label in image.labels if label.has_kind(kind))
            lesions += [(hit.score if hit else _NOT_FOUND, index) for hit in hits]
            false_positives += [
                (finding.score, index)
                for finding in findings
                if finding.kind is kind and is_false_positive(image, finding)
            ]
        false_positives.sort(reverse=True)
        return cls(
            lesion_scores=np.array([score for score, _ in lesions], float),
            lesion_images=np.array([index for _, index in lesions], int),
            false_scores=np.array([score for score, _ in false_positives], float),
            false_images=np.array([index for _, index in false_positives], int),
            is_included=np.array(is_included, bool),
        )

    def compute_sensitivity(self, threshold: float, weights: np.ndarray | None = None) -> float | None:
        """Returns the fraction of lesions that are found at a threshold."""
        lesion_weights = self._mask_weights(weights)[self.lesion_images]
        if not lesion_weights.any():
            return None
        return float(np.average(self.lesion_scores >= threshold, weights=lesion_weights))

    def compute_threshold(self, false_positive_rate: float, weights: np.ndarray | None = None) -> float:
        """Returns the lowest threshold that gives at most `false_positive_rate` false positives per image."""
        weights = self._mask_weights(weights)
        allowed_count = np.searchsorted(
            weights[self.false_images].cumsum(), false_positive_rate * weights.sum(), "right"
        )
        if allowed_count == len(self.false_scores):
            return 0.0
        return round(float(self.false_scores[allowed_count]) + 1e-6, 6)

    def compute_sensitivity_at_rate(
        self, false_positive_rate: float, weights: np.ndarray | None = None
    ) -> float | None:
        """Returns the fraction of lesions that are detected at `false_positive_rate` false positives per image."""
        return self.compute_sensitivity(self.compute_threshold(false_positive_rate, weights), weights)

    def _mask_weights(self, weights: np.ndarray | None) -> np.ndarray:
        return np.where(self.is_included, 1.0 if weights is None else weights, 0.0)
