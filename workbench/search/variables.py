"""The user's formula on the rows of one search, and the values of any shape on them."""

import ast
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import cache

import numpy as np
import pandas as pd

from cv_schemes.dependence.units import is_nested
from cv_schemes.splitters import GroupFolds
from cv_schemes.typing import FloatArray, IndexArray
from model_zoo.formula import Centring, Design, Formula, is_categorical, quote_name
from model_zoo.formula.bases import CubicSplines, Harmonics, compute_quantile_knots
from model_zoo.formula.blocks import TermBlock
from model_zoo.linear.formula_effects import encode_absorbed
from model_zoo.preprocessing.scales import SCALES, compute_skewness_by_scale
from workbench.search.knots import are_knots_apart, find_calendar_period, list_knots
from workbench.search.shapes import Shape

# The user's widest factor is absorbed if it has more columns than this.
MAX_FACTOR_WIDTH = 50
MAX_COLUMN_COUNT = 2000
# The key of `SCALES` for each way to spell a scale, up to a constant factor.
SCALE_SPELLINGS = {scale.template: key for key, scale in SCALES.items()} | {
    "log2({})": "log",
    "log10({})": "log",
    "log1p({})": "log1p",
}


class Variables:
    """The variables of `formula` in the rows `X`, and what the search may do with each.

    Unless `absorb` is false, a factor with many levels becomes `groups` and has no columns.

    Attributes
    ----------
    values : dict of str to ndarray
        The numeric variables that may get a curve: three values or more, no smooth, and
        variation within every absorbed factor.
    replaceable : list of str
        Those that enter only as a plain term. Empty with `keep_terms`.
    fixed_scales : dict of str to str
        The scale of each variable whose term the user wrote as one of `SCALES`.
    user_knots : dict of str to list of float
        The knots of the user's own `hinge()` and `step()` terms.
    user_columns : dict of str to ndarray
        The columns of each term that stays, one per array row.
    main_effects : dict of str to Shape
        The shape in which each variable can enter a product.
    factors, discrete : set of str
        The variables whose main effect is categorical; and with them, those of two values.
    groups : ndarray or None
        Each row's level of the absorbed factor (`has_fixed_groups`) or first random effect.
        None if the formula has absorbed factors of its own.
    absorbed_codes : list of ndarray
        Each row's level of those factors and, if there are any, of each random intercept and of
        the widest factor among the terms.
    """

    def __init__(
        self,
        formula: Formula,
        X: pd.DataFrame,
        w: FloatArray,
        keep_terms: bool,
        absorb: bool = True,
    ) -> None:
        design = Centring(Design.learn(formula, X, w), X).design
        absorbed = find_absorbed_block(design) if absorb else None
        blocks = [block for block in design.blocks if block is not absorbed and block.width]
        if sum(block.width for block in blocks) > MAX_COLUMN_COUNT:
            limit = f"The refit takes {MAX_COLUMN_COUNT:,}, besides the widest factor"
            raise design.make_width_error(limit)
        smoothed = (name for f in formula.factors if f.is_smooth for name in f.columns)
        excluded = {*formula.categorical, *smoothed}
        # Beside absorbed factors, the search treats a random intercept as one more of them.
        random = [
            effect.group for effect in formula.random if formula.absorbed and effect.intercept
        ]
        self.absorbed_codes = encode_absorbed(formula.absorb(*random), X)
        for codes in self.absorbed_codes:
            excluded |= {n for n in formula.variables if is_nested(codes, pd.factorize(X[n])[0])}
        value_counts = {name: X[name].nunique() for name in formula.variables}
        self.values = {
            name: X[name].to_numpy(dtype=float)
            for name in formula.variables
            if name not in excluded and not is_categorical(X[name]) and value_counts[name] > 2
        }
        slopes = [term for effect in formula.random for term in effect.slope_terms]
        uses: dict[str, list[str]] = {name: [] for name in self.values}
        for term in (*formula.terms, *slopes):
            for name in uses.keys() & term.columns:
                uses[name].append(term.text)
        self.plain = [name for name in uses if quote_name(name) in uses[name]]
        self.replaceable = [name for name in self.plain if len(uses[name]) == 1 and not keep_terms]
        self.fixed_scales = {
            name: key
            for name in uses
            for template, key in SCALE_SPELLINGS.items()
            if name not in self.plain and template.format(quote_name(name)) in uses[name]
        }
        self.user_knots = _collect_user_knots(formula)
        self.user_columns: dict[str, FloatArray] = {}
        self.main_effects = {name: Shape("base", name) for name in self.replaceable}
        self.factors: set[str] = set()
        for block in blocks:
            term, (name, *others) = block.term, block.term.columns or [""]
            if name in self.replaceable:
                continue
            self.user_columns[term.text] = block.to_dense(X).T
            # A centred power is not the term that a product would spell.
            is_simple = not others and len(term.factors) == 1 and not term.factors[0].is_smooth
            if is_simple and (term.factors[0].is_column or term.text not in design.origins):
                self.main_effects.setdefault(name, Shape("user", name, source=term.text))
                self.factors |= {name} if block.is_factor else set()
        self.discrete = self.factors | {name for name, count in value_counts.items() if count == 2}
        self.has_fixed_groups = absorbed is not None
        self.groups: IndexArray | None = absorbed.parts[0].evaluate(X) if absorbed else None
        if formula.absorbed and self.groups is not None:
            self.absorbed_codes.append(self.groups)
            self.groups = None
        if formula.random and not absorbed and not formula.absorbed:
            self.groups = GroupFolds(formula.random[0].group).units(X)
        self.get_knots = cache(lambda kind, name: list_knots(kind, self.values[name]))
        self.get_distinct = cache(lambda name: np.unique(self.values[name]))
        self.are_knots_apart = cache(
            lambda name, knots: are_knots_apart(knots, self.user_knots[name], self.values[name])
        )
        self.periods = {name: find_calendar_period(name, x) for name, x in self.values.items()}
        curved = {f.columns[0] for f in formula.factors if len(f.columns) == 1 and not f.is_column}
        self.skewness = {
            name: compute_skewness_by_scale(name, self.values[name])
            for name in self.plain
            if not self.periods[name] and name not in curved
        }

    def build_function(self, shape: Shape, scale: str) -> Callable[[FloatArray], FloatArray]:
        """Return the function from the variable's values to the columns of `shape`, one per row."""
        transform, values = SCALES[scale].function, self.values[shape.column]
        match shape.kind:
            case "base":
                return lambda x: transform(x)[None]
            case "square":
                center = transform(values).mean()
                return lambda x: (transform(x)[None] - center) ** 2
            case "hinge":
                knot = transform(np.array(shape.parameter))
                return lambda x: np.maximum(transform(x)[None] - knot, 0)
            case "step":
                return lambda x: (x[None] >= shape.parameter).astype(float)
            case "cycle":
                return lambda x: Harmonics(shape.parameter, shape.harmonics)(x).T
            case "categorical":
                levels = self.get_distinct(shape.column)[1:, None]
                return lambda x: (x == levels).astype(float)
            case "spline":
                distinct = transform(self.get_distinct(shape.column))
                basis = CubicSplines(compute_quantile_knots(distinct, int(shape.parameter) - 1))
                return lambda x: basis(transform(x)).T
        return lambda x: SCALES[shape.kind].function(x)[None]


def _collect_user_knots(formula: Formula) -> defaultdict[str, list[float]]:
    knots = defaultdict(list)
    for node in (node for factor in formula.factors for node in factor.arguments):
        match node:
            case ast.Call(ast.Name("hinge" | "step"), [ast.Name(column), knot]):
                with suppress(ValueError):  # The knot is an expression.
                    knots[column].append(float(ast.literal_eval(knot)))
    return knots


def find_absorbed_block(design: Design) -> TermBlock | None:
    """Return the widest factor of `design` if it has over `MAX_FACTOR_WIDTH` columns."""
    wide = [block for block in design.blocks if block.is_factor and block.width > MAX_FACTOR_WIDTH]
    return max(wide, key=lambda block: block.width, default=None)
