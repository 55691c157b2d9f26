"""Labels on the overlays and the summary image."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from skimage.measure import points_in_poly

from cadnode.findings.readings import ImageReading, Status
from cadnode.results.images.drawing import draw_marks
from cadnode.results.images.label_placement import LabelPlacer
from cadnode.results.marks import Mark
from tests.support.findings import make_finding

HEIGHT = 20
WIDTH = 120


def make_square(x, y, half):
    return np.array([(x - half, y - half), (x + half, y - half), (x + half, y + half), (x - half, y + half)], float)


def make_breast():
    rows, columns = np.mgrid[:500, :400]
    return np.where(np.hypot(columns / 260, (rows - 250) / 220) < 1, 120, 0).astype(np.uint8)


@given(st.lists(st.builds(make_square, st.integers(0, 250), st.integers(0, 499), st.integers(3, 30)), max_size=4))
def test_labels_are_on_the_background_and_overlap_no_mark_or_label(outlines):
    pixels = make_breast()
    placer = LabelPlacer(pixels, outlines, HEIGHT)
    occupied = pixels > 0
    for outline in outlines:
        (left, top), (right, bottom) = outline[[0, 2]].clip(0).astype(int)
        occupied[top:bottom, left:right] = True
    for outline in outlines:
        left, top = placer.position_label(outline, WIDTH)
        label = occupied[top + 1 : top + HEIGHT, left + 1 : left + WIDTH]
        assert label.shape == (HEIGHT - 1, WIDTH - 1)
        assert not label.any()
        label[:] = True


def test_leader_line_avoids_other_marks():
    mass = make_square(180, 250, 10)
    cluster = make_square(230, 250, 14)  # between the mass and the nearest background
    corner = LabelPlacer(make_breast(), [mass, cluster], HEIGHT).position_label(mass, WIDTH)
    centre = mass.mean(axis=0)
    line = np.linspace(centre, centre.clip(corner, np.add(corner, (WIDTH, HEIGHT))), 100)
    assert not points_in_poly(line, cluster).any()


def draw_outline(outline):
    canvas = Image.new("RGB", (400, 500), (120, 120, 120))
    image = ImageReading("1.2", Status.SKIPPED, "It is made up.")
    draw_marks(canvas, [(Mark(image, make_finding(0.9), 1, "1.3", "1.3"), outline)], 17)
    return np.asarray(canvas)


def test_label_avoids_the_mark_and_its_margin_when_there_is_no_background():
    canvas = draw_outline(make_square(200, 30, 28))
    is_halo = (canvas == 0).all(axis=-1)
    assert is_halo.any()
    assert not is_halo[:84, 146:254].any()


def test_mark_that_fills_the_image_gets_no_label():
    assert (draw_outline(make_square(200, 250, 300)) == 120).all()
