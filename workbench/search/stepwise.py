"""Forward selection of small terms, ranked on all rows and tested on the inner test rows."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from model_zoo.preprocessing.scales import SCALES
from workbench.search.proposals import Proposal
from workbench.search.shapes import (
    FLEXIBLE_KINDS,
    KNOTTED_KINDS,
    Revision,
    Shape,
    Term,
    get_term_columns,
)
from workbench.search.significance import UnitTests
from workbench.search.validation import InnerValidation

# The fraction of the residual sum of squares that a term of one coefficient must explain.
MIN_GAIN_FRACTION = 0.0004
# A term needs a t of T_FACTOR times its effective rows to T_POWER: 2 for 40 rows, 1 for 1,000. The
# fewer independent rows inform a term, the more it costs if it is false.
T_FACTOR, T_POWER = 4.2, -0.2
MIN_FIRST_T = 3.0
# Selection stops once terms in this many variables or pairs have failed their test.
MAX_REJECTED_SUBJECTS = 12
MAX_PRODUCT_SPLINE_SIZE = 4


@dataclass
class StepwiseSelector:
    """Adds one term at a time to a revision.

    Parameters
    ----------
    max_terms, max_columns : int
        The most added terms, and the most coefficients of the whole revised formula.
    """

    validation: InnerValidation
    tests: UnitTests
    max_terms: int
    max_columns: int
    _rejected: set[Term] = field(default_factory=set)

    def add_term(
        self, revision: Revision, proposals: list[Proposal], is_first: bool = False
    ) -> Revision | None:
        """Return `revision` with the best-ranked move whose held-out gain passes its t test.

        None if selection has stopped. A rejected term is not tried again. With `is_first`, the
        formula is not yet known to be wrong, and the test is stricter.
        """
        losses = self.validation.compute_losses(revision)
        for term, candidate in self._rank_moves(revision, proposals):
            if len(set(map(get_term_columns, self._rejected))) >= MAX_REJECTED_SUBJECTS:
                break
            gains = losses - self.validation.compute_losses(candidate)
            min_t = T_FACTOR * self.tests.estimate_effective_rows(gains) ** T_POWER
            if self.tests.compute_t(gains) > (MIN_FIRST_T if is_first else min_t):
                return self._refine_knots(candidate)
            self._rejected.add(term)
        return None

    def simplify_terms(self, revision: Revision, proposals: list[Proposal]) -> Revision:
        """Drop each term, or put a square or a ramp in its place, if the criterion improves."""
        for term in revision.terms:
            others = [other for other in revision.terms if other != term]
            options = [revision, revision.with_terms(*others)]
            if len(term) == 1 and term[0].kind in FLEXIBLE_KINDS:
                shapes = (p.shape for p in proposals if p.shape and p.columns == (term[0].column,))
                options += [
                    revision.with_terms(*others, (s,)) for s in shapes if s.kind == "square"
                ]
            if len(term) == 1 and term[0].kind == "step":
                options += [
                    revision.with_terms(*others, *ramp) for ramp in self._list_ramps(term[0])
                ]
            options = [option for option in options if self._is_affordable(option)]
            revision = min(filter(self._is_readable, options), key=self._compute_criterion)
        return revision

    def _list_ramps(self, step: Shape) -> list[tuple[Term, Term]]:
        """Return the pairs of hinges that spread `step` over the nearest knots."""
        knots = self.validation.variables.get_knots("hinge", step.column)
        hinges = [(Shape("hinge", step.column, knot),) for knot in knots]
        index = int(np.searchsorted(knots, step.parameter))
        return list(itertools.product(hinges[:index][-3:], hinges[index : index + 3]))

    def _is_affordable(self, revision: Revision) -> bool:
        column_count = self.validation.count_columns(revision)
        return len(revision.terms) <= self.max_terms and column_count <= self.max_columns

    def _compute_criterion(self, revision: Revision) -> float:
        error = self.validation.compute_squared_error(revision)
        return float(np.log(max(error, 1e-300)) + self._compute_penalty(revision))

    def _compute_penalty(self, revision: Revision) -> float:
        """Return Schwarz's penalty on the log squared error. A knot counts as a coefficient."""
        knot_count = sum(len(t) == 1 and t[0].kind in KNOTTED_KINDS for t in revision.terms)
        row_count = self.validation.row_count
        return (
            (self.validation.count_columns(revision) + knot_count) * np.log(row_count) / row_count
        )

    def _rank_moves(
        self, revision: Revision, proposals: list[Proposal]
    ) -> list[tuple[Term, Revision]]:
        """Return the affordable moves, by penalised gain on all rows per root of their size."""
        validation = self.validation
        width, penalty = validation.count_columns(revision), self._compute_penalty(revision)
        moves = [
            (term, candidate)
            for term, candidate in self._iter_moves(revision, proposals)
            if term not in self._rejected
            and self._is_affordable(candidate)
            and self._is_readable(candidate)
        ]
        additions = [t for t, candidate in moves if candidate.terms == (*revision.terms, t)]
        error, gains = validation.compute_gains(revision, additions)
        error = error or np.inf
        min_fraction = max(MIN_GAIN_FRACTION, 2 / validation.row_count)
        ranked = []
        for term, candidate in moves:
            added_width = validation.count_columns(candidate) - width
            if candidate.terms == (*revision.terms, term):
                fraction = gains[term] / error
            else:
                fraction = 1 - validation.compute_squared_error(candidate) / error
            size = np.sqrt(max(added_width, 1))
            net_gain = fraction - (self._compute_penalty(candidate) - penalty)
            if fraction > min_fraction * size and net_gain > 0 and np.isfinite(error):
                ranked.append((net_gain / size, term, candidate))
        return [move[1:] for move in sorted(ranked, key=lambda move: -move[0])]

    def _iter_moves(
        self, revision: Revision, proposals: list[Proposal]
    ) -> Iterator[tuple[Term, Revision]]:
        """Yield each new term or scale, with the revision that has it."""
        curved = {term[0].column for term in revision.terms if len(term) == 1}
        for proposal in proposals:
            shape = proposal.shape
            if shape is None:
                options = [self._list_main_effects(revision, name) for name in proposal.columns]
                for term in itertools.product(*options):
                    yield term, revision.with_terms(*revision.terms, term)
            elif shape.kind in FLEXIBLE_KINDS:
                for terms in _replace_curves(revision.terms, shape):
                    yield terms[-1], revision.with_terms(*terms)
            elif shape.kind in SCALES and shape.column in curved:
                continue
            elif shape.kind in SCALES and shape.column in self.validation.variables.replaceable:
                yield (shape,), revision.with_scales({shape.column: shape.kind})
            else:
                yield (shape,), revision.with_terms(*revision.terms, (shape,))

    def _list_main_effects(self, revision: Revision, name: str) -> list[Shape]:
        base = self.validation.variables.main_effects.get(name)
        added = [term[0] for term in revision.terms if get_term_columns(term) == (name,)]
        return [base, *added] if base else []

    def _is_readable(self, revision: Revision) -> bool:
        """Return whether the terms are distinct, hierarchical and small, with knots apart."""
        variables, terms, replacing = (
            self.validation.variables,
            revision.terms,
            revision.replacing_shapes,
        )
        knots: dict[str, list[float]] = {}
        for first, *others in terms:
            if not others and replacing.get(first.column, first) != first:
                return False
            if first.kind == "square" and revision.get_scale(first.column) == "sqrt":
                return False
            if not others and first.kind in KNOTTED_KINDS:
                knots.setdefault(first.column, []).append(first.parameter)
            for shape, partner in itertools.permutations([first, *others], 2):
                is_plain = shape.kind in ("base", "user")
                is_partner_discrete = partner.column in variables.discrete
                is_partner_factor = partner.column in variables.factors
                line = {variables.main_effects[shape.column], partner}
                if (
                    (not is_plain and (shape,) not in terms)
                    or (shape.kind in (*FLEXIBLE_KINDS, "step") and not is_partner_discrete)
                    or (shape.kind == "spline" and shape.parameter > MAX_PRODUCT_SPLINE_SIZE)
                    or (shape.kind == "square" and line not in map(set, terms))
                    # Without its plain term, x:g would have a column for every level of g.
                    or (is_plain and shape.column in replacing and is_partner_factor)
                ):
                    return False
        return len(set(terms)) == len(terms) and all(
            variables.are_knots_apart(name, frozenset(found)) for name, found in knots.items()
        )

    def _refine_knots(self, revision: Revision) -> Revision:
        """Move each knot along its round values for as long as the fit to all rows improves."""
        error = self.validation.compute_squared_error(revision)
        for shape in [t[0] for t in revision.terms if len(t) == 1 and t[0].kind in KNOTTED_KINDS]:
            knots = self.validation.variables.get_knots(shape.kind, shape.column)
            index = knots.index(shape.parameter)
            for onward in (knots[index + 1 :], knots[:index][::-1]):
                for knot in onward:
                    moved = shape._replace(parameter=knot)
                    terms = (tuple(moved if s == shape else s for s in t) for t in revision.terms)
                    candidate = revision.with_terms(*terms)
                    if not self._is_readable(candidate):
                        break
                    if (moved_error := self.validation.compute_squared_error(candidate)) >= error:
                        break
                    revision, shape, error = candidate, moved, moved_error
        return revision


def _replace_curves(terms: tuple[Term, ...], shape: Shape) -> list[tuple[Term, ...]]:
    """Return `terms` with `shape` in place of its variable's curves: without and in products."""

    def is_replaced(other: Shape) -> bool:
        is_curve = other.column == shape.column and other.kind not in ("base", "user")
        return is_curve and (shape.kind != "cycle" or other.kind in FLEXIBLE_KINDS)

    if (shape,) in terms:
        return []
    others = [term for term in terms if not any(map(is_replaced, term))]
    products = dict.fromkeys(
        tuple(shape if is_replaced(other) else other for other in term)
        for term in terms
        if len(term) > 1 and term not in others
    )
    return [(*others, (shape,)), *([(*others, (shape,), *products)] if products else [])]
