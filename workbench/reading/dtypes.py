"""Storage types of typed files and data frames, converted to those that a CSV file gives."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import infer_dtype, is_list_like

from cv_schemes.errors import InputError


@dataclass(frozen=True)
class UnsupportedValue:
    """The placeholder in a column that cannot be modelled. Only using the column is an error.

    Parameters
    ----------
    description : str
        What the column holds, for the error message.
    advice : str
        The last sentence of the error message.
    """

    description: str
    advice: str = "Save its values as a column of numbers, text or dates."

    def __str__(self) -> str:
        return f"<{self.description}>"

    def create_column(self, row_count: int) -> np.ndarray:
        """Return `row_count` references to this placeholder."""
        return np.full(row_count, self, dtype=object)


def require_supported(column: pd.Series) -> None:
    """Raise `InputError` if a column holds `UnsupportedValue`.

    Parameters
    ----------
    column : Series
        Only its first value is inspected.
    """
    if len(column) and isinstance(value := column.iloc[0], UnsupportedValue):
        raise InputError(f"Column {column.name!r} holds {value.description}. {value.advice}")


def widen_floats(values: np.ndarray) -> np.ndarray:
    """Convert narrow floats to the float64 of their shortest decimal.

    Parameters
    ----------
    values : ndarray
        float32 or float16.

    Returns
    -------
    ndarray

    Examples
    --------
    >>> widen_floats(np.array([0.08], dtype="float32")).tolist()
    [0.08]
    """
    if values.dtype == np.float16:
        distinct, indices = np.unique(values, return_inverse=True)
        return distinct.astype(str).astype(float)[indices]
    widened = values.astype(float)
    # Integers below 2**24 are exact in float32.
    inexact = np.isfinite(values) & ((values != np.rint(values)) | (np.abs(values) > 2**24))
    widened[inexact] = pa.array(values[inexact]).cast(pa.string()).cast(pa.float64()).to_numpy()
    return widened


def normalize_dtypes(table: pd.DataFrame) -> None:
    """Widen narrow floats, and mark nested columns as unsupported.

    Parameters
    ----------
    table : DataFrame
        Modified in place.
    """
    for index, dtype in enumerate(table.dtypes):
        if _is_narrow_float(dtype):
            table.isetitem(index, _widen_column(table.iloc[:, index]))
        elif isinstance(dtype, pd.CategoricalDtype) and _is_narrow_float(dtype.categories.dtype):
            levels = _widen_column(dtype.categories)
            table.isetitem(index, table.iloc[:, index].cat.rename_categories(levels))
        elif dtype.kind == "O" and _is_nested(table.iloc[:, index]):
            table.isetitem(index, UnsupportedValue("lists or records").create_column(len(table)))


def _is_narrow_float(dtype: np.dtype) -> bool:
    return dtype.kind == "f" and getattr(dtype, "itemsize", 8) < 8


def _widen_column(column: pd.Series | pd.Index) -> np.ndarray:
    return widen_floats(column.to_numpy(f"f{column.dtype.itemsize}", na_value=np.nan))


def _is_nested(column: pd.Series) -> bool:
    if isinstance(column.dtype, pd.ArrowDtype):
        return pa.types.is_nested(column.dtype.pyarrow_dtype)
    if column.dtype != object or not infer_dtype(column).startswith("mixed"):
        return False
    # Tuples are hashable, so they can serve as group ids.
    return any(is_list_like(value) and not isinstance(value, tuple) for value in column)


def read_arrow(path: Path, options: object) -> tuple[pd.DataFrame, dict[str, dict]]:
    """Read a Parquet or Feather file. A column that pandas cannot hold is marked as unsupported.

    Parameters
    ----------
    path : Path
    options : object
        Unused; part of the signature of `TYPED_READERS`.

    Returns
    -------
    tuple[DataFrame, dict[str, dict]]
        The table, and no value labels.
    """
    from pyarrow import feather, parquet

    stored = (feather if path.suffix.lower() == ".feather" else parquet).read_table(path)
    try:
        table = convert_arrow(stored)
    except pa.ArrowException, ValueError, TypeError, OverflowError:
        columns = [_convert_arrow_column(column) for column in stored.columns]
        table = pd.concat(columns, axis=1, keys=stored.column_names)
    table.attrs = select_stored_attributes(table)
    del stored
    pa.default_memory_pool().release_unused()  # NumPy cannot reuse what Arrow's pool holds.
    return table, {}


def select_stored_attributes(table: pd.DataFrame) -> dict[str, Any]:
    """Return the entries of `table.attrs` that a Parquet or Feather file may carry."""
    keys = ("period_units", "variable_labels", "number_labels")
    return {key: value for key, value in table.attrs.items() if key in keys}


def convert_arrow(stored: pa.Table) -> pd.DataFrame:
    """Convert to pandas without rounding integers.

    Parameters
    ----------
    stored : pa.Table
        A polars DataFrame is accepted too.

    Returns
    -------
    DataFrame
    """
    # Integers with nulls would become floats, which merge ids of more than 15 digits.
    return stored.to_pandas(integer_object_nulls=True)


def _convert_arrow_column(column: pa.ChunkedArray) -> pd.Series:
    try:
        return convert_arrow(pa.table({"values": column}))["values"]
    except (pa.ArrowException, ValueError, TypeError, OverflowError) as error:
        placeholder = UnsupportedValue(f"{column.type} values that cannot be read ({error})")
        return pd.Series(placeholder.create_column(len(column)))
