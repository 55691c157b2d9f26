"""Finds the bright frames, bands, stripes and blocks that collimators, printers and archives add to an image.

Each is of one uniform intensity, which tissue never is. Images are at MASK_MM.
"""

import numpy as np
from scipy import ndimage

from cadnode.findings.mammogram import Acquisition
from cadnode.reader.preprocessing.masks import (
    MASK_MM,
    Box,
    compute_local_range,
    compute_outer_border,
    dilate_mask,
    get_bounding_box,
    list_regions,
)

_MAX_LINE_VARIATION = 0.02  # of the image's range: how much most of a band's line may vary
_MAX_PIXEL_VARIATION = 0.005  # of the range: how much a block may vary from pixel to pixel
_MIN_BRIGHTNESS = 0.3  # of the range: the background is darker
_MIN_BLOCK_MM2 = 300
_WIDE_BAND_MM = 20
_WIDE_BLANK_MM = 40  # a small paddle leaves less of a large detector blank
_MIN_STRAIGHT_FRACTION = 0.8  # of a body's side. Of an ordinary view, only the chest wall is so straight.
_STRAIGHT_PX = 3
_MIN_FILM_BAND_MM = 9  # the networks have learned the thin clear edges that every film has


def find_content_box(image: np.ndarray, acquisition: Acquisition) -> Box:
    """Returns the rows and columns of an image that lie inside any bright frame or band."""
    normalized = _normalize_intensity(image)
    rows = slice(0, image.shape[0])
    columns = slice(0, image.shape[1])
    for _ in range(2):  # a band on one side makes the lines that cross it uneven
        rows = _find_content_span(normalized[:, columns], acquisition)
        columns = _find_content_span(normalized[rows].T, acquisition)
    return rows, columns


def find_stripes(image: np.ndarray, acquisition: Acquisition) -> np.ndarray:
    """Returns a mask of the bright stripes that cross an image."""
    normalized = _normalize_intensity(image)
    return _find_bright_lines(normalized, acquisition)[:, None] | _find_bright_lines(normalized.T, acquisition)


def find_blocks(image: np.ndarray, acquisition: Acquisition) -> np.ndarray:
    """Returns a mask of the flat bright shapes that lie mostly in the background, such as the corners of a
    collimator.
    """
    blocks = np.zeros(image.shape, bool)
    if acquisition is Acquisition.FILM:  # its labels and tape are such shapes, and the networks have learned them
        return blocks
    normalized = _normalize_intensity(image)
    is_flat = (compute_local_range(normalized) <= _MAX_PIXEL_VARIATION) & (normalized > _MIN_BRIGHTNESS)
    for flat in list_regions(is_flat, _MIN_BLOCK_MM2):
        block = dilate_mask(flat, 2 * MASK_MM)
        border_values = normalized[compute_outer_border(block)]
        if len(border_values) and np.median(border_values) < 0.25 * np.median(normalized[flat]):
            blocks |= block
    return blocks


def is_touching_block(body: np.ndarray, blocks: np.ndarray) -> bool:
    """Returns whether a body runs into blocks over a length that may hide a lesion."""
    return bool((compute_outer_border(blocks) & body).sum() * MASK_MM > 2 * _WIDE_BAND_MM)


def is_touching_wide_band(body: np.ndarray, field: Box, image: np.ndarray) -> bool:
    """Returns whether `body`, found in the `field` of `image`, runs into a border that may hide a lesion.

    The dark strip beyond a paddle's edge has the limit of a blank, and the bright lines have that of a band.
    """
    rows, columns = field
    is_bright = _normalize_intensity(image) > _MIN_BRIGHTNESS
    borders = (
        is_bright[: rows.start, columns][:, body[0]],
        is_bright[rows.stop :, columns][:, body[-1]],
        is_bright[rows, : columns.start][body[:, 0]].T,
        is_bright[rows, columns.stop :][body[:, -1]].T,
    )
    return any(map(_may_hide_lesion, borders))


def is_truncated_at_blank(body: np.ndarray) -> bool:
    """Returns whether a body is cut straight through beside a wide blank, as it is where rows of pixels were lost."""
    rows, columns = get_bounding_box(body)
    blanks = np.array([rows.start, body.shape[1] - columns.stop, body.shape[0] - rows.stop, columns.start])
    sides = (np.rot90(body[rows, columns], turns)[:_STRAIGHT_PX] for turns in range(4))  # clockwise from the top
    is_straight = np.array([side.any(axis=0).mean() > _MIN_STRAIGHT_FRACTION for side in sides])
    return bool(is_straight.sum() > 1 and blanks[is_straight].max() * MASK_MM > _WIDE_BLANK_MM)


def _may_hide_lesion(is_bright: np.ndarray) -> bool:
    """`is_bright` has a row for each line of a border, and a column for each pixel at which the body touches it."""
    line_count, contact_px = is_bright.shape
    if contact_px * MASK_MM <= _WIDE_BAND_MM:
        return False
    bright_mm = float(np.median(is_bright.sum(axis=0))) * MASK_MM
    return bright_mm > _WIDE_BAND_MM or line_count * MASK_MM - bright_mm > _WIDE_BLANK_MM


def _normalize_intensity(image: np.ndarray) -> np.ndarray:
    return (image - image.min()) / max(float(np.ptp(image)), 1e-9)


def _find_content_span(lines: np.ndarray, acquisition: Acquisition) -> slice:
    """Leaves out the bright lines before the first uneven line and after the last, and all beyond them."""
    low, high = _compute_robust_range(lines)
    is_bright = _find_bright_lines(lines, acquisition)
    if acquisition is Acquisition.DIGITAL and is_bright.any():  # a collimator's shadow fades out over some lines
        is_mostly_even = np.median(lines, axis=1) - low <= _MAX_LINE_VARIATION
        is_fading = is_mostly_even & (np.abs(np.gradient(low)) > _MAX_PIXEL_VARIATION)
        is_bright = ndimage.binary_propagation(is_bright, mask=is_bright | is_fading)
    content = np.flatnonzero((high - low > _MAX_LINE_VARIATION) & ~is_bright)
    if not len(content):
        return slice(0, len(lines))
    bright = np.flatnonzero(is_bright)
    start = bright[bright < content[0]].max(initial=-1) + 1
    stop = bright[bright > content[-1]].min(initial=len(lines))
    return slice(int(start), int(stop))


def _find_bright_lines(lines: np.ndarray, acquisition: Acquisition) -> np.ndarray:
    """Marks the lines that are even and bright, and their neighbours, which hold a band's blurred edge."""
    low, high = _compute_robust_range(lines)
    is_bright = (high - low <= _MAX_LINE_VARIATION) & (low > _MIN_BRIGHTNESS)
    if acquisition is Acquisition.FILM:
        is_bright = ndimage.binary_opening(is_bright, np.ones(round(_MIN_FILM_BAND_MM / MASK_MM)))
    return ndimage.binary_dilation(is_bright)


def _compute_robust_range(lines: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the 4th and 96th percentile of each of `lines`, which excludes outliers such as a label."""
    ordered = np.sort(lines, axis=1)
    outliers = lines.shape[1] // 25
    return ordered[:, outliers], ordered[:, -1 - outliers]
