"""The test of linearity with flexible controls (Beiser-McGrath and Beiser-McGrath 2023)."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, compress
from math import comb

import numpy as np
from numpy.polynomial.polynomial import polyval

from cv_schemes.typing import FloatArray, IndexArray, Split
from model_zoo.formula.bases import CubicSplines, compute_quantile_knots
from model_zoo.interaction_net.tuning import fit_elastic_net
from model_zoo.linalg.absorption import demean_columns
from model_zoo.linalg.least_squares import orthonormalize_columns
from workbench.inference.specification_tests import JointTest, compute_added_column_test
from workbench.steps.interaction.bins import Bins
from workbench.steps.interaction.moderation import (
    Moderation,
    remove_slope,
    standardise_columns,
    subsample_rows,
)

MAX_TUNING_CELLS = 30_000_000
MIN_KNOTS, MAX_KNOTS = 2, 10
MAX_EXPANDED_CONTROLS = 20
# Eight terms per control, and the product of each pair.
MAX_CANDIDATE_COUNT = 8 * MAX_EXPANDED_CONTROLS + comb(MAX_EXPANDED_CONTROLS, 2)
D, X = 0, 1

# The indices of the variables that are multiplied: D, X, or 2 and up for the controls.
type Monomial = tuple[int, ...]


@dataclass(frozen=True)
class _Candidates:
    """Powers and products whose omission could be mistaken for a nonlinear interaction.

    `values` holds the treatment, the moderator and the controls, standardised. None of `terms`
    changes the treatment's effect at the controls' averages.
    """

    values: FloatArray
    names: list[str]
    terms: list[Monomial]

    @classmethod
    def from_data(cls, data: Moderation) -> _Candidates:
        values = standardise_columns(data.stack_variables(), data.w)
        # Of many controls, those most correlated with the treatment, the moderator or the outcome.
        targets = np.column_stack([values[:, :2], standardise_columns(data.y, data.w)])
        correlations = np.abs((data.w[:, None] * targets).T @ values[:, 2:]).max(axis=0)
        controls = (2 + np.sort(np.argsort(-correlations)[:MAX_EXPANDED_CONTROLS])).tolist()
        terms: list[Monomial] = [] if data.is_binary else [(D, D, X)]
        for z in controls:
            terms += [(X, z), (X, X, z), (D, z), (D, X, z)]
            if len(np.unique(values[:, z])) > 2:
                terms += [(z, z), (z, z, z), (X, z, z), (D, z, z)]
        names = [*data.names[:2], *(data.names[2 + j] for j in data.independent_indices)]
        return cls(values, names, [*terms, *combinations(controls, 2)])

    def subsample_rows(
        self, base: FloatArray, splits: Sequence[Split]
    ) -> tuple[IndexArray, list[Split]]:
        """Return the rows and splits for tuning beside the columns `base`."""
        column_count = base.shape[1] + len(self.terms)
        return subsample_rows(len(base), splits, MAX_TUNING_CELLS // column_count)

    def format_term(self, term: Monomial) -> str:
        powers = {self.names[j]: term.count(j) for j in term}
        return ":".join(name if n == 1 else f"{name}^{n}" for name, n in powers.items())


def _multiply_variables(values: FloatArray, terms: list[Monomial]) -> FloatArray:
    """Return a column per term, from the standardised `values` of the variables."""
    values = np.asfortranarray(values)
    columns = np.ones((len(values), len(terms)), order="F")
    for j, term in enumerate(terms):
        for variable in term:
            columns[:, j] *= values[:, variable]
        if len(term) == 3 and term[0] == D and term[1] == term[2] > X:
            columns[:, j] -= values[:, D]  # A standardised square has the mean 1.
    return columns


@dataclass(frozen=True)
class FlexibleControls:
    """The further control columns. They are built on demand, since they can be very large.

    Attributes
    ----------
    terms : list of Monomial
        The selected powers and products.
    has_splines : bool
        Whether the moderator and the treatment get splines, or only their squares.
    """

    terms: list[Monomial]
    has_splines: bool

    def build_matrix(self, data: Moderation, bins: Bins) -> FloatArray:
        """Return the columns, led by the moderator's square."""
        values = standardise_columns(data.stack_variables(), data.w)
        spline, dose = _build_spline(values[:, X]), _build_dose_spline(data)
        curves = [spline, dose, bins.build_matrix(data.x)]
        if not self.has_splines:
            curves = [spline[:, :1], dose[:, :1]]
        return np.hstack([*curves, _multiply_variables(values, self.terms)])


@dataclass(frozen=True)
class Adjustment:
    """The `test` of linearity, its further `controls`, and the `selected` terms' names."""

    test: JointTest
    controls: FlexibleControls
    selected: list[str]


def fit_adjustment(data: Moderation, bins: Bins, splits: Sequence[Split]) -> Adjustment:
    """Test the treatment-by-bin terms, given splines in D and X and lasso-selected controls.

    Parameters
    ----------
    data : Moderation
    bins : Bins
    splits : sequence of (train, test)
        The row indices of the tuning folds.

    Returns
    -------
    Adjustment
    """
    terms, names = _select_controls(data, bins, splits)
    # Where treatment and moderator both belong to a few clusters, a spline leaves nothing to test.
    for has_splines in (True, False):
        controls = FlexibleControls(terms, has_splines)
        test = compute_linearity_test(data, bins, controls)
        if np.isfinite(test.p_value):
            break
    return Adjustment(test, controls, names)


