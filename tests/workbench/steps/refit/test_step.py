import json

import numpy as np
import pandas as pd
import pytest

import case_studies
import workbench as wb
from cv_schemes import GroupFolds
from model_zoo import SuperLearner
from workbench.search import Refit
from workbench.steps.refit.sentences import ChangeDescriber

FORMULA = "lifeExp ~ year + continent + pop + gdpPercap"


def build_gapminder_study(formula=FORMULA, table=None, **options):
    table = case_studies.load("gapminder") if table is None else table
    return wb.Study(table, formula, [GroupFolds("country")], jobs=1, **options)


@pytest.fixture(scope="module")
def result():
    return wb.refit(build_gapminder_study(), subsets="continent, year")


def test_gapminder_finds_the_logarithm_of_gdp(result):
    first = result.ladder.iloc[0]
    assert (first["term"], first["columns"]) == ("log(gdpPercap)", ["gdpPercap"])
    assert first["stability"] >= 0.8
    assert result.gain.low > 0
    assert "of the gap" in result.answers()[0]


def test_the_record_is_strict_json_and_its_numbers_agree(result):
    entry = json.loads(json.dumps(result.to_dict(), allow_nan=False))["refit"]
    score = result.headline
    ratio = (score["refit"] - score["hypothesis"]) / (score["benchmark"] - score["hypothesis"])
    assert entry["gap_closed"] == pytest.approx(ratio)
    assert {"term", "columns", "coefficients", "stability"} <= entry["terms"][0].keys()
    assert entry["subsets"][-1]["hypothesis"] == pytest.approx(score["hypothesis"])
    assert entry["subsets"][0]["hypothesis"] < score["hypothesis"]


def test_the_final_formula_gives_the_same_fit_as_a_hypothesis(result):
    again = build_gapminder_study(result.formula)
    np.testing.assert_allclose(
        again.fit("hypothesis").predict(again.X), result.model.predict(again.X)
    )
    held = again.evaluate(["hypothesis"])["hypothesis"].held_out
    assert again.scorer.score(held, "r2").estimate == pytest.approx(result.ladder["score"].iloc[-1])


def test_a_folds_own_outcomes_do_not_reach_its_predictions(result):
    split = result.study.get_splits()[0]
    table = case_studies.load("gapminder")
    table.loc[split[1], "lifeExp"] = np.linspace(0, 500, len(split[1]))
    before, after = (
        study.evaluate(["refit"], splits=[split])["refit"].held_out.predicted
        for study in (result.study, build_gapminder_study(table=table))
    )
    np.testing.assert_array_equal(before, after)


def test_every_figure_is_drawn(result):
    assert len(result.build_charts()) == 5
    assert result.plot("shap_waterfall").axes
    assert all(result.plot(name).axes for name in result.build_charts())


def test_a_right_formula_is_left_alone_and_the_focus_is_kept():
    table = case_studies.load("toy").head(300)
    result = wb.refit(wb.Study(table, "concern ~ female + high_school", focus="female", jobs=1))
    assert result.answers()[0].startswith("Nothing was added")
    saved = result.to_dict()
    assert (saved["refit"]["gap_closed"], saved["refit"]["terms"]) == (None, [])
    assert {row["model"] for row in saved["focus"]} >= {"hypothesis", "refit"}


def test_subsets_must_name_the_formulas_variables(result):
    with pytest.raises(wb.InputError, match="Did you mean 'year'"):
        wb.refit(result.study, subsets=["yaer"])


def simulate_curve(rows=300):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.uniform(1, 10, rows), "noise": rng.normal(0, 0.3, rows)})
    return table.assign(y=(table["x"] - 5) ** 2 + table["noise"])


@pytest.mark.parametrize(("name", "kind"), [("refit", Refit), ("benchmark", SuperLearner)])
def test_a_failure_in_one_fold_is_reported_and_the_run_goes_on(name, kind, monkeypatch):
    table, fit = simulate_curve(), kind._fit

    def fit_or_raise(self, training):
        if table["x"].max() not in training.X["x"].to_numpy():
            raise wb.InputError("It broke.")
        fit(self, training)

    monkeypatch.setattr(kind, "_fit", fit_or_raise)
    result = wb.run(wb.Study(table, "y ~ x", jobs=1)).refit
    assert result.formula == "y ~ clip(x) + I(clip(x) ** 2)"
    assert name not in result.headline
    assert result.to_dict()["refit"]["gap_closed"] is None
    assert result.warnings[0].startswith(f"The {name} failed in fold")
    assert ("no honest score" in result.answers()[0]) == (name == "refit")
    assert result.plot().axes


def test_a_lead_that_lies_in_far_out_rows_is_called_that():
    table = simulate_curve().assign(y=lambda t: t["x"] + t["noise"], town=lambda t: t.index % 20)
    table.loc[0, ["x", "y"]] = 25, 10
    result = wb.refit(wb.Study(table, "y ~ x", [GroupFolds("town")], jobs=1))
    assert result.ladder.empty
    assert result.extrapolation.rows < 10
    assert result.extrapolation.gap_without < result.gap.estimate / 2
    assert "outside their fold's training range" in result.answers()[-1]


