"""Checks whether any tissue of a view was hidden from the detectors."""

import numpy as np

from cadnode.findings.mammogram import Mammogram
from cadnode.reader.preprocessing.breast import PreprocessedImage
from cadnode.reader.preprocessing.masks import MASK_MM, compute_area_mm2, get_bounding_box, list_regions

_MIN_HIDDEN_MM2 = 80  # a mass of 10 mm
# Limits on the edge of a displaced implant.
_CHEST_WALL_MM = 2.4
_MIN_CHEST_WALL_CONTACT = 0.85  # as a fraction of its length along the chest wall
_MAX_IMPLANT_DEPTH_MM = 30
_MAX_IMPLANT_DEPTH_FRACTION = 1 / 3  # of the breast's depth


def describe_hidden_tissue(
    mammogram: Mammogram, breast: PreprocessedImage, muscle_mask: np.ndarray | None
) -> str | None:
    """Returns the reason that some tissue could not be searched, or None if all could.

    A device that lies on the pectoral muscle hides none, nor does the edge of a displaced implant at the chest wall.
    """
    if breast.is_cut_short:
        return "The breast runs on under a display shutter, a bright band or a blank area, where it was not searched."
    if not breast.has_skin_line and not mammogram.is_partial_view:
        return "The picture shows no skin line, so some of the breast lies outside it, and it is no declared tile."
    hidden = breast.obscured & breast.silhouette
    if mammogram.is_implant_displaced:
        for region in list_regions(hidden, 0):
            if _is_implant_edge(region, breast.silhouette):
                hidden = hidden & ~region
    if muscle_mask is not None:
        hidden = hidden & ~muscle_mask
    hidden_mm2 = compute_area_mm2(hidden)
    if hidden_mm2 < _MIN_HIDDEN_MM2:
        return None
    return f"A device or a bright stripe hides about {hidden_mm2 / 100:.0f} square cm, which were not searched."


def _is_implant_edge(region: np.ndarray, foreground_mask: np.ndarray) -> bool:
    """Returns whether the connected `region` is shallow, and widest at the chest wall. Both masks are in the frame."""
    rows, columns = get_bounding_box(region)
    _, breast_columns = get_bounding_box(foreground_mask)
    depth_mm = (columns.stop - breast_columns.start) * MASK_MM
    breast_depth_mm = (breast_columns.stop - breast_columns.start) * MASK_MM
    if depth_mm > min(_MAX_IMPLANT_DEPTH_MM, _MAX_IMPLANT_DEPTH_FRACTION * breast_depth_mm):
        return False
    contact_row_count = region[:, : breast_columns.start + round(_CHEST_WALL_MM / MASK_MM)].any(axis=1).sum()
    return bool(contact_row_count >= _MIN_CHEST_WALL_CONTACT * (rows.stop - rows.start))
