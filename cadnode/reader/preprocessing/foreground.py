"""Segments the body from the background, in an image at MASK_MM."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import ndimage

from cadnode.errors import UnsupportedImageError
from cadnode.findings.mammogram import Acquisition
from cadnode.reader.preprocessing.masks import (
    close_mask,
    compute_area_mm2,
    compute_local_range,
    dilate_mask,
    erode_mask,
    fill_holes,
    find_largest_region,
    get_bounding_box,
    list_regions,
    open_mask,
)

MARGIN_MM = 5  # of background that is kept around the body
# The skin line's level, as a fraction of the range from the background to bright tissue. Film has fog; digital fat may
# be near black.
_SKIN_LEVEL = {Acquisition.FILM: 0.05, Acquisition.DIGITAL: 0.02}
_MIN_BREAST_MM2 = 1200
_MIN_ISLAND_MM2 = 300
_MIN_AIR_MM2 = 600
_MIN_BREAST_WIDTH_MM = 24
_MIN_TEXTURE = 0.25  # of tissue, against the body's: background and bands have less
_MAX_TEXTURE = 2.5  # lettering has more
_MIN_BACKGROUND_FRACTION = 0.1  # of the image
_ADVICE = "Check its window and polarity."


@dataclass(frozen=True, eq=False)
class ForegroundMask:
    """The mask of the body, and the intensity of the background."""

    body: np.ndarray
    background_level: float
    has_skin_line: bool = True  # False where tissue fills the image
    islands: np.ndarray | None = None  # tissue apart from the body, such as a fold of the abdomen

    @cached_property
    def core(self) -> np.ndarray:
        """The body without its skin."""
        return erode_mask(self.body, 3)

    @property
    def tissue(self) -> np.ndarray:
        """All visible tissue."""
        return self.body if self.islands is None else self.body | self.islands


def find_foreground(image: np.ndarray, acquisition: Acquisition, air: np.ndarray | None = None) -> ForegroundMask:
    """Finds all the tissue in `image`. Raises UnsupportedImageError if that is clearly not one breast.

    `air` marks pixels that are known to be background. A halo at the skin, or padding, may be darker than they are.
    """
    background_level = _estimate_background_level(image)
    if air is not None and compute_area_mm2(air) >= _MIN_AIR_MM2:
        background_level = max(background_level, float(np.median(image[air])))
    foreground = _find_largest_body(image, background_level, acquisition)
    field = np.ones_like(foreground.body)
    if _is_rectangle(foreground.body):  # beside black padding, noisy background and breast make one rectangle
        field = foreground.body
        background_level = float(np.percentile(image[foreground.body], 100 * _MIN_BACKGROUND_FRACTION / 2))
        inner = _find_largest_body(image, background_level, acquisition)
        if inner.body.sum() < (1 - 2 * _MIN_BACKGROUND_FRACTION) * foreground.body.sum():
            foreground = inner

    texture = _compute_texture(image, foreground)
    background = field & ~foreground.body
    if (
        not background.any() or np.percentile(texture[background], 30) > _MIN_TEXTURE
    ):  # the supposed background is dark fat
        foreground = ForegroundMask(field, float(image.min()), has_skin_line=False)
    foreground = _add_remaining_tissue(image, foreground, texture, acquisition)
    _require_texture(image, foreground)
    if not foreground.has_skin_line and _has_bright_background(image):
        raise UnsupportedImageError(
            f"No breast was found: the picture has no skin line against a dark background. {_ADVICE}"
        )
    return foreground


def find_tissue_behind_shutter(unshuttered: np.ndarray, image: np.ndarray, foreground: ForegroundMask) -> np.ndarray:
    """Returns a mask of the tissue that an image showed before its shutter was applied."""
    texture = _compute_texture(unshuttered, foreground)
    tissue_level = np.percentile(image[foreground.core], 2)
    is_hidden = unshuttered - image > (tissue_level + foreground.background_level) / 2
    return open_mask(is_hidden & (ndimage.median_filter(texture, 5) > _MIN_TEXTURE), 4)


def _is_rectangle(body: np.ndarray) -> bool:
    return bool(body[get_bounding_box(body)].mean() > 0.99)


def _estimate_background_level(image: np.ndarray) -> float:
    """Returns the darkest level, unless a large flat area is a little brighter, as background is beside black
    padding.
    """
    low, high = np.percentile(image, [2, 98]).tolist()
    spread = high - low
    is_flat = compute_local_range(image) <= 1e-4 * spread
    is_dark = (image > low + 1e-3 * spread) & (image < (low + high) / 2)
    flat_intensities = image[is_flat & is_dark]
    return float(np.median(flat_intensities)) if len(flat_intensities) > _MIN_BACKGROUND_FRACTION * image.size else low


def _threshold_foreground(image: np.ndarray, background_level: float, acquisition: Acquisition) -> np.ndarray:
    high = float(np.percentile(image, 98))
    return image > background_level + _SKIN_LEVEL[acquisition] * (high - background_level)


def _find_largest_body(image: np.ndarray, background_level: float, acquisition: Acquisition) -> ForegroundMask:
    """Finds the largest bright region, once opening has cut off labels, tape and film edges."""
    body = find_largest_region(open_mask(_threshold_foreground(image, background_level, acquisition), 5))
    if compute_area_mm2(body) < _MIN_BREAST_MM2:
        raise UnsupportedImageError(
            f"No breast was found: the picture is blank, or what it shows is too small. {_ADVICE}"
        )
    return ForegroundMask(body, background_level)


def _compute_texture(image: np.ndarray, foreground: ForegroundMask) -> np.ndarray:
    """Returns the gradient magnitude at each pixel, relative to the body's median."""
    slopes = ndimage.gaussian_gradient_magnitude(image, 1)
    return slopes / max(float(np.median(slopes[foreground.core])), 1e-9)


