"""An ordinal or multinomial formula, fitted to all of a study's rows."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import ClassVar

import numpy as np
import pandas as pd

from cv_schemes.errors import InputError
from cv_schemes.families import Family, get_family
from cv_schemes.typing import FloatArray, IndexArray
from model_zoo.classes import PresentClasses
from model_zoo.diagnostics import Diagnostic, DiagnosticKind, format_names
from model_zoo.formula import Design, Formula
from model_zoo.linalg.class_fit import ClassFit, fit_classes
from model_zoo.linalg.class_likelihood import ClassLikelihood, build_likelihood
from model_zoo.linalg.irls import NON_CONVERGENCE, diagnose_design
from model_zoo.linalg.matrix import ModelMatrix
from workbench.inference.class_regression import ClassRegression, ClassWhitening
from workbench.inference.declared import build_kernels
from workbench.inference.formula_fit import DesignColumns, FormulaFit
from workbench.inference.incidental import find_incidental_blocks
from workbench.results.formatting import label_rows
from workbench.study import Study

# Limits on rows x classes x parameters, above which a row enters the sandwich with its observed
# class only, and on rows x parameters. The sandwich holds about four arrays of that size.
MAX_EXPANDED_CELLS, MAX_SCORE_CELLS = 4_000_000, 150_000_000


class ScoreSizeError(InputError):
    """The rows' scores would exceed `MAX_SCORE_CELLS`. The model can still be fitted and scored."""


@dataclass(frozen=True, kw_only=True)
class ClassFormulaFit(FormulaFit):
    """A fit whose `coef` and contrasts have one entry per parameter of `likelihood`.

    `matrix` and `is_incidental` have one entry per column, and `link` one column per linear
    predictor.

    Attributes
    ----------
    classes : list of str
        The labels of the classes that have rows. `y` holds indices into it.
    offset : ndarray
    is_diverging : ndarray of bool
        Whether each parameter has no finite estimate.
    """

    regression: ClassRegression
    likelihood: ClassLikelihood
    classes: list[str]
    offset: FloatArray
    is_diverging: IndexArray
    # `is_diverging` names the infinite coefficients. A probability has a finite limit, and loses
    # its interval only if the half observations move it by more than its standard error.
    max_step: ClassVar[float] = 1.0

    @property
    def column_indices(self) -> IndexArray:
        return self.likelihood.get_parameter_columns(self.matrix.shape[1])

    @property
    def link_count(self) -> int:
        return self.likelihood.link_count

    def describe_scale(self) -> str:
        return f", {describe_class_scale(self.family, self.classes)}"

    def label_coefficients(self) -> pd.DataFrame:
        """Return each parameter's `term`, and without an order of the classes its `class`."""
        terms = np.array(self.names, dtype=object)[self.column_indices]
        if self.family.is_ordered:
            terms[self.column_indices == 0] = name_thresholds(self.classes)
            return pd.DataFrame({"term": terms})
        codes = self.likelihood.get_parameter_classes(self.matrix.shape[1])
        return pd.DataFrame({"class": np.array(self.classes)[codes], "term": terms})

    def estimate_coefficients(self, contrasts: FloatArray) -> pd.DataFrame:
        table = super().estimate_coefficients(contrasts)
        is_diverging = contrasts[:, self.is_diverging].any(axis=1)
        table.loc[is_diverging, ["se", "df", "low", "high", "p_value"]] = np.nan
        return table

    def _compute_model_errors(self, contrasts: FloatArray) -> FloatArray:
        is_weighted = np.ptp(self.regression.whitening.sampling_weights) > 0
        is_missing = is_weighted | contrasts[:, self.is_diverging].any(axis=1)
        return np.where(is_missing, np.nan, self.regression.compute_model_errors(contrasts))


def name_thresholds(classes: list[str]) -> list[str]:
    """Return the name of the threshold between each two successive `classes`, as in R.

    >>> name_thresholds(["low", "mid", "high"])
    ['low|mid', 'mid|high']
    """
    return [f"{lower}|{upper}" for lower, upper in pairwise(classes)]


def describe_class_scale(family: Family, classes: list[str]) -> str:
    """Return the scale of the slopes of a `family` with `classes`, such as "in log odds of ..."."""
    if family.is_ordered:
        return f"in log odds of a higher class (from {classes[0]} up to {classes[-1]})"
    return f"in log odds against the reference class {classes[0]}"


