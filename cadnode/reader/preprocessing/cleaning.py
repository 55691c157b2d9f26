"""Resamples a mammogram to the reader's scale, and removes borders, stripes and devices."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy import ndimage

from cadnode.errors import UnsupportedImageError
from cadnode.findings.mammogram import Acquisition, Mammogram
from cadnode.reader.preprocessing.borders import (
    find_blocks,
    find_content_box,
    find_stripes,
    is_touching_block,
    is_touching_wide_band,
    is_truncated_at_blank,
)
from cadnode.reader.preprocessing.content import find_air, segment_content
from cadnode.reader.preprocessing.devices import find_devices, reject_implant
from cadnode.reader.preprocessing.foreground import ForegroundMask, find_foreground, find_tissue_behind_shutter
from cadnode.reader.preprocessing.geometry import Affine
from cadnode.reader.preprocessing.masks import MASK_MM, Box, compute_outer_border
from cadnode.reader.preprocessing.paddle import crop_to_paddle
from cadnode.reader.preprocessing.resampling import Resize, shrink

FINE_MM = 0.2
_MASK_STEP = round(MASK_MM / FINE_MM)
_MAX_SMALL_DEVICE_FRACTION = 0.2


@dataclass(frozen=True, eq=False)
class CleanedImage:
    """A mammogram without its borders, and with stripes and devices inpainted. It is laid out as it is stored."""

    fine: np.ndarray  # at FINE_MM
    small: np.ndarray  # at MASK_MM
    to_stored: Affine  # from the pixels of `fine`
    foreground: ForegroundMask
    obscured: np.ndarray  # by a device, a stripe or a shutter
    is_cut_short: bool  # whether tissue continues under a shutter, a wide band or a blank


def clean_image(mammogram: Mammogram, resize: Resize) -> CleanedImage:
    """Finds a mammogram's tissue, and what hides any of it.

    Raises UnsupportedImageError if it is not one breast, or shows an implant that is not displaced.
    """
    acquisition = mammogram.acquisition
    fine, whole = resample_to_scales(mammogram.pixels, mammogram, resize)
    scale_y, scale_x = np.divide(mammogram.pixels.shape, fine.shape).tolist()
    content = segment_content(whole)

    field = find_content_box(whole, acquisition)
    air = None
    if acquisition is Acquisition.DIGITAL:  # a film has clear edges and uneven fog, which the networks have learned
        field = crop_to_paddle(whole, content.labels, field)
        air = find_air(content.labels[field])
    small = whole[field]
    fine = fine[to_fine_box(field)]
    stripes = find_stripes(small, acquisition)
    small, fine = _inpaint(small, fine, stripes, ~stripes)
    blocks = find_blocks(small, acquisition)
    small, fine = _fill_with_background(small, fine, blocks)
    foreground = find_foreground(small, acquisition, air)
    if not content.is_mammogram:  # after `find_foreground`, whose reasons are more specific
        raise UnsupportedImageError(
            "No breast was found: the picture's texture and outline are unlike those of a mammogram."
        )
    if not mammogram.is_implant_displaced:
        reject_implant(content.labels[field], foreground.body)
    devices = find_devices(content.labels[field], foreground.body)
    small, fine = _inpaint(small, fine, devices, foreground.core & ~devices)
    if (
        0 < devices.sum() < _MAX_SMALL_DEVICE_FRACTION * foreground.body.sum()
    ):  # its brightness has moved the skin's level
        foreground = find_foreground(small, acquisition, air)

    obscured = devices | (stripes & foreground.body)
    is_cut_short = is_touching_wide_band(foreground.body, field, whole) or is_touching_block(foreground.body, blocks)
    if acquisition is Acquisition.DIGITAL and not mammogram.is_partial_view:  # a film's scan is often padded
        is_cut_short = is_cut_short or is_truncated_at_blank(foreground.body)
    if mammogram.unshuttered is not None:
        _, unshuttered = resample_to_scales(mammogram.unshuttered, mammogram, resize)
        shuttered = find_tissue_behind_shutter(unshuttered[field], whole[field], foreground)
        obscured |= shuttered
        is_cut_short = is_cut_short or bool(shuttered.any())

    field_rows, field_columns = to_fine_box(field)
    to_stored = Affine.from_scale(scale_x, scale_y, (field_columns.start * scale_x, field_rows.start * scale_y))
    return CleanedImage(fine, small, to_stored, foreground, obscured, is_cut_short)


def resample_to_scales(pixels: np.ndarray, mammogram: Mammogram, resize: Resize) -> tuple[np.ndarray, np.ndarray]:
    """Returns `pixels`, which have the spacing of `mammogram`, at FINE_MM and at MASK_MM."""
    rows, columns = pixels.shape
    size = _to_fine_length(columns * mammogram.column_spacing_mm), _to_fine_length(rows * mammogram.row_spacing_mm)
    fine = resize(pixels, size)
    return fine, shrink(fine, _MASK_STEP)


def to_fine_box(box: Box) -> Box:
    """Returns a mask's rows and columns as those of an image at FINE_MM."""
    rows, columns = (slice(_MASK_STEP * span.start, _MASK_STEP * span.stop) for span in box)
    return rows, columns


def upsample_mask(mask: np.ndarray) -> np.ndarray:
    """Enlarges a mask to FINE_MM."""
    return mask.repeat(_MASK_STEP, axis=1).repeat(_MASK_STEP, axis=0)


def _to_fine_length(length_mm: float) -> int:
    """Returns a length in fine pixels that is also a whole number of mask pixels."""
    return max(1, round(length_mm / MASK_MM)) * _MASK_STEP


def _inpaint(
    small: np.ndarray, fine: np.ndarray, mask: np.ndarray, source: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Replaces a mask's part of both images by a blur of the nearest source pixels."""
    if not mask.any() or not source.any():
        return small, fine
    nearest = ndimage.distance_transform_edt(~source, return_distances=False, return_indices=True)
    fill = ndimage.gaussian_filter(small[*nearest], 2)
    fine_fill = cv2.resize(fill, fine.shape[::-1])
    return np.where(mask, fill, small), np.where(upsample_mask(mask), fine_fill, fine)


def _fill_with_background(small: np.ndarray, fine: np.ndarray, blocks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    border_values = small[compute_outer_border(blocks)]
    if not len(border_values):
        return small, fine
    background_level = np.float32(np.percentile(border_values, 25))
    return np.where(blocks, background_level, small), np.where(upsample_mask(blocks), background_level, fine)
