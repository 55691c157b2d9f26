"""Fits the small linear models, each with an L2 penalty on its distance from a prior.

The logistic models use SciPy's optimizer, since scikit-learn has neither a prior, nor offsets, nor bags.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler

from cadnode.reader.model.linear_scorers import Features, LinearModel

LabelledFeatures = tuple[Features, bool]

_MIN_GRADED_COUNT = 100  # images of an acquisition to fit its density scale
_BIAS_L2_WEIGHT = 0.02

_Loss = Callable[[np.ndarray], tuple[float, np.ndarray]]  # from each example's logit to a loss and its gradient


def build_feature_matrix(features: Sequence[Features], scorer: LinearModel) -> np.ndarray:
    """Returns a row for each example, with a column for each of a scorer's features."""
    rows = [[example[name] for name in scorer.weights] for example in features]
    return np.array(rows, float).reshape(len(features), len(scorer.weights))


def fit_logistic(
    examples: Sequence[LabelledFeatures], prior: LinearModel, regularization_strength: float = 10
) -> LinearModel:
    """Fits a logistic regression on the features of `prior`, which weighs as `regularization_strength` examples."""
    labels = np.array([label for _, label in examples])
    if len(set(labels)) < 2:
        return prior

    def compute_loss(logits: np.ndarray) -> tuple[float, np.ndarray]:
        return _compute_cross_entropy(logits, labels)

    return _fit_regularized(
        build_feature_matrix([features for features, _ in examples], prior),
        compute_loss,
        prior,
        regularization_strength,
    )


def fit_bags(
    rows: np.ndarray,
    bags: np.ndarray,
    has_cancer: np.ndarray,
    prior: LinearModel,
    regularization_strength: float = 10,
    offsets: float | np.ndarray = 0,
    bag_weights: np.ndarray | None = None,
) -> LinearModel:
    """Fits a scorer of suspicion on bags of candidates: a cancer's bag has at least one true one, and others none.

    `rows` has the prior's features of each candidate, `bags` the index of its bag, and `has_cancer` a flag for each
    bag. `offsets` are added to the candidates' logits. A bag's odds are the sum of its candidates' odds.
    `bag_weights` scales each bag's loss.
    """
    used, bags = np.unique(bags, return_inverse=True)
    labels = np.asarray(has_cancer, bool)[used]
    if len(set(labels)) < 2:
        return prior
    weights = 1 if bag_weights is None else bag_weights[used]

    def compute_loss(logits: np.ndarray) -> tuple[float, np.ndarray]:
        odds = np.exp(np.clip(logits + offsets, -50, 50))
        bag_odds = np.bincount(bags, odds)
        value, gradient = _compute_cross_entropy(np.log(bag_odds), labels, weights)
        return value, gradient[bags] * odds / bag_odds[bags]

    return _fit_regularized(rows, compute_loss, prior, regularization_strength)


def _compute_cross_entropy(
    logits: np.ndarray, labels: np.ndarray, weights: float | np.ndarray = 1
) -> tuple[float, np.ndarray]:
    return float((weights * (np.logaddexp(0, logits) - labels * logits)).sum()), weights * (expit(logits) - labels)


def _fit_regularized(
    rows: np.ndarray, compute_loss: _Loss, prior: LinearModel, regularization_strength: float
) -> LinearModel:
    inputs = np.column_stack([rows, np.ones(len(rows))])
    initial_weights = np.array([*prior.weights.values(), prior.bias])
    l2_weights = regularization_strength * np.append(rows.var(axis=0) / 4 + 1e-3, _BIAS_L2_WEIGHT)

    def compute_penalized_loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = compute_loss(inputs @ weights)
        deltas = weights - initial_weights
        return value + l2_weights @ deltas**2 / 2, gradient @ inputs + l2_weights * deltas

    *weights, bias = minimize(compute_penalized_loss, initial_weights, jac=True).x.round(4).tolist()
    return LinearModel(weights=dict(zip(prior.weights, weights, strict=True)), bias=bias)


def fit_density(examples: Sequence[tuple[Features, int]], prior: LinearModel) -> LinearModel:
    """Fits a ridge regression, rescaled to the grades' standard deviation so that it also predicts a and d."""
    grades = np.array([grade for _, grade in examples])
    if len(grades) < _MIN_GRADED_COUNT or not grades.std():
        return prior
    rows = build_feature_matrix([features for features, _ in examples], prior)
    scaler = StandardScaler().fit(rows)
    weights = Ridge(alpha=0.1 * len(rows)).fit(scaler.transform(rows), grades).coef_ / scaler.scale_
    weights *= grades.std() / max((rows @ weights).std(), 1e-6)
    bias = grades.mean() - rows.mean(axis=0) @ weights
    return LinearModel(weights=dict(zip(prior.weights, weights.round(4).tolist(), strict=True)), bias=round(bias, 4))
