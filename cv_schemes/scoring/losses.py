"""Metrics that are made from a loss per row."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cv_schemes.errors import InputError
from cv_schemes.families import Family
from cv_schemes.scoring.base import Metric, PooledMetric, ScoredRows
from cv_schemes.scoring.held_out import HeldOut
from cv_schemes.typing import FloatArray

type LossFunction = Callable[[FloatArray, FloatArray], FloatArray]

MAX_SKEW = 0.4
# The effects fit exactly if they leave less than this fraction of the null deviance.
MIN_WITHIN_FRACTION = 1e-10


class LossMetric(Metric):
    """A function of the mean loss, by default the deviance, with limits on the log scale."""

    def compute_losses(self, rows: ScoredRows) -> FloatArray:
        """Return the loss of each entry of `rows`."""
        return rows.family.deviance(rows.observed, rows.held.predicted)

    def pool(self, rows: ScoredRows) -> PooledMetric:
        return rows.pool_mean(self.compute_losses(rows))

    def compute_limits(self, value: float, margin: float) -> tuple[float, float]:
        low, high, relative = _compute_log_limits(value, margin)
        # A sample that lacks the rare large losses understates their variance too, by more than a
        # log scale allows for. In a ratio such as R², much of that cancels.
        return low, max(high, float(value + margin * (1 + min(2 * relative, MAX_SKEW))))

    def compute_difference_limits(self, a: float, b: float, margin: float) -> tuple[float, float]:
        """Return the limits of `a - b`, with the skew of the worse score."""
        if a == b:
            return super().compute_difference_limits(a, b, margin)
        if self.compute_merit(a) < self.compute_merit(b):
            low, high = self.compute_limits(a, margin)
            return low - b, high - b
        low, high = self.compute_limits(b, margin)
        return a - high, a - low

    def compute_slope(self, value: float, squared_error: float) -> float:
        return value / squared_error


class LogLoss(LossMetric):
    """Half the deviance of a class outcome."""

    def compute_losses(self, rows: ScoredRows) -> FloatArray:
        return super().compute_losses(rows) / 2


class SquaredError(LossMetric):
    """The mean squared error; of class probabilities, summed over the classes."""

    def compute_losses(self, rows: ScoredRows) -> FloatArray:
        predicted = rows.held.predicted
        squares = (_encode_outcome(rows.observed, predicted) - predicted) ** 2
        return squares if predicted.ndim == 1 else squares.sum(axis=1)


class RankedProbabilityScore(LossMetric):
    """The mean squared error of the cumulative probabilities of ordered classes."""

    def compute_losses(self, rows: ScoredRows) -> FloatArray:
        predicted = rows.held.predicted
        errors = np.cumsum(_encode_outcome(rows.observed, predicted) - predicted, axis=1)
        return (errors[:, :-1] ** 2).mean(axis=1)


class OutcomeScaleLoss(LossMetric):
    """A loss in the units of a numeric outcome."""

    def find_obstacle(self, family: Family, y: FloatArray) -> str:
        return "it needs a numeric outcome" if family.is_categorical or family.is_multiclass else ""

    def compute_unit(self, family: Family, y: FloatArray) -> float:
        return float(y.std())

    def compute_slope(self, value: float, squared_error: float) -> float:
        return value / squared_error / 2


class RootSquaredError(OutcomeScaleLoss):
    """The root of the mean squared error."""

    def compute_losses(self, rows: ScoredRows) -> FloatArray:
        return (rows.observed - rows.held.predicted) ** 2

    def pool(self, rows: ScoredRows) -> PooledMetric:
        squared = super().pool(rows)
        root = squared.value**0.5
        return PooledMetric(root, squared.influence / (2 * root or 1))


class AbsoluteError(OutcomeScaleLoss):
    """The mean absolute error."""

    def compute_losses(self, rows: ScoredRows) -> FloatArray:
        return np.abs(rows.observed - rows.held.predicted)

    def compute_limits(self, value: float, margin: float) -> tuple[float, float]:
        return _compute_log_limits(value, margin)[:2]


class RelativeError(OutcomeScaleLoss):
    """The mean absolute error relative to the outcome, as a fraction."""

    def find_obstacle(self, family: Family, y: FloatArray) -> str:
        zero_count = int((y == 0).sum())
        obstacle = f"it divides by the outcome, which is 0 in {zero_count:,} of {len(y):,} rows"
        return super().find_obstacle(family, y) or obstacle * bool(zero_count)

    def compute_unit(self, family: Family, y: FloatArray) -> float:
        return 1.0

    def compute_losses(self, rows: ScoredRows) -> FloatArray:
        return np.abs((rows.observed - rows.held.predicted) / rows.observed)


@dataclass(frozen=True)
class CustomLoss(LossMetric):
    """The mean of a user's `function(observed, predicted)`, which returns one loss per row."""

    function: LossFunction | None = None

    def compute_losses(self, rows: ScoredRows) -> FloatArray:
        assert self.function is not None
        # Copies, so that a function that works in place changes no prediction.
        losses = np.asarray(self.function(rows.observed.copy(), rows.held.predicted.copy()), float)
        if losses.shape != rows.observed.shape:
            raise InputError(
                f"The metric function returned shape {losses.shape} for {len(rows.observed):,} "
                "rows. It must return one loss per row, and not their mean: for example, "
                "lambda observed, predicted: abs(observed - predicted)."
            )
        return losses

    def pool(self, rows: ScoredRows) -> PooledMetric:
        losses = self.compute_losses(rows)
        if count := np.count_nonzero(~np.isfinite(losses)):
            return rows.make_undefined(f"The metric function is not finite for {count:,} rows.")
        return rows.pool_mean(losses)

    def compute_limits(self, value: float, margin: float) -> tuple[float, float]:
        # The loss may be negative, so the lower limit cannot use a log scale.
        relative = margin / value if value > 0 else np.inf
        return value - margin, float(value + margin * (1 + min(2 * relative, MAX_SKEW)))

    def compute_unit(self, family: Family, y: FloatArray) -> float:
        if family.is_multiclass:
            return 1.0
        rows = np.arange(len(y))
        constant = HeldOut(rows, 0 * rows, np.full(len(y), y.mean()))
        return float(np.abs(self.compute_losses(ScoredRows(constant, family, y, 0 * y))).mean())

    def compute_slope(self, value: float, squared_error: float) -> float:
        return abs(value) / squared_error


