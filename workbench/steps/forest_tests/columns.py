"""Regression columns for the forest tests: linear terms, hinges, indicators and products."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np
import pandas as pd
from scipy.special import eval_legendre

from cv_schemes.typing import FloatArray, IndexArray
from workbench.steps.forest_tests.problem import ForestData

MAX_KNOTS, MAX_HINGES = 20, 400
# Rows x hinges, and rows x the basis columns of products.
MAX_CELLS = 40_000_000
# Factors with more levels, or beyond this column count, are absorbed instead of dummy-coded.
MAX_DUMMIES, MAX_UNPENALIZED_COLUMNS = 30, 300
MIN_TAIL_ROWS = 5
MAX_BASIS_COLUMNS = 200
MAX_PRODUCTS_PER_TARGET = 6
RANK_GRID = np.linspace(0, 1, 21)
# On a long table, a target's later steps use only the basis columns that ranked best in its first.
SHORTLIST_SIZE = 32
# The z-score that a product needs, with a variance that follows the declared dependence.
MIN_Z_SCORE = 2.5
# Rows are multiplied in blocks that fit in the processor's cache.
BLOCK_ROWS = 1024


@dataclass(frozen=True)
class AdditiveBasis:
    """The regressors of an additive model.

    Parameters
    ----------
    columns : list of ndarray
        The unpenalised columns, and then the hinges.
    unpenalized_count : int
    variables : list of int
        The index of each column's variable, or -1 for the intercept.
    absorbed : dict
        The codes of each factor to absorb, by the index of its variable.
    """

    columns: list[FloatArray]
    unpenalized_count: int
    variables: list[int]
    absorbed: dict[int, IndexArray]


def build_additive_basis(matrix: FloatArray, factors: IndexArray) -> AdditiveBasis:
    """Build the basis of an additive regression.

    Parameters
    ----------
    matrix : ndarray of shape (rows, variables)
    factors : ndarray of bool
        Whether each column holds level codes.

    Returns
    -------
    AdditiveBasis
    """
    row_count, variable_count = matrix.shape
    # The covariance test excludes at least one variable from the fit.
    capacity = min(MAX_HINGES, MAX_CELLS // row_count) // max(variable_count - 1, 1)
    probabilities = _choose_knot_probabilities(row_count, capacity)
    unpenalized, hinges, absorbed = [(-1, np.ones(row_count))], [], {}
    for j, column in enumerate(np.ascontiguousarray(matrix.T)):
        is_missing = np.isnan(column)
        if factors[j]:
            codes = np.unique(np.where(is_missing, -1, column), return_inverse=True)[1]
            if codes.max() >= MAX_DUMMIES or len(unpenalized) > MAX_UNPENALIZED_COLUMNS:
                absorbed[j] = codes
            else:
                unpenalized += [(j, codes == code) for code in range(1, codes.max() + 1)]
            continue
        unpenalized += [(j, is_missing)] if is_missing.any() else []
        values = np.sort(column[~is_missing]).astype(float)
        if len(values) and values[0] < values[-1]:
            filled = np.where(is_missing, values.mean(), column.astype(float))
            knots = np.unique(_interpolate_quantiles(values, probabilities))
            inside = knots[(knots > values[0]) & (knots < values[-1])]
            unpenalized.append((j, standardize_column(filled)))
            # Hinges open outwards from the middle, so that each bends a tail, not the whole line.
            for knot in inside:
                hinges.append((j, _build_hinge(filled, knot, knot > inside[len(inside) // 2])))
    variables, columns = zip(*unpenalized, *hinges, strict=True)
    return AdditiveBasis(list(columns), len(unpenalized), list(variables), absorbed)


def iter_rank_terms(
    column: FloatArray, is_factor: bool, max_degree: int, max_levels: int
) -> Iterator[FloatArray]:
    """Yield polynomials in a number's rank, or indicators of a factor's most frequent levels."""
    values = pd.Series(column)
    distinct_count, is_missing = values.nunique(), np.isnan(column)
    if is_factor:
        common = values.value_counts().index[: 1 if distinct_count == 2 else max_levels]
        terms = (column == level for level in common)
    else:
        ranks = ((2 * values.rank() - 1) / values.count() - 1).fillna(0).to_numpy()
        terms = (eval_legendre(k, ranks) for k in range(1, min(max_degree + 1, distinct_count)))
    return (term.astype(float) for term in chain(terms, [is_missing]) if term.min() != term.max())


def interleave_terms(bases: Mapping[int, Iterable[FloatArray]]) -> Iterator[tuple[int, FloatArray]]:
    """Yield (variable index, term) for the first term of each of `bases`, then the second, etc.

    A limit on the number of terms then treats the variables alike.
    """
    pending = deque((j, iter(terms)) for j, terms in bases.items())
    while pending:
        j, terms = pending.popleft()
        if (term := next(terms, None)) is not None:
            yield j, term
            pending.append((j, terms))


def _build_product_terms(
    problem: ForestData, variables: Sequence[int]
) -> list[tuple[int, FloatArray]]:
    """Return (variable index, term) for the terms of `variables`, up to the size limit."""
    bases = {j: _iter_product_terms(problem.values[:, j], problem.factors[j]) for j in variables}
    capacity = min(MAX_BASIS_COLUMNS, MAX_CELLS // len(problem.y))
    return list(islice(interleave_terms(bases), capacity))


def _iter_product_terms(column: FloatArray, is_factor: bool) -> Iterator[FloatArray]:
    """Yield a factor's frequent levels, or a number, its squared rank, hinges and steps."""
    is_missing = np.isnan(column)
    observed = column[~is_missing].astype(float)
    if not len(observed) or observed.min() == observed.max():
        return
    if is_factor:
        levels, counts = np.unique(observed, return_counts=True)
        for level in levels[np.argsort(-counts, kind="stable")[:MAX_DUMMIES]]:
            yield standardize_column(1.0 * (column == level))
        return
    values = np.where(is_missing, observed.mean(), column.astype(float))
    yield standardize_column(values)
    ordered = np.sort(values)
    quartiles = _interpolate_quantiles(ordered, np.array([0.25, 0.5, 0.75]))
    knots = np.unique(quartiles[(quartiles > ordered[0]) & (quartiles < ordered[-1])])
    if not len(knots):
        return
    ranks = np.interp(values, _interpolate_quantiles(ordered, RANK_GRID), RANK_GRID)
    yield standardize_column((ranks - 0.5) ** 2)
    # Hinges open outwards from the middle knot, which has one in each direction.
    middle = len(knots) // 2
    yield from (_build_hinge(values, knot, upper=True) for knot in knots[middle:])
    yield from (_build_hinge(values, knot, upper=False) for knot in knots[middle::-1])
    yield from (standardize_column(1.0 * (values > knot)) for knot in knots)


