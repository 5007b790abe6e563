"""Pointwise confidence bands for a GAM's smooths."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from cv_schemes.typing import FloatArray, IndexArray, Split
from model_zoo.base import TrainingData
from model_zoo.formula import Design
from model_zoo.formula.blocks import TermBlock
from model_zoo.formula.levels import Levels
from model_zoo.gam.binning import build_binned_matrix
from model_zoo.gam.smoothing_selection import SmoothingSelector
from model_zoo.linalg.irls import GlmFit
from model_zoo.linalg.least_squares import compute_split_products, solve_least_squares
from model_zoo.linalg.matrix import ModelMatrix

MAX_UNIT_COUNT = 50


class ConfidenceBands:
    """The state from which a fitted GAM computes its bands on demand: rows, but no matrix.

    The Bayesian covariance (Marra and Wood 2012) holds for independent rows with equal weights.
    Otherwise the band is the widest of that and a jackknife over each kind of declared unit.

    Parameters
    ----------
    design : Design
    fit : GlmFit
    smoothness : SmoothingSelector
    training : TrainingData
        Only the columns that `design` and `training.cv` read are stored.
    offset : ndarray
    """

    def __init__(
        self,
        design: Design,
        fit: GlmFit,
        smoothness: SmoothingSelector,
        training: TrainingData,
        offset: FloatArray,
    ) -> None:
        z, weights = training.family.compute_working_response(fit.outcome, training.w, fit.link)
        required_columns = [*design.formula.columns, *getattr(training.cv, "columns", ())]
        self.training = replace(training, X=training.X.filter(dict.fromkeys(required_columns)))
        self.design, self.smoothness = design, smoothness
        self.coef, self.pearson = fit.coef, fit.pearson
        self.working_outcome, self.working_weights = z - offset, weights

    @cached_property
    def matrix(self) -> ModelMatrix:
        """The model matrix of the training rows."""
        return build_binned_matrix(self.design, self.training.X)

    def compute_table(self, block: TermBlock, points: int, level: float) -> pd.DataFrame:
        """Evaluate a smooth on a grid, centred on its mean over the training rows.

        Parameters
        ----------
        block : TermBlock
        points : int
            The grid size for a smooth of one variable.
        level : float
            The confidence level.

        Returns
        -------
        DataFrame
            The grid, with ``estimate``, ``low`` and ``high``.
        """
        smooth, *by = block.parts
        values = smooth.factor.evaluate_numbers(self.training.X)
        axes = [np.linspace(x.min(), x.max(), points if len(values) == 1 else 20) for x in values]
        grid = [axis.ravel() for axis in np.meshgrid(*axes, indexing="ij")]
        assert not isinstance(smooth.coding, Levels)
        basis = smooth.coding(*grid)
        columns = self._get_term_columns(block.term.text)
        coordinates = dict(zip(("x", "x2", "x3"), grid, strict=False))
        if by and not isinstance(by[0].coding, Levels):
            # A coefficient that varies: its level is the main effect of the numeric by=.
            if by[0].factor.text in self.design.slices:
                columns = np.r_[self._get_term_columns(by[0].factor.text), columns]
                basis = np.column_stack([np.ones(len(basis)), basis])
            return pd.DataFrame(coordinates | self._compute_interval(basis, columns, level))
        basis = basis - np.average(smooth.coding(*values), axis=0, weights=self.training.w)
        if not by:
            return pd.DataFrame(coordinates | self._compute_interval(basis, columns, level))
        assert isinstance(by[0].coding, Levels)
        labels = by[0].coding.labels[by[0].dropped :]
        tables = []
        for label, level_columns in zip(labels, columns.reshape(len(labels), -1), strict=True):
            interval = self._compute_interval(basis, level_columns, level)
            tables.append(pd.DataFrame({"level": label} | coordinates | interval))
        return pd.concat(tables, ignore_index=True)

    def _get_term_columns(self, term: str) -> IndexArray:
        return self.matrix.get_column_indices(self.design.slices[term])

    def _compute_interval(
        self, basis: FloatArray, columns: IndexArray, level: float
    ) -> dict[str, FloatArray]:
        estimate = basis @ self.coef[columns]
        limits = [estimate]
        for variance in self._variances:
            centre = basis @ variance.coef[columns]
            margin = variance.compute_margin(basis, columns, (1 + level) / 2)
            limits += [centre - margin, centre + margin]
        return {"estimate": estimate, "low": np.min(limits, axis=0), "high": np.max(limits, axis=0)}

    @cached_property
    def _variances(self) -> list[_CoefficientVariance]:
        """The variance of the fit; after extra smoothing, which adds bias, also that of REML's."""
        training, order = self.training, self.matrix.order
        z, weights = self.working_outcome, self.working_weights
        products, pearson = self.matrix.compute_cross_products(z, weights), self.pearson
        penalties = [self.smoothness.total_penalty]
        if self.smoothness.inflation > 1:
            penalties.append(replace(self.smoothness, inflation=1.0)(products, pearson))
        jackknife_products = [
            [remaining for remaining, _ in compute_split_products(self.matrix, z, weights, splits)]
            for splits in map(_make_jackknife_splits, _list_jackknife_units(training))
        ]
        variances: list[_CoefficientVariance] = []
        for penalty in penalties:
            solution = solve_least_squares(products, penalty, order)
            inverse = solution.compute_inverse()
            coef = solution.coef if variances else self.coef
            edf = float(np.vdot(inverse, products.xx))
            squared_error = products.compute_squared_error(solution.coef)
            dispersion = self.smoothness.estimate_dispersion(products, squared_error, edf, pearson)
            df = max(self.smoothness.row_count - edf, 1)
            refits = [
                np.array([solve_least_squares(train, penalty, order).coef for train in kind])
                for kind in jackknife_products
            ]
            variances.append(_CoefficientVariance(coef, inverse, penalty, dispersion, df, refits))
        return variances


