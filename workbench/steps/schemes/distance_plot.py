"""The figure of the score by distance from the training data."""

import textwrap
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cv_schemes.scoring import Metric
from workbench.results.interval_plot import compress_negative_scores
from workbench.steps.schemes.distance_design import SHUFFLED, TARGETS

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

AXIS_WIDTH_IN_CHARACTERS = 84


def draw_distance_curve(
    figure: Figure, scores: pd.DataFrame, positions: pd.DataFrame, title: str, metric: Metric
) -> None:
    """Draw each model's curve above the distribution of each scheme over the same bins.

    Parameters
    ----------
    figure : Figure
    scores, positions : DataFrame
        See `DistanceCurve`. `scores` holds one metric.
    title : str
        The name of the distance.
    metric : Metric
    """
    if not positions["farther"].round(2).any():
        positions = positions.drop(columns="farther")
    ratios = [3, 0.3 * len(positions)]
    curve_axes, position_axes = figure.subplots(2, sharex=True, height_ratios=ratios)
    _draw_scores(curve_axes, scores, positions.columns)
    compress_negative_scores(curve_axes, "y", metric)
    curve_axes.set_ylabel(f"Held-out {metric.label}")
    _draw_positions(position_axes, positions)
    position_axes.set_xlabel(title)


def _draw_scores(axes: Axes, scores: pd.DataFrame, levels: pd.Index) -> None:
    offsets = np.linspace(-0.15, 0.15, scores["model"].nunique() + 2)[1:-1]
    for number, (model, rows) in enumerate(scores.groupby("model", sort=False)):
        x, colour = levels.get_indexer(rows["level"]) + offsets[number], f"C{number}"
        axes.plot(x, rows["shuffled"], ":", color=colour, linewidth=1.2)
        axes.vlines(x, rows["low"], rows["high"], color=colour, linewidth=1.5, alpha=0.6)
        axes.plot(x, rows["estimate"], "o-", color=colour, label=model, markersize=5)
        is_hollow = rows["low"].isna().to_numpy()
        axes.plot(x[is_hollow], rows["estimate"][is_hollow], "o", color="white", markersize=3)
    axes.plot([], [], ":", color="grey", label="same rows, shuffled")
    if scores["low"].isna().any():
        axes.plot([], [], "o", color="grey", markerfacecolor="white", label="no interval")
    # One long interval must not flatten the curves.
    values = scores[["estimate", "shuffled"]].to_numpy()
    if len(values := values[np.isfinite(values)]):
        widths = (scores["high"] - scores["low"]).fillna(0)
        margin = max(np.ptp(values), widths.median())
        low, high = axes.get_ylim()
        if margin > 0:
            axes.set_ylim(max(low, values.min() - margin), min(high, values.max() + margin))
    axes.tick_params(axis="x", length=0)
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=4, frameon=False)


def _draw_positions(axes: Axes, positions: pd.DataFrame) -> None:
    row_count, level_count = positions.shape
    axes.pcolormesh(
        np.arange(level_count + 1) - 0.5,
        np.arange(row_count + 1) - 0.5,
        positions.to_numpy(),
        cmap="Greys",
        vmin=0,
        vmax=2,
    )
    for (row, column), fraction in np.ndenumerate(positions.to_numpy()):
        if round(fraction, 2):
            axes.text(column, row, f"{fraction:.0%}", ha="center", va="center", fontsize=9)
    special_names = {SHUFFLED: "shuffled folds", TARGETS: "targets"}
    names = [special_names.get(name, f"{name} folds") for name in positions.index]
    width = AXIS_WIDTH_IN_CHARACTERS // level_count
    ticks = [textwrap.fill(level, width, break_long_words=False) for level in positions.columns]
    axes.set_xticks(range(level_count), ticks, fontsize=9)
    axes.set_yticks(range(row_count), [textwrap.shorten(name, 30) for name in names])
    axes.set_ylim(row_count - 0.5, -0.5)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
