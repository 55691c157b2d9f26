import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from cadnode.evaluation.classification import (
    find_max_negative_score,
    find_recall_rate_threshold,
    find_sensitivity_threshold,
)

SCORES = st.lists(st.sampled_from([0, 0.5, 1]) | st.floats(0, 1), min_size=1, max_size=30).map(np.array)
FRACTIONS = st.integers(1, 100).map(lambda percent: percent / 100)


@given(SCORES, FRACTIONS)
def test_recall_rate_threshold_is_lowest_within_rate(scores, rate):
    threshold = find_recall_rate_threshold(scores, rate)
    assert np.mean(scores >= threshold) <= rate
    assert all(np.mean(scores >= lower) > rate for lower in scores[scores < threshold])


@given(SCORES, FRACTIONS)
def test_sensitivity_threshold_is_highest_that_reaches_sensitivity(scores, sensitivity):
    threshold = find_sensitivity_threshold(scores, sensitivity)
    assert np.mean(scores > threshold) < sensitivity <= np.mean(scores >= threshold)


@given(st.lists(st.tuples(st.floats(0, 1), st.integers(1, 3)), min_size=1, max_size=10), FRACTIONS)
def test_score_weight_is_equivalent_to_repetition(rows, rate):
    scores, counts = map(np.array, zip(*rows, strict=True))
    assert find_max_negative_score(scores, rate, counts) == find_max_negative_score(scores.repeat(counts), rate)
