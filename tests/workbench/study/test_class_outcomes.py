"""Ordinal and multinomial outcomes in a study: defaults, order, scores, steps and files."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from click.testing import CliRunner
from sklearn.metrics import accuracy_score, brier_score_loss, log_loss

import workbench as wb
from cv_schemes import GroupFolds, SpatialFolds, TimeFolds
from cv_schemes.errors import InputError
from workbench.cli import main
from workbench.search import Refit

GRADES = ["poor", "fair", "good"]
FORMULA = "grade ~ income + age"


@pytest.fixture
def graded(pupils):
    return pupils.assign(grade=pd.qcut(pupils["score"], 3, labels=GRADES))


@pytest.fixture
def as_text(graded):
    return graded.astype({"grade": str})


def test_default_families(graded, as_text):
    ordered, text = wb.Study(graded, FORMULA), wb.Study(as_text, FORMULA)
    assert (ordered.family, ordered.classes, ordered.metric) == ("ordinal", GRADES, "d2")
    assert (text.family, text.classes) == ("multinomial", sorted(GRADES))
    assert wb.Study(graded.assign(grade=graded["grade"].cat.codes), FORMULA).family == "gaussian"
    assert wb.Study(graded[graded["grade"] != "fair"], FORMULA).family == "binomial"
    binned = wb.Study(graded, "cut(age, [0, 8, 12, 20]) ~ income")
    assert (binned.family, binned.classes) == ("ordinal", ["(0,8]", "(8,12]", "(12,20]"])


def test_a_polars_enum_is_ordinal(as_text):
    polars = pytest.importorskip("polars")
    frame = polars.from_pandas(as_text).cast({"grade": polars.Enum(GRADES)})
    assert wb.Study(frame, FORMULA).classes == GRADES
    assert wb.Study(frame.cast({"grade": polars.Categorical}), FORMULA).family == "multinomial"


@pytest.mark.parametrize(("measure", "family"), [("ordinal",) * 2, ("nominal", "multinomial")])
def test_value_labels_give_the_order_without_unanswered_codes(graded, tmp_path, measure, family):
    table, path = graded.assign(grade=graded["grade"].cat.codes + 1.0), tmp_path / "pupils.sav"
    table.loc[:9, "grade"] = 8
    labels = {"grade": {1: "poor", 2: "fair", 3: "good", 8: "Don't know"}}
    pyreadstat.write_sav(
        table, path, variable_value_labels=labels, variable_measure={"grade": measure}
    )
    assert wb.Study(path, FORMULA).family == family
    study = wb.Study(path, FORMULA, family="ordinal")
    assert (study.classes, study.dropped) == (GRADES, {"missing grade": 10})


@pytest.mark.parametrize("classes", [GRADES, "Poor, fair,good", [*GRADES, "excellent"]])
def test_classes_state_the_order(graded, as_text, classes):
    study = wb.Study(as_text, FORMULA, family="ordinal", classes=classes)
    assert study.classes == GRADES
    assert np.array_equal(study.y, graded["grade"].cat.codes)


def test_numbers_are_ordered_by_value_and_classes_choose_the_reference(graded, as_text):
    numbers = graded["grade"].cat.rename_categories(["2", "10", "9"]).astype(str).astype("category")
    study = wb.Study(graded.assign(grade=numbers), FORMULA, family="ordinal")
    assert study.classes == ["2", "9", "10"]
    study = wb.Study(as_text, FORMULA, family="multinomial", classes="poor")
    assert study.classes == ["poor", "fair", "good"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "ordinal"}, "order of the classes of 'grade' is unknown: fair, good, poor"),
        ({"family": "ordinal", "classes": "poor,good"}, "holds 'fair', which --classes does not"),
        ({"family": "ordinal", "classes": "poor,fair,poor"}, "lists 'poor' twice"),
        ({"family": "multinomial", "classes": "bad"}, "reference class 'bad'"),
        ({"classes": GRADES}, "--classes needs --family ordinal"),
        ({"positive": "good"}, r"I\(grade == 'good'\)"),
        ({"formula": "grade ~ age | school"}, r"Absorbing school .* C\(g\)"),
        ({"formula": "grade ~ age + (1 | school)"}, "random effect .* --group"),
        ({"formula": "grade ~ s(age)"}, r"cr\(x, 4\)"),
        ({"formula": "grade ~ offset(age)"}, "An offset does not support the multinomial"),
        ({"formula": "income ~ age", "family": "ordinal"}, "takes at most 101"),
    ],
)
def test_unusable_settings_are_refused(as_text, options, message):
    with pytest.raises(InputError, match=message):
        wb.Study(as_text, **{"formula": FORMULA} | options)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([f"id{index}" for index in range(300)], "300 categories in 300 rows"),
        (["1", "2", "3", "4"] * 74 + ["1", "2", "3", "3o"], "3o"),
        (["yes", "no"] * 149 + ["yes", "yse"], "also 'yse' in 1 of its rows"),
    ],
)
def test_ids_and_typing_errors_are_not_classes(pupils, values, message):
    with pytest.raises(InputError, match=message):
        wb.Study(pupils.assign(grade=values), FORMULA)


def test_other_models_and_steps_refuse_by_name(graded):
    study = wb.Study(graded, FORMULA)
    with pytest.raises(InputError, match=r"'mars' does not support the ordinal family. Choose"):
        study.evaluate(["mars"])
    with pytest.raises(InputError, match="interaction step does not support the ordinal"):
        wb.interaction(study, treatment="income", moderator="age")
    with pytest.raises(InputError, match="forest step does not support the ordinal"):
        wb.forest_tests(study)


@pytest.mark.parametrize("family", ["ordinal", "multinomial"])
def test_scores_agree_with_scikit_learn(graded, family):
    study = wb.Study(graded, FORMULA, [GroupFolds("school")], family=family, weights="weight")
    held = study.evaluate(["hypothesis"])["hypothesis"].held_out
    y, w, predicted = study.y[held.row], study.w[held.row], held.predicted
    shares = np.tile(np.bincount(y.astype(int), w) / w.sum(), (len(y), 1))
    loss = log_loss(y, predicted, sample_weight=w)
    cumulative = [
        brier_score_loss(y <= k, predicted[:, : k + 1].sum(1), sample_weight=w) for k in (0, 1)
    ]
    expected = {
        "d2": 1 - loss / log_loss(y, shares, sample_weight=w),
        "log_loss": loss,
        "brier": brier_score_loss(y, predicted, sample_weight=w),
        "rps": np.mean(cumulative),
        "accuracy": accuracy_score(y, predicted.argmax(axis=1), sample_weight=w),
    }
    for metric in study.scorer.main_metrics:
        score = study.scorer.score(held, metric)
        assert score.estimate == pytest.approx(expected[metric])
        assert score.low < score.estimate < score.high


@pytest.mark.parametrize("splitter", [TimeFolds("week"), SpatialFolds(("age", "weight"))], ids=repr)
def test_schemes_give_finite_intervals_with_a_class_in_one_fold(as_text, splitter):
    as_text.loc[297:, "grade"] = "superb"
    study = wb.Study(as_text.assign(week=np.arange(300) // 10), FORMULA, [splitter], jobs=1)
    scores = wb.compare_schemes(study, ["hypothesis"]).scores
    assert np.isfinite(scores[["estimate", "low", "high"]]).all(axis=None)
    assert any("superb (3)" in warning for warning in study.warnings)


@pytest.mark.parametrize("family", ["ordinal", "multinomial"])
def test_the_refit_finds_a_curve_and_leaves_a_true_formula(family):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(-2, 2, (900, 2)), columns=["x", "z"])

    def search(signal):
        if family == "ordinal":
            y = np.digitize(signal + rng.logistic(size=900), [0, 1.5])
        else:
            y = (np.c_[0 * signal, signal, -X["z"]] + rng.gumbel(size=(900, 3))).argmax(axis=1)
        return Refit("x + z", family=family).fit(X, y)

    assert search(X["x"] + X["z"]).rhs_ == "x + z"
    model = search(X["x"] ** 2 + X["z"] - 1)
    assert model.added_ == ["I(x ** 2)"]
    assert model.changes_[-1].coefficient_count == (1 if family == "ordinal" else 2)


@pytest.mark.parametrize("family", ["ordinal", "multinomial"])
def test_a_saved_refit_reruns_and_predicts(as_text, tmp_path, family):
    data, output, new = (tmp_path / name for name in ("pupils.csv", "output", "new.csv"))
    as_text.to_csv(data, index=False)
    flags = ["--family", family, "--classes", ",".join(GRADES), "--folds", "2", "--jobs", "1"]
    predict = ["predict", output, data, "--out", new, "--model", "hypothesis"]
    for arguments in (["refit", data, "-f", FORMULA, *flags, "--out", output], predict, predict):
        result = CliRunner().invoke(main, list(map(str, arguments)))
        assert result.exit_code == 0, result.output
    study = wb.StudyConfig.from_file(output / "study.toml").build_study()
    assert (study.family, study.classes) == (family, GRADES)
    columns, predictions = [f"probability_{grade}" for grade in GRADES], pd.read_csv(new)
    expected = study.fit("hypothesis").predict_proba(study.X)
    assert predictions[columns].to_numpy() == pytest.approx(expected)
    assert predictions["predicted"].tolist() == [GRADES[code] for code in expected.argmax(axis=1)]
    if family == "ordinal":
        low, high = (predictions[name].map(GRADES.index) for name in ("low", "high"))
        is_covered = (low <= study.y) & (study.y <= high)
    else:
        is_covered = list(
            map(str.__contains__, predictions["plausible"], as_text["grade"], strict=True)
        )
    assert 0.93 <= np.mean(is_covered) < 1
    held_out = pd.read_csv(output / "predictions.csv")
    assert held_out["observed"].tolist() == as_text["grade"][held_out["row"]].tolist()
    assert held_out[columns].sum(axis=1).to_numpy() == pytest.approx(1)
    assert wb.predict(output, as_text[:2].assign(age=np.nan))[columns].isna().all(axis=None)


def test_holdout_and_explain(as_text):
    study = wb.Study(as_text, FORMULA, [GroupFolds("school")], holdout=0.3, jobs=1)
    opened = wb.open_holdout(study, ["hypothesis"])
    columns = [f"probability_{grade}" for grade in study.classes]
    expected = log_loss(opened.predictions["observed"].astype(str), opened.predictions[columns])
    assert opened.scores.set_index("metric")["estimate"]["log_loss"] == pytest.approx(expected)
    good, poor = (wb.explain(study, label=label) for label in ("good", "poor"))
    assert good.importance["variable"][0] == "income"
    assert good.values["income"].corr(poor.values["income"]) < -0.5


@pytest.mark.parametrize("label", ["Can't choose", "8. Cannot say", "Prefer not to answer"])
def test_a_label_without_a_rank_is_missing(graded, label):
    grade = graded["grade"].cat.add_categories(label).mask(np.arange(len(graded)) < 10, label)
    study = wb.Study(graded.assign(grade=grade), FORMULA)
    assert (study.classes, study.dropped) == (GRADES, {"missing grade": 10})


def test_a_factor_on_the_left_side_names_the_families(graded):
    with pytest.raises(InputError, match="Write grade alone, with --family ordinal"):
        wb.Study(graded, "factor(grade) ~ income")


def test_ordering_labels_in_where_names_the_alternative(graded):
    with pytest.raises(InputError, match="use %in%"):
        wb.Study(graded, FORMULA, where="grade > 'poor'")


@pytest.mark.parametrize("family", ["ordinal", "multinomial"])
def test_the_residual_chart_has_one_point_per_row(graded, family):
    result = wb.diagnose(wb.Study(graded, FORMULA, family=family, jobs=1))
    points, _zero_line = result.plot("residuals").axes[0].lines
    assert len(points.get_xdata()) == len(graded)
