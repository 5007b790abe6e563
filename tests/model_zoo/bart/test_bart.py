"""BART, against stochtree's own predictions and closed forms."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from cv_schemes.errors import InputError
from model_zoo import BART
from model_zoo.bart.draws import ForestDraws

SMALL = {"n_trees": 20, "n_chains": 1}


def simulate_rows(row_count=400, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.uniform(-1, 1, (row_count, 2)), columns=["x", "z"])
    table["g"] = rng.choice(list("abcd"), row_count)
    table["signal"] = 2 * table["x"] * table["z"] + table["g"].isin(["a", "c"])
    return table.assign(y=table["signal"] + rng.normal(0, 0.3, row_count))


def test_stored_draws_equal_stochtrees_predictions(monkeypatch):
    from stochtree import BARTModel

    monkeypatch.setattr("model_zoo.bart.draws.MAX_BATCH_CELLS", 10_000)
    table, peer = simulate_rows(), BARTModel()
    matrix, settings = table[["x", "z"]].to_numpy(), {"random_seed": 0, "standardize": False}
    peer.sample(matrix, table["y"].to_numpy(), num_mcmc=5, general_params=settings)
    draws = ForestDraws.from_containers([peer.forest_container_mean])
    actual = np.hstack(list(draws.iterate_predictions(matrix))).T
    assert_allclose(actual, peer.predict(matrix, terms="y_hat"), atol=1e-10)


def test_it_finds_a_product_and_a_factor_and_repeats_with_its_seed():
    table, new = simulate_rows(), simulate_rows(seed=1)
    first, second, other = (
        BART("y ~ x + z + g", random_state=seed, **SMALL).fit(table) for seed in (0, 0, 1)
    )
    assert first.score(new.drop(columns="y"), new["signal"]) > 0.9
    assert np.array_equal(first.predict(new), second.predict(new))
    assert not np.array_equal(first.predict(new), other.predict(new))
    assert_allclose(first.predict_draws(new).mean(axis=1), first.predict(new))


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_weights_give_the_weighted_mean(family):
    table, y = simulate_rows(), np.arange(400) % 2
    model = BART("x", family=family, **SMALL).fit(table, y, 1 + 8 * y)
    assert model.predict(table).mean() == pytest.approx(0.9, abs=0.03)


def test_an_offset_is_added_to_every_draw():
    table = simulate_rows().eval("shift = 100 * z").eval("y = x + shift")
    model = BART("y ~ x + offset(shift)", **SMALL).fit(table)
    assert_allclose(model.predict_draws(table).T - table["y"].to_numpy(), 0, atol=0.3)


@pytest.mark.parametrize("family", ["poisson", "negative_binomial", "gamma", "tweedie", "ordinal"])
def test_other_families_are_refused_by_name(family):
    with pytest.raises(InputError, match=f"BART does not support the {family} family"):
        BART("x", family=family).fit(simulate_rows(), 1 + np.arange(400) % 3)


def test_a_missing_value_is_refused():
    model = BART("y ~ x + z", **SMALL).fit(simulate_rows(30))
    with pytest.raises(InputError, match="'z' is missing"):
        model.predict(simulate_rows(3).assign(z=[0, np.nan, 1]))
