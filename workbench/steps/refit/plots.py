"""The figures of the explanation and of the refit."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cv_schemes.errors import InputError
from cv_schemes.typing import FloatArray
from model_zoo.formula import is_categorical
from workbench.steps.refit.sentences import compute_average_links

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from workbench.steps.refit.explanation import Explanation

MAX_BAR_COUNT = 15
PANEL_COLUMN_COUNT = 3
CURVE_POINTS, CURVE_ROWS = 60, 60
MAX_LABEL_LENGTH = 45


def draw_bars(sizes: pd.Series, label: str, figure: Figure) -> None:
    """Draw the first of `sizes` on `figure` as bars, along an axis named `label`."""
    axes, top = figure.subplots(), sizes.iloc[:MAX_BAR_COUNT]
    axes.barh(range(len(top)), top)
    _label_rows(axes, list(top.index))
    axes.set_xlabel(label)


def draw_waterfall(
    values: pd.Series, data: pd.Series, baseline: float, label: str, figure: Figure
) -> None:
    """Draw how one row's SHAP `values`, for its variables `data`, add to `baseline`.

    `label` names the axis.
    """
    ordered = values.sort_values(key=abs, ascending=False)
    steps = ordered.iloc[:MAX_BAR_COUNT].tolist()
    labels = [f"{name} = {_shorten_label(data[name])}" for name in ordered.index[:MAX_BAR_COUNT]]
    if len(ordered) > MAX_BAR_COUNT:
        steps.append(ordered.iloc[MAX_BAR_COUNT:].sum())
        labels.append(f"{len(ordered) - MAX_BAR_COUNT} others")
    starts = baseline + np.cumsum([0, *steps[:-1]])
    axes = figure.subplots()
    axes.use_sticky_edges = False
    axes.barh(range(len(steps)), steps, left=starts, color=["C0" if s > 0 else "C1" for s in steps])
    axes.axvline(baseline, color="grey", linestyle=":", label="Average")
    axes.axvline(baseline + sum(steps), color="black", label="This row")
    _label_rows(axes, labels)
    axes.set_xlabel(label)
    axes.legend()


def draw_ladder(
    rungs: pd.DataFrame,
    scores: Mapping[str, float],
    label: str,
    figure: Figure,
    names: tuple[str, str] = ("Your formula", "Benchmark"),
) -> None:
    """Draw the score of each of `rungs` beside the models' nested `scores`, named `label`.

    `names` labels the scores of "hypothesis" and "benchmark".
    """
    axes = figure.subplots()
    path = [scores["hypothesis"], *rungs["score"]]
    axes.plot(path, range(len(path)), "o-", color="C0", label="Formula so far (optimistic)")
    if "refit" in scores:
        axes.axvline(scores["refit"], color="C1", label="Refit, search repeated in each fold")
    if "benchmark" in scores:
        axes.axvline(scores["benchmark"], color="C2", linestyle="--", label=names[1])
    signs = np.where(rungs["replaces"].isna(), "+ ", "→ ")
    _label_rows(axes, [names[0], *(signs + rungs["term"])])
    axes.set_xlabel(label)
    figure.legend(loc="outside lower center", ncols=3, fontsize="small")


def draw_subsets(table: pd.DataFrame, label: str, figure: Figure) -> None:
    """Draw the formula's and the benchmark's score, named `label`, for each row of `table`."""
    axes, coordinates = figure.subplots(), np.arange(len(table))
    axes.barh(coordinates - 0.2, table["hypothesis"], 0.4, label="Your formula")
    axes.barh(coordinates + 0.2, table["benchmark"], 0.4, label="Benchmark")
    _label_rows(axes, [("+ " if k else "") + added for k, added in enumerate(table["added"])])
    axes.set_xlabel(label)
    axes.legend()


def draw_shapes(
    explanation: Explanation, names: list[str], models: Mapping[str, Any], figure: Figure
) -> None:
    """Draw the SHAP values of the variables `names`, under each of `models`' average curve.

    Of unordered classes, each panel shows the one that its variable moves most.
    """
    study, shap = explanation.study, explanation.class_shap or explanation.shap
    sample = study.X.iloc[shap.rows]
    grid = figure.subplots(*compute_panel_layout(len(names)), squeeze=False).ravel()
    for axes, name in zip(grid, names, strict=False):
        values, x = shap.values[:, shap.names.index(name)], sample[name]
        code, axis_label = None, _shorten_label(name)
        if shap.has_classes:
            index = np.abs(values).sum(axis=0).argmax()
            values, code = values[:, index], int(np.unique(study.y)[index])
            axis_label += f" (class: {_shorten_label(study.classes[code])})"
        if is_categorical(x):
            points = pd.Index(
                x.value_counts().loc[lambda n: n > 0].index[:MAX_BAR_COUNT]
            ).sort_values()
            x_values, coordinates = points.get_indexer(x), np.arange(len(points))
            axes.set_xticks(coordinates, map(_shorten_label, points), rotation=30, ha="right")
            is_drawn = x_values >= 0
        else:
            x_values = x.to_numpy()
            coordinates = points = _list_curve_points(x_values)
            is_drawn = np.ones(len(x), dtype=bool)
        axes.scatter(
            x_values[is_drawn],
            values[is_drawn],
            5,
            "grey",
            alpha=0.3,
            linewidths=0,
            rasterized=True,
            label="SHAP",
        )
        for colour, (title, model) in enumerate(models.items()):
            try:
                curve = _compute_average_curve(model, sample, shap.weights, name, points)
            except InputError:  # A term such as log(a - b) has no curve in `a` alone.
                continue
            curve = curve if code is None else curve[:, code]
            residuals = values[is_drawn] - np.interp(x_values[is_drawn], coordinates, curve)
            curve += np.average(residuals, weights=shap.weights[is_drawn])
            style = "_" if is_categorical(x) else "-"
            axes.plot(coordinates, curve, style, color=f"C{colour}", ms=14, mew=2, label=title)
        axes.set_xlabel(axis_label)
    for axes in grid[len(names) :]:
        axes.remove()
    figure.legend(*grid[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    figure.supylabel("Effect, on the scale of the link", fontsize="medium")


def compute_panel_layout(count: int) -> tuple[int, int]:
    """Return the rows and columns of a grid for `count` panels."""
    column_count = 2 if count == 4 else min(count, PANEL_COLUMN_COUNT)
    return math.ceil(count / column_count), column_count


def _list_curve_points(x: FloatArray) -> FloatArray:
    distinct = np.unique(x)
    if len(distinct) <= CURVE_POINTS:
        return distinct
    even = np.linspace(0, 1, CURVE_POINTS // 2)
    return np.unique([np.quantile(x, even), np.interp(even, [0, 1], distinct[[0, -1]])])


def _compute_average_curve(
    model: Any, sample: pd.DataFrame, weights: FloatArray, name: str, points: Any
) -> FloatArray:
    """The model's link with `name` set to each point, averaged over some of the sample."""
    rows = np.arange(0, len(sample), math.ceil(len(sample) / CURVE_ROWS))
    return compute_average_links(model, sample.iloc[rows], weights[rows], {name: points})


def _label_rows(axes: Axes, labels: list[str]) -> None:
    axes.set_yticks(range(len(labels)), map(_shorten_label, labels))
    axes.invert_yaxis()


def _shorten_label(value: object) -> str:
    text = f"{value:.4g}" if isinstance(value, float) else str(value)
    return text if len(text) <= MAX_LABEL_LENGTH else text[: MAX_LABEL_LENGTH - 1] + "…"
