import json

import numpy as np
import pandas as pd
import pytest
from sklearn.neighbors import KNeighborsRegressor

import workbench as wb
from case_studies.simulators.optimism import simulate_series
from cv_schemes import DyadFolds, GroupFolds, TimeFolds
from cv_schemes.optimism import SpatialCovariance
from cv_schemes.optimism.empirical import OptimismGap
from cv_schemes.scoring import Estimate, HeldOut
from workbench.steps.schemes.causes import CauseFinder

MODELS = {"hypothesis": "hypothesis", "nearest": KNeighborsRegressor(5)}


def make_school_table(count=40, size=10, effect=1.0):
    rng = np.random.default_rng(0)
    school = np.repeat(np.arange(count), size)
    table = pd.DataFrame({"school": school, "z": 100 * rng.random(count)[school]})
    table["x"] = rng.normal(size=len(table))
    noise = effect * rng.normal(size=count)[school] + 0.3 * rng.normal(size=len(table))
    return table.assign(y=0.5 * table["x"] + noise)


def run_comparison(table, formula, dependence, models=MODELS, **options):
    return wb.compare_schemes(wb.Study(table, formula, dependence, jobs=1, **options), models)


def has_leakage_text(result):
    texts = [
        json.dumps(result.to_dict()),
        repr(result),
        *(m.text for m in result.describe_methods()),
    ]
    return "leak" in " ".join([*texts, *(t.caption for t in result.tables().values())]).lower()


def get_gap(result, model, metric="r2"):
    return result.optimism.set_index(["model", "metric"]).loc[model, metric]


def test_group_effects_are_called_leakage_and_change_the_best_model():
    result = run_comparison(make_school_table(), "y ~ x + z", [GroupFolds("school")])
    scores = result.scores.set_index(["scheme", "model", "metric"])["estimate"]
    for metric, sign in [("r2", 1), ("rmse", -1)]:
        gap = get_gap(result, "nearest", metric)
        difference = scores["random", "nearest", metric] - scores["group", "nearest", metric]
        assert gap.estimate == pytest.approx(sign * difference) and gap.low > 0
        assert (gap.structure, gap.less_data) == (gap.estimate, 0)
    assert result.leaders["best"].tolist() == ["nearest", "hypothesis"]
    assert has_leakage_text(result) and "best model changes" in result.answers()[-1]
    assert result.plot("schemes").axes[0].get_xlabel() == "Held-out R²"
    assert result.diagnostics.plot().axes[0].get_ylabel() == "Mean residual"


def test_equal_training_sizes_fit_no_control(monkeypatch):
    monkeypatch.setattr("workbench.steps.schemes.comparison.make_size_matched_splits", None)
    result = run_comparison(make_school_table(effect=0), "y ~ x + z", [GroupFolds("school")])
    assert not has_leakage_text(result)


def test_a_trend_with_independent_errors_is_drift():
    t = np.arange(600)
    table = pd.DataFrame({"t": t, "y": (t / 200) ** 2 + np.random.default_rng(1).normal(size=600)})
    result = run_comparison(table, "y ~ t", [TimeFolds("t")])
    assert "drift or extrapolation" in set(result.causes["cause"])
    assert not has_leakage_text(result)


def test_a_gap_from_rows_outside_the_training_range_is_extrapolation():
    rng = np.random.default_rng(0)
    school = np.repeat(np.arange(40), 10)
    table = pd.DataFrame({"school": school, "x": rng.normal(size=400)})
    study = wb.Study(table.assign(y=table["x"]), "y ~ x", [GroupFolds("school")], jobs=1)
    shuffled, held = (
        HeldOut.gather(splits, [study.y[test] for _, test in splits])
        for splits in (study.get_splits("random"), study.get_splits())
    )
    held.predicted[held.row == table["x"].argmax()] += 10
    gap = Estimate(0.25, 0.1, 0.4)
    finder = CauseFinder(study, "group", wb.diagnose(study), MODELS)
    cause = finder.find_cause("hypothesis", OptimismGap(gap, gap, 0), shuffled, held, None)
    assert cause.control == "range"
    assert cause.explained == pytest.approx(100 / 400 / table["x"].var(ddof=0))


