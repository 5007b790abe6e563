"""Charts of estimates and their intervals."""

import textwrap
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd

from cv_schemes.scoring import Metric
from cv_schemes.scoring.losses import ExplainedDeviance

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# An axis of R² that reaches below this value is logarithmic below -1.
MIN_LINEAR_SCORE = -3


def compress_negative_scores(axes: Axes, axis: Literal["x", "y"], metric: Metric) -> None:
    """Keep a very negative R², or its like, from flattening the other scores on `axis`."""
    low, high = getattr(axes, f"get_{axis}lim")()
    if isinstance(metric, ExplainedDeviance) and low < MIN_LINEAR_SCORE:
        getattr(axes, f"set_{axis}scale")("symlog", linthresh=1, linscale=1.5)
        ticks = [*-(10.0 ** np.arange(np.log10(-low))), -0.5, 0, 0.5, 1]
        getattr(axes, f"set_{axis}ticks")(
            ticks, [f"{t:,g}".replace("-", "\N{MINUS SIGN}") for t in ticks]
        )
        getattr(axes, f"set_{axis}lim")(1.3 * low, min(high, 1.1))


def draw_level_scores(rows: pd.DataFrame, metric: Metric, figure: Figure) -> None:
    """Draw `rows` of `metric` on `figure`, as `draw_intervals` does."""
    draw_intervals(rows, f"Held-out {metric.label}", "C0", figure)
    compress_negative_scores(figure.axes[0], "x", metric)


def draw_intervals(
    rows: pd.DataFrame, axis_label: str, colours: str | list[str], figure: Figure
) -> None:
    """Draw one interval per line.

    Parameters
    ----------
    rows : DataFrame
        Has the columns estimate, low and high. Its index labels the lines.
    axis_label : str
    colours : str or list of str
    figure : Figure
    """
    axes, positions = figure.subplots(), -np.arange(len(rows))
    axes.axvline(0, color="grey", linewidth=0.8)
    axes.hlines(positions, rows["low"], rows["high"], colors=colours)
    axes.scatter(rows["estimate"], positions, color=colours)
    axes.set_yticks(positions, list(rows.index))
    axes.set(xlabel=axis_label, ylim=(-len(rows) + 0.4, 0.6))


def draw_scores(
    figure: Figure, scores: pd.DataFrame, questions: dict[str, str], label: str
) -> None:
    """Draw each model's score and interval, in one band per scheme.

    Parameters
    ----------
    figure : Figure
    scores : DataFrame
        Has the columns scheme, model, estimate, low and high.
    questions : dict of str to str
        Each scheme's prediction question.
    label : str
        The metric's name.
    """
    axes = figure.subplots()
    bands = {scheme: band for band, scheme in enumerate(questions)}
    offsets = np.linspace(-0.4, 0.4, scores["model"].nunique() + 2)[1:-1]
    for number, (model, rows) in enumerate(scores.groupby("model", sort=False)):
        height = rows["scheme"].map(bands) + offsets[number]
        axes.hlines(height, rows["low"], rows["high"], color=f"C{number}", linewidth=2)
        axes.plot(rows["estimate"], height, "o", color=f"C{number}", label=model)
    names = [f"{scheme}\n{textwrap.fill(question, 30)}" for scheme, question in questions.items()]
    axes.set_yticks(range(len(bands)), names)
    axes.set(xlabel=f"Held-out {label}", ylim=(len(bands) - 0.5, -0.5))
    axes.grid(visible=False, axis="y")
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=4, frameon=False)
