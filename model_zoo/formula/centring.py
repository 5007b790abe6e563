"""An equivalent design whose powers and products are formed about the data's centre.

Far from 0, the columns `1`, `year` and `year^2` are collinear to working precision, and centring
them afterwards cannot restore the lost digits. `(year - 2015)^2` has no such loss. It gives the
same model if the other terms span the lower-order terms of its binomial expansion.
"""

import ast
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, product
from math import comb, prod

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.linalg import splu

from cv_schemes.dependence.units import is_nested
from cv_schemes.typing import FloatArray, IndexArray
from model_zoo.formula.bases import Identity, Powers
from model_zoo.formula.blocks import CodedFactor, TermBlock
from model_zoo.formula.design import Design
from model_zoo.formula.evaluation import compute_moments, evaluate_expression
from model_zoo.formula.inspection import get_column_name
from model_zoo.formula.levels import Levels
from model_zoo.formula.monomials import Monomial, read_monomial

# A variable is centred if its mean is more than this many standard deviations from 0.
MAX_STANDARDISED_MEAN = 4.0
# Relative residual norm below which a column lies in the span of others.
SPAN_TOLERANCE = 1e-10
MAX_EXPANSION_TERMS = 256


@dataclass(frozen=True)
class _ColumnGroup:
    """The design's columns `indices`: `monomial` times each column of the block `multiplier`."""

    multiplier: TermBlock
    monomial: Monomial
    origins: dict[str, float]
    indices: IndexArray

    @cached_property
    def variables(self) -> set[str]:
        bases = (self.monomial.bases[text] for text in self.monomial.powers)
        arguments = (node for part in self.multiplier.parts for node in part.factor.arguments)
        return set().union(*map(_find_variables, chain(arguments, bases)))

    @cached_property
    def key(self) -> tuple[object, ...]:
        """Equal for groups with equal values."""
        parts = tuple((part.factor.text, part.dropped) for part in self.multiplier.parts)
        powers = self.monomial.powers.items()
        return parts, frozenset((text, power, self.origins.get(text)) for text, power in powers)

    def evaluate(self, X: pd.DataFrame) -> sparse.csc_array:
        values = np.full(len(X), self.monomial.scale)
        for text, power in self.monomial.powers.items():
            base = evaluate_expression(self.monomial.bases[text], X)
            values *= (base - self.origins.get(text, 0)) ** power
        columns = self.multiplier.to_sparse(X)
        columns.data *= np.repeat(values, np.diff(columns.indptr))
        return columns.tocsc()

    def iter_lower_terms(self) -> Iterator[tuple[float, _ColumnGroup]]:
        """Yield the multiples of lower-order centred groups that the raw columns add to these."""
        powers = self.monomial.powers
        for removed in product(*(range(powers[text] + 1) for text in self.origins)):
            if any(removed):
                counts, lower = dict(zip(self.origins, removed, strict=True)), powers.copy()
                lower.subtract(counts)
                weight = prod(comb(powers[t], k) * self.origins[t] ** k for t, k in counts.items())
                monomial = Monomial(1.0, +lower, self.monomial.bases)
                yield self.monomial.scale * weight, replace(self, monomial=monomial)


