"""The base class of metrics, and the records that a metric reads and returns."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from cv_schemes.families import Family
from cv_schemes.scoring.held_out import HeldOut
from cv_schemes.typing import FloatArray


@dataclass(frozen=True)
class PooledMetric:
    """A metric's value. To first order, its sampling error is the sum of `influence` over rows.

    `leverage` is each row's fraction of a within metric's denominator. A few units can hold most of
    it, as those with the largest counts do, however equal their row counts are.
    """

    value: float
    influence: FloatArray
    undefined_reason: str = ""
    leverage: FloatArray | None = None


@dataclass(frozen=True)
class ScoredRows:
    """Predictions with their outcomes. An entry is one prediction; a row may have several.

    Attributes
    ----------
    held : HeldOut
        The entries of the rows with positive weight.
    family : Family
    y, weights : array, one per row
        The weights sum to 1.
    """

    held: HeldOut
    family: Family
    y: FloatArray
    weights: FloatArray

    @cached_property
    def observed(self) -> FloatArray:
        """Each entry's outcome."""
        return self.y[self.held.row]

    @cached_property
    def entry_weights(self) -> FloatArray:
        """Each entry's part of its row's weight."""
        return (self.weights / self._test_counts)[self.held.row]

    @cached_property
    def _test_counts(self) -> FloatArray:
        return np.maximum(np.bincount(self.held.row, minlength=len(self.y)), 1)

    def sum_by_row(self, values: FloatArray) -> FloatArray:
        """Return each row's sum of the entries' `values`."""
        return np.bincount(self.held.row, values, minlength=len(self.y))

    def average_by_row(self, values: FloatArray) -> FloatArray:
        """Return each row's mean of the entries' `values`; 0 for a row without entries."""
        return self.sum_by_row(values) / self._test_counts

    def pool_mean(self, values: FloatArray) -> PooledMetric:
        """Return the weighted mean over rows of the entries' `values`."""
        row_values = self.average_by_row(values)
        mean = float(self.weights @ row_values)
        return PooledMetric(mean, self.weights * (row_values - mean))

    def make_undefined(self, reason: str) -> PooledMetric:
        """Return NaN, with `reason` as a sentence for the report."""
        return PooledMetric(np.nan, np.zeros(len(self.y)), reason)


@dataclass(frozen=True)
class Metric(ABC):
    """A score of predictions. Other code calls its methods, and never compares its name.

    Attributes
    ----------
    name, label : str
        The value of `--metric`, which result files store, and the words for the report.
    ideal : float
        The best value: infinite if higher, or lower, is always better.
    is_within : bool
        Whether the metric conditions on the new levels of absorbed effects.
    pairs_within_folds : bool
        Whether it compares only rows that share a fold.
    is_linear : bool
        Whether it is linear in the errors, so that copied noise does not raise its variance.
    has_fitted_null : bool
        Whether it compares with a constant that is fitted to the tested rows.
    """

    name: str
    label: str

    ideal: ClassVar[float] = -np.inf
    is_within: ClassVar[bool] = False
    pairs_within_folds: ClassVar[bool] = False
    is_linear: ClassVar[bool] = False
    has_fitted_null: ClassVar[bool] = False

    @abstractmethod
    def pool(self, rows: ScoredRows) -> PooledMetric:
        """Return the metric of `rows`, whose predictions are finite."""

    @property
    def has_target(self) -> bool:
        """Whether the best value is finite, so that neither higher nor lower is better."""
        return bool(np.isfinite(self.ideal))

    def compute_merit(self, value: FloatArray | float) -> FloatArray:
        """Return a transform of the score `value` in which higher is better."""
        return -np.abs(value - self.ideal) if self.has_target else np.sign(self.ideal) * value

    def find_obstacle(self, family: Family, y: FloatArray) -> str:
        """Return why the metric does not apply to the outcomes `y`; empty if it does."""
        return "" if self.name in family.metrics else f"it is not a {family.name} metric"

    def compute_unit(self, family: Family, y: FloatArray) -> float:
        """Return the size of a typical value for the outcomes `y`, which sets its decimals."""
        return 1.0

    def compute_limits(self, value: float, margin: float) -> tuple[float, float]:
        """Return the limits of the score `value`, from the half-width of a symmetric interval."""
        return value - margin, value + margin

    def compute_difference_limits(self, a: float, b: float, margin: float) -> tuple[float, float]:
        """Return the limits of the scores' difference `a - b`."""
        return a - b - margin, a - b + margin

    def compute_slope(self, value: float, squared_error: float) -> float:
        """Approximate the derivative of the score `value` in the mean `squared_error`."""
        return 0.0
