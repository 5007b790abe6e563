"""The step that reports a formula's coefficients and tests its form."""

from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from cv_schemes.families import get_family
from model_zoo.diagnostics import DiagnosticKind
from model_zoo.linear.groups import Groups
from workbench.inference.class_formula_fit import ClassFormulaFit
from workbench.inference.class_specification import (
    PROPORTIONAL_ODDS,
    RESET,
    ProportionalOddsCheck,
    check_proportional_odds,
    tabulate_class_reset_test,
)
from workbench.inference.declared import (
    describe_covariance,
    describe_covariance_method,
    list_design_warnings,
)
from workbench.inference.formula_fit import describe_scale, fit_formula
from workbench.inference.incidental import describe_conditioning
from workbench.inference.specification_tests import tabulate_specification_tests
from workbench.inference.variance_components import (
    INTRACLASS_CORRELATION,
    tabulate_variance_components,
)
from workbench.results.base import Chart, MethodDescription, Result, Table
from workbench.results.formatting import (
    HEADINGS,
    format_p_value,
    label_rows,
    list_interval_warnings,
)
from workbench.results.interval_plot import draw_intervals
from workbench.study import Study

MAX_PLOTTED_TERMS = 25
VARIANCE_HEADINGS = {
    "group": "Group",
    "variance": "Variance",
    "sd": "Standard deviation",
    "icc": "Intraclass correlation",
    "correlation": "Correlation",
}
ODDS_RATIO_HEADINGS = {
    "odds_ratio": "Odds ratio",
    "odds_ratio_low": "Low",
    "odds_ratio_high": "High",
}
SPECIFICATION_TESTS = MethodDescription(
    "The functional form was tested by RESET, which adds the square and cube of the fitted values, "
    "and by White's comparison of ordinary with weighted estimates, both with that covariance.",
    (
        "Ramsey, J. B. (1969). Tests for specification errors in classical linear least-squares "
        "regression analysis. Journal of the Royal Statistical Society B 31(2).",
        "White, H. (1980). Using least squares to approximate unknown regression functions. "
        "International Economic Review 21(1).",
    ),
)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Coefficients(Result):
    """The user's coefficients, and two tests of the formula's form.

    Attributes
    ----------
    coefficients : DataFrame
        term, estimate, se, df, low, high, p_value. Intervals are 95%. `model_se` is the textbook
        error, which assumes independent rows and a correct model; it is missing under weights.
        A class outcome adds odds_ratio, odds_ratio_low and odds_ratio_high. An ordinal one lists
        its thresholds first, and a multinomial one starts with the column `class`.
    specification : DataFrame
        test, statistic, terms, df, p_value, kind.
    covariance : str
        The type of standard error, in words.
    standard_deviations : Series
        Each column's standard deviation, or 1 if it holds only 0 and 1.
    strata : str or None
        The term that a conditional logit conditions on.
    clusters, absorbed : dict of str to int
        The number of levels of each clustering, and of each absorbed factor of the formula.
    sample_notes : list of str
        Sentences on the rows that inform no coefficient.
    variance_components : DataFrame
        group, term, variance, sd, icc, on the scale of the link. Empty without random effects.
    random_correlations : DataFrame
        group, term, correlation, for each pair of a grouping's effects.
    scale : str
        The scale of the coefficients, as a clause.
    classes : list of str
        The classes of an ordinal or multinomial outcome: the lowest, or the reference, first.
    proportional_odds : ProportionalOddsCheck or None
        For an ordinal outcome.
    family_parameters : dict of str to float
        The `theta`, `power` and `dispersion` of a family that has them.
    """

    title: ClassVar[str] = "Coefficients"
    ignores_model = True

    coefficients: pd.DataFrame
    specification: pd.DataFrame
    covariance: str
    standard_deviations: pd.Series
    method: MethodDescription
    strata: str | None
    clusters: dict[str, int]
    absorbed: dict[str, int]
    sample_notes: list[str]
    variance_components: pd.DataFrame
    random_correlations: pd.DataFrame
    scale: str
    classes: list[str]
    proportional_odds: ProportionalOddsCheck | None
    family_parameters: dict[str, float]

    def answers(self) -> list[str]:
        tests = self.specification.dropna(subset="p_value")
        labels = (f"{row.test}: {format_p_value(row.p_value)}" for row in tests.itertuples())
        p_values = "; ".join(labels)
        if tests.empty:
            verdict = "The formula's form cannot be tested on these rows."
        elif (smallest := tests["p_value"].min()) < 0.05:
            strength = "evidence" if smallest * len(tests) < 0.05 else "weak evidence"
            verdict = f"There is {strength} that the formula's form is wrong ({p_values})."
        else:
            verdict = (
                f"The tests of functional form find no fault ({p_values}), but they miss much."
            )
        sentences = self.proportional_odds.describe_result() if self.proportional_odds else []
        sentences += [verdict, f"Standard errors are {self.covariance}."]
        if self.classes:
            sentences.append(f"Coefficients are{self.scale.removeprefix(',')}.")
        sentences += [f"The {text}."] if (text := self._format_family_parameters()) else []
        if len(groups := self.variance_components.dropna(subset="icc")):
            values = " and ".join(f"{row.icc:.3f} for {row.group}" for row in groups.itertuples())
            sentences.append(f"Given the fixed terms, the intraclass correlation is {values}.")
        return sentences

    def _format_family_parameters(self) -> str:
        values = (f"{name} = {value:.4g}" for name, value in self.family_parameters.items())
        family = get_family(self.study.family).name.replace("_", " ")
        return f"{family} fit has {' and '.join(values)}" if self.family_parameters else ""

    def build_json_fields(self) -> dict[str, Any]:
        check = self.proportional_odds
        return {
            "coefficients": self.coefficients,
            **({"coefficient_classes": self.classes} if self.classes else {}),
            **({"proportional_odds": check.to_dict()} if check else {}),
            **({"family_parameters": self.family_parameters} if self.family_parameters else {}),
            "covariance": self.covariance,
            "coefficient_rows": len(self.study.y),
            "specification": self.specification,
            "clusters": self.clusters,
            "absorbed": self.absorbed,
            "sample_notes": self.sample_notes,
            "variance_components": self.variance_components,
            "random_correlations": self.random_correlations,
        }

    def tables(self) -> dict[str, Table]:
        caption = (
            f"Coefficients{self.scale}, with 95% intervals, "
            f"from {len(self.study.y):,} rows. "
            f"Standard errors are {self.covariance}."
        )
        caption += f" The {text}." if (text := self._format_family_parameters()) else ""
        if self.absorbed:
            factors = ", ".join(f"{name} ({count:,})" for name, count in self.absorbed.items())
            caption += f" Absorbed effects, with their numbers of levels: {factors}."
        if "odds_ratio" in self.coefficients and "class" not in self.coefficients:
            caption += " A term a|b is a threshold: the log odds of class a or lower, at 0."
        test_caption = "Tests of functional form. A small p-value speaks against the formula."
        variance_caption = (
            f"Variance components{describe_scale(self.study.family)}. The intraclass correlation "
            "is the grouping's fraction of the variance that the fixed terms leave."
        )
        table = self.coefficients
        ratios = table.filter(["class", "term", *ODDS_RATIO_HEADINGS])
        ratios = ratios.dropna(subset="odds_ratio") if self.classes else ratios.head(0)
        ratio_caption = (
            f"Odds ratios{self.scale.removeprefix(', in log odds')}, with 95% intervals."
        )
        parts = {
            "coefficients": (caption, table.drop(columns=ODDS_RATIO_HEADINGS, errors="ignore")),
            "odds_ratios": (ratio_caption, ratios),
            "variance_components": (variance_caption, self.variance_components),
            "random_correlations": ("Correlations of random effects.", self.random_correlations),
            "specification": (test_caption, self.specification),
        }
        headings = HEADINGS | VARIANCE_HEADINGS | ODDS_RATIO_HEADINGS
        tables = {
            name: Table(text, frame.rename(columns=headings))
            for name, (text, frame) in parts.items()
            if len(frame) or name == "coefficients"
        }
        return tables | (self.proportional_odds.build_tables() if self.proportional_odds else {})

    def build_charts(self) -> dict[str, Chart]:
        deviations = self.standard_deviations.drop("Intercept")
        slopes = self.coefficients[self.coefficients["term"].isin(deviations.index)]
        scaled = slopes[["estimate", "low", "high"]].set_axis(label_rows(slopes))
        scaled = scaled.mul(deviations[slopes["term"]].to_numpy(), axis=0)
        ranks = scaled["estimate"].abs().rank(ascending=False, method="first")
        rows, subject = scaled[ranks <= MAX_PLOTTED_TERMS], "Coefficients"
        if len(rows) == MAX_PLOTTED_TERMS:
            subject = f"The {MAX_PLOTTED_TERMS} largest coefficients"
        caption = f"{subject} per standard deviation (or from 0 to 1), with 95% intervals."

        axis_label = f"Change in {self.study.outcome}{self.scale}"
        draw = partial(draw_intervals, rows, axis_label, "C0")
        return {"coefficients": Chart(caption, draw, (7.0, 1.2 + 0.25 * len(rows)))}

    def describe_methods(self) -> list[MethodDescription]:
        icc = [INTRACLASS_CORRELATION] if len(self.variance_components) else []
        tests = [RESET if self.classes else SPECIFICATION_TESTS]
        tests += [PROPORTIONAL_ODDS] if self.proportional_odds else []
        return [*describe_conditioning(self.strata), self.method, *icc, *tests]


