"""Residuals of an additive model, to which a forest is then fitted.

A forest shrinks slopes, and the remainder would be attributed to any correlated feature.
Linear terms and factors are therefore removed exactly, and curves by a penalised spline.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise
from uuid import UUID, uuid4

import numpy as np
from scipy.linalg import solve_triangular

from cv_schemes.typing import FloatArray, IndexArray
from model_zoo.linalg.absorption import factorize_projection
from workbench.steps.forest_tests.columns import build_additive_basis
from workbench.steps.forest_tests.problem import ForestData

FOLD_COUNT, LONG_TABLE_FOLD_COUNT = 10, 5
# Per row, on hinges of variance 1. The last one leaves straight lines.
PENALTIES = np.array([1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1e3])
MIN_PENALTY = 1e-9
BATCH_COLUMN_COUNT = 32


class AdditiveFit:
    """A cross-validated additive regression on a problem's variables, for any number of targets.

    Parameters
    ----------
    problem
        The variables, weights and units.
    rng : Generator
        Assigns units to folds.

    Attributes
    ----------
    inflation : float
        The factor by which absorbing levels understates residual variances.
    """

    def __init__(self, problem: ForestData, rng: np.random.Generator) -> None:
        # Internally, the rows are sorted by fold and run along the last axis of each array.
        # A fold is then a slice, which needs no copy.
        row_count = len(problem.w)
        fold = problem.assign_folds(LONG_TABLE_FOLD_COUNT if problem.is_long else FOLD_COUNT, rng)
        self._order = np.argsort(fold, kind="stable")
        ends = np.unique(fold, return_counts=True)[1].cumsum()
        self._folds = [slice(*pair) for pair in pairwise([0, *ends])]
        self._root_weights = np.sqrt(problem.w[self._order])
        self._problem = problem
        basis = build_additive_basis(problem.values[self._order], problem.factors)
        absorbed, self._absorbed_variables = list(basis.absorbed.values()), set(basis.absorbed)
        absorbed += [codes[self._order] for codes in problem.absorbed]
        self._project = factorize_projection(absorbed, self._root_weights) if absorbed else None
        level_count = sum(int(codes.max()) + 1 for codes in absorbed)
        self.inflation = row_count / max(row_count - level_count, 1)

        columns = self._whiten_columns(np.array(basis.columns, dtype=float))
        self._blocks, self._variables = [columns], basis.variables
        self._grams = self._compute_fold_products(columns)
        # Each training set's system is diagonalised once, for all penalties and targets.
        grams, ridge = _sum_training_folds(self._grams), row_count * MIN_PENALTY
        systems = [_diagonalize_gram(gram, basis.unpenalized_count, ridge) for gram in grams]
        self._axes, diagonals = map(np.array, zip(*systems, strict=True))
        is_penalized = np.arange(len(columns)) >= basis.unpenalized_count
        ridges = row_count * PENALTIES[: None if is_penalized.any() else 1, None] * is_penalized
        self._inverse_diagonals = (1 / (diagonals + ridges[:, None]))[..., None]
        # Per fold, the cross-products of all regressors with the added ones.
        self._border = np.zeros((len(self._folds), len(columns), 0))
        self._excluded: IndexArray = np.zeros(0, dtype=int)
        self._update_schur_complement()

    def exclude_variables(self, variables: Sequence[int], rng: np.random.Generator) -> AdditiveFit:
        """Return the regression without the variables at the indices `variables`.

        It shares this one's arrays and folds, and constrains their coefficients to zero. An
        absorbed factor has no coefficients, so excluding one takes a new fit, with folds by `rng`.
        """
        if self._absorbed_variables.intersection(variables):
            others = [j for j in range(len(self._problem.factors)) if j not in variables]
            return AdditiveFit(self._problem.select_features(others), rng)
        fit = copy(self)
        fit._excluded = np.flatnonzero(np.isin(self._variables, variables))
        fit._update_schur_complement()
        return fit

    def add_columns(self, columns: list[FloatArray]) -> None:
        """Add `columns`, each with one value per row, as unpenalised regressors."""
        new = self._whiten_columns(np.array([column[self._order] for column in columns]))
        self._blocks = [*self._blocks, new]
        products = self._compute_fold_products(new)
        with_added = products[:, len(self._variables) : -len(new)]
        self._border = np.dstack([np.hstack([self._border, with_added.mT]), products])
        self._update_schur_complement()

    def _update_schur_complement(self) -> None:
        """Eliminate the basis from the system, for each penalty and training set.

        The unknowns that remain are the added columns' coefficients, and then a Lagrange
        multiplier per excluded column. Those are scaled by the row count, as cross-products are.
        """
        row_count = len(self._order)
        side, corner = np.hsplit(_sum_training_folds(self._border), [len(self._variables)])
        corner = corner + row_count * MIN_PENALTY * np.eye(corner.shape[1])
        side = np.dstack([self._axes.mT @ side, row_count * self._axes[:, self._excluded].mT])
        padding = (0, len(self._excluded))
        self._slopes = self._inverse_diagonals * side
        self._schur = np.pad(corner, [(0, 0), padding, padding]) - side.mT @ self._slopes

    def compute_residuals(self, targets: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Fit each target, with the penalty that best predicts its held-out units.

        Parameters
        ----------
        targets : array of shape (rows, targets)

        Returns
        -------
        in_sample, held_out : arrays of shape (rows, targets)
            The residuals from the fit to all rows, and from the fits to the other folds.
        """
        targets = self._whiten_columns(targets.T.take(self._order, axis=1))
        coefs = self._select_coefficients(self._compute_fold_products(targets))
        ends = np.cumsum([len(block) for block in self._blocks])
        residuals = np.vstack([targets, targets])
        for block, coef in zip(self._blocks, np.split(coefs, ends[:-1], axis=1), strict=True):
            for fold, without_fold in zip(self._folds, coef[:-1], strict=True):
                residuals[:, fold] -= np.hstack([coef[-1], without_fold]).T @ block[:, fold]
        residuals[:, self._order] = residuals / self._root_weights
        return residuals[: len(targets)].T, residuals[len(targets) :].T

    def _select_coefficients(self, sums: FloatArray) -> FloatArray:
        """Return a column of coefficients per target: without each fold, then for all rows."""
        basis_count, target_count = len(self._variables), sums.shape[-1]
        right, added_right = np.hsplit(_sum_training_folds(sums), [basis_count])
        right = self._axes.mT @ right
        padded = np.pad(added_right, [(0, 0), (0, len(self._excluded)), (0, 0)])
        remaining = np.linalg.solve(self._schur, padded - self._slopes.mT @ right)
        rotated = self._inverse_diagonals * right - self._slopes @ remaining
        # One column per penalty and target, so that each large matrix is read once.
        basis = self._axes @ np.dstack(list(rotated))
        added = np.dstack(list(remaining))[:, : added_right.shape[1]]
        coefs = np.hstack([basis, added])
        fitted = self._grams @ basis[:-1] + self._border[:, :basis_count] @ added[:-1]
        fitted = np.hstack([fitted, self._border.mT @ coefs[:-1]])
        losses = (coefs[:-1] * (fitted - 2 * np.tile(sums, len(rotated)))).sum(axis=(0, 1))
        best = losses.reshape(-1, target_count).argmin(axis=0)
        return coefs[..., best * target_count + np.arange(target_count)]

    def _compute_fold_products(self, columns: FloatArray) -> FloatArray:
        """Return each fold's cross-products of the regressors with `columns`."""
        products = ([b[:, fold] @ columns[:, fold].T for b in self._blocks] for fold in self._folds)
        return np.array([np.vstack(by_block) for by_block in products])

    def _whiten_columns(self, columns: FloatArray) -> FloatArray:
        """Weight `columns` in place, and absorb the factors that have many levels."""
        columns *= self._root_weights
        if self._project:
            for start in range(0, len(columns), BATCH_COLUMN_COUNT):
                batch = columns[start : start + BATCH_COLUMN_COUNT].T
                batch -= self._project(batch)
        return columns