def test_an_autoregression_is_leakage_and_the_gap_has_two_parts():
    result = run_comparison(simulate_series(1500), "y ~ t", [TimeFolds("t")])
    gap = get_gap(result, "nearest")
    assert gap.structure + gap.less_data == pytest.approx(gap.estimate)
    assert gap.less_data > 0 and has_leakage_text(result)
    assert result.diagnostics.plot().axes[0].get_xlabel() == "Periods apart"


def test_gap_on_independent_rows_is_due_to_less_data():
    rng = np.random.default_rng(2)
    table = pd.DataFrame(rng.normal(size=(600, 61))).add_prefix("x").assign(t=range(600))
    formula = "x0 ~ " + " + ".join(f"x{k}" for k in range(1, 61))
    result = run_comparison(table, formula, [TimeFolds("t")], ["hypothesis"])
    gap = get_gap(result, "hypothesis")
    assert gap.less_data > abs(gap.structure) and not has_leakage_text(result)


def test_intervals_follow_the_dependence_under_a_random_scheme():
    def compute_interval_width(dependence):
        result = run_comparison(
            make_school_table(), "y ~ x", dependence, ["hypothesis"], scheme="random"
        )
        rmse = result.scores.set_index(["scheme", "metric"]).loc["random", "rmse"]
        return rmse.high - rmse.low

    assert compute_interval_width([GroupFolds("school")]) > 2 * compute_interval_width([])


def test_four_groups_give_null_intervals_and_a_warning():
    result = run_comparison(make_school_table(4, 50), "y ~ x", [GroupFolds("school", n_splits=4)])
    fields = result.to_dict()
    assert {row["low"] for row in fields["scores"] + fields["optimism"]} == {None}
    assert any("Too few units" in text for text in fields["warnings"])
    assert "too few units" in result.answers()[0]


def test_a_model_with_group_effects_is_diagnosed_on_held_out_groups():
    result = run_comparison(
        make_school_table(), "y ~ x + (1 | school)", [GroupFolds("school")], ["hypothesis"]
    )
    assert result.diagnostics.statistics["estimate"][0] > 0.8 and has_leakage_text(result)


def test_a_held_out_factor_is_absorbed_and_not_called_leakage():
    result = run_comparison(
        make_school_table(), "y ~ x + C(school)", [GroupFolds("school")], ["hypothesis"]
    )
    assert result.study.metric == "within_r2" and not has_leakage_text(result)
    assert "absorb each declared group's mean" in result.diagnostics.answers()[0]


def test_dyadic_counts_are_scored_and_diagnosed():
    rng = np.random.default_rng(3)
    (a, b), x, effect = np.triu_indices(30, 1), rng.normal(size=435), rng.normal(size=30) / 2
    y = rng.poisson(np.exp(1 + x / 2 + effect[a] + effect[b]))
    table = pd.DataFrame({"a": a, "b": b, "x": x, "y": y})
    result = run_comparison(table, "y ~ x", [DyadFolds("a", "b")], ["hypothesis"], family="poisson")
    assert set(result.scores["metric"]) == {"d2", "deviance", "bias", "calibration_slope"}
    assert "pairs that share a node" in result.diagnostics.answers()[0]


def list_undeclared_flags(table, formula="y ~ x"):
    return wb.diagnose(wb.Study(table, formula, jobs=1)).undeclared["flag"].tolist()


def test_an_undeclared_id_is_named_rather_than_its_proxy():
    table = (
        make_school_table()
        .assign(pupils=lambda t: t["school"] * 7 % 40)
        .rename(columns={"school": "id#"})
    )
    assert list_undeclared_flags(table) == ["--group 'id#'"]
    assert (
        "Add GroupFolds('id#')"
        in run_comparison(table, "y ~ x", [], ["hypothesis"]).collect_warnings()[0]
    )


def test_undeclared_dates_and_coordinates_are_named():
    rng = np.random.default_rng(4)
    table, days = simulate_series(600).drop(columns="t"), pd.date_range("2020-01-01", periods=600)
    table["x"] = rng.normal(size=600)
    assert list_undeclared_flags(table.assign(when=days.astype(str))) == ["--time when"]
    in_parts = table.assign(year=days.year, month=days.month, day=days.day)
    assert list_undeclared_flags(in_parts) == ["--time year,month,day"]
    table[["lon", "lat"]] = rng.random((600, 2))
    table["y"] = SpatialCovariance(table[["lon", "lat"]], 0.1).sample_errors(rng)
    assert list_undeclared_flags(table) == ["--coords lon,lat"]


