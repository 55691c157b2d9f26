"""Decides which scores and categories a report may state. Only this module may report tissue as normal."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cadnode.findings.lesions import LesionKind
from cadnode.findings.mammogram import format_view_label

LOWEST_SUSPICIOUS_CATEGORY = 4


@dataclass(frozen=True)
class CoverageGap:
    """Tissue that was not searched for every kind of lesion."""

    laterality: str | None  # None if it may concern either breast
    description: str
    is_missing_view: bool = False


class ImageCoverage(NamedTuple):
    """What was not searched in one image."""

    laterality: str | None
    view: str | None
    unread_reason: str | None  # None if it was read, or needs no reading
    failed_searches: Mapping[LesionKind, str]  # the reason for each kind


def collect_gaps(
    images: Iterable[ImageCoverage],
    unusable_files: Iterable[str],
    missing_views: Iterable[str] = (),
    has_other_patient: bool = False,
) -> tuple[CoverageGap, ...]:
    """Returns the distinct gaps of an exam. `unusable_files` has a reason for each file."""
    gaps = [CoverageGap(None, f"A file is unusable. {reason}") for reason in unusable_files]
    gaps += [CoverageGap(label[0], f"{label} is missing.", is_missing_view=True) for label in missing_views]
    if has_other_patient:  # the image may be this patient's, and mislabelled
        gaps.append(CoverageGap(None, "An image with another patient's identity was not read."))
    for laterality, view, unread_reason, failed_searches in images:
        label = format_view_label(laterality, view) or "An image"
        if unread_reason is not None:
            gaps.append(CoverageGap(laterality, f"{label} was not read. {unread_reason}"))
        for reason in failed_searches.values():
            kinds = " or ".join(kind.plural for kind in failed_searches if failed_searches[kind] == reason)
            gaps.append(CoverageGap(laterality, f"{label} was not fully searched for {kinds}. {reason}"))
    return tuple(dict.fromkeys(gaps))


def select_gaps(gaps: Iterable[CoverageGap], laterality: str | None) -> tuple[CoverageGap, ...]:
    """Returns the gaps that may concern the breast `laterality`. All may concern a breast of unknown side."""
    return tuple(gap for gap in gaps if laterality is None or gap.laterality in (laterality, None))


@dataclass(frozen=True)
class Conclusion:
    """The model's output for some images, and the gaps that limit what may be reported of it."""

    max_image_score: float | None  # None if no image was read
    max_category: int | None
    gaps: tuple[CoverageGap, ...]

    @classmethod
    def from_images(cls, results: Sequence[tuple[float, int | None]], gaps: tuple[CoverageGap, ...]) -> "Conclusion":
        """Combines `results`, which has the score and the category of each image that was read."""
        categories = (category for _, category in results if category is not None)
        return cls(max((score for score, _ in results), default=None), max(categories, default=None), gaps)

    @property
    def is_complete(self) -> bool:
        """Whether an image was read and there is no gap."""
        return self.max_image_score is not None and not self.gaps

    @property
    def birads(self) -> int | None:
        """`max_category`, or None if it is below 4 and the reading is incomplete."""
        is_positive = (self.max_category or 0) >= LOWEST_SUSPICIOUS_CATEGORY
        return self.max_category if self.is_complete or is_positive else None

    @property
    def exam_score(self) -> float | None:
        """`max_image_score`, or None if the reading is incomplete."""
        return self.max_image_score if self.is_complete else None

    @property
    def breast_score(self) -> float | None:
        """`max_image_score`, or None if `birads` is None."""
        return None if self.birads is None else self.max_image_score
