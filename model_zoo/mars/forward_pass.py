"""The forward pass of MARS (Friedman 1991), without a refit per knot.

For each of its candidates, a parent term stores the inner product with the residual and the squared
norm orthogonal to the model. A new term updates both in one pass over the rows. Every main effect
is scored at each step, and a product only if `ProductScreen` ranks it near the best.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cv_schemes.typing import FloatArray, IndexArray
from model_zoo.mars.basis import Factor, Term
from model_zoo.mars.knot_grid import CandidateProducts, KnotGrid, select_candidate_knots
from model_zoo.mars.orthonormal_basis import ALIAS_TOLERANCE, OrthonormalBasis
from model_zoo.mars.screening import ProductScreen

_ROWS_PER_KNOT = 20
_MIN_KNOTS = 24
_MAX_KNOTS = 128
# A score on coarse knots is taken to be at least this fraction of the score on all knots.
_MIN_SCORE_RATIO = 0.7


@dataclass(frozen=True)
class ForwardPassSettings:
    """The settings of the forward pass.

    Parameters
    ----------
    degree, max_terms : int
        The maximum numbers of factors per term, and of terms with the intercept.
    threshold : float
        The minimum gain in R^2 per step.
    penalty : float
        The cost of a knot, in degrees of freedom.
    max_rows : float
        The maximum effective number of rows to read.
    """

    degree: int
    max_terms: int
    threshold: float
    penalty: float
    max_rows: float


class Parent:
    """A term, with the scores of the candidate factors by which it may be multiplied.

    `factor` is the best candidate, `gain` its reduction of the squared error, and `score` that
    reduction less the cost of any knot.

    Parameters
    ----------
    term : Term
    grid : KnotGrid
    """

    def __init__(self, term: Term, grid: KnotGrid) -> None:
        self.term, self.grid = term, grid
        self.term_count, self.score, self.gain = 0, np.inf, 0.0
        self.factor = Factor(0, "linear", 0.0)

    def update_scores(self, basis: OrthonormalBasis, knot_cost: float) -> None:
        """Account for the terms added since the last update, and select the best candidate.

        Parameters
        ----------
        basis : Basis
        knot_cost : float
            The cost of a knot, in units of the squared error.
        """
        grid, size = self.grid, len(basis.terms)
        column = basis.compute_column(self.term)
        vectors = basis.vectors[self.term_count : size]
        rows: IndexArray | slice = slice(None)
        if self.term:
            rows = np.flatnonzero(column != 0)
            column, vectors = column[rows], vectors.take(rows, axis=1)
        binning = grid.build_binning(rows)
        products = grid.compute_products(binning, (vectors * column).T)
        if self.term_count == 0:
            squares, base_products = grid.compute_squares(binning, column**2)
            residual = grid.compute_products(binning, (basis.residual[rows] * column)[:, None])
            self.products = CandidateProducts(
                squares, base_products, residual[:, 0], ALIAS_TOLERANCE * squares
            )
            self._mask_candidates(*grid.count_support(binning), len(basis.values.columns))
        else:
            projections = basis.projections[self.term_count : size]
            self.products.residual_products[:] -= products @ projections
        self.products.remove_projections(products, grid.base_indices)
        self.term_count = size
        self._select_factor(knot_cost)

    def _mask_candidates(self, below: FloatArray, above: FloatArray, variable_count: int) -> None:
        """Exclude knots near the extremes (Friedman's equation 45), twice as far in products."""
        span = int(3 - np.log2(0.05 / variable_count)) * (2 if self.term else 1)
        span = min(span, max(1, len(self.grid.values) // 4))
        self.can_be_knot = (below >= span) & (above >= span)
        self.can_enter = above >= (span if self.term else 1)

    def _select_factor(self, knot_cost: float) -> None:
        base = self.grid.base_indices
        linear_gains, hinge_gains = self.products.compute_gains(
            base, self.can_enter, self.can_be_knot
        )
        scores = linear_gains + np.maximum(hinge_gains - knot_cost, 0.0)
        best = int(np.argmax(scores))
        variable = int(self.grid.variable[best])
        self.score = scores[best]
        if hinge_gains[best] > knot_cost:
            self.gain = linear_gains[best] + hinge_gains[best]
            self.factor = Factor(variable, "above", float(self.grid.knot[best]))
        else:
            self.gain, knot = linear_gains[best], float(self.grid.knot[base[best]])
            is_numeric = best < self.grid.hinge_count
            self.factor = Factor(variable, "linear" if is_numeric else "level", knot)


class ParentSelector:
    """Finds the parent, with its factor, that has the best score.

    Parameters
    ----------
    basis : OrthonormalBasis
    knots : list[ndarray]
        The candidate knots of each numeric variable.

    Attributes
    ----------
    terms : list[Term]
        The terms that a factor may multiply, besides the intercept. The caller appends to it.
    excluded : set[Term]
        Terms that are no longer tried.
    """

    def __init__(self, basis: OrthonormalBasis, knots: list[FloatArray]) -> None:
        self._basis, self._knots = basis, knots
        self._intercept = Parent((), KnotGrid(basis.values.numeric, knots, basis.values.codes))
        self._grids: dict[int, KnotGrid] = {}
        self._parents: dict[tuple[Term, int], Parent] = {}
        self.terms: list[Term] = []
        self.excluded: set[Term] = set()

    def select_parent(self, knot_cost: float, min_gain: float) -> Parent | None:
        """Return the best parent, or None if its gain does not exceed `min_gain`.

        Parameters
        ----------
        knot_cost, min_gain : float
            In units of the squared error.

        Returns
        -------
        Parent or None
        """
        best = None
        for score, term, variable in self._rank_pairs(knot_cost):
            if score <= max(min_gain - knot_cost, best.score if best else 0.0):
                break
            if term not in self.excluded:
                parent = self._get_parent(term, variable) if term else self._intercept
                parent.update_scores(self._basis, knot_cost)
                best = parent if best is None or parent.score > best.score else best
        return best if best and best.gain > min_gain else None

    @cached_property
    def _screen(self) -> ProductScreen:
        return ProductScreen(self._basis, self._knots)

    def _rank_pairs(self, knot_cost: float) -> Iterator[tuple[float, Term, int]]:
        """Yield the intercept, then each (optimistic score, term, variable) in descending order."""
        yield np.inf, (), 0
        if self.terms:
            scores = self._screen.compute_scores(self.terms, knot_cost)
            # The screen misses a knot close to an earlier one, which the last exact score shows.
            for (term, variable), scored in self._parents.items():
                if self._screen.is_coarse[variable]:
                    cell = variable, self.terms.index(term)
                    scores[cell] = max(scores[cell], scored.score)
            scores[self._screen.is_coarse] /= _MIN_SCORE_RATIO
            for index in np.argsort(-scores, axis=None, kind="stable").tolist():
                variable, parent = divmod(index, len(self.terms))
                yield scores[variable, parent], self.terms[parent], variable

    def _get_parent(self, term: Term, variable: int) -> Parent:
        """Return the parent for the products of `term` with one variable, creating it if new."""
        if variable not in self._grids:
            x, knots = self._basis.values.columns[variable], self._knots[variable : variable + 1]
            grid = KnotGrid([x], knots, []) if knots else KnotGrid([], [], [x])
            grid.variable[:] = variable
            self._grids[variable] = grid
        return self._parents.setdefault((term, variable), Parent(term, self._grids[variable]))


def run_forward_pass(basis: OrthonormalBasis, settings: ForwardPassSettings) -> None:
    """Add terms greedily by weighted least squares.

    Parameters
    ----------
    basis : Basis
        Modified in place.
    settings : Growth
    """
    values, threshold = basis.values, max(settings.threshold, 1e-12) * basis.squared_error
    count = int(np.clip(values.row_count // _ROWS_PER_KNOT, _MIN_KNOTS, _MAX_KNOTS))
    knots = [select_candidate_knots(x, count) for x in values.numeric]
    selector = ParentSelector(basis, knots)
    while len(basis.terms) < settings.max_terms:
        noise_variance = basis.squared_error / basis.effective_rows
        # Approximately the largest gain of this many candidates on pure noise.
        noise_gain = 2 * np.log(6 * (len(selector.terms) + 1) * values.width) * noise_variance
        min_gain = max(threshold, min(noise_gain, basis.squared_error / 4))
        if best := selector.select_parent(settings.penalty * noise_variance, min_gain):
            factor = _refine_knot(best, basis) if best.factor.shape == "above" else best.factor
            if not (added := basis.add_pair(best.term, factor)):
                selector.excluded.add(best.term)
        elif settings.degree == 1 or not (added := _add_product_parent(basis, knots, min_gain)):
            break
        selector.terms += [term for term in added if len(term) < settings.degree]


def _add_product_parent(
    basis: OrthonormalBasis, knots: list[FloatArray], min_gain: float
) -> list[Term]:
    """Add a parent for a product without main effects, which the greedy search would miss."""
    centred = np.reshape([x - x.mean() for x in basis.values.numeric], (-1, len(basis.residual)))
    products = (centred * (basis.sqrt_weights * basis.residual)) @ centred.T
    squared = centred**2 * basis.sqrt_weights
    gains = np.triu(products**2 / np.maximum(squared @ squared.T, 1e-300), 1)
    if gains.max(initial=0) <= 2 * min_gain:
        return []
    for variable in np.unravel_index(gains.argmax(), gains.shape):
        count = len(knots[variable])
        factor = Factor(int(variable), "above", float(knots[variable][(count - 1) // 2]))
        if not any(term[0].variable == variable for term in basis.terms[1:]):
            return basis.add_pair((), factor if count > 2 else factor._replace(shape="linear"))
    return []


def _refine_knot(parent: Parent, basis: OrthonormalBasis) -> Factor:
    """Search the observed values between the adjacent knots, if the hinge's gain is large."""
    factor, grid = parent.factor, parent.grid
    if parent.gain < 0.2 * basis.squared_error:
        return factor
    x, coarse = basis.values.columns[factor.variable], grid.knot[grid.variable == factor.variable]
    low = coarse[coarse < factor.knot].max()
    high = coarse[coarse > factor.knot].min(initial=np.inf)
    fine_knots = select_candidate_knots(x[(x > low) & (x < high)], _MAX_KNOTS)
    fine = KnotGrid([x], [np.union1d(fine_knots, [coarse[0], factor.knot])], [])
    fine.variable[:] = factor.variable
    refined = Parent(parent.term, fine)
    refined.update_scores(basis, 0.0)
    return refined.factor if refined.factor.shape == "above" else factor