class ExplainedDeviance(LossMetric):
    """One minus the ratio of the deviance to that of the tested rows' mean."""

    ideal = np.inf
    has_fitted_null = True

    def pool(self, rows: ScoredRows) -> PooledMetric:
        if np.ptp(rows.observed) == 0:
            return rows.make_undefined("The outcome does not vary among the tested rows.")
        # The mean minimises the null deviance, so its own error has no first-order effect.
        return self._compare_with_null(
            rows, rows.family.compute_null_deviance(rows.y, rows.weights)
        )

    def _compare_with_null(self, rows: ScoredRows, null_loss: FloatArray) -> PooledMetric:
        loss, weights = rows.average_by_row(self.compute_losses(rows)), rows.weights
        null = weights @ null_loss
        unexplained = weights @ loss / null
        influence = weights * (unexplained * null_loss - loss) / null
        leverage = weights * null_loss / null if self.is_within else None
        return PooledMetric(float(1 - unexplained), influence, leverage=leverage)

    def compute_limits(self, value: float, margin: float) -> tuple[float, float]:
        min_loss, max_loss, _ = _compute_log_limits(1 - value, margin)
        return 1 - max_loss, 1 - min_loss

    def compute_slope(self, value: float, squared_error: float) -> float:
        return (value - 1) / squared_error


class WithinDeviance(ExplainedDeviance):
    """One minus the ratio of the deviance to that of the absorbed effects alone."""

    is_within, has_fitted_null = True, False

    def find_obstacle(self, family: Family, y: FloatArray) -> str:
        return "" if self.name == family.within_metric else f"it is not a {family.name} metric"

    def _compare_with_null(self, rows: ScoredRows, null_loss: FloatArray) -> PooledMetric:
        if (effects := rows.held.effects) is None:
            return rows.make_undefined("The absorbed effects alone could not be fitted.")
        effects_loss = rows.average_by_row(rows.family.deviance(rows.observed, effects.predicted))
        if rows.weights @ effects_loss <= MIN_WITHIN_FRACTION * (rows.weights @ null_loss):
            return rows.make_undefined(
                "The outcome does not vary within the absorbed effects among the tested rows."
            )
        return super()._compare_with_null(rows, effects_loss)


def _encode_outcome(y: FloatArray, predicted: FloatArray) -> FloatArray:
    """Return `y`, or its class indicators if `predicted` has one column per class."""
    return y if predicted.ndim == 1 else y[:, None] == np.arange(predicted.shape[1])


def _compute_log_limits(loss: float, margin: float) -> tuple[float, float, float]:
    """Return the limits of `loss` on the log scale, and `margin` relative to `loss`."""
    relative = np.minimum(margin / loss, 50) if loss > 0 else margin * 0
    return float(loss * np.exp(-relative)), float(loss * np.exp(relative)), relative
