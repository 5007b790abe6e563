"""Coefficients and average effects in models with an effect for each group."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from benchmarks.effect_coverage import measure_coverage, simulate_panel_logit
from cv_schemes import GroupFolds
from workbench import Study, coefficients
from workbench.inference import focus_effects
from workbench.inference.formula_fit import fit_formula
from workbench.inference.marginal_effects import (
    Response,
    estimate_average_effects,
    get_focus_levels,
)


def estimate_effects(study, name="x"):
    fit, levels = (
        fit_formula(study, study.formula, name),
        get_focus_levels(study.X, study.formula, name),
    )
    return estimate_average_effects(Response(fit, study.X, study.w, name), levels)


def simulate_crossed_groups():
    rng = np.random.default_rng(0)
    g, h = (40 * rng.random(900) ** 2).astype(int), rng.integers(15, size=900)
    x, treated = rng.normal(size=900), rng.integers(2, size=900)
    a, b, c = rng.normal(size=(3, 40))[:, g]
    link = 0.6 * a + (0.2 + 0.3 * a + 0.3 * b) * x + (0.3 + 0.6 * c) * treated
    link += rng.normal(0, 0.4, 15)[h]
    table = pd.DataFrame({"g": g, "h": h, "x": x, "kind": np.array(["a", "b"])[treated]})
    outcomes = rng.normal(link), rng.binomial(1, expit(link)), rng.poisson(np.exp(link))
    return table.assign(**dict(zip(["gaussian", "binomial", "poisson"], outcomes, strict=True)))


# From lme4's predictions: see group_effects_reference.R.
LME4_EFFECTS = {
    "gaussian": [0.14449, 0.35666],
    "binomial": [0.05435, 0.06470],
    "poisson": [0.75106, 1.04396],
}


@pytest.mark.parametrize("family", LME4_EFFECTS)
def test_effects_with_random_slopes_match_lme4(family):
    formula = f"{family} ~ x + kind + (1 + x + kind | g) + (1 | h)"
    study = Study(simulate_crossed_groups(), formula, family=family)
    fit = fit_formula(study, study.formula)
    estimates = [
        estimate_average_effects(
            Response(fit, study.X, study.w, name), get_focus_levels(study.X, study.formula, name)
        )
        for name in ("x", "kind")
    ]
    # lme4's optimiser stops at about this tolerance.
    assert_allclose(pd.concat(estimates)["estimate"], LME4_EFFECTS[family], rtol=2e-3)


def test_random_slope_counts_match_glmer(faults_directory):
    path = faults_directory / "random_slope_counts.csv"
    study = Study(path, "y ~ x + (1 + x | g)", family="poisson")
    assert estimate_effects(study)["estimate"][0] == pytest.approx(1.053, abs=5e-4)


def test_balanced_gaussian_random_slopes_give_the_coefficient_and_its_error():
    rng = np.random.default_rng(1)
    g, x = np.divmod(np.arange(400), 10)
    y = rng.normal(rng.normal(size=40)[g] + rng.normal(1, 0.2, 40)[g] * x)
    study = Study(pd.DataFrame({"g": g, "x": x, "y": y}), "y ~ x + (1 + x | g)")
    expected = coefficients(study).coefficients.loc[1, ["estimate", "se"]].to_numpy(float)
    assert_allclose(
        estimate_effects(study).loc[0, ["estimate", "se"]].to_numpy(float), expected, 1e-3
    )


def test_short_panel_matches_clogit(faults_directory):
    study = Study(
        faults_directory / "short_panel_logit.csv",
        "y ~ x + C(g)",
        GroupFolds("g"),
        focus="x",
        jobs=1,
    )
    row = coefficients(study).coefficients.iloc[0]
    assert row["estimate"] == pytest.approx(1.0987723)
    assert row["model_se"] == pytest.approx(0.1197667, rel=0.01)  # Hajek's approximation.
    assert (
        "coefficient of x is 1.1 ("
        in focus_effects(study, study.formula_text, cross_fit=False).answers()[0]
    )


@pytest.mark.parametrize("terms", ["C(g)", "name", "C(tens):C(ones)", "name + (1 | tens)"])
def test_every_spelling_of_an_unbalanced_panel_is_a_conditional_logit(terms):
    from statsmodels.discrete.conditional_models import ConditionalLogit

    table = simulate_panel_logit(np.random.default_rng(0), 60, (1, 7), second_levels=2)[
        0
    ].input_table
    table = table.assign(
        name="unit " + table["g"].astype(str), tens=table["g"] // 10, ones=table["g"] % 10
    )
    varying = table[table.groupby("g")["y"].transform("nunique") == 2]
    model = ConditionalLogit(varying["y"], varying[["x", "t"]], groups=varying["g"])
    result = coefficients(Study(table, f"y ~ x + C(t) + {terms}"))
    assert_allclose(result.coefficients["estimate"], model.fit(method="newton").params, 1e-5)


def test_a_unit_level_or_separating_column_has_no_error_in_a_conditional_logit():
    table = simulate_panel_logit(np.random.default_rng(0), 100, (4, 4))[0].input_table
    table = table.assign(level=table["g"] % 3, sure=table["y"] * (table.index % 9 == 0))
    result = coefficients(Study(table, "y ~ x + level + sure + C(g)")).coefficients
    assert result["se"].isna().tolist() == [False, True, True]
    assert result["estimate"].isna().tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("level_count", "row_count", "focus", "expected_strata"),
    [(8, 32, None, "C(g)"), (12, 140, None, None), (50, 2000, None, None), (20, 200, "g", None)],
)
def test_only_short_factors_other_than_the_focus_are_conditioned_out(
    level_count, row_count, focus, expected_strata
):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"g": np.arange(row_count) % level_count, "x": rng.normal(size=row_count)})
    table["y"] = rng.binomial(1, expit(table["x"]))
    result = coefficients(Study(table, "y ~ x + C(g)", focus=focus))
    assert result.strata == expected_strata
    assert len(result.coefficients) == (1 if expected_strata else level_count + 1)


def test_random_intercepts_beside_a_short_factor_are_absorbed():
    from statsmodels.discrete.conditional_models import ConditionalLogit

    table = simulate_panel_logit(np.random.default_rng(0), 120, (4, 4), second_levels=12)[
        0
    ].input_table
    varying = table[table.groupby("g")["y"].transform("nunique") == 2]
    predictors = pd.get_dummies(varying[["x", "t"]], columns=["t"], drop_first=True, dtype=float)
    expected = ConditionalLogit(varying["y"], predictors, groups=varying["g"]).fit(method="newton")
    study = Study(table.assign(x=table["x"] + 2000), "y ~ x + C(g) + (1 | t)")
    assert_allclose(coefficients(study).coefficients["estimate"], [expected.params["x"]], 1e-5)
    assert_allclose(
        estimate_effects(study)["estimate"],
        estimate_effects(Study(table, "y ~ x + C(g) + C(t)"))["estimate"],
        0.03,
    )


def test_a_group_level_predictor_keeps_the_random_intercepts():
    table = simulate_panel_logit(np.random.default_rng(0), 40, (6, 6), second_levels=8)[
        0
    ].input_table
    study = Study(table.assign(z=table["t"] % 2), "y ~ x + z + C(g) + (1 | t)")
    fit = fit_formula(study, study.formula)
    assert not fit.conditioned
    assert fit.names.index("z") in fit.active_indices


def test_two_short_factors_leave_little_bias():
    study = simulate_panel_logit(np.random.default_rng(0), 500, (8, 8), second_levels=400)[0]
    row = coefficients(study).coefficients.iloc[0]
    assert row["low"] < 1 < row["high"] < 1.2


@pytest.mark.parametrize("design", ["pairs", "unbalanced", "imputed"])
def test_intervals_cover_the_truth(design):
    # 85% is over three standard errors below 95% at 50 draws.
    assert (measure_coverage(design, 50)["coverage"] >= 85).all()
