"""Dependence among rows that are close in space."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from cv_schemes.dependence.bandwidths import select_spatial_bandwidth
from cv_schemes.dependence.base import Dependence, DependenceStatistic, UnscoredUse, clip_fraction
from cv_schemes.dependence.covariances import SpatialCovariance
from cv_schemes.dependence.distances import BUFFERED_FOLD_COUNT, NumericScale
from cv_schemes.dependence.kernels import CovarianceKernel, build_bartlett_kernel
from cv_schemes.dependence.units import UnitSource, partition_points
from cv_schemes.diagnostics.detrending import Curve, build_predictor_curves, build_surface_curves
from cv_schemes.diagnostics.spatial import UniqueLocations, estimate_correlation_range
from cv_schemes.errors import InputError
from cv_schemes.typing import FloatArray, IndexArray, Split

CONLEY = (
    "Conley, T. G. (1999). GMM estimation with cross sectional dependence. Journal of "
    "Econometrics 92(1)."
)


class SpatialDependence(Dependence):
    """Correlation decays with the distance between rows, which may share a location."""

    flag = "--coords"
    splitter_class_name = "SpatialFolds"
    column_type = "number"
    # More correlation crosses a region's border than a period's two ends, so regions are larger.
    subsample_block_count = 8

    @cached_property
    def _coordinates(self) -> Any:
        return self.splitter.read_locations(self.X)

    @property
    def _points(self) -> FloatArray:
        return self._coordinates.points

    @cached_property
    def _locations(self) -> UniqueLocations:
        return UniqueLocations(self._points)

    @property
    def unit_source(self) -> UnitSource:
        return UnitSource("regions", self._points, is_continuous=True)

    @property
    def distance_scale(self) -> NumericScale:
        title, zero_label = "Distance to the nearest training row", "at a known location"
        if self._coordinates.geographic:
            return NumericScale(title, "km", "km", zero_label)
        return NumericScale(f"{title}, in the coordinates' units", "unit", "units", zero_label)

    def measure_distances(self, train: IndexArray, test: IndexArray) -> FloatArray:
        """Return the distance to the nearest training row: great-circle km if geographic."""
        coordinates = self._coordinates
        sites, site = coordinates.sites, coordinates.site
        is_known, is_tested = (
            np.bincount(site[rows], None, len(sites)) > 0 for rows in (train, test)
        )
        is_new, distances = is_tested & ~is_known, np.zeros(len(sites))
        if is_new.any():
            distances[is_new] = coordinates.measure_distances(sites[is_new], sites[is_known])
        return distances[site[test]]

    def make_buffered_splits(self, buffer: float) -> list[Split]:
        """Hold out compact regions, since the buffers of scattered blocks would cover the map."""
        region, splits = partition_points(self._points, BUFFERED_FOLD_COUNT), []
        for index in range(region.max() + 1):
            others, test = np.flatnonzero(region != index), np.flatnonzero(region == index)
            splits.append((others[self.measure_distances(test, others) > buffer], test))
        return splits

    def list_unscored_uses(self) -> list[UnscoredUse]:
        return [UnscoredUse("a map of given locations", "targets", self.columns)]

    def build_kernel(self, residuals: FloatArray) -> CovarianceKernel:
        points = self._points
        correlation_range = estimate_correlation_range(points, residuals) or 0
        cutoff, decay = select_spatial_bandwidth(points, correlation_range)
        unit = " km" if points.shape[1] > len(self.columns) else ""
        description = f"Conley in {self._format_columns()} (Bartlett weights to {cutoff:g}{unit})"
        return build_bartlett_kernel(points, cutoff, decay, description, CONLEY)

    def fit_covariance(self, residuals: FloatArray) -> SpatialCovariance:
        variogram = self._locations.fit_variogram(residuals)
        if variogram is None:
            raise InputError(
                f"Cannot fit a variogram to the residuals at {len(self._locations.points):,} "
                "distinct locations. Pass covariance=."
            )
        fraction = clip_fraction(variogram.partial_sill / residuals.var())
        return SpatialCovariance(self._points, variogram.scale, residuals.var(), fraction)

    def compute_correlograms(self, residuals: FloatArray) -> dict[str, Any]:
        return {"variogram": self._locations.fit_variogram(residuals)}

    def _measure_correlations(
        self, residuals: FloatArray, fast: bool
    ) -> Iterator[DependenceStatistic]:
        locations = self._locations
        moran = locations.compute_morans_i(residuals)
        if not fast and moran.p_value < 0.05 and (variogram := locations.fit_variogram(residuals)):
            fraction = min(variogram.partial_sill / residuals.var(), 1)
            design_effect = 1 + (len(residuals) - 1) * fraction * variogram.mean_decay
            moran = replace(moran, design_effect=design_effect)
        yield DependenceStatistic("Moran's I", "neighbouring places", moran)
        yield self._measure_within("place", residuals, locations.codes)

    def _build_trend_curves(self, predictors: Sequence[FloatArray]) -> list[Curve]:
        curves = build_predictor_curves(predictors, self._locations.codes)
        return build_surface_curves(self._points) + curves


class MatchedDependence(SpatialDependence):
    """Spatial dependence that is declared together with target locations."""

    flag = "--coords and --targets"
    splitter_class_name = "MatchedFolds"

    def measure_target_distances(self) -> FloatArray:
        return self.splitter.compute_target_distances(self.X)

    def list_unscored_uses(self) -> list[UnscoredUse]:
        return []
