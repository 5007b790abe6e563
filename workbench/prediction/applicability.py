"""Whether a new row is like the training rows: Meyer and Pebesma's area of applicability."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cv_schemes.typing import FloatArray, Split
from model_zoo.preprocessing.features import FeatureEncoder
from model_zoo.sampling import sample_rows

MAX_ROW_COUNT = 3000
MAX_SPLIT_COUNT = 25
FIRST_PASS_ROW_COUNT = 300
# A chunk's distances fit in the processor's cache.
CHUNK_ROW_COUNT = 64
# Above the rounding error of a distance.
TOLERANCE = 1e-5


@dataclass(frozen=True)
class Applicability:
    """The region of feature space within `threshold` of a training row.

    Numbers count in standard deviations, and a different level counts as one.

    Parameters
    ----------
    features : FeatureEncoder
    scales : ndarray
        The standard deviation of each feature.
    reference : ndarray
        A sample of encoded training rows.
    threshold : float
        The upper whisker of the distances from held-out rows to their nearest training row.
    """

    features: FeatureEncoder
    scales: FloatArray
    reference: FloatArray
    threshold: float

    @classmethod
    def fit(
        cls, features: FeatureEncoder, X: pd.DataFrame, splits: Sequence[Split], seed: int
    ) -> Applicability:
        """Estimate the threshold from the `splits` of `X`, on rows sampled with `seed`."""
        rows = sample_rows(len(X), MAX_ROW_COUNT, seed)
        reference = features.transform(X.iloc[rows]).astype(float)
        scales = reference.std(axis=0)
        area = cls(features, np.where(scales > 0, scales, 1), reference, np.inf)
        distances = []
        for train, test in splits[:: -(-len(splits) // MAX_SPLIT_COUNT)]:
            known, new = (np.isin(rows, side, kind="table") for side in (train, test))
            if known.any() and new.any():
                distances.append(area._compute_nearest_distances(reference[new], reference[known]))
        pooled = np.concatenate(distances or [np.zeros(1)])
        lower, upper = np.quantile(pooled, [0.25, 0.75])
        # Among few distinct rows both quartiles are 0, and the whisker would flag every new one.
        threshold = max(upper + 1.5 * (upper - lower), np.quantile(pooled, 0.95))
        return cls(features, area.scales, reference, float(threshold))

    def flag_out_of_domain_rows(self, X: pd.DataFrame) -> NDArray[np.bool_]:
        """Return whether each row of `X` has an unseen level, or lies beyond `threshold`."""
        matrix = self.features.transform(X).astype(float)
        is_far = np.ones(len(matrix), dtype=bool)
        # A first pass over a subsample finds a near training row for most new rows.
        step = -(-len(self.reference) // FIRST_PASS_ROW_COUNT)
        for known in (self.reference[::step], self.reference):
            distances = self._compute_nearest_distances(matrix[is_far], known)
            is_far[is_far] = distances > self.threshold + TOLERANCE
        return is_far | np.isnan(matrix).any(axis=1)

    def compute_dissimilarity(self, X: pd.DataFrame) -> FloatArray:
        """Return each row's distance to the nearest training row, as a multiple of `threshold`.

        It exceeds 1 for the rows that `flag_out_of_domain_rows` flags, and is infinite for an
        unseen level.
        """
        matrix = self.features.transform(X).astype(float)
        distances = self._compute_nearest_distances(matrix, self.reference)
        distances[np.isnan(matrix).any(axis=1)] = np.inf
        return distances / (self.threshold + TOLERANCE)

    def _compute_nearest_distances(self, new: FloatArray, known: FloatArray) -> FloatArray:
        is_factor = np.array([name in self.features.levels for name in self.features.names], bool)
        centre = known.mean(axis=0)
        a, b = (((rows - centre) / self.scales)[:, ~is_factor] for rows in (new, known))
        nearest, squared_norms, doubled = np.empty(len(new)), (b**2).sum(axis=1), -2 * b.T
        for start in range(0, len(new), CHUNK_ROW_COUNT):
            chunk = slice(start, start + CHUNK_ROW_COUNT)
            squares = a[chunk] @ doubled
            squares += squared_norms
            for j in np.flatnonzero(is_factor):
                squares += new[chunk, j, None] != known[:, j]
            nearest[chunk] = squares.min(axis=1) + (a[chunk] ** 2).sum(axis=1)
        return np.sqrt(np.maximum(nearest, 0))

    def to_dict(self) -> dict[str, Any]:
        """Return the `applicability` key of models.json."""
        arrays = {"scales": self.scales.tolist(), "reference": self.reference.tolist()}
        return {"features": self.features.to_dict(), **arrays, "threshold": self.threshold}

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Applicability:
        """Restore the result of `to_dict`."""
        arrays = np.array(saved["scales"]), np.array(saved["reference"])
        return cls(FeatureEncoder.from_dict(saved["features"]), *arrays, saved["threshold"])
