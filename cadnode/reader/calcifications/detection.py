"""Finds single calcifications: bright points against the local noise, filtered by a small network."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from cadnode.findings.mammogram import Mammogram
from cadnode.reader.inference.backend import NetworkCall
from cadnode.reader.model.architecture import CALCIFICATION_PATCH_PX, CLUSTER_CROP_PX
from cadnode.reader.preprocessing.breast import PreprocessedImage, orient_to_frame
from cadnode.reader.preprocessing.geometry import compute_bounds
from cadnode.reader.preprocessing.masks import MASK_MM
from cadnode.reader.preprocessing.resampling import Resize, resize_by_area

DETAIL_MM = 0.12
MAX_SPACING_MM = 0.21  # larger pixels do not show calcifications
CONFIDENT_LOGIT = 3
_MIN_PEAK_HEIGHT = 2.8  # in deviations of the local noise
_MAX_PEAK_COUNT = 1000
_BATCH_SIZE = 50  # fits a core's cache, and is fixed so that the backend prepares its kernels once
_HALF_PATCH_PX = CALCIFICATION_PATCH_PX // 2
_DETAIL_PX = 31  # broader changes of intensity are no part of a calcification
_NOISE_CELL_PX = 8
_NOISE_WINDOW_CELLS = 7
_SKIN_MM = 3.0  # a steep window turns the skin into a row of bright points


@dataclass(frozen=True, eq=False)
class Calcifications:
    """The bright points of a breast, each with the logit that it is a calcification."""

    points: np.ndarray  # in the frame
    logits: np.ndarray
    heights: np.ndarray  # over the local noise


class NoiseNormalisedImage:
    """An image at DETAIL_MM, measured against its own local noise, so that contrast and dose do not matter."""

    def __init__(self, pixels: np.ndarray) -> None:
        self._pixels = pixels
        smooth = cv2.GaussianBlur(pixels, (5, 5), 0.8)
        surround = cv2.blur(cv2.blur(smooth, (7, 7)), (5, 5))
        self._contrast = cv2.subtract(smooth, surround, dst=smooth)
        self._noise = _estimate_local_noise(self._contrast)

    def find_peaks(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the (row, column) and height of each bright point that is at least half a patch from the
        border, highest first.
        """
        highest_nearby = cv2.dilate(self._contrast, np.ones((5, 5)))
        is_peak = self._contrast >= np.maximum(highest_nearby, _MIN_PEAK_HEIGHT * self._noise)
        coordinates = np.column_stack(np.divmod(np.flatnonzero(is_peak), is_peak.shape[1]))
        fits = (coordinates >= _HALF_PATCH_PX) & (coordinates <= np.array(is_peak.shape) - _HALF_PATCH_PX)
        coordinates = coordinates[fits.all(axis=1)]
        heights = self._contrast[*coordinates.T] / self._noise[*coordinates.T]
        order = np.argsort(-heights, kind="stable")
        return coordinates[order], heights[order]

    def extract_patches(self, coordinates: np.ndarray) -> np.ndarray:
        """Returns the calcification filter's input for each (row, column)."""
        windows = sliding_window_view(self._pixels, (CALCIFICATION_PATCH_PX, CALCIFICATION_PATCH_PX))
        patches = windows[*(coordinates - _HALF_PATCH_PX).T]
        patches -= patches.mean(axis=(1, 2), keepdims=True)
        patches /= 5 * self._noise[*coordinates.T][:, None, None]
        return _compute_arcsinh(patches)

    def extract_cluster_crop(self, coordinate: np.ndarray) -> np.ndarray:
        """Returns the cluster classifier's input for a (row, column): the fine detail around it, over its noise."""
        size = (CLUSTER_CROP_PX, CLUSTER_CROP_PX)
        centre = (coordinate[::-1].round() - 0.5).tolist()
        pixels = cv2.getRectSubPix(self._pixels, size, centre)
        noise = float(np.median(cv2.getRectSubPix(self._noise, size, centre)[::8, ::8]))
        detail = pixels - cv2.blur(pixels, (_DETAIL_PX, _DETAIL_PX))
        return _compute_arcsinh(detail / (5 * noise))


