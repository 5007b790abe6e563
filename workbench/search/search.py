"""One search: rescale, decide whether the formula is wrong, bound the inputs, and add terms."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from cv_schemes.typing import FloatArray, IndexArray
from model_zoo.boosting.shap_values import Shap
from workbench.search.proposals import (
    MAX_CURVE_COUNT,
    Proposal,
    ShapCurve,
    propose_pairs,
    propose_shapes,
)
from workbench.search.rescaling import refine_scales, rescale_skewed_variables
from workbench.search.shapes import (
    REPLACING_KINDS,
    Revision,
    Shape,
    Term,
    get_term_columns,
)
from workbench.search.significance import UnitTests
from workbench.search.stepwise import StepwiseSelector
from workbench.search.validation import InnerValidation

# The user's formula counts as wrong if the rescaling reaches a statistic or the score test a
# p-value at its strong level, if both reach their weak level, or if a first term reaches its t.
# The finished revision must reach the weak statistic too.
STRONG_GAIN_STATISTIC, WEAK_GAIN_STATISTIC = 2.2, 1.0
STRONG_SCORE_P_VALUE, WEAK_SCORE_P_VALUE = 0.01, 0.05
TESTED_KNOT_QUANTILES, MAX_PAIRED_VARIABLES = (0.25, 0.5, 0.75), 8
# A variable is a trend if this fraction of the inner test rows lie outside its training range.
MIN_TREND_FRACTION, MIN_TREND_T = 0.25, 1.5


@dataclass(frozen=True)
class Change:
    """One step from the user's formula to the refit.

    Attributes
    ----------
    kind : {"group", "scale", "bounds", "term"}
    term : Term
        The replacement or added term. Empty for "group" and "bounds".
    revision : Revision
        All changes up to this one.
    coefficient_count : int
        The net number of coefficients added.
    """

    kind: str
    term: Term
    revision: Revision
    coefficient_count: int
    evidence: str

    @property
    def text(self) -> str:
        """The new term in the formula language, without `clip()`."""
        if self.term:
            return replace(self.revision, bounded=frozenset()).format_term(self.term)
        return f"(1 | {self.revision.group})" if self.kind == "group" else "clip()"

    @property
    def signature(self) -> str:
        """Equal for the same shape in the same variables, wherever its knots lie."""
        if self.kind != "term":
            return self.text
        return ":".join(sorted(f"{shape.kind}({shape.column})" for shape in self.term))


class FormulaSearch:
    """The search on one set of training rows.

    Parameters
    ----------
    partitions : list of ndarray
        Each training row's unit under each source of dependence.
    shap : Shap
        SHAP values of trees on those rows.
    """

    def __init__(
        self, validation: InnerValidation, partitions: list[IndexArray], shap: Shap, seed: int
    ) -> None:
        self._validation, self._variables, self._shap = validation, validation.variables, shap
        self._tests = UnitTests(
            [units[validation.order] for units in partitions], validation.test_rows
        )
        self._shap_rows = np.argsort(validation.order)[shap.rows]
        self._rng = np.random.default_rng(seed)
        self._start = Revision(self._variables.fixed_scales)
        self.proposals: list[Proposal] = []

    def find_changes(
        self, groupings: Mapping[str, IndexArray], max_terms: int, max_coefficients: int
    ) -> list[Change]:
        """Return the changes in the order of the ladder; none if the formula seems right.

        `groupings` holds, by name, each training row's group for the random intercepts to try.
        """
        self._validation.update_weights(self._start)
        self._set_user_groups()
        if not (group := self._choose_group(groupings, self._start)):
            changes = self._revise_formula(self._start, max_terms, max_coefficients)
            # The error of a missing curve can hide the differences between groups.
            if not changes or not (group := self._choose_group(groupings, changes[-1].revision)):
                return changes
        self._validation.update_weights(self._start)
        return [group, *self._revise_formula(group.revision, max_terms - 1, max_coefficients - 1)]

    def _revise_formula(
        self, start: Revision, max_terms: int, max_coefficients: int
    ) -> list[Change]:
        validation = self._validation
        limits = max_terms, validation.count_columns(start) + max_coefficients
        residuals = validation.compute_scaled_residuals(start)[validation.test_rows]
        effective_rows = self._tests.estimate_effective_rows(residuals)
        revision = rescale_skewed_variables(validation, self._bound_inputs(start), effective_rows)
        if not self._is_misspecified(start, revision):
            self._update_proposals(start)
            selector = StepwiseSelector(validation, self._tests, *limits)
            if (extended := selector.add_term(start, self.proposals, is_first=True)) is None:
                return []
            revision = self._bound_inputs(extended)
        validation.update_weights(revision)
        self._update_proposals(revision)
        selector = StepwiseSelector(validation, self._tests, *limits)
        for _ in range(3 * max_terms):
            scales = revision.scales
            if (extended := selector.add_term(revision, self.proposals)) is None:
                break
            validation.update_weights(extended, max_steps=3)
            revision = selector.simplify_terms(extended, self.proposals)
            if revision.scales != scales:
                self._update_proposals(revision)
        revision = self._bound_inputs(refine_scales(validation, revision, effective_rows))
        if self._test_gain(validation.compute_losses(start), revision) < WEAK_GAIN_STATISTIC:
            return []
        return self._list_changes(start, revision)

    def _update_proposals(self, revision: Revision) -> None:
        shapes = propose_shapes(self._variables, revision, self._shap, self._shap_rows)
        # Every forecast rests on the end of a trend's curve, where these shapes are least certain.
        trends = [
            n for n, f in self._validation.outside_fractions.items() if f > MIN_TREND_FRACTION
        ]
        excluded = {(kind, name) for kind in (*REPLACING_KINDS, "square") for name in trends}
        shapes = [p for p in shapes if p.shape and (p.shape.kind, p.shape.column) not in excluded]
        self.proposals = [*shapes, *propose_pairs(self._shap)]

    def _set_user_groups(self) -> None:
        validation, groups = self._validation, self._variables.groups
        if groups is not None:
            is_fixed = self._variables.has_fixed_groups
            ratio = 0 if is_fixed else self._estimate_variance_ratio(self._start, groups)
            validation.set_groups(groups if np.isfinite(ratio) else None, ratio)
            validation.update_weights(self._start)

    def _choose_group(
        self, groupings: Mapping[str, IndexArray], revision: Revision
    ) -> Change | None:
        """Set in the validation the first of `groupings` whose intercepts improve `revision`."""
        validation = self._validation
        for name, codes in groupings.items() if self._variables.groups is None else ():
            groups, losses = codes[validation.order], validation.compute_losses(revision)
            if np.isfinite(ratio := self._estimate_variance_ratio(revision, groups)):
                validation.set_groups(groups, ratio)
                if self._test_gain(losses, revision) >= STRONG_GAIN_STATISTIC:
                    evidence = f"{1 / (1 + ratio):.0%} of the residual variance lies between groups"
                    return Change("group", (), replace(self._start, group=name), 1, evidence)
                validation.set_groups(None, np.inf)
        return None

    def _estimate_variance_ratio(self, revision: Revision, groups: IndexArray) -> float:
        """Return the residual variance within groups over that between them, or infinity."""
        residuals, weights = self._validation.compute_residuals(revision), self._validation.weights
        sizes = np.bincount(groups, weights)
        count, total = np.count_nonzero(sizes), sizes.sum()
        if not 1 < count < len(groups):
            return np.inf
        centered = residuals - weights @ residuals / total
        means = np.bincount(groups, weights * centered) / np.where(sizes > 0, sizes, 1)
        within = weights @ (centered - means[groups]) ** 2 / (len(groups) - count)
        between = (sizes @ means**2 - (count - 1) * within) / (total - sizes @ sizes / total)
        return max(float(within / between), 1e-6 * total / count) if between > 0 else np.inf

    def _bound_inputs(self, revision: Revision) -> Revision:
        """Bound each variable that leaves its training range, unless its trend predicts better."""
        validation = self._validation
        outside = {name: validation.outside_fractions[name] for name in self._variables.replaceable}
        revision = replace(revision, bounded=frozenset(name for name in outside if outside[name]))
        for name in (name for name in outside if outside[name] > MIN_TREND_FRACTION):
            carried = replace(revision, bounded=revision.bounded - {name})
            gains = validation.compute_losses(revision) - validation.compute_losses(carried)
            revision = carried if self._tests.compute_t(gains) > MIN_TREND_T else revision
        return revision

    def _test_gain(self, losses: FloatArray, revision: Revision) -> float:
        """Return the larger of t and the signed-rank statistic for a gain on `losses`, else 0."""
        gains = losses - self._validation.compute_losses(revision)
        statistic = max(self._tests.compute_t(gains), self._tests.compute_signed_rank(gains))
        return statistic if gains.sum() > 0 else 0.0

    def _is_misspecified(self, start: Revision, rescaled: Revision) -> bool:
        scales = {rescaled.get_scale(name) for name in self._variables.replaceable}
        losses = self._validation.compute_losses(start)
        statistic = self._test_gain(losses, rescaled) if scales - {"linear"} else 0.0
        if statistic >= STRONG_GAIN_STATISTIC:
            return True
        level = WEAK_SCORE_P_VALUE if statistic >= WEAK_GAIN_STATISTIC else STRONG_SCORE_P_VALUE
        return self._test_missing_terms(start) <= level

    def _test_missing_terms(self, start: Revision) -> float:
        """Return the p-value for a correlation of any of a fixed set of columns with the residuals.

        The proposals would not do: their knots and pairs were chosen on these same rows.
        """
        validation, variables = self._validation, self._variables
        important = list(self._shap.compute_importance())[:MAX_CURVE_COUNT]
        terms: list[Term] = []
        for name in (name for name in important if name in variables.values):
            knots = np.quantile(variables.values[name], TESTED_KNOT_QUANTILES).tolist()
            terms += [(Shape("square", name),), *((Shape("hinge", name, knot),) for knot in knots)]
            terms += [(Shape(scale, name),) for scale in variables.skewness.get(name, ())]
        effects = [
            variables.main_effects[name] for name in important if name in variables.main_effects
        ]
        terms += itertools.combinations(effects[:MAX_PAIRED_VARIABLES], 2)
        parts = [part for term in terms if len(part := validation.build_columns(term, start)) == 1]
        scores = validation.compute_scores(np.vstack(parts), start) if parts else None
        return 1.0 if scores is None else self._tests.compute_max_score_p_value(scores, self._rng)

    def _list_changes(self, start: Revision, final: Revision) -> list[Change]:
        """Order the changes: new scales by their gain, then the bounds, then the added terms."""
        validation, variables = self._validation, self._variables
        plain = [name for name in variables.replaceable if name not in final.replacing_shapes]
        rescaled = [name for name in plain if final.get_scale(name) != "linear"]
        revision, changes = start, []
        while rescaled:
            options = {
                name: replace(revision, scales={**revision.scales, name: final.scales[name]})
                for name in rescaled
            }
            name = min(options, key=lambda name: validation.compute_squared_error(options[name]))
            revision = options[name]
            rescaled.remove(name)
            curve = ShapCurve(variables, name, "linear", self._shap, self._shap_rows)
            evidence = curve.assess_shape(Shape(final.scales[name], name)).evidence
            changes.append(Change("scale", (Shape("base", name),), revision, 0, evidence))
        if bounded := final.bounded:
            revision = replace(revision, bounded=bounded)
            changes.append(Change("bounds", (), revision, 0, "your formula failed its test"))
        for term in _order_hierarchically(final.terms):
            width = validation.count_columns(revision)
            scales = {name: final.get_scale(name) for name in get_term_columns(term)}
            revision = replace(
                revision, scales={**revision.scales, **scales}, terms=(*revision.terms, term)
            )
            added_width = (validation.count_columns(revision) - width) * validation.link_count
            changes.append(
                Change("term", term, revision, added_width, self._find_evidence(term, final))
            )
        return changes

    def _find_evidence(self, term: Term, revision: Revision) -> str:
        if len(term) > 1:
            return next(p.evidence for p in self.proposals if p.columns == get_term_columns(term))
        name = term[0].column
        curve = ShapCurve(
            self._variables, name, revision.get_scale(name), self._shap, self._shap_rows
        )
        return curve.assess_shape(term[0]).evidence


def _order_hierarchically(terms: tuple[Term, ...]) -> list[Term]:
    """Return `terms` in their order, but each product after the curves of its variables."""
    ordered: dict[Term, None] = {}
    for term in terms:
        ordered |= dict.fromkeys([*((shape,) for shape in term if (shape,) in terms), term])
    return list(ordered)
