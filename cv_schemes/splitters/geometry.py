"""Planar and geographic coordinates: parsing, distances, blocks and clusters."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from cv_schemes.encoding import as_names, get_complete_column, rank_pairs, rank_values
from cv_schemes.errors import InputError
from cv_schemes.setting_names import format_setting
from cv_schemes.typing import FloatArray, IndexArray

EARTH_RADIUS_KM = 6371.0088
KM_PER_DEGREE = EARTH_RADIUS_KM * np.pi / 180
KMEANS_SAMPLE_SIZE = 4000


def check_coords(coords: Any, geographic: bool | None) -> None:
    """Raise `InputError` unless the coordinates are two distinct columns, longitude first.

    Parameters
    ----------
    coords : sequence of str
    geographic : bool or None
        With False, the order of the names is not checked.
    """
    names = as_names(coords)
    if len(names) != 2 or names[0] == names[1]:
        raise InputError(f"coords is {coords!r}. Name two columns, such as ('lon', 'lat').")
    if geographic not in (None, True, False):
        raise InputError(f"geographic is {geographic!r}. Use true or false, or leave it out.")
    if geographic is not False and has_geographic_names(names[::-1]):
        raise InputError(
            f"The coordinates {names[0]!r}, {names[1]!r} look swapped. "
            f"Give longitude first: {names[1]!r}, {names[0]!r}."
        )


def has_geographic_names(names: Sequence[str]) -> bool:
    x, y = (re.sub("([a-z])([A-Z])", r"\1 \2", str(name)).lower() for name in names)
    return bool(
        re.search(r"longitud|(?<![a-z])(lng|long?)(?![a-z])|lon(g|\d*)$", x)
        and re.search(r"latitud|(?<![a-z])lat(?![a-z])|lat\d*$", y)
    )


def read_coordinate(X: pd.DataFrame, name: str) -> FloatArray:
    """Read a coordinate column, or raise `InputError` if a value is not a finite number.

    Parameters
    ----------
    X : DataFrame
    name : str

    Returns
    -------
    ndarray of float
    """
    column = get_complete_column(X, name)
    values = pd.to_numeric(column, errors="coerce").to_numpy(dtype=float, na_value=np.nan)
    if not np.isfinite(values).all():
        row = int(np.isfinite(values).argmin())
        raise InputError(
            f"{name!r} holds {str(column.iloc[row])!r} in row {row}, which is not a coordinate. "
            "Correct it, or drop the row."
        )
    return values + 0.0  # no negative zero


def format_extent(x: FloatArray, y: FloatArray) -> str:
    """Format the bounding box of some points for a message.

    Parameters
    ----------
    x, y : ndarray of float

    Returns
    -------
    str
    """
    return f"x {x.min():.7g} to {x.max():.7g}, y {y.min():.7g} to {y.max():.7g}"


def is_in_degree_range(x: FloatArray, y: FloatArray) -> bool:
    """Test whether coordinates are valid longitudes and latitudes.

    Parameters
    ----------
    x, y : ndarray of float

    Returns
    -------
    bool
    """
    return bool(x.min() >= -180 and x.max() <= 360 and np.abs(y).max() <= 90)


@dataclass(frozen=True)
class Locations:
    """Each row's coordinates.

    Parameters
    ----------
    x, y : ndarray of float
    geographic : bool
        Whether `x` and `y` are degrees, and lengths kilometres. Otherwise lengths are in the units
        of `x` and `y`.
    """

    x: FloatArray
    y: FloatArray
    geographic: bool

    @classmethod
    def read(cls, X: pd.DataFrame, coords: Sequence[str], geographic: bool | None) -> Locations:
        """Read and validate two coordinate columns.

        Parameters
        ----------
        X : DataFrame
        coords : pair of str
        geographic : bool or None
            With None, columns named like longitude and latitude are degrees.

        Returns
        -------
        Locations
        """
        x, y = (read_coordinate(X, name) for name in coords)
        if geographic is None:
            geographic = has_geographic_names(coords)
        if geographic and not is_in_degree_range(x, y):
            hint = (
                "They look swapped: give longitude first."
                if is_in_degree_range(y, x)
                else "Correct the stray values or, if they are projected, use "
                f"{format_setting('geographic', False)}."
            )
            raise InputError(
                f"{coords[0]!r}, {coords[1]!r} are not longitude and latitude in degrees: "
                f"they span {format_extent(x, y)}. {hint}"
            )
        if geographic:
            x = np.where(np.abs(y) == 90, 0, np.where(x >= 180, x - 360, x))
        return cls(x, y, bool(geographic))

    @cached_property
    def points(self) -> FloatArray:
        """Cartesian points, whose Euclidean distances are monotone in the true distances."""
        if not self.geographic:
            return np.column_stack([self.x, self.y])
        lon, lat = np.radians(self.x), np.radians(self.y)
        cos_lat = np.cos(lat)
        directions = np.column_stack([cos_lat * np.cos(lon), cos_lat * np.sin(lon), np.sin(lat)])
        return EARTH_RADIUS_KM * directions

    @cached_property
    def site(self) -> IndexArray:
        """Each row's code among the distinct locations."""
        return rank_pairs(rank_values(self.x), rank_values(self.y))

    @cached_property
    def sites(self) -> FloatArray:
        """The distinct `points`, in the order of their codes."""
        sites = np.empty((self.site.max() + 1, self.points.shape[1]))
        sites[self.site] = self.points
        return sites

    def to_chord(self, distance: float) -> float:
        """Convert a true distance to the Euclidean distance between `points`.

        Parameters
        ----------
        distance : float
            In kilometres if `geographic`, else in coordinate units.

        Returns
        -------
        float
        """
        if not self.geographic:
            return distance
        return 2 * EARTH_RADIUS_KM * np.sin(min(distance / (2 * EARTH_RADIUS_KM), np.pi / 2))

    def measure_distances(self, points: FloatArray, others: FloatArray) -> FloatArray:
        """Measure the true distance from each point to the nearest of `others`.

        Parameters
        ----------
        points, others : ndarray
            One point per row, in the space of the attribute `points`.

        Returns
        -------
        ndarray of float
            In kilometres if `geographic`, else in coordinate units.
        """
        chord = compute_nearest_distances(points, others)
        if not self.geographic:
            return chord
        return 2 * EARTH_RADIUS_KM * np.arcsin(np.minimum(chord / (2 * EARTH_RADIUS_KM), 1))

    def encode_blocks(self, size: float) -> IndexArray:
        """Encode square blocks, on a grid that is the same for any subset of rows.

        With `geographic`, each latitude band is divided into a whole number of blocks.

        Parameters
        ----------
        size : float
            A block's side, in kilometres if `geographic`, else in coordinate units.

        Returns
        -------
        ndarray of int
            Each row's dense block code.
        """
        if self.geographic:
            height = size / KM_PER_DEGREE
            row = np.floor(np.minimum(self.y, 90 - 1e-9) / height)
            band_latitude = np.radians(np.clip((row + 0.5) * height, -90, 90))
            column_count = np.maximum(1, np.floor(360 * np.cos(band_latitude) / height))
            column = np.floor((self.x + 180) / 360 * column_count)
        else:
            column, row = np.floor(self.x / size), np.floor(self.y / size)
        return rank_pairs(rank_values(row), rank_values(column))

    def measure_extent(self) -> tuple[float, float]:
        """Measure the region, excluding far outliers.

        Returns
        -------
        width, height : float
            In kilometres if `geographic`, else in coordinate units.
        """
        if not self.geographic:
            return _measure_range(self.x), _measure_range(self.y)
        # The range may be shorter across the date line.
        degrees = min(_measure_range(self.x), _measure_range(self.x % 360))
        cos_lat = np.cos(np.radians(np.median(np.abs(self.y))))
        return degrees * cos_lat * KM_PER_DEGREE, _measure_range(self.y) * KM_PER_DEGREE


