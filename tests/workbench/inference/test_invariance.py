"""Inference depends on no predictor's origin or unit, and accepts every kind of formula."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from cv_schemes import GroupFolds, SpatialFolds, TimeFolds
from workbench import Study, coefficients, interaction
from workbench.inference.formula_fit import fit_formula
from workbench.inference.marginal_effects import Response, estimate_average_effects

# The scale and the origin of the new variable.
TRANSFORMS = [(1, 2000), (1, 1e9), (1e-9, 0), (86_400, 1.7e9)]


def simulate_table():
    """Predictors are multiples of 1/64, so that a shift by 1e9 is exact."""
    rng = np.random.default_rng(0)
    x, z, d = rng.integers(-128, 129, (3, 360)) / 64
    g = np.arange(360) // 6
    link = rng.normal(0, 0.5, 60)[g] + rng.normal(0.5, 0.3, 60)[g] * x + 0.3 * z + 0.2 * x * d
    table = pd.DataFrame({"x": x, "z": z, "d": d, "g": g, "t": np.arange(360) % 30})
    table[["east", "north", "exposure"]] = rng.uniform(1, 2, (360, 3))
    outcomes = rng.normal(link), rng.binomial(1, expit(link)), rng.poisson(np.exp(link))
    return table.assign(**dict(zip(["gaussian", "binomial", "poisson"], outcomes, strict=True)))


TABLE = simulate_table()


def estimate_effect(study):
    return estimate_average_effects(
        Response(fit_formula(study, study.formula, "x"), study.X, study.w, "x"), None
    )


@pytest.mark.parametrize(
    ("family", "terms"),
    [
        ("gaussian", "x * z + I(x^2) + I(x^3)"),
        ("gaussian", "x + (1 + x | g)"),
        ("binomial", "x * z + I(x^2) + C(g)"),
        ("poisson", "s(x) + z"),
        ("poisson", "x + I(x^2) + (1 + x | g)"),
    ],
)
def test_coefficients_and_effects_are_invariant(family, terms):
    def compute_results(scale, origin):
        table = TABLE.assign(x=scale * TABLE["x"] + origin)
        study = Study(table, f"{family} ~ d + {terms}", [GroupFolds("g")], family=family)
        result = coefficients(study)
        return np.r_[
            result.coefficients.set_index("term").loc["d", ["estimate", "se"]],
            scale * estimate_effect(study).loc[0, ["estimate", "se"]].to_numpy(float),
            result.specification["p_value"],
        ]

    expected = compute_results(1, 0)
    assert np.isfinite(expected).all()
    for transform in TRANSFORMS:
        # Variance components are optimised to about this tolerance.
        assert_allclose(compute_results(*transform), expected, 1e-3, err_msg=str(transform))


@pytest.mark.parametrize("name", ["x", "d", "z"])
def test_interaction_is_invariant(name):
    def compute_results(scale, origin):
        table = TABLE.assign(**{name: scale * TABLE[name] + origin})
        study = Study(table, "gaussian ~ d * x + d * z + I(x^2) + I(d^2)", jobs=1)
        result = interaction(study, treatment="d", moderator="x", cross_checks=False)
        ends = result.curves.groupby("estimator")["effect"].first()
        effects = np.r_[result.bins["effect"], result.bins["se"], ends]
        return np.r_[
            effects * (scale if name == "d" else 1), result.p_value, result.p_value_adjusted
        ]

    expected = compute_results(1, 0)
    for transform in TRANSFORMS[1:3]:
        assert_allclose(compute_results(*transform), expected, 1e-4, 1e-6, err_msg=str(transform))


@pytest.mark.parametrize(
    "dependence", [GroupFolds("g"), TimeFolds("t"), SpatialFolds(("east", "north"))], ids=repr
)
@pytest.mark.parametrize(
    ("family", "terms"),
    [
        ("binomial", "s(x) + s(z)"),
        ("gaussian", "te(x, z, k=3) + (1 | g)"),
        ("poisson", "x + offset(log(exposure)) + (1 | g)"),
        ("binomial", "s(x, k=4) + C(g)"),
    ],
)
def test_every_formula_has_an_effect_under_every_dependence(family, terms, dependence):
    study = Study(TABLE, f"{family} ~ {terms}", [dependence], family=family)
    effect = estimate_effect(study).iloc[0]
    assert 0 < effect["low"] < effect["estimate"] < effect["high"]
    assert coefficients(study).specification["p_value"].notna().all()
