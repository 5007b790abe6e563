"""Approximate scores of the product of every parent term with every variable.

With a few knots per variable, the inner products for all parents are one dense matrix product in
single precision, which is several times faster than the sparse sums of a `KnotGrid`. The scores
only rank the pairs of parent and variable: the forward pass scores the leading pairs exactly.
"""

import numpy as np
from scipy import sparse

from cv_schemes.typing import FloatArray
from model_zoo.mars.basis import Term
from model_zoo.mars.knot_grid import CandidateProducts
from model_zoo.mars.orthonormal_basis import OrthonormalBasis

# Relative positions among a variable's candidate knots. The first hinge is linear.
_KNOT_POSITIONS = np.array([0, 0.1, 0.3, 0.5, 0.7, 0.9])
# A smaller fraction of a squared norm is rounding error in single precision.
_ALIAS_TOLERANCE = 1e-6
# Not a power of 2: with such a stride, transposing a chunk causes cache conflicts.
_CHUNK_ROW_COUNT = 4000


class ProductScreen:
    """The coarse candidates of all parents, with arrays of shape (candidates, parents).

    Parameters
    ----------
    basis : OrthonormalBasis
    knots : list[ndarray]
        The sorted candidate knots of each numeric variable.

    Attributes
    ----------
    is_coarse : ndarray of bool
        For each variable, whether some of its candidate knots are omitted.
    """

    def __init__(self, basis: OrthonormalBasis, knots: list[FloatArray]) -> None:
        values, self._basis = basis.values, basis
        coarse = [np.unique(k[(_KNOT_POSITIONS * (len(k) - 1)).astype(int)]) for k in knots]
        sizes = [*map(len, coarse), *(int(code.max()) + 1 for code in values.codes)]
        self.is_coarse = np.zeros(len(sizes), dtype=bool)
        self.is_coarse[: len(knots)] = np.less(sizes[: len(knots)], [len(k) for k in knots])
        self._starts, size = np.cumsum([0, *sizes[:-1]]), sum(sizes)
        self._base_indices, self._shifts = np.arange(size), np.zeros((size, 1))
        self._signs = np.ones((size, 1))
        # Hinges, parents and the residual are scaled to about 1, so that no product overflows.
        self._hinges = np.empty((sum(map(len, coarse)), values.row_count), dtype=np.float32)
        for x, knot, start in zip(values.numeric, coarse, self._starts, strict=False):
            span, scale = slice(start, start + len(knot)), np.ptp(x) or 1.0
            # With the linear term, a hinge and its reflection span the same columns. The one with
            # the shorter range is used, since outliers make the other collinear with that term.
            is_reflected = (knot > knot[0]) & (knot - knot[0] < x.max() - knot)
            self._signs[span, 0] = np.where(is_reflected, -1, 1)
            self._hinges[span] = np.maximum(self._signs[span] * (x - knot[:, None]) / scale, 0.0)
            self._base_indices[span], self._shifts[span, 0] = start, (knot - knot[0]) / scale
        codes = np.array(values.codes, dtype=np.intp).reshape(-1, values.row_count).T
        levels = (codes + self._starts[len(coarse) :] - len(self._hinges)).ravel()
        indicators = sparse.csc_array(
            (np.ones(len(levels), np.float32), levels, np.arange(len(codes) + 1) * codes.shape[1]),
            shape=(size - len(self._hinges), len(codes)),
        )
        starts = range(0, values.row_count, _CHUNK_ROW_COUNT)
        chunks = (slice(start, start + _CHUNK_ROW_COUNT) for start in starts)
        self._chunks = [(rows, indicators[:, rows]) for rows in chunks]
        self._columns = np.empty((len(basis.vectors), values.row_count), dtype=np.float32)
        # Each parent is contiguous, so that memory is used only for those that occur.
        self._products = np.zeros((len(CandidateProducts._fields), len(basis.vectors), size)).mT
        self._parent_count = self._term_count = 0

    def compute_scores(self, parents: list[Term], knot_cost: float) -> FloatArray:
        """Return the best score of each variable with each parent.

        Parameters
        ----------
        parents : list[Term]
            Those of the previous call, followed by any new ones.
        knot_cost : float
            The cost of a knot, in units of the squared error.

        Returns
        -------
        ndarray of shape (variables, parents)
        """
        self._update_products(parents)
        products = CandidateProducts(*self._products[:, :, : len(parents)])
        linear_gains, hinge_gains = products.compute_gains(self._base_indices, True, True)
        scores = linear_gains + np.maximum(hinge_gains - knot_cost, 0.0)
        scores = np.maximum.reduceat(scores, self._starts)
        for index, term in enumerate(parents):
            scores[[factor.variable for factor in term], index] = 0.0
        return scores

    def _update_products(self, parents: list[Term]) -> None:
        """Initialise the new parents, and account for the terms that each parent has not seen."""
        basis, size = self._basis, len(self._basis.terms)
        old, new = slice(self._parent_count), slice(self._parent_count, len(parents))
        for term, out in zip(parents[new], self._columns[new], strict=True):
            column = basis.compute_column(term)
            out[:] = column / np.abs(column).max()
        if parents[old] and size > self._term_count:
            products = self._multiply_candidates(old, basis.vectors[self._term_count : size])
            state = CandidateProducts(*self._products[:, :, old])
            state.residual_products[:] -= products @ basis.projections[self._term_count : size]
            state.remove_projections(products, self._base_indices)
        if parents[new]:
            norm = np.sqrt(basis.squared_error) or 1.0
            products = self._multiply_candidates(
                new, basis.vectors[:size], basis.residual[None] / norm
            )
            squares, sums = self._sum_candidates(self._columns[new] ** 2)
            state = CandidateProducts(*self._products[:, :, new])
            state.squares[:], state.min_squares[:] = squares, _ALIAS_TOLERANCE * squares
            state.base_products[:] = self._signs * squares + self._shifts * sums
            state.residual_products[:] = norm * products[..., -1]
            state.remove_projections(products[..., :-1], self._base_indices)
        self._parent_count, self._term_count = len(parents), size

    def _multiply_candidates(self, parents: slice, *blocks: FloatArray) -> FloatArray:
        """Return the products with the vectors in `blocks`: (candidates, parents, vectors)."""
        columns = self._columns[parents]
        sums = np.zeros((len(self._shifts), len(columns) * sum(map(len, blocks))))
        for rows, indicators in self._chunks:
            vectors = np.vstack([block[:, rows] for block in blocks], dtype=np.float32)
            weighted = (columns[:, None, rows] * vectors).reshape(sums.shape[1], -1).T
            sums[: len(self._hinges)] += self._hinges[:, rows] @ weighted
            if indicators.nnz:
                sums[len(self._hinges) :] += indicators @ weighted
        return sums.reshape(len(sums), len(columns), -1)

    def _sum_candidates(self, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return each candidate's sum of squares and sum, under each array row of `weights`."""
        squares, sums = np.zeros((2, len(self._shifts), len(weights)))
        for rows, indicators in self._chunks:
            hinges, chunk = self._hinges[:, rows], weights[:, rows].T
            level_sums = indicators @ chunk
            squares += np.vstack([hinges**2 @ chunk, level_sums])
            sums += np.vstack([hinges @ chunk, level_sums])
        return squares, sums