def test_ids_without_effect_and_omitted_predictors_are_not_flagged():
    table = make_school_table(effect=0).assign(year=np.arange(400) % 20 + 2000)
    table["age"] = np.random.default_rng(5).integers(20, 60, 400)
    assert list_undeclared_flags(table.assign(y=table["y"] + (table["age"] - 40) ** 2 / 400)) == []


def test_duplicate_rows_are_reported():
    table = make_school_table()[["x", "y"]]
    result = wb.diagnose(wb.Study(pd.concat([table, table.head(50)]), "y ~ x", jobs=1))
    assert result.duplicates["rows"][0] > 60 and "duplicate" in result.warnings[0]
    assert result.plot().axes[0].get_ylabel() == "Residual"


def test_duplicates_separated_only_by_shuffled_folds_are_leakage():
    table = make_school_table(effect=0)
    models = {"nearest": KNeighborsRegressor(1)}
    table = table.assign(z=np.random.default_rng(6).normal(size=400), y=table["y"] - table["x"] / 2)
    # With equal means in all groups, the copies are the only evidence.
    table = pd.concat([table, table]).assign(school=lambda t: t["school"] % 10)
    table["y"] -= table.groupby("school")["y"].transform("mean")
    result = run_comparison(table, "y ~ x + z", [GroupFolds("school")], models)
    [cause] = result.causes.itertuples()
    assert cause.cause == "leakage" and np.isnan(cause.correlation) and 0.7 < cause.copies < 0.9
    assert "exact copy" in result.answers()[0]


def test_a_short_panel_has_intervals_over_people_but_none_for_new_waves():
    table = make_school_table(200, 4).assign(wave=np.arange(800) % 4)
    dependence = [GroupFolds("school"), TimeFolds("wave", n_splits=3)]
    result = run_comparison(table, "y ~ x", dependence, ["hypothesis"])
    low = result.scores.query("metric == 'r2'").set_index("scheme")["low"]
    people = run_comparison(table, "y ~ x", dependence[:1], ["hypothesis"]).scores
    assert low["group"] == pytest.approx(people.query("scheme == 'group'")["low"].iloc[0])
    assert np.isnan(low["time"]) and np.isfinite(low["random"])
    assert result.causes.set_index("scheme")["cause"]["time"] == "too few units"
    assert any("4 blocks of time are too few" in text for text in result.warnings)


def test_offset_only_score_is_reported():
    rng = np.random.default_rng(7)
    table = pd.DataFrame({"people": rng.lognormal(3, 1, 300), "x": rng.normal(size=300)})
    table["y"] = rng.poisson(table["people"])
    result = run_comparison(
        table, "y ~ x + offset(log(people))", [], ["hypothesis"], family="poisson"
    )
    offset_score = float(result.warnings[-1].removesuffix(".").split()[-1])
    assert (
        offset_score == pytest.approx(result.scores["estimate"][0], abs=0.002)
        and offset_score > 0.9
    )


def test_a_cause_is_given_once_for_the_studys_own_models():
    models = {"nearest": KNeighborsRegressor(5), "nearer": KNeighborsRegressor(2)}
    study = wb.Study(
        make_school_table(), "y ~ x + z", [GroupFolds("school")], models=models, jobs=1
    )
    result = wb.compare_schemes(study)
    assert set(result.scores["model"]) == {"hypothesis", *models}
    assert " ".join(result.answers()).count("leakage") == 1


def test_a_second_group_is_diagnosed_under_its_schemes_name():
    table = make_school_table().assign(rater=np.arange(400) % 10)
    study = wb.Study(table, "y ~ x", [GroupFolds("school"), GroupFolds("rater")], jobs=1)
    assert wb.diagnose(study).statistics["scheme"].tolist() == ["group", "group:rater"]


def test_a_clear_but_small_gap_gets_no_diagnosis():
    gap = Estimate(0.006, 0.001, 0.012)
    assert OptimismGap(gap, gap, 0).classify_cause(score=0.5, correlation=0.03) == "small"
    assert OptimismGap(gap, gap, 0).classify_cause(score=0.99, correlation=0.03) == "leakage"
