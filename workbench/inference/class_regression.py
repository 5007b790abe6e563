"""An ordinal or multinomial fit as a least-squares problem, so that `Sandwich` applies to it.

Each data row becomes one regression row per class. Its predictors are the scores that the row
would have in that class, its weight is the class's probability, and its residual is
``indicator / probability - 1``. The cross-product of the predictors is then the expected
information, and their product with the residuals is the score.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from cv_schemes.dependence.kernels import CovarianceKernel
from cv_schemes.diagnostics.correlation import compute_intraclass_correlation
from cv_schemes.typing import FloatArray, IndexArray
from model_zoo.linalg.least_squares import (
    CrossProducts,
    orthonormalize_columns,
    solve_least_squares,
)
from workbench.inference.regression import Regression
from workbench.inference.sandwich import Sandwich
from workbench.inference.whitening import Whitening

MIN_PROBABILITY = 1e-12
# In standard errors. It applies to cross-products, which have half the precision of a QR.
IDENTIFICATION_TOLERANCE = 1e-4


class ClassWhitening(Whitening):
    """The regression rows of a class outcome: one block of all the data rows per class.

    Parameters
    ----------
    y : array of int
        The observed class codes.
    w : array
        The sampling weights.
    probabilities : array of shape (rows, classes)
    is_ordered : bool
    observed_only : bool
        Whether to keep only each row's observed class, which divides the size by the number of
        classes. The sandwich's meat is unchanged, and the leverages are those of the outer product
        of the scores: the correction for a cell with a handful of events is larger.

    Attributes
    ----------
    class_codes : array of shape (blocks, rows)
        The class of each regression row.
    working_residuals : array
        The residual of each regression row, before whitening.
    """

    def __init__(
        self,
        y: IndexArray,
        w: FloatArray,
        probabilities: FloatArray,
        is_ordered: bool,
        observed_only: bool = False,
    ) -> None:
        row_count, class_count = probabilities.shape
        if observed_only:
            self.class_codes, self._masses = y[None, :], np.ones((1, row_count))
            self.working_residuals = np.ones(row_count)
        else:
            self.class_codes = np.indices((class_count, row_count))[0]
            self._masses = np.maximum(probabilities.T, MIN_PROBABILITY)
            self.working_residuals = ((self.class_codes == y) / self._masses - 1).ravel()
        super().__init__((self._masses * w).ravel(), sampling_weights=w)
        self.row_indices = np.tile(np.arange(row_count), len(self.class_codes))
        self._y, self._probabilities = y, probabilities
        # A cluster's random effect shifts one of these events: y <= k if ordered, else y == k.
        self._events = np.tri(class_count)[:-1] if is_ordered else np.eye(class_count)

    @cached_property
    def event_residuals(self) -> FloatArray:
        """The whitened Pearson residuals of each event, of shape (events, data rows)."""
        return self._standardize_events(self._y[None, :])[:, 0] * np.sqrt(self.sampling_weights)

    @cached_property
    def event_loadings(self) -> FloatArray:
        """The loadings on each event's random intercept, of shape (events, regression rows)."""
        loadings = self._standardize_events(self.class_codes) * np.sqrt(self._masses)
        return loadings.reshape(len(self._events), -1)

    def _standardize_events(self, codes: IndexArray) -> FloatArray:
        """Return the events' Pearson residuals if the classes were `codes` (blocks by rows)."""
        means = (self._events @ self._probabilities.T)[:, None, :]
        variances = np.maximum(means * (1 - means), MIN_PROBABILITY)
        return (self._events[:, codes] - means) / np.sqrt(variances)


class ClassSandwich(Sandwich):
    """A sandwich whose degrees of freedom allow for a random intercept in any one event."""

    whitening: ClassWhitening

    def _estimate_correlation(self, kernel: CovarianceKernel) -> float:
        residuals = self.whitening.event_residuals
        sites = kernel.sites[: residuals.shape[1]]
        return max(compute_intraclass_correlation(event, sites).estimate for event in residuals)

    def _get_loadings(self, kernel: CovarianceKernel, influence: FloatArray) -> FloatArray:
        """Return the loadings of the event whose random intercept moves the estimate most."""
        return max(
            self.whitening.event_loadings,
            key=lambda loadings: np.sum(np.bincount(kernel.sites, loadings * influence) ** 2),
        )


class ClassRegression(Regression):
    """The Newton step from `parameters`. The bread of its sandwich is the observed information.

    Parameters
    ----------
    scores : array of shape (regression rows, parameters)
    parameters : array
    information : array of shape (parameters, parameters)
        Minus the Hessian of the weighted log likelihood.
    active_indices : array of int
        The parameters that are not aliased.
    whitening : ClassWhitening
    kernels : sequence of CovarianceKernel
    """

    whitening: ClassWhitening

    def __init__(
        self,
        scores: FloatArray,
        parameters: FloatArray,
        information: FloatArray,
        active_indices: IndexArray,
        whitening: ClassWhitening,
        kernels: Sequence[CovarianceKernel],
    ) -> None:
        self.whitening, self.kernels, self.active_indices = whitening, kernels, active_indices
        self.classic = self.is_exact = False
        root_weights = np.sqrt(whitening.weights)
        active = scores[:, active_indices]
        norms = whitening.compute_norms(active)
        active *= root_weights[:, None]
        _, self.basis, self._triangle = orthonormalize_columns(active, norms)
        self.residuals = root_weights * whitening.working_residuals
        self._information = information
        products = CrossProducts(information, np.zeros(len(parameters)), 0.0, 0.0)
        self._solution = solve_least_squares(products, order=active_indices)
        score = (root_weights * self.residuals) @ scores
        self.coef = parameters + self._solution.multiply_inverse(score)

    def build_sandwich(self, basis: FloatArray, residuals: FloatArray) -> Sandwich:
        # The regression rows of one data row are never independent.
        rows = CovarianceKernel("rows", np.arange(len(self.whitening.sampling_weights)))
        return ClassSandwich(basis, residuals, self.whitening, self.kernels or [rows])

    def compute_directions(self, contrasts: FloatArray) -> FloatArray:
        return self._triangle @ self._solution.multiply_inverse(contrasts.T)[self.active_indices]

    def is_identified(self, contrasts: FloatArray) -> IndexArray:
        implied = self._solution.multiply_inverse(contrasts.T).T @ self._information
        norms = np.sqrt(np.diag(self._information))
        discrepancy = np.abs(implied - contrasts) / np.where(norms > 0, norms, 1)
        limit = IDENTIFICATION_TOLERANCE * self.compute_model_errors(contrasts)
        return discrepancy.max(axis=1) <= limit

    def compute_model_errors(self, contrasts: FloatArray) -> FloatArray:
        """Return the standard errors of the rows of `contrasts` from the information alone."""
        return np.sqrt(np.sum(contrasts.T * self._solution.multiply_inverse(contrasts.T), axis=0))
