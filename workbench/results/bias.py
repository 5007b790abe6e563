"""Whether held-out predictions are clearly too high or too low, overall or in some folds."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cv_schemes.families import get_family
from cv_schemes.scoring import Estimate, HeldOut, Scorer
from cv_schemes.scoring.metrics import BIAS
from cv_schemes.scoring.variance import MIN_UNIT_COUNT
from cv_schemes.typing import FloatArray, IndexArray
from workbench.results.breakdowns import MAX_SPLIT_COUNT, build_breakdown
from workbench.results.formatting import format_number
from workbench.study.lags import find_time_folds

# A bias matters from this fraction of the RMSE or, if the outcome is never negative, of its mean.
MIN_RMSE_FRACTION, MIN_MEAN_FRACTION = 0.2, 0.1
# The next thresholds are set with benchmarks/bias_headline.py. One split needs far more evidence:
# its interval omits the error of its fitted model, and several splits are tested.
# In half-widths of the 95% interval.
MIN_POOLED_MARGINS, MIN_SPLIT_MARGINS = 1.25, 5.0
# In standard errors of an AR(1) series, whose correlation can outlast the interval's blocks.
MIN_POOLED_SERIAL_Z, MIN_SPLIT_SERIAL_Z = 4.0, 12.0
# One split's bias, relative to the deviation of errors in that split and within all splits.
MIN_DEVIATION_RATIO = 2.0
# An omitted trend resembles strong autocorrelation, and so escapes the tests above. It is found by
# a bias of one sign that exceeds the deviation of errors in every split, each of this many rows.
MIN_SPLIT_ROW_COUNT = 10


@dataclass(frozen=True)
class ClearBias:
    """A mean error that is both large and far outside its sampling error.

    Attributes
    ----------
    bias : Estimate
        Predicted minus observed, in the rows of `split`.
    split : int or None
        The split with the largest bias; None if all tested rows together are biased.
    observed_mean : float
    share : float
        The fraction of those rows whose error has the sign of `bias`. NaN for a discrete outcome.
    """

    bias: Estimate
    split: int | None
    observed_mean: float
    share: float

    def describe(self, subject: str) -> str:
        """Return the headline's sentence about the predictions of `subject`."""
        size = self.bias if self.bias.estimate > 0 else self.bias.negate()
        direction = "too high" if self.bias.estimate > 0 else "too low"
        estimate, low, high, mean = (
            format_number(value, size.estimate)
            for value in (size.estimate, size.low, size.high, self.observed_mean)
        )
        scope = ""
        if self.split is not None:
            scope = f" in fold {self.split + 1} (split {self.split} in the tables)"
        # Without an interval that excludes 0, the evidence is the agreement of the folds.
        evidence = f"({low} to {high}) on average" if size.low > 0 else "on average, in every fold"
        rows = "the tested rows" if self.split is None else "its rows"
        share = "" if np.isnan(self.share) else f", and {direction} for {self.share:.0%} of {rows}"
        return (
            f"{subject} is biased{scope}: {direction} by {estimate} {evidence}, "
            f"against an observed mean of {mean}{share}."
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the fields of an entry of `clear_bias` in results.json."""
        interval = {key: getattr(self.bias, key) for key in ("estimate", "low", "high")}
        return {"split": self.split, **interval, "share": self.share}


def find_clear_bias(scorer: Scorer, held: HeldOut) -> ClearBias | None:
    """Test the mean error of all tested rows, and then of each split.

    Parameters
    ----------
    scorer : Scorer
    held : HeldOut
        With absorbed effects, the mean of a held-out level does not count, as in the score.

    Returns
    -------
    ClearBias or None
    """
    if BIAS.name not in scorer.metrics:
        return None
    held = scorer.prepare_predictions(held, scorer.default_metric)
    errors = _Errors.from_held_out(scorer, held)
    # An exact fit leaves only rounding error, which may have one sign.
    if not errors.rmse > np.finfo(float).eps ** 0.5 * scorer.y.std():
        return None
    mean = errors.observed_mean if scorer.y.min() >= 0 else np.inf
    if abs(errors.mean) > min(MIN_RMSE_FRACTION * errors.rmse, MIN_MEAN_FRACTION * mean):
        bias = scorer.score(held, BIAS.name)
        is_significant = errors.is_significant(bias, MIN_POOLED_MARGINS, MIN_POOLED_SERIAL_Z)
        if is_significant or _is_biased_in_every_split(held, errors):
            return errors.make_record(bias, None)
    return _find_split_bias(scorer, held, errors) if held.split.max() < MAX_SPLIT_COUNT else None


def _compute_split_moments(held: HeldOut, errors: _Errors) -> tuple[FloatArray, ...]:
    """Return each split's total weight, and the mean and variance of its `errors`."""
    total, first, second = (
        np.bincount(held.split, errors.weights * errors.values**power) for power in range(3)
    )
    means, squares = np.array([first, second]) / np.maximum(total, 1e-300)
    return total, means, np.maximum(squares - means**2, 0)


def _is_biased_in_every_split(held: HeldOut, errors: _Errors) -> bool:
    row_counts = np.bincount(held.split)
    if len(row_counts) < MIN_UNIT_COUNT or row_counts.min() < MIN_SPLIT_ROW_COUNT:
        return False
    _, means, variances = _compute_split_moments(held, errors)
    return bool((means * np.sign(errors.mean) > np.sqrt(variances)).all())


def _find_split_bias(scorer: Scorer, held: HeldOut, errors: _Errors) -> ClearBias | None:
    total, means, variances = _compute_split_moments(held, errors)
    sizes = np.abs(means)
    is_large = sizes**2 > MIN_DEVIATION_RATIO**2 * np.maximum(variances, total @ variances)
    for split in sorted(np.flatnonzero(is_large).tolist(), key=lambda index: -sizes[index]):
        subset = held.select_entries(held.split == split)
        [row] = build_breakdown(
            scorer, "split", subset.split, {"": subset}, [BIAS.name]
        ).itertuples()
        bias, errors = (
            Estimate(row.estimate, row.low, row.high),
            _Errors.from_held_out(scorer, subset),
        )
        if errors.is_significant(bias, MIN_SPLIT_MARGINS, MIN_SPLIT_SERIAL_Z):
            return errors.make_record(bias, split)
    return None


@dataclass(frozen=True)
class _Errors:
    """Predicted minus observed `values` in `rows`, with `weights` that sum to 1."""

    scorer: Scorer
    rows: IndexArray
    values: FloatArray
    weights: FloatArray

    @classmethod
    def from_held_out(cls, scorer: Scorer, held: HeldOut) -> _Errors:
        weights = scorer.weights[held.row] / np.bincount(held.row)[held.row]
        return cls(scorer, held.row, held.predicted - scorer.y[held.row], weights / weights.sum())

    @property
    def mean(self) -> float:
        return float(self.weights @ self.values)

    @property
    def rmse(self) -> float:
        return float(self.weights @ self.values**2) ** 0.5

    @property
    def observed_mean(self) -> float:
        return float(self.weights @ self.scorer.y[self.rows])

    def is_significant(self, bias: Estimate, min_margins: float, min_serial_z: float) -> bool:
        """Return whether `bias`, the errors' mean, passes both thresholds."""
        size = abs(bias.estimate)
        is_outside = size > min_margins * (bias.high - bias.estimate)
        return is_outside and size > min_serial_z * self._estimate_serial_error()

    def make_record(self, bias: Estimate, split: int | None) -> ClearBias:
        share = float(self.weights @ (self.values * bias.estimate > 0))
        is_discrete = get_family(self.scorer.family).is_discrete
        return ClearBias(bias, split, self.observed_mean, np.nan if is_discrete else share)

    def _estimate_serial_error(self) -> float:
        """Return the standard error of the mean if periods follow an AR(1); 0 without time."""
        if (time_folds := find_time_folds(self.scorer.dependence)) is None:
            return 0.0
        period = np.unique(time_folds.get_times(self.scorer.X)[self.rows], return_inverse=True)[1]
        sums = np.bincount(period, self.weights * (self.values - self.mean))
        if (count := len(sums)) < MIN_UNIT_COUNT:
            return np.inf
        correlation = sums[1:] @ sums[:-1] / (sums @ sums or 1)
        # Kendall's (1954) correction of the estimate's downward bias.
        correlation = np.clip(correlation + (1 + 3 * correlation) / count, 0, 1 - 1 / count)
        return float(sums @ sums * (1 + correlation) / (1 - correlation)) ** 0.5
