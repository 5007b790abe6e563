"""The record of predicted values and marginal effects, in numbers, words and charts."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from cv_schemes.families import get_family
from model_zoo.formula.levels import format_level
from workbench.inference.specification_tests import JointTest
from workbench.results.base import Chart, MethodDescription, Result, Table
from workbench.results.formatting import HEADINGS, format_interval, format_p_value
from workbench.results.interval_plot import draw_intervals
from workbench.results.term_names import format_term_name

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_LISTED_EFFECTS = 5
MAX_PLOTTED_GROUPS = 7
METHOD = MethodDescription(
    "Predicted values and marginal effects were averaged over the observed rows (Hanmer and "
    "Kalkan 2013), with intervals by the delta method.",
    (
        "Hanmer, M. J. and Kalkan, K. O. (2013). Behind the curve: clarifying the best approach to "
        "calculating predicted probabilities and marginal effects from limited dependent variable "
        "models. American Journal of Political Science 57(1).",
    ),
)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class MarginalEffects(Result):
    """Predicted values and average marginal effects of `focus`, with 95% intervals.

    Attributes
    ----------
    overall : DataFrame
        term, estimate, se, df, low, high, p_value, over all rows.
    effects : DataFrame
        The same, and `rows`, for each `group`: a level or a value of `by`.
    differences : DataFrame
        Each later group's effect less the first group's. Empty if `test` is None.
    test : JointTest or None
        Whether the effect differs between the groups; if `is_ordered`, between the first and the
        last. None without `by`, or if no term of the formula lets it differ.
    predictions : DataFrame
        group, value (of the focus), estimate, se, df, low, high.
    reference : str or None
        The reference level of a categorical focus.
    by_values : list of float
        The values to which `by` was set. Empty if it defines groups of rows.
    covariance : str
        The type of standard error, in words.
    """

    title: ClassVar[str] = "Predicted values and marginal effects"
    ignores_model = True

    focus: str
    by: str | None
    reference: str | None
    overall: pd.DataFrame
    effects: pd.DataFrame
    differences: pd.DataFrame
    test: JointTest | None
    predictions: pd.DataFrame
    is_ordered: bool
    by_values: list[float]
    covariance: str
    methods: list[MethodDescription]

    @property
    def _quantity(self) -> str:
        return f"the {self._mean_label}"

    @property
    def _mean_label(self) -> str:
        if self.study.formula.has_trials:
            return self.study.outcome_label
        return f"{get_family(self.study.family).mean_name} of {self.study.outcome_label}"

    @property
    def _unit(self) -> str:
        if self.reference is None:
            return f"per unit of {self.focus}"
        return f"against the reference level {self.reference}"

    @property
    def _is_curve(self) -> bool:
        return self.reference is None and self.predictions["value"].nunique() > 2

    def _list_overall_effects(self) -> str:
        rows = self.overall.head(MAX_LISTED_EFFECTS).iterrows()
        is_named = self.reference is not None
        intervals = [
            format_interval(row) + f" for {format_term_name(row['term'])}" * is_named
            for _, row in rows
        ]
        return "; ".join(intervals) + "; and more" * (len(self.overall) > MAX_LISTED_EFFECTS)

    def answers(self) -> list[str]:
        overall = (
            f"The average effect of {self.focus} on {self._quantity}, {self._unit}, is "
            f"{self._list_overall_effects()}."
        )
        return [overall, *self._describe_groups(), f"Standard errors are {self.covariance}."]

    def _describe_groups(self) -> list[str]:
        groups = self.effects["group"].unique()
        if len(groups) < 2:
            return []
        if self.test is None:
            term = "a curve in it" if self.by == self.focus else f"{self.focus} * {self.by}"
            return [
                f"No term of the formula lets the effect of {self.focus} vary with {self.by}, so "
                f"there is no test of a difference. Add {term} to test one."
            ]
        if np.isnan(self.test.p_value):
            return [f"A difference by {self.by} cannot be tested on these rows."]
        finding = "differs" if self.test.p_value < 0.05 else "does not clearly differ"
        p_value, last = format_p_value(self.test.p_value), groups[-1]
        if not self.is_ordered and len(groups) > 2:
            count = self.differences.dropna(subset="se")["group"].nunique() + 1
            return [f"It {finding} between {count} groups of {self.by} ({p_value})."]
        sentence = f"It {finding} between {self.by} = {groups[0]} and {last} ({p_value})"
        if len(self.overall) == 1:
            before, after = (format_interval(self.effects.iloc[index]) for index in (0, -1))
            difference = format_interval(self.differences.iloc[-1])
            sentence += f": {before} and {after}, a difference of {difference}"
        return [f"{sentence}."]

    def build_json_fields(self) -> dict[str, Any]:
        fields = {
            "focus": self.focus,
            "by": self.by,
            "reference": self.reference,
            "overall": self.overall,
            "effects": self.effects,
            "differences": self.differences,
            "test": self.test and asdict(self.test),
            "predictions": self.predictions,
        }
        return {"marginal_effects": fields, "covariance": self.covariance}

    def tables(self) -> dict[str, Table]:
        def build_table(subject: str, frame: pd.DataFrame) -> Table:
            caption = f"{subject}, with 95% intervals. Standard errors are {self.covariance}."
            headings = HEADINGS | {"group": self.by, "value": f"Value of {self.focus}"}
            frame = frame if self.by else frame.drop(columns="group")
            return Table(caption, frame.rename(columns=headings | {"rows": "Rows"}))

        subject = f"The average effect of {self.focus} on {self._quantity}, {self._unit}"
        tables = {
            "effects": build_table(subject, self.effects),
            "predicted_values": build_table(f"Predictions of {self._quantity}", self.predictions),
        }
        if self.test is not None:
            subject = f"Each effect less that at {self.by} = {self.effects['group'].iloc[0]}"
            tables["effect_differences"] = build_table(subject, self.differences)
        return tables

    def build_charts(self) -> dict[str, Chart]:
        suffix = f" by {self.by}" * bool(self.by) + ", with 95% intervals."
        height = 4.0 if self.by_values else 1.2 + 0.3 * min(len(self.effects), 100)
        caption = f"The average effect of {self.focus}{suffix}"
        charts = {"effects": Chart(caption, self._draw_effects, (7.0, height))}
        if self.predictions["group"].nunique() <= MAX_PLOTTED_GROUPS:
            chart = Chart(f"Predictions of {self._quantity}{suffix}", self._draw_predictions)
            return {"predicted_values": chart} | charts
        return charts

    def _draw_effects(self, figure: Figure) -> None:
        axis_label = f"Effect of {self.focus} on {self._quantity}"
        if len(self.by_values) > 1:
            self._draw_effect_curves(figure, self.effects, axis_label)
            return
        labels = self.effects["term"]
        if self.by:
            labels = labels + f", {self.by} = " + self.effects["group"]
        draw_intervals(self.effects.set_axis(labels), axis_label, "C0", figure)

    def _draw_effect_curves(self, figure: Figure, effects: pd.DataFrame, axis_label: str) -> None:
        x = effects["group"].map(dict(zip(effects["group"].unique(), self.by_values, strict=True)))
        axes = figure.subplots()
        draw_series(axes, effects.assign(value=x), "term", True, None)
        axes.axhline(0, color="grey", linewidth=0.8)
        axes.set(xlabel=self.by, ylabel=axis_label)

    def _draw_predictions(self, figure: Figure) -> None:
        axes = figure.subplots()
        draw_series(axes, self.predictions, "group", self._is_curve, self.by)
        axes.set(xlabel=self.focus, ylabel=f"Predicted {self._mean_label}")

    def describe_methods(self) -> list[MethodDescription]:
        return [METHOD, *self.methods]


def draw_series(
    axes: Axes,
    table: pd.DataFrame,
    key: str,
    is_numeric: bool,
    title: str | None,
    has_legend: bool = True,
) -> None:
    """Draw estimates against `value`, one series per `key`: as bands, or as dodged intervals."""
    series = table.groupby(key, sort=False)
    offsets = np.linspace(-0.3, 0.3, len(series) + 2)[1:-1]
    for index, (_, rows) in enumerate(series):
        x, colour = rows["value"], f"C{index}"
        if is_numeric:
            axes.fill_between(x, rows["low"], rows["high"], color=colour, alpha=0.15, linewidth=0)
        else:
            axes.set_xticks(range(len(rows)), list(map(format_level, x)))
            axes.set_xlim(-0.5, len(rows) - 0.5)
            x = np.arange(len(rows)) + offsets[index]
            axes.vlines(x, rows["low"], rows["high"], color=colour)
        axes.plot(x, rows["estimate"], "-" if is_numeric else "o", color=colour)
    if has_legend and len(series) > 1:
        labels = table[key].unique()
        axes.legend(axes.get_lines(), labels, title=title, loc="upper left", bbox_to_anchor=(1, 1))