def _measure_range(values: FloatArray) -> float:
    minimum, low, high, maximum = np.quantile(values, [0, 0.02, 0.98, 1], method="nearest")
    return float(min(maximum - minimum, 1.5 * (high - low)) or maximum - minimum)


def compute_nearest_distances(
    points: FloatArray, others: FloatArray, limit: float = np.inf
) -> FloatArray:
    """Compute the Euclidean distance from each point to the nearest of `others`.

    Parameters
    ----------
    points, others : ndarray
        One point per row.
    limit : float
        Distances beyond it are returned as infinity.

    Returns
    -------
    ndarray of float
    """
    # With compact nodes, queries from inside a held-out block take superlinear time.
    tree = KDTree(others, balanced_tree=False, compact_nodes=False)
    return tree.query(points, distance_upper_bound=limit)[0]


def cluster_sites(sites: FloatArray, count: int, rng: np.random.RandomState) -> IndexArray:
    """Cluster points by k-means, with k-means++ initialisation.

    Library implementations sum in parallel, so their clusters differ between machines.

    Parameters
    ----------
    sites : ndarray
        Distinct points, one per row.
    count : int
        The number of clusters.
    rng : RandomState

    Returns
    -------
    ndarray of int
        Each point's dense cluster code.
    """
    sample = sites[rng.permutation(len(sites))[: max(KMEANS_SAMPLE_SIZE, 2 * count)]]
    centres = np.empty((count, sites.shape[1]))
    axes, min_squared = np.ascontiguousarray(sample.T), np.ones(len(sample))
    for index, draw in enumerate(rng.random_sample(count)):
        cumulative = np.cumsum(min_squared)
        centres[index] = sample[cumulative[:-1].searchsorted(draw * cumulative[-1], side="right")]
        squared = ((axes - centres[index][:, None]) ** 2).sum(axis=0)
        min_squared = np.minimum(min_squared, squared) if index else squared
    labels = KDTree(centres).query(sample)[1]
    for _ in range(10):
        sizes = np.maximum(np.bincount(labels, minlength=count), 1)
        new_centres = np.column_stack([np.bincount(labels, axis, count) / sizes for axis in axes])
        new_labels = KDTree(new_centres).query(sample)[1]
        if (new_labels == labels).all() or not np.bincount(new_labels, minlength=count).all():
            break
        centres, labels = new_centres, new_labels
    return rank_values(KDTree(centres).query(sites)[1])
