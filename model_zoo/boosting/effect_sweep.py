"""Fixed and random effects inside boosting: refitted before each tree, and so out of its gradient.

The effects here only steer the trees and their early stopping. Those of the final model are
fitted afterwards, by the estimator that the user's formula has.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import orth

from cv_schemes.dependence.units import is_nested
from cv_schemes.families import Family
from cv_schemes.typing import FloatArray, IndexArray, Split
from model_zoo.base import TrainingData
from model_zoo.formula import Formula
from model_zoo.linear.formula_effects import encode_absorbed
from model_zoo.registry import model_for

# The prior variance of a fixed effect, relative to the dispersion. Outside least squares it keeps
# the effect of a level without events finite.
FLAT_VARIANCE, DISCRETE_VARIANCE = 1e9, 10.0
MAX_DISCRETE_STEP = 1.0
MAX_INITIAL_SWEEPS, SWEEP_TOLERANCE = 20, 1e-6


@dataclass(frozen=True)
class EffectTerm:
    """One absorbed factor or random term.

    Parameters
    ----------
    codes : ndarray of int
        Each row's level.
    values : ndarray of shape (rows, effects)
        What the effects multiply: a column of ones for an intercept.
    covariance : ndarray of shape (effects, effects)
        Of a level's effects, relative to the dispersion.
    covariates : ndarray of shape (levels, columns)
        The effects stay orthogonal to these, which leaves their part of the outcome to the trees.
    is_absorbed : bool
    """

    codes: IndexArray
    values: FloatArray
    covariance: FloatArray
    covariates: FloatArray
    is_absorbed: bool

    def select_rows(self, rows: IndexArray) -> EffectTerm:
        """Return the term on the indices `rows`, with the same level codes."""
        return replace(self, codes=self.codes[rows], values=self.values[rows])

    def select_new_levels(self, split: Split) -> EffectTerm:
        """Return the term on the test rows of `split`, with values of 0 in the known levels."""
        train, test = split
        values = self.values[test] * ~np.isin(self.codes[test], self.codes[train])[:, None]
        covariates = self.covariates[:, :0]
        return replace(self, codes=self.codes[test], values=values, covariates=covariates)

    def multiply(self, effects: FloatArray) -> FloatArray:
        """Return each row's part of the linear predictor, for `effects` with a row per level."""
        return np.einsum("ij,ij->i", self.values, effects.take(self.codes, axis=0))

    def compute_posterior_covariance(self, hessian: FloatArray) -> FloatArray:
        """Return the covariance of each level's effects, given each row's weight `hessian`."""
        information = np.stack(
            [self.sum_by_level(self.values * (hessian * x)[:, None]) for x in self.values.T], axis=1
        )
        # This form needs no inverse of `covariance`, which may be singular.
        system = self.covariance @ information + np.eye(len(self.covariance))
        if len(self.covariance) == 1:
            return self.covariance / system
        return np.linalg.solve(system, self.covariance)

    def sum_by_level(self, columns: FloatArray) -> FloatArray:
        """Return the sum of each of `columns` in each level, with a row per level."""
        level_count = len(self.covariates)
        return np.column_stack([np.bincount(self.codes, x, level_count) for x in columns.T])


def build_effect_terms(
    training: TrainingData, formula: Formula, matrix: FloatArray, feature_types: list[str]
) -> tuple[EffectTerm, ...]:
    """Encode the effects of a formula. A mixed model of its terms gives the variances.

    Parameters
    ----------
    training : TrainingData
    formula : Formula
    matrix, feature_types : see `BoostingData`

    Returns
    -------
    tuple of EffectTerm
    """
    X, family = training.X, training.family
    variance = np.array([[FLAT_VARIANCE if family.is_least_squares else DISCRETE_VARIANCE]])
    terms = [
        EffectTerm(codes, np.ones((len(X), 1)), variance, np.empty((codes.max() + 1, 0)), True)
        for codes in encode_absorbed(formula, X)
    ]
    if formula.random:
        complete = formula.select_terms(lambda term: bool(X[term.columns].notna().all(axis=None)))
        mixed = model_for(complete.remove_absorbed().rhs, family=family.specification)
        mixed.fit(X, training.y, training.w)
        for term in mixed.predictor_.terms:
            codes = term.groups.get_codes(X)
            covariance = term.covariance / mixed.dispersion_
            covariates = _build_level_covariates(codes, matrix, feature_types)
            terms.append(EffectTerm(codes, term.build_matrix(X), covariance, covariates, False))
    return tuple(terms)


