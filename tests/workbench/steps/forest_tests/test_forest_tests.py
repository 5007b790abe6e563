import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from matplotlib.figure import Figure
from scipy.special import expit

from cv_schemes.errors import InputError
from cv_schemes.splitters import GroupFolds, TimeFolds
from model_zoo.forest import Forest
from workbench.steps.forest_tests import forest_tests, step
from workbench.steps.forest_tests.additive import AdditiveFit
from workbench.steps.forest_tests.curves import EffectCurves
from workbench.steps.forest_tests.permutation import draw_donor_rows
from workbench.steps.forest_tests.problem import ForestData
from workbench.steps.forest_tests.step import TEST_NAMES, make_test
from workbench.study import Study


def simulate_schools(seed=0, count=40, size=10):
    """`a` matters and `b` does not. `c` is constant within schools, as is part of the noise."""
    rng = np.random.default_rng(seed)
    school = np.repeat(np.arange(count), size)
    a, b, noise = rng.normal(size=(3, count * size))
    c, shared = rng.normal(size=(2, count))[:, school]
    return pd.DataFrame({"y": 2 * a + shared + noise / 2, "a": a, "b": b, "c": c, "school": school})


def make_study(data, formula="y ~ a + b + c", **options):
    return Study(data, formula, [GroupFolds("school")], jobs=1, **options)


def compute_p_values(*arguments, **options):
    return forest_tests(*arguments, curves=False, **options).tests["p_value"].to_numpy()


def compute_rejection_rate(simulate_table, variables, dependence=(), draws=60, **options):
    """How often the default test flags the first variable."""
    p_values = []
    for seed in range(draws):
        data = simulate_table(seed)
        problem = ForestData.from_frame(
            data, data["y"].to_numpy(float), variables, dependence, **options
        )
        p_values.append(make_test(problem, "covariance", n_trees=20, seed=seed)([0]).p_value)
    assert not np.isnan(p_values).any()
    return np.mean(np.array(p_values) <= 0.05)


# With 60 draws, a test of size 5% exceeds 14% less than once in 100 seeds.
def test_a_school_level_feature_is_tested_with_school_level_variance():
    assert compute_rejection_rate(simulate_schools, ["c", "a"], [GroupFolds("school")]) < 0.14
    assert compute_rejection_rate(simulate_schools, ["c", "a"], draws=20) > 0.4


def test_a_correlated_null_feature_is_not_rejected():
    def simulate_table(seed):
        a, b, u, v = np.random.default_rng(seed).normal(size=(4, 400))
        return pd.DataFrame({"x": 2 * a + a * b + u, "a": a, "b": b, "y": a**2 + 3 * a * b + v})

    assert compute_rejection_rate(simulate_table, ["x", "a", "b"]) < 0.14


def test_a_factor_with_many_levels_is_adjusted_for():
    def simulate_table(seed):
        rng, firm = np.random.default_rng(seed), np.repeat(np.arange(150), 3)
        shared = rng.normal(size=150)[firm]
        x, y = shared + rng.normal(size=(2, 450))
        return pd.DataFrame({"x": x, "firm": firm, "y": y})

    assert compute_rejection_rate(simulate_table, ["x", "firm"], categorical=["firm"]) < 0.14


def test_seeing_no_events_in_a_rare_category_is_not_evidence():
    def simulate_table(seed):
        rng = np.random.default_rng(seed)
        a = rng.normal(size=600)
        return pd.DataFrame({"x": np.arange(600) < 25, "a": a, "y": rng.random(600) < expit(a - 4)})

    assert compute_rejection_rate(simulate_table, ["x", "a"], draws=30, family="binomial") < 0.14


@pytest.mark.parametrize("effect", ["b ** 2", "2 * a * b", "2 * sin(6 * b)"])
def test_effects_without_a_slope_are_found(effect):
    data = simulate_schools(size=20)
    assert compute_p_values(make_study(data.eval(f"y = y + {effect}")), "b") < 0.01


