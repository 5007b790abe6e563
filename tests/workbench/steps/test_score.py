"""Scoring predictions that were made elsewhere."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.special import expit, logit

import workbench as wb
from cv_schemes import GroupFolds, TimeFolds
from workbench.cli import main
from workbench.prediction.classes import build_prediction_columns


def make_table():
    rng, rows = np.random.default_rng(0), np.arange(240)
    table = pd.DataFrame({"t": rows // 12, "g": rows % 12, "x": rng.normal(size=240)})
    table["y"] = 3 * table["x"] + table["x"] ** 2 + rng.normal(size=240)
    table["event"] = rng.binomial(1, expit(2 * table["x"]))
    table["grade"] = pd.cut(table["y"], [-99, -1, 2, 99], labels=["low", "mid", "top"])
    table.loc[[3, 50], "x"] = np.nan
    return table


def make_study(formula="y ~ x", dependence=None, **keys):
    return wb.Study(make_table(), formula, dependence or GroupFolds("g"), jobs=1, **keys)


def export_predictions(study, model="hypothesis"):
    held = study.evaluate([model])[model].held_out
    columns = build_prediction_columns(study.y[held.row], held.predicted, study.classes)
    table = pd.DataFrame({"row": study.rows[held.row], "split": held.split} | columns)
    return table.drop(columns="observed")


@pytest.mark.parametrize(
    "keys",
    [
        {"repeats": 2},
        {"dependence": TimeFolds("t", gap=1), "metric": "rmse"},
        {"formula": "event ~ x"},
        {"formula": "y ~ x | g"},
        {"formula": "grade ~ x", "family": "ordinal"},
    ],
    ids=str,
)
def test_the_studys_own_predictions_get_identical_scores_and_gains(keys):
    study = make_study(**keys)
    expected = wb.compare_models(study, ["splines"])
    given = export_predictions(study, "splines").assign(model="splines")
    result = wb.score_predictions(study, given.sample(frac=1, random_state=0))
    for name, index in (("scores", ["model", "metric"]), ("table", ["model"])):
        found, own = (getattr(r, name).set_index(index).sort_index() for r in (result, expected))
        pd.testing.assert_frame_equal(found, own[found.columns], check_exact=True)
    assert len(result.breakdowns.merge(expected.breakdowns)) == len(expected.breakdowns)


def add_line(table, **values):
    return pd.concat([table, table.iloc[:1].assign(**values)])


@pytest.mark.parametrize("dependence", [GroupFolds("g"), TimeFolds("t")], ids=repr)
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.assign(row=t["row"] + 1), "count rows from 1.* Subtract 1 from 'row'"),
        (lambda t: t.assign(split=t["split"] + 1), "count splits from 1"),
        (lambda t: t.assign(row=t["row"] + 1, split=t["split"] + 1), "rows and splits from 1"),
        (lambda t: t.assign(row=t["row"] - (t["row"] > 3) - (t["row"] > 50)), "number the 238"),
        (lambda t: t.iloc[2:], "missing for 2 of the"),
        (lambda t: t[t["split"] > 0], "Split 0 has no prediction"),
        (lambda t: add_line(t), "duplicates for 1 of the"),
        (lambda t: add_line(t, split=4), "1 row outside the test sets.* a training row"),
        (lambda t: add_line(t, row=3), "a row that the study dropped"),
        (lambda t: add_line(t, row=999), "include row 999"),
        (lambda t: add_line(t, row=1.5), "holds 1.5"),
        (lambda t: t.assign(predicted=t["predicted"].where(t.index > 0)), r"\(NA\) for 1 test"),
        (lambda t: t.assign(observed=t["predicted"]), "column 'observed' holds"),
        (lambda t: t.drop(columns="split"), "lack the column 'split'"),
    ],
)
def test_misaligned_predictions_are_refused_with_the_cause(dependence, change, message):
    study = make_study(dependence=dependence)
    with pytest.raises(wb.InputError, match=message):
        wb.score_predictions(study, change(export_predictions(study)))


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (np.round, "only 0 and 1, so they are class labels"),
        (lambda p: np.where(p > 0.5, "yes", "no"), "holds class labels"),
        (logit, "If they are logits"),
        (lambda p: 100 * p, "If they are percentages"),
    ],
)
def test_a_binary_outcome_needs_probabilities(transform, message):
    table = export_predictions(study := make_study("event ~ x"))
    with pytest.raises(wb.InputError, match=message):
        wb.score_predictions(study, table.assign(predicted=transform(table["predicted"])))


def test_predictions_of_the_other_class_or_the_previous_row_get_a_warning():
    table = export_predictions(study := make_study("event ~ x"))
    assert not wb.score_predictions(study, table).warnings
    flipped = wb.score_predictions(study, table.assign(predicted=1 - table["predicted"]))
    assert "counts as 1" in flipped.warnings[0]
    previous = table.set_index("row")["predicted"].reindex(table["row"] - 1).fillna(0.5)
    shifted = wb.score_predictions(study, table.assign(predicted=previous.to_numpy()))
    assert "previous row's outcome" in shifted.warnings[0]


def test_the_command_scores_a_file_until_the_data_change(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_table().to_csv("data.csv", index=False)
    table = export_predictions(study := make_study())
    table.to_csv("predictions.csv", sep=";", decimal=",")
    options, runner = ["--jobs", "1", "--quiet", "--out"], CliRunner()
    runner.invoke(main, ["folds", "data.csv", "-f", "y ~ x", "--group", "g", *options, "folds"])
    command = ["score", "folds", "predictions.csv", "--metric", "mae", *options, "scored"]
    assert "The external model has MAE" in runner.invoke(main, command).stdout
    score = json.loads((tmp_path / "scored/results.json").read_text())["scores"][0]
    expected = study.scorer.score(study.evaluate(["hypothesis"])["hypothesis"].held_out, "mae")
    assert (score["estimate"], score["low"]) == pytest.approx((expected.estimate, expected.low))
    make_table()[::-1].to_csv("data.csv", index=False)
    refused = runner.invoke(main, command)
    assert refused.exit_code == 2 and "has changed since its folds were exported" in refused.stderr


def test_the_headline_counts_the_candidates_and_calls_a_rounding_error_no_lead():
    study = make_study()
    own = export_predictions(study)
    error = study.y[np.searchsorted(study.rows, own["row"])] - own["predicted"]
    copy = own.assign(model="copy", predicted=own["predicted"] + 1e-8 * error)
    given = pd.concat([copy, own.assign(model="zero", predicted=0.0)])
    answers = wb.score_predictions(study, given).answers()
    assert answers[0].startswith("The copy model, the best of the 2 given, has R²")
    assert "It scores the same as your formula, to 3 decimals." in answers


def test_a_probability_of_zero_for_the_observed_outcome_is_counted():
    study = make_study("event ~ x")
    given = export_predictions(study)
    assert not any("rules out" in text for text in wb.score_predictions(study, given).warnings)
    is_changed = given["row"].isin(study.rows[study.y == 1][:3])
    given.loc[is_changed, "predicted"] = 0.0
    warnings = " ".join(wb.score_predictions(study, given).warnings)
    assert "external rules out the observed outcome in 3 of its 238 predictions" in warnings


@pytest.mark.parametrize(("outcome", "is_named"), [("y", False), ("log(y + 20)", True)])
def test_the_headline_names_the_scale_of_a_transformed_outcome(outcome, is_named):
    study = make_study(f"{outcome} ~ x", metric="mape")
    answers = wb.score_predictions(study, export_predictions(study)).answers()
    assert (f"The MAPE is that of {outcome}, not of y." in answers) == is_named
