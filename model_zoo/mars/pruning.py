"""Pruning MARS: the best subset of each size, scored by GCV or on held-out rows."""

from dataclasses import dataclass

import numpy as np

from cv_schemes.typing import FloatArray, IndexArray
from model_zoo.base import TrainingData
from model_zoo.linalg.irls import fit_irls
from model_zoo.linalg.least_squares import CrossProducts, solve_least_squares
from model_zoo.linear.inputs import InputValues
from model_zoo.mars.basis import Term, build_term_matrix, compute_term_limits
from model_zoo.mars.forward_pass import ForwardPassSettings, run_forward_pass
from model_zoo.mars.orthonormal_basis import OrthonormalBasis
from model_zoo.sampling import sample_rows


@dataclass(frozen=True)
class PruningPath:
    """The terms of a forward pass, and the subset of each size (1, 2, ...) that pruning selects.

    Attributes
    ----------
    terms : list of Term
    matrix : array of shape (rows, terms)
    effective_rows : float
    subsets : list of arrays
        The term indices of each size.
    coefficients : array of shape (terms, sizes)
        The least-squares fit of each size to the working response.
    squared_errors : array of shape (sizes,)
    """

    terms: list[Term]
    matrix: FloatArray
    effective_rows: float
    subsets: list[IndexArray]
    coefficients: FloatArray
    squared_errors: FloatArray

    def compute_gcv(self, penalty: float) -> FloatArray:
        """Return Craven and Wahba's estimate of the error on independent rows, for each size.

        A term costs one parameter, and the forward step that added it `penalty` more: at most 1 if
        that step chose neither a knot nor a parent.

        Parameters
        ----------
        penalty : float

        Returns
        -------
        ndarray
        """
        step_costs = {}
        steps = [(term[:-1], term[-1].variable, term[-1].knot) for term in self.terms[1:]]
        for step, term in zip(steps, self.terms[1:], strict=True):
            is_plain = len(term) == 1 and term[0].shape in ("linear", "level")
            step_costs[step] = min(penalty, 1) if is_plain else penalty
        subset_steps = ({steps[j - 1] for j in subset[1:]} for subset in self.subsets)
        costs = [sum(step_costs[step] for step in used) for used in subset_steps]
        fraction = 1 - (np.arange(1, len(costs) + 1) + costs) / self.effective_rows
        errors = np.full(len(costs), np.inf)
        return np.divide(self.squared_errors, fraction**2, out=errors, where=fraction > 0)


def fit_pruning_path(
    values: InputValues,
    training: TrainingData,
    rows: IndexArray | slice,
    growth: ForwardPassSettings,
) -> PruningPath:
    """Run the forward and backward passes.

    Parameters
    ----------
    values : InputValues
        The inputs of all training rows.
    training : TrainingData
    rows : array of int or slice
        The training rows to use.
    growth
        The settings of the forward pass.

    Returns
    -------
    PruningPath
    """
    y, w, offset = training.y[rows], training.w[rows], training.offset[rows]
    values, family = values[rows], training.family

    def fit_working_response(link: FloatArray) -> PruningPath:
        z, weights = family.compute_working_response(y, w, link)
        response, sample = z - offset, _select_forward_rows(weights, growth.max_rows)
        basis = OrthonormalBasis(
            values[sample], response[sample], weights[sample], w[sample], growth.max_terms
        )
        if values.width and np.ptp(response[sample]) > 0:
            run_forward_pass(basis, growth)
        matrix = build_term_matrix(basis.terms, values)
        pruned = _eliminate_columns(matrix, response, weights)
        effective_rows = basis.effective_rows * (values.row_count / basis.values.row_count)
        return PruningPath(basis.terms, matrix, effective_rows, *pruned)

    if family.is_least_squares:
        return fit_working_response(y)
    intercept = family.link(np.average(y, weights=w, keepdims=True)) - offset.mean()
    if np.ptp(offset) > 0 or np.ptp(y) == 0:
        intercept = fit_irls(np.ones((len(y), 1)), y, w, family, offset, start=intercept).coef
    path = fit_working_response(intercept + offset)
    if family.is_categorical:
        return path
    # That pass fitted the mean, on whose scale effects that add under the link look like products.
    pilot = path.matrix[:, path.subsets[np.argmin(path.compute_gcv(growth.penalty))]]
    return fit_working_response(fit_irls(pilot, y, w, family, offset).link)


def _select_forward_rows(weights: FloatArray, max_rows: float) -> IndexArray | slice:
    """Return all rows, or a random sample whose Kish effective size is about `max_rows`."""
    fraction = max_rows * (weights @ weights) / weights.sum() ** 2
    if not fraction < 1:
        return slice(None)
    return sample_rows(len(weights), int(np.ceil(fraction * len(weights))))


def _eliminate_columns(
    matrix: FloatArray, y: FloatArray, w: FloatArray
) -> tuple[list[IndexArray], FloatArray, FloatArray]:
    """Repeatedly drop the column that adds least, but never the intercept, which is the first.

    Returns the `subsets`, `coefficients` and `squared_errors` of a `PruningPath`.
    """
    width = matrix.shape[1]
    column_means, y_mean = w @ matrix / w.sum(), w @ y / w.sum()
    products = CrossProducts.from_matrix(matrix - column_means, y - y_mean, w)
    subsets, coefficients = [np.arange(width)], np.zeros((width, width))
    for size in range(width, 1, -1):
        columns = subsets[-1][1:]
        solution = solve_least_squares(products, order=columns)
        coefficients[:, size - 1] = solution.coef
        # Dropping an aliased column, whose variance is 0 here, adds no error.
        variances = np.diag(solution.compute_inverse())
        increases = solution.coef**2 / np.where(variances, variances, 1)
        subsets.append(np.delete(subsets[-1], 1 + np.argmin(increases[columns])))
    # Below this floor, differences between exact fits are rounding error.
    errors = np.maximum(products.yy - products.xy @ coefficients, 1e-10 * products.yy)
    coefficients[0] = y_mean - column_means @ coefficients
    return subsets[::-1], coefficients, errors


def compute_held_out_losses(
    values: InputValues, training: TrainingData, growth: ForwardPassSettings, max_size: int
) -> FloatArray:
    """Compute the held-out deviance of each size, over the inner splits.

    Knots are chosen again in each split; otherwise their selection would not be penalised.

    Parameters
    ----------
    values, training, growth
        As in `fit_pruning_path`.
    max_size : int
        The largest number of terms.

    Returns
    -------
    array of shape (max_size,)
    """
    y, w, offset, family = training.y, training.w, training.offset, training.family
    losses = np.zeros(max_size)
    for train, test in training.splits:
        path = fit_pruning_path(values, training, train, growth)
        coef = path.coefficients[:, :max_size]
        if not family.is_least_squares:
            coef, problem = np.zeros_like(coef), (y[train], w[train], family, offset[train])
            for j, subset in enumerate(path.subsets[:max_size]):
                start = coef[subset, j - 1] if j else None
                coef[subset, j] = fit_irls(path.matrix[:, subset], *problem, start=start).coef
        limits = compute_term_limits(path.terms, path.matrix)
        matrix = build_term_matrix(path.terms, values[test]).clip(*limits)
        means = family.inverse_link((matrix @ coef).T + offset[test])
        deviances = [w[test] @ family.deviance(y[test], mean) for mean in means]
        losses += np.pad(deviances, (0, max_size - len(deviances)), "edge")
    return np.maximum(losses, 1e-10 * losses[0])  # Exact fits tie, and the smallest is selected.
