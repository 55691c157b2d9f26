"""Measures how far boxes, outlines and masks overlap. A box is (x0, y0, x1, y1)."""

from collections.abc import Sequence

import numpy as np
from skimage.draw import polygon2mask

from cadnode.corpus.dataset import Label
from cadnode.findings.lesions import Finding
from cadnode.reader.preprocessing.geometry import compute_box_iou

_MIN_OVERLAP = 0.4
_MAX_SIDE_RATIO = 3  # a box of more than three times, or less than a third of, the true side is not valid
_GRID_SIZE = 256  # cells along each side of the masks on which outlines are compared


def select_overlapping(label: Label, findings: Sequence[Finding]) -> list[Finding]:
    """Returns the findings that match a label by Ben-Ari's rule.

    The intersection of their union with the label's box must be at least _MIN_OVERLAP of the smaller of the two.
    """
    valid = [finding for finding in findings if _is_valid_match(label.box, np.array(finding.box))]
    if not valid:
        return []
    boxes = np.array([label.box, *(finding.box for finding in valid)])
    # The boxes' edges cut the plane into cells, each of which lies wholly inside or outside any box.
    xs = np.unique(boxes[:, ::2])
    ys = np.unique(boxes[:, 1::2])
    areas = np.outer(np.diff(ys), np.diff(xs))
    inside = [np.outer((y0 <= ys[:-1]) & (ys[1:] <= y1), (x0 <= xs[:-1]) & (xs[1:] <= x1)) for x0, y0, x1, y1 in boxes]
    in_label = inside[0]
    in_union = np.any(inside[1:], axis=0)
    overlap = areas[in_label & in_union].sum() / min(areas[in_label].sum(), areas[in_union].sum())
    return valid if overlap >= _MIN_OVERLAP else []


def compute_mask_dice(first: np.ndarray, second: np.ndarray) -> float:
    """Returns the Dice coefficient of two masks."""
    total = np.count_nonzero(first) + np.count_nonzero(second)
    return 2 * np.count_nonzero(np.logical_and(first, second)) / total if total else 1.0


def compute_polygon_dice(first: np.ndarray, second: np.ndarray) -> float:
    """Returns the Dice coefficient of two polygons."""
    points = np.concatenate([first, second])
    origin = points.min(axis=0)
    cell = np.ptp(points, axis=0) / _GRID_SIZE
    masks = [polygon2mask((_GRID_SIZE, _GRID_SIZE), (polygon - origin) / cell - 0.5) for polygon in (first, second)]
    return compute_mask_dice(*masks)


def _is_valid_match(label_box: np.ndarray, box: np.ndarray) -> bool:
    side_ratio = np.sqrt(_compute_area(box) / _compute_area(label_box))
    return compute_box_iou(label_box, box) > 0 and 1 / _MAX_SIDE_RATIO <= side_ratio <= _MAX_SIDE_RATIO


def _compute_area(box: np.ndarray) -> float:
    return float(np.maximum(0, box[2:] - box[:2]).prod())
