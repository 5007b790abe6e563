"""The within score against direct computations."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from cv_schemes import GroupFolds
from cv_schemes.families import Binomial, Gaussian, Poisson
from cv_schemes.scoring import HeldOut, Scorer
from cv_schemes.scoring.metrics import HeldOutEffects
from cv_schemes.scoring.within import KNOWN_LEVEL, condition_on_new_levels


def test_two_new_factors_are_removed_by_weighted_least_squares():
    rng = np.random.default_rng(0)
    first, second = rng.integers(KNOWN_LEVEL, 6, (2, 80))
    y, predicted, w = rng.normal(size=80), rng.normal(size=80), rng.uniform(0.5, 2, 80)
    dummies = np.hstack([codes[:, None] == np.arange(6) for codes in (first, second)])
    coef = np.linalg.lstsq(dummies * w[:, None] ** 0.5, (y - predicted) * w**0.5)[0]
    actual = condition_on_new_levels(Gaussian(), y, w, predicted, [first, second])
    # The sweeps stop at a relative change of 1e-7 in the deviance.
    assert actual == pytest.approx(predicted + dummies @ coef, abs=1e-3)


def test_counts_are_scaled_to_the_total_of_a_new_level():
    y, predicted = np.array([3.0, 9, 0, 0, 5]), np.array([1.0, 2, 1, 3, 7])
    codes = np.array([0, 0, 1, 1, KNOWN_LEVEL])
    actual = condition_on_new_levels(Poisson(), y, np.ones(5), predicted, [codes])
    assert actual == pytest.approx([4, 8, 0, 0, 7], abs=1e-9)


@pytest.mark.parametrize(("size", "event_count"), [(1, 1), (2, 1), (5, 0), (9, 4), (60, 2)])
def test_binary_loss_is_the_conditional_likelihood(size, event_count):
    link = np.random.default_rng(size).normal(1, 1.5, size)
    y = (np.arange(size) < event_count).astype(float)
    total = sum(np.exp(link[list(rows)].sum()) for rows in combinations(range(size), event_count))
    means = condition_on_new_levels(
        Binomial(), y, np.ones(size), expit(link), [np.zeros(size, int)]
    )
    expected = -2 * (link @ y - np.log(total))
    assert Binomial().deviance(y, means).sum() == pytest.approx(expected, abs=1e-6)


@pytest.fixture
def scorer():
    X = pd.DataFrame({"unit": np.repeat(np.arange(10), 4)})
    return Scorer(X, 5.0 * X["unit"], dependence=[GroupFolds("unit")], has_effects=True)


def test_outcome_that_is_constant_within_levels_has_no_within_score(scorer):
    effects = HeldOutEffects(np.zeros(40), [scorer.X["unit"].to_numpy()])
    held = HeldOut(np.arange(40), np.zeros(40, int), np.arange(40.0), effects)
    score = scorer.score(held, "within_r2")
    assert np.isnan(score.estimate)
    assert "does not vary within" in score.note


def test_dominant_unit_needs_over_half_of_the_error(scorer):
    units = scorer.X["unit"].to_numpy()
    held = HeldOut(np.arange(40), np.zeros(40, int), scorer.y + np.where(units == 7, 4, 1))
    assert scorer.find_dominant_unit(held, "r2", units) == (7, pytest.approx(16 / 25))
    assert scorer.find_dominant_unit(held, "mae", units) is None  # Its fraction is 4 / 13.
    assert scorer.find_dominant_unit(held, "bias", units) is None
    held = replace(held, predicted=scorer.y + np.where(units == 7, 2.9, 1))
    assert scorer.find_dominant_unit(held, "r2", units) is None
