"""Transformations that reduce a weighted, fixed-effects or mixed model to least squares."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from cv_schemes.typing import FloatArray, IndexArray
from model_zoo.linalg.absorption import demean_columns
from model_zoo.linalg.least_squares import orthonormalize_columns
from model_zoo.linalg.matrix import ABSORB_MIN_LEVELS
from model_zoo.mixed.block_cholesky import BlockGram

MAX_EXPANDED_CELLS = 2_000_000


class Whitening:
    """Absorbs fixed effects from columns, and multiplies the rows by the root weights.

    Parameters
    ----------
    weights : array of shape (rows,)
        The sampling weights times the family's working weights.
    absorbed : sequence of arrays of level codes
    sampling_weights : array of shape (rows,), optional
        The sampling weights alone, if they differ from `weights`.
    expand : bool
        Whether a sandwich gets the dummies of small absorbed factors, for their exact leverage.

    Attributes
    ----------
    row_indices : array of int or slice
        The data row of each whitened row.
    """

    def __init__(
        self,
        weights: FloatArray,
        absorbed: Sequence[IndexArray] = (),
        sampling_weights: FloatArray | None = None,
        *,
        expand: bool = False,
    ) -> None:
        self.weights, self.absorbed, self.expand = weights, absorbed, expand
        self.sampling_weights = weights if sampling_weights is None else sampling_weights
        self.row_indices: IndexArray | slice = slice(None)

    def whiten_columns(self, columns: FloatArray) -> FloatArray:
        """Return the whitened `columns`, an array with one row per data row."""
        return demean_columns(columns, self.absorbed, self.weights) * np.sqrt(self.weights)[:, None]

    @cached_property
    def expansion(self) -> tuple[Whitening, FloatArray] | None:
        """This whitening without its small factors, and an orthonormal basis of their dummies."""
        factors = sorted(self.absorbed, key=np.max) if self.expand else []
        sizes = np.array([codes.max() + 1 for codes in factors])
        fits = np.cumsum(sizes) * len(self.weights) <= MAX_EXPANDED_CELLS
        if not (count := np.sum(fits & (sizes <= ABSORB_MIN_LEVELS))):
            return None
        remainder = Whitening(self.weights, factors[count:], self.sampling_weights)
        dummies = np.hstack([np.eye(codes.max() + 1)[codes] for codes in factors[:count]])
        norms = remainder.compute_norms(dummies)
        return remainder, orthonormalize_columns(remainder.whiten_columns(dummies), norms)[1]

    def compute_norms(self, columns: FloatArray) -> FloatArray:
        """Return the norms of `columns` for rank decisions, inflated if absorption is iterative."""
        norms = np.sqrt(np.einsum("i,ij,ij->j", self.weights, columns, columns))
        return np.where(norms > 0, norms, 1) * (100 if len(self.absorbed) > 1 else 1)


class Shrinkage(Whitening):
    """Subtracts from each column its fit on a mixed model's random effects (Bates et al. 2015).

    The penalty on an effect is an extra row, assigned to one of its group's rows. So the sandwich
    stays valid if the random part is misspecified, and under sampling weights.

    Parameters
    ----------
    model : Mixed
        Fitted to `X`.
    X : DataFrame
    weights, sampling_weights
        As in `Whitening`.
    """

    def __init__(
        self, model: Any, X: Any, weights: FloatArray, sampling_weights: FloatArray
    ) -> None:
        super().__init__(weights, sampling_weights=sampling_weights)
        effects = model.build_random_matrix(X)
        shapes = [term.effects.shape for term in model.predictor_.terms]
        self._effects = sparse.diags_array(np.sqrt(weights)) @ effects
        gram = sparse.csr_array(self._effects.T @ self._effects)
        self._factor = BlockGram.from_matrix(gram, shapes).factorise()
        # Assign rows round-robin, so that in a panel they do not all fall in one period.
        members = effects.tocsc()
        offsets = np.arange(effects.shape[1]) % np.diff(members.indptr)
        self.row_indices = np.r_[np.arange(len(X)), members.indices[members.indptr[:-1] + offsets]]

    def whiten_columns(self, columns: FloatArray) -> FloatArray:
        columns = super().whiten_columns(columns)
        effects = self._factor.solve(self._effects.T @ columns)
        return np.vstack([columns - self._effects @ effects, -effects])
