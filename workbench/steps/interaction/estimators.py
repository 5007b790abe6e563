"""The linear, binning and kernel estimators of Hainmueller, Mummolo and Xu (2019)."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import ndtr, stdtrit

from cv_schemes.typing import FloatArray, Split
from workbench.inference.regression import Regression
from workbench.inference.specification_tests import JointTest, compute_added_column_test
from workbench.inference.whitening import Whitening
from workbench.steps.interaction.adjusted import FlexibleControls
from workbench.steps.interaction.bins import Bins
from workbench.steps.interaction.moderation import Moderation, standardise_columns, subsample_rows

BAND_DRAW_COUNT = 5000
# In standard deviations of the moderator.
BANDWIDTHS, DEFAULT_BANDWIDTH = np.geomspace(0.05, 3, 14), 0.5
CELL_COUNT = 30
MAX_TUNING_ROWS, MAX_TUNING_CONTROLS = 100_000, 20
MIN_KERNEL_WEIGHT = 1e-12

type LocalFit = tuple[pd.DataFrame, FloatArray]
"""The effect at one point, and each site's contribution to its error."""


def estimate_linear_effects(data: Moderation, at: FloatArray) -> pd.DataFrame:
    """Estimate the effects under a linear interaction.

    Parameters
    ----------
    data : Moderation
    at : ndarray
        Values of the moderator.

    Returns
    -------
    DataFrame
        at, effect, se, df, low, high, uniform_low, uniform_high.
    """
    contrasts = np.column_stack([np.zeros((len(at), 2)), np.ones(len(at)), at - data.x.mean()])
    fit = data.fit_regression(data.build_linear_matrix(), data.build_covariates(), classic=True)
    return _tabulate_effects(fit, contrasts, at)


def estimate_binned_effects(
    data: Moderation, bins: Bins, controls: FlexibleControls | None = None
) -> pd.DataFrame:
    """Estimate the effect in each bin, which has its own intercept, D, X and D X.

    Parameters
    ----------
    data : Moderation
    bins : Bins
    controls : FlexibleControls, optional
        Further control columns. Without any, independent rows get HC1 errors, as in interflex.

    Returns
    -------
    DataFrame
        at, effect, se, df, low, high, uniform_low, uniform_high.
    """
    basis = bins.build_matrix(data.x)
    fit = data.fit_regression(
        data.d[:, None] * basis,
        basis,
        data.build_covariates(basis),
        controls.build_matrix(data, bins) if controls else basis[:, :0],
        classic=not controls,
    )
    return _tabulate_effects(fit, np.eye(len(bins.at)), bins.at)


def compute_wald_test(data: Moderation, bins: Bins) -> JointTest:
    """Test the binning model against the linear one. A curve in the moderator alone also rejects.

    Parameters
    ----------
    data : Moderation
    bins : Bins

    Returns
    -------
    JointTest
    """
    basis = bins.build_matrix(data.x)
    if data.raw_controls is not None:  # interflex's null model depends on the controls' origins.
        data = replace(data, controls=data.raw_controls)
    covariates = data.build_covariates(basis)
    linear = data.fit_regression(data.build_linear_matrix(), covariates, classic=True)
    return compute_added_column_test(linear, np.hstack([data.d[:, None] * basis, basis]))


def tune_bandwidth(data: Moderation, y: FloatArray, splits: Sequence[Split]) -> float:
    """Choose the kernel bandwidth by cross-validation.

    The moderator is cut into narrow cells. Every local fit is then a weighted sum of the cells'
    cross-products, so all bandwidths together cost one pass over each split.

    Parameters
    ----------
    data : Moderation
    y : ndarray
        The outcome without its fixed effects.
    splits : sequence of (train, test)
        The row indices of the tuning folds.

    Returns
    -------
    float
        In the moderator's units.
    """
    rows, splits = subsample_rows(len(y), splits, MAX_TUNING_ROWS)
    if not splits:
        return float(DEFAULT_BANDWIDTH * data.x.std())
    w = data.w[rows]
    values = np.column_stack([data.x, data.d, y, data.controls])[rows]
    x, d, y, *controls = standardise_columns(values, w).T
    controls = sorted(controls, key=lambda z: -abs(z @ y))[:MAX_TUNING_CONTROLS]
    controls += [z * x for z in controls] if data.fully_moderated else []
    columns = np.column_stack([np.ones(len(x)), d, x, d * x, *controls, y]) * np.sqrt(w)[:, None]
    quantiles = np.quantile(x, np.linspace(0, 1, CELL_COUNT))
    edges = np.union1d(np.linspace(x.min(), x.max(), CELL_COUNT), quantiles)
    cells = np.unique(np.searchsorted(edges, x), return_inverse=True)[1]
    centres = np.bincount(cells, x) / np.bincount(cells)
    weights = np.exp(-(((centres[:, None] - centres) / BANDWIDTHS[:, None, None]) ** 2) / 2)
    losses = np.zeros(len(BANDWIDTHS))
    for split in splits:
        parts = [
            [columns[side[cells[side] == cell]] for cell in range(len(centres))] for side in split
        ]
        train, test = (np.array([part.T @ part for part in side]) for side in parts)
        # A tenth of an average row shrinks fits in empty ranges towards the global fit.
        local = np.tensordot(weights, train, 1) + 0.1 * train.sum(axis=0) / len(split[0])
        xx = local[..., :-1, :-1] + 1e-9 * np.eye(columns.shape[1] - 1)
        coef = np.linalg.solve(xx, local[..., :-1, -1:])[..., 0]
        error = np.concatenate([coef, -np.ones((*coef.shape[:-1], 1))], axis=-1)
        losses += np.einsum("hci,cij,hcj->h", error, test, error)
    return float(BANDWIDTHS[np.argmin(losses)] * data.x.std())


