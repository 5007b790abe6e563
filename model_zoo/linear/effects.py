"""The effects of absorbed factors: their estimation, and prediction for known and new levels."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, reduce
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import brentq

from cv_schemes.families import Family, get_family
from cv_schemes.typing import FloatArray, IndexArray
from model_zoo.base import TrainingData
from model_zoo.diagnostics import DiagnosticKind
from model_zoo.formula import Design
from model_zoo.linalg.absorption import split_effects
from model_zoo.linalg.irls import fit_irls
from model_zoo.linalg.least_squares import CrossProducts, solve_least_squares
from model_zoo.linalg.matrix import AbsorbingMatrix, ModelMatrix
from model_zoo.linalg.projection import LevelProjection
from model_zoo.linear.conditional_logit import is_incidental
from model_zoo.linear.groups import (
    UNSEEN_CODE,
    Groups,
    count_unusual_group_rows,
)
from model_zoo.registry import restore

type AliasedColumns = tuple[Design, IndexArray]

# Log odds within one bin of this width are averaged, which changes a probability by under 1e-4.
BIN_WIDTH = 0.05
# The keys in models.json of the array fields of `AbsorbedFactor`.
STORED_KEYS = {"effects": "effects", "between": "between_coef", "stand_ins": "distribution"}


@dataclass(frozen=True, eq=False)
class AbsorbedFactor:
    """The effects of one factor's known units, and the distribution of a new unit's effect.

    Parameters
    ----------
    groups : Groups
    effects : array of shape (units,)
        On the scale of the link.
    between_coef : array
        A new unit's effect is the design times these coefficients, plus a draw from `distribution`.
    distribution : array of shape (2, points)
        Values, and their probabilities.
    """

    groups: Groups
    effects: FloatArray
    between_coef: FloatArray
    distribution: FloatArray

    def get_effects(self, frame: pd.DataFrame, design: Design) -> tuple[FloatArray, FloatArray]:
        """Return each row's effect without any draw from `distribution`, and a mask of new units.

        Parameters
        ----------
        frame : DataFrame
        design : Design
            The columns that `between_coef` multiplies.

        Returns
        -------
        tuple[ndarray, ndarray of bool]
        """
        codes, coef = self.groups.get_codes(frame), self.between_coef
        expected = design.multiply(frame, coef) if coef.any() else 0
        is_new = codes == UNSEEN_CODE
        return np.where(is_new, expected, self.effects[codes]), is_new

    def compute_moments(self, frame: pd.DataFrame, design: Design) -> tuple[FloatArray, FloatArray]:
        """Return the mean and the variance of each row's effect. A known unit's has variance 0.

        Parameters
        ----------
        frame, design
            As in `get_effects`.

        Returns
        -------
        tuple[ndarray, ndarray]
        """
        effects, is_new = self.get_effects(frame, design)
        values, probabilities = self.distribution
        mean = probabilities @ values
        return effects + is_new * mean, is_new * (probabilities @ (values - mean) ** 2)

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON data that `from_dict` reads.

        Returns
        -------
        dict
        """
        arrays = {key: getattr(self, name).tolist() for key, name in STORED_KEYS.items()}
        return {"groups": asdict(self.groups), **arrays}

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> AbsorbedFactor:
        """Restore a factor from `saved`, the result of `to_dict`.

        Parameters
        ----------
        saved : dict
            The result of `to_dict`.

        Returns
        -------
        AbsorbedFactor
        """
        return cls(Groups(**saved["groups"]), *(np.array(saved[key]) for key in STORED_KEYS))


