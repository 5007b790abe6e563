import numpy as np
import pandas as pd
import pytest

from model_zoo import Boosted
from model_zoo.boosting import estimator
from model_zoo.memoization import memoize_fits


def test_deep_trees_reuse_the_default_trees_choice_for_a_large_factor(monkeypatch):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=900), "code": rng.integers(150, size=900).astype(str)})
    y = X["x"] + rng.normal(size=900)
    calls, choose_rounds = [], estimator.choose_rounds

    def record_call(data, parameters, *arguments):
        calls.append((parameters["max_depth"], parameters["max_cat_to_onehot"]))
        return choose_rounds(data, parameters, *arguments)

    monkeypatch.setattr(estimator, "choose_rounds", record_call)
    with memoize_fits():
        Boosted("x + code").fit(X, y)
        Boosted("x + code", max_depth=7, min_leaf=20).fit(X, y)
    # The factor is noise, which partitions overfit.
    assert calls == [(4, 151), (4, 4), (7, 151)]


@pytest.mark.parametrize(("effect", "expected"), [(0, 151), (2, 4)])
def test_partitions_are_abandoned_early_only_if_they_are_behind(effect, expected, monkeypatch):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=1500), "code": np.arange(1500) % 150})
    y = np.sin(3 * X["x"]) + effect * rng.normal(size=150)[X["code"]] + rng.normal(0, 0.3, 1500)
    results, choose_rounds = [], estimator.choose_rounds

    def record_result(*arguments):
        results.append(choose_rounds(*arguments))
        return results[-1]

    monkeypatch.setattr(estimator, "choose_rounds", record_result)
    Boosted("x + C(code)", max_rounds=80).fit(X, y)
    assert min(results, key=lambda r: r.deviance).parameters["max_cat_to_onehot"] == expected
    assert (results[1].rounds <= 25) == (effect == 0)


def test_a_split_tries_only_max_split_variables():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 8))).add_prefix("x")
    trees = (Boosted(n_rounds=20, max_depth=1, max_split_variables=n) for n in (None, 1))
    used_counts = [
        (model.fit(X, np.sign(X["x0"].to_numpy())).summary()["share"] > 0).sum() for model in trees
    ]
    assert used_counts[0] == 1 < used_counts[1]


def test_a_split_tries_half_the_variables_of_a_wide_table():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 120))).add_prefix("x")
    default, half, every = (
        Boosted(n_rounds=5, max_split_variables=count).fit(X, X["x0"] ** 3).predict(X).tolist()
        for count in (None, 60, 120)
    )
    assert default == half != every
