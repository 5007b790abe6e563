"""Integer codes that depend on column values only, never on row order."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from cv_schemes.errors import InputError
from cv_schemes.typing import IndexArray

MAX_STRATA = 1000
MAX_NUMERIC_STRATA = 20
# A column that holds each row's index in another table. Ranks, and so folds, do not depend on it.
INPUT_ROW_COLUMN = "(input row)"


def as_names(columns: Any) -> list[str]:
    """Normalise a setting that names columns.

    Parameters
    ----------
    columns : str, sequence of str or None

    Returns
    -------
    list of str
    """
    if columns is None:
        return []
    names = list(columns) if pd.api.types.is_list_like(columns) else [columns]
    if any(isinstance(name, list | dict) for name in names):
        raise InputError(f"{columns!r} is nested. Give a column name, or a flat list of names.")
    return names


def get_complete_column(X: pd.DataFrame, name: str) -> pd.Series:
    """Return a column, or raise `InputError` if it has a missing value.

    Parameters
    ----------
    X : DataFrame
    name : str

    Returns
    -------
    Series
    """
    column = X[name]
    is_missing = column.isna().to_numpy()
    if is_missing.any():
        raise InputError(
            f"{name!r} is missing in {is_missing.sum():,} of {len(X):,} rows, first in row "
            f"{is_missing.argmax()}, so they belong to no fold. Fill it in, or drop those rows."
        )
    return column


def rank_values(values: Any) -> IndexArray:
    """Compute dense ranks. Categories rank by value, not by their declared order.

    Parameters
    ----------
    values : Series, Index or ndarray

    Returns
    -------
    ndarray of int
        Ranks from 0, and -1 for missing values.

    Examples
    --------
    >>> rank_values(pd.Series(["b", "a", "b"])).tolist()
    [1, 0, 1]
    """
    if isinstance(values.dtype, pd.CategoricalDtype):
        categorical = pd.Categorical(values)
        codes = np.append(rank_values(categorical.categories), -1)[categorical.codes]
        return rank_values(codes) - int(codes.min() < 0)
    if isinstance(values.dtype, np.dtype) and values.dtype.kind == "i" and len(values):
        integers = np.asarray(values, dtype=np.int64)
        low = int(integers.min())
        if int(integers.max()) - low <= 4 * len(integers):
            integers = integers - low
            return (np.cumsum(np.bincount(integers) > 0) - 1)[integers]
    try:
        return pd.factorize(values, sort=True)[0]
    except TypeError:  # cells such as lists, which cannot be hashed or compared
        return pd.factorize(values.map(str), sort=True)[0]


def rank_pairs(first: IndexArray, second: IndexArray) -> IndexArray:
    """Compute the dense lexicographic ranks of pairs of codes.

    Parameters
    ----------
    first, second : ndarray of int
        Codes from -1, of equal length.

    Returns
    -------
    ndarray of int
    """
    return rank_values(first.astype(np.int64) * (int(second.max()) + 2) + second)


def encode_groups(X: pd.DataFrame, names: Sequence[str]) -> IndexArray:
    """Encode each combination of the columns' values.

    Parameters
    ----------
    X : DataFrame
    names : sequence of str
        Columns without missing values.

    Returns
    -------
    ndarray of int
        Each row's dense group code.
    """
    return reduce(rank_pairs, (_encode_ids(get_complete_column(X, name)) for name in names))


def _encode_ids(column: pd.Series) -> IndexArray:
    is_mixed = column.dtype == object and pd.api.types.infer_dtype(column) == "mixed-integer"
    return rank_values(column.map(str) if is_mixed else column)  # 7 and "7" are one group


def rank_rows_by_name(X: pd.DataFrame) -> IndexArray:
    """Rank the rows lexicographically, with the columns sorted by name.

    Parameters
    ----------
    X : DataFrame

    Returns
    -------
    ndarray of int
        A permutation. Row order breaks ties between identical rows only.
    """
    return _rank_rows(X, sorted(range(X.shape[1]), key=lambda i: str(X.columns[i])))


def rank_rows_by_content(X: pd.DataFrame) -> IndexArray:
    """Rank the rows lexicographically, with the columns sorted by their distributions.

    The ranks are invariant to a column's name, origin and unit. Names break only a tie between
    columns with the same distinct count and asymmetry.

    Parameters
    ----------
    X : DataFrame

    Returns
    -------
    ndarray of int
        A permutation.
    """
    keys = [(*_compute_sort_key(column), str(name)) for name, column in X.items()]
    return _rank_rows(X, sorted(range(len(keys)), key=keys.__getitem__))


def _compute_sort_key(column: pd.Series) -> tuple[int, float]:
    """Return the negated distinct count and asymmetry, both invariant under affine maps."""
    if column.dtype.kind in "mM":
        column = (column - column.min()).dt.total_seconds()
    if column.dtype.kind in "biuf":
        values = column.to_numpy(dtype=float, na_value=np.nan)
    else:
        codes = rank_values(column)
        values = codes[codes >= 0].astype(float)
    values = np.sort(values[np.isfinite(values)])
    if not len(values) or values[0] == values[-1]:
        return 0, 0.0
    relative_mean = (values - values[0]).mean() / (values[-1] - values[0])
    # Rounding keeps floating-point error from breaking a tie between symmetric columns.
    return -int(np.count_nonzero(np.diff(values))), -round(abs(float(relative_mean) - 0.5), 6)


def _rank_rows(X: pd.DataFrame, column_indices: Sequence[int]) -> IndexArray:
    rank = np.zeros(len(X), dtype=np.int64)
    tied = np.arange(len(X))
    for column_index in (i for i in column_indices if X.columns[i] != INPUT_ROW_COLUMN):
        coarse = rank_values(rank[tied])
        fine = rank_pairs(coarse, rank_values(X.iloc[:, column_index].iloc[tied]))
        rank[tied] += _count_smaller_codes(fine) - _count_smaller_codes(coarse)
        tied = tied[np.bincount(fine)[fine] > 1]
        if not len(tied):
            return rank
    return rank_stably(rank)


def _count_smaller_codes(codes: IndexArray) -> IndexArray:
    counts = np.bincount(codes)
    return (np.cumsum(counts) - counts)[codes]


def invert_permutation(order: IndexArray) -> IndexArray:
    """Invert a permutation.

    Parameters
    ----------
    order : ndarray of int

    Returns
    -------
    ndarray of int
        The index of each item in `order`.
    """
    inverse = np.empty_like(order)
    inverse[order] = np.arange(len(order))
    return inverse


def rank_stably(values: IndexArray) -> IndexArray:
    """Rank values from 0, and break ties by index.

    Parameters
    ----------
    values : ndarray

    Returns
    -------
    ndarray of int
        A permutation.
    """
    return invert_permutation(np.argsort(values, kind="stable"))


def encode_strata(X: pd.DataFrame, name: str | None) -> IndexArray | None:
    """Encode the column to stratify by.

    Parameters
    ----------
    X : DataFrame
    name : str or None
        A numeric column with more than `MAX_NUMERIC_STRATA` values is cut at its quartiles.

    Returns
    -------
    ndarray of int or None
        Each row's stratum; None if `name` is None.
    """
    if name is None:
        return None
    column = get_complete_column(X, name)
    codes = rank_values(column)
    level_count = codes.max() + 1
    if pd.api.types.is_numeric_dtype(column) and level_count > MAX_NUMERIC_STRATA:
        quartiles = np.quantile(codes, [0.25, 0.5, 0.75], method="lower")
        return rank_values(np.searchsorted(quartiles, codes))
    if level_count > MAX_STRATA:
        raise InputError(
            f"Cannot stratify by {name!r}: it has {level_count:,} levels. "
            f"Use a column with at most {MAX_STRATA:,}."
        )
    return codes
