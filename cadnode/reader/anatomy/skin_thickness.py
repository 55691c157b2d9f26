"""Measures thickened skin, which BI-RADS lists as an associated feature of cancer.

Thick skin is a solid bright band under the skin line, which ends at darker fat. The limits were chosen to tell cancers
with oedema from the other cancers of the same modality, so that the measure is no proxy for one vendor's processing.
"""

import numpy as np
from scipy import ndimage

from cadnode.findings.mammogram import Acquisition
from cadnode.reader.anatomy.skin_line import STEP_MM, compute_normals, sample_profiles, smooth_along_line
from cadnode.reader.preprocessing.breast import COARSE_MM, PreprocessedImage

_DEPTHS_MM = np.arange(-2, 20, COARSE_MM)
_LINE_SMOOTHING_MM = 3
_DIRECTION_SMOOTHING_MM = 6
_PROFILE_SMOOTHING = (0.8, 2 / STEP_MM)  # in samples: a little in depth, and 2 mm along the line
_MAX_SURFACE_DEPTH_MM = 5
_MAX_THICKNESS_MM = 13.8
_SURFACE_BLUR_MM = 1  # the width of the intensity rise at the surface
_EDGE_BLUR_MM = 0.6  # the width of its fall, on each side of the skin's inner edge
_FAT_MM = 2
_MIN_EDGE_SLOPE = 0.2  # standard deviations a millimetre, at the inner edge
_MIN_CONTRAST = 0.3  # standard deviations, between the band's darkest part and the fat
_CHEST_WALL_MM = 12  # folds lie there
_WINDOW_MM = 60  # of the line: far longer than an areola, whose skin is always thick
_THICKNESS_PERCENTILE = 35  # within that window
_NORMAL_MM = 2.5
_MAX_THICKENING_MM = 2


def measure_skin_thickening_mm(breast: PreprocessedImage, line: np.ndarray) -> float:
    """Returns by how much a long stretch of skin is thicker than normal, up to 2 mm. Film does not show the skin."""
    if breast.acquisition is Acquisition.FILM or len(line) * STEP_MM < _WINDOW_MM:
        return 0
    points = smooth_along_line(line, _LINE_SMOOTHING_MM)
    outward = compute_normals(smooth_along_line(line, _DIRECTION_SMOOTHING_MM))
    intensities = sample_profiles(breast, points, outward, _DEPTHS_MM)
    intensities = ndimage.gaussian_filter(intensities, _PROFILE_SMOOTHING)
    thickness = _measure_band_thickness_mm(intensities)
    is_at_chest_wall = points[:, 0] < _CHEST_WALL_MM
    thickness[is_at_chest_wall] = 0
    window_size = round(_WINDOW_MM / STEP_MM)
    sustained = ndimage.percentile_filter(thickness, _THICKNESS_PERCENTILE, window_size, mode="constant")
    return float(np.clip(sustained.max() - _NORMAL_MM, 0, _MAX_THICKENING_MM))


def _measure_band_thickness_mm(intensities: np.ndarray) -> np.ndarray:
    """Returns each profile's depth from its steepest rise to its steepest fall, or 0 if no solid band lies between."""
    depths = _DEPTHS_MM[:, None]
    slopes = np.gradient(intensities, COARSE_MM, axis=0)
    shallow_slopes = slopes[_DEPTHS_MM < _MAX_SURFACE_DEPTH_MM]
    surface = _DEPTHS_MM[shallow_slopes.argmax(axis=0)]
    may_be_edge = (depths > surface + _EDGE_BLUR_MM) & (depths < surface + _MAX_THICKNESS_MM)
    falls = np.where(may_be_edge, -slopes, -np.inf)
    edge = _DEPTHS_MM[falls.argmax(axis=0)]

    in_band = (depths > surface + _SURFACE_BLUR_MM) & (depths < edge - _EDGE_BLUR_MM)
    in_fat = (depths > edge + _EDGE_BLUR_MM) & (depths < edge + _EDGE_BLUR_MM + _FAT_MM)
    band_minimum = intensities.min(axis=0, where=in_band, initial=np.inf)
    fat = (intensities * in_fat).sum(axis=0) / np.maximum(in_fat.sum(axis=0), 1)
    is_skin = (falls.max(axis=0) > _MIN_EDGE_SLOPE) & (band_minimum > fat + _MIN_CONTRAST)
    return np.where(is_skin, edge - surface, 0)
