"""Variable screening for the covariance test.

Each irrelevant variable makes trees and the search for products less accurate. What they then miss
of a pattern that outcome and feature share is attributed to the feature.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import islice

import numpy as np

from cv_schemes.typing import FloatArray, IndexArray
from model_zoo.sampling import sample_rows
from workbench.steps.forest_tests.additive import AdditiveRequest
from workbench.steps.forest_tests.columns import (
    MAX_CELLS,
    ProductGrid,
    interleave_terms,
    iter_rank_terms,
    standardize_column,
)
from workbench.steps.forest_tests.problem import ForestData

MIN_CANDIDATE_COUNT, MODERATOR_COUNT = 8, 4
MAX_DEGREE, MAX_LEVELS, MAX_TERMS = 2, 10, 600
# The variable index of the constant term.
INTERCEPT = -1


class InteractionScreen:
    """Scores pairs of variables by the products of a few terms of each.

    Parameters
    ----------
    problem : ForestData
    seed : int
        Seed of a sample of the rows, if they exceed `MAX_CELLS / MAX_TERMS`.
    """

    def __init__(self, problem: ForestData, seed: int) -> None:
        self._rows = sample_rows(len(problem.w), MAX_CELLS // MAX_TERMS, seed)
        self._w = problem.w[self._rows]
        bases = {
            j: iter_rank_terms(problem.matrix[self._rows, j], is_factor, MAX_DEGREE, MAX_LEVELS)
            for j, is_factor in enumerate(problem.factors)
        }
        variables, terms = [INTERCEPT], [np.ones(len(self._rows))]
        for j, term in islice(interleave_terms(bases), MAX_TERMS):
            variables.append(j)
            terms.append(standardize_column(term).astype(np.float32))
        self._variables, self._grid = np.array(variables), ProductGrid.from_basis(terms, self._w)

    def select_candidates(
        self, targets: FloatArray, residuals: FloatArray, variables: Sequence[int]
    ) -> list[int]:
        """Return the variables most likely to interact in any target.

        Parameters
        ----------
        targets, residuals : ndarray of shape (rows, targets)
            The main effects are scored on `targets`, and the pairs on `residuals`.
        variables : sequence of int
            The indices to select from.

        Returns
        -------
        list of int
            Those in a significant pair, and the `MIN_CANDIDATE_COUNT` best in any case.
        """
        membership = self._variables[:, None] == [*variables, INTERCEPT]
        is_eligible, term_counts = membership.any(axis=1), membership.sum(axis=0)
        target_count = targets.shape[1]
        # The best of the variables scores about this much on noise, and the best pair twice that.
        null_score = 2 * np.log(len(variables))

        gains = sum(map(self._grid.compute_gains, self._weight_values(residuals).T), np.zeros(1))
        # Dependent or heteroscedastic noise inflates all the gains of some terms.
        inflation = np.sqrt(np.maximum(gains[is_eligible].mean(axis=0) / target_count, 1))
        gains = membership.T @ (gains / np.outer(inflation, inflation)) @ membership
        pairs = _compute_scores(gains, target_count * np.outer(term_counts, term_counts))

        sums = self._grid.compute_cross_products(self._weight_values(targets).T)
        gains = (sums**2).sum(axis=0) / self._grid.square_sums[0]
        # A main effect raises the prior odds of a variable's pairs, by at most the variable count.
        priors = _compute_scores(gains @ membership, target_count * term_counts).clip(0, null_score)
        priors[INTERCEPT] = null_score
        scores = (pairs + priors + priors[:, None])[:INTERCEPT].max(axis=1)

        is_selected = pairs[:INTERCEPT].max(axis=1) > 2 * null_score
        is_selected[np.argsort(-scores, kind="stable")[:MIN_CANDIDATE_COUNT]] = True
        return np.compress(is_selected, variables).tolist()

    def iter_moderators(
        self, products: FloatArray, variables: Sequence[int], samples: Iterable[IndexArray]
    ) -> Iterator[list[int]]:
        """Yield, for each sample, the variables on which a covariance depends most in its rows.

        Parameters
        ----------
        products : ndarray of shape (rows, directions)
            The outcome's residuals times those of each function of the feature.
        variables : sequence of int
            The indices to select `MODERATOR_COUNT` from.
        samples : iterable of ndarray
            Row indices. No other row affects a sample's selection.

        Yields
        ------
        list of int
        """
        membership = 1.0 * (self._variables[:, None] == variables)
        df = products.shape[1] * membership.sum(axis=0)
        weighted = self._w * products[self._rows].T.copy()
        indices = np.array(variables)
        for rows in samples:
            is_sampled = np.bincount(rows, minlength=len(products)).take(self._rows)
            values = weighted * is_sampled
            values /= np.sqrt(np.maximum(np.vecdot(values, values), 1e-300))[:, None]
            gains = (self._grid.compute_cross_products(values) ** 2).sum(axis=0)
            order = np.argsort(-_compute_scores(gains @ membership, df), kind="stable")
            yield indices[order[:MODERATOR_COUNT]].tolist()

    def _weight_values(self, values: FloatArray) -> FloatArray:
        """Return the sampled rows of `values`, standardised and multiplied by their weights."""
        centred = values[self._rows] - np.average(values[self._rows], axis=0, weights=self._w)
        variances = np.average(centred**2, axis=0, weights=self._w)
        return self._w[:, None] * centred / np.sqrt(np.maximum(variances, 1e-300))


@lru_cache(maxsize=1)
def build_shared_screen(request: AdditiveRequest) -> InteractionScreen:
    """Return the screen for `request`, cached per process as its additive fit is."""
    return InteractionScreen(request.problem, request.seed)


def _compute_scores(chi_square: FloatArray, df: IndexArray) -> FloatArray:
    """Return signed squares of the z-scores of `chi_square`, by Fisher's approximation."""
    z = np.sqrt(2 * chi_square) - np.sqrt(np.abs(2 * df - 1))
    return z * np.abs(z)