def _add_remaining_tissue(
    image: np.ndarray, foreground: ForegroundMask, texture: np.ndarray, acquisition: Acquisition
) -> ForegroundMask:
    """Adds the tissue that lies outside the largest bright region.

    Raises UnsupportedImageError if that is a second breast.
    """
    is_digital = acquisition is Acquisition.DIGITAL
    is_foreground = _threshold_foreground(image, foreground.background_level, acquisition)
    separate_regions = list_regions(open_mask(is_foreground, 5) & ~foreground.body, _MIN_ISLAND_MM2)
    if is_digital:  # a steep window turns fat black, and leaves only strands of it
        whole = find_largest_region(open_mask(fill_holes(close_mask(is_foreground, 1.6)), 5))
        excluded = whole & ~dilate_mask(foreground.body, MARGIN_MM)
        is_speckled = excluded.any() and is_foreground[excluded].mean() < 0.95
        if compute_area_mm2(excluded) >= _MIN_ISLAND_MM2 and is_speckled:
            foreground = replace(foreground, body=foreground.body | whole)

    islands = np.zeros_like(is_foreground)
    for region in separate_regions:
        core = erode_mask(region, 3)
        if foreground.body[region].any() or not core.any():
            continue
        if not _MIN_TEXTURE < np.median(texture[core]) < _MAX_TEXTURE:
            continue
        if compute_area_mm2(region) >= _MIN_BREAST_MM2 and open_mask(region, _MIN_BREAST_WIDTH_MM / 2).any():
            raise UnsupportedImageError(
                "It shows two separate regions of tissue, as a cleavage view does. Only views of one breast are read."
            )
        if is_digital:  # on film, such regions are tape and clear edges
            islands |= region
    return replace(foreground, islands=islands)


def _has_bright_background(image: np.ndarray) -> bool:
    """Returns whether an image looks inverted, with a large, flat part that is about its brightest."""
    low, high = np.percentile(image, [2, 98])
    is_flat = compute_local_range(image) < 0.01 * (high - low)
    is_white = image > high - 0.1 * (high - low)
    return bool((is_flat & is_white).mean() > 0.03)


def _require_texture(image: np.ndarray, foreground: ForegroundMask) -> None:
    """Rejects an image without tissue texture. Each limit lies outside the range of the training corpus."""
    core = foreground.core
    spread = float(np.ptp(np.percentile(image, [2, 98])))
    deviation = float(image[core].std())
    steps = np.abs(np.diff(image, axis=1))[core[:, 1:]]
    if (steps <= 1e-4 * spread).mean() > 0.4:
        raise UnsupportedImageError(
            f"No breast tissue is visible: the picture is mostly flat. An implant may hide it. {_ADVICE}"
        )
    if deviation < 0.015 * spread or np.median(steps) > 0.6 * deviation:
        raise UnsupportedImageError(f"No breast was found: the picture has no texture other than noise. {_ADVICE}")
