"""Affine maps between the reader's frame, its crops and stored pixels, and operations on boxes and outlines.

Every coordinate is (x, y) from the top-left corner of the first pixel, so a pixel's centre is its index plus 0.5.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np

_CIRCLE = np.array([(np.cos(angle), np.sin(angle)) for angle in np.linspace(0, 2 * np.pi, 32, endpoint=False)])


@dataclass(frozen=True, eq=False)
class Affine:
    """A linear map followed by a shift."""

    linear: np.ndarray
    offset: np.ndarray

    @classmethod
    def from_scale(cls, x: float, y: float, offset: tuple[float, float] = (0, 0)) -> "Affine":
        """Returns the map that scales each axis, and then shifts."""
        return cls(np.diag([x, y]).astype(float), np.array(offset, float))

    @classmethod
    def from_window(cls, centre: np.ndarray, side_px: int, linear: np.ndarray) -> "Affine":
        """Returns the map from a square crop's pixels to the frame, with the crop's middle on `centre`."""
        return cls(linear, centre - linear @ np.full(2, side_px / 2))

    def __call__(self, points: np.ndarray) -> np.ndarray:
        """Maps (x, y) points."""
        return points @ self.linear.T + self.offset

    def invert(self) -> "Affine":
        """Returns the map that undoes this one."""
        linear = np.linalg.inv(self.linear)
        return Affine(linear, -linear @ self.offset)

    @property
    def scale(self) -> float:
        """The factor by which lengths grow, on average over the axes."""
        return float(np.sqrt(abs(np.linalg.det(self.linear))))


def resample(pixels: np.ndarray, spacing_mm: float, to_frame: Affine, side_px: int, fill: float) -> np.ndarray:
    """Returns the square crop of `side_px` that `to_frame` maps into `pixels`, an image of the frame."""
    linear = to_frame.linear / spacing_mm
    offset = to_frame(np.full(2, 0.5)) / spacing_mm - 0.5  # OpenCV counts from pixel centres
    return cv2.warpAffine(  # a tenth of scikit-image's time
        pixels,
        np.column_stack([linear, offset]),
        (side_px, side_px),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderValue=fill,
    )


def compute_bounds(points: np.ndarray) -> np.ndarray:
    """Returns the box (x0, y0, x1, y1) around some points."""
    return np.concatenate([points.min(axis=0), points.max(axis=0)])


def compute_box_centre(points: np.ndarray) -> np.ndarray:
    """Returns the centre of the box around some points."""
    return compute_bounds(points).reshape(2, 2).mean(axis=0)


def compute_box_iou(first: Iterable[float], second: Iterable[float]) -> float:
    """Returns the intersection over union of two boxes (x0, y0, x1, y1). Equal boxes without an area give 1."""
    boxes = tuple(first), tuple(second)
    lefts, tops, rights, bottoms = zip(*boxes, strict=True)
    intersection = max(0, min(rights) - max(lefts)) * max(0, min(bottoms) - max(tops))
    union = sum((x1 - x0) * (y1 - y0) for x0, y0, x1, y1 in boxes) - intersection
    return float(intersection / union if union else boxes[0] == boxes[1])


def compute_polygon_area(points: np.ndarray) -> float:
    """Returns the area inside an outline."""
    return cv2.contourArea(points.astype(np.float32))  # scikit-image measures only masks


def build_rotation(angle: float) -> np.ndarray:
    """Returns the 2 x 2 matrix of a rotation by `angle`, in radians."""
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


def build_ellipse(centre: np.ndarray, size: np.ndarray | float) -> np.ndarray:
    """Returns the outline of an upright ellipse of a width and height, or of a circle of a diameter."""
    return centre + _CIRCLE * size / 2


def trace_outer_contour(mask: np.ndarray, tolerance: float) -> np.ndarray:
    """Returns the (x, y) outline through the edge pixels of a mask's largest part."""
    # scikit-image traces between pixels, and so gives other outlines than the hit rule's boxes were tuned on.
    contours, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    largest = max(contours, key=cv2.contourArea)
    return simplify_outline(largest[:, 0], tolerance) + 0.5


def simplify_outline(outline: np.ndarray, tolerance: float) -> np.ndarray:
    """Drops the points of a closed outline that change it by less than `tolerance`."""
    return cv2.approxPolyDP(outline.astype(np.float32), tolerance, closed=True)[:, 0]
