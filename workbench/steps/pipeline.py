"""A whole study: the four questions, answered from shared folds and fits."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import pandas as pd

from cv_schemes.errors import InputError
from model_zoo.stacking.library import name_estimators
from workbench.inference.class_formula_fit import ScoreSizeError
from workbench.inference.declared import describe_covariance
from workbench.inference.formula_fit import fit_formula
from workbench.inference.variance_components import tabulate_variance_components
from workbench.prediction.model_file import SAVED_MODELS
from workbench.results.base import Chart, Result, Table
from workbench.results.score_tables import build_score_table
from workbench.steps.coefficients import Coefficients, coefficients
from workbench.steps.folds import folds
from workbench.steps.models.comparison import ModelComparison, compare_models
from workbench.steps.refit.result import RefitResult
from workbench.steps.refit.step import refit
from workbench.steps.schemes import compare_schemes
from workbench.steps.schemes.comparison import (
    list_default_models,
    list_pending_fits,
    queue_other_schemes,
)
from workbench.steps.schemes.distance_design import check_max_distance
from workbench.study import Study
from workbench.study.by_column import read_by_levels

QUESTIONS = (
    "1. How well does your model really predict?",
    "2. How much fit do the same variables allow?",
    "3. Which readable formula recovers that fit?",
    "4. Does your coefficient of interest survive?",
)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class RunResult(Result):
    """The result of each step of `run`.

    Attributes
    ----------
    schemes : SchemeComparison
        The scores under each scheme, and the optimism of shuffled folds.
    models : ModelComparison
        The paired gains of the benchmark and the other models.
    refit : RefitResult or None
        The search for a formula. None if it failed.
    focus : FocusEffects or None
        The effect of the study's focus. None without a focus or a refit.
    coefficients : Coefficients or None
        Those of the user's formula. None if too few rows are complete.
    refit_coefficients : dict or None
        The refit's `formula` and `coefficients`. None unless the refit changed a term.
    diagnostics : Diagnosis
        The dependence in the residuals.
    folds : FoldsResult
        The sizes and settings of the folds.
    """

    title: ClassVar[str] = "Validation report"

    schemes: Any
    models: ModelComparison
    refit: Any
    focus: Any
    coefficients: Any
    refit_coefficients: dict[str, Any] | None
    diagnostics: Any
    folds: Any

    @property
    def scores(self) -> pd.DataFrame:
        """`scheme, model, metric, estimate, low, high` for every model that ran."""
        scores = pd.concat([self.schemes.scores, self.models.scores])
        return scores.drop_duplicates(["scheme", "model", "metric"], ignore_index=True)

    @property
    def optimism(self) -> pd.DataFrame:
        """How much shuffled folds flatter each score."""
        return self.schemes.optimism

    @property
    def breakdowns(self) -> pd.DataFrame:
        """`by, level, model, metric, estimate, low, high, rows` by split, `by` and distance."""
        return self.schemes.breakdowns

    def list_sections(self) -> list[Result]:
        sections = (self.schemes, self.models, self.refit, self.focus, self.coefficients)
        return [part for part in (*sections, self.diagnostics, self.folds) if part is not None]

    def list_findings(self) -> list[tuple[str, list[str]]]:
        no_refit = ["The search could not run: see the warnings."]
        no_focus = ["None was named. Add --focus TERM to check one."]
        if self.study.focus:
            no_focus = ["Its effect could not be estimated: see the warnings."]
        answers = (
            self.schemes.answers()[:2],
            self.models.answers()[:1],
            self.refit.answers()[:2] if self.refit else no_refit,
            self.focus.summarise() if self.focus else no_focus,
        )
        return list(zip(QUESTIONS, answers, strict=True))

    def answers(self) -> list[str]:
        return [sentence for _, sentences in self.list_findings() for sentence in sentences]

    def build_json_fields(self) -> dict[str, Any]:
        fields = self.merge_sections(lambda part: part.build_json_fields())
        return fields | {"scores": self.scores, "refit_coefficients": self.refit_coefficients}

    def tables(self) -> dict[str, Table]:
        return self.merge_sections(lambda part: part.tables())

    def build_charts(self) -> dict[str, Chart]:
        return self.merge_sections(lambda part: part.build_charts())


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ScoredCoefficients(Coefficients):
    """The coefficients, with the formula's held-out `scores` for a regression table."""

    scores: pd.DataFrame

    def build_json_fields(self) -> dict[str, Any]:
        return super().build_json_fields() | {"scores": self.scores}


