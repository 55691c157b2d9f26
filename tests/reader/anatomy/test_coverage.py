import numpy as np
import pytest

from cadnode.findings.mammogram import Acquisition, Mammogram
from cadnode.reader.anatomy.coverage import describe_hidden_tissue
from cadnode.reader.preprocessing.breast import find_breast
from tests.support.images import SPACING, WHITE, make_ellipse_mask, make_mammogram, set_pixels

# Ovals: x, y, half width and half height, in mm.
IMPLANT_EDGE = (0, 115, 20, 50)
MID_BREAST_DEVICE = (60, 115, 24, 26)


def draw_ovals(*ovals):
    pixels = make_mammogram().pixel_array
    return np.where(np.any([make_ellipse_mask(pixels, *shape) for shape in ovals], axis=0), WHITE, pixels).astype(
        np.uint16
    )


@pytest.mark.parametrize(("shape", "is_complete"), [(IMPLANT_EDGE, True), (MID_BREAST_DEVICE, False)])
def test_implant_displaced_view_is_complete_only_if_hidden_region_is_at_chest_wall(read, shape, is_complete):
    reading = read(set_pixels(make_mammogram(SeriesDescription="L CC ID"), draw_ovals(shape))).reading
    [result] = reading.read
    assert (result.assessment.hidden_tissue is None) == is_complete
    assert reading.partly_searched == (() if is_complete else (result,))
    assert is_complete or reading.get_birads("L") not in (1, 2, 3)


@pytest.mark.parametrize(
    "ovals",
    [[IMPLANT_EDGE, (60, 150, 10, 10)], [(0, 115, 60, 60)], [(13, 115, 13, 20)]],
    ids=["port beside the implant edge", "implant that is not displaced", "device that touches the chest wall"],
)
def test_implant_displaced_view_reports_other_hidden_regions(ovals):
    mammogram = Mammogram(draw_ovals(*ovals), SPACING, SPACING, Acquisition.DIGITAL, is_implant_displaced=True)
    assert "were not searched" in describe_hidden_tissue(mammogram, find_breast(mammogram), None)
