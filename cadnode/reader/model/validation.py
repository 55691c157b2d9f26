"""Checks a model's output. A NaN compares as below every threshold, so unchecked it would read as normal."""

from collections.abc import Iterable, Sequence

import numpy as np

from cadnode.findings.model_identity import ModelIdentity
from cadnode.reader.model.interface import ImageDetections, StudyImage, StudyScores


class ModelOutputError(ValueError):
    """A model's output violates the interface."""


def validate_detections(detections: ImageDetections) -> None:
    """Raises ModelOutputError unless the scores of `detections` are from 0 to 1, and its other numbers are finite."""
    if detections.score is not None:
        _validate_scores("ImageDetections.score", [detections.score])
    _validate_scores("Finding.score", (finding.score for finding in detections.findings))
    if not np.isfinite([*detections.embedding, *detections.features.values()]).all():
        raise ModelOutputError("ImageDetections.embedding or ImageDetections.features is not finite.")


def validate_study_scores(scores: StudyScores, study: Sequence[StudyImage], model: ModelIdentity) -> None:
    """Raises ModelOutputError unless `scores` covers every image of `study`, and `model` has thresholds for it."""
    if len(scores.images) != len(study):
        raise ModelOutputError(f"StudyScores.images has {len(scores.images)} items for {len(study)} images.")
    for image, image_scores in zip(study, scores.images, strict=True):
        levels = (image_scores.score, scores.breast_scores.get(image.laterality or ""), scores.exam_score)
        provided = [score for score in levels if score is not None]
        _validate_scores("An image, breast or exam score", provided)
        _validate_scores("Finding.suspicion", (finding.suspicion for finding in image_scores.findings))
        if provided and not model.image_operating_points:
            raise ModelOutputError("The model gives image-level scores, but its bundle has no image_operating_points.")
        if not (provided or model.localizes):
            raise ModelOutputError("The model does not localize, and gives no score for an image.")
        for finding in image_scores.findings:
            if finding.kind not in model.operating_points:
                raise ModelOutputError(f"The bundle's operating_points has no table for a finding of {finding.kind}.")


def _validate_scores(name: str, scores: Iterable[float | None]) -> None:
    for score in scores:
        if score is None or not 0 <= score <= 1:
            raise ModelOutputError(f"{name} is {score}, and must be from 0 to 1.")
