"""Headlines and warnings state only what a run measured."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsRegressor

import workbench as wb
from case_studies.runner import load_case_inputs
from cv_schemes import CrossedFolds, GroupFolds, MonteCarlo, RandomFolds, SpatialFolds, TimeFolds
from cv_schemes.families import FAMILIES, get_family
from cv_schemes.optimism.empirical import measure_gap
from cv_schemes.scoring import HeldOut, Scorer
from cv_schemes.setting_names import use_setting_formatter
from cv_schemes.splitters import make_size_matched_splits
from model_zoo import Linear
from workbench.study.setting_names import format_flag
from workbench.study.tested_rows import summarize_rows

ROW_COUNT = 300
SPLITTERS = [
    GroupFolds("g"),
    GroupFolds("g", n_repeats=3),
    MonteCarlo(0.3, "g", n_splits=7),
    TimeFolds("t", horizon=5),
    SpatialFolds(("a", "b"), block_size=0.25, buffer=0.05),
    CrossedFolds(GroupFolds("g"), TimeFolds("t")),
]


def make_table(seed=0):
    rng = np.random.default_rng(seed)
    group = np.arange(ROW_COUNT) % 30
    table = pd.DataFrame(rng.random((ROW_COUNT, 2)), columns=["a", "b"])
    table = table.assign(g=group, t=np.arange(ROW_COUNT) // 5)
    table["x"] = rng.normal(size=30)[group] + rng.normal(size=ROW_COUNT)
    probability = 1 / (1 + np.exp(-table["x"]))
    return table.assign(probability=probability, y=rng.binomial(1, probability))


def predict_fixed(splits, predictions):
    return HeldOut.gather(splits, [predictions[test] for _, test in splits])


@pytest.mark.parametrize("splitter", SPLITTERS, ids=repr)
@pytest.mark.parametrize("family", [k for k, v in FAMILIES.items() if not v.is_multiclass])
def test_a_fixed_rule_has_no_optimism(splitter, family):
    table = make_table()
    weights = np.random.default_rng(1).lognormal(size=ROW_COUNT)
    y = table["y"] + (family == "gamma")
    scorer = Scorer(table, y, weights, family, [splitter])
    splits = list(splitter.split(table))
    shuffled, held, control = (
        predict_fixed(folds, table["probability"].to_numpy())
        for folds in (
            list(RandomFolds(n_repeats=2).split(table)),
            splits,
            make_size_matched_splits(table, splits, 0),
        )
    )
    for metric in get_family(family).metrics:
        gap = measure_gap(scorer, shuffled, held, control, metric)
        assert (gap.total.estimate, gap.structure.estimate, gap.less_data) == (0, 0, 0)
        assert not gap.total.low > 0
        assert scorer.difference(held, shuffled, metric).estimate == 0


def test_an_auc_gap_ranks_the_pairs_that_share_both_folds():
    table, rows = make_table(), np.arange(ROW_COUNT)
    y, first, second = (table[name].to_numpy() for name in ("y", "probability", "a"))
    a, b = HeldOut(rows, rows % 2, first), HeldOut(rows, rows % 3, second)
    cells = [rows % 6 == cell for cell in range(6)]
    expected = np.average(
        [roc_auc_score(y[c], first[c]) - roc_auc_score(y[c], second[c]) for c in cells],
        weights=[y[c].sum() * (1 - y[c]).sum() for c in cells],
    )
    gap = Scorer(table, y, family="binomial").gap(a, b, "auc")
    assert gap.estimate == pytest.approx(expected)


def test_on_dengue_an_intercept_and_a_fixed_rule_have_no_auc_optimism(corpus_directory):
    dependence = [SpatialFolds(("Xmin", "Ymin"), geographic=True)]
    study = wb.Study(corpus_directory / "dengue.csv", "NoYes ~ s(humid)", dependence, jobs=1)
    rule = study.X["humid"].to_numpy() / 40
    shuffled, held = (predict_fixed(study.get_splits(name), rule) for name in ("random", "space"))
    assert study.scorer.gap(shuffled, held, "auc").estimate == 0
    models = {"hypothesis": "hypothesis", "mean": Linear("1", family="binomial")}
    result = wb.compare_schemes(study, models)
    scores = result.scores.query("metric == 'auc'").set_index("model")["estimate"]
    assert scores["mean"].tolist() == pytest.approx([0.5, 0.5])
    assert (scores["hypothesis"] > 0.8).all()


def test_leakage_through_a_nested_random_effect_is_named(faults_directory):
    path, formula = faults_directory / "nested_children.csv", "y ~ year + (1 | school/child)"
    study = wb.Study(path, formula, [GroupFolds("school")], jobs=1)
    headline = wb.compare_schemes(study, ["hypothesis"]).answers()[0]
    assert "leakage through child" in headline and "drift" not in headline


def test_leakage_through_an_id_outside_the_formula_is_named():
    rng = np.random.default_rng(0)
    patient = np.repeat(np.arange(200), 3)
    table = pd.DataFrame({"patient": patient, "clinic": patient // 10})
    table["x"] = rng.normal(size=200)[patient] + rng.normal(size=600) / 1000
    table["y"] = rng.normal(size=200)[patient] + rng.normal(size=600) / 5
    study = wb.Study(table, "y ~ x", [GroupFolds("clinic")], jobs=1)
    [cause] = wb.compare_schemes(study, {"nearest": KNeighborsRegressor(1)}).causes.itertuples()
    assert (cause.cause, cause.through) == ("leakage", "patient")


def test_duplicates_that_a_line_cannot_exploit_are_not_the_cause():
    rng = np.random.default_rng(1)
    t = np.arange(600)
    table = pd.DataFrame({"t": t, "y": (t / 150) ** 2 + rng.normal(size=600)})
    study = wb.Study(pd.concat([table, table]), "y ~ t", [TimeFolds("t")], jobs=1)
    result = wb.compare_schemes(study, ["hypothesis"])
    assert result.diagnostics.has_excess_duplicates and result.optimism["structure_low"][0] > 0
    assert result.causes["control"][0] != "duplicates" and "copy" not in result.answers()[0]


def test_duplicates_are_not_the_cause_on_wikipedia(data_directory):
    config, tables = load_case_inputs("wikipedia")
    formula = "log(traffic) ~ " + " + ".join(f"word_{rank}" for rank in range(1, 9))
    study = config.replace_keys({"formula": formula}).build_study(**tables, jobs=1)
    result = wb.compare_schemes(study, ["hypothesis"])
    assert result.diagnostics.has_excess_duplicates and result.optimism["structure_low"][0] > 0
    assert np.isnan(result.causes["copies"][0]) and "copy" not in result.answers()[0]


def make_grouped_table():
    rng = np.random.default_rng(0)
    group, x = np.arange(600) % 40, rng.normal(size=600)
    y = x + 2 * rng.normal(size=40)[group] + rng.normal(size=600)
    return pd.DataFrame({"batch": group, "x": x, "y": y})


def test_a_cause_is_found_when_shuffled_splits_leave_rows_untested():
    dependence = [MonteCarlo(0.3, n_splits=3), GroupFolds("batch")]
    study = wb.Study(make_grouped_table(), "y ~ x + C(batch)", dependence, "group", jobs=1)
    # The within score has no gap, so the dummies are scored by the total error.
    causes = wb.compare_schemes(study.expand_absorbed(), ["hypothesis"]).causes
    assert causes["cause"].tolist() == ["leakage"]


def test_two_unexplained_gaps_are_not_given_the_same_cause():
    study = wb.Study(make_grouped_table(), "y ~ x + C(batch)", [GroupFolds("batch")], jobs=1)
    result = wb.compare_schemes(
        study.expand_absorbed(), {"first": Linear("x + C(batch)"), "second": Linear("C(batch)")}
    )
    assert result.answers()[1].endswith("The cause is the same.")
    unexplained = replace(result, causes=result.causes.assign(cause="unexplained"))
    assert unexplained.answers()[1].endswith("The run did not identify its cause.")


def test_advice_uses_the_callers_notation():
    study = wb.Study(make_grouped_table(), "y ~ x", jobs=1)
    assert wb.diagnose(study).warnings[0].endswith("Add GroupFolds('batch').")
    with use_setting_formatter(format_flag):
        result = wb.diagnose(study)
    assert result.warnings[0].endswith("Add --group batch.")
    assert result.answers()[0].endswith("--group batch.")


@pytest.mark.parametrize("seed", range(3))
def test_a_group_level_count_is_not_named_in_place_of_the_id(seed):
    table = make_grouped_table()
    counts = np.random.default_rng(seed).integers(30, 400, 40)
    table.insert(0, "ads", counts[table["batch"]])
    assert diagnose_flags(table) == ["--group batch"]


def test_monthly_advertisement_counts_are_not_an_id(corpus_directory):
    assert "--group ads" not in diagnose_flags(corpus_directory / "computers.csv", "price ~ ram")


def diagnose_flags(data, formula="y ~ x"):
    return wb.diagnose(wb.Study(data, formula, jobs=1)).undeclared["flag"].tolist()


def test_hospital_stays_are_not_an_id(corpus_directory):
    formula = "visits ~ health + chronic + age + insurance"
    assert diagnose_flags(corpus_directory / "visits.csv", formula) == []


@pytest.mark.parametrize("name", ["hospital", "household", "school", "class_size", "paid", "kids"])
@pytest.mark.parametrize("mean", [0.7, 3, 12])
def test_a_count_is_not_an_id_whatever_its_name(name, mean):
    rng = np.random.default_rng(0)
    count, x = rng.poisson(mean, 2000), rng.normal(size=2000)
    y = x + np.log1p(count) + (count == 2) + rng.normal(size=2000)
    assert diagnose_flags(pd.DataFrame({name: count, "x": x, "y": y})) == []


@pytest.mark.parametrize("group_count", [8, 25, 200])
@pytest.mark.parametrize("seed", range(3))
def test_an_id_with_unequal_groups_is_found_in_shuffled_rows(group_count, seed):
    rng = np.random.default_rng(seed)
    weights = rng.lognormal(size=group_count)
    group, x = rng.choice(group_count, 2000, p=weights / weights.sum()), rng.normal(size=2000)
    y = x + rng.normal(size=group_count)[group] + rng.normal(size=2000)
    table = pd.DataFrame({"hospital": group, "x": x, "y": y})
    assert diagnose_flags(table) == ["--group hospital"]


def test_a_models_warning_names_the_fold():
    table = make_table().assign(rare=lambda frame: (frame["g"] == 0) * frame["a"])
    study = wb.Study(table, "a ~ x + rare", [GroupFolds("g")], jobs=1)
    [number] = [k + 1 for k, (_, test) in enumerate(study.get_splits()) if 0 in test]
    [warning] = [w for w in wb.compare_models(study, ["hypothesis"]).warnings if "rare" in w]
    assert warning.startswith(f"hypothesis: In fold {number} of 5: ")


def test_tested_rows_and_the_horizon_are_stated():
    table = make_table().assign(date=pd.date_range("2020-01-01", periods=ROW_COUNT))
    study = wb.Study(table, "a ~ x", [TimeFolds("date", horizon="14D")], jobs=1)
    expected = "70 of 300 rows tested, horizon 14D"
    result = wb.compare_schemes(study, ["hypothesis"])
    assert expected in result.answers()[0] and expected in wb.folds(study).answers()[0]
    assert result.to_dict()["tested_rows"] == {"random": 300, "time": 70}
    assert summarize_rows(study).items() >= {"used": 300, "tested": 70, "horizon": "14D"}.items()
