"""Which held-out predictions lie at which distance from their training data.

Nothing here reads an outcome, so bins and buffers cannot be selected for their scores.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from cv_schemes.dependence.base import Dependence
from cv_schemes.dependence.distances import DistanceBins
from cv_schemes.dependence.registry import build_dependences
from cv_schemes.errors import InputError
from cv_schemes.setting_names import format_setting
from cv_schemes.typing import FloatArray, IndexArray, Split
from workbench.study import Study
from workbench.study.schemes import purge_lagged_outcomes

SHUFFLED, BUFFERED, TARGETS = "random", "buffered", "targets"
# Folds reach a distance if 5% of their predictions are at least that far. The buffers should
# reach as far as 90% of the targets.
REACH_QUANTILE, TARGET_QUANTILE = 0.95, 0.9
MAX_BUFFER_COUNT = 3
MIN_TRAINING_FRACTION = 0.25


@dataclass(frozen=True)
class MeasuredFolds:
    """The `splits` of the scheme `name`, with `distances` in the order of `HeldOut.gather`."""

    name: str
    splits: list[Split]
    distances: FloatArray

    @classmethod
    def from_splits(cls, name: str, splits: list[Split], dependence: Dependence) -> MeasuredFolds:
        """Return `splits` with the distances that `dependence` measures."""
        distances = [dependence.measure_distances(*split) for split in splits]
        return cls(name, splits, np.concatenate(distances))

    @property
    def is_buffered(self) -> bool:
        """Whether these folds belong to no scheme, and need fits of their own."""
        return self.name.startswith(BUFFERED)

    @cached_property
    def rows(self) -> IndexArray:
        """The row of each prediction."""
        return np.concatenate([test for _, test in self.splits])

    @property
    def training_sizes(self) -> IndexArray:
        """The number of training rows behind each prediction."""
        sizes = np.array([(len(train), len(test)) for train, test in self.splits])
        return np.repeat(sizes[:, 0], sizes[:, 1])

    @cached_property
    def reach(self) -> float:
        """The finite distance that these folds reach."""
        finite = self.distances[np.isfinite(self.distances)]
        return float(np.quantile(finite, REACH_QUANTILE, method="lower")) if len(finite) else 0.0

    @property
    def is_eligible(self) -> FloatArray:
        """Whether each prediction may enter a curve.

        The few rows that even shuffled folds leave far from training are remote, and so untypical.
        """
        return self.distances <= (self.reach if self.name == SHUFFLED else np.inf)


class Selection(NamedTuple):
    """The `entries` (a mask) of the source `name`, and the `label` of their distances."""

    name: str
    entries: FloatArray
    label: str
    training_size: float


@dataclass(frozen=True)
class DistanceDesign:
    """The predictions that make up one curve.

    Attributes
    ----------
    dependence : Dependence
    scheme : str
        The scheme that declares `dependence`, in which buffered fits are tuned.
    sources : list of MeasuredFolds
        The schemes of this dependence, any buffered folds, and last the shuffled folds.
    bins : DistanceBins
    positions : dict of str to array
        The distances of every scheme's test rows, and of the targets.
    shortfall : float or None
        The requested distance, if no buffer could reach it.
    max_distance : float or None
        The study's `max_distance`, if it applies to this curve.
    """

    dependence: Dependence
    scheme: str
    sources: list[MeasuredFolds]
    bins: DistanceBins
    positions: dict[str, FloatArray]
    shortfall: float | None
    max_distance: float | None

    def encode_sources(self) -> list[IndexArray]:
        """Return the bin of each prediction of each source, or -1 if it is not used.

        A row that several sources predict within one bin counts once, from the first of them.
        """
        is_used = np.zeros((len(self.bins.labels), len(self.dependence.X)), dtype=bool)
        encoded = []
        for source in self.sources:
            is_eligible = source.is_eligible
            codes = self.bins.encode(np.where(is_eligible, source.distances, 0))
            is_new = is_eligible & ~is_used[codes, source.rows]
            encoded.append(np.where(is_new, codes, -1).astype(np.int8))
            is_used[codes[is_new], source.rows[is_new]] = True
        return encoded

    def select_contrast(self) -> tuple[Selection, Selection] | None:
        """Select the near half of the shuffled predictions, and the far half of a scheme's.

        Halves, rounded to whole bins, give a more powerful test than the two extreme bins do. On
        a scale of levels, the far selection is the last level.
        """
        scale, bins, shuffled = self.dependence.distance_scale, self.bins, self.sources[-1]

        def find_median_bin(folds: MeasuredFolds) -> int:
            return int(bins.encode(np.quantile(folds.distances, 0.5, method="lower")))

        def select_bins(folds: MeasuredFolds, first: int, last: int) -> Selection:
            codes = bins.encode(folds.distances)
            entries = (codes >= first) & (codes <= last)
            high = folds.distances[entries].max()
            if last < len(bins.labels) - 1 and not scale.is_count:
                high = bins.upper_edges[last]
            label = scale.format_range(bins.lower_limits[codes[entries].min()], high)
            return Selection(folds.name, entries, label, folds.training_sizes[entries].mean())

        last_near = find_median_bin(shuffled)
        reaching = [s for s in self.sources[:-1] if bins.encode(s.distances.max()) > last_near]
        if not reaching:
            return None
        if scale.is_numeric:
            # A scheme has a control of equal training size, and buffered folds have none.
            far = max(reaching, key=lambda folds: (not folds.is_buffered, folds.reach))
            first_far = max(find_median_bin(far), last_near + 1)
        else:
            far = max(reaching, key=lambda folds: folds.distances.max())
            first_far = int(bins.encode(far.distances.max()))
        return select_bins(shuffled, 0, last_near), select_bins(
            far, first_far, len(bins.labels) - 1
        )

    def find_requested_level(self) -> str | None:
        """Return the label of the bin of `max_distance`, or of the last one if that is nearer."""
        if self.max_distance is None:
            return None
        labels = self.bins.labels
        return labels[min(int(self.bins.encode(np.array(self.max_distance))), len(labels) - 1)]

    def tabulate_positions(self) -> pd.DataFrame:
        """Return the fraction of each scheme's test rows, and of the targets, in each bin.

        The last column holds the fraction beyond all bins.
        """
        columns = [*self.bins.labels, "farther"]
        fractions = [
            np.bincount(self.bins.encode(distances), minlength=len(columns)) / len(distances)
            for distances in self.positions.values()
        ]
        return pd.DataFrame(fractions, index=list(self.positions), columns=columns)


def list_distance_designs(study: Study) -> list[DistanceDesign]:
    """Plan one curve for each declared dependence, that of the primary scheme first.

    Parameters
    ----------
    study : Study
        Its `max_distance` applies to the first curve in time, space or a network. By default
        curves reach as far as their schemes, and as any targets.

    Returns
    -------
    list of DistanceDesign
        Without those whose predictions all fall in one bin.
    """
    declarations, max_distance = _group_declarations(study), study.config.max_distance
    numeric = [parts for parts in declarations if _is_numeric(parts)]
    designs = [
        _build_design(study, parts, max_distance if parts in numeric[:1] else None)
        for parts in declarations
    ]
    return [design for design in designs if len(design.bins.labels) > 1]


def _is_numeric(declaration: dict[str, Dependence]) -> bool:
    return next(iter(declaration.values())).distance_scale.is_numeric


def check_max_distance(study: Study) -> None:
    """Raise `InputError` if `study` has a `max_distance` that no curve can use."""
    if (value := study.config.max_distance) is None:
        return
    setting = format_setting("max_distance", value)
    if not (isinstance(value, int | float | np.number) and 0 < value < np.inf):
        raise InputError(f"{setting} is not a distance. Use a number above 0.")
    if not any(map(_is_numeric, _group_declarations(study))):
        raise InputError(f"{setting} needs time, coordinates or a network. Declare one of them.")


def _group_declarations(study: Study) -> list[dict[str, Dependence]]:
    """Group the dependences that measure the same distance, each by its scheme's name.

    Crossed folds are far in two ways at once, so they count only where no other scheme does.
    """
    groups: dict[tuple[object, ...], dict[str, Dependence]] = {}
    for name in dict.fromkeys([study.scheme_name, *study.schemes]):
        for dependence in build_dependences([study.schemes[name]], study.X):
            key = dependence.distance_scale, *dependence.columns
            groups.setdefault(key, {})[name] = dependence
    return [
        {name: item for name, item in group.items() if study.schemes[name].part_count == 1} or group
        for group in groups.values()
    ]


def _build_design(
    study: Study, declaration: dict[str, Dependence], max_distance: float | None
) -> DistanceDesign:
    scheme, dependence = next(iter(declaration.items()))
    measured = {
        name: MeasuredFolds.from_splits(name, study.get_splits(name), dependence)
        for name in study.schemes
    }
    positions = {name: folds.distances for name, folds in measured.items()}
    goal = max_distance or 0.0
    for part in declaration.values():
        if (targets := part.measure_target_distances()) is not None:
            positions[TARGETS] = targets
            goal = max_distance or float(np.quantile(targets, TARGET_QUANTILE))
    sources = [measured[name] for name in declaration]
    buffered = enumerate(_iter_buffered_folds(study, dependence, tuple(sources), goal), start=1)
    sources += [replace(folds, name=f"{BUFFERED} {k}") if k > 1 else folds for k, folds in buffered]
    shortfall = goal if goal > max(source.reach for source in sources) else None
    sources.append(measured[SHUFFLED])
    distances = np.concatenate([source.distances[source.is_eligible] for source in sources])
    bins = dependence.distance_scale.make_bins(distances, len(study.y))
    return DistanceDesign(dependence, scheme, sources, bins, positions, shortfall, max_distance)


def _iter_buffered_folds(
    study: Study, dependence: Dependence, declared: tuple[MeasuredFolds, ...], goal: float
) -> Iterator[MeasuredFolds]:
    """Yield further folds, while the `declared` ones miss a level or fall short of `goal`."""
    smallest = min(len(train) for folds in declared for train, _ in folds.splits)
    min_size = max(min(MIN_TRAINING_FRACTION * len(study.y), smallest / 2), 2)
    reach = max(folds.reach for folds in declared)

    def build_folds(make_splits: Callable[[], list[Split]]) -> MeasuredFolds | None:
        try:
            splits = make_splits()
        except InputError:  # The curve then ends where folds are feasible.
            return None
        if (lag_sources := study.dataset.outcome_sources) is not None:
            splits = purge_lagged_outcomes(splits, lag_sources)
        splits = [(train, test) for train, test in splits if len(train) >= min_size]
        return MeasuredFolds.from_splits(BUFFERED, splits, dependence) if splits else None

    if folds := build_folds(dependence.make_missing_level_splits):
        yield folds
    for remaining_count in reversed(range(MAX_BUFFER_COUNT)):
        if reach >= goal:
            return
        # A buffer starts where the last folds end. It is wider if doubling would miss the goal.
        buffers = sorted({max(reach, goal / 2**remaining_count), reach}, reverse=True)
        candidates = (build_folds(partial(dependence.make_buffered_splits, b)) for b in buffers)
        if not (folds := next(filter(None, candidates), None)) or folds.reach <= reach:
            return
        yield folds
        reach = folds.reach
