"""Inner products of one vector with every hinge of every variable, in one pass over the rows.

Rows are summed into the bins between candidate knots, and the sums are accumulated from the right.
Each row keeps its distance to its bin's knot, so the products are exact.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from cv_schemes.typing import FloatArray, IndexArray


def select_candidate_knots(x: FloatArray, count: int) -> FloatArray:
    """Select observed values at evenly spaced ranks, starting with the minimum.

    Parameters
    ----------
    x : ndarray
    count : int
        The maximum number of knots.

    Returns
    -------
    ndarray
        Distinct and sorted, in the units of `x`.
    """
    ordered = np.sort(x)
    distinct = ordered[np.r_[True, np.diff(ordered) > 0]]
    if len(distinct) <= count:
        return distinct
    return np.unique(ordered[np.arange(count) * len(x) // count])


def _assign_bins(x: FloatArray, knots: FloatArray) -> IndexArray:
    """Return the index of the last knot at or below each value. A sort is faster than searches."""
    order, bins = np.argsort(x), np.empty(len(x), dtype=np.intp)
    counts = np.diff(np.searchsorted(x[order], knots), append=len(x))
    bins[order] = np.repeat(np.arange(len(knots)), counts)
    return bins


def _accumulate_from_right(values: FloatArray) -> FloatArray:
    return np.cumsum(values[:, ::-1], axis=1)[:, ::-1]


def _shift_left(values: FloatArray) -> FloatArray:
    """Return each bin's right neighbour, and 0 for the last bin."""
    return np.concatenate([values[:, 1:], np.zeros_like(values[:, :1])], axis=1)


def _replace_data(matrix: sparse.csc_array, values: FloatArray) -> sparse.csc_array:
    return sparse.csc_array((values, matrix.indices, matrix.indptr), matrix.shape)


class CandidateProducts(NamedTuple):
    """The inner products that determine the candidates' gains. The first axis is the candidates.

    A candidate's base is the linear term of its variable or, for a level, the level itself.

    Attributes
    ----------
    squares, base_products : ndarray
        The products with itself and with its base, both orthogonalised against the model.
    residual_products : ndarray
    min_squares : ndarray
        The value of `squares` below which the model spans the candidate.
    """

    squares: FloatArray
    base_products: FloatArray
    residual_products: FloatArray
    min_squares: FloatArray

    def remove_projections(self, products: FloatArray, base_indices: IndexArray) -> None:
        """Orthogonalise the candidates against further basis vectors, in place.

        Parameters
        ----------
        products : ndarray
            The candidates' products with those vectors, which are the last axis.
        base_indices : ndarray of int
        """
        self.squares[:] -= np.einsum("...j,...j->...", products, products)
        self.base_products[:] -= np.einsum("...j,...j->...", products, products[base_indices])

    def compute_gains(
        self, base_indices: IndexArray, can_enter: FloatArray | bool, can_be_knot: FloatArray | bool
    ) -> tuple[FloatArray, FloatArray]:
        """Compute the squared error that each candidate's base removes, and then its hinge.

        Parameters
        ----------
        base_indices : ndarray of int
        can_enter, can_be_knot : ndarray of bool, or bool
            Whether a candidate is allowed as a base, and as a hinge.

        Returns
        -------
        tuple[ndarray, ndarray]
        """
        is_new = (self.squares > self.min_squares) & can_enter
        inverse = np.divide(1.0, self.squares, out=np.zeros(is_new.shape), where=is_new)
        inverse, base_residuals = inverse[base_indices], self.residual_products[base_indices]
        squares = self.squares - self.base_products**2 * inverse
        inner = self.residual_products - self.base_products * base_residuals * inverse
        is_hinge = can_be_knot & (squares > self.min_squares)
        is_hinge[base_indices] = False
        hinge_gains = np.divide(inner**2, squares, out=np.zeros(is_new.shape), where=is_hinge)
        return base_residuals**2 * inverse, hinge_gains


