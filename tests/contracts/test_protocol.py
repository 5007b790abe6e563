"""What all models promise, whatever they fit."""

import json
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.base import clone
from sklearn.utils.estimator_checks import check_estimator

import model_zoo
from cv_schemes import GroupFolds

FAMILIES = ["gaussian", "binomial", "poisson"]
# Each model's formula, and settings that keep it quick.
MODELS = {
    "Linear": ("x * a + z", {}),
    "Splines": ("x + z + a", {}),
    "GAM": ("s(x) + z + a", {}),
    "MARS": ("x + z + a", {}),
    "InteractionNet": ("x + z + a", {"l1_ratio": 1.0}),
    "Mixed": ("x + z + a + (1 | g)", {}),
    "FixedEffects": ("x + z + a", {"absorb": ["g"]}),
    "Boosted": ("x + z + a", {"max_rounds": 30, "learning_rate": 0.3}),
    "Forest": ("x + z + a", {"n_trees": 12}),
    "BART": ("x + z + a", {"n_trees": 10, "n_chains": 1}),
    "SuperLearner": ("x + z + a", {}),
}
# The estimator checks fit each model about a hundred times, on tables of noise.
FOR_CHECKS = {
    "Splines": {"size": 2},
    "InteractionNet": {"penalty": 0.01, "l1_ratio": 1.0, "interactions": False},
    "Boosted": {"n_rounds": 10, "learning_rate": 0.5},
    "Forest": {"n_trees": 8},
    "BART": {"n_trees": 5, "n_chains": 1, "burn_in": 5, "n_draws": 10},
    "SuperLearner": {"library": [model_zoo.Linear(), model_zoo.Linear("1")], "inner_folds": 2},
}
CASES = [(name, family) for name in MODELS for family in FAMILIES]
CASES.remove(("BART", "poisson"))  # BART refuses counts.

EXEMPT = {
    "check_sample_weight_equivalence_on_dense_data": (
        "Weights are sampling weights: a weight of 2 is not two independent rows."
    ),
}
EXEMPT_IF_BINOMIAL = dict.fromkeys(
    ["check_classifiers_train", "check_classifiers_one_label"],
    "predict returns the mean, which is a probability and not a label.",
)


def simulate_rows(family, rows, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "x": rng.uniform(-2, 2, rows),
            "z": rng.normal(size=rows),
            "a": pd.Categorical(rng.choice(["low", "mid", "élevé"], rows)),
            "g": rng.integers(12, size=rows),
        }
    )
    link = (np.sin(X["x"]) + 0.4 * X["z"] + 0.7 * (X["a"] == "mid") + X["g"] % 3 / 3).to_numpy()
    y = {
        "gaussian": link + rng.normal(0, 0.5, rows),
        "binomial": rng.binomial(1, expit(2 * link - 1)),
        "poisson": rng.poisson(np.exp(link)),
    }[family]
    return X, y, rng.uniform(0.5, 2, rows)


@cache
def fit_model(name, family):
    formula, settings = MODELS[name]
    model = getattr(model_zoo, name)(formula, family=family, cv=GroupFolds("g", n_splits=3))
    return model.set_params(**settings).fit(*simulate_rows(family, 240, seed=0))


@pytest.fixture
def new():
    """Ordinary rows, and some with an unseen level, a new group or a distant value."""
    X = simulate_rows("gaussian", 6, seed=1)[0].astype({"a": "str"})
    X.loc[0, "a"], X.loc[1, "g"], X.loc[2, "x"] = "unseen", 99, 7.0
    return X


@pytest.mark.parametrize(("name", "family"), CASES)
def test_it_predicts_new_rows_and_describes_itself(name, family):
    model, (X, y, _) = fit_model(name, family), simulate_rows(family, 400, seed=2)
    assert model.score(X, y) > 0.1
    assert len(model.summary())
    assert model.feature_names_in_.tolist() == list(X.columns)
    assert hasattr(model, "predict_proba") == hasattr(model, "classes_") == (family == "binomial")


@pytest.mark.parametrize(("name", "family"), CASES)
def test_one_row_equals_a_batch_in_any_column_and_category_order(name, family, new):
    model = fit_model(name, family)
    batch = model.predict(new)
    alone = [model.predict(new.iloc[[row]])[0] for row in range(len(new))]
    np.testing.assert_allclose(alone, batch, rtol=1e-9)
    levels = ["unused", *sorted(set(new["a"]), reverse=True)]
    shuffled = new.assign(a=pd.Categorical(new["a"], levels)).iloc[::-1, ::-1]
    np.testing.assert_allclose(model.predict(shuffled)[::-1], batch, rtol=1e-9)


@pytest.mark.parametrize(("name", "family"), CASES)
def test_scaling_the_weights_and_reordering_the_training_columns_change_nothing(name, family, new):
    model, (X, y, w) = fit_model(name, family), simulate_rows(family, 240, seed=0)
    other = clone(model).fit(X.iloc[:, ::-1], y, 1000 * w)
    # The normalised weights differ in their last digit, which an optimiser's stop can magnify.
    np.testing.assert_allclose(other.predict(new), model.predict(new), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(("name", "family"), CASES)
def test_a_model_saved_as_json_predicts_the_same(name, family, new):
    model = fit_model(name, family)
    restored = model_zoo.restore(json.loads(json.dumps(model.export(), allow_nan=False)))
    np.testing.assert_allclose(restored.predict(new), model.predict(new), rtol=1e-12)


@pytest.mark.parametrize(("name", "family"), CASES)
def test_unusual_rows_are_counted_and_get_finite_predictions(name, family, new):
    model = fit_model(name, family)
    counts = model.unusual(new.iloc[[0, 2]].assign(z=0.0))
    assert (counts["unseen level"], counts["outside training range"]) == (1, 1)
    assert np.isfinite(model.predict(new.assign(x=[1e9, -1e9] * 3)) ** 2).all()


@pytest.mark.parametrize("name", MODELS)
def test_a_training_fold_without_events_predicts_few(name, new):
    X, y, _ = simulate_rows("binomial", 60, seed=0)
    predicted = clone(fit_model(name, "binomial")).fit(X, 0 * y).predict(new.iloc[3:])
    assert np.abs(predicted).max() < 0.1


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("family", ["gaussian", "binomial"])
@pytest.mark.parametrize("name", MODELS)
def test_scikit_learns_estimator_checks_pass(name, family):
    model = getattr(model_zoo, name)(family=family, **FOR_CHECKS.get(name, {}))
    exempt = EXEMPT | (EXEMPT_IF_BINOMIAL if family == "binomial" else {})
    results = check_estimator(model, expected_failed_checks=exempt, on_fail=None)
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}
