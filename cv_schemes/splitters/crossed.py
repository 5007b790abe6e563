"""The product of two splitters, for test rows that are new in both dimensions."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import islice
from typing import Any, Self

import numpy as np
import pandas as pd

from cv_schemes.encoding import rank_pairs
from cv_schemes.errors import InputError
from cv_schemes.splitters.base import InfeasibleSplitError, Splitter
from cv_schemes.splitters.layout import Layout
from cv_schemes.splitters.remedies import Remedy, format_remedies
from cv_schemes.typing import IndexArray, Split

MAX_PAIRINGS = 100_000


@dataclass(eq=False, repr=False)
class CrossedFolds(Splitter):
    """Test the rows that both splitters hold out, and train on those that both train on.

    Use it for new stores in future weeks, or new raters judging new items. Rows that are new in
    only one way are in neither side. Pairings that leave a side empty are skipped.

    Parameters
    ----------
    first, second : splitter
        Any two, `CrossedFolds` included.
    n_splits : int, optional
        Use only this many pairings, distributed over both splitters' folds. By default all are used
        (25 for five folds by five), so that every row that can be tested is.

    Examples
    --------
    >>> from cv_schemes import GroupFolds, TimeFolds
    >>> sales = pd.DataFrame({"store": list("AABB"), "week": [1, 2, 1, 2]})
    >>> cv = CrossedFolds(GroupFolds("store", n_splits=2), TimeFolds("week", n_splits=1))
    >>> for train, test in cv.split(sales):
    ...     print(train, test)
    [2] [1]
    [0] [3]
    """

    name = "crossed"
    has_planar_layout = True

    first: Splitter
    second: Splitter
    _: KW_ONLY
    n_splits: int | None = None

    def __post_init__(self) -> None:
        for part in self.parts:
            if not isinstance(part, Splitter):
                raise InputError(f"Cannot cross {part!r}. Use a splitter, such as GroupFolds('a').")
        if self.n_splits is not None:
            self._check_count("n_splits", 1)

    @property
    def parts(self) -> tuple[Splitter, Splitter]:
        """The two splitters."""
        return self.first, self.second

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(self.first.columns + self.second.columns))

    @property
    def question(self) -> str:
        return f"{self.first.question} and, at once, {self.second.question}"

    @property
    def references(self) -> tuple[str, ...]:
        return self.first.references + self.second.references

    @property
    def part_count(self) -> int:
        return self.first.part_count + self.second.part_count

    @property
    def forecast_horizon(self) -> Any:
        return self.first.forecast_horizon or self.second.forecast_horizon

    def map_parts(self, function: Callable[[Splitter], Splitter]) -> Splitter:
        first, second = (part.map_parts(function) for part in self.parts)
        return self.replace(first=first, second=second)

    def units(self, X: Any) -> IndexArray:
        """Encode the cells of the parts' units. Cells that share either unit are dependent too."""
        return rank_pairs(self.first.units(X), self.second.units(X))

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return the number of splits. Without `X`, pairings with an empty side are included."""
        if self.n_splits is not None:
            return self.n_splits
        if (X := self._attach_groups(X, groups)) is None:
            return math.prod(part.get_n_splits() for part in self.parts)
        return sum(1 for _ in self.split(X))

    def apply_remedy(self, remedy: Remedy) -> Self:
        """Return a copy in which both parts have the settings of `remedy`."""
        first, second = (part.apply_remedy(remedy) for part in self.parts)
        return self.replace(first=first, second=second)

    def format_method(self, description: dict[str, Any]) -> str:
        first, second = description["parts"]
        return (
            "Two schemes were crossed: a split tested the rows that both held out, and trained on "
            f"those that both trained on. {self.first.format_method(first)} "
            f"{self.second.format_method(second)}"
        )

    def build_layout(self, X: pd.DataFrame) -> Layout:
        first, second = (part.build_layout(X) for part in self.parts)
        if first.y is None and second.y is None:
            return Layout(second.x, first.x)
        return second if first.y is None else first

    def list_warnings(self, description: dict[str, Any]) -> list[str]:
        first, second = description["parts"]
        warnings = self.first.list_warnings(first) + self.second.list_warnings(second)
        return warnings + super().list_warnings(description)

    def _list_candidates(self) -> dict[str, Sequence[Any]]:
        first, second = (part._list_candidates() for part in self.parts)
        return {k: max(first.get(k, []), second.get(k, []), key=len) for k in first | second}

    def _add_remedies(self, error: InfeasibleSplitError, X: pd.DataFrame) -> InfeasibleSplitError:
        error = super()._add_remedies(error, X)
        scope = " The settings to change are those of the crossed parts." * bool(error.remedies)
        return InfeasibleSplitError(error.problem + scope, error.remedies)

    def __sklearn_clone__(self) -> CrossedFolds:
        return self.replace(first=self.first.replace(), second=self.second.replace())

    def _iter_splits(self, X: pd.DataFrame) -> Iterator[Split]:
        pairing_count = math.prod(part.get_n_splits(X) for part in self.parts)
        if pairing_count > MAX_PAIRINGS:
            raise InputError(
                f"{self!r} has {pairing_count:,} pairings of folds, and the limit is "
                f"{MAX_PAIRINGS:,}. Give its parts fewer folds. "
                + format_remedies([{"n_splits": 5, "n_repeats": 1}])
            )
        split_count = 0
        first, second = (part._iter_valid_splits(X) for part in self.parts)
        for split in islice(_iter_crossed_splits(len(X), first, second), self.n_splits):
            split_count += 1
            yield split
        if not split_count:
            raise InfeasibleSplitError(
                f"No pairing of the folds of {self.first!r} and {self.second!r} has both "
                "training and test rows. Use one of the two alone."
            )
        if split_count < (self.n_splits or 0):
            raise InfeasibleSplitError(
                f"Cannot make {self.n_splits} folds: {split_count} pairings have both training "
                f"and test rows. Set n_splits={split_count} in CrossedFolds."
            )

    def _make_inner_splits(self, X: pd.DataFrame, max_splits: int | None) -> list[Split]:
        first, second = (
            part._make_inner_splits(X, max_splits) or _list_validation_splits(part, X)
            for part in self.parts
        )
        crossed = _iter_crossed_splits(len(X), first, second)
        splits = list(islice(crossed, max_splits or self._inner_fold_count))
        return splits if len(splits) > 1 else []

    def _make_validation_split(self, X: pd.DataFrame, fraction: float) -> Split | None:
        # Only the overlap of the two held-out parts is tested, so each is made larger.
        part_fraction = min(0.5, 1.5 * fraction)
        first, second = (_list_validation_splits(part, X, part_fraction) for part in self.parts)
        split = next(_iter_crossed_splits(len(X), first, second), None)
        return split or super()._make_validation_split(X, fraction)

    def _hash_settings(self) -> dict[str, str]:
        return {name: getattr(self, name).compute_fingerprint() for name in ("first", "second")}

    def _describe_settings(self, X: pd.DataFrame) -> dict[str, Any]:
        return {"parts": [part.describe(X) for part in self.parts]}


def _list_validation_splits(part: Splitter, X: pd.DataFrame, fraction: float = 0.2) -> list[Split]:
    split = part._make_validation_split(X, fraction)
    return [split] if split else []


def _iter_crossed_splits(
    row_count: int, first: Iterable[Split], second: Iterable[Split]
) -> Iterator[Split]:
    """Yield the feasible pairings by diagonals, so that the first few cover both inputs."""
    encoded = ([_encode_roles(row_count, split) for split in splits] for splits in (first, second))
    shorter, longer = sorted(encoded, key=len)
    for diagonal in range(len(shorter)):
        for index, roles in enumerate(longer):
            shared = roles & shorter[(index + diagonal) % len(shorter)]
            train, test = np.flatnonzero(shared == 1), np.flatnonzero(shared == 2)
            if len(train) and len(test):
                yield train, test


def _encode_roles(row_count: int, split: Split) -> IndexArray:
    """Encode training as 1 and test as 2, so that bitwise `and` intersects two splits."""
    roles = np.zeros(row_count, dtype=np.uint8)
    roles[split[0]], roles[split[1]] = 1, 2
    return roles
