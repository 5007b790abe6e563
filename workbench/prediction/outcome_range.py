"""The limits of an outcome, such as 0 and 100 for a percentage, that its rows establish."""

from collections.abc import Callable

import numpy as np

from cv_schemes.typing import FloatArray, IndexArray

# Were the outcome unbounded, none of this many expected rows would occur with probability < 0.01.
MIN_EXPECTED_COUNT = 5
# Amounts are so common that one expected row suffices for the limit of zero.
MIN_EXPECTED_NEGATIVE_COUNT = 1
SHARE_LIMITS = (1.0, 100.0)
MIN_TIE_COUNT = 5

type RowCounter = Callable[[float], float]


def find_outcome_range(
    y: FloatArray,
    split: IndexArray,
    count_below: RowCounter,
    count_above: RowCounter,
    may_be_share: bool,
) -> tuple[float, float]:
    """Find the values that outcomes never pass, although a model's errors say that they would.

    The candidates are an extreme value at which rows of several test sets pile up and, for an
    outcome that is never negative, 0, 1 and 100. A sample's extreme value alone is no limit.

    Parameters
    ----------
    y : ndarray of float
        The outcome of each row.
    split : ndarray of int
        The test set of each row, or -1.
    count_below, count_above : callable
        Take a value, and return how many rows the held-out errors would put beyond it.
    may_be_share : bool
        Whether 1 and 100 are candidates.

    Returns
    -------
    low, high : float
        Infinite where no limit is established.
    """
    low = -_find_tied_maximum(-y, split, lambda value: count_below(-value))
    high = _find_tied_maximum(y, split, count_above)
    if y.min() >= 0:
        if count_below(0.0) >= MIN_EXPECTED_NEGATIVE_COUNT:
            low = max(low, 0.0)
        limit = next((limit for limit in SHARE_LIMITS if y.max() <= limit), None)
        if limit and may_be_share and count_above(limit) >= MIN_EXPECTED_COUNT:
            high = min(high, limit)
    return low + 0.0, high  # no negative zero


def _find_tied_maximum(y: FloatArray, split: IndexArray, count_above: RowCounter) -> float:
    """Return the maximum of `y` if it is a limit, else infinity."""
    maximum = float(y.max())
    is_tied = y == maximum
    # Ties within one test set may be the repeated outcome of one unit.
    if is_tied.all() or is_tied.sum() < MIN_TIE_COUNT or np.ptp(split[is_tied]) == 0:
        return np.inf
    # A rounded outcome passes its maximum only by half a step or more.
    half_step = (maximum - y[~is_tied].max()) / 2
    return maximum if count_above(maximum + half_step) >= MIN_EXPECTED_COUNT else np.inf
