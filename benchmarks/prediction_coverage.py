"""Coverage of `predict`'s intervals on new groups, overall and for small and large predictions.

python -m benchmarks.prediction_coverage [--draws 40]
"""

import argparse
from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.special import expit

import workbench as wb
from cv_schemes import GroupFolds
from cv_schemes.typing import FloatArray
from workbench.prediction.model_file import fit_held_out_errors

GROUP_SIZE, NEW_GROUP_COUNT = 10, 400
type Sampler = Callable[[np.random.Generator, FloatArray], FloatArray]


def draw_tweedie(rng: np.random.Generator, link: FloatArray) -> FloatArray:
    """Draw amounts with power 1.5 and dispersion 1."""
    return rng.gamma(rng.poisson(2 * np.exp(link / 2)), np.exp(link / 2) / 2)


# Per outcome: the family, the true range, and the sampler given the linear predictor.
DESIGNS: dict[str, tuple[str, tuple[float, float], Sampler]] = {
    "unbounded": ("gaussian", (-np.inf, np.inf), lambda rng, link: rng.normal(link)),
    "percent, many at 100": (
        "gaussian",
        (-np.inf, 100),
        lambda rng, link: np.minimum(rng.normal(95 + 10 * link, 10), 100),
    ),
    "five-point item": (
        "gaussian",
        (1, 5),
        lambda rng, link: np.clip(rng.normal(3 + link).round(), 1, 5),
    ),
    "skewed amount": ("gaussian", (0, np.inf), lambda rng, link: rng.gamma(3, np.exp(link / 2))),
    "count": ("poisson", (0, np.inf), lambda rng, link: rng.poisson(np.exp(1 + link))),
    "overdispersed count": (
        "negative_binomial",
        (0, np.inf),
        lambda rng, link: rng.poisson(rng.gamma(2, np.exp(1 + link) / 2)),
    ),
    "share": (
        "binomial",
        (0, 1),
        lambda rng, link: rng.beta(8 * expit(1 + link), 8 * expit(-1 - link)),
    ),
    "positive amount": ("gamma", (0, np.inf), lambda rng, link: rng.gamma(2, np.exp(link) / 1e4)),
    "amount with zeros": ("tweedie", (0, np.inf), draw_tweedie),
}


def draw_table(rng: np.random.Generator, sampler: Sampler, group_count: int) -> pd.DataFrame:
    """Draw groups with a random intercept."""
    group = np.repeat(np.arange(group_count), GROUP_SIZE)
    x = rng.normal(size=len(group))
    link = x + rng.normal(0, 0.3, group_count)[group]
    return pd.DataFrame({"y": sampler(rng, link), "x": x, "group": group})


def measure_coverage(name: str, group_count: int, seed: int) -> dict[str, float]:
    """Return the coverage of 95% intervals in one draw of the design `name`."""
    family, (minimum, maximum), sampler = DESIGNS[name]
    rng = np.random.default_rng(seed)
    table, new = (draw_table(rng, sampler, count) for count in (group_count, NEW_GROUP_COUNT))
    study = wb.Study(table, "y ~ x", [GroupFolds("group")], family=family, jobs=1)
    held = study.evaluate(["hypothesis"])["hypothesis"].held_out
    errors = fit_held_out_errors(study, {"hypothesis": held})["hypothesis"]
    predicted = study.fit("hypothesis").predict(new)
    low, high = errors.compute_interval(predicted, 0.95)
    is_covered = new["y"].between(low, high).to_numpy()[np.argsort(predicted)]
    tenth = len(new) // 10
    return {
        "all rows": is_covered.mean(),
        "lowest tenth": is_covered[:tenth].mean(),
        "highest tenth": is_covered[-tenth:].mean(),
        "outside range": np.mean((low < minimum) | (high > maximum)),
        "false limit": (errors.minimum or -np.inf) > minimum
        or (errors.maximum or np.inf) < maximum,
    }


def main() -> None:
    """Print the mean over draws for each design and size."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=40)
    seeds = range(parser.parse_args().draws)
    rows = {
        (name, count * GROUP_SIZE): pd.DataFrame(
            measure_coverage(name, count, s) for s in seeds
        ).mean()
        for name in DESIGNS
        for count in (30, 300)
    }
    print(pd.DataFrame(rows).T.round(3).to_string())


if __name__ == "__main__":
    main()
