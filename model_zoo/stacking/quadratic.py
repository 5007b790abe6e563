"""A ridge regression on squares and pairwise products, as a candidate of the Super Learner."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from cv_schemes.families import get_family
from cv_schemes.typing import FloatArray
from model_zoo.base import Model, TrainingData
from model_zoo.formula import Design, Formula, parse
from model_zoo.linalg.irls import fit_irls

# Per row, on standardised variables. An uncorrelated product shrinks by about this fraction.
RIDGE_PENALTY = 0.03
# 20 main-effect columns give at most 210 squares and products.
MAX_MAIN_COLUMNS = 20


@dataclass(frozen=True, eq=False)
class QuadraticPredictor:
    """Predicts a quadratic form in a design's centred columns, through the inverse link.

    Parameters
    ----------
    design : Design
        The main effects. Its intercept column carries the constant and linear parts of the form.
    center : ndarray of shape (width,)
        Subtracted from the columns; 0 for the intercept.
    coef : ndarray of shape (width, width)
    family : str
    offset : str or None
        A formula's `offset_text`.
    """

    design: Design
    center: FloatArray
    coef: FloatArray
    family: str
    offset: str | None

    def predict(self, frame: pd.DataFrame) -> FloatArray:
        """Return each row's predicted mean."""
        columns = self.design.matrix(frame) - self.center
        link = (columns @ self.coef * columns).sum(axis=1)
        if self.offset:
            link += parse(self.offset).evaluate_offset(frame)
        return get_family(self.family).inverse_link(link)

    def unusual(self, frame: pd.DataFrame) -> dict[str, int]:
        """Count the rows with an unseen level, and those outside the training range."""
        return self.design.unusual(frame)

    def to_dict(self) -> dict[str, Any]:
        """Return the predictor as JSON data."""
        return {
            "kind": "quadratic",
            "design": self.design.to_dict(),
            "center": self.center.tolist(),
            "coef": self.coef.tolist(),
            "family": self.family,
            "offset": self.offset,
        }

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> QuadraticPredictor:
        """Return the predictor that `to_dict` stored as `saved`."""
        center, coef = (np.array(saved[key], dtype=float) for key in ("center", "coef"))
        design = Design.from_dict(saved["design"])
        return cls(design, center, coef, saved["family"], saved["offset"])


class QuadraticRidge(Model):
    """Unpenalised main effects, plus ridge-penalised squares and pairwise products.

    It fits the smooth interactions that a GAM omits, and that trees and MARS estimate with high
    variance from few units. The penalty is fixed, since the stack's weight shrinks the fit too.
    Each term of the formula must be one variable or one numeric expression. The factors with the
    most levels are omitted until at most `MAX_MAIN_COLUMNS` columns remain. The parameters are
    those of `Model`.

    Examples
    --------
    >>> X = pd.DataFrame({"x": [-1.0, -1, 1, 1], "z": [-1.0, 1, -1, 1]})
    >>> QuadraticRidge().fit(X, X["x"] * X["z"]).predict(X).round(1).tolist()
    [0.9, -0.9, -0.9, 0.9]
    """

    def _fit(self, training: TrainingData) -> None:
        X, y, w, family = training.X, training.y, training.w, training.family
        design = Design.learn(_select_main_effects(training.formula, X), X, w)
        columns = design.matrix(X)
        center = np.r_[0, np.average(columns[:, 1:], axis=0, weights=w)]
        columns -= center
        blocks = [columns[:, span] for span in design.slices.values()]
        transform = block_diag(1.0, *(_build_scaling_matrix(block, w) for block in blocks))
        # Column 0 is the intercept, so its products are the main effects.
        first, second = np.triu_indices(design.width)
        term_indices = np.repeat(np.arange(len(blocks) + 1), [1, *(b.shape[1] for b in blocks)])
        # The products within a factor or a binary variable are collinear with its main effect.
        has_square = np.array([True, *map(_is_continuous, blocks)])[term_indices]
        is_kept = (term_indices[first] != term_indices[second]) | has_square[first]
        first, second = first[is_kept], second[is_kept]
        scaled = transform.T @ columns.T
        products = np.empty((len(X), len(first)), order="F")
        for column, a, b in zip(products.T, first, second, strict=True):
            np.multiply(scaled[a], scaled[b], out=column)
        # The Fisher information of the intercept puts the penalty on the scale of the deviance.
        mean = family.inverse_link(family.link(np.average(y, weights=w, keepdims=True)))
        information = w.sum() * family.compute_gradients(mean, mean)[1]
        penalty = RIDGE_PENALTY * information * (first > 0)
        fit = fit_irls(products, y, w, family, training.offset, penalty, coefficients_only=True)
        coef = np.zeros_like(transform)
        coef[first, second] = fit.coef
        self.predictor_ = QuadraticPredictor(
            design,
            center,
            transform @ coef @ transform.T,
            self.family,
            training.formula.offset_text,
        )


def _select_main_effects(formula: Formula, X: pd.DataFrame) -> Formula:
    """Return the narrowest non-constant terms of `formula`, up to `MAX_MAIN_COLUMNS` columns."""
    widths = {}
    for term in formula.terms:
        (factor,) = term.factors
        if factor.is_categorical(X):
            width = factor.evaluate_series(X).nunique() - 1
        else:
            width = int(np.ptp(factor.evaluate_numbers(X)[0]) > 0)
        if width > 0:
            widths[term.text] = width
    totals = pd.Series(widths, dtype=int).sort_values(kind="stable").cumsum()
    return Formula.from_terms(totals.index[totals <= MAX_MAIN_COLUMNS])


def _is_continuous(block: FloatArray) -> bool:
    """Whether a term's columns `block` hold more than two values."""
    return bool(((block > block.min(axis=0)) & (block < block.max(axis=0))).any())


def _build_scaling_matrix(block: FloatArray, w: FloatArray) -> FloatArray:
    """Return the matrix that standardises a term's centred columns `block`.

    Treatment contrasts become orthonormal ones, so that the penalty does not depend on the
    reference level. A binary variable is scaled as a factor with two levels.
    """
    if _is_continuous(block):
        return np.diag(np.average(block**2, axis=0, weights=w) ** -0.5)
    return np.linalg.cholesky(np.eye(block.shape[1]) + 1) / np.ptp(block, axis=0)[:, None]
