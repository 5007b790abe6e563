"""Every step of a study whose formula has absorbed or random effects."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import workbench as wb
from cv_schemes import GroupFolds, RandomFolds
from model_zoo import Boosted, Forest, restore
from model_zoo.boosting.shap_values import Shap
from workbench.search import Refit

FORMULA = "y ~ x + d | state + year"


def draw_panel(unit_count=30, period_count=10, square=0.3, seed=0):
    rng = np.random.default_rng(seed)
    state, year = (codes.ravel() for codes in np.indices((unit_count, period_count)))
    effect = rng.normal(size=unit_count)[state]
    x, error = rng.normal(size=(2, len(state)))
    x += effect / 2
    signal = 0.5 * x + square * x**2 + np.sin(year)
    return pd.DataFrame(
        {
            **{"state": state, "year": year, "x": x, "d": rng.integers(2, size=len(x))},
            "y": signal + 3 * effect + 0.5 * error,
            "event": rng.binomial(1, expit(2 * signal + 2 * effect)),
            "count": rng.poisson(np.exp(0.7 * signal + effect)),
        }
    )


def make_study(table, formula=FORMULA, **options):
    return wb.Study(table, formula, [GroupFolds("state")], jobs=1, **options)


def compute_within_r2(table, splits):
    """Fit dummies by least squares, and centre the test residuals of each state."""
    dummies = pd.get_dummies(table[["state", "year"]].astype(str)).to_numpy(float)
    y, losses = table["y"].to_numpy(), np.zeros(2)
    for train, test in splits:
        for index, matrix in enumerate([np.c_[table[["x", "d"]], dummies], dummies]):
            errors = pd.Series(y[test] - matrix[test] @ np.linalg.lstsq(matrix[train], y[train])[0])
            means = errors.groupby(table["state"].to_numpy()[test]).transform("mean")
            losses[index] += ((errors - means) ** 2).sum()
    return 1 - losses[0] / losses[1]


def test_headline_is_the_within_score_of_dummy_regressions():
    table = draw_panel()
    result = wb.compare_schemes(study := make_study(table), ["hypothesis"])
    scores = result.scores.query("scheme == 'group'").set_index("metric")["estimate"]
    assert list(scores.index[:4]) == ["within_r2", "r2", "rmse", "mae"]
    assert scores["within_r2"] == pytest.approx(compute_within_r2(table, study.get_splits()))
    assert "within_r2" in set(result.optimism["metric"])
    assert "left by the fixed effects of state and year" in result.answers()[0]


def test_holdout_has_the_within_score():
    table = draw_panel()
    result = wb.open_holdout(study := make_study(table, holdout=0.3), ["hypothesis"])
    expected = compute_within_r2(table, [(study.rows, study.dataset.holdout.rows)])
    assert result.scores.set_index("metric")["estimate"]["within_r2"] == pytest.approx(expected)
    assert result.answers()[0].startswith("Within R² on 100 sealed rows")


def test_binary_within_score_is_the_conditional_likelihood_at_the_fitted_slope():
    table = draw_panel(200, 2)
    study = make_study(table, "event ~ x | state")
    losses = []
    for train, test in study.get_splits():
        slope = study.build_model("hypothesis").fit(study.X.iloc[train], study.y[train]).coef_[1]
        changes = table.iloc[np.sort(test)].groupby("state")[["x", "event"]].diff().dropna()
        changes = changes[changes["event"] != 0]
        losses += list(np.logaddexp(0, -slope * changes["x"] * changes["event"]))
    held = study.evaluate(["hypothesis"])["hypothesis"].held_out
    expected = 1 - np.mean(losses) / np.log(2)
    assert study.scorer.score(held, study.metric).estimate == pytest.approx(expected, abs=1e-5)


def test_guns_headline_names_the_dominant_state(corpus_directory):
    terms = "law + prisoners + afam + cauc + male + population + income + density"
    study = make_study(corpus_directory / "guns.csv", f"log(violent) ~ {terms} | state + year")
    result = wb.compare_schemes(study, ["hypothesis"])
    assert "has within R² -2.5" in result.answers()[0]
    assert "One unit, state District of Columbia, makes" in result.answers()[0]
    assert wb.explain(study).importance["importance"].iloc[0] > 0.01


def test_dominant_unit_is_named_without_effects(pupils):
    pupils.loc[pupils["school"] == "s007", "score"] += 30
    study = wb.Study(pupils, "score ~ age + log(income)", [GroupFolds("school")], jobs=1)
    result = wb.compare_schemes(study, ["hypothesis"])
    held = result.held_out["group"]["hypothesis"]
    is_other = pupils["school"].to_numpy()[held.row] != "s007"
    y = study.y[held.row][is_other]
    expected = 1 - np.mean((y - held.predicted[is_other]) ** 2) / y.var()
    assert "One unit, school s007, makes" in result.answers()[0]
    assert f"scored without it, the R² is {expected:.3f}" in result.answers()[0]


@pytest.mark.parametrize("effects", ["| state + year", "+ (1 | state) + (1 | year)"])
def test_shap_values_are_net_of_the_effects(effects):
    table = draw_panel()
    values = wb.explain(make_study(table, f"y ~ x + d {effects}")).values
    assert list(values) == ["x", "d"]
    # Trees without the effects give x a slope of 1.7.
    expected = 0.5 * table["x"] + 0.3 * table["x"] ** 2
    assert (values["x"] - expected).std() < 0.35 * expected.std()


def test_random_effects_leave_a_group_level_variable_to_the_trees():
    table = draw_panel(60, 8)
    table["z"] = np.random.default_rng(1).normal(size=60)[table["state"]]
    trees = Boosted("x + z + (1 | state)", cv=RandomFolds()).fit(table, table["y"] + 5 * table["z"])
    slope = np.polyfit(table["z"], trees.compute_shap_values(table)[:, 1], 1)[0]
    assert slope == pytest.approx(5, abs=1)


@pytest.mark.parametrize("estimator", [Boosted(n_rounds=20), Forest(n_trees=20)])
@pytest.mark.parametrize(("outcome", "family"), [("event", "binomial"), ("count", "poisson")])
def test_trees_with_effects_are_restored_from_json(estimator, outcome, family):
    table = draw_panel()
    model = estimator.set_params(formula=f"{outcome} ~ x | state + year", family=family)
    restored = restore(json.loads(json.dumps(model.fit(table[:250]).export())))
    assert restored.predict(table) == pytest.approx(model.predict(table))
    assert restored.unusual(table)["new group"] == 50


@pytest.mark.parametrize(
    ("outcome", "family"), [("y", "gaussian"), ("event", "binomial"), ("count", "poisson")]
)
def test_search_finds_a_curve_and_leaves_a_right_formula(outcome, family):
    model = Refit(f"{outcome} ~ x + d | state + year", family=family, cv=GroupFolds("state"))
    assert {"square(x)", "hinge(x)"} & {
        *model.fit(draw_panel(80, square=0.4)).details_["signatures"]
    }
    assert model.rhs_.endswith("| state + year")
    assert model.fit(draw_panel(80, square=0)).changes_ == []


def test_search_finds_a_curve_under_large_random_slopes():
    model = Refit("y ~ x + d + (x | state)", cv=GroupFolds("state"))
    for square in (0.15, 0):
        table = draw_panel(40, 15, square)
        slopes = 2 * np.random.default_rng(1).normal(size=40)[table["state"]]
        table["y"] += slopes * table["x"] - np.sin(table["year"])
        assert bool(model.fit(table).changes_) == bool(square)


def test_headline_says_that_remaining_dummies_count_as_the_model():
    study = make_study(draw_panel(), "y ~ x + C(state) + C(year)")
    answer = wb.compare_schemes(study, ["hypothesis"]).answers()[0]
    assert "fixed effects of state that" in answer
    assert "The fit of C(year) counts as the model's" in answer


def test_benchmark_and_refit_recover_the_square():
    result = wb.refit(make_study(draw_panel(), folds=2))
    scores = result.headline
    assert min(scores["benchmark"], scores["refit"]) > scores["hypothesis"] + 0.15
    assert "takes within R² from" in result.answers()[0]


@pytest.mark.parametrize("formula", [FORMULA, "y ~ x + d + C(state) + C(year)"])
def test_covariance_optimism_equals_that_of_dummies(formula):
    table, options = draw_panel(10), {"covariance": np.kron(np.eye(10), np.ones((10, 10)))}
    dummies = wb.Study(table, "y ~ x + d + C(state) + C(year)", jobs=1)
    expected = wb.covariance_optimism(dummies, **options).errors.iloc[0]
    errors = wb.covariance_optimism(make_study(table, formula), draws=2, **options).errors
    assert list(errors["scheme"]) == ["random", "group"]
    assert errors["corrected"][0] == pytest.approx(expected["corrected"])


@pytest.mark.parametrize("options", [{"test": "additivity"}, {"features": ["x", "state"]}])
def test_forest_tests_take_a_held_out_factor_as_a_variable(options):
    study = make_study(draw_panel(), "y ~ x + C(state)")
    result = wb.forest_tests(study, n_trees=20, curves=False, **options)
    assert list(result.tests["features"]) == [["x"], ["state"]]


def test_forest_test_ignores_a_variable_that_only_tracks_the_effects():
    table = draw_panel(40)
    noise = np.random.default_rng(1).normal(size=len(table))
    table["d"] = table.groupby("state")["y"].transform("mean") + noise
    result = wb.forest_tests(make_study(table), n_trees=60)
    assert result.tests["p_value"][0] < 0.01 < result.tests["p_value"][1]
    assert result.curves.empty and "There are no curves" in result.warnings[0]


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_boosting_learns_a_variable_that_varies_mostly_between_levels(family):
    table, rng = draw_panel(60), np.random.default_rng(1)
    table["x"] = rng.normal(size=60)[table["state"]] + rng.normal(size=len(table)) / 10
    link = 4 + table["x"] + rng.normal(size=60)[table["state"]] / 2
    table["y"] = rng.normal(link, 0.05) if family == "gaussian" else rng.poisson(np.exp(link))
    model = Boosted(FORMULA, family=family, cv=GroupFolds("state")).fit(table)
    values = model.compute_shap_values(table)
    assert np.polyfit(table["x"], values[:, 0], 1)[0] == pytest.approx(1, abs=0.2)
    assert values.sum(axis=1) == pytest.approx(model.predictor_.predict_link(table), abs=1e-4)
    pairs = model.compute_shap_values(table, interactions=True)
    assert pairs.sum(axis=2) == pytest.approx(values, abs=1e-4)
    shap = Shap.from_trees(model, table, np.ones(len(table)))
    assert shap.values == pytest.approx(values[:, :-1], abs=1e-4)
