import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from cv_schemes import GroupFolds, InputError, TimeFolds
from cv_schemes.scoring import HeldOut, Scorer

ROW_COUNT = 200


def make_held_out(predicted, folds=1):
    rows = np.arange(len(predicted))
    return HeldOut(rows, rows % folds, np.asarray(predicted, dtype=float))


def make_scorer(y, weights=None, family="gaussian", groups=None):
    X = pd.DataFrame({"g": range(len(y)) if groups is None else groups})
    return Scorer(X, y, weights, family, [] if groups is None else [GroupFolds("g")])


def simulate_outcome(family, rng):
    mean = rng.uniform(0.1, 0.9, ROW_COUNT)
    draws = {"gaussian": rng.normal(mean), "binomial": rng.binomial(1, mean)}
    return draws.get(family, rng.poisson(mean)), mean.round(1)


REFERENCE = {
    ("gaussian", "r2"): metrics.r2_score,
    ("gaussian", "rmse"): metrics.root_mean_squared_error,
    ("gaussian", "mae"): metrics.mean_absolute_error,
    ("binomial", "d2"): metrics.d2_log_loss_score,
    ("binomial", "log_loss"): metrics.log_loss,
    ("binomial", "brier"): metrics.brier_score_loss,
    ("binomial", "auc"): metrics.roc_auc_score,
    ("poisson", "d2"): lambda *args, **kwargs: metrics.d2_tweedie_score(*args, power=1, **kwargs),
    ("poisson", "deviance"): metrics.mean_poisson_deviance,
}


@pytest.mark.parametrize(("family", "metric"), REFERENCE)
def test_weighted_scores_equal_scikit_learns_at_any_scale_of_weights(family, metric):
    rng = np.random.default_rng(0)
    (y, predicted), weights = simulate_outcome(family, rng), rng.lognormal(size=ROW_COUNT)
    score = make_scorer(y, weights, family).score(make_held_out(predicted), metric)
    scaled = make_scorer(y, 1000 * weights, family).score(make_held_out(predicted), metric)
    expected = REFERENCE[family, metric](y, predicted, sample_weight=weights)
    assert score.estimate == pytest.approx(expected)
    assert score.low < score.estimate < score.high
    assert (scaled.low, scaled.high) == pytest.approx((score.low, score.high))


def test_a_row_tested_twice_averages_its_losses_and_an_untested_row_is_ignored():
    held = HeldOut(np.array([0, 0, 1]), np.array([0, 1, 1]), np.array([1.0, -1, 4]))
    scores = make_scorer(np.array([0.0, 4, 1000]))
    assert scores.score(held, "rmse").estimate == pytest.approx(0.5**0.5)
    assert scores.score(held, "r2").estimate == pytest.approx(1 - 0.5 / 4)


def test_auc_compares_pairs_within_folds():
    y = np.random.default_rng(0).binomial(1, 0.1, ROW_COUNT)
    fold = np.arange(ROW_COUNT) % 5
    training_means = [y[fold != k].mean() for k in fold]
    assert metrics.roc_auc_score(y, training_means) < 0.47
    auc = make_scorer(y, family="binomial").score(make_held_out(training_means, folds=5), "auc")
    assert auc.estimate == pytest.approx(0.5)


def test_auc_has_delongs_standard_error():
    y, predicted = simulate_outcome("binomial", np.random.default_rng(1))
    wins = (np.sign(predicted[y == 1][:, None] - predicted[y == 0]) + 1) / 2
    variance = sum(wins.mean(axis=k).var(ddof=1) / wins.shape[1 - k] for k in (0, 1))
    auc = make_scorer(y, family="binomial").score(make_held_out(predicted), "auc")
    # The logit scale and the allowance for fitted noise move the ends a little.
    assert auc.high - auc.low == pytest.approx(2 * 1.96 * variance**0.5, rel=0.05)


