"""The supplementary metrics, the choice of headline metric, and oriented gains."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit, logit
from sklearn import metrics

from cv_schemes import GroupFolds
from cv_schemes.errors import InputError
from cv_schemes.families import get_family
from cv_schemes.scoring import HeldOut, Scorer
from cv_schemes.scoring.metrics import METRICS, compute_pooled_metric

ROWS = np.arange(300)
X = pd.DataFrame({"g": ROWS % 30})
WEIGHTS = np.random.default_rng(1).lognormal(size=len(ROWS))
GLMS = {
    "gaussian": (sm.families.Gaussian(), np.positive),
    "binomial": (sm.families.Binomial(), logit),
    "poisson": (sm.families.Poisson(), np.log),
}


def simulate_sample(family, rng=None):
    rng = rng or np.random.default_rng(0)
    x, effect = rng.normal(size=len(ROWS)), rng.normal(size=30)[X["g"]]
    if family == "binomial":
        return rng.binomial(1, expit(x + effect)) * 1.0, expit(1.5 * x.round(1))
    if family == "poisson":
        return rng.poisson(np.exp(x / 2)) * 1.0, np.exp(x)
    return 10 + x + effect + rng.normal(size=len(ROWS)), 10.5 + 1.5 * x


def make_held_out(predicted):
    return HeldOut(ROWS, ROWS % 5, predicted)


@pytest.mark.parametrize(
    ("family", "metric", "reference"),
    [
        ("gaussian", "mape", metrics.mean_absolute_percentage_error),
        ("binomial", "average_precision", metrics.average_precision_score),
        ("poisson", "bias", lambda y, p, sample_weight: np.average(p - y, weights=sample_weight)),
    ],
)
def test_weighted_scores_equal_the_reference(family, metric, reference):
    y, predicted = simulate_sample(family)
    score = Scorer(X, y, WEIGHTS, family).score(make_held_out(predicted), metric)
    assert score.estimate == pytest.approx(reference(y, predicted, sample_weight=WEIGHTS))
    assert score.low < score.estimate < score.high


@pytest.mark.parametrize("family", GLMS)
def test_calibration_slope_and_its_error_equal_statsmodels(family):
    (y, predicted), (distribution, link) = simulate_sample(family), GLMS[family]
    model = sm.GLM(y, sm.add_constant(link(predicted)), distribution, var_weights=WEIGHTS)
    fit = model.fit(cov_type="HC0", tol=1e-12)
    arguments = METRICS["calibration_slope"], get_family(family), y, WEIGHTS / WEIGHTS.sum()
    pooled = compute_pooled_metric(make_held_out(predicted), *arguments)
    assert pooled.value == pytest.approx(fit.params[1])
    assert np.linalg.norm(pooled.influence) == pytest.approx(fit.bse[1])


def test_calibration_slope_is_undefined_for_constant_or_separating_predictions():
    y = simulate_sample("binomial")[0]
    for predicted in (np.full(len(y), 0.4), 0.2 + 0.6 * y):
        score = Scorer(X, y, family="binomial").score(make_held_out(predicted), "calibration_slope")
        assert np.isnan(score.estimate) and "calibration slope" in score.note


def test_influence_of_average_precision_is_its_derivative_in_the_weights():
    y, predicted = simulate_sample("binomial")
    weights, step = WEIGHTS / WEIGHTS.sum(), 1e-6
    arguments = METRICS["average_precision"], get_family("binomial"), y, weights
    pooled = compute_pooled_metric(make_held_out(predicted), *arguments)
    for row in range(8):
        changed = weights * (1 + step * (row == ROWS))
        value = metrics.average_precision_score(y, predicted, sample_weight=changed)
        assert pooled.influence[row] == pytest.approx((value - pooled.value) / step, abs=1e-8)


def test_intervals_of_bias_and_of_its_gain_follow_the_groups():
    rng, covered = np.random.default_rng(0), []
    for _ in range(100):
        y, predicted = simulate_sample("gaussian", rng)
        scorer = Scorer(X, y, dependence=[GroupFolds("g")])
        high, low = make_held_out(predicted), make_held_out(predicted - 0.6)
        bias, gain = scorer.score(high, "bias"), scorer.gain(low, high, "bias")
        naive = Scorer(X, y).score(high, "bias")
        truths = (bias, 0.5), (gain, 0.5 - 0.1), (naive, 0.5)
        covered.append(
            [item.low <= truth + 1e-9 and truth - 1e-9 <= item.high for item, truth in truths]
        )
    by_group, gain_coverage, by_row = np.mean(covered, axis=0)
    assert min(by_group, gain_coverage) >= 0.9 > by_row


@pytest.mark.parametrize("metric", ["r2", "rmse", "mape", "bias", "calibration_slope"])
@pytest.mark.parametrize("sign", [-1, 1])
def test_gain_and_gap_are_positive_for_the_better_predictions(metric, sign):
    rng = np.random.default_rng(0)
    x = rng.normal(size=len(ROWS))
    scorer = Scorer(X, 10 + x + rng.normal(size=len(ROWS)) / 5)
    good, bad = make_held_out(10 + x), make_held_out(10 + sign + 2.0**sign * x)
    assert scorer.gain(good, bad, metric).low > 0 > scorer.gain(bad, good, metric).high
    assert scorer.gap(good, bad, metric).estimate == scorer.gain(good, bad, metric).estimate


def test_a_custom_loss_is_the_headline_and_may_be_negative():
    y, predicted = simulate_sample("gaussian")
    scorer = Scorer(X, y, WEIGHTS, metric=lambda o, p: np.maximum(0.9 * (o - p), 0.1 * (p - o)) - 5)
    score = scorer.score(make_held_out(predicted), scorer.metrics[0])
    expected = metrics.mean_pinball_loss(y, predicted, sample_weight=WEIGHTS, alpha=0.9) - 5
    assert score.low < score.estimate == pytest.approx(expected) and score.high > score.estimate


def test_a_loss_that_returns_its_mean_is_refused():
    y, predicted = simulate_sample("gaussian")
    with pytest.raises(InputError, match="one loss per row"):
        Scorer(X, y, metric=metrics.mean_absolute_error).score(make_held_out(predicted), "loss")


@pytest.mark.parametrize(
    ("family", "metric", "message"),
    [
        ("poisson", "mape", "which is 0 in .* Use one of: d2, rmse"),
        ("gaussian", "average_precision", "needs a binary outcome"),
        ("gaussian", "within_r2", "needs absorbed effects"),
        ("binomial", "rmse", "needs a numeric outcome"),
        ("binomial", "aucc", "auc"),
    ],
)
def test_a_metric_that_does_not_apply_is_refused(family, metric, message):
    with pytest.raises(InputError, match=message):
        Scorer(X, simulate_sample(family)[0], family=family, metric=metric)
