"""Evaluation of a validated expression on the columns of a table."""

import ast
from collections.abc import Mapping
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cv_schemes.errors import InputError, require_names
from cv_schemes.typing import FloatArray
from model_zoo.formula.functions import (
    LEARNERS,
    get_operation,
    make_domain_error,
)
from model_zoo.formula.inspection import (
    find_learned_calls,
    get_column_name,
    get_labels,
    is_label_valued,
    is_learned,
)
from model_zoo.formula.intervals import Intervals
from model_zoo.formula.levels import encode_levels
from model_zoo.formula.literals import parse_literal

type Mask = NDArray[np.bool_] | bool


def get_column(frame: pd.DataFrame, name: str) -> pd.Series:
    """Return the column `name` of `frame`, or raise `InputError` with similar names.

    Parameters
    ----------
    frame : DataFrame
    name : str

    Returns
    -------
    Series
    """
    try:
        return frame[name]
    except KeyError:
        require_names([name], frame.columns)
        raise


def as_numbers(values: pd.Series) -> FloatArray:
    """Convert a column to floats, or raise `InputError` for text, dates and infinities.

    Parameters
    ----------
    values : Series

    Returns
    -------
    ndarray
        With NaN for a missing value.
    """
    if values.dtype.kind in "mMc":
        raise InputError(
            f"Column {values.name!r} holds {values.dtype} values, not plain numbers. "
            "Convert it, for instance to days since the start."
        )
    try:
        numbers = values.to_numpy(dtype=float, na_value=np.nan)
    except TypeError, ValueError:
        text = values.dropna().astype(str)
        non_numeric = text[pd.to_numeric(text, errors="coerce").isna()]
        raise InputError(
            f"Column {values.name!r} is used as a number, but holds {non_numeric.iloc[0]!r}. "
            "Correct those values, or use the column as a category."
        ) from None
    if np.isinf(numbers).any():
        raise InputError(f"Column {values.name!r} holds inf. Correct or drop those rows.")
    return numbers


def compute_moments(values: FloatArray) -> tuple[float, float]:
    """Return the mean and the mean square of `values`.

    Parameters
    ----------
    values : ndarray

    Returns
    -------
    tuple[float, float]
    """
    return float(values.sum()) / len(values), float(np.vdot(values, values)) / len(values)


def count_unusual_rows(
    frame: pd.DataFrame, is_unseen: NDArray[np.bool_], ranges: dict[str, list[float]]
) -> dict[str, int]:
    """Count the rows that are unlike the training rows.

    Parameters
    ----------
    frame : DataFrame
    is_unseen : ndarray of bool
        Whether each row has an unseen level.
    ranges : dict[str, list[float]]
        The training minimum and maximum of each numeric column.

    Returns
    -------
    dict[str, int]
        Row counts under "unseen level" and "outside training range".
    """
    is_outside = np.zeros(len(frame), dtype=bool)
    for name, (low, high) in ranges.items():
        values = as_numbers(get_column(frame, name))
        is_outside |= (values < low) | (values > high)
    return {"unseen level": int(is_unseen.sum()), "outside training range": int(is_outside.sum())}


def learn_parameters(node: ast.expr, frame: pd.DataFrame) -> dict[str, list[float]]:
    """Learn the further arguments of each of `find_learned_calls(node)`.

    Parameters
    ----------
    node : ast.expr
    frame : DataFrame
        The training rows.

    Returns
    -------
    dict[str, list[float]]
        By the call's text.
    """
    return {
        text: _learn_arguments(call, evaluate_expression(call.args[0], frame))
        for text, call in find_learned_calls(node).items()
    }


def _learn_arguments(call: ast.Call, values: FloatArray) -> list[float]:
    known = values[~np.isnan(values)]
    return list(map(float, LEARNERS[ast.unparse(call.func)](known if len(known) else np.zeros(1))))


def bind_parameters(node: ast.expr, parameters: Mapping[str, list[float]]) -> ast.expr:
    """Return a copy of `node` with each `clip(x)` as `clip(x, *parameters["clip(x)"])`, and so on.

    Parameters
    ----------
    node : ast.expr
    parameters : Mapping[str, list[float]]
        From `learn_parameters`.

    Returns
    -------
    ast.expr
    """

    def bind_value(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(bind_value, value))
        if not isinstance(value, ast.AST):
            return value
        # Several times as fast as `copy.deepcopy`, which matters with hundreds of terms.
        bound = type(value)(**{name: bind_value(item) for name, item in ast.iter_fields(value)})
        if is_learned(value) and isinstance(bound, ast.Call):
            bound.args += map(ast.Constant, parameters[ast.unparse(value)])
        return bound

    return bind_value(node)


def evaluate_expression(node: ast.expr, frame: pd.DataFrame) -> FloatArray:
    """Evaluate an expression, or raise `InputError` if it is undefined in any row.

    Parameters
    ----------
    node : ast.expr
        A tree that passed `validate_expression`.
    frame : DataFrame

    Returns
    -------
    ndarray
        One value per row: NaN where a column is missing, and otherwise finite.
    """
    with np.errstate(all="ignore"):
        return _evaluate_node(node, frame, True)


