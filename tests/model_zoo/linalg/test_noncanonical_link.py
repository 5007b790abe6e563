"""A family with a non-canonical link and a dispersion needs no change to the models."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

from cv_schemes import GroupFolds
from cv_schemes.errors import InputError
from model_zoo import GAM, MARS, FixedEffects, Linear, Splines

SHAPE = 4.0


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.uniform(-2, 2, 1500), "w": rng.uniform(0.5, 2, 1500)})
    table["g"], table["h"] = np.arange(1500) % 250, rng.integers(5, size=1500)
    table["exposure"], table["mean"] = rng.uniform(1, 3, 1500), np.exp(np.sin(2 * table["x"]))
    return table.assign(y=rng.gamma(SHAPE, table["mean"] / SHAPE))


@pytest.mark.parametrize(
    ("terms", "absorb", "dummies"),
    [("x", None, ""), ("x + C(g)", None, " + C(g)"), ("x", ["g", "h"], " + C(g) + C(h)")],
)
def test_estimates_equal_those_of_statsmodels(table, terms, absorb, dummies):
    formula = f"y ~ {terms} + offset(log(exposure))"
    model = FixedEffects(formula, absorb=absorb) if absorb else Linear(formula)
    model.set_params(family="gamma").fit(table, sample_weight=table["w"])
    expected = sm.GLM.from_formula(
        f"y ~ x{dummies}",
        table,
        family=sm.families.Gamma(sm.families.links.Log()),
        offset=np.log(table["exposure"]),
        var_weights=table["w"],
    ).fit(tol=1e-12)
    # Fisher scoring converges linearly here, and stops at a relative gain of 1e-10.
    assert model.coef_[1] == pytest.approx(expected.params["x"], abs=1e-5)
    assert_allclose(model.predict(table), expected.fittedvalues, rtol=1e-3)
    assert model.diagnostics_ == []


@pytest.mark.parametrize("model_class", [GAM, Splines, MARS])
def test_tuned_models_recover_the_curve_at_any_scale(table, model_class):
    model = model_class("s(x)" if model_class is GAM else "x", family="gamma", cv=GroupFolds("g"))
    predicted = model.fit(table, table["y"].to_numpy()).predict(table)
    assert np.std(np.log(predicted / table["mean"])) < 0.08
    assert_allclose(model.fit(table, 1e4 * table["y"]).predict(table), 1e4 * predicted, rtol=1e-3)


def test_smoothing_uses_the_dispersion_of_statsmodels(table):
    model = GAM("y ~ s(x)", family="gamma").fit(table)
    family = sm.families.Gamma(sm.families.links.Log())
    expected = sm.GLM.from_formula("y ~ bs(x, df=10)", table, family=family).fit()
    band = model.bands(points=50)
    assert expected.scale == pytest.approx(1 / SHAPE, rel=0.1)
    # The mean variance of a fitted value is dispersion * edf / rows, less the intercept's part.
    variance = np.mean(((band["high"] - band["low"]) / 3.92) ** 2)
    assert variance == pytest.approx(expected.scale * model.edf_["s(x)"] / len(table), rel=0.15)


def test_new_units_are_predicted_at_the_mean_outcome(table):
    model = FixedEffects("y ~ x", absorb="g", family="gamma").fit(table)
    assert model.predict(table.assign(g=-1)).mean() == pytest.approx(table["y"].mean())


def test_an_outcome_of_zero_raises_input_error(table):
    with pytest.raises(InputError, match="Use the tweedie family"):
        Linear("y ~ x", family="gamma").fit(table.assign(y=table["h"]))