class Centring:
    """Centres each term of `design` that can be centred without a change to the model.

    Fit and predict with `self.design`, and report `coefficient_map(aliased) @ coef`.

    Parameters
    ----------
    design : Design
        Learned from the training rows `X`.
    absorbed : sequence of integer arrays
        Each row's level in factors that the model holds beside the design.

    Examples
    --------
    >>> X = pd.DataFrame({"year": [1999.0, 2000, 2001]})
    >>> centring = Centring(Design.learn("year + I(year^2)", X), X)
    >>> centring.design.matrix(X)[:, 2]
    array([1., 0., 1.])
    >>> (centring.build_coefficient_map() @ [0, 0, 1]).round().tolist()
    [4000000.0, -4000.0, 1.0]
    """

    def __init__(
        self, design: Design, X: pd.DataFrame, absorbed: Sequence[IndexArray] = ()
    ) -> None:
        self._raw, self._X, self._absorbed = design, X, absorbed
        self._origins = _choose_origins(design, X, _find_nested_slopes(design, X, absorbed))
        origins, self._excess = self._centre_blocks(np.arange(0), None)
        self.design = replace(design, origins=origins) if origins else design

    def build_coefficient_map(self, aliased: Sequence[int] | IndexArray = ()) -> sparse.csr_array:
        """Build the matrix that maps coefficients of the centred design to those of the raw design.

        Parameters
        ----------
        aliased : Sequence[int] or ndarray of int
            The indices of the columns whose coefficients must stay 0.

        Returns
        -------
        csr_array
            Of shape (width, width). The effects of `absorbed` factors are not included.
        """
        excess, aliased = self._excess, np.asarray(aliased, dtype=np.intp)
        total = term = sparse.eye_array(self._raw.width, format="csr")
        if not excess.nnz:
            return total
        if excess[aliased].nnz:
            excess = self._centre_blocks(aliased, self.design.origins)[1]
        # raw = centred @ (I + excess), and `excess` is nilpotent, so the Neumann series ends.
        while (term := -(excess @ term)).nnz:
            total = total + term
        return total

    def _centre_blocks(
        self, aliased: IndexArray, fixed_origins: dict[str, dict[str, float]] | None
    ) -> tuple[dict[str, dict[str, float]], sparse.csr_array]:
        """Each centred term's origins, and the raw minus the centred columns in terms of those.

        If the origins are already `fixed_origins`, no others are tried.
        """
        design, origins, entries = self._raw, {}, []
        shape = (design.width, design.width)
        if not self._origins:
            return {}, sparse.csr_array(shape)
        blocks = [(block, self._split_block(block, {})) for block in design.blocks if block.width]
        blocks.sort(key=lambda pair: pair[1][0].monomial.powers.total())
        intercept = TermBlock(blocks[0][0].term, ())
        earlier = [_ColumnGroup(intercept, Monomial(), {}, np.arange(1))]
        cache: dict[object, sparse.coo_array] = {}
        for block, groups in blocks:
            powers = groups[-1].monomial.powers
            movable = {text: self._origins[text] for text in powers if text in self._origins}
            attempts = [movable, *({text: movable[text]} for text in movable if len(movable) > 1)]
            if fixed_origins is not None:
                attempts = [fixed] if (fixed := fixed_origins.get(block.term.text)) else []
            # Centring a smooth's multiplier would change what its penalty shrinks.
            is_smooth = any(factor.is_smooth for factor in block.term.factors)
            for attempt in attempts if movable and not is_smooth else ():
                if prod(powers[text] + 1 for text in attempt) > MAX_EXPANSION_TERMS:
                    continue
                centred = self._split_block(block, attempt)
                excess = self._compute_excess(centred, earlier, aliased, cache)
                if excess is not None:
                    origins[block.term.text], groups = attempt, centred
                    entries += excess
                    break
            earlier += groups
        if not entries:
            return {}, sparse.csr_array(shape)
        values, rows, columns = map(np.concatenate, zip(*entries, strict=True))
        return origins, sparse.csr_array((values, (rows, columns)), shape)

    def _split_block(self, block: TermBlock, origins: dict[str, float]) -> list[_ColumnGroup]:
        """One group for each combination of powers, the lowest first."""
        span = self._raw.slices[block.term.text]
        widths = [part.width for part in block.parts]
        indices = np.arange(span.start, span.stop).reshape(widths, order="F")
        monomials = {
            axis: monomial
            for axis, part in enumerate(block.parts)
            if (monomial := _get_monomial(part)) and monomial.powers.keys() & self._origins
        }
        others = tuple(part for axis, part in enumerate(block.parts) if axis not in monomials)
        multiplier, groups = TermBlock(block.term, others), []
        for choice in product(*(range(widths[axis]) for axis in monomials)):
            index_by_axis = dict(zip(monomials, choice, strict=True))
            monomial = Monomial()
            for axis, index in index_by_axis.items():
                monomial *= monomials[axis] ** (index + 1)
            key = tuple(index_by_axis.get(axis, slice(None)) for axis in range(len(widths)))
            groups.append(_ColumnGroup(multiplier, monomial, origins, np.ravel(indices[key], "F")))
        return groups

    def _compute_excess(
        self,
        groups: list[_ColumnGroup],
        earlier: list[_ColumnGroup],
        aliased: IndexArray,
        cache: dict[object, sparse.coo_array],
    ) -> list[tuple[FloatArray, IndexArray, IndexArray]] | None:
        """Values, rows and columns of the excess; None if centring would change the model."""
        entries = []
        solved: dict[object, sparse.coo_array] = {}
        for index, group in enumerate(groups):
            for weight, lower in group.iter_lower_terms():
                coef = cache.get(lower.key, solved.get(lower.key))
                if coef is None:
                    coef = self._solve_group(lower, earlier + groups[:index], aliased)
                if coef is None:
                    return None
                solved[lower.key] = coef
                entries.append((weight * coef.data, coef.row, group.indices[coef.col]))
        cache |= solved
        return entries

    def _solve_group(
        self, target: _ColumnGroup, groups: list[_ColumnGroup], aliased: IndexArray
    ) -> sparse.coo_array | None:
        """Coefficients of the design's columns that reproduce `target`, or None if there are none.

        The terms in the target's own variables are tried first, then with each factor in turn
        (`county` spans `state`), then with their products (`g:x` spans `x`). Columns that are
        `aliased` are used only if no others will do.
        """
        X, width = self._X, self._raw.width
        for group in groups:
            scale, count = group.monomial.scale, len(group.indices)
            if group.key == target.key and scale and not np.isin(group.indices, aliased).any():
                cells = np.full(count, 1 / scale), (group.indices, np.arange(count))
                return sparse.coo_array(cells, (width, count))
        base = [group for group in groups if group.variables <= target.variables]
        others = [group for group in groups if not group.variables <= target.variables]
        base_values = sparse.hstack([group.evaluate(X) for group in base], format="csc")

        def stack_groups(added: list[_ColumnGroup]) -> tuple[sparse.csc_array, IndexArray]:
            values = sparse.hstack([base_values, *(g.evaluate(X) for g in added)], format="csc")
            return values, np.concatenate([group.indices for group in base + added])

        def generate_candidates() -> Iterator[tuple[sparse.csc_array, IndexArray, IndexArray]]:
            yield *stack_groups([]), aliased
            for group in others:
                if group.multiplier.is_factor and not group.monomial.powers:
                    yield *stack_groups([group]), aliased
            if wider := [group for group in others if group.variables > target.variables]:
                yield *stack_groups(wider), aliased
            for codes in self._absorbed:
                dummies = sparse.csc_array((np.ones(len(X)), (np.arange(len(X)), codes)))
                yield dummies, np.full(dummies.shape[1], -1), aliased
            if len(aliased):
                values, indices = stack_groups(others)
                yield values, indices, aliased
                yield values, indices, aliased[:0]

        values = target.evaluate(X)
        pending, result = np.arange(values.shape[1]), sparse.coo_array((width, values.shape[1]))
        for columns, indices, excluded in generate_candidates():
            used = np.flatnonzero(~np.isin(indices, excluded))
            coef, is_exact = _solve_sparse(columns[:, used], values[:, pending])
            rows, targets = np.nonzero(coef * is_exact * (indices[used] >= 0)[:, None])
            cells = coef[rows, targets], (indices[used][rows], pending[targets])
            result = result + sparse.coo_array(cells, result.shape)
            if not len(pending := pending[~is_exact]):
                return sparse.coo_array(result)
        return None


