"""Linear terms that are boosted beside the trees when a formula has absorbed effects.

A leaf's step is sized for all its rows' variation, but only the part within levels remains after
the effects are refitted. So trees alone hardly learn a variable that varies mostly between levels,
such as a firm's capital, and the effects take up its part of the outcome.
"""

from collections.abc import Sequence

import numpy as np

from cv_schemes.typing import FloatArray, IndexArray
from model_zoo.linalg.projection import LevelProjection
from model_zoo.preprocessing.features import FeatureEncoder


def build_slope_columns(features: FeatureEncoder, matrix: FloatArray) -> FloatArray:
    """Return the values that the slopes multiply.

    Parameters
    ----------
    features : FeatureEncoder
    matrix : ndarray
        A tree matrix of `features`.

    Returns
    -------
    ndarray of shape (rows, 2 * variables)
        Per variable, its value within the training range, and its rank, which suits a skewed one.
        Both are 0 at the median knot, for a missing value, and for a factor.
    """
    columns = np.zeros((*matrix.shape, 2))
    for index, name in enumerate(features.names):
        if knots := features.knots.get(name):
            ranks = np.arange(1, len(knots) + 1)
            columns[:, index, 0] = np.interp(matrix[:, index], ranks, knots) - np.median(knots)
            columns[:, index, 1] = matrix[:, index] - ranks.mean()
    return np.nan_to_num(columns.reshape(len(matrix), 2 * matrix.shape[1]), copy=False)


class WithinSlopes:
    """Coefficients that take a shrunken Newton step on the variation within levels in each round.

    Parameters
    ----------
    columns : ndarray of shape (rows, columns)
    factors : sequence of ndarray
        Each row's level in each absorbed factor.
    hessian : ndarray
        Each row's weight in the Newton step.

    Attributes
    ----------
    coef : ndarray of shape (columns,)
    """

    def __init__(
        self, columns: FloatArray, factors: Sequence[IndexArray], hessian: FloatArray
    ) -> None:
        self.coef = np.zeros(columns.shape[1])
        is_varying, scales = np.ptp(columns, axis=0) > 0, np.zeros(columns.shape[1])
        np.divide(1, columns.std(axis=0), out=scales, where=is_varying)
        self._within = columns - LevelProjection(factors, hessian).project(columns)
        gram = scales[:, None] * (self._within.T * hessian @ self._within) * scales
        # One row's total variance is added, so a variable that the effects determine keeps slope 0.
        inverse = np.linalg.inv(gram + hessian.mean() * np.eye(len(scales)))
        self._inverse = scales[:, None] * inverse * scales

    def update_coefficients(self, gradient: FloatArray, rate: float) -> None:
        """Move `coef` by `rate` times the Newton step for each row's `gradient`."""
        self.coef -= rate * (self._inverse @ (gradient @ self._within))
