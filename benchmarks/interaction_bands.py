"""How often the 95% intervals and bands of `interaction` cover a true, linear effect."""

import argparse

import numpy as np
import pandas as pd

from benchmarks.interaction_calibration import simulate_dependent
from workbench import Study, interaction


def measure_coverage(name, rng):
    table, dependence = simulate_dependent(name, rng)
    study = Study(table, "y ~ D * X + Z + I(Z ** 2)", dependence, jobs=1)
    result = interaction(study, treatment="D", moderator="X", cross_checks=not dependence)
    curves = dict(list(result.curves.query("supported").groupby("estimator")))
    tables = {"bins": result.bins, "linear": curves["linear"], "kernel": curves["kernel"]}
    coverage = {}
    for estimator, rows in tables.items():
        truth = 0.5 * rows["at"] - 0.5
        coverage[f"{estimator}, pointwise"] = truth.between(rows["low"], rows["high"]).mean()
        is_covered = truth.between(rows["uniform_low"], rows["uniform_high"])
        coverage[f"{estimator}, uniform"] = is_covered.all()
    if not dependence:  # Only then has BART a band.
        rows = curves["bart"].dropna(subset="low")
        coverage["bart, pointwise"] = (
            (0.5 * rows["at"] - 0.5).between(rows["low"], rows["high"]).mean()
        )
    return coverage


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=100)
    draws = range(parser.parse_args().draws)
    rates = {
        name: pd.DataFrame(
            measure_coverage(name, np.random.default_rng([4000, j])) for j in draws
        ).mean()
        for name in ("independent", "grouped", "serial")
    }
    print((100 * pd.DataFrame(rates)).round(1).to_string())


if __name__ == "__main__":
    main()
