"""SHAP values of a user's estimator, and the refit that follows them."""

from unittest.mock import Mock

import numpy as np
import pandas as pd
import polars as pl
import pytest
import shap
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy.special import expit, logit
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import workbench as wb
from cv_schemes import GroupFolds
from cv_schemes.scoring import Estimate
from cv_schemes.scoring.ratio import compute_score_ratio

ROW_COUNT = 400
LIGHTGBM = {"n_estimators": 10, "learning_rate": 0.3, "verbose": -1, "n_jobs": 1}


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(ROW_COUNT, 3)), columns=["a", "b", "c"])
    table["kind"] = pd.Categorical(rng.choice(["x", "y", "z"], ROW_COUNT))
    mean = 2 * table["a"].abs() + table["b"] * table["c"] + (table["kind"] == "y")
    return table.assign(y=mean + rng.normal(0, 0.3, ROW_COUNT), site=np.arange(ROW_COUNT) % 40)


def build_study(table, model, **options):
    dependence = [GroupFolds("site", n_splits=3)]
    return wb.Study(table, outcome="y", model=model, dependence=dependence, jobs=1, **options)


def build_logit():
    columns = make_column_transformer((OneHotEncoder(), ["kind"]), remainder="passthrough")
    return make_pipeline(columns, LogisticRegression())


class KnownFunction(RegressorMixin, BaseEstimator):
    """Predicts 2|a| + bc, and 1 more for the kind y."""

    def fit(self, X, y):
        self.n_features_in_ = X.shape[1]
        return self

    def predict(self, X):
        return np.asarray(2 * X["a"].abs() + X["b"] * X["c"] + (X["kind"] == "y"))


@pytest.mark.parametrize(
    ("model", "explainer", "scale"),
    [
        (LGBMRegressor(**LIGHTGBM), "tree", "link"),
        (GridSearchCV(LGBMRegressor(**LIGHTGBM), {"num_leaves": [4]}, cv=2), "tree", "link"),
        (HistGradientBoostingRegressor(max_iter=3), "exact", "link"),
        (LGBMClassifier(**LIGHTGBM), "tree", "link"),
        (build_logit(), "exact", "link"),
        (RandomForestClassifier(3, random_state=0), "exact", "response"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_values_add_up_to_the_prediction(table, model, explainer, scale):
    is_binary = hasattr(model, "predict_proba")
    table.loc[::9, "a"] = np.nan
    table["y"] = np.where(table["y"] > 2, "over", "under") if is_binary else table["y"]
    study = build_study(table, model, positive="over" if is_binary else None)
    explanation = wb.explain(study, rows=30)
    assert (explanation.shap.explainer, explanation.scale) == (explainer, scale)
    assert list(explanation.values) == ["a", "b", "c", "kind"]
    total = explanation.values.sum(axis=1).to_numpy() + explanation.baseline
    expected = study.fit("hypothesis").predict(table.iloc[explanation.values.index])
    assert (expit(total) if is_binary and scale == "link" else total) == pytest.approx(expected)
    assert explanation.to_shap().data.shape == (30, 4)


def test_tree_values_equal_those_of_shap(table):
    model, X = LGBMClassifier(**LIGHTGBM), table[["a", "b", "c", "kind"]]
    table["y"] = table["y"] > 2
    explanation = wb.explain(build_study(table, model), rows=30)
    rows = X.iloc[explanation.values.index]
    expected = shap.TreeExplainer(model.fit(X, table["y"]))(rows).values
    assert explanation.values.to_numpy() == pytest.approx(expected)
    total = expected.sum(axis=1) + explanation.baseline
    assert total == pytest.approx(logit(model.predict_proba(rows)[:, 1]))


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
@pytest.mark.parametrize(("noise_count", "explainer"), [(0, "exact"), (5, "permutation")])
def test_values_match_the_closed_form(table, noise_count, explainer, convert):
    table = table.assign(
        **{
            f"noise {k}": table["y"].sample(frac=1, random_state=k).to_numpy()
            for k in range(noise_count)
        }
    )
    state = np.random.get_state()[1].copy()
    explanation = wb.explain(build_study(convert(table), KnownFunction()), rows=40)
    values, data = explanation.values, explanation.data
    assert explanation.shap.explainer == explainer
    assert np.array_equal(np.random.get_state()[1], state)
    assert np.ptp(values["a"] - 2 * data["a"].abs()) < 1e-12
    assert np.ptp(values["kind"] - (data["kind"] == "y")) < 1e-12
    assert np.ptp(values["b"] + values["c"] - data["b"] * data["c"]) < 1e-12
    assert not values.filter(like="noise").to_numpy().any()
    assert explanation.interactions[["first", "second"]].to_numpy().tolist() == [["b", "c"]]


def test_one_of_several_classes_is_explained(table):
    table["y"] = pd.qcut(table["y"], 3, labels=["low", "mid", "high"])
    study = build_study(table, LGBMClassifier(**LIGHTGBM))
    explanation = wb.explain(study, rows=10, label="high")
    expected = study.fit("hypothesis").predict(table.iloc[explanation.values.index])[:, 2]
    assert explanation.values.sum(axis=1).to_numpy() + explanation.baseline == pytest.approx(
        expected
    )
    assert "probability of high" in explanation.answers()[0]


def test_the_share_interval_holds_if_the_lead_and_the_score_err_in_opposite_directions():
    scorer = Mock()
    scorer.score.return_value = Estimate(0.5, 0.4, 0.6)
    scorer.difference.return_value = Estimate(0.1, 0.06, 0.14)
    share = compute_score_ratio(scorer, Mock(), Mock())
    assert (share.estimate, share.low, share.high) == pytest.approx((1.2, 0.66 / 0.6, 0.54 / 0.4))


def test_the_refit_follows_the_model_and_gives_the_share_recovered(table):
    result = wb.refit(build_study(table, KnownFunction()))
    assert "b:c" in result.ladder["term"].tolist()
    assert result.proposals.query("kind == 'pair'")["columns"].tolist() == ["b, c"]
    score, share = result.headline, result.share_recovered
    assert share.estimate == pytest.approx(score["refit"] / score["hypothesis"])
    assert 0.95 < share.low < share.estimate < share.high < 1.05
    gaps = score["refit"] - score["linear"], score["hypothesis"] - score["linear"]
    assert result.gap_closed == pytest.approx(gaps[0] / gaps[1])
    assert result.answers()[0].startswith(f"The refit recovers {share.estimate:.0%} (")


@pytest.mark.parametrize("family", ["multinomial", "ordinal"])
def test_a_classifier_of_several_classes_proposes_terms(table, family):
    table["y"] = pd.qcut(table["y"], 3, labels=["low", "mid", "high"])
    model = LGBMClassifier(**LIGHTGBM | {"n_estimators": 3, "num_leaves": 6})
    study = build_study(table, model, family=family, features=["a", "b"], max_terms=1)
    assert "a" in study.fit("refit").added_[0]
