"""The record of effects on the probability of each class, in words and charts."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from workbench.results.base import Chart
from workbench.results.formatting import format_interval, label_rows
from workbench.results.interval_plot import draw_intervals
from workbench.results.term_names import format_term_name
from workbench.steps.effects.result import MarginalEffects, draw_series

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_LISTED_EFFECTS = 8
# The colour cycle has ten colours.
MAX_PLOTTED_CLASSES = 10
PANELS_PER_ROW = 3


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ClassMarginalEffects(MarginalEffects):
    """`MarginalEffects` of an ordinal or multinomial outcome.

    Each table has the further column `class`, and one row per class. The effects on the classes
    sum to 0. `test` is that of the class with the smallest p-value, adjusted for their number.
    """

    @property
    def _quantity(self) -> str:
        return f"the probability of each class of {self.study.outcome}"

    def _name_class(self, label: str) -> str:
        """Return `label`, after the outcome's name if it is only a code."""
        return label if any(map(str.isalpha, label)) else f"{self.study.outcome} = {label}"

    def _list_overall_effects(self) -> str:
        table = self.overall
        ranks = table["estimate"].abs().rank(ascending=False, method="first", na_option="bottom")
        is_named = self.reference is not None
        intervals = [
            f"{format_interval(row)} for {self._name_class(row['class'])}"
            + f" ({format_term_name(row['term'])})" * is_named
            for _, row in table[ranks <= MAX_LISTED_EFFECTS].iterrows()
        ]
        omitted_count = len(table) - len(intervals)
        return "; ".join(intervals) + f"; and {omitted_count} smaller" * bool(omitted_count)

    def build_charts(self) -> dict[str, Chart]:
        charts = super().build_charts()
        class_count = self.predictions["class"].nunique()
        has_panels = self.predictions["group"].nunique() > 1 or class_count > MAX_PLOTTED_CLASSES
        if has_panels and (chart := charts.get("predicted_values")):
            size = (7.0, 1.0 + 2.2 * math.ceil(class_count / PANELS_PER_ROW))
            charts["predicted_values"] = Chart(chart.caption, self._draw_panels, size)
        return charts

    def _draw_effects(self, figure: Figure) -> None:
        axis_label = f"Effect of {self.focus} on the probability"
        table = self.effects.assign(**{"class": self.effects["class"].map(self._name_class)})
        labels = table["class"] if self.reference is None else label_rows(table)
        if len(self.by_values) > 1:
            self._draw_effect_curves(figure, table.assign(term=labels), axis_label)
            return
        if self.by:
            labels = labels + f", {self.by} = " + table["group"]
        codes = table["class"].factorize()[0]
        order = codes.argsort(kind="stable")
        colours = [f"C{code}" for code in codes[order]]
        draw_intervals(table.set_axis(labels).iloc[order], axis_label, colours, figure)

    def _draw_predictions(self, figure: Figure) -> None:
        axes = figure.subplots()
        draw_series(axes, self.predictions, "class", self._is_curve, self.study.outcome)
        axes.set(xlabel=self.focus, ylabel="Predicted probability")

    def _draw_panels(self, figure: Figure) -> None:
        """Draw one panel per class, with one series per group."""
        panels = self.predictions.groupby("class", sort=False)
        column_count = min(len(panels), PANELS_PER_ROW)
        row_count, first = math.ceil(len(panels) / column_count), None
        for index, (label, rows) in enumerate(panels, 1):
            axes = figure.add_subplot(row_count, column_count, index, sharey=first)
            draw_series(axes, rows, "group", self._is_curve, self.by, index == column_count)
            axes.set(title=self._name_class(label), xlabel=self.focus)
            first = first or axes
        figure.supylabel("Predicted probability", fontsize="medium")
