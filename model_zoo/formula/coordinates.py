"""Whether the arguments of `s(x, y)` are degrees, and which of them is the longitude."""

import ast
from collections.abc import Iterable
from typing import Any

from model_zoo.formula.factors import is_spatial, set_coordinates
from model_zoo.formula.formula import Factor, Formula


def resolve_coordinates(factor: Factor) -> tuple[list[str], bool, bool]:
    """Read the coordinate system of a spatial smooth from its names and its option `geographic`.

    Parameters
    ----------
    factor : Factor
        A call of `s` with two arguments.

    Returns
    -------
    names : list[str]
        The text of each argument.
    geographic : bool
        By default, whether they are columns named like longitude and latitude, in either order.
    is_swapped : bool
        Whether the second argument is the first coordinate. Planar ones are ordered by name, so
        that both spellings give the same fit.

    Examples
    --------
    >>> resolve_coordinates(Formula.from_terms(["s(lat, lon)"]).factors[0])
    (['lat', 'lon'], True, True)
    """
    from cv_schemes.splitters.geometry import has_geographic_names

    names = list(map(ast.unparse, factor.arguments))
    columns = _get_bare_columns(factor)
    is_swapped = bool(columns) and has_geographic_names(columns[::-1])
    is_named = is_swapped or (bool(columns) and has_geographic_names(columns))
    geographic = factor.options.get("geographic", is_named)
    return names, geographic, is_swapped if geographic else names[1] < names[0]


def declare_coordinates(formula: Formula, splitters: Iterable[Any]) -> Formula:
    """Write a spatial splitter's `geographic` into each smooth of the same two columns.

    Parameters
    ----------
    formula : Formula
    splitters : iterable
        Those without `geographic`, or with None, are ignored.

    Returns
    -------
    Formula
        `formula`, except for the smooths whose names alone would be read otherwise.

    Examples
    --------
    >>> from cv_schemes import SpatialFolds
    >>> cv = SpatialFolds(("east", "north"), geographic=True)
    >>> print(declare_coordinates(Formula.from_terms(["s(north, east, k=50)"]), [cv]))
    s(east, north, k=50, geographic=True)
    """
    parts = (part for cv in splitters for part in getattr(cv, "parts", [cv]))
    for cv in (part for part in parts if getattr(part, "geographic", None) is not None):
        replacements = {}
        for term in formula.terms:
            factor, columns = term.factors[0], _get_bare_columns(term.factors[0])
            if not is_spatial(factor) or sorted(columns) != sorted(cv.columns):
                continue
            if "geographic" in factor.options or resolve_coordinates(factor)[1] == cv.geographic:
                continue
            replacements[term.text] = set_coordinates(factor, cv.columns, bool(cv.geographic))
        formula = formula.replace_terms(replacements) if replacements else formula
    return formula


def list_undeclared_coordinates(formula: Formula, splitters: Iterable[Any]) -> list[Any]:
    """Return a `SpatialFolds` for the first spatial smooth of two bare columns.

    Parameters
    ----------
    formula : Formula
    splitters : iterable
        The declared dependence. If one of them has coordinates, the result is empty.

    Returns
    -------
    list of SpatialFolds
        At most one.
    """
    factor = next((f for f in formula.factors if is_spatial(f) and _get_bare_columns(f)), None)
    parts = (part for cv in splitters for part in getattr(cv, "parts", [cv]))
    if factor is None or any(hasattr(part, "geographic") for part in parts):
        return []
    from cv_schemes.splitters import SpatialFolds

    _, geographic, is_swapped = resolve_coordinates(factor)
    columns = _get_bare_columns(factor)
    return [SpatialFolds(columns[::-1] if is_swapped else columns, geographic)]


def _get_bare_columns(factor: Factor) -> list[str]:
    """Return the columns of `factor` if each argument is a bare column, else an empty list."""
    return factor.columns if all(isinstance(node, ast.Name) for node in factor.arguments) else []
