"""Size and power of the forest's tests, and coverage of its intervals, by simulation.

python -m benchmarks.forest_calibration [--draws 500] [--parts covariance intervals ...]
"""

import argparse
import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.forest_designs import CONFOUNDERS, DEPENDENCE, FEATURES, ROW_COUNT, simulate_table
from cv_schemes import GroupFolds
from cv_schemes.errors import WorkbenchWarning
from model_zoo.forest import Forest
from workbench import Study, forest_tests
from workbench.steps.forest_tests.curves import EffectCurves
from workbench.steps.forest_tests.problem import ForestData
from workbench.steps.forest_tests.step import make_test

SEED = 2027
LONG_ROW_COUNT, NOISE_VARIABLE_COUNT = 45_000, 56
GRID = np.linspace(0.05, 0.95, 5, dtype=np.float32)
POINTS = pd.DataFrame(np.random.default_rng(1).uniform(0.05, 0.95, (20, 4)), columns=FEATURES)

# Per test: structure, case, family, and whether to run the row-wise version too.
PLANS = {
    "covariance": [
        *[(structure, "null", "gaussian", True) for structure in DEPENDENCE],
        ("grouped", "effect", "gaussian", False),
        *[(structure, "correlated", "gaussian", False) for structure in DEPENDENCE],
    ],
    "covariance-more": [
        ("grouped", "correlated", "binomial", False),
        ("grouped", "correlated", "poisson", False),
        ("grouped", "interaction", "gaussian", False),
        *[("independent", case, "gaussian", False) for case in CONFOUNDERS],
    ],
    # On LONG_ROW_COUNT rows, where the forests are bounded.
    "covariance-long": [
        ("grouped", "correlated", "gaussian", False),
        ("grouped", "faint", "gaussian", False),
        ("independent", "confounded", "gaussian", False),
    ],
    # With NOISE_VARIABLE_COUNT more, which the test must screen out.
    "covariance-wide": [
        ("grouped", "null", "gaussian", False),
        ("grouped", "correlated", "gaussian", False),
        ("grouped", "effect", "gaussian", False),
        ("independent", "interaction", "gaussian", False),
        *[("independent", case, "gaussian", False) for case in CONFOUNDERS],
    ],
    # An additive effect is this test's null.
    "additivity": [
        *[(structure, "effect", "gaussian", structure == "grouped") for structure in DEPENDENCE],
        ("grouped", "interaction", "gaussian", False),
    ],
    "tree_exchange": [
        *[(structure, "null", "gaussian", structure == "grouped") for structure in DEPENDENCE],
        ("independent", "correlated", "gaussian", False),
        ("grouped", "effect", "gaussian", False),
    ],
    "chi_square": [
        ("grouped", "null", "gaussian", True),
        ("independent", "correlated", "gaussian", False),
        ("grouped", "effect", "gaussian", False),
    ],
}
# Structure, family, and whether the dependence is declared.
INTERVALS = {
    "intervals": [(structure, "gaussian", True) for structure in reversed(DEPENDENCE)],
    "intervals-more": [
        *[(structure, "gaussian", False) for structure in DEPENDENCE if DEPENDENCE[structure]],
        ("grouped", "binomial", True),
        ("grouped", "poisson", True),
    ],
}


def simulate_tables(
    structure: str, case: str, family: str, draws: int, rows: int = ROW_COUNT, noise_count: int = 0
) -> Iterator[pd.DataFrame]:
    rng = np.random.default_rng([SEED, *f"{structure} {case} {family}".encode()])
    for _ in range(draws):
        table = simulate_table(structure, case, rng, family, rows)
        if noise_count:
            idle = pd.DataFrame(rng.uniform(size=(rows, noise_count))).add_prefix("x_idle")
            # The relevant columns get random indices, so that their order cannot help a test.
            table = table.join(idle).sample(frac=1, axis=1, random_state=rng)
        yield table


def measure_rejection_rate(
    test: str, data: Iterator[pd.DataFrame], dependence: list, family: str
) -> float:
    """The fraction of tables in which x0 is significant at the 5% level."""
    p_values = []
    for seed, table in enumerate(data):
        variables = list(table.filter(regex="^x"))
        problem = ForestData.from_frame(
            table, table["y"].to_numpy(float), variables, dependence, family=family
        )
        p_values.append(make_test(problem, test, seed=seed)([variables.index("x0")]).p_value)
    return float(np.mean(np.array(p_values) <= 0.05))


