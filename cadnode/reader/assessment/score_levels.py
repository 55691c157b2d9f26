"""Makes a model's exam, breast, image and lesion scores consistent, so that one threshold decides at every level."""

from collections.abc import Sequence
from dataclasses import replace

from cadnode.reader.model.interface import ImageScores, StudyImage, StudyScores


def group_by_breast(study: Sequence[StudyImage]) -> list[list[int]]:
    """Returns the indices into `study` of each breast's images. An image without laterality is a breast of its own."""
    breasts: dict[str | int, list[int]] = {}
    for index, image in enumerate(study):
        breasts.setdefault(image.laterality or index, []).append(index)
    return list(breasts.values())


def propagate_scores(scores: StudyScores, study: Sequence[StudyImage]) -> list[ImageScores]:
    """Returns the scores of each image of `study`, such that a breast's and the exam's is the maximum of its images'.

    No finding's suspicion exceeds its image's score. That stays None if the model gave a score at no level.
    """
    images = list(scores.images)
    for indices in group_by_breast(study):
        _set_maximum(images, indices, scores.breast_scores.get(study[indices[0]].laterality or ""))
    _set_maximum(images, range(len(images)), scores.exam_score)
    return [_limit_suspicion(image) for image in images]


def _set_maximum(images: list[ImageScores], indices: Sequence[int], maximum: float | None) -> None:
    """Gives the highest-scoring of the images at `indices` the score `maximum`, and limits the others to it."""
    if maximum is None:
        return
    scores = [_get_score(images[index]) for index in indices]
    for index, score in zip(indices, scores, strict=True):
        images[index] = replace(images[index], score=maximum if score == max(scores) else min(score, maximum))


def _get_score(image: ImageScores) -> float:
    if image.score is None:
        return max((finding.suspicion or 0 for finding in image.findings), default=0)
    return image.score


def _limit_suspicion(image: ImageScores) -> ImageScores:
    if image.score is None:
        return image
    limit = round(float(image.score), 6)
    findings = [replace(finding, suspicion=min(finding.suspicion or 0, limit)) for finding in image.findings]
    return replace(image, findings=findings, score=limit)
