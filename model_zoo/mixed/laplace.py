"""Generalised linear mixed models, by maximum likelihood.

The random effects are integrated out by Laplace's approximation, as in lme4, or for a single
random intercept by adaptive Gauss-Hermite quadrature. Both have an analytic gradient, so the cost
hardly grows with the number of coefficients. Laplace's method uses the observed Hessian, as glmmTMB
does. An unknown dispersion or shape is estimated in turn with the rest.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import linalg, optimize, special

from cv_schemes.typing import FloatArray
from model_zoo.base import TrainingData
from model_zoo.mixed.random_effects import MixedFit, RandomBlock, RandomDesign
from model_zoo.mixed.rotated_columns import Columns

# An exact fit has a dispersion of 0, by which the weights cannot be divided.
MIN_DISPERSION = 1e-10
_MAX_STANDARD_DEVIATION = 30.0
_QUADRATURE_NODE_COUNT = 25
# A row's log curvature changes no faster than its linear predictor. So a Newton step that changes
# no linear predictor by more than this lowers the loss, and needs no line search.
_MAX_SAFE_CHANGE = 1.0
# The search for the mode ends with a step that changes no linear predictor by more than this. That
# step is applied to first order, without another pass over the rows.
_MODE_TOLERANCE = 1e-6
# The tolerance is on the logarithm of the dispersion.
_MAX_DISPERSION_ROUNDS, _DISPERSION_TOLERANCE = 30, 2e-3

# A value, and its gradients in the rows' linear predictors and in the scaled random design.
type _Evaluation = tuple[float, FloatArray, FloatArray]


def fit_laplace(
    training: TrainingData,
    columns: Columns,
    blocks: Sequence[RandomBlock],
    penalty_root: FloatArray,
    start: FloatArray,
    dispersion: float,
    observed: FloatArray,
    use_quadrature: bool = False,
) -> MixedFit:
    """Maximise the marginal likelihood.

    Parameters
    ----------
    training : TrainingData
        The outcome, weights, offset and family.
    columns, penalty_root
        Those of a `FixedColumns`.
    blocks : sequence of RandomBlock
    start, dispersion : ndarray, float
        The coefficients and the dispersion of a fit without the random terms.
    observed : ndarray
        The outcome before any correction for separation. The shape depends on its exact zeros.
    use_quadrature : bool
        Whether to integrate by quadrature. `blocks` must then hold one effect.

    Returns
    -------
    MixedFit
    """
    family, y, w = training.family, training.y, training.w / dispersion
    mean = family.inverse_link(columns.multiply(start) + training.offset)
    gradient, hessian = family.compute_gradients(y, mean)
    weights = w * np.maximum(hessian, 1e-3 * hessian.max())
    design = RandomDesign(blocks, weights)
    initial = design.initialize_parameters(-w * gradient / weights, weights)
    parameters, coef = np.minimum(initial, np.arcsinh(1.5 / design.scale)), start
    for _ in range(_MAX_DISPERSION_ROUNDS):
        scaled = replace(training, family=family, w=training.w / dispersion)
        likelihood = _Likelihood(scaled, columns, design, penalty_root.T @ penalty_root)
        fit, parameters = _maximize_likelihood(likelihood, coef, parameters, use_quadrature)
        fit, coef = replace(fit, family=family, dispersion=dispersion), fit.coef
        if family.known_dispersion and not family.has_free_shape:
            return fit
        mean = family.inverse_link(likelihood.link)
        state = observed, training.w, mean, likelihood.compute_leverage()
        family = family.estimate_shape(*state)
        dispersion = max(family.estimate_likelihood_dispersion(*state), MIN_DISPERSION)
        is_stable = abs(np.log(dispersion / fit.dispersion)) < _DISPERSION_TOLERANCE
        if is_stable and family is fit.family:
            return fit
    return replace(fit, converged=False)


def _maximize_likelihood(
    likelihood: _Likelihood, start: FloatArray, initial: FloatArray, use_quadrature: bool
) -> tuple[MixedFit, FloatArray]:
    """Return the fit from the coefficients `start` and the parameters `initial`, and its own."""
    design, columns = likelihood.design, likelihood.columns
    limits = np.arcsinh(_MAX_STANDARD_DEVIATION / design.scale)
    integrate = likelihood.integrate_quadrature if use_quadrature else likelihood.integrate_laplace

    # The optimiser works in units of standard errors, where the Hessian is close to the identity.
    # A level's information on a parameter is about 2 tanh(parameter)^2; the floor keeps it off 0.
    level_information = 2 * max(np.tanh(np.abs(initial).max()), 0.4) ** 2
    scale, coef_count = 1 / np.sqrt(level_information * design.level_counts), len(start)
    likelihood.find_mode(start, initial)
    precision_root = linalg.cholesky(likelihood.compute_information() + likelihood.penalty)
    solve_root = partial(linalg.solve_triangular, precision_root, check_finite=False)

    def unpack_point(point: FloatArray) -> tuple[FloatArray, FloatArray]:
        return start + solve_root(point[:coef_count]), initial + scale * point[coef_count:]

    def evaluate_objective(point: FloatArray) -> tuple[float, FloatArray]:
        coef, parameters = unpack_point(point)
        value, by_row, by_value = integrate(coef, parameters)
        by_coef = columns.multiply_transposed(by_row) + likelihood.penalty @ coef
        by_root = design.values.T.dot(by_value)[design.parameter_cells]
        by_parameter = by_root * design.scale * np.cosh(parameters)
        value += float(coef @ likelihood.penalty @ coef) / 2
        return value, np.r_[solve_root(by_coef, trans="T"), scale * by_parameter]

    optimum = optimize.minimize(
        evaluate_objective,
        np.zeros(coef_count + len(initial)),
        jac=True,
        method="L-BFGS-B",
        bounds=[(None, None)] * coef_count
        + list(zip((-limits - initial) / scale, (limits - initial) / scale, strict=True)),
        options={"ftol": 1e-14, "gtol": 2e-5, "maxiter": 300, "maxcor": 30},
    )
    coef, parameters = unpack_point(optimum.x)
    likelihood.find_mode(coef, parameters)
    information = likelihood.compute_information()
    blocks = zip(
        design.split_effects(likelihood.normals), design.build_block_roots(parameters), strict=True
    )
    fit = MixedFit(
        coef=coef,
        coef_covariance=np.linalg.inv(information + likelihood.penalty),
        information=information,
        effects=[normals @ root.T for normals, root in blocks],
        covariances=design.compute_covariances(parameters),
        residual_variance=None,
        converged=bool(np.abs(optimum.jac).max() < 0.02),
    )
    return fit, parameters


class _Likelihood:
    """The negative marginal log likelihood. It keeps the state of the last `find_mode`."""

    def __init__(
        self, training: TrainingData, columns: Columns, design: RandomDesign, penalty: FloatArray
    ) -> None:
        self.y, self.w, self.offset = training.y, training.w, training.offset
        self.family, self.columns, self.design = training.family, columns, design
        self.normals = np.zeros(design.matrix.shape[1])
        self.point, self.loss = np.empty(0), np.inf
        # Laplace's value, the normals and the linear predictors at the best point so far.
        self.best = np.inf, self.normals, np.zeros(len(self.y))
        # The ridge keeps separated coefficients finite, and is negligible for the others.
        self.penalty = penalty + 1e-7 / len(self.y) * np.eye(len(penalty))

    def find_mode(self, coef: FloatArray, parameters: FloatArray) -> float:
        """Set `normals` to the conditional mode, and return the penalised loss there."""
        design, point = self.design, np.concatenate([coef, parameters])
        if np.array_equal(point, self.point):
            return self.loss
        # For one column, `@` is slow.
        self.values = design.values.dot(design.build_root(parameters))
        self.random = design.scatter_values(self.values)
        self.transposed = self.random.T
        self.fixed = self.columns.multiply(coef) + self.offset
        _, normals, best_link = self.best
        link = self.fixed + self.random @ normals
        # Start from the best mode so far, or from 0 if extreme `parameters` make that mode worse.
        if normals.any() and np.abs(link - best_link).max() > _MAX_SAFE_CHANGE:
            starts = (normals, link), (0 * normals, self.fixed)
            normals, link = min(starts, key=lambda start: self._compute_loss(*start))
        for _ in range(100):
            self.mean = self.family.inverse_link(link)
            gradient, hessian = self.family.compute_observed_gradients(self.y, self.mean)
            self.score, self.curvature = -self.w * gradient, self.w * hessian
            self.factor = design.compute_gram(self.values, self.curvature).factorise()
            descent = self.transposed @ self.score - normals
            step = self.factor.solve(descent)
            change = self.random @ step
            max_change = np.abs(change).max()
            if max_change < _MODE_TOLERANCE:
                break
            if max_change > _MAX_SAFE_CHANGE:
                fraction = self._search_line(normals, link, step, change)
                step, change = fraction * step, fraction * change
            normals, link = normals + step, link + change
        else:
            step, change = 0 * step, 0 * change
        deviance = self.w @ self.family.deviance(self.y, self.mean)
        self.loss = (deviance + normals @ normals - descent @ step) / 2
        self.score -= self.curvature * change
        self.point, self.last_change = point, change
        self.normals, self.link = normals + step, link + change
        mode = self.loss + self.factor.log_determinant / 2, self.normals, self.link
        self.best = min(self.best, mode, key=lambda mode: mode[0])
        return self.loss

    def integrate_laplace(self, coef: FloatArray, parameters: FloatArray) -> _Evaluation:
        value = self.find_mode(coef, parameters) + self.factor.log_determinant / 2
        columns, solved = self.design.column_indices, self._multiply_by_inverse()
        # The log determinant depends on the curvature, and that on the mode.
        curvature_slope = self.w * self.family.compute_hessian_slope(self.y, self.mean)
        determinant_slope = curvature_slope * np.einsum("ij,ij->i", solved, self.values) / 2
        value += determinant_slope @ self.last_change
        shift = self.factor.solve(self.transposed @ determinant_slope)
        by_row = determinant_slope - self.curvature * (self.random @ shift) - self.score
        by_value = by_row[:, None] * self.normals.take(columns)
        by_value += self.score[:, None] * shift.take(columns)
        by_value += self.curvature[:, None] * solved
        return value, by_row, by_value

    def integrate_quadrature(self, coef: FloatArray, parameters: FloatArray) -> _Evaluation:
        self.find_mode(coef, parameters)
        codes = self.design.column_indices[:, 0]
        deviation = np.sqrt(self.factor.compute_inverse().diagonal())
        nodes, masses = np.polynomial.hermite_e.hermegauss(_QUADRATURE_NODE_COUNT)
        points = self.normals + nodes[:, None] * deviation
        log_terms = (np.log(masses) + nodes**2 / 2)[:, None] + np.log(deviation) - points**2 / 2
        for log_term, point in zip(log_terms, points, strict=True):
            deviance = self.family.deviance(self.y, self._compute_mean(point))
            log_term -= np.bincount(codes, self.w * deviance) / 2
        by_row, by_value = np.zeros((2, len(codes)))
        for posterior, point in zip(special.softmax(log_terms, axis=0), points, strict=True):
            gradient = self.family.compute_gradients(self.y, self._compute_mean(point))[0]
            part = posterior[codes] * self.w * gradient
            by_row += part
            by_value += part * point[codes]
        return -special.logsumexp(log_terms, axis=0).sum(), by_row, by_value[:, None]

    def compute_leverage(self) -> FloatArray:
        """Return each row's hat value for the random effects, at the mode."""
        return self.curvature * np.einsum("ij,ij->i", self._multiply_by_inverse(), self.values)

    def compute_information(self) -> FloatArray:
        """Return the coefficients' information at the mode, given the variance parameters."""
        weighted = self.design.scatter_values(self.values * self.curvature[:, None])
        explained = self.factor.compute_quadratic_form(self.columns.multiply_transposed(weighted).T)
        return self.columns.compute_gram(self.curvature) - explained

    def _multiply_by_inverse(self) -> FloatArray:
        """Return the random design times the inverse precision, in the design's non-zero cells."""
        columns, inverse = self.design.column_indices, self.factor.compute_inverse()
        product = self.values * inverse.diagonal().take(columns)
        for a, b in zip(*np.triu_indices(columns.shape[1], 1), strict=True):
            cell = inverse[columns[:, a], columns[:, b]]
            product[:, a] += self.values[:, b] * cell
            product[:, b] += self.values[:, a] * cell
        return product

    def _compute_mean(self, normals: FloatArray) -> FloatArray:
        return self.family.inverse_link(self.fixed + self.random @ normals)

    def _compute_loss(self, normals: FloatArray, link: FloatArray) -> float:
        """Return the penalised loss at `normals`, whose linear predictors are `link`."""
        deviance = self.w @ self.family.deviance(self.y, self.family.inverse_link(link))
        return (deviance + normals @ normals) / 2

    def _search_line(
        self, normals: FloatArray, link: FloatArray, step: FloatArray, change: FloatArray
    ) -> float:
        """Return a fraction of `step` that lowers the loss. `step` adds `change` to `link`."""
        fraction, loss = 1.0, self._compute_loss(normals, link)
        for _ in range(40):
            new_loss = self._compute_loss(normals + fraction * step, link + fraction * change)
            if new_loss <= loss + 1e-9 * (1 + abs(loss)):
                break
            fraction /= 2
        return fraction
