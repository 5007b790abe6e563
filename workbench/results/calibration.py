"""Observed against predicted values, in bins of the prediction."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from cv_schemes.families import get_family
from cv_schemes.scoring import HeldOut, Scorer
from cv_schemes.typing import FloatArray, IndexArray
from workbench.results.base import Chart
from workbench.study import Study

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MIN_BIN_COUNT, MAX_BIN_COUNT, MIN_EVENTS_PER_BIN = 3, 10, 10
MAX_POINT_COUNT = 1000
CHART_SIZE = (4.8, 3.6)


def tabulate_calibration(scorer: Scorer, held: HeldOut) -> pd.DataFrame:
    """Compare the event rate of a binary outcome with its predicted probability.

    Parameters
    ----------
    scorer : Scorer
    held : HeldOut

    Returns
    -------
    DataFrame
        Per quantile bin of the predictions: the mean `predicted`, the `observed` rate with its
        limits `low` and `high`, and the counts of distinct `rows` and `events`.
    """
    event_count = get_family(scorer.family).count_informative_rows(scorer.y[pd.unique(held.row)])
    bin_count = int(np.clip(event_count // MIN_EVENTS_PER_BIN, MIN_BIN_COUNT, MAX_BIN_COUNT))
    codes, entry_weights = _cut_predictions(held, bin_count), _weigh_entries(scorer, held)
    records = []
    for code in range(codes.max() + 1):
        entries = np.flatnonzero(codes == code)
        row, rows = pd.factorize(held.row[entries])
        weights, y = np.bincount(row, entry_weights[entries]), scorer.y[rows]
        predicted = np.average(held.predicted[entries], weights=entry_weights[entries])
        rate = _estimate_rate(scorer, rows, weights / weights.sum())
        records.append((predicted, *rate, len(rows), int(y.sum())))
    return pd.DataFrame(records, columns=["predicted", "observed", "low", "high", "rows", "events"])


def _cut_predictions(held: HeldOut, bin_count: int) -> IndexArray:
    """Return each entry's quantile bin, numbered without gaps. Ties share a bin."""
    edges = np.quantile(held.predicted, np.arange(1, bin_count) / bin_count)
    return pd.factorize(np.searchsorted(edges, held.predicted), sort=True)[0]


def _weigh_entries(scorer: Scorer, held: HeldOut) -> FloatArray:
    return scorer.weights[held.row] / np.bincount(held.row)[held.row]


def _estimate_rate(scorer: Scorer, rows: IndexArray, weights: FloatArray) -> list[float]:
    """Return the event rate of `rows`, and Wilson's limits at their effective sample size."""
    y = scorer.y[rows]
    rate = float(np.clip(weights @ y, 0, 1))
    variance = scorer.select_rows(rows).estimate_variance(weights * (y - rate), weights)
    if variance.has_too_few_units:
        return [rate, np.nan, np.nan]
    inverse_size = max(weights @ weights, variance.variance / (rate * (1 - rate) or 1))
    shrinkage = stdtrit(variance.df, 0.975) ** 2 * inverse_size
    margin = np.sqrt(shrinkage * rate * (1 - rate) + shrinkage**2 / 4)
    limits = (rate + shrinkage / 2 + np.array([-margin, margin])) / (1 + shrinkage)
    return [rate, *np.clip(limits, [0, rate], [rate, 1])]


def build_calibration_chart(
    study: Study, held: HeldOut, table: pd.DataFrame, subject: str
) -> Chart:
    """Chart the `table` of `tabulate_calibration`, for the predictions `held` of `subject`."""
    y = study.y[pd.unique(held.row)]
    counts = f"{int(y.sum()):,} events in {len(y):,} tested rows"
    caption = (
        f"Calibration of {subject}: the observed rate in bins of held-out probability, with 95% "
        f"intervals and each bin's event count. There are {counts}."
    )
    return Chart(caption, partial(_draw_calibration, table, counts), CHART_SIZE)


def _draw_calibration(table: pd.DataFrame, counts: str, figure: Figure) -> None:
    axes = figure.subplots()
    axes.vlines(table["predicted"], table["low"], table["high"], color="C0", linewidth=1)
    axes.plot(table["predicted"], table["observed"], "o-", markersize=4, linewidth=1)
    tops = table["high"].fillna(table["observed"])
    # Of bins too close for two labels, the later one is labelled.
    is_apart = ~(-table["predicted"].diff(-1) < np.ptp(table["predicted"]) / 25)
    for x, top, events in zip(
        table["predicted"][is_apart], tops[is_apart], table["events"][is_apart], strict=True
    ):
        axes.annotate(
            f"{events:,}", (x, top), (0, 2), textcoords="offset points", ha="center", size=8
        )
    _draw_identity(axes, table["predicted"].mean())
    axes.set(xlabel="Predicted probability", ylabel="Observed rate", ymargin=0.08)
    axes.set_title(counts, loc="left", size=10)


def build_observed_chart(study: Study, held: HeldOut, subject: str) -> Chart:
    """Chart a numeric outcome against the predictions `held` of `subject`."""
    count = len(held.row)
    sample = f" for {MAX_POINT_COUNT:,} of {count:,} predictions" * (count > MAX_POINT_COUNT)
    caption = (
        f"Observed against held-out values of {subject}{sample}. The line joins the means in "
        "tenths of all predictions, and follows the dashed diagonal if they are calibrated."
    )
    return Chart(caption, partial(_draw_observed, study, held), CHART_SIZE)


def _draw_observed(study: Study, held: HeldOut, figure: Figure) -> None:
    axes, observed, count = figure.subplots(), study.y[held.row], len(held.row)
    sample = np.random.default_rng(0).choice(count, min(count, MAX_POINT_COUNT), replace=False)
    axes.plot(held.predicted[sample], observed[sample], ".", alpha=0.35, markeredgewidth=0)
    codes, weights = _cut_predictions(held, MAX_BIN_COUNT), _weigh_entries(study.scorer, held)
    x, y = (
        np.bincount(codes, weights * values) / np.bincount(codes, weights)
        for values in (held.predicted, observed)
    )
    axes.plot(x, y, "o-", color="C1", markersize=3.5, linewidth=1.2)
    _draw_identity(axes, float(x.mean()))
    axes.set(xlabel=f"Predicted {study.outcome_label}", ylabel="Observed")


def _draw_identity(axes: Axes, anchor: float) -> None:
    axes.axline((anchor, anchor), slope=1, color="grey", linestyle="--", linewidth=0.8)
