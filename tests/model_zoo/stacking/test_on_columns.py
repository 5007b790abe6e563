"""Third-party estimators get weights, and split their rows in the scheme."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.base import BaseEstimator, RegressorMixin, clone, is_classifier
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.ensemble import (
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestRegressor,
    StackingRegressor,
    VotingRegressor,
)
from sklearn.linear_model import (
    LassoCV,
    LinearRegression,
    LogisticRegression,
    Ridge,
    RidgeCV,
    SGDRegressor,
)
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.neighbors import KNeighborsRegressor
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from xgboost import XGBRegressor

from cv_schemes import GroupFolds, TimeFolds
from model_zoo import OnColumns

CV = GroupFolds("g", n_splits=3)


@pytest.fixture(params=[False, True], ids=["routing off", "routing on"])
def metadata_routing(request):
    with config_context(enable_metadata_routing=request.param):
        yield


@pytest.fixture
def table():
    """`x` identifies the group, and `y` is noise that a group shares."""
    rng = np.random.default_rng(0)
    group = np.repeat(np.arange(60), 10)
    columns = {"g": group, "x": rng.normal(size=60)[group], "z": rng.normal(size=600)}
    return pd.DataFrame(columns).assign(y=rng.normal(size=60)[group])


class ValidationRecorder(RegressorMixin, BaseEstimator):
    """LightGBM's interface. It asserts that no value of the first column is on both sides."""

    def __init__(self, early_stopping_round=5):
        self.early_stopping_round = early_stopping_round

    def fit(self, X, y, sample_weight=None, eval_set=None, eval_sample_weight=None):
        [(validation, _)] = eval_set
        assert not set(np.asarray(X)[:, 0]) & set(np.asarray(validation)[:, 0])
        assert len(eval_sample_weight[0]) == len(validation)
        self.mean_ = np.average(y, weights=sample_weight)
        return self

    def predict(self, X):
        return np.full(len(X), self.mean_)


class SplitRecorder(RegressorMixin, BaseEstimator):
    """It asserts that `cv` covers its rows, and keeps equal values of the first column together."""

    def __init__(self, cv=None):
        self.cv = cv

    def fit(self, X, y, sample_weight=None):
        x = np.asarray(X)[:, 0]
        assert sorted(np.concatenate([test for _, test in self.cv])) == list(range(len(x)))
        assert all(not set(x[train]) & set(x[test]) for train, test in self.cv)
        self.mean_ = np.average(y, weights=sample_weight)
        return self

    def predict(self, X):
        return np.full(len(X), self.mean_)


@pytest.mark.parametrize("recorder", [ValidationRecorder(), SplitRecorder()], ids=repr)
def test_nested_components_split_their_own_rows_by_group(table, recorder, metadata_routing):
    search = GridSearchCV(make_pipeline(StandardScaler(), recorder), {}, cv=2, error_score="raise")
    stack = make_pipeline(StandardScaler(), StackingRegressor([("search", search)], Ridge()))
    model = OnColumns(stack, ["x"], cv=CV).fit(table, table["y"], 1 + table["z"].abs())
    assert any(note.startswith(type(recorder).__name__) for note in model.notes_)
    assert pickle.loads(pickle.dumps(model)).predict(table) == pytest.approx(model.predict(table))


