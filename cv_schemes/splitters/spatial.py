"""Folds of whole regions, with an optional buffer around the test rows."""

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import pandas as pd

from cv_schemes.errors import InputError, require_names
from cv_schemes.setting_names import format_setting
from cv_schemes.splitters.base import (
    COORDINATE_ARGUMENTS,
    FoldCount,
    InfeasibleSplitError,
    Splitter,
)
from cv_schemes.splitters.geometry import (
    Locations,
    check_coords,
    cluster_sites,
    compute_nearest_distances,
    format_extent,
)
from cv_schemes.splitters.layout import Axis, Layout
from cv_schemes.typing import FloatArray, IndexArray, Split

DEFAULT_BLOCK_COUNT = 25
MAX_CLUSTERS = 10_000


class LocatedSplitter(Splitter):
    """Base class of the splitters that read two coordinate columns."""

    has_planar_layout = True

    coords: Sequence[str]
    geographic: bool | None

    @property
    def columns(self) -> list[str]:
        return list(self.coords)

    def read_locations(self, X: Any) -> Locations:
        """Read the coordinate columns.

        Parameters
        ----------
        X : DataFrame
            The table with the splitter's columns.

        Returns
        -------
        Locations
        """
        return Locations.read(self._validate_frame(X), self.columns, self.geographic)

    def get_points(self, X: Any) -> FloatArray:
        """Return each row's Cartesian point.

        Parameters
        ----------
        X : DataFrame
            The table with the splitter's columns.

        Returns
        -------
        ndarray
            One point per row, in kilometres if geographic, else in coordinate units.
        """
        return self.read_locations(X).points

    def build_layout(self, X: pd.DataFrame) -> Layout:
        locations = self.read_locations(X)
        x, y, aspect = locations.x, locations.y, 1.0
        if locations.geographic:
            x = x % 360 if np.ptp(x % 360) < np.ptp(x) / 2 else x  # contiguous at the date line
            aspect = 1 / max(np.cos(np.radians(np.median(y))), 0.2)
        return Layout(Axis(str(self.coords[0]), x), Axis(str(self.coords[1]), y), aspect)

    @staticmethod
    def _format_length(description: dict[str, Any], key: str) -> str:
        return f"{float(f'{description[key]:.4g}'):,.10g} {description['length_unit']}"


