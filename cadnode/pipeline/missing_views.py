"""Finds the views that an exam should have and lacks."""

from collections import Counter
from collections.abc import Sequence

from pydicom.sr.codedict import codes

from cadnode.intake.procedure import get_requested_sides
from cadnode.pipeline.companions import TISSUE_MODIFIERS
from cadnode.pipeline.image import ReadImage

# A patient with implants may have no other readable view.
_PARTIAL_MODIFIERS = [modifier for modifier in TISSUE_MODIFIERS if modifier != codes.cid4015.ImplantDisplaced]
_MIN_TILE_COUNT = 2


def find_missing_views(images: Sequence[ReadImage], expected_views: Sequence[str]) -> tuple[str, ...]:
    """Returns labels such as "L CC" for each of `expected_views`, of each requested side, that `images` lack.

    A view that was received and not read is unread, not missing. A rolled view or a single tile does not count.
    """
    mammograms = [(header, image) for header, image in images if image.is_mammogram and not image.is_companion]
    received = set()
    tile_counts: Counter[str] = Counter()
    for header, image in mammograms:
        if any(modifier in header.view_modifiers for modifier in _PARTIAL_MODIFIERS):
            continue
        if header.is_partial_view:
            tile_counts[image.label] += 1
        if not header.is_partial_view or tile_counts[image.label] >= _MIN_TILE_COUNT:
            received.add(image.label)
    sides = get_requested_sides([header for header, _ in mammograms])
    labels = (f"{side} {view}" for side in sides for view in dict.fromkeys(expected_views))
    return tuple(label for label in labels if label not in received)
