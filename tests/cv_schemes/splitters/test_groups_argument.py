"""Splitters take arrays and `groups=`, as scikit-learn's do."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn import config_context
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, cross_val_score

from cv_schemes import CrossedFolds, DyadFolds, GroupFolds, SpatialFolds, TimeFolds
from cv_schemes.errors import InputError

ROW_COUNT = 120
rng = np.random.default_rng(0)
X, y = rng.normal(size=(ROW_COUNT, 3)), rng.normal(size=ROW_COUNT)
TABLE = pd.DataFrame(
    {
        "school": rng.choice(list("abcdefgh"), ROW_COUNT),
        "day": pd.Timestamp("2020") + pd.to_timedelta(rng.integers(40, size=ROW_COUNT), "D"),
        "east": rng.uniform(size=ROW_COUNT),
        "north": rng.uniform(size=ROW_COUNT),
        "sender": rng.integers(10, size=ROW_COUNT),
        "receiver": rng.integers(10, 20, size=ROW_COUNT),
    }
)
CASES = [
    (GroupFolds(), GroupFolds("school")),
    (GroupFolds(n_splits="loo"), GroupFolds("school", n_splits="loo")),
    (TimeFolds(gap="2D"), TimeFolds("day", gap="2D")),
    (SpatialFolds(buffer=0.05), SpatialFolds(("east", "north"), buffer=0.05)),
    (DyadFolds(), DyadFolds("sender", "receiver")),
    (
        CrossedFolds(GroupFolds(n_splits=2), TimeFolds(n_splits=2)),
        CrossedFolds(GroupFolds("school", n_splits=2), TimeFolds("day", n_splits=2)),
    ),
]


def list_splits(splits):
    return [(train.tolist(), test.tolist()) for train, test in splits]


@pytest.mark.parametrize("is_routed", [False, True])
@pytest.mark.parametrize(("unnamed", "named"), CASES, ids=repr)
def test_groups_give_the_folds_of_the_named_columns(unnamed, named, is_routed):
    groups = TABLE[named.columns].squeeze().to_numpy()
    expected = cross_val_score(Ridge(), X, y, cv=list(named.split(TABLE)))
    with config_context(enable_metadata_routing=is_routed):
        arguments = {"params": {"groups": groups}} if is_routed else {"groups": groups}
        for cv in (unnamed, named):
            assert np.array_equal(
                cross_val_score(Ridge(), X, y, cv=cv, **arguments), expected, True
            )
        search = GridSearchCV(Ridge(), {"alpha": [1]}, cv=unnamed).fit(X, y, groups=groups)
    assert search.n_splits_ == len(expected)


@pytest.mark.parametrize(
    "features",
    [
        sparse.csr_array(X),
        X.tolist(),
        X.reshape(-1, 3, 1),
        pd.DataFrame(X, index=np.arange(ROW_COUNT)[::-1]),
        pl.DataFrame(X),
    ],
    ids=lambda features: type(features).__module__,
)
@pytest.mark.parametrize("convert", [list, pd.Series, pl.Series])
def test_any_container_gives_the_same_folds(features, convert):
    splits = GroupFolds().split(features, groups=convert(TABLE["school"].tolist()))
    assert list_splits(splits) == list_splits(GroupFolds("school").split(TABLE))


def test_a_column_of_the_table_takes_precedence_over_groups():
    cv = GroupFolds("school")
    assert list_splits(cv.split(TABLE, groups=TABLE["sender"])) == list_splits(cv.split(TABLE))


def test_missing_or_misshapen_groups_are_refused():
    for features in (X, TABLE):
        with pytest.raises(InputError, match=r"GroupFolds\(\) names no column.*groups="):
            next(GroupFolds().split(features))
    with pytest.raises(InputError, match=r"shape \(119, 1\).*needs \(120, 1\)"):
        next(GroupFolds().split(X, groups=np.arange(119)))
    with pytest.raises(InputError, match=r"needs \(120, 2\)"):
        next(SpatialFolds().split(X, groups=y))
