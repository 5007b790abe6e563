"""A model matrix times a rotation, without a copy of the matrix."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cv_schemes.typing import FloatArray, IndexArray
from model_zoo.linalg.column_blocks import CHUNK_CELLS, SparseColumns
from model_zoo.linalg.matrix import ModelMatrix

type Columns = RotatedColumns | SparseColumns


@dataclass(frozen=True)
class RotatedColumns:
    """The columns of `matrix @ rotation`, with the interface of `SparseColumns`.

    Parameters
    ----------
    matrix : ModelMatrix
    rotation : ndarray of shape (matrix.width, columns)
    """

    matrix: ModelMatrix
    rotation: FloatArray

    @property
    def indices(self) -> IndexArray:
        """The index of each column."""
        return np.arange(self.rotation.shape[1])

    @property
    def values(self) -> FloatArray:
        """The columns as a new array of shape (rows, columns)."""
        return self.matrix @ self.rotation

    def multiply(self, coef: FloatArray) -> FloatArray:
        """Return X times `coef`.

        Parameters
        ----------
        coef : ndarray

        Returns
        -------
        ndarray
        """
        return self.matrix @ (self.rotation @ coef)

    def multiply_transposed(self, other: Any) -> FloatArray:
        """Return X' times `other`, a vector or a sparse matrix.

        Parameters
        ----------
        other : ndarray or sparse array

        Returns
        -------
        ndarray
        """
        return self.rotation.T @ self.matrix.multiply_transposed(other)

    def compute_gram(self, w: FloatArray) -> FloatArray:
        """Return X'WX for the row weights `w`.

        Parameters
        ----------
        w : ndarray
            Row weights.

        Returns
        -------
        ndarray of shape (columns, columns)
        """
        # Rotating the cross-products instead of the rows would square the condition number.
        gram = np.zeros((len(self.indices),) * 2)
        chunk_size = max(1000, CHUNK_CELLS // self.matrix.width)
        for start in range(0, len(w), chunk_size):
            rows = slice(start, start + chunk_size)
            chunk = self.matrix[rows] @ self.rotation
            chunk *= np.sqrt(w[rows])[:, None]
            gram += chunk.T @ chunk
        return gram
