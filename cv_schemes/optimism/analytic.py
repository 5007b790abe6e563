"""Covariance optimism: twice the mean covariance of a tested outcome with its prediction.

Adding it to the cross-validated mean squared error gives the error to expect on outcomes that are
independent of the training ones (Efron 2004; Rabinowicz and Rosset 2022).
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import stdtrit

from cv_schemes.dependence.covariances import as_covariance
from cv_schemes.errors import InputError
from cv_schemes.scoring import Estimate
from cv_schemes.splitters.base import check_count
from cv_schemes.typing import FloatArray, IndexArray, Split

MAX_DRAWS = 10_000

Smoother = Callable[[IndexArray, IndexArray], tuple[FloatArray, FloatArray]]
"""Given training and test indices, A and B such that the predictions are ``A @ B.T @ y[train]``.

For a smoother matrix H, give H and the identity.
"""

Predictor = Callable[[FloatArray, IndexArray, IndexArray], FloatArray]
"""Given all outcomes and a split, the test predictions of a model fitted to the training rows."""


def least_squares(
    design: FloatArray, weights: FloatArray | None = None, penalty: Any = 0.0
) -> Smoother:
    """Build the smoother of weighted least squares.

    Parameters
    ----------
    design : array of shape (rows, columns)
        The model matrix of all rows. No intercept is added.
    weights : array, optional
        The rows' weights in the fit; equal by default.
    penalty : float or array
        The ridge penalty on each column.

    Returns
    -------
    Smoother
    """
    design = np.asarray(design, dtype=float)
    weight = np.ones(len(design)) if weights is None else np.asarray(weights) / np.mean(weights)
    ridge = np.diag(np.sqrt(np.broadcast_to(penalty, design.shape[1])))

    def smoother(train: IndexArray, test: IndexArray) -> tuple[FloatArray, FloatArray]:
        root = np.sqrt(weight[train])[:, None]
        stacked = np.vstack([design[train] * root, ridge])
        norms = np.linalg.norm(stacked, axis=0)
        norms[norms == 0] = 1
        inverse = np.linalg.pinv(stacked / norms, rcond=1e-10)
        return design[test] / norms, inverse.T[: len(train)] * root

    return smoother


def exact_optimism(
    smoother: Smoother, splits: Iterable[Split], covariance: Any, weights: FloatArray | None = None
) -> float:
    """Compute ``(2/n) tr(H Cov(y_train, y_test))`` for a linear smoother H, pooled over splits.

    Parameters
    ----------
    smoother : callable
        From `least_squares`, or any function of that form.
    splits : iterable of (train, test) indices
        The row indices of each split.
    covariance : Covariance or matrix
        Of the errors of all rows.
    weights : array, optional
        The rows' weights in the score.

    Returns
    -------
    float
        In squared units of the outcome.

    Examples
    --------
    The mean of a row's one companion, with which it has correlation 0.5:

    >>> mean = least_squares(np.ones((2, 1)))
    >>> exact_optimism(mean, [([0], [1])], [[1, 0.5], [0.5, 1]])
    1.0
    """
    covariance = as_covariance(covariance)
    splits = [(np.asarray(train), np.asarray(test)) for train, test in splits]
    test_weights = _compute_test_weights(splits, covariance.size, weights)
    total = 0.0
    for train, test in splits:
        test_factor, train_factor = smoother(train, test)
        columns = np.zeros((covariance.size, train_factor.shape[1]))
        columns[train] = train_factor
        products = test_factor * covariance.multiply(columns)[test]
        total += test_weights[test] @ products.sum(axis=1)
    return float(2 * total)


def simulated_optimism(
    predict: Predictor,
    mean: FloatArray,
    splits: Iterable[Split],
    covariance: Any,
    weights: FloatArray | None = None,
    *,
    draws: int = 50,
    random_state: int = 0,
    map_draws: Callable[[Callable[[int], float], Sequence[int]], Iterable[float]] = map,
) -> Estimate:
    """Estimate any estimator's optimism from simulated outcomes, in antithetic pairs.

    Parameters
    ----------
    predict : callable
        From `refitting`, or any function of that form.
    mean : array
        Each row's true mean.
    splits, covariance, weights
        As in `exact_optimism`.
    draws, random_state : int
        The number of simulated pairs of outcomes, and their seed.
    map_draws : callable
        A replacement for `map`, such as a parallel one.

    Returns
    -------
    Estimate
        In squared units of the outcome. The interval covers Monte Carlo error only.
    """
    check_count("draws", draws, 2, MAX_DRAWS)
    covariance, splits = as_covariance(covariance, len(mean)), list(splits)
    test_weights = _compute_test_weights(splits, len(mean), weights)

    def simulate_draw(draw_index: int) -> float:
        errors = covariance.sample_errors(np.random.default_rng([random_state, draw_index]))
        total = 0.0
        for train, test in splits:
            change = predict(mean + errors, train, test) - predict(mean - errors, train, test)
            total += test_weights[test] @ (errors[test] * change)
        return total

    values = np.array(list(map_draws(simulate_draw, range(draws))))
    estimate = float(values.mean())
    margin = float(stdtrit(draws - 1, 0.975) * values.std(ddof=1) / draws**0.5)
    return Estimate(estimate, estimate - margin, estimate + margin)


def refitting(estimator: Any, X: Any, weights: FloatArray | None = None) -> Predictor:
    """Build the `predict` argument of `simulated_optimism`.

    Parameters
    ----------
    estimator : scikit-learn regressor
        It is cloned for each fit.
    X : DataFrame or array
        The features of all rows.
    weights : array, optional
        Passed to `fit` as `sample_weight`.

    Returns
    -------
    Predictor
    """
    from sklearn.base import clone

    def predict(y: FloatArray, train: IndexArray, test: IndexArray) -> FloatArray:
        options = {} if weights is None else {"sample_weight": weights[train]}
        model = clone(estimator).fit(X.take(train, axis=0), y[train], **options)
        return np.asarray(model.predict(X.take(test, axis=0)))

    return predict


@dataclass(frozen=True)
class ExpectedErrors:
    """Mean squared errors on the training rows, the test rows, and an independent draw of those."""

    training: float
    test: float
    independent: float


def expected_errors(smoother: Smoother, split: Split, covariance: Any) -> ExpectedErrors:
    """Compute the expected errors of an unbiased smoother, from the dense covariance matrix.

    Parameters
    ----------
    smoother, covariance
        As in `exact_optimism`.
    split : (train, test) indices
        The row indices of one split.

    Returns
    -------
    ExpectedErrors
    """
    matrix = as_covariance(covariance).to_matrix()
    train, test = (np.asarray(side) for side in split)

    def compute_errors(rows: IndexArray) -> tuple[float, float]:
        row_factor, train_factor = smoother(train, rows)
        hat = row_factor @ train_factor.T
        noise = np.trace(matrix[np.ix_(rows, rows)])
        estimation = np.sum(hat @ matrix[np.ix_(train, train)] * hat)
        shared = np.sum(hat * matrix[np.ix_(rows, train)])
        return float(noise + estimation) / len(rows), float(2 * shared) / len(rows)

    training_error, training_optimism = compute_errors(train)
    independent, optimism = compute_errors(test)
    return ExpectedErrors(training_error - training_optimism, independent - optimism, independent)


def _compute_test_weights(
    splits: list[Split], row_count: int, weights: FloatArray | None
) -> FloatArray:
    """Return the weight of one test of each row, so that a row's repeated tests count once."""
    tested = np.concatenate([test for _, test in splits])
    weight_count = row_count if weights is None else len(weights)
    if tested.max() >= row_count or weight_count != row_count:
        raise InputError(
            f"The covariance is for {row_count} rows, but the data have "
            f"{max(tested.max() + 1, weight_count)}. Give one for the rows in use, in their order."
        )
    test_counts = np.bincount(tested, minlength=row_count)
    weight = (test_counts > 0) * (1.0 if weights is None else np.asarray(weights, dtype=float))
    return weight / weight.sum() / np.maximum(test_counts, 1)
