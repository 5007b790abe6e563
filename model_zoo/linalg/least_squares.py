"""Weighted, penalised least squares on cross-products, and the decision on rank.

Columns are admitted in order, as in R. A column is aliased, and gets the coefficient 0, if the
columns before it leave less than `RANK_TOLERANCE` of its sum of squares.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import lapack, solve_triangular

from cv_schemes.dependence.units import is_nested
from cv_schemes.typing import FloatArray, IndexArray, Split
from model_zoo.linalg.column_blocks import DenseColumns

RANK_TOLERANCE = 1e-11
# The same rule for a QR factorisation. It applies to norms, since QR does not square the columns.
QR_RANK_TOLERANCE = 1e-9
# A QR factorisation copies at most about this many cells at a time.
QR_CHUNK_CELLS = 4_000_000


@dataclass(frozen=True)
class CrossProducts:
    """The sufficient statistics of weighted least squares. Those of disjoint rows add up.

    Centre columns and outcomes that lie far from 0 first: squaring halves the precision.

    Parameters
    ----------
    xx, xy, yy
        X'WX, X'Wy and y'Wy.
    weight : float
        The sum of the weights.

    Examples
    --------
    >>> X, y = np.array([[1.0], [2]]), np.array([2.0, 4])
    >>> float(CrossProducts.from_matrix(X, y, np.ones(2)).compute_squared_error(np.array([2.0])))
    0.0
    """

    xx: FloatArray
    xy: FloatArray
    yy: float
    weight: float

    @classmethod
    def from_matrix(cls, matrix: Any, y: FloatArray, w: FloatArray) -> CrossProducts:
        """Return those of an array or a `ModelMatrix`, the outcome `y` and the weights `w`.

        Parameters
        ----------
        matrix : ndarray or ModelMatrix
        y : ndarray
        w : ndarray
            Row weights.

        Returns
        -------
        CrossProducts
        """
        if not isinstance(matrix, np.ndarray):
            return matrix.compute_cross_products(y, w)
        gram = DenseColumns(np.arange(matrix.shape[1]), matrix.T).compute_gram(w)
        return cls(gram, (w * y) @ matrix, float(w @ y**2), float(w.sum()))

    def __add__(self, other: CrossProducts) -> CrossProducts:
        return CrossProducts(
            self.xx + other.xx, self.xy + other.xy, self.yy + other.yy, self.weight + other.weight
        )

    def select_columns(self, columns: Any) -> CrossProducts:
        """Return the cross-products of `columns`, given as indices or a mask.

        Parameters
        ----------
        columns : ndarray of int or bool

        Returns
        -------
        CrossProducts
        """
        return CrossProducts(self.xx[columns][:, columns], self.xy[columns], self.yy, self.weight)

    def compute_squared_error(self, coef: FloatArray) -> Any:
        """Return the weighted sum of squared residuals; one per column if `coef` is a matrix.

        Parameters
        ----------
        coef : ndarray

        Returns
        -------
        float or ndarray
        """
        return self.yy - 2 * self.xy @ coef + (coef * (self.xx @ coef)).sum(axis=0)


@dataclass(frozen=True)
class Solution:
    """A solved least-squares problem.

    Attributes
    ----------
    coef : array
        One coefficient per column; 0 if the column is aliased.
    kept : array of int
        The indices of the other columns, in the order of admission.
    factor : array
        The lower Cholesky factor of their X'WX + penalty.
    """

    coef: FloatArray
    active_indices: IndexArray
    factor: FloatArray

    @property
    def aliased(self) -> IndexArray:
        """The indices of the columns that are 0, or combinations of earlier ones."""
        return np.delete(np.arange(len(self.coef)), self.active_indices)

    @property
    def log_determinant(self) -> float:
        """The log determinant of X'WX + penalty, without the aliased columns."""
        return float(2 * np.log(np.diag(self.factor)).sum())

    def multiply_inverse(self, right: FloatArray) -> FloatArray:
        """Return (X'WX + penalty)^-1 times `right`, a vector or a matrix.

        Parameters
        ----------
        right : ndarray

        Returns
        -------
        ndarray
        """
        result = np.zeros(right.shape)
        if len(self.active_indices):
            active_rows = right[self.active_indices]
            result[self.active_indices] = lapack.dpotrs(self.factor, active_rows, lower=True)[0]
        return result

    def compute_inverse(self) -> FloatArray:
        """Return (X'WX + penalty)^-1, with zeros for the aliased columns.

        Returns
        -------
        ndarray of shape (columns, columns)
        """
        inverse = compute_cholesky_inverse(self.factor)
        if np.array_equal(self.active_indices, np.arange(len(self.coef))):
            return inverse
        padded = np.zeros((len(self.coef),) * 2)
        padded[np.ix_(self.active_indices, self.active_indices)] = inverse
        return padded

    def compute_orthonormalizer(self) -> FloatArray:
        """Return the matrix, of shape (columns, rank), that maps X to orthonormal columns.

        Returns
        -------
        ndarray
        """
        rank = len(self.active_indices)
        rotation = np.zeros((len(self.coef), rank))
        rotation[self.active_indices] = solve_triangular(self.factor, np.eye(rank), lower=True).T
        return rotation


