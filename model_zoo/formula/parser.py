"""Parsing of a formula's text into its outcome, terms, offsets, random and absorbed effects.

formulaic expands `*`, `:`, `/` and `^`. It receives a placeholder for each factor, never the user's
text.
"""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import pandas as pd

from cv_schemes.errors import InputError
from model_zoo.formula.dialects import explain_unsupported, translate_formula
from model_zoo.formula.expressions import parse_expression
from model_zoo.formula.factors import make_column_factor, parse_factor
from model_zoo.formula.formula import Factor, Formula, RandomEffect, Term
from model_zoo.formula.inspection import find_unbound_clips
from model_zoo.formula.response import make_response_factor
from model_zoo.formula.shifts import MissingShiftError, require_columns
from model_zoo.formula.tokens import (
    Token,
    Tokens,
    find_closing_bracket,
    format_tokens,
    quote_name,
    split_tokens,
    tokenize,
    truncate_text,
)

MAX_TERMS = 10_000
MAX_PRODUCTS = 100_000
MAX_ORDER = 8
# In a smaller table, a column without repeats may be a real variable.
MIN_ROWS_FOR_ID_CHECK = 20
MAX_TRANSLATED_LENGTH = 5_000
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|index|row|rownames|unnamed)($|[\W_]))|[a-z](ID|Id)$")
_OPERATORS = {"+", "-", "*", ":", "/", "^", "**", "(", ")"}


