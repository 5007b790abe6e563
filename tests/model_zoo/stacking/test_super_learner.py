import numpy as np
import pandas as pd
import pytest
from scipy.optimize import nnls
from sklearn.base import BaseEstimator
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import LassoCV, LinearRegression, LogisticRegression
from sklearn.model_selection import cross_validate
from sklearn.neighbors import KNeighborsRegressor

from cv_schemes import GroupFolds, InputError, TimeFolds
from cv_schemes.families import get_family
from model_zoo import Boosted, Linear, OnColumns, SuperLearner, restore
from model_zoo.boosting import estimator as boosted
from model_zoo.formula import parse
from model_zoo.preprocessing.bounds import WithinRange
from model_zoo.stacking.library import build_library, name_estimators, wrap_estimator
from model_zoo.stacking.super_learner import fit_convex_weights


class FailingEstimator(BaseEstimator):
    def fit(self, X, y):
        raise RuntimeError("fit failed")


def test_inner_splits_keep_groups_whole_and_never_see_outer_test_rows():
    recorded = []

    class Recorder(BaseEstimator):
        def fit(self, X, y):
            self.rows_ = set(X["row"])
            return self

        def predict(self, X):
            recorded.append((self.rows_, set(X["row"])))
            return np.zeros(len(X))

    X = pd.DataFrame({"g": np.repeat(np.arange(6), 2), "row": np.arange(12)})
    for train, test in GroupFolds("g", n_splits=3).split(X):
        recorded.clear()
        model = SuperLearner(library=[Recorder()], cv=GroupFolds("g"), inner_folds=2)
        model.fit(X.iloc[train], train % 5)
        assert len(recorded) == 2
        for fitted, tested in recorded:
            assert not {row // 2 for row in fitted} & {row // 2 for row in tested}
            assert not (fitted | tested) & set(test)


def test_grouped_stacking_prefers_the_mean_to_a_memoriser():
    group = np.repeat(np.arange(40), 5)
    X = pd.DataFrame({"g": group, "x": group * 1.0})
    y = np.random.default_rng(1).normal(size=40)[group]
    library = {"mean": DummyRegressor(), "nearest": KNeighborsRegressor(1)}
    assert SuperLearner("x", library=library, cv=GroupFolds("g")).fit(X, y).weights_["mean"] > 0.7
    assert SuperLearner("x", library=library).fit(X, y).weights_["nearest"] > 0.7


def test_rows_that_forward_splits_never_test_are_not_zeros():
    X = pd.DataFrame({"t": np.arange(1.0, 9), "x": np.arange(1.0, 9)})
    library = {"line": Linear("x"), "mean": Linear("1")}
    cv = TimeFolds("t", n_splits=2, horizon=2)
    model = SuperLearner(library=library, cv=cv, inner_folds=2).fit(X, 100 + X["x"])
    # The mean predicts 102.5 for 105 and 106, then 103.5 for 107 and 108.
    errors = np.array([2.5, 3.5, 3.5, 4.5])
    assert model.deviances_ == pytest.approx({"line": 0, "mean": np.mean(errors**2)})


def test_weights_match_constrained_least_squares():
    rng = np.random.default_rng(0)
    predicted, w = rng.normal(size=(300, 4)), rng.uniform(size=300)
    y = predicted @ [0.6, 0.5, -0.3, 0.1] + rng.normal(size=300)
    root = np.sqrt(w)
    # A heavy extra row makes non-negative least squares keep the sum at 1.
    expected = nnls(np.vstack([predicted * root[:, None], [1e5] * 4]), [*(y * root), 1e5])[0]
    assert fit_convex_weights(predicted, y, w, get_family("gaussian")) == pytest.approx(
        expected, abs=1e-4
    )


def test_a_failing_candidate_is_reported_and_excluded(pupils):
    model = SuperLearner("age", library=[FailingEstimator(), LinearRegression()]).fit(
        pupils, pupils["score"]
    )
    assert model.weights_ == {"FailingEstimator": 0, "LinearRegression": 1}
    assert "fit failed" in model.notes_[0]
    with pytest.raises(InputError, match="cannot be saved"):
        model.export()


def test_the_discrete_winner_is_that_candidate_alone(pupils):
    library = {"line": Linear("income"), "log": Linear("log(income)")}
    model = SuperLearner("income", library=library, combine="discrete").fit(pupils, pupils["score"])
    expected = Linear("log(income)").fit(pupils, pupils["score"]).predict(pupils)
    assert model.predict(pupils) == pytest.approx(expected)
    assert model.summary()["winner"].tolist() == [False, True]


def test_only_boosted_candidates_with_weight_are_grown_on_all_rows(pupils, monkeypatch):
    expected = Boosted("income + age").fit(pupils, pupils["score"]).predict(pupils)
    grown, train_booster = [], boosted.train_booster
    monkeypatch.setattr(
        boosted, "train_booster", lambda *arguments: grown.append(1) or train_booster(*arguments)
    )
    library = {"one round": Boosted(max_rounds=1), "full": Boosted()}
    model = SuperLearner("income + age", library=library, combine="discrete")
    assert np.array_equal(model.fit(pupils, pupils["score"]).predict(pupils), expected)
    assert len(grown) == 1


def test_the_papers_library_has_its_36_settings(pupils):
    boosted = list(build_library("paper", parse("age"), 0).values())[1:]
    assert len({(m.n_rounds, m.max_depth, m.learning_rate) for m in boosted}) == 36


def test_third_party_estimators_tune_in_the_scheme(pupils):
    cv = GroupFolds("school")
    lasso = OnColumns(LassoCV(), ["age", "sex"], cv=cv).fit(pupils, pupils["score"])
    school = pupils["school"]
    assert all(not set(school[a]) & set(school[b]) for a, b in lasso.estimator_.cv)


def test_third_party_estimators_give_means_and_take_weights(pupils):
    y, w = pupils["passed"], pupils["weight"]
    actual = OnColumns(LogisticRegression(alpha=0, tol=1e-9), ["age"]).fit(pupils, y, w)
    expected = Linear("age", family="binomial").fit(pupils, y, w).predict(pupils)
    assert actual.predict(pupils) == pytest.approx(expected, abs=1e-4)
    model = OnColumns(LinearRegression(), ["age"])
    scores = cross_validate(model, pupils, pupils["score"], cv=GroupFolds("school"))["test_score"]
    assert len(scores) == 5


def test_a_third_party_booster_receives_the_exposure(pupils):
    booster = GradientBoostingRegressor(n_estimators=3, n_iter_no_change=2)
    model = wrap_estimator(
        booster, parse("age + offset(log(weight))"), "poisson", GroupFolds("school")
    )
    fitted = model.fit(pupils, pupils["visits"]).estimator_
    assert list(fitted.feature_names_in_) == ["age", "weight"]


def test_a_candidate_stays_in_the_outcomes_range_in_an_empty_corner():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 300)
    X = pd.DataFrame({"x": x, "z": x + rng.normal(0, 0.02, 300)})
    y = 50 * (X["z"] - x)
    corners = pd.DataFrame({"x": [-0.9, 0.9], "z": [0.9, -0.9]})
    model = WithinRange("x + z", model=Linear()).fit(X, y)
    assert model.predict(corners).tolist() == [y.max(), y.min()]
    assert restore(model.predictor_.to_dict()).predict(corners).tolist() == [y.max(), y.min()]


def test_a_forest_is_named_by_its_own_class():
    assert list(name_estimators([RandomForestRegressor()])) == ["RandomForestRegressor"]
