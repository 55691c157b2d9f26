"""Resamples a full-size image to the networks' scale."""

import math
from collections.abc import Callable, Sequence

import cv2
import numpy as np

Resize = Callable[[np.ndarray, Sequence[int]], np.ndarray]  # `resize_by_area`, or the same on a GPU

_CHUNK_ROW_COUNT = 4  # so that they stay in the processor's cache


def resize_by_area(pixels: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """Resizes an image to a width and height, by the mean over each new pixel's area."""
    _, height = size
    if len(pixels) > 2 * height:
        pixels = _downsample_rows(pixels, height)
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA).astype(np.float32, copy=False)


def _downsample_rows(pixels: np.ndarray, height: int) -> np.ndarray:
    """Averages the rows alone. OpenCV would begin with the columns, which takes it twice as long in all."""
    step = len(pixels) / height
    tops = step * np.arange(height)[:, None]
    sources = tops.astype(int) + np.arange(math.ceil(step) + 1)
    overlaps = np.minimum(tops + step, sources + 1) - np.maximum(tops, sources)
    weights = (overlaps.clip(0) / step).astype(np.float32)
    sources = sources.clip(max=len(pixels) - 1)
    result = np.empty((height, pixels.shape[1]), np.float32)
    for top in range(0, height, _CHUNK_ROW_COUNT):
        rows = slice(top, top + _CHUNK_ROW_COUNT)
        np.matmul(weights[rows, None], pixels[sources[rows]].astype(np.float32), out=result[rows, None])
    return result


def shrink(pixels: np.ndarray, factor: float) -> np.ndarray:
    """Averages an image over square blocks."""
    # OpenCV takes 0.25 ms for a megapixel, and scikit-image 3 ms.
    return cv2.resize(pixels, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)
