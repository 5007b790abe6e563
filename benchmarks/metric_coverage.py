"""Coverage of the intervals of bias, MAPE, the calibration slope and average precision.

    python -m benchmarks.metric_coverage [DRAWS]

The model is a fixed, miscalibrated rule. Its true scores come from 500 further samples, pooled.
"""

import sys

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.special import expit

from cv_schemes import GroupFolds, RandomFolds, TimeFolds
from cv_schemes.scoring import HeldOut, Scorer
from cv_schemes.scoring.metrics import SUPPLEMENTARY_METRICS
from cv_schemes.typing import FloatArray

ROW_COUNT, GROUP_COUNT, POPULATION_SAMPLE_COUNT = 600, 40, 500
X = pd.DataFrame({"t": np.arange(ROW_COUNT), "g": np.arange(ROW_COUNT) % GROUP_COUNT})
SCHEMES = {"independent": RandomFolds(), "grouped": GroupFolds("g"), "serial": TimeFolds("t")}


def draw_noise(design: str, rng: np.random.Generator) -> FloatArray:
    """Draw standard normal values: independent, with an ICC of 0.5, or AR(1) at 0.7."""
    noise = rng.normal(size=ROW_COUNT)
    if design == "grouped":
        return (noise + rng.normal(size=GROUP_COUNT)[X["g"]]) / 2**0.5
    return lfilter([0.51**0.5], [1, -0.7], noise) if design == "serial" else noise


def draw_sample(design: str, family: str, rng: np.random.Generator) -> tuple[FloatArray, ...]:
    """Draw outcomes, and predictions that are too high and too extreme."""
    x, error = draw_noise(design, rng), draw_noise(design, rng)
    if family == "binomial":
        return (rng.random(ROW_COUNT) < expit(x + error - 1.5)) * 1.0, expit(1.3 * x - 1)
    if family == "poisson":
        return rng.poisson(np.exp((x + error) / 2)) * 1.0, np.exp(0.7 * x + 0.2)
    return 10 + x + error, 10.3 + 1.3 * x


def measure_coverage(design: str, family: str, draw_count: int) -> dict[str, float]:
    """Return the fraction of `draw_count` intervals that hold the true score, by metric."""
    rng, cv = np.random.default_rng(0), SCHEMES[design]
    samples = [draw_sample(design, family, rng) for _ in range(POPULATION_SAMPLE_COUNT)]
    y, predicted = np.concatenate(samples, axis=1)
    rows = np.arange(len(y))
    population = Scorer(pd.DataFrame(index=rows), y, family=family)
    truth = {
        metric.name: population.score(HeldOut(rows, 0 * rows, predicted), metric.name).estimate
        for metric in SUPPLEMENTARY_METRICS
        if metric.name in population.metrics
    }
    splits, covered = list(cv.split(X)), dict.fromkeys(truth, 0)
    for _ in range(draw_count):
        y, predicted = draw_sample(design, family, rng)
        scorer = Scorer(X, y, family=family, dependence=[] if cv.is_shuffled else [cv])
        held = HeldOut.gather(splits, [predicted[test] for _, test in splits])
        for name, value in truth.items():
            score = scorer.score(held, name)
            covered[name] += score.low <= value <= score.high
    return {name: count / draw_count for name, count in covered.items()}


if __name__ == "__main__":
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 500
    for outcome in ("gaussian", "binomial", "poisson"):
        table = pd.DataFrame({name: measure_coverage(name, outcome, count) for name in SCHEMES})
        print(outcome, table.to_string(float_format="{:.1%}".format), sep="\n")
