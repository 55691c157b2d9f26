"""Turns the content segmenter's labels into the regions of implants and devices, which hide the tissue behind them."""

import numpy as np

from cadnode.errors import UnsupportedImageError
from cadnode.reader.preprocessing.content import Content
from cadnode.reader.preprocessing.masks import compute_area_mm2, dilate_mask, fill_holes, list_regions, open_mask

_MIN_AREA_MM2 = 100  # a nipple that is seen end-on may be as sharp
_MIN_RADIUS_MM = 3.2  # a wire or a lead alone is thinner, and hides no lesion
_MARGIN_MM = 3.2  # edge enhancement draws a dark halo around metal
_MIN_IMPLANT_MM2 = 1000
_MIN_IMPLANT_RADIUS_MM = 8


def find_devices(labels: np.ndarray, body: np.ndarray) -> np.ndarray:
    """Returns a mask of the devices and implants in `labels` that overlap `body`, with a margin."""
    devices = np.zeros_like(body)
    for region in list_regions((labels == Content.DEVICE) | (labels == Content.IMPLANT), _MIN_AREA_MM2):
        filled = fill_holes(region)
        if (open_mask(filled, _MIN_RADIUS_MM) & body).any():
            devices |= filled
    return dilate_mask(devices, _MARGIN_MM)


def reject_implant(labels: np.ndarray, body: np.ndarray) -> None:
    """Raises UnsupportedImageError if `labels` show an implant in `body`. The edge of one counts as a device."""
    if compute_area_mm2(open_mask(body & (labels == Content.IMPLANT), _MIN_IMPLANT_RADIUS_MM)) >= _MIN_IMPLANT_MM2:
        raise UnsupportedImageError(
            "It shows an implant, which hides the tissue behind it. Of such a breast, implant-displaced views are read."
        )
