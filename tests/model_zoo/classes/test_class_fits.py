"""Ordinal and multinomial fits against R and statsmodels, and on degenerate rows."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import approx_fprime
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_val_score
from sklearn.naive_bayes import GaussianNB
from statsmodels.discrete.discrete_model import MNLogit
from statsmodels.miscmodels.ordinal_model import OrderedModel

from cv_schemes.errors import InputError
from cv_schemes.families import get_family
from model_zoo import (
    GAM,
    MARS,
    Boosted,
    FixedEffects,
    Forest,
    Linear,
    Mixed,
    Splines,
    SuperLearner,
    restore,
)
from model_zoo.boosting.shap_values import Shap
from model_zoo.diagnostics import DiagnosticKind
from model_zoo.linalg.class_likelihood import build_likelihood

REFERENCE = json.loads(Path(__file__).with_name("reference.json").read_text())
POVERTY = "poverty ~ religion + degree + country + gender + age"
VOTE = "vote ~ gender + age + Blair + Hague + Kennedy + Europe"
R_FORMULAS = {
    "ordinal": POVERTY,
    "weighted": POVERTY,
    "offset": "poverty ~ gender + offset(age / 50)",
    "product": "poverty ~ country * age",
    "multinomial": VOTE,
    "weighted_multinomial": VOTE,
}
each_family = pytest.mark.parametrize("family", ["ordinal", "multinomial"])


def simulate_rows(row_count=400, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(row_count, 2)), columns=["x", "z"])
    return X, np.digitize(X["x"] - 0.5 * X["z"] + rng.logistic(size=row_count), [-1, 0, 1.5])


def list_kinds(model):
    return [diagnostic.kind for diagnostic in model.diagnostics_]


@pytest.mark.parametrize("name", R_FORMULAS)
def test_fits_agree_with_polr_and_multinom(data_directory, name):
    if "multinomial" in name:
        table, model = pd.read_csv(data_directory / "beps.csv"), Linear(family="multinomial")
    else:
        table = pd.read_csv(data_directory / "wvs.csv")
        model = Linear(family="ordinal", classes=["Too Little", "About Right", "Too Much"])
    weights = 1 + table["age"] % 3 if "weighted" in name else None
    model.set_params(formula=R_FORMULAS[name]).fit(table, sample_weight=weights)
    # R's quasi-Newton optimisers stop at about this distance from the maximum.
    assert model.parameters_ == pytest.approx(REFERENCE[name]["parameters"], abs=2e-5)
    expected = np.array(REFERENCE[name]["probabilities"])
    assert model.predict_proba(table[:5]) == pytest.approx(expected, abs=2e-6)


def test_an_ordinal_fit_agrees_with_statsmodels():
    X, y = simulate_rows()
    reference = OrderedModel(y, X, distr="logit").fit(method="newton", disp=False)
    model = Linear(family="ordinal").fit(X, y)
    assert model.coef_[1:] == pytest.approx(reference.params[:2], abs=1e-6)
    assert model.predict_proba(X) == pytest.approx(reference.predict(X).to_numpy(), abs=1e-6)


@pytest.mark.parametrize(("row_count", "tolerance"), [(400, 1e-7), (20_000, 1e-4)])
def test_a_multinomial_fit_agrees_with_statsmodels(row_count, tolerance):
    """A large table ends within 1% of a standard error, without a full Hessian."""
    X, y = simulate_rows(row_count)
    reference = MNLogit(y, np.c_[np.ones(row_count), X]).fit(disp=False)
    model = Linear(family="multinomial").fit(X, y)
    assert model.coef_ == pytest.approx(reference.params.T, abs=tolerance)
    assert model.score(X, y) == pytest.approx(reference.prsquared)


@each_family
def test_derivatives_agree_with_finite_differences(family):
    X, y = simulate_rows(60)
    matrix, w = np.c_[np.ones(60), X], np.linspace(0.5, 2, 60)
    likelihood = build_likelihood(get_family(family), 4)
    parameters = Linear(family=family).fit(X, y).parameters_ * 0.8

    def compute_loss(values):
        return log_loss(
            y, likelihood.compute_probabilities(matrix, values), normalize=False, sample_weight=w
        )

    def sum_scores(values):
        return w @ likelihood.compute_scores(matrix, y, values)

    loss, score = likelihood.compute_loss(matrix, y, w, parameters, 0.0)
    assert loss == pytest.approx(compute_loss(parameters))
    assert score == pytest.approx(sum_scores(parameters))
    assert score == pytest.approx(-approx_fprime(parameters, compute_loss), abs=1e-4)
    information = likelihood.compute_information(matrix, y, w, parameters)
    assert information == pytest.approx(-approx_fprime(parameters, sum_scores), abs=1e-4)


@each_family
@pytest.mark.parametrize("row_count", [200, 20_000])
def test_a_level_with_one_class_is_reported_and_kept_finite(family, row_count):
    X, y = simulate_rows(row_count)
    X["site"] = np.where(np.isin(np.arange(row_count), np.flatnonzero(y == 3)[:4]), "b", "a")
    model = Linear(family=family).fit(X, y)
    assert list_kinds(model) == [DiagnosticKind.SEPARATION]
    assert "in 4 rows" in model.notes_[0] and "by site." in model.notes_[0]
    probabilities = model.predict_proba(X[X["site"] == "b"]).mean(axis=0)
    assert probabilities.argmax() == 3 and probabilities.min() > 0.01


@each_family
def test_an_outlier_in_a_predictor_is_not_separation(family):
    X, y = simulate_rows()
    row = np.flatnonzero(y == 3)[0]
    expected = Linear(family=family).fit(X.drop(row), np.delete(y, row))
    X.loc[row, "x"] = 1e6
    model = Linear(family=family).fit(X, y)
    assert not model.notes_
    assert model.parameters_ == pytest.approx(expected.parameters_, abs=1e-5)


@each_family
def test_aliased_columns_and_distant_origins_change_no_prediction(family):
    X, y = simulate_rows()
    expected = Linear("x + I(x^2) + z", family=family).fit(X, y).predict_proba(X)
    X = X.assign(x=X["x"] + 2000, copy=2 * X["z"])
    model = Linear("x + I(x^2) + z + copy", family=family).fit(X, y)
    assert model.predict_proba(X) == pytest.approx(expected, abs=1e-7)
    summary = model.summary()
    assert set(summary["term"][summary["coefficient"].isna()]) == {"copy"}


@each_family
@pytest.mark.parametrize("model_class", [Linear, Splines, Boosted])
@pytest.mark.parametrize("present", [[0, 1, 3], [2]])
def test_a_class_without_rows_counts_as_half_a_row(model_class, family, present):
    X, y = simulate_rows(150)
    X, y = X[np.isin(y, present)], y[np.isin(y, present)]
    model = model_class(family=family, classes=range(4)).fit(X, y)
    probabilities, absent = model.predict_proba(X), np.setdiff1d(range(4), present)
    assert probabilities[:, absent] == pytest.approx(0.5 / (len(y) + 0.5 * len(absent)))
    assert probabilities.sum(axis=1) == pytest.approx(1)
    assert DiagnosticKind.FALLBACK in list_kinds(model)
    restored = restore(json.loads(json.dumps(model.export(), allow_nan=False)))
    assert np.array_equal(restored.predict(X), probabilities)


@each_family
def test_flexible_models_find_a_curve_that_a_line_misses(family):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.uniform(-2, 2, 1200)})
    y = np.digitize(2 * X["x"] ** 2 + rng.logistic(size=1200), [1, 4])

    def score(model):
        return model.set_params(family=family).fit(X[:600], y[:600]).score(X[600:], y[600:])

    best = score(Linear("I(x^2)"))
    assert score(Linear()) < 0.02 and best > 0.3
    assert min(score(Splines()), score(Boosted())) > best - 0.05


def test_a_stack_takes_a_third_party_classifier():
    X, y = simulate_rows()
    library = {"mean": Linear("1"), "bayes": GaussianNB()}
    model = SuperLearner(family="multinomial", library=library, classes=range(5)).fit(X, y)
    assert model.winner_ == "bayes"
    assert model.predict_proba(X).sum(axis=1) == pytest.approx(1)


def test_shap_values_add_up_to_each_centred_log_probability():
    X, y = simulate_rows(100)
    trees = Boosted(family="multinomial", n_rounds=10).fit(X, y)
    shap, logs = Shap.from_trees(trees, X, np.ones(100)), np.log(trees.predict_proba(X))
    expected = logs - logs.mean(axis=1, keepdims=True)
    assert shap.values.sum(axis=1) + shap.baseline == pytest.approx(expected, abs=1e-5)
    pairs = 2 * trees.compute_shap_values(X, interactions=True)[:, 0, 1]
    assert shap.pairs["x", "z"] == pytest.approx(pairs - pairs.mean(1, keepdims=True), abs=1e-5)


def test_labels_keep_their_declared_order_and_are_predicted():
    X, codes = simulate_rows()
    labels = ["never", "rarely", "often", "always"]
    y = pd.Series(pd.Categorical.from_codes(codes, labels, ordered=True))
    model = Linear(family="ordinal").fit(X, y)
    assert model.classes_.tolist() == labels
    assert model.predict(pd.DataFrame({"x": [-9, 9], "z": 0})).tolist() == ["never", "always"]
    assert cross_val_score(model, X, y, scoring="accuracy").mean() > 0.35
    with pytest.raises(InputError, match=r"order of the classes of y .* is unknown"):
        model.fit(X, y.astype(str))


@each_family
@pytest.mark.parametrize("model_class", [GAM, MARS, Forest, Mixed, FixedEffects])
def test_other_models_refuse_by_name(model_class, family):
    with pytest.raises(InputError, match=f"{model_class.__name__} does not support the {family}"):
        model_class(family=family).fit(*simulate_rows())
