import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cadnode.reader.masses.contour import compute_edge_cost, find_shortest_closed_path


def test_the_edge_cost_has_the_published_values():
    assert compute_edge_cost(np.array([0, 155, 255])) == pytest.approx([30, 2.5343, 2], abs=1e-4)


def test_the_path_follows_a_ring_that_is_not_round_and_has_a_gap():
    rows, columns = np.indices((96, 96)) - 48
    angle, radius = np.arctan2(rows, columns), np.hypot(rows, columns)
    off_ring = np.abs(radius - (26 + 7 * np.sin(3 * angle)))
    path = find_shortest_closed_path(np.where((off_ring < 1) & (np.abs(angle - 0.5) > 0.08), 255.0, 0), (48, 48))
    assert off_ring[tuple(path.T)].max() < 1.5


def test_path_does_not_collapse_onto_small_inner_ring():
    radius = np.hypot(*(np.indices((96, 96)) - 48))
    gradient = np.where(np.abs(radius - 35) < 1, 255.0, 0) + np.where(np.abs(radius - 6) < 1, 150.0, 0)
    assert radius[tuple(find_shortest_closed_path(gradient, (48, 48)).T)].min() > 33


@given(st.integers(0, 2**32), st.integers(5, 26), st.integers(5, 26))
def test_any_path_is_a_loop_of_neighbours_round_the_centre(seed, row, column):
    path = find_shortest_closed_path(np.random.default_rng(seed).uniform(0, 255, (32, 32)), (row, column))
    assert (np.abs(path - np.roll(path, 1, axis=0)).max(axis=1) == 1).all()
    assert cv2.pointPolygonTest(path.astype(np.float32), (row, column), False) > 0
