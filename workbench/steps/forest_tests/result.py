"""The result of the `forest` step, and its figure of effect curves."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import pandas as pd

from cv_schemes.families import get_family
from cv_schemes.typing import FloatArray
from workbench.results.base import Chart, MethodDescription, Result, Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

ALPHA = 0.05
MENTCH_2016 = (
    "Mentch, L. and Hooker, G. (2016). Quantifying uncertainty in random forests via confidence "
    "intervals and hypothesis tests. Journal of Machine Learning Research 17(26)."
)
MEINSHAUSEN = (
    "Meinshausen, N., Meier, L. and Bühlmann, P. (2009). P-values for high-dimensional "
    "regression. Journal of the American Statistical Association 104(488)."
)
WAGER = (
    "Wager, S., Hastie, T. and Efron, B. (2014). Confidence intervals for random forests: the "
    "jackknife and the infinitesimal jackknife. Journal of Machine Learning Research 15(48)."
)
TEST_DESCRIPTIONS = {
    "covariance": MethodDescription(
        "Each feature was tested by generalised and projected covariance measures, combined by "
        "Simes's rule. The other variables were adjusted for by an additive spline fit and "
        "cross-fitted random forests.",
        (
            "Shah, R. D. and Peters, J. (2020). The hardness of conditional independence testing "
            "and the generalised covariance measure. Annals of Statistics 48(3).",
            "Lundborg, A. R., Kim, I., Shah, R. D. and Samworth, R. J. (2024). The projected "
            "covariance measure for assumption-lean variable significance testing. Annals of "
            "Statistics 52(6).",
        ),
    ),
    "chi_square": MethodDescription(
        "Each feature was tested by comparing the predictions of forests with it intact and "
        "permuted, at held-out points, and doubling the median p-value of {splits} splits.",
        (MENTCH_2016, MEINSHAUSEN),
    ),
    "tree_exchange": MethodDescription(
        "Each feature was tested by exchanging trees between forests with it intact and permuted, "
        "and doubling the median p-value of {splits} splits.",
        (
            "Coleman, T., Peng, W. and Mentch, L. (2022). Scalable and efficient hypothesis "
            "testing with random forests. Journal of Machine Learning Research 23(170).",
            MEINSHAUSEN,
        ),
    ),
    "additivity": MethodDescription(
        "Additivity was tested on a grid for each pair of features, in a forest grown on the "
        "residuals of an additive spline fit. Pairs were combined by Simes's rule.",
        (
            "Mentch, L. and Hooker, G. (2017). Formal hypothesis tests for additive structure in "
            "random forests. Journal of Computational and Graphical Statistics 26(3).",
        ),
    ),
}
MAX_PANELS = 12
PANELS_PER_ROW = 3


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ForestResult(Result):
    """Tests of features, and their effect curves.

    Attributes
    ----------
    tests : DataFrame
        `features` (a list of names), `p_value`, and Holm's `p_value_adjusted`.
    min_p_values : ndarray
        Per test, about the p-value of an exact linear effect. 0 unless `test` is covariance.
    curves : DataFrame
        Per `feature` and `value` (or factor `level`): `estimate`, `se`, the pointwise `low` and
        `high`, and the simultaneous `band_low` and `band_high`.
    limits : tuple of str
        The limits on the trees that a long or wide table reached.
    units : str
        The units of dependence, in words.
    n_trees, curve_trees : int
        Trees per forest in the tests, and in the forest of the curves.
    test, splits, at, level : see `forest_tests`
    """

    title: ClassVar[str] = "Forest tests"
    ignores_model = True

    test: str
    tests: pd.DataFrame
    min_p_values: FloatArray
    curves: pd.DataFrame
    units: str
    n_trees: int
    curve_trees: int
    limits: tuple[str, ...]
    splits: int
    at: str
    level: float

    def answers(self) -> list[str]:
        labels, p = self.tests["features"].map(" + ".join), self.tests["p_value_adjusted"]
        family = get_family(self.study.family)
        scale = "" if family.is_least_squares else f" in the {family.mean_name}"
        claim = f"help in predicting {self.study.outcome}"
        if self.test == "additivity":
            claim = f"an interaction{scale}"
        has_power = self.min_p_values * p.count() <= ALPHA
        masks = p <= ALPHA, (p > ALPHA) & has_power, (p > ALPHA) & ~has_power
        significant, not_significant, underpowered = (", ".join(labels[mask]) for mask in masks)
        sentences = [f"Evidence of {claim}: {significant}."] if significant else []
        if not_significant:
            sentences.append(
                f"No clear evidence of {claim}: {not_significant}. That does not rule it out."
            )
        if underpowered:
            sentences.append(
                f"These rows cannot tell for {underpowered}: even an exact linear effect would "
                "hardly be significant. That happens with a trend, whose changes you can test "
                "instead, and with a variable that varies in only a few units."
            )
        adjusted = f", adjusted for {p.count()} tests" if p.count() > 1 else ""
        basis = f"This is at the {ALPHA:.0%} level{adjusted}, with {self.units} as the units."
        return [*sentences, basis] if sentences else ["No feature could be tested."]

    def build_json_fields(self) -> dict[str, Any]:
        tests = self.tests.assign(min_p_value=self.min_p_values, test=self.test)
        return {"forest": tests, "forest_curves": self.curves}

    def tables(self) -> dict[str, Table]:
        frame = self.tests.assign(features=self.tests["features"].map(" + ".join))
        frame.columns = ["Features", "p-value", "Adjusted p-value"]
        return {"forest_tests": Table(f"The {self.test.replace('_', '-')} test", frame)}

    def build_files(self) -> dict[str, pd.DataFrame | str]:
        return {"forest_curves.csv": self.curves} if len(self.curves) else {}

    def build_charts(self) -> dict[str, Chart]:
        names = self.curves["feature"].unique()
        others = "averaged over the rows" if self.at == "average" else "the rest at their means"
        caption = (
            f"The forest's prediction as each variable moves, {others}. The {self.level:.0%} bands "
            "(dark: each point; light: the whole curve) cover the forest's expected prediction, "
            "which is flatter than the truth."
        )
        charts = {}
        for page, start in enumerate(range(0, len(names), MAX_PANELS), start=1):
            frame = self.curves[self.curves["feature"].isin(names[start : start + MAX_PANELS])]
            size = 8.0, 0.8 + 2.2 * _compute_panel_grid(frame)[0]
            name = "forest_curves" + (f"_{page}" if page > 1 else "")
            charts[name] = Chart(caption, partial(_draw_curves, frame, self._axis_label), size)
        return charts

    def describe_methods(self) -> list[MethodDescription]:
        test = TEST_DESCRIPTIONS[self.test]
        subsamples = "small subsamples" if self.test == "tree_exchange" else "halves"
        text = (
            f"{test.text.format(splits=self.splits)} Each forest had {self.n_trees} trees, grown "
            f"on {subsamples} of the {self.units}. P-values were adjusted by Holm's method."
        )
        curves = MethodDescription(
            f"Effect curves come from a forest of {self.curve_trees} trees. Their bands use the "
            f"infinitesimal jackknife over {self.units}, corrected for Monte Carlo noise, and "
            "cover the forest's expected prediction.",
            (MENTCH_2016, WAGER),
        )
        method = MethodDescription(" ".join([text, *self.limits]), test.references)
        return [method, curves] if len(self.curves) else [method]

    @property
    def _axis_label(self) -> str:
        outcome, family = self.study.outcome, get_family(self.study.family)
        if family.is_categorical:
            return f"{family.mean_name.capitalize()} of {outcome}"
        if self.study.formula.offset_text and family.link_function.can_remove_offset:
            return f"{outcome} {family.link_function.offset_description}"
        return f"Predicted {outcome}"


def _draw_curves(curves: pd.DataFrame, scale: str, figure: Figure) -> None:
    """Panels share their vertical axis, so that effects can be compared."""
    panels = list(figure.subplots(*_compute_panel_grid(curves), sharey=True, squeeze=False).flat)
    for name, curve in curves.groupby("feature", sort=False):
        axes = panels.pop(0)
        if len(curve) <= 2 or curve["value"].isna().all():
            _draw_points(axes, curve)
        else:
            _draw_line(axes, curve)
        axes.set_xlabel(str(name))
    for axes in panels:
        axes.remove()
    figure.supylabel(scale, fontsize="medium")


def _compute_panel_grid(curves: pd.DataFrame) -> tuple[int, int]:
    count = curves["feature"].nunique()
    return -(-count // PANELS_PER_ROW), min(count, PANELS_PER_ROW)


def _draw_line(axes: Axes, curve: pd.DataFrame) -> None:
    for low, high, alpha in (("band_low", "band_high", 0.15), ("low", "high", 0.25)):
        axes.fill_between(curve["value"], curve[low], curve[high], color="C0", alpha=alpha, lw=0)
    axes.plot(curve["value"], curve["estimate"], color="C0", marker=".", markersize=3)


def _draw_points(axes: Axes, curve: pd.DataFrame) -> None:
    indices = range(len(curve))
    for low, high, alpha in (("band_low", "band_high", 0.2), ("low", "high", 0.4)):
        axes.vlines(indices, curve[low], curve[high], color="C0", alpha=alpha, lw=4)
    axes.plot(indices, curve["estimate"], "o", color="C0", markersize=4)
    labels = [
        level[:18] if isinstance(level, str) else f"{value:g}"
        for level, value in zip(curve["level"], curve["value"], strict=True)
    ]
    axes.set_xticks(indices, labels, rotation=90 if sum(map(len, labels)) > 24 else 0)
    axes.set_xlim(-0.5, len(curve) - 0.5)
