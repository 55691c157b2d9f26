"""Samples the points that the published distortion method examines: within the parenchyma and on its border."""

import cv2
import numpy as np

from cadnode.options import DistortionMethod
from cadnode.reader.anatomy.segmentation import Anatomy
from cadnode.reader.preprocessing.breast import PreprocessedImage
from cadnode.reader.preprocessing.masks import MASK_MM, close_mask, dilate_mask, erode_mask
from cadnode.reader.preprocessing.resampling import shrink

INNER_POINT_COUNT = 320
BORDER_POINT_COUNT = 160
_GAIN = 1.25  # the a of a * I - G * I
_BLUR_MM = 10
_PARENCHYMA_FRACTION = 0.33  # of the tissue, before consolidation
_SEED = 0


def sample_search_points(method: DistortionMethod, breast: PreprocessedImage, anatomy: Anatomy) -> np.ndarray:
    """Returns the points of the frame that one of the cascade's methods examines."""
    if method is DistortionMethod.CASCADE_WHOLE_BREAST:
        return _sample_points(anatomy.tissue, 4 * (INNER_POINT_COUNT + BORDER_POINT_COUNT))
    return sample_parenchyma(segment_parenchyma(breast, anatomy))


def segment_parenchyma(breast: PreprocessedImage, anatomy: Anatomy) -> np.ndarray:
    """Returns the parenchyma at MASK_MM.

    It is a fraction of the tissue, so that fatty and dense breasts both have one.
    """
    tissue = anatomy.tissue
    if not tissue.any():
        return tissue
    pixels = shrink(breast.coarse, 2)
    inside = tissue.astype(np.float32)
    surround = _blur(pixels * inside) / (_blur(inside) + 1e-3)
    response = _GAIN * pixels - surround
    bright = tissue & (response > np.quantile(response[tissue], 1 - _PARENCHYMA_FRACTION))
    opened = dilate_mask(erode_mask(close_mask(bright, 3), 1.6), 1.6)  # open_mask would erode from the image's edges
    return tissue & dilate_mask(opened, 3.2)


def _blur(pixels: np.ndarray) -> np.ndarray:
    return cv2.GaussianBlur(pixels, (0, 0), _BLUR_MM / MASK_MM)


def sample_parenchyma(mask: np.ndarray) -> np.ndarray:
    """Returns points within a parenchyma mask, and then points on its border."""
    core = erode_mask(mask, 1.6)
    return np.concatenate([_sample_points(core, INNER_POINT_COUNT), _sample_points(mask & ~core, BORDER_POINT_COUNT)])


def _sample_points(mask: np.ndarray, count: int) -> np.ndarray:
    """Returns points in the frame, always the same for one mask. One comes from each equal run of its pixels."""
    pixels = np.argwhere(mask)[:, ::-1]
    count = min(count, len(pixels))
    runs = np.arange(count + 1) * len(pixels) // max(count, 1)
    indices = runs[:-1] + np.random.default_rng(_SEED).random(count) * np.diff(runs)
    return (pixels[indices.astype(int)] + 0.5) * MASK_MM
