"""Operations on a pandas or polars frame that keep its library, names and dtypes."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_numeric_dtype

from cv_schemes.typing import FloatArray, IndexArray
from model_zoo.preprocessing.imputation import compute_imputation_values, fill_missing

# The limit of scikit-learn's `HistGradientBoosting*`.
MAX_LEVEL_COUNT = 255
# LightGBM and xgboost reject these in a column name.
RESERVED_CHARACTERS = re.compile(r'[\[\]{}<:,"]')


def take_rows(frame: Any, indices: IndexArray) -> Any:
    """Return the rows of `frame` at the positions `indices`."""
    return frame.iloc[indices] if isinstance(frame, pd.DataFrame) else frame[indices]


def take_cells(frame: Any, indices: IndexArray) -> Any:
    """Return a frame whose cell (i, j) is the cell (``indices[i, j]``, j) of `frame`."""
    pairs = zip(frame.columns, indices.T, strict=True)
    if isinstance(frame, pd.DataFrame):
        return pd.DataFrame({n: frame[n].iloc[rows].reset_index(drop=True) for n, rows in pairs})
    return type(frame)([frame[name].gather(rows) for name, rows in pairs])


def convert_to_pandas(frame: Any) -> pd.DataFrame:
    """Return `frame` as a pandas DataFrame."""
    return frame if isinstance(frame, pd.DataFrame) else frame.to_pandas()


def has_labels(frame: Any) -> bool:
    """Return whether `frame` has a column that holds no numbers or booleans."""
    if isinstance(frame, pd.DataFrame):
        return not all(map(is_numeric_dtype, frame.dtypes))
    return not all(dtype.is_numeric() or dtype.to_python() is bool for dtype in frame.dtypes)


def compute_fill_values(frame: pd.DataFrame, weights: FloatArray) -> dict[Any, Any]:
    """Return the weighted median of each numeric column of `frame`, and the mode of any other."""
    columns = {
        name: column.astype(
            float if is_numeric_dtype(column) and not is_bool_dtype(column) else "category"
        )
        for name, column in frame.items()
    }
    return compute_imputation_values(pd.DataFrame(columns), list(columns), weights, strict=False)


@dataclass(frozen=True)
class FrameConversion:
    """Changes to a frame that an estimator rejects, learned from training rows.

    Attributes
    ----------
    fill_values : mapping
        The replacement for missing values, by column.
    levels : mapping
        The levels of each text or categorical column to encode. Any other value becomes missing.
    dates : tuple
        The datetime columns to convert to days since 1970.
    one_hot : bool
        Whether each of `levels` becomes an indicator column, rather than a pandas category.
    to_pandas : bool
        Whether a polars frame is converted even if nothing is encoded.
    """

    fill_values: Mapping[Any, Any] = field(default_factory=dict)
    levels: Mapping[Any, pd.Index] = field(default_factory=dict)
    dates: tuple[Any, ...] = ()
    one_hot: bool = False
    to_pandas: bool = False

    @classmethod
    def learn_encoding(cls, frame: pd.DataFrame, one_hot: bool) -> FrameConversion:
        """Return the conversion of every column of `frame` that is not numeric."""
        dates = tuple(name for name, column in frame.items() if column.dtype.kind == "M")
        levels = {
            name: pd.Index(counts.index[counts > 0][:MAX_LEVEL_COUNT].tolist())
            for name, column in frame.items()
            if not is_numeric_dtype(column) and name not in dates
            for counts in [column.value_counts()]
        }
        return cls({}, levels, dates, one_hot)

    def transform(self, frame: Any) -> Any:
        """Return `frame` with these changes. An encoded frame is a pandas DataFrame."""
        if isinstance(frame, pd.DataFrame):
            frame = fill_missing(frame, self.fill_values)
        else:
            for name, value in self.fill_values.items():
                column = frame[name].fill_nan(None) if frame[name].dtype.is_float() else frame[name]
                frame = frame.with_columns(column.fill_null(value))
        if self.levels or self.dates:
            return self._encode(convert_to_pandas(frame))
        return convert_to_pandas(frame) if self.to_pandas else frame

    def _encode(self, frame: pd.DataFrame) -> pd.DataFrame:
        columns: dict[str, Any] = {}
        for name, column in frame.items():
            key = RESERVED_CHARACTERS.sub("_", str(name))
            key += "_" * (key in columns) * len(columns)
            if name in self.dates:
                days = (column - pd.Timestamp(0, tz=column.dt.tz)) / pd.Timedelta(days=1)
                columns[key] = days.to_numpy()
            elif name not in self.levels:
                columns[key] = column.array
            else:
                # Codes, because boosting libraries reject some characters in levels.
                codes, indices = (
                    self.levels[name].get_indexer(column),
                    range(len(self.levels[name])),
                )
                if self.one_hot:
                    columns |= {f"{key} level {k}": (codes == k).astype(np.uint8) for k in indices}
                else:
                    columns[key] = pd.Categorical.from_codes(codes, indices)
        return pd.DataFrame(columns, frame.index)
