"""Dependence among rows that are close in time."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from cv_schemes.dependence.bandwidths import select_time_bandwidth
from cv_schemes.dependence.base import Dependence, DependenceStatistic, UnscoredUse, clip_fraction
from cv_schemes.dependence.covariances import TimeCovariance
from cv_schemes.dependence.distances import NumericScale
from cv_schemes.dependence.kernels import CovarianceKernel, build_bartlett_kernel
from cv_schemes.dependence.units import TIME_UNIT_NAME, UnitSource
from cv_schemes.diagnostics.correlation import compute_intraclass_correlation
from cv_schemes.diagnostics.detrending import Curve, build_predictor_curves, build_time_curves
from cv_schemes.diagnostics.temporal import (
    MAX_LAG,
    compute_autocorrelation,
    compute_panel_autocorrelation,
    encode_periods,
    summarize_autocorrelation,
)
from cv_schemes.typing import FloatArray, IndexArray, Split

NEWEY_WEST = (
    "Newey, W. K. and West, K. D. (1987). A simple, positive semi-definite, heteroskedasticity and "
    "autocorrelation consistent covariance matrix. Econometrica 55(3)."
)
DRISCOLL_KRAAY = (
    "Driscoll, J. C. and Kraay, A. C. (1998). Consistent covariance matrix estimation with "
    "spatially dependent panel data. Review of Economics and Statistics 80(4)."
)

DAYS_PER_YEAR = 365.25
DAYS_PER_UNIT = {
    "year": DAYS_PER_YEAR,
    "quarter": DAYS_PER_YEAR / 4,
    "month": DAYS_PER_YEAR / 12,
    "week": 7,
    "day": 1,
    "hour": 1 / 24,
    "minute": 1 / 1440,
    "second": 1 / 86_400,
}
# February is 8% shorter than the mean month.
MIN_UNIT_FRACTION = 0.9


class TimeDependence(Dependence):
    """Correlation decays with the time between rows, which may share a period."""

    flag = "--time"
    splitter_class_name = "TimeFolds"
    column_type = "time"

    @cached_property
    def _times(self) -> FloatArray:
        return self.splitter.get_times(self.X)

    @cached_property
    def _period_codes(self) -> IndexArray:
        return encode_periods(self._times)[0]

    @property
    def unit_source(self) -> UnitSource:
        return UnitSource(TIME_UNIT_NAME, self._times[:, None], is_continuous=True)

    @cached_property
    def _is_datetime(self) -> bool:
        return self.splitter.read_time_axis(self.X).is_datetime

    @cached_property
    def _distance_unit(self) -> tuple[str, float]:
        """The name and length of the median step, or of the largest calendar unit within it."""
        steps = np.diff(np.unique(self._times))
        step = float(np.quantile(steps, 0.5, method="lower")) if len(steps) else 1.0
        units = DAYS_PER_UNIT.items() if self._is_datetime else ()
        fitting = ((name, days) for name, days in units if step >= MIN_UNIT_FRACTION * days)
        return next(fitting, ("period", step))

    @property
    def _is_forecast(self) -> bool:
        return self.splitter.mode != "blocked"

    @property
    def distance_scale(self) -> NumericScale:
        unit, length = self._distance_unit
        title, direction, zero_label = (
            ("Time past the end of the training data", "after training", "within the training span")
            if self._is_forecast
            else ("Time to the nearest training row", "away", "in a known period")
        )
        if unit == "period" and length != 1 and not self._is_datetime:
            title += f" (a period is {length:.4g} in {self.columns[0]!r})"
        names = f"{unit} {direction}", f"{unit}s {direction}"
        return NumericScale(title, *names, zero_label, is_count=True)

    def measure_distances(self, train: IndexArray, test: IndexArray) -> FloatArray:
        """Return the periods past the last training row; for blocked folds, to the nearest one.

        Interpolation is easier than a forecast, so with forward folds it has the distance 0.
        """
        known, times = self._times[train], self._times[test]
        if self._is_forecast:
            elapsed = np.maximum(times - known.max(), 0)
        else:
            padded = np.r_[-np.inf, np.sort(known), np.inf]
            after = np.searchsorted(padded, times)
            elapsed = np.minimum(padded[after] - times, times - padded[after - 1])
        return np.maximum(np.rint(elapsed / self._distance_unit[1]), elapsed > 0)

    def make_buffered_splits(self, buffer: float) -> list[Split]:
        length = buffer * self._distance_unit[1]
        gap = pd.Timedelta(days=length) if self._is_datetime else float(length)
        return list(self.splitter.replace(gap=gap).split(self.X))

    def list_unscored_uses(self) -> list[UnscoredUse]:
        if self._is_forecast:
            return [UnscoredUse("gaps in the record", "mode", "blocked")]
        return [UnscoredUse("a forecast", "mode", "forward")]

    def build_kernel(self, residuals: FloatArray) -> CovarianceKernel:
        cutoff, decay = select_time_bandwidth(self._times, residuals)
        periods = np.unique(self._times)
        max_lag = int((periods - periods[0] < cutoff).sum()) - 1
        has_ties = len(periods) < len(self._times)
        method = "Driscoll-Kraay" if has_ties else "Newey-West"
        reference = DRISCOLL_KRAAY if has_ties else NEWEY_WEST
        window = f"up to lag {max_lag:,} of {len(periods):,} periods"
        description = f"{method} in {self._format_columns()} ({window})"
        return build_bartlett_kernel(self._times[:, None], cutoff, decay, description, reference)

    def fit_covariance(self, residuals: FloatArray) -> TimeCovariance:
        """Match the autocorrelations up to the first that is not positive, in units of steps."""
        codes, steps = encode_periods(self._times)
        table = compute_autocorrelation(residuals, self._times).dropna()
        table = table[~(table["correlation"] <= 0).cummax().shift(fill_value=False)]
        lags, observed = table["lag"].to_numpy(), table["correlation"].to_numpy()
        same_period = compute_intraclass_correlation(residuals, codes).estimate
        if not np.isnan(same_period):
            lags, observed = np.r_[0, lags], np.r_[same_period, observed]
        # Short lags matter most for the optimism, and are estimated best.
        weights = 1 / np.maximum(lags, 1) ** 2
        fits = []
        for phi in 1 - np.geomspace(0.001, 0.999, 200):
            decay = phi**lags
            fraction = clip_fraction(weights * decay @ observed / max(weights @ decay**2, 1e-12))
            fits.append((weights @ (observed - fraction * decay) ** 2, phi, fraction))
        _, phi, fraction = min(fits)
        return TimeCovariance(steps[codes], float(phi), residuals.var(), fraction)

    def compute_correlograms(self, residuals: FloatArray) -> dict[str, Any]:
        table = compute_autocorrelation(residuals, self._times)
        return {"autocorrelation": table.drop(columns="design_effect")}

    def _measure_correlations(
        self, residuals: FloatArray, fast: bool
    ) -> Iterator[DependenceStatistic]:
        same_period = self._measure_within("period", residuals, self._period_codes)
        table = compute_autocorrelation(residuals, self._times, 1 if fast else MAX_LAG)
        lagged = summarize_autocorrelation(table)
        design_effect = lagged.design_effect + same_period.correlation.design_effect - 1
        lagged = replace(lagged, design_effect=design_effect)
        yield DependenceStatistic("autocorrelation", "successive periods", lagged)
        yield same_period
        if self.panel is not None:
            within = compute_panel_autocorrelation(residuals, self._times, self.panel.unit_codes)
            yield DependenceStatistic("autocorrelation", "successive rows of one group", within)

    def _build_trend_curves(self, predictors: Sequence[FloatArray]) -> list[Curve]:
        curves = build_predictor_curves(predictors, self._period_codes)
        return build_time_curves(self._times) + curves
