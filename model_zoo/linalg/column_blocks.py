"""Storage for a model matrix's columns: dense, binned and sparse."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from scipy import sparse

from cv_schemes.typing import FloatArray, IndexArray

# A chunk of this many cells fits in the CPU cache.
CHUNK_CELLS = 150_000


@dataclass(frozen=True)
class BinnedColumns:
    """Columns that depend on a row only through its bin.

    Parameters
    ----------
    codes : array of shape (rows,)
        Each row's bin.
    table : array of shape (columns, bins)
    """

    codes: IndexArray
    table: FloatArray

    def multiply_transposed(self, other: Any) -> FloatArray:
        """Return X' times `other`, a vector or a sparse matrix.

        Parameters
        ----------
        other : ndarray or sparse array

        Returns
        -------
        ndarray
        """
        bin_count = self.table.shape[1]
        if other.ndim == 1:
            return self.table @ np.bincount(self.codes, other, bin_count)
        bins = build_indicator_matrix(self.codes, bin_count, np.ones(len(self.codes)))
        return self.table @ (bins.T @ other)


@dataclass(frozen=True)
class DenseColumns:
    """Explicit columns, followed by binned ones.

    Parameters
    ----------
    indices : array of int
        The index of each column in the whole matrix.
    values : array of shape (columns, rows)
    binned : tuple of BinnedColumns
    """

    indices: IndexArray
    values: FloatArray
    binned: tuple[BinnedColumns, ...] = ()

    def select_rows(self, rows: IndexArray | slice) -> DenseColumns:
        """Return the same columns at the indices `rows`.

        Parameters
        ----------
        rows : ndarray of int, or slice

        Returns
        -------
        DenseColumns
        """
        values = self.values[:, rows] if isinstance(rows, slice) else self.values.take(rows, axis=1)
        binned = tuple(BinnedColumns(block.codes[rows], block.table) for block in self.binned)
        return DenseColumns(self.indices, values, binned)

    def multiply(self, coef: FloatArray) -> FloatArray:
        """Return X times `coef`, a vector or a matrix.

        Parameters
        ----------
        coef : ndarray

        Returns
        -------
        ndarray
        """
        total = (coef[: len(self.values)].T @ self.values).T
        for block, span in self._iterate_binned():
            total += (block.table.T @ coef[span]).take(block.codes, axis=0)
        return total

    def multiply_transposed(self, other: Any) -> FloatArray:
        """Return X' times `other`, a vector or a sparse matrix.

        Parameters
        ----------
        other : ndarray or sparse array

        Returns
        -------
        ndarray
        """
        if other.ndim == 1:
            product = self.values @ other
        else:
            # Column by column: SciPy would first copy them all into the other memory order.
            transposed, product = other.T, np.empty((len(self.values), other.shape[1]))
            for j, column in enumerate(self.values):
                product[j] = transposed @ column
        return np.concatenate([product, *(each.multiply_transposed(other) for each in self.binned)])

    def compute_gram(self, w: FloatArray) -> FloatArray:
        """Return X'WX for the row weights `w`.

        Parameters
        ----------
        w : ndarray
            Row weights.

        Returns
        -------
        ndarray of shape (columns, columns)
        """
        width = len(self.indices)
        gram, active = np.zeros((width, width)), None if (w != 0).all() else np.flatnonzero(w != 0)
        chunk_size = max(1000, CHUNK_CELLS // max(width, 1))
        buffer = np.empty(width * min(chunk_size, len(w)))
        for start in range(0, len(w if active is None else active), chunk_size):
            window = slice(start, start + chunk_size)
            rows = window if active is None else active[window]
            root_weights = np.sqrt(w[rows])
            chunk = buffer[: width * len(root_weights)].reshape(width, len(root_weights))
            np.multiply(self.values[:, rows], root_weights, out=chunk[: len(self.values)])
            for block, span in self._iterate_binned():
                block.table.take(block.codes[rows], axis=1, out=chunk[span], mode="clip")
            chunk[len(self.values) :] *= root_weights
            gram += chunk @ chunk.T
        return gram

    def _iterate_binned(self) -> Iterator[tuple[BinnedColumns, slice]]:
        start = len(self.values)
        for block in self.binned:
            yield block, slice(start, start + len(block.table))
            start += len(block.table)


@dataclass(frozen=True)
class SparseColumns:
    """Columns that are 0 in most rows, with the methods of `DenseColumns`.

    Parameters
    ----------
    indices : array of int
        The index of each column in the whole matrix.
    values : sparse array of shape (rows, columns)
    """

    indices: IndexArray
    values: sparse.csr_array

    def select_rows(self, rows: IndexArray | slice) -> SparseColumns:
        """Return the same columns at the indices `rows`.

        Parameters
        ----------
        rows : ndarray of int, or slice

        Returns
        -------
        SparseColumns
        """
        return SparseColumns(self.indices, self.values[rows])

    def multiply(self, coef: FloatArray) -> FloatArray:
        """Return X times `coef`, a vector or a matrix.

        Parameters
        ----------
        coef : ndarray

        Returns
        -------
        ndarray
        """
        return self.values @ coef

    def multiply_transposed(self, other: Any) -> Any:
        """Return X' times `other`, a vector or a sparse matrix.

        Parameters
        ----------
        other : ndarray or sparse array

        Returns
        -------
        ndarray or sparse array
        """
        return self.values.T @ other

    def scale_rows(self, w: FloatArray) -> sparse.csr_array:
        """Return WX for the row weights `w`.

        Parameters
        ----------
        w : ndarray
            Row weights.

        Returns
        -------
        sparse.csr_array
        """
        return sparse.diags_array(w) @ self.values

    def compute_gram(self, w: FloatArray) -> FloatArray:
        """Return X'WX for the row weights `w`.

        Parameters
        ----------
        w : ndarray
            Row weights.

        Returns
        -------
        ndarray of shape (columns, columns)
        """
        return (self.values.T @ self.scale_rows(w)).toarray()


def build_indicator_matrix(codes: IndexArray, count: int, values: FloatArray) -> sparse.csr_array:
    """Return the matrix of `count` columns whose row i holds `values[i]` in column `codes[i]`.

    Parameters
    ----------
    codes : ndarray of int
        Of shape (rows,), or (rows, k) for k cells per row.
    count : int
    values : ndarray
        Of the same shape as `codes`.

    Returns
    -------
    sparse.csr_array
    """
    starts = np.arange(len(codes) + 1) * prod(codes.shape[1:])
    return sparse.csr_array((values.ravel(), codes.ravel(), starts), (len(codes), count))


def convert_to_dense(matrix: Any) -> FloatArray:
    """Return `matrix`, an array or a sparse matrix, as an array.

    Parameters
    ----------
    matrix : ndarray or sparse array

    Returns
    -------
    ndarray
    """
    return matrix.toarray() if sparse.issparse(matrix) else matrix
