"""Spatial correlation of residuals: Moran's I, the variogram and its range.

Work and memory are bounded by sampling locations. The sample does not depend on the order of rows.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from cv_schemes.diagnostics.correlation import Correlation, compute_neighbour_correlation
from cv_schemes.typing import FloatArray, IndexArray

NEIGHBOUR_COUNT = 8
MAX_ANCHOR_COUNT = 20_000
MAX_PAIRED_LOCATIONS = 1_000
MIN_LOCATION_COUNT = 12
BIN_COUNT = 16


@dataclass(frozen=True)
class Variogram:
    """An empirical variogram, and the exponential model fitted to it.

    Attributes
    ----------
    table : DataFrame
        Columns ``distance``, ``semivariance`` and ``pairs``.
    nugget, partial_sill : float
        In squared units of the residuals.
    scale : float
        The distance at which the correlation is 1/e.
    mean_decay : float
        The mean of ``exp(-distance / scale)`` over all pairs of locations.
    """

    table: pd.DataFrame
    nugget: float
    partial_sill: float
    scale: float
    mean_decay: float

    @property
    def range(self) -> float:
        """The distance at which the correlation has fallen to a twentieth."""
        return 3 * self.scale

    def predict(self, distance: FloatArray) -> FloatArray:
        """Return the fitted semivariance at `distance`."""
        return self.nugget - self.partial_sill * np.expm1(-distance / self.scale)


class UniqueLocations:
    """The distinct locations among the rows.

    Parameters
    ----------
    points : array of shape (rows, dimensions)
        Euclidean coordinates.

    Attributes
    ----------
    points : array
        The distinct points.
    codes : array of int
        Each row's index in them.
    """

    def __init__(self, points: FloatArray) -> None:
        # Sorting along one oblique direction brings equal points together, and is quick.
        key = sum(column * np.pi**-axis for axis, column in enumerate(points.T))
        order = np.argsort(key)
        is_new = np.r_[True, np.diff(points[order], axis=0).any(axis=1)]
        self.points = points[order[is_new]]
        self.codes = np.empty(len(points), dtype=np.int64)
        self.codes[order] = np.cumsum(is_new) - 1
        self._last_fit: tuple[FloatArray, Variogram | None] | None = None

    def _sample_indices(self, size: int) -> IndexArray:
        count = len(self.points)
        return np.random.default_rng(0).choice(count, min(size, count), replace=False)

    @cached_property
    def _neighbours(self) -> tuple[IndexArray, IndexArray]:
        """Each pair of locations of which one is among the other's nearest, once."""
        from scipy.spatial import KDTree

        count, anchors = len(self.points), self._sample_indices(MAX_ANCHOR_COUNT)
        neighbour_count = max(min(NEIGHBOUR_COUNT, count // 4), 1)
        tree = KDTree(self.points, leafsize=32, balanced_tree=False, compact_nodes=False)
        others = tree.query(self.points[anchors], k=list(range(2, neighbour_count + 2)))[1]
        low, high = np.minimum(anchors[:, None], others), np.maximum(anchors[:, None], others)
        # `np.unique` hashes integers, which is several times slower than sorting them.
        pairs = np.sort((low * count + high)[high < count])
        return np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], count)

    def compute_morans_i(self, residuals: FloatArray) -> Correlation:
        """Return Moran's I of `residuals` between each location and its eight nearest."""
        return compute_neighbour_correlation(residuals, self.codes, *self._neighbours)

    def fit_variogram(self, residuals: FloatArray) -> Variogram | None:
        """Return the variogram of the locations' mean `residuals`; None for too few locations."""
        # The design effect and the report's figure need the same fit.
        if self._last_fit is None or not np.array_equal(self._last_fit[0], residuals):
            self._last_fit = residuals.copy(), self._compute_variogram(residuals)
        return self._last_fit[1]

    def _compute_variogram(self, residuals: FloatArray) -> Variogram | None:
        from scipy.spatial.distance import pdist

        if len(self.points) < MIN_LOCATION_COUNT or np.ptp(residuals) == 0:
            return None
        means = np.bincount(self.codes, residuals) / np.bincount(self.codes)
        sample = self._sample_indices(MAX_PAIRED_LOCATIONS)
        distance, squares = pdist(self.points[sample]), pdist(means[sample, None], "sqeuclidean")
        sampled_pair_count = len(distance)
        if len(sample) < len(self.points):
            first, second = self._neighbours
            near = np.sqrt(sum((column[first] - column[second]) ** 2 for column in self.points.T))
            distance = np.r_[distance, near]
            squares = np.r_[squares, (means[first] - means[second]) ** 2]
        table = _bin_semivariances(distance, squares / 2, len(sample))
        if len(table) < 3:
            return None
        nugget, partial_sill, scale = _fit_exponential(table)
        decay = float(np.exp(-distance[:sampled_pair_count] / scale).mean())
        return Variogram(table, nugget, partial_sill, scale, decay)


def _bin_semivariances(
    distance: FloatArray, semivariance: FloatArray, location_count: int
) -> pd.DataFrame:
    """Average the pairs in geometric bins, up to the 2/3 quantile of `distance`."""
    min_distance, max_distance = np.quantile(distance, [min(1 / location_count, 0.1), 2 / 3])
    is_included = distance <= max_distance
    edges = np.geomspace(min_distance, max_distance, BIN_COUNT)[:-1]
    bins = np.searchsorted(edges, distance[is_included])
    pairs = np.bincount(bins)
    columns = {"distance": distance[is_included], "semivariance": semivariance[is_included]}
    means = {name: np.bincount(bins, x) / np.maximum(pairs, 1) for name, x in columns.items()}
    return pd.DataFrame(means | {"pairs": pairs})[pairs >= 3].reset_index(drop=True)


def _fit_exponential(table: pd.DataFrame) -> tuple[float, float, float]:
    """Return nugget, partial sill and scale, with the range within the observed distances."""
    from scipy.optimize import nnls

    distance, semivariance, pairs = table.to_numpy(dtype=float).T
    # Pairs share locations, so more than a few hundred add little precision.
    weight = np.sqrt(np.minimum(pairs, 500))
    fits = []
    for scale in np.geomspace(distance[0], distance[-1], 60) / 3:
        design = np.column_stack([weight, -weight * np.expm1(-distance / scale)])
        (nugget, partial_sill), residual_norm = nnls(design, weight * semivariance)
        fits.append((residual_norm, float(nugget), float(partial_sill), float(scale)))
    return min(fits)[1:]


def estimate_correlation_range(points: FloatArray, residuals: FloatArray) -> float | None:
    """Estimate the practical range of the residuals' exponential variogram.

    Parameters
    ----------
    points : array of shape (rows, dimensions)
    residuals : array

    Returns
    -------
    float or None
        In units of `points`. None if Moran's I is not significant at 1%.
    """
    locations = UniqueLocations(np.asarray(points, dtype=float))
    residuals = np.asarray(residuals, dtype=float)
    if not locations.compute_morans_i(residuals).p_value < 0.01:
        return None
    variogram = locations.fit_variogram(residuals)
    return variogram.range if variogram and variogram.partial_sill > 0 else None