def fit_class_formula(study: Study, formula: Formula, focus: str | None) -> ClassFormulaFit:
    """Fit `formula` to the class outcome of `study`. The arguments are those of `fit_formula`."""
    X, w, family = study.X, study.w, get_family(study.family)
    present = PresentClasses.from_outcome(study.y, len(study.classes))
    classes, y = (
        [str(study.classes[code]) for code in present.codes],
        present.compress_codes(study.y),
    )
    if len(classes) < 2:
        raise InputError(
            f"In the complete rows, {study.outcome} is always {classes[0]!r}. Omit the variables "
            "with missing values."
        )
    likelihood = build_likelihood(family, len(classes))
    design = Design.learn(formula, X, w)
    columns = DesignColumns.from_design(design, X, absorb=False)
    parameter_columns = likelihood.get_parameter_columns(len(columns.design_indices))
    if (cell_count := len(y) * len(parameter_columns)) > MAX_SCORE_CELLS:
        raise ScoreSizeError(
            f"Standard errors for {len(parameter_columns):,} parameters on {len(y):,} rows need "
            f"{cell_count:,} cells, and the limit is {MAX_SCORE_CELLS:,}. Merge classes or "
            "levels, or select rows with --where."
        )
    matrix, offset = columns.build_matrix(X), formula.evaluate_offset(X)
    model_matrix = replace(ModelMatrix.from_array(matrix), order=columns.admission_order)
    fit = fit_classes(model_matrix, y, w, likelihood, offset)
    parameters = fit.parameters
    probabilities = likelihood.compute_probabilities(matrix, parameters, offset)
    observed_only = cell_count * len(classes) > MAX_EXPANDED_CELLS
    whitening = ClassWhitening(y.astype(int), w, probabilities, family.is_ordered, observed_only)
    scores = np.vstack(
        [likelihood.compute_scores(matrix, k, parameters, offset) for k in whitening.class_codes]
    )
    regression = ClassRegression(
        scores,
        parameters,
        likelihood.compute_information(matrix, y, w, parameters, offset),
        np.flatnonzero(~np.isin(parameter_columns, fit.aliased)),
        whitening,
        build_kernels(study, family.compute_residuals(y, probabilities) * np.sqrt(w)),
    )
    indices, incidental = (
        columns.design_indices,
        find_incidental_blocks(design, X, family.name, focus),
    )
    column_map = columns.centring.build_coefficient_map(indices[fit.aliased])[indices][:, indices]
    result = ClassFormulaFit(
        columns=columns,
        family=family,
        matrix=matrix,
        y=y,
        coef=parameters,
        link=likelihood.compute_link(matrix, parameters)[0],
        regression=regression,
        order=np.arange(len(parameters)),
        is_incidental=columns.flag_columns(lambda b: any(b.term == i.term for i in incidental)),
        diagnostics=diagnose_design(design, indices[fit.aliased]),
        mixed=None,
        conditioned=[],
        raw_map=_build_parameter_map(likelihood, column_map.toarray()),
        likelihood=likelihood,
        classes=classes,
        offset=offset,
        is_diverging=fit.is_diverging,
    )
    absent = [str(study.classes[code]) for code in present.absent_codes]
    result.diagnostics.extend(_diagnose_fit(result, fit, absent, [b.term.text for b in incidental]))
    return result


def _build_parameter_map(likelihood: ClassLikelihood, column_map: FloatArray) -> FloatArray:
    """Return the matrix that applies `column_map` to the coefficients of each linear predictor."""
    units = np.eye(len(likelihood.get_parameter_columns(len(column_map))))
    parts = map(likelihood.split_parameters, units)
    return np.column_stack(
        [likelihood.join_parameters(column_map @ coef, thresholds) for coef, thresholds in parts]
    )


def _diagnose_fit(
    result: ClassFormulaFit, fit: ClassFit, absent_classes: list[str], incidental_terms: list[str]
) -> list[Diagnostic]:
    diagnostics = []
    if absent_classes:
        message = f"No complete row has the class {format_names(absent_classes)}, so it is omitted."
        diagnostics.append(Diagnostic(DiagnosticKind.REDUCED_TERM, message))
    if fit.is_diverging.any():
        names = label_rows(result.label_coefficients()[fit.is_diverging]).tolist()
        message = (
            f"Separation: the predictors rule out a class in {fit.separated_row_count:,} rows, so "
            f"{format_names(names)} would be infinite. Half an observation keeps each finite, but "
            "its size means nothing. Merge the rare classes or levels."
        )
        diagnostics.append(Diagnostic(DiagnosticKind.SEPARATION, message))
    if not fit.converged:
        diagnostics.append(NON_CONVERGENCE)
    if incidental_terms:
        message = (
            f"{format_names(incidental_terms)} has few rows per level, which inflates the other "
            f"coefficients of the {result.family.name} family. Move it from -f to --group."
        )
        diagnostics.append(Diagnostic(DiagnosticKind.BIAS, message))
    return diagnostics
