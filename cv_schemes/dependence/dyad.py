"""Dependence among pairs that share a node."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from cv_schemes.dependence.base import Dependence, DependenceStatistic, UnscoredUse, clip_fraction
from cv_schemes.dependence.covariances import DyadCovariance
from cv_schemes.dependence.distances import BUFFERED_FOLD_COUNT, LevelScale
from cv_schemes.dependence.kernels import CovarianceKernel, build_dyad_kernel
from cv_schemes.dependence.units import UnitSource
from cv_schemes.diagnostics.correlation import compute_intraclass_correlation
from cv_schemes.diagnostics.detrending import Curve, build_predictor_curves
from cv_schemes.typing import FloatArray, IndexArray, Split


class DyadDependence(Dependence):
    """Each row is a pair of nodes, and belongs to both as units."""

    flag = "--dyad"
    splitter_class_name = "DyadFolds"

    @cached_property
    def _endpoints(self) -> tuple[IndexArray, IndexArray]:
        return self.splitter.get_endpoint_codes(self.X)

    @property
    def unit_source(self) -> UnitSource:
        return UnitSource("nodes", np.column_stack(self._endpoints))

    @property
    def distance_scale(self) -> LevelScale:
        pairs = (f"new pair with {count}" for count in ("2 known nodes", "1 known node"))
        levels = ("known pair", *pairs, "new pair with 0 known nodes")
        return LevelScale("Relation to the training data", levels)

    def measure_distances(self, train: IndexArray, test: IndexArray) -> FloatArray:
        """Return 0 for a pair that is trained on, and otherwise 1 plus its number of new nodes."""
        sources, targets = self._endpoints
        is_new = np.ones(max(sources.max(), targets.max()) + 1)
        is_new[sources[train]] = is_new[targets[train]] = 0
        is_new_pair = super().measure_distances(train, test)
        return is_new_pair + is_new[sources[test]] + is_new[targets[test]]

    def make_missing_level_splits(self) -> list[Split]:
        """Hold out nodes, and test the pairs with one or both ends among them."""
        if (self.splitter.hold_out, self.splitter.new_ends) == ("nodes", 1):
            return []
        settings = {"hold_out": "nodes", "new_ends": 1, "n_splits": BUFFERED_FOLD_COUNT}
        return list(self.splitter.replace(**settings).split(self.X))

    def list_unscored_uses(self) -> list[UnscoredUse]:
        if self.splitter.hold_out == "nodes":
            return [UnscoredUse("new pairs of known nodes", "hold_out", "pairs")]
        return [UnscoredUse("pairs of new nodes", "hold_out", "nodes")]

    def build_kernel(self, residuals: FloatArray) -> CovarianceKernel:
        return build_dyad_kernel(*self._endpoints)

    def fit_covariance(self, residuals: FloatArray) -> DyadCovariance:
        nodes = np.concatenate(self._endpoints)
        correlation = compute_intraclass_correlation(np.tile(residuals, 2), nodes).estimate
        return DyadCovariance(*self._endpoints, residuals.var(), clip_fraction(2 * correlation))

    def _measure_correlations(self, residuals: FloatArray, fast: bool) -> list[DependenceStatistic]:
        sources, targets = self._endpoints
        is_pair = sources != targets
        nodes = np.r_[sources, targets[is_pair]]
        shared = compute_intraclass_correlation(np.r_[residuals, residuals[is_pair]], nodes)
        # A pair is correlated with others through both of its nodes.
        shared = replace(shared, design_effect=2 * shared.design_effect - 1)
        return [DependenceStatistic("intraclass correlation", "pairs that share a node", shared)]

    def _build_trend_curves(self, predictors: Sequence[FloatArray]) -> list[Curve]:
        return build_predictor_curves(predictors)
