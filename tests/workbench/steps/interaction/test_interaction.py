import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from benchmarks.inference_designs import measure_rejection_rates
from benchmarks.interaction_calibration import (
    simulate_countries,
    simulate_p_values,
    simulate_parabola,
)
from case_studies.simulators.interactions import quadratic_control
from cv_schemes import GroupFolds
from workbench import InputError, Study, interaction


def run_interaction(table, formula="y ~ D * X + Z", dependence=(), weights=None, **options):
    study = Study(table, formula, dependence, weights=weights, jobs=1)
    return interaction(
        study, **{"treatment": "D", "moderator": "X", "cross_checks": False} | options
    )


def get_curve(result, name):
    return result.curves.query("estimator == @name and supported")


def simulate_constant_effect(x, seed=0):
    rng = np.random.default_rng(seed)
    d, (z, noise) = rng.integers(2, size=len(x)), rng.normal(size=(2, len(x)))
    return pd.DataFrame({"y": 2 * d + z + 0.3 * noise, "D": d, "X": x, "Z": z})


@pytest.mark.parametrize("number", range(5))
def test_binning_matches_interflex(reference_directory, number):
    case = json.loads((reference_directory / "interflex.json").read_text())["cases"][number]
    terms = " + ".join([f"{case['treatment']} * {case['moderator']}", *case["controls"]])
    options = {key: case[key] for key in ("treatment", "moderator", "fully_moderated")}
    table = pd.read_csv(reference_directory / case["file"])
    actual = run_interaction(table, f"{case['outcome']} ~ {terms}", **options).to_dict()[
        "interaction"
    ]
    expected = pd.DataFrame(case["bins"])
    assert_allclose(pd.DataFrame(actual["bins"])[expected.columns], expected, rtol=1e-8)
    assert round(actual["p_value"], 3) == case["wald_p_3_digits"]


def test_the_adjusted_test_removes_the_papers_false_positive():
    result = run_interaction(quadratic_control(), cross_checks=True)
    assert result.p_value < 0.01 and not result.nonlinear and "Z^2" in result.selected
    assert "does not survive" in result.answers()[0]
    for name, rows in result.curves.query("abs(at) < 1.2").groupby("estimator"):
        assert_allclose(rows["effect"], 0.5 * rows["at"] - 0.5, atol=0.35, err_msg=name)


def test_every_flexible_estimator_finds_a_real_curve(tmp_path):
    result = run_interaction(simulate_parabola(np.random.default_rng(0))[0], cross_checks=True)
    assert "survives" in result.answers()[0]
    for name in ("kernel", "lasso", "kernel_ridge", "trees", "bart"):
        rows = get_curve(result, name)
        assert np.corrcoef(rows["effect"], rows["at"] ** 2)[0, 1] > 0.9
    kernel = get_curve(result, "kernel")
    assert (kernel["uniform_low"] < kernel["low"]).all()
    result.save(tmp_path)
    assert (tmp_path / "figures" / "interaction.svg").exists()


def test_tied_moderator_with_cutoffs_equals_the_regression_written_out():
    import statsmodels.formula.api as smf

    rng = np.random.default_rng(1)
    table = simulate_constant_effect(rng.choice([3, 4, 5, 5, 5, 6, 6, 6, 7, 8], 400)).assign(
        w=rng.uniform(1, 4, 400)
    )
    result = run_interaction(table, cutoffs=[5, 6], weights="w")
    table["bin"] = pd.cut(table["X"], [0, 5, 6, 9], labels=False)
    table["away"] = table["X"] - table.groupby("bin")["X"].transform("median")
    for j in range(3):
        table[f"in{j}"] = 1.0 * (table["bin"] == j)
    formula = "y ~ 0 + (in0 + in1 + in2) * D - D + (in0 + in2):away + (in0 + in2):away:D + Z"
    reference = smf.wls(formula, table, weights=table["w"]).fit(cov_type="HC1")
    assert_allclose(result.bins["effect"], reference.params[["in0:D", "in1:D", "in2:D"]])
    assert_allclose(result.bins["se"], reference.bse[["in0:D", "in1:D", "in2:D"]])
    assert "cut at 5, 6" in result.answers()[-1] and "HC1" in result.answers()[-1]


def test_twelve_countries_show_their_clusters():
    table, dependence = simulate_countries(np.random.default_rng(0))
    result = run_interaction(table, dependence=dependence)
    assert result.bins["clusters"].tolist() == [4, 4, 4]
    assert (result.bins["df"] < 3).all() and 0 < result.p_value_adjusted <= 1
    assert "A bin has only 4 clusters" in result.warnings[-1]
    table["D"] = np.sin(table["country"])
    assert 0 < run_interaction(table, dependence=dependence).p_value_adjusted <= 1


