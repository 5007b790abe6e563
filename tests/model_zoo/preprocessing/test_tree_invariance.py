"""Trees depend on no variable's origin or unit, and predict each row by itself."""

import json
from functools import partial

import numpy as np
import pandas as pd
import pytest

import workbench as wb
from cv_schemes import GroupFolds
from model_zoo import Boosted, Forest, SuperLearner, restore
from workbench.search import Refit

MODELS = {
    "boosted": lambda formula, **options: Boosted(formula, max_rounds=40, **options),
    "exact": lambda formula, **options: Forest(formula, n_trees=20, grower="exact", **options),
    "binned": lambda formula, **options: Forest(formula, n_trees=20, grower="binned", **options),
}


def make_table(seed):
    """Values are multiples of 1/64, so that a large origin loses none of their digits."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"x": rng.integers(640, size=300) / 64, "z": rng.integers(5, size=300) * 1.0})
    X["g"], X["f"] = rng.integers(30, size=300), rng.choice(list("abc"), 300)
    noise = rng.normal(0, 0.3, 300)
    return X.assign(y=((np.sin(X["x"]) + X["z"] / 4 + (X["f"] == "a") + noise) * 64).round() / 64)


def draw_origin_and_unit(rng):
    """A power of 2 adds no rounding error, which could move a value across a threshold."""
    unit = 3 * 2.0 ** rng.integers(-100, 100)
    return unit * rng.choice([-1e10, 0, 1e6, 1e10]), unit


def change_units(table, seed, names=("x", "z")):
    rng, changed = np.random.default_rng(seed), table.copy()
    for name in names:
        origin, unit = draw_origin_and_unit(rng)
        changed[name] = origin + unit * table[name]
    return changed


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("name", MODELS)
def test_predictions_ignore_each_predictors_origin_and_unit(name, seed):
    table = make_table(seed)
    table.loc[:: 7 + seed, "z"] = np.nan
    family = ("gaussian", "binomial", "poisson")[seed % 3]
    y = (table["y"], 1 * (table["y"] > 1), np.exp(table["y"]).round())[seed % 3].to_numpy()
    model = MODELS[name]("x + z + f", family=family, cv=GroupFolds("g"))
    expected, actual = (
        model.fit(X[:200], y[:200]).predict(X[200:]) for X in (table, change_units(table, seed))
    )
    assert actual == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize(
    ("name", "origin", "unit"),
    [*((name, *pair) for name in MODELS for pair in [(0, 1e-12), (1e9, 1)]), ("stack", -1e15, 1e8)],
)
def test_predictions_follow_the_outcomes_origin_and_unit(name, origin, unit):
    table = make_table(0)
    model = MODELS.get(name, SuperLearner)("x + z + f", cv=GroupFolds("g"))
    expected = model.fit(table, table["y"]).predict(table)
    actual = model.fit(table, origin + unit * table["y"]).predict(table)
    # An origin of 1e9 leaves 7 digits, and the stack's optimiser amplifies their rounding.
    assert (actual - origin) / unit == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("distribution", ["outlier", "orders of magnitude", "two clusters"])
def test_small_differences_survive_beside_large_ones(name, distribution):
    position = np.random.default_rng(0).uniform(size=600)
    x = {
        "outlier": np.r_[1e15, position[1:]],
        "orders of magnitude": 10 ** (40 * position - 40),
        "two clusters": position + 1.7e9 * (position > 0.5),
    }[distribution]
    X, y = pd.DataFrame({"x": x}), np.sin(12 * position)
    assert MODELS[name]("x").fit(X[:400], y[:400]).score(X[400:], y[400:]) > 0.95


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", MODELS)
def test_a_prediction_depends_on_no_other_row_and_survives_saving(name, seed):
    table = change_units(make_table(seed), seed)
    model = MODELS[name]("x + z + f").fit(table[:200], table["y"][:200])
    new = table[200:215].assign(f=list("abcd?") * 3)
    new.loc[[200, 201], "x"] = np.nan, 1e300
    restored = restore(json.loads(json.dumps(model.export(), allow_nan=False)))
    separately = [restored.predict(new.iloc[[index]])[0] for index in range(len(new))]
    assert model.predict(new) == pytest.approx(separately, rel=1e-12)


@pytest.mark.parametrize("name", MODELS)
def test_a_saved_model_without_knots_splits_on_raw_values(name):
    X = pd.DataFrame({"x": np.tile([1.0, 2, 3], 40)})  # These values equal their rescaled ones.
    model = MODELS[name]("x").fit(X, X["x"] ** 2)
    saved = model.export()
    del saved["features"]["knots"]
    assert restore(saved).predict(X) == pytest.approx(model.predict(X))


def test_shap_values_forest_tests_and_curves_ignore_origin_and_unit():
    table = make_table(1)
    changed = table.assign(x=1.7e9 + 60 * table["x"], z=1e-9 * table["z"])
    studies = [wb.Study(data, "y ~ x + z", [GroupFolds("g")], jobs=1) for data in (table, changed)]
    expected, actual = (wb.explain(study).shap.build_interaction_array() for study in studies)
    assert actual == pytest.approx(expected)
    expected, actual = (wb.forest_tests(study, n_trees=20, at="mean") for study in studies)
    assert np.log(actual.tests["p_value"]).tolist() == pytest.approx(
        np.log(expected.tests["p_value"]).tolist(), rel=1e-3
    )
    assert actual.curves["estimate"].tolist() == pytest.approx(expected.curves["estimate"].tolist())
    assert set(actual.curves["value"]) <= {*changed["x"], *changed["z"]}


def test_scores_agree_across_the_three_unit_files(faults_directory):
    scores = []
    for name in ("plain", "tiny", "offset"):
        table = pd.read_csv(faults_directory / f"units_{name}.csv")
        training, test = table[table["g"] % 4 > 0], table[table["g"] % 4 == 0]
        classes = partial(Forest, n_trees=20), Boosted, SuperLearner, Refit
        models = [model_class("y ~ x + z", cv=GroupFolds("g")) for model_class in classes]
        scores.append([model.fit(training).score(test) for model in models])
    assert min(scores[0][1:]) > 0.8
    for actual in scores[1:]:
        assert actual[:-1] == pytest.approx(scores[0][:-1], abs=1e-6)
    # The refit's knots and periods are round numbers in the variable's own unit, so only a unit
    # that differs by a power of 10 gives the same candidates.
    assert scores[1][-1] == pytest.approx(scores[0][-1], abs=1e-6)
    assert scores[2][-1] == pytest.approx(scores[0][-1], abs=0.01)


@pytest.mark.parametrize("model_class", [Boosted, Forest, SuperLearner, Refit])
def test_a_formula_without_predictors_gives_the_rate(model_class):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"years": rng.uniform(1, 5, 200)})
    y = rng.poisson(2 * X["years"])
    model = model_class("offset(log(years))", family="poisson").fit(X, y)
    expected = X["years"] * y.sum() / X["years"].sum()
    assert model.predict(X) == pytest.approx(expected.to_numpy(), rel=0.02)


@pytest.mark.parametrize("name", MODELS)
def test_trees_fit_a_noncanonical_link_with_an_offset(name):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": np.tile([0.0, 1], 1000), "size": rng.uniform(1, 5, 2000)})
    y = rng.gamma(5, X["size"] * (1 + X["x"]) / 5)
    model = MODELS[name]("x + offset(log(size))", family="gamma").fit(X, y)
    new = pd.DataFrame({"x": [0.0, 1], "size": 100.0})
    # Each mean has a relative standard error of 1.4%.
    assert model.predict(new) == pytest.approx([100, 200], rel=0.05)
