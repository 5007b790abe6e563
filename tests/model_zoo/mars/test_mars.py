import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from cv_schemes import GroupFolds
from cv_schemes.errors import InputError
from model_zoo import MARS
from model_zoo.linear.inputs import InputValues
from model_zoo.mars.basis import Factor
from model_zoo.mars.knot_grid import KnotGrid, select_candidate_knots
from model_zoo.mars.orthonormal_basis import OrthonormalBasis
from model_zoo.mars.screening import ProductScreen

DATA = pd.read_csv(Path(__file__).with_name("reference.csv"))
EARTH = json.loads(Path(__file__).with_name("reference.json").read_text())["earth"]
INPUTS = "x1 + x2 + x3 + x4 + x5 + x6"


@pytest.mark.parametrize("earth", EARTH, ids=lambda fit: f"{fit['family']} {fit['degree']}")
def test_held_out_error_is_within_half_a_percent_of_earths(earth):
    y, fold = DATA[earth["family"]], np.arange(1, len(DATA) + 1) % 3
    model, predicted = (
        MARS(INPUTS, degree=earth["degree"], family=earth["family"]),
        np.zeros(len(y)),
    )
    for k in range(3):
        predicted[fold == k] = model.fit(DATA[fold != k], y[fold != k]).predict(DATA[fold == k])
    assert np.sqrt(np.mean((y - predicted) ** 2)) < 1.005 * earth["rmse"]


@pytest.mark.parametrize(("row_count", "knot"), [(100, 50), (100, 37), (5000, 1234)])
def test_a_single_hinge_is_recovered(row_count, knot):
    x = np.arange(row_count)
    table = MARS("x").fit(pd.DataFrame({"x": x}), 2 * np.maximum(0, x - knot)).summary()
    assert table.term.tolist() == ["Intercept", f"max(0, x - {knot})"]
    assert table.knots.tolist() == [[], [knot]]
    assert_allclose(table.coefficient, [0, 2], atol=1e-8)


def test_a_linear_term_extrapolates_and_rows_are_counted():
    model = MARS("x").fit(pd.DataFrame({"x": range(20)}), 2.0 * np.arange(20))
    new = pd.DataFrame({"x": [25, -5]})
    assert_allclose(model.predict(new), [50, -10])
    assert model.unusual(new)["outside training range"] == 2


@pytest.mark.parametrize("order", ["ab", "ba"])
def test_an_unseen_level_gets_the_average(order):
    table = pd.DataFrame({"region": pd.Categorical(list("aabb"), list(order))})
    model = MARS("region").fit(table, [0, 0, 10, 10])
    assert_allclose(model.predict(pd.DataFrame({"region": list("abz")})), [0, 10, 5], atol=1e-9)


def test_a_product_without_main_effects_is_found_only_at_degree_two():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (2000, 8))
    y = x[:, 2] * x[:, 5] + rng.normal(0, 0.05, 2000)
    assert MARS(degree=2).fit(x[:1000], y[:1000]).score(x[1000:], y[1000:]) > 0.95
    assert MARS().fit(x[:1000], y[:1000]).summary().variables.map(len).max() <= 1


def count_kept_terms(seed):
    rng = np.random.default_rng(seed)
    group = np.arange(1200) // 40
    table = pd.DataFrame({"g": group, "x": rng.normal(size=1200), "u": rng.normal(size=30)[group]})
    y = table.x + rng.normal(size=30)[group] + rng.normal(0, 0.3, 1200)
    return [len(MARS("x + u", cv=cv).fit(table, y).summary()) for cv in (None, GroupFolds("g"))]


def test_grouped_pruning_drops_hinges_that_identify_groups():
    by_gcv, by_cv = np.median([count_kept_terms(seed) for seed in range(7)], axis=0)
    assert by_gcv > 15
    assert by_cv <= 3  # The true model has two: the intercept and x.


def test_an_offset_is_not_mistaken_for_an_effect():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.uniform(size=4000), "z": rng.uniform(size=4000)})
    table["time"], rate = np.exp(3 * table.z), np.exp(2 * np.maximum(0, table.x - 0.5))
    model = MARS("x + z + offset(log(time))", family="poisson")
    model.fit(table, rng.poisson(table.time * rate))
    # Ignoring the offset, or fitting it twice, would leave errors of about 0.9.
    assert np.sqrt(np.mean(np.log(model.predict(table) / table.time / rate) ** 2)) < 0.04


def test_fit_follows_rows_with_large_weights():
    x = np.tile(np.arange(100), 2)
    y = np.where(np.arange(200) < 100, np.maximum(0, x - 30), np.maximum(0, 70 - x))
    model = MARS().fit(x[:, None], y, np.repeat([1, 1e-7], 100))
    assert_allclose(model.predict(x[:100, None]), y[:100], atol=1e-3)


def test_separation_is_reported_and_stays_finite():
    x = np.arange(60.0)[:, None]
    model = MARS(family="binomial").fit(x, x[:, 0] > 30)
    assert "Separation" in model.notes_[0]
    assert ((model.predict(x) > 0.5) == (x[:, 0] > 30)).all()


