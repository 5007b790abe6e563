"""Model matrices whose size does not grow with the number of levels of their factors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from cv_schemes.typing import FloatArray, IndexArray
from model_zoo.formula import Design
from model_zoo.formula.blocks import TermBlock
from model_zoo.linalg.absorption import (
    build_normalized_indicators,
    compute_level_means,
)
from model_zoo.linalg.column_blocks import (
    BinnedColumns,
    DenseColumns,
    SparseColumns,
    convert_to_dense,
)
from model_zoo.linalg.least_squares import RANK_TOLERANCE, CrossProducts
from model_zoo.linalg.projection import LevelProjection

SPARSE_MIN_LEVELS = 25
ABSORB_MIN_LEVELS = 200
MAX_SOLVED_COLUMNS = 10_000
# A column whose range is below this fraction of its mean is constant, up to rounding error.
CONSTANT_TOLERANCE = 1e-13
# Below this fraction of a column's sum of squares, its part within levels is not found by
# subtracting cross-products, whose rounding errors would then pass `RANK_TOLERANCE`.
MIN_WITHIN_FRACTION = 1e-3


@dataclass(frozen=True)
class ModelMatrix:
    """A design's columns on its training rows, centred, each term in dense or sparse storage.

    The largest factor is absorbed if it has `ABSORB_MIN_LEVELS` levels: it gets no columns, and the
    cross-products are those of deviations from its levels' means. In all methods, `y` is the
    outcome and `w` the weights, with one entry per row.

    Attributes
    ----------
    dense_block : DenseColumns
    sparse_block : SparseColumns or None
    means : array
        The value that was subtracted from each column.
    design_indices : array of int
        Each column's index in the design.
    order : array of int
        The order in which to admit columns: larger factors first, so that a variable which is
        constant within levels is the aliased one, whichever level is the reference.
        Columns of a level that `ref=` names come last, so that it is the one left out.
    absorbed : array of int or None
        Each row's level of the absorbed factor.
    absorbed_slice : slice or None
        That factor's columns in the design.
    """

    dense_block: DenseColumns
    sparse_block: SparseColumns | None
    means: FloatArray
    design_indices: IndexArray
    order: IndexArray
    absorbed: IndexArray | None = None
    absorbed_slice: slice | None = None

    @classmethod
    def from_design(
        cls,
        design: Design,
        X: pd.DataFrame,
        binned: Mapping[str, BinnedColumns] | None = None,
        absorb: bool = True,
    ) -> ModelMatrix:
        """Evaluate `design` on the rows of `X`.

        Parameters
        ----------
        design : Design
        X : DataFrame
        binned : dict, optional
            By the text of a term, the columns that replace its exact ones.
        absorb : bool
            Whether the largest factor may be absorbed.

        Returns
        -------
        ModelMatrix
        """
        factors = sorted((b for b in design.blocks if b.is_factor), key=lambda b: -b.width)
        is_absorbed = absorb and factors and factors[0].width >= ABSORB_MIN_LEVELS
        largest = factors[0] if is_absorbed else None
        blocks = [block for block in design.blocks if block is not largest and block.width]
        if sum(block.width for block in blocks) > MAX_SOLVED_COLUMNS:
            raise design.make_width_error(
                f"Beside the largest factor, the limit is {MAX_SOLVED_COLUMNS:,}"
            )
        ends = np.cumsum([1, *(block.width for block in blocks)])
        indices = {b.term.text: np.arange(*ends[j : j + 2]) for j, b in enumerate(blocks)}
        factor_indices = [indices[b.term.text] for b in factors if b.term.text in indices]
        wide = [block for block in blocks if block.cell_count >= SPARSE_MIN_LEVELS]
        narrow = [block for block in blocks if block.cell_count < SPARSE_MIN_LEVELS]
        means = np.zeros(ends[-1])
        dense_block, dense_means = _build_dense_block(design, narrow, indices, X, binned or {})
        means[dense_block.indices] = dense_means
        sparse_block = None
        if wide:
            values = sparse.hstack([block.to_sparse(X) for block in wide], format="csr")
            sparse_block = SparseColumns(np.hstack([indices[b.term.text] for b in wide]), values)
        order = pd.unique(np.concatenate([[0], *factor_indices, np.arange(ends[-1])]))
        references = np.concatenate([[0], *(block.reference_counts for block in blocks)])
        return cls(
            dense_block,
            sparse_block,
            means,
            design_indices=np.r_[(0, *(design.slices[block.term.text] for block in blocks))],
            order=order[np.argsort(references[order], kind="stable")],
            absorbed=largest.parts[0].evaluate(X) if largest else None,
            absorbed_slice=design.slices[largest.term.text] if largest else None,
        )

    @classmethod
    def from_array(cls, matrix: Any) -> ModelMatrix:
        """Wrap `matrix`, an array or a sparse matrix, without centring it.

        Parameters
        ----------
        matrix : ndarray or sparse array

        Returns
        -------
        ModelMatrix
        """
        indices, means = np.arange(matrix.shape[1]), np.zeros(matrix.shape[1])
        if not sparse.issparse(matrix):
            return cls(DenseColumns(indices, matrix.T), None, means, indices, indices)
        empty = DenseColumns(indices[:0], np.empty((0, matrix.shape[0])))
        return cls(empty, SparseColumns(indices, matrix), means, indices, indices)

    @classmethod
    def from_compressible_array(cls, matrix: FloatArray) -> ModelMatrix:
        """Wrap the array `matrix`, with sparse storage for the columns that are nearly all 0.

        Parameters
        ----------
        matrix : ndarray

        Returns
        -------
        ModelMatrix
        """
        is_sparse = np.count_nonzero(matrix, axis=0) * SPARSE_MIN_LEVELS < len(matrix)
        if is_sparse.sum() < SPARSE_MIN_LEVELS:
            return cls.from_array(matrix)
        values = sparse.csr_array(matrix[:, is_sparse])
        return replace(
            cls.from_array(matrix),
            dense_block=DenseColumns(np.flatnonzero(~is_sparse), matrix.T[~is_sparse]),
            sparse_block=SparseColumns(np.flatnonzero(is_sparse), values),
        )

    @property
    def row_count(self) -> int:
        """The number of rows."""
        return self.dense_block.values.shape[1]

    @property
    def width(self) -> int:
        """The number of columns, without those of an absorbed factor."""
        return len(self.design_indices)

    @property
    def absorbed_level_count(self) -> int:
        """The number of absorbed effects."""
        return 0 if self.absorbed is None else int(self.absorbed.max()) + 1

    @property
    def absorbs_levels(self) -> bool:
        """Whether any factor is absorbed."""
        return self.absorbed is not None

    @property
    def _blocks(self) -> list[DenseColumns | SparseColumns]:
        return [block for block in (self.dense_block, self.sparse_block) if block is not None]

    def get_column_indices(self, span: slice) -> IndexArray:
        """Return the indices of the columns that hold the design's columns `span`.

        Parameters
        ----------
        span : slice

        Returns
        -------
        ndarray of int
        """
        indices = self.design_indices
        return np.flatnonzero((indices >= span.start) & (indices < span.stop))

    def __getitem__(self, rows: IndexArray | slice) -> ModelMatrix:
        return replace(
            self,
            dense_block=self.dense_block.select_rows(rows),
            sparse_block=self.sparse_block and self.sparse_block.select_rows(rows),
            absorbed=None if self.absorbed is None else pd.factorize(self.absorbed[rows])[0],
        )

    def __matmul__(self, coef: FloatArray) -> FloatArray:
        first, *others = (block.multiply(coef[block.indices]) for block in self._blocks)
        return sum(others, first)

    def multiply_transposed(self, values: Any) -> FloatArray:
        """Return X' times `values`, a vector or a sparse matrix.

        Parameters
        ----------
        values : ndarray or sparse array

        Returns
        -------
        ndarray
        """
        result = np.zeros((self.width, *values.shape[1:]))
        for block in self._blocks:
            result[block.indices] = convert_to_dense(block.multiply_transposed(values))
        return result

    def compute_level_means(self, y: FloatArray, w: FloatArray) -> FloatArray:
        """Return each row's fit of `y` on the absorbed levels; zeros if nothing is absorbed.

        Parameters
        ----------
        y : ndarray
        w : ndarray
            Row weights.

        Returns
        -------
        ndarray of shape (rows,)
        """
        return compute_level_means(y, [] if self.absorbed is None else [self.absorbed], w)

    def compute_fitted(self, coef: FloatArray, y: FloatArray, w: FloatArray) -> FloatArray:
        """Return X times `coef`, plus the absorbed effects that then fit `y` best.

        Parameters
        ----------
        coef : ndarray
        y : ndarray
        w : ndarray
            Row weights.

        Returns
        -------
        ndarray of shape (rows,)
        """
        fitted = self @ coef
        if self.absorbs_levels:
            fitted = fitted + self.compute_level_means(y - fitted, w)
        return fitted

    def compute_cross_products(self, y: FloatArray, w: FloatArray) -> CrossProducts:
        """Return the cross-products, within the absorbed levels.

        Parameters
        ----------
        y : ndarray
        w : ndarray
            Row weights.

        Returns
        -------
        CrossProducts
        """
        gram = np.zeros((self.width, self.width))
        for block in self._blocks:
            gram[np.ix_(block.indices, block.indices)] = block.compute_gram(w)
        if self.sparse_block is not None:
            border = self.dense_block.multiply_transposed(self.sparse_block.scale_rows(w))
            gram[np.ix_(self.dense_block.indices, self.sparse_block.indices)] = border
            gram[np.ix_(self.sparse_block.indices, self.dense_block.indices)] = border.T
        if self.absorbed is not None:
            y = y - self.compute_level_means(y, w)
        raw = CrossProducts(gram, self.multiply_transposed(w * y), float(w @ y**2), float(w.sum()))
        return self.absorb_products(raw, y, w)

    def absorb_products(self, raw: CrossProducts, y: FloatArray, w: FloatArray) -> CrossProducts:
        """Return the cross-products `raw`, less their part between the absorbed levels.

        Parameters
        ----------
        raw : CrossProducts
        y : ndarray
        w : ndarray
            Row weights.

        Returns
        -------
        CrossProducts
        """
        if self.absorbed is None:
            return raw
        levels = build_normalized_indicators([self.absorbed], w)[0]
        levels.data *= np.sqrt(w)
        level_sums = [(block.indices, block.multiply_transposed(levels)) for block in self._blocks]
        xx, xy, y_sums = raw.xx.copy(), raw.xy.copy(), y @ levels
        for indices, sums in level_sums:
            xy[indices] -= sums @ y_sums
            for other_indices, other_sums in level_sums:
                xx[np.ix_(indices, other_indices)] -= convert_to_dense(sums @ other_sums.T)
        varies = np.diag(xx) > RANK_TOLERANCE * np.diag(raw.xx)
        yy = max(raw.yy - float(y_sums @ y_sums), 0.0)
        return CrossProducts(xx * varies * varies[:, None], xy, yy, raw.weight)

    def to_design_coefficients(self, coef: FloatArray, link: FloatArray) -> FloatArray:
        """Return the design's coefficients, from `coef` and the fit `link` without its offset.

        Parameters
        ----------
        coef : ndarray
        link : ndarray

        Returns
        -------
        ndarray
        """
        if self.absorbed is None:
            return self.expand_coefficients(coef)
        effects = np.zeros(self.absorbed.max() + 1)
        effects[self.absorbed] = link - self @ coef
        return self.expand_coefficients(np.r_[coef, effects])

    def expand_coefficients(self, coef: FloatArray) -> FloatArray:
        """Return the design's coefficients, from `coef` followed by each absorbed level's effect.

        If `coef` is a matrix, each column is converted.

        Parameters
        ----------
        coef : ndarray

        Returns
        -------
        ndarray
        """
        coef, effects = coef[: self.width], coef[self.width :]
        result = np.zeros((self.width + len(effects[1:]), *coef.shape[1:]))
        result[self.design_indices] = coef
        result[0] -= self.means @ coef
        if self.absorbed is not None:
            result[0] += effects[0]
            result[self.absorbed_slice] = effects[1:] - effects[0]
        return result


@dataclass(frozen=True, kw_only=True)
class AbsorbingMatrix(ModelMatrix):
    """A model matrix with any number of absorbed factors that are not terms of its design.

    Attributes
    ----------
    factors : list of arrays of int
        Each row's level of each factor.
    projections : list of LevelProjection
        A cache of that for the latest weights, which one step of IRLS uses several times.
    """

    factors: list[IndexArray]
    projections: list[LevelProjection] = field(default_factory=list)

    @classmethod
    def from_matrix(cls, matrix: ModelMatrix, factors: Sequence[IndexArray]) -> AbsorbingMatrix:
        """Return the columns of `matrix`, with `factors` absorbed.

        Parameters
        ----------
        matrix : ModelMatrix
            It must not absorb a factor of its own.
        factors : sequence of arrays of int
            The level code of each row, one array per factor.

        Returns
        -------
        AbsorbingMatrix
        """
        return cls(**vars(matrix), factors=list(factors))

    @property
    def absorbed_level_count(self) -> int:
        """The number of absorbed effects, if the factors are crossed."""
        return 1 + sum(int(codes.max()) for codes in self.factors)

    @property
    def absorbs_levels(self) -> bool:
        """Whether any factor is absorbed."""
        return bool(self.factors)

    def __getitem__(self, rows: IndexArray | slice) -> AbsorbingMatrix:
        factors = [pd.factorize(codes[rows])[0] for codes in self.factors]
        return replace(super().__getitem__(rows), factors=factors, projections=[])  # type: ignore[call-arg,return-value]

    def _get_projection(self, w: FloatArray) -> LevelProjection:
        for projection in self.projections:
            if projection.weights is w:
                return projection
        self.projections[:] = [projection := LevelProjection(self.factors, w)]
        return projection

    def compute_level_means(self, y: FloatArray, w: FloatArray) -> FloatArray:
        """Return each row's fit of `y` on the levels of `factors`.

        Parameters
        ----------
        y : ndarray
        w : ndarray
            Row weights.

        Returns
        -------
        ndarray of shape (rows,)
        """
        return self._get_projection(w).project(y)

    def compute_cross_products(self, y: FloatArray, w: FloatArray) -> CrossProducts:
        """Return the cross-products of `y` and the columns demeaned by `factors`.

        Parameters
        ----------
        y : ndarray
        w : ndarray
            Row weights.

        Returns
        -------
        CrossProducts
        """
        if not len(y):
            return super().compute_cross_products(y, w)
        projection = self._get_projection(w)
        raw = super().compute_cross_products(y - projection.project(y), w)
        sums = np.empty((projection.indicators.shape[1], self.width))
        for block in self._blocks:
            block_sums = block.multiply_transposed(projection.indicators)
            sums[:, block.indices] = convert_to_dense(block_sums).T
        xx = raw.xx - sums.T @ projection.solve(sums, np.diag(raw.xx))
        min_squares = RANK_TOLERANCE * np.diag(raw.xx)
        is_imprecise = np.diag(xx) < MIN_WITHIN_FRACTION * np.diag(raw.xx)
        for j in np.flatnonzero(is_imprecise & (np.diag(xx) > min_squares)):
            column = self @ (np.arange(self.width) == j).astype(float)
            for _ in range(2):  # The second pass removes the rounding errors of the first.
                column -= projection.project(column)
            xx[j] = xx[:, j] = self.multiply_transposed(w * column)
        varies = np.diag(xx) > min_squares
        return replace(raw, xx=(xx + xx.T) / 2 * varies * varies[:, None], xy=raw.xy * varies)


def _build_dense_block(
    design: Design,
    blocks: list[TermBlock],
    indices: dict[str, IndexArray],
    X: pd.DataFrame,
    binned: Mapping[str, BinnedColumns],
) -> tuple[DenseColumns, FloatArray]:
    """Return the intercept and the centred columns, and their means. `binned` changes in place."""
    exact = [block for block in blocks if block.term.text not in binned]
    width = 1 + sum(block.width for block in exact)
    design.check_cell_count(len(X), width)
    values, start, means = np.empty((width, len(X))), 1, [np.zeros(1)]
    values[0] = 1
    for block in exact:  # Each block is centred while it is in the CPU cache.
        table = values[start : start + block.width]
        table[:] = block.to_dense(X).T
        means.append(table.sum(axis=1) / len(X))
        _subtract_means(table, means[-1])
        start += block.width
    for columns in binned.values():
        means.append(columns.multiply_transposed(np.full(len(X), 1 / len(X))))
        _subtract_means(columns.table, means[-1])
    terms = [*(block.term.text for block in exact), *binned]
    dense_indices = np.concatenate([[0], *(indices[term] for term in terms)])
    return DenseColumns(dense_indices, values, tuple(binned.values())), np.concatenate(means)


def _subtract_means(table: FloatArray, means: FloatArray) -> None:
    """Centre each row of `table` in place. A constant becomes 0, and not its rounding errors."""
    table -= means[:, None]
    for values, mean in zip(table, means, strict=True):
        limit = CONSTANT_TOLERANCE * abs(mean)
        if abs(values[0] - values[-1]) < limit and np.ptp(values) < limit:
            values[:] = 0
