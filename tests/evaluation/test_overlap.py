import numpy as np
import pytest

from cadnode.corpus.dataset import Label
from cadnode.evaluation.overlap import compute_polygon_dice, select_overlapping
from cadnode.evaluation.perturbations import map_mask_to_stored
from cadnode.reader.preprocessing.breast import MASK_MM
from cadnode.reader.preprocessing.geometry import Affine, compute_box_iou
from tests.support.findings import make_finding


@pytest.mark.parametrize(
    ("boxes", "matches"),
    [
        ([(11, 5)], True),  # 40% of either
        ([(12, 5)], False),
        ([(12, 5), (-2, 5)], True),  # united
        ([(5, 2)], True),  # small, but within
        ([(5, 1)], False),  # too small
        ([(5, 20)], False),  # too large
    ],
)
def test_select_overlapping_follows_published_rule(boxes, matches):
    label = Label(image_id="a", kind="distortion", x0=0, y0=0, x1=10, y1=10)
    marks = [make_finding(1, x, half=half) for x, half in boxes]
    assert bool(select_overlapping(label, marks)) == matches


def test_dice_and_iou_of_two_squares():
    square = np.array([[0, 0], [2, 0], [2, 2], [0, 2]])
    assert compute_polygon_dice(square, square + np.array([1, 0])) == pytest.approx(0.5, abs=0.005)
    assert compute_box_iou(np.array([0, 0, 2, 2]), np.array([1, 0, 3, 2])) == pytest.approx(1 / 3)


def test_map_mask_to_stored_applies_mirroring():
    mask = np.zeros((4, 6), bool)
    mask[:, :2] = True
    to_stored = Affine.from_scale(-2 / MASK_MM, 2 / MASK_MM, offset=(12, 0))
    assert np.flatnonzero(map_mask_to_stored(mask, to_stored, (8, 12))[4]).tolist() == [8, 9, 10, 11]
