"""Objects that are not tissue do not change the preprocessed image, and tissue that they hide is reported."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from cadnode.errors import UnsupportedImageError
from cadnode.findings.mammogram import Acquisition, Mammogram
from cadnode.reader.anatomy.coverage import describe_hidden_tissue
from cadnode.reader.preprocessing.breast import FINE_MM, find_breast
from cadnode.reader.preprocessing.masks import MASK_MM, compute_area_mm2
from tests.support.images import SPACING, WHITE, compute_coordinates_mm, make_ellipse_mask, make_mammogram
from tests.support.peers import get_test_data_path

PIXELS = make_mammogram(mass=True).pixel_array  # the breast reaches 112 mm from the left, and from 27 to 203 mm down
X, Y = compute_coordinates_mm(PIXELS)
NOISE = np.random.default_rng(0).normal(0, 20, PIXELS.shape)


def make_loaded_mammogram(pixels, **fields):
    return Mammogram(np.clip(pixels, 0, WHITE).astype(np.uint16), SPACING, SPACING, Acquisition.DIGITAL, **fields)


def get_hidden_reason(pixels, **fields):
    source = make_loaded_mammogram(pixels, **fields)
    return describe_hidden_tissue(source, find_breast(source), None)


def is_searched(breast, x_mm, y_mm):
    column, row = breast.to_stored.invert()(np.array([x_mm, y_mm]) / SPACING) / MASK_MM
    rows, columns = breast.mask.shape
    return 0 <= row < rows and 0 <= column < columns and breast.mask[int(row), int(column)]


BASELINE = find_breast(make_loaded_mammogram(PIXELS))


def assert_same_breast(pixels):
    breast = find_breast(make_loaded_mammogram(pixels))
    assert breast.to_stored.offset == pytest.approx(BASELINE.to_stored.offset)
    assert np.abs(breast.fine - BASELINE.fine).mean() < 0.01
    assert get_hidden_reason(pixels) is None


@settings(max_examples=15)
@given(st.floats(0, 18), st.floats(0, 18), st.floats(0, 58), st.integers(1800, WHITE), st.booleans())
def test_bands_of_any_width_and_intensity_change_nothing(top, bottom, front, intensity, is_grainy):
    is_band = (top > Y) | (230 - bottom < Y) | (180 - front < X)
    assert_same_breast(np.where(is_band, intensity + NOISE if is_grainy else intensity, PIXELS))


@pytest.mark.parametrize(
    "is_white",
    [(X > 120) & (X % 12 < 6), np.hypot(X, Y - 115) > 135, X + 0.5 * Y > 195, (X > 130) & (abs(Y - 50) < 20)],
    ids=["stripes", "round collimator", "slanted band", "block"],
)
def test_bright_shapes_in_background_change_nothing(is_white):
    assert_same_breast(np.where(is_white, WHITE, PIXELS))


@pytest.mark.parametrize("turns", range(4))
def test_border_on_every_side_is_cropped_at_any_rotation(turns):
    marked = np.where(np.hypot(X - 30, Y - 150) < 0.5, WHITE, PIXELS)
    framed = np.rot90(np.pad(marked, round(12 / SPACING), constant_values=WHITE), turns)
    breast = find_breast(make_loaded_mammogram(framed))
    assert compute_area_mm2(breast.silhouette) == pytest.approx(compute_area_mm2(BASELINE.silhouette), rel=0.02)
    spot = np.argwhere(breast.fine > 7.9).mean(axis=0)[::-1] + 0.5
    column, row = breast.to_stored(spot * FINE_MM).astype(int)
    assert framed[row, column] == WHITE
    assert spot[0] * FINE_MM == pytest.approx(30, abs=1)


@pytest.mark.parametrize(
    ("is_white", "reason"),
    [(abs(Y - 150) < 3, "stripe"), (abs(X - 80) < 2, "stripe"), (X > 85, "band"), (Y < 70, "band")],
)
def test_stripe_or_band_over_tissue_is_reported(is_white, reason):
    assert reason in get_hidden_reason(np.where(is_white, WHITE, PIXELS))


@pytest.mark.parametrize("is_lost", [Y > 100, Y < 120, X > 50], ids=["below", "above", "in front"])
def test_tissue_truncated_at_wide_blank_is_reported_unless_partial_view(is_lost):
    pixels = np.where(is_lost, 0, PIXELS)
    assert "blank" in get_hidden_reason(pixels)
    assert get_hidden_reason(pixels, is_partial_view=True) is None


def test_a_blank_behind_the_chest_wall_hides_nothing():
    assert get_hidden_reason(np.pad(PIXELS, round(60 / SPACING))) is None


def test_a_frame_with_a_soft_edge_is_cut_off():
    frame = cv2.GaussianBlur(np.where((Y < 12) | (Y > 218) | (X > 168), float(WHITE), 0), (0, 0), 2 / SPACING)
    assert_same_breast(np.maximum(PIXELS, frame))


def test_a_shutter_hides_tissue_only_where_there_is_some():
    banded = np.where(X > 125, WHITE, PIXELS)
    assert get_hidden_reason(np.where(X > 125, 0, banded), unshuttered=banded) is None
    assert "shutter" in get_hidden_reason(np.where(X > 80, 0, banded), unshuttered=banded)


@pytest.mark.parametrize(
    ("shape", "intensity"),
    [((18, 160, 20, 24), WHITE), ((60, 150, 10, 10), WHITE), ((40, 150, 20, 24), 3700 + 300 * np.sign(np.sin(X)))],
    ids=["pacemaker", "port", "with inner structure"],
)
def test_device_is_inpainted_without_changing_other_intensities(shape, intensity):
    pixels = np.where(make_ellipse_mask(PIXELS, *shape), intensity, PIXELS)
    breast = find_breast(make_loaded_mammogram(pixels))
    assert not is_searched(breast, *shape[:2])
    assert breast.fine.max() < BASELINE.fine.max() + 0.3
    assert np.median(np.abs(breast.fine - BASELINE.fine)) < 0.15
    assert "device" in get_hidden_reason(pixels)


def test_a_white_mass_that_fades_into_tissue_is_no_device():
    mass = cv2.GaussianBlur(make_ellipse_mask(PIXELS, 50, 150, 18, 20).astype(np.float32), (0, 0), 2.5 / SPACING)
    pixels = PIXELS + 3000 * mass
    assert is_searched(find_breast(make_loaded_mammogram(pixels)), 50, 150)
    assert get_hidden_reason(pixels) is None


def test_a_circumscribed_mass_is_no_device_however_sharp_its_edge():
    pixels = np.asarray(Image.open(get_test_data_path("data/inbreast/inbreast_22678787.jpg")))
    source = Mammogram(pixels, 0.11375, 0.11375, Acquisition.DIGITAL)
    assert not find_breast(source).obscured.any()


@settings(max_examples=10)
@given(st.floats(28, 80), st.floats(38, 70), st.integers(2600, WHITE))
def test_an_implant_of_any_size_and_intensity_is_refused(depth, half_height, intensity):
    with pytest.raises(UnsupportedImageError, match="implant"):
        find_breast(
            make_loaded_mammogram(
                np.where(make_ellipse_mask(PIXELS, 0, 115, depth, half_height), intensity + NOISE, PIXELS)
            )
        )


def test_displaced_implant_edge_is_not_hidden_tissue():
    assert (
        get_hidden_reason(np.where(make_ellipse_mask(PIXELS, 0, 115, 20, 50), 3900, PIXELS), is_implant_displaced=True)
        is None
    )


@pytest.mark.parametrize("gap_at_mm", [70, 115, 165])
def test_two_breasts_are_refused(gap_at_mm):
    with pytest.raises(UnsupportedImageError, match="two separate regions"):
        find_breast(make_loaded_mammogram(np.where(abs(Y - gap_at_mm) < 4, 0, PIXELS)))


def test_a_small_island_of_tissue_is_searched():
    fold = np.where(make_ellipse_mask(PIXELS, 0, 230, 30, 18), np.roll(PIXELS, round(90 / SPACING), axis=0), PIXELS)
    assert is_searched(find_breast(make_loaded_mammogram(fold)), 8, 224)


def test_declared_partial_view_is_searched_to_its_edges():
    tile = PIXELS[(Y[:, 0] > 40) & (Y[:, 0] < 190)][:, X[0] < 45]
    assert find_breast(make_loaded_mammogram(tile, is_partial_view=True)).mask.mean() > 0.99
    assert get_hidden_reason(tile, is_partial_view=True) is None


@pytest.mark.parametrize("side_mm", [40, 60, 80])
def test_a_square_from_inside_a_breast_is_refused(side_mm):
    side = round(side_mm / SPACING)
    with pytest.raises(UnsupportedImageError, match="No breast"):
        find_breast(make_loaded_mammogram(PIXELS[round(75 / SPACING) :][:side, :side]))


def test_a_textured_disc_away_from_any_chest_wall_is_refused():
    texture = np.tile(PIXELS[400:700, :300], (4, 3))[: len(PIXELS)]
    with pytest.raises(UnsupportedImageError, match="unlike those of a mammogram"):
        find_breast(make_loaded_mammogram(np.where(make_ellipse_mask(PIXELS, 90, 115, 85, 85), texture, 0)))
