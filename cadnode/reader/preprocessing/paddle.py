"""Finds the bright edge of a compression paddle that is smaller than the detector. The field ends there."""

import numpy as np
from scipy import ndimage

from cadnode.reader.preprocessing.content import Content
from cadnode.reader.preprocessing.masks import MASK_MM, Box, compute_area_mm2, fill_holes, list_regions

_MIN_BAND_MM2 = 40
_MIN_BAND_FRACTION = 1 / 3  # of a bright region, whose flat middle may be labelled as an implant or a device
_MIN_LENGTH_MM = 24  # of the edge, in one row or column
_MAX_WAVE_DEPTH_MM = 5
_MAX_TISSUE_BEYOND_MM2 = 150
_MIN_TISSUE_BRIGHTNESS = 0.3  # of the median. Uncompressed tissue is fainter, and lies outside the field.
_BLUR_PX = 2  # of the segmenter's labels, and of the edge itself


def crop_to_paddle(image: np.ndarray, labels: np.ndarray, field: Box) -> Box:
    """Returns the part of the `field` of `image` that lies inside any paddle's edge in the segmenter's `labels`."""
    band = _find_bands(labels)
    tissue = (labels == Content.TISSUE) & ~band
    if not band.any() or not tissue.any():
        return field
    brightness = image - image.min()
    tissue &= brightness >= _MIN_TISSUE_BRIGHTNESS * np.median(brightness[tissue])
    rows, columns = field
    rows = _find_span(band[rows, columns], tissue[rows, columns], rows)
    return rows, _find_span(band[rows, columns].T, tissue[rows, columns].T, columns)


def _find_bands(labels: np.ndarray) -> np.ndarray:
    bands = np.zeros(labels.shape, bool)
    for region in list_regions(labels > Content.TISSUE, _MIN_BAND_MM2):
        if np.mean(labels[region] == Content.BAND) >= _MIN_BAND_FRACTION:
            filled = fill_holes(region)
            bands |= filled if filled.sum() < 2 * region.sum() else region  # a frame encloses the breast
    return bands


def _find_span(band: np.ndarray, tissue: np.ndarray, span: slice) -> slice:
    start = span.start + _count_outer_rows(band, tissue)
    return slice(start, max(start + 1, span.stop - _count_outer_rows(band[::-1], tissue[::-1])))


def _count_outer_rows(band: np.ndarray, tissue: np.ndarray) -> int:
    """Returns how many of the masks' first rows hold a paddle's edge or lie beyond it."""
    is_edge = ndimage.minimum_filter1d(band, round(_MIN_LENGTH_MM / MASK_MM), axis=1, mode="constant").any(axis=1)
    is_outer = np.cumsum(tissue.sum(axis=1)) < tissue.sum() / 2
    stops = [edge.stop for [edge] in ndimage.find_objects(ndimage.label(is_edge & is_outer)[0])]
    counts = [stop + _BLUR_PX for stop in stops if stop > _BLUR_PX and _is_outside_field(band[:stop], tissue[:stop])]
    return min(max(counts, default=0), int(is_outer.sum()))


def _is_outside_field(band: np.ndarray, tissue: np.ndarray) -> bool:
    """Returns whether rows that end with a `band` hold no `tissue` but that under the band's wavy inner side."""
    is_past_band = np.logical_or.accumulate(band)
    wave_depth_mm = (tissue & is_past_band).sum() * MASK_MM / is_past_band[-1].sum()
    return wave_depth_mm <= _MAX_WAVE_DEPTH_MM and compute_area_mm2(tissue & ~is_past_band) < _MAX_TISSUE_BEYOND_MM2
