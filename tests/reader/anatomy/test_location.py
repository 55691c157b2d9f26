import numpy as np
import pytest

from cadnode.findings.mammogram import Acquisition, Mammogram
from cadnode.reader.anatomy.location import compute_lesion_location
from cadnode.reader.anatomy.segmentation import Anatomy
from cadnode.reader.preprocessing.geometry import Affine
from cadnode.reader.preprocessing.masks import MASK_MM
from tests.support.images import make_mammogram, set_pixels


def test_a_paired_mass_has_its_depth_quadrant_and_distance_from_the_nipple(read):
    in_cc, in_mlo = (
        result.shown[0] for result in read(make_mammogram(mass=True), make_mammogram("L", "MLO", True)).reading.images
    )
    assert in_cc.pair == in_mlo.pair == 1
    assert in_cc.location.nipple_distance_mm == pytest.approx(64.3, abs=4)  # the phantom's tip is at (112, 115)
    assert in_cc.location.depth == "middle"
    assert in_cc.location.region == in_mlo.location.region
    assert in_cc.location.region.endswith("outer quadrant")


@pytest.mark.parametrize(
    ("orientation", "is_flipped", "region"),
    [(["A", "R"], False, "outer"), (["A", "L"], True, "outer"), (["A", "L"], False, "inner"), (None, False, None)],
)
def test_cc_region_requires_patient_orientation(read, orientation, is_flipped, region):
    source = make_mammogram(mass=True, PatientOrientation=orientation)
    [mass] = read(set_pixels(source, source.pixel_array[:: -1 if is_flipped else 1])).reading.images[0].shown
    assert (mass.location.region, mass.pair) == (region, None)


def test_the_two_breasts_are_never_paired(read):
    reading = read(make_mammogram(mass=True), make_mammogram("L", "MLO", True, ImageLaterality="R")).reading
    assert [result.shown[0].pair for result in reading.images] == [None, None]


def test_a_partial_view_gives_no_location_and_no_pair(read):
    in_cc, in_mlo = read(make_mammogram(mass=True, PartialView="YES"), make_mammogram("L", "MLO", True)).reading.images
    assert (in_cc.shown[0].location, in_cc.shown[0].pair) == (None, None)
    assert in_mlo.shown[0].location.nipple_distance_mm > 0


def locate_upper_lesion(muscle_span_mm, orientation, is_flipped, forward=(1, 0)):
    """Returns the region of a point 50 mm above the nipple of a 200 mm MLO view. `orientation` is the upright one."""
    y, x = (np.indices((250, 125)) + 0.5) * MASK_MM
    muscle = (x < 20) & (muscle_span_mm[0] < y) & (y < muscle_span_mm[1])
    nipple, center, forward = np.array([100.0, 130]), np.array([70.0, 80]), np.array(forward, float)
    to_stored = Affine.from_scale(1, 1)
    if is_flipped:  # the frame is upside down, and to_stored maps it back
        to_stored = Affine.from_scale(1, -1, (0, 200))
        muscle, nipple, center, forward = muscle[::-1], to_stored(nipple), to_stored(center), forward * (1, -1)
    anatomy = Anatomy(np.ones_like(muscle), muscle, {}, forward, nipple, 0)
    mammogram = Mammogram(muscle, 1, 1, Acquisition.DIGITAL, "L", "MLO", orientation)
    return compute_lesion_location(center, anatomy, to_stored, mammogram).region


@pytest.mark.parametrize("is_flipped", [False, True])
@pytest.mark.parametrize(
    ("muscle_span_mm", "region_without_header"),
    [((0, 90), "upper"), ((0, 0), None), ((0, 10), None), ((80, 150), None), ((160, 200), None)],
    ids=["pectoral muscle", "no muscle", "small muscle", "fragment at mid-height", "abdominal wall"],
)
def test_weak_muscle_evidence_needs_patient_orientation(muscle_span_mm, region_without_header, is_flipped):
    assert locate_upper_lesion(muscle_span_mm, (), is_flipped) == region_without_header
    assert locate_upper_lesion(muscle_span_mm, ("A", "FR"), is_flipped) == "upper"


@pytest.mark.parametrize("is_flipped", [False, True])
def test_region_is_none_when_muscle_and_patient_orientation_disagree(is_flipped):
    assert locate_upper_lesion((0, 90), ("A", "HL"), is_flipped) is None
    assert locate_upper_lesion((160, 200), ("A", "FR"), is_flipped, forward=(0.87, -0.5)) is None
