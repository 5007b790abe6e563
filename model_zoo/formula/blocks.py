"""The columns of one term, and its prediction for combinations of levels absent in training."""

from dataclasses import dataclass
from functools import reduce
from itertools import product
from math import prod

import numpy as np
import pandas as pd
from scipy import sparse

from cv_schemes.typing import FloatArray, IndexArray
from model_zoo.formula.bases import BSplines, CubicSplines, Smooth, SmoothMargin, multiply_rowwise
from model_zoo.formula.coding import Basis
from model_zoo.formula.formula import Factor, Term
from model_zoo.formula.levels import Levels
from model_zoo.formula.spatial import SpatialSmooth

MAX_SWEEPS = 1000


def compute_cell_shares(
    codes: list[IndexArray], shape: list[int], weights: FloatArray
) -> FloatArray:
    """Compute the fraction of the weight in each combination of levels.

    Parameters
    ----------
    codes : list[ndarray of int]
        Each row's level in each factor.
    shape : list[int]
        Each factor's level count.
    weights : ndarray

    Returns
    -------
    ndarray
        With one axis per factor.
    """
    cells = np.ravel_multi_index(codes, shape)
    return (np.bincount(cells, weights, prod(shape)) / weights.sum()).reshape(shape)


def impute_unseen_cells(table: FloatArray, shares: FloatArray) -> FloatArray:
    """Set each combination of levels without training rows to the fit without the interaction.

    That fit does not depend on the reference levels.

    Parameters
    ----------
    table : ndarray
        Effects, with the factors as the leading axes.
    shares : ndarray
        From `compute_cell_shares`.

    Returns
    -------
    ndarray
        Of the shape of `table`.

    Examples
    --------
    >>> impute_unseen_cells(np.array([[0.0, 1], [10, 0]]), np.array([[1, 1], [1, 0]]) / 3).round(6)
    array([[ 0.,  1.],
           [10., 11.]])
    """
    factors = range(shares.ndim)
    shares = shares.reshape(shares.shape + (1,) * (table.ndim - shares.ndim))
    totals = [np.maximum(shares.sum(axis, keepdims=True), 1e-300) for axis in factors]
    fitted = np.zeros(table.shape)
    for _ in range(MAX_SWEEPS):
        previous = fitted
        for axis, total in zip(factors, totals, strict=True):
            fitted = fitted + (shares * (table - fitted)).sum(axis, keepdims=True) / total
        if np.abs(fitted - previous).max() <= 1e-13 * np.abs(table).max():
            break
    return np.where(shares > 0, table, fitted)


@dataclass(frozen=True)
class CodedFactor:
    """A factor as one term codes it.

    Parameters
    ----------
    factor : Factor
        With any learned bounds and origins in its syntax trees.
    coding : Basis or Levels
    dropped : int
        1 if the reference level has no column, else 0.
    """

    factor: Factor
    coding: Basis | Levels
    dropped: int = 0

    @property
    def width(self) -> int:
        """The number of columns."""
        if isinstance(self.coding, Levels):
            return len(self.coding.labels) - self.dropped
        return self.coding.width

    @property
    def names(self) -> list[str]:
        """The name of each column."""
        text = self.factor.text
        if isinstance(self.coding, Levels):
            prefix = "T." * self.dropped
            return [f"{text}[{prefix}{label}]" for label in self.coding.labels[self.dropped :]]
        if self.factor.function is None:
            return [text]
        if self.factor.function == "cycle":
            return [f"{text}[{('sin', 'cos')[j % 2]}{j // 2 + 1}]" for j in range(self.width)]
        return [f"{text}[{j + 1}]" for j in range(self.width)]

    def evaluate(self, X: pd.DataFrame) -> FloatArray:
        """Return the level code of each row of `X`, or the basis in shape (rows, width).

        Parameters
        ----------
        X : DataFrame

        Returns
        -------
        ndarray
        """
        if isinstance(self.coding, Levels):
            return self.coding.get_codes(self.factor.evaluate_categories(X))
        return self.coding(*self.factor.evaluate_numbers(X))

    def to_dense(self, X: pd.DataFrame) -> FloatArray:
        """Return the columns on the rows of `X`. An unseen level gets the levels' shares.

        Parameters
        ----------
        X : DataFrame

        Returns
        -------
        ndarray of shape (rows, width)
        """
        values = self.evaluate(X)
        if not isinstance(self.coding, Levels):
            return values
        columns = (values[:, None] == np.arange(self.dropped, len(self.coding.labels))) * 1.0
        columns[values == len(self.coding.labels)] = self.coding.shares[self.dropped :]
        return columns


