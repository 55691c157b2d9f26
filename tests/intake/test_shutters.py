import numpy as np
import pytest

from cadnode.intake.header import Header
from cadnode.intake.shutters import apply_shutter, get_display_shutter
from dicom_sr_templates import build_dataset

RECTANGLE = {
    "ShutterLeftVerticalEdge": 2,
    "ShutterRightVerticalEdge": 5,
    "ShutterUpperHorizontalEdge": 1,
    "ShutterLowerHorizontalEdge": 2,
}
CIRCLE = {"CenterOfCircularShutter": [2, 4], "RadiusOfCircularShutter": 1}


def render_visible_pixels(spacing=(1, 1), **attributes):
    shutter = get_display_shutter(Header(None, build_dataset(**attributes)))
    rows = apply_shutter(np.ones((3, 5), np.uint16), shutter, spacing)
    return " ".join("".join(map(str, row)) for row in rows)


@pytest.mark.parametrize(
    ("shape", "attributes", "expected"),
    [
        ("RECTANGULAR", RECTANGLE, "01111 01111 00000"),
        ("CIRCULAR", CIRCLE, "00010 00111 00010"),
        ("CIRCULAR", CIRCLE | {"spacing": (2, 1)}, "00000 00111 00000"),
        ("POLYGONAL", {"VerticesOfThePolygonalShutter": [1, 1, 1, 3, 3, 1]}, "11100 11000 10000"),
        (["RECTANGULAR", "CIRCULAR"], RECTANGLE | CIRCLE, "00010 00111 00000"),
    ],
)
def test_a_shutter_hides_what_lies_outside_it(shape, attributes, expected):
    assert render_visible_pixels(ShutterShape=shape, **attributes) == expected


@pytest.mark.parametrize(
    ("shape", "attributes"),
    [
        (None, RECTANGLE),
        ("RECTANGULAR", dict.fromkeys(RECTANGLE, 0)),
        ("CIRCULAR", {"RadiusOfCircularShutter": 1}),
        ("POLYGONAL", {"VerticesOfThePolygonalShutter": [1, 1, 2, 2]}),
    ],
)
def test_incomplete_shutter_is_ignored(shape, attributes):
    assert render_visible_pixels(ShutterShape=shape, **attributes) == "11111 11111 11111"
