"""Encodes a mammogram as a JPEG for the console."""

import math

import cv2
import numpy as np

from cadnode.findings.mammogram import Mammogram

PREVIEW_PX = 1400
_QUALITY = 92


def compute_downsampling_factor(shape: tuple[int, ...], max_side_px: int = PREVIEW_PX) -> int:
    """Return the smallest integer factor that makes an image of `shape` fit `max_side_px`."""
    return math.ceil(max(shape) / max_side_px)


def downsample_to_8_bits(pixels: np.ndarray, factor: int) -> np.ndarray:
    """Return the 16-bit `pixels` in 8 bits, averaged over blocks of `factor` by `factor`."""
    if factor > 1:  # OpenCV shrinks a 13-megapixel image in 7 ms, and scikit-image in 54 ms
        pixels = cv2.resize(pixels, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)
    return cv2.convertScaleAbs(pixels, alpha=255 / 65535)


def encode_jpeg(mammogram: Mammogram, max_side_px: int | None = None) -> bytes:
    """Encode `mammogram` in 8 bits and its stored orientation, downsampled by an integer factor to fit
    `max_side_px`.
    """
    factor = compute_downsampling_factor(mammogram.pixels.shape, max_side_px) if max_side_px else 1
    pixels = downsample_to_8_bits(mammogram.pixels, factor)
    _, encoded = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, _QUALITY])
    return encoded.tobytes()