def test_twelve_countries_give_few_false_positives():
    rates = measure_rejection_rates(
        lambda rng: simulate_p_values(simulate_countries, rng), 25, seed=0
    )
    assert rates["adjusted"] <= 12 < rates["row-wise adjusted"] and not rates["undefined"]


def test_no_effect_is_reported_in_a_gap_of_the_moderator():
    result = run_interaction(
        simulate_constant_effect(np.random.default_rng(2).random(600) + np.repeat([0, 100], 300))
    )
    between = result.curves["at"].between(1, 100)
    assert between.any() and result.curves.loc[between, "effect"].isna().all()
    assert_allclose(result.curves.loc[~between, "effect"], 2, atol=0.2)
    assert_allclose(result.bins["effect"], 2, atol=0.2)
    assert not result.bins["at"].between(1, 100).any()
    assert any("too sparse to estimate" in sentence for sentence in result.answers())


def test_no_effect_is_reported_where_all_are_treated():
    table = simulate_constant_effect(np.linspace(0, 1, 600))
    table.loc[table["X"] > 0.6, "D"] = 1
    result = run_interaction(table)
    assert result.bins["effect"].isna().tolist() == [False, False, True]
    assert result.curves.query("at > 0.7")["effect"].isna().all()


def test_kernel_estimate_is_a_local_regression():
    table = quadratic_control(300)
    point = get_curve(run_interaction(table, bandwidth=0.6), "kernel").iloc[10]
    distance = table["X"] - point["at"]
    root = np.exp(-((distance / 0.6) ** 2) / 4).to_numpy()
    matrix = np.c_[table["D"], np.ones(300), distance, distance * table["D"], table["Z"]]
    assert point["effect"] == pytest.approx(
        np.linalg.lstsq(matrix * root[:, None], table["y"] * root)[0][0]
    )


