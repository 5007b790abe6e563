"""Coverage of the intervals of the score by distance, and false reports of a loss with distance.

Each design fixes its locations, times or graph, and so its folds and bins. Outcomes are redrawn.
The truth uses none of the workbench's scoring: distances come from all pairs, and the error is the
mean over further draws of the squared errors of all predictions that lie within a bin's limits.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass

import networkx as nx
import numpy as np
import pandas as pd
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from sklearn.tree import DecisionTreeRegressor

import workbench as wb
from cv_schemes import MatchedFolds, NetworkFolds, SpatialFolds, TimeFolds
from cv_schemes.optimism.empirical import needs_control
from cv_schemes.scoring import HeldOut
from cv_schemes.splitters import make_size_matched_splits
from workbench.steps.schemes.distance_design import list_distance_designs
from workbench.steps.schemes.distance_scores import compute_distance_curve

FEATURES = ["x", "u", "v"]
LEARNERS = ("line", "neighbours", "tree")
NOISE_DEVIATION = 0.5


def predict(learner, train, y, test):
    """A line in x, plus nothing, 5 neighbours' mean residual, or a tree of residuals in (u, v)."""
    x = train[:, 0] - train[:, 0].mean()
    slope = x @ y / (x @ x)
    residuals = y - y.mean() - slope * x
    line = y.mean() + slope * (test[:, 0] - train[:, 0].mean())
    if learner == "neighbours":
        return line + residuals[KDTree(train[:, 1:]).query(test[:, 1:], k=5)[1]].mean(axis=1)
    if learner == "tree":
        tree = DecisionTreeRegressor(min_samples_leaf=8, random_state=0)
        known, new = (np.float32(values[:, 1:]) for values in (train, test))
        return line + tree.fit(known, residuals, check_input=False).predict(new, check_input=False)
    return line


def predict_held_out(values, y, splits):
    return {
        name: HeldOut.gather(splits, [predict(name, values[a], y[a], values[b]) for a, b in splits])
        for name in LEARNERS
    }


@dataclass
class Design:
    """Rows, their errors' covariance, and a function from (train, test) to distances."""

    table: pd.DataFrame
    covariance: np.ndarray
    splitters: list
    measure: Callable


def make_spatial_design(points, covariance, *splitters):
    pairs, table = cdist(points, points), pd.DataFrame(points, columns=["u", "v"])

    def measure(train, test):
        return pairs[np.ix_(test, train)].min(axis=1)

    return Design(table, covariance(pairs), list(splitters), measure)


def make_serial_design(times, phi, splitter):
    table = pd.DataFrame({"t": times, "u": times / times.max(), "v": 0.0})

    def measure(train, test):
        if splitter.mode == "blocked":
            return np.abs(times[test, None] - times[train]).min(axis=1)
        return np.maximum(times[test] - times[train].max(), 0)

    return Design(table, phi ** np.abs(times[:, None] - times), [splitter], measure)


def make_network_design(graph, positions, rho, hops):
    """Simultaneous autoregression. Nodes with close `positions` tend to be linked."""
    adjacency = nx.to_numpy_array(graph)
    spread = np.linalg.inv(np.eye(len(graph)) - rho * adjacency / adjacency.sum(1, keepdims=True))
    covariance, pairs = spread @ spread.T, nx.floyd_warshall_numpy(graph)
    table = pd.DataFrame(positions, columns=["u", "v"]).assign(node=list(graph))

    def measure(train, test):
        return pairs[np.ix_(test, train)].min(axis=1)

    scheme = NetworkFolds("node", graph, hops)
    return Design(table, covariance / covariance.diagonal().mean(), [scheme], measure)


def make_uniform_map(rng):
    scheme = SpatialFolds(("u", "v"), block_size=20)
    return make_spatial_design(100 * rng.random((600, 2)), lambda d: np.exp(-d / 6), scheme)


def make_clustered_map(rng):
    """Forty clusters of locations, a smoother field, and targets that need wider buffers."""
    points = 100 * rng.random((40, 2))[np.arange(800) % 40] + 2 * rng.normal(size=(800, 2))
    scheme = MatchedFolds(("u", "v"), rng.random((500, 2)) * [150, 100])
    return make_spatial_design(points, lambda d: (1 + d / 3) * np.exp(-d / 3), scheme)


def make_series(rng):
    return make_serial_design(np.arange(600), 0.85, TimeFolds("t"))


