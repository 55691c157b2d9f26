"""Reads corpus images as the node would: each alone, and then together with the others of its study."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from cadnode.corpus.breasts import get_exam_key, group_by
from cadnode.corpus.dataset import CorpusImage
from cadnode.errors import UnreadableImageError
from cadnode.evaluation.options import Alteration
from cadnode.evaluation.overlap import compute_mask_dice
from cadnode.evaluation.perturbations import apply_alteration, map_mask_to_stored
from cadnode.findings.assessment import Assessment
from cadnode.findings.conclusion import LOWEST_SUSPICIOUS_CATEGORY
from cadnode.findings.lesions import Finding
from cadnode.findings.mammogram import Mammogram
from cadnode.findings.readings import ImageReading, Status
from cadnode.reader.anatomy.segmentation import find_anatomy
from cadnode.reader.distortion.parenchyma import segment_parenchyma
from cadnode.reader.preprocessing.breast import MASK_MM, find_breast
from cadnode.reader.reader import Reader
from cadnode.reader.two_stage.model import TwoStageModel


@dataclass(frozen=True)
class Prediction:
    """A corpus image and the reader's assessment of it."""

    image: CorpusImage
    assessment: Assessment | None  # None if the reader refused the image, whose lesions then count as missed
    mm_per_pixel: float = 1  # the geometric mean of both spacings
    anatomy: dict[str, list[float]] = field(default_factory=dict)  # measures of the masks, by name

    @property
    def findings(self) -> tuple[Finding, ...]:
        """Every finding, weak candidates included."""
        return self.reading.findings

    @property
    def shown(self) -> tuple[Finding, ...]:
        """The findings that are marked."""
        return self.reading.shown

    @property
    def grade(self) -> Assessment | None:
        """The assessment, if it has a BI-RADS category and a score. That of one detector alone has neither."""
        return self.assessment if self.assessment and self.assessment.birads > 0 else None

    @property
    def reading(self) -> ImageReading:
        """The prediction as an ImageReading."""
        return ImageReading(
            sop_instance_uid=self.image.image_id,
            status=Status.READ if self.assessment else Status.SKIPPED,
            reason=None if self.assessment else "It was refused.",
            assessment=self.assessment,
            laterality=self.image.laterality,
            view=self.image.view,
        )


@dataclass(frozen=True)
class ViewGroup:
    """The predictions for the images of one breast or one exam."""

    predictions: list[Prediction]

    @property
    def images(self) -> list[CorpusImage]:
        """All images, including those that the reader refused."""
        return [prediction.image for prediction in self.predictions]

    @property
    def assessments(self) -> list[Assessment]:
        """The graded assessments of the images that were read."""
        return [prediction.grade for prediction in self.predictions if prediction.grade]

    @property
    def image(self) -> CorpusImage:
        """The first image."""
        return self.predictions[0].image

    @property
    def is_predicted_positive(self) -> bool:
        """Whether an image got BI-RADS 4 or 5."""
        return any(assessment.birads >= LOWEST_SUSPICIOUS_CATEGORY for assessment in self.assessments)

    @property
    def score(self) -> float:
        """The highest score of an image, or the lowest possible if none was read."""
        return max((assessment.malignancy for assessment in self.assessments), default=0)

    @property
    def findings(self) -> list[Finding]:
        """The findings of all images."""
        return [finding for prediction in self.predictions for finding in prediction.findings]

    @property
    def max_suspicion(self) -> float:
        """The highest suspicion of a finding."""
        return max((finding.suspicion or 0 for finding in self.findings), default=0)

    @property
    def labelled_category(self) -> int:
        """The highest labelled BI-RADS category of an image, or 0 if none has one."""
        return max(image.category or 0 for image in self.images)


class HasImage(Protocol):
    """An image, a lesion, a breast or an exam."""

    @property
    def image(self) -> CorpusImage:
        """An image that shows it."""


