"""The levels of the `by` column, by which scores are broken down."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cv_schemes.errors import InputError, require_names
from model_zoo.formula.levels import format_level
from workbench.reading import as_variable

if TYPE_CHECKING:
    from workbench.study.study import Study

MAX_LEVEL_COUNT = 500
# A number or date with more distinct values, unless it is an id, is cut into `BIN_COUNT` bins.
MAX_DISCRETE_COUNT, BIN_COUNT = 60, 5
MISSING_LABEL = "(missing)"


def read_by_levels(study: Study) -> pd.Categorical | None:
    """Label each used row by its value of the study's `by` column, or by a quantile bin of it.

    Parameters
    ----------
    study : Study

    Returns
    -------
    Categorical or None
        Text labels in the order of the values. None if the study has no `by`.
    """
    if (name := study.config.by) is None:
        return None
    require_names([name], study.table.columns, "column")
    if name in ("split", "distance"):
        raise InputError(f"Breakdowns by {name!r} are built in. Rename that column to use it.")
    unfilled = study.dataset.unfilled_X
    # Parsing adds notes to the table's attrs, which belong to the study.
    values = unfilled[name] if name in unfilled else _parse_column(study.table, name)
    codes, distinct = pd.factorize(values, sort=True)
    labels = [_format_value(value) for value in distinct]
    is_numeric = values.dtype.kind in "iufM" and name not in study.formula.categorical
    is_integral = values.dtype.kind == "M" or (is_numeric and (distinct % 1 == 0).all())
    if is_numeric and len(distinct) > (MAX_DISCRETE_COUNT if is_integral else 2 * BIN_COUNT):
        quantiles = np.arange(1, BIN_COUNT + 1) / BIN_COUNT
        lasts = np.unique(np.quantile(codes[codes >= 0], quantiles, method="lower"))
        firsts = np.append(0, lasts[:-1] + 1)
        labels = [
            " to ".join(dict.fromkeys([labels[first], labels[last]]))
            for first, last in zip(firsts, lasts, strict=True)
        ]
        codes = np.where(codes < 0, -1, np.searchsorted(lasts, codes))
    if len(labels) > MAX_LEVEL_COUNT:
        raise InputError(
            f"{name!r} has {len(labels):,} levels, and --by takes {MAX_LEVEL_COUNT}. "
            "Name a coarser column."
        )
    # Code -1 selects the last label.
    label_codes, categories = pd.factorize(pd.Index([*labels, MISSING_LABEL]))
    return pd.Categorical.from_codes(label_codes[codes], categories).remove_unused_categories()


def _parse_column(table: pd.DataFrame, name: str) -> pd.Series:
    column = table[name]
    return column if column.dtype.kind == "M" else as_variable(table.copy(deep=False), name)


def _format_value(value: object) -> str:
    if isinstance(value, float) and not value.is_integer():
        return f"{value:.6g}"
    return format_level(value).removesuffix(" 00:00:00")
