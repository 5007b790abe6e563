"""Simulated tables for the forest's tests and intervals.

Four uniform features, of which x0 is tested. Both x0 and the larger part of the noise are
dependent between rows, which is what misleads a row-wise test.
"""

from functools import cache

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.spatial.distance import cdist
from scipy.special import expit, ndtr

from cv_schemes.splitters import GroupFolds, SpatialFolds, TimeFolds

ROW_COUNT, GROUP_SIZE = 900, 15
AR_COEFFICIENT, RANGE = 0.9, 0.1
FEATURES = ["x0", "x1", "x2", "x3"]
# Patterns that x0 and y share, as functions of the other features' standard normal scores.
CONFOUNDERS = {
    "confounded": lambda a, b, c: 2 * np.sin(a + b) * (c > 0),
    "thresholds": lambda a, b, c: 2.5 * (ndtr(a) > 0.65) * (ndtr(c) < 0.4),
    "bump": lambda a, b, c: 3 * np.exp(-(a**2 + b**2 + c**2) / 2),
    "ratio": lambda a, b, c: 2 * (ndtr(a) + 0.1) / (ndtr(b) + ndtr(c) + 0.2),
}
DEPENDENCE = {
    "independent": [],
    "grouped": [GroupFolds("group")],
    "serial": [TimeFolds("time")],
    "spatial": [SpatialFolds(("east", "north"))],
}


@cache
def _build_spatial_design() -> tuple[np.ndarray, np.ndarray]:
    points = np.random.default_rng(0).uniform(size=(ROW_COUNT, 2))
    return points, np.linalg.cholesky(np.exp(-cdist(points, points) / RANGE))


def simulate_field(structure: str, rng: np.random.Generator, rows: int) -> np.ndarray:
    """Standard normal values: independent, shared by groups, AR(1), or exponential in space."""
    shocks = rng.normal(size=rows)
    if structure == "grouped":
        return np.repeat(shocks[: rows // GROUP_SIZE], GROUP_SIZE)
    if structure == "serial":
        shocks[1:] *= np.sqrt(1 - AR_COEFFICIENT**2)
        return lfilter([1], [1, -AR_COEFFICIENT], shocks)
    return _build_spatial_design()[1] @ shocks if structure == "spatial" else shocks


def simulate_table(
    structure: str,
    case: str,
    rng: np.random.Generator,
    family: str = "gaussian",
    rows: int = ROW_COUNT,
) -> pd.DataFrame:
    """One table with outcome `y`. The base is 2 x1 + sin(6 x2) + field + N(0, 0.7^2).

    Cases: "null"; "correlated", where x0 has correlation 0.8 with x1, whose effect is stronger,
    curved and moderated by x2; "effect", which adds 2 sin(pi x0); "interaction", which adds a
    product of x0 and x1 without main effects; "faint", a sixth of that product; and the
    keys of `CONFOUNDERS`, nulls in which x0 and y share an interaction of the other features.

    A spatial table always has 900 rows.
    """
    latent = rng.normal(size=(4, rows))
    latent[0] = simulate_field(structure, rng, rows)
    if case == "correlated":
        latent[1] = simulate_field(structure, rng, rows)
        latent[0] = 0.6 * latent[0] + 0.8 * latent[1]
    shared = {name: compute_pattern(*latent[1:]) for name, compute_pattern in CONFOUNDERS.items()}
    if case in shared:
        latent[0] = (latent[0] + shared[case]) / np.sqrt(2)
    x0, x1, x2, _ = x = ndtr(latent)
    extra = {
        "null": 0,
        **shared,
        "correlated": 4 * x1**2 + 4 * x1 * (x2 - 0.5) - 4 / 3,
        "effect": 2 * np.sin(np.pi * x0),
        "faint": 2 * (x0 - 0.5) * (x1 - 0.5),
        "interaction": 12 * (x0 - 0.5) * (x1 - 0.5),
    }[case]
    link = 2 * x1 + np.sin(6 * x2) + extra + simulate_field(structure, rng, rows)
    if family == "gaussian":
        y = link + rng.normal(0, 0.7, rows)
    elif family == "binomial":
        y = rng.binomial(1, expit(link - 4))
    else:
        y = rng.poisson(np.exp(link / 2 - 1))
    frame = pd.DataFrame(dict(zip(FEATURES, x, strict=True)))
    if structure == "spatial":
        frame[["east", "north"]] = _build_spatial_design()[0]
    return frame.assign(y=y, group=frame.index // GROUP_SIZE, time=frame.index)
