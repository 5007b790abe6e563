"""The part of the within score that allows for levels which training did not see.

A new level of an absorbed factor has no estimated effect, so its mean says nothing about a model.
The functions here read test outcomes. Their output may be scored, but is never a prediction.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from cv_schemes.families import Family
from cv_schemes.links import MIN_MEAN
from cv_schemes.typing import FloatArray, IndexArray, Split

KNOWN_LEVEL = -1
MAX_SWEEPS, SWEEP_TOLERANCE = 200, 1e-7
FREQUENCY_COUNT = 15


def find_new_levels(factors: Sequence[IndexArray], splits: Sequence[Split]) -> list[IndexArray]:
    """Code the levels that each split tests but does not train on.

    Parameters
    ----------
    factors : list of arrays of int
        Each row's level, one array per factor.
    splits : list of (train, test)

    Returns
    -------
    list of arrays of int
        Per factor and test row, in the order of `HeldOut.gather`: one code for each pair of a
        split and a new level, or `KNOWN_LEVEL`.

    Examples
    --------
    >>> find_new_levels([np.array([0, 0, 1, 1])], [(np.array([0]), np.array([1, 2, 3]))])
    [array([-1,  0,  0])]
    """
    new_levels = []
    for codes in factors:
        level_count, parts = int(codes.max()) + 1, []
        for index, (train, test) in enumerate(splits):
            is_known = np.bincount(codes[train], minlength=level_count) > 0
            keys = index * level_count + codes[test].astype(np.int64)
            parts.append(np.where(is_known[codes[test]], KNOWN_LEVEL, keys))
        keys = np.concatenate(parts)
        keys[keys != KNOWN_LEVEL] = pd.factorize(keys[keys != KNOWN_LEVEL])[0]
        new_levels.append(keys)
    return new_levels


def condition_on_new_levels(
    family: Family,
    y: FloatArray,
    w: FloatArray,
    predicted: FloatArray,
    new_levels: Sequence[IndexArray],
) -> FloatArray:
    """Return the means whose deviance is the within loss.

    Each new level is shifted on the scale of the link until it matches its test rows' total. The
    loss of a binary outcome is conditional on that total, because a fitted shift would reward
    overstated slopes in short units.

    Parameters
    ----------
    family : Family
    y, w, predicted : arrays, one entry per test row
    new_levels : list of arrays of int
        From `find_new_levels`.

    Returns
    -------
    array
        Equal to `predicted` in rows without a new level.

    Examples
    --------
    >>> from cv_schemes.families import Gaussian
    >>> y, predicted = np.array([10.0, 14]), np.array([0.0, 2])
    >>> condition_on_new_levels(Gaussian(), y, np.ones(2), predicted, [np.array([0, 0])])
    array([11., 13.])
    """
    factors = [np.where(w > 0, codes, KNOWN_LEVEL) for codes in new_levels]
    factors = [codes for codes in factors if (codes != KNOWN_LEVEL).any()]
    if not factors:
        return predicted
    if not family.is_categorical:
        return _match_totals(family, y, w, predicted, factors)
    # A row that is new in several factors is conditioned on the one with the most new levels.
    units = np.full(len(y), KNOWN_LEVEL)
    for codes in sorted(factors, key=np.max):
        units = np.where(codes == KNOWN_LEVEL, units, codes + units.max() + 1)
    for matched in [factors, [units]] if len(factors) > 1 else [factors]:
        predicted = _match_totals(family, y, np.ones(len(y)), predicted, matched)
    rows = np.flatnonzero(units != KNOWN_LEVEL)
    predicted[rows] = _condition_on_totals(
        family, y[rows], predicted[rows], pd.factorize(units[rows])[0]
    )
    return predicted


def _match_totals(
    family: Family, y: FloatArray, w: FloatArray, mean: FloatArray, factors: list[IndexArray]
) -> FloatArray:
    """Shift each new level in turn, until its residuals sum to 0 as in the likelihood's score."""
    mean, cells = mean.copy(), []
    for codes in factors:
        rows = np.flatnonzero(codes != KNOWN_LEVEL)
        levels = pd.factorize(codes[rows])[0]
        cells.append((rows, levels))
    deviance = np.inf
    for _ in range(MAX_SWEEPS):
        for rows, levels in cells:
            weights = w[rows] * family.compute_residual_weights(mean[rows])
            fractions = weights / np.bincount(levels, weights)[levels]
            observed = np.bincount(levels, fractions * y[rows])
            shift = family.link(observed) - family.link(np.bincount(levels, fractions * mean[rows]))
            mean[rows] = family.inverse_link(family.link(mean[rows]) + shift[levels])
        previous, deviance = deviance, float(w @ family.deviance(y, mean))
        if not previous - deviance > SWEEP_TOLERANCE * deviance:
            break
    return mean


def _condition_on_totals(
    family: Family, y: FloatArray, probability: FloatArray, units: IndexArray
) -> FloatArray:
    """Return probabilities whose deviances sum to each unit's conditional deviance."""
    probability = probability.clip(MIN_MEAN, 1 - MIN_MEAN)
    deviance, events = family.deviance(y, probability), np.bincount(units, y)
    # The probability of a unit's total inverts its characteristic function on a grid, which spans
    # the circle in a small unit and the function's peak in a large one.
    deviation = np.sqrt(np.bincount(units, family.variance(probability)))
    spacing = np.minimum(2 * np.pi / (2 * FREQUENCY_COUNT + 1), 0.7 / deviation)
    total = np.full(len(events), 0.5)
    for k in range(1, FREQUENCY_COUNT + 1):
        real = 1 + probability * (np.cos(k * spacing) - 1)[units]
        imaginary = probability * np.sin(k * spacing)[units]
        phase = np.bincount(units, np.arctan2(imaginary, real)) - k * spacing * events
        total += np.exp(np.bincount(units, np.log(real**2 + imaginary**2)) / 2) * np.cos(phase)
    log_probability = np.log(np.maximum(total * spacing / np.pi, MIN_MEAN))
    fraction = np.clip(1 + 2 * log_probability / np.bincount(units, deviance), 0, 1)
    likelihood = np.exp(-deviance * fraction[units] / 2)
    return np.where(y == 1, likelihood, 1 - likelihood)
