"""Effects from three nonparametric learners: kernel ridge (KRLS), boosted trees and BART."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from cv_schemes.typing import FloatArray, Split
from model_zoo.formula import Formula
from model_zoo.linalg.least_squares import CrossProducts, compute_split_products
from workbench.steps.interaction.moderation import Moderation, subsample_rows

MAX_ROWS = 20_000
MAX_BART_ROWS = 5_000
# Trees flatten the effect beyond these quantiles of the moderator, so BART's band undercovers.
BART_BAND_QUANTILES = (0.1, 0.9)
LANDMARK_COUNT = 300
AVERAGED_ROW_COUNT = 100
PENALTIES = np.geomspace(1e-3, 1e3, 13)

Predictor = Callable[[FloatArray], FloatArray]


def estimate_kernel_ridge_effects(
    data: Moderation, y: FloatArray, splits: Sequence[Split], at: FloatArray
) -> FloatArray:
    """Estimate the effects by Gaussian kernel ridge on landmark rows (Hainmueller, Hazlett 2014).

    Parameters
    ----------
    data : Moderation
    y : ndarray
        The outcome without its fixed effects.
    splits : sequence of (train, test)
        The row indices of the tuning folds.
    at : ndarray
        Values of the moderator.

    Returns
    -------
    ndarray
        The effect at each of `at`, per unit of the treatment.
    """
    rows, splits = subsample_rows(len(y), splits, MAX_ROWS)
    inputs, w = data.stack_variables()[rows], data.w[rows]
    centre = inputs.mean(axis=0)
    scale = np.where(np.ptp(inputs, axis=0) > 0, inputs.std(axis=0), 1)
    landmarks = (inputs[subsample_rows(len(rows), [], LANDMARK_COUNT)[0]] - centre) / scale

    def evaluate_kernel(points: FloatArray) -> FloatArray:
        return np.exp(-cdist((points - centre) / scale, landmarks, "sqeuclidean") / len(centre))

    # Nystrom's features, on which ridge regression equals kernel ridge regression.
    eigenvalues, axes = np.linalg.eigh(evaluate_kernel(landmarks * scale + centre))
    rotation = axes[:, eigenvalues > 1e-8] / np.sqrt(eigenvalues[eigenvalues > 1e-8])
    features = evaluate_kernel(inputs) @ rotation
    target = y[rows] - np.average(y[rows], weights=w)
    pairs = compute_split_products(features, target, w, splits)
    losses = sum(test.compute_squared_error(_solve_ridge_path(train)) for train, test in pairs)
    best = int(np.argmin(losses)) if splits else len(PENALTIES) // 2
    coef = rotation @ _solve_ridge_path(CrossProducts.from_matrix(features, target, w))[:, best]
    return _average_effects(data, lambda points: evaluate_kernel(points) @ coef, at)


def estimate_tree_effects(
    data: Moderation, y: FloatArray, scheme: Any, X: pd.DataFrame, at: FloatArray, seed: int
) -> FloatArray:
    """Estimate the effects by boosted trees.

    Parameters
    ----------
    data : Moderation
    y : ndarray
        The outcome without its fixed effects.
    scheme : Splitter
        Holds out the units for early stopping.
    X : DataFrame
        Holds the columns of `scheme`.
    at : ndarray
        Values of the moderator.
    seed : int

    Returns
    -------
    ndarray
        The effect at each of `at`, per unit of the treatment.
    """
    from model_zoo.boosting.estimator import Boosted

    rows, inputs = subsample_rows(len(y), [], MAX_ROWS)[0], data.stack_variables()
    # Longer than any of the scheme's column names, so that none is overwritten.
    prefix = "v" * (1 + max(map(len, scheme.columns), default=0))
    names = [f"{prefix}{index}" for index in range(inputs.shape[1])]
    frame = pd.concat([pd.DataFrame(inputs, columns=names), X[scheme.columns]], axis=1).iloc[rows]
    trees = Boosted(Formula.from_columns(names).rhs, cv=scheme, random_state=seed)
    trees.fit(frame, y[rows], data.w[rows])
    return _average_effects(data, lambda p: trees.predict(pd.DataFrame(p, columns=names)), at)


def estimate_bart_effects(
    data: Moderation, y: FloatArray, at: FloatArray, seed: int
) -> pd.DataFrame:
    """Estimate the effects by Bayesian additive regression trees (Green and Kern 2012).

    Parameters
    ----------
    data : Moderation
    y : ndarray
        The outcome without its fixed effects.
    at : ndarray
        Values of the moderator.
    seed : int

    Returns
    -------
    DataFrame
        at, effect. If `data.is_independent`, also the posterior's se, and its 95% low and high,
        between the moderator's `BART_BAND_QUANTILES`.
    """
    from model_zoo.bart.estimator import BART

    rows = subsample_rows(len(y), [], MAX_BART_ROWS)[0]
    family = "binomial" if np.isin(y, (0, 1)).all() else "gaussian"
    model = BART(family=family, random_state=seed)
    model.fit(data.stack_variables()[rows], y[rows], data.w[rows])
    draws = _average_effects(data, model.predict_draws, at)
    table = pd.DataFrame({"at": at, "effect": draws.mean(axis=1)})
    if not data.is_independent:
        return table
    low, high = np.quantile(draws, [0.025, 0.975], axis=1)
    band = pd.DataFrame({"se": draws.std(axis=1, ddof=1), "low": low, "high": high})
    return table.join(band[table["at"].between(*np.quantile(data.x, BART_BAND_QUANTILES))])


def _solve_ridge_path(products: CrossProducts) -> FloatArray:
    eigenvalues, axes = np.linalg.eigh(products.xx)
    return axes @ ((axes.T @ products.xy)[:, None] / (eigenvalues[:, None] + PENALTIES))


def _average_effects(data: Moderation, predict: Predictor, at: FloatArray) -> FloatArray:
    """Return the change per unit from a low to a high treatment, averaged over the controls."""
    low, high = np.quantile(data.d, [0.2, 0.8])
    if data.is_binary or low == high:
        low, high = data.d.min(), data.d.max()
    rows = subsample_rows(len(data.d), [], AVERAGED_ROW_COUNT)[0]
    points = np.tile(data.stack_variables()[rows], (2, len(at), 1, 1))
    points[..., 0], points[..., 1] = np.array([low, high])[:, None, None], at[:, None]
    predicted = predict(points.reshape(-1, points.shape[-1]))  # It may have a column per draw.
    before, after = predicted.reshape(*points.shape[:-1], *predicted.shape[1:])
    return np.average(after - before, axis=1, weights=data.w[rows]) / (high - low)
