"""Smoothing parameters by REML, and their cross-validated adjustment for dependent rows.

The criterion is that of Wood (2011) for the working least-squares problem, as in Wood, Goude and
Shaw (2015). Every penalty is diagonal, so its derivatives need only one inverse, whose size is
the number of penalised columns.

REML treats dependent rows as independent, and so undersmooths. It is rerun with an inflated
dispersion, which flattens weakly supported curves first, and held-out units select the inflation.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from cv_schemes.families import Family
from cv_schemes.typing import FloatArray, IndexArray
from model_zoo.formula import Design
from model_zoo.formula.bases import Smooth
from model_zoo.formula.blocks import TermBlock
from model_zoo.formula.spatial import SpatialSmooth
from model_zoo.linalg.irls import GlmFit
from model_zoo.linalg.least_squares import (
    CrossProducts,
    ReducedProblem,
    Solution,
    solve_least_squares,
)
from model_zoo.linalg.matrix import ModelMatrix

MAX_STEPS = 60
MAX_LOG_STEP = 4.0
GRADIENT_TOLERANCE = 0.02
# Below this the criterion counts as flat in a parameter, as it is once a curve has become a line.
MIN_CURVATURE = 1e-4
# A penalty's bounds, as a multiple of the data's information on the columns that it acts on.
MIN_PENALTY_RATIO, MAX_PENALTY_RATIO = 1e-5, 1e6
INFLATION_FACTORS = 4.0 ** np.arange(1, 9)
EARLY_STOPPING_ROUNDS = 2


@dataclass
class SmoothingSelector:
    """A penalty function for `fit_irls`: Newton's method on the restricted likelihood.

    Attributes
    ----------
    penalties : array of shape (parameters, columns)
        For each smoothing parameter, the diagonal of its penalty.
    order : array of int
        As in `solve_least_squares`.
    row_count : int
        The number of rows, less the levels of an absorbed factor.
    family : Family or None
        None if the cross-products are already divided by the dispersion.
    inflation : float
        The factor by which the dispersion is inflated.
    log_parameters : array or None
        The logarithms of the last estimates, from which the next call starts.
    dispersion : float
        The last estimate.
    """

    penalties: FloatArray
    order: IndexArray
    row_count: int
    family: Family | None
    inflation: float = 1.0
    log_parameters: FloatArray | None = None
    dispersion: float = 1.0

    @classmethod
    def from_design(cls, design: Design, matrix: ModelMatrix, family: Family) -> SmoothingSelector:
        """Return a selector with a parameter per direction and `by` level of each smooth.

        Parameters
        ----------
        design : Design
        matrix : ModelMatrix
        family : Family

        Returns
        -------
        SmoothingSelector
        """
        penalties = []
        for block in list_smooth_blocks(design):
            smooth = block.parts[0].coding
            assert isinstance(smooth, Smooth | SpatialSmooth)
            indices = matrix.get_column_indices(design.slices[block.term.text])
            for columns in indices.reshape(-1, smooth.width):
                for diagonal in filter(np.any, smooth.build_penalties()):
                    penalties.append(np.zeros(matrix.width))
                    penalties[-1][columns] = diagonal
        rows = max(matrix.row_count - matrix.absorbed_level_count, 1)
        return cls(np.array(penalties).reshape(-1, matrix.width), matrix.order, rows, family)

    def __call__(self, products: CrossProducts, pearson: float) -> FloatArray:
        """Return `total_penalty`, estimated from `products` and `pearson`."""
        likelihood = _RestrictedLikelihood(products, self.penalties, self.order)
        low, start, high = _compute_bounds(self.penalties, products.xx.diagonal())
        start = start if self.log_parameters is None else self.log_parameters
        log_values = np.clip(start, low, high)
        solution = likelihood.solve(log_values)
        for _ in range(MAX_STEPS):
            inverse = solution.compute_inverse()
            squared_error = likelihood.products.compute_squared_error(solution.coef)
            edf = likelihood.unpenalized_rank + float(np.vdot(inverse, likelihood.products.xx))
            self.dispersion = self.estimate_dispersion(products, squared_error, edf, pearson)
            scale = self.dispersion * self.inflation
            coef = solution.coef / np.sqrt(scale)
            gradient, hessian = likelihood.compute_derivatives(log_values, coef, inverse)
            is_free = ~(
                (log_values <= low) & (gradient > 0) | (log_values >= high) & (gradient < 0)
            )
            is_free &= np.abs(gradient) + np.abs(hessian.diagonal()) > MIN_CURVATURE
            if np.abs(gradient[is_free]).max(initial=0) < GRADIENT_TOLERANCE:
                break
            step = np.zeros(len(log_values))
            step[is_free] = _compute_newton_step(
                gradient[is_free], hessian[np.ix_(is_free, is_free)]
            )
            current = likelihood.compute_criterion(log_values, solution, scale)
            for step_size in 0.3 ** np.arange(6):
                trial = np.clip(log_values + step_size * step, low, high)
                candidate = likelihood.solve(trial)
                if likelihood.compute_criterion(trial, candidate, scale) < current:
                    log_values, solution = trial, candidate
                    break
            else:
                break
        self.log_parameters = log_values
        return self.total_penalty

    @property
    def total_penalty(self) -> FloatArray:
        """The diagonal of the total penalty, as last estimated."""
        if self.log_parameters is None:
            return self.penalties.sum(axis=0)
        return np.exp(self.log_parameters) @ self.penalties

    def estimate_dispersion(
        self, products: CrossProducts, squared_error: float, edf: float, pearson: float
    ) -> float:
        """Return the dispersion of a penalised fit to `products`.

        Parameters
        ----------
        products : CrossProducts
        squared_error, edf : float
            The fit's weighted sum of squared residuals, and its effective degrees of freedom.
        pearson : float
            The Pearson statistic. Under least squares, `squared_error` replaces it.

        Returns
        -------
        float
        """
        if self.family is None:
            return 1.0
        if self.family.is_least_squares:
            pearson = squared_error
        if self.family.has_dispersion:  # The criterion divides by it, also after an exact fit.
            pearson = max(pearson, 1e-13 * products.yy, 1e-200)
        return self.family.estimate_dispersion(pearson, max(self.row_count - edf, 0.5))


class _RestrictedLikelihood(ReducedProblem):
    """The criterion in the log smoothing parameters, with the unpenalised columns eliminated."""

    def __init__(self, products: CrossProducts, penalties: FloatArray, order: IndexArray) -> None:
        super().__init__(products, penalties.any(axis=0), order)
        self.penalties = penalties[:, self.penalized]
        self.sparse_penalties = sparse.csr_array(self.penalties)

    def solve(self, log_values: FloatArray) -> Solution:
        return solve_least_squares(self.products, np.exp(log_values) @ self.penalties)

    def compute_criterion(self, log_values: FloatArray, solution: Solution, scale: float) -> float:
        """Return minus twice the restricted log-likelihood at the dispersion `scale`."""
        total = (np.exp(log_values) @ self.penalties)[solution.active_indices]
        deviance = (self.products.yy - solution.coef @ self.products.xy) / scale
        return deviance + solution.log_determinant - np.log(total).sum()

    def compute_derivatives(
        self, log_values: FloatArray, coef: FloatArray, inverse: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the gradient and the Hessian. `coef` is divided by the root of the dispersion."""
        values, variances = np.exp(log_values), inverse.diagonal()
        prior_variances = (variances > 0) / (values @ self.penalties)
        gradient = values * (self.penalties @ (coef**2 + variances - prior_variances))
        # Minus the Hessian in the diagonal entries of the total penalty.
        curvature = np.outer(2 * coef, coef)
        curvature += inverse
        curvature *= inverse
        curvature.flat[:: len(coef) + 1] -= prior_variances**2
        hessian = self.sparse_penalties @ (self.sparse_penalties @ curvature).T
        return gradient, np.diag(gradient) - values[:, None] * hessian * values