def _find_variables(node: ast.AST) -> set[str]:
    """Return the columns in `node`, with each call of `clip` as a variable of its own.

    `x` spans `clip(x)` on the training rows alone, so neither may stand in for the other.
    """
    match node:
        case ast.Name() | ast.Call(ast.Name("clip")):
            return {ast.unparse(node)}
    children = node.args if isinstance(node, ast.Call) else ast.iter_child_nodes(node)
    return set().union(*map(_find_variables, children))


def _get_monomial(part: CodedFactor) -> Monomial | None:
    """The first column of a number or of a raw polynomial; None for any other basis."""
    is_monomial = isinstance(part.coding, Identity | Powers)
    return read_monomial(part.factor.arguments[0]) if is_monomial else None


def _find_nested_slopes(
    design: Design, X: pd.DataFrame, absorbed: Sequence[IndexArray]
) -> set[str]:
    """The bases with a slope per level of a factor that another factor is nested in.

    In `unit + region:x`, a new unit gets the average intercept, so its prediction depends on the
    value of `x` at which intercepts are measured.
    """
    factors = [block.parts[0] for block in design.blocks if block.is_factor]
    bases: set[str] = set()
    for block in design.blocks:
        block_bases = {
            text for part in block.parts if (m := _get_monomial(part)) for text in m.powers
        }
        for part in block.parts:
            if block_bases - bases and isinstance(part.coding, Levels):
                outer = part.evaluate(X)
                others = (f.evaluate(X) for f in factors if f.factor.text != part.factor.text)
                if any(is_nested(inner, outer) for inner in chain(absorbed, others)):
                    bases |= block_bases
    return bases


