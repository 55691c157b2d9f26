"""The overlays that `analyze` writes."""

from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from cadnode.findings.mammogram import Acquisition, Mammogram
from cadnode.results.images.overlay import build_background, draw_overlay, encode_png
from tests.support.images import make_small_mammogram
from tests.support.revisions import MARKED, NORMAL


def make_spot_mammogram(shape, spacing_mm, column, row):
    pixels = np.zeros(shape, np.uint16)
    pixels[row - 10 : row + 10, column - 10 : column + 10] = 65535
    return Mammogram(pixels, *spacing_mm, Acquisition.DIGITAL)


@pytest.mark.parametrize(
    ("shape", "spacing_mm"), [((4097, 3329), (0.07, 0.07)), ((2401, 2500), (0.2, 0.1)), ((500, 400), (0.4, 0.4))]
)
def test_background_scale_maps_stored_coordinates_to_the_same_tissue(shape, spacing_mm):
    position = np.array(shape[::-1]) - 30
    pixels, scale = build_background(make_spot_mammogram(shape, spacing_mm, *position))
    rows, columns = np.indices(pixels.shape) + 0.5
    centre = [np.average(columns, weights=pixels), np.average(rows, weights=pixels)]
    assert centre == pytest.approx(position * scale, abs=0.2)
    assert (max(pixels.shape), pixels.max()) == (1200, 255)


@pytest.mark.parametrize(("outcome", "mode"), [(MARKED, "RGB"), (NORMAL, "L")])
def test_encode_png_is_lossless(revision_factory, outcome, mode):
    revision = revision_factory((make_small_mammogram(), outcome))
    overlay = draw_overlay(
        build_background(make_spot_mammogram((200, 200), (1, 1), 20, 20)), revision.images[0], revision.shown
    )
    stored = Image.open(BytesIO(encode_png(overlay)))
    assert stored.mode == mode
    assert stored.convert("RGB").tobytes() == overlay.tobytes()
