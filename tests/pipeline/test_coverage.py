"""A study with an occluded cancer is incomplete, so no report states that all algorithms succeeded."""

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from cadnode.demo.phantom import MASS_MM
from cadnode.pipeline.study import read_files
from tests.support.images import (
    SPACING,
    WHITE,
    compute_coordinates_mm,
    make_ellipse_mask,
    make_mammogram,
    save,
    set_attributes,
    set_pixels,
)

MASS_X, MASS_Y = MASS_MM["CC"]
PIXELS = make_mammogram(mass=True).pixel_array
X, Y = compute_coordinates_mm(PIXELS)


def make_painted_image(is_occluded, intensity):
    return set_pixels(make_mammogram(), np.where(is_occluded, intensity, PIXELS).astype(np.uint16))


def make_shuttered_image(x_mm):
    return set_attributes(
        make_mammogram(mass=True),
        ShutterShape="RECTANGULAR",
        ShutterLeftVerticalEdge=1,
        ShutterRightVerticalEdge=round(x_mm / SPACING),
        ShutterUpperHorizontalEdge=1,
        ShutterLowerHorizontalEdge=len(PIXELS),
    )


OCCLUSIONS = {
    "device": lambda size, intensity: make_painted_image(
        make_ellipse_mask(PIXELS, MASS_X, MASS_Y, size, size), intensity
    ),
    "implant": lambda size, intensity: make_painted_image(
        make_ellipse_mask(PIXELS, 0, MASS_Y + 10, MASS_X + size, 60), intensity
    ),
    "stripe": lambda size, intensity: make_painted_image(abs(Y - MASS_Y) < size, intensity),
    "band": lambda size, intensity: make_painted_image(MASS_X - size / 2 < X, intensity),
    "gap": lambda size, _: make_painted_image(abs(Y - MASS_Y - size) < 3, 0),
    "shutter": lambda size, _: make_shuttered_image(MASS_X - size / 2),
}


@pytest.mark.slow
@pytest.mark.parametrize("occlusion", OCCLUSIONS)
@settings(max_examples=4, phases=[Phase.generate])
@given(size_mm=st.floats(12, 28), intensity=st.integers(3000, WHITE))
def test_occluded_tissue_makes_study_incomplete(reader, tmp_path_factory, occlusion, size_mm, intensity):
    source = OCCLUSIONS[occlusion](size_mm, intensity)
    assert not read_files(reader, save(tmp_path_factory.mktemp("covered"), source)).reading.is_complete


def test_coarse_pixels_leave_a_study_incomplete_and_fine_ones_do_not(read):
    assert read(make_mammogram()).reading.is_complete
    assert not read(make_mammogram(ImagerPixelSpacing=[0.25, 0.25])).reading.is_complete
