"""The input data of the forest tests."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from cv_schemes.families import Family, get_family
from cv_schemes.scoring.variance import ClusterVarianceEstimator, VarianceEstimate
from cv_schemes.typing import FloatArray, IndexArray
from model_zoo.forest.ensemble import Ensemble
from model_zoo.forest.estimator import choose_min_leaf, prepare_tree_inputs
from model_zoo.forest.subsampling import Subsamples, list_unit_sources
from model_zoo.forest.trees import BinnedGrower
from model_zoo.linear.groups import Groups

FEATURE_FRACTION = 0.5
MAX_TREE_ROWS = 50_000
LONG_TABLE_ROWS = 10_000


@dataclass(frozen=True)
class ForestData:
    """The variables, target and dependence structure that the forest tests share.

    Parameters
    ----------
    matrix, values : ndarray of shape (rows, variables)
        The variables, rescaled for trees and in their own units for regressions.
    factors : ndarray of bool
        Whether each column holds level codes.
    y, w, exposure : ndarray
        Targets, weights and exposures. For counts, `y` is a rate and `w` includes `exposure`,
        which is otherwise 1.
    family : Family
    min_leaf : int
        Minimum row count of a leaf.
    sources : list of ndarray
        Each row's unit codes in each source of dependence.
    units : ClusterVarianceEstimator
    absorbed : list of ndarray
        Each row's level in each factor whose fixed effects the regressions absorb.
    """

    matrix: FloatArray
    values: FloatArray
    factors: IndexArray
    y: FloatArray
    w: FloatArray
    exposure: FloatArray
    family: Family
    min_leaf: int
    sources: list[IndexArray]
    units: ClusterVarianceEstimator
    absorbed: list[IndexArray]

    @classmethod
    def from_frame(
        cls,
        X: pd.DataFrame,
        y: FloatArray,
        variables: Sequence[str],
        dependence: Sequence[Any] = (),
        *,
        family: str = "gaussian",
        w: FloatArray | None = None,
        offset: FloatArray | None = None,
        categorical: Sequence[str] = (),
        absorbed: Sequence[Sequence[str]] = (),
    ) -> ForestData:
        """Encode the rows of a table that have a positive weight.

        Parameters
        ----------
        X : DataFrame
        y : ndarray
        variables : sequence of str
            The columns, in order. An offset that the link cannot remove is appended to them.
        dependence : sequence of splitters
        family : str
        w, offset : ndarray, optional
            Weights, and offsets on the link scale.
        categorical : sequence of str
            Numeric variables that are factors.
        absorbed : sequence of sequences of str
            The columns of each factor with fixed effects.

        Returns
        -------
        ForestData
        """
        w = np.ones(len(X)) if w is None else w
        has_weight = w > 0
        X, y, w = X[has_weight], y[has_weight], w[has_weight]
        offset = None if offset is None else offset[has_weight]
        distribution = get_family(family)
        link = distribution.link_function
        X, target, weights, features = prepare_tree_inputs(
            X, y, w, offset, link, variables, categorical
        )
        return cls(
            matrix=features.build_tree_matrix(X),
            values=features.transform(X),
            factors=np.array([name in features.levels for name in features.names]),
            y=target,
            w=weights / weights.mean(),
            exposure=weights / w,
            family=distribution,
            min_leaf=choose_min_leaf(distribution, y, MAX_TREE_ROWS),
            sources=list_unit_sources(dependence, X),
            units=ClusterVarianceEstimator(dependence, X),
            absorbed=[Groups.from_columns(X, columns)[1] for columns in absorbed],
        )

    @property
    def unit_codes(self) -> IndexArray:
        """Each row's unit in the first source of dependence."""
        return self.sources[0][:, 0]

    @property
    def is_long(self) -> bool:
        """Whether the row count is large enough for the regressions' cheaper settings."""
        return len(self.y) > LONG_TABLE_ROWS

    @property
    def tree_row_fraction(self) -> float:
        """The fraction of rows in a tree: each source, and each endpoint of a dyad, halves it."""
        return 0.5 ** sum(codes.shape[1] for codes in self.sources)

    def estimate_sum_variance(self, values: FloatArray) -> VarianceEstimate:
        """Return the variance of the weighted sum of `values`, under the declared dependence."""
        w = self.w
        return self.units.estimate_variance(w * (values - np.average(values, weights=w)), w)

    def assign_folds(self, count: int, rng: np.random.Generator) -> IndexArray:
        """Return each row's fold index, assigning whole units to `count` folds at random."""
        return (rng.permutation(self.unit_codes.max() + 1) % count)[self.unit_codes]

    def select_features(self, columns: list[int]) -> ForestData:
        """Return the same rows with only the variables at the indices `columns`."""
        indices = np.array(columns, dtype=int)
        matrix, values = self.matrix.take(indices, axis=1), self.values.take(indices, axis=1)
        return replace(self, matrix=matrix, values=values, factors=self.factors[columns])

    def make_grower(self, matrix: FloatArray) -> BinnedGrower:
        """Return a tree grower for `matrix`, with this data's `min_leaf`."""
        max_features = int(np.ceil(FEATURE_FRACTION * matrix.shape[1]))
        return BinnedGrower(matrix, max_features, self.min_leaf)

    def grow_forest(
        self, grower: BinnedGrower, target: FloatArray, n_trees: int, rng: np.random.Generator
    ) -> tuple[Ensemble, Subsamples]:
        """Return `n_trees` trees fitted to `target` on halves of the units, and those halves."""
        subsamples = Subsamples.from_sources(self.sources, n_trees, 0.5, rng)
        forest = Ensemble.from_subsamples(grower, target, self.w, subsamples, rng, MAX_TREE_ROWS)
        return forest, subsamples
