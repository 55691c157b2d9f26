"""Recognises one lesion in two images of the same view: a repeat, an implant-displaced view or a tile."""

import math

from cadnode.findings.lesions import Finding
from cadnode.reader.assessment.view_pairing import compute_size_gap
from cadnode.reader.preprocessing.geometry import compute_box_iou

_MIN_BOX_OVERLAP = 0.5  # intersection over union
_MAX_SIZE_GAP = math.log(2)
# Repositioning moves a lesion relative to the nipple by up to this much, plus a fraction of its distance from it.
_MAX_SHIFT_MM = 8
_MAX_SHIFT_FRACTION = 0.2


def compute_repeat_distance(first: Finding, second: Finding) -> float | None:
    """Returns a distance from 0 to 1 between findings in two images of one view, or None if they do not match.

    They match if they coincide in stored pixels or relative to the nipple. A tile has only the former.
    """
    if first.kind.is_soft_tissue != second.kind.is_soft_tissue:
        return None
    distance = (1 - compute_box_iou(first.box, second.box)) / (1 - _MIN_BOX_OVERLAP)
    if first.location and second.location and compute_size_gap(first, second) <= _MAX_SIZE_GAP:
        distance = min(distance, _compute_relative_shift(first, second))
    return distance if distance <= 1 else None


def _compute_relative_shift(first: Finding, second: Finding) -> float:
    """Returns the distance between two findings' locations, as a fraction of what repositioning explains."""
    a, b = first.location, second.location
    assert a and b
    if a.aside_mm is not None and b.aside_mm is not None:
        sideways_mm = a.aside_mm - b.aside_mm
    else:  # the signs are unknown, so the stored positions tell whether both lie on one side of the nipple
        offsets = [math.sqrt(max(0, at.nipple_distance_mm**2 - at.behind_nipple_mm**2)) for at in (a, b)]
        is_same_side = _compute_stored_distance_mm(first, second) < max(offsets)
        sideways_mm = offsets[0] - offsets[1] if is_same_side else sum(offsets)
    max_shift_mm = _MAX_SHIFT_MM + _MAX_SHIFT_FRACTION * (a.nipple_distance_mm + b.nipple_distance_mm) / 2
    return math.hypot(a.behind_nipple_mm - b.behind_nipple_mm, sideways_mm) / max_shift_mm


def _compute_stored_distance_mm(first: Finding, second: Finding) -> float:
    """Returns the distance between two findings' centres in stored pixels, with the spacing that their sizes imply."""
    length_px = sum(max(x1 - x0, y1 - y0, 1) for x0, y0, x1, y1 in (first.box, second.box))
    return math.dist(first.centre, second.centre) * (first.long_axis_mm + second.long_axis_mm) / length_px