@pytest.mark.parametrize("test", TEST_NAMES)
def test_p_values_ignore_the_scale_of_outcome_and_weights(test):
    data = simulate_schools().assign(w=np.arange(400) % 3 + 1.0)
    scaled = data.assign(y=1000 * data["y"], w=data["w"] / 50)
    plain, other = (
        compute_p_values(make_study(d, weights="w"), test=test, n_trees=100, splits=3)
        for d in (data, scaled)
    )
    np.testing.assert_allclose(other, plain, rtol=1e-6)
    assert (plain[0] < 0.01) == (test != "additivity")
    assert plain[1] > 0.05


def test_additivity_finds_the_pair_that_interacts():
    data = simulate_schools(size=20).eval("y = y + a * b + c ** 2")
    p_values = compute_p_values(
        make_study(data), [["a", "b"], ["a", "c"], "b"], "additivity", n_trees=400
    )
    assert (p_values < 0.01).tolist() == [True, False, True]


def test_weights_affect_the_p_value():
    data = simulate_schools(size=20)
    first = np.arange(800) % 2 == 0
    data = data.assign(y=data["y"] + np.where(first, 1, -1) * data["b"], w=np.where(first, 50, 1))
    assert (
        compute_p_values(make_study(data, weights="w"), "b")
        < 0.001
        < 0.05
        < compute_p_values(make_study(data), "b")
    )


def test_a_feature_that_only_raises_exposure_is_not_flagged():
    data, rng = simulate_schools(), np.random.default_rng(1)
    data["e"] = np.exp(data["b"] + 2)
    data["y"] = rng.poisson(data["e"] * np.exp(data["a"] / 2))
    result = forest_tests(
        make_study(data, "y ~ a + b + offset(log(e))", family="poisson"), n_trees=100
    )
    assert (result.tests["p_value"] < 0.05).tolist() == [True, False]
    rates = result.curves.query("feature == 'b'")["estimate"]
    np.testing.assert_allclose(rates, np.exp(data["a"] / 2).mean(), rtol=0.2)


def test_redundant_features_have_only_a_joint_p_value():
    data = simulate_schools().eval("b = a ** 3")
    result = forest_tests(make_study(data), ["b", ["a", "b"]], curves=False)
    assert np.isnan(result.tests["p_value"][0])
    assert result.tests["p_value_adjusted"][1] == result.tests["p_value"][1] < 1e-6
    assert "no p-value for b" in result.warnings[0]


def test_the_result_holds_adjusted_tests_curves_and_a_figure():
    data = simulate_schools()
    data = data.assign(y=data["y"] > 0, colour=np.resize(["red", "blue", "green"], 400))
    full = make_study(data, "y ~ a + b + colour")
    result = forest_tests(full, n_trees=100)
    entries = json.loads(json.dumps(result.to_dict(), allow_nan=False))["forest"]
    assert [entry["features"] for entry in entries] == [["a"], ["b"], ["colour"]]
    assert entries[0]["p_value_adjusted"] == pytest.approx(3 * entries[0]["p_value"])
    assert compute_p_values(full, "colour", n_trees=100) == entries[2]["p_value"]
    assert result.answers()[0] == "Evidence of help in predicting y: a."
    limits = result.curves[["band_low", "low", "estimate", "high", "band_high"]].to_numpy()
    assert (np.diff(limits, prepend=0, append=1) > 0).all()
    assert result.curves["level"].dropna().tolist() == ["blue", "green", "red"]
    figure = Figure()
    result.build_charts()["forest_curves"].draw(figure)
    assert [axes.get_xlabel() for axes in figure.axes] == ["a", "b", "colour"]


def test_curves_equal_direct_predictions():
    data, w = simulate_schools(), np.arange(400) % 3 + 1.0
    forest = Forest("a + b", n_trees=60, grower="binned").fit(data, data["y"], w)
    for at, rows in (("average", data), ("mean", data.assign(b=np.average(data["b"], weights=w)))):
        curve = EffectCurves(forest.predictor_, data, w, at, 0).estimate_curves(["a"], 0.95)
        direct = [np.average(forest.predict(rows.assign(a=a)), weights=w) for a in curve["value"]]
        # An average's shape comes from a sample of the rows. The curve spans about 7.
        np.testing.assert_allclose(curve["estimate"], direct, atol=0.06 if at != "mean" else 1e-6)


