"""The basis of `s(lon, lat)`: a low-rank Gaussian process on the plane or the sphere.

The surface is the sum of a long-range and a short-range Matern process of smoothness 3/2, each
represented by its values at knots (Kammann and Wand 2003; Banerjee et al. 2008). Each has its own
smoothing parameter, so that choosing the two also chooses the range of their sum. Geographic
distances are chords in kilometres, with which the covariance is valid on the whole sphere.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, starmap
from math import isqrt
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.spatial.distance import cdist

from cv_schemes.errors import InputError
from cv_schemes.typing import FloatArray
from model_zoo.formula.formula import Factor

if TYPE_CHECKING:
    from cv_schemes.splitters.geometry import Locations

DEFAULT_SIZE = 200
# Each process's fraction of the columns, and its range as a multiple of the spacing of its knots.
# benchmarks/spatial_smooth.py measures the held-out error of these values.
LONG_RANGE_FRACTION = 0.25
RANGE_RATIOS = (6.0, 1.0)
# Added to the diagonal of the knots' correlation matrix, so that close knots can be factorised.
JITTER = 1e-8
MAX_CENTRING_SITES = 4000
CHUNK_ROW_COUNT = 1000


@dataclass(frozen=True)
class KnotProcess:
    """A Matern process through its knots, conditioned on a mean of 0 over the training rows.

    Its coefficients are independent a priori, so its penalty is the identity matrix.

    Parameters
    ----------
    knots : list[list[float]]
        Cartesian points.
    length_scale : float
        The correlation at the distance d is (1 + d / length_scale) exp(-d / length_scale).
    means : list[float]
        The training rows' mean correlation with each knot.
    """

    knots: list[list[float]]
    length_scale: float
    means: list[float]

    @classmethod
    def learn(
        cls, sites: FloatArray, weights: FloatArray, knot_count: int, range_ratio: float
    ) -> KnotProcess:
        """Choose the knots by k-means, and the length scale from their spacing.

        Parameters
        ----------
        sites : ndarray
            At least two distinct Cartesian points.
        weights : ndarray
            Each site's total weight.
        knot_count : int
            The maximum number of knots, at least 2.
        range_ratio : float
            `length_scale` as a multiple of the median distance between neighbouring knots.

        Returns
        -------
        KnotProcess
        """
        from cv_schemes.splitters.geometry import cluster_sites

        step = -(-len(sites) // max(MAX_CENTRING_SITES, 2 * knot_count))
        knots = sites = sites[::step]
        if knot_count < len(sites):
            labels = cluster_sites(sites, knot_count, np.random.RandomState(0))
            totals = np.column_stack([np.bincount(labels, axis) for axis in sites.T])
            knots = totals / np.bincount(labels)[:, None]
        spacings = np.partition(cdist(knots, knots), 1, axis=1)[:, 1]
        length_scale = range_ratio * float(np.median(spacings))
        correlations = _compute_correlations(sites, knots, length_scale)
        means = weights[::step] @ correlations / weights[::step].sum()
        return cls(knots.tolist(), length_scale, means.tolist())

    @property
    def width(self) -> int:
        """The number of basis columns."""
        return len(self.knots) - 1

    @cached_property
    def rotation(self) -> FloatArray:
        """The map from correlations with the knots to the basis columns."""
        identity = np.eye(len(self.knots))
        root = cholesky(self.compute_correlations(self._points) + JITTER * identity)
        whitener = solve_triangular(root, identity)
        complement = np.linalg.qr((self.means @ whitener)[:, None], "complete")[0][:, 1:]
        return whitener @ complement

    @cached_property
    def _points(self) -> FloatArray:
        return np.array(self.knots)

    def compute_correlations(self, points: FloatArray) -> FloatArray:
        """Return the correlation of each of the Cartesian `points` with each knot."""
        return _compute_correlations(points, self._points, self.length_scale)


def _compute_correlations(points: FloatArray, knots: FloatArray, scale: float) -> FloatArray:
    exponents = cdist(points, knots)
    exponents /= -scale
    correlations = np.exp(exponents)
    correlations *= np.subtract(1, exponents, out=exponents)
    return correlations


@dataclass(frozen=True)
class SpatialSmooth:
    """The basis of `s(lon, lat)`. Each column has a training mean of 0, and is 0 far from the data.

    Parameters
    ----------
    processes : list[KnotProcess]
        The long-range one first. Empty if the training rows have one location.
    names : list[str]
        The text of the two arguments.
    geographic : bool
        Whether the arguments are degrees, and lengths kilometres.
    is_swapped : bool
        Whether the second argument is the first coordinate: the longitude, if `geographic`.
    """

    processes: list[KnotProcess]
    names: list[str]
    geographic: bool
    is_swapped: bool

    @classmethod
    def learn(
        cls, factor: Factor, values: list[FloatArray], weights: FloatArray, is_penalised: bool
    ) -> SpatialSmooth:
        """Learn the knots and ranges from the training rows' locations.

        Parameters
        ----------
        factor : Factor
            A call of `s` with two arguments.
        values : list[ndarray]
            Those arguments on the training rows.
        weights : ndarray
            One per row.
        is_penalised : bool
            Whether the fit penalises the columns. If not, and `factor` gives no `k`, their number
            is at most the root of the row count and half the number of locations.

        Returns
        -------
        SpatialSmooth
        """
        from model_zoo.formula.coordinates import resolve_coordinates

        empty = cls([], *resolve_coordinates(factor))
        locations = empty.read_locations(*values)
        sites, site_weights = locations.sites, np.bincount(locations.site, weights)
        # In this order the knots do not depend on the direction of the axes or the prime meridian.
        order = np.argsort(((sites - sites.mean(axis=0)) ** 2).sum(axis=1), kind="stable")
        size = DEFAULT_SIZE
        if not is_penalised:
            size = max(min(size, isqrt(len(weights)), len(sites) // 2), 2)
        width = factor.options.get("k", size) - 1
        long_width = int(LONG_RANGE_FRACTION * width)
        widths = long_width, width - long_width
        processes = [
            KnotProcess.learn(sites[order], site_weights[order], column_count + 1, ratio)
            for column_count, ratio in zip(widths, RANGE_RATIOS, strict=True)
            if column_count and len(sites) > 1
        ]
        return cls(processes, empty.names, empty.geographic, empty.is_swapped)

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> SpatialSmooth:
        """Return the basis whose fields `dataclasses.asdict` saved.

        Parameters
        ----------
        saved : dict
            The result of `dataclasses.asdict`.

        Returns
        -------
        SpatialSmooth
        """
        processes = [KnotProcess(**process) for process in saved["processes"]]
        return cls(processes, saved["names"], saved["geographic"], saved["is_swapped"])

    @property
    def width(self) -> int:
        """The number of basis columns."""
        return sum(process.width for process in self.processes)

    def read_locations(self, first: FloatArray, second: FloatArray) -> Locations:
        """Return the locations that the two arguments give, or raise `InputError`.

        Parameters
        ----------
        first, second : ndarray
            The arguments, in the formula's order.

        Returns
        -------
        Locations
        """
        from cv_schemes.splitters.geometry import Locations, format_extent, is_in_degree_range

        x, y = (second, first) if self.is_swapped else (first, second)
        if self.geographic and len(x):
            if not is_in_degree_range(x, y):
                names = self.names[::-1] if self.is_swapped else self.names
                raise InputError(
                    f"{names[0]}, {names[1]} are not longitude and latitude in degrees: they span "
                    f"{format_extent(x, y)}. Correct the stray values or, if they are projected, "
                    f"write s({', '.join(self.names)}, geographic=False)."
                )
            x = np.where(np.abs(y) == 90, 0, np.where(x >= 180, x - 360, x))
        return Locations(x, y, self.geographic)

    def __call__(self, first: FloatArray, second: FloatArray) -> FloatArray:
        return self.evaluate_basis(self.read_locations(first, second).points)

    def evaluate_basis(self, points: FloatArray) -> FloatArray:
        """Return the basis at Cartesian `points`, in shape (points, width).

        Parameters
        ----------
        points : ndarray

        Returns
        -------
        ndarray
        """
        basis = np.empty((len(points), self.width), order="F")
        for process, columns in self._list_columns():
            for rows in _list_chunks(len(points)):
                correlations = process.compute_correlations(points[rows])
                np.matmul(correlations, process.rotation, out=basis[rows, columns])
        return basis

    def evaluate_surface(
        self, first: FloatArray, second: FloatArray, coef: FloatArray
    ) -> FloatArray:
        """Return the basis times `coef`, without forming the basis.

        Parameters
        ----------
        first, second : ndarray
            The arguments, in the formula's order.
        coef : ndarray
            One per column.

        Returns
        -------
        ndarray of shape (rows,)
        """
        points, surface = self.read_locations(first, second).points, np.zeros(len(first))
        for process, columns in self._list_columns():
            knot_coef = process.rotation @ coef[columns]
            for rows in _list_chunks(len(points)):
                surface[rows] += process.compute_correlations(points[rows]) @ knot_coef
        return surface

    def build_penalties(self) -> FloatArray:
        """Return the diagonal of each process's penalty, in shape (processes, width).

        Returns
        -------
        ndarray
        """
        widths = [process.width for process in self.processes]
        return np.repeat(np.eye(len(widths)), widths, axis=1)

    def _list_columns(self) -> list[tuple[KnotProcess, slice]]:
        ends = np.cumsum([0, *(process.width for process in self.processes)])
        return list(zip(self.processes, starmap(slice, pairwise(ends)), strict=True))


def _list_chunks(row_count: int) -> list[slice]:
    return [slice(start, start + CHUNK_ROW_COUNT) for start in range(0, row_count, CHUNK_ROW_COUNT)]
