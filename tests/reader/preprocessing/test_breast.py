import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cadnode.errors import UnsupportedImageError
from cadnode.findings.mammogram import Acquisition, Mammogram
from cadnode.reader.preprocessing.breast import FINE_MM, find_breast
from cadnode.reader.preprocessing.geometry import Affine, resample
from cadnode.reader.preprocessing.parameters import Preprocessing
from cadnode.reader.preprocessing.resampling import resize_by_area
from tests.support.images import SPACING, make_mammogram

PIXELS = make_mammogram().pixel_array
NOISE = np.random.default_rng(0).integers(0, 200, PIXELS.shape)


def preprocess_pixels(pixels, row_spacing=SPACING, column_spacing=SPACING):
    return find_breast(Mammogram(pixels.astype(np.uint16), row_spacing, column_spacing, Acquisition.DIGITAL))


@settings(max_examples=15)
@given(st.integers(40, 300), st.integers(300, 600), st.booleans(), st.floats(0.2, 0.3), st.floats(0.2, 0.3))
def test_a_spot_in_the_frame_maps_back_to_its_stored_pixels(column, row, mirrored, row_spacing, column_spacing):
    pixels = PIXELS.copy()
    pixels[row - 2 : row + 2, column - 2 : column + 2] = 8000
    breast = preprocess_pixels(pixels[:, ::-1] if mirrored else pixels, row_spacing, column_spacing)
    spot = np.argwhere(breast.fine > 7.9).mean(axis=0)[::-1] + 0.5
    stored_column = pixels.shape[1] - column if mirrored else column
    assert breast.to_stored(spot * FINE_MM) == pytest.approx((stored_column, row), abs=0.6)
    assert spot[0] * FINE_MM == pytest.approx(column * column_spacing, abs=0.5)  # the chest wall is on the left


@given(st.floats(0, 6.3), st.floats(0.1, 0.4))
def test_resample_matches_window_coordinates(angle, pixel_mm):
    x_in_mm = np.tile((np.arange(200, dtype=np.float32) + 0.5) * 0.2, (200, 1))
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    window = Affine.from_window(np.array([20.0, 20.0]), 32, rotation * pixel_mm)
    assert resample(x_in_mm, 0.2, window, 32, 0)[3, 7] == pytest.approx(window(np.array([7.5, 3.5]))[0], abs=0.01)


@given(st.integers(1, 300), st.integers(1, 200))
def test_resizing_takes_the_mean_over_each_new_pixel_as_opencv_does(height, width):
    pixels = np.random.default_rng(0).integers(0, 2**16, (301, 203), np.uint16)
    expected = cv2.resize(pixels.astype(np.float32), (width, height), interpolation=cv2.INTER_AREA)
    # OpenCV leaves out an overlap of less than a thousandth of a pixel, which is 66 levels at most.
    assert np.abs(resize_by_area(pixels, (width, height)) - expected).max() < 66


def test_a_label_beside_the_breast_changes_nothing():
    labelled = PIXELS.copy()
    labelled[40:100, 560:680] = 4095
    np.testing.assert_allclose(preprocess_pixels(labelled).fine, preprocess_pixels(PIXELS).fine, rtol=0, atol=0.05)


@pytest.mark.parametrize(
    "pixels",
    [
        0 * PIXELS,
        0 * PIXELS + 4095,
        20 * NOISE,
        4095 - PIXELS,
        3000 * (PIXELS > 0),
        3000 * (PIXELS > 0) + NOISE,
        4 * np.indices(PIXELS.shape)[1],
        PIXELS[400:500, :100],
    ],
    ids=["black", "white", "noise", "inverted", "saturated", "slab", "ramp", "scrap"],
)
def test_image_without_breast_is_rejected(pixels):
    with pytest.raises(UnsupportedImageError, match="No breast"):
        preprocess_pixels(pixels)


def test_find_breast_applies_the_preprocessing_parameters():
    mammogram = Mammogram(make_mammogram(mass=True).pixel_array, SPACING, SPACING, Acquisition.DIGITAL)
    default = find_breast(mammogram)
    changed = find_breast(mammogram, Preprocessing(spacing_mm=0.5, margin_mm=0, min_z_score=-1, max_z_score=1))
    assert default.image is default.fine and default.fine.max() > 1
    assert (changed.fine.min(), changed.fine.max()) == (-1, 1)
    assert changed.mask.sum() < default.mask.sum()
    assert changed.image.shape == pytest.approx(np.array(changed.fine.shape) * FINE_MM / 0.5, abs=0.5)
