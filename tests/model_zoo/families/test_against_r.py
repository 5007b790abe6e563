"""Shares, counts and amounts against glm, MASS, mgcv and glmmTMB. reference.R wrote the values."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import workbench as wb
from model_zoo import GAM, Linear, Mixed

REFERENCE = json.loads(Path(__file__).with_name("reference.json").read_text())
COUNTS = "cbind(incidence, size - incidence) ~ C(period)"
GLMS = {
    "share": ("k401k", "binomial", "I(prate / 100) ~ mrate + age + log(totemp) + sole"),
    "trials": ("cbpp", "binomial", COUNTS),
    "weighted_trials": ("cbpp", "binomial", COUNTS),
    "gamma": ("k401k", "gamma", "totemp ~ mrate + age + sole"),
    "negative_binomial": (
        "visits",
        "negative_binomial",
        "visits ~ health + chronic + age + school + income + insurance + hospital",
    ),
}
MIXED_MODELS = {
    "trials": ("cbpp", "binomial", f"{COUNTS} + (1 | herd)"),
    "negative_binomial": (
        "visits",
        "negative_binomial",
        "visits ~ chronic + hospital + (1|school)",
    ),
    "gamma": ("dengue", "gamma", "humid ~ temp + (1 | band)"),
    "tweedie": ("dengue", "tweedie", "trees ~ humid + temp + (1 | band)"),
}
GAMS = {
    "share": ("k401k", "binomial", "I(prate / 100) ~ s(mrate) + s(age) + sole"),
    "negative_binomial": (
        "visits",
        "negative_binomial",
        "visits ~ s(age) + s(school) + chronic + health",
    ),
    "gamma": ("dengue", "gamma", "humid ~ s(temp) + s(trees)"),
    "tweedie": ("dengue", "tweedie", "trees ~ s(humid) + s(temp) + s(h10pix)"),
}


@pytest.fixture(scope="module")
def tables(data_directory, corpus_directory):
    tables = {name: pd.read_csv(data_directory / f"{name}.csv") for name in ("k401k", "cbpp")}
    tables |= {name: pd.read_csv(corpus_directory / f"{name}.csv") for name in ("visits", "dengue")}
    tables["cbpp"]["weight"] = 1 + tables["cbpp"]["herd"] % 3
    tables["dengue"]["band"] = tables["dengue"]["Xmin"] // 10
    return tables


@pytest.mark.parametrize("case", GLMS)
def test_regressions_equal_those_of_glm_and_glm_nb(tables, case):
    (name, family, formula), expected = GLMS[case], REFERENCE["glm"][case]
    table, weights = tables[name], "weight" if case == "weighted_trials" else None
    w = weights and table[weights]
    model = Linear(formula, family=family).fit(table, sample_weight=w)
    # Fisher scoring converges linearly under a link that is not canonical.
    tolerance = 2e-3 * np.array(expected["se"])
    assert (np.abs(model.coef_ - expected["coef"]) < tolerance).all()
    if expected["shape"]:
        assert model.family_.theta == pytest.approx(expected["shape"], rel=1e-3)
    else:
        assert model.score(table, sample_weight=w) == pytest.approx(expected["d2"])
    result = wb.coefficients(wb.Study(table, formula, family=family, weights=weights)).coefficients
    assert (np.abs(result["estimate"] - expected["coef"]) < tolerance).all()
    if weights:
        assert result["model_se"].isna().all()
    else:
        assert result["model_se"].to_numpy() == pytest.approx(expected["se"], rel=1e-3)


def test_a_tweedie_regression_equals_that_of_mgcv(tables):
    model = Linear("trees ~ humid + temp", family="tweedie").fit(tables["dengue"])
    assert model.family_.power == pytest.approx(REFERENCE["tweedie"]["power"], abs=4e-3)
    assert model.coef_ == pytest.approx(REFERENCE["tweedie"]["coef"], rel=2e-3)


@pytest.mark.parametrize("case", MIXED_MODELS)
def test_mixed_models_equal_those_of_glmmtmb(tables, case):
    (name, family, formula), expected = MIXED_MODELS[case], REFERENCE["mixed"][case]
    model = Mixed(formula, family=family).fit(tables[name])
    assert model.notes_ == []
    assert model.coef_ == pytest.approx(expected["coef"], rel=2e-3)
    assert model.predictor_.terms[0].covariance.item() == pytest.approx(expected["variance"], 0.01)
    if case != "trials":
        (value,) = model.family_.shape_parameters.values() or [model.dispersion_]
        assert value == pytest.approx(expected["parameters"], rel=5e-3)
    result = wb.coefficients(wb.Study(tables[name], formula, family=family))
    assert result.coefficients["estimate"].to_numpy() == pytest.approx(model.coef_, rel=1e-4)


@pytest.mark.parametrize("case", GAMS)
def test_gams_predict_as_well_as_mgcv(tables, case):
    name, family, formula = GAMS[case]
    table, errors = tables[name], []
    fold = np.arange(1, len(table) + 1) % 5
    for number in range(5):
        model = GAM(formula, family=family).fit(table[fold != number])
        test = table[fold == number]
        errors.append(model.formula_.evaluate_outcome(test) - model.predict(test))
    assert np.sqrt(np.mean(np.concatenate(errors) ** 2)) < 1.005 * REFERENCE["gam"][case]
