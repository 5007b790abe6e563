"""SHAP values and pairwise interaction values of boosted trees, on a sample of rows.

The values equal xgboost's `pred_contribs` and `pred_interactions`, which take longer. A leaf
contributes its value times one factor per variable on its path: whether the row passes that
variable's splits if the variable is known, else the fraction of training rows that pass. Shapley's
sum over subsets of such a product is the integral of a polynomial (Owen 1972), which a few
Gauss-Legendre points give exactly. It is computed once per pattern of passes, not per row.
"""

import itertools
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

from cv_schemes.typing import FloatArray, IndexArray
from model_zoo.boosting.estimator import Boosted

if TYPE_CHECKING:
    import xgboost

MAX_BATCH_CELLS = 300_000
DEFAULT_SAMPLE_SIZE = 1000


def compute_attributions(
    booster: xgboost.Booster, matrix: FloatArray
) -> dict[tuple[int, int], FloatArray]:
    """Compute the SHAP values of the columns, and the interaction values of their pairs.

    Parameters
    ----------
    booster : xgboost.Booster
    matrix : ndarray of shape (rows, variables)

    Returns
    -------
    dict
        Arrays of shape (rows, outputs), with an output per class if each class has its own trees.
        The key (a, a) holds the SHAP values of column a, and (a, b) with a < b the interaction
        values with both orders summed. Columns and pairs that are on no tree path are omitted.
    """
    learner = json.loads(booster.save_raw("json"))["learner"]
    model, columns = learner["gradient_booster"]["model"], np.ascontiguousarray(matrix.T)
    output_count = max(model["tree_info"], default=0) + 1
    sums: dict[int, FloatArray] = defaultdict(lambda: np.zeros((output_count, len(matrix))))
    node_count = max((len(tree["left_children"]) for tree in model["trees"]), default=1)
    batch_size = max(1, 2 * MAX_BATCH_CELLS // (node_count * len(matrix)))
    for output in range(output_count):
        trees = itertools.compress(model["trees"], np.equal(model["tree_info"], output))
        for batch in itertools.batched(trees, batch_size, strict=False):
            for code, values in _LeafPaths.from_trees(batch, columns).sum_leaves(len(columns)):
                sums[code][output] += values
    return {divmod(code, len(columns)): sums[code].T for code in sorted(sums)}


@dataclass(frozen=True)
class _LeafPaths:
    """The splits above each leaf, in arrays of shape (levels, leaves).

    A variable has at most one level. An unused level has variable -1, and every row passes it.
    `passes` has a third axis for the rows.
    """

    value: FloatArray
    variable: IndexArray
    fraction: FloatArray
    passes: FloatArray

    @classmethod
    def from_trees(cls, trees: Sequence[dict[str, Any]], columns: FloatArray) -> _LeafPaths:
        def read_field(key: str, dtype: Any = int) -> FloatArray:
            return np.array([item for tree in trees for item in tree[key]], dtype=dtype)

        sizes = [len(tree["left_children"]) for tree in trees]
        first = np.repeat(np.cumsum(sizes) - sizes, sizes)
        left, right = read_field("left_children"), read_field("right_children")
        variable, cover = read_field("split_indices"), read_field("sum_hessian", float)
        threshold = read_field("split_conditions", np.float32)
        inner = np.flatnonzero(left >= 0)
        parent = np.full(len(left), -1)
        parent[(left + first)[inner]] = parent[(right + first)[inner]] = inner

        x = columns[variable]
        goes_left = x < threshold[:, None]
        for tree, base in zip(trees, np.unique(first), strict=True):
            splits = (tree[f"categories_{key}"] for key in ("nodes", "segments", "sizes"))
            for node, start, size in zip(*splits, strict=True):
                right_levels = tree["categories"][start : start + size]
                goes_left[base + node] = ~np.isin(x[base + node], right_levels)
        if (is_missing := np.isnan(x)).any():
            goes_left = np.where(is_missing, read_field("default_left", bool)[:, None], goes_left)

        node = leaves = np.flatnonzero(left < 0)
        levels: list[tuple[IndexArray, FloatArray, FloatArray]] = []
        while (active := parent[node] >= 0).any() or not levels:
            above = np.where(active, parent[node], node)
            passes = goes_left[above] == ((left + first)[above] == node)[:, None]
            fraction = np.where(active, cover[node] / cover[above], 1)
            passes |= ~active[:, None]
            levels.append((np.where(active, variable[above], -1), fraction, passes))
            node = above
        paths = cls(threshold[leaves], *map(np.array, zip(*levels, strict=True)))
        return paths._merge_repeated_variables()

    def _merge_repeated_variables(self) -> _LeafPaths:
        for a, b in itertools.combinations(range(len(self.variable)), 2):
            same = self.variable[a] == self.variable[b]
            self.fraction[a, same] *= self.fraction[b, same]
            self.passes[a, same] &= self.passes[b, same]
            self.variable[b, same], self.fraction[b, same], self.passes[b, same] = -1, 1, True
        return self

    def sum_leaves(self, column_count: int) -> Iterator[tuple[int, FloatArray]]:
        """Yield each key (a, b) of `compute_attributions` as `a * column_count + b`, with sums."""
        patterns, pattern_indices = self._encode_passes()
        depth, leaf_count, pattern_count = patterns.shape
        cells = np.arange(leaf_count)[:, None] * pattern_count + pattern_indices
        fraction = self.fraction.astype(np.float32)[..., None]
        difference = patterns - fraction
        points, weights = np.polynomial.legendre.leggauss((depth + 1) // 2)
        factors = [fraction + difference * float((point + 1) / 2) for point in points]
        codes, values = [], []
        for a, b in itertools.combinations_with_replacement(range(depth), 2):
            low, high = np.sort(self.variable[[a, b]], axis=0)
            others = [level for level in range(depth) if level not in (a, b)]
            integral = sum(
                float(weight / 2) * factor[others].prod(axis=0)
                for weight, factor in zip(weights, factors, strict=True)
            )
            table = self.value[:, None] * difference[list({a, b})].prod(axis=0) * integral
            active = np.flatnonzero(low >= 0)
            values.append(table.take(cells[active], mode="wrap"))
            codes.append((low * column_count + high)[active])
        keys, key_indices = np.unique(np.concatenate(codes), return_inverse=True)
        if len(keys):
            ones = np.ones(len(key_indices), dtype=np.float32)
            indicators = sparse.csc_array((ones, key_indices, np.arange(len(ones) + 1)))
            yield from zip(keys.tolist(), indicators @ np.vstack(values), strict=True)

    def _encode_passes(self) -> tuple[FloatArray, IndexArray]:
        """Return the patterns of passes, in the layout of `passes`, and each row's pattern index.

        If there are more possible patterns than rows, each row is its own pattern.
        """
        depth, leaf_count, row_count = self.passes.shape
        if 2**depth > row_count:
            return self.passes, np.arange(row_count)
        bits = 2 ** np.arange(depth, dtype=np.min_scalar_type(2**depth))[:, None, None]
        patterns = np.broadcast_to(np.arange(2**depth) & bits > 0, (depth, leaf_count, 2**depth))
        return patterns, (self.passes * bits).sum(axis=0, dtype=bits.dtype)


@dataclass(frozen=True)
class Shap:
    """SHAP values of a sample of rows, on the link scale.

    For unordered classes, `baseline`, `values` and `pairs` have a last axis with one entry per
    class that has training rows. They explain its log probability minus the mean of all of those.

    Parameters
    ----------
    names : list of str
        The variables.
    rows, weights : ndarray
        The indices and weights of the sampled rows.
    baseline : float
    values : ndarray of shape (rows, variables)
    pairs : dict
        Per pair of names, the sum of its two cells in each row's symmetric interaction matrix.
    """

    names: list[str]
    rows: IndexArray
    weights: FloatArray
    baseline: Any
    values: FloatArray
    pairs: dict[tuple[str, str], FloatArray]

    @classmethod
    def from_trees(
        cls,
        trees: Boosted,
        X: pd.DataFrame,
        weights: FloatArray,
        size: int = DEFAULT_SAMPLE_SIZE,
        seed: int = 0,
    ) -> Shap:
        """Compute the SHAP values of a fitted model.

        Parameters
        ----------
        trees : Boosted
        X : DataFrame
        weights : ndarray
            Rows of weight 0 are excluded.
        size : int
            Maximum number of rows to sample.
        seed : int

        Returns
        -------
        Shap
        """
        rows = np.flatnonzero(weights > 0)
        if len(rows) > size:
            rows = np.sort(np.random.default_rng(seed).choice(rows, size, replace=False))
        sample, names = X.iloc[rows], trees.features_.names
        baseline = trees.compute_shap_values(sample.iloc[:1])[0, -1]
        values, pairs = np.zeros((len(rows), len(names), *baseline.shape)), {}
        matrix = trees.features_.build_tree_matrix(sample)
        for (a, b), sums in compute_attributions(trees.booster_, matrix).items():
            centered = sums - sums.mean(axis=1, keepdims=True) if baseline.ndim else sums[:, 0]
            if a == b:
                values[:, a] = trees.predictor_.scale * centered
            else:
                pairs[names[a], names[b]] = trees.predictor_.scale * centered
        if getattr(trees.predictor_, "slopes", None):
            values += trees.compute_slope_shap(matrix)
        baseline = baseline - baseline.mean() if baseline.ndim else float(baseline)
        return cls(names, rows, weights[rows], baseline, values, pairs)

    @property
    def has_classes(self) -> bool:
        """Whether the values have an axis of classes."""
        return self.values.ndim == 3

    def select_class(self, index: int) -> Shap:
        """Return the values of the class at `index` of the last axis."""
        pairs = {pair: values[:, index] for pair, values in self.pairs.items()}
        values, baseline = self.values[..., index], float(self.baseline[index])
        return Shap(self.names, self.rows, self.weights, baseline, values, pairs)

    def compute_importance(self) -> dict[str, float]:
        """Return each variable's weighted mean absolute value, largest first.

        Returns
        -------
        dict[str, float]
        """
        sizes = np.average(np.abs(self.values), axis=0, weights=self.weights)
        return _sort_descending(self.names, sizes.mean(axis=1) if self.has_classes else sizes)

    def compute_pair_strengths(self) -> dict[tuple[str, str], float]:
        """Return each pair's weighted root mean square, largest first.

        Returns
        -------
        dict[tuple[str, str], float]
        """
        fractions = self.weights / self.weights.sum()
        squares = (np.vdot(x.T * fractions, x.T) * len(x) / x.size for x in self.pairs.values())
        return _sort_descending(self.pairs, np.sqrt(list(squares)))

    def build_interaction_array(self) -> FloatArray:
        """Return an array of shape (rows, variables, variables), main effects on the diagonal.

        Returns
        -------
        ndarray
        """
        size = len(self.names)
        square = np.zeros((len(self.rows), size, size, *self.values.shape[2:]))
        for (first, second), column in self.pairs.items():
            a, b = self.names.index(first), self.names.index(second)
            square[:, a, b] = square[:, b, a] = column / 2
        square[:, range(size), range(size)] = self.values - square.sum(axis=2)
        return square


def _sort_descending(keys: Iterable[Any], sizes: FloatArray) -> dict[Any, float]:
    return dict(sorted(zip(keys, sizes.tolist(), strict=True), key=lambda item: -item[1]))
