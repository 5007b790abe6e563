"""Regression with a free effect for every unit of one or more factors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from model_zoo.base import TrainingData
from model_zoo.diagnostics import DiagnosticKind
from model_zoo.linear.groups import list_declared_groups
from model_zoo.linear.linear import Linear


@dataclass(eq=False, repr=False, kw_only=True)
class FixedEffects(Linear):
    """The within estimator: slopes come only from variation inside the absorbed units.

    A known unit is predicted with its own effect. For a new unit the mean is averaged over the
    training units' effects. A column that is constant within units gets no slope, and a diagnostic.
    It still predicts a new unit's effect.

    Parameters
    ----------
    formula, family, cv
        As in `Model`.
    absorb : str or list, optional
        The factors, such as `["firm", "year"]`. An inner list is one factor named by several
        columns. They join those after `|` in the formula. If neither names a factor, the groups
        that `cv` holds out are absorbed.
    conditional : bool
        Estimate a logit's slopes conditionally on the number of events in each unit of the factor
        with the most levels. False gives the logit with dummies, which is biased in short units.

    Attributes
    ----------
    design_ : Design
        The levels, knots and column names learned from the training rows.
    coef_ : ndarray
        One coefficient for each of `design_.names`; 0 at the indices `aliased_`. The intercept
        makes each factor's effects average 0 over the rows.

    Examples
    --------
    >>> import pandas as pd
    >>> table = pd.DataFrame({"firm": list("aabb"), "x": [0, 1, 2, 3], "y": [10, 12, 4, 6]})
    >>> model = FixedEffects("y ~ x", absorb="firm").fit(table)
    >>> model.predict(pd.DataFrame({"firm": ["a", "new"], "x": [2, 2]})).round(6)
    array([14.,  9.])
    """

    absorb: str | Sequence[str | Sequence[str]] | None = None
    conditional: bool = True
    allows_multiclass = False

    def _list_absorbed_columns(self) -> list[list[str]]:
        if self.absorb is None:
            return list_declared_groups(self.cv)
        entries = [self.absorb] if isinstance(self.absorb, str) else self.absorb
        return [[entry] if isinstance(entry, str) else list(entry) for entry in entries]

    def _list_reserved_columns(self) -> list[str]:
        absorbed = [name for columns in self._list_absorbed_columns() for name in columns]
        return super()._list_reserved_columns() + absorbed

    def _fit(self, training: TrainingData) -> None:
        formula = training.formula
        if self.absorb is not None or not formula.absorbed:
            formula = formula.absorb(*self._list_absorbed_columns())
        if not formula.absorbed:
            training.report(
                DiagnosticKind.FALLBACK,
                "No factor was named, so this is an ordinary regression. Pass absorb=['firm'], "
                "or cv=GroupFolds('firm').",
            )
        super()._fit(replace(training, formula=formula))
