"""The `naive` forecast: a unit's last known outcome, or its last one in the same season."""

from contextlib import suppress
from dataclasses import astuple, dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from cv_schemes.errors import InputError
from cv_schemes.families import get_family
from cv_schemes.splitters import Splitter, TimeFolds
from cv_schemes.typing import FloatArray, IndexArray
from workbench.reading.panel import DAYS_PER_MONTH, Period
from workbench.study.columns import parse_outcome_columns
from workbench.study.lags import find_time_folds
from workbench.study.outcome import compute_outcome

if TYPE_CHECKING:
    from workbench.study.study import Study

NAIVE = "naive"
# A day, a week and a year. 52 whole weeks keep the weekday.
CYCLE_DAYS = (1, 7, 364)
# For numbered periods: quarters, weekdays, months, hours, weeks and the hours of a week.
CYCLE_LENGTHS = (4, 7, 12, 24, 52, 168)
# Far ahead, a random walk's last value and its last seasonal one tie. The last value then stays.
MAX_SEASONAL_LOSS_RATIO = 0.9
MAX_BACKTEST_CELL_COUNT = 50_000


@dataclass(frozen=True)
class History:
    """The mean outcome of each unit at each time. Arrays have one entry per such cell.

    Attributes
    ----------
    unit : array of int
    time, value, weight : array
        Cells are sorted by `time`.
    """

    unit: IndexArray
    time: FloatArray
    value: FloatArray
    weight: FloatArray

    @classmethod
    def from_rows(cls, unit: IndexArray, time: FloatArray, y: FloatArray, w: FloatArray) -> History:
        """Average the outcomes `y` with the weights `w` in each cell of `unit` and `time`."""
        times, rank = np.unique(time, return_inverse=True)
        unit_count = unit.max() + 1
        keys, cell = np.unique(rank * unit_count + unit, return_inverse=True)
        weight = np.bincount(cell, w)
        value = np.bincount(cell, w * y) / weight
        return cls(keys % unit_count, times[keys // unit_count], value, weight)

    def select_cells(self, cells: IndexArray) -> History:
        """Return the cells with the increasing indices `cells`."""
        return History(self.unit[cells], self.time[cells], self.value[cells], self.weight[cells])

    def find_latest(
        self, keys: IndexArray, query_keys: IndexArray, cutoff: FloatArray
    ) -> FloatArray:
        """Return each query's latest value up to `cutoff` among the cells with its key, or NaN."""
        count = len(keys)
        index = np.sort(keys * count + np.arange(count))
        stops = query_keys * count + np.searchsorted(self.time, cutoff, side="right")
        positions = np.searchsorted(index, stops) - 1
        key, cell = np.divmod(index[positions], count)
        return np.where((positions >= 0) & (key == query_keys), self.value[cell], np.nan)


@dataclass(eq=False, repr=False)
class NaiveForecast(BaseEstimator):
    """Repeats a unit's last known outcome, or its last one in the same season.

    The season is chosen by forecasting the training rows from many origins. A value on the
    boundary of the family's range, such as a binary outcome, is replaced by the mean that followed
    it in the training rows. A unit without a known outcome gets the latest mean of all units.

    Parameters
    ----------
    time_folds : TimeFolds
        Names the time column.
    unit_columns : list of str
        Empty for a single series.
    family : str
    leads : (float, float)
        The least and the most time from the last known outcome to a forecast.
    lag : tuple, optional
        If the formula has a lagged outcome, the number of periods after which an outcome is known,
        then the fields of their `Period`.
    observed : (DataFrame, array), optional
        With `lag`, the times and units of all rows, and their outcomes. Otherwise only the
        training outcomes are known.

    Attributes
    ----------
    details_ : dict
        `season`: its length in words, or None for the last value.
    """

    time_folds: TimeFolds
    unit_columns: list[str]
    family: str = "gaussian"
    leads: tuple[float, float] = (0.0, 0.0)
    lag: tuple[Any, ...] | None = None
    observed: tuple[pd.DataFrame, FloatArray] | None = None

    def fit(self, X: pd.DataFrame, y: FloatArray, sample_weight: Any = None) -> Self:
        """Choose the season from the rows `X`, their outcomes `y` and `sample_weight`."""
        w = np.ones(len(y)) if sample_weight is None else np.asarray(sample_weight)
        y, known = np.asarray(y, dtype=float), X if self.observed is None else self.observed[0]
        self.units_ = self._build_unit_index(known).unique()
        self.mean_ = float(np.average(y, weights=w))
        self.history_ = training = self._build_history(X, y, w)
        if self.observed is not None:
            self.history_ = self._build_history(*self.observed, np.ones(len(known)))
        steps = np.diff(training.time)
        is_date = self.time_folds.read_time_axis(X.iloc[:1]).is_datetime
        self.period_ = Period.from_steps(steps[steps > 0], is_date)
        self.origin_ = training.time[0]
        self.cycle_, self.replacements_ = self._select_cycle(_subsample_history(training))
        season = self.period_.format_span(self.cycle_) if self.cycle_ > 1 else None
        self.details_ = {"season": season}
        return self

    def predict(self, X: pd.DataFrame) -> FloatArray:
        """Return the forecast for each row of `X`."""
        history, time = self.history_, self.time_folds.get_times(X)
        unit, cutoff = self._encode_units(X), self._compute_cutoff(time)
        values = self._find_latest_values(history, unit, time, cutoff, self.cycle_)
        if (is_new := np.isnan(values)).any():
            pooled = History.from_rows(
                0 * history.unit, history.time, history.value, history.weight
            )
            queries = 0 * unit[is_new], time[is_new], cutoff[is_new]
            values[is_new] = self._find_latest_values(pooled, *queries, self.cycle_)
        return _replace_values(np.nan_to_num(values, nan=self.mean_), self.replacements_)

    def _build_unit_index(self, X: pd.DataFrame) -> pd.Index:
        if not self.unit_columns:
            return pd.Index(np.zeros(len(X), dtype=np.int8))
        return pd.MultiIndex.from_frame(X[self.unit_columns])

    def _encode_units(self, X: pd.DataFrame) -> IndexArray:
        return self.units_.get_indexer(self._build_unit_index(X)).astype(np.int64)

    def _build_history(self, X: pd.DataFrame, y: FloatArray, w: FloatArray) -> History:
        is_used = w > 0
        columns = self._encode_units(X), self.time_folds.get_times(X), y, w
        return History.from_rows(*(column[is_used] for column in columns))

    def _compute_cutoff(self, time: FloatArray) -> FloatArray:
        """Return the latest time whose outcome a forecast for `time` may read."""
        if self.lag is None:
            return time
        count, period = self.lag[0], Period(*self.lag[1:])
        if period.skips_weekends:
            days = np.busday_offset(time.astype("datetime64[D]"), -count, roll="backward")
            return days.astype(float) + time % 1 + 0.25
        # Half a period of tolerance, because months differ in length.
        return time - (count - 0.5) * period.length

    def _find_latest_values(
        self, history: History, unit: IndexArray, time: FloatArray, cutoff: FloatArray, cycle: int
    ) -> FloatArray:
        """Return the unit's latest value in the season of `time`, else in any season, else NaN."""

        def encode_keys(units: IndexArray, times: FloatArray) -> IndexArray:
            periods = np.rint((times - self.origin_) / self.period_.length).astype(np.int64)
            return units * cycle + periods % cycle

        keys = encode_keys(history.unit, history.time)
        values = history.find_latest(keys, encode_keys(unit, time), cutoff)
        if cycle > 1 and (is_missing := np.isnan(values)).any():
            values[is_missing] = history.find_latest(
                history.unit, unit[is_missing], cutoff[is_missing]
            )
        return values

    def _list_cycles(self, history: History) -> list[int]:
        """List the lengths of season, in periods, that are shorter than `history`."""
        length, cycles = self.period_.length, list(CYCLE_LENGTHS)
        if self.period_.is_date:
            days = CYCLE_DAYS if length < 0.9 * DAYS_PER_MONTH else [12 * DAYS_PER_MONTH]
            cycles = [round(count / length) for count in days]
        # Irregular times have no seasons, and their common period is tiny.
        limit = min(np.ptp(history.time) / length, len(np.unique(history.time)))
        return [cycle for cycle in cycles if 1 < cycle < limit]

    def _select_cycle(self, history: History) -> tuple[int, dict[float, float]]:
        """Return the best season's length, or 1, and the replacements of boundary values."""
        family, cutoff = get_family(self.family), self._compute_cutoff(history.time)
        if self.lag is None:
            half_step = self.period_.length / 2
            low, high = np.minimum(self.leads, np.ptp(history.time) / 2)
            leads = np.random.default_rng(0).uniform(low - half_step, high + half_step, len(cutoff))
            cutoff = history.time - np.maximum(leads, half_step)
        candidates = []
        for cycle in [1, *self._list_cycles(history)]:
            values = self._find_latest_values(history, history.unit, history.time, cutoff, cycle)
            is_known = ~np.isnan(values)
            values, y, w = values[is_known], history.value[is_known], history.weight[is_known]
            replacements = {}
            for bound in filter(np.isfinite, family.mean_bounds):
                # One average cell of the overall mean keeps the result off the boundary.
                shares = np.where(values == bound, w / history.weight.mean(), 0)
                replacements[bound] = float((shares @ y + self.mean_) / (shares.sum() + 1))
            loss = w @ family.deviance(y, _replace_values(values, replacements))
            penalized = loss if cycle == 1 else loss / MAX_SEASONAL_LOSS_RATIO
            candidates.append((penalized, cycle, replacements))
        return min(candidates)[1:]


def _replace_values(values: FloatArray, replacements: dict[float, float]) -> FloatArray:
    for old, new in replacements.items():
        values = np.where(values == old, new, values)
    return values


def _subsample_history(history: History) -> History:
    """Return at most `MAX_BACKTEST_CELL_COUNT` cells: of some of the units, and the latest."""
    units = pd.unique(history.unit)
    stride = -(-len(history.unit) // MAX_BACKTEST_CELL_COUNT)
    cells = np.flatnonzero(np.isin(history.unit, units[::stride]))
    return history.select_cells(cells[-MAX_BACKTEST_CELL_COUNT:])


def has_naive_forecast(study: Study, scheme: str | None = None) -> bool:
    """Return whether `scheme`, by default the primary one, has time folds and numeric means."""
    cv = study.schemes[scheme or study.scheme_name]
    return find_time_folds([cv]) is not None and not get_family(study.family).is_multiclass


def build_naive_forecast(study: Study, cv: Splitter) -> NaiveForecast | None:
    """Build the naive forecast of a study.

    Parameters
    ----------
    study : Study
    cv : Splitter
        The scheme whose test windows set how far ahead the forecast is.

    Returns
    -------
    NaiveForecast or None
        None without a declared time.
    """
    if get_family(study.family).is_multiclass:
        raise InputError(
            f"The model {NAIVE!r} does not support the {study.family} family. Leave it out, or "
            "add the lagged outcome to the formula."
        )
    if (time_folds := find_time_folds([cv, *study.dependence])) is None:
        return None
    units = _list_unit_columns(study, time_folds)
    model = NaiveForecast(TimeFolds(time_folds.time), units, study.family)
    if lagged := study.dataset.lagged_outcome:
        model.lag = min(periods for _, periods in lagged.lags), *astuple(lagged.panel.period)
        model.unit_columns = study.dataset.lags.unit_columns
        model.observed = _list_observed_outcomes(study, time_folds.time)
        return model
    times, leads = time_folds.get_times(study.X), []
    scheme = next((name for name, item in study.schemes.items() if item is cv), None)
    for train, test in study.get_splits(scheme):
        first, trained = times[test].min(), times[train]
        if (is_earlier := trained < first).any():
            leads.append(np.array([first, times[test].max()]) - trained[is_earlier].max())
    low, high = np.median(leads or [(0, 0)], axis=0)
    return model.set_params(leads=(float(low), float(high)))


def _list_unit_columns(study: Study, time_folds: TimeFolds) -> list[str]:
    """Return the first declared group; else the other dependence, or an absorbed factor."""
    declared = [splitter.columns for splitter in study.dependence]
    candidates = [study.dataset.lags.unit_columns, *declared, *map(list, study.formula.absorbed)]
    return next((names for names in candidates if names and time_folds.time not in names), [])


def _list_observed_outcomes(study: Study, time: str) -> tuple[pd.DataFrame, FloatArray]:
    """Return the outcomes of the used rows, and of the dropped rows that their lags read."""
    data, lagged = study.dataset, study.dataset.lagged_outcome
    assert lagged is not None
    readers = np.append(data.rows, data.holdout.rows) if data.holdout else data.rows
    sources = lagged.find_source_rows(readers)
    inputs = pd.DataFrame(parse_outcome_columns(data.lags.table.copy(deep=False), data.formula))
    inputs = inputs.reset_index(drop=True).iloc[np.union1d(data.rows, sources[sources >= 0])]
    y = pd.Series(data.y, data.rows)
    # A dropped row may hold a value that is no valid outcome, such as 0 under a logarithm.
    with suppress(InputError):
        extended = compute_outcome(data.formula, inputs.dropna(), study.config)[0]
        y = extended if np.array_equal(extended[data.rows], data.y) else y
    frame = lagged.panel.units.assign(**{time: lagged.panel.times})
    return frame.iloc[y.index].reset_index(drop=True), y.to_numpy()