def add_scores(result: Coefficients) -> Coefficients:
    """Return `result` with its formula's held-out scores, or with a warning if a fold fails."""
    study = result.study
    name = "linear" if study.has_model else "hypothesis"
    evaluation = study.evaluate([name])[name]
    if evaluation.held_out is None:
        warning = f"There is no held-out score: the formula failed in {evaluation.failure}"
        return replace(result, warnings=(*result.warnings, warning))
    scores, _ = build_score_table(study.scorer, study.scheme_name, {name: evaluation.held_out})
    evaluations = {(study.scheme_name, name): evaluation}
    return ScoredCoefficients(**vars(replace(result, evaluations=evaluations)), scores=scores)


def run(study: Study) -> RunResult:
    """Answer the four questions.

    How well does the formula predict, and how much do shuffled folds flatter it? How much fit do
    its variables allow? Which readable formula recovers that fit? Does the focus effect survive?

    Parameters
    ----------
    study : Study
        The last question needs a `focus`. Its `models` are compared in place of ``boosted``.

    Returns
    -------
    RunResult
    """
    # Both raise before any fit.
    check_max_distance(study)
    read_by_levels(study)
    # First, while no fits are held: on a long table this step needs the most memory.
    table, notes = None, []
    try:
        _ = study.complete_cases
    except InputError as error:  # Imputed rows can still be scored.
        notes.append(f"There is no coefficient table. {error}")
    else:
        try:
            table = coefficients(study)
        except ScoreSizeError as error:
            notes.append(f"There is no coefficient table. {error}")
    if table and table.proportional_odds:
        notes += table.proportional_odds.list_warnings()
    compared_models = name_estimators(study.models or ["boosted"])
    if study.has_model:
        compared_models = {"linear": "linear"} | compared_models
    models = name_estimators(SAVED_MODELS) | compared_models
    scheme_models = list_default_models(study)
    pending_fits = [*list_pending_fits(study, scheme_models), *_list_later_fits(study)]
    study.executor.eta_estimator.add_pending_fits(pending_fits)
    queue_other_schemes(study, scheme_models, study.scheme_name)
    # One pass over the headline folds, in which the models share their boosted trees.
    evaluations = study.evaluate(models, also_fit=SAVED_MODELS)
    if failure := evaluations["hypothesis"].failure:
        raise InputError(f"{study.subject.capitalize()} cannot be fitted in {failure}")
    try:
        search = refit(study)
    except InputError as error:  # The other questions can still be answered.
        search, notes = None, [*notes, f"There is no refit. {error}"]
    compared_models |= name_estimators(["benchmark", "refit"] if search else ["benchmark"])
    schemes = compare_schemes(study, scheme_models)
    comparison = compare_models(study, compared_models)
    return RunResult(
        study=study,
        # The first section shows the checks once, with the breakdowns of every model.
        schemes=replace(schemes, checks=comparison.checks or schemes.checks),
        models=replace(comparison, checks=None),
        refit=search,
        focus=search and search.focus,
        coefficients=table,
        refit_coefficients=_tabulate_refit(search) if search and table else None,
        diagnostics=schemes.diagnostics,
        folds=folds(study),
        # Undeclared dependence puts every score in doubt, so its warning comes first.
        warnings=(*schemes.diagnostics.warnings, *notes),
    )


def _tabulate_refit(search: RefitResult) -> dict[str, Any] | None:
    """Return the refit's formula, coefficients and covariance, or None if there are none."""
    study, model = search.study.complete_cases, search.model
    # Bounds change no fitted value, and without them a term has the same name in both formulas.
    formula = model.build_formula(replace(model.revision_, bounded=frozenset()))
    if formula.rhs == study.formula.rhs:
        return None
    try:
        fit = fit_formula(study, formula, study.focus)
    except ScoreSizeError:
        return None
    kernels = fit.regression.kernels
    return {
        "formula": str(replace(formula, response=study.formula.response)),
        "coefficients": fit.tabulate_coefficients(),
        "covariance": describe_covariance(kernels),
        "clusters": {k.cluster_name: k.site_count for k in kernels if k.cluster_name},
        "variance_components": tabulate_variance_components(fit, study.X, study.w)[0],
    }


def _list_later_fits(study: Study) -> list[str]:
    """Return the approximate kinds of the fits for the refit's path and the focus effect."""
    fold_count = len(study.get_splits())
    path_fits = [type(study.build_model("hypothesis")).__name__] * fold_count * study.max_terms
    # The first phase has a search for each fold and one for all rows. The focus adds another.
    focus_fits = ["Refit"] * (fold_count + 2) + ["Boosted"] * fold_count
    return path_fits + focus_fits if study.focus else path_fits
