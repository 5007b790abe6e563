"""Ordinal and multinomial inference, against R (class_reference.R) and statsmodels."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit, ndtr
from statsmodels.stats.sandwich_covariance import S_hac_simple

import workbench as wb
from cv_schemes import GroupFolds, InputError, TimeFolds
from workbench.inference import class_formula_fit, focus_effects
from workbench.inference.formula_fit import fit_formula

REFERENCE = json.loads((Path(__file__).parent / "class_reference.json").read_text())
FAMILIES = ["ordinal", "multinomial"]
LABELS = ["low", "mid", "high", "top"]
GROUPS = [GroupFolds("group")]


def add_design(table):
    row = np.arange(len(table))
    return table.assign(unit=row // 10, stratum=row // 200, w=1 + row % 7 / 3)


def build_reference_study(data_directory, family, *dependence, **options):
    if family == "multinomial":
        table = pd.read_csv(data_directory / "beps.csv")
        formula = "vote ~ age + Blair + Hague + Kennedy + Europe + gender"
    else:
        table = pd.read_csv(data_directory / "wvs.csv")
        levels = ["Too Little", "About Right", "Too Much"]
        table["poverty"] = pd.Categorical(table["poverty"], levels, ordered=True)
        formula = "poverty ~ religion + degree + country + age + gender"
    return wb.Study(add_design(table), formula, list(dependence), jobs=1, **options)


def estimate_in_r_order(study):
    """polr lists its thresholds last."""
    table = wb.coefficients(study).coefficients
    return table.iloc[np.roll(table.index, -2)] if study.family == "ordinal" else table


def simulate_table(row_count=800, slopes=(0.6, 0.6, 0.6), seed=0):
    """`slopes` are those of x at each threshold. Groups of 10 rows share part of their error."""
    rng = np.random.default_rng(seed)
    group = np.arange(row_count) // 10
    x, z = rng.uniform(-2, 2, row_count), rng.normal(size=row_count)
    error = 0.6 * rng.normal(size=group.max() + 1)[group] + 0.8 * rng.normal(size=row_count)
    cumulative = expit([-1.5, 0, 1.5] - np.outer(x, slopes) - 0.3 * z[:, None])
    y = pd.Categorical.from_codes((ndtr(error)[:, None] > cumulative).sum(axis=1), LABELS, True)
    kind = np.array(["a", "b", "c"])[rng.integers(3, size=row_count)]
    return pd.DataFrame({"y": y, "x": x, "z": z, "kind": kind, "group": group})


def build_study(table, family, formula="y ~ x + z + kind", dependence=GROUPS, **options):
    return wb.Study(table, formula, dependence, family=family, jobs=1, **options)


@pytest.mark.parametrize("family", FAMILIES)
def test_coefficients_and_errors_match_r(data_directory, family):
    expected = REFERENCE[family]
    table = estimate_in_r_order(build_reference_study(data_directory, family))
    np.testing.assert_allclose(table["estimate"], expected["estimate"], atol=2e-5)
    np.testing.assert_allclose(table["model_se"], expected["model_se"], rtol=1e-4)
    # R's errors have no correction for leverage, which adds up to 2% with 153 clusters.
    np.testing.assert_allclose(table["se"], expected["robust_se"], rtol=0.01)
    table = estimate_in_r_order(build_reference_study(data_directory, family, GroupFolds("unit")))
    np.testing.assert_allclose(table["se"], expected["clustered_se"], rtol=0.02)


@pytest.mark.parametrize("max_cells", [0, class_formula_fit.MAX_EXPANDED_CELLS])
@pytest.mark.parametrize("family", FAMILIES)
def test_survey_errors_equal_r(data_directory, monkeypatch, family, max_cells):
    monkeypatch.setattr(class_formula_fit, "MAX_EXPANDED_CELLS", max_cells)
    options = {"strata": "stratum", "weights": "w"}
    study = build_reference_study(data_directory, family, GroupFolds("unit"), **options)
    table, expected = estimate_in_r_order(study), REFERENCE[family]["survey"]
    np.testing.assert_allclose(table["estimate"], expected["estimate"], atol=2e-5)
    np.testing.assert_allclose(table["se"], expected["se"], rtol=1e-4)
    assert (table["df"] == expected["df"]).all()


@pytest.mark.parametrize("focus", ["age", "gender"])
@pytest.mark.parametrize("family", FAMILIES)
def test_effects_match_r(data_directory, family, focus):
    study = build_reference_study(data_directory, family, GroupFolds("unit"))
    table, expected = wb.marginal_effects(study, focus).overall, REFERENCE[family][focus]
    assert table["class"].tolist() == list(study.classes)
    np.testing.assert_allclose(table["estimate"], expected["estimate"], rtol=1e-3)
    np.testing.assert_allclose(table["se"], expected["se"], rtol=0.02)


@pytest.mark.parametrize("dependence", [[], GROUPS, [*GROUPS, GroupFolds("crossed")]])
@pytest.mark.parametrize("family", FAMILIES)
def test_two_classes_give_the_logits_corrected_errors(family, dependence):
    table = simulate_table(200).assign(crossed=np.arange(200) % 11)
    table["y"] = (table["y"] > "mid").astype(int)
    actual, expected = (
        wb.coefficients(build_study(table, name, dependence=dependence)).coefficients[1:]
        for name in (family, "binomial")
    )
    # The two-way overlap is scaled by rows / (rows - columns), for twice as many regression rows.
    tolerance = 0.02 if len(dependence) == 2 else 1e-5
    columns = ["estimate", "se", "df"]
    np.testing.assert_allclose(actual[columns], expected[columns], rtol=tolerance)


def test_time_errors_are_newey_west_on_statsmodels_scores():
    table = simulate_table(3000).assign(time=np.arange(3000))
    study = build_study(table, "multinomial", "y ~ x + z", [TimeFolds("time")])
    result = wb.coefficients(study)
    lag_count = int(result.covariance.split("lag ")[1].split()[0])
    model = sm.MNLogit(table["y"].cat.codes, sm.add_constant(table[["x", "z"]]))
    fit = model.fit(disp=False)
    meat = S_hac_simple(model.score_obs(fit.params.to_numpy().ravel("F")), lag_count)
    bread = fit.cov_params().to_numpy()
    ratios = result.coefficients["se"] / np.sqrt(np.diag(bread @ meat @ bread))
    assert ratios.between(1, 1.08).all()  # Ours restore the variance that the taper removes.


@pytest.mark.parametrize("family", FAMILIES)
def test_a_distant_origin_changes_only_the_intercepts(family):
    table = simulate_table()
    near, far = (
        wb.coefficients(build_study(table.assign(x=table["x"] + shift), family)).coefficients
        for shift in (0, 2000)
    )
    is_slope = near["odds_ratio"].notna()
    columns = ["estimate", "se", "df"]
    np.testing.assert_allclose(far[is_slope][columns], near[is_slope][columns], rtol=1e-5)
    change = 2000 * near.loc[near["term"] == "x", "estimate"].to_numpy()
    expected = near["estimate"][~is_slope] + (change if family == "ordinal" else -change)
    np.testing.assert_allclose(far["estimate"][~is_slope], expected, rtol=1e-6)
    np.testing.assert_allclose(near["odds_ratio"][is_slope], np.exp(near["estimate"][is_slope]))


@pytest.mark.parametrize("max_cells", [0, class_formula_fit.MAX_EXPANDED_CELLS])
def test_a_separated_coefficient_has_no_error(monkeypatch, max_cells):
    monkeypatch.setattr(class_formula_fit, "MAX_EXPANDED_CELLS", max_cells)
    table = simulate_table()
    table = table[(table["kind"] != "c") | (table["y"] != "top")]
    result = wb.coefficients(build_study(table, "multinomial"))
    missing = result.coefficients[result.coefficients["se"].isna()]
    assert missing[["class", "term"]].to_numpy().tolist() == [["top", "kind[T.c]"]]
    assert missing[["p_value", "odds_ratio", "model_se"]].isna().all(axis=None)
    assert any("Separation" in text and "top: kind[T.c]" in text for text in result.warnings)


def test_effects_keep_their_intervals_unless_separation_is_complete():
    table = simulate_table()
    partial = table.assign(y=table["y"].mask(table["kind"] == "c", "top"))
    assert wb.marginal_effects(build_study(partial, "ordinal"), "x").overall["se"].notna().all()
    complete = table.assign(y=pd.qcut(table["x"], 4, LABELS))
    assert wb.marginal_effects(build_study(complete, "ordinal"), "x").overall["se"].isna().all()


@pytest.mark.parametrize("family", FAMILIES)
def test_collinear_columns_have_no_estimate_or_effect(family):
    table = simulate_table()
    study = build_study(table.assign(copy=2 * table["x"]), family, "y ~ x + z + copy")
    coefficients = wb.coefficients(study).coefficients
    assert (coefficients["estimate"].isna() == (coefficients["term"] == "copy")).all()
    assert wb.marginal_effects(study, "x").overall["estimate"].isna().all()
    assert wb.marginal_effects(study, "z").overall["se"].notna().all()


def test_a_class_without_complete_rows_is_omitted():
    table = simulate_table()
    table["z"] = table["z"].mask(table["y"] == "low")
    result = wb.coefficients(build_study(table, "multinomial", impute=True))
    assert result.classes == LABELS[1:]
    assert "Coefficients are in log odds against the reference class mid." in result.answers()
    assert any("No complete row has the class low" in text for text in result.warnings)


def test_too_many_score_cells_are_refused(monkeypatch):
    monkeypatch.setattr(class_formula_fit, "MAX_SCORE_CELLS", 1000)
    with pytest.raises(InputError, match="15 parameters on 800 rows"):
        wb.coefficients(build_study(simulate_table(), "multinomial"))


def test_the_proportional_odds_check_names_the_term_that_fails():
    passing = wb.coefficients(build_study(simulate_table(), "ordinal"))
    assert passing.answers()[0].startswith("The test of proportional odds finds no fault")
    table = simulate_table(slopes=(1.0, 0.6, 0.2))
    result = wb.coefficients(build_study(table, "ordinal"))
    check = result.proportional_odds
    assert check.terms.loc[check.terms["p_value_adjusted"] < 0.05, "term"].tolist() == ["x"]
    assert "the slope of x differs" in result.answers()[0]
    assert "--family multinomial" in result.answers()[1]
    matrix = sm.add_constant(pd.get_dummies(table[["x", "z", "kind"]], drop_first=True) * 1.0)
    expected = [sm.Logit(table["y"] > k, matrix).fit(disp=False).params["x"] for k in LABELS[:-1]]
    np.testing.assert_allclose(check.slopes["estimate"], expected, rtol=1e-5)
    assert result.to_dict()["proportional_odds"]["is_rejected"]
    [warning] = check.list_warnings()
    assert warning in wb.marginal_effects(result.study, "x").warnings
    study = build_study(table, "ordinal", "y ~ x", focus="x")
    assert "Proportional odds do not" in focus_effects(study, "x", cross_fit=False).answers()[1]


def test_a_level_without_a_rare_class_is_no_evidence_against_proportional_odds(monkeypatch):
    monkeypatch.setattr(class_formula_fit, "MAX_EXPANDED_CELLS", 0)
    rng = np.random.default_rng(0)
    y = rng.choice(4, 2000, p=[0.02, 0.48, 0.48, 0.02])
    y[:20] = [1, 2] * 10
    table = pd.DataFrame({"y": y, "d": np.arange(2000) < 20, "x": rng.normal(size=2000)})
    check = wb.coefficients(build_study(table, "ordinal", "y ~ d + x", [])).proportional_odds
    assert check.terms.set_index("term").loc["d", "p_value"] > 0.3


def test_the_proportional_odds_check_is_not_misled_by_copied_rows():
    table = simulate_table(300).assign(group=np.arange(300))
    copies = pd.concat([table] * 10, ignore_index=True)
    single, declared, undeclared = (
        wb.coefficients(build_study(rows, "ordinal", dependence=groups)).proportional_odds
        for rows, groups in ((table, []), (copies, GROUPS), (copies, []))
    )
    assert undeclared.is_rejected
    assert not single.is_rejected
    assert declared.overall.p_value == pytest.approx(single.overall.p_value, abs=0.1)


@pytest.mark.parametrize("family", FAMILIES)
def test_effects_by_group_average_the_models_probabilities(family):
    table = simulate_table()
    study = build_study(table, family, "y ~ x * kind + z")
    result = wb.marginal_effects(study, "x", by="kind", focus_values=[1.0])
    model, rows = study.fit("hypothesis"), study.X[table["kind"] == "b"]
    predictions = result.predictions[result.predictions["group"] == "b"]
    expected = model.predict_proba(rows.assign(x=1.0)).mean(axis=0)
    np.testing.assert_allclose(predictions["estimate"], expected, rtol=1e-5)
    assert ((predictions["low"] > 0) & (predictions["high"] < 1)).all()
    np.testing.assert_allclose(result.effects.groupby("group")["estimate"].sum(), 0, atol=1e-9)
    assert len(result.differences) == 2 * len(LABELS)
    assert result.test.p_value > 0.05
    assert len(result.plot("predicted_values").axes) == len(LABELS)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_confounded_effect_does_not_survive(family):
    rng = np.random.default_rng(1)
    z = rng.normal(size=900)
    latent = z**2 + rng.logistic(size=900)
    y = pd.cut(latent, [-np.inf, 0, 2, np.inf], labels=LABELS[:3])
    table = pd.DataFrame({"y": y, "z": z, "x": z**2 + rng.normal(size=900)})
    study = build_study(table, family, "y ~ x + z", [], focus="x")
    result = focus_effects(study, "x + z + I(z^2)")
    assert "does not survive the refit" in result.answers()[0]
    effects = result.effects[result.effects["class"] == "high"].set_index("model")
    assert effects.loc["hypothesis", "low"] > 0.05
    assert (effects.loc[["refit", "cross_fitted"], "estimate"].abs() < 0.04).all()


@pytest.mark.parametrize("family", FAMILIES)
def test_a_term_as_the_focus_gives_its_coefficients(family):
    table = simulate_table()
    study = build_study(table.assign(d=table["z"] > 0), family, "y ~ x * d", focus="x:d")
    effects = focus_effects(study, "x * d", cross_fit=False).effects.query("model == 'hypothesis'")
    coefficients = fit_formula(study, study.formula).tabulate_coefficients()
    expected = coefficients[coefficients["term"].str.contains(":")]
    actual = effects[effects["scale"] == "coefficient"]
    np.testing.assert_allclose(actual[["estimate", "se"]], expected[["estimate", "se"]])
    differences = effects[effects["scale"] == "difference in differences"]
    assert differences["class"].tolist() == LABELS


def test_the_regression_table_has_thresholds_and_a_column_per_class(tmp_path):
    results = [wb.coefficients(build_study(simulate_table(), family)) for family in FAMILIES]
    table = wb.regression_table(results, odds_ratios=True)
    frame = table.to_frame().set_index("")
    assert list(frame.columns) == ["(1)", "(2) mid", "(2) high", "(2) top"]
    ordinal, multinomial = (result.coefficients.set_index("term") for result in results)
    ratios = [ordinal.loc["x", "odds_ratio"], *multinomial.loc["x", "odds_ratio"]]
    assert frame.loc["x"].tolist() == [f"{ratio:.3f}" for ratio in ratios]
    assert frame.loc["Threshold: high|top", "(1)"] == f"{ordinal.loc['high|top', 'estimate']:.3f}"
    assert "(2): Estimates are ratios of the odds against the reference class low" in table.notes
    results[1].save(tmp_path / "saved")
    saved = wb.regression_table([tmp_path / "saved"], odds_ratios=True).to_frame().set_index("")
    assert saved.loc["x"].tolist() == frame.loc["x"].tolist()[1:]


def test_the_refit_is_kept_if_the_focus_has_too_many_score_cells(monkeypatch):
    monkeypatch.setattr(class_formula_fit, "MAX_SCORE_CELLS", 100)
    result = wb.run(build_study(simulate_table(100), "ordinal", "y ~ x", [], focus="x", folds=2))
    assert result.refit is not None
    assert result.focus is None
    assert any("There is no estimate for x" in text for text in result.refit.warnings)


def test_the_regression_table_explains_a_missing_standard_error():
    table = simulate_table()
    table["is_rare"] = (table["y"] == "low") & (table.index < 100)
    separated, regular = (
        wb.regression_table([wb.coefficients(build_study(table, "multinomial", formula))]).notes
        for formula in ("y ~ x + is_rare", "y ~ x")
    )
    assert "marked n/a" in separated
    assert "marked n/a" not in regular


def test_an_outlier_beyond_the_precision_of_the_fit_is_reported():
    table = simulate_table(400)
    table.loc[(table["y"] == "top").idxmax(), "x"] = 1e8
    result = wb.coefficients(build_study(table, "ordinal", "y ~ x + z", []))
    assert any("extreme values" in text for text in result.warnings)
