"""Imputation of missing predictors by the training median or mode."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from cv_schemes.errors import InputError
from cv_schemes.typing import FloatArray


def compute_imputation_values(
    X: pd.DataFrame, columns: Sequence[str], weights: FloatArray, strict: bool = True
) -> dict[str, Any]:
    """Compute the value that replaces missing entries in each column.

    Parameters
    ----------
    X : DataFrame
        Training rows.
    columns : sequence of str
    weights : ndarray
    strict : bool
        Whether a column without any value raises `InputError`. Otherwise it gets a constant: 0, or
        its first level.

    Returns
    -------
    dict
        Each column's weighted median, or its weighted mode if it is categorical.
    """
    fill_values = {}
    for name in columns:
        is_observed = X[name].notna().to_numpy()
        if strict and not is_observed.any():
            raise InputError(f"Column {name!r} is missing in every training row. Leave it out.")
        values = X[name][is_observed]
        if values.empty:
            fill_values[name] = next(iter(getattr(values.dtype, "categories", ())), 0.0)
        elif isinstance(values.dtype, pd.CategoricalDtype):
            totals = np.bincount(values.cat.codes, weights[is_observed])
            fill_values[name] = values.cat.categories.tolist()[totals.argmax()]
        else:
            median = np.quantile(values, 0.5, weights=weights[is_observed], method="inverted_cdf")
            fill_values[name] = float(median)
    return fill_values


def fill_missing(X: pd.DataFrame, fill_values: Mapping[str, Any]) -> pd.DataFrame:
    """Replace missing values, without modifying `X`.

    Parameters
    ----------
    X : DataFrame
    fill_values : mapping
        The replacement for each column, by name.

    Returns
    -------
    DataFrame
    """
    X = X.copy(deep=False) if fill_values else X
    for name, value in fill_values.items():
        column = X[name]
        if isinstance(column.dtype, pd.CategoricalDtype) and value not in column.cat.categories:
            column = column.cat.add_categories([value])
        X[name] = column.fillna(value)
    return X
