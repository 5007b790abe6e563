"""Inner cross-validation of the revisions of an ordinal or multinomial formula."""

from collections.abc import Hashable
from dataclasses import replace
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np

from cv_schemes.typing import FloatArray, Split
from model_zoo.base import TrainingData
from model_zoo.formula import Design
from model_zoo.linalg.class_fit import fit_classes
from model_zoo.linalg.class_likelihood import ProportionalOdds, build_likelihood
from workbench.search.shapes import Revision, Term
from workbench.search.validation import ALL_ROWS, MIN_NEW_FRACTION, RIDGE, InnerValidation

# The search solves thousands of systems of this size.
MAX_SEARCH_PARAMETERS = 600


class ClassValidation(InnerValidation):
    """An `InnerValidation` in which each row has `link_count` linear predictors.

    A fit is one Newton step from the fit given to `update_weights`, whose thresholds stay fixed.
    The "squared error" is the quadratic approximation of the deviance, shifted to equal the row
    count times `link_count` at that fit. Schwarz's penalty on its logarithm then charges a column
    for all of its coefficients. There are no groups, and no columns are whitened.

    Parameters
    ----------
    training, splits, keep_terms
        As in `InnerValidation`. At least two classes must occur.
    """

    def __init__(self, training: TrainingData, splits: list[Split], keep_terms: bool) -> None:
        present = training.present_classes
        self._likelihood = build_likelihood(training.family, len(present.codes))
        self.link_count = self._likelihood.link_count
        design = Design.learn(training.formula, training.X, training.w)
        if design.width > (limit := MAX_SEARCH_PARAMETERS // self.link_count):
            raise design.make_width_error(
                f"With {len(present.codes)} classes the refit takes {limit}"
            )
        super().__init__(
            replace(training, y=present.compress_codes(training.y)), splits, keep_terms
        )

    def update_weights(self, revision: Revision, max_steps: int = 10) -> None:
        """Fit `revision` to all rows, to convergence whatever `max_steps` is."""
        likelihood, matrix = self._likelihood, self._build_design(revision).T
        parameters = fit_classes(matrix, self.y, self.w, likelihood, self._offset).parameters
        link, self._thresholds = likelihood.compute_link(matrix, parameters, self._offset)
        self._scores, self._weights = self._differentiate_link(link)
        link = link.T - self._offset
        weighted = np.einsum("jkn,kn->jn", self._weights, link)
        self._targets = weighted + self._scores
        self._constant = len(self.y) * self.link_count + np.vdot(link, weighted + 2 * self._scores)
        self._pair_weights = self._weights[np.triu_indices(self.link_count)]
        self._term_grams: dict[tuple[Hashable, Hashable], FloatArray] = {}
        self._term_targets: dict[Hashable, FloatArray] = {}

    def compute_losses(self, revision: Revision) -> FloatArray:
        """Return the weighted deviance of each of `test_rows`, as predicted from its split."""
        coefficients = self._solve_links(revision, slice(-1))[0]
        columns, rows = self._build_design(revision, test=True), self.test_rows
        spans = zip(coefficients, pairwise(self._test_edges), strict=True)
        link = np.hstack([coef.T @ columns[:, start:stop] for coef, (start, stop) in spans])
        link += self._offset[rows]
        logs = self._likelihood.compute_log_probabilities(link.T, self._thresholds)
        return self.w[rows] * self.family.deviance(self.y[rows], np.exp(logs))

    def compute_squared_error(self, revision: Revision) -> float:
        """Return the shifted quadratic approximation of the deviance of the fit to all rows."""
        return float(self._constant - np.vdot(*self._solve_links(revision, ALL_ROWS)))

    def compute_scaled_residuals(self, revision: Revision) -> FloatArray:
        """Return each row's score in the first linear predictor, at `update_weights`' fit."""
        return self._scores[0]

    def compute_gains(
        self, revision: Revision, terms: list[Term]
    ) -> tuple[float, dict[Term, float]]:
        """Return the squared error of `revision`, and how much of it each of `terms` removes."""
        error = self.compute_squared_error(revision)
        extended = {term: revision.with_terms(*revision.terms, term) for term in terms}
        return error, {t: error - self.compute_squared_error(r) for t, r in extended.items()}

    def compute_scores(self, columns: FloatArray, revision: Revision) -> FloatArray | None:
        """Return each row's score for adding each of `columns` to each linear predictor.

        `revision` is that of `update_weights`. The part that its columns explain is removed.
        """
        design, count = self._build_design(revision), self.link_count
        products = self._multiply_columns(np.vstack([design, columns]), design, slice(None))
        gram, border = np.split(products.reshape(-1, len(design) * count), [len(design) * count])
        slopes = np.linalg.solve(gram + self._build_ridge(len(gram)), border.T).T
        squares = np.einsum("cn,jjn->cj", columns**2, self._weights).ravel()
        is_new = squares - (slopes * border).sum(axis=1) > MIN_NEW_FRACTION * squares
        old, new = ((x[:, None] * self._scores).reshape(-1, len(self.y)) for x in (design, columns))
        return (new - slopes @ old) * is_new[:, None]

    def _initialize_products(self) -> None:
        """Nothing is solved before `update_weights`."""

    def _differentiate_link(self, link: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the weighted scores in `link`, (links, rows), and information, (links,) * 2."""
        likelihood, thresholds = self._likelihood, self._thresholds
        probabilities = np.exp(likelihood.compute_log_probabilities(link, thresholds)).T
        if isinstance(likelihood, ProportionalOdds):
            at_most, at_least = likelihood.compute_tails(self.y, link[:, 0], thresholds)
            information = (1 - (probabilities**3).sum(axis=0)) / 3  # Whitehead 1993.
            return (self.w * (at_most - at_least))[None], (self.w * information)[None, None]
        others = probabilities[1:]
        indicators = self.y == np.arange(1, likelihood.class_count)[:, None]
        information = others * (np.eye(self.link_count)[..., None] - others[:, None])
        return self.w * (indicators - others), self.w * information

    def _solve_links(self, revision: Revision, splits: slice) -> tuple[FloatArray, FloatArray]:
        """Return the coefficients and the right side, both of shape (splits, columns, links)."""
        terms = {
            (term, *(revision.get_scale(shape.column) for shape in term)): term
            for term in self._list_terms(revision)
        }
        keys: list[Hashable] = ["intercept", *terms]

        @cache
        def build_columns(key: Any) -> FloatArray:
            return (
                self.build_columns(terms[key], revision)
                if key in terms
                else np.ones((1, len(self.y)))
            )

        for index, key in enumerate(keys):
            if missing := [k for k in keys[: index + 1] if (k, key) not in self._term_grams]:
                self._cache_products(
                    key, build_columns(key), {k: build_columns(k) for k in missing}
                )
        gram = np.block([[self._term_grams[a, b][splits] for b in keys] for a in keys])
        targets = np.hstack([self._term_targets[key][splits] for key in keys])
        coefficients = np.linalg.solve(gram + self._build_ridge(gram.shape[1]), targets[..., None])
        shape = len(gram), -1, self.link_count
        return coefficients.reshape(shape), targets.reshape(shape)

    def _cache_products(
        self, key: Hashable, columns: FloatArray, others: dict[Hashable, FloatArray]
    ) -> None:
        """Store each split's products of the term `key`'s `columns` with those of `others`."""
        blocks = [slice(*edges) for edges in pairwise(self._block_edges)]
        masks, stacked = self._is_training[:, self._block_edges[:-1]], np.vstack([*others.values()])
        by_block = [self._multiply_columns(stacked, columns, rows) for rows in blocks]
        grams = np.tensordot(masks, by_block, 1).reshape(
            len(masks), len(stacked) * self.link_count, -1
        )
        ends = np.cumsum([len(other) * self.link_count for other in others.values()])
        for other, gram in zip(others, np.split(grams, ends[:-1], axis=1), strict=True):
            self._term_grams[other, key], self._term_grams[key, other] = gram, gram.mT
        if key not in self._term_targets:
            by_block = [(columns[:, rows] @ self._targets[:, rows].T).ravel() for rows in blocks]
            self._term_targets[key] = masks @ np.array(by_block)

    def _multiply_columns(self, first: FloatArray, second: FloatArray, rows: slice) -> FloatArray:
        """Return the information between two sets of columns: (first, links, second, links)."""
        upper = np.triu_indices(self.link_count)
        weighted = self._pair_weights[:, None, rows] * second[:, rows]
        products = first[:, rows] @ weighted.reshape(-1, weighted.shape[2]).T
        pairs = np.zeros((self.link_count,) * 2, dtype=np.intp)
        pairs[upper] = pairs.T[upper] = np.arange(len(upper[0]))
        return products.reshape(len(first), -1, len(second))[:, pairs].transpose(0, 1, 3, 2)

    def _build_ridge(self, size: int) -> FloatArray:
        return RIDGE * len(self.y) * np.eye(size)
