"""Average effects on the probability of each class of an ordinal or multinomial outcome."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from cv_schemes.typing import FloatArray
from model_zoo.linalg.matrix import ModelMatrix
from workbench.inference.class_formula_fit import ClassFormulaFit
from workbench.inference.formula_fit import FormulaFit
from workbench.inference.marginal_effects import AverageEffect, Response


def build_response(fit: FormulaFit, X: pd.DataFrame, w: FloatArray, name: str) -> Response:
    """Return the `Response` for the family of `fit`. The arguments are those of `Response`."""
    if isinstance(fit, ClassFormulaFit):
        return ClassResponse(fit, X, w, name)
    return Response(fit, X, w, name)


class ClassResponse(Response):
    """Each row's class probabilities as a function of the column `name`.

    The `value` of its effects has one entry per class, and their `gradient` one row per class.
    """

    fit: ClassFormulaFit

    def __init__(self, fit: ClassFormulaFit, X: pd.DataFrame, w: FloatArray, name: str) -> None:
        self.fit, self.X, self.w, self.name = fit, X[fit.columns.design.formula.columns], w, name
        self.fixed_values = {}

    def compute_prediction(self, values: pd.Series) -> AverageEffect:
        return self._sum_probabilities(values, self.w / self.w.sum())

    def compute_effect(
        self, before: pd.Series | None, after: pd.Series, distance: FloatArray | float
    ) -> AverageEffect:
        weights = self.w / self.w.sum() / distance
        return self._sum_probabilities(after, weights) - self._sum_probabilities(before, weights)

    def tabulate_effects(self, effects: Sequence[AverageEffect]) -> pd.DataFrame:
        """Return one row per class for each of `effects`, indexed by the effect's position."""
        fit, gradients = self.fit, np.vstack([effect.gradient for effect in effects])
        table = fit.estimate_functions(np.concatenate([e.value for e in effects]), gradients)
        table.loc[~(fit.regression.is_identified(gradients) & gradients.any(axis=1))] = np.nan
        is_own = fit.flag_coefficients(lambda block: self.name in block.term.columns)
        if is_own.any() and fit.is_diverging[is_own].all():
            table[["se", "df", "low", "high", "p_value"]] = np.nan
        table.insert(0, "class", fit.classes * len(effects))
        return table.set_axis(np.repeat(np.arange(len(effects)), len(fit.classes)))

    def _sum_probabilities(self, values: pd.Series | None, weights: FloatArray) -> AverageEffect:
        """Sum the rows' probabilities times `weights`, with the column set to `values`."""
        fit, likelihood, is_used = self.fit, self.fit.likelihood, weights > 0
        frame = self._assign_values(values)[is_used]
        matrix = ModelMatrix.from_array(fit.columns.build_matrix(frame))
        offset = fit.columns.design.formula.evaluate_offset(frame)
        masses = likelihood.compute_probabilities(matrix, fit.coef, offset).T * weights[is_used]
        # The gradient of a class's probability is that probability times the class's score.
        gradients = [
            likelihood.compute_loss(matrix, np.full(len(frame), code), mass, fit.coef, offset)[1]
            for code, mass in enumerate(masses)
        ]
        unused = np.zeros(0)  # Only the variance of group effects needs the rows' own values.
        return AverageEffect(masses.sum(axis=1), np.array(gradients), unused, unused, 0.0, unused)
