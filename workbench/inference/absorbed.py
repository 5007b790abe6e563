"""A formula's absorbed factors as term blocks, and the maximum likelihood fit within them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from cv_schemes.errors import InputError
from cv_schemes.families import Family
from cv_schemes.typing import FloatArray, IndexArray
from model_zoo.diagnostics import Diagnostic, DiagnosticKind, format_names
from model_zoo.formula import Formula, Term, quote_name
from model_zoo.formula.blocks import CodedFactor, TermBlock
from model_zoo.formula.levels import Levels
from model_zoo.linalg.irls import SATURATED_LINK, GlmFit, fit_irls
from model_zoo.linalg.matrix import AbsorbingMatrix, ModelMatrix
from model_zoo.linear.effects import count_constant_unit_rows

# The relative weight of a row whose unit has a constant outcome. Demeaning cannot divide by 0.
NEGLIGIBLE_WEIGHT = 1e-10


@dataclass(frozen=True)
class AbsorbedFit:
    """A fit within the levels of absorbed factors.

    Attributes
    ----------
    glm : GlmFit
        The fit to the informative rows.
    link : ndarray
        Each row's linear predictor; in a conditional logit, up to a constant in each unit.
    residuals, weights : ndarray
        Each row's working residual and weight.
    """

    glm: GlmFit
    link: FloatArray
    residuals: FloatArray
    weights: FloatArray

    @property
    def aliased(self) -> IndexArray:
        """The indices of the columns, the intercept aside, that have no coefficient."""
        return np.setdiff1d(self.glm.solution.aliased, [0])

    def diagnose_fit(
        self, factors: str, aliased: list[str], is_conditional: bool
    ) -> list[Diagnostic]:
        """Return the diagnostics, given the names of the `factors` and of the `aliased` columns."""
        messages, rows = {}, f"{len(self.glm.link):,} of {len(self.link):,} rows"
        if is_conditional:
            messages[DiagnosticKind.DROPPED_ROWS] = (
                f"{factors} has more levels than rows per level, so coefficients are those of the "
                f"conditional logit. It uses the levels whose outcome varies: {rows}."
            )
        elif len(self.glm.link) < len(self.link):
            messages[DiagnosticKind.DROPPED_ROWS] = (
                f"The coefficients use {rows}. The others are in levels of {factors} whose outcome "
                "never varies, and which the effects fit exactly."
            )
        if aliased:
            messages[DiagnosticKind.ALIASED_COLUMNS] = (
                f"Constant within levels of {factors}, or collinear with other columns, "
                f"and left out: {format_names(aliased)}."
            )
        if self.glm.separated_row_count:
            messages[DiagnosticKind.SEPARATION] = (
                f"Separation: the outcome of {self.glm.separated_row_count:,} rows is predicted "
                "perfectly, so some coefficients have no finite estimate."
            )
        if not self.glm.converged:
            messages[DiagnosticKind.NON_CONVERGENCE] = (
                "The fit did not converge. Check for extreme values in the predictors."
            )
        return [Diagnostic(*item) for item in messages.items()]


def build_dummy_term(columns: Sequence[str]) -> Term:
    """Return the term with a dummy for each combination of the values of `columns`."""
    return Formula.from_terms([":".join(f"C({quote_name(name)})" for name in columns)]).terms[0]


def build_absorbed_blocks(formula: Formula, X: pd.DataFrame) -> list[TermBlock]:
    """Return a block for each of `formula.absorbed`, named as the formula spells it."""
    blocks, w = [], np.ones(len(X))
    for name, columns in zip(formula.absorbed_names, formula.absorbed, strict=True):
        factors = build_dummy_term(columns).factors
        parts = (CodedFactor(f, Levels.from_values(f.evaluate_categories(X), w)) for f in factors)
        blocks.append(TermBlock(Term(name, factors), tuple(parts)))
    return blocks


def build_absorbing_matrix(
    matrix: FloatArray, factors: list[IndexArray], order: IndexArray
) -> AbsorbingMatrix:
    """Centre `matrix` and absorb `factors`. Columns are admitted to a fit in `order`."""
    values = matrix - matrix.mean(axis=0)
    values[:, np.ptp(matrix, axis=0) == 0] = 0
    dense = replace(ModelMatrix.from_array(values), order=order)
    return AbsorbingMatrix.from_matrix(dense, factors)


def fit_absorbed(
    matrix: FloatArray,
    factors: list[IndexArray],
    order: IndexArray,
    y: FloatArray,
    w: FloatArray,
    offset: FloatArray,
    family: Family,
) -> AbsorbedFit:
    """Fit a generalised linear model with a free effect for each level of `factors`.

    A level whose outcome is always at one boundary, such as a count of 0, has an infinite effect.
    Its rows do not inform the coefficients, and are fitted exactly.

    Parameters
    ----------
    matrix, factors, order
        As in `build_absorbing_matrix`.
    y, w, offset : ndarray of shape (rows,)
    family : Family

    Returns
    -------
    AbsorbedFit
    """
    rows = _flag_informative_rows(factors, y, family)
    codes = [pd.factorize(level_codes[rows])[0] for level_codes in factors]
    absorbing = build_absorbing_matrix(matrix[rows], codes, order)
    glm = fit_irls(absorbing, y[rows], w[rows], family, offset[rows], estimate_shape=True)
    link = 2 * SATURATED_LINK * np.where(y > family.mean_bounds[0], 1.0, -1.0)
    link[rows] = glm.link
    target, weights = link.copy(), NEGLIGIBLE_WEIGHT * w
    target[rows], weights[rows] = glm.family.compute_working_response(y[rows], w[rows], glm.link)
    return AbsorbedFit(glm, link, target - link, weights)


def _flag_informative_rows(factors: list[IndexArray], y: FloatArray, family: Family) -> IndexArray:
    is_informative = count_constant_unit_rows(y, family, factors) == 0
    if not is_informative.any():
        raise InputError(
            "The outcome never varies within a level of the absorbed effects, so no coefficient "
            "can be estimated. Remove the factor that determines it."
        )
    return is_informative