def measure_coverage(data: Iterator[pd.DataFrame], dependence: list, family: str) -> list[float]:
    """How often 95% limits hold the mean estimate over draws: at rows, and along x0's curve."""
    rows, curves = [], []
    for seed, table in enumerate(data):
        forest = Forest(
            " + ".join(FEATURES),
            family=family,
            dependence=dependence,
            grower="binned",
            random_state=seed,
        ).fit(table, table["y"])
        rows.append(forest.predict_interval(POINTS))
        effects = EffectCurves(forest.predictor_, table, np.ones(len(table)), "average", seed)
        curves.append(effects.estimate_curves(["x0"], 0.95, [GRID]))

    def check_coverage(results: list[pd.DataFrame], low: str, high: str) -> np.ndarray:
        target = np.mean([result["estimate"] for result in results], axis=0)
        return np.array([(result[low] <= target) & (target <= result[high]) for result in results])

    simultaneous = check_coverage(curves, "band_low", "band_high").all(axis=1)
    return [
        check_coverage(rows, "low", "high").mean(),
        check_coverage(curves, "low", "high").mean(),
        simultaneous.mean(),
    ]


def report_test(part: str, draws: int) -> None:
    test, rows = part.partition("-")[0], LONG_ROW_COUNT if part.endswith("-long") else ROW_COUNT
    noise_count = NOISE_VARIABLE_COUNT if part.endswith("-wide") else 0
    print(f"\n{test}: rejections in {draws} draws\n{'':34}declared  row-wise", flush=True)
    for structure, case, family, row_wise in PLANS[part]:
        declared = DEPENDENCE[structure]
        rates = [
            measure_rejection_rate(
                test,
                simulate_tables(structure, case, family, draws, rows, noise_count),
                dependence,
                family,
            )
            for dependence in [declared, *([[]] if row_wise and declared else [])]
        ]
        cells = "".join(f"{rate:10.1%}" for rate in rates)
        print(f"{structure:12}{case:12}{family:8}{cells}", flush=True)


def report_intervals(part: str, draws: int) -> None:
    print(f"\ncoverage in {draws} draws\n{'':30}      rows     curve     whole", flush=True)
    for structure, family, declared in INTERVALS[part]:
        dependence = DEPENDENCE[structure] if declared else []
        rates = measure_coverage(
            simulate_tables(structure, "effect", family, draws), dependence, family
        )
        cells = "".join(f"{rate:10.1%}" for rate in rates)
        version = "declared" if declared else "row-wise"
        print(f"{structure:12}{family:10}{version}{cells}", flush=True)


def report_absorbed(draws: int) -> None:
    """Rejections in panels of 60 units. x0 and x1 track the unit effects, and only x1 matters."""
    print(f"\ncovariance with absorbed effects: rejections in {draws} draws, x0 and x1", flush=True)
    unit = np.repeat(np.arange(60), 10)
    for family in ("gaussian", "binomial", "poisson"):
        rng, p_values = np.random.default_rng([SEED, *family.encode()]), []
        for seed in range(draws):
            effect, (x0, x1, x2) = rng.normal(size=60)[unit], rng.normal(size=(3, len(unit)))
            link = effect + 0.25 * x1 + 0.5 * np.sin(2 * x2)
            outcomes = {
                "gaussian": rng.normal(link),
                "binomial": rng.binomial(1, expit(link)),
                "poisson": rng.poisson(np.exp(link)),
            }
            table = pd.DataFrame(
                {"y": outcomes[family], "x0": x0 + effect, "x1": x1 + effect, "x2": x2}
            )
            options = {"family": family, "seed": seed, "jobs": 1, "cache": False, "progress": False}
            study = Study(
                table.assign(unit=unit), "y ~ x0 + x1 + x2 | unit", [GroupFolds("unit")], **options
            )
            p_values.append(forest_tests(study, ["x0", "x1"], curves=False).tests["p_value"])
        size, power = np.mean(np.array(p_values) <= 0.05, axis=0)
        print(f"{family:10}{size:10.1%}{power:10.1%}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = [*INTERVALS, *PLANS, "absorbed"]
    parser.add_argument("--draws", type=int, default=500)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    options = parser.parse_args()
    warnings.simplefilter("ignore", WorkbenchWarning)
    for part in options.parts:
        if part == "absorbed":
            report_absorbed(options.draws)
        else:
            (report_intervals if part in INTERVALS else report_test)(part, options.draws)


if __name__ == "__main__":
    main()