@dataclass(frozen=True)
class TermBlock:
    """The columns of one term: each product of one column from each part.

    Parameters
    ----------
    term : Term
    parts : tuple[CodedFactor, ...]
    """

    term: Term
    parts: tuple[CodedFactor, ...]

    @property
    def width(self) -> int:
        """The number of columns."""
        return prod(part.width for part in self.parts)

    @property
    def names(self) -> list[str]:
        """The name of each column."""
        return [":".join(n[::-1]) for n in product(*(part.names for part in self.parts[::-1]))]

    @property
    def cell_count(self) -> int:
        """The number of combinations of levels that have columns."""
        return prod(part.width for part in self.parts if isinstance(part.coding, Levels))

    @property
    def is_factor(self) -> bool:
        """Whether this is the main effect of a categorical variable."""
        return len(self.parts) == 1 and isinstance(self.parts[0].coding, Levels)

    @property
    def levels(self) -> list[Levels]:
        """The levels of each categorical part."""
        return [part.coding for part in self.parts if isinstance(part.coding, Levels)]

    @property
    def reference_counts(self) -> IndexArray:
        """Each column's count of reference levels; all 0 without a `ref=`.

        A level that `ref=` names counts for more than all default references together.
        """
        counts = np.zeros([part.width for part in self.parts], dtype=np.intp)
        if counts.size and any("ref" in part.factor.options for part in self.parts):
            for axis, part in enumerate(self.parts):
                if isinstance(part.coding, Levels) and not part.dropped:
                    weight = len(self.parts) if "ref" in part.factor.options else 1
                    np.moveaxis(counts, axis, 0)[0] += weight
        return counts.ravel(order="F")

    def get_codes(self, X: pd.DataFrame) -> list[IndexArray]:
        """Return the level codes of the rows of `X` in each categorical part.

        Parameters
        ----------
        X : DataFrame

        Returns
        -------
        list[ndarray]
            One array per categorical part.
        """
        return [part.evaluate(X) for part in self.parts if isinstance(part.coding, Levels)]

    def to_dense(self, X: pd.DataFrame) -> FloatArray:
        """Return the columns on the rows of `X`, in shape (rows, width).

        Parameters
        ----------
        X : DataFrame

        Returns
        -------
        ndarray of shape (rows, width)
        """
        return reduce(multiply_rowwise, (part.to_dense(X) for part in self.parts))

    def to_sparse(self, X: pd.DataFrame) -> sparse.csr_array:
        """Return the columns of `to_dense` as a sparse matrix. `X` must have no unseen level.

        Parameters
        ----------
        X : DataFrame

        Returns
        -------
        sparse.csr_array
        """
        values, indices, stride = np.ones((len(X), 1)), np.zeros((len(X), 1), dtype=np.intp), 1
        for part in self.parts:
            part_values = part.evaluate(X)
            if isinstance(part.coding, Levels):
                values = values * (part_values >= part.dropped)[:, None]
                indices = indices + stride * np.maximum(part_values - part.dropped, 0)[:, None]
            else:
                values = multiply_rowwise(values, part_values)
                steps = stride * np.arange(part.width)
                indices = (steps[:, None] + indices[:, None, :]).reshape(values.shape)
            stride *= part.width
        starts = np.arange(len(X) + 1) * values.shape[1]
        return sparse.csr_array((values.ravel(), indices.ravel(), starts), (len(X), self.width))

    def multiply(
        self, X: pd.DataFrame, coef: FloatArray, shares: FloatArray | None = None
    ) -> FloatArray:
        """Multiply the columns by coefficients, without forming a column for any level.

        Parameters
        ----------
        X : DataFrame
        coef : ndarray
            One per column.
        shares : ndarray, optional
            From `compute_cell_shares`, if some combinations of levels had no training rows.

        Returns
        -------
        ndarray
            One value per row.
        """
        if (spline := self._get_single_spline()) is not None:
            return spline.evaluate_curve(self.parts[0].factor.evaluate_numbers(X)[0], coef)
        if len(self.parts) == 1 and isinstance(surface := self.parts[0].coding, SpatialSmooth):
            first, second = self.parts[0].factor.evaluate_numbers(X)
            return surface.evaluate_surface(first, second, coef)
        if not self.levels:
            return self.to_dense(X).dot(coef)
        # `table` gets an axis per category, with 0 for a reference level and the average for an
        # unseen one, and a last axis for the numeric columns. Each row looks up its slopes there.
        table = coef.reshape([part.width for part in self.parts], order="F")
        factors, numeric = [], []
        for axis, part in enumerate(self.parts):
            if isinstance(part.coding, Levels):
                table = np.insert(table, [0] * part.dropped, 0.0, axis)
                factors.append(axis)
            else:
                numeric.append(part.evaluate(X))
        table = np.moveaxis(table, factors, range(len(factors)))
        table = table.reshape((*table.shape[: len(factors)], -1), order="F")
        if shares is not None:
            table = impute_unseen_cells(table, shares)
        for axis, levels in enumerate(self.levels):
            average = np.tensordot(levels.shares, table, (0, axis))
            table = np.concatenate([table, np.expand_dims(average, axis)], axis)
        slopes = table[tuple(self.get_codes(X))]
        if not numeric:
            return slopes[:, 0]
        return np.einsum("...j,...j->...", reduce(multiply_rowwise, numeric), slopes)

    def _get_single_spline(self) -> BSplines | CubicSplines | SmoothMargin | None:
        coding = self.parts[0].coding if len(self.parts) == 1 else None
        if isinstance(coding, Smooth) and len(coding.margins) == 1:
            return coding.margins[0]
        return coding if isinstance(coding, BSplines | CubicSplines) else None