def test_factors_give_weighted_least_squares_residuals():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"many": rng.integers(50, size=300), "few": rng.integers(3, size=300)})
    y, w = rng.normal(size=300), rng.uniform(1, 4, 300)
    problem = ForestData.from_frame(X, y, ["many", "few"], w=w, categorical=["many", "few"])
    residuals, _ = AdditiveFit(problem, rng).compute_residuals(y[:, None])
    dummies = sm.add_constant(pd.get_dummies(X.astype(str), drop_first=True, dtype=float))
    np.testing.assert_allclose(residuals[:, 0], sm.WLS(y, dummies, w).fit().resid, atol=1e-5)


def test_permuting_moves_whole_units():
    rng = np.random.default_rng(0)
    unit = rng.permutation(np.repeat(np.arange(30), rng.integers(1, 9, 30)))
    donors = pd.Series(unit[draw_donor_rows(unit, rng)]).groupby(unit).unique()
    assert sorted(np.concatenate(donors.tolist())) == list(range(30))


@pytest.mark.parametrize(
    "options, message",
    [
        ({"features": ["school"]}, "no formula variable 'school'"),
        ({"features": []}, "names nothing to test"),
        ({"test": "chisquare"}, "Did you mean 'chi_square'"),
        ({"n_trees": 0}, "n_trees is 0. Use a whole number"),
        ({"level": 95}, "level=95 is not a probability"),
    ],
)
def test_invalid_options_raise(options, message):
    with pytest.raises(InputError, match=message):
        forest_tests(make_study(simulate_schools()), **options)


def test_too_few_units_raise():
    with pytest.raises(InputError, match="There are 3 groups of 'school'"):
        forest_tests(make_study(simulate_schools(count=3), folds=3))


def test_p_values_are_cached_until_data_or_settings_change(tmp_path, monkeypatch):
    data, tested = simulate_schools(), []
    original = step.CovarianceTest.compute_p_value

    def record_call(test, columns, rng):
        tested.append(columns)
        return original(test, columns, rng)

    monkeypatch.setattr(step.CovarianceTest, "compute_p_value", record_call)
    first = compute_p_values(make_study(data, cache=tmp_path), features=["b"])
    both = compute_p_values(make_study(data, cache=tmp_path), features=["b", "c"])
    assert tested == [[1], [2]]
    assert both[0] == first[0]
    for changed in [
        make_study(data.assign(y=data["y"] + data["b"] / 9), cache=tmp_path),
        make_study(data, "y ~ a + b", cache=tmp_path),
        make_study(data, seed=1, cache=tmp_path),
        Study(data, "y ~ a + b + c", jobs=1, cache=tmp_path),
    ]:
        assert compute_p_values(changed, features=["b"]) != first
    assert compute_p_values(make_study(data, cache=tmp_path), features=["b"], n_trees=20) != first


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_absorbed_effects_are_removed_from_the_feature_too(family):
    data, rng = simulate_schools(), np.random.default_rng(1)
    link = data["a"] / 2 + data["c"] / 2
    data["y"] = rng.normal(link) if family == "gaussian" else rng.poisson(np.exp(link))
    # Less than 1% of each feature's variance is within schools.
    data[["a", "b"]] = data[["a", "b"]].add(20 * data["c"], axis=0)
    study = make_study(data, "y ~ a + b + c | school", family=family)
    result = forest_tests(study, curves=False)
    effect, null, constant = result.tests["p_value"]
    assert effect < 0.001 and null > 0.05 and np.isnan(constant)
    assert "no p-value for c: the fixed effects" in result.warnings[0]


def test_exponential_growth_is_reported_as_untestable_and_its_changes_are_not():
    rng = np.random.default_rng(0)
    changes = pd.DataFrame({"x": rng.normal(1, size=200), "b": rng.normal(size=200)})
    changes = changes.assign(y=2 * changes["x"] + rng.normal(size=200), t=range(200))
    levels = changes.assign(**np.exp(changes[["x", "y"]].cumsum() / 25))
    in_levels, in_changes = (
        forest_tests(Study(table, "y ~ x + b", [TimeFolds("t")], jobs=1), curves=False).answers()
        for table in (levels, changes)
    )
    assert in_levels[0].startswith("No clear evidence of help in predicting y: b.")
    assert in_levels[1].startswith("These rows cannot tell for x:")
    assert in_changes[0].startswith("Evidence of help in predicting y: x")
    assert "cannot tell" not in " ".join(in_changes)
