"""The effect of one variable or term under the user's formula, the refit, and cross-fitting."""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from cv_schemes.errors import InputError
from model_zoo.diagnostics import format_names
from model_zoo.formula import Formula, Term, parse
from workbench.inference.class_specification import list_odds_warnings
from workbench.inference.cross_fitting import estimate_cross_fitted_effects
from workbench.inference.declared import describe_covariance, describe_covariance_method
from workbench.inference.double_selection import select_focus_predictors
from workbench.inference.estimands import Estimand, build_estimand
from workbench.inference.event_study import EventStudy
from workbench.inference.formula_fit import FormulaFit, fit_formula
from workbench.inference.incidental import describe_conditioning
from workbench.inference.marginal_effects import list_dominant_row_warnings
from workbench.results.base import Chart, MethodDescription, Result, Table
from workbench.results.formatting import (
    HEADINGS,
    format_interval,
    label_rows,
    list_interval_warnings,
)
from workbench.results.interval_plot import draw_intervals
from workbench.results.term_names import format_term_name
from workbench.study import Study

MAX_TREATMENTS = 6
# Cross-fitting grows trees for each class.
MAX_CROSS_FITTED_CLASSES = 12
MODELS = ["hypothesis", "refit", "cross_fitted"]
MAX_SENTENCES = 4
# A product that multiplies an average effect's standard error by more than this extrapolates.
MAX_ERROR_INFLATION = 2
EFFECT_COLUMNS = [
    "model",
    "term",
    "class",
    "scale",
    "estimate",
    "se",
    "df",
    "low",
    "high",
    "p_value",
]
DOUBLE_SELECTION = MethodDescription(
    "The effect of interest was estimated again with the terms selected for the outcome and those "
    "selected for the variable itself (double selection).",
    (
        "Belloni, A., Chernozhukov, V. and Hansen, C. (2014). Inference on treatment effects after "
        "selection among high-dimensional controls. Review of Economic Studies 81(2).",
    ),
)
CROSS_FITTING = MethodDescription(
    "It was also estimated in a partially linear model, with boosted trees for the controls, "
    "cross-fitted over the declared units.",
    (
        "Chernozhukov, V. et al. (2018). Double/debiased machine learning for treatment and "
        "structural parameters. Econometrics Journal 21(1).",
    ),
)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class FocusEffects(Result):
    """The effect of the study's focus, three ways.

    Attributes
    ----------
    effects : DataFrame
        model (hypothesis, refit, cross_fitted), term, scale, estimate, se, df, low, high, p_value.
        An ordinal or multinomial outcome adds `class`.
    formula : str
        The right side behind the `refit` rows: the refit, and the terms that predict the focus.
    selected_terms : list of str
        The terms that are there only because they predict the focus.
    coefficients : DataFrame
        The user's coefficients of the terms in the focus. `effect` names the matching `term` of
        `effects`, for a level's main effect.
    reference : str or None
        The reference level of a categorical focus.
    refit_changed, refit_rejected : bool
        Whether `formula` has terms from the refit, and whether the refit was rejected.
    strata : str or None
        The term that a conditional logit conditions on.
    coefficient_scale : str
        The scale of `coefficients`, as a clause.
    units : dict of str to str
        The unit of each `term` of `effects`, in words.
    omitted_terms : list of str
        The refit's terms that were left out because they would change the meaning of the focus.
    extrapolating_terms : list of str
        The refit's products with the focus that were left out for lack of overlap.
    has_copy : bool
        Whether double selection found terms that reproduce the focus.
    event_study : EventStudy or None
        If the focus is a factor of periods.
    caveats : list of str
        Sentences on assumptions of the user's formula that a test rejects.
    """

    title: ClassVar[str] = "Does the effect survive?"

    effects: pd.DataFrame
    formula: str
    selected_terms: list[str]
    coefficients: pd.DataFrame
    reference: str | None
    refit_changed: bool
    refit_rejected: bool
    strata: str | None
    covariance: str
    method: MethodDescription
    coefficient_scale: str
    units: dict[str, str]
    omitted_terms: list[str]
    extrapolating_terms: list[str]
    has_copy: bool
    event_study: EventStudy | None
    caveats: list[str]

    @property
    def model_labels(self) -> dict[str, str]:
        """A label for each model that is shown. An unchanged formula is shown once."""
        labels = {
            "hypothesis": self._formula_name.capitalize(),
            "refit": "Refit",
            "cross_fitted": "Cross-fitted",
        }
        if not self.refit_changed:
            labels["refit"] = "Double selection"
            if not self.selected_terms:
                del labels["refit"]
        return labels

    def summarise(self) -> list[str]:
        """Return sentences on each effect, with its scale, and on what was compared."""
        groups = self.effects.groupby("term", sort=False)
        terms = [_select_largest_class(rows).set_index("model") for _, rows in groups]
        if self.event_study:  # The periods have a plot, and the last row is their mean.
            terms = terms[-1:]
        # Levels with a clear effect come first.
        terms.sort(key=lambda rows: not (rows["p_value"] < 0.05).any())
        sentences = [self._describe_effect(rows) for rows in terms[:MAX_SENTENCES]]
        sentences += self.caveats
        if others := [rows.loc["hypothesis"] for rows in terms[MAX_SENTENCES:]]:
            intervals = "; ".join(
                f"{self._name_effect(row)} {format_interval(row)}" for row in others
            )
            sentences.append(f"The other levels under {self._formula_name}: {intervals}.")
        if self.event_study:
            sentences.append(self.event_study.describe_test())
        if self.extrapolating_terms:
            sentences.append(
                f"The refit's {format_names(self.extrapolating_terms)} is left out of this "
                f"comparison: it would extrapolate the effect to rows where {self.study.focus} "
                "hardly varies."
            )
        elif self.omitted_terms:
            sentences.append(
                f"The refit's {format_names(self.omitted_terms)} would change what "
                f"{self.study.focus} means, and is left out of this comparison."
            )
        elif not self.refit_changed:
            reason = (
                f"The refit predicted no better than {self._formula_name}, so its terms were "
                "not used"
                if self.refit_rejected
                else f"The refit added nothing to {self._formula_name}"
            )
            suffix = "" if self.selected_terms else ", and there is no second formula to compare"
            sentences.append(f"{reason}{suffix}.")
        if len(terms) == 1 and "cross_fitted" in terms[0].index:
            interval = format_interval(terms[0].loc["cross_fitted"])
            label = terms[0].loc["cross_fitted"].get("class")
            subject = "" if pd.isna(label) else f" for {label}"
            sentences.append(f"The cross-fitted estimate{subject} is {interval}.")
        return sentences

    @property
    def _formula_name(self) -> str:
        return "the linear formula" if self.study.has_model else "your formula"

    def answers(self) -> list[str]:
        sentences = self.summarise()
        if self.selected_terms:
            sentences.append(
                f"Double selection added terms that predict {self.study.focus}: "
                f"{format_names(self.selected_terms)}."
            )
        if self.has_copy:
            sentences.append(
                f"{self.study.focus} is a function of the other variables. Double selection did "
                "not add that function, and there is no cross-fitted estimate."
            )
        return sentences

    def _describe_effect(self, rows: pd.DataFrame) -> str:
        before, after = rows.loc["hypothesis"], rows.loc["refit"]
        estimates = f"its {before['scale']} is {format_interval(before)}"
        if "refit" in self.model_labels:
            model = "the refit" if self.refit_changed else "double selection"
            if self.refit_changed and self.selected_terms:
                model = "the refit with double selection"
            scale = "" if after["scale"] == before["scale"] else f"its {after['scale']} is "
            estimates += (
                f" under {self._formula_name} and {scale}{format_interval(after)} under {model}"
            )
        unit, finding = self.units[before["term"]], self._judge_effect(rows)
        is_average = before["scale"] == "average marginal effect"
        # With a single coefficient, the average effect is 0 only if that coefficient is.
        has_direction = is_average and self.coefficients["p_value"].lt(0.05).tolist() == [True]
        is_size = has_direction and finding.startswith("is not clear") and "class" not in rows
        subject = "size of the effect" if is_size else "effect"
        sentence = f"The {subject} of {self._name_effect(before)} {finding}: {estimates}, {unit}."
        if pd.notna(before.get("class")):
            sentence += self._describe_other_classes(before, finding)
        if is_average:
            sentence += self._describe_coefficients(before["term"])
        return sentence

    def _name_effect(self, row: pd.Series) -> str:
        name, label = format_term_name(row["term"]), row.get("class")
        return name if pd.isna(label) else f"{name} on {self.study.outcome} = {label}"

    def _judge_effect(self, rows: pd.DataFrame) -> str:
        """Return the verdict on one quantity, whose `rows` are indexed by model."""
        if "refit" not in self.model_labels:
            return _describe_significance(rows.loc["hypothesis"], self._formula_name)
        check = "the refit" if self.refit_changed else "double selection"
        return _compare_estimates(rows.loc["hypothesis"], rows.loc["refit"], check)

    def _describe_other_classes(self, largest: pd.Series, verdict: str) -> str:
        """Return the other classes' verdicts on the term of the row `largest`, with `verdict`."""
        table, labels = self.effects, defaultdict[str, list[str]](list)
        others = table[(table["term"] == largest["term"]) & (table["class"] != largest["class"])]
        for label, rows in others.groupby("class", sort=False):
            labels[self._judge_effect(rows.set_index("model"))].append(label)
        if list(labels) == [verdict]:
            return " That class has the largest effect, and the others get the same verdict."
        clauses = [f"for {format_names(names)} it {text}" for text, names in labels.items()]
        return f" That class has the largest effect; {'; '.join(clauses)}." if clauses else ""

    def _describe_coefficients(self, term: str) -> str:
        """Return the coefficients of a numeric focus, or that of one level, as a sentence."""
        table = self.coefficients
        if self.reference is not None:
            table = table[table["effect"] == term]
        if table.empty or "class" in table:  # A multinomial coefficient compares only two classes.
            return ""
        rows = table.head(MAX_SENTENCES).iterrows()
        intervals = [
            f"of {format_term_name(row['term'])} is {format_interval(row)}" for _, row in rows
        ]
        more = f" It has {len(table) - MAX_SENTENCES} more." if len(table) > MAX_SENTENCES else ""
        scale = self.coefficient_scale
        return f" In {self._formula_name} the coefficient {', and '.join(intervals)}{scale}.{more}"

    def build_json_fields(self) -> dict[str, Any]:
        return {
            "focus": self.effects,
            "focus_formula": self.formula,
            "focus_coefficients": self.coefficients.drop(columns="effect"),
            "focus_reference": self.reference,
            "focus_rows": len(self.study.y),
            **({"event_study": self.event_study.to_dict()} if self.event_study else {}),
        }

    def tables(self) -> dict[str, Table]:
        units = " and then ".join(dict.fromkeys(self.units.values()))
        caption = (
            f"The effect of {self.study.focus}, {units}, with 95% intervals, from "
            f"{len(self.study.y):,} rows. Standard errors are {self.covariance}."
        )
        displayed = self.effects.assign(model=self.effects["model"].map(self.model_labels))
        displayed = displayed.dropna(subset="model")
        return {"focus": Table(caption, displayed.rename(columns=HEADINGS))}

    def build_charts(self) -> dict[str, Chart]:
        if self.event_study:
            caption = (
                f"{self.study.focus} by period under {self._formula_name}, with 95% intervals."
            )
            label = f"Effect on {self.study.outcome}{self.coefficient_scale}"
            return {"event_study": Chart(caption, partial(self.event_study.draw, label))}
        caption = f"The effect of {self.study.focus} under each model, with 95% intervals."
        displayed = self.effects[self.effects["model"].isin(self.model_labels)]
        rows = pd.concat(part for _, part in displayed.groupby(label_rows(displayed), sort=False))
        rows.index = label_rows(rows) + ": " + rows["model"].map(self.model_labels)
        colours = [f"C{MODELS.index(model)}" for model in rows["model"]]
        draw = partial(draw_intervals, rows, f"Effect on {self.study.outcome_label}", colours)
        return {"focus": Chart(caption, draw, (7.0, 1.2 + 0.3 * len(self.effects)))}

    def describe_methods(self) -> list[MethodDescription]:
        cross_fitting = [CROSS_FITTING] if (self.effects["model"] == "cross_fitted").any() else []
        return [*describe_conditioning(self.strata), DOUBLE_SELECTION, *cross_fitting, self.method]


