"""Simulates other manufacturers' processing on whole images, to measure the loss of accuracy."""

from dataclasses import replace

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.special import expit, ndtri
from skimage.transform import AffineTransform, warp

from cadnode.evaluation.options import Alteration
from cadnode.findings.mammogram import Acquisition, Mammogram
from cadnode.reader.preprocessing.breast import MASK_MM, find_breast
from cadnode.reader.preprocessing.geometry import Affine

_NOISE_SIGMA = 0.015  # of the range from black to white
_MAX_PIXEL_VALUE = 65535
_EDGE_GAINS = {0.3: 1.5, 1.5: 1.2}  # unsharp mask gain by sigma in mm
_OUTLINE_SIGMA_MM = 2.0
_SKIN_LINE_MM = 0.8
_SKIN_LINE_INTENSITY = 0.8  # of the range from black to white
_SPACINGS_MM = {Alteration.SPACING_50: 0.05, Alteration.SPACING_100: 0.1}


def apply_alteration(mammogram: Mammogram, alteration: Alteration) -> Mammogram:
    """Returns `mammogram` with `alteration` applied."""
    max_value = max(1, int(mammogram.pixels.max()))
    altered = replace(mammogram, pixels=mammogram.pixels.astype(np.float32) / max_value)
    if alteration in _SPACINGS_MM:
        altered = _resample_mammogram(altered, _SPACINGS_MM[alteration])
    intensities = altered.pixels
    match alteration:
        case Alteration.GAMMA_LOW:
            intensities = intensities**0.6
        case Alteration.GAMMA_HIGH:
            intensities = intensities**1.6
        case Alteration.SIGMOID:
            intensities = expit(7 * (intensities - np.median(intensities[intensities > 0.1])))
        case Alteration.SHARPEN:
            intensities = intensities + 1.5 * _apply_high_pass(intensities, altered, sigma_mm=0.5)
        case Alteration.EDGE_ENHANCEMENT:
            intensities = _enhance_edges(intensities, mammogram)
        case Alteration.DIGITAL:
            intensities = _simulate_digital_processing(intensities, mammogram)
            altered = replace(altered, acquisition=Acquisition.DIGITAL)
        case _:  # finer pixels get noise too, in place of the detail that they lack
            intensities = intensities + _NOISE_SIGMA * np.random.default_rng(0).standard_normal(
                intensities.shape, np.float32
            )
    return replace(altered, pixels=(np.clip(intensities, 0, 1) * _MAX_PIXEL_VALUE).astype(np.uint16))


def _resample_mammogram(mammogram: Mammogram, spacing_mm: float) -> Mammogram:
    rows, columns = mammogram.pixels.shape
    width = round(columns * mammogram.column_spacing_mm / spacing_mm)
    height = round(rows * mammogram.row_spacing_mm / spacing_mm)
    return replace(
        mammogram,
        pixels=cv2.resize(mammogram.pixels, (width, height), interpolation=cv2.INTER_CUBIC),
        column_spacing_mm=mammogram.column_spacing_mm * columns / width,
        row_spacing_mm=mammogram.row_spacing_mm * rows / height,
    )


def _apply_high_pass(intensities: np.ndarray, mammogram: Mammogram, sigma_mm: float) -> np.ndarray:
    return intensities - _blur(intensities, mammogram, sigma_mm)


def _blur(pixels: np.ndarray, mammogram: Mammogram, sigma_mm: float) -> np.ndarray:
    sigma_x = sigma_mm / mammogram.column_spacing_mm
    sigma_y = sigma_mm / mammogram.row_spacing_mm
    return cv2.GaussianBlur(pixels, (0, 0), sigmaX=sigma_x, sigmaY=sigma_y)


def _simulate_digital_processing(intensities: np.ndarray, mammogram: Mammogram) -> np.ndarray:
    """Applies local histogram equalisation and sharpening, and sets the background to 0."""
    equalized = cv2.createCLAHE(2.5, (6, 8)).apply((intensities * 255).astype(np.uint8)) / np.float32(255)
    sharpened = equalized + 0.8 * _apply_high_pass(equalized, mammogram, sigma_mm=1)
    breast = find_breast(mammogram)
    body = map_mask_to_stored(breast.depth_mm > 5, breast.to_stored, intensities.shape)
    return np.where(body, 0.15 + 0.75 * sharpened, 0)


def _enhance_edges(intensities: np.ndarray, mammogram: Mammogram) -> np.ndarray:
    """Applies unsharp masking at two scales, and brightens the skin line."""
    edges = sum(gain * _apply_high_pass(intensities, mammogram, sigma_mm) for sigma_mm, gain in _EDGE_GAINS.items())
    enhanced = np.maximum(0, 0.85 * intensities + edges)  # the factor leaves headroom for overshoot
    return enhanced + _compute_skin_weights(mammogram) * np.maximum(0, _SKIN_LINE_INTENSITY - enhanced)


def _compute_skin_weights(mammogram: Mammogram) -> np.ndarray:
    """Returns a weight for each stored pixel: 1 on the skin line, and 0 away from it and at the chest wall."""
    breast = find_breast(mammogram)
    # The chest wall is on the frame's left. Each row is filled up to it, so that it is no edge.
    filled = np.logical_or.accumulate(breast.silhouette[:, ::-1], axis=1)[:, ::-1]
    smoothed = gaussian_filter(filled.astype(np.float32), _OUTLINE_SIGMA_MM / MASK_MM, mode="nearest")
    # A blurred step is the normal CDF of the signed distance from the step.
    depth_mm = _OUTLINE_SIGMA_MM * ndtri(smoothed.clip(1e-5, 1 - 1e-5))
    weights = np.exp(-(((depth_mm - _SKIN_LINE_MM / 2) / _SKIN_LINE_MM) ** 2))
    return _warp_to_stored(weights, breast.to_stored, mammogram.pixels.shape)


def map_mask_to_stored(mask: np.ndarray, to_stored: Affine, shape: tuple[int, ...]) -> np.ndarray:
    """Maps a mask of the frame, at MASK_MM, to the stored image's pixels."""
    return _warp_to_stored(mask, to_stored, shape) >= 0.45


def _warp_to_stored(values: np.ndarray, to_stored: Affine, shape: tuple[int, ...]) -> np.ndarray:
    matrix = np.eye(3)
    matrix[:2, :2] = to_stored.linear * MASK_MM
    matrix[:2, 2] = to_stored(np.full(2, MASK_MM / 2)) - 0.5  # scikit-image counts from pixel centres
    return warp(values.astype(np.float32), AffineTransform(matrix).inverse, output_shape=shape, order=1)
