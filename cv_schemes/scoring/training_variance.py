"""Variance from training-set sampling, which a jackknife over test units omits.

A fold's rows share one fitted model, so its error enters a score as one square per fold. When
those few squares are small by sampling error, both the loss and its jackknife variance are too
low. The margins are therefore one-sided, towards a larger loss. They are in units of squared
error.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import chdtri, stdtrit

from cv_schemes.dependence.units import TIME_UNIT_NAME
from cv_schemes.families import Family
from cv_schemes.scoring.metrics import HeldOut
from cv_schemes.scoring.variance import ClusterVarianceEstimator
from cv_schemes.typing import FloatArray, IndexArray

# Both are set by simulation. Successive folds share training rows, so their errors are alike and a
# tail of 2.5% is too little. The cap, in variances of the mean error, limits the margin of a sum
# of squares that is already large.
CHI_SQUARE_TAIL = 0.008
MAX_MARGIN_RATIO = 34


@dataclass(frozen=True)
class FoldErrors:
    """The out-of-fold errors of one model.

    Attributes
    ----------
    y, error, weights : array, one per row
        The outcome, the mean error, and weights that sum to 1. For class probabilities, `y` and
        `error` have one column per class, and squares are summed over the classes.
    fold : array of int
        The last fold that tested each row.
    units : ClusterVarianceEstimator
    within_fit : array, one per row, optional
        What the model's predictions add to those of the absorbed effects alone.
    """

    y: FloatArray
    error: FloatArray
    fold: IndexArray
    weights: FloatArray
    units: ClusterVarianceEstimator
    within_fit: FloatArray | None = None

    @classmethod
    def from_held_out(
        cls, held: HeldOut, y: FloatArray, weights: FloatArray, units: ClusterVarianceEstimator
    ) -> FoldErrors:
        """Average the errors of `held` for each row with positive `weights`."""
        is_scored = weights[held.row] > 0
        row, fold = held.row[is_scored], np.zeros(len(y), dtype=np.int64)
        fold[row] = held.split[is_scored]
        if held.predicted.ndim == 2:
            y = (y[:, None] == np.arange(held.predicted.shape[1])).astype(float)
        total = _sum_by_index(row, y[row] - held.predicted[is_scored], len(y))
        error = (total.T / np.maximum(np.bincount(row, minlength=len(y)), 1)).T
        within_fit = None
        if held.is_conditioned and held.effects:
            within_fit = np.zeros(len(y))
            within_fit[held.row] = held.predicted - held.effects.predicted
        return cls(y, error, fold, weights, units, within_fit)

    @cached_property
    def held_out_units(self) -> list[str]:
        """The names of the units that the folds hold out."""
        return self.units.find_held_out_units(self.fold, self.weights > 0)

    @property
    def has_time_folds(self) -> bool:
        """Whether the folds are time spans, into which a model extrapolates a level or trend."""
        return TIME_UNIT_NAME in self.held_out_units and self.df > 0

    @cached_property
    def df(self) -> int:
        """One less than the number of folds."""
        return int(np.count_nonzero(np.bincount(self.fold, self.weights))) - 1

    @cached_property
    def variance_of_mean(self) -> float:
        """The variance of the mean error."""
        centred = self.error - self.weights @ self.error
        return sum(
            self.units.estimate_variance(self.weights * column, self.weights).variance
            for column in np.atleast_2d(centred.T)
        )

    @cached_property
    def variance_of_fit(self) -> float:
        """`variance_of_mean`, plus the variance of the errors' projection on `within_fit`."""
        if self.within_fit is None or not (size := self.weights @ self.within_fit**2) > 0:
            return self.variance_of_mean
        products = self.error * self.within_fit
        centred = self.weights * (products - self.weights @ products)
        variance = self.units.estimate_variance(centred, self.weights).variance
        return self.variance_of_mean + variance / size

    def compute_fold_means(self, values: FloatArray) -> FloatArray:
        """Return, for each row, the weighted mean of `values` in its fold."""
        fold_weights = np.maximum(np.bincount(self.fold, self.weights), 1e-300)
        totals = _sum_by_index(self.fold, (self.weights * values.T).T, len(fold_weights))
        return (totals.T / fold_weights).T[self.fold]

    def compute_level(self, values: FloatArray) -> float:
        """Return the mean square of the fold means of `values`."""
        return float(np.sum(self.weights @ self.compute_fold_means(values) ** 2))

    def estimate_copied_noise(self) -> float:
        """Estimate the fraction q of squared error that is training noise, at most 0.5.

        Such noise makes predictions covary negatively with their errors. It also correlates the
        losses of neighbouring rows, which raises a score's variance by a factor of about 1 + 2q
        (Bengio and Grandvalet 2004).
        """
        predicted = self.y - self.error
        # Across time, `compute_level_shift_margin` covers the fold means.
        centre = self.weights @ predicted
        if self.has_time_folds:
            centre = self.compute_fold_means(predicted)
        negative_covariance = -np.vdot(self.weights * self.error.T, (predicted - centre).T)
        if not negative_covariance > 0:
            return 0.0
        return min(float(negative_covariance / np.sum(self.weights @ self.error**2)), 0.5)