def focus_effects(
    study: Study, refit_formula: str, *, cross_fit: bool = True, refit_rejected: bool = False
) -> FocusEffects:
    """Estimate the effect of `study.focus` under the formula, under the refit, and cross-fitted.

    A search for terms that predict the outcome can miss one that matters little for the outcome but
    much for the focus. So the search runs again with the focus as its target, and the effect is
    estimated with both sets of terms.

    Parameters
    ----------
    study : Study
    refit_formula : str
        The selected formula, with or without its left side.
    cross_fit : bool
        Whether to add the estimate from boosted trees.
    refit_rejected : bool
        Whether the refit predicted no better than the user's formula. Its terms are then not used.

    Returns
    -------
    FocusEffects
    """
    if (focus := study.focus) is None:
        raise InputError("The study has no focus. Name the variable of interest with --focus.")
    study = study.complete_cases
    fit = fit_formula(study, study.formula, focus)
    estimand, strata = build_estimand(study, focus, fit), fit.strata
    tables = dict.fromkeys(["hypothesis", "refit"], estimand.estimate(fit))
    caveats = list_odds_warnings(fit)
    if focus in study.variables:
        caveats += list_dominant_row_warnings(fit, study.w, study.rows)
    proposed = (
        study.formula if refit_rejected else parse(refit_formula).absorb(*study.formula.absorbed)
    )
    refit = estimand.restrict_formula(proposed)
    omitted_terms = [term.text for term in proposed.terms if term not in refit.terms]
    selection = select_focus_predictors(study, estimand, refit)
    added = [
        t for t in selection.terms if estimand.restrict_formula(refit.add_terms(t)).rhs != refit.rhs
    ]
    extrapolating = _find_extrapolating_products(study, estimand, refit.add_terms(*added))
    refit = refit.select_terms(lambda term: term not in extrapolating)
    refit_changed = _collect_term_texts(refit) != _collect_term_texts(study.formula)
    refit = refit.add_terms(*added)
    if refit_changed or added:
        fit = fit_formula(study, refit, focus)
        tables["refit"] = estimand.estimate(fit)
    table, kernels, notes = tables["refit"], fit.regression.kernels, []
    has_partial_model = cross_fit and not selection.has_copy and table["estimate"].notna().any()
    if has_partial_model and estimand.controls is not None:
        # Trees underfit a strong curve in both targets, and the product of those errors is a bias.
        selected = (term for term in refit.terms if not estimand.contains(term))
        controls = estimand.controls.add_terms(*selected)
        if (estimates := _cross_fit(study, estimand, controls, fit)) is None:
            notes.append(
                f"There is no cross-fitted estimate. It needs folds, a focus of at most "
                f"{MAX_TREATMENTS + 1} levels, at most {MAX_CROSS_FITTED_CLASSES} classes, and no "
                "offset unless the family is Gaussian."
            )
        else:
            labels = table.filter(["term", "class"])
            # If one unit decides the formula's estimate, it decides this one too.
            has_no_error = tables["hypothesis"]["se"].isna()
            estimates.loc[has_no_error, ["se", "df", "low", "high", "p_value"]] = np.nan
            tables["cross_fitted"] = estimates.assign(**labels, scale="partially linear")
    effects = pd.concat(tables, names=["model", None]).reset_index(0).reset_index(drop=True)
    return FocusEffects(
        study=study,
        effects=effects.filter(EFFECT_COLUMNS),
        formula=refit.rhs,
        selected_terms=added,
        coefficients=estimand.coefficients,
        reference=estimand.reference,
        refit_changed=refit_changed,
        refit_rejected=refit_rejected,
        strata=strata,
        covariance=describe_covariance(kernels),
        method=describe_covariance_method(kernels),
        coefficient_scale=fit.describe_scale(),
        units=dict(zip(table["term"], table["unit"], strict=True)),
        omitted_terms=omitted_terms,
        extrapolating_terms=[term.text for term in extrapolating],
        has_copy=selection.has_copy,
        event_study=estimand.event_study,
        caveats=caveats,
        warnings=(*notes, *list_interval_warnings(effects)),
    )


