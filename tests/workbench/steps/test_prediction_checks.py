"""Breakdowns, the bias headline, calibration, and the choice of metric in each step."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from scipy.special import expit
from sklearn.metrics import mean_absolute_error, r2_score
from statsmodels.stats.proportion import proportion_confint

import workbench as wb
from cv_schemes import GroupFolds, TimeFolds
from cv_schemes.scoring import HeldOut, Scorer
from workbench.results.bias import find_clear_bias


@pytest.fixture
def table():
    rng, rows = np.random.default_rng(0), np.arange(360)
    table = pd.DataFrame({"t": rows, "g": rows % 30, "x": rng.normal(size=360)})
    table["kind"] = rng.choice(["a", "b", None], 360)
    table["y"] = 10 + table["x"] + table["x"] ** 2 + rng.normal(size=360)
    return table.assign(event=rng.binomial(1, expit(table["x"] - 1)), w=rng.uniform(1, 3, 360))


def compare_linear(table, formula="y ~ x", dependence=(), **keys):
    return wb.compare_models(wb.Study(table, formula, dependence, jobs=1, **keys), ["linear"])


def test_breakdowns_equal_scikit_learns_scores_of_each_subset(table):
    result = compare_linear(table, dependence=[GroupFolds("g")], weights="w", by="kind")
    held = result.evaluations["group", "hypothesis"].held_out
    rows = table.iloc[held.row].assign(predicted=held.predicted, split=held.split)
    found = result.breakdowns.query("model == 'hypothesis' & metric == 'r2'")
    for by in ("split", "kind"):
        groups = dict(list(rows.fillna("(missing)").groupby(by)))
        assert set(found.loc[found["by"] == by, "level"]) == set(groups)
        for row in found[found["by"] == by].itertuples():
            part = groups[row.level]
            expected = r2_score(part["y"], part["predicted"], sample_weight=part["w"])
            assert (row.estimate, row.rows) == (pytest.approx(expected), len(part))
            assert row.low < row.estimate < row.high
    assert "scores worst at kind = " in result.answers()[-1]


def test_a_continuous_by_column_is_cut_into_fifths_and_an_unknown_one_is_refused(table):
    rows = compare_linear(table, by="w").breakdowns.query("by == 'w'").drop_duplicates("level")
    assert rows["rows"].tolist() == [72] * 5
    with pytest.raises(wb.InputError, match="'knd'"):
        compare_linear(table, by="knd")


def test_calibration_counts_the_events_and_has_wilson_limits(table):
    result = compare_linear(table, "event ~ x")
    bins = pd.DataFrame(result.to_dict()["calibration"])
    assert bins["events"].sum() == table["event"].sum() and bins["rows"].sum() == len(table)
    low, high = proportion_confint(bins["events"], bins["rows"], method="wilson")
    # Ours use a t quantile and a jackknife, on 36 rows a bin.
    assert np.r_[bins["low"], bins["high"]] == pytest.approx(np.r_[low, high], abs=0.015)
    title = result.plot("calibration").axes[0].get_title("left")
    assert title == f"{table['event'].sum()} events in 360 tested rows"


def test_chicagos_rising_ridership_is_a_bias_in_the_headline(data_directory):
    table = pd.read_csv(data_directory / "chicago.csv", parse_dates=["date"])
    table["day"] = table["date"].dt.day_name()
    study = wb.Study(table, "ridership ~ temp + day", [TimeFolds("date")], jobs=1)
    headline = wb.compare_schemes(study, ["hypothesis"]).answers()[0]
    assert "Your formula is biased: too low by 1.91 " in headline
    assert "too low for 90% of the tested rows" in headline


def test_a_shift_in_the_last_split_is_named(table):
    table["y"] += 8 * (table["t"] >= 300)
    result = compare_linear(table, "y ~ x + I(x**2)", [TimeFolds("t")])
    assert "in fold 5 (split 4 in the tables): too low by" in " ".join(result.answers())


def test_omitted_growth_is_a_bias_although_it_resembles_autocorrelation(table):
    table["y"] = np.exp(table["t"] / 80) + table["x"]
    text = " ".join(compare_linear(table, "y ~ x", [TimeFolds("t")]).answers())
    assert "is biased: too low by" in text and "too low for 100% of the tested rows" in text


def test_the_best_model_is_qualified_by_a_better_naive_forecast(table):
    table["y"] = np.tile([0, 5, 9, 2], 90) + table["x"]
    study = wb.Study(table, "y ~ x", [TimeFolds("t")], models=["linear"], jobs=1)
    sentence = wb.compare_schemes(study).answers()[-1]
    assert sentence.endswith("But a naive forecast scores better for future periods.")


def test_a_perfect_auc_has_no_interval_despite_rounding(table):
    splits, probability = list(GroupFolds("g").split(table)), expit(table["x"].to_numpy())
    held = HeldOut.gather(splits, [probability[test] for _, test in splits])
    for threshold in np.linspace(0.2, 0.8, 10):
        scorer = Scorer(table, 1.0 * (probability > threshold), family="binomial")
        score = scorer.score(held, "auc")
        assert score.estimate == 1 and np.isnan(score.low)


def test_a_saved_figure_has_the_reports_colours(table, tmp_path):
    compare_linear(table).plot("observed_predicted").savefig(tmp_path / "figure.svg")
    content = (tmp_path / "figure.svg").read_text()
    assert "#d55e00" in content and "#ff7f0e" not in content


def test_serial_errors_alone_are_rarely_called_a_bias(table):
    rng, cv, count = np.random.default_rng(0), TimeFolds("t"), 0
    splits = list(cv.split(table))
    for _ in range(60):
        y = lfilter([1], [1, -0.9], rng.normal(size=460))[100:]
        means = [np.full(len(test), y[train].mean()) for train, test in splits]
        scorer = Scorer(table, y, dependence=[cv])
        count += find_clear_bias(scorer, HeldOut.gather(splits, means)) is not None
    assert count <= 2


def test_a_loss_as_the_headline_metric_orients_every_step(table):
    study = wb.Study(table, "y ~ x", [GroupFolds("g")], metric="mae", max_terms=1, jobs=1)
    result = wb.run(study)
    held = result.schemes.held_out["group"]["hypothesis"]
    expected = mean_absolute_error(study.y[held.row], held.predicted)
    assert f"Your formula has MAE {expected:.3f} " in result.answers()[0]
    assert (result.schemes.leaders["best"] == "boosted").all()
    assert (result.schemes.leaders["lead"] > 0).all()
    assert result.models.table.set_index("model").loc["benchmark", "gain_low"] > 0
    assert result.refit.gain.low > 0 and result.refit.ladder["gain"].max() > 0
    assert 0.8 < result.refit.gap_closed < 1.2
    shuffled = result.scores.query("scheme == 'random' & metric == 'mae'")["estimate"].iloc[0]
    assert f"Shuffled folds give {shuffled:.3f} " in result.answers()[0]
    assert {row["by"] for row in result.to_dict()["breakdowns"]} == {"split", "distance"}


def test_small_scores_keep_their_digits(table):
    result = compare_linear(table.assign(y=table["y"] / 1e5), metric="rmse")
    assert f"RMSE {result.table['estimate'][1]:.7f} (" in result.answers()[0]


@pytest.mark.parametrize("shift", [0, 5])
def test_a_fold_that_makes_most_of_the_error_is_named(shift):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"t": np.arange(600), "x": rng.normal(size=600)})
    table["y"] = table["x"] + rng.normal(size=600) + shift * (table["t"] >= 540)
    study = wb.Study(table, "y ~ x", [TimeFolds("t")], jobs=1)
    result = wb.compare_schemes(study, ["hypothesis"])
    held = result.held_out["time"]["hypothesis"]
    squares = (study.y[held.row] - held.predicted) ** 2
    share = squares[held.split == 4].sum() / squares.sum()
    expected = f"Fold 5 of 5 makes {share:.0%} of the error of your formula, with 20% of the tested"
    assert (expected in result.answers()[0]) == ("Fold " in result.answers()[0]) == bool(shift)