def _select_controls(
    data: Moderation, bins: Bins, splits: Sequence[Split]
) -> tuple[list[Monomial], list[str]]:
    """Return the terms that predict the outcome or the effect's curvature, and their names."""
    candidates = _Candidates.from_data(data)
    if not candidates.terms:
        return [], []
    x = candidates.values[:, X]
    linear, dose = data.build_linear_matrix(), _build_dose_spline(data)
    base = np.hstack([linear, _build_spline(x), dose, data.build_covariates(x[:, None])])
    rows, splits = candidates.subsample_rows(base, splits)
    base, curvatures = base[rows], _build_tested_columns(data, bins)[rows, :2]
    penalised = _multiply_variables(candidates.values[rows], candidates.terms)
    extended = np.c_[base, curvatures]
    outcome_coef = _fit_adaptive_lasso(data, rows, extended, penalised, data.y[rows], splits)
    curvature_coef = _fit_adaptive_lasso(data, rows, base, penalised, curvatures[:, 0], splits)
    terms = list(compress(candidates.terms, (outcome_coef != 0) | (curvature_coef != 0)))
    return terms, list(map(candidates.format_term, terms))


def _build_spline(x: FloatArray) -> FloatArray:
    """Return a cubic spline's nonlinear columns: the square, the cube, and then the rest."""
    knot_count = int(np.clip(len(x) ** 0.25 - 1, MIN_KNOTS, MAX_KNOTS))
    spline = CubicSplines(compute_quantile_knots(np.unique(x), knot_count))
    return np.column_stack([x**2, x**3, spline(x)])


def _build_dose_spline(data: Moderation) -> FloatArray:
    """Return a spline in the treatment, less its slope.

    If the treatment is correlated with the moderator, its own curve mimics a nonlinear effect.
    """
    if data.is_binary:
        return np.empty((len(data.d), 0))
    return remove_slope(_build_spline(standardise_columns(data.d, data.w)), data.d, data.w)


def compute_linearity_test(data: Moderation, bins: Bins, controls: FlexibleControls) -> JointTest:
    """Test whether the treatment-by-bin terms add to the linear interaction.

    Parameters
    ----------
    data : Moderation
    bins : Bins
    controls : FlexibleControls

    Returns
    -------
    JointTest
    """
    linear = data.fit_regression(
        data.build_linear_matrix(),
        data.build_covariates(bins.build_matrix(data.x)),
        controls.build_matrix(data, bins),
    )
    return compute_added_column_test(linear, _build_tested_columns(data, bins), overwrite=True)


def _build_tested_columns(data: Moderation, bins: Bins) -> FloatArray:
    """Return the treatment-by-bin columns, led by the bins' approximation of a square and cube."""
    basis, x = bins.build_matrix(data.x), standardise_columns(data.x, data.w)
    basis[:, len(bins.at) :] /= data.x.std()
    curvatures = basis @ np.linalg.lstsq(basis, np.column_stack([x**2, x**3]))[0]
    return standardise_columns(data.d, data.w)[:, None] * np.hstack([curvatures, basis])


def estimate_lasso_effects(data: Moderation, splits: Sequence[Split], at: FloatArray) -> FloatArray:
    """Estimate the effects by one adaptive lasso over all the powers and products.

    Parameters
    ----------
    data : Moderation
    splits : sequence of (train, test)
        The row indices of the tuning folds.
    at : ndarray
        Values of the moderator.

    Returns
    -------
    ndarray
        The effect at each of `at`, per unit of the treatment.
    """
    candidates = _Candidates.from_data(data)
    effect_terms = [(D,), (D, X), (D, X, X), (D, X, X, X)]
    dose = _build_dose_spline(data)
    base = np.column_stack([candidates.values[:, X], dose, data.build_covariates()])
    rows, splits = candidates.subsample_rows(base, splits)
    base, terms = base[rows], [*effect_terms, (X, X), (X, X, X), *candidates.terms]
    penalised = _multiply_variables(candidates.values[rows], terms)
    coef = _fit_adaptive_lasso(data, rows, base, penalised, data.y[rows], splits)
    x_mean, d_mean = (np.average(values, weights=data.w) for values in (data.x, data.d))
    x_scale = np.sqrt(np.average((data.x - x_mean) ** 2, weights=data.w))
    d_scale = np.sqrt(np.average((data.d - d_mean) ** 2, weights=data.w))
    return polyval((at - x_mean) / x_scale, coef[: len(effect_terms)]) / d_scale


def _fit_adaptive_lasso(
    data: Moderation,
    rows: IndexArray,
    base: FloatArray,
    penalised: FloatArray,
    target: FloatArray,
    splits: Sequence[Split],
) -> FloatArray:
    """Return the coefficients of the `penalised` columns. `base` has no penalty."""
    base = standardise_columns(base, data.w[rows])
    base = orthonormalize_columns(base, np.full(base.shape[1], np.sqrt(len(base))))[1]
    columns, w = np.column_stack([target, base, penalised]), data.w[rows]
    if data.absorbed:
        factors = [np.unique(codes[rows], return_inverse=True)[1] for codes in data.absorbed]
        demeaned = demean_columns(columns, factors, w)
        columns = demeaned * (demeaned.std(axis=0) > 1e-7 * columns.std(axis=0))
    unpenalised = np.arange(base.shape[1])
    fit = fit_elastic_net(
        columns[:, 1:], columns[:, 0], w, splits, unpenalised=unpenalised, adaptive=True
    )
    return fit.coef[1 + base.shape[1] :]