def _estimate_effect_distribution(
    family: Family, effect: FloatArray, remainder: FloatArray, y: FloatArray, w: FloatArray
) -> FloatArray:
    """Return the distribution of a new unit's effect. A row's link is `effect + remainder`.

    It is that of the training units' effects, shifted so that the training rows, if their units
    were new, would be predicted at their mean outcome. Under an identity or log link, where an
    effect factors out of the mean, a single value is equivalent.
    """
    fractions = w / w.sum()
    if family.link_function.can_remove_offset:
        means = np.array([fractions @ y, fractions @ family.inverse_link(remainder)])
        return np.array([[np.subtract(*family.link(means))], [1.0]])
    distribution = _bin_distribution(effect, fractions)
    links, probabilities = _convolve(distribution, _bin_distribution(remainder, fractions))
    low, high = family.mean_bounds
    target, limit = np.clip(fractions @ y, low + 1e-9, high - 1e-9), np.abs(links).max() + 25
    distribution[0] += brentq(
        lambda shift: probabilities @ family.inverse_link(links + shift) - target, -limit, limit
    )
    return distribution


def _bin_distribution(values: FloatArray, probabilities: FloatArray) -> FloatArray:
    bins = pd.factorize(np.round(values / BIN_WIDTH))[0]
    totals = np.bincount(bins, probabilities)
    return np.array([np.bincount(bins, probabilities * values) / totals, totals])


def _convolve(first: FloatArray, second: FloatArray) -> FloatArray:
    """Return the distribution of the sum of two independent draws."""
    sums, probabilities = np.add.outer(first[0], second[0]), np.outer(first[1], second[1])
    return _bin_distribution(sums.ravel(), probabilities.ravel())


@dataclass(frozen=True, eq=False)
class FixedEffectsPredictor:
    """Uses a known unit's effect, and for a new unit averages the mean over the known effects.

    Its methods are those of `LinearPredictor`.

    Parameters
    ----------
    fixed : LinearPredictor or InputPredictor
        The model without the effects.
    factors : list of AbsorbedFactor
    """

    fixed: Any
    factors: list[AbsorbedFactor]

    def predict(self, frame: pd.DataFrame) -> FloatArray:
        """Return the predicted mean of each row of `frame`.

        Parameters
        ----------
        frame : DataFrame

        Returns
        -------
        ndarray of shape (rows,)
        """
        # Bit j of a row's mask is set if its unit of factor j is new.
        link, masks = self.fixed.predict_link(frame), np.zeros(len(frame), dtype=np.int64)
        for j, factor in enumerate(self.factors):
            effects, is_new = factor.get_effects(frame, self.fixed.design)
            link, masks = link + effects, masks + (is_new << j)
        family, mean = get_family(self.fixed.family), np.zeros(len(frame))
        for mask in pd.unique(masks):
            rows = np.flatnonzero(masks == mask)
            unknown = (f.distribution for j, f in enumerate(self.factors) if mask >> j & 1)
            for effect, probability in reduce(_convolve, unknown, np.array([[0.0], [1.0]])).T:
                mean[rows] += probability * family.inverse_link(link[rows] + effect)
        return mean

    def predict_conditional(self, frame: pd.DataFrame) -> FloatArray:
        """Return each row's mean with a new unit's effect at its average, not averaged over.

        Parameters
        ----------
        frame : DataFrame

        Returns
        -------
        ndarray of shape (rows,)
        """
        effects = (factor.compute_moments(frame, self.fixed.design)[0] for factor in self.factors)
        link = sum(effects, self.fixed.predict_link(frame))
        return get_family(self.fixed.family).inverse_link(link)

    def unusual(self, frame: pd.DataFrame) -> dict[str, int]:
        """Count the rows of `frame` outside the training data, new groups included.

        Parameters
        ----------
        frame : DataFrame

        Returns
        -------
        dict[str, int]
            The counts of `Design.unusual`, and a row count under "new group".
        """
        groups = [factor.groups for factor in self.factors]
        return count_unusual_group_rows(self.fixed.design, groups, frame)

    def to_dict(self) -> dict[str, Any]:
        """Return the predictor in the format of models.json.

        Returns
        -------
        dict
        """
        factors = [factor.to_dict() for factor in self.factors]
        return {"kind": "fixed_effects", "fixed": self.fixed.to_dict(), "factors": factors}

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> FixedEffectsPredictor:
        """Restore a predictor from `saved`, the result of `to_dict`.

        Parameters
        ----------
        saved : dict
            The result of `to_dict`.

        Returns
        -------
        FixedEffectsPredictor
        """
        factors = [AbsorbedFactor.from_dict(factor) for factor in saved["factors"]]
        return cls(restore(saved["fixed"]), factors)


