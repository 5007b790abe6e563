"""Regression trees as plain arrays, grown by compiled code or by scikit-learn."""

from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from itertools import cycle
from typing import Any, Self

import numpy as np

from cv_schemes.typing import FloatArray, IndexArray

MAX_FLOAT32 = float(np.finfo(np.float32).max)
BIN_COUNT = 255


@dataclass(frozen=True)
class BinnedTree:
    """A tree whose right child follows the left one, and takes missing values.

    Parameters
    ----------
    variable : ndarray
        Each node's split column, or -1 at a leaf.
    value : ndarray
        Each node's threshold, or the mean at a leaf.
    left : ndarray
        The index of each node's left child.
    """

    variable: IndexArray
    value: FloatArray
    left: IndexArray

    def predict(self, matrix: FloatArray) -> FloatArray:
        """Return the leaf mean for each row of `matrix`.

        Parameters
        ----------
        matrix : ndarray

        Returns
        -------
        ndarray of shape (rows,)
        """
        return self.value.take(self.find_leaves(matrix))

    def find_leaves(self, matrix: FloatArray) -> IndexArray:
        """Return the node index of the leaf for each row of `matrix`.

        Parameters
        ----------
        matrix : ndarray

        Returns
        -------
        ndarray of shape (rows,)
        """
        from model_zoo.forest.kernels import find_leaves

        return find_leaves(self.variable, self.value, self.left, matrix)


@dataclass(frozen=True)
class ExactTree:
    """A tree that predicts without numba.

    Parameters
    ----------
    variable, value, left : see `BinnedTree`
    right, missing : ndarray
        The index of each node's right child, and of the child that takes missing values.
    """

    variable: IndexArray
    value: FloatArray
    left: IndexArray
    right: IndexArray
    missing: IndexArray

    def predict(self, matrix: FloatArray) -> FloatArray:
        """Return the leaf mean for each row of `matrix`.

        Parameters
        ----------
        matrix : ndarray

        Returns
        -------
        ndarray of shape (rows,)
        """
        node_indices = np.zeros(len(matrix), dtype=np.intp)
        rows = np.arange(len(matrix) if self.variable[0] >= 0 else 0)
        cells, width = matrix.ravel(), matrix.shape[1]
        while len(rows):
            node = node_indices[rows]
            x = cells[rows * width + self.variable[node]]
            child = np.where(x <= self.value[node], self.left[node], self.right[node])
            if (is_missing := np.isnan(x)).any():
                child[is_missing] = self.missing[node[is_missing]]
            node_indices[rows] = child
            rows = rows[self.variable[child] >= 0]
        return self.value[node_indices]


Tree = BinnedTree | ExactTree


def restore_tree(saved: dict[str, Any]) -> Tree:
    """Return the tree whose arrays are stored as lists in `saved`.

    Parameters
    ----------
    saved : dict
        One entry of "trees" in the result of `Ensemble.to_dict`.

    Returns
    -------
    Tree
    """
    arrays = {k: np.array(v, np.float32 if k == "value" else np.int32) for k, v in saved.items()}
    return ExactTree(**arrays) if "right" in saved else BinnedTree(**arrays)


class BinnedGrower:
    """Grows trees in compiled code, with at most 255 candidate thresholds per variable.

    Parameters
    ----------
    matrix : ndarray of shape (rows, variables)
    max_features : int
        Number of variables tried at each split.
    min_leaf : int
        Minimum row count of a leaf.
    """

    def __init__(self, matrix: FloatArray, max_features: int, min_leaf: int) -> None:
        self.max_features, self.min_leaf = max_features, min_leaf
        self.column_sets = [np.arange(matrix.shape[1])]
        self.bins = np.empty(matrix.shape[::-1], dtype=np.uint8)
        self.edges = np.full((matrix.shape[1], BIN_COUNT), MAX_FLOAT32, dtype=np.float32)
        for j, column in enumerate(matrix.T):
            is_missing = np.isnan(column)
            edges = _compute_bin_edges(column[~is_missing])
            self.edges[j, : len(edges)] = edges
            self.bins[j] = np.where(is_missing, BIN_COUNT, np.searchsorted(edges, column))

    def restrict_columns(self, fraction: float, column_sets: Iterable[Sequence[int]]) -> Self:
        """Return a copy whose trees each split on one of `column_sets`.

        Parameters
        ----------
        fraction : float
            Sets `max_features`, relative to the size of the largest set.
        column_sets : iterable of sequences of int
            The indices of each tree's candidate columns. The trees cycle through the sets.

        Returns
        -------
        BinnedGrower
        """
        grower = copy(self)
        grower.column_sets = [np.array(columns) for columns in column_sets]
        grower.max_features = int(np.ceil(fraction * max(map(len, grower.column_sets))))
        return grower

    def grow_trees(
        self, y: FloatArray, w: FloatArray, samples: Iterable[IndexArray], seeds: IndexArray
    ) -> Iterator[tuple[Tree, FloatArray]]:
        """Grow one tree per sample.

        Parameters
        ----------
        y, w : ndarray
            Targets and weights of all rows.
        samples : iterable of ndarray
            Each tree's row indices.
        seeds : ndarray
            Each tree's seed.

        Returns
        -------
        iterator of (tree, ndarray)
            Each tree, with each variable's reduction in squared error.
        """
        from model_zoo.forest.kernels import grow_tree

        column_sets = cycle(self.column_sets)
        for rows, seed in zip(samples, seeds.tolist(), strict=True):
            settings = next(column_sets), self.max_features, self.min_leaf, seed
            variable, value, left, gains = grow_tree(
                self.bins, self.edges, y, w, rows.astype(np.uint32), *settings
            )
            yield BinnedTree(variable, value, left), gains


