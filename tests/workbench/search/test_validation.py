"""Inner predictions from cross-products equal those of fitting each formula afresh."""

import numpy as np
import pandas as pd
import pytest

from cv_schemes import GroupFolds
from cv_schemes.families import get_family
from model_zoo import Linear
from model_zoo.base import TrainingData
from model_zoo.formula import parse
from workbench.search.shapes import Revision, Shape
from workbench.search.significance import UnitTests
from workbench.search.validation import InnerValidation
from workbench.search.within import WithinValidation

ROW_COUNT = 300
RNG = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "x": RNG.lognormal(size=ROW_COUNT),
        "z": RNG.normal(size=ROW_COUNT),
        "kind": RNG.choice(list("abc"), ROW_COUNT),
        "group": RNG.integers(15, size=ROW_COUNT),
    }
)
Y = (np.log(X["x"]) + X["z"] ** 2 + RNG.normal(size=15)[X["group"]]).to_numpy()
W = RNG.uniform(0.5, 1.5, ROW_COUNT)
SPLITS = list(GroupFolds("group").split(X))
FORMULA = parse("x + z + kind")
HINGE, SQUARE = Shape("hinge", "x", 2), Shape("square", "z")
KIND = Shape("user", "kind", source="kind")


def build_validation(y=Y, family="gaussian"):
    training = TrainingData(X, y, W, np.zeros(ROW_COUNT), FORMULA, get_family(family))
    return InnerValidation(training, SPLITS, keep_terms=False)


@pytest.mark.parametrize(
    "revision",
    [
        Revision(),
        Revision({"x": "log"}, ((SQUARE,),)),
        Revision({"x": "sqrt"}, ((HINGE,), (HINGE, KIND)), frozenset("x")),
        Revision({}, ((SQUARE,), (Shape("base", "x"), Shape("base", "z"))), frozenset("xz")),
    ],
)
def test_held_out_losses_equal_those_of_refitting_the_formula(revision):
    model = Linear(revision.apply_to(FORMULA, ["x", "z"]).rhs)
    expected = [
        W[test]
        * (Y[test] - model.fit(X.iloc[train], Y[train], W[train]).predict(X.iloc[test])) ** 2
        for train, test in SPLITS
    ]
    losses = build_validation().compute_losses(revision)
    assert losses == pytest.approx(np.concatenate(expected), rel=1e-4, abs=1e-5)


def test_weights_of_a_binary_outcome_converge_to_those_of_its_fit():
    y = (Y > 1) * 1.0
    validation = build_validation(y, "binomial")
    validation.update_weights(Revision({"x": "log"}))
    mean = Linear("log(x) + z + kind", family="binomial").fit(X, y, W).predict(X)
    assert validation.weights == pytest.approx((W * mean * (1 - mean))[validation.order], abs=1e-3)


def test_intercepts_give_the_fit_of_generalised_least_squares():
    validation, groups = build_validation(), X["group"].to_numpy()
    validation.set_groups(groups[validation.order], 3.0)
    design = np.column_stack(
        [pd.get_dummies(X[["x", "z", "kind"]], dtype=float), np.eye(15)[groups]]
    )
    penalty = np.diag([*[0] * 5, *[3.0] * 15])
    residuals = Y - design @ np.linalg.solve(design.T * W @ design + penalty, design.T * W @ Y)
    assert validation.compute_residuals(Revision()) == pytest.approx(
        residuals[validation.order], abs=1e-5
    )
    whitened = validation.compute_scaled_residuals(Revision())
    assert whitened @ whitened == pytest.approx(validation.compute_squared_error(Revision()))


@pytest.mark.parametrize("effects", ["none", "random", "absorbed"])
def test_gains_from_cached_products_equal_those_of_refitting(effects):
    validation = build_validation()
    if effects == "random":
        validation.set_groups(X["group"].to_numpy()[validation.order], 3.0)
    if effects == "absorbed":
        formula, family = parse("x + z + kind | group"), get_family("gaussian")
        training = TrainingData(X, Y, W, np.zeros(ROW_COUNT), formula, family)
        validation = WithinValidation(training, SPLITS, keep_terms=False)
    terms = [(HINGE,), (Shape("spline", "x", 4),), (Shape("base", "x"), KIND)]
    curved = Revision({}, ((SQUARE,),))
    for revision in (Revision(), curved, curved.with_scales({"x": "log"}), Revision()):
        error, gains = validation.compute_gains(revision, [*terms, (Shape("base", "z"),)])
        extended = (revision.with_terms(*revision.terms, term) for term in terms)
        expected = [error - validation.compute_squared_error(other) for other in extended]
        # Only the refits charge the new coefficients for `RIDGE`.
        assert [gains[term] for term in terms] == pytest.approx(expected, abs=1e-4)
        assert gains[(Shape("base", "z"),)] == 0  # The formula has this term.


def test_the_score_test_holds_its_level_over_many_correlated_candidates():
    rng, units = np.random.default_rng(0), np.repeat(np.arange(30), 4)
    tests, p_values = UnitTests([units], np.arange(120)), []
    for _ in range(300):
        scores = (rng.normal(size=(20, 30)) + rng.normal(size=30))[:, units]
        p_values.append(tests.compute_max_score_p_value(scores, rng))
    assert 0.02 < np.mean(np.array(p_values) <= 0.05) < 0.08