def test_absorbing_equals_dummies():
    table = quadratic_control(300).assign(g=np.arange(300) % 15, t=np.arange(300) // 50)
    table["y"] += table["g"] + table["t"]
    absorbed = run_interaction(table, absorb=["g", "t"], bandwidth=1)
    explicit = run_interaction(table, "y ~ D * X + Z + C(g) + C(t)", bandwidth=1)
    assert_allclose(absorbed.bins[["effect", "se"]], explicit.bins[["effect", "se"]], rtol=1e-6)
    assert_allclose(
        get_curve(absorbed, "kernel")["effect"], get_curve(explicit, "kernel")["effect"], rtol=1e-6
    )


def test_units_change_no_p_value():
    table = quadratic_control(300).assign(g=np.arange(300) // 6)
    changed = table.assign(y=1000 * table["y"], X=table["X"] + 2000, Z=table["Z"] / 1000)
    first, second = (
        run_interaction(rows, dependence=[GroupFolds("g")]) for rows in (table, changed)
    )
    assert first.p_value == pytest.approx(second.p_value, rel=1e-5)
    assert first.p_value_adjusted == pytest.approx(second.p_value_adjusted, rel=1e-5)
    assert first.bandwidth == pytest.approx(second.bandwidth)


def test_the_users_own_products_give_the_effect_at_average_controls():
    table = simulate_constant_effect(np.linspace(0, 1, 500))
    table["Z"] += 3
    table["y"] += table["D"] * table["Z"]
    table["D"] = np.where(table["D"], "yes", "no")
    result = run_interaction(table, "y ~ D * X + D * Z")
    assert_allclose(result.bins["effect"], 2 + table["Z"].mean(), atol=0.15)
    assert result.warnings[0] == "Effects are those of D = yes, against no."


@pytest.mark.parametrize("control", ["I(X ** 2)", "square", "square * D", "s(X)", "X:Z"])
def test_controls_built_on_the_moderator_do_not_mask_a_true_nonlinearity(control):
    table = (
        simulate_constant_effect(np.linspace(1, 5, 500)).eval("square = X**2").eval("Z = Z / 9 + 3")
    )
    table["y"] += table["D"] * (table["X"] - 3) ** 2
    result = run_interaction(table, f"y ~ D * X + Z + {control}")
    assert result.p_value_adjusted < 1e-6
    lasso = get_curve(result, "lasso")
    assert_allclose(lasso["effect"], 2 + (lasso["at"] - 3) ** 2, atol=0.3)


def test_a_curve_in_the_treatment_is_no_curved_interaction():
    x, own, z, noise = np.random.default_rng(0).normal(size=(4, 3000))
    table = pd.DataFrame({"D": 0.6 * x + 0.8 * own, "X": x, "Z": z})
    table["y"] = table.eval("D * X + 0.5 * D**3 + Z") + noise
    explicit = run_interaction(table, "y ~ D * X + I(D ** 3) + Z")
    assert explicit.p_value > 0.05 and not explicit.warnings
    assert_allclose(explicit.bins["effect"], explicit.bins["at"] + 1.5, atol=0.2)
    result = run_interaction(table)
    assert result.p_value < 0.001 and not result.nonlinear
    assert_allclose(result.adjusted_bins["effect"], result.bins["at"] + 1.5, atol=0.2)


def test_transformed_variables_are_taken_as_the_formula_has_them():
    table = quadratic_control(300)
    explicit = run_interaction(
        table.eval("D = exp(D)").eval("X = exp(X)"), "y ~ log(D) * log(X) + Z"
    )
    untransformed = run_interaction(table)
    assert_allclose(
        explicit.bins[["at", "effect", "se"]], untransformed.bins[["at", "effect", "se"]]
    )
    assert explicit.p_value_adjusted == pytest.approx(untransformed.p_value_adjusted)
    assert "log(D) along log(X)" in explicit.answers()[0]


def test_a_treatment_in_c_keeps_its_reference_and_products():
    result = run_interaction(
        simulate_constant_effect(np.arange(300) % 3), "y ~ C(D, ref=1) * (X + Z)"
    )
    assert_allclose(result.bins["effect"], [-2, -2, -2], atol=0.2)
    assert result.warnings == ("Effects are those of D = 0, against 1.",)


def test_few_treated_rows_in_a_bin_widen_its_interval_or_leave_none():
    table = simulate_constant_effect(np.linspace(0, 1, 300))
    table.loc[100:, "D"] = np.isin(range(100, 300), [110, 130, 150, 170, 190, 220, 280]) * 1
    bins = run_interaction(table).bins
    assert bins["df"][1] < 5 and np.isnan(bins["se"][2])


def test_a_saved_study_reruns_the_interaction(tmp_path):
    from click.testing import CliRunner

    from workbench.cli import main

    table = simulate_constant_effect(np.linspace(0, 1, 120)).assign(g=np.arange(120) % 6)
    first = run_interaction(table, cutoffs=[0.3], absorb="g", fully_moderated=True)
    first.save(tmp_path / "a")
    arguments = ["interaction", str(tmp_path / "a/study.toml"), "--out", str(tmp_path / "b")]
    assert CliRunner().invoke(main, [*arguments, "--jobs", "1", "--no-cache"]).exit_code == 0
    second = json.loads((tmp_path / "b/results.json").read_text())["interaction"]
    assert_allclose(pd.DataFrame(second["bins"])["effect"], first.bins["effect"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"treatment": "d"}, "Did you mean 'D'"),
        ({"formula": "y ~ Z"}, r"Add the term D \* X"),
        ({"treatment": "X"}, "both treatment and moderator"),
        ({"treatment": "X", "moderator": "D"}, "at least three values"),
        ({"cutoffs": [0.5, 7]}, "leave a bin empty"),
        ({"bins": 1}, "Ask for 2 to 20"),
        ({"bandwidth": 0}, "above 0"),
        ({"absorb": "D"}, "cannot be estimated"),
    ],
)
def test_invalid_options_raise_an_error(options, message):
    with pytest.raises(InputError, match=message):
        run_interaction(simulate_constant_effect(np.linspace(0, 1, 60)), **options)


def test_bart_has_a_band_only_for_independent_rows():
    table = simulate_constant_effect(np.linspace(-1, 1, 120)).assign(g=np.arange(120) % 12)
    independent, grouped = (
        get_curve(run_interaction(table, dependence=dependence, cross_checks=True), "bart")
        for dependence in ([], [GroupFolds("g")])
    )
    has_band = independent["effect"].between(independent["low"], independent["high"], "neither")
    assert has_band.equals(independent["at"].abs() < 0.8)  # The 10th to the 90th percentile.
    assert grouped[["se", "low", "high"]].isna().all(axis=None)
    assert_allclose(grouped["effect"], independent["effect"])


@pytest.mark.parametrize("absorb", [[], ["g"]])
def test_the_chunks_and_batches_of_a_long_table_change_no_result(absorb, monkeypatch):
    table = quadratic_control().assign(g=np.arange(1000) % 40)
    expected = run_interaction(table, dependence=[GroupFolds("g")], absorb=absorb)
    for name in (
        "model_zoo.linalg.least_squares.QR_CHUNK_CELLS",
        "workbench.inference.regression.WHITENING_CHUNK_CELLS",
        "workbench.inference.sandwich.MAX_BATCH_CELLS",
        "workbench.steps.interaction.step.MAX_PARALLEL_CELLS",
    ):
        monkeypatch.setattr(name, 2000)
    actual = run_interaction(table, dependence=[GroupFolds("g")], absorb=absorb)
    assert actual.p_value_adjusted == pytest.approx(expected.p_value_adjusted)
    pd.testing.assert_frame_equal(actual.adjusted_bins, expected.adjusted_bins)
    pd.testing.assert_frame_equal(actual.curves, expected.curves)