class KnotGrid:
    """The candidate factors: hinges of numeric variables, then indicators of levels.

    `variable`, `knot`, `base_indices` and all results have one row per candidate. A variable's
    first knot is its minimum, so its first hinge is linear. `base_indices` points to that hinge,
    and for a level to the level itself.

    Parameters
    ----------
    numeric, knots : Sequence[ndarray]
        The values and the sorted knots of each numeric variable.
    codes : Sequence[ndarray of int]
        The level codes of each categorical variable.
    """

    def __init__(
        self,
        numeric: Sequence[FloatArray],
        knots: Sequence[FloatArray],
        codes: Sequence[IndexArray],
    ) -> None:
        row_count = len([*numeric, *codes][0])
        self.shape = count, width = len(knots), max(map(len, knots), default=1)
        self.hinge_count = count * width
        padded = np.array([k.take(np.arange(width), mode="clip") for k in knots])
        padded = padded.reshape(self.shape)
        self.gaps = np.diff(padded, append=padded[:, -1:], axis=1)[:, :, None]
        sizes = [width] * count + [int(code.max()) + 1 for code in codes]
        starts = np.cumsum([0, *sizes])
        self.size = int(starts[-1])
        self.variable = np.repeat(np.arange(len(sizes)), sizes)
        self.knot = np.concatenate([padded.ravel(), *map(np.arange, sizes[count:])])
        self.base_indices = np.r_[
            starts[self.variable[: self.hinge_count]], self.hinge_count : self.size
        ]

        # One matrix row per data row: its bin or level in each variable, then its distances.
        self.columns = np.empty((len(sizes) + count, row_count), dtype=np.int32)
        self.values = np.ones(self.columns.shape)
        for j, (x, variable_knots) in enumerate(zip(numeric, knots, strict=True)):
            bins = _assign_bins(x, variable_knots)
            self.columns[j] = starts[j] + bins
            self.columns[len(sizes) + j] = self.size + starts[j] + bins
            self.values[len(sizes) + j] = x - variable_knots[bins]
        for j, code in enumerate(codes, start=count):
            self.columns[j] = starts[j] + code
        self.columns, self.values = self.columns.T.copy(), self.values.T.copy()

    def build_binning(self, rows: IndexArray | slice) -> sparse.csc_array:
        """Return the sparse matrix that sums vectors over the data rows `rows` into bins.

        Parameters
        ----------
        rows : ndarray or slice

        Returns
        -------
        sparse.csc_array
        """
        values, columns = (
            part[rows] if isinstance(rows, slice) else part.take(rows, axis=0)
            for part in (self.values, self.columns)
        )
        starts = np.arange(len(values) + 1, dtype=np.int32) * values.shape[1]
        shape = (self.size + self.hinge_count, len(values))
        return sparse.csc_array((values.ravel(), columns.ravel(), starts), shape=shape)

    def compute_products(self, binning: sparse.csc_array, vectors: FloatArray) -> FloatArray:
        """Compute the inner product of each candidate with each of several vectors.

        Parameters
        ----------
        binning : csc_array
            From `build_binning`.
        vectors : ndarray
            Of shape (rows of the binning, vectors).

        Returns
        -------
        ndarray
            Of shape (candidates, vectors).
        """
        sums = binning @ vectors
        _, linear = self._accumulate_bins(sums)
        return np.vstack([linear.reshape(-1, sums.shape[1]), sums[self.hinge_count : self.size]])

    def compute_squares(
        self, binning: sparse.csc_array, weights: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Compute each candidate's weighted inner products with itself and with its base.

        Parameters
        ----------
        binning : csc_array
            From `build_binning`.
        weights : ndarray
            One per row of the binning.

        Returns
        -------
        tuple[ndarray, ndarray]
        """
        sums = binning @ weights[:, None]
        tail_sums, linear = self._accumulate_bins(sums)
        squared = _replace_data(binning, binning.data**2)
        bin_squares = (squared @ weights)[self.size :].reshape(*self.shape, 1)
        bin_squares += self.gaps * (2 * _shift_left(linear) + self.gaps * tail_sums)
        square = np.r_[
            _accumulate_from_right(bin_squares).ravel(), sums[self.hinge_count : self.size, 0]
        ]
        shift = (self.knot - self.knot[self.base_indices])[: self.hinge_count]
        return square, square + np.pad(shift * linear.ravel(), (0, self.size - self.hinge_count))

    def count_support(self, binning: sparse.csc_array) -> tuple[FloatArray, FloatArray]:
        """Return the counts of rows below and above each knot, or outside and inside each level.

        Parameters
        ----------
        binning : sparse.csc_array

        Returns
        -------
        tuple[ndarray, ndarray]
        """
        row_count = binning.shape[1]
        sums = _replace_data(binning, np.sign(binning.data)) @ np.ones(row_count)
        from_knot = _accumulate_from_right(sums[: self.hinge_count].reshape(self.shape))
        above = _shift_left(from_knot).ravel() + sums[self.size :]
        inside = sums[self.hinge_count : self.size]
        return row_count - np.r_[from_knot.ravel(), inside], np.r_[above, inside]

    def _accumulate_bins(self, sums: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return per knot the sum over later bins, and the sum weighted by the distance past it."""
        shape = (*self.shape, sums.shape[1])
        tail_sums = _shift_left(_accumulate_from_right(sums[: self.hinge_count].reshape(shape)))
        distance_sums = sums[self.size :].reshape(shape) + self.gaps * tail_sums
        return tail_sums, _accumulate_from_right(distance_sums)
