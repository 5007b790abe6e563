"""Gaussian mixed models by restricted maximum likelihood.

One pass over the rows gives the cross-products. Coefficients and the residual variance are then
profiled out, so each step of the search costs as much as the levels, not the rows.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import linalg, sparse

from cv_schemes.typing import FloatArray
from model_zoo.base import TrainingData
from model_zoo.mixed.block_cholesky import BlockCholesky
from model_zoo.mixed.random_effects import MixedFit, RandomBlock, RandomDesign
from model_zoo.mixed.rotated_columns import Columns

_DIFFERENCE_STEP = 1e-3
_MAX_STEP_FOR_SAME_HESSIAN = 0.05
_MAX_PARAMETER = 14.0  # A variance 1e11 times the residual one; the limit of double precision.


def fit_reml(
    training: TrainingData,
    columns: Columns,
    blocks: Sequence[RandomBlock],
    penalty_root: FloatArray,
    start: FloatArray,
) -> MixedFit:
    """Maximise the restricted likelihood.

    Parameters
    ----------
    training : TrainingData
        The outcome, weights and offset.
    columns, penalty_root
        Those of a `FixedColumns`.
    blocks : sequence of RandomBlock
    start : ndarray
        The coefficients of the least-squares fit without the random terms.

    Returns
    -------
    MixedFit
    """
    weights, residuals = training.w, training.y - training.offset - columns.multiply(start)
    design = RandomDesign(blocks, weights)
    augmented_root = np.c_[penalty_root, -penalty_root @ start]
    profile = _Profile(design, columns, residuals, weights, augmented_root)
    initial = design.initialize_parameters(residuals, weights)
    parameters, converged = _minimise_newton(profile.compute_criterion, initial)
    factor, products = profile.eliminate_effects(parameters)
    information, products = products[:-1, :-1], products + profile.penalty
    unscaled = linalg.inv(products[:-1, :-1])
    coef = unscaled @ products[:-1, -1]
    variance = max(products[-1, -1] - coef @ products[:-1, -1], 0.0) / profile.residual_df
    return MixedFit(
        coef=start + coef,
        coef_covariance=variance * unscaled,
        information=information,
        effects=design.split_effects(factor.solve(profile.sums @ np.r_[-coef, 1])),
        covariances=design.compute_covariances(parameters, variance),
        residual_variance=float(variance),
        converged=converged,
    )


class _Profile:
    """The REML criterion in the variance parameters alone. `root` is the penalty's factor."""

    def __init__(
        self, design: RandomDesign, columns: Columns, y: FloatArray, w: FloatArray, root: FloatArray
    ) -> None:
        self.design, self.penalty = design, root.T @ root
        self.residual_df = len(w) - len(columns.indices) + len(root)
        weighted = design.scatter_values(design.values * w[:, None])
        self.gram = design.compute_gram(design.values, w)
        self.sums = _append_column(columns.multiply_transposed(weighted).T, weighted.T @ y)
        self.products = np.diag([*np.ones(len(columns.indices)), w @ y**2])
        if len(root):  # The columns are then orthonormal only together with the penalty.
            self.products[:-1, :-1] = columns.compute_gram(w)
            self.products[-1, :-1] = self.products[:-1, -1] = columns.multiply_transposed(w * y)

    def eliminate_effects(self, parameters: FloatArray) -> tuple[BlockCholesky, FloatArray]:
        """Return the factor of the effects' precision, and the remainder of `products`."""
        factor = self.gram.factorise(self.design.build_block_roots(parameters))
        return factor, self.products - factor.compute_quadratic_form(self.sums)

    def compute_criterion(self, parameters: FloatArray) -> float:
        try:
            factor, products = self.eliminate_effects(parameters)
            log_pivots = 2 * np.log(np.linalg.cholesky(products + self.penalty).diagonal())
        except linalg.LinAlgError:  # No residual is left: the outcome is fitted exactly.
            return np.inf
        return factor.log_determinant + log_pivots[:-1].sum() + self.residual_df * log_pivots[-1]


def _append_column(matrix: Any, column: FloatArray) -> Any:
    if sparse.issparse(matrix):
        return sparse.hstack([matrix, sparse.csr_array(column[:, None])], format="csr")
    return np.column_stack([matrix, column])


def _minimise_newton(
    function: Callable[[FloatArray], float], point: FloatArray
) -> tuple[FloatArray, bool]:
    """Return the minimum and whether it converged. Derivatives are finite differences."""
    value, step, hessian = function(point), np.full(len(point), np.inf), None
    for _ in range(100):
        known_hessian = hessian if np.abs(step).max() < _MAX_STEP_FOR_SAME_HESSIAN else None
        with np.errstate(invalid="ignore"):
            gradient, hessian = _estimate_derivatives(function, point, value, known_hessian)
        if not np.isfinite(hessian + gradient).all():
            break
        curvatures, axes = np.linalg.eigh(hessian)
        rotated_step = -(axes.T @ gradient) / np.maximum(np.abs(curvatures), 1e-4)
        # A variance of zero is always a stationary point. Leave it if it is not a minimum.
        rotated_step = np.where(
            curvatures < -1e-3, np.copysign(np.abs(rotated_step) + 0.1, rotated_step), rotated_step
        )
        step = axes @ rotated_step / max(1.0, np.abs(rotated_step).max())
        if np.abs(step).max() < 3e-4:
            return point + step, True
        if np.abs(point + step).max() > _MAX_PARAMETER:
            break
        while (new_value := function(point + step)) >= value:
            step /= 2
            if np.abs(step).max() < 1e-6:
                return point, True
        point, value = point + step, new_value
    return point, False


def _estimate_derivatives(
    function: Callable[[FloatArray], float],
    point: FloatArray,
    value: float,
    hessian: FloatArray | None,
) -> tuple[FloatArray, FloatArray]:
    """Return the gradient and the Hessian. Given `hessian`, forward differences suffice."""
    size = len(point)
    steps, up, down = _DIFFERENCE_STEP * np.eye(size), np.empty(size), np.empty(size)
    differences = np.empty((size, size))
    # In this order, successive points often share the first factor's parameters, and so its
    # Schur complement.
    for i in reversed(range(size)):
        up[i] = function(point + steps[i])
        if hessian is None:
            for j in range(i + 1, size):
                joint = function(point + steps[i] + steps[j])
                differences[i, j] = differences[j, i] = joint - up[i] - up[j] + value
            down[i] = function(point - steps[i])
            differences[i, i] = up[i] + down[i] - 2 * value
    if hessian is not None:
        return (up - value) / _DIFFERENCE_STEP - _DIFFERENCE_STEP * np.diag(hessian) / 2, hessian
    return (up - down) / (2 * _DIFFERENCE_STEP), differences / _DIFFERENCE_STEP**2
