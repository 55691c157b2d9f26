"""The order in which a study's views are hung, in the console and in the summary image."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Generic, Protocol, TypeVar

_STANDARD_VIEWS = ("MLO", "CC")


class HasView(Protocol):
    """An image whose side and view may be known."""

    @property
    def laterality(self) -> str | None:
        """R or L."""

    @property
    def view(self) -> str | None:
        """The view's abbreviation, such as CC."""


Image = TypeVar("Image", bound=HasView)


@dataclass(frozen=True)
class HangingSlot(Generic[Image]):
    """A slot in the hanging, which is empty if the study has no image for it."""

    side: str
    view: str
    image: Image | None


def hang_images(images: Sequence[Image]) -> list[HangingSlot[Image]]:
    """Return slots in pairs of right and left: MLO, then CC, then any repeats and other views.

    An image of unknown side takes a left slot.
    """
    standard: list[HangingSlot[Image]] = []
    additional: list[HangingSlot[Image]] = []
    for view in dict.fromkeys([*_STANDARD_VIEWS, *(image.view or "" for image in images)]):
        slots = _build_view_slots(images, view)
        if view in _STANDARD_VIEWS:
            standard += slots[:2] or [HangingSlot("R", view, None), HangingSlot("L", view, None)]
            additional += slots[2:]
        else:
            additional += slots
    return standard + additional


def _build_view_slots(images: Sequence[Image], view: str) -> list[HangingSlot[Image]]:
    view_images = [image for image in images if (image.view or "") == view]
    right_images = [image for image in view_images if image.laterality == "R"]
    left_images = [image for image in view_images if image.laterality != "R"]
    slots = []
    for right, left in zip_longest(right_images, left_images):
        slots += [HangingSlot("R", view, right), HangingSlot("L", view, left)]
    return slots
