import numpy as np
import pytest
from scipy import ndimage

from cadnode.findings.mammogram import Acquisition, Mammogram
from cadnode.reader.anatomy.skin_line import trace_skin_line
from cadnode.reader.anatomy.skin_thickness import measure_skin_thickening_mm
from cadnode.reader.preprocessing.breast import find_breast
from tests.support.images import SPACING, compute_coordinates_mm, make_mammogram

PIXELS = make_mammogram().pixel_array


def make_mammogram_with_skin(outer_mm, inner_mm, length_mm=500, acquisition=Acquisition.DIGITAL):
    """The phantom with a bright band under the front of its edge."""
    _, y = compute_coordinates_mm(PIXELS)
    depth_mm = ndimage.distance_transform_edt(PIXELS > 0) * SPACING
    in_band = (depth_mm > outer_mm) & (depth_mm <= inner_mm) & (np.abs(y - 115) < length_mm / 2)
    pixels = np.where(in_band, np.percentile(PIXELS[PIXELS > 0], 80), PIXELS)
    return Mammogram(pixels.astype(np.uint16), SPACING, SPACING, acquisition)


def measure_thickening_mm(mammogram):
    breast = find_breast(mammogram)
    return measure_skin_thickening_mm(breast, trace_skin_line(breast, breast.silhouette))


@pytest.mark.parametrize(("skin_mm", "expected_mm"), [(0, 0), (1.5, 0), (3.6, 1.1), (8, 2)])
def test_thickening_is_excess_over_normal_skin_up_to_limit(skin_mm, expected_mm):
    assert measure_thickening_mm(make_mammogram_with_skin(0, skin_mm)) == pytest.approx(
        expected_mm, abs=0.4 if skin_mm == 3.6 else 0
    )


def test_an_areola_is_no_thickening():
    assert measure_thickening_mm(make_mammogram_with_skin(0, 5, length_mm=30)) == 0


def test_a_band_with_fat_between_it_and_the_edge_is_no_skin():
    assert measure_thickening_mm(make_mammogram_with_skin(10, 12, length_mm=100)) == 0


def test_film_is_not_measured():
    assert measure_thickening_mm(make_mammogram_with_skin(0, 5, acquisition=Acquisition.FILM)) == 0


def test_thick_skin_raises_the_suspicion_of_a_soft_tissue_finding(reader):
    findings = [
        finding for finding in reader.assess(make_mammogram_with_skin(0, 5)).findings if finding.kind.is_soft_tissue
    ]
    assert {finding.features["skin_thickening"] for finding in findings} == {2}
    assert reader.bundle.description.scorers.suspicion["mass"]["digital"].weights["skin_thickening"] > 0
