"""Traces the breast's edge, and samples the image along it."""

import cv2
import numpy as np
from scipy import ndimage
from skimage.measure import find_contours

from cadnode.reader.preprocessing.breast import COARSE_MM, PreprocessedImage
from cadnode.reader.preprocessing.masks import MASK_MM, dilate_mask, erode_mask

STEP_MM = 0.5  # between the points of the line
_SKIN_LEVEL = 0.04  # as a fraction of the range from the background to bright tissue
_NECK_MM = 2.8  # the widest gap that is bridged between a nipple and its breast


def trace_skin_line(breast: PreprocessedImage, body: np.ndarray) -> np.ndarray:
    """Returns evenly spaced (x, y) points along the breast's edge, from its top to its bottom."""
    image = breast.coarse
    level = breast.background + _SKIN_LEVEL * (np.percentile(image, 98) - breast.background)
    zoom = round(MASK_MM / COARSE_MM)
    near_body = dilate_mask(body, 6).repeat(zoom, axis=0).repeat(zoom, axis=1)
    neck_px = round(_NECK_MM / COARSE_MM)
    image = cv2.morphologyEx(image, cv2.MORPH_CLOSE, np.ones((neck_px, neck_px)))  # a tenth of SciPy's time
    image = np.where(near_body, ndimage.gaussian_filter(image, 1), breast.background)
    # Dark fat inside the breast, and a film's edge at the chest wall, are no skin.
    inside = erode_mask(body, 4).repeat(zoom, axis=0).repeat(zoom, axis=1)
    behind_inside = np.logical_or.accumulate(inside[:, ::-1], axis=1)[:, ::-1]
    image = np.where(behind_inside, image.max(), image)
    image = np.pad(image, ((0, 0), (0, 1)), constant_values=breast.background)
    contours = find_contours(image, level)
    if not contours:
        return np.empty((0, 2))
    line = (max(contours, key=lambda contour: np.ptp(contour[:, 0]))[:, ::-1] + 0.5) * COARSE_MM
    if line[0, 1] > line[-1, 1]:
        line = line[::-1]
    arc_lengths = np.append(0, np.linalg.norm(np.diff(line, axis=0), axis=1).cumsum())
    steps = np.arange(0, arc_lengths[-1], STEP_MM)
    return np.column_stack([np.interp(steps, arc_lengths, coordinate) for coordinate in line.T])


def smooth_along_line(values: np.ndarray, width_mm: float) -> np.ndarray:
    """Smooths the line's points, or a value of each, with a Gaussian."""
    return ndimage.gaussian_filter1d(values, width_mm / STEP_MM, axis=0, mode="nearest")


def compute_normals(line: np.ndarray) -> np.ndarray:
    """Returns the outward direction at each point."""
    dx, dy = np.gradient(line, axis=0).T
    return np.column_stack([dy, -dx]) / np.maximum(np.hypot(dx, dy), 1e-9)[:, None]


def sample_profiles(
    breast: PreprocessedImage, line: np.ndarray, outward: np.ndarray, depths_mm: np.ndarray
) -> np.ndarray:
    """Returns the intensity under a line, with a row for each depth and a column for each point."""
    coordinates = line - depths_mm[:, None, None] * outward
    columns, rows = np.moveaxis(coordinates / COARSE_MM - 0.5, -1, 0)
    return ndimage.map_coordinates(breast.coarse, [rows, columns], order=1, mode="nearest")