class Absorption:
    """The absorbed factors of one fit: the rows that inform slopes, and the levels' effects.

    Parameters
    ----------
    training : TrainingData
        Its formula names the factors.

    Attributes
    ----------
    groups : list of Groups
    factors : list of arrays of int
        Each row's level of each factor.
    outcome : array
        The outcome, corrected in the levels that have no finite effect.
    is_informative : array of bool
        The rows outside those levels.
    """

    def __init__(self, training: TrainingData) -> None:
        encoded = [Groups.from_columns(training.X, names) for names in training.formula.absorbed]
        self.training = training
        self.groups = [groups for groups, _ in encoded]
        self.factors = [codes for _, codes in encoded]
        self.outcome, self.is_informative = correct_constant_units(training, self.factors)
        if count := np.count_nonzero(~self.is_informative):
            training.report(
                DiagnosticKind.SEPARATION,
                f"Separation: {count:,} rows are in units whose outcome never varies. They "
                "say nothing about the slopes, and their units' effects were held finite.",
                "constant units",
            )

    @cached_property
    def projection(self) -> LevelProjection:
        """The projection on the factors, under the training weights."""
        return LevelProjection(self.factors, self.training.w)

    def select_informative_rows(self) -> tuple[TrainingData, list[IndexArray]]:
        """Return the rows that inform the slopes, and their factors with the largest first.

        Returns
        -------
        tuple[TrainingData, list of arrays of int]
        """
        training, factors, mask = self.training, self.factors, self.is_informative
        if not mask.all():
            training = training.select_rows(mask)
            factors = [pd.factorize(codes[mask])[0] for codes in factors]
        return training, sorted(factors, key=lambda codes: -codes.max())

    def report_incidental_bias(self) -> None:
        """Report the bias of a logit that does not condition on its short units."""
        level_count = max(codes.max() for codes in self.factors) + 1
        if self.training.family.is_categorical and is_incidental(level_count, len(self.outcome)):
            self.training.report(
                DiagnosticKind.BIAS,
                "With few rows per fixed effect, this model overstates the effects on the log "
                "odds. Linear and Splines condition on the units, which removes that bias.",
            )

    def fit_link(self, offset: FloatArray) -> FloatArray:
        """Return `offset`, each row's link without effects, plus the effects that then fit best.

        Parameters
        ----------
        offset : array of shape (rows,)

        Returns
        -------
        array of shape (rows,)
        """
        constant = ModelMatrix.from_array(np.ones((len(offset), 1)))
        matrix = AbsorbingMatrix.from_matrix(constant, self.factors)
        matrix.projections.append(self.projection)
        return fit_irls(matrix, self.outcome, self.training.w, self.training.family, offset).link

    def split_effects(self, total: FloatArray) -> tuple[float, list[FloatArray]]:
        """Split `total`, each row's sum of effects, into a constant and effects with mean 0.

        Parameters
        ----------
        total : array of shape (rows,)

        Returns
        -------
        tuple[float, list of arrays]
        """
        average = float(np.average(total, weights=self.training.w))
        return average, split_effects(
            total - average, self.factors, self.training.w, self.projection
        )

    def build_factors(
        self, effects: list[FloatArray], link: FloatArray, aliased: AliasedColumns | None = None
    ) -> list[AbsorbedFactor]:
        """Return the factors as a predictor stores them.

        Parameters
        ----------
        effects : list of arrays
            For each factor, one effect per level.
        link : array of shape (rows,)
            The fit, with those effects.
        aliased : tuple[Design, array of int], optional
            The columns without a slope. Those of the unit level predict a new unit's effect.

        Returns
        -------
        list of AbsorbedFactor
        """
        training, factors = self.training, []
        for groups, codes, level_effects in zip(self.groups, self.factors, effects, strict=True):
            between_coef, residuals = np.zeros(0), level_effects[codes]
            if aliased:
                between_coef, residuals = _fit_between(*aliased, residuals, codes, training)
            distribution = _estimate_effect_distribution(
                training.family, residuals, link - residuals, training.y, training.w
            )
            factors.append(AbsorbedFactor(groups, level_effects, between_coef, distribution))
        return factors