def test_constant_and_collinear_inputs_are_reported():
    model = MARS("x1 + same + twice").fit(DATA.assign(same=0.1, twice=2 * DATA.x1), DATA.gaussian)
    assert [note.split(": ")[1] for note in model.notes_] == ["same.", "twice."]


def test_binned_products_equal_those_of_explicit_hinges():
    rng = np.random.default_rng(0)
    numeric, codes = (
        [rng.lognormal(size=300), rng.integers(4, size=300) * 1.0],
        rng.integers(3, size=300),
    )
    grid = KnotGrid(numeric, [select_candidate_knots(x, 10) for x in numeric], [codes])
    candidates = np.array(
        [
            np.maximum(0, numeric[j] - knot) if j < 2 else codes == knot
            for j, knot in zip(grid.variable, grid.knot, strict=True)
        ]
    )
    rows, vectors = np.arange(0, 300, 2), rng.uniform(size=(150, 2))
    binning, candidates = grid.build_binning(rows), candidates[:, rows]
    assert_allclose(grid.compute_products(binning, vectors), candidates @ vectors)
    square, overlap = grid.compute_squares(binning, vectors[:, 0])
    assert_allclose(square, candidates**2 @ vectors[:, 0])
    assert_allclose(overlap, (candidates * candidates[grid.base_indices]) @ vectors[:, 0])
    assert_allclose(grid.count_support(binning)[1], (candidates > 0).sum(axis=1))


def test_screening_scores_equal_the_gains_of_least_squares():
    rng, row_count = np.random.default_rng(0), 5000  # Two chunks of rows.
    x, z = rng.normal(size=row_count), 1e6 * rng.integers(3, size=row_count)
    codes, w = rng.integers(3, size=row_count), rng.uniform(0.5, 2, row_count)
    y = np.abs(x) * (z == 1e6) + x * codes + rng.normal(size=row_count)
    basis = OrthonormalBasis(InputValues(row_count, [x, z], [codes], [[1 / 3] * 3]), y, w, w, 9)
    screen = ProductScreen(basis, [select_candidate_knots(v, 24) for v in (x, z)])
    parents = []
    for knot in (0.0, 1.0):
        parents += basis.add_pair((), Factor(0, "above", knot))
        scores = screen.compute_scores(parents, knot_cost=0.0)

    def compute_gain(*columns):
        matrix = np.vstack([basis.vectors[: len(basis.terms)], columns]).T
        return basis.squared_error - np.linalg.lstsq(matrix, basis.residual)[1][0]

    for column, actual in zip(map(basis.compute_column, parents), scores.T, strict=True):
        hinge_gain = compute_gain(column * z / 1e6, column * (z > 1e6))
        level_gain = max(compute_gain(column * (codes == level)) for level in range(3))
        assert_allclose(actual, [0, hinge_gain, level_gain], rtol=1e-3)  # Single precision.


def test_outliers_do_not_hide_a_hinge_in_a_product():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=3000), "z": rng.lognormal(size=3000)})
    X.loc[::100, "z"] = 9999
    signal = X["x"] * (1 + X["z"].clip(0, 2))
    model = MARS("x + z", degree=2, prune="gcv").fit(X, signal + rng.normal(0, 0.5, 3000))
    assert np.median(np.abs(model.predict(X) - signal)) < 0.1


def test_a_sampled_forward_pass_leaves_coefficients_fitted_to_all_rows():
    rng = np.random.default_rng(0)
    x = rng.integers(10, size=3000) * 1.0
    y = 2 * np.maximum(0, x - 4) + rng.normal(0, 0.3, 3000)
    table = MARS("x", max_forward_rows=300).fit(pd.DataFrame({"x": x}), y).summary()
    assert table.term.tolist() == ["Intercept", "max(0, x - 4)"]
    assert_allclose(table.coefficient, np.polyfit(np.maximum(0, x - 4), y, 1)[::-1])


@pytest.mark.parametrize(
    "setting", [{"degree": 0}, {"max_terms": 10**6}, {"prune": "aic"}, {"max_forward_rows": 0}]
)
def test_invalid_settings_raise(setting):
    ((name, value),) = setting.items()
    with pytest.raises(InputError, match=f"{name}.*{value}"):
        MARS(INPUTS, **setting).fit(DATA, DATA.gaussian)


def test_a_product_is_clipped_to_its_training_range_while_a_hinge_extrapolates():
    table = pd.DataFrame(np.random.default_rng(0).uniform(size=(500, 3)), columns=list("abc"))
    model = MARS("a + b + c", degree=2).fit(table, 4 * table.a * table.b + table.c)
    near, far = model.predict(pd.DataFrame({"a": 1, "b": 1, "c": [1, 101]}))
    assert far - near == pytest.approx(100, rel=0.01)
    assert model.predict(pd.DataFrame({"a": [100], "b": [100], "c": [1]}))[0] < 1000  # Not 40,000.
