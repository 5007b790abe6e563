from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from cv_schemes import GroupFolds, TimeFolds
from workbench import InputError, Study, marginal_effects
from workbench.inference import focus_effects
from workbench.inference.formula_fit import fit_formula
from workbench.inference.marginal_effects import (
    Response,
    estimate_average_effects,
    get_focus_levels,
)


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    x, z, noise = rng.normal(size=(3, 800))
    table = pd.DataFrame({"x": x, "z": z, "kind": rng.choice(list("abc"), 800), "size": np.exp(z)})
    table["y"] = x + x * z + (table["kind"] == "c") + noise
    return table.assign(event=1 * (table["y"] + rng.logistic(size=800) > 0), g=np.arange(800) // 10)


def estimate_effects(rows, formula, name):
    study = Study(rows, formula)
    levels = get_focus_levels(study.X, study.formula, name)
    return estimate_average_effects(
        Response(fit_formula(study, study.formula), study.X, study.w, name), levels
    )


def test_logit_effects_match_statsmodels(rows):
    import statsmodels.formula.api as smf

    model = smf.logit("event ~ x + z", rows).fit(disp=0, cov_type="HC0")
    expected, actual = model.get_margeff(), estimate_effects(rows, "event ~ x + z", "x")
    assert actual["estimate"][0] == pytest.approx(expected.margeff[0])
    # HC2 is larger than HC0 by about the leverage.
    assert actual["se"][0] == pytest.approx(expected.margeff_se[0], rel=0.01)

    model = smf.logit("event ~ x * kind", rows).fit(disp=0)
    a, b, c = (model.predict(rows.assign(kind=level)).mean() for level in "abc")
    assert_allclose(estimate_effects(rows, "event ~ x * kind", "kind")["estimate"], [b - a, c - a])


def test_average_slope_of_a_product_is_the_coefficient_after_centring(rows):
    from workbench import coefficients

    centred = coefficients(Study(rows.assign(z=rows["z"] - rows["z"].mean()), "y ~ x * z"))
    numbers = ["estimate", "se", "df"]
    actual = estimate_effects(rows, "y ~ x * z", "x")[numbers].iloc[0]
    assert_allclose(actual, centred.coefficients[numbers].iloc[1], rtol=1e-6)


def test_logarithms_steps_and_reference_levels(rows):
    exact = rows.assign(logged=3 * rows["z"], count=np.arange(800) % 5)
    slope = estimate_effects(exact, "logged ~ log(size)", "size")["estimate"][0]
    assert slope == pytest.approx(np.mean(3 / rows["size"]))
    exact["jump"] = 4.0 * (exact["count"] >= 2) + exact["x"]
    # Of the five values, 1 and 2 have the step between their neighbours, which are 2 apart.
    assert estimate_effects(exact, "jump ~ step(count, 2) + x", "count")["estimate"][
        0
    ] == pytest.approx(0.8)
    terms = estimate_effects(rows, "y ~ C(kind, ref='c')", "kind")["term"]
    assert terms.tolist() == ["kind[T.a]", "kind[T.b]"]


def test_a_focus_in_the_offset_acts_through_it(rows):
    counts = rows.assign(n=np.random.default_rng(1).poisson(2 * rows["size"]))
    study = Study(counts, "n ~ log(size) + offset(log(size))", family="poisson")
    actual = estimate_average_effects(
        Response(fit_formula(study, study.formula), study.X, study.w, "size"), None
    )
    assert actual["estimate"][0] == pytest.approx(2, abs=0.1)


def test_a_loss_of_precision_is_not_reported_as_a_failure():
    rng = np.random.default_rng(0)
    d, variation, noise = rng.normal(size=(3, 300))
    noise -= np.c_[d, variation] @ np.linalg.lstsq(np.c_[d, variation], noise)[0]
    table = pd.DataFrame({"d": d, "twin": d + variation / 100, "y": 2000 * d + 1000 * noise})
    study = Study(table, "y ~ d", focus="d", jobs=1)
    study.dataset = replace(study.dataset, X=study.X.assign(twin=table["twin"]))
    sentence = focus_effects(study, "d + twin", cross_fit=False).answers()[0]
    assert "is no longer clear" in sentence and "e+0" not in sentence


def test_an_effect_that_fixed_effects_absorb_is_not_identified(rows):
    table = estimate_effects(rows.assign(level=rows["g"] % 7), "y ~ level + C(g)", "level")
    assert table["estimate"].isna().all()


def simulate_confounding(seed=0):
    rng = np.random.default_rng(seed)
    z, variation, noise = rng.uniform(-2, 2, 1000), *rng.normal(size=(2, 1000))
    d = z**2 + variation
    return pd.DataFrame(
        {"y": 0.5 * d - 2 * z**2 + noise, "d": d, "z": z, "t": np.arange(1000) // 10}
    )


@pytest.mark.parametrize("dependence", [[GroupFolds("t")], [TimeFolds("t")]])
def test_double_selection_adds_a_confounder_that_the_refit_omitted(dependence):
    result = focus_effects(
        Study(simulate_confounding(), "y ~ d + z", dependence, focus="d", jobs=1), "d + z"
    )
    table = result.effects.set_index("model")
    assert table.loc["hypothesis", "high"] < 0
    assert_allclose(table.loc[["refit", "cross_fitted"], "estimate"], 0.5, atol=0.1)
    assert result.answers()[0].startswith(
        "The effect of d does not survive double selection, which"
    )
    assert result.answers()[-1].startswith("Double selection added terms that predict d: ")
    assert {"model", "term", "scale", "estimate", "low", "high"} <= set(
        result.to_dict()["focus"][0]
    )


def test_cross_fitting_holds_out_whole_groups_under_a_random_scheme():
    rng = np.random.default_rng(1)
    g = np.arange(300) // 10
    d, z, shock = rng.normal(size=(3, 30))[:, g]
    table = pd.DataFrame({"g": g, "d": d, "z": z, "y": d + shock + rng.normal(size=300)})
    study = Study(table, "y ~ d + z", [GroupFolds("g")], scheme="random", focus="d", jobs=1)
    errors = focus_effects(study, "d + z").effects.set_index("model")["se"]
    assert errors["cross_fitted"] < 1.2 * errors["hypothesis"]


def test_a_categorical_focus_shows_each_level_and_the_reference(rows):
    study = Study(rows, "y ~ x * z + kind", focus="kind", jobs=1)
    result = focus_effects(study, study.formula_text)
    assert len(result.effects) == 6
    assert result.answers()[0].startswith("The effect of kind = c is clear under your formula:")
    assert result.answers()[1].startswith("The effect of kind = b is not clear")
    assert result.answers()[0].endswith("in units of y against the reference level a.")


def test_invalid_focus_raises_an_error(rows):
    with pytest.raises(InputError, match="no focus"):
        focus_effects(Study(rows, "y ~ x"), "x")
    with pytest.raises(InputError, match="'g' has 80 levels; the limit is 50"):
        focus_effects(Study(rows, "y ~ C(g)", focus="g"), "C(g)")


@pytest.mark.parametrize(
    ("formula", "focus", "expected"),
    [
        ("event ~ x", "x", ["in the probability of event per unit of x.", "of x is", "log odds"]),
        ("log(size) ~ x", "x", ["its coefficient is", "in units of log(size) per unit of x."]),
        ("y ~ log(size)", "size", ["average marginal effect", "coefficient of log(size) is"]),
        ("event ~ C(kind, ref='b')", "kind", ["reference level b", "kind = c is"]),
    ],
)
def test_the_headline_names_the_scale(rows, formula, focus, expected):
    study = Study(rows, formula, focus=focus, jobs=1)
    headline = focus_effects(study, formula, cross_fit=False).answers()[0]
    assert [text for text in expected if text not in headline] == []


@pytest.mark.parametrize(
    ("refit", "rejected", "expected"),
    [
        ("x", False, "The refit added nothing"),
        ("x + I(x^2)", True, "The refit predicted no better"),
        ("x + I(x^2)", False, "x survives the refit"),
    ],
)
def test_the_summary_says_what_was_compared(rows, refit, rejected, expected):
    study = Study(rows, "y ~ x", focus="x", jobs=1)
    result = focus_effects(study, refit, cross_fit=False, refit_rejected=rejected)
    summary, compared = " ".join(result.summarise()), "survives" in expected
    assert expected in summary and ("survives" in summary) == compared
    assert len(result.tables()["focus"].frame) == 1 + compared


@pytest.mark.parametrize(
    ("expression", "equivalent"),
    [
        ("(score != 3) * z", "(1 - (score == 3)) * z"),
        ("score // 5", "1 * (score >= 5)"),
        ("score %% 5", "score - 5 * (score >= 5)"),
    ],
)
def test_equivalent_discontinuous_terms_have_equal_effects(rows, expression, equivalent):
    table = rows.assign(score=rows["x"].rank(method="first") // 81)
    actual, expected = (
        estimate_effects(table, f"y ~ I({text})", "score")[["estimate", "se"]]
        for text in (expression, equivalent)
    )
    assert_allclose(actual, expected)


def test_a_comparison_sign_in_a_column_name_is_not_a_discontinuity(rows):
    actual = estimate_effects(rows.assign(**{"a>b": rows["size"]}), "y ~ log(`a>b`)", "a>b")
    expected = estimate_effects(rows, "y ~ log(size)", "size")
    assert_allclose(actual["estimate"], expected["estimate"])


def test_a_condition_on_another_column_keeps_the_derivative(rows):
    table = rows.assign(is_positive=1.0 * (rows["x"] > 0))
    actual = estimate_effects(table, "y ~ I(log(size) * (x > 0))", "size")
    expected = estimate_effects(table, "y ~ I(log(size) * is_positive)", "size")
    assert_allclose(actual["estimate"], expected["estimate"])


def test_cross_fitting_controls_for_the_selected_terms():
    z, innovation, noise = np.random.default_rng(0).normal(size=(3, 600))
    d = z**2 + innovation
    table = pd.DataFrame({"y": d / 2 + 2 * z**2 + noise, "d": d, "z": z})
    study = Study(table, "y ~ d + z", focus="d", jobs=1)
    effects = focus_effects(study, "d + z + I(z^2)").effects.set_index("model")
    assert effects.loc["cross_fitted", "low"] < 0.5 < effects.loc["cross_fitted", "high"] < 0.65


@pytest.mark.parametrize(("min_treated_z", "expected"), [(1.2, ["d:z"]), (-np.inf, [])])
def test_new_product_with_the_focus_needs_overlap(min_treated_z, expected):
    rng = np.random.default_rng(0)
    z, noise = rng.normal(size=(2, 600))
    d = rng.integers(2, size=600) * (z > min_treated_z)
    table = pd.DataFrame({"y": d / 2 + z + noise, "d": d, "z": z})
    study = Study(table, "y ~ d + z", focus="d", jobs=1)
    result = focus_effects(study, "d + z + d:z", cross_fit=False)
    assert result.extrapolating_terms == expected
    assert ("d:z" in result.formula) != bool(expected)
    assert ("extrapolate" in " ".join(result.answers())) == bool(expected)


def test_a_row_that_dominates_an_average_effect_is_named():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=400), "z": rng.normal(size=400)})
    table["y"] = rng.negative_binomial(1, 1 / (1 + np.exp(table["x"] / 2 + table["z"])))
    answers = []
    for z in (0, 9):
        table.loc[41, ["z", "y"]] = z, 1
        study = Study(table, "y ~ x + z", family="negative_binomial", focus="x", jobs=1)
        answers.append(" ".join(focus_effects(study, "x + z", cross_fit=False).answers()))
    assert answers[0].startswith("The effect of x is clear") and "rest on" not in answers[0]
    assert "Average effects rest on row 42," in answers[1]
    assert answers[1].startswith("The size of the effect of x is not clear")
    assert "rest on row 42," in " ".join(marginal_effects(study).warnings)


def test_a_single_treated_unit_gives_no_cross_fitted_interval():
    rng, (unit, period) = np.random.default_rng(0), np.indices((20, 8)).reshape(2, -1)
    table = pd.DataFrame({"unit": unit, "period": period, "d": 1.0 * (unit == 0) * (period > 3)})
    table["y"] = 3 * table["d"] + rng.normal(size=160)
    study = Study(table, "y ~ d | unit + period", [GroupFolds("unit")], focus="d", jobs=1)
    effects = focus_effects(study, "d").effects.set_index("model")
    assert effects.loc["cross_fitted", "estimate"] == pytest.approx(3, abs=1.5)
    assert effects["low"].isna().all()
