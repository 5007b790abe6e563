"""Shares, trials, shape parameters and the suggested family."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import d2_tweedie_score

import workbench as wb
from benchmarks.family_calibration import draw_tweedie, simulate_table
from cv_schemes import GroupFolds
from model_zoo import Linear, Mixed
from workbench.study.config import StudyConfig
from workbench.study.family_suggestion import suggest_family

COUNTS = "cbind(y, failures)"


@pytest.fixture
def counts():
    table = simulate_table("cbind", 15, 4, np.random.default_rng(0))[0]
    return table.assign(trials=table["y"] + table["failures"], weight=1 + table["group"] % 3)


def expand_trials(table):
    rows = table.loc[table.index.repeat(table["trials"])]
    return rows.assign(y=(rows.groupby(level=0).cumcount() < rows["y"]).astype(int))


@pytest.mark.parametrize(("rhs", "weights"), [("x + z", "weight"), ("x + (1 | group)", None)])
def test_trials_give_the_estimates_of_one_binary_row_each(counts, rhs, weights):
    studies = [
        wb.Study(table, f"{outcome} ~ {rhs}", [GroupFolds("group")], weights=weights)
        for table, outcome in ((counts, COUNTS), (expand_trials(counts), "y"))
    ]
    actual, expected = map(wb.coefficients, studies)
    assert actual.coefficients["estimate"].tolist() == pytest.approx(
        expected.coefficients["estimate"].tolist(), rel=1e-4
    )
    assert actual.variance_components["icc"].tolist() == pytest.approx(
        expected.variance_components["icc"].tolist(), rel=1e-3
    )
    actual, expected = (wb.marginal_effects(s, "x").effects["estimate"].item() for s in studies)
    assert actual == pytest.approx(expected, rel=1e-4)


def test_a_share_has_no_classes_and_no_auc(counts):
    counts["share"] = counts["y"] / counts["trials"]
    study = wb.Study(counts, "share ~ x", family="binomial")
    assert study.family == "quasibinomial"
    assert not {"auc", "log_loss", "average_precision"} & set(study.scorer.metrics)
    model = Linear("share ~ x", family="binomial").fit(counts)
    assert not hasattr(model, "classes_") and not hasattr(model, "predict_proba")
    assert model.predict(counts) == pytest.approx(study.fit("hypothesis").predict(counts))


def test_rows_without_trials_are_counted_as_dropped(counts):
    counts.loc[:2, ["y", "failures"]] = 0
    counts.loc[5, "failures"] = np.nan
    assert wb.Study(counts, f"{COUNTS} ~ x").dropped == {"missing failures": 1, "no trials": 3}


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("I(100 * y / trials) ~ x", {"family": "binomial"}, r"percentage write I\(.* / 100\)"),
        ("y ~ x", {"family": "quasibinomial"}, r"cbind\(y, failures\)"),
        ("cbind(y, y - trials) ~ x", {}, "failures y - trials are negative"),
        ("cbind(y) ~ x", {}, r"like cbind\(successes, failures\)"),
        (f"{COUNTS} ~ x + y", {}, "also among the predictors"),
        (f"{COUNTS} ~ x", {"weights": "trials"}, "Leave out --weights"),
        (f"{COUNTS} ~ x", {"family": "poisson"}, "needs the binomial family, not poisson"),
        ("y ~ x", {"family": "gamma"}, "Use the tweedie family"),
        ("x ~ z", {"family": "tweedie"}, "outside the range of the tweedie family"),
        ("y ~ x", {"family": "tweedie(2.5)"}, "from 1.01 to 1.99, not 2.5"),
        ("y ~ x", {"family": "negative_binomial(0)"}, "theta must be from"),
        ("y ~ x", {"family": "poisson(2)"}, "has no parameter"),
    ],
)
def test_an_unsuitable_outcome_raises_input_error(counts, formula, options, message):
    with pytest.raises(wb.InputError, match=message):
        wb.Study(counts, formula, **options)


def test_one_deviance_scores_every_formula_and_scheme():
    table = simulate_table("tweedie", 20, 10, np.random.default_rng(0))[0]
    study = wb.Study(table, "y ~ x + z", [GroupFolds("group")], family="tweedie", jobs=1)
    assert study.scorer.family == wb.Study(table, "y ~ x", family="tweedie").scorer.family
    power = Linear("y ~ 1", family="tweedie").fit(table).family_.power
    for scheme in study.schemes:
        held = study.evaluate(["hypothesis"], scheme)["hypothesis"].held_out
        expected = d2_tweedie_score(study.y[held.row], held.predicted, power=round(power, 2))
        assert study.scorer.score(held, "d2").estimate == pytest.approx(expected)


def test_a_fixed_shape_is_kept_and_counts_without_overdispersion_get_the_poisson_fit(counts):
    assert Linear("y ~ x", family="negative_binomial(3)").fit(counts).family_.theta == 3
    counts["even"] = np.rint(np.exp(1 + counts["x"] / 2))
    actual = Linear("even ~ x", family="negative_binomial").fit(counts)
    assert actual.notes_ == []
    assert actual.coef_ == pytest.approx(Linear("even ~ x", family="poisson").fit(counts).coef_)


@pytest.mark.parametrize(
    ("draw_outcome", "expected"),
    [
        (lambda rng: rng.beta(2, 5, 500), "binomial"),
        (lambda rng: np.minimum(rng.normal(85, 15, 500), 100), "binomial"),
        (lambda rng: rng.integers(1, 6, 500), "ordinal"),
        (lambda rng: rng.integers(-3, 4, 500), "ordinal"),
        (lambda rng: rng.poisson(1, 500), "poisson"),
        (lambda rng: rng.poisson(12, 500), "poisson"),
        (lambda rng: rng.negative_binomial(1, 0.2, 500), "negative_binomial"),
        (lambda rng: rng.lognormal(10, 1, 500).round(), "gamma"),
        (lambda rng: (1000 * draw_tweedie(np.ones(500), rng)).round(), "tweedie"),
        (lambda rng: rng.normal(size=500), None),
        (lambda rng: rng.normal(50, 10, 500).round(), None),
        (lambda rng: rng.integers(1963, 1993, 500), None),
        (lambda rng: 100 + rng.exponential(size=500), None),
        (lambda rng: rng.lognormal(size=20), None),
    ],
)
def test_the_suggested_family(draw_outcome, expected):
    suggestion = suggest_family(draw_outcome(np.random.default_rng(0)).astype(float), "y")
    assert (suggestion and suggestion.family) == expected


def test_only_a_default_family_gets_a_suggestion_and_a_saved_study_repeats_it(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=80), "y": rng.lognormal(size=80)})
    assert wb.Study(table, "y ~ x", family="gaussian").warnings == []
    study = wb.Study(table, "y ~ x")
    assert study.family == "gaussian" and "The gamma family may suit" in study.warnings[0]
    directory = wb.coefficients(study).save(tmp_path / "out")
    assert (
        json.loads((directory / "results.json").read_text("utf-8"))["suggested_family"] == "gamma"
    )
    reopened = wb.Study.from_config(StudyConfig.from_file(directory / "study.toml"))
    assert reopened.warnings == study.warnings


def test_a_level_of_zeros_does_not_distort_the_power_of_a_mixed_model():
    table = simulate_table("tweedie", 20, 10, np.random.default_rng(0))[0]
    table = table.assign(is_zero=table["group"] < 3, y=table["y"] * (table["group"] >= 3))
    separated = Mixed("y ~ x + is_zero + (1 | group)", family="tweedie").fit(table)
    expected = Mixed("y ~ x + (1 | group)", family="tweedie").fit(table[~table["is_zero"]])
    # The three groups of zeros also enter the variance of the effects.
    assert separated.family_.power == pytest.approx(expected.family_.power, abs=0.03)
