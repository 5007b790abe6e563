"""A product's effect on the outcome's scale, in a model with a nonlinear link."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cv_schemes.typing import FloatArray
from model_zoo.formula import Term
from workbench.inference.class_effects import build_response
from workbench.inference.formula_fit import FormulaFit
from workbench.inference.marginal_effects import compute_average_effects, get_focus_levels
from workbench.study import Study


@dataclass(frozen=True)
class Differences:
    """The difference in differences of `term`, the product of the columns `name` and `moderator`.

    With both main effects, it is the change in the average effect of `name` between the two values
    of `moderator` (Ai and Norton 2003). If one is absent or absorbed, the four cells cannot be
    predicted. It is then the product's effect in the rows that have it (Puhani 2012).

    Attributes
    ----------
    has_main_effects : bool
    """

    study: Study
    term: Term
    name: str
    moderator: str
    has_main_effects: bool

    @classmethod
    def from_term(cls, study: Study, term: Term, fit: FormulaFit) -> Differences | None:
        """Return the differences of a product of two columns, of which one has two values.

        Without both main effects in `fit`, each must have two values. Otherwise it returns None.
        """
        if len(term.factors) != 2 or len(term.columns) != 2:
            return None
        margins = [(factor,) for factor in term.factors]
        is_main = fit.flag_coefficients(lambda block: block.term.factors in margins)
        has_main_effects = sum(b.term.factors in margins for b in fit.columns.blocks) == 2 and bool(
            fit.regression.is_identified(np.eye(len(is_main))[is_main][:, fit.order]).all()
        )
        if fit.family.is_multiclass and not has_main_effects:
            return None
        counts = study.X[term.columns].nunique().sort_values(ascending=False, kind="stable")
        is_plain = all(factor.is_plain for factor in term.factors)
        if counts.min() != 2 or not (has_main_effects or (counts.max() == 2 and is_plain)):
            return None
        name, moderator = counts.index
        return cls(study, term, name, moderator, has_main_effects)

    @property
    def unit_suffix(self) -> str:
        """The words that complete the unit of the estimates."""
        if not self.has_main_effects:
            return ", in the treated rows"
        is_slope = self._get_levels(self.name) is None and self.study.X[self.name].nunique() > 2
        return f" per unit of {self.name}" if is_slope else ""

    def estimate(self, fit: FormulaFit, gradient: FloatArray) -> pd.DataFrame:
        """Return term, scale and the intervals. `gradient` selects the term's coefficient."""
        X, scale = self.study.X, "difference in differences"
        response = build_response(fit, X, self.study.w, self.name)
        if self.has_main_effects:
            low, high = (
                compute_average_effects(
                    response.condition_on(np.full(len(X), True), {self.moderator: value}),
                    self._get_levels(self.name),
                )
                for value in self._list_values(self.moderator)
            )
            effects = {label: high[label] - low[label] for label in high}
        else:
            is_treated = np.full(len(X), True)
            for name in self.term.columns:
                first, second = self._list_values(name)
                is_treated &= (X[name] == second).to_numpy()
                gradient = gradient * (1 if self._get_levels(name) else second - first)
            treated = response.condition_on(is_treated, {})
            effects = {self.name: treated.compute_contribution(gradient)}
        table = response.tabulate_effects(list(effects.values()))
        suffixes = [f", {label}" * (len(effects) > 1) for label in effects]
        terms = pd.Series([f"{self.term} (outcome scale{suffix})" for suffix in suffixes])
        return table.assign(term=terms, scale=scale)

    def _get_levels(self, name: str) -> dict[str, object] | None:
        return get_focus_levels(self.study.X, self.study.formula, name)

    def _list_values(self, name: str) -> list[Any]:
        """Return the two values of the column `name`, the reference or the lower one first."""
        levels = self._get_levels(name)
        return list(levels.values()) if levels else sorted(self.study.X[name].unique())