def standardize_column(values: FloatArray) -> FloatArray:
    """Return `values` with mean 0 and variance 1."""
    centred = values - values.mean()
    centred /= np.sqrt(centred @ centred / len(values))
    return centred


def _build_hinge(values: FloatArray, knot: float, upper: bool) -> FloatArray:
    """The distance above or below a knot, standardised."""
    return standardize_column(np.maximum(values - knot if upper else knot - values, 0))


def _interpolate_quantiles(ordered: FloatArray, probabilities: FloatArray) -> FloatArray:
    """`np.quantile` of sorted values, without its search."""
    below, fraction = np.divmod(probabilities * (len(ordered) - 1), 1)
    low, high = ordered[below.astype(int)], ordered.take(below.astype(int) + 1, mode="clip")
    return low + fraction * (high - low)


def _choose_knot_probabilities(row_count: int, capacity: int) -> FloatArray:
    """Return evenly spaced probabilities, and geometrically spaced ones in both tails."""
    count = max(min(round(row_count ** (1 / 3)), MAX_KNOTS, capacity * 3 // 4), 1)
    tails = 3.0 ** -np.arange(1, 4) / (count + 1)
    tails = tails[tails * row_count >= MIN_TAIL_ROWS][: max(capacity - count, 0) // 2]
    return np.r_[tails, np.arange(1, count + 1) / (count + 1), 1 - tails]


class ProductSearch:
    """A greedy search over pairwise products of basis columns and of earlier products.

    Forests learn smooth interactions slowly. One that drives both the outcome and the tested
    feature would otherwise be attributed to that feature.

    Parameters
    ----------
    problem : ForestData

    Attributes
    ----------
    members : set of int
        The indices of the variables in the products found so far.
    """

    def __init__(self, problem: ForestData) -> None:
        self.problem = problem
        self.members: set[int] = set()
        self._products: list[FloatArray] = []
        self._variables: Sequence[int] = []
        self._terms: list[tuple[int, FloatArray]] = []

    def find_products(self, residuals: FloatArray, variables: Sequence[int]) -> list[FloatArray]:
        """Return the products of `variables` that significantly explain a column of `residuals`."""
        if variables != self._variables:
            self._variables, self._terms = variables, _build_product_terms(self.problem, variables)
        w, owners = self.problem.w, {index: j for index, (j, _) in enumerate(self._terms, 1)}
        basis = [np.ones(len(w)), *(term for _, term in self._terms), *self._products]
        all_pairs = ProductGrid.from_basis(basis, w)
        products: list[FloatArray] = []
        slopes: list[FloatArray] = []
        for target in residuals.T:
            residual, pairs = target / (target.std() or 1), all_pairs
            for step in range(MAX_PRODUCTS_PER_TARGET):
                for earlier, slope in zip(products, slopes, strict=True):
                    residual -= earlier * (slope @ residual)
                gains = pairs.compute_gains(w * residual)
                first, second = pairs.indices[list(divmod(gains.argmax(), len(gains)))]
                product = basis[first] * basis[second]
                if not self._is_significant(product, gains.max(), residual, len(basis)):
                    break
                products.append(product := standardize_column(product))
                self.members |= {owners[index] for index in (first, second) if index in owners}
                slopes.append(w * product / (w @ product**2))
                if step == 0 and self.problem.is_long:
                    pairs = pairs.select_columns(np.argsort(-gains.max(axis=1))[:SHORTLIST_SIZE])
        self._products += products
        return products

    def _is_significant(
        self, product: FloatArray, gain: float, residual: FloatArray, basis_size: int
    ) -> bool:
        w = self.problem.w
        # The best of many useless products gains about 2 log(their number) residual variances.
        null_gain = 2 * np.log(1 + basis_size**2 / 2) * np.average(residual**2, weights=w)
        if gain <= null_gain or np.ptp(product) == 0:
            return False
        terms = residual * product
        estimate = self.problem.estimate_sum_variance(terms)
        # Dependence multiplies that gain by the design effect. Useless products of variables that
        # are constant in groups would otherwise exhaust the groups' degrees of freedom.
        exceeds_null = gain * estimate.row_variance > null_gain * estimate.variance
        return bool(exceeds_null and (w @ terms) ** 2 > MIN_Z_SCORE**2 * estimate.variance)


@dataclass(frozen=True)
class ProductGrid:
    """All pairwise products of basis columns, held implicitly and in single precision.

    Each of `blocks` has a column per basis column. `square_sums` has an entry per product.
    """

    indices: IndexArray
    blocks: list[FloatArray]
    square_sums: FloatArray

    @classmethod
    def from_basis(cls, basis: list[FloatArray], w: FloatArray) -> ProductGrid:
        spans = [slice(start, start + BLOCK_ROWS) for start in range(0, len(w), BLOCK_ROWS)]
        blocks = [np.array([c[span] for c in basis], np.float32).T.copy() for span in spans]
        square_sums = np.zeros((len(basis), len(basis)))
        for block, span in zip(blocks, spans, strict=True):
            squares = block**2 * np.sqrt(w[span, None], dtype=np.float32)
            square_sums += squares.T @ squares
        return cls(np.arange(len(basis)), blocks, np.maximum(square_sums, 1e-9))

    def compute_gains(self, weighted_residuals: FloatArray) -> FloatArray:
        """Return each product's reduction in squared error."""
        values, sums = weighted_residuals.astype(np.float32), np.zeros_like(self.square_sums)
        for start, block in zip(range(0, len(values), BLOCK_ROWS), self.blocks, strict=True):
            # A matrix times its own transpose takes half the work, so each sign is summed apart.
            for sign in (1, -1):
                signed = sign * values[start : start + BLOCK_ROWS]
                scaled = block.compress(signed > 0, axis=0)
                scaled *= np.sqrt(signed[signed > 0, None])
                sums += sign * (scaled.T @ scaled)
        return sums**2 / self.square_sums

    def compute_cross_products(self, values: FloatArray) -> FloatArray:
        """Return the cross-products of each row of `values` with the basis columns."""
        values, sums = values.astype(np.float32), np.zeros((len(values), len(self.indices)))
        for start, block in zip(range(0, values.shape[1], BLOCK_ROWS), self.blocks, strict=True):
            sums += values[:, start : start + BLOCK_ROWS] @ block
        return sums

    def select_columns(self, selected: IndexArray) -> ProductGrid:
        blocks = [block.take(selected, axis=1) for block in self.blocks]
        square_sums = self.square_sums[np.ix_(selected, selected)]
        return ProductGrid(self.indices[selected], blocks, square_sums)
