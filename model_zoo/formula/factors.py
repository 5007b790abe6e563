"""Parsing of one factor: the basis functions and their options."""

import ast
from collections.abc import Callable, Sequence
from typing import Any, cast

from cv_schemes.errors import InputError, require_names
from model_zoo.formula.expressions import FUNCTION_NAMES, parse_expression, validate_expression
from model_zoo.formula.formula import Factor
from model_zoo.formula.inspection import find_learned_calls
from model_zoo.formula.literals import is_number, parse_literal
from model_zoo.formula.tokens import Tokens, quote_name, tokenize

MAX_BASIS_SIZE = 500
MAX_DEGREE = 25
SHAPES = ("increasing", "decreasing", "convex", "concave")

# Each function's options, in the order in which they may be given by position.
OPTIONS = {
    "C": ("ref",),
    "offset": (),
    "poly": ("degree", "raw"),
    "bs": ("df", "knots", "degree"),
    "cr": ("df", "knots"),
    "ns": ("df", "knots"),
    "cycle": ("period", "harmonics"),
    "s": ("k", "by", "period", "shape", "bs", "robust"),
    "te": ("k", "by", "robust"),
}
_SPATIAL_OPTIONS = ("k", "by", "geographic")
_SYNONYMS = {"factor": "C", "as.factor": "C"}
_REQUIRED_OPTIONS = {"poly": "degree", "cycle": "period"}


def _make_integer_rule(low: int, high: int) -> tuple[str, Callable[[Any], bool]]:
    return f"a whole number from {low} to {high}", lambda v: type(v) is int and low <= v <= high


_OPTION_RULES: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "ref": ("a level, in quotes if it is text", lambda v: isinstance(v, str | int | float)),
    "degree": _make_integer_rule(1, MAX_DEGREE),
    "df": _make_integer_rule(1, MAX_BASIS_SIZE),
    "k": _make_integer_rule(3, MAX_BASIS_SIZE),
    "harmonics": _make_integer_rule(1, MAX_BASIS_SIZE // 2),
    "raw": ("True or False", lambda v: isinstance(v, bool)),
    "robust": ("True or False", lambda v: isinstance(v, bool)),
    "geographic": ("True or False", lambda v: isinstance(v, bool)),
    "period": ("a positive number", lambda v: is_number(v) and v > 0),
    "knots": (
        f"a list of at most {MAX_BASIS_SIZE} numbers, such as [10, 20]",
        lambda v: isinstance(v, list) and len(v) <= MAX_BASIS_SIZE and all(map(is_number, v)),
    ),
    "shape": (f"one of {', '.join(map(repr, SHAPES))}", lambda v: v in SHAPES),
    "bs": ("'cr' (cubic) or 'cc' (cyclic)", lambda v: v in ("cr", "cc")),
}


def parse_factor(tokens: Tokens) -> Factor:
    """Parse a column, an expression, or a call of a function in `OPTIONS`.

    Parameters
    ----------
    tokens : Tokens

    Returns
    -------
    Factor
    """
    tree = parse_expression(tokens)
    # A bare `x %in% [...]` is spelled inside I(), like any other condition.
    return _parse_call(ast.Call(ast.Name("I"), [tree]) if isinstance(tree, ast.Compare) else tree)


def _parse_call(tree: ast.expr) -> Factor:
    if not (isinstance(tree, ast.Call) and isinstance(tree.func, ast.Name)):
        return make_expression_factor(tree)
    function = tree.func.id = _SYNONYMS.get(tree.func.id, tree.func.id)
    if function in FUNCTION_NAMES:
        return make_expression_factor(tree)
    if function not in OPTIONS:
        raise InputError(
            f"There is no function {function!r}. A formula is never run as code, and may only "
            f"use: {', '.join([*FUNCTION_NAMES, *OPTIONS])}."
        )
    text = ast.unparse(tree)
    arguments, names = tree.args if function == "te" else tree.args[:1], OPTIONS[function]
    if function == "s" and len(tree.args) > 1 and parse_literal(tree.args[1]) is None:
        arguments, names = tree.args[:2], _SPATIAL_OPTIONS
        _validate_coordinates(tree)
    if function == "te" and len(arguments) not in (2, 3):
        raise InputError(f"{text} needs two or three columns, as in te(x, z, k=5).")
    if not arguments or not all(map(validate_expression, arguments)):
        raise InputError(f"{text} names no column. Write the column first, as in {function}(x).")
    if function == "offset" and (learned := find_learned_calls(arguments[0])):
        raise InputError(
            f"{next(iter(learned))} learns from the training rows, which an offset cannot do. Give "
            f"the numbers in {text}, as in clip(x, 0, 10), center(x, 5) or scale(x, 5, 2)."
        )
    options = _parse_options(function, names, tree.args[len(arguments) :], tree.keywords, text)
    return Factor(text, function, tuple(arguments), options)