def test_a_replacement_names_its_term_and_bounds_are_a_step_of_their_own(result):
    entry = result.to_dict()["refit"]
    first = entry["terms"][0]
    assert (first["replaces"], first["coefficients"]) == ("gdpPercap", 0)
    assert entry["terms"][-1]["replaces"] is None
    assert "gdpPercap" in entry["bounded"]
    assert all(f"clip({name})" in entry["formula"] for name in entry["bounded"])
    assert [rung["kind"] for rung in entry["ladder"]].count("bounds") == 1
    assert len(entry["ladder"]) == len(entry["terms"]) + 1
    assert "90% of the gain" in result.answers()[0] and "log(gdpPercap)" in result.answers()[0]


def test_keep_terms_leaves_every_term_and_survives_saving(tmp_path):
    table = simulate_curve().assign(y=lambda t: np.log(t["x"]) + t["noise"] / 3)
    result = wb.refit(wb.Study(table, "y ~ x", keep_terms=True, jobs=1))
    assert result.formula == "y ~ x + log(x)"
    assert "rescaled" not in result.describe_methods()[0].text
    assert "keep-terms = true" in (result.save(tmp_path / "out") / "study.toml").read_text()


@pytest.mark.parametrize(
    ("outcome", "truth", "expected"),
    [
        ("y", lambda t: 5 * np.log2(t["x"]), "Doubling x adds 5 to y."),
        ("log(y)", lambda t: t["x"] ** 0.5 * 10, "Doubling x raises y by 41%."),
        ("y", lambda t: 3.0 * (t["x"] >= 6), "Where x reaches 6, it adds 3 to y."),
    ],
)
def test_sentences_give_sizes_in_the_users_units(outcome, truth, expected):
    table = simulate_curve().assign(y=lambda t: truth(t) + t["noise"] / 30)
    assert (
        expected in wb.refit(wb.Study(table, f"{outcome} ~ x", jobs=1)).ladder["meaning"].tolist()
    )


def test_a_rescaled_focus_is_compared_per_unit_of_the_variable():
    table = simulate_curve().assign(y=lambda t: 5 * np.log(t["x"]) + t["noise"] / 30)
    effects = wb.refit(wb.Study(table, "y ~ x", focus="x", jobs=1)).focus.effects.set_index("model")
    assert effects.loc["refit", "estimate"] == pytest.approx((5 / table["x"]).mean(), rel=2e-3)


def describe_changes(table, formula, **options):
    study = wb.Study(table, formula, jobs=1, **options)
    model = study.fit("refit")
    return " ".join(map(ChangeDescriber(study, model).describe_change, model.changes_))


@pytest.mark.parametrize(
    ("variable", "expected"),
    [
        (lambda x: 1e13 + x, "Where x reaches 10000000000006, it adds 3 to y."),
        (lambda x: pd.to_datetime(19994 + x, unit="D"), "Where x reaches 2024-10-04, it adds 3"),
    ],
)
def test_a_step_has_its_size_at_a_large_origin_and_names_a_date(variable, expected):
    table = simulate_curve().assign(x=lambda t: t["x"] // 1)
    table["y"] = 3.0 * (table["x"] >= 6) + table["noise"] / 30
    assert expected in describe_changes(table.assign(x=variable(table["x"])), "y ~ x")


def test_a_large_ratio_is_given_as_a_factor():
    table = simulate_curve().assign(y=lambda t: np.exp(t["noise"] / 30) / 500 ** (t["x"] >= 6))
    assert "it divides y by 500." in describe_changes(table, "log(y) ~ x")


def test_the_slopes_beside_a_knot_end_at_the_next_knot():
    table = simulate_curve(1000).round({"x": 0})
    table["y"] = table["x"].clip(4, 6) + table["noise"] / 30
    sentences = describe_changes(table, "y ~ x", keep_terms=True)
    assert sentences.count("from 4 to 6 adds 2 to y") == 2


def test_doubling_an_offsets_variable_names_the_starting_value():
    table = simulate_curve().assign(y=lambda t: t["x"] + 5 * np.log(t["x"]) + t["noise"] / 30)
    assert "Doubling x from 4 adds 7.5 to y." in describe_changes(table, "y ~ x + offset(x)")


def test_a_focus_made_categorical_has_an_average_effect_and_no_coefficient():
    table = simulate_curve().assign(x=lambda t: t["x"] // 2)
    table["y"] = np.array([0, 3, -1, 2, -2])[table["x"].astype(int)] + table["noise"]
    result = wb.refit(wb.Study(table, "y ~ x", focus="x", jobs=1))
    scales = result.focus.effects.set_index("model")["scale"]
    assert "C(x)" in result.formula
    assert (scales["hypothesis"], scales["refit"]) == ("coefficient", "average marginal effect")


def test_a_run_warns_once_of_the_formulas_separation_in_folds():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"kind": list("abc") * 40, "y": rng.integers(2, size=120)})
    table.loc[table["kind"] == "c", "y"] = 1
    table.loc[2, "y"] = 0  # Only the fold that tests this row is separated.
    warnings = wb.run(wb.Study(table, "y ~ kind", jobs=1)).collect_warnings()
    [warning] = [
        text
        for text in warnings
        if "Separation" in text and " fold" in text and not text.startswith("benchmark")
    ]
    assert warning.startswith("hypothesis") and "refit" in warning