def solve_least_squares(
    products: CrossProducts, penalty: FloatArray | None = None, order: IndexArray | None = None
) -> Solution:
    """Minimise the weighted squared error plus `coef @ penalty @ coef`.

    Parameters
    ----------
    products : CrossProducts
    penalty : array, optional
        A matrix, or its diagonal.
    order : array of int, optional
        The columns to admit, in order. By default all, from left to right.

    Returns
    -------
    Solution

    Examples
    --------
    >>> X, y = np.array([[1.0, 0, 0], [1, 1, 2], [1, 2, 4]]), np.array([1.0, 3, 5])
    >>> solution = solve_least_squares(CrossProducts.from_matrix(X, y, np.ones(3)))
    >>> solution.coef.round(9).tolist(), solution.aliased.tolist()
    ([1.0, 2.0, 0.0], [2])
    """
    columns = np.arange(len(products.xx)) if order is None else order
    matrix = _select_submatrix(products.xx, columns)
    if penalty is not None and penalty.ndim == 1:
        matrix.flat[:: len(matrix) + 1] += penalty[columns]
    elif penalty is not None:
        matrix += _select_submatrix(penalty, columns)
    if not (is_positive := matrix.diagonal() > 0).all():
        columns, matrix = columns[is_positive], matrix[np.ix_(is_positive, is_positive)]
    admitted, factor = _factorize_cholesky(matrix, RANK_TOLERANCE * matrix.diagonal())
    coef = Solution(products.xy, columns[admitted], factor).multiply_inverse(products.xy)
    return Solution(coef, columns[admitted], factor)


class ReducedProblem:
    """A least-squares problem without its unpenalised columns, to be solved for many penalties.

    The outcome and the penalised columns are replaced by their residuals on the other columns.

    Parameters
    ----------
    products : CrossProducts
    is_penalized : ndarray of bool
        One entry per column.
    order : ndarray of int
        As in `solve_least_squares`.

    Attributes
    ----------
    penalized : ndarray of int
        The indices of the remaining columns.
    products : CrossProducts
        Those of the residuals.
    unpenalized_rank : int
    """

    def __init__(self, products: CrossProducts, is_penalized: Any, order: IndexArray) -> None:
        self.penalized = order[is_penalized[order]]
        self._base = solve_least_squares(products, order=order[~is_penalized[order]])
        indices, full = self._base.active_indices, products.select_columns(self.penalized)
        border = np.column_stack([products.xx[indices][:, self.penalized], products.xy[indices]])
        whitened = solve_triangular(self._base.factor, border, lower=True, check_finite=False)
        explained = whitened.T @ whitened
        xx, xy = full.xx - explained[:-1, :-1], full.xy - explained[-1, :-1]
        self.products = CrossProducts(xx, xy, full.yy - explained[-1, -1], full.weight)
        self.unpenalized_rank, self._xx = len(indices), products.xx

    def compute_coefficients(self, penalty: FloatArray) -> FloatArray:
        """Return the coefficients of all columns.

        Parameters
        ----------
        penalty : ndarray
            The diagonal of the penalty, with one entry per column.

        Returns
        -------
        ndarray
        """
        coef = np.zeros(len(penalty))
        coef[self.penalized] = solve_least_squares(self.products, penalty[self.penalized]).coef
        return coef + self._base.coef - self._base.multiply_inverse(self._xx @ coef)