def _validate_coordinates(call: ast.Call) -> None:
    first, second, *others = call.args
    if others and parse_literal(others[0]) is None:
        raise InputError(
            f"{ast.unparse(call)} has more than two coordinates. Write s(lon, lat) for a map, or "
            "te(x, z, t) for three columns."
        )
    if ast.unparse(first) == ast.unparse(second):
        raise InputError(f"{ast.unparse(call)} repeats a coordinate. Name two: s(lon, lat).")


def is_spatial(factor: Factor) -> bool:
    """Return whether `factor` is an isotropic smooth of two coordinates, such as `s(lon, lat)`.

    Parameters
    ----------
    factor : Factor

    Returns
    -------
    bool
    """
    return factor.function == "s" and len(factor.arguments) == 2


def set_coordinates(factor: Factor, columns: Sequence[str], geographic: bool) -> Factor:
    """Return a copy of a spatial smooth with other coordinates, and the option `geographic` added.

    Parameters
    ----------
    factor : Factor
        A spatial smooth without that option.
    columns : pair of str
        The longitude first, if `geographic`.
    geographic : bool

    Returns
    -------
    Factor
    """
    call = cast(ast.Call, parse_expression(tokenize(factor.text)))
    call.args[:2] = (make_column_factor(name).arguments[0] for name in columns)
    call.keywords.append(ast.keyword("geographic", ast.Constant(geographic)))
    return _parse_call(call)


def make_expression_factor(tree: ast.expr) -> Factor:
    """Validate the expression `tree`, and return it as a factor.

    Parameters
    ----------
    tree : ast.expr

    Returns
    -------
    Factor
    """
    if not validate_expression(tree):
        raise InputError(f"{ast.unparse(tree)} names no column. Leave it out of the formula.")
    return Factor(ast.unparse(tree), None, (tree,), {})


def make_column_factor(name: str) -> Factor:
    """Return the factor that is the bare column `name`.

    Parameters
    ----------
    name : str

    Returns
    -------
    Factor
    """
    return make_expression_factor(ast.Name(quote_name(name), ast.Load()))


def set_spline_df(factor: Factor, df: int) -> Factor:
    """Return a copy of a spline factor with the option `df` added.

    Parameters
    ----------
    factor : Factor
        A call of `bs`, `cr` or `ns` that has neither `df` nor `knots`.
    df : int
        The number of basis columns.

    Returns
    -------
    Factor
        Validated as by `parse_factor`.

    Examples
    --------
    >>> print(set_spline_df(parse_factor(tokenize("bs(`net worth`, degree=2)")), 4))
    bs(`net worth`, degree=2, df=4)
    """
    call = cast(ast.Call, parse_expression(tokenize(factor.text)))
    call.keywords.append(ast.keyword("df", ast.Constant(df)))
    return _parse_call(call)


def _parse_options(
    function: str,
    names: tuple[str, ...],
    positional: list[ast.expr],
    keywords: list[ast.keyword],
    text: str,
) -> dict[str, Any]:
    given = dict(zip(names, positional, strict=False)) | {str(k.arg): k.value for k in keywords}
    if len(given) < len(positional) + len(keywords) or (given and not names):
        raise InputError(f"{text} has too many arguments. It takes: {', '.join(['x', *names])}.")
    require_names(given, names, f"{function}() setting")
    if (required := _REQUIRED_OPTIONS.get(function)) and required not in given:
        raise InputError(f"{text} needs its {required}, as in {function}(x, {required}=12).")
    options = {name: _parse_option(name, node, text) for name, node in given.items()}
    if "df" in options and "knots" in options:
        raise InputError(f"{text} gives both df and knots. Keep one of them.")
    degree = options.get("degree", 3)
    if function == "bs" and options.get("df", degree) < degree:
        raise InputError(f"{text} has degree {degree}, so it needs a df of at least {degree}.")
    if "shape" in options and (options.keys() & {"by", "period"} or options.get("bs") == "cc"):
        raise InputError(f"{text}: a smooth with a shape cannot be cyclic or have by=. Drop one.")
    return options


def _parse_option(name: str, node: ast.expr, text: str) -> Any:
    if name == "by":
        match node:
            case ast.Call(ast.Name("C" | "factor" | "as.factor")):
                return _parse_call(node)
        return make_expression_factor(node)
    value = parse_literal(node)
    if name == "knots" and is_number(value):
        value = [value]
    expected, is_valid = _OPTION_RULES[name]
    if not is_valid(value):
        raise InputError(f"In {text}, {name} must be {expected}, not {ast.unparse(node)}.")
    return value
