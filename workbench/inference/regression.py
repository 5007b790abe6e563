"""A least-squares fit whose linear functions come with robust intervals."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.linalg import solve_triangular
from scipy.special import stdtr, stdtrit

from cv_schemes.dependence.kernels import CovarianceKernel
from cv_schemes.typing import FloatArray, IndexArray
from model_zoo.linalg.least_squares import orthonormalize_columns
from workbench.inference.sandwich import ClassicSandwich, Covariance, Sandwich
from workbench.inference.whitening import Whitening

EXACT_FIT_TOLERANCE = 1e-12
WHITENING_CHUNK_CELLS = 8_000_000


class Regression:
    """Least squares of `y` on `matrix`, after both have passed through `whitening`.

    Parameters
    ----------
    matrix : array of shape (rows, columns)
        A column that the earlier ones determine is aliased, and gets the coefficient 0.
    y : array of shape (rows,)
    whitening : Whitening
    kernels : sequence of CovarianceKernel
        The declared kinds of dependence.
    classic : bool
        Whether to use HC1, if `kernels` is empty.
    rank : int, optional
        The rank that a fit has already decided. Exactly the first `rank` columns are then used.
    overwrite : bool
        Whether `basis` may take the memory of `matrix`. `whitening` must then add no rows.

    Attributes
    ----------
    coef : array of shape (columns,)
    active_indices : array of int
        The indices of the columns that are not aliased.
    basis, residuals : arrays
        An orthonormal basis of those columns, and the residuals, both whitened.
    is_exact : bool
        Whether the residuals are only rounding error.

    Examples
    --------
    >>> x = np.array([0.0, 1, 2, 3, 4, 5])
    >>> fit = Regression(np.c_[np.ones(6), x], 2 * x + [1, -1, 0, 0, -1, 1], Whitening(np.ones(6)))
    >>> fit.estimate_contrasts(np.array([[0.0, 1.0]]))[["estimate", "se"]].round(2).to_numpy()
    array([[2.  , 0.33]])
    """

    def __init__(
        self,
        matrix: FloatArray,
        y: FloatArray,
        whitening: Whitening,
        kernels: Sequence[CovarianceKernel] = (),
        *,
        classic: bool = False,
        rank: int | None = None,
        overwrite: bool = False,
    ) -> None:
        self.whitening, self.kernels = whitening, kernels
        self.classic = classic and not kernels
        self._norms = norms = whitening.compute_norms(matrix)
        if rank is not None:
            norms = np.where(np.arange(matrix.shape[1]) < rank, 0, np.inf)
        if overwrite:
            step = max(WHITENING_CHUNK_CELLS // len(matrix), 1)
            for start in range(0, matrix.shape[1], step):
                columns = matrix[:, start : start + step]
                columns[:] = whitening.whiten_columns(columns)
        self.active_indices, self.basis, self._triangle = orthonormalize_columns(
            matrix if overwrite else whitening.whiten_columns(matrix), norms, overwrite
        )
        target = whitening.whiten_columns(y[:, None])[:, 0]
        projection = self.basis.T @ target
        self.residuals = target - self.basis @ projection
        max_norm = EXACT_FIT_TOLERANCE * whitening.compute_norms(y[:, None])[0]
        self.is_exact = np.linalg.norm(self.residuals) <= max_norm
        self._active_triangle = self._triangle[:, self.active_indices]
        self.coef = np.zeros(matrix.shape[1])
        self.coef[self.active_indices] = solve_triangular(self._active_triangle, projection)

    @cached_property
    def _sandwich(self) -> Sandwich:
        return self.build_sandwich(self.basis, self.residuals)

    def build_sandwich(self, basis: FloatArray, residuals: FloatArray) -> Sandwich:
        """Return the covariance estimator for another `basis` and `residuals` on the same rows."""
        sandwich_class = ClassicSandwich if self.classic else Sandwich
        return sandwich_class(basis, residuals, self.whitening, self.kernels)

    def compute_directions(self, contrasts: FloatArray) -> FloatArray:
        """Return each row of `contrasts` as a column in the coordinates of the basis."""
        active_contrasts = contrasts[:, self.active_indices]
        return solve_triangular(self._active_triangle, active_contrasts.T, trans="T")

    def is_identified(self, contrasts: FloatArray) -> IndexArray:
        """Return a mask of the `contrasts` that do not depend on which columns are aliased."""
        directions = self.compute_directions(contrasts)
        discrepancy = np.abs(directions.T @ self._triangle - contrasts) / self._norms
        return discrepancy.max(axis=1) <= 1e-7 * np.linalg.norm(directions, axis=0)

    def compute_covariance(self, contrasts: FloatArray) -> Covariance:
        """Return the robust covariance of the rows of `contrasts`."""
        return self._sandwich.compute_covariance(self.compute_directions(contrasts))

    def estimate_contrasts(self, contrasts: FloatArray) -> pd.DataFrame:
        """Return the estimate and interval of each row of `contrasts`; NaN if not identified."""
        covariance = self.compute_covariance(contrasts)
        table = compute_intervals(contrasts @ self.coef, covariance.se, covariance.df)
        table.loc[~self.is_identified(contrasts)] = np.nan
        return table


def compute_intervals(estimate: FloatArray, se: FloatArray, df: FloatArray) -> pd.DataFrame:
    """Compute 95% t intervals and two-sided p-values.

    Parameters
    ----------
    estimate, se, df : arrays
        Estimates, standard errors and degrees of freedom. Where `df` is NaN, so is the interval.

    Returns
    -------
    DataFrame
        Those three columns, and `low`, `high` and `p_value`.
    """
    se = np.where(np.isnan(df), np.nan, se)
    margin = stdtrit(df, 0.975) * se
    with np.errstate(divide="ignore", invalid="ignore"):
        p_value = 2 * stdtr(df, -np.abs(estimate / se))
    table = pd.DataFrame({"estimate": estimate, "se": se, "df": df})
    return table.assign(low=estimate - margin, high=estimate + margin, p_value=p_value)