def compute_null_optimism(errors: FoldErrors, family: Family) -> float:
    """Return the fraction by which the tested rows' own mean understates the null deviance.

    With few units the deviance explained is therefore biased downwards, the more so if one share
    is fitted per class. The bias is the expected value of Pearson's statistic for that mean.
    """
    weights, optimism, null_deviance = errors.weights, 0.0, 0.0
    if not family.is_multiclass:
        mean = weights @ errors.y
        estimate = errors.units.estimate_variance(weights * (errors.y - mean), weights)
        optimism = float(estimate.variance / family.variance(mean))
        return float(optimism / (weights @ family.deviance(errors.y, mean) + optimism))
    for indicator, share in zip(errors.y.T, weights @ errors.y, strict=True):
        if share > 0:
            estimate = errors.units.estimate_variance(weights * (indicator - share), weights)
            optimism += estimate.variance / share
            null_deviance -= 2 * share * np.log(share)
    return float(optimism / (null_deviance + optimism))


def compute_level_shift_margin(errors: FoldErrors) -> float:
    """Return the margin for the level that a model extrapolates into each time span.

    It counts only what appears in the fold means of both the predictions and the `errors`.
    """
    predicted = errors.y - errors.error
    centred = predicted - errors.weights @ predicted
    mean_square = min(errors.compute_level(errors.error), errors.compute_level(centred))
    return _compute_margin(mean_square, errors.df, errors.variance_of_mean)


def compute_level_difference_margin(
    time_folds: FoldErrors, first: FoldErrors, second: FoldErrors
) -> float:
    """Return the margin for the difference in level of `first` and `second` in `time_folds`.

    Even two stable fits differ by up to twice the variance of the mean error.
    """
    min_variance, max_variance = sorted([first.variance_of_mean, second.variance_of_mean])
    mean_square = time_folds.compute_level(first.error - second.error) - 2 * min_variance
    return _compute_margin(mean_square, time_folds.df, max_variance)


def compute_gap_margin(shuffled: FoldErrors, held: FoldErrors) -> float:
    """Return the minimum margin of the gap between `shuffled` and `held`, for any model.

    Holding out related rows moves the fitted mean away from them. That adds about twice the
    variance of the mean error, times a chi-square over its degrees of freedom. The units estimate
    that variance far better than the folds do. Slopes move too, which may add 50%. A within
    score has no mean error, so the fitted slope takes its place.
    """
    df = max(held.df, 2)
    min_gap = 2 * min(shuffled.variance_of_fit, held.variance_of_fit)
    observed = np.sum(held.weights @ (held.error**2 - shuffled.error**2))
    expected = np.clip(observed, min_gap, 1.5 * min_gap)
    return float(stdtrit(df, 0.975) * (2 / df) ** 0.5 * expected)


def _sum_by_index(index: IndexArray, values: FloatArray, count: int) -> FloatArray:
    """Return `count` sums of the rows of `values`, a vector or a matrix, by their `index`."""
    return np.apply_along_axis(lambda column: np.bincount(index, column, count), 0, values)


def _compute_margin(mean_square: float, df: int, variance_of_mean: float) -> float:
    """Return the distance from `mean_square` to the upper limit of its expectation."""
    factor = df / chdtri(df, 1 - CHI_SQUARE_TAIL) - 1
    return float(np.clip(factor * mean_square, 0, MAX_MARGIN_RATIO * variance_of_mean))
