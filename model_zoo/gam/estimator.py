"""Generalised additive models: penalised smooths with their smoothness chosen by REML."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from cv_schemes.errors import InputError, require_names
from cv_schemes.typing import FloatArray
from model_zoo.base import TrainingData, compute_design_effect
from model_zoo.formula import Centring, Design, Formula
from model_zoo.formula.bases import Smooth
from model_zoo.formula.coordinates import declare_coordinates
from model_zoo.gam.binning import build_binned_matrix
from model_zoo.gam.confidence_bands import ConfidenceBands
from model_zoo.gam.constraints import ShapeConstraint, build_shape_penalty
from model_zoo.gam.smoothing_selection import SmoothingSelector, list_smooth_blocks, tune_inflation
from model_zoo.linalg.irls import GlmFit, Penalty, fit_irls
from model_zoo.linalg.least_squares import compute_split_products
from model_zoo.linalg.matrix import ModelMatrix
from model_zoo.linear.effects import Absorption
from model_zoo.linear.linear import Linear, find_flexible_factors, raise_on_random_effects

MAX_SMOOTH_COLUMNS = 4000
# With smooth_all, each smooth gets fewer knots if together they would pass this many columns.
AUTOMATIC_COLUMNS = 600
AUTOMATIC_KNOTS = 10
MIN_DISTINCT_VALUES = 5


@dataclass(eq=False, repr=False, kw_only=True)
class GAM(Linear):
    """A sum of smooth curves, surfaces and ordinary terms.

    Write `s(x)` for a curve, `te(x, z)` for a surface, `s(lon, lat)` for a map, `s(x, by=g)` for
    a curve per level, `s(x, period=24)` for a cycle and `s(x, shape="increasing")` for a
    constrained curve. Each term's smoothness is chosen by REML. If `cv` declares a dependence, its
    held-out units then decide whether to smooth more.

    Parameters
    ----------
    formula, family, cv
        As in `Model`.
    smooth_all : bool
        Make a robust smooth of every bare numeric column with at least five distinct values.
        Always done if there is no formula.

    Attributes
    ----------
    design_, coef_
        As in `Linear`.
    edf_ : dict
        Each term's effective degrees of freedom.
    caution_ : float
        The inflation of the dispersion, for weights and dependence. 1 is plain REML.

    Examples
    --------
    >>> X = pd.DataFrame({"x": np.linspace(0, 6, 200)})
    >>> GAM("s(x)").fit(X, np.sin(X["x"])).predict(pd.DataFrame({"x": [1.57]})).round(2)
    array([1.])
    """

    smooth_all: bool = False
    allows_multiclass = False

    def _fit(self, training: TrainingData) -> None:
        formula = declare_coordinates(training.formula, [training.cv])
        raise_on_random_effects(formula)
        if self.smooth_all or self.formula is None:
            formula = _add_automatic_smooths(formula, training.X)
        self.design_ = design = Design.learn(formula, training.X, training.w, is_penalised=True)
        if sum(block.width for block in list_smooth_blocks(design)) > MAX_SMOOTH_COLUMNS:
            raise design.make_width_error(f"The limit for smooths is {MAX_SMOOTH_COLUMNS:,}")
        if formula.absorbed:
            self.edf_ = dict.fromkeys(design.slices, 0.0)  # If no row is informative.
            return self._fit_within(Absorption(training))
        centring = Centring(design, training.X)
        matrix, fit, intercept = self._fit_smooths(centring.design, training)
        self._store_fit(formula, centring, matrix, fit, training.offset + intercept, intercept)

    def _fit_slopes(
        self, design: Design, absorption: Absorption
    ) -> tuple[ModelMatrix, GlmFit, bool]:
        absorption.report_incidental_bias()
        matrix, fit, _ = self._fit_smooths(design, absorption.select_informative_rows()[0])
        return matrix, fit, False  # The fit is to binned columns.

    def _fit_smooths(
        self, design: Design, training: TrainingData
    ) -> tuple[ModelMatrix, GlmFit, float]:
        """Fit the centred `design`. The float is a constant that was added to the offset."""
        matrix = build_binned_matrix(design, training.X)
        # REML reads the residuals from y'y, which loses precision if y is far from 0.
        intercept = np.mean(training.y - training.offset) if training.family.is_least_squares else 0
        offset = training.offset + intercept
        fit, selector = self._fit_penalized(matrix, training, offset)
        edf = np.ones(design.width)
        edf[matrix.design_indices] = (fit.solution.compute_inverse() * fit.products.xx).sum(axis=1)
        self.edf_ = {term: float(edf[span].sum()) for term, span in design.slices.items()}
        self.caution_ = selector.inflation
        self.details_ = {"edf": float(edf.sum()), "caution": self.caution_}
        self._bands = ConfidenceBands(design, fit, selector, training, offset)
        return matrix, fit, intercept

    def _fit_penalized(
        self, matrix: ModelMatrix, training: TrainingData, offset: FloatArray
    ) -> tuple[GlmFit, SmoothingSelector]:
        selector = SmoothingSelector.from_design(self.design_, matrix, training.family)
        is_smooth = len(selector.penalties) > 0
        splits = training.splits if is_smooth and _has_dependence(training) else []
        products, split_products = None, []
        if splits and training.family.is_least_squares:
            # The weights are fixed, so one pass over the rows serves the fits and the tuning.
            all_rows = np.arange(len(offset))
            (products, _), *split_products = compute_split_products(
                matrix, training.y - offset, training.w, [(all_rows, all_rows[:0]), *splits]
            )

        def fit_with(penalty: Penalty | None) -> GlmFit:
            problem = matrix, training.y, training.w, training.family, offset, penalty
            fit = fit_irls(*problem, estimate_shape=True, products=products)
            training.family = fit.family
            return fit

        if not is_smooth:
            return fit_with(None), selector
        fit = fit_with(selector)
        z, weights = training.family.compute_working_response(fit.outcome, training.w, fit.link)
        design_effect = compute_design_effect(training.w, weights * (z - fit.link) ** 2)
        if design_effect > 1:
            selector.inflation = design_effect
            fit = fit_with(selector)
        if splits:
            z, weights = training.family.compute_working_response(fit.outcome, training.w, fit.link)
            split_products = split_products or compute_split_products(
                matrix, z - offset, weights, splits
            )
            selector = tune_inflation(selector, fit, split_products)
        constraints, total = _build_constraints(self.design_, matrix), selector.total_penalty
        if constraints or selector.inflation > design_effect:
            fit = fit_with(
                lambda products, _: build_shape_penalty(constraints, products, total, matrix.order)
            )
        return fit, selector

    def summary(self) -> pd.DataFrame:
        """Return a row per ordinary column with its coefficient, and per smooth with its `edf`.

        Returns
        -------
        DataFrame
        """
        table = super().summary()
        terms = [block.term.text for block in list_smooth_blocks(self.design_)]
        ordinary = table.drop([j for term in terms for j in table.index[self.design_.slices[term]]])
        smooths = pd.DataFrame({"term": terms, "edf": np.array([self.edf_[t] for t in terms])})
        return pd.concat([ordinary, smooths], ignore_index=True)

    def bands(
        self, term: str | None = None, points: int = 100, level: float = 0.95
    ) -> pd.DataFrame:
        """Evaluate smooths over their training range, with pointwise confidence bands.

        Parameters
        ----------
        term : str, optional
            The text of one smooth. By default all.
        points : int
            The number of grid points of a curve.
        level : float
            The coverage. The band allows for the dependence that `cv` declares.

        Returns
        -------
        DataFrame
            `term`, `x`, and on the scale of the link `estimate`, `low` and `high`; also `x2` for a
            surface and `level` for a smooth by a factor.
        """
        check_is_fitted(self, "predictor_")
        blocks = {block.term.text: block for block in list_smooth_blocks(self.design_)}
        if not blocks:
            raise InputError("The model has no smooth to draw. Add one, such as s(x).")
        if not 0 < level < 1:
            raise InputError(f"level must be between 0 and 1, such as 0.95, not {level!r}.")
        requested = list(blocks) if term is None else [term]
        require_names(requested, blocks, "smooth")
        tables = {
            text: self._bands.compute_table(blocks[text], points, level) for text in requested
        }
        return pd.concat(tables, names=["term"]).reset_index("term").reset_index(drop=True)


def _has_dependence(training: TrainingData) -> bool:
    """Shuffled folds add nothing to REML. A third-party `cv` is assumed to declare dependence."""
    if isinstance(training.cv, int | None):
        return False
    from cv_schemes.dependence.registry import build_dependences
    from cv_schemes.splitters import Splitter

    cv = training.cv
    return not isinstance(cv, Splitter) or bool(build_dependences([cv], training.X))


def _add_automatic_smooths(formula: Formula, X: pd.DataFrame) -> Formula:
    factors = find_flexible_factors(formula, X, MIN_DISTINCT_VALUES)
    max_columns = min(AUTOMATIC_COLUMNS, len(X) // 2)
    knots = min(AUTOMATIC_KNOTS, 1 + max_columns // max(len(factors), 1))
    size = "" if knots == AUTOMATIC_KNOTS else f", k={knots}"
    smooths = {factor.text: f"s({factor}{size}, robust=True)" for factor in factors if knots > 2}
    return replace(formula.replace_terms(smooths), response=None)


def _build_constraints(design: Design, matrix: ModelMatrix) -> list[ShapeConstraint]:
    return [
        ShapeConstraint(
            shape, part.coding.margins[0], matrix.get_column_indices(design.slices[block.term.text])
        )
        for block in list_smooth_blocks(design)
        if (shape := (part := block.parts[0]).factor.options.get("shape"))
        and isinstance(part.coding, Smooth)
    ]
