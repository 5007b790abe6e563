"""Negative binomial, Gamma and Tweedie GAMs with 14 smooths, against mgcv's discretised bam."""

from dataclasses import replace

import numpy as np

from benchmarks.family_calibration import draw_tweedie
from benchmarks.speed.against_r import compare_with_r
from benchmarks.speed.gam import FORMULA
from benchmarks.speed.harness import Comparison, simulate_workload
from model_zoo import GAM

# Each family in mgcv, which also estimates theta and the power, and its outcome for a mean.
FAMILIES = {
    "negative_binomial": ("nb()", lambda mean, rng: rng.poisson(rng.gamma(2, 2 * mean))),
    "gamma": ('Gamma("log")', lambda mean, rng: rng.gamma(2, mean / 2)),
    "tweedie": ("tw()", draw_tweedie),
}


def run_comparisons(rows: int = 50_000) -> list[Comparison]:
    """Five grouped folds per family, by REML."""
    comparisons, workload = [], simulate_workload(rows)
    mean = np.exp(0.3 * workload["y"].to_numpy())
    for family, (r_family, draw_outcome) in FAMILIES.items():
        table = workload.assign(y=draw_outcome(mean, np.random.default_rng(1)))
        call = f"bam({FORMULA}, data = train, family = {r_family}, discrete = TRUE)"
        job, model = f"GAM, {family}, by REML", GAM(FORMULA, family=family)
        comparison = compare_with_r(job, 2, model, table, "mgcv", call)
        comparisons.append(replace(comparison, peer="mgcv::bam(discrete=TRUE)"))
    return comparisons