def compute_cholesky_inverse(factor: FloatArray) -> FloatArray:
    """Return the inverse of `factor @ factor.T`.

    Parameters
    ----------
    factor : ndarray
        Lower triangular, with zeros above the diagonal.

    Returns
    -------
    ndarray
    """
    if not len(factor):  # LAPACK rejects an empty matrix.
        return factor
    lower = lapack.dpotri(factor, lower=True)[0]
    inverse = np.add(lower, lower.T, order="C")
    np.fill_diagonal(inverse, lower.diagonal())
    return inverse


def _select_submatrix(matrix: FloatArray, indices: IndexArray) -> FloatArray:
    """Return a copy of the rows and columns `indices` of `matrix`, as floats."""
    if np.array_equal(indices, np.arange(len(matrix))):
        return matrix.astype(float)
    return matrix.take(indices, axis=0).take(indices, axis=1).astype(float, copy=False)


def _factorize_cholesky(
    matrix: FloatArray, min_pivots: FloatArray
) -> tuple[IndexArray, FloatArray]:
    """Return the columns whose pivots exceed `min_pivots`, and their factor. Bisect on failure."""
    size = len(matrix)
    if not (matrix.diagonal() > min_pivots).any():
        return np.arange(0), np.zeros((0, 0))
    factor, failed = lapack.dpotrf(matrix, lower=True)
    if size == 1 or (not failed and (factor.diagonal() ** 2 > min_pivots).all()):
        return np.arange(size), factor
    half = size // 2
    first, top = _factorize_cholesky(matrix[:half, :half], min_pivots[:half])
    border = solve_triangular(top, matrix[first, half:], lower=True, check_finite=False)
    complement = matrix[half:, half:] - border.T @ border
    second, bottom = _factorize_cholesky(complement, min_pivots[half:])
    factor = np.block([[top, np.zeros((len(first), len(second)))], [border[:, second].T, bottom]])
    return np.concatenate([first, half + second]), factor


