"""Round numbers at which a curve may bend, and the periods with which it may repeat."""

import itertools
import math
import re
from collections.abc import Collection

import numpy as np

from cv_schemes.typing import FloatArray

MAX_DISCRETE_VALUES = 26
MIN_ROWS_BEYOND_KNOT = 10
# A knot at a value of a discrete variable is rounded within this fraction of the gap to the next.
ROUNDING_FRACTION = 0.04
KNOT_QUANTILES = np.r_[0.005, 0.015, 0.03, np.arange(0.05, 0.951, 0.05), 0.97, 0.985, 0.995]
# Two knots of a variable lie this many standard deviations apart, or this fraction of the rows.
MIN_KNOT_DISTANCE, MIN_FRACTION_BETWEEN_KNOTS = 0.25, 0.1
MIN_PERIOD_COUNT, MAX_PERIOD_COUNT = 4, 12
# A plural, such as `weeks`, names a duration.
CALENDAR_PERIODS = {
    r"quarter(?!s)|season(?!s)": (4,),
    r"day(?!s)|\bdo[wy]\b": (7, 365),
    r"mo?nth(?!s)|\bmon\b": (12,),
    r"hour(?!s)|\bhr\b": (24,),
    r"week(?!s)": (52,),
    r"minute(?!s)": (60,),
    r"angle|aspect|azimuth|bearing|direction|dir\b": (360,),
}


def find_shortest_decimal(low: float, high: float) -> float:
    """Return the number with the fewest digits from `low` to `high`.

    Examples
    --------
    >>> find_shortest_decimal(63.2, 66.9), find_shortest_decimal(0.0123, 0.0141)
    (65.0, 0.013)
    """
    if low <= 0 <= high:
        return 0.0
    top = math.ceil(math.log10(max(abs(low), abs(high))))
    for power, multiple in itertools.product(range(top, top - 15, -1), (5, 1)):
        step = multiple * 10.0**power
        nearest = round(round((low + high) / 2 / step) * step, -power)
        if low <= nearest <= high:
            return float(nearest)
    return float(low)


def list_knots(kind: str, values: FloatArray) -> list[float]:
    """Return round knots for a "hinge" or "step" in `values`, with rows on either side of each."""
    ordered = np.sort(values)
    if len(values) <= 2 * MIN_ROWS_BEYOND_KNOT:
        return []
    low, high = ordered[MIN_ROWS_BEYOND_KNOT - 1], ordered[-MIN_ROWS_BEYOND_KNOT]
    distinct = np.unique(ordered)
    if len(distinct) > MAX_DISCRETE_VALUES:
        edges = np.quantile(ordered, KNOT_QUANTILES, method="lower").tolist()
        # Evenly spaced cells reach the sparse stretches between clusters of rows.
        even = np.linspace(edges[0], edges[-1], 9).tolist()
        cells = [*itertools.pairwise(edges), *itertools.pairwise(even)]
    else:
        gaps = np.diff(distinct, append=np.inf)
        margins = ROUNDING_FRACTION * np.minimum(gaps[:-1], gaps[1:])
        # A step is rounded down only, which leaves its column as it is.
        cells = [
            (value - margin, value + margin * (kind == "hinge"))
            for value, margin in zip(distinct[1:], margins, strict=True)
            if low < value and (kind == "step" or value < high)
        ]
    knots = np.unique([find_shortest_decimal(*cell) for cell in cells])
    return knots[(low < knots) & (knots <= high if kind == "step" else knots < high)].tolist()


def are_knots_apart(knots: Collection[float], user_knots: list[float], values: FloatArray) -> bool:
    """Return whether each of `knots` is far enough from the others and from `user_knots`."""
    return all(
        high - low >= MIN_KNOT_DISTANCE * values.std()
        or np.mean((low < values) & (values <= high)) >= MIN_FRACTION_BETWEEN_KNOTS
        for low, high in itertools.pairwise(sorted({*knots, *user_knots}))
        if low in knots or high in knots
    )


def find_calendar_period(name: str, values: FloatArray) -> float | None:
    """Return the period of a variable whose name and range are those of a calendar or an angle.

    Examples
    --------
    >>> find_calendar_period("hr", np.arange(24)), find_calendar_period("adults", np.arange(4))
    (24, None)
    """
    low, high, words = values.min(), values.max(), re.sub(r"[\W_]", " ", name.lower())
    for pattern, periods in CALENDAR_PERIODS.items():
        for period in periods if re.search(pattern, words) else ():
            if 0 <= low <= max(1, period / 20) and 0.95 * (period - 1) <= high - low <= period + 1:
                return period
    return None


def list_periods(values: FloatArray) -> list[float]:
    """Return round periods that fit into the range of `values` several times."""
    span = float(np.ptp(np.quantile(values, [0.01, 0.99])))
    max_count = len(np.unique(values)) / 4
    if not span:
        return []
    counts = np.arange(MIN_PERIOD_COUNT, min(MAX_PERIOD_COUNT, max_count), 0.1)
    edges = itertools.pairwise(span / count for count in counts)
    periods = {find_shortest_decimal(low, high) for high, low in edges}
    calendar = itertools.chain(*CALENDAR_PERIODS.values())
    return sorted(
        periods | {float(p) for p in calendar if MIN_PERIOD_COUNT <= span / p <= max_count}
    )
