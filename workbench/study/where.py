"""The rows that a study's `where` selects."""

import ast
from itertools import pairwise

import numpy as np
import pandas as pd

from cv_schemes.errors import InputError
from cv_schemes.periods import parse_times
from cv_schemes.typing import IndexArray
from model_zoo.formula.evaluation import evaluate_expression
from model_zoo.formula.expressions import parse_expression, validate_expression
from model_zoo.formula.inspection import find_label_columns, find_learned_calls, get_column_name
from model_zoo.formula.levels import encode_levels
from model_zoo.formula.tokens import quote_name, tokenize
from workbench.reading import as_time
from workbench.reading.columns import count_epoch_days
from workbench.reading.formats import get_format
from workbench.reading.notes import add_note, format_values
from workbench.reading.options import ReadOptions
from workbench.study.columns import parse_operand
from workbench.study.lags import Lags


def list_condition_names(text: str | None) -> list[str]:
    """List the names in the condition `text` that may be columns."""
    if not isinstance(text, str | None):
        raise InputError("where is a condition as text, such as \"year >= 1990 & sex == 'f'\".")
    pairs = pairwise([*tokenize(text or ""), None])
    return [t.column for t, after in pairs if t and t.column and not (after and after.text == "(")]


def evaluate_condition(text: str, table: pd.DataFrame, lags: Lags) -> IndexArray:
    """Return whether each row meets a condition. A missing result counts as false.

    Parameters
    ----------
    text : str
        In the formula's language.
    table : DataFrame
        It receives the notes.
    lags : Lags

    Returns
    -------
    ndarray of bool
    """
    tokens = tokenize(text)
    try:
        node = parse_expression(tokens)
    except InputError as error:
        hint = " Write == to compare." * any(token.text == "=" for token in tokens)
        raise InputError(f"In where: {error}{hint}") from None
    columns = _convert_time_comparisons(node, table)
    names, labels = validate_expression(node), find_label_columns(node)
    for call in find_learned_calls(node):
        raise InputError(
            f"{call} learns from the training rows, but where selects rows before the folds are "
            "made. Compare the column itself with a number."
        )
    lags.add_columns([name for name in names if name not in columns], np.arange(len(table)))
    columns |= {name: parse_operand(table, name, labels) for name in names if name not in columns}
    _raise_on_dates_as_numbers(node, table)
    values = evaluate_expression(node, pd.DataFrame(columns, table.index))
    if not np.isin(values[~np.isnan(values)], (0, 1)).all():
        raise InputError(f"where is {text!r}, which is no condition. Write one such as x > 0.")
    notes = []
    for name, compared in labels.items():
        levels = encode_levels(columns[name])[1]
        if absent := sorted(set(compared) - set(levels)):
            notes.append(
                f"In where, {name!r} is never {format_values(absent)}: its values are "
                f"{format_values(levels, 6)}."
            )
            add_note(table, notes[-1])
    if not (values == 1).any():
        raise InputError(" ".join([f"No row meets the condition {text!r}.", *notes, "Correct it."]))
    return values == 1


def _convert_time_comparisons(node: ast.expr, table: pd.DataFrame) -> dict[str, pd.Series]:
    """Rewrite each `date >= "2020-01-31"` in place with numbers, and return the new columns."""
    columns = {}
    for child in ast.walk(node):
        match child:
            case ast.Compare(ast.Name() as left, [op], [ast.Constant(str() as text) as right]):
                name = get_column_name(left)
                is_date = name in table and table[name].dtypes.kind == "M"
                if isinstance(op, ast.In) or (isinstance(op, ast.Eq | ast.NotEq) and not is_date):
                    continue
                bound = times = as_time(table, name)
                if times.dtype.kind == "M":
                    order = ReadOptions.from_frame(table).dates
                    bound = parse_times(pd.Series([text], name="where"), order)
                if bound.dtype.kind != "M":
                    raise InputError(
                        f"In where, {ast.unparse(child)} orders text, which only dates allow, as "
                        "in date >= '2020-01-31'. Write a number without quotes, or use %in%."
                    )
                columns[f"{name} (days)"] = count_epoch_days(times)
                left.id, right.value = (
                    quote_name(f"{name} (days)"),
                    float(count_epoch_days(bound)[0]),
                )
    return columns


def _raise_on_dates_as_numbers(node: ast.expr, table: pd.DataFrame) -> None:
    """As days since 1970, a date would silently pass a test such as date > 2015."""
    for child in ast.walk(node):
        match child:
            case ast.Compare(ast.Name() as left, _, [ast.Constant(int() | float())]) if get_format(
                table, get_column_name(left)
            ).get("is_date"):
                raise InputError(
                    f"In where, {ast.unparse(child)} compares dates with a number. Write a date in "
                    f"quotes, as in {left.id} >= '2020-01-31'."
                )
