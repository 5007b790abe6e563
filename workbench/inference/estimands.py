"""What a focus estimates: a variable's average effect, or the coefficients of a term."""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import reduce

import numpy as np
import pandas as pd

from cv_schemes.errors import InputError
from cv_schemes.typing import FloatArray, IndexArray
from model_zoo.formula import Formula, Term
from model_zoo.formula.blocks import TermBlock
from model_zoo.formula.levels import Levels
from workbench.inference.class_effects import build_response
from workbench.inference.cross_fitting import build_control_formula
from workbench.inference.differences import Differences
from workbench.inference.event_study import EventStudy, Periods
from workbench.inference.formula_fit import FormulaFit
from workbench.inference.marginal_effects import (
    estimate_average_effects,
    get_focus_levels,
    is_coefficient,
)
from workbench.inference.specification_tests import JointTest, compute_small_sample_test
from workbench.study import Study

MAX_TERM_WIDTH = 200


class Estimand(ABC):
    """The quantities that a focus names, defined on the user's fit and estimated from any fit.

    Attributes
    ----------
    variables : list of str
        The focus's columns.
    treatments : ndarray of shape (rows, treatments)
        The focus as numbers: the targets of double selection and of cross-fitting.
    controls : Formula or None
        The other terms of the partially linear model. None if that estimates another quantity.
    coefficients : DataFrame
        The user's coefficients of the terms in the focus, and the `effect` that each matches.
    reference : str or None
        The reference level of a categorical variable.
    """

    variables: list[str]
    treatments: FloatArray
    controls: Formula | None
    coefficients: pd.DataFrame
    reference: str | None = None
    event_study: EventStudy | None = None

    @abstractmethod
    def contains(self, term: Term) -> bool:
        """Return whether `term` is part of the focus, and so not a control."""

    @abstractmethod
    def estimate(self, fit: FormulaFit) -> pd.DataFrame:
        """Return term, scale, unit, estimate, se, df, low, high and p_value for each quantity."""

    def restrict_formula(self, formula: Formula) -> Formula:
        """Return `formula` without new terms that would change the focus's meaning."""
        return formula


def build_estimand(study: Study, focus: str, fit: FormulaFit) -> Estimand:
    """Build the estimand of `focus`, a variable or a term of `fit`, the study's fitted formula.

    A curve in one variable has no single coefficient, so it stands for that variable.
    """
    if focus in study.variables:
        return VariableEstimand(study, focus, fit)
    block = next(block for block in fit.columns.design.blocks if block.term.text == focus)
    if len(block.term.columns) == 1 and not block.levels and block.width > 1:
        return VariableEstimand(study, block.term.columns[0], fit)
    return TermEstimand(study, block, fit)


class VariableEstimand(Estimand):
    """The average effect of the column `name`, through all of its terms."""

    def __init__(self, study: Study, name: str, fit: FormulaFit) -> None:
        values = study.X[name]
        if values.nunique() < 2:
            raise InputError(f"The focus {name!r} has one value only. Choose another.")
        self.study, self.name, self.variables = study, name, [name]
        self.levels = get_focus_levels(study.X, study.formula, name)
        if self.levels is None:
            self.treatments = values.to_numpy(dtype=float)[:, None]
        else:
            self.reference = next(iter(self.levels))
            others = list(self.levels.values())[1:]
            self.treatments = np.column_stack([values == value for value in others]) * 1.0
        self.controls = build_control_formula(study, name)
        effects = {
            column: f"{name}[T.{label}]"
            for block in fit.columns.blocks
            if block.is_factor and block.term.columns == [name]
            for column, label in zip(block.names, block.levels[0].labels[1:], strict=False)
        }
        self.coefficients = fit.tabulate_coefficients(name)
        self.coefficients["effect"] = self.coefficients["term"].map(effects)

    def contains(self, term: Term) -> bool:
        return self.name in term.columns

    def estimate(self, fit: FormulaFit) -> pd.DataFrame:
        study, name, formula = self.study, self.name, fit.columns.design.formula
        table = estimate_average_effects(build_response(fit, study.X, study.w, name), self.levels)
        # A number that the refit made categorical has a slope, but no single coefficient.
        is_recoded = self.levels is None and name in formula.categorical
        is_linear = is_coefficient(formula, fit.family, name) and not is_recoded
        change = (
            f"against the reference level {self.reference}"
            if self.levels
            else f"per unit of {name}"
        )
        return table.assign(
            scale="coefficient" if is_linear else "average marginal effect",
            unit=f"{_describe_outcome_unit(study, fit)} {change}",
        )


