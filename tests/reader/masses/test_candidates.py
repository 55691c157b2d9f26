import numpy as np
import pytest

from cadnode.reader.masses.candidates import extract_candidates
from cadnode.reader.model.architecture import Attribute

SIDE = 40


def make_map(peaks):
    logits = np.full((SIDE, SIDE), -9.0)
    for cell, logit in peaks.items():
        logits[cell] = logit
    return logits


def extract(lesion_peaks, cancer_peaks=None, spacing_mm=0.4):
    zeros = np.zeros((SIDE, SIDE))
    maps = [make_map(lesion_peaks), make_map({}), np.stack([zeros] * len(Attribute)), np.stack([zeros] * 2), zeros]
    if cancer_peaks is not None:
        maps.append(make_map(cancer_peaks))
    return extract_candidates(maps, np.ones((4 * SIDE, 4 * SIDE), bool), spacing_mm)


@pytest.mark.parametrize("spacing_mm", [0.3, 0.4])
def test_candidate_centre_is_in_millimetres(spacing_mm):
    [candidate] = extract({(10, 20): 2}, spacing_mm=spacing_mm)
    assert candidate.centre == pytest.approx(np.array([20.5, 10.5]) * 8 * spacing_mm)
    assert candidate.cancer is None


def test_candidate_pools_only_its_own_part_of_cancer_map():
    first, second = extract({(10, 10): 2, (30, 30): 1}, {(30, 31): 3})
    assert first.cancer < -7 and second.cancer == pytest.approx(3, abs=0.01)


def test_cancer_peak_is_candidate_even_when_other_maps_fill_their_quota():
    lesion_peaks = {(row, column): 2 for row in (2, 8, 14) for column in range(2, SIDE, 6)}
    candidates = extract(lesion_peaks, {(30, 30): 1})
    assert [candidate.is_possible_cancer for candidate in candidates] == [False] * 8 + [True]
