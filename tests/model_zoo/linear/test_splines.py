import numpy as np
import pandas as pd
import pytest

from cv_schemes import GroupFolds, RandomFolds
from cv_schemes.families import get_family
from cv_schemes.splitters import make_inner_splits
from model_zoo import Linear, Splines
from model_zoo.base import TrainingData


@pytest.mark.parametrize("basis", ["natural", "bspline", "polynomial", "step"])
def test_each_basis_recovers_a_curve(basis):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.uniform(0, 6, 1000), "flag": rng.integers(2, size=1000)})
    truth = np.sin(X["x"]) + X["flag"]
    model = Splines(basis=basis).fit(X, truth + rng.normal(0, 0.3, 1000))
    assert np.std(model.predict(X) - truth) < (0.12 if basis == "step" else 0.05)
    assert "flag" in model.design_.names


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
def test_the_tuning_loss_is_that_of_refitting_in_each_fold(r_reference, family):
    train, cv = r_reference[1], GroupFolds("a", n_splits=3)
    model = Splines("x", family=family, cv=cv, basis="polynomial").fit(train, train[family])

    expected = 0
    for train_rows, test_rows in cv.split(train):
        fitted = Linear(f"{family} ~ poly(x, 3)", family=family).fit(train.iloc[train_rows])
        held_out = train.iloc[test_rows]
        expected += get_family(family).deviance(held_out[family], fitted.predict(held_out)).sum()
    assert model.tuning_.set_index("size")["deviance"][3] == pytest.approx(expected)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
@pytest.mark.parametrize(("rows", "factor"), [(12_000, ""), (20_000, " + C(shop)")])
def test_one_newton_step_gives_nearly_the_gain_found_by_refitting(family, rows, factor):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.uniform(-2, 2, rows), "shop": rng.integers(210, size=rows)})
    mean = get_family(family).inverse_link(np.sin(2 * X["x"].to_numpy()))
    X["y"] = rng.poisson(mean) if family == "poisson" else rng.binomial(1, mean)
    model = Splines(f"y ~ x{factor}", family=family, cv=RandomFolds(), basis="polynomial").fit(X)
    expected = {1: 0, 3: 0}
    for size in expected:
        for train_rows, test_rows in make_inner_splits(RandomFolds(), X):
            fitted = Linear(f"y ~ poly(x, {size}){factor}", family=family).fit(X.iloc[train_rows])
            held_out = X.iloc[test_rows]
            expected[size] += (
                get_family(family).deviance(held_out["y"], fitted.predict(held_out)).sum()
            )
    # A large factor's levels are swept out of the test rows too, with a twentieth of the loss.
    actual = model.tuning_.set_index("size")["deviance"]
    assert actual[1] - actual[3] == pytest.approx(
        expected[1] - expected[3], rel=0.1 if factor else 0.01
    )


@pytest.mark.parametrize(("schools", "folds"), [(600, 1), (20, 5)])
def test_a_long_table_of_many_units_is_tuned_on_one_split(schools, folds):
    X = pd.DataFrame({"school": np.arange(160_000) % schools})
    ones = np.ones(len(X))
    splits = TrainingData(
        X, ones, ones, ones, None, get_family("gaussian"), GroupFolds("school")
    ).splits
    assert len(splits) == folds
    assert not set(X["school"][splits[0][0]]) & set(X["school"][splits[0][1]])


def test_group_folds_prevent_overfitting_to_groups():
    rng = np.random.default_rng(1)
    group = np.repeat(np.arange(25), 20)
    X = pd.DataFrame({"g": group, "x": rng.uniform(size=25)[group]})
    y = rng.normal(size=25)[group] + rng.normal(0, 0.1, 500)
    assert Splines("x", cv=GroupFolds("g")).fit(X, y).size_ <= 2
    # With some folds the search stops at the flat losses of the smallest sizes.
    sizes = [Splines("x", cv=RandomFolds(random_state=seed)).fit(X, y).size_ for seed in range(5)]
    assert np.median(sizes) >= 10


def test_only_splines_without_a_size_are_tuned(r_reference):
    model = Splines("gaussian ~ ns(x) + cr(z, 2) + log(v)").fit(r_reference[1])
    assert model.design_.formula.rhs == f"ns(x, df={model.size_}) + cr(z, 2) + log(v)"


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("bs(x)", "bs(x, df=3)"),
        ("bs(x, degree=2)", "bs(x, degree=2, df=2)"),
        ("cr(log(`income (net)`))", "cr(log(`income (net)`), df=2)"),
    ],
)
def test_adding_df_preserves_the_arguments_and_options_of_a_spline(term, expected):
    x = np.linspace(1, 2, 50)
    model = Splines(term, size=2).fit(pd.DataFrame({"x": x, "income (net)": x}), x**2)
    assert model.design_.formula.rhs == expected


def test_one_group_gives_the_untuned_size_and_a_diagnostic(r_reference):
    model = Splines("gaussian ~ x", cv=GroupFolds("g")).fit(r_reference[1].assign(g=1))
    assert model.size_ == 3
    assert "not tuned" in model.notes_[0]


def test_a_long_table_is_tuned_on_a_sample_and_fitted_to_all_rows(monkeypatch):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.uniform(-2, 2, 4000)})
    y = X["x"] ** 3 + rng.normal(size=4000)
    expected = Splines("x", basis="polynomial").fit(X, y)
    monkeypatch.setattr("model_zoo.linear.splines.MAX_TUNING_ROWS", 1000)
    model = Splines("x", basis="polynomial").fit(X, y)
    assert model.tuning_["deviance"].min() < 0.3 * expected.tuning_["deviance"].min()
    assert model.predict(X) == pytest.approx(expected.predict(X))
