"""How often the refit changes a true ordinal or multinomial formula, and finds a missing term."""

import argparse

import numpy as np
import pandas as pd

from cv_schemes import GroupFolds
from workbench.search import Refit

GROUP_COUNT, GROUP_SIZE = 40, 25
MISSING_TERMS = {
    "none": lambda X: 0,
    "x^2": lambda X: 0.5 * X["x"] ** 2,
    "x:z": lambda X: 0.6 * X["x"] * X["z"],
}


def search_once(family: str, missing: str, seed: int) -> list[str]:
    """The terms added to `x + z + u` on grouped rows whose truth also has the `missing` term."""
    rng, group = np.random.default_rng(seed), np.repeat(np.arange(GROUP_COUNT), GROUP_SIZE)
    values = rng.normal(0, 0.8, (len(group), 3)) + rng.normal(0, 0.6, (GROUP_COUNT, 3))[group]
    X = pd.DataFrame(values, columns=["x", "z", "u"]).assign(group=group)
    link = (
        X["x"] - 0.5 * X["z"] + MISSING_TERMS[missing](X) + rng.normal(0, 0.5, GROUP_COUNT)[group]
    )
    if family == "ordinal":
        y = np.digitize(rng.logistic(link), [-1, 0, 1.5])
    else:
        y = rng.gumbel(np.c_[0 * link, link, 0.5 * X["u"], -link / 2]).argmax(axis=1)
    return Refit("x + z + u", family=family, cv=GroupFolds("group")).fit(X, y).added_


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=60, help="a third as many with a missing term")
    draw_count = parser.parse_args().draws
    print("| Family | Missing term | Draws | Changed | Terms added, mean |\n|---|---|--:|--:|--:|")
    for family in ("ordinal", "multinomial"):
        for missing in MISSING_TERMS:
            seeds = range(draw_count if missing == "none" else draw_count // 3)
            counts = np.array([len(search_once(family, missing, seed)) for seed in seeds])
            print(
                f"| {family} | {missing} | {len(seeds)} | {np.mean(counts > 0):.0%} "
                f"| {counts.mean():.2f} |",
                flush=True,
            )
