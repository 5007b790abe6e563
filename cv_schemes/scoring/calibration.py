"""Metrics of calibration, whose best value is a target: neither higher nor lower is better."""

import numpy as np

from cv_schemes.families import Family
from cv_schemes.links import MIN_MEAN
from cv_schemes.scoring.base import Metric, PooledMetric, ScoredRows
from cv_schemes.typing import FloatArray

MAX_STEP_COUNT, STEP_TOLERANCE = 50, 1e-9
# Linear predictors whose range is below this fraction of their size differ by rounding error.
MIN_RELATIVE_RANGE = 1e-12


class CalibrationMetric(Metric):
    """A metric that needs one predicted mean per row."""

    def find_obstacle(self, family: Family, y: FloatArray) -> str:
        return "it needs one predicted mean per row" if family.is_multiclass else ""


class Bias(CalibrationMetric):
    """The mean of predicted minus observed: positive if predictions are too high."""

    ideal = 0.0
    is_linear = True

    def compute_unit(self, family: Family, y: FloatArray) -> float:
        return float(y.std())

    def pool(self, rows: ScoredRows) -> PooledMetric:
        return rows.pool_mean(rows.held.predicted - rows.observed)


class CalibrationSlope(CalibrationMetric):
    """The slope of the family's regression of the outcome on the predicted linear predictor.

    It is below 1 if predictions are too extreme (Cox 1958).
    """

    ideal = 1.0

    def pool(self, rows: ScoredRows) -> PooledMetric:
        family, weights, observed = rows.family, rows.entry_weights, rows.observed
        low, high = family.mean_bounds
        x = family.link(np.clip(rows.held.predicted, low + MIN_MEAN, high - MIN_MEAN))
        if np.ptp(x) <= MIN_RELATIVE_RANGE * np.abs(x).max() or np.ptp(observed) == 0:
            return rows.make_undefined(
                "The calibration slope needs predictions and outcomes that vary."
            )
        # Fisher scoring in closed form, because this package lies below `model_zoo.linalg`.
        slope, linear_predictor = 0.0, np.full(len(x), family.link(weights @ observed))
        deviance = family.compute_total_deviance(observed, weights, linear_predictor)
        for _ in range(MAX_STEP_COUNT):
            mean = family.inverse_link(linear_predictor)
            gradient, hessian = (
                weights * part for part in family.compute_gradients(observed, mean)
            )
            centred = x - hessian @ x / hessian.sum()
            influence = -gradient * centred / (hessian @ centred**2)
            step, shift = float(influence.sum()), -gradient.sum() / hessian.sum()
            if abs(step) < STEP_TOLERANCE * max(abs(slope), 1):
                return PooledMetric(slope + step, rows.sum_by_row(influence))
            for fraction in 0.5 ** np.arange(MAX_STEP_COUNT):
                candidate = linear_predictor + fraction * (shift + step * centred)
                new_deviance = family.compute_total_deviance(observed, weights, candidate)
                if new_deviance <= deviance * (1 + STEP_TOLERANCE):
                    break
            slope, linear_predictor, deviance = slope + fraction * step, candidate, new_deviance
        return rows.make_undefined(
            "The calibration slope is infinite: the predictions separate the outcomes."
        )
