"""Groups a corpus's images by exam and by breast, and classifies each as cancer, cancer-free, negative or normal."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from cadnode.corpus.dataset import CorpusImage

Item = TypeVar("Item")


def get_exam_key(image: CorpusImage) -> tuple[str, ...]:
    """Returns the grouping key of the exam of `image`. Without a `study_id`, the key is unique to the image."""
    if image.study_id:
        return image.dataset, image.patient_id, image.study_id
    return image.dataset, image.image_id


def get_breast_key(image: CorpusImage) -> tuple[str, ...]:
    """Returns the grouping key of one breast in one exam. Without a `laterality`, the key is unique to the image."""
    return *get_exam_key(image), image.laterality or image.image_id


def group_by(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    """Groups `items` by `key`, in order of first appearance."""
    groups: dict[Hashable, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def has_cancer(images: Iterable[CorpusImage]) -> bool:
    """Returns whether a breast or an exam has cancer: by biopsy, or from BI-RADS 4 where no biopsy result is known."""
    return any(image.is_malignant for image in images)


def is_cancer_free(images: Iterable[CorpusImage]) -> bool:
    """Returns whether a breast or an exam is known to have no cancer. It may have a benign lesion."""
    return all(image.is_malignant is False or _is_negative_image(image) for image in images)


def is_negative(images: Iterable[CorpusImage]) -> bool:
    """Returns whether `images` have no cancer, and BI-RADS 1 or 2 or, without BI-RADS, no lesion.

    Reports call this class "clear".
    """
    return all(map(_is_negative_image, images))


def is_normal(images: Iterable[CorpusImage]) -> bool:
    """Returns whether `images` are negative and have no finding: no label, and not BI-RADS 2."""
    return all(_is_negative_image(image) and not image.labels and image.category != 2 for image in images)


def has_no_lesion(image: CorpusImage) -> bool:
    """Returns whether `image` is known to have no lesion, so that every mark on it is a false positive."""
    if image.is_malignant or _has_lesion_label(image):
        return False
    return image.findings_complete or _is_negative_image(image)


def _is_negative_image(image: CorpusImage) -> bool:
    if image.malignant:
        return False
    if image.category:
        return image.category <= 2
    return not _has_lesion_label(image) and (image.malignant is False or image.findings_complete)


def _has_lesion_label(image: CorpusImage) -> bool:
    return any(label.is_lesion for label in image.labels)