def evaluate_labels(node: ast.expr, frame: pd.DataFrame) -> pd.Categorical:
    """Evaluate an expression for which `is_label_valued` is true.

    Parameters
    ----------
    node : ast.expr
        A tree that passed `validate_expression`.
    frame : DataFrame

    Returns
    -------
    Categorical
        Intervals are in increasing order, and other labels are sorted.
    """
    with np.errstate(all="ignore"):
        return _evaluate_label_node(node, frame, True)


def _evaluate_label_node(node: ast.expr, frame: pd.DataFrame, is_used: Mask) -> pd.Categorical:
    match node:
        case ast.Constant(str() as label):
            return pd.Categorical.from_codes(np.zeros(len(frame), dtype=int), [label])
        case ast.Call(ast.Name("I"), [inner]):
            return _evaluate_label_node(inner, frame, is_used)
        case ast.Call(ast.Name("cut"), [inner, *_]):
            intervals, values = Intervals.from_call(node), _evaluate_node(inner, frame, is_used)
            codes = intervals.get_codes(values)
            if (is_outside := (codes < 0) & ~np.isnan(values) & is_used).any():
                raise InputError(
                    f"{ast.unparse(node)} has no interval for {values[is_outside][0]:g}. Add -Inf "
                    "or Inf to the breaks, or drop those rows."
                )
            return pd.Categorical.from_codes(codes, intervals.labels)
        case ast.Call(ast.Name("ifelse"), [condition, *branches]):
            test = _evaluate_node(condition, frame, is_used)
            labels = np.full(len(frame), None)
            for branch, is_chosen in zip(branches, (np.abs(test) > 0, test == 0), strict=True):
                chosen = _evaluate_label_node(branch, frame, is_used & is_chosen)[is_chosen]
                labels[is_chosen] = chosen.to_numpy(object)
            return pd.Categorical(labels)
        case ast.Name():
            codes, texts = encode_levels(get_column(frame, get_column_name(node)))
        case _:
            codes, texts = encode_levels(pd.Series(_evaluate_node(node, frame, is_used)))
    return pd.Categorical(np.array([*texts, None])[codes])


def _evaluate_node(node: Any, frame: pd.DataFrame, is_used: Mask) -> FloatArray:
    """Evaluate `node`. Only in the rows where `is_used` is true must it be defined."""
    match node:
        case ast.Name():
            return as_numbers(get_column(frame, get_column_name(node)))
        case _ if is_label_valued(node):
            raise InputError(
                f"{ast.unparse(node)} gives categories, but is used as a number. Make it a term of "
                "its own, or join it to another with * or :."
            )
        case ast.Constant(value):
            # With a broadcast scalar, NumPy computes x^2 as a product and not as a general power.
            return np.broadcast_to(np.asarray(value, dtype=float), len(frame))
        case ast.Compare(ast.Name() as left, [op], [right]) if compared := get_labels(right):
            codes, labels = encode_levels(get_column(frame, get_column_name(left)))
            is_true = [(label in compared) != isinstance(op, ast.NotEq) for label in labels]
            # As in R, a missing value is in no list.
            return np.append(is_true, 0.0 if isinstance(op, ast.In) else np.nan)[codes]
        case ast.Compare(left, [ast.In()], [right]):
            return np.isin(_evaluate_node(left, frame, is_used), parse_literal(right)) * 1.0
        case ast.BoolOp(op, operands):
            return _evaluate_logic(isinstance(op, ast.Or), operands, frame, is_used)
        case ast.Call(ast.Name("ifelse"), [condition, first, second]):
            test = _evaluate_node(condition, frame, is_used)
            masks = [np.abs(test) > 0, test == 0]
            pairs = zip((first, second), masks, strict=True)
            return np.select(
                masks, [_evaluate_node(n, frame, is_used & m) for n, m in pairs], np.nan
            )
    function, operands = get_operation(node)
    inputs = [_evaluate_node(operand, frame, is_used) for operand in operands]
    learned = _learn_arguments(node, inputs[0]) if is_learned(node) else []
    result = np.asarray(function(*inputs, *learned), dtype=float)
    is_missing = reduce(np.logical_or, map(np.isnan, inputs))
    result[is_missing] = np.nan
    if (is_undefined := ~(np.isfinite(result) | is_missing)).any():
        if (is_undefined & is_used).any():
            raise make_domain_error(node, inputs[0][is_undefined & is_used])
        result[is_undefined] = np.nan
    return result


def _evaluate_logic(
    is_or: bool, operands: list[ast.expr], frame: pd.DataFrame, is_used: Mask
) -> FloatArray:
    """Three-valued `&` or `|`: one operand can decide a row, even if the others are missing."""
    is_decided, is_missing = np.zeros((2, len(frame)), dtype=bool)
    for operand in operands:
        values = _evaluate_node(operand, frame, is_used & ~is_decided)
        is_decided |= np.abs(values) > 0 if is_or else values == 0
        is_missing |= np.isnan(values)
    return np.select([is_decided, is_missing], [float(is_or), np.nan], float(not is_or))
