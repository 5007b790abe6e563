"""The formula exactly as written, by least squares or maximum likelihood."""

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from cv_schemes.errors import InputError
from cv_schemes.links import LogitLink
from cv_schemes.typing import FloatArray
from model_zoo.base import Model, TrainingData
from model_zoo.classes import is_multiclass
from model_zoo.formula import Centring, Design, Factor, Formula
from model_zoo.linalg.irls import GlmFit, diagnose_fit, fit_irls, get_aliased_indices
from model_zoo.linalg.matrix import AbsorbingMatrix, ModelMatrix
from model_zoo.linalg.predictor import LinearPredictor
from model_zoo.linear.classes import fit_class_predictor, tabulate_parameters
from model_zoo.linear.conditional_logit import condition_on_units
from model_zoo.linear.effects import Absorption, FixedEffectsPredictor

# Distinct values are first counted in this many rows, which suffices for most columns.
SAMPLE_ROW_COUNT = 200


class Linear(Model):
    """Linear, generalised linear, ordinal or multinomial regression. Nothing is tuned.

    Aliased columns are left out, and separation is kept finite; `notes_` names both. Factors after
    `|` are absorbed, as in `FixedEffects`. The parameters are those of `Model`.

    Attributes
    ----------
    design_ : Design
        The levels, knots and column names learned from the training rows.
    coef_ : ndarray
        One coefficient for each of `design_.names`, the intercept first; 0 if left out.
        Ordinal: the intercept is 0. Multinomial: one such row per class but the first.
    thresholds_ : ndarray
        Ordinal: `logit P(y <= k) = thresholds_[k] - columns @ coef_`.
    parameters_ : ndarray
        Ordinal and multinomial: all estimates, in the order of `summary`.
    aliased_ : ndarray
        Indices of the columns that were left out.

    Examples
    --------
    >>> table = pd.DataFrame({"x": [0, 1, 2, 3], "y": [1, 3, 5, 7]})
    >>> Linear("y ~ x").fit(table).summary().round(6)
            term  coefficient
    0  Intercept          1.0
    1          x          2.0
    """

    allows_absorbed = allows_multiclass = True
    conditional = True

    def _fit(self, training: TrainingData) -> None:
        self._check_formula(training.formula)
        self._fit_formula(training.formula, training)

    def _check_formula(self, formula: Formula) -> None:
        raise_on_random_effects(formula)
        if smooth := [factor for factor in formula.factors if factor.is_smooth]:
            raise InputError(
                f"{smooth[0]} is a penalised smooth. Use GAM, or a fixed spline such as cr(x, 4)."
            )

    def _fit_formula(self, formula: Formula, training: TrainingData) -> None:
        self.design_ = Design.learn(formula, training.X, training.w)
        if formula.absorbed:
            return self._fit_within(Absorption(training))
        if training.family.is_multiclass:
            return self._fit_classes(training)
        centring = Centring(self.design_, training.X)
        matrix = ModelMatrix.from_design(centring.design, training.X)
        problem = matrix, training.y, training.w, training.family, training.offset
        fit = fit_irls(*problem, estimate_shape=True)
        self._store_fit(formula, centring, matrix, fit, training.offset)

    def _fit_classes(self, training: TrainingData) -> None:
        fit = fit_class_predictor(self.design_, training)
        self.predictor_, self.parameters_, self.aliased_ = fit
        coef, self.thresholds_ = self.predictor_.likelihood.split_parameters(self.parameters_)
        self.coef_ = coef[:, 0] if training.family.is_ordered else coef.T

    def _fit_within(self, absorption: Absorption) -> None:
        """Fit `design_` within the levels of the absorbed factors, and then their effects."""
        training, width = absorption.training, self.design_.width
        centring = Centring(self.design_, training.X, absorption.factors)
        design, link = centring.design, None
        coef, self.aliased_ = np.zeros(width), np.arange(1, width)
        if absorption.is_informative.any():
            matrix, fit, is_joint = self._fit_slopes(design, absorption)
            self.family_ = training.family = fit.family
            self.aliased_ = get_aliased_indices(matrix, fit)
            self.diagnostics_ += diagnose_fit(self.design_, matrix, fit)
            coef = matrix.expand_coefficients(fit.coef)
            if is_joint and absorption.is_informative.all() and not fit.separated_row_count:
                offset, link = matrix @ fit.coef + training.offset, fit.link
        if link is None:
            offset = design.multiply(training.X, coef) + training.offset
            link = absorption.fit_link(offset)
        average, self._effects = absorption.split_effects(link - offset)
        coef[0] += average
        self.predictor_ = FixedEffectsPredictor(
            LinearPredictor(design, coef, self.family, training.formula.offset_text),
            absorption.build_factors(self._effects, link, (design, self.aliased_)),
        )
        self.coef_ = centring.build_coefficient_map(self.aliased_) @ coef
        if design.origins:  # Report the effects that match the uncentred coefficients.
            total = link - training.offset - self.design_.multiply(training.X, self.coef_)
            average, self._effects = absorption.split_effects(total)
            self.coef_[0] += average

    def _fit_slopes(
        self, design: Design, absorption: Absorption
    ) -> tuple[ModelMatrix, GlmFit, bool]:
        """Fit the informative rows. The flag says whether the fit's `link` has the best effects."""
        rows, factors = absorption.select_informative_rows()
        columns = ModelMatrix.from_design(design, rows.X, absorb=False)
        matrix, family = AbsorbingMatrix.from_matrix(columns, factors), rows.family
        matrix.projections.append(absorption.projection)  # It serves least squares.
        problem = matrix, rows.y, rows.w, family, rows.offset
        fit = fit_irls(*problem, coefficients_only=True, estimate_shape=True)
        # Only under a logit link is a unit's number of events sufficient for its effect.
        if self.conditional and family.is_categorical and family.link_function == LogitLink():
            row_count = len(absorption.outcome)
            return (
                matrix,
                condition_on_units(matrix, fit, rows.y, rows.w, rows.offset, row_count),
                False,
            )
        return matrix, fit, True

    def group_effects(self) -> dict[str, pd.Series]:
        """Return, by absorbed factor, every unit's effect on the scale of the link.

        Returns
        -------
        dict[str, Series]
        """
        return {
            factor.groups.name: pd.Series(self._effects[j], factor.groups.index, name="effect")
            for j, factor in enumerate(getattr(self.predictor_, "factors", []))
        }

    def _store_fit(
        self,
        formula: Formula,
        centring: Centring,
        matrix: ModelMatrix,
        fit: GlmFit,
        offset: FloatArray,
        intercept: float = 0.0,
    ) -> None:
        """Set the fitted attributes. `intercept` is a constant that was added to `offset`."""
        coef = matrix.to_design_coefficients(fit.coef, fit.link - offset)
        coef[0] += intercept
        self.family_ = fit.family
        self.aliased_ = get_aliased_indices(matrix, fit)
        self.coef_ = centring.build_coefficient_map(self.aliased_) @ coef
        self.diagnostics_ += diagnose_fit(self.design_, matrix, fit)
        self.predictor_ = LinearPredictor(centring.design, coef, self.family, formula.offset_text)

    def summary(self) -> pd.DataFrame:
        """Return each column's coefficient on the scale of the link; NaN if it was left out.

        Returns
        -------
        DataFrame
            The columns `term` and `coefficient`, after `class` for a multiclass family.
        """
        check_is_fitted(self, "predictor_")
        if is_multiclass(self.family):
            return tabulate_parameters(self)
        coefficients = self.coef_.copy()
        coefficients[self.aliased_] = np.nan
        return pd.DataFrame({"term": self.design_.names, "coefficient": coefficients})


def raise_on_random_effects(formula: Formula) -> None:
    """Raise `InputError` if `formula` has a random effect.

    Parameters
    ----------
    formula : Formula
    """
    if formula.random:
        raise InputError(f"{formula.random[0].text} is a random effect. Use Mixed, or drop it.")


def find_flexible_factors(formula: Formula, X: pd.DataFrame, min_distinct: int) -> list[Factor]:
    """Find the terms that a spline or a smooth can replace.

    Parameters
    ----------
    formula : Formula
    X : DataFrame
    min_distinct : int
        The minimum number of distinct values in `X`.

    Returns
    -------
    list of Factor
        The bare numeric columns, except those that another term transforms, as in `x + I(x^2)`.
    """
    main_effects = [term.factors[0] for term in formula.terms if len(term.factors) == 1]
    transformed = {f.columns[0] for f in main_effects if len(f.columns) == 1 and not f.is_column}

    def is_flexible(factor: Factor) -> bool:
        if not factor.is_column or factor.columns[0] in transformed or factor.is_categorical(X):
            return False
        x = factor.evaluate_numbers(X)[0]
        return any(len(np.unique(values)) >= min_distinct for values in (x[:SAMPLE_ROW_COUNT], x))

    return list(filter(is_flexible, main_effects))
