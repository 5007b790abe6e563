"""Coverage of 95% intervals for a coefficient and its average marginal effect.

Run `python -m benchmarks.effect_coverage [DRAWS [DESIGN ...]]`.
"""

import sys
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

from cv_schemes import GroupFolds
from workbench import Study
from workbench.inference.formula_fit import fit_formula
from workbench.inference.marginal_effects import Response, estimate_average_effects

Simulation = tuple[Study, float, float]
"""A study, the true coefficient of x, and its true average marginal effect."""


def simulate_panel_logit(
    rng: np.random.Generator,
    unit_count: int,
    sizes: tuple[int, int],
    second_levels: int = 0,
    weighted: bool = False,
    declared: bool = True,
    binary: bool = False,
) -> Simulation:
    """Each unit has `sizes[0]` to `sizes[1]` rows, and an effect that is correlated with x."""
    g = np.repeat(np.arange(unit_count), rng.integers(*sizes, unit_count, endpoint=True))
    effects = rng.normal(size=unit_count)[g]
    table = pd.DataFrame({"g": g, "w": rng.uniform(0.3, 3, len(g))})
    if second_levels:
        table["t"] = rng.integers(second_levels, size=len(g))
        effects = effects + rng.normal(0, 0.7, second_levels)[table["t"]]
    x = effects / 2 + rng.normal(size=len(g))
    x = 1.0 * (x > 0) if binary else x
    probability = expit(x + effects)
    table = table.assign(x=x, y=1 * (rng.random(len(g)) < probability))
    slopes = expit(1 + effects) - expit(effects) if binary else probability * (1 - probability)
    formula = "y ~ x + C(g)" + " + C(t)" * bool(second_levels)
    dependence = [GroupFolds("g")] if declared else []
    study = Study(table, formula, dependence, weights="w" if weighted else None, jobs=1)
    return study, 1.0, float(slopes.mean())


def simulate_random_slopes(
    rng: np.random.Generator, family: str, group_count: int = 50, size: int = 20
) -> Simulation:
    """The true effect is the average over the population of groups."""

    def simulate_groups(count: int) -> tuple[np.ndarray, ...]:
        g = np.arange(count * size) // size
        intercepts, innovation = rng.normal(size=(2, count))[:, g]
        x, slopes = rng.normal(size=len(g)), 0.3 + 0.2 * intercepts + 0.2 * innovation
        link = 0.5 + 0.6 * intercepts + slopes * x
        mean = {"gaussian": link, "binomial": expit(link), "poisson": np.exp(link)}[family]
        rates = {"gaussian": 1, "binomial": mean * (1 - mean), "poisson": mean}[family]
        return g, x, mean, slopes * rates

    g, x, mean, _ = simulate_groups(group_count)
    if family == "gaussian":
        y = rng.normal(mean)
    else:
        y = rng.poisson(mean) if family == "poisson" else rng.binomial(1, mean)
    table = pd.DataFrame({"g": g, "x": x, "y": y})
    study = Study(table, "y ~ x + (1 + x | g)", [GroupFolds("g")], family=family, jobs=1)
    return study, 0.3, float(simulate_groups(10_000)[3].mean())


def simulate_random_intercepts(rng: np.random.Generator) -> Simulation:
    g, x = np.arange(1200) // 4, rng.normal(size=1200)
    y = rng.binomial(1, expit(x + rng.normal(0, 2, 300)[g]))
    population = expit(rng.normal(0, np.sqrt(5), 200_000))
    study = Study(pd.DataFrame({"g": g, "x": x, "y": y}), "y ~ x + (1 | g)", jobs=1)
    return study, 1.0, float(np.mean(population * (1 - population)))


def simulate_absorbed_counts(rng: np.random.Generator) -> Simulation:
    g = np.arange(1200) // 4
    x = rng.normal(size=1200)
    mean = np.exp(x + rng.normal(-1, 0.5, 300)[g])
    table = pd.DataFrame({"g": g, "x": x, "y": rng.poisson(mean)})
    study = Study(table, "y ~ x + C(g)", [GroupFolds("g")], family="poisson", jobs=1)
    return study, 1.0, float(mean.mean())


def simulate_missing_confounder(rng: np.random.Generator) -> Simulation:
    z, innovation, noise = rng.normal(size=(3, 600))
    table = pd.DataFrame({"x": z + innovation, "z": z, "y": z + noise})
    table.loc[rng.random(600) < expit(table["x"] - 1), "z"] = np.nan
    return Study(table, "y ~ x + z", impute=True, jobs=1), 0.0, 0.0


_panel = partial(simulate_panel_logit, unit_count=300)
DESIGNS: dict[str, Callable[[np.random.Generator], Simulation]] = {
    "pairs": partial(_panel, sizes=(2, 2)),
    "short": partial(_panel, sizes=(4, 4)),
    "undeclared": partial(_panel, sizes=(4, 4), declared=False),
    "binary": partial(_panel, sizes=(4, 4), binary=True),
    "unbalanced": partial(_panel, sizes=(1, 9)),
    "weighted": partial(_panel, sizes=(4, 4), weighted=True),
    "periods": partial(_panel, sizes=(4, 4), second_levels=4),
    "two-way": partial(_panel, unit_count=150, sizes=(8, 8), second_levels=120),
    "slopes-gaussian": partial(simulate_random_slopes, family="gaussian"),
    "slopes-binomial": partial(simulate_random_slopes, family="binomial"),
    "slopes-poisson": partial(simulate_random_slopes, family="poisson"),
    "intercepts-binomial": simulate_random_intercepts,
    "absorbed-poisson": simulate_absorbed_counts,
    "imputed": simulate_missing_confounder,
}


def measure_coverage(design: str, draw_count: int, seed: int = 0) -> pd.DataFrame:
    """For the coefficient and the effect: the truth, the mean estimate, and the coverage."""
    rng, tables = np.random.default_rng(seed), []
    for _ in range(draw_count):
        study, coefficient, effect = DESIGNS[design](rng)
        study = study.complete_cases
        fit = fit_formula(study, study.formula, "x")
        contrast = np.eye(len(fit.coef))[[fit.names.index("x")]]
        tables += [
            fit.estimate_functions(contrast @ fit.coef, contrast).assign(
                of="coefficient", truth=coefficient
            ),
            estimate_average_effects(Response(fit, study.X, study.w, "x"), None).assign(
                of="effect", truth=effect
            ),
        ]
    draws = pd.concat(tables, ignore_index=True)
    draws["coverage"] = 100 * draws["truth"].between(draws["low"], draws["high"])
    return draws.groupby("of")[["truth", "estimate", "se", "coverage"]].mean()


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 200
    for name in sys.argv[2:] or DESIGNS:
        print(name, measure_coverage(name, count).round(3).to_string(), sep="\n", flush=True)