def test_undefined_scores_say_why():
    single_class = make_scorer(np.array([0, 1, 0, 1]), family="binomial").score(
        make_held_out([0.5] * 4, 4), "auc"
    )
    constant = make_scorer(np.ones(9)).score(make_held_out(np.arange(9)), "r2")
    assert np.isnan(single_class.estimate) and "both outcomes" in single_class.note
    assert np.isnan(constant.estimate) and "does not vary" in constant.note
    with pytest.raises(InputError, match="no gaussian metric 'auc'"):
        make_scorer(np.ones(9)).score(make_held_out(np.arange(9)), "auc")


def test_differences_are_paired_on_shared_rows_and_antisymmetric():
    y, predicted = simulate_outcome("gaussian", np.random.default_rng(2))
    scores, half = make_scorer(y), np.arange(ROW_COUNT // 2)
    whole, part = make_held_out(predicted), HeldOut(half, half * 0, predicted[half] + 0.01)
    forward, backward = scores.difference(whole, part, "r2"), scores.difference(part, whole, "r2")
    single = scores.score(whole, "r2", rows=half)
    assert forward.estimate == pytest.approx(single.estimate - scores.score(part, "r2").estimate)
    assert forward.high - forward.low < (single.high - single.low) / 5
    assert (forward.low, forward.high) == pytest.approx((-backward.high, -backward.low))
    assert scores.difference(whole, whole, "r2").high == 0


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        (np.arange(ROW_COUNT) % 4, "hold 4 groups of 'g'"),
        (np.minimum(np.arange(ROW_COUNT), 20), "worth 1.2 equal"),
    ],
)
def test_too_few_units_give_no_interval(groups, message):
    y, predicted = simulate_outcome("gaussian", np.random.default_rng(3))
    score = make_scorer(y, groups=groups).score(make_held_out(predicted), "r2")
    assert np.isfinite(score.estimate) and np.isnan(score.low) and np.isnan(score.high)
    assert message in score.note


def test_intervals_cover_on_grouped_data_where_row_wise_ones_do_not():
    rng, groups = np.random.default_rng(4), np.repeat(np.arange(100), 10)
    covered = []
    for _ in range(200):
        x = rng.standard_normal(1000)
        y = x + rng.standard_normal(100)[groups] + 0.5 * rng.standard_normal(1000)
        both = [make_scorer(y, groups=g).score(make_held_out(x), "rmse") for g in (groups, None)]
        covered.append([score.low < 1.25**0.5 < score.high for score in both])
    by_group, by_row = np.mean(covered, axis=0)
    assert 0.9 <= by_group < 0.99 and by_row < 0.7


def test_intervals_cover_the_cost_of_carrying_a_level_forward():
    rng, X = np.random.default_rng(5), pd.DataFrame({"t": range(600)})
    splits, covered = list(TimeFolds("t").split(X)), []
    for _ in range(200):
        y = rng.standard_normal(600)
        last = [np.full(len(test), y[train[-5:]].mean()) for train, test in splits]
        carried, zero = (HeldOut.gather(splits, [k * p for p in last]) for k in (1, 0))
        scores = Scorer(X, y, dependence=[TimeFolds("t")])
        forward, backward = (
            scores.difference(*p, "r2") for p in [(carried, zero), (zero, carried)]
        )
        assert (forward.low, forward.high) == pytest.approx((-backward.high, -backward.low))
        # The mean of five rows adds a fifth of their variance to the error.
        covered.append(forward.low < -0.2 < forward.high)
    assert np.mean(covered) >= 0.9


def test_intervals_cover_the_gap_of_a_stable_model():
    rng, rows = np.random.default_rng(6), np.arange(500)
    groups, gaps = rows // 10, []
    for _ in range(200):
        y = rng.standard_normal(50)[groups]
        shuffled, held = (
            HeldOut(rows, fold, (y.sum() - np.bincount(fold, y)[fold]) / 400)
            for fold in (rng.permutation(rows) % 5, groups % 5)
        )
        gaps.append(make_scorer(y, groups=groups).gap(shuffled, held, "r2"))
    mean = np.mean([gap.estimate for gap in gaps])
    assert mean > 0 and np.mean([gap.low < mean < gap.high for gap in gaps]) >= 0.9
