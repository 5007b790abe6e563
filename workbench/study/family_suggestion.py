"""The family that suits a numeric outcome which is fitted as Gaussian by default."""

import re
from typing import NamedTuple

import numpy as np

from cv_schemes.families import Binomial, Gamma, NegativeBinomial, Ordinal, Poisson, Tweedie
from cv_schemes.typing import FloatArray

# In fewer rows, any outcome may look skewed or have few values.
MIN_ROW_COUNT = 30
# A rating scale runs at most from 0 to 10.
MAX_CODE_RANGE = 10
# Numbers that stay below this are as likely to be a rate in a small unit.
MIN_SHARE_RANGE = 0.1
# A value with less than this fraction of the rows lies in a tail; with more, it is a point mass.
MIN_MASS = 0.02
# The conventional limits of moderate and of high skewness.
MODERATE_SKEWNESS, HIGH_SKEWNESS = 0.5, 1.0
# Of the variance to the mean.
MIN_POISSON_RATIO, MAX_POISSON_RATIO = 0.8, 1.5
_PERCENTAGE_NAME = re.compile(r"pct|percent|share|%", re.IGNORECASE)


class FamilySuggestion(NamedTuple):
    """A family's name, and the sentences that propose it."""

    family: str
    message: str


def suggest_family(y: FloatArray, name: str) -> FamilySuggestion | None:
    """Name a family for an outcome that looks like a share, codes, a count or a skewed amount.

    Parameters
    ----------
    y : ndarray
        The outcome, which must vary.
    name : str
        The formula's left side.

    Returns
    -------
    FamilySuggestion or None

    Examples
    --------
    >>> suggest_family(np.linspace(0, 1, 50), "turnout").family
    'binomial'
    """
    if len(y) < MIN_ROW_COUNT or not (match := _match_family(y, name)):
        return None
    family, appearance, remark = match
    return FamilySuggestion(
        family,
        f"The {family} family may suit {name}{remark}. It was fitted as Gaussian, but looks like "
        f"{appearance}.",
    )


def _match_family(y: FloatArray, name: str) -> tuple[str, str, str] | None:
    """Return the family, what `y` looks like, and a clause to follow the family's name."""
    low, high, is_integer = y.min(), y.max(), np.array_equal(y, np.rint(y))
    skewness = np.mean(((y - y.mean()) / y.std()) ** 3)
    has_tail = skewness > MODERATE_SKEWNESS and np.mean(y == high) < MIN_MASS
    if is_integer and high - low <= MAX_CODE_RANGE and low <= 1 and not (low == 0 and has_tail):
        codes = f"{len(np.unique(y))} codes from {low:g} to {high:g}"
        return Ordinal.name, codes, ", or multinomial if the codes have no order"
    if low < 0:
        return None
    if MIN_SHARE_RANGE < high <= 1:
        return Binomial.name, "a share from 0 to 1", ""
    is_capped = np.mean(y == 100) >= MIN_MASS and len(np.unique(y)) > MAX_CODE_RANGE
    if high <= 100 and (is_capped or _PERCENTAGE_NAME.search(name)):
        return Binomial.name, "a percentage", f", with I({name} / 100) as the outcome"
    # An amount in whole units, such as dollars, is hardly ever a small positive number.
    if is_integer:
        ratio, has_small_values = y.var() / y.mean(), np.mean(y[y > 0] <= 10) >= MIN_MASS
        is_skewed_count = low <= 1 and has_small_values and skewness > MODERATE_SKEWNESS
        if is_skewed_count and ratio > MAX_POISSON_RATIO:
            appearance = f"a count whose variance is {ratio:,.1f} times its mean"
            return NegativeBinomial.name, appearance, ""
        # A run of years can have the same ratio, but has no tails.
        has_tails = np.mean((y == low) | (y == high)) < MIN_MASS
        is_poisson = MIN_POISSON_RATIO < ratio < MAX_POISSON_RATIO and has_tails
        if is_skewed_count or is_poisson:
            return Poisson.name, "a count", ""
    if (zero_fraction := np.mean(y == 0)) >= MIN_MASS and skewness > MODERATE_SKEWNESS:
        return Tweedie.name, f"a skewed amount that is 0 in {zero_fraction:.0%} of the rows", ""
    # Far from 0, a log link is nearly linear and removes no skew.
    if skewness > HIGH_SKEWNESS and low < np.median(y) / 2:
        family = Gamma.name if low > 0 else Tweedie.name
        return family, f"a skewed amount (skewness {skewness:.1f})", ""
    return None
