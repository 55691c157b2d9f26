"""Computes a finding's location in the breast, in radiological terms."""

import math

import numpy as np
from scipy import ndimage

from cadnode.findings.lesions import Location, Point
from cadnode.findings.mammogram import Mammogram
from cadnode.reader.anatomy.segmentation import Anatomy
from cadnode.reader.preprocessing.geometry import Affine
from cadnode.reader.preprocessing.masks import MASK_MM, compute_area_mm2

_CENTRAL_MM = 10
_DEPTHS = ("anterior", "middle", "posterior")
CRANIOCAUDAL_VIEWS = ("CC", "FB", "XCC", "XCCL", "XCCM")
LATERAL_VIEWS = ("MLO", "ML", "LM", "LMO")
_OPPOSITE = str.maketrans("APLRHF", "PARLFH")
_OBLIQUITY = math.radians(45)  # of an ordinary MLO view
_MAX_UPWARD_TILT = 0.15  # the sine of the angle of Anatomy.forward
_MIN_MUSCLE_MM2 = 300
# Fractions of the breast's length along the chest wall.
_MIN_MUSCLE_OFFSET = 0.15  # from the breast's centroid to the muscle's
_MAX_MUSCLE_GAP = 0.15  # from the breast's upper end to the muscle
_MIN_NIPPLE_OFFSET = 0.5  # from the breast's upper end to the nipple


def compute_lesion_location(
    centre: np.ndarray, anatomy: Anatomy, to_stored: Affine, mammogram: Mammogram
) -> Location | None:
    """Returns the location of `centre`, a point in the frame. Returns None if the nipple may be outside the image."""
    if anatomy.nipple is None or mammogram.is_partial_view:
        return None
    offset = centre - anatomy.nipple
    forward_x, forward_y = anatomy.forward
    behind = -float(offset @ anatomy.forward)
    below = float(offset @ (-forward_y, forward_x))
    sign = _get_aside_sign(anatomy, to_stored, mammogram)
    aside = round(sign * below, 1) if sign else None
    depth_index = int(np.clip(3 * behind / _measure_depth_mm(anatomy.nipple, anatomy), 0, 2))
    return Location(
        nipple_distance_mm=round(float(np.linalg.norm(offset)), 1),
        behind_nipple_mm=round(behind, 1),
        aside_mm=aside,
        depth=_DEPTHS[depth_index],
        region=None if aside is None else _get_half(aside, mammogram.view),
    )


def compute_quadrant(cc_location: Location, mlo_location: Location) -> str | None:
    """Returns the quadrant of a lesion that both standard views show.

    An MLO view measures along an oblique line, so the CC view's component is subtracted.
    """
    if cc_location.aside_mm is None or mlo_location.aside_mm is None:
        return None
    outward = cc_location.aside_mm
    upward = (mlo_location.aside_mm - outward * math.sin(_OBLIQUITY)) / math.cos(_OBLIQUITY)
    if math.hypot(outward, upward) < _CENTRAL_MM:
        return "central"
    level = "upper" if upward > 0 else "lower"
    side = "outer" if outward > 0 else "inner"
    return f"{level} {side} quadrant"


def compute_hanging_axes(anatomy: Anatomy | None, to_stored: Affine, mammogram: Mammogram) -> tuple[Point, Point]:
    """Returns the stored image's directions towards the nipple, and down the view as it is hung.

    A view hangs with its outer or upper side at the top, and as it was stored where that is unknown.
    """
    forward, frame_y_axis = np.sign(to_stored.linear).T
    muscle_sign = _get_muscle_sign(anatomy) if anatomy and mammogram.view in LATERAL_VIEWS else 0
    sign = muscle_sign or (_get_header_sign(to_stored, mammogram) if anatomy else 0)
    hanging_y_axis = -sign * frame_y_axis if sign else np.abs(frame_y_axis)
    return (float(forward[0]), float(forward[1])), (float(hanging_y_axis[0]), float(hanging_y_axis[1]))


