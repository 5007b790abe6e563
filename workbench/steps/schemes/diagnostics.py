"""The `diagnose` step: dependence among the hypothesis' residuals."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd

from cv_schemes.dependence.base import MIN_CORRELATION
from cv_schemes.diagnostics import Variogram
from cv_schemes.families import get_family
from cv_schemes.splitters import Splitter
from workbench.results.base import Chart, Result, Table
from workbench.steps.schemes.plots import (
    draw_autocorrelation,
    draw_group_means,
    draw_residuals,
    draw_variogram,
)
from workbench.steps.schemes.residuals import Residuals
from workbench.steps.schemes.undeclared import find_undeclared
from workbench.study import Study

STATISTIC_COLUMNS = ["scheme", "statistic", "between", "estimate", "p_value", "effective_rows"]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Diagnosis(Result):
    """Dependence among the residuals of the hypothesis.

    Attributes
    ----------
    statistics : DataFrame
        A correlation for each kind of related rows, and the effective sample size that it implies.
    duplicates : DataFrame
        By scheme, the rows tested while a copy of them is trained on.
    has_excess_duplicates : bool
        Whether there are more duplicate rows than expected under independence.
    undeclared : DataFrame
        With no dependence declared: the flags worth adding, and the evidence.
    declarations : list of str
        For each of those rows, the flag or, for a Python caller, the splitter.
    autocorrelation, variogram
        By lag and by distance, if time or space is declared.
    residuals : Residuals
        Holds the hypothesis' predictions (``mean``) and Pearson residuals (``fitted``).
    """

    title = "Dependence in the residuals"
    is_detail = True

    statistics: pd.DataFrame
    duplicates: pd.DataFrame
    has_excess_duplicates: bool
    undeclared: pd.DataFrame
    declarations: list[str]
    autocorrelation: pd.DataFrame | None
    variogram: Variogram | None
    residuals: Residuals

    @property
    def _residual_name(self) -> str:
        return (
            "your model's held-out errors" if self.study.has_model else "your formula's residuals"
        )

    def answers(self) -> list[str]:
        """State the dependence with the smallest effective sample size, or the flags to add."""
        if declarations := ", ".join(self.declarations):
            return [f"The residuals show dependence that is not declared: {declarations}."]
        if not self.study.dependence:
            return ["No id, date or coordinate column shows dependence in the residuals."]
        table = self.statistics
        if table.empty and self.study.formula.absorbed:
            return [
                "The fixed effects absorb each declared group's mean. Dependence within a group, "
                "as over time, is not measured here, but the intervals allow for it."
            ]
        significant = table[
            (table["p_value"] * len(table) < 0.05) & (table["estimate"] > MIN_CORRELATION)
        ]
        if significant.empty:
            return ["The residuals show no clear sign of the declared dependence."]
        row = next(significant.sort_values("effective_rows").itertuples())
        return [
            f"Residuals are alike between {row.between} ({row.statistic} {row.estimate:.2f}): for "
            f"estimating a mean, the {len(self.study.y):,} rows are worth about "
            f"{row.effective_rows:,.0f} independent ones."
        ]

    def build_json_fields(self) -> dict[str, Any]:
        """Return the key ``diagnostics``."""
        fields = {
            "statistics": self.statistics,
            "duplicates": self.duplicates,
            "undeclared": self.undeclared,
            "autocorrelation": self.autocorrelation,
            "variogram": self.variogram.table if self.variogram else None,
            "range": self.variogram.range if self.variogram else None,
        }
        return {"diagnostics": {key: value for key, value in fields.items() if value is not None}}

    def tables(self) -> dict[str, Table]:
        """Return the non-empty tables of statistics, flags to add and duplicates."""
        headings = {"p_value": "p", "effective_rows": "effective rows"}
        tables = {
            "diagnostics": Table(
                f"Correlation of {self._residual_name}, with one-sided p-values. A trend that "
                "the formula misses also shows here.",
                self.statistics.rename(columns=headings),
            ),
            "undeclared": Table(
                "Dependence that is not declared.", self.undeclared.rename(columns=headings)
            ),
            "duplicates": Table(
                "Rows tested while a row with the same predictors and outcome is trained on. With "
                "discrete variables, many are alike by chance.",
                self.duplicates[self.duplicates["rows"] > 0],
            ),
        }
        return {name: table for name, table in tables.items() if len(table.frame)}

    def build_charts(self) -> dict[str, Chart]:
        """Chart the autocorrelation function and the variogram, or else the residuals."""
        charts = {}
        if self.autocorrelation is not None:
            draw = partial(draw_autocorrelation, table=self.autocorrelation)
            charts["autocorrelation"] = Chart("Autocorrelation of the residuals.", draw, (7.0, 3.0))
        if self.variogram is not None:
            draw = partial(draw_variogram, variogram=self.variogram)
            caption = "Variogram of the residuals: where it levels off, places are unrelated."
            charts["variogram"] = Chart(caption, draw, (7.0, 3.2))
        return charts or {"residuals": self._build_residual_chart()}

    def _build_residual_chart(self) -> Chart:
        residuals, size = self.residuals, (7.0, 3.0)
        for dependence in residuals.list_dependences(self.study.dependence):
            if dependence.has_clusters and not residuals.is_absorbed(dependence):
                values = residuals.compute_for_dependence(dependence)
                draw = partial(draw_group_means, residuals=values, groups=dependence.unit_codes)
                caption = "Mean residual of each group or community. Steeper means more dependence."
                return Chart(caption, draw, size)
        family = get_family(self.study.family)
        predicted, label = family.summarize_predictions(self.study.y, residuals.mean)
        draw = partial(draw_residuals, predicted=predicted, residuals=residuals.fitted, label=label)
        return Chart(f"{self._residual_name.capitalize()} against its predictions.", draw, size)


def diagnose(study: Study) -> Diagnosis:
    """Measure the declared dependence in the hypothesis' residuals, or search for undeclared.

    Parameters
    ----------
    study : Study
        Without `dependence`, columns that look like ids, dates or coordinates are tested.

    Returns
    -------
    Diagnosis
        With the DataFrames ``statistics``, ``duplicates`` and ``undeclared``.
    """
    residuals = Residuals(study)
    rows, correlograms = [], {}
    for dependence in residuals.list_dependences(study.dependence):
        if residuals.is_absorbed(dependence):
            continue
        values = residuals.compute_for_dependence(dependence)
        for statistic, between, correlation in dependence.compute_statistics(values):
            effective_rows = max(len(values) / correlation.design_effect, 1)
            labels = _get_scheme_name(study, dependence.splitter), statistic, between
            rows.append((*labels, correlation.estimate, correlation.p_value, effective_rows))
        correlograms.update(dependence.compute_correlograms(values))
    undeclared, declarations = find_undeclared(study, residuals)
    warnings = [
        f"Residuals are alike between {row.between} ({row.statistic} {row.estimate:.2f}), so "
        f"scores may be too high and intervals too narrow. Add {declaration}."
        for row, declaration in zip(undeclared.itertuples(), declarations, strict=True)
    ]
    duplicates = residuals.duplicates
    leaked = {name: duplicates.count_leaked_rows(study.get_splits(name)) for name in study.schemes}
    if duplicates.is_excessive and (count := leaked[study.scheme_name]):
        warnings.append(
            f"{count:,} rows are tested while a duplicate, equal in every predictor and the "
            "outcome, is trained on. If they are the same observation, drop the copies or group "
            "them."
        )
    return Diagnosis(
        study=study,
        statistics=pd.DataFrame(rows, columns=STATISTIC_COLUMNS),
        duplicates=pd.DataFrame(leaked.items(), columns=["scheme", "rows"]),
        has_excess_duplicates=duplicates.is_excessive,
        undeclared=undeclared,
        declarations=declarations,
        autocorrelation=correlograms.get("autocorrelation"),
        variogram=correlograms.get("variogram"),
        residuals=residuals,
        warnings=tuple(warnings),
    )


def _get_scheme_name(study: Study, splitter: Splitter) -> str:
    """Return the key in `study.schemes`, where a second splitter of a kind adds its columns."""
    qualified_name = f"{splitter.name}:{','.join(splitter.columns)}"
    return qualified_name if qualified_name in study.schemes else splitter.name
