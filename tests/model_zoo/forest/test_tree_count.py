"""The number of trees that predictions need."""

import numpy as np
import pandas as pd
import pytest

from model_zoo.forest import Forest, estimator
from model_zoo.forest.tree_count import MAX_NOISE_FRACTION


@pytest.fixture(autouse=True)
def tune_small_tables(monkeypatch):
    monkeypatch.setattr(estimator, "MIN_TUNING_ROWS", 0)


def simulate_table(slope, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(3000, 3)), columns=list("abc"))
    return X, 10 + slope * X["a"] + rng.normal(size=3000)


def test_the_tuned_count_meets_the_monte_carlo_tolerance():
    forest = Forest(tune_trees=True, grower="binned").fit(*simulate_table(1.5, 0))
    X, y = simulate_table(1.5, 1)
    per_tree = forest.predictor_.predict_per_tree(X)
    noise = per_tree.var(axis=0).mean() / len(per_tree)
    assert 50 < forest.details_["trees"] == len(per_tree) < 500
    # The count is estimated from 8 trees.
    assert noise / np.mean((forest.predict(X) - y) ** 2) == pytest.approx(MAX_NOISE_FRACTION, 0.25)


def test_a_forest_that_explains_nothing_keeps_all_its_trees():
    forest = Forest(n_trees=100, tune_trees=True, grower="binned").fit(*simulate_table(0, 0))
    assert forest.details_["trees"] == 100
