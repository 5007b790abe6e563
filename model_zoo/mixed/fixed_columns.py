"""The fixed part of a mixed model: well-scaled columns, and the smoothness of its smooths."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, sparse

from cv_schemes.typing import FloatArray, IndexArray
from model_zoo.formula import Design, Formula, quote_name
from model_zoo.gam.smoothing_selection import SmoothingSelector
from model_zoo.linalg.column_blocks import SparseColumns, build_indicator_matrix
from model_zoo.linalg.least_squares import CrossProducts, Solution, solve_least_squares
from model_zoo.linalg.matrix import MAX_SOLVED_COLUMNS, ModelMatrix
from model_zoo.linear.effects import Absorption
from model_zoo.mixed.random_effects import MixedFit
from model_zoo.mixed.rotated_columns import Columns, RotatedColumns

_MAX_ROUNDS = 15
# Sparse products are slower per cell, so absorb a factor only if it has most of the columns.
_MIN_ABSORBED_FRACTION = 0.85


def append_dummies(design: Design, absorption: Absorption) -> tuple[Design, pd.DataFrame]:
    """Append a categorical term for each absorbed factor, since REML integrates over its effects.

    Parameters
    ----------
    design : Design
    absorption : Absorption

    Returns
    -------
    tuple[Design, DataFrame]
        A design that starts with the columns of `design`, and the training rows that it reads.
    """
    formula, X = design.formula, absorption.training.X
    if not formula.absorbed:
        return design, X
    names = [f"effects of {name}" for name in formula.absorbed_names]
    X = X.assign(**dict(zip(names, absorption.factors, strict=True)))
    dummies = Formula.from_terms(f"C({quote_name(name)})" for name in names).terms
    formula = replace(formula, terms=(*formula.terms, *dummies), absorbed=())
    extended = Design.learn(formula, X, absorption.training.w)
    return replace(extended, codings=extended.codings | design.codings), X


def build_dummy_map(design: Design, width: int) -> sparse.csr_array:
    """Build the matrix that keeps `width` coefficients, and adds the mean dummy to the intercept.

    Parameters
    ----------
    design : Design
        The result of `append_dummies`.
    width : int
        The number of columns before the dummies.

    Returns
    -------
    csr_array of shape (width, design.width)
    """
    shares = [
        block.levels[0].shares[1:]
        for block in design.blocks
        if block.width and design.slices[block.term.text].start >= width
    ]
    columns = np.arange(design.width)
    values = np.concatenate([np.ones(width), *shares])
    return sparse.csr_array((values, (columns * (columns < width), columns)), (width, design.width))


def build_fixed_matrix(design: Design, X: pd.DataFrame) -> ModelMatrix:
    """Build the fixed columns, with a factor absorbed if that is faster.

    Parameters
    ----------
    design : Design
    X : DataFrame

    Returns
    -------
    ModelMatrix
    """
    if design.width > MAX_SOLVED_COLUMNS:
        raise design.make_width_error(f"The limit for a mixed model is {MAX_SOLVED_COLUMNS:,}")
    largest = max((block.width for block in design.blocks if block.is_factor), default=0)
    absorb = largest > _MIN_ABSORBED_FRACTION * design.width
    matrix = ModelMatrix.from_design(design, X, absorb=absorb)
    design.check_cell_count(len(X), matrix.width)
    return matrix


@dataclass(frozen=True)
class FixedColumns:
    """Columns, rotated so that their weighted cross-products and the penalty add up to I.

    With an absorbed factor they are sparse: deviations from the levels' means, then one column
    per level.

    Attributes
    ----------
    columns : RotatedColumns or SparseColumns
    penalty_root : ndarray
        The penalty on the rotated coefficients is `|penalty_root @ coef|^2`.
    rotation : array or sparse matrix
        Turns the rotated coefficients into the matrix's coefficients and absorbed effects.
    """

    columns: Columns
    penalty_root: FloatArray
    rotation: Any
    solution: Solution

    @classmethod
    def from_matrix(
        cls,
        matrix: ModelMatrix,
        w: FloatArray,
        products: CrossProducts,
        order: IndexArray,
        penalty: FloatArray,
    ) -> FixedColumns:
        """Rotate the columns `order` of `matrix`, given its `products` and diagonal `penalty`.

        Parameters
        ----------
        matrix : ModelMatrix
        w : ndarray
            Row weights.
        products : CrossProducts
        order : ndarray of int
        penalty : ndarray

        Returns
        -------
        FixedColumns
        """
        solution = solve_least_squares(products, penalty, order)
        rotation = solution.compute_orthonormalizer()
        penalised = solution.active_indices[penalty[solution.active_indices] > 0]
        penalty_root = (np.sqrt(penalty)[:, None] * rotation)[penalised]
        if (codes := matrix.absorbed) is None:
            return cls(RotatedColumns(matrix, rotation), penalty_root, rotation, solution)
        values, totals = matrix @ rotation, np.bincount(codes, w)
        means = build_indicator_matrix(codes, len(totals), w / totals[codes]).T @ values
        scales = totals**-0.5
        levels = build_indicator_matrix(codes, len(totals), scales[codes])
        stacked = sparse.hstack([sparse.csr_array(values - means[codes]), levels], format="csr")
        return cls(
            SparseColumns(np.arange(stacked.shape[1]), stacked),
            np.pad(penalty_root, [(0, 0), (0, len(totals))]),
            sparse.block_array([[rotation, None], [-means, sparse.diags_array(scales)]]).tocsr(),
            solution,
        )

    def rotate_coefficients(self, coef: FloatArray, weighted_link: FloatArray) -> FloatArray:
        """Return `coef` in terms of `columns`. `weighted_link` excludes the offset.

        Parameters
        ----------
        coef : ndarray
        weighted_link : ndarray

        Returns
        -------
        ndarray
        """
        rotated = self.solution.factor.T @ coef[self.solution.active_indices]
        if len(rotated) == len(self.columns.indices):  # No factor is absorbed.
            return rotated
        return np.r_[rotated, self.columns.multiply_transposed(weighted_link)[len(rotated) :]]

    def unrotate_fit(self, fit: MixedFit) -> MixedFit:
        """Return a `fit` to `columns` in terms of the original columns.

        Parameters
        ----------
        fit : MixedFit

        Returns
        -------
        MixedFit
        """
        covariance = self.rotation @ (self.rotation @ fit.coef_covariance).T
        return replace(fit, coef=self.rotation @ fit.coef, coef_covariance=covariance)

    def compute_information(self, fit: MixedFit) -> FloatArray:
        """Return the information on the matrix's coefficients, absorbed levels profiled out.

        Parameters
        ----------
        fit : MixedFit

        Returns
        -------
        ndarray
        """
        size, full = len(self.solution.active_indices), fit.information
        reduced = full[:size, :size]
        if len(full) > size:
            level_factor = linalg.cholesky(full[size:, size:], lower=True)
            whitened = linalg.solve_triangular(level_factor, full[size:, :size], lower=True)
            reduced = reduced - whitened.T @ whitened
        factor = np.zeros((len(self.solution.coef), size))
        factor[self.solution.active_indices] = self.solution.factor
        return factor @ reduced @ factor.T


def fit_smooths(
    rotate_columns: Callable[[FloatArray], FixedColumns],
    fit_columns: Callable[[FixedColumns], MixedFit],
    fixed: FixedColumns,
    selector: SmoothingSelector,
) -> MixedFit:
    """Estimate the smoothing parameters and the variances in turn.

    For a Gaussian outcome both steps raise the restricted likelihood of mgcv's `bs="re"`.

    Parameters
    ----------
    rotate_columns : callable
        Returns the columns for a diagonal penalty.
    fit_columns : callable
        Fits the mixed model to such columns.
    fixed : FixedColumns
        The columns under the initial penalty.
    selector : SmoothingSelector

    Returns
    -------
    MixedFit
        In terms of the original columns.
    """
    selector, is_penalised = replace(selector, family=None), selector.penalties.any(axis=0)
    fit, width = fit_columns(fixed), is_penalised.size
    coef, information = (fixed.rotation @ fit.coef)[:width], fixed.compute_information(fit)
    for _ in range(_MAX_ROUNDS):
        variance = fit.residual_variance or 1.0
        # Unpenalised coefficients do not affect the smoothing parameters, and may be large.
        smooth_coef = is_penalised * coef / np.sqrt(variance)
        score = information @ smooth_coef + selector.total_penalty * smooth_coef
        fixed = rotate_columns(selector(CrossProducts(information, score, 0.0, 1.0), 0.0))
        fit, previous = fit_columns(fixed), coef
        coef, information = (fixed.rotation @ fit.coef)[:width], fixed.compute_information(fit)
        if (coef - previous) @ information @ (coef - previous) < 1e-4 * variance:
            break
    return fixed.unrotate_fit(fit)
