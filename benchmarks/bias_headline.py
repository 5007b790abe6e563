"""How often the headline reports a clear bias, for right models and for wrong ones.

python -m benchmarks.bias_headline [DRAWS]
"""

import sys
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.spatial.distance import cdist

from cv_schemes import GroupFolds, RandomFolds, SpatialFolds, TimeFolds
from cv_schemes.scoring import HeldOut, Scorer
from workbench.results.bias import find_clear_bias

ROW_COUNT = 600
TIME = np.arange(ROW_COUNT)
POINTS = np.random.default_rng(0).random((ROW_COUNT, 2))
X = pd.DataFrame(
    {"t": TIME, "g": TIME % 30, "few": TIME % 10, "a": POINTS[:, 0], "b": POINTS[:, 1]}
)
SPATIAL_FACTOR = np.linalg.cholesky(np.exp(-cdist(POINTS, POINTS) / 0.15))
FORWARD, BLOCKED = TimeFolds("t"), TimeFolds("t", "blocked")
type Draw = Callable[[np.random.Generator], np.ndarray]


def draw_serial(phi: float, rng: np.random.Generator) -> np.ndarray:
    """Draw stationary AR(1) errors with variance 1."""
    shocks = rng.normal(size=3 * ROW_COUNT) * (1 - phi**2) ** 0.5
    return lfilter([1], [1, -phi], shocks)[-ROW_COUNT:]


def draw_grouped(column: str, rng: np.random.Generator) -> np.ndarray:
    """Draw errors with an intraclass correlation of 0.8."""
    return rng.normal(size=30)[X[column]] + rng.normal(size=ROW_COUNT) / 2


def draw_skewed(rng: np.random.Generator) -> np.ndarray:
    """Draw lognormal errors."""
    return rng.lognormal(0, 1.5, ROW_COUNT)


def draw_growth(draw_noise: Draw, rng: np.random.Generator) -> np.ndarray:
    """Draw a series that grows twentyfold, with relative errors of 5%."""
    return np.exp(TIME / 200 + draw_noise(rng) / 20)


def iter_designs() -> Iterator[tuple[str, object, str, Draw, bool]]:
    """Yield a name, the splitter, the family, the outcome, and whether a trend is fitted."""
    for phi in (0, 0.5, 0.9, 0.97):
        yield f"AR(1) {phi}, forward", FORWARD, "gaussian", partial(draw_serial, phi), False
    serial = partial(draw_serial, 0.9)
    yield "AR(1) 0.9, blocked", BLOCKED, "gaussian", serial, False
    yield "AR(1) 0.9, horizon 20", TimeFolds("t", horizon=20), "gaussian", serial, False
    yield "AR(1) 0.5, fitted trend", FORWARD, "gaussian", partial(draw_serial, 0.5), True
    yield "AR(1) 0.9, fitted trend", FORWARD, "gaussian", serial, True
    yield "30 groups", GroupFolds("g"), "gaussian", partial(draw_grouped, "g"), False
    yield "10 groups", GroupFolds("few"), "gaussian", partial(draw_grouped, "few"), False
    space = SpatialFolds(("a", "b"), block_size=0.34)
    yield "spatial", space, "gaussian", lambda r: SPATIAL_FACTOR @ r.normal(size=ROW_COUNT), False
    yield "lognormal, shuffled", RandomFolds(), "gaussian", draw_skewed, False
    yield "lognormal, forward", FORWARD, "gaussian", draw_skewed, False
    yield "lognormal AR(1) 0.9", FORWARD, "gaussian", lambda r: np.exp(serial(r)), False
    yield "5% events, forward", FORWARD, "binomial", lambda r: r.random(ROW_COUNT) < 0.05, False
    yield "counts, forward", FORWARD, "poisson", lambda r: r.poisson(draw_skewed(r)), False
    noise = partial(draw_serial, 0.5)
    yield "WRONG: omitted trend", FORWARD, "gaussian", lambda r: noise(r) + TIME / 300, False
    yield "WRONG: exponential growth", FORWARD, "gaussian", partial(draw_growth, noise), False
    yield "WRONG: late shift", FORWARD, "gaussian", lambda r: noise(r) + 3 * (TIME >= 500), False


def predict_held_out(y: np.ndarray, splits: list, has_trend: bool) -> HeldOut:
    """Predict each test set by the training rows' mean, or by their line in time."""
    fits = (np.polyfit(TIME[train], y[train], int(has_trend)) for train, _ in splits)
    means = [np.polyval(fit, TIME[test]) for fit, (_, test) in zip(fits, splits, strict=True)]
    return HeldOut.gather(splits, means)


def main(draw_count: int) -> None:
    """Print each design's rate of headlines, for all rows and for one split."""
    for name, cv, family, draw, has_trend in iter_designs():
        splits, rng, found = list(cv.split(X)), np.random.default_rng(1), []
        dependence = [] if cv.is_shuffled else [cv]
        for _ in range(draw_count):
            y = draw(rng).astype(float)
            scorer = Scorer(X, y, family=family, dependence=dependence)
            found.append(find_clear_bias(scorer, predict_held_out(y, splits, has_trend)))
        pooled = sum(bias is not None and bias.split is None for bias in found) / draw_count
        total = sum(bias is not None for bias in found) / draw_count
        print(f"{name:28} {total:6.1%}  (all rows {pooled:.1%}, one split {total - pooled:.1%})")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 500)