def fit_local_regressions(data: Moderation, bandwidth: float, at: FloatArray) -> list[LocalFit]:
    """Fit a locally weighted linear interaction around each point.

    Parameters
    ----------
    data : Moderation
    bandwidth : float
        The standard deviation of the Gaussian weights, in the moderator's units.
    at : ndarray
        Values of the moderator.

    Returns
    -------
    list of LocalFit
    """
    return [_fit_local_regression(data, bandwidth, point) for point in at]


def _fit_local_regression(data: Moderation, bandwidth: float, point: float) -> LocalFit:
    distance = (data.x - point) / bandwidth
    columns = [data.d, np.ones(len(distance)), distance, data.d * distance]
    matrix = np.column_stack([*columns, data.build_covariates(distance[:, None])])
    weights = data.w * np.maximum(np.exp(-(distance**2) / 2), MIN_KERNEL_WEIGHT)
    fit = Regression(
        matrix, data.y, Whitening(weights, data.absorbed), data.kernels, overwrite=True
    )
    contrast = np.eye(1, matrix.shape[1])
    influence = fit.basis @ fit.compute_directions(contrast)[:, 0]
    totals = [kernel.sum_by_site(influence, fit.residuals) for kernel in data.kernels]
    return fit.estimate_contrasts(contrast), np.concatenate(totals or [influence * fit.residuals])


def tabulate_kernel_effects(fits: Sequence[LocalFit], at: FloatArray) -> pd.DataFrame:
    """Combine the local fits into one curve with bands.

    Parameters
    ----------
    fits : sequence of LocalFit
    at : ndarray
        The moderator's value for each fit.

    Returns
    -------
    DataFrame
        at, effect, se, df, low, high, uniform_low, uniform_high.
    """
    # Only the correlation between points is needed, so sites' totals suffice.
    scores = np.array([site_scores for _, site_scores in fits])
    estimates = pd.concat([estimate for estimate, _ in fits], ignore_index=True)
    return _add_uniform_bands(estimates, scores @ scores.T, at)


def _tabulate_effects(fit: Regression, contrasts: FloatArray, at: FloatArray) -> pd.DataFrame:
    """Return the effects that `contrasts` select from the fit's leading columns."""
    padded = np.zeros((len(contrasts), len(fit.coef)))
    padded[:, : contrasts.shape[1]] = contrasts
    covariance = fit.compute_covariance(padded).matrix
    return _add_uniform_bands(fit.estimate_contrasts(padded), covariance, at)


def _add_uniform_bands(
    estimates: pd.DataFrame, covariance: FloatArray, at: FloatArray
) -> pd.DataFrame:
    """Add a band that holds at all points at once (sup-t). Only correlations are read.

    The largest of normal errors sets the level for each point, and t gives that level's width.
    """
    has_error = (estimates["se"] > 0).to_numpy()
    margin = np.full(len(at), np.nan)
    if has_error.any():
        part = covariance[np.ix_(has_error, has_error)]
        variances, axes = np.linalg.eigh(part / np.sqrt(np.outer(*[np.diag(part)] * 2)))
        root = (axes * np.sqrt(variances.clip(0))) @ axes.T
        draws = np.random.default_rng(0).standard_normal((BAND_DRAW_COUNT, len(root))) @ root
        level = max(ndtr(np.quantile(np.abs(draws).max(axis=1), 0.95)), 0.975)
        margin = stdtrit(estimates["df"], level) * estimates["se"]
    table = estimates.drop(columns="p_value").rename(columns={"estimate": "effect"})
    table.insert(0, "at", at)
    return table.assign(uniform_low=table["effect"] - margin, uniform_high=table["effect"] + margin)