@dataclass(frozen=True)
class _CoefficientVariance:
    """`refits` holds, for each kind of unit, the coefficients with each unit left out."""

    coef: FloatArray
    inverse: FloatArray
    penalty: FloatArray
    dispersion: float
    residual_df: float
    refits: list[FloatArray]

    def compute_margin(
        self, basis: FloatArray, columns: IndexArray, probability: float
    ) -> FloatArray:
        projection = basis @ self.inverse[columns]
        variance = self.dispersion * np.maximum((projection[:, columns] * basis).sum(axis=1), 0)
        margin = stdtrit(self.residual_df, probability) * np.sqrt(variance)
        squared_bias = self.dispersion * projection**2 @ self.penalty
        for refits in self.refits:
            df = len(refits) - 1
            variance = df * (basis @ refits[:, columns].T).var(axis=1)
            margin = np.maximum(margin, stdtrit(df, probability) * np.sqrt(variance + squared_bias))
        return margin


def _make_jackknife_splits(units: IndexArray) -> list[Split]:
    return [(np.flatnonzero(units != u), np.flatnonzero(units == u)) for u in np.unique(units)]


def _list_jackknife_units(training: TrainingData) -> list[IndexArray]:
    """Return the codes of each kind of declared unit, pooled at random to `MAX_UNIT_COUNT`."""
    # Imported late, since only bands need it.
    from cv_schemes.dependence.registry import build_dependences
    from cv_schemes.splitters import Splitter

    X, splitters = training.X, [training.cv] if isinstance(training.cv, Splitter) else []
    partitions = [source.compute_jackknife_units() for source in build_dependences(splitters, X)]
    if not partitions and np.ptp(training.w) > 0:
        partitions.append(np.arange(len(X)))
    rng = np.random.default_rng(0)
    pooled = (rng.permutation(units.max() + 1)[units] % MAX_UNIT_COUNT for units in partitions)
    return [units for units in pooled if np.ptp(units) > 0]