class ExactGrower:
    """Grows scikit-learn's trees, which try every threshold.

    Parameters
    ----------
    matrix, max_features, min_leaf : see `BinnedGrower`
    """

    def __init__(self, matrix: FloatArray, max_features: int, min_leaf: int) -> None:
        self.matrix, self.max_features, self.min_leaf = matrix, max_features, min_leaf

    def grow_trees(
        self, y: FloatArray, w: FloatArray, samples: Iterable[IndexArray], seeds: IndexArray
    ) -> Iterator[tuple[Tree, FloatArray]]:
        """Grow one tree per sample, as `BinnedGrower.grow_trees` does.

        Parameters
        ----------
        y : ndarray
        w : ndarray
            Row weights.
        samples : Iterable[ndarray]
            The training row indices of each tree.
        seeds : ndarray of int
            One random seed per tree.

        Yields
        ------
        tuple[Tree, ndarray]
            A tree and its gain per column.
        """
        from sklearn import config_context
        from sklearn.tree import DecisionTreeRegressor

        # Unchecked input is faster, but only the check finds the missing values.
        has_missing = bool(np.isnan(self.matrix).any())
        state = np.random.RandomState(seeds[0])
        learner = DecisionTreeRegressor(
            max_features=self.max_features, min_samples_leaf=self.min_leaf, random_state=state
        )
        for rows in samples:
            if not len(rows):
                leaf, gains = np.array([-1], dtype=np.int32), np.zeros(self.matrix.shape[1])
                yield ExactTree(leaf, np.zeros(1, np.float32), leaf, leaf, leaf), gains
                continue
            with config_context(skip_parameter_validation=True):
                learner.fit(self.matrix[rows], y[rows], w[rows], check_input=has_missing)
            gains = learner.tree_.compute_feature_importances(False) * w[rows].sum()
            yield _convert_tree(learner.tree_), gains


def _compute_bin_edges(values: FloatArray) -> FloatArray:
    """Return the midpoints between distinct values, thinned to quantiles if there are too many."""
    distinct, counts = np.unique(values, return_counts=True)
    after = np.arange(len(distinct) - 1)
    if len(distinct) > BIN_COUNT:
        ranks = np.arange(1, BIN_COUNT) * len(values) / BIN_COUNT
        after = np.unique(np.minimum(np.searchsorted(counts.cumsum(), ranks), after[-1]))
    return _round_down((distinct[after].astype(float) + distinct[after + 1]) / 2)


def _round_down(thresholds: FloatArray) -> FloatArray:
    """Single-precision thresholds that sort single-precision values as the originals do."""
    rounded = np.minimum(thresholds, MAX_FLOAT32).astype(np.float32)
    return np.where(rounded > thresholds, np.nextafter(rounded, np.float32(-np.inf)), rounded)


def _convert_tree(tree: Any) -> ExactTree:
    left, right = tree.children_left.astype(np.int32), tree.children_right.astype(np.int32)
    leaf = left < 0
    return ExactTree(
        variable=np.where(leaf, -1, tree.feature).astype(np.int32),
        value=np.where(leaf, tree.value.ravel().astype(np.float32), _round_down(tree.threshold)),
        left=left,
        right=right,
        missing=np.where(tree.missing_go_to_left, left, right),
    )
