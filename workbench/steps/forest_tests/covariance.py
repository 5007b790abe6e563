"""The default test: covariance between the residuals of the outcome and of the feature.

It is the generalised covariance measure (Shah and Peters 2020) along a few smooth functions of
the feature, and along one that a forest learns, as in the projected covariance measure (Lundborg,
Kim, Shah and Samworth 2024). The variance of each covariance follows the declared dependence.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, stdtr

from cv_schemes.typing import FloatArray
from model_zoo.linalg.projection import LevelProjection
from workbench.steps.forest_tests.additive import AdditiveRequest, fit_shared_additive
from workbench.steps.forest_tests.columns import ProductSearch, iter_rank_terms
from workbench.steps.forest_tests.held_out_forests import HeldOutForests
from workbench.steps.forest_tests.p_values import Significance, combine_by_simes
from workbench.steps.forest_tests.problem import ForestData
from workbench.steps.forest_tests.screening import (
    MIN_CANDIDATE_COUNT,
    MODERATOR_COUNT,
    build_shared_screen,
)

MAX_DEGREE, MAX_LEVELS = 3, 5
# Below this residual variance fraction, a direction consists mostly of estimation error.
MIN_VARIANCE_FRACTION = 0.01
EXACT_FIT_TOLERANCE = 1e-10
# Forests remove only part of a pattern that outcome and feature share. So a covariance is reduced
# by twice the part removed, up to three standard errors.
BIAS_MULTIPLIER, MAX_BIAS_STANDARD_ERRORS = 2, 3
# The second screen finds the variables that a stronger interaction masked in the first.
SEARCH_ROUNDS, SCREEN_ROUNDS = 4, 2


@dataclass(frozen=True)
class Residuals:
    """The residuals of one target, given the untested variables.

    Parameters
    ----------
    in_sample, held_out : ndarray
        From the additive fit with and without the row's unit, less the forest's prediction.
    before_forest : ndarray
        From the additive fit alone.
    variance_fraction : float
        The variance of `in_sample`, relative to that of the target.
    """

    in_sample: FloatArray
    held_out: FloatArray
    before_forest: FloatArray
    variance_fraction: float


class Adjustment:
    """A regression on the untested variables: splines and products, then a forest.

    Parameters
    ----------
    forests : HeldOutForests
    request : AdditiveRequest
        Identifies the additive fit and the screen of all the variables.
    tested : sequence of int
        The variables to exclude.
    targets : ndarray of shape (rows, targets)
        A product or a variable that is selected for any of these is used for every target.
    rng : Generator

    Attributes
    ----------
    untested : list of int
    residuals : list of Residuals
        Those of `targets`.
    """

    def __init__(
        self,
        forests: HeldOutForests,
        request: AdditiveRequest,
        tested: Sequence[int],
        targets: FloatArray,
        rng: np.random.Generator,
    ) -> None:
        self.forests, self.rng = forests, rng
        self.untested = [j for j in range(len(forests.problem.factors)) if j not in tested]
        self.additive = fit_shared_additive(request).exclude_variables(tested, rng)
        in_sample, held_out = self.additive.compute_residuals(targets)
        before_products, search, selected = in_sample, ProductSearch(forests.problem), self.untested
        for round_index in range(SEARCH_ROUNDS):
            if round_index < SCREEN_ROUNDS and len(self.untested) > MIN_CANDIDATE_COUNT:
                screen = build_shared_screen(request)
                candidates = screen.select_candidates(targets, in_sample, self.untested)
                selected = sorted({*search.members, *candidates})
            if not (products := search.find_products(in_sample, selected)):
                break
            self.additive.add_columns(products)
            in_sample, held_out = self.additive.compute_residuals(targets)
        # Half the trees refine the products' pattern. The others can also find a different one.
        self._column_sets = [columns for columns in (sorted(search.members), selected) if columns]
        stages = zip(targets.T, before_products.T, in_sample.T, held_out.T, strict=True)
        self.residuals = [self._subtract_forest(*stage) for stage in stages]

    def compute_residuals(self, target: FloatArray) -> Residuals:
        """Return the residuals of one more `target`, with the same products and variables."""
        in_sample, held_out = (r[:, 0] for r in self.additive.compute_residuals(target[:, None]))
        return self._subtract_forest(target, in_sample, in_sample, held_out)

    def _subtract_forest(
        self, target: FloatArray, pattern: FloatArray, in_sample: FloatArray, held_out: FloatArray
    ) -> Residuals:
        """Subtract a forest, whose splits fit `pattern`, from the additive fit's residuals."""
        w, fitted = self.forests.problem.w, np.zeros(len(target))
        if self._column_sets:
            fitted = self.forests.smooth_residuals(pattern, in_sample, self._column_sets, self.rng)
        variance_fraction = float(w @ (in_sample - fitted) ** 2) / max(float(w @ target**2), 1e-300)
        return Residuals(in_sample - fitted, held_out - fitted, in_sample, variance_fraction)


