"""s(lon, lat), against mgcv's bam with discretised coordinates."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.speed.against_r import compare_with_r, time_cross_validation
from benchmarks.speed.harness import Comparison
from cv_schemes import SpatialFolds
from model_zoo import GAM

WAVE_COUNT = 200


def simulate_map(rows: int, family: str) -> pd.DataFrame:
    """Return the outcome `y` of three features and a Matern surface over 10 by 10 degrees."""
    rng = np.random.default_rng(0)
    points, x = rng.uniform(0, 10, (rows, 2)), rng.normal(size=(rows, 3))
    frequencies = rng.normal(size=(2, WAVE_COUNT)) * np.sqrt(3 / rng.chisquare(3, WAVE_COUNT)) / 1.5
    waves = np.cos(points @ frequencies + rng.uniform(0, 2 * np.pi, WAVE_COUNT))
    signal = waves.sum(axis=1) * np.sqrt(2 / WAVE_COUNT) + x @ [0.5, -0.3, 0.2]
    y = rng.normal(signal) if family == "gaussian" else rng.binomial(1, expit(signal))
    return pd.DataFrame(np.c_[points, x, y], columns=["lon", "lat", "x0", "x1", "x2", "y"])


def run_comparisons(rows: int = 50_000) -> list[Comparison]:
    """Five shuffled folds per family: by REML alone, as bam does, and with the scheme's check.

    bam gets half our basis size. Its default of 30 does not reach our accuracy.
    """
    comparisons, fold = [], np.arange(rows) % 5
    for family in ("gaussian", "binomial"):
        table, model = (
            simulate_map(rows, family),
            GAM("y ~ x0 + x1 + x2 + s(lon, lat)", family=family),
        )
        formula = "y ~ x0 + x1 + x2 + s(lon, lat, k = 100)"
        call = f"bam({formula}, data = train, family = {family}, discrete = TRUE)"
        job = f"s(lon, lat), {family}, by REML"
        plain = compare_with_r(job, 2, model, table, "mgcv", call, fold=fold)
        plain = replace(plain, peer="mgcv::bam(discrete=TRUE)")
        model.set_params(cv=SpatialFolds(("lon", "lat")))
        seconds, error = time_cross_validation(model, table, fold)
        job = f"{job} and checked in the scheme"
        comparisons += [plain, replace(plain, job=job, seconds=seconds, error=error)]
    return comparisons