def orthonormalize_columns(
    matrix: FloatArray, norms: FloatArray, overwrite: bool = False
) -> tuple[IndexArray, FloatArray, FloatArray]:
    """Factorise `matrix` by QR, without its aliased columns.

    Parameters
    ----------
    matrix : array of shape (rows, columns)
    norms : array of shape (columns,)
        A column is aliased if its residual's norm is below `QR_RANK_TOLERANCE` times its entry.
    overwrite : bool
        Whether `basis` may take the memory of `matrix`.

    Returns
    -------
    indices : array of shape (rank,)
        The columns that are not aliased.
    basis : array of shape (rows, rank)
        Orthonormal columns with the same span.
    coordinates : array of shape (rank, columns)
        Every column in that basis.
    """
    # Inference needs uncentred columns, which cross-products cannot resolve. For a cubic in the
    # years 1970 to 2029, `solve_least_squares` aliases the cube; QR fits it to within 3e-8.
    row_count, column_count = matrix.shape
    step = max(QR_CHUNK_CELLS // max(column_count, 1), 10 * column_count)
    chunks = [slice(start, start + step) for start in range(0, max(row_count, 1), step)]
    triangle = matrix[:0]
    for rows in chunks:
        triangle = np.asarray(np.linalg.qr(np.vstack([triangle, matrix[rows]]), mode="r"))
    axes = np.zeros((len(triangle), len(triangle)))
    indices: list[int] = []
    for index, column in enumerate(triangle.T):
        previous = axes[: len(indices)]
        residual = column - previous.T @ (previous @ column)
        residual -= previous.T @ (previous @ residual)
        norm = np.linalg.norm(residual)
        if norm > QR_RANK_TOLERANCE * norms[index] and len(indices) < len(triangle):
            axes[len(indices)] = residual / norm
            indices.append(index)
    coordinates = axes[: len(indices)] @ triangle
    rotation = solve_triangular(coordinates[:, indices], np.eye(rank := len(indices)))
    # `basis` is no wider than `matrix`, so a chunk of it overwrites no row that is still unread.
    cells = matrix.reshape(-1)[: row_count * rank] if overwrite else np.empty(row_count * rank)
    basis = cells.reshape(row_count, rank)
    for rows in chunks:
        basis[rows] = matrix[rows][:, indices] @ rotation
    return np.array(indices, dtype=int), basis, coordinates


def compute_split_products(
    matrix: Any, y: FloatArray, w: FloatArray, splits: Sequence[Split]
) -> list[tuple[CrossProducts, CrossProducts]]:
    """Compute the cross-products of both sides of every split, by `compute_subset_products`.

    Parameters
    ----------
    matrix : array or ModelMatrix
    y, w : arrays of shape (rows,)
        The outcome and the weights.
    splits : sequence of (train, test) row indices

    Returns
    -------
    list of (CrossProducts, CrossProducts)
        Those of each split's training and test rows.
    """
    totals = compute_subset_products(matrix, y, w, [side for split in splits for side in split])
    return list(zip(totals[::2], totals[1::2], strict=True))


def compute_subset_products(
    matrix: Any, y: FloatArray, w: FloatArray, subsets: Sequence[IndexArray]
) -> list[CrossProducts]:
    """Compute the cross-products of overlapping subsets of the rows, in one pass over the rows.

    Rows that are in the same subsets form a block, and each subset is a sum of blocks. No block is
    subtracted, so a column that is 0 in a subset stays exactly 0.

    Parameters
    ----------
    matrix : array or ModelMatrix
    y, w : arrays of shape (rows,)
        The outcome and the weights.
    subsets : sequence of row indices

    Returns
    -------
    list of CrossProducts
    """
    masks = np.zeros((len(subsets), len(y)), dtype=bool)
    blocks = np.zeros(len(y), dtype=np.intp)
    for mask, rows in zip(masks, subsets, strict=True):
        mask[rows] = True
        blocks = pd.factorize(2 * blocks + mask)[0]
    levels = getattr(matrix, "absorbed", None)
    has_repeated_rows = masks.sum() < sum(map(len, subsets))
    # Deviations from the effects of several factors do not add up over blocks.
    if blocks.max() > 10 * len(subsets) or has_repeated_rows or hasattr(matrix, "factors"):
        return [_compute_row_products(matrix, y, w, rows) for rows in subsets]
    if levels is None or is_nested(levels, blocks):
        return _sum_blocks(matrix, y, w, masks, blocks)
    # Deviations from the means of a level that spans two blocks do not add up.
    y = y - matrix.compute_level_means(y, w)
    raw = _sum_blocks(replace(matrix, absorbed=None), y, w, masks, blocks)
    return [matrix.absorb_products(raw[j], y, w * mask) for j, mask in enumerate(masks)]


def compute_held_out_error(
    split_products: Sequence[tuple[CrossProducts, CrossProducts]],
    penalty: FloatArray | None = None,
    order: IndexArray | None = None,
) -> float:
    """Fit each split's training rows, and sum the weighted squared errors of its test rows.

    Parameters
    ----------
    split_products
        The result of `compute_split_products`.
    penalty, order
        As in `solve_least_squares`.

    Returns
    -------
    float
    """
    return sum(
        test.compute_squared_error(solve_least_squares(train, penalty, order).coef)
        for train, test in split_products
    )


def _sum_blocks(
    matrix: Any, y: FloatArray, w: FloatArray, masks: FloatArray, blocks: IndexArray
) -> list[CrossProducts]:
    """Return the cross-products of each of `masks`, which select whole `blocks`."""
    sums: dict[int, CrossProducts] = {}
    for block in range(blocks.max() + 1):
        rows = np.flatnonzero(blocks == block)
        products = _compute_row_products(matrix, y, w, rows)
        for j in np.flatnonzero(masks[:, rows[0]]).tolist():
            sums[j] = sums[j] + products if j in sums else products
    no_rows = np.arange(0)
    return [sums.get(j) or _compute_row_products(matrix, y, w, no_rows) for j in range(len(masks))]


def _compute_row_products(
    matrix: Any, y: FloatArray, w: FloatArray, rows: IndexArray
) -> CrossProducts:
    return CrossProducts.from_matrix(matrix[rows], y[rows], w[rows])
