"""The chart of actual and predicted values over time."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from cv_schemes.scoring import HeldOut
from cv_schemes.splitters import TimeFolds
from cv_schemes.typing import FloatArray, IndexArray
from workbench.results.base import Chart
from workbench.study import Study

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_POINT_COUNT = 300
# Bins of whole weeks, or of whole days in hourly data, do not alias those cycles.
WHOLE_BIN_DAYS = (7, 1)


def build_time_chart(study: Study, time_folds: TimeFolds, held: dict[str, HeldOut]) -> Chart:
    """Chart the outcome and held-out predictions by period.

    Parameters
    ----------
    study : Study
    time_folds : TimeFolds
    held : dict of str to HeldOut
        Predictions by legend label, all on the same rows.

    Returns
    -------
    Chart
    """
    caption = (
        f"Actual and held-out {study.outcome_label} over time, as means where a point holds "
        "several rows. Each vertical line starts a test window."
    )
    return Chart(caption, partial(_draw_series, study, time_folds, held), (7.0, 3.0))


def _cut_times(times: FloatArray, is_date: bool) -> IndexArray:
    """Return each row's period, or its bin of equal length if there are too many periods."""
    periods, codes = np.unique(times, return_inverse=True)
    if len(periods) <= MAX_POINT_COUNT:
        return codes
    width = np.ptp(periods) / MAX_POINT_COUNT
    if whole := next((days for days in WHOLE_BIN_DAYS if is_date and width > days / 3), None):
        width = np.ceil(width / whole) * whole
    return ((periods - periods[0]) // width).astype(np.intp)[codes]


def _draw_series(
    study: Study, time_folds: TimeFolds, held: dict[str, HeldOut], figure: Figure
) -> None:
    axes, times = figure.subplots(), time_folds.get_times(study.X)
    is_date = time_folds.read_time_axis(study.X.iloc[:1]).is_datetime
    codes = _cut_times(times, is_date)

    def draw_means(rows: IndexArray, values: FloatArray, **style: Any) -> None:
        weights = study.w[rows]
        totals, x, y = (np.bincount(codes[rows], weights * v) for v in (1, times[rows], values))
        is_filled = totals > 0
        marker = "." if is_filled.sum() < MAX_POINT_COUNT / 10 else ""
        x, y = x[is_filled] / totals[is_filled], y[is_filled] / totals[is_filled]
        axes.plot(x, y, marker=marker, linewidth=1, **style)

    draw_means(np.arange(len(times)), study.y, color="#333333")
    for index, predictions in enumerate(held.values()):
        draw_means(predictions.row, predictions.predicted, color=f"C{index}", alpha=0.85)
    # Labels are passed here, because matplotlib hides one that starts with an underscore.
    labels = ["actual", *held]
    axes.legend(list(axes.lines), labels, loc="lower left", bbox_to_anchor=(0, 1), ncols=4)
    starts = np.unique([times[test].min() for _, test in study.get_splits()])
    axes.vlines(starts, 0, 1, "#bbbbbb", transform=axes.get_xaxis_transform(), lw=0.6, zorder=0)
    if is_date:
        from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

        axes.xaxis.set_major_locator(locator := AutoDateLocator())
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    elif (times % 1 == 0).all():
        axes.locator_params(axis="x", integer=True)
    axes.set(xlabel=time_folds.time, ylabel=study.outcome_label)