@dataclass(frozen=True)
class AdditiveRequest:
    """The arguments of an additive fit. Its copies in other processes equal it, by `key`."""

    problem: ForestData = field(compare=False)
    seed: int
    key: UUID = field(default_factory=uuid4)


@lru_cache(maxsize=1)
def fit_shared_additive(request: AdditiveRequest) -> AdditiveFit:
    """Return the fit for `request`, cached per process since it is too large to send with tasks."""
    return AdditiveFit(request.problem, np.random.default_rng(request.seed))


def _sum_training_folds(by_fold: FloatArray) -> FloatArray:
    """Return the sum without each fold in turn, and then the sum of all."""
    return by_fold.sum(axis=0) - np.concatenate([by_fold, 0 * by_fold[:1]])


def _diagonalize_gram(
    gram: FloatArray, free_count: int, ridge: float
) -> tuple[FloatArray, FloatArray]:
    """Return axes in which `gram` and the penalty are both diagonal, and the diagonal of `gram`.

    The first `free_count` columns are unpenalised but for `ridge`, which gives them full rank. The
    penalty on the others is the identity matrix, in the new axes too (Demmler and Reinsch 1975).
    """
    free, penalized = slice(free_count), slice(free_count, None)
    identity = np.eye(free_count)
    factor = np.linalg.cholesky(gram[free, free] + ridge * identity)
    whitening = solve_triangular(factor, identity, lower=True, check_finite=False)
    side = whitening @ gram[free, penalized]
    values, vectors = np.linalg.eigh(gram[penalized, penalized] - side.T @ side)
    axes = np.zeros_like(gram)
    axes[free, free], axes[penalized, penalized] = whitening.T, vectors
    axes[free, penalized] = -whitening.T @ (side @ vectors)
    return axes, np.r_[np.ones(free_count), values]
