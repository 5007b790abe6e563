"""The naive forecast."""

import numpy as np
import pandas as pd
import pytest

import workbench as wb
from cv_schemes import GroupFolds, TimeFolds


def make_panel(unit_count=6, period_count=60):
    rng = np.random.default_rng(0)
    index = pd.MultiIndex.from_product([range(unit_count), range(period_count)], names=["u", "t"])
    walks = rng.normal(size=(unit_count, period_count)).cumsum(axis=1).ravel()
    table = index.to_frame(index=False).assign(x=rng.normal(size=len(index)))
    return table.assign(y=100 + 10 * table["u"] + walks)


def make_study(table, formula="y ~ x", **keys):
    return wb.Study(table, formula, [GroupFolds("u"), TimeFolds("t")], "time", jobs=1, **keys)


def predict_naive(study):
    return study.evaluate(["naive"])["naive"].held_out


def test_each_unit_repeats_its_last_training_value_in_any_row_order():
    table = make_panel().sample(frac=0.9, random_state=0).reset_index(drop=True)
    study = make_study(table)
    expected = [
        table["u"].iloc[test].map(table.iloc[train].sort_values("t").groupby("u")["y"].last())
        for train, test in study.get_splits()
    ]
    assert predict_naive(study).predicted == pytest.approx(np.concatenate(expected))


def test_test_outcomes_change_no_forecast():
    table = make_panel()
    study = make_study(table)
    changed = table.copy()
    changed.loc[study.get_splits()[-1][1], "y"] *= -1
    assert np.array_equal(*(predict_naive(make_study(t)).predicted for t in (table, changed)))


@pytest.mark.parametrize(
    ("times", "cycle", "season"),
    [
        (pd.date_range("2020-01-01", periods=300), 7, "7 days"),
        (pd.bdate_range("2020-01-01", periods=300), 5, "7 days"),
        (pd.date_range("1990-01-01", periods=300, freq="MS"), 12, "12 months"),
        (pd.date_range("2020-01-01", periods=300, freq="h"), 24, "24 hours"),
        (1990 + np.arange(300) / 4, 4, "4 periods"),
    ],
)
def test_a_season_is_found_and_repeated(times, cycle, season):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"t": times, "x": rng.normal(size=300)})
    table["y"] = np.resize(rng.normal(size=cycle), 300)
    study = wb.Study(table, "y ~ x", [TimeFolds("t")], jobs=1)
    evaluation = study.evaluate(["naive"])["naive"]
    assert evaluation.held_out.predicted == pytest.approx(study.y[evaluation.held_out.row])
    assert evaluation.details[-1] == {"season": season}


@pytest.mark.parametrize("lag", [1, 3])
def test_with_a_lagged_outcome_the_forecast_knows_what_the_formula_does(lag):
    table = make_panel(20)
    table.loc[::7, "x"] = np.nan  # The outcome of a dropped row is still known.
    study = make_study(table, f"log(y) ~ lag(y, {lag}) + x")
    held = predict_naive(study)
    expected = np.log(table.groupby("u")["y"].shift(lag)).to_numpy()[study.rows[held.row]]
    assert held.predicted == pytest.approx(expected)


def test_a_lag_in_business_days_reads_no_later_outcome():
    table = make_panel(20)
    table["t"] = pd.bdate_range("2020-01-01", periods=60)[table["t"]]
    study = make_study(table, "y ~ lag(y, 5)")
    held = predict_naive(study)
    assert held.predicted == pytest.approx(study.X["lag(y, 5)"].to_numpy()[held.row])


def test_a_binary_outcome_gets_the_rate_that_followed_its_last_value():
    table = make_panel(40)
    table["y"] = (table["u"] % 2 == 0) ^ (table["x"] > 1.3)
    held = predict_naive(study := make_study(table))
    # Two independent flips at a rate of 0.097 leave a value unchanged with probability 0.825.
    assert np.unique(held.predicted[held.split == 4]) == pytest.approx([0.175, 0.825], abs=0.04)
    assert study.scorer.score(held, "d2").low > 0


def test_without_time_it_is_the_training_mean():
    study = wb.Study(make_panel(), "y ~ x", jobs=1)
    means = [study.y[train].mean() for train, _ in study.get_splits()]
    held = predict_naive(study)
    assert held.predicted == pytest.approx(np.array(means)[held.split])


def test_the_headline_names_the_forecast_only_if_it_is_not_beaten():
    table = make_panel()
    result = wb.compare_models(make_study(table), ["linear"])
    assert "does not beat a naive forecast (the last known value)" in " ".join(result.answers())
    naive = result.table.set_index("model").loc["naive"]
    assert result.to_dict()["naive"]["gain"] == -naive["gain"] < 0
    assert result.plot("over_time").axes[0].get_legend().texts[-1].get_text() == "naive"
    result = wb.compare_models(make_study(table.assign(y=table["x"] + table["y"] / 99)), ["linear"])
    assert "naive" not in " ".join(result.answers())
