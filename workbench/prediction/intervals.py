"""Prediction intervals from the errors that a model made on held-out units."""

from dataclasses import dataclass, field

import numpy as np

from cv_schemes.families import get_family
from cv_schemes.typing import FloatArray, IndexArray
from workbench.prediction.error_trend import fit_error_trend, fit_limit_shares
from workbench.prediction.outcome_range import find_outcome_range

# Errors are binned by the prediction, since their variance often depends on it.
MAX_BIN_COUNT, MIN_ROWS_PER_BIN = 5, 400
PROBABILITIES = np.linspace(0, 1, 401)
# Only a count has a natural unit. For other outcomes the floor just prevents division by zero.
MIN_COUNT_VARIANCE, MIN_VARIANCE = 1e-6, 1e-200


@dataclass(frozen=True)
class HeldOutErrors:
    """Quantiles of held-out errors. The field names are keys of models.json.

    An error is a Pearson residual or, for a categorical outcome, the probability of the wrong
    class.

    Parameters
    ----------
    family : str
    edges : list of float
        The upper edge of each bin of predictions but the last.
    quantiles : list of list of float
        For each bin, the quantiles at `PROBABILITIES`.
    minimum, maximum : float, optional
        The limits of the outcome, which no interval passes. Errors are measured from the
        prediction or, if that lies beyond a limit, from the limit.
    trend : list of list of float
        The result of `fit_error_trend`, by which the errors of a bounded outcome are standardised.
    limit_shares : list of list of float
        The result of `fit_limit_shares`. An interval that stopped just short of a limit would miss
        all the outcomes there, so it reaches the limit wherever those exceed a tail's probability.
    """

    family: str
    edges: list[float]
    quantiles: list[list[float]]
    minimum: float | None = None
    maximum: float | None = None
    trend: list[list[float]] = field(default_factory=list)
    limit_shares: list[list[float]] = field(default_factory=list)

    @classmethod
    def fit(
        cls,
        family: str,
        y: FloatArray,
        predicted: FloatArray,
        w: FloatArray,
        limits: tuple[float, float] = (-np.inf, np.inf),
    ) -> HeldOutErrors:
        """Return the quantiles for outcomes `y` within `limits`, held-out means and weights `w`."""
        predicted = np.clip(predicted, *limits)
        trend, shares = [], []
        if get_family(family).is_categorical:
            count, errors = 1, np.abs(y - predicted)
        else:
            count = np.clip(len(y) // MIN_ROWS_PER_BIN, 1, MAX_BIN_COUNT)
            if np.isfinite(bounds := _intersect_range(family, *limits)).any():
                shares = fit_limit_shares(predicted, y, w, bounds)
                residuals = (y - predicted) / _compute_scale(family, predicted)
                trend = fit_error_trend(predicted, residuals, w)
            centre, scale = _compute_centre_and_scale(family, trend, predicted)
            errors = (y - centre) / scale
        edges = np.unique(np.quantile(predicted, np.arange(1, count) / count, method="lower"))
        edges = edges[edges < predicted.max()]
        bins = np.searchsorted(edges, predicted)
        quantiles = [
            np.quantile(errors[mask], PROBABILITIES, weights=w[mask], method="inverted_cdf")
            for mask in (bins == index for index in range(len(edges) + 1))
        ]
        minimum, maximum = (float(limit) if np.isfinite(limit) else None for limit in limits)
        return cls(
            family, edges.tolist(), np.array(quantiles).tolist(), minimum, maximum, trend, shares
        )

    def find_limits(
        self, y: FloatArray, split: IndexArray, predicted: FloatArray
    ) -> tuple[float, float]:
        """Return the range of the outcomes `y` by `find_outcome_range`, under these errors.

        `split` is each row's test set, or -1, and `predicted` has one entry per tested row.
        """
        if get_family(self.family).is_categorical:
            return -np.inf, np.inf
        bins = np.searchsorted(self.edges, predicted)
        centre, scale = _compute_centre_and_scale(self.family, self.trend, predicted)

        def count_below(value: float) -> float:
            errors = (value - centre) / scale
            return sum(
                np.interp(errors[bins == index], row, PROBABILITIES).sum()
                for index, row in enumerate(self.quantiles)
            )

        def count_above(value: float) -> float:
            return len(predicted) - count_below(value)

        # A family with a range of its own says what kind of outcome this is.
        may_be_share = not np.isfinite(get_family(self.family).mean_bounds).any()
        return find_outcome_range(y, split, count_below, count_above, may_be_share)

    def compute_interval(
        self, predicted: FloatArray, level: float
    ) -> tuple[FloatArray, FloatArray]:
        """Return the bounds with coverage `level`: for classes, the range of those not excluded."""
        predicted = np.clip(predicted, self.minimum, self.maximum)
        family, bins = get_family(self.family), np.searchsorted(self.edges, predicted)

        def get_quantile(probability: float) -> FloatArray:
            by_bin = [np.interp(probability, PROBABILITIES, row) for row in self.quantiles]
            return np.array(by_bin)[bins]

        if family.is_categorical:
            limit = np.maximum(get_quantile(level), 0.5)
            return (predicted > limit).astype(float), (1 - predicted <= limit).astype(float)
        centre, scale = _compute_centre_and_scale(self.family, self.trend, predicted)
        tail = (1 - level) / 2
        bounds = centre + scale * np.array([get_quantile(tail), get_quantile(1 - tail)])
        limits = _intersect_range(self.family, self.minimum, self.maximum)
        for side, shares in enumerate(self.limit_shares[1:]):
            bounds[side, np.interp(predicted, self.limit_shares[0], shares) > tail] = limits[side]
        bounds = np.clip(bounds, *limits)
        low, high = bounds.round() if family.is_discrete else bounds
        return low, high


def _intersect_range(
    family: str, minimum: float | None, maximum: float | None
) -> tuple[float, float]:
    """Return the part of the family's range that lies between `minimum` and `maximum`."""
    low, high = np.clip(get_family(family).mean_bounds, minimum, maximum)
    return float(low), float(high)


def _compute_centre_and_scale(
    family: str, trend: list[list[float]], predicted: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the outcomes that an error of 0 stands for, and the size of an error of 1."""
    scale = _compute_scale(family, predicted)
    if not trend:
        return predicted, scale
    shift, spread = (np.interp(predicted, trend[0], values) for values in trend[1:])
    return predicted + scale * shift, scale * spread


def _compute_scale(family: str, predicted: FloatArray) -> FloatArray:
    distribution = get_family(family)
    minimum = MIN_COUNT_VARIANCE if distribution.is_discrete else MIN_VARIANCE
    return np.sqrt(np.maximum(distribution.variance(predicted), minimum))
