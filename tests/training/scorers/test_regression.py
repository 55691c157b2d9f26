import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from cadnode.reader.model.linear_scorers import LinearModel
from cadnode.training.scorers.regression import fit_bags, fit_density

PRIOR = LinearModel(weights={"signal": 0, "noise": 0})


def test_single_candidate_bags_give_logistic_regression():
    random = np.random.default_rng(0)
    rows = random.normal(size=(500, 2))
    labels = rows[:, 0] + random.logistic(size=500) > 1
    fitted = fit_bags(rows, np.arange(500), labels, PRIOR, regularization_strength=0)
    expected = LogisticRegression(C=1e9).fit(rows, labels)
    assert [*fitted.weights.values(), fitted.bias] == pytest.approx(
        [*expected.coef_[0], *expected.intercept_], abs=0.01
    )


def test_fit_bags_learns_from_single_true_candidate_per_bag():
    rows = np.random.default_rng(0).normal(size=(200, 6, 2))
    has_cancer = np.arange(200) < 50
    rows[has_cancer, 0, 0] += 4
    fitted = fit_bags(rows.reshape(-1, 2), np.repeat(np.arange(200), 6), has_cancer, PRIOR, regularization_strength=1)
    assert fitted.score({"signal": 4, "noise": 0}) > 0.8
    assert fitted.score({"signal": 0, "noise": 3}) < 0.05


def test_fit_bags_returns_prior_without_positive_bag():
    assert fit_bags(np.ones((3, 2)), np.arange(3), np.zeros(3), PRIOR) == PRIOR


def test_fit_density_matches_mean_and_deviation_of_grades():
    random = np.random.default_rng(0)
    grades = random.integers(1, 5, 200)
    examples = [({"signal": 10 * random.normal(grade), "noise": 1}, grade) for grade in grades]
    fitted = fit_density(examples, PRIOR)
    levels = np.array([fitted.evaluate(features) for features, _ in examples])
    assert (levels.mean(), levels.std()) == pytest.approx((grades.mean(), grades.std()), abs=0.01)
    assert fitted.weights["signal"] > 0 and fitted.weights["noise"] == 0
    assert fit_density(examples[:99], PRIOR) == PRIOR
