"""Folds in time, measured on the calendar and never in rows."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import pandas as pd

from cv_schemes.encoding import as_names
from cv_schemes.errors import InputError, require_names
from cv_schemes.setting_names import format_setting
from cv_schemes.splitters.base import TIME_ARGUMENT, InfeasibleSplitError, Splitter
from cv_schemes.splitters.layout import Axis, Layout
from cv_schemes.splitters.time_axis import (
    MICROSECONDS_PER_DAY,
    Length,
    ParsedDates,
    TimeAxis,
    parse_length,
)
from cv_schemes.typing import FloatArray, IndexArray, Split

TRAINING_ROWS = {
    "forward": "all earlier rows",
    "rolling": "a rolling window of earlier rows",
    "blocked": "the rows before and after it",
}


@dataclass(eq=False, repr=False)
class TimeFolds(Splitter):
    """Test on time intervals. Rows with the same time always stay together.

    Lengths are numbers in the column's units or, for dates, text such as "6h", "14D" or "3M".
    Time in which nothing was observed counts as elapsed.

    Parameters
    ----------
    time : str
        A column of numbers, dates, dates written as text or like 20200131, or period labels such
        as "Q4 2010" and "wave 3". Labels whose order is uncertain are refused. By default the
        `groups` argument of `split`.
    mode : {"forward", "rolling", "blocked"}
        Train on all the past, on the latest `window` of it, or on both sides of the test
        interval (the hv-blocks of Racine 2000).
    gap : length
        Rows this close to the test rows, or closer, are not trained on.
    n_splits : int
        The number of test intervals.
    horizon : length, optional
        The length of each test interval, counted back from the last time. By default the
        whole span is cut into `n_splits + 1` intervals, and the first is never tested.
    window : length, optional
        How far a rolling training set reaches back. By default, as far as the first one can.
    label_end : str, optional
        A column with the time at which each row's outcome is known. Rows whose interval
        overlaps the test rows' are not trained on (the purging of Lopez de Prado 2018).

    Examples
    --------
    >>> weeks = pd.DataFrame({"week": [1, 2, 3, 4, 5, 6]})
    >>> for train, test in TimeFolds("week", gap=1, n_splits=2).split(weeks):
    ...     print(train, test)
    [0] [2 3]
    [0 1 2] [4 5]
    """

    name = "time"

    time: str = TIME_ARGUMENT
    mode: str = "forward"
    gap: Length = 0
    _: KW_ONLY
    n_splits: int = 5
    horizon: Length | None = None
    window: Length | None = None
    label_end: str | None = None

    def __post_init__(self) -> None:
        if pd.api.types.is_list_like(self.time):
            raise InputError(f"time is {self.time!r}. Join the parts into one column of dates.")
        require_names([self.mode], TRAINING_ROWS, "mode")
        self._check_count("n_splits", 2 if self.mode == "blocked" else 1)
        self._check_column_names("label_end")
        parse_length("gap", self.gap)
        for name, value in (("horizon", self.horizon), ("window", self.window)):
            if value is not None and not parse_length(name, value):
                raise InputError(f"{format_setting(name)} is {value!r}. Use a length above 0.")
        if self.window is not None and self.mode != "rolling":
            raise InputError(
                f"{format_setting('window', self.window)} needs "
                f"{format_setting('mode', 'rolling')}, not {self.mode!r}."
            )
        if self.horizon is not None and self.mode == "blocked":
            raise InputError(
                f"Blocked folds test every period. Remove {format_setting('horizon')}."
            )
        self._parse_cache: ParsedDates = getattr(self, "_parse_cache", {})

    @property
    def columns(self) -> list[str]:
        return [self.time, *as_names(self.label_end)]

    @property
    def question(self) -> str:
        return "for periods not in the data" if self.mode == "blocked" else "for future periods"

    @property
    def forecast_horizon(self) -> Length | None:
        return self.horizon

    def make_cross_fitting_splitter(self) -> Splitter:
        """Return blocked folds, because forward folds never test the first periods."""
        return self.replace(mode="blocked", horizon=None, window=None)

    def get_times(self, X: Any) -> FloatArray:
        """Return each row's time.

        Parameters
        ----------
        X : DataFrame
            The table with the splitter's columns.

        Returns
        -------
        ndarray of float
            Days since 1970 for dates, else in the column's units.
        """
        axis = self.read_time_axis(X)
        return axis.start / MICROSECONDS_PER_DAY if axis.is_datetime else axis.start

    def read_time_axis(self, X: Any) -> TimeAxis:
        """Read the time columns.

        Parameters
        ----------
        X : DataFrame
            The table with the splitter's columns.

        Returns
        -------
        TimeAxis
        """
        return TimeAxis.read(self._validate_frame(X), self.time, self.label_end, self._parse_cache)

    def units(self, X: Any) -> IndexArray:
        """Encode blocks of consecutive periods: the square root of their count, from 10 to 50."""
        axis = self.read_time_axis(X)
        count = len(axis.periods)
        blocks = min(count, int(np.clip(np.sqrt(count), 10, 50)))
        return np.searchsorted(axis.periods, axis.start) * blocks // count

    def format_method(self, description: dict[str, Any]) -> str:
        intervals = description["test_periods"]
        ends = intervals[0][0], intervals[-1][1]
        first, last = (f"{time:.10g}" if isinstance(time, float) else time for time in ends)
        names = [name for name in ("horizon", "window", "gap") if description[name]]
        options = [f"a {name} of {description[name]}" for name in names]
        if self.label_end:
            options.append(f"purging by {self.label_end!r}")
        return (
            f"{self.time!r} from {first} to {last} was cut into {len(intervals)} test "
            f"stretch{'es' * (len(intervals) > 1)}, each predicted from {TRAINING_ROWS[self.mode]}"
            f"{', with ' + ' and '.join(options) if options else ''}."
        )

    def build_layout(self, X: pd.DataFrame) -> Layout:
        is_datetime = self.read_time_axis(X).is_datetime
        return Layout(Axis(str(self.time), self.get_times(X), is_datetime=is_datetime))

    def _iter_splits(self, X: pd.DataFrame) -> Iterator[Split]:
        axis = self.read_time_axis(X)
        intervals = self._list_test_intervals(axis)
        for first, last in intervals:
            yield self._split_interval(axis, first, last, intervals[0][0])

    def _split_interval(
        self, axis: TimeAxis, first: float, last: float, first_tested: float
    ) -> Split:
        test = (axis.start >= first) & (axis.start <= last)
        cutoff = axis.shift_time(first, "gap", self.gap, -1)
        train = axis.end < cutoff
        if self.mode == "blocked":
            train |= axis.start > axis.shift_time(axis.end[test].max(), "gap", self.gap, 1)
        elif self.mode == "rolling" and train.any():
            is_recent = axis.start >= self._find_window_start(axis, cutoff, first_tested)
            if not (train & is_recent).any():  # the window has no rows: end it at the latest one
                latest = axis.start[train].max()
                window_start = self._find_window_start(axis, latest, first_tested)
                is_recent = axis.start > min(window_start, np.nextafter(latest, -np.inf))
            train &= is_recent
        return np.flatnonzero(train), np.flatnonzero(test)

    def _find_window_start(self, axis: TimeAxis, cutoff: float, first_tested: float) -> float:
        if self.window is not None:
            return axis.shift_time(cutoff, "window", self.window, -1)
        length = axis.shift_time(first_tested, "gap", self.gap, -1) - axis.periods[0]
        # Half a step of tolerance, because months and years differ in length.
        return cutoff - length - np.diff(axis.periods).min() / 2

    def _list_test_intervals(self, axis: TimeAxis) -> list[tuple[float, float]]:
        """List the first and last time of each test set."""
        periods = axis.periods
        if self.mode == "blocked":
            self._resolve_n_splits(len(periods), repr(self.time), "period")
            starts = _cut_periods(periods, self.n_splits, equal_tail=False)
        else:
            starts = self._find_forward_starts(axis)
        stops = np.append(starts[1:], len(periods)) - 1
        return list(zip(periods[starts], periods[stops], strict=True))

    def _find_forward_starts(self, axis: TimeAxis) -> IndexArray:
        periods = axis.periods
        first_end = axis.shift_time(axis.end.min(), "gap", self.gap, 1)
        earliest = int(np.searchsorted(periods, first_end, side="right"))
        if self.horizon is not None:
            return self._find_horizon_starts(axis, self.horizon, earliest)
        self._check_split_count(len(periods) - earliest, axis)
        starts = _cut_periods(periods, self.n_splits + 1, equal_tail=True)[1:]
        offset = earliest - 1
        if offset > 0.75 * starts[0]:  # the gap would remove most of the first training set
            starts = offset + _cut_periods(periods[offset:], self.n_splits + 1, equal_tail=True)[1:]
        return starts

    def _find_horizon_starts(self, axis: TimeAxis, horizon: Length, earliest: int) -> IndexArray:
        """Find the starts of intervals of length `horizon`, from the end, skipping empty ones."""
        periods = axis.periods
        starts: list[int] = []
        stop, anchor, steps = len(periods), periods[-1], 0
        while len(starts) < self.n_splits:
            steps += 1
            edge = axis.shift_time(anchor, "horizon", horizon, -steps)
            start = int(np.searchsorted(periods, edge, side="right"))
            if start < earliest:
                break
            if start < stop or steps == 1:
                stop = min(start, stop - 1)
                starts.append(stop)
            else:
                anchor, steps = periods[stop - 1], 0
        self._check_split_count(len(starts), axis)
        return np.array(starts[::-1])

    def _check_split_count(self, feasible_count: int, axis: TimeAxis) -> None:
        if feasible_count >= self.n_splits:
            return
        periods = axis.periods
        limits = [name for name in ("gap", "horizon", "label_end") if getattr(self, name)]
        settings = " and ".join(format_setting(name, getattr(self, name)) for name in limits)
        raise InfeasibleSplitError(
            f"Cannot make {self.n_splits} folds: {self.time!r} has {len(periods):,} "
            f"period{'s' * (len(periods) > 1)}, from {axis.format_time(periods[0])} to "
            f"{axis.format_time(periods[-1])}, and each test set needs earlier rows to train on"
            f"{' with ' + settings if settings else ''}."
        )

    def _make_validation_split(self, X: pd.DataFrame, fraction: float) -> Split | None:
        axis = self.read_time_axis(X)
        periods = axis.periods
        first = periods[-max(1, round(fraction * len(periods)))]
        forward = self.replace(mode="forward", window=None)
        for start in (first, periods[-1]):
            train, test = forward._split_interval(axis, start, periods[-1], start)
            if len(train):
                return train, test
        return None

    def _describe_settings(self, X: pd.DataFrame) -> dict[str, Any]:
        axis = self.read_time_axis(X)
        lengths = {name: getattr(self, name) for name in ("gap", "horizon", "window")}
        intervals = self._list_test_intervals(axis)
        return {
            "mode": self.mode,
            **{k: v if isinstance(v, int | float | None) else str(v) for k, v in lengths.items()},
            "label_end": self.label_end,
            "periods": len(axis.periods),
            "test_periods": [list(map(axis.format_time, ends)) for ends in intervals],
        }


def _cut_periods(periods: FloatArray, count: int, *, equal_tail: bool) -> IndexArray:
    """Return the indices in `periods` at which `count` intervals of equal length start.

    With `equal_tail`, the first interval takes the remainder. If missing periods would leave an
    interval nearly empty, each gets an equal number of observed periods instead.
    """

    def compute_edges(length: float) -> FloatArray:
        if equal_tail:
            return np.append(0, length - length // count * np.arange(count - 1, 0, -1))
        return np.arange(count) * length // count

    by_count = compute_edges(len(periods)).astype(np.intp)
    steps = np.diff(periods)
    if steps.max() < 1.2 * steps.min():  # regular, as months and years are
        return by_count
    elapsed = np.rint((periods - periods[0]) / steps.min())
    starts = np.searchsorted(elapsed, compute_edges(elapsed[-1] + 1))
    period_counts = np.diff(starts, append=len(periods))
    return starts if 4 * count * period_counts.min() >= len(periods) else by_count