def coefficients(study: Study) -> Coefficients:
    """Estimate the coefficients, with errors and tests that follow the declared dependence.

    Parameters
    ----------
    study : Study
        Only its complete rows are used.

    Returns
    -------
    Coefficients

    Examples
    --------
    >>> from cv_schemes import GroupFolds
    >>> from workbench import Study
    >>> rows = pd.DataFrame({"x": np.arange(60) % 7, "school": np.arange(60) // 5})
    >>> rows["y"] = 2 * rows["x"] + np.sin(rows["school"])
    >>> coefficients(Study(rows, "y ~ x", dependence=[GroupFolds("school")])).covariance
    'clustered by school (12 clusters)'
    """
    study = study.complete_cases
    fit = fit_formula(study, study.formula, study.focus)
    table = fit.tabulate_coefficients()
    factors, kernels = fit.columns.encode_absorbed(study.X), fit.regression.kernels
    absorbed = {
        name: len(Groups.from_columns(study.X, columns)[0].index)
        for name, columns in zip(study.formula.absorbed_names, study.formula.absorbed, strict=True)
    }
    notes = [*(item.message for item in fit.diagnostics), *list_design_warnings(study, kernels)]
    notes += [
        f"The {codes.max() + 1:,} effects of {block.term} are absorbed, and not listed."
        for block, codes in zip(fit.columns.absorbed, factors, strict=True)
        if block.term.text not in absorbed and block.term not in fit.dummy_terms
    ]
    if any(factor.is_smooth for factor in study.formula.factors):
        notes.append("For the coefficient table, smooths were fitted without their penalty.")
    raw = fit.columns.build_raw_matrix(study.X) if fit.columns.design.origins else fit.matrix
    is_indicator = ((raw == 0) | (raw == 1)).all(axis=0)
    variances, correlations = tabulate_variance_components(fit, study.X, study.w)
    if isinstance(fit, ClassFormulaFit):
        table, classes = _add_odds_ratios(table, fit.names[1:]), fit.classes
        specification, check = tabulate_class_reset_test(fit), check_proportional_odds(fit)
    else:
        classes, specification, check = [], tabulate_specification_tests(fit), None
    return Coefficients(
        study=study,
        coefficients=table,
        specification=specification,
        covariance=describe_covariance(kernels),
        standard_deviations=pd.Series(np.where(is_indicator, 1, raw.std(axis=0)), fit.names),
        method=describe_covariance_method(kernels),
        strata=fit.strata,
        clusters={k.cluster_name: k.site_count for k in kernels if k.cluster_name},
        absorbed=absorbed,
        sample_notes=[d.message for d in fit.diagnostics if d.kind is DiagnosticKind.DROPPED_ROWS],
        variance_components=variances,
        random_correlations=correlations,
        scale=fit.describe_scale(),
        classes=classes,
        proportional_odds=check,
        family_parameters=fit.estimate_family_parameters(),
        warnings=(*notes, *list_interval_warnings(table)),
    )


def _add_odds_ratios(table: pd.DataFrame, slope_names: list[str]) -> pd.DataFrame:
    """Return `table` with the odds ratios and intervals of the slopes that have an error."""
    slopes = table[table["term"].isin(slope_names) & table["se"].notna()]
    with np.errstate(over="ignore"):
        ratios = np.exp(slopes[["estimate", "low", "high"]])
    return table.join(ratios.set_axis(list(ODDS_RATIO_HEADINGS), axis=1))
