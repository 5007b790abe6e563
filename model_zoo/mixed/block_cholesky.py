"""Factorising the random effects' precision matrix, one grouping factor at a time.

The effects of one factor share no row, so its part of the matrix is block diagonal and
is eliminated in one pass. Nested factors leave a remainder of the same shape. Crossed ones leave
a dense remainder, as large as the smaller factors together.

With the cross-products G of the random design and a root R of the effects' covariance, the matrix
that is factorised is P = R'GR + I. The methods apply the effects' conditional covariance R P^-1 R'.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg, sparse
from sklearn.utils import gen_batches

from cv_schemes.errors import InputError
from cv_schemes.typing import FloatArray
from model_zoo.linalg.column_blocks import build_indicator_matrix, convert_to_dense
from model_zoo.linalg.least_squares import compute_cholesky_inverse

# The levels and the effects per level of each grouping factor.
type Shapes = Sequence[tuple[int, int]]

MAX_CROSSED_EFFECTS = 12_000
_MAX_SPARSE_DENSITY = 0.02  # Above this fraction of non-zero cells, dense products are faster.


def build_block_diagonal(blocks: FloatArray) -> sparse.csr_array:
    """Build a sparse block-diagonal matrix.

    Parameters
    ----------
    blocks : ndarray of shape (count, size, size)

    Returns
    -------
    csr_array of shape (count * size, count * size)
    """
    count, size, _ = blocks.shape
    columns = np.repeat(np.arange(count * size).reshape(count, size), size, axis=0)
    return build_indicator_matrix(columns, count * size, blocks.reshape(-1, size))


@dataclass
class BlockGram:
    """Cross-products of a random design, partitioned after the first grouping factor.

    Attributes
    ----------
    shapes : sequence of (int, int)
        The levels and the effects per level of each grouping factor.
    blocks : ndarray of shape (levels, size, size)
        The cross-products within each level of the first factor.
    coupling, corner : csr_array or None
        Those of the first factor with the others, and among the others. None if there are none.
    """

    shapes: Shapes
    blocks: FloatArray
    coupling: Any = None
    corner: Any = None
    _last_complement: tuple[FloatArray, BlockGram | _CrossedGram] | None = None

    @classmethod
    def from_matrix(cls, matrix: sparse.csr_array, shapes: Shapes) -> BlockGram:
        """Partition `matrix`.

        Parameters
        ----------
        matrix : csr_array
        shapes : sequence of (int, int)

        Returns
        -------
        BlockGram
        """
        level_count, size = shapes[0]
        end, blocks = level_count * size, np.empty((level_count, size, size))
        for a, b in zip(*np.triu_indices(size), strict=True):
            blocks[:, a, b] = blocks[:, b, a] = matrix.diagonal(b - a)[a:end:size]
        others = (matrix[:end, end:], matrix[end:, end:]) if len(shapes) > 1 else ()
        return cls(shapes, blocks, *others)

    def factorise(self, roots: Sequence[FloatArray] | None = None) -> BlockCholesky:
        """Factorise the precision matrix.

        Parameters
        ----------
        roots : sequence of ndarray, optional
            Per factor, a root of the covariance of one level's effects. By default the identity.

        Returns
        -------
        BlockCholesky
        """
        return BlockCholesky(self, roots or [np.eye(size) for _, size in self.shapes])

    def compute_schur_complement(self, whitener: FloatArray) -> BlockGram | _CrossedGram:
        """Return the other factors' cross-products, once the first factor is eliminated.

        The last result is cached, since it does not depend on the other factors' variances.

        Parameters
        ----------
        whitener : ndarray of shape (levels, size, size)
            As in `BlockCholesky`.

        Returns
        -------
        BlockGram, or an object with its method `factorise`
        """
        if self._last_complement is None or not np.array_equal(self._last_complement[0], whitener):
            self._last_complement = None  # Frees its memory first.
            self._last_complement = whitener, self._eliminate_first_factor(whitener)
        return self._last_complement[1]

    @cached_property
    def _dense_coupling(self) -> FloatArray:
        return self.coupling.toarray()

    def _eliminate_first_factor(self, whitener: FloatArray) -> BlockGram | _CrossedGram:
        shapes = self.shapes[1:]
        if self.coupling.nnz > _MAX_SPARSE_DENSITY * np.prod(self.coupling.shape):
            whitened = _multiply_blocks(whitener, self._dense_coupling)
            return _CrossedGram(shapes, self.corner.toarray() - whitened.T @ whitened)
        whitened = _multiply_blocks(whitener, self.coupling)
        remainder = sparse.csr_array(self.corner - whitened.T @ whitened)
        level_count, size = shapes[0]
        head = remainder[: level_count * size, : level_count * size].tocoo()
        if np.array_equal(head.row // size, head.col // size):
            return BlockGram.from_matrix(remainder, shapes)
        if remainder.shape[0] > MAX_CROSSED_EFFECTS:
            raise InputError(
                f"Besides the largest one, the crossed groups have {remainder.shape[0]:,} random "
                f"effects; the limit is {MAX_CROSSED_EFFECTS:,}. Drop a random term, or use "
                "FixedEffects."
            )
        return _CrossedGram(shapes, remainder)


class BlockCholesky:
    """The Cholesky factor of a precision matrix that starts with a block-diagonal part.

    Parameters
    ----------
    gram : BlockGram
    roots : sequence of ndarray
        As in `BlockGram.factorise`.

    Attributes
    ----------
    log_determinant : float
    whitener : ndarray of shape (levels, size, size)
        Per level of the first factor, the inverse of its Cholesky factor times the transposed root.
    """

    def __init__(self, gram: BlockGram, roots: Sequence[FloatArray]) -> None:
        root, (level_count, size) = roots[0], gram.shapes[0]
        self.coupling, self.end = gram.coupling, level_count * size
        kronecker = np.einsum("ac,bd->abcd", root, root).reshape(size**2, size**2)
        scaled = gram.blocks.reshape(level_count, -1).dot(kronecker)
        precisions = scaled.reshape(gram.blocks.shape) + np.eye(size)
        lower = np.linalg.cholesky(precisions) if size > 1 else np.sqrt(precisions)
        self.log_determinant = 2 * np.log(np.diagonal(lower, axis1=1, axis2=2)).sum()
        self.whitener = np.linalg.inv(lower) @ root.T if size > 1 else root / lower
        self.complement: BlockCholesky | _CrossedCholesky | None = None
        if len(roots) > 1:
            self.complement = gram.compute_schur_complement(self.whitener).factorise(roots[1:])
            self.log_determinant += self.complement.log_determinant

    @cached_property
    def _covariances(self) -> FloatArray:
        """The conditional covariance of each level of the first factor, given the other factors."""
        return np.einsum("lab,lac->lbc", self.whitener, self.whitener)

    def solve(self, right: FloatArray) -> FloatArray:
        """Return the conditional covariance times `right`, a vector or a dense matrix.

        Parameters
        ----------
        right : ndarray

        Returns
        -------
        ndarray
        """
        head = _multiply_blocks(self._covariances, right[: self.end])
        if self.complement is None:
            return head
        tail = self.complement.solve(right[self.end :] - self.coupling.T @ head)
        head -= _multiply_blocks(self._covariances, self.coupling @ tail)
        return np.concatenate([head, tail])

    def compute_quadratic_form(self, columns: Any) -> FloatArray:
        """Return `columns.T @ solve(columns)`, for a dense or a sparse matrix.

        Parameters
        ----------
        columns : ndarray or sparse array

        Returns
        -------
        ndarray
        """
        head = _multiply_blocks(self.whitener, columns[: self.end])
        if self.complement is None:
            return convert_to_dense(head.T @ head)
        tail = columns[self.end :] - self.coupling.T @ _multiply_blocks(self.whitener.mT, head)
        return convert_to_dense(head.T @ head) + self.complement.compute_quadratic_form(tail)

    def compute_inverse(self) -> sparse.csr_array:
        """Return the conditional covariance, only in the cells where the precision is not zero.

        Returns
        -------
        sparse.csr_array
        """
        head = build_block_diagonal(self._covariances)
        if self.complement is None:
            return head
        tail, solved_coupling = self.complement.compute_inverse(), head @ self.coupling
        batches = gen_batches(self.end, max(1, 4_000_000 // solved_coupling.shape[1]))
        chunks = (solved_coupling[rows] for rows in batches)
        cross = sparse.vstack([(part != 0).multiply(part @ tail) for part in chunks], format="csr")
        size, blocks = self.whitener.shape[1], self._covariances.copy()
        for a, b in np.ndindex(size, size):
            blocks[:, a, b] += cross[a::size].multiply(solved_coupling[b::size]).sum(axis=1)
        parts = [[build_block_diagonal(blocks), -cross], [-cross.T, sparse.csr_array(tail)]]
        return sparse.block_array(parts, format="csr")


@dataclass(frozen=True)
class _CrossedGram:
    """Cross-products without a block-diagonal part. `matrix` is dense or sparse."""

    shapes: Shapes
    matrix: Any

    def factorise(self, roots: Sequence[FloatArray]) -> _CrossedCholesky:
        parts = [
            build_block_diagonal(np.tile(root.T, (level_count, 1, 1)))
            for root, (level_count, _) in zip(roots, self.shapes, strict=True)
        ]
        scaling = parts[0] if len(parts) == 1 else sparse.block_diag(parts, format="csr")
        return _CrossedCholesky(self.matrix, scaling)


class _CrossedCholesky:
    """A dense factor, with the methods of `BlockCholesky`. `scaling` is the transposed root."""

    def __init__(self, gram: Any, scaling: sparse.csr_array) -> None:
        self.scaling = scaling
        precision = convert_to_dense(scaling @ (scaling @ gram).T)
        precision[np.diag_indices_from(precision)] += 1
        self.lower = linalg.cholesky(precision.T, lower=True, overwrite_a=True, check_finite=False)
        self.log_determinant = 2 * np.log(self.lower.diagonal()).sum()

    def solve(self, right: FloatArray) -> FloatArray:
        normals = linalg.cho_solve((self.lower, True), self.scaling @ right, check_finite=False)
        return self.scaling.T @ normals

    def compute_quadratic_form(self, columns: Any) -> FloatArray:
        scaled = convert_to_dense(self.scaling @ columns)
        whitened = linalg.solve_triangular(self.lower, scaled, lower=True, check_finite=False)
        return whitened.T @ whitened

    def compute_inverse(self) -> FloatArray:
        return self.scaling.T @ (self.scaling.T @ compute_cholesky_inverse(self.lower)).T


def _multiply_blocks(blocks: FloatArray, right: Any) -> Any:
    """Return `build_block_diagonal(blocks) @ right`, for a vector, or a dense or sparse matrix."""
    if sparse.issparse(right):
        return build_block_diagonal(blocks) @ right
    stacked = right.reshape(*blocks.shape[:2], -1)
    return (blocks @ stacked if blocks.shape[1] > 1 else blocks * stacked).reshape(right.shape)
