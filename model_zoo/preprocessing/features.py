"""Encoding of a table's variables as the numeric matrix that trees split on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from cv_schemes.errors import require_names
from cv_schemes.typing import FloatArray
from model_zoo.formula.evaluation import as_numbers, count_unusual_rows
from model_zoo.formula.levels import encode_levels, is_categorical

UNSEEN_CODE = -1
# A row with an unseen level is predicted at this many typical levels, and the results averaged.
SURROGATE_LEVEL_COUNT = 20
KNOT_QUANTILES = np.linspace(0, 1, 65)
RELATIVE_TOLERANCE = 1e-14
# The key in models.json of each field of `FeatureEncoder`. Older files lack the last one.
STORED_KEYS = "names", "levels", "stand_ins", "ranges", "knots"


@dataclass(frozen=True)
class FeatureEncoder:
    """One column per variable: numbers unchanged, categories as codes, missing values as NaN.

    Parameters
    ----------
    names : list of str
        The variables, in column order.
    levels : dict
        Each factor's sorted training levels, which its codes index.
    surrogate_codes : dict
        The codes that substitute for a factor's unseen level, repeated in proportion to weight.
    ranges : dict
        Each numeric variable's training minimum and maximum.
    knots : dict
        Quantiles of the distinct training values, which `rescale_column` maps to 1, 2, 3 and so
        on. A variable without knots is not rescaled.
    """

    names: list[str]
    levels: dict[str, list[str]]
    surrogate_codes: dict[str, list[int]]
    ranges: dict[str, list[float]]
    knots: dict[str, list[float]] = field(default_factory=dict)

    @classmethod
    def from_frame(
        cls,
        X: pd.DataFrame,
        names: Sequence[str],
        weights: FloatArray,
        categorical: Sequence[str] = (),
    ) -> FeatureEncoder:
        """Learn levels and ranges from training rows.

        Parameters
        ----------
        X : DataFrame
        names : sequence of str
            The columns to encode.
        weights : ndarray
        categorical : sequence of str
            Numeric columns to treat as factors.

        Returns
        -------
        FeatureEncoder
            Without knots.
        """
        levels, surrogate_codes, ranges = {}, {}, {}
        for name in names:
            column = X[name]
            if name in categorical or is_categorical(column):
                codes, labels = encode_levels(column)
                is_observed = codes >= 0
                distinct, positions = np.unique(np.array(labels, dtype=object), return_inverse=True)
                totals = np.bincount(positions[codes[is_observed]], weights[is_observed])
                levels[name] = distinct.tolist()
                cumulative_fractions = totals.cumsum() / totals.sum()
                points = (np.arange(SURROGATE_LEVEL_COUNT) + 0.5) / SURROGATE_LEVEL_COUNT
                surrogate_codes[name] = np.searchsorted(cumulative_fractions, points).tolist()
            elif not np.isnan(values := as_numbers(column)).all():
                ranges[name] = [float(np.nanmin(values)), float(np.nanmax(values))]
        return cls(list(names), levels, surrogate_codes, ranges)

    def fit_knots(self, X: pd.DataFrame) -> FeatureEncoder:
        """Return a copy with the `knots` of the training rows `X`.

        Parameters
        ----------
        X : DataFrame

        Returns
        -------
        FeatureEncoder
        """
        knots = {}
        for name in self.ranges:
            values = as_numbers(X[name])
            values = np.unique(values[~np.isnan(values)])
            # Values that differ by rounding error, as 0.1 + 0.2 and 0.3 do, share a knot.
            values = values[np.diff(values, prepend=-np.inf) > RELATIVE_TOLERANCE * np.abs(values)]
            indices = (KNOT_QUANTILES * (len(values) - 1)).astype(int)
            knots[name] = values[np.unique(indices)].tolist()
        return replace(self, knots=knots)

    def rescale_column(self, name: str, values: FloatArray) -> FloatArray:
        """Map `values` to an increasing scale that is independent of their origin and unit.

        Trees compare float32 values, and scikit-learn's treat a difference below 1e-7 as a tie.
        Interpolating between quantiles keeps values distinct where standardising would not: beside
        an outlier, or across many orders of magnitude.

        Parameters
        ----------
        name : str
            The variable that `values` belong to.
        values : ndarray

        Returns
        -------
        ndarray
            NaN stays NaN.
        """
        if not (knots := self.knots.get(name)):
            return values
        rescaled = np.interp(values, knots, np.arange(1.0, len(knots) + 1))
        return np.where(np.isnan(values), np.nan, rescaled)

    def transform(self, X: pd.DataFrame) -> FloatArray:
        """Return `X` as a float64 matrix in the variables' own units. Unseen levels are NaN.

        Parameters
        ----------
        X : DataFrame

        Returns
        -------
        ndarray
        """
        return self._mask_unseen(self._encode_frame(X, rescale=False))

    def build_tree_matrix(self, X: pd.DataFrame) -> FloatArray:
        """Return `X` as the rescaled float32 matrix that trees split on. Unseen levels are NaN.

        Parameters
        ----------
        X : DataFrame

        Returns
        -------
        ndarray
        """
        return self._mask_unseen(self._encode_frame(X, rescale=True))

    def predict(self, function: Callable[[FloatArray], FloatArray], X: pd.DataFrame) -> FloatArray:
        """Return `function` of the tree matrix of `X`, averaged over surrogate levels.

        Parameters
        ----------
        function : Callable[[ndarray], ndarray]
        X : DataFrame

        Returns
        -------
        ndarray
        """
        matrix, factors = self._encode_frame(X, rescale=True), self._factor_indices
        is_unseen = matrix[:, factors] == UNSEEN_CODE
        has_unseen = is_unseen.any(axis=1)
        result = np.array(function(self._mask_unseen(matrix)), dtype=float)
        if has_unseen.any():
            result[has_unseen], rows = 0, matrix[has_unseen]
            surrogates = np.array([self.surrogate_codes[self.names[j]] for j in factors]).T
            code_sets, counts = np.unique(surrogates, axis=0, return_counts=True)
            for codes, fraction in zip(code_sets, counts / SURROGATE_LEVEL_COUNT, strict=True):
                rows[:, factors] = np.where(is_unseen[has_unseen], codes, rows[:, factors])
                result[has_unseen] += fraction * np.asarray(function(rows), dtype=float)
        return result

    def unusual(self, X: pd.DataFrame) -> dict[str, int]:
        """Count the rows of `X` with an unseen level, and those outside the training range.

        Parameters
        ----------
        X : DataFrame

        Returns
        -------
        dict[str, int]
            Row counts under "unseen level" and "outside training range".
        """
        is_unseen = np.zeros(len(X), dtype=bool)
        for name in self.levels:
            is_unseen |= self._encode_column(X[name], name) == UNSEEN_CODE
        return count_unusual_rows(X, is_unseen, self.ranges)

    def summarize_gains(self, gains: FloatArray) -> pd.DataFrame:
        """Return each `variable` with its `share` of the per-column `gains`, largest first.

        Parameters
        ----------
        gains : ndarray

        Returns
        -------
        DataFrame
            The columns `variable` and `share`, largest share first.
        """
        gains = gains[: len(self.names)]
        table = pd.DataFrame({"variable": self.names, "share": gains / (gains.sum() or 1)})
        return table.sort_values("share", ascending=False, ignore_index=True)

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as JSON data, under the keys of the stored format.

        Returns
        -------
        dict
        """
        return dict(zip(STORED_KEYS, vars(self).values(), strict=True))

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> FeatureEncoder:
        """Return the encoder that `to_dict` stored as `saved`.

        Parameters
        ----------
        saved : dict
            The result of `to_dict`.

        Returns
        -------
        FeatureEncoder
        """
        if not all(isinstance(labels, list) for labels in saved["levels"].values()):
            raise TypeError("the key 'levels' must hold a list for each variable")
        fields: dict[str, Any] = {"knots": {}, **saved}
        return cls(*(fields[key] for key in STORED_KEYS))

    @property
    def _factor_indices(self) -> list[int]:
        return [j for j, name in enumerate(self.names) if name in self.levels]

    def _encode_column(self, column: pd.Series, name: str) -> FloatArray:
        if name not in self.levels:
            return as_numbers(column)
        codes, labels = encode_levels(column)
        known = {label: code for code, label in enumerate(self.levels[name])}
        return np.array([*(known.get(label, UNSEEN_CODE) for label in labels), np.nan])[codes]

    def _mask_unseen(self, matrix: FloatArray) -> FloatArray:
        for j in self._factor_indices:
            matrix[matrix[:, j] == UNSEEN_CODE, j] = np.nan
        return matrix

    def _encode_frame(self, X: pd.DataFrame, *, rescale: bool) -> FloatArray:
        require_names(self.names, X.columns)
        # Tree libraries need a column, so a formula without variables gets a constant one.
        shape = len(X), max(len(self.names), int(rescale))
        matrix = np.zeros(shape, dtype=np.float32 if rescale else float)
        for j, name in enumerate(self.names):
            values = self._encode_column(X[name], name)
            matrix[:, j] = self.rescale_column(name, values) if rescale else values
        return matrix
