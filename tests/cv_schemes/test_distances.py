import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import haversine_distances

from cv_schemes import DyadFolds, GroupFolds, MatchedFolds, NetworkFolds, SpatialFolds, TimeFolds
from cv_schemes.dependence.distances import MAX_BIN_COUNT, NumericScale
from cv_schemes.dependence.registry import build_dependences

ROW_COUNT = 120
KILOMETRES = NumericScale("Distance", "km", "km", "at a known location")
HOPS = NumericScale("Hops", "hop", "hops", "at a known node", is_count=True)


def build_dependence(splitter, table):
    return build_dependences([splitter], table)[0]


def make_split(train_count=40):
    """Return a random split that leaves some rows in neither set."""
    order = np.random.default_rng(0).permutation(ROW_COUNT)
    return np.sort(order[:train_count]), np.sort(order[60:])


def make_locations():
    """Return locations on both sides of the date line, with repeats."""
    rng = np.random.default_rng(1)
    sites = np.column_stack(
        [(rng.uniform(170, 190, 80) + 180) % 360 - 180, rng.uniform(50, 70, 80)]
    )
    return pd.DataFrame(sites[rng.integers(80, size=ROW_COUNT)], columns=["lon", "lat"])


def compute_kilometres(first, second):
    radians = (np.radians(table[["lat", "lon"]]) for table in (first, second))
    return 6371.0088 * haversine_distances(*radians)


@pytest.mark.parametrize("geographic", [True, False])
def test_spatial_distances_match_all_pairs(geographic):
    table, (train, test) = make_locations(), make_split()
    dependence = build_dependence(SpatialFolds(("lon", "lat"), geographic), table)
    pairs = compute_kilometres(table, table) if geographic else cdist(table, table)
    expected = pairs[np.ix_(test, train)].min(axis=1)
    assert 0 < (expected == 0).sum() < len(test)
    np.testing.assert_allclose(dependence.measure_distances(train, test), expected, atol=1e-6)


def test_target_distances_match_all_pairs():
    table, targets = make_locations(), pd.DataFrame({"lon": [160.0, -175], "lat": [40.0, 60]})
    dependence = build_dependence(MatchedFolds(("lon", "lat"), targets), table)
    expected = compute_kilometres(targets, table).min(axis=1)
    np.testing.assert_allclose(dependence.measure_target_distances(), expected)


def test_hops_match_networkx_with_isolates_and_unobserved_nodes():
    graph, (train, test) = nx.gnm_random_graph(200, 220, seed=0), make_split()
    nodes = np.random.default_rng(2).integers(210, size=ROW_COUNT)
    dependence = build_dependence(NetworkFolds("node", graph), pd.DataFrame({"node": nodes}))
    graph = graph.copy()
    graph.add_nodes_from(range(210))
    lengths = nx.multi_source_dijkstra_path_length(graph, set(nodes[train]))
    expected = [lengths.get(node, np.inf) for node in nodes[test]]
    assert {0, 1, 2, 3, np.inf} <= set(expected)
    np.testing.assert_array_equal(dependence.measure_distances(train, test), expected)


@pytest.mark.parametrize("mode", ["forward", "blocked"])
@pytest.mark.parametrize(
    ("frequency", "unit"),
    [("h", "hour"), ("D", "day"), ("W", "week"), ("MS", "month"), ("YS", "year"), (None, "period")],
)
def test_periods_match_all_pairs_and_count_absent_periods(frequency, unit, mode):
    steps = np.random.default_rng(3).choice(np.r_[0:40, 55:70], ROW_COUNT)
    times = pd.date_range("1950", periods=70, freq=frequency)[steps] if frequency else 5 * steps
    dependence = build_dependence(TimeFolds("t", mode), pd.DataFrame({"t": times}))
    train, test = make_split()
    train = train[(steps[train] > 5) & (steps[train] < 38)]
    differences = steps[test, None] - steps[train]
    expected = np.abs(differences) if mode == "blocked" else np.maximum(differences, 0)
    np.testing.assert_array_equal(dependence.measure_distances(train, test), expected.min(axis=1))
    assert dependence.distance_scale.singular.startswith(unit)


def test_groups_are_known_or_new():
    groups, (train, test) = np.random.default_rng(4).integers(50, size=ROW_COUNT), make_split()
    dependence = build_dependence(GroupFolds("school"), pd.DataFrame({"school": groups}))
    expected = ~np.isin(groups[test], groups[train])
    np.testing.assert_array_equal(dependence.measure_distances(train, test), expected)


def test_dyads_count_new_nodes_and_match_reversed_pairs():
    table = pd.DataFrame({"a": list("acbaae"), "b": list("bdacef")})
    dependence = build_dependence(DyadFolds("a", "b"), table)
    assert dependence.measure_distances(np.arange(2), np.arange(2, 6)).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("splitter", "buffer"),
    [
        (SpatialFolds(("lon", "lat")), 300),
        (TimeFolds("day"), 12),
        (TimeFolds("day", "rolling"), 12),
        (TimeFolds("index", "blocked"), 12),
        (NetworkFolds("index", nx.path_graph(ROW_COUNT)), 4),
    ],
)
def test_buffered_splits_exceed_the_buffer(splitter, buffer):
    days = pd.date_range("2020", periods=ROW_COUNT)
    table = make_locations().assign(index=range(ROW_COUNT), day=days)
    dependence = build_dependence(splitter, table)
    splits = dependence.make_buffered_splits(buffer)
    nearest = min(dependence.measure_distances(*split).min() for split in splits)
    assert buffer < nearest < 1.3 * buffer


@pytest.mark.parametrize("row_count", [100, 100_000])
def test_continuous_bins_are_few_and_large(row_count):
    distances = np.random.default_rng(5).lognormal(0, 2, 2 * row_count)
    bins = KILOMETRES.make_bins(distances, row_count)
    sizes = np.bincount(bins.encode(distances))
    assert 4 <= len(sizes) == len(set(bins.labels)) <= MAX_BIN_COUNT
    assert sizes.min() >= row_count / 20
    assert bins.encode(np.array([distances.max() + 1])) == len(sizes)


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ([200, 3, 0, 0], ["at a known node", "1 hop"]),
        ([0, 90, 90, 5], ["1 hop", "2 or more hops"]),
        ([5, 90, 0, 90], ["0 to 1 hops", "not connected"]),
        ([200, 0, 0, 0], ["at a known node"]),
    ],
)
def test_count_labels_give_the_observed_range(counts, expected):
    assert HOPS.make_bins(np.repeat([0, 1, 2, np.inf], counts), 200).labels == expected
