import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from cadnode.evaluation.intervals import (
    estimate_auc,
    estimate_auc_difference,
    estimate_mean,
    estimate_proportion,
    estimate_rate,
)


@given(st.lists(st.booleans(), min_size=1, max_size=30))
def test_proportion_of_independent_patients_has_exact_binomial_interval(successes):
    estimate = estimate_proportion(successes, range(len(successes)))
    exact = stats.binomtest(sum(successes), len(successes)).proportion_ci()
    assert (estimate.low, estimate.high) == pytest.approx((exact.low, exact.high))


def test_intervals_are_wide_for_small_samples():
    assert str(estimate_proportion([True, True], ["a", "a"])) == "1.000 (0.03-1.00) n=2"
    assert str(estimate_proportion([True, True], ["a", "b"])) == "1.000 (0.16-1.00) n=2"
    assert str(estimate_rate([0, 0], ["a", "b"])) == "0.000 (0.00-1.84) n=2"
    assert str(estimate_mean([0.9, 0.9], ["a", "a"])) == "0.900 (0.00-1.00) n=2"
    assert estimate_auc([1, 2, 3, 4], [False, False, True, True], range(4)).low < 0.4


@pytest.mark.parametrize("estimator", [estimate_proportion, estimate_rate, estimate_mean])
def test_more_images_of_the_same_patients_do_not_narrow_an_interval(estimator):
    def compute_interval(views):
        patients = np.repeat(np.arange(20), views)
        estimate = estimator(patients % 5 == 0, patients)
        return estimate.low, estimate.high

    assert compute_interval(4) == pytest.approx(compute_interval(1), abs=0.05)


@pytest.mark.parametrize(("cancers", "normals", "shift"), [(4, 6, 2.3), (10, 300, 1.5), (60, 60, 1)])
def test_auc_interval_covers_true_value(cancers, normals, shift):
    random = np.random.default_rng(0)
    labels = np.repeat([True, False], [cancers, normals])
    patients = np.arange(len(labels))
    spread = np.where(labels, 2, 1)  # as in screening, where some cancers look normal
    true_auc = stats.norm.cdf(2 * shift / np.hypot(2, 1))
    covered = []
    for _ in range(100):
        scores = 2 * shift * labels + spread * random.standard_normal(len(labels))
        estimate = estimate_auc(np.tile(scores, 2), np.tile(labels, 2), np.tile(patients, 2))
        covered.append(estimate.low <= true_auc <= estimate.high)
    assert np.mean(covered) >= 0.9


def test_auc_difference_is_significant_only_for_real_improvement():
    random = np.random.default_rng(0)
    labels = np.arange(600) < 100
    noisy, as_noisy, sharp = ([[1], [1], [2]] * labels) + random.standard_normal((3, 600))
    chance = estimate_auc_difference(noisy, as_noisy, labels, np.arange(600))
    assert chance.low < 0 < chance.high
    assert estimate_auc_difference(noisy, sharp, labels, np.arange(600)).low > 0
