"""Inner cross-validation of many revisions of one formula, from cached cross-products."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from itertools import accumulate, batched, pairwise
from math import prod

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.linalg import solve_triangular

from cv_schemes.scoring.within import KNOWN_LEVEL, find_new_levels
from cv_schemes.typing import FloatArray, IndexArray, Split
from model_zoo.base import TrainingData
from workbench.search.shapes import Revision, Shape, Term
from workbench.search.variables import Variables

# Relative to standardised columns: enough to solve for aliased ones, too little to shrink any.
RIDGE = 1e-9
IRLS_TOLERANCE, MAX_IRLS_STEP = 1e-3, 3.0
# With less than this fraction of its sum of squares to itself, a column is not tested.
MIN_NEW_FRACTION = 1e-7
MAX_BATCH_TERMS = 12
ALL_ROWS = slice(-1, None)


@dataclass
class _CandidateProducts:
    """The cross-products of a candidate term's whitened columns.

    Attributes
    ----------
    gram : ndarray of shape (width, width)
    values : ndarray of shape (stored columns, width)
        The products with the stored columns, valid at `indices`.
    """

    gram: FloatArray
    values: FloatArray
    indices: frozenset[int] = frozenset()

    def add_products(self, indices: IndexArray, products: FloatArray) -> None:
        """Store the `products` with the stored columns at the sorted `indices`."""
        if indices[-1] >= len(self.values):
            self.values = np.vstack([self.values, np.zeros((indices[-1] + 1, len(self.gram)))])
        self.values[indices] = products
        self.indices = self.indices.union(indices.tolist())


class InnerValidation:
    """Fits revisions to every inner training set at once, and predicts the inner test rows.

    Each column is multiplied with the earlier ones once, per block of rows that share their
    training sets. A fit is then one batched solve. Outside the Gaussian family it is one IRLS step
    from the fit given to `update_weights`. Every matrix here holds one column per array row.

    Parameters
    ----------
    training : TrainingData
    splits : list of (train, test) indices
    keep_terms : bool
        Whether the user's plain terms must stay.

    Attributes
    ----------
    order : ndarray
        The index in `training` of each row here; rows are sorted by block.
    test_rows : ndarray
        The rows of all test sets, one set after the other. Losses follow this order.
    row_count : float
        Kish's effective number of rows under the sampling weights.
    outside_fractions : dict of str to float
        For each numeric variable, the fraction of `test_rows` outside their training range.
    link_count : int
        The number of linear predictors, each of which has a coefficient per column.
    """

    link_count = 1

    def __init__(self, training: TrainingData, splits: list[Split], keep_terms: bool) -> None:
        is_training = np.ones((len(splits) + 1, len(training.y)), dtype=bool)
        blocks = np.zeros(len(training.y), dtype=np.intp)
        for mask, (train, _) in zip(is_training, splits, strict=False):
            mask[:] = np.bincount(train, minlength=len(mask)) > 0
            blocks = pd.factorize(2 * blocks + mask)[0]
        self.order = np.argsort(blocks, kind="stable")
        self._block_edges = np.r_[0, np.bincount(blocks).cumsum()]
        self._is_training = is_training[:, self.order]
        self.test_rows = np.argsort(self.order)[np.concatenate([test for _, test in splits])]
        self._test_edges = np.cumsum([0, *(len(test) for _, test in splits)])
        self.family, self.X = training.family, training.X.iloc[self.order]
        self.y, self.w = training.y[self.order], training.w[self.order]
        self.row_count = float(self.w.sum() ** 2 / (self.w @ self.w))
        self._offset = training.offset[self.order]
        self.variables = Variables(
            training.formula, self.X, self.w, keep_terms, not self.family.is_multiclass
        )
        values = self.variables.values
        self._clipped = {name: self._clip_test_values(values[name]) for name in values}
        self.outside_fractions = {
            name: np.mean(self._clipped[name] != values[name][self.test_rows]) for name in values
        }
        self._shapes: dict[Hashable, tuple[FloatArray, FloatArray, FloatArray]] = {}
        self._widths: dict[Term, int] = {}
        user_columns, replaceable = self.variables.user_columns, self.variables.replaceable
        self._user_width = sum(map(len, user_columns.values())) + len(replaceable)
        self._user_terms = [(Shape("user", "", source=text),) for text in user_columns]
        self._base_terms = {name: (Shape("base", name),) for name in replaceable}
        self._test_shapes: dict[Hashable, FloatArray] = {}
        self.groups: IndexArray | None = None
        self._shrinkage = np.inf
        self._new_levels: list[IndexArray] = []
        self._prepare_effects(training, splits)
        self._initialize_products()

    def set_groups(self, groups: IndexArray | None, shrinkage: float) -> None:
        """Give each group an intercept, shrunk as if by `shrinkage` more weight at 0."""
        self.groups, self._shrinkage = groups, shrinkage + RIDGE
        self._reset_products(self._link)

    def update_weights(self, revision: Revision, max_steps: int = 10) -> None:
        """Take up to `max_steps` IRLS steps towards the fit of `revision` to all rows."""
        for _ in range(0 if self.family.is_least_squares else max_steps):
            step = self._response + self._offset - self.compute_residuals(revision) - self._link
            step /= max(1, np.quantile(np.abs(step), 0.99) / MAX_IRLS_STEP)
            self._reset_products(self._link + step)
            if np.average(step**2, weights=self.weights) < IRLS_TOLERANCE:
                break

    def build_columns(self, term: Term, revision: Revision, test: bool = False) -> FloatArray:
        """Return the standardised columns of `term` on all rows, or on `test_rows`."""
        first, *second = (self._build_shape(shape, revision, test) for shape in term)
        return (first[:, None] * second[0]).reshape(-1, first.shape[1]) if second else first

    def count_columns(self, revision: Revision) -> int:
        """Return the number of coefficients of `revision`, without intercepts."""
        added_width = sum(self._count_term_columns(term, revision) for term in revision.terms)
        return self._user_width + added_width - len(revision.replacing_shapes)

    def compute_losses(self, revision: Revision) -> FloatArray:
        """Return the weighted deviance of each of `test_rows`, as predicted from its split."""
        indices, coefficients, _ = self._solve_splits(revision, slice(-1))
        columns = self._build_design(revision, test=True)
        link = self._offset[self.test_rows] + self._center
        for split, (start, stop) in enumerate(pairwise(self._test_edges)):
            coefficient = coefficients[split]
            link[start:stop] += coefficient @ columns[:, start:stop]
            rows = self.test_rows[start:stop]
            link[start:stop] += self._predict_effects(split, indices, coefficient, rows)
        return self._compute_deviances(link)

    def compute_squared_error(self, revision: Revision) -> float:
        """Return the weighted residual sum of squares of the fit to all rows."""
        _, coefficients, targets = self._solve_splits(revision, ALL_ROWS)
        return float(self._grams[-1, 0, 0] - coefficients[0] @ targets[0])

    def compute_residuals(self, revision: Revision) -> FloatArray:
        """Return the working residuals of the fit to all rows, after the groups' intercepts."""
        indices, coefficients, _ = self._solve_splits(revision, ALL_ROWS)
        fitted = coefficients[0] @ self._build_design(revision) + self._center
        fitted += self._predict_effects(-1, indices, coefficients[0], slice(None))
        return self._response - fitted

    def whiten_columns(self, columns: FloatArray) -> FloatArray:
        """Return columns whose plain cross-products allow for the weights and the groups."""
        if self.groups is not None:
            totals = np.bincount(self.groups, self.weights) + RIDGE
            fraction = 1 - np.sqrt(self._shrinkage / (totals + self._shrinkage))
            means = columns @ self._group_indicators[-1] * (fraction / totals)
            columns = columns - means[:, self.groups]
        return columns * self._root_weights

    def compute_scaled_residuals(self, revision: Revision) -> FloatArray:
        """Return one whitened residual per row, of the fit of `revision` to all rows."""
        indices, coefficients, _ = self._solve_splits(revision, ALL_ROWS)
        residuals = self._columns[:1] - coefficients @ self._columns[indices]
        return self.whiten_columns(residuals / self._root_weights)[0]

    def compute_gains(
        self, revision: Revision, terms: list[Term]
    ) -> tuple[float, dict[Term, float]]:
        """Return the squared error of `revision`, and how much of it each of `terms` removes."""
        indices, coefficients, _ = self._solve_splits(revision, ALL_ROWS)
        factor = np.linalg.cholesky(self._select_grams(indices, ALL_ROWS)[0])
        candidates = self._update_candidates(revision, terms, frozenset({0, *indices.tolist()}))
        by_width, replaced = defaultdict(list), revision.replacing_shapes
        for term, candidate in candidates.items():
            by_width[len(candidate.gram)].append(term)
        gains: dict[Term, float] = {}
        for width, group in by_width.items():
            size = max(indices) + 1
            products = np.hstack([candidates[term].values[:size] for term in group])
            overlaps = solve_triangular(factor, products[indices], lower=True, check_finite=False)
            scores = products[0] - coefficients[0] @ products[indices]
            # A spline or categorical spans the plain term that it replaces.
            ranks = [
                width - len(revision.with_terms(term).replacing_shapes.keys() - replaced.keys())
                for term in group
            ]
            values = _compute_gains(
                np.array([candidates[term].gram for term in group]),
                overlaps.T.reshape(len(group), width, -1),
                scores.reshape(len(group), width),
                np.array(ranks),
            )
            gains.update(zip(group, values.tolist(), strict=True))
        residuals = self.compute_scaled_residuals(revision)
        return float(residuals @ residuals), gains

    def compute_scores(self, columns: FloatArray, revision: Revision) -> FloatArray | None:
        """Return each row's score for adding each of `columns`; None if `revision` fits exactly."""
        residuals = self.compute_scaled_residuals(revision)
        if residuals @ residuals <= 1e-12 * np.var(self.y) * len(residuals):
            return None
        indices = self._solve_splits(revision, ALL_ROWS)[0]
        factor = np.linalg.cholesky(self._select_grams(indices, ALL_ROWS)[0])
        basis = np.linalg.inv(factor) @ self._whiten_stored(indices)
        columns = self.whiten_columns(columns)
        squares = np.vecdot(columns, columns)
        columns -= columns @ basis.T @ basis
        columns[np.vecdot(columns, columns) <= MIN_NEW_FRACTION * squares] = 0.0
        columns *= residuals
        return columns

    def _whiten_stored(self, indices: IndexArray) -> FloatArray:
        return self.whiten_columns(self._columns[indices] / self._root_weights)

    def _update_candidates(
        self, revision: Revision, terms: list[Term], indices: frozenset[int]
    ) -> dict[Term, _CandidateProducts]:
        """Return the products of `terms`, after computing those with `indices` that are missing.

        Until the weights change, a step of the search thus reads only the columns that it added.
        """
        candidates, by_known = {}, defaultdict(list)
        for term in dict.fromkeys(terms):
            if (key := _get_term_key(term, revision)) not in self._candidates:
                whitened = self.whiten_columns(self.build_columns(term, revision))
                gram = np.vecdot(whitened[:, None], whitened)
                self._candidates[key] = _CandidateProducts(gram, np.empty((0, len(gram))))
            candidates[term] = self._candidates[key]
            by_known[candidates[term].indices].append(term)
        by_missing: dict[frozenset[int], list[Term]] = defaultdict(list)
        for known, group in by_known.items():
            if missing := indices - known:
                by_missing[missing] += group
        for missing, group in by_missing.items():
            new = np.array(sorted(missing))
            # Whitening is symmetric, so these few columns are whitened twice and the many never.
            targets = self._whiten_stored(new) / self._root_weights
            targets = self.whiten_columns(targets) * self._root_weights
            # A batch reads `targets` once, but copies its columns: only many targets repay that.
            for batch in batched(group, min(len(new) // 3 + 1, MAX_BATCH_TERMS), strict=False):
                parts = [self.build_columns(term, revision) for term in batch]
                products = targets @ (np.vstack(parts) if len(parts) > 1 else parts[0]).T
                edges = pairwise(accumulate(map(len, parts), initial=0))
                for term, (start, stop) in zip(batch, edges, strict=True):
                    candidates[term].add_products(new, products[:, start:stop])
        return candidates

    def _count_term_columns(self, term: Term, revision: Revision) -> int:
        if (width := self._widths.get(term)) is None:
            width = self._widths[term] = prod(len(self._build_shape(s, revision)) for s in term)
        return width

    def _initialize_products(self) -> None:
        self._reset_products(self.family.initialize_link(self.y))

    def _list_terms(self, revision: Revision) -> list[Term]:
        replaced = revision.replacing_shapes
        base = [term for name, term in self._base_terms.items() if name not in replaced]
        return [*self._user_terms, *base, *revision.terms]

    def _build_design(self, revision: Revision, test: bool = False) -> FloatArray:
        """Return the intercept and the columns of `revision`, on all rows or on `test_rows`."""
        columns = (self.build_columns(term, revision, test) for term in self._list_terms(revision))
        return np.vstack([np.ones(len(self.test_rows if test else self.y)), *columns])

    def _clip_test_values(self, values: FloatArray) -> FloatArray:
        """Return the values of `test_rows`, each inside the range of its split's training rows."""
        parts = np.split(values[self.test_rows], self._test_edges[1:-1])
        ranges = ((values[mask].min(), values[mask].max()) for mask in self._is_training)
        return np.concatenate([np.clip(x, *ends) for x, ends in zip(parts, ranges, strict=False)])

    def _build_shape(self, shape: Shape, revision: Revision, test: bool = False) -> FloatArray:
        scale = revision.get_scale(shape.column)
        key = shape.source or (shape, scale)
        if key not in self._shapes:
            if shape.source:
                raw = self.variables.user_columns[shape.source]
            else:
                function = self.variables.build_function(shape, scale)
                raw = function(self.variables.values[shape.column])
            self._shapes[key] = _standardize_columns(raw)
        columns, mean, deviation = self._shapes[key]
        if not test:
            return columns
        is_clipped = shape.column in revision.bounded and shape.kind not in (
            "user",
            "step",
            "cycle",
        )
        if (key, is_clipped) not in self._test_shapes:
            values = columns[:, self.test_rows]
            if is_clipped:
                clipped = self._clipped[shape.column]
                moved = clipped != self.variables.values[shape.column][self.test_rows]
                function = self.variables.build_function(shape, scale)
                values[:, moved] = (function(clipped[moved]) - mean) / deviation
            self._test_shapes[key, is_clipped] = np.ascontiguousarray(values)
        return self._test_shapes[key, is_clipped]

    def _compute_deviances(self, link: FloatArray) -> FloatArray:
        """Return the weighted deviances of `test_rows`, whose linear predictor is `link`.

        A new group of the user's random intercept gets its most likely effect, and its rows share
        the deviance of that effect's prior. Otherwise those effects' noise would hide every gain.
        """
        rows, penalty = self.test_rows, 0.0
        if self._new_levels and self.groups is not None:
            codes = self._new_levels[0] - KNOWN_LEVEL
            weights = self.weights[rows] * (codes > 0)
            totals = np.bincount(codes, weights)[codes] + RIDGE
            residuals = self._response[rows] + self._offset[rows] - link
            effects = np.bincount(codes, weights * residuals)[codes] / (totals + self._shrinkage)
            link, penalty = link + effects, self._shrinkage * effects**2 * weights / totals
        mean = self.family.inverse_link(link)
        return self.w[rows] * self.family.deviance(self.y[rows], mean) + penalty

    def _compute_working_response(self, link: FloatArray) -> tuple[FloatArray, FloatArray]:
        return self.family.compute_working_response(self.y, self.w, link)

    def _prepare_effects(self, training: TrainingData, splits: list[Split]) -> None:
        """Find the test rows in levels of the user's effects that their split does not train on."""
        if self.variables.groups is not None and not self.variables.has_fixed_groups:
            unsorted = self.variables.groups[np.argsort(self.order)]
            self._new_levels = find_new_levels([unsorted], splits)

    def _reset_effects(self) -> None:
        """Prepare the estimation of the effects under the current `weights`."""
        if self.groups is not None:
            cells = (np.arange(len(self.y)), self.groups)
            self._group_indicators = [
                sparse.csr_array((self.weights * mask, cells)) for mask in self._is_training
            ]
            totals = np.array([indicator.sum(axis=0) for indicator in self._group_indicators])
            self._group_roots = np.sqrt(totals + self._shrinkage)
            self._group_sums = np.zeros((len(totals), 0, totals.shape[1]))

    def _compute_effect_products(self, columns: FloatArray) -> FloatArray | float:
        """Store new `columns`, and return the effects' part of their products with all columns."""
        if self.groups is None:
            return 0.0
        sums = np.array([columns @ indicator for indicator in self._group_indicators])
        sums /= self._group_roots[:, None]
        self._group_sums = np.concatenate([self._group_sums, sums], axis=1)
        return sums @ self._group_sums.mT

    def _predict_effects(
        self, split: int, indices: IndexArray, coefficients: FloatArray, rows: IndexArray | slice
    ) -> FloatArray | float:
        """Return the effects of `rows`, given a split's `coefficients` of the columns `indices`."""
        if self.groups is None:
            return 0.0
        sums = self._group_sums[split]
        effects = (sums[0] - coefficients @ sums[indices]) / self._group_roots[split]
        return effects[self.groups[rows]]

    def _reset_products(self, link: FloatArray) -> None:
        response, self.weights = self._compute_working_response(link)
        self._link, self._response = link, response - self._offset
        self._ridge = RIDGE * self.weights.sum()
        self._center = np.average(self._response, weights=self.weights)
        self._root_weights = np.sqrt(np.maximum(self.weights, 1e-300))
        self._columns = np.empty((64, len(self.y)))
        self._indices: dict[Hashable, IndexArray] = {}
        self._candidates: dict[Hashable, _CandidateProducts] = {}
        self._grams = np.zeros((len(self._is_training), 0, 0))
        self._reset_effects()
        self._add_columns("", np.vstack([self._response - self._center, np.ones(len(self.y))]))

    def _add_columns(self, key: Hashable, columns: FloatArray) -> None:
        old, new = self._grams.shape[1], self._grams.shape[1] + len(columns)
        if new > len(self._columns):
            self._columns = np.vstack([self._columns[:old], np.empty((new, len(self.y)))])
        self._columns[old:new] = columns * self._root_weights
        by_block = [
            self._columns[old:new, start:stop] @ self._columns[:new, start:stop].T
            for start, stop in pairwise(self._block_edges)
        ]
        products = np.tensordot(self._is_training[:, self._block_edges[:-1]], by_block, 1)
        products -= self._compute_effect_products(columns)
        grams = np.empty((len(products), new, new))
        grams[:, :old, :old], grams[:, old:], grams[:, :, old:] = self._grams, products, products.mT
        self._grams, self._indices[key] = grams, np.arange(old, new)

    def _select_grams(self, indices: IndexArray, splits: slice) -> FloatArray:
        grams = self._grams[splits].take(indices, axis=1).take(indices, axis=2)
        np.einsum("sii->si", grams)[:] += self._ridge
        return grams

    def _solve_splits(
        self, revision: Revision, splits: slice
    ) -> tuple[IndexArray, FloatArray, FloatArray]:
        """Return the indices of the revision's columns, and each split's coefficients and X'Wy."""
        parts = [np.array([1])]
        for term in self._list_terms(revision):
            if (key := _get_term_key(term, revision)) not in self._indices:
                self._add_columns(key, self.build_columns(term, revision))
            parts.append(self._indices[key])
        indices = np.concatenate(parts)
        targets = self._grams[splits, indices, 0]
        coefficients = np.linalg.solve(self._select_grams(indices, splits), targets[..., None])
        return indices, coefficients[..., 0], targets


def _get_term_key(term: Term, revision: Revision) -> Hashable:
    """Return what determines the columns of `term`: its shapes, and their variables' scales."""
    return term, revision.get_scale(term[0].column), revision.get_scale(term[-1].column)


def _standardize_columns(raw: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the standardised array rows of `raw`, with their means and standard deviations."""
    columns = np.array(raw, dtype=float, order="C")
    # The rounding error of a constant must not be scaled up into a variable.
    is_varying = np.ptp(columns, axis=1) > 1e-12 * np.abs(columns[:, 0])
    mean = columns.mean(axis=1, keepdims=True)
    columns -= mean
    variance = np.vecdot(columns, columns) / columns.shape[1]
    deviation = np.where(is_varying, np.sqrt(variance), np.inf)[:, None]
    columns /= deviation
    return columns, mean, deviation


def _compute_gains(
    grams: FloatArray, overlaps: FloatArray, scores: FloatArray, ranks: IndexArray
) -> FloatArray:
    """Return the squared error that each term removes; 0 if it adds less than its `ranks` entry.

    The first axis is the terms, and the second their columns. `overlaps` holds the products with
    the formula's orthonormal basis, and `scores` those with its residuals.
    """
    values, vectors = np.linalg.eigh(grams - overlaps @ overlaps.mT)
    is_new = values > 100 * RIDGE * grams.max(axis=(1, 2))[:, None]
    gains = np.vecmat(scores, vectors) ** 2 / np.where(is_new, values, np.inf)
    return np.where(is_new.sum(axis=1) < ranks, 0.0, gains.sum(axis=1))
