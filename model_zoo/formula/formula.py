"""The parsed formula. Only the methods of `Formula` join terms as text."""

import ast
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from cv_schemes.errors import InputError
from cv_schemes.typing import FloatArray
from model_zoo.formula.evaluation import evaluate_expression, evaluate_labels, get_column
from model_zoo.formula.expressions import validate_expression
from model_zoo.formula.inspection import get_column_name, is_condition, is_label_valued
from model_zoo.formula.levels import is_categorical
from model_zoo.formula.tokens import quote_name


@dataclass(frozen=True)
class Factor:
    """One part of a product: a column, an expression, or a basis such as `bs(x, 5)`.

    Parameters
    ----------
    text : str
        The canonical spelling, by which factors are compared.
    function : str, optional
        The name of the basis, `C` or `offset`; None for a column or an expression.
    arguments : tuple[ast.expr, ...]
        The validated expressions that the factor is built on.
    options : Mapping[str, Any]
        The function's other arguments, by name.
    """

    text: str
    function: str | None = field(compare=False)
    arguments: tuple[ast.expr, ...] = field(compare=False, repr=False)
    options: Mapping[str, Any] = field(compare=False, repr=False)

    def __str__(self) -> str:
        return self.text

    @cached_property
    def columns(self) -> list[str]:
        """The distinct columns that the arguments read."""
        return _merge_names(map(validate_expression, self.arguments))

    @property
    def is_column(self) -> bool:
        """Whether this is a bare column."""
        return self.function is None and isinstance(self.arguments[0], ast.Name)

    @property
    def is_plain(self) -> bool:
        """Whether this is a column, either bare or wrapped in `C()`."""
        return self.function in (None, "C") and isinstance(self.arguments[0], ast.Name)

    @property
    def is_smooth(self) -> bool:
        """Whether this is an `s()` or `te()` factor."""
        return self.function in ("s", "te")

    def is_categorical(self, frame: pd.DataFrame) -> bool:
        """Return whether the factor has levels, given the column types of `frame`.

        Parameters
        ----------
        frame : DataFrame
            Rows with the columns that the factor reads.

        Returns
        -------
        bool
        """
        if self.is_column:
            return is_categorical(get_column(frame, self.columns[0]))
        node = self.arguments[0]
        has_levels = is_condition(node) or is_label_valued(node)
        return self.function == "C" or (self.function is None and has_levels)

    def evaluate_series(self, frame: pd.DataFrame) -> pd.Series:
        """Return the first argument on `frame`, with missing values and a bare column's type.

        Parameters
        ----------
        frame : DataFrame
            Rows with the columns that the factor reads.

        Returns
        -------
        Series
        """
        node = self.arguments[0]
        if isinstance(node, ast.Name):
            return get_column(frame, get_column_name(node))
        if is_label_valued(node):
            return pd.Series(evaluate_labels(node, frame), index=frame.index, name=self.text)
        values = pd.Series(evaluate_expression(node, frame), index=frame.index, name=self.text)
        return values.astype("boolean") if is_condition(node) else values

    def evaluate_categories(self, frame: pd.DataFrame) -> pd.Series:
        """Return `evaluate_series(frame)`, or raise `InputError` if a value is missing.

        Parameters
        ----------
        frame : DataFrame
            Rows with the columns that the factor reads.

        Returns
        -------
        Series
        """
        values = self.evaluate_series(frame)
        if values.array.isna().any():
            raise self.make_missing_error(frame)
        return values

    def evaluate_numbers(self, frame: pd.DataFrame) -> list[FloatArray]:
        """Return each argument on `frame` as floats, or raise `InputError` if one is missing.

        Parameters
        ----------
        frame : DataFrame
            Rows with the columns that the factor reads.

        Returns
        -------
        list[ndarray]
            One array per argument.
        """
        values = [evaluate_expression(node, frame) for node in self.arguments]
        if any(np.isnan(part).any() for part in values):
            raise self.make_missing_error(frame)
        return values

    def make_missing_error(self, frame: pd.DataFrame) -> InputError:
        """Return the error that names the factor's column with the most missing values.

        Parameters
        ----------
        frame : DataFrame
            Rows with the columns that the factor reads.

        Returns
        -------
        InputError
            The error, for the caller to raise.
        """
        counts = frame[self.columns].isna().sum()
        return InputError(
            f"Column {counts.idxmax()!r} is missing (NaN) in {counts.max():,} of {len(frame):,} "
            "rows. Drop those rows, or fill them in."
        )


@dataclass(frozen=True)
class Term:
    """A product of factors.

    Parameters
    ----------
    text : str
        The canonical spelling.
    factors : tuple[Factor, ...]
        The factors that are multiplied; one for a main effect.
    """

    text: str
    factors: tuple[Factor, ...]

    def __str__(self) -> str:
        return self.text

    @property
    def columns(self) -> list[str]:
        """The distinct columns that the factors read."""
        return _merge_names(factor.columns for factor in self.factors)