class CovarianceTest:
    """Tests that the mean outcome is independent of some variables, given the others.

    The tests of different variables share the binned table, one additive fit and one screen.

    Parameters
    ----------
    problem : ForestData
    n_trees : int
        Trees per forest.
    seed : int
        Assigns units to the additive fit's folds.
    """

    def __init__(self, problem: ForestData, n_trees: int, seed: int) -> None:
        self.forests = HeldOutForests(problem, n_trees)
        self._request = AdditiveRequest(problem, seed)

    def compute_p_value(self, columns: Sequence[int], rng: np.random.Generator) -> Significance:
        """Return the p-value of `columns`, or NaN if the other variables determine them."""
        problem = self.forests.problem
        targets = _build_targets(problem, columns)
        adjustment = Adjustment(self.forests, self._request, columns, targets, rng)
        outcome, *directions = adjustment.residuals
        directions = [d for d in directions if d.variance_fraction > MIN_VARIANCE_FRACTION]
        if not directions:
            return Significance(np.nan)
        if outcome.variance_fraction < EXACT_FIT_TOLERANCE:
            return Significance(1.0)
        inflation = adjustment.additive.inflation
        p_values = [2 * _test_covariance(problem, outcome, d, inflation)[1] for d in directions]

        learned = self._learn_direction(outcome, directions, columns, adjustment.untested, rng)
        projection = adjustment.compute_residuals(learned)
        # Each unit's noise enters twice: as a residual, and in the direction learned for other
        # units. That at most doubles the variance. Only a positive covariance is evidence.
        total, p = _test_covariance(problem, outcome, projection, 2 * inflation)
        p_values.append(p if total > 0 else 1 - p)
        effect = directions[0].in_sample
        if len(columns) == 1 and not problem.factors[columns[0]]:
            effect = adjustment.additive.compute_residuals(problem.values[:, columns])[0][:, 0]
        exact = [_test_exact_effect(problem, effect * d.in_sample, inflation) for d in directions]
        return Significance(combine_by_simes(p_values), combine_by_simes([*exact, 1]))

    def _learn_direction(
        self,
        outcome: Residuals,
        directions: list[Residuals],
        tested: Sequence[int],
        untested: list[int],
        rng: np.random.Generator,
    ) -> FloatArray:
        """Return the effect of `tested` on `outcome` at each row, as learned from other units."""
        subsamples, moderator_sets = self.forests.draw_subsamples(rng), [untested]
        if len(untested) > MODERATOR_COUNT:
            # Each tree selects by its own rows, since a selection by all rows would bias the test.
            products = np.column_stack([outcome.in_sample * d.in_sample for d in directions])
            screen = build_shared_screen(self._request)
            moderator_sets = list(screen.iter_moderators(products, untested, subsamples))
        return self.forests.predict_effect(
            outcome.in_sample, tested, moderator_sets, subsamples, rng
        )


def _build_targets(problem: ForestData, columns: Sequence[int]) -> FloatArray:
    """Return the outcome and functions of `columns`, less their means and absorbed effects."""
    w, terms = problem.w, [problem.y]
    projection = LevelProjection(problem.absorbed, w) if problem.absorbed else None
    for j in columns:
        terms += iter_rank_terms(problem.matrix[:, j], problem.factors[j], MAX_DEGREE, MAX_LEVELS)
        if projection and not problem.factors[j]:
            # Ranks follow the differences between levels, and distort those within a level.
            terms.append(problem.values[:, j])
    targets = np.column_stack(terms)
    targets -= np.average(targets, axis=0, weights=w)
    if projection:
        totals, targets = w @ targets**2, targets - projection.project(targets)
        targets *= w @ targets**2 > EXACT_FIT_TOLERANCE * totals  # Drops rounding errors.
    return targets


def _test_exact_effect(problem: ForestData, products: FloatArray, variance_factor: float) -> float:
    """Return the two-sided p-value of the `products` of a direction and a noise-free outcome.

    Their variance grows with the effect, so it stays large if a few units hold most of the sum.
    """
    estimate = problem.estimate_sum_variance(products)
    error = np.sqrt(variance_factor * max(estimate.variance, 1e-300))
    return float(2 * stdtr(estimate.df, -abs(problem.w @ products) / error))


def _test_covariance(
    problem: ForestData, outcome: Residuals, feature: Residuals, variance_factor: float
) -> tuple[float, float]:
    """Return the weighted sum of products, and its one-sided p-value.

    The variance uses held-out residuals, as HC3 does, since in-sample ones are too small.
    """
    w, residuals, direction = problem.w, outcome.in_sample, feature.in_sample
    total = w @ (residuals * direction)
    estimate = problem.estimate_sum_variance(outcome.held_out * direction)
    row_variance = estimate.row_variance
    if not problem.family.has_dispersion:
        # Where events are rare, a sample without any makes the observed variance far too small.
        mean = np.clip(problem.y - residuals, *problem.family.mean_bounds)
        # The link's slope is the binomial or Poisson variance, which overdispersion only raises.
        variance = problem.family.link_function.compute_slope(mean) / problem.exposure
        row_variance = max(row_variance, (w * direction) ** 2 @ variance)
    if min(estimate.variance, row_variance) <= 0:
        return total, 0.5
    removed = np.sign(total) * (w @ (outcome.before_forest * feature.before_forest) - total)
    bias = np.clip(BIAS_MULTIPLIER * removed, 0, MAX_BIAS_STANDARD_ERRORS * row_variance**0.5)
    # The larger of two p-values: by the declared units, and as if rows were independent.
    distance = -max(abs(total) - bias, 0) / np.sqrt(variance_factor)
    p_by_unit = stdtr(estimate.df, distance / estimate.variance**0.5)
    return total, float(max(p_by_unit, ndtr(distance / row_variance**0.5)))
