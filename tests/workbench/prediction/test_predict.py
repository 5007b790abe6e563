import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import workbench as wb
from cv_schemes import CrossedFolds, GroupFolds
from model_zoo import Boosted, Linear, SuperLearner
from workbench.study import StudyConfig

SCHOOLS = [GroupFolds("school")]
LEVELS = {1: "low", 2: "middle", 3: "high", 4: "top"}


def build_fast_benchmark(formula):
    """A cheap benchmark that holds both trees and the formula."""
    return {"benchmark": SuperLearner(library=[Linear(formula), Boosted(n_rounds=5)])}


def save_comparison(study, directory, models=None):
    """Compare `models` and save the result, without figures to save time."""
    result = wb.compare_models(study, models or build_fast_benchmark(study.formula.rhs))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(type(result), "build_charts", lambda _: {})
        return result, result.save(directory)


@pytest.fixture
def table(make_pupils):
    pupils = make_pupils(15)
    return pupils.assign(
        wave=np.random.default_rng(1).integers(1, 13, 150),
        level=np.digitize(pupils["income"], [0.5, 1, 2]) + 1,
        liking=np.digitize(pupils["score"], [1, 2, 3]) + 1,
        day=pd.date_range("2020-01-01", periods=150),
        urban=pupils["age"] > 10,
    )


@pytest.fixture
def stata_path(table, tmp_path):
    columns = table[["score", "age", "level", "liking", "school"]]
    labels = {"level": LEVELS, "liking": LEVELS}
    columns.to_stata(tmp_path / "pupils.dta", write_index=False, value_labels=labels)
    return tmp_path / "pupils.dta"


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("visits ~ day + urban + offset(log(weight))", {"family": "poisson"}),
        ("passed ~ C(wave) + income", {"impute": True}),
        ("score ~ age + (1 | school)", {"scheme": "random"}),
        ("score ~ C(level) + level:age", {}),
        ("score ~ age + I(kind == 3) + C(urban)", {}),
    ],
)
def test_saved_models_predict_a_file_as_the_fitted_ones_do(table, tmp_path, formula, options):
    table["kind"] = table["level"].astype("category")
    table.loc[:9, "wave"] = np.nan
    study = wb.Study(table, formula, SCHOOLS, **options)
    save_comparison(study, tmp_path / "out")
    table.to_csv(tmp_path / "new.csv", index=False)
    for name, model in {
        "hypothesis": "hypothesis",
        **build_fast_benchmark(study.formula.rhs),
    }.items():
        actual = wb.predict(tmp_path / "out", tmp_path / "new.csv", model=name)
        fitted = study.fit(study.evaluate({name: model})[name].estimator)
        assert actual["predicted"].tolist() == pytest.approx(fitted.predict(study.X))


def test_a_value_label_and_its_code_are_one_level(table, stata_path, tmp_path):
    save_comparison(wb.Study(stata_path, "score ~ age + level"), tmp_path / "labels")
    save_comparison(wb.Study(table, "score ~ age + C(level)"), tmp_path / "codes")
    actual = [
        wb.predict(tmp_path / directory, new_rows, model="hypothesis")["predicted"].tolist()
        for directory in ("labels", "codes")
        for new_rows in (stata_path, table)
    ]
    assert all(other == pytest.approx(actual[0]) for other in actual)


def test_the_studys_missing_codes_hold_for_new_rows_and_new_levels_are_named(table, tmp_path):
    table.loc[0, "age"] = -99
    save_comparison(wb.Study(wb.read(table, missing=[-99]), "score ~ age + sex"), tmp_path / "out")
    table.loc[1, "sex"] = "x"
    actual = wb.predict(tmp_path / "out", table)
    assert actual["predicted"].isna().tolist() == [True] + [False] * 149
    assert "lack these levels of sex: 'x'" in actual.attrs["notes"][0]


def test_a_refit_can_predict_with_a_group_of_crossed_folds(table, tmp_path):
    table["score"] += 3 * table["wave"].map(np.random.default_rng(0).normal(size=13).__getitem__)
    both = CrossedFolds(GroupFolds("wave"), GroupFolds("school"), n_splits=2)
    study = wb.Study(table, "score ~ age", both, "random", folds=2)
    save_comparison(study, tmp_path / "out", ["refit"])
    assert "(1 | wave)" in study.fit("refit").rhs_
    expected = study.fit("refit").predict(study.X)
    assert wb.predict(tmp_path / "out", table)["predicted"].tolist() == pytest.approx(expected)


def test_a_result_keeps_its_own_predictions_when_a_name_is_reused(table, tmp_path):
    study = wb.Study(table, "score ~ age + income")
    first = wb.compare_models(study, {"mine": Linear("age")})
    wb.compare_models(study, {"mine": Linear("income")})
    rows = pd.read_csv(first.save(tmp_path) / "predictions.csv").query("model == 'mine'")
    score = first.scores.query("model == 'mine' and metric == 'mae'")["estimate"].item()
    assert (rows["observed"] - rows["predicted"]).abs().mean() == pytest.approx(score)


def test_a_third_party_benchmark_is_not_saved_as_another_model(table, tmp_path):
    save_comparison(wb.Study(table, "score ~ age"), tmp_path, {"benchmark": Ridge()})
    assert not (tmp_path / "models.json").exists()


@pytest.mark.parametrize("source", ["labels", "categories"])
def test_a_copied_table_keeps_its_value_labels_and_categories(table, stata_path, tmp_path, source):
    if source == "labels":
        study = wb.Study(wb.read(stata_path), "I(liking) ~ log(level) + age", SCHOOLS)
    else:
        table = table.astype({"wave": "category"}).assign(band=pd.cut(table["age"], 3))
        study = wb.Study(table, "score ~ wave + band", seed=np.int64(3))
    first, directory = save_comparison(study, tmp_path / "out", ["linear"])
    assert StudyConfig.from_file(directory / "study.toml").seed == study.seed
    repeated = wb.compare_models(
        StudyConfig.from_file(directory / "study.toml").build_study(), ["linear"]
    )
    pd.testing.assert_frame_equal(repeated.scores, first.scores)


def test_predict_imports_neither_the_study_nor_scikit_learn():
    code = "import sys, workbench.prediction.predict; print(*sys.modules)"
    output = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True).stdout
    assert not {"workbench.study", "sklearn"} & set(output.decode().split())


@pytest.mark.parametrize(
    ("refit", "expected"),
    [("poly(age, 2)", "refit"), ("1", "hypothesis"), ("I(2 * age)", "hypothesis")],
)
def test_the_default_is_the_refit_unless_it_predicts_no_better(table, tmp_path, refit, expected):
    table = table.assign(score=table["score"] + (table["age"] - table["age"].min()) ** 2)
    study = wb.Study(table, "score ~ age", dependence=SCHOOLS)
    models = {"hypothesis": "hypothesis", "refit": Linear(refit)}
    _, directory = save_comparison(study, tmp_path, models)
    predicted = wb.predict(directory, table)
    pd.testing.assert_frame_equal(predicted, wb.predict(directory, table, model=expected))
    assert ("no better" in " ".join(predicted.attrs["notes"])) == (expected == "hypothesis")
