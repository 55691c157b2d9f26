import numpy as np
import pytest

from cadnode.findings.mammogram import Acquisition, Mammogram
from cadnode.reader.anatomy.nipple import find_nipple
from cadnode.reader.anatomy.skin_line import trace_skin_line
from cadnode.reader.preprocessing.breast import find_breast
from tests.support.images import SPACING, compute_coordinates_mm, make_ellipse_mask, make_mammogram

PIXELS = make_mammogram().pixel_array


def get_skin_point(degrees, depth_mm=0):
    """A point of the phantom's outline, which is half an ellipse."""
    angle = np.radians(degrees)
    return (112 - depth_mm) * np.cos(angle), 115 + (88 - depth_mm) * np.sin(angle)


def find_nipple_mm(pixels):
    breast = find_breast(Mammogram(pixels.astype(np.uint16), SPACING, SPACING, Acquisition.DIGITAL))
    nipple = find_nipple(breast, trace_skin_line(breast, breast.silhouette), np.array([1.0, 0.0]))
    return None if nipple is None else breast.to_stored(nipple) * SPACING


@pytest.mark.parametrize("degrees", [-25, -12, 0, 18, 25])
def test_a_nipple_in_profile_is_found_away_from_the_front(degrees):
    nipple = make_ellipse_mask(PIXELS, *get_skin_point(degrees), 5, 5)
    actual = find_nipple_mm(np.where(nipple, np.maximum(PIXELS, 1300), PIXELS))
    assert np.linalg.norm(actual - get_skin_point(degrees, -4)) < 3


def test_a_nipple_out_of_profile_is_found_by_its_brightness():
    actual = find_nipple_mm(PIXELS + 600 * make_ellipse_mask(PIXELS, *get_skin_point(11, 5), 5, 5))
    assert np.linalg.norm(actual - get_skin_point(11)) < 4


def test_find_nipple_falls_back_to_anterior_point():
    assert np.linalg.norm(find_nipple_mm(PIXELS) - get_skin_point(0)) < 5


def test_find_nipple_returns_none_when_anterior_edge_is_cropped():
    x, _ = compute_coordinates_mm(PIXELS)
    assert find_nipple_mm(PIXELS[:, x[0] < 90]) is None
    assert find_nipple_mm(np.where(x < 90, PIXELS, 0)) is None
