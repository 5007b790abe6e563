"""An error's remedies resolve it, and use the caller's argument names."""

import re
import shlex

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import workbench as wb
from cv_schemes import (
    CrossedFolds,
    DyadFolds,
    GroupFolds,
    InputError,
    NetworkFolds,
    RandomFolds,
    SpatialFolds,
    TimeFolds,
)
from cv_schemes.splitters import InfeasibleSplitError
from workbench.cli.commands import main

ROW_COUNT = 240
EDGES = nx.to_pandas_edgelist(nx.watts_strogatz_graph(ROW_COUNT, 6, 0.3, seed=0))
COORDS = ("east", "north")


@pytest.fixture(scope="module")
def table():
    index = np.arange(ROW_COUNT)
    values = np.random.default_rng(0).random((ROW_COUNT, 4))
    return pd.DataFrame(values, columns=["x", "y", *COORDS]).assign(
        node=index,
        g=index % 3,
        h=10 + index % 4,
        hub=-1,
        wave=index % 2,
        t=index // 4,
        date=pd.date_range("2020-01-01", periods=ROW_COUNT),
    )


@pytest.mark.parametrize(
    "splitter",
    [
        RandomFolds(n_splits=1000),
        GroupFolds("g"),
        TimeFolds("t", gap=100),
        TimeFolds("t", "blocked", gap=50),
        TimeFolds("wave"),
        TimeFolds("date", horizon="1Y"),
        TimeFolds("date", gap="400D", horizon="300D"),
        SpatialFolds(COORDS, buffer=5),
        SpatialFolds(COORDS, block_size=100),
        SpatialFolds(COORDS, block_size=100, buffer=100),
        SpatialFolds(COORDS, method="clusters", n_clusters=3),
        SpatialFolds(COORDS, buffer=5, n_splits="loo"),
        NetworkFolds("node", EDGES, hops=10),
        DyadFolds("hub", "node", "nodes"),
        CrossedFolds(GroupFolds("h"), GroupFolds("g")),
    ],
    ids=repr,
)
def test_every_remedy_gives_folds(splitter, table):
    with pytest.raises(InfeasibleSplitError) as raised:
        list(splitter.split(table))
    assert raised.value.remedies
    for remedy in raised.value.remedies:
        assert list(splitter.apply_remedy(remedy).split(table))


def test_study_remedies_use_study_keywords(table):
    with pytest.raises(InputError, match=r"has 3 groups\. Use folds=3\.$"):
        wb.Study(table, "y ~ x", [GroupFolds("g")])
    study = wb.Study(table, "y ~ x", [GroupFolds("t"), GroupFolds("g")])
    assert any(text.endswith("Use folds=3.") for text in study.warnings)
    with pytest.raises(InputError, match=r"Use n_splits=3\.$"):
        list(GroupFolds("g").split(table))


def test_study_omits_remedies_that_another_scheme_rejects(table):
    study = wb.Study(table, "y ~ x", [GroupFolds("t"), TimeFolds("wave")], family="gaussian")
    [warning] = study.warnings
    assert "not compared" in warning and "folds=" not in warning


@pytest.mark.parametrize(
    "flags",
    [
        "--group g",
        "--group h --group g --scheme crossed",
        "--time date --horizon 1Y",
        "--time t --gap 100",
        "--coords east,north --buffer 5",
        "--coords east,north --block-size 100",
        "--coords east,north --clusters 3",
        "--node node --edges edges.csv --hops 10",
        "--dyad hub,node --dyad-unit nodes",
    ],
)
def test_suggested_flags_resolve_the_error(flags, table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("workbench.results.base.Result.save", lambda *_: None)
    table.to_csv("data.csv", index=False)
    EDGES.to_csv("edges.csv", index=False)
    command = ["folds", "data.csv", "-f", "y ~ x", "--jobs", "1", *shlex.split(flags)]
    failure = CliRunner().invoke(main, command)
    assert failure.exit_code == 2
    for remedy in re.search(r"Use (--.*)\.$", failure.stderr)[1].split(", or "):
        result = CliRunner().invoke(main, [*command, *remedy.replace(" with ", " ").split()])
        assert result.exit_code == 0, result.output


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"repeats": 100_000}, "repeats is 100000.*from 1 to 1,000"),
        ({"repeats": 1000, "folds": 50}, "20,000 splits.*Use repeats=400"),
        ({"folds": 10**9}, "20,000 splits.*Use folds=5"),
    ],
)
def test_too_many_splits_raise(options, expected, table):
    with pytest.raises(InputError, match=expected):
        wb.Study(table, "y ~ x", [SpatialFolds(COORDS)], **options)


def test_other_counts_have_limits(table):
    with pytest.raises(InputError, match="from 0 to 100"):
        NetworkFolds("node", EDGES, hops=10**6)
    with pytest.raises(InputError, match="from 2 to 10,000"):
        SpatialFolds(COORDS, method="clusters", n_clusters=10**6)
    with pytest.raises(InputError, match="from 2 to 10,000"):
        study = wb.Study(table, "y ~ s(x)", [GroupFolds("t")], jobs=1)
        wb.covariance_optimism(study, draws=10**6)
