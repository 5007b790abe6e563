"""Maximum likelihood for ordinal and multinomial regression, kept finite under separation.

statsmodels is the reference in the tests, and not the solver. `OrderedModel` and `MNLogit` take no
weights, sparse columns or aliased columns, and are slower than R (`benchmarks/speed/classes.py`).
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cv_schemes.typing import FloatArray, IndexArray
from model_zoo.linalg.class_likelihood import ClassLikelihood, Matrix, Offset
from model_zoo.linalg.irls import MAX_HALVINGS, MIN_DIVERGING_STEP
from model_zoo.linalg.least_squares import (
    RANK_TOLERANCE,
    CrossProducts,
    Solution,
    solve_least_squares,
)
from model_zoo.linalg.matrix import ModelMatrix

# On the Newton decrement, which is a step's squared length in standard errors.
TOLERANCE = 1e-8
# BFGS runs down to this decrement plus that per row. The finite estimates have then converged, and
# the information in any others is still above the rank tolerance.
APPROACH_TOLERANCE, APPROACH_TOLERANCE_PER_ROW = 1e-5, 1e-9
# The information is recomputed if a step multiplies the decrement by more than this ratio, which
# tends to 1 / e under separation. That costs several steps, so BFGS updates are tried first.
MAX_DECREMENT_RATIO, MIN_UPDATE_COUNT = 0.25, 4
MAX_STEPS = 200
MAX_DAMPED_STEP = 3.0
# A large table has at least `MIN_SAMPLE_RATIO` times the rows of a sample. That gives the
# information at `SAMPLED_STEP`, plus this weight of the initial one for columns that it misses.
SAMPLE_ROWS_PER_PARAMETER, MIN_SAMPLE_ROWS, MIN_SAMPLE_RATIO = 50, 3000, 3
SAMPLED_STEP, INITIAL_WEIGHT = 2, 0.02
# Correcting one separation can expose another.
MAX_CORRECTIONS = 5
# A finite estimate can take a few small steps that look like divergence.
MIN_DIVERGING_STEP_COUNT = 5
# A probability that diverges to 0 is below both of these when BFGS ends.
MAX_VANISHING, MIN_SETTLED = 0.1, 0.003


@dataclass(frozen=True)
class ClassFit:
    """A fitted ordinal or multinomial regression.

    Attributes
    ----------
    parameters : array
        In the likelihood's order; 0 for an aliased column.
    aliased : array of int
        The columns of the matrix that were left out.
    converged : bool
    is_diverging : array of bool
        The parameters that have no finite estimate.
    separated_row_count : int
        The number of rows for which the columns rule out a class.
    """

    parameters: FloatArray
    aliased: IndexArray
    converged: bool
    is_diverging: FloatArray
    separated_row_count: int = 0


def fit_classes(
    matrix: Matrix,
    y: FloatArray,
    w: FloatArray,
    likelihood: ClassLikelihood,
    offset: Offset = 0.0,
) -> ClassFit:
    """Maximise the weighted likelihood by Newton's method, with BFGS updates between Hessians.

    Under separation no finite maximum exists. The rows in which a class's probability tends to 0
    then share half an observation of that class (Haldane's correction), and the fit is repeated.

    Parameters
    ----------
    matrix : array of shape (rows, columns), or ModelMatrix
        The intercept first, and no absorbed factor.
    y, w : arrays of shape (rows,)
        The class codes, all of which occur, and positive weights.
    likelihood : ClassLikelihood
    offset : array or float
        Added to the linear predictor.

    Returns
    -------
    ClassFit

    Examples
    --------
    >>> from model_zoo.linalg.class_likelihood import MultinomialLogit
    >>> y = np.array([0, 1, 1, 2])
    >>> fit_classes(np.ones((4, 1)), y, np.ones(4), MultinomialLogit(3)).parameters.round(4)
    array([0.6931, 0.    ])
    """
    matrix = matrix if isinstance(matrix, ModelMatrix) else ModelMatrix.from_array(matrix)
    products = matrix.compute_cross_products(w, w)
    aliased = solve_least_squares(products, order=matrix.order).aliased
    columns = likelihood.get_parameter_columns(matrix.width)
    active = np.flatnonzero(~np.isin(columns, aliased))
    scales = np.sqrt(np.diag(products.xx))[columns]
    shares = np.bincount(y.astype(np.intp), w) / w.sum()
    information = likelihood.compute_null_information(shares, products.xx / w.mean())
    offset = np.broadcast_to(offset, len(y))
    problem = _ClassProblem(matrix, y.astype(np.intp), w / w.mean(), offset, likelihood, active)
    is_diverging, separated_row_count = np.zeros(len(columns), dtype=bool), 0
    for _ in range(MAX_CORRECTIONS + 1):
        parameters, step, converged, is_separated = problem.maximize(information)
        if is_separated is None:
            break
        change = np.abs(step) * scales
        is_diverging |= change > 1e-3 * change.max()
        separated_row_count = separated_row_count or int(is_separated.any(axis=1).sum())
        problem = problem.add_half_observations(is_separated)
    return ClassFit(parameters, aliased, converged, is_diverging, separated_row_count)


class _Point(NamedTuple):
    parameters: FloatArray
    loss: float
    score: FloatArray


@dataclass(frozen=True)
class _ClassProblem:
    matrix: ModelMatrix
    y: IndexArray
    w: FloatArray
    offset: FloatArray
    likelihood: ClassLikelihood
    active: IndexArray
    is_damped: bool = False

    def maximize(
        self, initial: FloatArray
    ) -> tuple[FloatArray, FloatArray, bool, FloatArray | None]:
        """Return the parameters, the last step, whether they converged, and any separated cells.

        `initial` approximates the information at the start. Only full Newton steps show whether an
        estimate diverges, so they finish every fit but a large one that cannot have diverged.
        """
        point, step, is_regular = self._approach_maximum(initial)
        if is_regular:
            return point.parameters + step, step, True, None
        moving_count, is_stale = 0, True
        for _ in range(MAX_STEPS):
            parameters = point.parameters
            if is_stale:
                information = self._compute_information(point)
                is_informed = np.diag(information) > RANK_TOLERANCE * np.diag(initial)
                active = self.active[is_informed[self.active]]
                solution = _factorize_information(information, active)
            is_recomputed, is_stale = is_stale, True
            step = solution.multiply_inverse(point.score)
            if (decrement := step @ point.score) < self._approach_tolerance:
                # A direction without information has diverged, unless a long step overshot.
                lost = np.zeros(len(step))
                lost[solution.aliased] = parameters[solution.aliased]
                if lost.any() and not self.is_damped:
                    return replace(self, is_damped=True).maximize(initial)
                direction = step + lost - solution.multiply_inverse(information @ lost)
                cells = self._find_vanishing_cells(parameters, direction)
                moving_count = moving_count + 1 if cells.any() else 0
                if moving_count >= (1 if lost.any() else MIN_DIVERGING_STEP_COUNT):
                    cells = self._drop_outliers(cells, direction)
                    if cells.any():
                        return parameters, direction, False, cells
                if decrement < TOLERANCE and (lost.any() or not moving_count):
                    # Without separation, a lost direction is a loss of precision to an outlier.
                    return parameters + step, step, not lost.any(), None
                # So short a step hardly changes the information, which then serves one more.
                is_stale = bool(not is_recomputed or lost.any() or moving_count)
            if (following := self._search_line(point, step)) is None:
                break
            point = following
        return point.parameters, step, False, None

    @property
    def _approach_tolerance(self) -> float:
        return APPROACH_TOLERANCE + APPROACH_TOLERANCE_PER_ROW * len(self.y)

    def _approach_maximum(self, initial: FloatArray) -> tuple[_Point, FloatArray, bool]:
        """Return a point near the maximum, its next step, and whether that step can end the fit."""
        point, previous = self._evaluate_point(self._initialize_parameters()), np.inf
        solution = _factorize_information(initial, self.active)
        updates: list[tuple[FloatArray, FloatArray]] = []
        sample = self._draw_sample()
        for index in range(MAX_STEPS):
            if sample and index == SAMPLED_STEP:
                information = sample._compute_information(point) + INITIAL_WEIGHT * initial
                solution = _factorize_information(information, self.active)
                updates, previous = [], np.inf
            step = _multiply_inverse(
                solution, updates, point.score, _estimate_scale(solution, updates)
            )
            if step @ point.score < self._approach_tolerance:
                return point, step, bool(sample and sample._is_determined(point.parameters))
            if (
                step @ point.score > MAX_DECREMENT_RATIO * previous
                and len(updates) >= MIN_UPDATE_COUNT
            ):
                solution = _factorize_information(self._compute_information(point), self.active)
                step, updates = solution.multiply_inverse(point.score), []
            previous = float(step @ point.score)
            if (following := self._search_line(point, step)) is None:
                break
            change, decrease = (
                following.parameters - point.parameters,
                point.score - following.score,
            )
            if change @ decrease > 0:
                updates.append((change, decrease))
            point = following
        return point, step, False

    def _evaluate_point(self, parameters: FloatArray) -> _Point:
        data = self.matrix, self.y, self.w
        return _Point(parameters, *self.likelihood.compute_loss(*data, parameters, self.offset))

    def _compute_information(self, point: _Point) -> FloatArray:
        data = self.matrix, self.y, self.w
        return self.likelihood.compute_information(*data, point.parameters, self.offset)

    def _search_line(self, point: _Point, step: FloatArray) -> _Point | None:
        """Halve `step` until it does not raise the loss of `point`; None if it always does."""
        if self.is_damped:  # A linear predictor may at most double, so that an outlier's can grow.
            link = self.likelihood.compute_link(self.matrix, point.parameters, self.offset)[0]
            change = self.likelihood.compute_link(self.matrix, step)[0]
            step = step / max(1, np.max(np.abs(change) / np.maximum(np.abs(link), MAX_DAMPED_STEP)))
        for count in range(MAX_HALVINGS):
            following = self._evaluate_point(point.parameters + step / 2**count)
            if following.loss <= point.loss * (1 + 1e-12):
                return following
        return None

    def _is_determined(self, parameters: FloatArray) -> bool:
        """Whether the rows without a probability near 0 span the active columns.

        No estimate can then have diverged.
        """
        link = self.likelihood.compute_link(self.matrix, parameters, self.offset)
        is_settled = self.likelihood.compute_log_probabilities(*link).min(axis=1) > np.log(
            MIN_SETTLED
        )
        products = self.matrix.compute_cross_products(self.w, self.w * is_settled)
        columns = np.unique(self.likelihood.get_parameter_columns(self.matrix.width)[self.active])
        return len(solve_least_squares(products, order=columns).active_indices) == len(columns)

    def add_half_observations(self, is_separated: FloatArray) -> _ClassProblem:
        """Return the problem with one more row per true cell of the (rows, classes) mask."""
        rows, codes = np.nonzero(is_separated)
        weights = 0.5 * self.w[rows] / (self.w @ is_separated + 1)[codes]
        indices = np.r_[: len(self.y), rows]
        y, w = np.r_[self.y, codes], np.r_[self.w, weights]
        return replace(self, matrix=self.matrix[indices], y=y, w=w, offset=self.offset[indices])

    def _initialize_parameters(self) -> FloatArray:
        parameters = self.likelihood.estimate_intercepts(self.y, self.w, self.matrix.width)
        coef, thresholds = self.likelihood.split_parameters(parameters)
        coef[0] -= self.offset.mean()
        return self.likelihood.join_parameters(coef, thresholds)

    def _draw_sample(self) -> _ClassProblem | None:
        """Return a sample of the rows with their total weight; None unless the table is large."""
        size = max(MIN_SAMPLE_ROWS, SAMPLE_ROWS_PER_PARAMETER * len(self.active))
        if len(self.y) < MIN_SAMPLE_RATIO * size:
            return None
        rows = np.sort(np.random.default_rng(0).integers(len(self.y), size=size))
        w, offset = self.w[rows] * len(self.y) / size, self.offset[rows]
        return replace(self, matrix=self.matrix[rows], y=self.y[rows], w=w, offset=offset)

    def _find_vanishing_cells(self, parameters: FloatArray, step: FloatArray) -> FloatArray:
        """Mask, with shape (rows, classes), the probabilities near 0 that `step` still changes."""
        before, after = (
            self.likelihood.compute_log_probabilities(
                *self.likelihood.compute_link(self.matrix, values, self.offset)
            )
            for values in (parameters, parameters + step)
        )
        return (np.abs(after - before) > MIN_DIVERGING_STEP) & (before < np.log(MAX_VANISHING))

    def _drop_outliers(self, is_vanishing: FloatArray, step: FloatArray) -> FloatArray:
        """Keep the cells whose change the other rows do not determine, unlike an outlier's."""
        is_settled = ~is_vanishing.any(axis=1)
        products = self.matrix.compute_cross_products(self.w, self.w * is_settled)
        solution = solve_least_squares(products, order=self.matrix.order)
        change = self.likelihood.split_parameters(step)[0]
        free = self.matrix @ (change - solution.multiply_inverse(products.xx @ change))
        return is_vanishing & (np.abs(free).max(axis=1, keepdims=True) > MIN_DIVERGING_STEP / 10)


def _factorize_information(information: FloatArray, active: IndexArray) -> Solution:
    products = CrossProducts(information, np.zeros(len(information)), 0.0, 0.0)
    return solve_least_squares(products, order=active)


def _estimate_scale(solution: Solution, updates: list[tuple[FloatArray, FloatArray]]) -> float:
    """Return the factor by which `solution` overstated the curvature along the last update."""
    if not updates:
        return 1.0
    step, decrease = updates[-1]
    return float(step @ decrease / (decrease @ solution.multiply_inverse(decrease)))


def _multiply_inverse(
    solution: Solution,
    updates: list[tuple[FloatArray, FloatArray]],
    score: FloatArray,
    scale: float,
) -> FloatArray:
    """Divide `score` by the information in `solution` over `scale`, after its BFGS `updates`.

    Each update is a step and the decrease of the score over it (Nocedal 1980).
    """
    if not updates:
        return scale * solution.multiply_inverse(score)
    step, decrease = updates[-1]
    ratio = step @ score / (step @ decrease)
    result = _multiply_inverse(solution, updates[:-1], score - ratio * decrease, scale)
    return result + (ratio - decrease @ result / (step @ decrease)) * step
