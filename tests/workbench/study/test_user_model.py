"""A study of a user's estimator gives it the user's frame, and scores it as scikit-learn does."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from click.testing import CliRunner
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn import metrics
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor, StackingRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LassoCV, LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_predict
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler, TargetEncoder
from sklearn.svm import LinearSVC
from xgboost import XGBClassifier, XGBRegressor

import workbench as wb
from cv_schemes import DyadFolds, GroupFolds, SpatialFolds, TimeFolds
from cv_schemes.splitters import make_inner_splits
from model_zoo import GAM, Classifier, Linear
from workbench.cli import main
from workbench.study.models import build_estimators

ROW_COUNT = 300
LIGHTGBM = {"n_estimators": 15, "verbose": -1, "n_jobs": 1}
GROUPS = GroupFolds("block", n_splits=3)
FEATURES = ["area", "age", "style"]


@pytest.fixture
def houses():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "block": rng.integers(20, size=ROW_COUNT),
            "area": rng.lognormal(size=ROW_COUNT),
            "age": rng.normal(size=ROW_COUNT),
            "style": pd.Categorical(rng.choice(["flat", "villa", "barn"], ROW_COUNT)),
            "weight": rng.uniform(1, 90, ROW_COUNT),
        },
        index=rng.permutation(ROW_COUNT) + 1000,
    )
    is_missing = rng.uniform(size=ROW_COUNT) < 0.2
    mean = np.log(table["area"]) + (table["style"] == "villa") + 2 * is_missing
    table["price"] = mean + table["block"] % 3 / 3 + rng.normal(0, 0.4, ROW_COUNT)
    table["age"] = table["age"].mask(is_missing)
    table.loc[table.index[::25], "style"] = np.nan
    return table


def build_study(table, model, **options):
    defaults = {"outcome": "price", "features": FEATURES, "dependence": [GROUPS], "jobs": 1}
    return wb.Study(table, model=model, **defaults | options)


def predict_held_out(study, scheme=None):
    evaluation = study.evaluate(["hypothesis"], scheme)["hypothesis"]
    assert evaluation.failure is None
    return evaluation.held_out.predicted[np.argsort(evaluation.held_out.row)]


def build_pipeline(model):
    columns = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["style"]),
        (make_pipeline(SimpleImputer(add_indicator=True), StandardScaler()), ["area", "age"]),
    )
    return make_pipeline(columns, model)


class RecordingRegressor(RegressorMixin, BaseEstimator):
    """Predicts the mean, and appends each training frame to `frames`."""

    frames = []  # noqa: RUF012

    def fit(self, X, y):
        self.frames.append(X)
        self.mean_ = np.mean(y)
        return self

    def predict(self, X):
        return np.full(len(X), self.mean_)


@pytest.fixture
def frames():
    RecordingRegressor.frames.clear()
    return RecordingRegressor.frames


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
@pytest.mark.parametrize("model", [build_pipeline(Ridge()), LGBMRegressor(**LIGHTGBM)])
def test_scores_equal_scikit_learn(houses, model, convert):
    table = convert(houses)
    study = build_study(table, model)
    scores = wb.compare_schemes(study).scores.query("metric == 'r2'")
    assert set(scores["model"]) == {"hypothesis"}
    for scheme, estimate in zip(scores["scheme"], scores["estimate"], strict=True):
        splits = study.get_splits(scheme)
        # LightGBM cannot read polars' categories by itself.
        X = houses if convert is pd.DataFrame else table.to_pandas()
        expected = cross_val_predict(model, X[FEATURES], houses["price"], cv=splits)
        assert estimate == pytest.approx(metrics.r2_score(houses["price"], expected), abs=1e-12)


@pytest.mark.parametrize("scheme", ["group", "random"])
def test_a_weighted_grid_search_equals_scikit_learn(houses, scheme):
    search = GridSearchCV(Ridge(), {"alpha": np.logspace(2, 4.5, 6)}, cv=KFold(3))
    houses["noise"] = np.random.default_rng(1).normal(size=ROW_COUNT)
    X, y, weights = houses[["area", "noise"]], houses["price"], houses["weight"]
    study = build_study(houses, search, features=X.columns, weights="weight", scheme=scheme)
    expected = np.empty(ROW_COUNT)
    for train, test in study.get_splits():
        inner = make_inner_splits(GROUPS, houses.iloc[train], 3) if scheme == "group" else KFold(3)
        fitted = clone(search).set_params(cv=inner)
        fitted.fit(X.iloc[train], y.iloc[train], sample_weight=weights.iloc[train])
        expected[test] = fitted.predict(X.iloc[test])
    held = study.evaluate(["hypothesis"])["hypothesis"].held_out
    assert held.predicted == pytest.approx(expected[held.row], rel=1e-12)
    r2 = metrics.r2_score(y, expected, sample_weight=weights)
    assert study.scorer.score(held, "r2").estimate == pytest.approx(r2, abs=1e-12)


@pytest.mark.parametrize(
    ("labels", "positive"),
    [(("low", "high"), "high"), (("low", "high"), "low"), ((False, True), None), ((1, 2), None)],
)
def test_a_classifier_gets_its_labels_and_is_scored_on_the_event(houses, labels, positive):
    houses["price"] = np.array(labels)[(houses["price"] > 1).astype(int)]
    model = build_pipeline(LogisticRegression(class_weight={labels[0]: 3}))
    study = build_study(houses, model, positive=positive)
    probabilities = np.empty((ROW_COUNT, 2))
    for train, test in study.get_splits():
        fitted = clone(model).fit(houses.iloc[train], houses["price"].iloc[train])
        probabilities[test] = fitted.predict_proba(houses.iloc[test])
    event = labels[1] if positive is None else positive
    assert predict_held_out(study) == pytest.approx(probabilities[:, sorted(labels).index(event)])


def test_xgboost_gets_codes_for_text_labels(houses):
    is_high = houses["price"] > 1
    model = XGBClassifier(n_estimators=5, enable_categorical=True, n_jobs=1)
    study = build_study(houses.assign(price=np.where(is_high, "yes", "no")), model)
    splits = study.get_splits()
    expected = cross_val_predict(
        model, houses[FEATURES], is_high, cv=splits, method="predict_proba"
    )
    assert predict_held_out(study) == pytest.approx(expected[:, 1])


def test_several_classes_are_scored_in_the_order_of_the_study(houses):
    houses["price"] = pd.qcut(houses["price"], 3, labels=["low", "mid", "high"])
    model = LGBMClassifier(**LIGHTGBM)
    study = build_study(houses, model)
    expected = cross_val_predict(
        model, houses[FEATURES], houses["price"], cv=study.get_splits(), method="predict_proba"
    )
    assert study.family == "multinomial"
    assert predict_held_out(study) == pytest.approx(expected[:, [1, 2, 0]])


def test_the_estimator_gets_the_frame_as_given(houses, frames):
    table = houses.rename(columns={"age": " age  now", "area": 7}).assign(
        small=np.float32(0.1),
        count=pd.array([1, None] * 150, dtype="Int64"),
        sold=pd.date_range("2020", periods=ROW_COUNT, tz="UTC"),
        remark=[f"remark {k}" for k in range(ROW_COUNT)],
        tags=[["a"]] * ROW_COUNT,
        mixed=["12", "unknown", *map(str, range(298))],
    )
    table["style"] = table["style"].cat.add_categories("unused")
    table.loc[table.index[:5], "price"] = np.nan
    study = build_study(table, RecordingRegressor(), features=None, where="block > 0", holdout=0.2)
    predict_held_out(study)
    train = study.rows[study.get_splits()[0][0]]
    pd.testing.assert_frame_equal(frames[0], table.drop(columns=["price", "block"]).iloc[train])
    assert not {"remark", "tags", "mixed"} & set(study.variables)
    assert not any(reason.startswith("missing age") for reason in study.dropped)
    assert wb.open_holdout(study, ["linear"]).answers()[0].startswith("R² on")


def test_polars_keeps_its_dtypes(houses, frames):
    table = pl.from_pandas(houses).with_columns(
        pl.col("style").cast(pl.String).cast(pl.Enum(["villa", "flat", "barn"])),
        pl.col("age").cast(pl.Int8),
    )
    study = build_study(table.lazy(), RecordingRegressor())
    predict_held_out(study)
    assert frames[0].equals(table[FEATURES][study.get_splits()[0][0]])
    assert frames[0].schema == table[FEATURES].schema


def test_default_features_keep_coordinates_and_time(houses):
    table = houses.assign(lon=houses["area"], lat=houses["weight"] / 2, year=houses["block"])
    table = table.assign(a=houses["block"], b=houses["block"] + 1).rename_axis("key")
    dependence = [GROUPS, SpatialFolds(("lon", "lat")), TimeFolds("year"), DyadFolds("a", "b")]
    study = build_study(table, Ridge(), features=None, dependence=dependence, weights="weight")
    assert study.features == [*FEATURES, "lon", "lat", "year"]


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
def test_missing_values_are_filled_from_training_rows_if_they_are_rejected(houses, convert):
    study = build_study(convert(houses), LinearRegression(), features=["area", "age"])
    expected = np.empty(ROW_COUNT)
    for train, test in study.get_splits():
        median = houses["age"].iloc[train].quantile(0.5, interpolation="lower")
        X = houses[["area", "age"]].fillna(median)
        fitted = LinearRegression().fit(X.iloc[train], houses["price"].iloc[train])
        expected[test] = fitted.predict(X.iloc[test])
    assert predict_held_out(study) == pytest.approx(expected)
    assert any("age were filled" in text for text in wb.compare_schemes(study).warnings)


def test_a_feature_that_only_one_group_has_or_lacks_fails_no_fold(houses):
    is_first = houses["block"] == 0
    table = houses.assign(age=houses["weight"].where(is_first), area=houses["area"].mask(is_first))
    study = build_study(table, Ridge())
    assert [e.failure for e in study.evaluate(["hypothesis", "linear"]).values()] == [None, None]


def test_rejected_text_and_dates_are_encoded(houses):
    table = houses.dropna().astype({"style": "str"})
    table["sold"] = pd.Timestamp(0) + pd.to_timedelta(table["weight"].round(), "D")
    study = build_study(table, LinearRegression(), features=[*FEATURES, "sold"])
    held = study.evaluate(["linear"])["linear"].held_out
    assert predict_held_out(study)[held.row] == pytest.approx(held.predicted)


@pytest.mark.parametrize("dependence", [GROUPS, TimeFolds("block", n_splits=2)], ids=repr)
@pytest.mark.parametrize(
    "model",
    [
        build_pipeline(LassoCV(alphas=3, cv=KFold(2, shuffle=True))),
        make_pipeline(
            make_column_transformer((TargetEncoder(), ["style"]), ("passthrough", ["area"])),
            Ridge(),
        ),
        build_pipeline(StackingRegressor([("ridge", Ridge())], Ridge(), cv=2)),
        build_pipeline(CalibratedClassifierCV(LinearSVC(), cv=2)),
        HistGradientBoostingRegressor(early_stopping=True, max_iter=10),
        LGBMRegressor(early_stopping_rounds=2, **LIGHTGBM),
        XGBRegressor(n_estimators=5, early_stopping_rounds=2, enable_categorical=True, n_jobs=1),
    ],
    ids=["lasso", "target encoder", "stack", "calibration", "histogram", "lightgbm", "xgboost"],
)
def test_inner_splits_follow_the_scheme(houses, model, dependence):
    table = houses.assign(price=houses["price"] > 1) if hasattr(model, "predict_proba") else houses
    study = build_study(table, model, dependence=[dependence], weights="weight")
    evaluation = study.evaluate(["hypothesis"])["hypothesis"]
    assert evaluation.failure is None
    notes = " ".join(evaluation.describe_notes())
    assert "inner folds of the scheme" in notes or "rows that the scheme held out" in notes
    assert "rejected" not in notes


@pytest.mark.parametrize(
    "cv", [GroupKFold(3), GroupFolds(n_splits=3), [(range(200), range(200, 300))]]
)
def test_inner_splits_that_need_groups_or_all_rows_become_those_of_each_scheme(houses, cv):
    def predict_schemes(cv):
        search = GridSearchCV(Ridge(), {"alpha": [1, 100]}, cv=cv)
        study = build_study(houses, search, features=["area"])
        return [predict_held_out(study, scheme) for scheme in ("random", "group")]

    shuffled, grouped = predict_schemes(cv)
    assert np.isfinite(shuffled).all()
    assert np.array_equal(grouped, predict_schemes(3)[1])


def test_a_model_beside_a_formula_keeps_its_categories(houses):
    table, model = houses.dropna(), LGBMRegressor(**LIGHTGBM)
    study = wb.Study(table, "price ~ area + age + style", [GROUPS], jobs=1)
    assert (
        study.fit(
            build_estimators(study, [model], GROUPS)["LGBMRegressor"]
        ).estimator_.n_features_in_
        == 3
    )


def test_each_fold_is_fitted_once_and_never_to_all_rows(houses, frames, tmp_path):
    study = build_study(houses, RecordingRegressor(), cache=tmp_path)
    wb.compare_schemes(study)
    wb.compare_models(study, ["linear"])
    assert len(frames) == 2 * GROUPS.n_splits
    wb.compare_schemes(build_study(houses, RecordingRegressor(), cache=tmp_path))
    assert len(frames) == 4 * GROUPS.n_splits


def test_a_changed_estimator_changes_no_study_and_reuses_no_fit(houses):
    model = Ridge()
    study = build_study(houses, model, features=["area"])
    model.set_params(alpha=1e9)
    before = predict_held_out(study)
    assert before.std() > 0.3
    changed = study.build_model("hypothesis").set_params(estimator__alpha=1e9)
    assert (
        abs(study.fit(changed).estimator_.coef_[0])
        < 1e-4
        < study.fit("hypothesis").estimator_.coef_[0]
    )


def test_folds_do_not_depend_on_the_model_or_the_row_order(houses):
    def list_test_labels(table, model):
        study = build_study(table, model, dependence=[], impute=True)
        return [set(table.index[test]) for _, test in study.get_splits()]

    assert list_test_labels(houses, Ridge()) == list_test_labels(houses[::-1], None)


@pytest.mark.parametrize("model", [GAM("s(area) + style"), Classifier(Linear())], ids=repr)
def test_a_model_of_the_zoo_can_be_the_model(houses, model):
    is_binary = isinstance(model, Classifier)
    table = houses.assign(price=np.where(houses["price"] > 1, "yes", "no")) if is_binary else houses
    formula = "price ~ area + age + style" if is_binary else "price ~ s(area) + style"
    expected = predict_held_out(wb.Study(table, formula, [GROUPS], impute=True, jobs=1))
    assert predict_held_out(build_study(table, model)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"formula": "price ~ area", "features": None}, "both the formula"),
        ({"outcome": None}, "needs its outcome"),
        ({"outcome": "prize"}, "prize"),
        ({"features": ["price"]}, "includes the outcome"),
        ({"features": []}, "no feature"),
        ({"model": Ridge}, "Give a scikit-learn estimator"),
        ({"model": LinearSVC()}, "CalibratedClassifierCV"),
        ({"model": LogisticRegression()}, "price"),
        ({"model": LogisticRegression(), "family": "poisson"}, "is a classifier"),
        ({"outcome": "style", "features": ["area"], "family": "multinomial"}, "regressor"),
    ],
)
def test_bad_declarations_are_refused(houses, options, message):
    with pytest.raises(wb.InputError, match=message):
        build_study(houses, **{"model": Ridge()} | options)


def test_a_run_speaks_of_the_model_and_saves_no_formula_as_it(houses, tmp_path):
    model = LGBMRegressor(**LIGHTGBM)
    result = wb.run(build_study(houses, model, focus="area", max_terms=2))
    text = " ".join(result.answers())
    assert text.startswith("Your model has R²")
    assert "your formula" not in text.lower()
    directory = result.save(tmp_path / "audit")

    saved = json.loads((directory / "results.json").read_text())
    assert saved["model"]["features"] == FEATURES
    scores = result.scores.query("scheme == 'group' and metric == 'r2'").set_index("model")
    table = (directory / "tables" / "regression.md").read_text()
    assert f"{scores.loc['linear', 'estimate']:.3f}" in table
    assert f"{scores.loc['hypothesis', 'estimate']:.3f}" not in table.splitlines()[-1]

    assert wb.predict(directory, houses)["predicted"].notna().all()
    with pytest.raises(wb.InputError, match=r"LGBMRegressor.* is not saved"):
        wb.predict(directory, houses, model="hypothesis")
    config = wb.StudyConfig.from_file(directory / "study.toml")
    assert config.formula is None
    with pytest.raises(wb.InputError, match="cannot hold"):
        wb.compare_schemes(config.build_study())
    rerun = config.build_study(model=model, jobs=1)
    assert np.array_equal(predict_held_out(rerun), predict_held_out(result.study))
    assert not wb.StudyConfig.from_file(directory / "refit.toml").build_study().has_model


def test_the_command_is_linear_in_the_features(houses, tmp_path):
    path = tmp_path / "houses.csv"
    houses.assign(owner=[f"owner {k}" for k in range(ROW_COUNT)]).to_csv(path, index=False)

    def run_command(*flags):
        common = ["--group", "block", "--weights", "weight", "--out", str(tmp_path / "out")]
        return CliRunner().invoke(main, ["coefficients", str(path), *common, "--quiet", *flags])

    assert run_command("--outcome", "price").stdout.startswith("price ~ area + age + style\n")
    named = run_command("--outcome", "price", "--features", "age,area")
    assert named.stdout.startswith("price ~ age + area\n")
    assert "goes with --outcome" in run_command("-f", "price ~ age", "--features", "area").stderr


@pytest.mark.parametrize(
    "model",
    [
        LGBMRegressor(early_stopping_rounds=2, **LIGHTGBM),
        XGBRegressor(n_estimators=15, early_stopping_rounds=2, enable_categorical=True, n_jobs=1),
    ],
    ids=["lightgbm", "xgboost"],
)
def test_a_model_that_needs_an_eval_set_has_a_shuffled_score_and_a_gap(houses, model):
    result = wb.compare_schemes(build_study(houses, model))
    assert set(result.scores["scheme"]) == {"random", "group"}
    assert np.isfinite(result.optimism["estimate"]).all()


def test_categories_that_only_predict_rejects_are_encoded(houses):
    study = build_study(houses.dropna(), KNeighborsRegressor())
    [note] = study.evaluate(["hypothesis"])["hypothesis"].describe_notes()
    assert "the labels in style were one-hot encoded" in note


def test_a_frozen_estimator_is_reported_as_not_held_out(houses):
    model = FrozenEstimator(LGBMRegressor(**LIGHTGBM).fit(houses[FEATURES], houses["price"]))
    warnings = wb.compare_schemes(build_study(houses, model)).warnings
    assert any("FrozenEstimator is not fitted again" in text for text in warnings)


@pytest.mark.parametrize(("impute", "change"), [(False, "dropped"), (True, "filled")])
def test_an_estimator_beside_a_formula_is_told_about_missing_values(houses, impute, change):
    study = wb.Study(houses, "price ~ area + age", [GROUPS], impute=impute, jobs=1)
    for step in (wb.compare_models, wb.compare_schemes):
        warnings = " ".join(step(study, {"trees": LGBMRegressor(**LIGHTGBM)}).warnings)
        assert f"trees: missing values in age were {change}" in warnings


def test_a_formula_beside_a_model_is_scored_on_all_rows(houses):
    study = build_study(
        houses, LGBMRegressor(**LIGHTGBM), models={"mine": Linear("log(area) + age")}
    )
    filled = wb.Study(houses, "price ~ log(area) + age", [GROUPS], impute=True, jobs=1)
    held = study.evaluate(study.models, splits=filled.get_splits())["mine"].held_out
    expected = filled.evaluate(["hypothesis"])["hypothesis"].held_out
    np.testing.assert_allclose(held.predicted, expected.predicted)


def test_a_unique_label_is_no_term_even_if_some_labels_are_numbers(houses):
    labels = ["100", "626", *(f"type {index}" for index in range(ROW_COUNT - 2))]
    study = build_study(houses.assign(name=labels), Ridge(), features=["area", "name"])
    assert (study.variables, study.features) == (["area"], ["area", "name"])
