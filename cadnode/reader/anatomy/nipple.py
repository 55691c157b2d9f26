"""Finds the nipple on the skin line.

A nipple in profile bulges out of the line, and one that is not shows as a bright patch under it. The ducts behind it
are bright too. Where all three features are weak, the estimate falls back on the front of the breast.
"""

import numpy as np

from cadnode.reader.anatomy.skin_line import STEP_MM, compute_normals, sample_profiles, smooth_along_line
from cadnode.reader.preprocessing.breast import COARSE_MM, PreprocessedImage
from cadnode.reader.preprocessing.masks import list_points_mm

_NIPPLE_MM = 2.5  # the widths of the Gaussians that keep a nipple, and that smooth it away
_AREOLA_MM = 10
_MIN_SKIN_LINE_MM = 40
_MAX_STRAIGHT_FRONT_MM = 50
# The value of each feature that adds 1 to a point's score, and the distance from the front that subtracts 1.
_BULGE_MM = 0.2
_SKIN_BRIGHTNESS = 0.15  # standard deviations
_DUCT_BRIGHTNESS = 0.2
_FROM_FRONT_MM = 17
# Upper limits per feature, so that a label or a fold far from the front cannot get the highest score.
_MAX_BULGE_SCORE = 11
_MAX_BRIGHTNESS_SCORE = 4


def find_nipple(breast: PreprocessedImage, line: np.ndarray, forward: np.ndarray) -> np.ndarray | None:
    """Returns the nipple's tip in the frame, or None if the image does not show the front of the breast."""
    if len(line) * STEP_MM < _MIN_SKIN_LINE_MM or _is_cropped(line):
        return None
    smooth = smooth_along_line(line, _AREOLA_MM)
    outward = compute_normals(smooth)
    bulge = ((smooth_along_line(line, _NIPPLE_MM) - smooth) * outward).sum(axis=1)
    under_skin = sample_profiles(breast, smooth, outward, np.arange(1, 7)).mean(axis=0)
    behind_skin = sample_profiles(breast, smooth, outward, np.arange(7, 20, 2)).mean(axis=0)
    scores = _saturate_score((bulge - smooth_along_line(bulge, _AREOLA_MM)) / _BULGE_MM, _MAX_BULGE_SCORE)
    scores += _saturate_score(_apply_band_pass(under_skin, _NIPPLE_MM) / _SKIN_BRIGHTNESS, _MAX_BRIGHTNESS_SCORE)
    scores += _saturate_score(_apply_band_pass(behind_skin, 2 * _NIPPLE_MM) / _DUCT_BRIGHTNESS, _MAX_BRIGHTNESS_SCORE)
    front = smooth[np.argmax(smooth @ forward)]
    scores -= (np.linalg.norm(smooth - front, axis=1) / _FROM_FRONT_MM) ** 1.6
    scores[smooth[:, 0] < _AREOLA_MM] = -np.inf  # where the skin meets the chest wall, it makes a corner
    best_index = int(np.argmax(scores))
    tip = smooth_along_line(line, _NIPPLE_MM)[best_index]
    is_at_end = min(best_index, len(line) - best_index) * STEP_MM < _AREOLA_MM
    is_obscured = (np.linalg.norm(list_points_mm(breast.obscured) - tip, axis=1) < 2 * _NIPPLE_MM).any()
    return None if is_at_end or is_obscured else tip


def _is_cropped(line: np.ndarray) -> bool:
    """Returns whether the front is a straight edge, as that of a detector or a shutter is and skin is not."""
    is_at_front = line[:, 0] > line[:, 0].max() - COARSE_MM / 2
    return bool(is_at_front.sum() * STEP_MM > _MAX_STRAIGHT_FRONT_MM)


def _saturate_score(feature: np.ndarray, max_score: float) -> np.ndarray:
    """Limits `feature` smoothly to `max_score`. Negative values give 0, since the neck of a long nipple is dark."""
    return np.maximum(max_score * np.tanh(feature / max_score), 0)


def _apply_band_pass(values: np.ndarray, width_mm: float) -> np.ndarray:
    return smooth_along_line(values, width_mm) - smooth_along_line(values, 4 * width_mm)
