"""Joint tests of added columns, and Ramsey's RESET and White's test, which are built on them."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import chdtrc, fdtrc, stdtr

from cv_schemes.typing import FloatArray, IndexArray
from model_zoo.linalg.least_squares import orthonormalize_columns
from workbench.inference.formula_fit import FormulaFit
from workbench.inference.regression import Regression
from workbench.inference.sandwich import Covariance

MAX_COMPARED_COLUMNS = 30


@dataclass(frozen=True)
class JointTest:
    """`statistic` has `terms` and `df` degrees of freedom, and `kind` names its distribution."""

    statistic: float = np.nan
    terms: int = 0
    df: float = np.nan
    p_value: float = np.nan
    kind: str = "not possible"


def compute_added_column_test(
    fit: Regression, extra: FloatArray, dispersion: float | None = None, overwrite: bool = False
) -> JointTest:
    """Test that further columns all have the coefficient 0.

    Parameters
    ----------
    fit : Regression
    extra : ndarray of shape (rows, columns)
        The further columns, the most plausible first.
    dispersion : float, optional
        For binary and count outcomes. The p-value is then at least the model-based one, since a
        range of rows with no event would otherwise appear to have no variance.
    overwrite : bool
        Whether `fit.basis` may become a view of the extended basis, which saves one copy of it.

    Returns
    -------
    JointTest
    """
    columns = fit.whitening.whiten_columns(extra)
    for _ in range(2):
        columns = columns - fit.basis @ (fit.basis.T @ columns)
    # Looser than for the fit: these columns have been through a projection already.
    kept, added, _ = orthonormalize_columns(columns, 100 * fit.whitening.compute_norms(extra))
    del columns
    if fit.is_exact or not len(kept):
        return JointTest()
    values = added.T @ fit.residuals
    basis = np.hstack([fit.basis, added])
    if overwrite:
        fit.basis = basis[:, : -len(kept)]
    sandwich = fit.build_sandwich(basis, fit.residuals - added @ values)
    covariance = sandwich.compute_covariance(np.eye(basis.shape[1])[:, -len(kept) :])
    sampling = fit.whitening.sampling_weights[fit.whitening.row_indices]
    estimates = AddedEstimates(kept, values, covariance, (added.T * sampling) @ added, fit.classic)
    return estimates.test_estimates(dispersion)


@dataclass(frozen=True)
class AddedEstimates:
    """The estimates `values` for further columns of a regression.

    Attributes
    ----------
    indices : array of int
        The further column of each estimate. Those that the others determine have none.
    covariance : Covariance
    model_matrix : ndarray
        The model-based covariance, for a dispersion of 1.
    is_classic : bool
        Whether tests refer to the chi-square distribution.
    """

    indices: IndexArray
    values: FloatArray
    covariance: Covariance
    model_matrix: FloatArray
    is_classic: bool = False

    def test_estimates(
        self, dispersion: float | None, mask: IndexArray | slice = slice(None)
    ) -> JointTest:
        """Test that the `values` in `mask` are 0, as `compute_added_column_test` does."""
        values, matrix = self.values[mask], self.covariance.matrix[mask][:, mask]
        if self.is_classic:
            test = _compute_chi_square_test(values, matrix)
        else:
            test = compute_small_sample_test(values, Covariance(matrix, self.covariance.df[mask]))
        if dispersion is None:
            return test
        model_test = _compute_chi_square_test(values, dispersion * self.model_matrix[mask][:, mask])
        return model_test if model_test.p_value > test.p_value else test


def _compute_wald_statistic(values: FloatArray, matrix: FloatArray) -> float:
    if not np.isfinite(matrix).all() or np.linalg.matrix_rank(matrix, rtol=1e-12) < len(values):
        return np.nan
    return float(values @ np.linalg.solve(matrix, values))


def _compute_chi_square_test(values: FloatArray, matrix: FloatArray) -> JointTest:
    wald = _compute_wald_statistic(values, matrix)
    return JointTest(wald, len(values), np.nan, float(chdtrc(len(values), wald)), "chi-square")


def compute_small_sample_test(values: FloatArray, covariance: Covariance) -> JointTest:
    """Use Hotelling's approximation (Pustejovsky and Tipton 2018), if the units suffice.

    With few degrees of freedom per term the covariance cannot be inverted reliably. Each term is
    then tested alone, and the smallest p-value is adjusted for their number. The choice is made
    from the degrees of freedom, not from the estimates.
    """
    is_estimable = np.isfinite(covariance.df) & (covariance.se > 0)
    values, df = values[is_estimable], covariance.df[is_estimable]
    matrix, term_count = covariance.matrix[np.ix_(is_estimable, is_estimable)], len(values)
    if not term_count:
        return JointTest()
    pooled_df = term_count / np.sum(1 / df)
    wald = _compute_wald_statistic(values, matrix)
    if pooled_df >= 2 * term_count + 2 and np.isfinite(wald):
        denominator_df = pooled_df - term_count + 1
        statistic = wald * denominator_df / (pooled_df * term_count)
        p_value = float(fdtrc(term_count, denominator_df, statistic))
        return JointTest(statistic, term_count, denominator_df, p_value, "F")
    t = np.abs(values) / np.sqrt(np.diag(matrix))
    p_values = 2 * stdtr(df, -t)
    best = np.argmin(p_values)
    p_value = min(term_count * p_values[best], 1)
    return JointTest(t[best], term_count, df[best], p_value, "t, Bonferroni")


def adjust_smallest_p_value(tests: list[JointTest], subject: str) -> JointTest:
    """Return the most significant of `tests`, Bonferroni-adjusted for their number.

    Parameters
    ----------
    tests : list of JointTest
        Those without a p-value do not count.
    subject : str
        What the tests differ in, in the plural, for `kind`.

    Returns
    -------
    JointTest
    """
    if not (tests := [test for test in tests if np.isfinite(test.p_value)]):
        return JointTest()
    best = min(tests, key=lambda test: test.p_value)
    p_value = min(best.p_value * len(tests), 1.0)
    return replace(best, p_value=p_value, kind=f"{best.kind}, adjusted for {len(tests)} {subject}")


def tabulate_specification_tests(fit: FormulaFit) -> pd.DataFrame:
    """Run RESET and White's test.

    Parameters
    ----------
    fit : FormulaFit

    Returns
    -------
    DataFrame
        One row per test. The p-value is NaN where the formula leaves nothing to test.
    """
    tests = {"RESET": compute_reset_test(fit), "White": compute_white_test(fit)}
    return pd.DataFrame([{"test": name, **vars(test)} for name, test in tests.items()])


def compute_reset_test(fit: FormulaFit) -> JointTest:
    """Test whether the square and the cube of the fitted values belong in the model.

    Parameters
    ----------
    fit : FormulaFit

    Returns
    -------
    JointTest
    """
    fitted = _compute_standardised_fit(fit)
    powers = np.column_stack([fitted**2, fitted**3])
    return compute_added_column_test(fit.regression, powers, _estimate_dispersion(fit))


def compute_white_test(fit: FormulaFit) -> JointTest:
    """Test whether the coefficients are invariant to a reweighting of the rows.

    The weights fall as the fitted value leaves its mean. The two fits differ by a multiple of
    X' diag(weights) residuals, so they agree exactly if the columns weights * X add nothing.
    Of a wide design, the columns with the largest contribution to the fit are compared.

    Parameters
    ----------
    fit : FormulaFit

    Returns
    -------
    JointTest
    """
    slopes = fit.active_indices[(fit.active_indices > 0) & ~fit.is_incidental[fit.active_indices]]
    contributions = np.abs(fit.coef[slopes]) * fit.matrix.std(axis=0)[slopes]
    largest = slopes[np.argsort(-contributions)[: MAX_COMPARED_COLUMNS - 1]]
    compared = fit.matrix[:, np.r_[0, largest]]
    compared -= compared.mean(axis=0)
    compared[:, 0] = 1
    compared /= 1 + _compute_standardised_fit(fit)[:, None] ** 2
    return compute_added_column_test(fit.regression, compared, _estimate_dispersion(fit))


def _compute_standardised_fit(fit: FormulaFit) -> FloatArray:
    """Return the fit of the predictors alone, standardised.

    A small group's effect holds its own rows' errors. Under unequal variances its powers would be
    correlated with the residuals, and a correct formula would be rejected.
    """
    fitted = fit.matrix[:, 1:] @ np.where(fit.is_incidental, 0, fit.coef)[1:]
    return (fitted - fitted.mean()) / (fitted.std() or 1)


def _estimate_dispersion(fit: FormulaFit) -> float | None:
    if fit.family.has_dispersion:
        return None
    return 1.0 if fit.family.is_categorical else float(np.mean(fit.regression.residuals**2))
