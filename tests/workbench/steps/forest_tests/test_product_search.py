"""The search for products, on variables that are constant in groups."""

import numpy as np
import pandas as pd

from cv_schemes.splitters import GroupFolds
from workbench.steps.forest_tests.columns import ProductSearch
from workbench.steps.forest_tests.problem import ForestData


def count_products(seed: int, group_count: int, interaction: float) -> int:
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(group_count), 10)
    table = pd.DataFrame(rng.normal(size=(group_count, 3))[groups], columns=list("abc"))
    y = rng.normal(size=group_count)[groups] + interaction * (table["a"] * table["b"]).to_numpy()
    problem = ForestData.from_frame(table.assign(g=groups), y, list("abc"), [GroupFolds("g")])
    return len(ProductSearch(problem).find_products((y - y.mean())[:, None], [0, 1, 2]))


def test_group_level_noise_yields_no_products():
    assert sum(count_products(seed, 30, interaction=0) for seed in range(20)) == 0


def test_a_group_level_interaction_yields_a_product():
    assert count_products(0, 200, interaction=1) > 0