def _find_extrapolating_products(study: Study, estimand: Estimand, refit: Formula) -> list[Term]:
    """Return the new products with the focus whose average effect rests on extrapolation.

    If the focus varies in only part of a moderator's range, their product can fit a curve in the
    moderator. The average effect then extends that slope to all rows.
    """

    def compute_errors(formula: Formula) -> pd.Series:
        return estimand.estimate(fit_formula(study, formula, study.focus))["se"]

    existing = {frozenset(term.columns) for term in study.formula.terms}
    products = [
        term
        for term in filter(estimand.contains, refit.terms)
        if len(term.columns) > 1 and frozenset(term.columns) not in existing
    ]
    if not products:
        return []
    reduced = refit.select_terms(lambda term: term not in products)
    limits = MAX_ERROR_INFLATION * compute_errors(reduced)
    return [term for term in products if (compute_errors(reduced.add_terms(term)) > limits).any()]


def _cross_fit(
    study: Study, estimand: Estimand, controls: Formula, fit: FormulaFit
) -> pd.DataFrame | None:
    """Return the cross-fitted estimates, with the clusters of `fit`; None if there are none."""
    treatments = estimand.treatments
    has_link_offset = study.formula.offsets and not fit.family.is_least_squares
    has_many_classes = fit.family.is_multiclass and fit.y.max() >= MAX_CROSS_FITTED_CLASSES
    if treatments.shape[1] > MAX_TREATMENTS or has_link_offset or has_many_classes:
        return None
    clusters = [kernel for kernel in fit.regression.kernels if kernel.kernel is None]
    return estimate_cross_fitted_effects(study, treatments, estimand.variables, controls, clusters)