def _estimate_local_noise(contrast: np.ndarray) -> np.ndarray:
    """Returns the deviation around each pixel, from a mean of roots, which calcifications hardly raise."""
    size = contrast.shape[::-1]
    cells = [max(1, length // _NOISE_CELL_PX) for length in size]
    roots = cv2.resize(np.sqrt(np.abs(contrast[::2, ::2])), cells, interpolation=cv2.INTER_AREA)
    noise = 1.48 * cv2.blur(roots, (_NOISE_WINDOW_CELLS, _NOISE_WINDOW_CELLS)) ** 2
    floor = 0.35 * np.percentile(noise, 75) + 1e-6  # for saturated and empty parts
    return cv2.resize(np.maximum(noise, floor), size)


def _compute_arcsinh(values: np.ndarray) -> np.ndarray:
    """Equals np.arcsinh, which takes four times as long on a CPU without AVX-512."""
    return np.copysign(np.log(np.abs(values) + np.sqrt(values * values + 1)), values)


def can_resolve_calcifications(mammogram: Mammogram) -> bool:
    """Returns whether a mammogram's pixels are fine enough to show calcifications."""
    return max(mammogram.row_spacing_mm, mammogram.column_spacing_mm) <= MAX_SPACING_MM


def resample_detail(mammogram: Mammogram, breast: PreprocessedImage, resize: Resize = resize_by_area) -> np.ndarray:
    """Returns the frame at DETAIL_MM, in the mammogram's original intensities."""
    size_mm = np.array(breast.mask.shape[::-1]) * MASK_MM
    x0, y0, x1, y1 = compute_bounds(breast.to_stored(np.array([(0, 0), size_mm]))).round().astype(int)
    stored = mammogram.pixels[y0:y1, x0:x1]
    size = (size_mm / DETAIL_MM).round().astype(int).tolist()
    is_transposed = breast.to_stored.linear[0, 0] == 0
    if is_transposed:
        size.reverse()
    if min(mammogram.row_spacing_mm, mammogram.column_spacing_mm) < 0.9 * DETAIL_MM:
        detail = resize(stored, size)
    else:
        detail = cv2.resize(stored.astype(np.float32), size, interpolation=cv2.INTER_CUBIC)
    return orient_to_frame(detail, breast.to_stored.linear)


def exclude_skin(body: np.ndarray) -> np.ndarray:
    """Returns the part of a breast's mask, at MASK_MM, that is searched for calcifications."""
    depth_mm = cv2.distanceTransform(body.astype(np.uint8), cv2.DIST_L2, 3) * MASK_MM
    return depth_mm > _SKIN_MM


def find_peaks_in_mask(image: NoiseNormalisedImage, search_mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the coordinates and heights of the highest peaks within a mask at MASK_MM."""
    coordinates, heights = image.find_peaks()
    cells = (coordinates * DETAIL_MM / MASK_MM).astype(int)
    inside = search_mask[*cells.T]
    return coordinates[inside][:_MAX_PEAK_COUNT], heights[inside][:_MAX_PEAK_COUNT]


def find_calcifications(network: NetworkCall, image: NoiseNormalisedImage, search_mask: np.ndarray) -> Calcifications:
    """Classifies the peaks within `search_mask`, which is at MASK_MM."""
    coordinates, heights = find_peaks_in_mask(image, search_mask)
    patches = image.extract_patches(coordinates)
    logits = np.empty(len(coordinates), np.float32)
    for start in range(0, len(coordinates), _BATCH_SIZE):
        batch = patches[start : start + _BATCH_SIZE]
        [output] = network(np.pad(batch, [(0, _BATCH_SIZE - len(batch)), (0, 0), (0, 0)]))
        logits[start : start + _BATCH_SIZE] = output[: len(batch)]
    return Calcifications((coordinates[:, ::-1] + 0.5) * DETAIL_MM, logits, heights)
