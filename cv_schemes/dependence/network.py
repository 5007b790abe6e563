"""Dependence among rows whose nodes are close in a network."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from cv_schemes.dependence.bandwidths import select_network_bandwidth
from cv_schemes.dependence.base import Dependence, DependenceStatistic, clip_fraction
from cv_schemes.dependence.covariances import GraphCovariance
from cv_schemes.dependence.distances import BUFFERED_FOLD_COUNT, NumericScale
from cv_schemes.dependence.kernels import CovarianceKernel, build_network_kernel
from cv_schemes.dependence.units import UnitSource
from cv_schemes.diagnostics.correlation import Correlation, compute_neighbour_correlation
from cv_schemes.diagnostics.detrending import Curve, build_predictor_curves
from cv_schemes.typing import FloatArray, IndexArray, Split


class NetworkDependence(Dependence):
    """Each row belongs to a node, and linked nodes are correlated. The units are communities."""

    flag = "--edges and --node"
    splitter_class_name = "NetworkFolds"
    column_type = "node"
    has_clusters = True

    @cached_property
    def _graph(self) -> tuple[sparse.csr_array, IndexArray]:
        """The adjacency matrix, and each row's node."""
        return self.splitter.build_adjacency(self.X)

    @cached_property
    def _edges(self) -> sparse.coo_array:
        return sparse.triu(self._graph[0], k=1, format="coo")

    @property
    def unit_source(self) -> UnitSource:
        return UnitSource("communities", self.unit_codes)

    @property
    def distance_scale(self) -> NumericScale:
        title = "Hops to the nearest training node"
        return NumericScale(title, "hop", "hops", "at a known node", is_count=True)

    def measure_distances(self, train: IndexArray, test: IndexArray) -> FloatArray:
        """Return the hops to the nearest training node, or infinity if no path leads to one."""
        adjacency, nodes = self._graph
        sources = np.flatnonzero(np.bincount(nodes[train]))
        return dijkstra(adjacency, indices=sources, unweighted=True, min_only=True)[nodes[test]]

    def make_buffered_splits(self, buffer: float) -> list[Split]:
        splitter = self.splitter.replace(hops=int(buffer), n_splits=BUFFERED_FOLD_COUNT)
        return list(splitter.split(self.X))

    def build_kernel(self, residuals: FloatArray) -> CovarianceKernel:
        adjacency, nodes = self._graph
        reachable, hop_count = select_network_bandwidth(adjacency, self.splitter.hops)
        description = f"network HAC (nodes up to {hop_count} apart)"
        return build_network_kernel(reachable, nodes, description)

    def fit_covariance(self, residuals: FloatArray) -> GraphCovariance:
        """Take the smallest `rho` whose simulated errors reach the residuals' Moran's I."""
        adjacency, nodes = self._graph
        observed = self._compute_morans_i(residuals).estimate
        draw_count = min(1 + 20_000 // len(nodes), 20)
        for rho in (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.98):
            candidate, rng = GraphCovariance(adjacency, rho, nodes=nodes), np.random.default_rng(0)
            draws = [candidate.sample_errors(rng) for _ in range(draw_count)]
            simulated = np.mean([self._compute_morans_i(errors).estimate for errors in draws])
            if not simulated < observed:
                break
        fraction = clip_fraction(observed / simulated)
        innovation = fraction / np.mean([errors.var() for errors in draws])
        total = innovation + 1 - fraction
        return GraphCovariance(adjacency, rho, residuals.var() * total, innovation / total, nodes)

    def _compute_morans_i(self, residuals: FloatArray) -> Correlation:
        edges = self._edges
        return compute_neighbour_correlation(residuals, self._graph[1], edges.row, edges.col)

    def _measure_correlations(
        self, residuals: FloatArray, fast: bool
    ) -> Iterator[DependenceStatistic]:
        yield DependenceStatistic("Moran's I", "linked nodes", self._compute_morans_i(residuals))
        yield self._measure_within("community", residuals, self.unit_codes)
        yield self._measure_within("node", residuals, self._graph[1])

    def _build_trend_curves(self, predictors: Sequence[FloatArray]) -> list[Curve]:
        return build_predictor_curves(predictors, self.unit_codes, clusters_per_unit=2)