def list_patient_keys(cases: Iterable[HasImage]) -> list[str]:
    """Returns "dataset/patient_id" for each of `cases`."""
    return [f"{case.image.dataset}/{case.image.patient_id}" for case in cases]


def group_views(predictions: Iterable[Prediction], key: Callable[[CorpusImage], Hashable]) -> list[ViewGroup]:
    """Groups `predictions` by the `key` of their images, such as get_breast_key or get_exam_key."""
    return [ViewGroup(members) for members in group_by(predictions, lambda prediction: key(prediction.image))]


def read_images(
    reader: Reader, images: Iterable[CorpusImage], alteration: Alteration | None = None
) -> Iterator[Prediction]:
    """Reads each image without its other views, in order."""
    with reader.create_thread_pool() as threads:
        yield from threads.map(lambda image: _read_image(reader, image, alteration), images)


def combine_studies(
    combine: Callable[[list[ImageReading]], list[ImageReading]], predictions: Iterable[Prediction]
) -> list[Prediction]:
    """Returns `predictions`, rescored by `combine`, such as Reader.combine, with the other images of each study."""
    combined = []
    for study in group_views(predictions, get_exam_key):
        readings = combine([prediction.reading for prediction in study.predictions])
        for prediction, reading in zip(study.predictions, readings, strict=True):
            combined.append(replace(prediction, assessment=reading.assessment))
    return combined


def _read_image(reader: Reader, image: CorpusImage, alteration: Alteration | None) -> Prediction:
    try:
        original = image.load_mammogram()
        mammogram = apply_alteration(original, alteration) if alteration else original
        assessment = reader.assess(mammogram)
    except UnreadableImageError:
        return Prediction(image, None)
    mm_per_pixel = (original.row_spacing_mm * original.column_spacing_mm) ** 0.5
    if mammogram.pixels.shape == original.pixels.shape:
        return Prediction(image, assessment, mm_per_pixel, _measure_anatomy(reader, image, mammogram))
    scale_y, scale_x = np.divide(original.pixels.shape, mammogram.pixels.shape).tolist()
    findings = tuple(_scale_finding(finding, scale_x, scale_y) for finding in assessment.findings)
    return Prediction(image, replace(assessment, findings=findings), mm_per_pixel)


def _scale_finding(finding: Finding, scale_x: float, scale_y: float) -> Finding:
    return replace(finding, outline=tuple((x * scale_x, y * scale_y) for x, y in finding.outline))


def _measure_anatomy(reader: Reader, image: CorpusImage, mammogram: Mammogram) -> dict[str, list[float]]:
    distortions = [label.box.reshape(2, 2).mean(axis=0) for label in image.labels if label.is_distortion]
    if not (image.tissue_file or distortions) or not isinstance(reader.model, TwoStageModel):
        return {}
    backend = reader.model.backend
    if backend.tissue_segmenter is None:
        return {}
    breast = find_breast(mammogram, reader.bundle.description.preprocessing, backend.resize)
    anatomy = find_anatomy(backend.tissue_segmenter, breast)
    metrics = {}
    if image.tissue_file:
        breast_mask, muscle_mask, _ = image.load_tissue_masks()
        masks = {"Breast Dice": (breast_mask, anatomy.breast), "Muscle Dice": (muscle_mask, anatomy.muscle)}
        for name, (expected, actual) in masks.items():
            stored = map_mask_to_stored(actual, breast.to_stored, expected.shape)
            metrics[name] = [compute_mask_dice(expected, stored)]
    if distortions:
        mask = segment_parenchyma(breast, anatomy)
        centres_mm = breast.to_stored.invert()(np.array(distortions))
        metrics["Distortions outside the parenchyma mask"] = [
            float(not _is_in_mask(mask, centre)) for centre in centres_mm
        ]
    return metrics


def _is_in_mask(mask: np.ndarray, point_mm: np.ndarray) -> bool:
    column, row = np.floor(point_mm / MASK_MM).astype(int)
    return 0 <= row < mask.shape[0] and 0 <= column < mask.shape[1] and bool(mask[row, column])
