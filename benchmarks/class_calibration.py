"""Ordinal and multinomial outcomes: interval coverage, and the size and power of their tests.

Errors come from a Gaussian copula, so the model holds exactly for each row whatever the dependence.
"""

import argparse
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr, softmax

from benchmarks.inference_designs import MAIN, OTHERS, ROW_COUNT, Structure, build_structure
from cv_schemes import GroupFolds
from cv_schemes.optimism import GroupCovariance
from workbench import Study
from workbench.inference.class_effects import build_response
from workbench.inference.class_specification import (
    check_proportional_odds,
    tabulate_class_reset_test,
)
from workbench.inference.formula_fit import fit_formula
from workbench.inference.marginal_effects import estimate_average_effects

THRESHOLDS = np.array([-1.5, 0.0, 1.5])
# The slopes of x and z at each threshold; in the multinomial model, for each class but the first.
SLOPES = {
    "ordinal": np.array([[0.6, 0.6, 0.6], [0.3, 0.3, 0.3]]),
    "non-proportional": np.array([[0.9, 0.6, 0.3], [0.3, 0.3, 0.3]]),
    "multinomial": np.array([[0.6, -0.4, 0.0], [0.3, 0.3, -0.3]]),
}
GROUPED = ("150 groups", "grouped", "12 groups", "unequal groups")
CASES = [
    *((name, "ordinal") for name in (*MAIN, "150 groups", *OTHERS, "weighted")),
    *((name, "multinomial") for name in (*MAIN, *OTHERS, "weighted")),
    *((name, "non-proportional") for name in ("independent", *GROUPED)),
]


def compute_probabilities(kind, x, z):
    links = np.column_stack([x, z]) @ SLOPES[kind]
    if kind == "multinomial":
        return softmax(np.pad(links, [(0, 0), (1, 0)]), axis=1)
    return np.diff(np.maximum.accumulate(expit(THRESHOLDS - links), 1), prepend=0, append=1)


def get_structure(name):
    if name == "150 groups":
        group = np.arange(ROW_COUNT) // 4
        simulate_field = GroupCovariance(group, 1.0).sample_errors
        return Structure(pd.DataFrame({"group": group}), [GroupFolds("group")], simulate_field)
    return build_structure("grouped" if name == "weighted" else name)


def simulate_table(name, kind, rng):
    layout = get_structure(name)
    x, z, tested, *errors = layout.simulate_variables(7 if kind == "multinomial" else 4, rng)
    probabilities, uniforms = compute_probabilities(kind, x, z), ndtr(np.transpose(errors))
    if kind == "multinomial":
        y = np.argmax(np.log(probabilities) - np.log(-np.log(uniforms)), axis=1)
    else:
        y = np.sum(uniforms > probabilities.cumsum(axis=1)[:, :-1], axis=1)
    return layout.columns.assign(y=y, x=x, z=z, tested=tested, w=rng.lognormal(size=len(y)))


@cache
def get_cached_study(name, kind, is_declared):
    """Reading a table takes longer than the tests, so each draw refills one study."""
    return Study(
        simulate_table(name, kind, np.random.default_rng(0)),
        "y ~ x + z + tested",
        get_structure(name).dependence if is_declared else [],
        family="multinomial" if kind == "multinomial" else "ordinal",
        jobs=1,
    )


def fit_table(table, name, kind, is_declared):
    study = get_cached_study(name, kind, is_declared)
    w = (table["w"] / table["w"].mean()).to_numpy() if name == "weighted" else study.w
    X, y = study.X.assign(**table[study.variables]), table["y"].to_numpy(float)
    study.dataset = replace(study.dataset, X=X, y=y, w=w)
    return study, fit_formula(study, study.formula)


def compute_coverage(table, truth):
    """A missing interval counts as a miss."""
    return np.mean((table["low"] <= truth) & (truth <= table["high"]))


def simulate_draw(name, kind, rng):
    """Return the fraction of intervals that cover, and whether each test rejects."""
    table = simulate_table(name, kind, rng)
    study, fit = fit_table(table, name, kind, True)
    results = {}
    if kind != "non-proportional":
        slopes = np.pad(SLOPES[kind], [(1, 1), (0, 0)])
        truth = np.r_[THRESHOLDS, slopes[1:, 0]] if kind == "ordinal" else slopes.T.ravel()
        results["coefficients"] = compute_coverage(fit.tabulate_coefficients(), truth)
        low, high = (compute_probabilities(kind, table["x"] + h, table["z"]) for h in (-1e-5, 1e-5))
        effects = estimate_average_effects(build_response(fit, study.X, study.w, "x"), None)
        results["effects"] = compute_coverage(effects, np.average(high - low, 0, study.w) / 2e-5)
        results["RESET"] = tabulate_class_reset_test(fit)["p_value"][0] < 0.05
    if check := check_proportional_odds(fit):
        p_values = check.terms.set_index("term")["p_value"]
        results |= {"odds": check.is_rejected, **(p_values[["x", "z"]] < 0.05).add_prefix("odds ")}
    if kind == "ordinal" and name in GROUPED:
        undeclared = fit_table(table, name, kind, False)[1]
        results["row-wise odds"] = check_proportional_odds(undeclared).is_rejected
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=500)
    parser.add_argument("--seed", type=int, default=3000)
    parser.add_argument("--data", nargs="*", help="the names of the designs; by default all")
    options = parser.parse_args()
    rows = []
    for number, (name, kind) in enumerate(CASES):
        if not options.data or name in options.data:
            seeds = ([options.seed, number, draw] for draw in range(options.draws))
            draws = pd.DataFrame(simulate_draw(name, kind, np.random.default_rng(s)) for s in seeds)
            rows.append({"data": name, "model": kind, **(100 * draws.mean()).round(1)})
    print(pd.DataFrame(rows).to_string(index=False, na_rep=""))


if __name__ == "__main__":
    main()
