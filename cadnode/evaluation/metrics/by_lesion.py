"""Detection metrics for one kind of lesion."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from cadnode.corpus.breasts import has_no_lesion
from cadnode.corpus.dataset import CorpusImage, Label
from cadnode.evaluation.classification import Sample
from cadnode.evaluation.froc import Froc, find_best_hit, is_false_positive, is_hit
from cadnode.evaluation.intervals import Bootstrap, Estimate, MetricRows, estimate_proportion, estimate_rate
from cadnode.evaluation.predictions import Prediction, list_patient_keys
from cadnode.findings.assessment import DENSITIES
from cadnode.findings.lesions import Finding, LesionKind

_FALSE_POSITIVE_RATES = (0.25, 0.5, 1.0, 2.0)  # false positives per image (FPI)
_STRATA_FALSE_POSITIVE_RATE = 0.5
_SIZES_MM = {"under 12 mm": (0, 12), "12 to 25 mm": (12, 25), "over 25 mm": (25, np.inf)}


@dataclass(frozen=True)
class EvaluatedLesion:
    """A label, with the prediction for its image."""

    prediction: Prediction
    label: Label

    @property
    def image(self) -> CorpusImage:
        """The image that shows it."""
        return self.prediction.image

    @property
    def size_mm(self) -> float:
        """The side of a square as large as its box."""
        width, height = self.label.box[2:] - self.label.box[:2]
        return float(np.sqrt(width * height)) * self.prediction.mm_per_pixel

    @property
    def is_malignant(self) -> bool:
        """Whether it is known to be a cancer: by its own biopsy result, or else by its image's."""
        if self.label.malignant is not None:
            return self.label.malignant
        if self.image.malignant:  # with several lesions, the image's biopsy result does not identify the cancer
            return sum(label.is_lesion for label in self.image.labels) == 1
        return bool(self.image.is_malignant)

    def is_marked_like(self, kind: LesionKind) -> bool:
        """Returns whether it has a mark of a kind, counting all soft-tissue kinds as one."""
        return bool(self.list_soft_tissue_marks()) if kind.is_soft_tissue else self.is_shown_as(kind)

    def is_shown_as(self, kind: LesionKind) -> bool:
        """Returns whether a shown mark of a kind hits it."""
        return find_best_hit(self.label, self.prediction.shown, kind) is not None

    def list_soft_tissue_marks(self) -> list[Finding]:
        """Returns the shown soft-tissue marks that hit it."""
        return [mark for mark in self.prediction.shown if mark.kind.is_soft_tissue and is_hit(self.label, mark)]