@pytest.mark.parametrize(
    "estimator",
    [
        GridSearchCV(RandomForestRegressor(3, random_state=0), {"max_depth": [1, 2]}),
        GridSearchCV(make_pipeline(StandardScaler(), Ridge()), {"ridge__alpha": [1]}, scoring="r2"),
        make_pipeline(StandardScaler(), RandomForestRegressor(3, max_depth=1, random_state=0)),
        VotingRegressor([("a", Ridge()), ("b", make_pipeline(StandardScaler(), Ridge()))]),
        StackingRegressor([("lasso", LassoCV(alphas=3))]),
        TransformedTargetRegressor(transformer=StandardScaler()),
        RidgeCV(),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_weights_reach_the_fit_of_a_meta_estimator(table, estimator, metadata_routing):
    y = np.tile([0.0, 1], 300)
    model = OnColumns(estimator, ["z"], cv=CV).fit(table, y, 1 + 8 * y)
    assert model.predict(table).mean() == pytest.approx(0.9, abs=0.02)
    assert not any("no weights" in note for note in model.notes_)


def test_a_weighted_search_matches_scikit_learn(table, metadata_routing):
    search = GridSearchCV(Ridge(), {"alpha": [1, 1000]}, scoring="r2")
    w = np.tile([0.2, 1.8], 300)
    actual = OnColumns(search, ["x", "z"], cv=CV).fit(table, table["y"], w).estimator_
    with config_context(enable_metadata_routing=False):
        expected = clone(search).set_params(cv=actual.cv)
        expected.fit(table[["x", "z"]], table["y"], sample_weight=w)
    assert actual.cv_results_["mean_test_score"] == pytest.approx(
        expected.cv_results_["mean_test_score"]
    )


def test_a_search_over_a_column_transformer_gets_named_columns(pupils):
    encoder = make_column_transformer((OneHotEncoder(), ["sex"]))
    search = GridSearchCV(make_pipeline(encoder, LinearRegression()), {})
    model = OnColumns(search, ["sex"], cv=GroupFolds("school")).fit(pupils, pupils["score"])
    expected = pupils.groupby("sex")["score"].transform("mean").to_numpy()
    assert model.predict(pupils) == pytest.approx(expected)


def test_a_wrapped_classifier_has_an_auc(table, metadata_routing):
    y = (table["z"] + table["y"] > 0).astype(int)
    model = OnColumns(LogisticRegression(), ["z"])
    expected = [roc_auc_score(y[test], table["z"][test]) for _, test in CV.split(table)]
    assert cross_val_score(model, table, y, cv=CV, scoring="roc_auc") == pytest.approx(expected)


@pytest.mark.parametrize(
    ("estimator", "attribute"),
    [
        (HistGradientBoostingRegressor(early_stopping=True, min_samples_leaf=5), "n_iter_"),
        (HistGradientBoostingClassifier(early_stopping=True, min_samples_leaf=5), "n_iter_"),
        (GradientBoostingRegressor(n_iter_no_change=5), "n_estimators_"),
        (GradientBoostingClassifier(n_iter_no_change=5), "n_estimators_"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_boosting_stops_before_it_memorises_the_groups(table, estimator, attribute):
    y = 1 * (table["y"] > 0) if is_classifier(estimator) else table["y"]
    estimator = clone(estimator).set_params(random_state=0, validation_fraction=0.3)
    shuffled, grouped = (OnColumns(estimator, ["x"], cv=cv).fit(table, y) for cv in (None, CV))
    assert getattr(grouped.estimator_, attribute) < getattr(shuffled.estimator_, attribute) / 3
    assert grouped.estimator_.get_params() == estimator.get_params()


@pytest.mark.parametrize(
    "estimator",
    [
        HistGradientBoostingRegressor(max_iter=500, early_stopping=True),
        GradientBoostingRegressor(n_estimators=500, n_iter_no_change=10, random_state=0),
        MLPRegressor(early_stopping=True, learning_rate_init=0.01, random_state=0),
        SGDRegressor(early_stopping=True, random_state=0),
        XGBRegressor(early_stopping_rounds=5, max_depth=3, n_jobs=1),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_early_stopping_recovers_a_weak_signal(estimator):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(4000, 4)), columns=list("abcd"))
    X["g"], y = rng.integers(100, size=4000), 0.5 * X["a"] + rng.normal(size=4000)
    model = OnColumns(make_pipeline(StandardScaler(), estimator), list("abcd"), cv=CV)
    # The true mean has an R^2 of 0.2.
    assert model.fit(X[:1500], y[:1500]).score(X[1500:], y[1500:]) > 0.13
    assert "stopped early on rows that the scheme held out" in model.notes_[0]


def test_automatic_early_stopping_stays_off_on_a_short_table(table):
    estimator = HistGradientBoostingRegressor(max_iter=3)
    model = OnColumns(estimator, ["x"], cv=CV).fit(table, table["y"])
    expected = clone(estimator).fit(table[["x"]], table["y"]).predict(table[["x"]])
    assert model.predict(table) == pytest.approx(expected)
    assert model.notes_ == []


@pytest.mark.parametrize(
    ("estimator", "group_count", "expected"),
    [
        (XGBRegressor(n_estimators=2, early_stopping_rounds=1), 1, "without early stopping"),
        (VotingRegressor([("a", KNeighborsRegressor())], n_jobs=2), 60, "takes no weights"),
        (RidgeCV(cv=KFold(3)), 60, "kept its own cv"),
    ],
)
def test_each_fallback_is_reported(table, estimator, group_count, expected):
    X = table.assign(g=table["g"] % group_count)
    [note] = OnColumns(estimator, ["x"], cv=CV).fit(X, X["y"], 1 + X["z"].abs()).notes_
    assert expected in note


def test_a_stack_under_forward_folds_gets_blocked_folds(table):
    model = OnColumns(StackingRegressor([("a", Ridge())]), ["x"], cv=TimeFolds("g"))
    splits = model.fit(table, table["y"]).estimator_.cv
    expected = TimeFolds("g", "blocked").split(table)
    assert [test.tolist() for _, test in splits] == [test.tolist() for _, test in expected]


def test_without_columns_an_estimator_predicts_the_mean(table):
    predicted = OnColumns(LinearRegression(), []).fit(table, table["y"]).predict(table)
    assert predicted == pytest.approx(table["y"].mean())