@dataclass(eq=False, repr=False)
class SpatialFolds(LocatedSplitter):
    """Hold out square blocks or clusters of locations: prediction for unsampled areas.

    Lengths are great-circle kilometres for longitude and latitude, and otherwise in the
    coordinates' own units. See Roberts et al. (2017).

    Parameters
    ----------
    coords : pair of str
        The columns of x and y, or of longitude and latitude in that order. By default the two
        columns of the `groups` argument of `split`.
    geographic : bool, optional
        Whether they are degrees. By default, yes if they are named like lon and lat.
    block_size : float, optional
        The side of a block. By default, such that about 25 blocks hold rows.
    buffer : float
        Rows this close to a test row, or closer, are not trained on.
    n_splits : int or "loo"
        The number of folds. "loo" leaves out one location at a time, or one block or cluster
        if `block_size` or `n_clusters` is given.
    method : {"blocks", "clusters"}
        Squares of a grid, or k-means clusters of the locations.
    n_clusters : int, optional
        How many clusters are assigned to the folds. By default, one for each fold.
    n_repeats : int
        How many times the blocks or clusters are reassigned to folds.
    random_state : int
        The seed.

    Examples
    --------
    >>> plots = pd.DataFrame({"x": [0, 100, 350, 400, 900], "y": 0})
    >>> cv = SpatialFolds(("x", "y"), block_size=300, buffer=250, n_splits=3)
    >>> for train, test in cv.split(plots):
    ...     print(train, test)
    [3 4] [0 1]
    [0 4] [2 3]
    [0 1 2 3] [4]
    """

    name = "space"
    references = (
        "Roberts, D. R., et al. (2017). Cross-validation strategies for data with temporal, "
        "spatial, hierarchical, or phylogenetic structure. Ecography, 40(8), 913-929.",
    )
    optimism_caveat = "If a model carries a trend across the map, its upper limit can be too low."

    coords: Sequence[str] = COORDINATE_ARGUMENTS
    geographic: bool | None = None
    block_size: float | None = None
    buffer: float = 0
    _: KW_ONLY
    n_splits: FoldCount = 5
    method: str = "blocks"
    n_clusters: int | None = None
    n_repeats: int = 1
    random_state: int = 0

    def __post_init__(self) -> None:
        check_coords(self.coords, self.geographic)
        super().__post_init__()
        self._check_number("buffer", allow_zero=True)
        require_names([self.method], ["blocks", "clusters"], "method")
        if self.block_size is not None:
            self._check_number("block_size")
            if self.method != "blocks":
                raise InputError(
                    f"Clusters have no block size. Remove {format_setting('block_size')}."
                )
        if self.n_clusters is not None:
            self._check_count("n_clusters", 2, MAX_CLUSTERS)
            if self.method != "clusters":
                raise InputError(f"n_clusters={self.n_clusters} needs method='clusters'.")

    @property
    def question(self) -> str:
        return f"for {'locations' if self._is_per_location else 'areas'} not in the data"

    @property
    def needs_block_size(self) -> bool:
        return self.method == "blocks" and self.block_size is None and self.n_splits != "loo"

    @property
    def _is_per_location(self) -> bool:
        return self.n_splits == "loo" and not (self.block_size or self.n_clusters)

    def units(self, X: Any) -> IndexArray:
        """Encode blocks or clusters, also for leave-one-out, since nearby rows are dependent."""
        return self._encode_regions(self.read_locations(X))[0]

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        X = self._attach_groups(X, groups)
        if self._is_per_location and X is not None:
            return len(self.read_locations(X).sites)
        return super().get_n_splits(X)

    def format_method(self, description: dict[str, Any]) -> str:
        unit_count, folds = description["units"], self._format_folds(description)
        if self._is_per_location:
            text = f"Each of {description['n_splits']:,} locations was held out in turn"
        elif self.method == "clusters":
            text = f"The locations formed {unit_count:,} k-means clusters, in {folds}"
        else:
            text = (
                f"The rows fell in {unit_count:,} square blocks of side "
                f"{self._format_length(description, 'block_size')}, which were dealt into {folds}"
            )
        if self.buffer:
            buffer = self._format_length(description, "buffer")
            text += f"; no row within {buffer} of a test row was trained on"
        return f"{text} (Roberts et al. 2017)."

    def _encode_regions(self, locations: Locations) -> tuple[IndexArray, float | None]:
        """Return each row's block or cluster, and the block size."""
        n_folds = self._nominal_fold_count
        if self.method == "clusters":
            count = min(self.n_clusters or n_folds, len(locations.sites))
            return cluster_sites(locations.sites, count, self._make_rng())[locations.site], None
        if self.block_size is not None:
            return locations.encode_blocks(self.block_size), float(self.block_size)
        return compute_default_blocks(locations, n_folds)

    def _iter_splits(self, X: pd.DataFrame) -> Iterator[Split]:
        locations = self.read_locations(X)
        unit = locations.site if self._is_per_location else self._encode_regions(locations)[0]
        count = int(unit.max()) + 1
        if self.block_size is not None and count < (2 if self.n_splits == "loo" else self.n_splits):
            extent = format_extent(locations.x, locations.y)
            side = f"{self.block_size:g}{' km' * locations.geographic}"
            raise InfeasibleSplitError(
                f"Cannot make {self.n_splits} folds: the rows ({extent}) fall in {count} "
                f"block{'s' * (count > 1)} of side {side}."
            )
        noun = "cluster" if count == self.n_clusters else "distinct location"
        for train, test in self._iter_unit_splits(unit, repr(tuple(self.coords)), noun):
            yield self._apply_buffer(locations, train, test) if self.buffer else train, test

    def _apply_buffer(
        self, locations: Locations, train: IndexArray, test: IndexArray
    ) -> IndexArray:
        """Return the rows of `train` that are farther than `buffer` from every row of `test`."""
        sites, is_test = locations.sites, np.zeros(len(locations.sites), dtype=bool)
        is_test[locations.site[test]] = True
        limit = locations.to_chord(self.buffer) * (1 + 1e-9)  # the buffer includes its boundary
        distances = np.zeros(len(sites))
        distances[~is_test] = compute_nearest_distances(sites[~is_test], sites[is_test], limit)
        return train[np.isinf(distances)[locations.site[train]]]

    def _make_inner_splits(self, X: pd.DataFrame, max_splits: int | None) -> list[Split]:
        splits = super()._make_inner_splits(X, max_splits)
        if splits or not self.buffer or self.method == "clusters":
            return splits
        # The buffers of scattered blocks can cover everything where compact regions' do not.
        return self.replace(method="clusters", block_size=None)._make_inner_splits(X, max_splits)

    def _describe_settings(self, X: pd.DataFrame) -> dict[str, Any]:
        locations = self.read_locations(X)
        return {
            "method": "locations" if self._is_per_location else self.method,
            "geographic": locations.geographic,
            "length_unit": "km" if locations.geographic else "coordinate units",
            "block_size": None if self._is_per_location else self._encode_regions(locations)[1],
            "buffer": float(self.buffer),
            "n_repeats": self.n_repeats,
        }


def compute_default_blocks(locations: Locations, n_folds: int) -> tuple[IndexArray, float]:
    """Choose a block size from the geometry alone.

    The size starts at the value that cuts the region into 25 blocks, and shrinks while few blocks
    are occupied or one is much larger than a fold. It stops at a third of the initial size if there
    are enough blocks for the folds, so that tight clusters stay whole.

    Parameters
    ----------
    locations : Locations
    n_folds : int

    Returns
    -------
    block : ndarray of int
        Each row's block.
    size : float
        A block's side, in kilometres if geographic, else in coordinate units.
    """
    target_count = max(DEFAULT_BLOCK_COUNT, 2 * n_folds)
    width, height = locations.measure_extent()
    size = max(np.sqrt(width * height / target_count), max(width, height) / target_count) or 1.0
    initial_size, min_count = size, min(n_folds, len(locations.sites))
    while True:
        size = float(f"{size:.2g}")
        block = locations.encode_blocks(size)
        count, max_rows = block.max() + 1, np.bincount(block).max()
        is_balanced = count >= 0.8 * target_count and max_rows * n_folds <= 1.5 * len(block)
        is_smallest = size < initial_size / 3 and count >= min_count
        if is_balanced or is_smallest or size < 1e-12 * initial_size:
            return block, size
        size *= 0.75
