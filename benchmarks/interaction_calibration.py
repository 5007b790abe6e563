"""How often the tests of a linear interaction reject at the 5% level, declared and row-wise."""

import argparse
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from benchmarks.inference_designs import MAIN, build_structure, measure_rejection_rates
from case_studies.simulators.interactions import quadratic_control
from cv_schemes.splitters import GroupFolds
from workbench import Study
from workbench.steps.interaction.adjusted import compute_linearity_test, fit_adjustment
from workbench.steps.interaction.bins import build_bins
from workbench.steps.interaction.estimators import compute_wald_test
from workbench.steps.interaction.moderation import read_moderation


def simulate_paper_design(rng, square=0.0):
    table = quadratic_control(1000, rng.integers(2**32))
    return table.assign(y=table["y"] + square * table["X"] ** 2), []


def simulate_dependent(name, rng, curve=0.0):
    """The paper's equation, with dependent variables and errors."""
    layout = build_structure(name)
    d, x, innovation, error = layout.simulate_variables(4, rng)
    z = 0.5 * x + np.sqrt(0.75) * innovation
    y = d * (0.5 * x - 0.5 + curve * x**2) + 0.5 * x + 0.5 * z - 1.5 * z**2 + error
    return layout.columns.assign(y=y, D=d, X=x, Z=z), layout.dependence


def simulate_countries(rng):
    """12 countries of 30 people. The moderator is a country's, and so is part of the effect."""
    country = np.repeat(np.arange(12), 30)
    x, level, slope = rng.normal(size=(3, 12))[:, country]
    d, (z, error) = rng.integers(2, size=360), rng.normal(size=(2, 360))
    y = d * (x + 0.5 * slope) + z + level + error
    table = pd.DataFrame({"y": y, "D": d, "X": x, "Z": z, "country": country})
    return table, [GroupFolds("country")]


def simulate_parabola(rng):
    """The third simulation of Hainmueller, Mummolo and Xu (2019): the effect is 2 X^2 - 5."""
    d, x, z = rng.integers(2, size=200), rng.uniform(-3, 3, 200), rng.normal(3, 1, 200)
    y = 2.5 - x**2 + d * (2 * x**2 - 5) + z + rng.normal(0, 2, 200)
    return pd.DataFrame({"y": y, "D": d, "X": x, "Z": z}), []


CASES = {
    "linear: the paper's design": simulate_paper_design,
    "linear: the same plus .5 X^2": partial(simulate_paper_design, square=0.5),
    **{f"linear: {name}": partial(simulate_dependent, name) for name in MAIN},
    "linear: 12 countries": simulate_countries,
    "curved: 2 X^2 - 5": simulate_parabola,
    **{f"curved: .5 X^2, {name}": partial(simulate_dependent, name, curve=0.5) for name in MAIN},
}


def simulate_p_values(simulate, rng):
    """The two tests as `interaction` runs them, without its curves."""
    table, dependence = simulate(rng)
    study = Study(table, "y ~ D * X + Z", dependence, jobs=1)
    data, _ = read_moderation(study, "D", "X", (), False)
    bins, row_wise = build_bins(data.x), replace(data, kernels=())
    adjustment = fit_adjustment(data, bins, study.get_splits())
    return {
        "adjusted": adjustment.test.p_value,
        "row-wise adjusted": compute_linearity_test(row_wise, bins, adjustment.controls).p_value,
        "plain": compute_wald_test(data, bins).p_value,
        "row-wise plain": compute_wald_test(row_wise, bins).p_value,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=500)
    parser.add_argument("--seed", type=int, default=3000)
    options = parser.parse_args()
    rows = []
    for number, (name, simulate) in enumerate(CASES.items()):
        # Power needs less precision than the level does.
        draws = max(options.draws // 5, 1) if name.startswith("curved") else options.draws
        rates = measure_rejection_rates(
            partial(simulate_p_values, simulate), draws, options.seed + number
        )
        rows.append({"effect": name, "draws": draws} | rates)
    print(pd.DataFrame(rows).to_string(index=False))


if __name__ == "__main__":
    main()