def _measure_depth_mm(nipple: np.ndarray, anatomy: Anatomy) -> float:
    """Returns the distance from the nipple straight back to the muscle, or else to the image's edge."""
    to_edge = max(MASK_MM, nipple[0] / anatomy.forward[0])
    steps = np.arange(0, to_edge, MASK_MM)
    path = (nipple - steps[:, None] * anatomy.forward) / MASK_MM - 0.5
    is_on_muscle = ndimage.map_coordinates(anatomy.muscle, path.T[::-1], order=0)
    to_muscle = steps[is_on_muscle].min(initial=to_edge)
    return max(MASK_MM, float(to_muscle))


def _get_half(aside_mm: float, view: str | None) -> str:
    if abs(aside_mm) < _CENTRAL_MM:
        return "central"
    if view in CRANIOCAUDAL_VIEWS:
        return "outer" if aside_mm > 0 else "inner"
    return "upper" if aside_mm > 0 else "lower"


def _get_aside_sign(anatomy: Anatomy, to_stored: Affine, mammogram: Mammogram) -> int:
    """Returns 1 if the frame's last row is the outer or upper side, and -1 if its first is.

    Returns 0 if neither Patient Orientation nor the pectoral muscle says, or if they disagree.
    """
    header_sign = _get_header_sign(to_stored, mammogram)
    if mammogram.view not in LATERAL_VIEWS:
        return header_sign
    muscle_sign = _get_muscle_sign(anatomy)
    if header_sign * muscle_sign < 0:
        return 0
    sign = header_sign or muscle_sign
    # A muscle that is segmented at the lower end tilts `forward` upwards, and aside_mm is measured from that line.
    return 0 if sign * anatomy.forward[1] > _MAX_UPWARD_TILT else sign


def _get_header_sign(to_stored: Affine, mammogram: Mammogram) -> int:
    """Returns the sign of `_get_aside_sign` according to Patient Orientation alone."""
    downward = _get_downward_directions(to_stored, mammogram.orientation)
    if mammogram.view in CRANIOCAUDAL_VIEWS and mammogram.laterality and downward[:1] in ("L", "R"):
        return 1 if downward[0] == mammogram.laterality else -1
    if mammogram.view in LATERAL_VIEWS:
        return ("H" in downward) - ("F" in downward)
    return 0


def _get_muscle_sign(anatomy: Anatomy) -> int:
    """Returns the sign of `_get_aside_sign` according to the pectoral muscle alone, which lies towards the head.

    Returns 0 unless the muscle is large, and fills the end of the chest wall that is farther from the nipple. A
    fragment halfway along the chest wall, or the abdominal wall, may also be segmented as muscle.
    """
    if compute_area_mm2(anatomy.muscle) < _MIN_MUSCLE_MM2:
        return 0
    breast_rows = np.flatnonzero((anatomy.breast | anatomy.muscle).any(axis=1))
    muscle_rows = np.nonzero(anatomy.muscle)[0]
    offset = muscle_rows.mean() - np.nonzero(anatomy.breast)[0].mean()
    sign = 1 if offset > 0 else -1
    length = np.ptp(breast_rows)
    upper_end = (sign * breast_rows).max()
    if abs(offset) < _MIN_MUSCLE_OFFSET * length or upper_end - (sign * muscle_rows).max() > _MAX_MUSCLE_GAP * length:
        return 0
    if anatomy.nipple is not None and upper_end - sign * anatomy.nipple[1] / MASK_MM < _MIN_NIPPLE_OFFSET * length:
        return 0
    return sign


def _get_downward_directions(to_stored: Affine, orientation: tuple[str, ...]) -> str:
    """Returns the patient's directions down the frame, or none if the header and the pixels disagree on the nipple."""
    if len(orientation) != 2:
        return ""
    forward, downward = (_get_directions_along(axis, orientation) for axis in to_stored.linear.T)
    return downward if forward.startswith("A") else ""


def _get_directions_along(axis: np.ndarray, orientation: tuple[str, ...]) -> str:
    letters = orientation[int(np.abs(axis).argmax())]
    return letters.translate(_OPPOSITE) if axis.sum() < 0 else letters