def make_yearly_panel(rng):
    """Twelve rows in each of 60 periods, which share the period's error."""
    return make_serial_design(np.arange(720) // 12, 0.5, TimeFolds("t", n_splits=8))


def make_blocked_series(rng):
    return make_serial_design(np.arange(1000), 0.95, TimeFolds("t", "blocked", n_splits=10))


def make_geometric_network(rng):
    points = rng.random((600, 2))
    nearest = KDTree(points).query(points, k=5)[1]
    graph = nx.empty_graph(600)
    graph.add_edges_from((row[0], other) for row in nearest.tolist() for other in row[1:])
    return make_network_design(graph, points, 0.9, hops=1)


def make_small_world(rng):
    graph, angle = nx.connected_watts_strogatz_graph(800, 4, 0.04, seed=1), np.arange(800) / 800
    circle = np.column_stack([np.cos(2 * np.pi * angle), np.sin(2 * np.pi * angle)])
    return make_network_design(graph, circle, 0.85, hops=0)


def make_transect(rng):
    """A long strip with a longer range of correlation, and targets beyond both of its ends."""
    points, targets = rng.random((700, 2)) * [300, 40], rng.random((300, 2)) * [500, 40] - [100, 0]
    splitters = MatchedFolds(("u", "v"), targets), SpatialFolds(("u", "v"), block_size=20)
    return make_spatial_design(points, lambda d: np.exp(-d / 8), *splitters)


def make_noisy_outskirts(rng):
    """Independent errors that are larger at remote locations: distance itself has no effect."""
    points = np.r_[rng.normal(50, 8, (450, 2)), 100 * rng.random((150, 2))]
    variances = np.diag(np.repeat([0.25, 4], [450, 150]))
    return make_spatial_design(points, lambda _: variances, SpatialFolds(("u", "v"), block_size=12))


def make_white_noise(rng):
    return make_serial_design(np.arange(600), 0.0, TimeFolds("t"))


DESIGNS = {
    "uniform map": make_uniform_map,
    "series": make_series,
    "geometric network": make_geometric_network,
    "clustered map": make_clustered_map,
    "yearly panel": make_yearly_panel,
    "blocked series": make_blocked_series,
    "small world": make_small_world,
    "noisy outskirts": make_noisy_outskirts,
    "white noise": make_white_noise,
    "transect": make_transect,
}


def simulate_tables(design, count, rng):
    size = len(design.table)
    root = np.linalg.cholesky(design.covariance + NOISE_DEVIATION**2 * np.eye(size))
    for _ in range(count):
        yield design.table.assign(y=design.table["x"] + root @ rng.normal(size=size))


def compute_truth(design, splits, bins, draws, rng):
    """The RMSE and R² of each learner in each of `bins`, averaged over fresh outcomes."""
    values, rows = design.table[FEATURES].to_numpy(), np.concatenate([test for _, test in splits])
    distances = np.concatenate([design.measure(*split) for split in splits])
    squares, variance = {name: np.zeros(len(rows)) for name in LEARNERS}, 0
    for table in simulate_tables(design, draws, rng):
        y = table["y"].to_numpy()
        variance += y.var() / draws
        for name, held in predict_held_out(values, y, splits).items():
            squares[name] += (y[rows] - held.predicted) ** 2 / draws
    records = []
    for item in bins.itertuples():
        is_inside = (distances >= item.min_distance - 1e-9) & (
            distances <= item.max_distance + 1e-9
        )
        for name, total in squares.items():
            error = pd.Series(total[is_inside]).groupby(rows[is_inside]).mean().mean()
            records.append((item.level, name, "rmse", error**0.5))
            records.append((item.level, name, "r2", 1 - error / variance))
    return pd.DataFrame(records, columns=["level", "model", "metric", "truth"])


def measure_calibration(name, draws, truth_draws, seed):
    """Each cell's coverage and relative width, and each learner's rate of a reported loss."""
    rng = np.random.default_rng([seed, list(DESIGNS).index(name)])
    design = DESIGNS[name](rng)
    design.table["x"] = rng.normal(size=len(design.table))
    values, curves = design.table[FEATURES].to_numpy(), []
    for table in simulate_tables(design, draws, rng):
        study = wb.Study(table, "y ~ x + u + v", design.splitters, jobs=1)
        if not curves:
            [plan] = list_distance_designs(study)
            control = make_size_matched_splits(study.X, study.get_splits(), 0)
            has_control = needs_control(study.get_splits("random"), study.get_splits())
        held_out = {
            item.name: predict_held_out(values, study.y, item.splits) for item in plan.sources
        }
        controls = {plan.scheme: predict_held_out(values, study.y, control)} if has_control else {}
        curves.append(compute_distance_curve(study, plan, held_out, controls))
    splits = [split for source in plan.sources for split in source.splits]
    truth = compute_truth(design, splits, curves[0].bins, truth_draws, rng)
    scores = pd.concat([curve.scores for curve in curves]).merge(truth).dropna(subset="low")
    scores["is_covered"] = scores["truth"].between(scores["low"], scores["high"])
    scores["width"] = scores["high"] - scores["low"]
    cells = scores.groupby(["metric", "model", "level"], sort=False).agg(
        truth=("truth", "mean"),
        coverage=("is_covered", "mean"),
        width=("width", "median"),
        deviation=("estimate", "std"),
    )
    cells["relative_width"] = cells["width"] / (2 * 1.96 * cells.pop("deviation"))
    losses = [{item.model: item.loss.low > 0 for item in curve.contrasts} for curve in curves]
    return cells, pd.DataFrame(losses).mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("designs", nargs="*", choices=DESIGNS, help="Default: all.")
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--truth-draws", type=int, default=500)
    parser.add_argument("--seed", type=int, default=7)
    parser.add_argument("--cells", action="store_true", help="Print every cell.")
    options, summary = parser.parse_args(), {}
    for name in options.designs or DESIGNS:
        cells, loss_rates = measure_calibration(
            name, options.draws, options.truth_draws, options.seed
        )
        if options.cells:
            print(name, cells.unstack("metric", sort=False).round(2).to_string(), flush=True)
        summary[name] = {
            "cells": len(cells),
            "mean coverage": cells["coverage"].mean(),
            "lowest": cells["coverage"].min(),
            "median width": cells["relative_width"].median(),
            "widest": cells["relative_width"].max(),
            **{f"loss: {learner}": loss_rates[learner] for learner in LEARNERS},
        }
    print(pd.DataFrame(summary).T.round(3).to_string())


if __name__ == "__main__":
    main()
