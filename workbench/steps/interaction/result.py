"""The result of the interaction step, and its figures."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from model_zoo.diagnostics import format_names
from workbench.inference.specification_tests import JointTest
from workbench.results.base import Chart, MethodDescription, Result, Table
from workbench.results.formatting import HEADINGS, format_number, format_p_value
from workbench.steps.interaction.moderation import Moderation

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

SIGNIFICANCE_LEVEL = 0.05
HIDDEN_COLUMNS = ["df", "uniform_low", "uniform_high", "supported"]
CURVE_STYLES = {
    "linear": ("Linear", "C0", "-"),
    "kernel": ("Kernel", "black", "-"),
    "lasso": ("Fully interactive lasso", "C1", "-"),
    "kernel_ridge": ("Kernel ridge", "C2", "--"),
    "trees": ("Boosted trees", "C3", ":"),
    "bart": ("BART", "C4", "-."),
}
HISTOGRAM_BIN_COUNT = 40
BINNING_REFERENCE = (
    "Hainmueller, J., Mummolo, J. and Xu, Y. (2019). How much should we trust estimates from "
    "multiplicative interaction models? Political Analysis 27(2)."
)
ADJUSTMENT_REFERENCE = (
    "Beiser-McGrath, J. and Beiser-McGrath, L. F. (2023). The consequences of model "
    "misspecification for the estimation of nonlinear interaction effects. "
    "Political Analysis 31(2)."
)

BART_BAND_CAPTION = (
    " BART has a pointwise 95% posterior band, from the moderator's 10th to 90th percentile."
)
BART_REFERENCE = (
    "Chipman, H. A., George, E. I. and McCulloch, R. E. (2010). BART: Bayesian additive "
    "regression trees. Annals of Applied Statistics 4(1)."
)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Interaction(Result):
    """A treatment's effect along a moderator. Intervals and bands are 95%.

    Attributes
    ----------
    bins, adjusted_bins : DataFrame
        The binning estimator, with the formula's controls and with the selected ones too.
    curves : DataFrame
        The estimators linear, kernel, lasso, kernel_ridge, trees and bart on a grid. Where
        `supported` is false the effect is missing.
    wald, adjusted : JointTest
        interflex's test of linearity, and the one that gives the verdict.
    selected : list of str
        The controls that the adaptive lasso added.
    bandwidth : float
        That of the kernel estimator, in the moderator's units.
    covariance : str
        The type of standard error, in words.
    """

    title: ClassVar[str] = "Is the interaction linear?"
    ignores_model = True

    data: Moderation
    bins: pd.DataFrame
    adjusted_bins: pd.DataFrame
    curves: pd.DataFrame
    wald: JointTest
    adjusted: JointTest
    selected: list[str]
    bandwidth: float
    covariance: str
    method: MethodDescription

    @property
    def p_value(self) -> float:
        """The p-value of interflex's Wald test."""
        return self.wald.p_value

    @property
    def p_value_adjusted(self) -> float:
        """The p-value of the test with flexible controls."""
        return self.adjusted.p_value

    @property
    def nonlinear(self) -> bool:
        """Whether the adjusted test rejects a linear interaction at the 5% level."""
        return bool(self.p_value_adjusted < SIGNIFICANCE_LEVEL)

    @property
    def _has_bart(self) -> bool:
        return bool((self.curves["estimator"] == "bart").any())

    @property
    def _has_posterior_band(self) -> bool:
        return self._has_bart and self.data.is_independent

    def answers(self) -> list[str]:
        format_value = partial(format_number, spread=float(self.data.x.std()))
        moderator, sentences = self.data.names[1], [self._describe_verdict()]
        if self.selected:
            names = format_names(self.selected)
            sentences.append(f"The adaptive lasso added the controls {names}.")
        gaps = (map(format_value, gap) for gap in self.find_support_gaps())
        if ranges := ", or ".join(f"between {low} and {high}" for low, high in gaps):
            sentences.append(
                f"The rows are too sparse to estimate the effect where {moderator} is {ranges}."
            )
        edges = ", ".join(map(format_value, self.bins["to"][:-1]))
        return [*sentences, f"Bins are cut at {edges}. Standard errors are {self.covariance}."]

    def find_support_gaps(self) -> list[tuple[float, float]]:
        """Return the moderator's ranges without support, each between two supported points."""
        points = self.curves[self.curves["estimator"] == "linear"]
        at = points["at"].to_numpy()
        changes = np.flatnonzero(np.diff(np.r_[True, points["supported"], True])).reshape(-1, 2)
        return [(at[max(start - 1, 0)], at[min(stop, len(at) - 1)]) for start, stop in changes]

    def build_json_fields(self) -> dict[str, Any]:
        return {
            "interaction": {
                "treatment": self.data.names[0],
                "moderator": self.data.names[1],
                "bins": self.bins,
                "p_value": self.p_value,
                "p_value_adjusted": self.p_value_adjusted,
                "nonlinear": self.nonlinear,
                "adjusted_bins": self.adjusted_bins,
                "selected": self.selected,
                "edges": [self.bins["from"].iloc[0], *self.bins["to"]],
                "covariance": self.covariance,
                "bandwidth": self.bandwidth,
                "curves": self.curves,
            }
        }

    def tables(self) -> dict[str, Table]:
        def build_table(caption: str, frame: pd.DataFrame) -> Table:
            frame = frame.drop(columns=HIDDEN_COLUMNS)
            return Table(caption, frame.rename(columns=lambda n: HEADINGS.get(n, n.capitalize())))

        effect = "The effect of {} along {}".format(*self.data.names)
        tests = {"Wald (interflex)": self.wald, "Adjusted": self.adjusted}
        rows = pd.DataFrame([{"test": name, **vars(test)} for name, test in tests.items()])
        caption = f"{effect}, by bin. Standard errors are {self.covariance}."
        adjusted_caption = f"{effect}, with splines and the selected controls."
        test_table = Table("Tests of a linear interaction.", rows.rename(columns=HEADINGS))
        return {
            "interaction_bins": build_table(caption, self.bins),
            "interaction_adjusted_bins": build_table(adjusted_caption, self.adjusted_bins),
            "interaction_tests": test_table,
        }

    def build_files(self) -> dict[str, pd.DataFrame | str]:
        return {"interaction_curves.csv": self.curves}

    def build_charts(self) -> dict[str, Chart]:
        return {
            "interaction": Chart(
                "The effect under each estimator, with 95% intervals for the bins. Below: the "
                "moderator's distribution.",
                partial(_draw_overlay, self),
                (7.5, 5.2),
            ),
            "interaction_bands": Chart(
                "The linear and kernel estimators, with pointwise (dark) and uniform (light) 95% "
                "bands." + BART_BAND_CAPTION * self._has_posterior_band,
                partial(_draw_bands, self),
                (7.5, 3.4),
            ),
        }

    def describe_methods(self) -> list[MethodDescription]:
        treatment, moderator = self.data.names[:2]
        form = "fully moderated " if self.data.fully_moderated else ""
        errors = "" if self.data.kernels else " and HC1 errors for the first two"
        splines = "a spline in the moderator"
        if not self.data.is_binary:
            splines += " and one in the treatment,"
        estimators = (
            f"The effect of {treatment} along {moderator} was estimated by {form}linear, binning "
            f"and kernel estimators, with {len(self.bins)} bins, a bandwidth of "
            f"{self.bandwidth:.3g}{errors}."
        )
        test = (
            f"Linearity was tested on the treatment-by-bin terms, given {splines} "
            f"and {len(self.selected)} further controls chosen by adaptive lasso, tuned in "
            f"{self.study.scheme_name} folds."
        )
        bart = "The curve was cross-checked by BART (Chipman, George and McCulloch 2010)"
        if not self.data.is_independent:
            bart += ", without its posterior band, which assumes independent rows of equal weight"
        return [
            MethodDescription(estimators, (BINNING_REFERENCE,)),
            MethodDescription(test, (ADJUSTMENT_REFERENCE,)),
            *[MethodDescription(f"{bart}.", (BART_REFERENCE,))] * self._has_bart,
            self.method,
        ]

    def _describe_verdict(self) -> str:
        effect = "the effect of {} along {}".format(*self.data.names)
        if np.isnan(self.p_value_adjusted):
            return f"There are too few independent units to test whether {effect} is linear."
        tests = f"adjusted test: {format_p_value(self.p_value_adjusted)}"
        if not np.isnan(self.p_value):
            tests += f"; plain binning: {format_p_value(self.p_value)}"
        if self.p_value < SIGNIFICANCE_LEVEL:
            outcome = "survives" if self.nonlinear else "does not survive"
            return f"The nonlinearity in {effect} {outcome} flexible controls ({tests})."
        if self.nonlinear:
            return f"With flexible controls, {effect} is nonlinear ({tests})."
        return f"There is no evidence that {effect} is nonlinear ({tests})."