def _build_level_covariates(
    codes: IndexArray, matrix: FloatArray, feature_types: list[str]
) -> FloatArray:
    """Return a constant and the variables that are constant within levels, one row per level.

    Without them the effects would take up such a variable, and its SHAP values would be about 0.
    """
    first_rows = np.unique(codes, return_index=True)[1]
    columns = [np.ones((len(first_rows), 1))]
    for column, feature_type in zip(np.nan_to_num(matrix.T), feature_types, strict=True):
        if is_nested(codes, column):
            x = column[first_rows, None].astype(float)
            block = x == np.unique(x)[1:] if feature_type == "c" else np.hstack([x, x**2])
            if sum(part.shape[1] for part in (*columns, block)) < len(first_rows) / 2:
                columns.append(block)
    return np.hstack(columns)


class EffectSweep:
    """The effects of some training rows, updated by one Newton step per term and call.

    Parameters
    ----------
    terms : tuple of EffectTerm
    y, w : ndarray
        Outcomes and weights.
    family : Family
    margin : ndarray
        The linear predictor without trees or effects, around which the effects start.

    Attributes
    ----------
    link : ndarray
        The effects' part of each training row's linear predictor.
    """

    def __init__(
        self,
        terms: tuple[EffectTerm, ...],
        y: FloatArray,
        w: FloatArray,
        family: Family,
        margin: FloatArray,
    ) -> None:
        self._terms, self._y, self._w, self._family = terms, y, w, family
        self._effects = [np.zeros((len(t.covariates), len(t.covariance))) for t in terms]
        # Levels without training rows have zeros here, so that their effects stay 0.
        self._bases = [orth(t.covariates * (t.sum_by_level(w[:, None]) > 0)) for t in terms]
        self._parts = [np.zeros(len(y)) for _ in terms]
        # Under least squares the Hessian is `w` at every step.
        self._covariances = [term.compute_posterior_covariance(w) for term in terms]
        self.link = np.zeros(len(y))
        for _ in range(MAX_INITIAL_SWEEPS):
            previous = self.link
            if np.abs(self.update_effects(margin) - previous).max() < SWEEP_TOLERANCE:
                break

    def update_effects(self, rest: FloatArray) -> FloatArray:
        """Refit the effects around the linear predictor `rest`, and return the new `link`."""
        family = self._family
        for index, term in enumerate(self._terms):
            effects, basis, part = self._effects[index], self._bases[index], self._parts[index]
            mean = family.inverse_link(rest + self.link)
            gradient, hessian = (self._w * x for x in family.compute_gradients(self._y, mean))
            if not family.is_least_squares:
                self._covariances[index] = term.compute_posterior_covariance(hessian)
            score = term.sum_by_level(term.values * (hessian * part - gradient)[:, None])
            target = np.einsum("ijk,ik->ij", self._covariances[index], score)
            step = target - basis @ (basis.T @ target) - effects
            change = term.multiply(step)
            if not family.is_least_squares and np.abs(change).max() > MAX_DISCRETE_STEP:
                sizes = np.zeros(len(step))
                np.maximum.at(sizes, term.codes, np.abs(change))
                step /= np.maximum(sizes / MAX_DISCRETE_STEP, 1)[:, None]
                change = term.multiply(step)
            effects += step
            part += change
            self.link = self.link + change
        return self.link

    def compute_penalty(self) -> float:
        """Return the deviance of the effects under their prior."""
        pairs = zip(self._terms, self._effects, strict=True)
        return sum(float(np.sum(b @ np.linalg.pinv(term.covariance) * b)) for term, b in pairs)

    def predict_link(self, terms: tuple[EffectTerm, ...]) -> FloatArray:
        """Return the effects' part of the linear predictor for `terms` on other rows."""
        pairs = zip(terms, self._effects, strict=True)
        return np.sum([term.multiply(effects) for term, effects in pairs], axis=0)
