import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

from model_zoo.forest import Forest
from workbench.steps.forest_tests import forest_tests
from workbench.steps.forest_tests.additive import AdditiveFit, AdditiveRequest, fit_shared_additive
from workbench.steps.forest_tests.curves import EffectCurves
from workbench.steps.forest_tests.problem import ForestData
from workbench.steps.forest_tests.step import make_test
from workbench.study import Study


def simulate_normal_table(rows, width):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(rows, width + 1))).add_prefix("x")
    return table.rename(columns={f"x{width}": "y"})


def test_a_long_table_states_its_bounds_and_ignores_the_number_of_jobs():
    data = simulate_normal_table(20_000, 4).eval("x3 = x3 + x0 * x1").eval("y = y + x0 * x1")
    one, two = (
        forest_tests(Study(data, "y ~ x0 + x1 + x2 + x3", jobs=jobs), ["x0", "x3"], curves=False)
        for jobs in (1, 2)
    )
    pd.testing.assert_frame_equal(one.tests, two.tests, check_exact=True)
    assert (one.tests["p_value"] < 0.01).tolist() == [True, False]
    assert "had 30 trees" in one.describe_methods()[0].text
    assert "leaves of at least 10 rows" in one.describe_methods()[0].text


def compute_first_p_value(data):
    problem = ForestData.from_frame(data, data["y"].to_numpy(), list(data)[:-1])
    return make_test(problem, "covariance")([0]).p_value


def test_irrelevant_variables_do_not_turn_a_shared_interaction_into_an_effect():
    data = simulate_normal_table(900, 45)
    shared = 2 * np.sin(data["x42"] + data["x43"]) * (data["x44"] > 0)
    assert compute_first_p_value(data.assign(x0=data["x0"] + shared, y=data["y"] + shared)) > 0.05


def test_a_pure_interaction_of_the_feature_is_found_among_irrelevant_variables():
    assert compute_first_p_value(simulate_normal_table(900, 45).eval("y = y + x0 * x44")) < 0.001


def test_max_rows_subsamples_each_tree():
    data = simulate_normal_table(4000, 1)
    forest = Forest("x0", n_trees=10, min_leaf=1, max_rows=300).fit(data, data["y"])
    leaves = [(tree.variable < 0).sum() for tree in forest.predictor_.ensemble.trees]
    assert np.mean(leaves) == pytest.approx(300, rel=0.1)


def test_a_curve_of_a_long_table_has_the_height_of_all_its_rows():
    data = simulate_normal_table(12_000, 2).eval("y = x0 + 3 * x1")
    forest = Forest("x0 + x1", n_trees=40, grower="binned").fit(data, data["y"])
    effects = EffectCurves(forest.predictor_, data, np.ones(len(data)), "average", 0)
    curve = effects.estimate_curves(["x0"], 0.95, [np.array([0.5], dtype=np.float32)])
    # Three standard errors of a mean of 50,000 predictions.
    direct = forest.predict(data.assign(x0=0.5)).mean()
    assert curve["estimate"].item() == pytest.approx(direct, abs=0.04)


def test_added_columns_give_least_squares_residuals():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"few": rng.integers(3, size=300)})
    (y, a, b, c), w = rng.normal(size=(4, 300)), rng.uniform(1, 4, 300)
    fit = AdditiveFit(ForestData.from_frame(X, y, ["few"], w=w, categorical=["few"]), rng)
    fit.add_columns([a, b])
    fit.add_columns([c, a])
    columns = np.c_[np.eye(3)[X["few"]], a, b, c]
    np.testing.assert_allclose(
        fit.compute_residuals(y[:, None])[0][:, 0], sm.WLS(y, columns, w).fit().resid, atol=1e-6
    )


@pytest.mark.parametrize("excluded", [[0], [1], [3], [4], [0, 2, 3]])
def test_excluding_variables_equals_a_fit_without_them(excluded):
    rng = np.random.default_rng(0)
    X = simulate_normal_table(300, 1).eval("duplicate = x0")
    X = X.assign(few=rng.integers(3, size=300), many=rng.integers(40, size=300))
    targets, w = np.c_[np.sin(2 * X["x0"]) + X["y"] ** 2, X["few"]], rng.uniform(1, 4, 300)
    problem = ForestData.from_frame(X, targets[:, 0], list(X), w=w, categorical=["few", "many"])
    others = problem.select_features([j for j in range(5) if j not in excluded])
    expected = AdditiveFit(others, np.random.default_rng(1))
    full = AdditiveFit(problem, np.random.default_rng(1))
    before = full.compute_residuals(targets)
    actual = full.exclude_variables(excluded, np.random.default_rng(1))
    for fit in (actual, expected):
        fit.add_columns([(X["x0"] * X["y"]).to_numpy()])
    np.testing.assert_allclose(
        actual.compute_residuals(targets), expected.compute_residuals(targets), atol=1e-5
    )
    np.testing.assert_array_equal(full.compute_residuals(targets), before)


def test_only_copies_of_a_request_share_its_additive_fit():
    data = simulate_normal_table(50, 1)
    problem = ForestData.from_frame(data, data["y"].to_numpy(), ["x0"])
    request = AdditiveRequest(problem, 0)
    fit = fit_shared_additive(request)
    assert fit_shared_additive(pickle.loads(pickle.dumps(request))) is fit
    assert fit_shared_additive(AdditiveRequest(problem, 0)) is not fit


def test_a_failed_step_frees_the_additive_fit(monkeypatch):
    def raise_memory_error(*arguments):
        raise MemoryError

    monkeypatch.setattr(AdditiveFit, "exclude_variables", raise_memory_error)
    with pytest.raises(MemoryError):
        forest_tests(Study(simulate_normal_table(50, 2), "y ~ x0 + x1", jobs=1), curves=False)
    assert fit_shared_additive.cache_info().currsize == 0