class DetectionMetrics:
    """The lesions and the findings of one kind in a data set."""

    def __init__(self, predictions: Sequence[Prediction], kind: LesionKind) -> None:
        self.predictions = predictions
        self.kind = kind
        self.complete = [prediction for prediction in predictions if prediction.image.findings_complete]
        self.lesions = [
            EvaluatedLesion(prediction, label) for prediction in self.complete for label in self.list_labels(prediction)
        ]
        self.curve = Froc.from_predictions(
            ((prediction.image, prediction.findings) for prediction in predictions), kind
        )
        self.bootstrap = Bootstrap(list_patient_keys(predictions))

    @property
    def can_identify_false_positives(self) -> bool:
        """Whether an unlabelled finding is false. A set that labels no calcifications may still have some."""
        return bool(self.lesions) or self.kind.is_soft_tissue

    def list_labels(self, prediction: Prediction) -> list[Label]:
        """Returns an image's labels of the kind."""
        return [label for label in prediction.image.labels if label.has_kind(self.kind)]

    def list_marks(self, prediction: Prediction) -> list[Finding]:
        """Returns an image's shown marks of the kind."""
        return [mark for mark in prediction.shown if mark.kind is self.kind]

    def list_false_marks(self, prediction: Prediction) -> list[Finding]:
        """Returns an image's shown false positives of the kind."""
        return [mark for mark in self.list_marks(prediction) if is_false_positive(prediction.image, mark)]

    def build_image_sample(self) -> Sample:
        """Returns the images with a lesion of the kind against those with no lesion at all, by their best score."""
        images = [prediction for prediction in self.complete if self.list_labels(prediction)]
        images += [prediction for prediction in self.complete if has_no_lesion(prediction.image)]
        return Sample.from_lists(
            scores=[
                max((finding.score for finding in prediction.findings if finding.kind is self.kind), default=0)
                for prediction in images
            ],
            predicted_positive=[bool(self.list_marks(prediction)) for prediction in images],
            labels=[bool(self.list_labels(prediction)) for prediction in images],
            patients=list_patient_keys(images),
        )

    def estimate_sensitivity(self, false_positive_rate: float, mask: Sequence[bool] | None = None) -> Estimate | None:
        """Estimates the sensitivity at `false_positive_rate`, of the lesions in `mask` or of all.

        The interval spans both the bootstrap's, which includes the threshold's uncertainty, and the exact one at
        that threshold, which has a non-zero width when every lesion is found.
        """
        members = np.arange(len(self.lesions)) if mask is None else np.flatnonzero(mask)
        scores = self.curve.lesion_scores[members]
        exact = estimate_proportion(
            scores >= self.curve.compute_threshold(false_positive_rate),
            list_patient_keys(self.lesions[index] for index in members),
        )
        if exact is None:
            return None
        curve = replace(self.curve, lesion_scores=scores, lesion_images=self.curve.lesion_images[members])
        low, high = self.bootstrap.compute_interval(
            partial(curve.compute_sensitivity_at_rate, false_positive_rate)
        ).tolist()
        return replace(exact, low=min(low, exact.low), high=max(high, exact.high))

    def compute_rows(self) -> MetricRows:
        """Returns the metrics that apply to every kind."""
        rows = {f"Sensitivity at {rate:g} FPI": self.estimate_sensitivity(rate) for rate in _FALSE_POSITIVE_RATES}
        return rows | self._compute_mark_rows() | self._compute_image_rows() | self._compute_stratum_rows()

    def _compute_mark_rows(self) -> MetricRows:
        lesions = self.lesions
        rows = {
            "Shown: sensitivity": estimate_proportion(
                [lesion.is_shown_as(self.kind) for lesion in lesions], list_patient_keys(lesions)
            )
        }
        if self.kind.is_soft_tissue:
            marked = [bool(lesion.list_soft_tissue_marks()) for lesion in lesions]
            rows["Shown as mass or distortion"] = estimate_proportion(marked, list_patient_keys(lesions))
        cancers = [lesion for lesion in lesions if lesion.is_malignant]
        rows["Shown: cancers"] = estimate_proportion(
            [lesion.is_marked_like(self.kind) for lesion in cancers], list_patient_keys(cancers)
        )
        if self.can_identify_false_positives:
            rows["Shown: FPI"] = estimate_rate(
                [len(self.list_false_marks(prediction)) for prediction in self.complete],
                list_patient_keys(self.complete),
            )
        marks = [len(self.list_marks(prediction)) for prediction in self.predictions]
        rows["Shown: marks an image"] = estimate_rate(marks, list_patient_keys(self.predictions))
        return rows

    def _compute_image_rows(self) -> MetricRows:
        if not self.lesions:
            return {}
        sample = self.build_image_sample()
        return {
            "By image, against normal: AUC": sample.estimate_auc(),
            "By image, shown: sensitivity": sample.estimate_sensitivity(),
            "By image, shown: specificity": sample.estimate_specificity(),
        }

    def _compute_stratum_rows(self) -> MetricRows:
        """Returns the sensitivity by density and by size, at the threshold of the whole data set."""
        strata = {}
        for level, letter in enumerate(DENSITIES, 1):
            strata[f"density {letter}"] = [lesion.image.density == level for lesion in self.lesions]
        for name, (low, high) in _SIZES_MM.items():
            strata[name] = [low <= lesion.size_mm < high for lesion in self.lesions]
        return {
            f"At {_STRATA_FALSE_POSITIVE_RATE:g} FPI, {name}": self.estimate_sensitivity(
                _STRATA_FALSE_POSITIVE_RATE, members
            )
            for name, members in strata.items()
        }
