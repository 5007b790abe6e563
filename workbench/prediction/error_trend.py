"""How the held-out errors of a bounded outcome change with the prediction."""

import numpy as np
from numpy.polynomial import Polynomial
from scipy.special import ndtri

from cv_schemes.typing import FloatArray

MAX_BIN_COUNT, MIN_ROWS_PER_BIN, MIN_BIN_COUNT = 40, 15, 4
# With 80 rows, fitting a trend lowers the simulated coverage of 95% intervals by two points.
MIN_ROW_COUNT = 150
# As a fraction of the mean spread. Rows at a limit can all have an error of zero.
MIN_RELATIVE_SPREAD = 0.1
# The centre and the spread are those of this interval, so that skewed tails line up.
TAIL_PROBABILITIES = (0.05, 0.95)
KNOT_PROBABILITIES = np.linspace(0.005, 0.995, 45)


def fit_error_trend(predicted: FloatArray, errors: FloatArray, w: FloatArray) -> list[list[float]]:
    """Fit the centre and log spread of `errors`, as quadratics in the prediction's normal score.

    Near a limit, errors shrink and lean away from it faster than a few bins can follow. Dividing
    the trend out is the locally weighted score of Lei et al. (2018), "Distribution-free predictive
    inference for regression".

    Parameters
    ----------
    predicted, errors, w : ndarray of float
        Each held-out row's prediction, error and weight.

    Returns
    -------
    list of list of float
        Increasing predictions, and the centre and the spread at each. Empty if the rows or the
        distinct predictions are too few.
    """
    ordered = np.sort(predicted)

    def compute_fractions(values: FloatArray) -> FloatArray:
        ranks = np.searchsorted(ordered, values) + np.searchsorted(ordered, values, side="right")
        return ranks / (2 * len(ordered))

    fractions = compute_fractions(predicted)
    count = min(len(predicted) // MIN_ROWS_PER_BIN, MAX_BIN_COUNT)
    bins = np.unique((fractions * count).astype(int), return_inverse=True)[1]
    if len(predicted) < MIN_ROW_COUNT or bins.max() + 1 < MIN_BIN_COUNT:
        return []
    totals = np.bincount(bins, w)
    bin_scores = np.bincount(bins, w * ndtri(fractions)) / totals
    low, high = np.transpose(
        [
            np.quantile(errors[mask], TAIL_PROBABILITIES, weights=w[mask], method="inverted_cdf")
            for mask in (bins == index for index in range(len(totals)))
        ]
    )
    if not (spreads := (high - low) / 2).any():
        return []
    centre = Polynomial.fit(bin_scores, (low + high) / 2, 2, w=np.sqrt(totals))
    spreads = np.maximum(spreads, MIN_RELATIVE_SPREAD * np.average(spreads, weights=totals))
    log_spread = Polynomial.fit(bin_scores, np.log(spreads), 2, w=np.sqrt(totals))
    knots = np.unique(np.quantile(ordered, KNOT_PROBABILITIES, method="nearest"))
    knot_scores = np.clip(ndtri(compute_fractions(knots)), bin_scores[0], bin_scores[-1])
    return np.array([knots, centre(knot_scores), np.exp(log_spread(knot_scores))]).tolist()


def fit_limit_shares(
    predicted: FloatArray, y: FloatArray, w: FloatArray, limits: tuple[float, float]
) -> list[list[float]]:
    """Estimate the share of outcomes that equal each limit, as a monotone curve in the prediction.

    Parameters
    ----------
    predicted, y, w : ndarray of float
        Each held-out row's prediction, outcome and weight.
    limits : (float, float)
        The outcome's range.

    Returns
    -------
    list of list of float
        Increasing predictions, and the shares of the lower and the upper limit at each. Empty if
        no outcome is at a limit.
    """
    if not np.isin(y, limits).any():
        return []
    from scipy.optimize import isotonic_regression  # Imported late: `predict` does not need it.

    distinct, index = np.unique(predicted, return_inverse=True)
    knots = np.unique(np.quantile(predicted, KNOT_PROBABILITIES, method="nearest"))
    totals, curves = np.bincount(index, w), [knots]
    for limit, is_increasing in zip(limits, (False, True), strict=True):
        shares = np.bincount(index, w * (y == limit)) / totals
        fitted = isotonic_regression(shares, weights=totals, increasing=is_increasing).x
        curves.append(fitted[np.searchsorted(distinct, knots)])
    return np.array(curves).tolist()
