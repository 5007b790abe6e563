"""The covariance test's forests, which predict each row from other units only."""

from collections.abc import Iterable, Sequence
from typing import cast

import numpy as np

from cv_schemes.typing import FloatArray
from model_zoo.forest.ensemble import Ensemble
from model_zoo.forest.subsampling import Subsamples
from model_zoo.forest.trees import BinnedTree
from workbench.steps.forest_tests.problem import FEATURE_FRACTION, MAX_TREE_ROWS, ForestData

# A tree on more than 5,000 rows gets larger leaves. It is then less noisy, so fewer trees suffice.
MAX_LEAVES, MAX_FOREST_ROWS = 1000, 300_000
MAX_COVARIANCE_TREES, MIN_TREES_PER_ROW = 40, 8
# Past this many variables the screen takes much of the time, so the tree count falls sooner.
FULL_SIZE_VARIABLES = 40
MAX_SLOPE = 2


def choose_tree_count(problem: ForestData) -> int:
    """Return the default tree count for `problem`: 40, or fewer on a long or wide table."""
    fraction = problem.tree_row_fraction
    size = len(problem.y) * fraction * max(len(problem.factors) / FULL_SIZE_VARIABLES, 1) ** 2
    pair_count = round(MAX_FOREST_ROWS / 2 / size)
    return min(max(2 * pair_count, int(MIN_TREES_PER_ROW / fraction)), MAX_COVARIANCE_TREES)


def describe_tree_limits(problem: ForestData) -> list[str]:
    """Return a sentence for each limit on the trees that `problem` reaches."""
    if (leaf := _choose_long_table_leaf(problem)) > problem.min_leaf:
        return [f"The test's trees had leaves of at least {leaf} rows."]
    return []


def _choose_long_table_leaf(problem: ForestData) -> int:
    """Return the leaf size at which a tree has `MAX_LEAVES` leaves."""
    return min(int(len(problem.y) * problem.tree_row_fraction), MAX_TREE_ROWS) // MAX_LEAVES


class HeldOutForests:
    """Forests on one binned table. The test grows six per feature.

    Parameters
    ----------
    problem : ForestData
    n_trees : int
        Trees per forest.
    """

    def __init__(self, problem: ForestData, n_trees: int) -> None:
        self.problem, self.n_trees = problem, n_trees
        self.grower = problem.make_grower(problem.matrix)

    def draw_subsamples(self, rng: np.random.Generator) -> Subsamples:
        """Return the rows of each tree of one forest: a random half of the units."""
        return Subsamples.from_sources(self.problem.sources, self.n_trees, 0.5, rng)

    def smooth_residuals(
        self,
        target: FloatArray,
        residuals: FloatArray,
        column_sets: Iterable[Sequence[int]],
        rng: np.random.Generator,
    ) -> FloatArray:
        """Grow a forest on `target`, and average `residuals` over other units in the same leaves.

        What a regression leaves of a pattern is too weak for trees to find, but still biases a
        covariance. The leaves that fit the whole pattern also fit that remainder.

        Parameters
        ----------
        target, residuals : ndarray
            Values before and after a regression on products.
        column_sets : iterable of sequences of int
            The variables to split on. The trees cycle through the sets.
        rng : Generator

        Returns
        -------
        ndarray
            The averages, times the slope of `target` on its own out-of-bag predictions. That
            slope is near zero if there is no pattern, when the forest would only add noise.
        """
        w, subsamples = self.problem.w, self.draw_subsamples(rng)
        # Bias invalidates the test and variance does not, so these leaves have half the usual size.
        min_leaf = self.problem.min_leaf // 2
        forest = self._grow_forest(target, column_sets, min_leaf, subsamples, rng)
        predicted, smoothed, counts = np.zeros((3, len(w)))
        weighted = w * residuals
        for tree, train, test in forest.iter_out_of_bag(subsamples):
            leaves = cast("BinnedTree", tree).find_leaves(self.problem.matrix)
            train_leaves, test_leaves = leaves.take(train), leaves.take(test)
            sums = np.bincount(train_leaves, weighted.take(train), len(tree.value))
            weights = np.bincount(train_leaves, w.take(train), len(tree.value))
            smoothed[test] += (sums / np.maximum(weights, 1e-300)).take(test_leaves)
            predicted[test] += tree.value.take(test_leaves)
            counts[test] += 1
        counts = np.maximum(counts, 1)
        predicted = forest.centre + forest.scale * predicted / counts
        slope = float(w @ (target * predicted)) / max(float(w @ predicted**2), 1e-300)
        return np.clip(slope, 0, MAX_SLOPE) * smoothed / counts

    def predict_effect(
        self,
        target: FloatArray,
        tested: Sequence[int],
        moderator_sets: Iterable[Sequence[int]],
        subsamples: Subsamples,
        rng: np.random.Generator,
    ) -> FloatArray:
        """Grow a forest, and return its out-of-bag predictions less those with `tested` permuted.

        The subtraction removes the part that depends on the other variables alone. That part holds
        each row's noise in its neighbours' predictions, so a regression on those variables would
        return the noise to the row, and bias its covariance with `target` downwards.

        Parameters
        ----------
        target : ndarray
        tested : sequence of int
            The variables that every tree may split on.
        moderator_sets : iterable of sequences of int
            Each tree's other variables. The trees cycle through the sets.
        subsamples : Subsamples
        rng : Generator

        Returns
        -------
        ndarray
        """
        column_sets = ([*tested, *moderators] for moderators in moderator_sets)
        forest = self._grow_forest(target, column_sets, self.problem.min_leaf, subsamples, rng)
        effects, counts = np.zeros((2, len(target)))
        for tree, _, rows in forest.iter_out_of_bag(subsamples):
            matrix = self.problem.matrix.take(rows, axis=0)
            intact = tree.predict(matrix)
            matrix[:, tested] = matrix[:, tested].take(rng.permutation(len(rows)), axis=0)
            effects[rows] += intact - tree.predict(matrix)
            counts[rows] += 1
        return forest.scale * effects / np.maximum(counts, 1)

    def _grow_forest(
        self,
        target: FloatArray,
        column_sets: Iterable[Sequence[int]],
        min_leaf: int,
        subsamples: Subsamples,
        rng: np.random.Generator,
    ) -> Ensemble:
        grower, w = self.grower.restrict_columns(FEATURE_FRACTION, column_sets), self.problem.w
        grower.min_leaf = max(min_leaf, _choose_long_table_leaf(self.problem))
        return Ensemble.from_subsamples(grower, target, w, subsamples, rng, MAX_TREE_ROWS)
