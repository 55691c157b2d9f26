"""Finds the breast and puts it in the reader's frame: the one preprocessing step of training and serving.

The frame is in millimetres, cropped to the breast, with the chest wall on the left.
"""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from cadnode.errors import UnsupportedImageError
from cadnode.findings.mammogram import Acquisition, Mammogram
from cadnode.reader.preprocessing.cleaning import FINE_MM, clean_image, to_fine_box, upsample_mask
from cadnode.reader.preprocessing.geometry import Affine, resample
from cadnode.reader.preprocessing.masks import MASK_MM, dilate_mask, get_bounding_box
from cadnode.reader.preprocessing.parameters import DEFAULT_PREPROCESSING, Preprocessing
from cadnode.reader.preprocessing.resampling import Resize, resize_by_area, shrink

COARSE_MM = 2 * FINE_MM
_MIN_DETECTOR_MM = 140
_CHEST_WALL_PX = 20  # deep enough to reach past a film's ragged edge


@dataclass(frozen=True, eq=False)
class PreprocessedImage:
    """A breast in the reader's frame."""

    fine: np.ndarray  # at FINE_MM, standardised within the breast
    mask: np.ndarray  # what can be searched: the visible tissue and a margin of background. Every mask is at MASK_MM.
    background: float
    to_stored: Affine
    silhouette: np.ndarray  # all tissue, without the margin
    obscured: np.ndarray  # by a device, a stripe or a shutter
    has_skin_line: bool  # False where tissue fills the image
    is_cut_short: bool  # whether tissue continues under a shutter, a wide band or a blank
    acquisition: Acquisition
    spacing_mm: float = FINE_MM  # of `image`

    @cached_property
    def image(self) -> np.ndarray:
        """The image at the spacing that the preprocessing parameters state."""
        return self.resize(self.spacing_mm)

    @cached_property
    def coarse(self) -> np.ndarray:
        """The image at COARSE_MM."""
        return shrink(self.fine, 2)

    @cached_property
    def depth_mm(self) -> np.ndarray:
        """How far each pixel of the mask lies from its edge."""
        framed = np.pad(self.mask, 1).astype(np.uint8)
        return cv2.distanceTransform(framed, cv2.DIST_L2, 3)[1:-1, 1:-1] * MASK_MM  # a twelfth of SciPy's time

    def crop(self, to_frame: Affine, side_px: int) -> np.ndarray:
        """Returns the square crop of `side_px` that `to_frame` maps, sampled at the nearest spacing."""
        spacing_mm = select_source_spacing(to_frame.scale)
        return resample(self.resize(spacing_mm), spacing_mm, to_frame, side_px, self.background)

    def resize(self, spacing_mm: float) -> np.ndarray:
        """Returns the whole frame at spacing_mm, which is at least FINE_MM."""
        if spacing_mm == FINE_MM:
            return self.fine
        return self.coarse if spacing_mm == COARSE_MM else shrink(self.fine, spacing_mm / FINE_MM)


def select_source_spacing(pixel_mm: float) -> float:
    """Returns the spacing of the image from which a crop with pixels of pixel_mm is interpolated."""
    return FINE_MM if pixel_mm < 0.75 * COARSE_MM else COARSE_MM


def find_breast(
    mammogram: Mammogram, parameters: Preprocessing = DEFAULT_PREPROCESSING, resize: Resize = resize_by_area
) -> PreprocessedImage:
    """Crops, orients and standardises a mammogram.

    Raises UnsupportedImageError if it does not show the tissue of one breast.
    """
    cleaned = clean_image(mammogram, resize)
    foreground = cleaned.foreground
    tissue = cleaned.small[foreground.core & ~cleaned.obscured]
    if len(tissue) < 0.1 * foreground.core.sum():
        raise UnsupportedImageError("An implant, a device or stripes hide nearly all of the breast.")
    mean = float(tissue.mean())
    deviation = float(tissue.std())
    background = max(parameters.min_z_score, (foreground.background_level - mean) / deviation)

    mask = dilate_mask(foreground.tissue, parameters.margin_mm)
    box = get_bounding_box(mask)
    fine = np.where(upsample_mask(mask[box]), cleaned.fine[to_fine_box(box)], np.float32(foreground.background_level))
    fine = np.clip((fine - mean) / deviation, background, parameters.max_z_score)

    axes = estimate_orientation(foreground.body[box])
    rows, columns = to_fine_box(box)
    origin = np.where(axes.sum(axis=1) < 0, (columns.stop, rows.stop), (columns.start, rows.start))
    breast = PreprocessedImage(
        fine=orient_to_frame(fine, axes),
        mask=orient_to_frame((mask & ~cleaned.obscured)[box], axes),
        background=background,
        to_stored=Affine(cleaned.to_stored.linear @ axes / FINE_MM, cleaned.to_stored(origin)),
        silhouette=orient_to_frame(foreground.tissue[box], axes),
        obscured=orient_to_frame(cleaned.obscured[box], axes),
        has_skin_line=foreground.has_skin_line,
        is_cut_short=cleaned.is_cut_short,
        acquisition=mammogram.acquisition,
        spacing_mm=parameters.spacing_mm,
    )
    if not (breast.has_skin_line or mammogram.is_partial_view) and max(breast.mask.shape) * MASK_MM < _MIN_DETECTOR_MM:
        raise UnsupportedImageError(
            "No breast was found: the picture has no skin line, and is too small for a breast that fills a detector."
        )
    return breast


def orient_to_frame(pixels: np.ndarray, to_stored: np.ndarray) -> np.ndarray:
    """Mirrors and transposes a crop of the stored image, as the linear part of the map back to it, `to_stored`,
    specifies.
    """
    column_step, row_step = np.sign(to_stored.sum(axis=1)).astype(int)
    pixels = pixels[::row_step, ::column_step]
    is_transposed = to_stored[0, 0] == 0
    return np.ascontiguousarray(pixels.T if is_transposed else pixels)


def estimate_orientation(body: np.ndarray) -> np.ndarray:
    """Returns the mirroring and transposition from the frame to an image. It depends on the breast's shape alone.

    The chest wall is the longest straight side, and a breast is broad there and narrow at the nipple. An MLO view's
    nipple lies below its middle. A CC view may come out either way up, but the same way however it was stored.
    """
    points = np.argwhere(body)[:, ::-1]
    low = points.min(axis=0)
    high = points.max(axis=0)
    near_low = (points < low + _CHEST_WALL_PX).sum(axis=0)
    near_high = (points > high - _CHEST_WALL_PX).sum(axis=0)
    at_left_or_right, at_top_or_bottom = np.maximum(near_low, near_high)
    axes = np.eye(2) if at_left_or_right >= at_top_or_bottom else np.eye(2)[::-1]
    forward, sideways = ((points - (low + high) / 2) @ axes).T
    if forward.mean() > 0:
        axes[:, 0] *= -1
        forward = -forward
    if np.cov(forward, sideways)[0, 1] < 0:
        axes[:, 1] *= -1
    return axes