def _collect_term_texts(formula: Formula) -> set[str]:
    return set(map(str, (*formula.terms, *formula.offsets, *formula.random)))


def _select_largest_class(rows: pd.DataFrame) -> pd.DataFrame:
    """Return one term's `rows`, or those of the class with its largest effect in the formula."""
    if "class" not in rows or rows["class"].isna().all():
        return rows
    sizes = rows.loc[rows["model"] == "hypothesis", "estimate"].abs().fillna(-1)
    return rows[rows["class"] == rows.loc[sizes.idxmax(), "class"]]


def _describe_significance(row: pd.Series, name: str) -> str:
    if np.isnan(row["low"]):
        return "cannot be judged on these rows"
    return f"is {'not ' * bool(row['low'] <= 0 <= row['high'])}clear under {name}"


def _compare_estimates(before: pd.Series, after: pd.Series, check: str) -> str:
    """Describe how the effect changes under `check`, such as "the refit"."""
    sign_before, sign_after = (int(r["low"] > 0) - int(r["high"] < 0) for r in (before, after))
    is_within = before["low"] <= after["estimate"] <= before["high"]
    if np.isnan(before["low"]) or np.isnan(after["low"]):
        return "cannot be judged on these rows"
    if not sign_before:
        return f"is clear only after {check}" if sign_after else "is not clear under either formula"
    if not sign_after and is_within:
        return f"is no longer clear after {check}, though it stays within its first interval"
    if sign_after != sign_before:
        return f"does not survive {check}" + (", which reverses its sign" if sign_after else "")
    if is_within:
        return f"survives {check}"
    size = "larger" if abs(after["estimate"]) > abs(before["estimate"]) else "smaller"
    return f"survives {check}, but is {size}"