def _draw_overlay(result: Interaction, figure: Figure) -> None:
    axes, histogram_axes = figure.subplots(2, sharex=True, height_ratios=[5, 1])
    treatment, moderator = result.data.names[:2]
    for name, curve in result.curves.groupby("estimator", sort=False):
        label, colour, style = CURVE_STYLES[name]
        axes.plot(curve["at"], curve["effect"], color=colour, linestyle=style, label=label)
    low, high = result.curves["at"].min(), result.curves["at"].max()
    shift = (high - low) / 150
    for bins, label, colour, side in (
        (result.bins, "Bins", "black", -shift),
        (result.adjusted_bins, "Bins, selected controls", "C1", shift),
    ):
        margin = bins["high"] - bins["effect"]
        axes.errorbar(bins["at"] + side, bins["effect"], margin, fmt="o", color=colour, label=label)
    _draw_background(axes, result)
    axes.set_ylabel(f"Effect of {treatment} on {result.study.outcome_label}")
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4, fontsize="small")
    edges = np.linspace(low - 3 * shift, high + 3 * shift, HISTOGRAM_BIN_COUNT + 1)
    _draw_histogram(histogram_axes, result.data, edges)
    histogram_axes.set_xlabel(moderator)


def _draw_bands(result: Interaction, figure: Figure) -> None:
    names = ["linear", "kernel"] + ["bart"] * result._has_posterior_band
    panels = figure.subplots(1, len(names), sharey=True)
    for axes, name in zip(panels, names, strict=True):
        curve = result.curves[result.curves["estimator"] == name]
        for low, high in (("uniform_low", "uniform_high"), ("low", "high")):
            axes.fill_between(curve["at"], curve[low], curve[high], color="C0", alpha=0.2, lw=0)
        axes.plot(curve["at"], curve["effect"], color="C0")
        _draw_background(axes, result)
        axes.set(title=CURVE_STYLES[name][0], xlabel=result.data.names[1])
    panels[0].set_ylabel(f"Effect of {result.data.names[0]}")


def _draw_background(axes: Axes, result: Interaction) -> None:
    axes.axhline(0, color="grey", linewidth=0.6)
    for index, gap in enumerate(result.find_support_gaps()):
        axes.axvspan(*gap, color="grey", alpha=0.15, lw=0, label=None if index else "No support")


def _draw_histogram(axes: Axes, data: Moderation, edges: np.ndarray) -> None:
    """Treated rows are drawn within all rows, so that a lack of common support shows."""
    axes.stairs(np.histogram(data.x, edges)[0], edges, fill=True, color="lightgrey")
    if data.is_binary:
        treated = np.histogram(data.x[data.d == data.d.max()], edges)[0]
        axes.stairs(treated, edges, fill=True, color="grey")
    axes.set_ylabel("Rows (dark:\ntreated)" if data.is_binary else "Rows")
