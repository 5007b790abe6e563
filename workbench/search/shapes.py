"""The changes that the search can make to a formula, and their spelling in the formula language."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from model_zoo.formula import Formula, quote_name
from model_zoo.preprocessing.scales import SCALES

KNOTTED_KINDS = ("hinge", "step")
# These span the straight line, so they replace the variable's plain term.
REPLACING_KINDS = ("spline", "categorical")
FLEXIBLE_KINDS = (*REPLACING_KINDS, "cycle")


class Shape(NamedTuple):
    """One function of one variable.

    Attributes
    ----------
    kind : str
        "base" is the variable on its current scale, to which "square", "hinge" and "spline" also
        refer. "step", "cycle" and "categorical" read the raw values. A key of `SCALES` is that
        function beside the user's plain term. "user" is the user's own term `source`.
    parameter : float
        The knot in the variable's units, the period, the degrees of freedom, or the centre of a
        square.
    """

    kind: str
    column: str
    parameter: float = 0.0
    harmonics: int = 1
    source: str = ""


type Term = tuple[Shape, ...]
"""One shape, or the product of two."""


@dataclass(frozen=True)
class Revision:
    """Changes to the user's formula.

    Attributes
    ----------
    scales : mapping of str to str
        The key of `SCALES` on which each variable enters; by default "linear".
    terms : tuple of terms
        The added terms, in the order in which they were chosen.
    bounded : frozenset of str
        The variables that are held inside their training range.
    group : str or None
        The grouping of an added random intercept, as the formula spells it.
    """

    scales: Mapping[str, str] = field(default_factory=dict)
    terms: tuple[Term, ...] = ()
    bounded: frozenset[str] = frozenset()
    group: str | None = None

    @cached_property
    def replacing_shapes(self) -> dict[str, Shape]:
        """The spline or categorical of each variable that has one."""
        shapes = (term[0] for term in self.terms if len(term) == 1)
        return {shape.column: shape for shape in shapes if shape.kind in REPLACING_KINDS}

    def get_scale(self, column: str) -> str:
        """Return the key of `SCALES` on which `column` enters."""
        return self.scales.get(column, "linear")

    def with_terms(self, *terms: Term) -> Self:
        """Return a copy with these added terms in place of the present ones."""
        return type(self)(self.scales, terms, self.bounded, self.group)

    def with_scales(self, scales: Mapping[str, str]) -> Self:
        """Return a copy in which the variables of `scales` enter on those scales."""
        return replace(self, scales={**self.scales, **scales})

    def format_term(self, term: Term) -> str:
        """Return `term` in the formula language.

        Examples
        --------
        >>> revision = Revision({"income": "log"}, bounded=frozenset({"income"}))
        >>> revision.format_term((Shape("hinge", "income", 500), Shape("step", "age", 65)))
        'hinge(log(clip(income)), log(500)):step(age, 65)'
        """
        return ":".join(map(self._format_shape, term))

    def apply_to(self, formula: Formula, replaceable: list[str]) -> Formula:
        """Return the revised `formula`. Only the plain terms of `replaceable` variables change."""
        replacing = self.replacing_shapes
        replacements = {
            quote_name(name): self._format_shape(replacing.get(name, Shape("base", name)))
            for name in replaceable
        }
        additions = [self.format_term(term) for term in self.terms]
        additions += [f"(1 | {self.group})"] if self.group else []
        return formula.replace_terms(replacements).add_terms(*additions)

    def _format_shape(self, shape: Shape) -> str:
        raw, parameter = quote_name(shape.column), format_literal(shape.parameter)
        bounded = f"clip({raw})" if shape.column in self.bounded else raw
        scale = SCALES[self.get_scale(shape.column)]
        scaled = scale.template.format(bounded)
        match shape.kind:
            case "user":
                return shape.source
            case "base":
                return scaled
            case "square" if shape.parameter:
                sign = "-" if shape.parameter > 0 else "+"
                return f"I(({scaled} {sign} {format_literal(abs(shape.parameter))}) ** 2)"
            case "square":
                return f"I({scaled} ** 2)"
            case "hinge":
                return f"hinge({scaled}, {scale.template.format(parameter)})"
            case "step":
                return f"step({raw}, {parameter})"
            case "cycle":
                harmonics = f", harmonics={shape.harmonics}" * (shape.harmonics > 1)
                return f"cycle({raw}, {parameter}{harmonics})"
            case "spline":
                return f"cr({scaled}, df={parameter})"
            case "categorical":
                return f"C({bounded})"
        return SCALES[shape.kind].template.format(bounded)


def get_term_columns(term: Term) -> tuple[str, ...]:
    """Return the variables of `term`."""
    return tuple(shape.column for shape in term)


def format_literal(value: float) -> str:
    """Return `value` as it would be typed: no exponent, no trailing zeros."""
    return np.format_float_positional(value, trim="-")