def _compute_bounds(penalties: FloatArray, information: FloatArray) -> FloatArray:
    """Return the lower bound, initial value and upper bound of each log parameter."""
    parameters, columns = np.nonzero((penalties > 0) & (information > 0))
    ratios = np.log(information[columns] / penalties[parameters, columns])
    ratios = ratios[np.lexsort((ratios, parameters))]
    informed, first, counts = np.unique(parameters, return_index=True, return_counts=True)
    medians = (ratios[first + (counts - 1) // 2] + ratios[first + counts // 2]) / 2
    bounds = np.zeros((3, len(penalties)))
    bounds[:, informed] = (
        ratios[first] + np.log(MIN_PENALTY_RATIO),
        medians - 2,
        ratios[first + counts - 1] + np.log(MAX_PENALTY_RATIO),
    )
    return bounds


def list_smooth_blocks(design: Design) -> list[TermBlock]:
    """Return the `s()` and `te()` blocks of `design`.

    Parameters
    ----------
    design : Design

    Returns
    -------
    list[TermBlock]
    """
    return [block for block in design.blocks if block.parts[0].factor.is_smooth and block.width]


def _compute_newton_step(gradient: FloatArray, hessian: FloatArray) -> FloatArray:
    """Return a descent step even if `hessian` is indefinite, bounded along each eigenvector."""
    values, vectors = np.linalg.eigh(hessian)
    coordinates = -(gradient @ vectors) / np.maximum(np.abs(values), MIN_CURVATURE)
    return vectors @ np.clip(coordinates, -MAX_LOG_STEP, MAX_LOG_STEP)


def tune_inflation(
    selector: SmoothingSelector,
    fit: GlmFit,
    split_products: Sequence[tuple[CrossProducts, CrossProducts]],
) -> SmoothingSelector:
    """Select the inflation of the dispersion that predicts the inner test rows best.

    Parameters
    ----------
    selector : SmoothingSelector
    fit : GlmFit
        The fit with `selector`.
    split_products : sequence of (CrossProducts, CrossProducts)
        Those of the working problem of `fit`, in each inner split's training and test rows.

    Returns
    -------
    SmoothingSelector
        `selector`, or a fitted copy with more inflation.
    """
    is_penalized = selector.penalties.any(axis=0)
    problems = [
        (ReducedProblem(train, is_penalized, selector.order), test)
        for train, test in split_products
    ]

    def compute_error(penalty: FloatArray) -> float:
        return sum(
            test.compute_squared_error(train.compute_coefficients(penalty))
            for train, test in problems
        )

    best = candidate = selector
    min_error, failures = compute_error(fit.penalty), 0
    for factor in INFLATION_FACTORS:
        # After early stopping the last factor is still tried: it makes nearly every curve a line.
        if failures >= EARLY_STOPPING_ROUNDS and factor < INFLATION_FACTORS[-1]:
            continue
        candidate = replace(candidate, inflation=float(factor * selector.inflation))
        error = compute_error(candidate(fit.products, fit.pearson))
        if error < min_error:
            best, min_error, failures = candidate, error, 0
        else:
            failures += 1
    return best
