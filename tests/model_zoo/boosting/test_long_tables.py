"""On a long table, the fit to all rows continues from the trees of early stopping."""

import numpy as np
import pandas as pd
import pytest

from cv_schemes import GroupFolds, SpatialFolds, TimeFolds
from cv_schemes.families import Gaussian, get_family
from model_zoo import Boosted, cross_validation
from model_zoo.boosting import early_stopping, estimator
from model_zoo.boosting.classes import ClassBoostingData
from model_zoo.boosting.early_stopping import BoostingData
from model_zoo.cross_validation import predict_mean


@pytest.fixture(autouse=True)
def short_threshold(monkeypatch):
    for module in (cross_validation, estimator):
        monkeypatch.setattr(module, "SINGLE_SPLIT_MIN_ROWS", 10)


def simulate_table(rng, row_count):
    X = pd.DataFrame(rng.uniform(-2, 2, (row_count, 2)), columns=["a", "b"])
    X = X.assign(g=rng.integers(20, size=row_count), exposure=rng.uniform(1, 3, row_count))
    return X, np.sin(3 * X["a"] * X["b"]).to_numpy() + X["g"].to_numpy() / 20


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("a + b", "gaussian"),
        ("a + b | g", "gaussian"),
        ("a + b", "binomial"),
        ("a + b + offset(log(exposure))", "poisson"),
        ("a + b", "ordinal"),
        ("a + b", "multinomial"),
    ],
)
def test_continued_trees_predict_like_new_ones(formula, family, monkeypatch):
    rng = np.random.default_rng(0)
    X, signal = simulate_table(rng, 6000)
    latent = signal + rng.normal(0, 0.4, len(X))
    y = {
        "gaussian": latent,
        "binomial": 1 * (latent > 0.5),
        "poisson": rng.poisson(X["exposure"] * np.exp(signal)),
    }.get(family, np.digitize(latent, [0, 1]))
    losses, trees = [], []
    for rate_sum in (5, 10_000):
        monkeypatch.setattr(early_stopping, "REGROWN_RATE_SUM", rate_sum)
        model = Boosted(formula, family=family, max_rounds=100).fit(X[:3000], y[:3000])
        assert model.booster_.num_boosted_rounds() == model.n_rounds_ > 50
        losses.append(get_family(family).deviance(y[3000:], predict_mean(model, X[3000:])).mean())
        trees.append(model.booster_.get_dump()[0])
    assert trees[0] != trees[1]
    assert losses[0] == pytest.approx(losses[1], rel=0.06)


@pytest.mark.parametrize(
    ("cv", "formula", "is_continued"),
    [
        (GroupFolds("pair"), "a + b + C(g)", True),
        (GroupFolds("pair"), "a + b + C(pair)", False),
        (GroupFolds("g"), "a + b", False),
        (TimeFolds("pair"), "a + b", False),
        (SpatialFolds(("a", "pair")), "a + b", False),
    ],
)
def test_trees_are_kept_only_if_the_held_out_rows_are_like_the_others(
    cv, formula, is_continued, monkeypatch
):
    X, signal = simulate_table(np.random.default_rng(1), 1500)
    X["pair"] = np.arange(1500) // 2
    first_trees = []

    def record_first_trees(*arguments):
        first_trees.append(arguments[-1])
        return None, []

    monkeypatch.setattr(estimator, "train_booster", record_first_trees)
    model = Boosted(formula, cv=cv, learning_rate=0.5, max_rounds=20).fit(X, signal)
    assert model.n_rounds_ > 10
    assert (first_trees[0] is not None) == is_continued


def test_trees_are_not_kept_if_their_rows_lack_a_class():
    rows = np.array([0.0, 1, 2, 1]), np.ones(4), np.zeros(4), get_family("multinomial")
    data = ClassBoostingData(np.ones((4, 1)), ["q"], *rows, class_count=3).share_bins(128)
    assert data.can_continue_from(np.arange(3))
    assert not data.can_continue_from(np.array([0, 1, 3]))


def test_shared_bins_keep_rare_values_and_all_levels():
    count = 20_000
    rare = np.where(np.arange(count) == 7, 1, 2 * (np.arange(count) % 2))
    columns = [rare, np.arange(count) % 3000, np.arange(count), np.full(count, np.nan)]
    rows = np.zeros(count), np.ones(count), np.zeros(count), Gaussian()
    data = BoostingData(np.column_stack(columns), ["q", "c", "q", "q"], *rows).share_bins(128)
    values = pd.DataFrame(data.binning_matrix)
    assert values.nunique().tolist() == [3, 3000, 128 * early_stopping.QUANTILES_PER_BIN, 0]
    assert values[2].quantile([0, 0.5, 1]).tolist() == pytest.approx([0, 9999, 19_999], abs=1)


@pytest.mark.parametrize(
    ("max_short_rows", "options", "expected"),
    [
        (200, {}, (0.1, 0.8)),
        (199, {}, (0.2, 1)),
        (199, {"n_rounds": 3}, (0.1, 0.8)),
        (199, {"learning_rate": 0.05, "subsample": 0.5}, (0.05, 0.5)),
    ],
)
def test_default_rate_and_row_sampling_follow_the_row_count(
    max_short_rows, options, expected, monkeypatch
):
    monkeypatch.setattr(estimator, "LONG_TABLE_ROWS", max_short_rows)
    X, signal = simulate_table(np.random.default_rng(2), 200)
    explicit = dict(zip(("learning_rate", "subsample"), expected, strict=True))
    first, second = (
        Boosted("a + b", max_rounds=5, **arguments).fit(X, signal).predict(X)
        for arguments in (options, options | explicit)
    )
    np.testing.assert_array_equal(first, second)
