import numpy as np
import pandas as pd
import pytest

import workbench as wb
from cv_schemes.families import FAMILIES, Family
from cv_schemes.links import LogLink
from workbench.prediction.intervals import HeldOutErrors

SAMPLERS = {
    "gaussian": lambda rng, mean: rng.normal(mean, mean / 4),
    "poisson": lambda rng, mean: rng.poisson(mean * rng.gamma(4, 1 / 4, len(mean))),
}


@pytest.mark.parametrize("family", SAMPLERS)
def test_intervals_cover_small_and_large_predictions_when_the_variance_grows(family):
    rng = np.random.default_rng(0)
    mean, new_mean = rng.uniform(2, 60, (2, 8000))
    errors = HeldOutErrors.fit(family, SAMPLERS[family](rng, mean), mean, np.ones(8000))
    low, high = errors.compute_interval(new_mean, 0.9)
    y = SAMPLERS[family](rng, new_mean)
    is_covered = (low <= y) & (y <= high)
    assert 0.87 < is_covered[new_mean < 30].mean() < 0.95
    assert 0.87 < is_covered[new_mean >= 30].mean() < 0.93


def test_a_binary_interval_holds_the_classes_that_are_not_excluded():
    rng = np.random.default_rng(0)
    probability = rng.uniform(size=5000)
    errors = HeldOutErrors.fit("binomial", rng.binomial(1, probability), probability, np.ones(5000))
    low, high = errors.compute_interval(np.array([0.02, 0.5, 0.98]), 0.95)
    assert (low.tolist(), high.tolist()) == ([0, 0, 1], [0, 1, 1])


class Gamma(Family):
    name, link_function, mean_bounds = "gamma", LogLink(), (0.0, np.inf)

    def variance(self, mean):
        return mean**2

    def deviance(self, y, mean):
        return 2 * (y / mean - 1 - np.log(y / mean))


def test_intervals_scale_with_the_variance_function_of_a_new_family(monkeypatch):
    monkeypatch.setitem(FAMILIES, "gamma", Gamma())
    rng = np.random.default_rng(0)
    mean = rng.uniform(2, 60, 700)
    errors = HeldOutErrors.fit("gamma", rng.gamma(4, mean / 4), mean, np.ones(700))
    low, high = errors.compute_interval(np.array([100.0, 100_000.0]), 0.9)
    assert low[1] / low[0] == pytest.approx(1000)
    assert high[1] / high[0] == pytest.approx(1000)


def find_limits(y, predicted, split=None):
    split = np.arange(len(y)) % 5 if split is None else split
    errors = HeldOutErrors.fit("gaussian", y, predicted, np.ones(len(y)))
    return errors.find_limits(y, split, predicted)


@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        (lambda z: z, (-np.inf, np.inf)),
        (lambda z: np.round(z), (-np.inf, np.inf)),
        (lambda z: 500 + 10 * z, (-np.inf, np.inf)),
        (lambda z: np.minimum(z, 1.5), (-np.inf, 1.5)),
        (lambda z: np.clip(np.round(z + 3), 1, 5), (1, 5)),
        (lambda z: np.exp(z), (0, np.inf)),
        (lambda z: 100 / (1 + np.exp(-2 * z)), (0, 100)),
    ],
)
def test_only_limits_that_the_outcomes_establish_are_found(transform, expected):
    x, noise = np.random.default_rng(0).normal(size=(2, 600))
    y = transform(x + noise)
    assert find_limits(y, np.polyval(np.polyfit(x, y, 1), x)) == expected


def test_the_repeated_outcome_of_one_group_is_no_limit():
    group = np.repeat(np.arange(20), 30)
    y = np.random.default_rng(0).normal(size=20)[group]
    assert find_limits(y, y / 2, group % 5) == (-np.inf, np.inf)


def test_intervals_within_limits_cover_also_beyond_the_limit():
    rng = np.random.default_rng(0)
    mean = rng.uniform(60, 120, 8000)
    y, new_y = np.minimum(rng.normal(mean, 10, (2, 8000)), 100)
    errors = HeldOutErrors.fit("gaussian", y, mean, np.ones(8000), (-np.inf, 100))
    low, high = errors.compute_interval(mean, 0.9)
    assert high.max() == 100
    for rows in (mean < 75, mean > 100):
        assert ((low <= new_y) & (new_y <= high))[rows].mean() > 0.88


def test_a_small_study_of_skewed_amounts_covers_its_large_predictions():
    rng = np.random.default_rng(0)
    mean, new_mean = np.exp(rng.normal(size=600) / 2), np.exp(rng.normal(size=20_000) / 2)
    errors = HeldOutErrors.fit("gaussian", rng.gamma(3, mean / 3), mean, np.ones(600), (0, np.inf))
    low, high = errors.compute_interval(new_mean, 0.95)
    y = rng.gamma(3, new_mean / 3)
    assert low.min() >= 0
    for rows in (new_mean < 0.6, new_mean > 1.8):
        assert ((low <= y) & (y <= high))[rows].mean() > 0.9


def test_a_rate_in_percent_stays_below_100_under_the_default_family(data_directory, tmp_path):
    table = pd.read_csv(data_directory / "k401k.csv")
    study = wb.Study(table[::2], "prate ~ mrate + age + sole", jobs=1, max_terms=0)
    new = wb.predict(wb.compare_models(study, ["refit"]).save(tmp_path), table[1::2])
    assert new["high"].max() == 100
    observed = table["prate"].to_numpy()[1::2]
    assert ((new["low"] <= observed) & (observed <= new["high"])).mean() > 0.93


def test_no_interval_stops_just_short_of_a_limit_where_outcomes_pile_up():
    rng = np.random.default_rng(0)
    mean = rng.uniform(85, 100, 1500)
    y = np.minimum(rng.normal(mean, 15), 100)
    errors = HeldOutErrors.fit("gaussian", y, mean, np.ones(1500), (-np.inf, 100))
    # At least 16% of the outcomes are 100 at every prediction.
    assert (errors.compute_interval(np.linspace(86, 100, 50), 0.9)[1] == 100).all()
