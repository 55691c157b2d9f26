"""Maps a corpus image's labels to the reader's frame, and derives what is known about each lesion."""

from dataclasses import dataclass, replace

import numpy as np

from cadnode.corpus.dataset import CorpusImage, Label
from cadnode.reader.preprocessing.geometry import Affine, build_ellipse, compute_bounds, compute_polygon_area

_MIN_NORMAL_DISTANCE = 1.4  # in radii of a lesion
_MALIGNANCY_BY_CATEGORY = {1: 0.0, 2: 0.0, 3: 0.1, 4: 0.8, 5: 1.0, 6: 1.0}  # where there is no biopsy result


@dataclass(frozen=True, eq=False)
class LesionTarget:
    """A labelled lesion, in millimetres. NaN stands for unknown."""

    label: Label
    centre: np.ndarray
    half_size: np.ndarray
    outline: np.ndarray  # the label's outline or region, or else the ellipse in its box
    area_mm2: float
    malignancy: float  # from 0 to 1

    @property
    def diameter_mm(self) -> float:
        """The geometric mean of its width and height."""
        return float(2 * np.sqrt(self.half_size.prod()))

    @property
    def may_be_cancer(self) -> bool:
        """Whether it is malignant, or one of several findings on an image with a cancer."""
        return not self.malignancy < 0.5

    @property
    def is_soft_tissue_lesion(self) -> bool:
        """Whether it is certainly one. A benign `unspecified` region may be a scar, a duct or calcifications."""
        return self.label.is_soft_tissue and (self.label.kind != "unspecified" or self.malignancy >= 0.5)

    def compute_normalized_distance(self, points: np.ndarray) -> np.ndarray:
        """Returns the distance of points from the centre, which is 1 on the ellipse in the box."""
        return np.linalg.norm((points - self.centre) / self.half_size, axis=-1)


@dataclass(frozen=True, eq=False)
class AnnotatedImage:
    """A corpus image with its soft-tissue lesions and calcification clusters in the frame."""

    image: CorpusImage
    lesions: tuple[LesionTarget, ...]

    def is_normal_at(self, point: np.ndarray) -> bool:
        """Returns whether point is known to lie on no lesion."""
        is_outside_lesions = all(
            lesion.compute_normalized_distance(point) > _MIN_NORMAL_DISTANCE for lesion in self.lesions
        )
        return self.has_negatives and is_outside_lesions

    @property
    def has_negatives(self) -> bool:
        """Whether everything outside its lesions is normal. That excludes a cancer without a label."""
        return self.image.findings_complete and bool(self.lesions or not self.image.is_malignant)

    def has_clearance(self, point: np.ndarray, clearance_mm: float) -> bool:
        """Returns whether point lies at least clearance_mm from every lesion."""
        return all(
            np.linalg.norm(point - lesion.centre) > clearance_mm + lesion.half_size.max() for lesion in self.lesions
        )


def map_lesions(image: CorpusImage, to_stored: Affine) -> tuple[LesionTarget, ...]:
    """Returns the lesions of image in the frame. Single calcifications are left out."""
    to_frame = to_stored.invert()
    lesions = []
    for label in (label for label in image.labels if label.is_lesion):
        low, high = compute_bounds(to_frame(label.box.reshape(2, 2))).reshape(2, 2)
        centre = (low + high) / 2
        size = np.maximum(high - low, 1)
        polygon = label.outline or label.region
        outline = to_frame(np.array(polygon)) if polygon else build_ellipse(centre, size)
        area_mm2 = max(compute_polygon_area(outline), 1)
        lesions.append(LesionTarget(label, centre, size / 2, outline, area_mm2, _get_malignancy(image, label)))
    return tuple(_assign_primary_cancer(image, lesions))


def _get_malignancy(image: CorpusImage, label: Label) -> float:
    if label.malignant is not None:
        return float(label.malignant)
    if label.birads and image.malignant is None:
        return _MALIGNANCY_BY_CATEGORY[label.birads]
    return 0.0 if image.is_malignant is False else np.nan


def _assign_primary_cancer(image: CorpusImage, lesions: list[LesionTarget]) -> list[LesionTarget]:
    """Takes the largest lesion for the cancer if no label of a malignant image says which it is. Soft tissue first."""
    unknown = [lesion for lesion in lesions if np.isnan(lesion.malignancy)]
    if not (image.is_malignant and unknown) or any(lesion.malignancy >= 0.5 for lesion in lesions):
        return lesions
    primary = max(unknown, key=lambda lesion: (lesion.label.is_soft_tissue, lesion.area_mm2))
    malignancy = 1.0 if image.malignant else _MALIGNANCY_BY_CATEGORY[image.category or 4]
    return [replace(lesion, malignancy=malignancy) if lesion is primary else lesion for lesion in lesions]