class TermEstimand(Estimand):
    """The coefficients of the term of `block`.

    They are taken against the reference levels in an event study, and where absorbed effects or
    other terms identify only those differences.
    """

    def __init__(self, study: Study, block: TermBlock, fit: FormulaFit) -> None:
        if not 0 < block.width <= MAX_TERM_WIDTH or block.term in (
            b.term for b in fit.columns.absorbed
        ):
            raise InputError(
                f"The focus {block.term.text!r} has {block.width:,} coefficients, and cannot be "
                "reported by level. Choose another term, or merge levels."
            )
        self.study, self.term, self.variables = study, block.term, block.term.columns
        is_own = fit.columns.flag_columns(lambda other: other.term == block.term)
        columns = fit.columns.build_raw_matrix(study.X)[:, is_own]
        has_rows, self.periods = columns.any(axis=0), Periods.from_block(block)
        if fit.link_count > 1:  # An event study has one coefficient per period.
            self.periods = None
        self.contrasts = np.eye(block.width)[has_rows]
        if self.periods or not self._flag_identified(fit).all():
            self.contrasts = _build_reference_contrasts(block, self.variables)
        if self.periods and not self._flag_identified(fit).any():
            # Untreated units that are all coded at the reference have no periods to subtract.
            self.contrasts = _build_reference_contrasts(block, [self.periods.name])
        # A contrast is named after its last column, the one without a reference level.
        indices = np.array([np.flatnonzero(row)[-1] for row in self.contrasts], dtype=np.intp)
        is_kept = has_rows[indices]
        if not is_kept.any():
            raise InputError(f"The focus {block.term.text!r} is 0 in every row. Choose another.")
        self.contrasts, self.treatments = self.contrasts[is_kept], columns[:, indices[is_kept]]
        self.names = [block.names[index] for index in indices[is_kept]]
        table = fit.tabulate_coefficients(self.variables[0])
        self.coefficients = table[table["term"].isin(block.names)].assign(effect=None)
        self.controls = self.differences = None
        if self.periods:
            # fixest's `i(period, treated, ref)` has a reference column that is 0 in every row.
            self.contrasts = self.contrasts * has_rows
            self._add_event_study(fit, replace(self.periods, values=self.periods.values[is_kept]))
        elif fit.family.is_least_squares:
            others = (term for term in study.formula.terms if term != block.term)
            self.controls = Formula.from_terms(others).absorb(*study.formula.absorbed)
        if not fit.family.is_least_squares:
            self.differences = Differences.from_term(study, block.term, fit)

    def contains(self, term: Term) -> bool:
        return term == self.term

    def restrict_formula(self, formula: Formula) -> Formula:
        def is_kept(term: Term) -> bool:
            is_margin = set(term.factors) <= set(self.term.factors)
            is_rival = set(self.variables) <= set(term.columns)
            return term in self.study.formula.terms or not (is_margin or is_rival)

        return formula.select_terms(is_kept).add_terms(self.term)

    def estimate(self, fit: FormulaFit) -> pd.DataFrame:
        outcome_unit = _describe_outcome_unit(self.study, fit)
        unit = fit.describe_scale().removeprefix(", ") or outcome_unit
        table = self._estimate_contrasts(fit).assign(
            term=self.names * fit.link_count, scale="coefficient", unit=unit
        )
        if "class" in (labels := fit.label_coefficients()):
            table["class"] = np.repeat(labels["class"].unique(), len(self.names))
        if self.differences is None:
            return table
        differences = self.differences.estimate(fit, self._get_gradients(fit)[0])
        differences["unit"] = outcome_unit + self.differences.unit_suffix
        return pd.concat([table, differences], ignore_index=True)

    def _get_gradients(self, fit: FormulaFit) -> FloatArray:
        """Return `contrasts` as functions of the centred coefficients, per linear predictor."""
        raw_map = fit.raw_map[fit.flag_coefficients(lambda block: block.term == self.term)]
        return np.vstack([self.contrasts @ part for part in np.split(raw_map, fit.link_count)])

    def _flag_identified(self, fit: FormulaFit) -> IndexArray:
        return fit.regression.is_identified(self._get_gradients(fit)[:, fit.order])

    def _estimate_contrasts(self, fit: FormulaFit) -> pd.DataFrame:
        gradients = self._get_gradients(fit)
        table = fit.estimate_coefficients(gradients)
        table.loc[~self._flag_identified(fit)] = np.nan
        return table

    def _add_event_study(self, fit: FormulaFit, periods: Periods) -> None:
        """Set `event_study`, and append the mean of the later periods to `contrasts`."""
        table, test = self._estimate_contrasts(fit), JointTest()
        if (is_tested := periods.is_earlier & table["se"].notna().to_numpy()).any():
            gradients = self._get_gradients(fit)[is_tested]
            covariance = fit.regression.compute_covariance(gradients[:, fit.order])
            test = compute_small_sample_test(gradients @ fit.coef, covariance)
        if (is_later := ~periods.is_earlier & table["estimate"].notna().to_numpy()).any():
            self.contrasts = np.vstack([self.contrasts, self.contrasts[is_later].mean(axis=0)])
            self.names.append(f"{self.term} (mean of {is_later.sum()} later periods)")
            self.treatments = self.treatments[:, is_later].sum(axis=1, keepdims=True)
        table.insert(0, "period", periods.values)
        table.loc[len(table), ["period", "estimate"]] = periods.reference, 0.0
        table = table.sort_values("period", ignore_index=True)
        self.event_study = EventStudy(periods.name, periods.reference, table, test)


def _build_reference_contrasts(block: TermBlock, differenced: list[str]) -> FloatArray:
    """Return a contrast for each column without a reference level.

    It subtracts the reference level of the factors in the `differenced` variables.
    """
    matrices: list[FloatArray] = []
    for part in block.parts:
        matrix = np.eye(part.width)
        if isinstance(part.coding, Levels) and not part.dropped:
            matrix = matrix[1:] - matrix[0] * (part.factor.columns[0] in differenced)
        matrices.append(matrix)
    return reduce(np.kron, matrices[::-1])


def _describe_outcome_unit(study: Study, fit: FormulaFit) -> str:
    if fit.family.is_multiclass:
        return "in probability"
    if study.formula.has_trials:
        return f"in the {study.outcome_label}"
    quantity = f"the {fit.family.mean_name} of " if fit.family.is_categorical else "units of "
    return f"in {quantity}{study.outcome}"
