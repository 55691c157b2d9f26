"""The pixels that an outline encloses."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from cadnode.findings.lesions import Point


def rasterize_outline(outline: Sequence[Point], shape: tuple[int, ...]) -> np.ndarray:
    """Return which pixels of an image of these rows and columns have their centre within an outline."""
    mask = np.zeros(shape, bool)
    fill_outline(mask, outline)
    return mask


def fill_outline(mask: np.ndarray, outline: Sequence[Point]) -> None:
    """Set the pixels of a mask that have their centre within an outline."""
    # Each row is filled between the outline's crossings, in 1 ms for a mass of 20 mm. scikit-image takes 11 ms, and
    # OpenCV also fills the pixels that an edge merely touches.
    starts = np.array(outline, float) - 0.5  # counted from pixel centres
    ends = np.roll(starts, -1, axis=0)
    crossings: dict[int, list[int]] = defaultdict(list)
    for (x0, y0), (x1, y1) in zip(starts.tolist(), ends.tolist(), strict=True):
        for row in range(max(math.ceil(min(y0, y1)), 0), min(math.ceil(max(y0, y1)), len(mask))):
            column = x0 + (row - y0) * (x1 - x0) / (y1 - y0)
            crossings[row].append(max(math.ceil(column), 0))
    for row, columns in crossings.items():
        columns.sort()
        for left, right in zip(columns[::2], columns[1::2], strict=True):
            mask[row, left:right] = True