@dataclass(frozen=True)
class RandomEffect:
    """A random-effect term such as `(1 + x | g)`.

    Parameters
    ----------
    text : str
        The canonical spelling.
    group : list[str]
        The columns that together identify a group.
    intercept : bool
        Whether each group has an intercept.
    slope_terms : tuple[Term, ...]
        The terms whose slopes vary between groups.
    """

    text: str
    group: list[str]
    intercept: bool
    slope_terms: tuple[Term, ...]

    def __str__(self) -> str:
        return self.text

    @property
    def slopes(self) -> list[str]:
        """The text of each of `slope_terms`."""
        return [term.text for term in self.slope_terms]


@dataclass(frozen=True)
class Formula:
    """A validated formula, as `parse` returns it.

    Parameters
    ----------
    response : Factor, optional
        The left side.
    terms : tuple[Term, ...]
        The fixed terms, main effects before interactions as in R.
    random : tuple[RandomEffect, ...]
        The random-effect terms, such as `(1 | g)`.
    offsets : tuple[Factor, ...]
        The `offset()` terms.
    absorbed : tuple[tuple[str, ...], ...]
        The columns of each factor after `|`; several for `state^year`.
    """

    response: Factor | None
    terms: tuple[Term, ...]
    random: tuple[RandomEffect, ...]
    offsets: tuple[Factor, ...]
    absorbed: tuple[tuple[str, ...], ...] = ()

    def __str__(self) -> str:
        return f"{self.outcome} ~ {self.rhs}" if self.response else self.rhs

    @property
    def outcome(self) -> str | None:
        """The left side as the formula spells it."""
        return self.response.text if self.response else None

    @property
    def outcome_columns(self) -> list[str]:
        """The columns that the left side reads."""
        return list(self.response.columns) if self.response else []

    @property
    def has_trials(self) -> bool:
        """Whether the left side is `cbind(successes, failures)`, whose value is the share."""
        return self.response is not None and bool(self.response.options)

    @property
    def rhs(self) -> str:
        """The right side in a standard spelling, with all products written out."""
        parts = [*self.terms, *self.offsets, *(effect.text for effect in self.random)]
        return self._join_parts(parts)

    @property
    def untransformed(self) -> str:
        """A right side with the same variables, offsets and absorbed factors, untransformed."""
        wrapped = set(self.categorical)
        names = [f"C({quote_name(v)})" if v in wrapped else quote_name(v) for v in self.variables]
        return self._join_parts([*names, *self.offsets])

    @property
    def absorbed_names(self) -> list[str]:
        """Each absorbed factor as the formula spells it, such as `state^year`."""
        return ["^".join(map(quote_name, columns)) for columns in self.absorbed]

    @property
    def absorbed_columns(self) -> list[str]:
        """The distinct columns of the absorbed factors."""
        return _merge_names(self.absorbed)

    @property
    def factors(self) -> list[Factor]:
        """The distinct factors of the fixed terms."""
        return list(dict.fromkeys(factor for term in self.terms for factor in term.factors))

    @property
    def variables(self) -> list[str]:
        """The predictor columns: not those used only as offsets, groups or absorbed factors."""
        slopes = [term for effect in self.random for term in effect.slope_terms]
        return _merge_names(term.columns for term in (*self.terms, *slopes))

    @property
    def categorical(self) -> list[str]:
        """The columns that are wrapped in `C()` as they are."""
        wrapped = (factor for factor in self.factors if factor.function == "C")
        return _merge_names(f.columns for f in wrapped if isinstance(f.arguments[0], ast.Name))

    @property
    def columns(self) -> list[str]:
        """Every column that the right side reads."""
        groups = (effect.group for effect in self.random)
        return _merge_names([self.variables, self.offset_columns, *groups, *self.absorbed])

    @property
    def offset_columns(self) -> list[str]:
        """The distinct columns that the offsets read."""
        return _merge_names(factor.columns for factor in self.offsets)

    @property
    def offset_text(self) -> str | None:
        """The offsets as a formula of their own, such as `offset(log(exposure))`."""
        return " + ".join(map(str, self.offsets)) or None

    @classmethod
    def from_terms(cls, terms: Iterable[object]) -> Formula:
        """Return the formula, without an outcome, of these terms, offsets and random effects.

        Parameters
        ----------
        terms : iterable
            Parsed objects, or the text of one each. Repeats are dropped.

        Returns
        -------
        Formula
        """
        from model_zoo.formula.parser import parse  # The parser imports this module.

        return parse(" + ".join(map(str, terms)) or "1")

    @classmethod
    def from_columns(cls, names: Iterable[str]) -> Formula:
        """Return the formula, without an outcome, that has a plain term for each column name.

        Parameters
        ----------
        names : Iterable[str]
            Column names without backticks.

        Returns
        -------
        Formula
        """
        return cls.from_terms(map(quote_name, names))

    def add_terms(self, *terms: object) -> Formula:
        """Return a copy with further `terms`, given as for `from_terms`.

        Parameters
        ----------
        *terms : object
            Parsed objects, or the text of one each.

        Returns
        -------
        Formula

        Examples
        --------
        >>> print(Formula.from_columns(["age", "net worth"]).add_terms("age:sex", "sex", "age"))
        age + `net worth` + sex + age:sex
        """
        extended = self.from_terms([*self.terms, *terms, *self.offsets, *self.random])
        return replace(extended, response=self.response, absorbed=self.absorbed)

    def replace_terms(self, replacements: Mapping[str, object]) -> Formula:
        """Return a copy with the fixed terms in `replacements` substituted.

        Parameters
        ----------
        replacements : Mapping[str, object]
            Maps a term's text to its replacement, given as for `from_terms`.

        Returns
        -------
        Formula
        """
        terms = (replacements.get(term.text, term) for term in self.terms)
        replaced = self.from_terms([*terms, *self.offsets, *self.random])
        return replace(replaced, response=self.response, absorbed=self.absorbed)

    def select_terms(self, is_kept: Callable[[Term], bool]) -> Formula:
        """Return a copy with only the fixed terms for which `is_kept` is true.

        Parameters
        ----------
        is_kept : Callable[[Term], bool]
            Called once with each fixed term.

        Returns
        -------
        Formula
        """
        return replace(self, terms=tuple(filter(is_kept, self.terms)))

    def remove_random_effects(self) -> Formula:
        """Return a copy without random effects.

        Returns
        -------
        Formula
        """
        return replace(self, random=())

    def absorb(self, *factors: str | Iterable[str]) -> Formula:
        """Return a copy with further absorbed factors. Repeats are dropped.

        Parameters
        ----------
        *factors : str or iterable of str
            A column's name without backticks, or the names of one combined factor.

        Returns
        -------
        Formula

        Examples
        --------
        >>> print(Formula.from_columns(["x"]).absorb("firm", ["state", "year"], "firm"))
        x | firm + state^year
        """
        distinct: dict[frozenset[str], tuple[str, ...]] = {}
        for factor in (*self.absorbed, *factors):
            columns = (factor,) if isinstance(factor, str) else tuple(factor)
            distinct.setdefault(frozenset(columns), columns)
        return replace(self, absorbed=tuple(distinct.values()))

    def remove_absorbed(self) -> Formula:
        """Return a copy without absorbed factors.

        Returns
        -------
        Formula
        """
        return replace(self, absorbed=())

    def expand_absorbed(self) -> Formula:
        """Return a copy in which each absorbed factor is a categorical term.

        Returns
        -------
        Formula
        """
        terms = (":".join(f"C({quote_name(name)})" for name in names) for names in self.absorbed)
        return self.remove_absorbed().add_terms(*terms)

    def evaluate_outcome(self, frame: pd.DataFrame) -> pd.Series:
        """Evaluate the left side.

        Parameters
        ----------
        frame : DataFrame
            Rows with the columns of the left side.

        Returns
        -------
        Series
            A bare column unchanged; an expression as floats, a condition as 0 and 1, and NaN if
            missing.
        """
        if self.response is None:
            raise InputError(f"The formula {self.rhs!r} has no outcome. Write it as y ~ x.")
        values = self.response.evaluate_series(frame)
        return values.astype(float) if is_condition(self.response.arguments[0]) else values

    def evaluate_trials(self, frame: pd.DataFrame) -> FloatArray:
        """Evaluate the number of trials of a formula that `has_trials`.

        Parameters
        ----------
        frame : DataFrame
            Rows with the columns of `cbind`.

        Returns
        -------
        ndarray of shape (rows,)
        """
        assert self.response is not None
        trials = np.zeros(len(frame))
        for role, factor in self.response.options.items():
            (counts,) = factor.evaluate_numbers(frame)
            if (counts < 0).any():
                raise InputError(
                    f"In {self.outcome}, the {role} {factor} are negative in "
                    f"{(counts < 0).sum():,} rows, such as {counts.min():g}. Correct those rows; "
                    "the order is cbind(successes, trials - successes)."
                )
            trials += counts
        return trials

    def evaluate_offset(self, frame: pd.DataFrame) -> FloatArray:
        """Return the sum of the offsets on each row of `frame`, on the scale of the link.

        Parameters
        ----------
        frame : DataFrame
            Rows with the columns of the offsets.

        Returns
        -------
        ndarray of shape (rows,)
        """
        offsets = (factor.evaluate_numbers(frame)[0] for factor in self.offsets)
        return sum(offsets, np.zeros(len(frame)))

    def _join_parts(self, parts: Iterable[object]) -> str:
        text = " + ".join(map(str, parts)) or "1"
        return f"{text} | {' + '.join(self.absorbed_names)}" if self.absorbed else text


def _merge_names(lists: Iterable[Iterable[str]]) -> list[str]:
    return list(dict.fromkeys(name for names in lists for name in names))