def _fit_between(
    design: Design,
    aliased: IndexArray,
    effect: FloatArray,
    codes: IndexArray,
    training: TrainingData,
) -> tuple[FloatArray, FloatArray]:
    """Regress each row's `effect` on the unit-level columns; return coefficients and residuals.

    With at most two units per column the regression would overfit, so it is skipped.
    """
    between_coef = np.zeros(design.width)
    if not len(aliased):
        return between_coef, effect
    columns = design.matrix(training.X)[:, aliased]
    first_rows = np.unique(codes, return_index=True)[1]
    is_unit_level = (columns == columns[first_rows[codes]]).all(axis=0)
    is_unit_level &= np.ptp(columns, axis=0) > 0
    if not 0 < is_unit_level.sum() < len(first_rows) / 2:
        return between_coef, effect
    means = np.average(columns[:, is_unit_level], axis=0, weights=training.w)
    centered = columns[:, is_unit_level] - means
    coef = solve_least_squares(CrossProducts.from_matrix(centered, effect, training.w)).coef
    between_coef[0], between_coef[aliased[is_unit_level]] = -means @ coef, coef
    return between_coef, effect - centered @ coef


def count_constant_unit_rows(
    y: FloatArray, family: Family, factors: Sequence[IndexArray]
) -> IndexArray:
    """Find the units that have no finite effect, since all their rows have one boundary outcome.

    Parameters
    ----------
    y : array of shape (rows,)
    family : Family
    factors : sequence of arrays of level codes

    Returns
    -------
    array of shape (rows,)
        For a row in such a unit, the unit's number of rows. 0 for a row that informs the slopes.
    """
    sizes, count = np.zeros(len(y), dtype=np.intp), -1
    while count < (count := int((sizes > 0).sum())):  # Dropping units can leave others constant.
        for codes, boundary in product(factors, family.boundary_outcomes):
            varies = np.bincount(codes, (sizes == 0) & (y != boundary)) > 0
            if not varies.all():
                is_constant = (sizes == 0) & ~varies[codes]
                sizes[is_constant] = np.bincount(codes)[codes[is_constant]]
    return sizes


def correct_constant_units(
    training: TrainingData, factors: Sequence[IndexArray]
) -> tuple[FloatArray, FloatArray]:
    """Return the outcome corrected in units that have no finite effect, and a mask of other rows.

    Such a unit gets one more row, with at most half an observation of another outcome.

    Parameters
    ----------
    training : TrainingData
    factors : sequence of arrays of level codes

    Returns
    -------
    tuple[ndarray, ndarray of bool]
    """
    if not factors:
        return training.y, np.ones(len(training.y), dtype=bool)
    y, outcome, unit = training.y, training.y.copy(), training.family.outcome_unit
    sizes = count_constant_unit_rows(y, training.family, factors)
    for boundary in training.family.boundary_outcomes:
        mass = np.clip(np.average(y != boundary, weights=training.w), 0.5 / len(y), 0.5)
        is_constant = (sizes > 0) & (y == boundary)
        outcome[is_constant] = np.abs(boundary - unit * mass / (sizes[is_constant] + 1))
    return outcome, sizes == 0