def _choose_origins(design: Design, X: pd.DataFrame, required: set[str]) -> dict[str, float]:
    """For each base that is far from 0 or `required`, the training value nearest to its mean."""
    bases: dict[str, ast.expr] = {}
    degrees: Counter[str] = Counter()
    for part in (part for block in design.blocks for part in block.parts):
        if monomial := _get_monomial(part):
            bases |= monomial.bases
            degrees |= (monomial**part.width).powers
    origins = {}
    for text, node in bases.items():
        learned = design.moments.get(get_column_name(node)) if isinstance(node, ast.Name) else None
        mean, mean_square = learned or compute_moments(evaluate_expression(node, X))
        # Higher powers become collinear nearer to 0.
        limit = MAX_STANDARDISED_MEAN / max(1, degrees[text] - 2)
        if text not in required and np.sqrt(mean_square) > np.hypot(mean, mean / limit):
            continue  # The standard deviation exceeds |mean| / limit.
        values = evaluate_expression(node, X)
        mean = values.mean()
        deviation = np.linalg.norm(values - mean) / np.sqrt(len(values))
        # The lower bound excludes a constant with rounding errors.
        if deviation > 1e-13 * abs(mean):
            # Of two equally near values the lower is taken, whatever the row order and rounding.
            origins[text] = float(values[np.abs(values - mean + 1e-4 * deviation).argmin()])
    return origins


def _solve_sparse(
    columns: sparse.csc_array, targets: sparse.csc_array
) -> tuple[FloatArray, FloatArray]:
    """Least-squares coefficients for each target, and whether they reproduce it exactly."""
    # Repeated rows add nothing to an exact solution. A generic projection identifies them.
    both = sparse.hstack([columns, targets], format="csc")
    projection = both @ (np.sin(np.arange(1, both.shape[1] + 1) ** 2) / _compute_norms(both))
    rows = np.flatnonzero(~pd.Series(projection).duplicated())
    columns, targets = columns[rows], targets[rows]
    norms, sizes = _compute_norms(columns), _compute_norms(targets)
    columns = columns @ sparse.diags_array(1 / norms)
    gram, right = columns.T @ columns, (columns.T @ targets).toarray()
    # The ridge admits collinear columns, and iterative refinement removes its bias.
    ridged = sparse.csc_array(gram + 1e-10 * sparse.eye_array(len(norms)))
    factor, coef = splu(ridged, diag_pivot_thresh=0), np.zeros(right.shape)
    for _ in range(3):
        coef += factor.solve(right - gram @ coef)
    # Rounding errors would be multiplied by powers of the origin, so they are set to 0.
    coef[np.abs(coef) < SPAN_TOLERANCE / 10 * sizes] = 0
    # The cross-products rule out most failures, whose residuals would be dense.
    is_exact = (coef * right).sum(axis=0) >= (1 - 1e-6) * (targets * targets).sum(axis=0)
    residuals = targets - columns @ sparse.csc_array(coef * is_exact)
    is_exact &= np.sqrt((residuals * residuals).sum(axis=0)) <= SPAN_TOLERANCE * sizes
    return coef / norms[:, None], is_exact


def _compute_norms(columns: sparse.csc_array) -> FloatArray:
    """Each column's Euclidean norm, or 1 if it is all 0."""
    norms = np.sqrt((columns * columns).sum(axis=0))
    return np.where(norms > 0, norms, 1)
