"""Scales of distance from the training data, and their division into labelled bins."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from cv_schemes.typing import FloatArray, IndexArray

BUFFERED_FOLD_COUNT = 5
MAX_BIN_COUNT = 8
MIN_BIN_SIZE = 30
# Continuous distances have a long lower tail, which would otherwise fill most of the bins.
MIN_CONTINUOUS_BIN_FRACTION = 0.05
# The upper edges of bins within each power of ten, from the finest series to the coarsest.
EDGE_SERIES = ((1, 2, 3, 5), (1, 2, 5), (1, 3), (1,))


@dataclass(frozen=True)
class DistanceBins:
    """Consecutive intervals of distance, each up to and including its entry of `upper_edges`.

    `lower_limits` are the distances at which the `labels` start.
    """

    lower_limits: FloatArray
    upper_edges: FloatArray
    labels: list[str]

    def encode(self, distances: FloatArray) -> IndexArray:
        """Return the bin of each of `distances`; beyond the last edge, the number of bins."""
        return np.searchsorted(self.upper_edges, distances)


@dataclass(frozen=True)
class LevelScale:
    """Distances 0, 1, ... that stand for the named `levels`. `title` labels an axis."""

    is_numeric: ClassVar[bool] = False
    is_count: ClassVar[bool] = True

    title: str
    levels: tuple[str, ...]

    def make_bins(self, distances: FloatArray, row_count: int) -> DistanceBins:
        """Return one bin for each level that occurs in `distances`."""
        codes = np.flatnonzero(np.bincount(distances.astype(np.intp)))
        return DistanceBins(codes, codes, [self.levels[code] for code in codes])

    def format_range(self, low: float, high: float) -> str:
        """Return the label of the levels from `low` to `high`."""
        return " or ".join(self.levels[int(low) : int(high) + 1])

    def format_position(self, label: str) -> str:
        """Return the phrase that follows a score in the bin `label`."""
        return f"for a {label}"


@dataclass(frozen=True)
class NumericScale:
    """Distances that are lengths, or counts of periods or hops.

    Attributes
    ----------
    title : str
        The label of an axis.
    singular, plural : str
        The unit, such as "hop" and "hops".
    zero_label : str
        The label of the bin that holds only the distance 0.
    is_count : bool
        Whether distances are whole numbers. Infinity means that no path exists.

    Examples
    --------
    >>> scale = NumericScale("Hops", "hop", "hops", "at a known node", is_count=True)
    >>> scale.make_bins(np.repeat([0, 1, 2, 3, 4], [50, 50, 50, 20, 20]), 200).labels
    ['at a known node', '1 hop', '2 hops', '3 to 4 hops']
    """

    is_numeric: ClassVar[bool] = True

    title: str
    singular: str
    plural: str
    zero_label: str
    is_count: bool = False

    def make_bins(self, distances: FloatArray, row_count: int) -> DistanceBins:
        """Divide distances at round numbers, in steps that grow geometrically.

        The bins depend on the design alone, and never on an outcome.

        Parameters
        ----------
        distances : ndarray of float
            One per held-out prediction.
        row_count : int
            The number of rows in the table, which sets the minimum size of a bin.

        Returns
        -------
        DistanceBins
        """
        ordered = np.sort(distances)
        min_size = max(min(MIN_BIN_SIZE, row_count // 5), 1)
        if not self.is_count:
            min_size = max(min_size, int(MIN_CONTINUOUS_BIN_FRACTION * row_count))
        for series in EDGE_SERIES:
            edges = _select_edges(ordered, _list_edges(ordered, series), min_size)
            if len(edges) <= MAX_BIN_COUNT:
                break
        lows, highs = np.append(0, edges[:-1]), edges
        if self.is_count:
            stops = np.searchsorted(ordered, edges, side="right")
            lows, highs = ordered[np.append(0, stops[:-1])], ordered[stops - 1]
        return DistanceBins(lows, edges, list(map(self.format_range, lows, highs, strict=True)))

    def format_length(self, distance: float) -> str:
        """Return `distance` with its unit."""
        if np.isinf(distance):
            return "not connected"
        return f"{self._format_number(distance)} {self.singular if distance == 1 else self.plural}"

    def format_position(self, label: str) -> str:
        """Return the phrase that follows a score in the bin `label`."""
        return f"at {label}" if label[0].isdigit() else f"for rows {label}"

    def _format_number(self, distance: float) -> str:
        return f"{distance:,.0f}" if self.is_count else f"{float(f'{distance:.2g}'):,.12g}"

    def format_range(self, low: float, high: float) -> str:
        """Return the label of the distances from `low` to `high`."""
        if high == 0:
            return self.zero_label
        if np.isinf(high) and low < high:
            return f"{self._format_number(low)} or more {self.plural}"
        if self._format_number(low) == self._format_number(high):
            return self.format_length(high)
        return f"{self._format_number(low)} to {self._format_number(high)} {self.plural}"


type DistanceScale = LevelScale | NumericScale


def _list_edges(ordered: FloatArray, series: tuple[float, ...]) -> FloatArray:
    """Return 0, the multiples of `series` that span the sorted distances, and infinity."""
    positive = ordered[(ordered > 0) & np.isfinite(ordered)]
    if not len(positive):
        return np.array([0, np.inf])
    first, last = np.floor(np.log10(positive[[0, -1]])).astype(int)
    edges = [float(f"{step}e{power}") for power in range(first, last + 2) for step in series]
    return np.array([0, *edges, np.inf])


def _select_edges(ordered: FloatArray, candidates: FloatArray, min_size: int) -> FloatArray:
    """Keep the candidate edges that leave at least `min_size` distances in every bin."""
    edges, start = [], 0
    for edge, stop in zip(candidates, np.searchsorted(ordered, candidates, "right"), strict=True):
        # The distance 0 differs in kind, so a small remainder never joins it.
        has_remainder = len(ordered) - stop >= (1 if edge == 0 else min_size)
        if stop - start >= min_size and has_remainder:
            edges.append(edge)
            start = stop
    return np.array([*edges, ordered[-1]])