class Expander:
    """Expands the summands of one formula, up to `MAX_PRODUCTS` products in total.

    Parameters
    ----------
    dot : Sequence[Factor]
        The factors that `.` stands for.
    """

    def __init__(self, dot: Sequence[Factor] = ()) -> None:
        self.dot = dot
        self.product_count = 0
        self.placeholders: dict[Factor, str] = {}
        self.factors: dict[str, Factor] = {}

    def expand_summand(self, tokens: Tokens) -> list[Term]:
        """Return the terms of the `tokens` of one summand, such as `a * (b + c)`.

        Parameters
        ----------
        tokens : Tokens

        Returns
        -------
        list[Term]
        """
        words = self._substitute_placeholders(tokens)
        if len(words) == 1 and words[0] in self.factors:
            products = [[self.factors[words[0]]]]
        elif [token.text for token in tokens] == ["."]:
            products = [[factor] for factor in self.dot]
        else:
            products = self._expand_operators(words, tokens)
        return [term for product in products for term in self._build_terms(product)]

    def _build_terms(self, product: list[Factor]) -> list[Term]:
        factors = tuple(product)
        text = ":".join(map(str, factors))
        if len(factors) > MAX_ORDER:
            raise InputError(f"{text} multiplies {len(factors)} factors. The limit is {MAX_ORDER}.")
        if len(factors) > 1 and any(factor.function == "offset" for factor in factors):
            raise InputError(f"{text} multiplies an offset. Add the offset with +.")
        if len(factors) > 1 and any(factor.is_smooth for factor in factors):
            raise InputError(
                f"{text} multiplies a smooth. Write s(x, by=g) for a curve in each level of g, "
                "or te(x, z) for a surface."
            )
        if by := factors[0].options.get("by"):
            # Each smooth is centred, so the levels need their own intercepts.
            return [Term(by.text, (by,)), Term(text, (factors[0], by))]
        return [Term(text, factors)]

    def _get_placeholder(self, factor: Factor) -> str:
        name = self.placeholders.setdefault(factor, f"f{len(self.placeholders)}")
        self.factors[name] = factor
        return name

    def _substitute_placeholders(self, tokens: Tokens) -> list[str]:
        """Return the operators unchanged, and a placeholder for each factor."""
        words: list[str] = []
        index = 0
        while index < len(tokens):
            token, end = tokens[index], index + 1
            if words[-1:] in (["^"], ["**"]) and not token.text.isdecimal():
                raise InputError(
                    f"In {format_tokens(tokens)!r}, ^ needs a whole number after it, not "
                    f"{token.text!r}. For a power write I(x^0.5), and for two factors combined "
                    "C(a):C(b)."
                )
            if token.column is not None or token.text == ".":
                if words and words[-1] not in _OPERATORS - {")"}:
                    raise InputError(
                        f"An operator is missing in {format_tokens(tokens)!r}. Join terms with +, "
                        "and put a name with spaces in backticks, as in `birth year`."
                    )
                if end < len(tokens) and tokens[end].text == "(":
                    end = find_closing_bracket(tokens, end) + 1
                if end + 2 < len(tokens) and tokens[end].text == "%in%":
                    opening = end + 1 + (tokens[end + 1].text == "c")
                    is_list = tokens[opening].text in ("(", "[")
                    end = find_closing_bracket(tokens, opening) + 1 if is_list else end
                words += self._substitute_operand(tokens[index:end])
            elif token.text in _OPERATORS:
                words.append(token.text)
            elif token.text.isdecimal() and words[-1:] in (["^"], ["**"]):
                _check_power(words, token.text, self.factors)
                words.append(token.text)
            else:
                raise _make_token_error(token.text, tokens)
            index = end
        return words

    def _substitute_operand(self, tokens: Tokens) -> list[str]:
        if [token.text for token in tokens] != ["."]:
            return [self._get_placeholder(parse_factor(tokens))]
        if not self.dot:
            raise InputError("'.' stands for the table's other columns, but none are known here.")
        self._check_expansion_limit(len(self.dot), tokens)
        return ["(", " + ".join(map(self._get_placeholder, self.dot)), ")"]

    def _expand_operators(self, words: list[str], tokens: Tokens) -> list[list[Factor]]:
        from formulaic.errors import FormulaicError
        from formulaic.parser import DefaultFormulaParser

        parser = DefaultFormulaParser(include_intercept=False)
        text = " ".join(words)
        try:
            self._count_products(parser.get_ast(text), tokens)
            terms = parser.get_terms(text).root
        except FormulaicError, TypeError, AttributeError:
            raise InputError(
                f"Cannot read {format_tokens(tokens)!r}. Each operator needs a term on both sides."
            ) from None
        return [[self.factors[factor.expr] for factor in term.factors] for term in terms]

    def _count_products(self, root: Any, tokens: Tokens) -> None:
        """Check the number of products that the expansion would form, before forming any."""
        nodes = [root]
        for node in nodes:
            nodes.extend(getattr(node, "args", ()))
        sizes: dict[int, int] = {}
        for node in reversed(nodes):
            parts = [sizes[id(part)] for part in getattr(node, "args", ())]
            symbol = node.operator.symbol if parts else ""
            if symbol in ("^", "**"):
                size = parts[0] ** int(node.args[1].token)
            elif symbol in ("*", ":"):
                size = parts[0] * parts[1] + (sum(parts) if symbol == "*" else 0)
            else:
                size = sum(parts) or 1
            # Sums only copy their terms, which costs about a tenth of forming them.
            self._check_expansion_limit(size // 10 if symbol in ("+", "-") else size, tokens)
            sizes[id(node)] = size

    def _check_expansion_limit(self, products: int, tokens: Tokens) -> None:
        self.product_count += products
        if self.product_count > MAX_PRODUCTS:
            raise InputError(
                f"Expanding {format_tokens(tokens)!r} takes the formula past the limit of "
                f"{MAX_PRODUCTS:,} products. Use fewer variables or a lower order."
            )


def _split_summands(tokens: Tokens) -> list[tuple[bool, Tokens]]:
    """Return the pieces between + and -, each with whether it is added."""
    pieces = list(split_tokens(tokens, "+", "-"))
    if len(pieces) > 1 and not pieces[0][1]:
        pieces = pieces[1:]
    if not all(piece for _, piece in pieces):
        raise InputError(f"A term is missing in {format_tokens(tokens)!r}. Check each ~, + and -.")
    return [(sign != "-", piece) for sign, piece in pieces]


def _check_power(words: list[str], power: str, factors: dict[str, Factor]) -> None:
    """Raise on `x^2` and `(x)^2`, which look like squares. `words` ends with the `^`."""
    base = [word for word in words[:-1] if word != "("][-2:]
    if len(words) > 3 and words[-4] == "(" and words[-2] == ")":
        base = base[:1]
    if base and (factor := factors.get(base[-1])):
        raise InputError(
            f"In a formula, {factor}^{power} crosses {factor} with itself and is just {factor}. "
            f"For the power write I({factor}^{power}); for a polynomial, poly({factor}, {power})."
        )
    if len(power) > 1 or not 1 <= int(power) <= MAX_ORDER:
        raise InputError(f"The order after ^ must be from 1 to {MAX_ORDER}, not {power}.")


def _make_token_error(text: str, tokens: Tokens) -> InputError:
    if text in ("|", "||"):
        hint = "Write x | firm for fixed effects, or x + (1 | school) for a random effect."
    else:
        hint = "Wrap arithmetic and conditions in I(), as in I(x / 100) or I(x > 0)."
    return InputError(f"{text} cannot stand there in {format_tokens(tokens)!r}. {hint}")


def parse(
    text: str,
    columns: Iterable[str] | None = None,
    *,
    exclude: Iterable[str] = (),
    check_outcome: bool = True,
) -> Formula:
    """Read a formula, with or without its outcome.

    Parameters
    ----------
    text : str
        Such as `log(wage) ~ s(age) + sex * school + (1 | firm)`.
    columns : iterable of str, or DataFrame, optional
        The table's columns. Names are checked against them, and `.` stands for them. Given the
        table itself, a `.` that would take in an identifier is refused.
    exclude : iterable of str
        Columns that `.` leaves out, such as weights and those that declare the dependence.
    check_outcome : bool
        Whether the outcome must be among `columns`.

    Returns
    -------
    Formula

    Examples
    --------
    >>> formula = parse("log(y) ~ a * hinge(b, 5) + (1 | g)")
    >>> formula.rhs, formula.variables
    ('a + hinge(b, 5) + a:hinge(b, 5) + (1 | g)', ['a', 'b'])
    """
    if not isinstance(text, str):
        raise InputError(f"A formula is text, such as 'y ~ a + b', not {text!r}.")
    names, excluded = None if columns is None else list(columns), frozenset(exclude)
    known = [str(name) for name in names or ()]

    def read_formula(text: str) -> Formula:
        has_dot = names is not None and _has_dot(text)
        formula = _parse_cached(text, tuple(known), excluded) if has_dot else _parse_cached(text)
        if names is not None:
            require_columns(formula.outcome_columns * check_outcome + formula.columns, names)
        return formula

    try:
        formula = read_formula(text)
    except InputError as error:
        advice = _explain_dialect(text, known, read_formula)
        raise InputError(advice or f"{error}{_format_backtick_hint(text, known)}") from None
    if isinstance(columns, pd.DataFrame) and _has_dot(text):
        named = {token.column for token in tokenize(text)}
        _raise_on_identifiers(columns, [name for name in formula.variables if name not in named])
    return formula


def _has_dot(text: str) -> bool:
    return "." in text and any(token.text == "." for token in tokenize(text))


def _explain_dialect(
    text: str, names: list[str], read_formula: Callable[[str], Formula]
) -> str | None:
    """The message for a formula in another program's notation; None for any other formula."""
    if len(text) > MAX_TRANSLATED_LENGTH:
        return None
    if advice := explain_unsupported(text, names):
        return advice
    if (translated := translate_formula(text, names)) == text:
        return None
    try:
        with suppress(MissingShiftError):  # A study would compute that column.
            read_formula(translated)
    except InputError as error:
        if _format_backtick_hint(translated, names) or _format_backtick_hint(text, names):
            return None
        return f"{text!r} is in another program's notation, and has a further error. {error}"
    return f"{text!r} is in another program's notation. For the same model, write: {translated}"


@lru_cache(maxsize=512)
def _parse_cached(
    text: str, dot: tuple[str, ...] = (), excluded: frozenset[str] = frozenset()
) -> Formula:
    *left, right = (side for _, side in split_tokens(tokenize(text), "~"))
    if len(left) > 1:
        raise InputError(f"{truncate_text(text)!r} has more than one ~. Write it as y ~ a + b.")
    response = make_response_factor(parse_expression(left[0])) if left and left[0] else None
    right, absorbed = _split_absorbed(right)
    random, fixed = [], []
    for added, piece in _split_summands(right):
        if added and _is_random_effect(piece):
            random += _parse_random_effects(piece)
        else:
            fixed.append((added, piece))
    # `.` stands for none of the outcome, the groups and the offsets.
    reserved = {*(response.columns if response else ()), *(g for e in random for g in e.group)}
    reserved |= {token.column or "" for _, p in fixed if _is_offset(p) for token in p} | excluded
    reserved |= {name for columns in absorbed for name in columns}
    others = [make_column_factor(name) for name in dot if name not in reserved]
    terms, intercept = _expand_summands(fixed, Expander(others), reserved.intersection(dot))
    if not intercept and not absorbed:
        raise InputError(
            f"{truncate_text(text)!r} removes the intercept, but every model here has one. "
            "Leave out the 0 or -1. If a term is a category, the fitted values stay the same."
        )
    formula = Formula(
        response,
        terms=tuple(term for term in terms if term.factors[0].function != "offset"),
        random=tuple({effect.text: effect for effect in random}.values()),
        offsets=tuple(term.factors[0] for term in terms if term.factors[0].function == "offset"),
    ).absorb(*absorbed)
    _raise_on_outcome_as_predictor(formula)
    _raise_on_unbound_clip(formula)
    return formula


def _split_absorbed(tokens: Tokens) -> tuple[Tokens, list[list[str]]]:
    """The tokens before `|`, and the columns of each factor after it."""
    model, *others = (part for _, part in split_tokens(tokens, "|"))
    if not others:
        return model, []
    error = InputError(
        f"Cannot read {format_tokens(tokens)!r}. Name the columns of fixed effects after one |, "
        "as in x | firm + state^year. A random effect needs brackets: x + (1 | school)."
    )
    # `x + 1 | g` is a random effect without its brackets.
    if len(others) > 1 or not others[0] or [token.text for token in model[-2:]] == ["+", "1"]:
        raise error
    crossed = [Token("symbol", ":") if token.text == "^" else token for token in others[0]]
    if not all(token.column or token.text in ("+", ":", "(", ")") for token in crossed):
        raise error
    terms = [t for _, piece in _split_summands(crossed) for t in Expander().expand_summand(piece)]
    if not all(factor.is_plain for term in terms for factor in term.factors):
        raise error
    return model, [term.columns for term in terms]


def _expand_summands(
    pieces: list[tuple[bool, Tokens]], expander: Expander, omitted: Collection[str] = ()
) -> tuple[list[Term], bool]:
    """The terms, lowest order first, and whether the intercept stays.

    `omitted` are the columns that `.` has left out already. Removing one again is no error.
    """
    terms: dict[frozenset[Factor], Term] = {}
    intercept = True
    for added, piece in pieces:
        if len(piece) == 1 and piece[0].text in ("0", "1"):
            intercept = added == (piece[0].text == "1")
            continue
        for term in expander.expand_summand(piece):
            if added:
                terms.setdefault(frozenset(term.factors), term)
            elif not terms.pop(frozenset(term.factors), None) and (
                len(piece) == 1 and piece[0].column not in omitted
            ):
                # `a - b` without a term `b` is usually a difference or a misspelling.
                listed = truncate_text(" + ".join(map(str, terms.values())))
                raise InputError(
                    f"'- {term}' removes a term, but {term} is not among those before it "
                    f"({listed}). Check the spelling, or for a difference write I(a - {term})."
                )
        if len(terms) > MAX_TERMS:
            raise InputError(f"The formula has more than {MAX_TERMS:,} terms. Use fewer.")
    return sorted(terms.values(), key=lambda term: len(term.factors)), intercept


def _is_offset(piece: Tokens) -> bool:
    return [token.text for token in piece[:2]] == ["offset", "("]


def _is_random_effect(piece: Tokens) -> bool:
    is_bracketed = piece[0].text == "(" and find_closing_bracket(piece, 0) == len(piece) - 1
    return is_bracketed and len(list(split_tokens(piece[1:-1], "|", "||"))) == 2


def _parse_random_effects(piece: Tokens) -> list[RandomEffect]:
    """One effect per level of nesting; with `||`, one per intercept and slope."""
    (_, left), (bar, right) = split_tokens(piece[1:-1], "|", "||")
    slopes, intercept = _expand_summands(_split_summands(left), Expander())
    groups, _ = _expand_summands(_split_summands(right), Expander())
    is_plain = all(factor.is_column for term in groups for factor in term.factors)
    if not (groups and is_plain and (slopes or intercept)):
        raise InputError(
            f"Cannot read {format_tokens(piece)}. Write (1 | g), (1 + x | g), (1 | a:b) "
            "or (1 | a/b)."
        )
    parts = [(intercept, slopes)]
    if bar == "||":
        parts = [(True, [])] * intercept + [(False, [slope]) for slope in slopes]
    return [
        RandomEffect(
            f"({' + '.join(map(str, [int(has_intercept), *terms]))} | {group})",
            group.columns,
            has_intercept,
            tuple(terms),
        )
        for group in groups
        for has_intercept, terms in parts
    ]


def _raise_on_outcome_as_predictor(formula: Formula) -> None:
    # A rate or a change, such as I(y - baseline), may share some columns with the predictors.
    successes = formula.response and formula.response.options.get("successes")
    columns = successes.columns if successes else formula.outcome_columns
    if formula.response and set(columns) <= set(formula.columns):
        raise InputError(
            f"The outcome {formula.outcome_columns[0]!r} is also among the predictors, so the "
            "model would be given the answer. Remove it from the right side of the formula."
        )


def _raise_on_unbound_clip(formula: Formula) -> None:
    """Only a `Design` learns bounds, and it evaluates neither the outcome nor the offsets."""
    for factor in filter(None, (formula.response, *formula.offsets)):
        if clips := find_unbound_clips(factor.arguments[0]):
            raise InputError(
                f"{next(iter(clips))} learns its bounds from the training rows, which an outcome "
                f"or an offset cannot do. Give the bounds in {factor}, as in clip(x, 0, 10)."
            )


def has_identifier_name(name: str) -> bool:
    """Return whether the column name `name` suggests an identifier, as "school_id" does."""
    return bool(_ID_NAME.search(name))


def has_distinct_values(column: pd.Series) -> bool:
    """Return whether `column` differs in almost every row."""
    return len(column) >= MIN_ROWS_FOR_ID_CHECK and column.nunique() > 0.9 * len(column)


def _holds_text_identifiers(column: pd.Series) -> bool:
    is_distinct = column.dtype.kind == "O" and has_distinct_values(column)
    return is_distinct and pd.to_numeric(column.dropna(), errors="coerce").isna().all()


def _raise_on_identifiers(table: pd.DataFrame, names: list[str]) -> None:
    for name in names if len(table) >= MIN_ROWS_FOR_ID_CHECK else ():
        quoted = quote_name(name)
        if has_identifier_name(name) or _holds_text_identifiers(table[name]):
            raise InputError(
                f"'.' would make a predictor of {name!r}, which looks like an identifier. "
                f"Write '. - {quoted}' to leave it out, or '. + {quoted}' to keep it."
            )


def _format_backtick_hint(text: str, names: list[str]) -> str:
    for name in sorted(map(str, names), key=len, reverse=True):
        if len(name) > 1 and name in text and (quoted := quote_name(name)) not in text:
            return f" The column {name!r} needs backticks: {quoted}."
    return ""
