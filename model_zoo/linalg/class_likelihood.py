"""The likelihoods of proportional odds and of the multinomial logit, with their derivatives.

In every function, `matrix` is an array of shape (rows, columns) or a `ModelMatrix`, with the
intercept first. `y` holds class codes from 0, `w` the row weights, and `parameters` is one vector.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from cv_schemes.families import Family
from cv_schemes.typing import FloatArray, IndexArray
from model_zoo.linalg.matrix import ModelMatrix

type Matrix = FloatArray | ModelMatrix
type Offset = FloatArray | float

# The product of two logistic probabilities at this distance from 0 does not underflow.
MAX_EXPONENT = 300.0


@dataclass(frozen=True)
class ClassLikelihood(ABC):
    """A regression model of `class_count` classes, each of which has training rows.

    The parameters amount to a matrix of coefficients, with one column per linear predictor, and
    to any thresholds. A `link` holds the linear predictors, with shape (rows, `link_count`).
    """

    class_count: int

    @property
    @abstractmethod
    def link_count(self) -> int:
        """The number of linear predictors per row."""

    @abstractmethod
    def split_parameters(self, parameters: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the coefficients, of shape (columns, `link_count`), and the thresholds."""

    @abstractmethod
    def join_parameters(self, coef: FloatArray, thresholds: FloatArray) -> FloatArray:
        """Return the parameters of the model with `coef` and `thresholds`."""

    @abstractmethod
    def get_parameter_columns(self, width: int) -> IndexArray:
        """Return each parameter's column in a matrix of `width` columns; 0 for a threshold."""

    @abstractmethod
    def get_parameter_classes(self, width: int) -> IndexArray:
        """Return each parameter's class, for `width` columns; -1 if all classes share it."""

    @abstractmethod
    def estimate_intercepts(self, y: FloatArray, w: FloatArray, width: int) -> FloatArray:
        """Return the parameters for `width` columns that fit the class shares, with slopes of 0."""

    @abstractmethod
    def compute_null_information(self, shares: FloatArray, gram: FloatArray) -> FloatArray:
        """Return the expected information at slopes of 0, from the class `shares` and X'WX."""

    @abstractmethod
    def compute_log_probabilities(self, link: FloatArray, thresholds: FloatArray) -> FloatArray:
        """Return the log probabilities for `link` and `thresholds`, of shape (rows, classes)."""

    @abstractmethod
    def compute_loss(
        self, matrix: Matrix, y: FloatArray, w: FloatArray, parameters: FloatArray, offset: Offset
    ) -> tuple[float, FloatArray]:
        """Return minus the log likelihood, which is half the deviance, and the summed scores."""

    @abstractmethod
    def compute_scores(
        self, matrix: FloatArray, y: FloatArray, parameters: FloatArray, offset: Offset = 0.0
    ) -> FloatArray:
        """Return the gradient of each row's log likelihood, of shape (rows, parameters)."""

    @abstractmethod
    def compute_information(
        self,
        matrix: Matrix,
        y: FloatArray,
        w: FloatArray,
        parameters: FloatArray,
        offset: Offset = 0.0,
    ) -> FloatArray:
        """Return minus the Hessian of the weighted log likelihood."""

    def compute_link(
        self, matrix: Matrix, parameters: FloatArray, offset: Offset = 0.0
    ) -> tuple[FloatArray, FloatArray]:
        """Return the linear predictors, with `offset`, and the thresholds."""
        coef, thresholds = self.split_parameters(parameters)
        link = _wrap_matrix(matrix) @ coef
        if np.any(offset):
            link += np.reshape(offset, (-1, 1))
        return link, thresholds

    def compute_probabilities(
        self, matrix: Matrix, parameters: FloatArray, offset: Offset = 0.0
    ) -> FloatArray:
        """Return the probability of each class, of shape (rows, classes)."""
        link, thresholds = self.compute_link(matrix, parameters, offset)
        return np.exp(self.compute_log_probabilities(link, thresholds))


class ProportionalOdds(ClassLikelihood):
    """logit P(y <= k) = threshold[k] - x @ slopes, as in `MASS::polr` (McCullagh 1980).

    The parameters are the thresholds, then the slopes. With the logistic function F, a class
    between the thresholds a < b has the probability F(b - link) F(link - a) (1 - exp(a - b)).
    Unlike a difference of two values of F, that product keeps its precision in the tails.
    """

    @property
    def link_count(self) -> int:
        return 1

    def split_parameters(self, parameters: FloatArray) -> tuple[FloatArray, FloatArray]:
        count = self.class_count - 1
        return np.r_[0.0, parameters[count:]][:, None], parameters[:count]

    def join_parameters(self, coef: FloatArray, thresholds: FloatArray) -> FloatArray:
        return np.r_[thresholds - coef[0, 0], coef[1:, 0]]

    def get_parameter_columns(self, width: int) -> IndexArray:
        return np.r_[np.zeros(self.class_count - 1, dtype=np.intp), 1:width]

    def get_parameter_classes(self, width: int) -> IndexArray:
        return np.r_[: self.class_count - 1, np.full(width - 1, -1)]

    def estimate_intercepts(self, y: FloatArray, w: FloatArray, width: int) -> FloatArray:
        totals = np.bincount(y.astype(np.intp), w, self.class_count)
        odds = np.cumsum(totals)[:-1] / np.cumsum(totals[::-1])[-2::-1]
        return np.r_[np.log(odds), np.zeros(width - 1)]

    def compute_null_information(self, shares: FloatArray, gram: FloatArray) -> FloatArray:
        below = np.cumsum(shares)[:-1]
        derivatives = -np.diff(np.diag(below * (1 - below)), axis=1, prepend=0, append=0)
        corner = derivatives / shares @ derivatives.T
        border = -np.outer(corner.sum(axis=1), gram[0, 1:])
        return np.block([[corner * gram[0, 0], border], [border.T, corner.sum() * gram[1:, 1:]]])

    def compute_log_probabilities(self, link: FloatArray, thresholds: FloatArray) -> FloatArray:
        distance = thresholds - link
        log_below = -np.logaddexp(0, -distance)
        result = np.zeros((len(link), self.class_count))
        result[:, :-1] += log_below
        result[:, 1:] += log_below - distance
        result[:, 1:-1] += np.log(-np.expm1(-np.diff(thresholds)))
        return result

    def compute_tails(
        self, y: FloatArray, link: FloatArray, thresholds: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return each row's probability of at most and of at least its class `y`.

        `link` has shape (rows,). Their difference is the derivative of the log likelihood in it.
        """
        codes, bounds = y.astype(np.intp, copy=False), np.r_[-np.inf, thresholds, np.inf]
        at_most, at_least = link - bounds[1:].take(codes), bounds.take(codes) - link
        for tail in (at_most, at_least):
            np.exp(np.clip(tail, -MAX_EXPONENT, MAX_EXPONENT, out=tail), out=tail)
            tail += 1
            np.reciprocal(tail, out=tail)
        return at_most, at_least

    def compute_loss(
        self, matrix: Matrix, y: FloatArray, w: FloatArray, parameters: FloatArray, offset: Offset
    ) -> tuple[float, FloatArray]:
        link, thresholds = self.compute_link(matrix, parameters, offset)
        if not (np.diff(thresholds) > 0).all():
            return np.inf, np.zeros(len(parameters))
        at_most, at_least = self.compute_tails(y, link[:, 0], thresholds)
        totals, gap_slopes = self._sum_by_class(y, w), _compute_gap_slopes(thresholds)
        loss = totals @ np.log1p(gap_slopes) - w @ np.log(at_most * at_least)
        upper = self._sum_by_class(y, w * (1 - at_most)) + totals * gap_slopes
        lower = self._sum_by_class(y, w * (1 - at_least)) + totals * gap_slopes
        slopes = _wrap_matrix(matrix).multiply_transposed(w * (at_most - at_least))
        return float(loss), np.r_[upper[:-1] - lower[1:], slopes[1:]]

    def compute_scores(
        self, matrix: FloatArray, y: FloatArray, parameters: FloatArray, offset: Offset = 0.0
    ) -> FloatArray:
        link, thresholds = self.compute_link(matrix, parameters, offset)
        at_most, at_least = self.compute_tails(y, link[:, 0], thresholds)
        rows, codes = np.arange(len(y)), y.astype(np.intp)
        gap_slopes = _compute_gap_slopes(thresholds)[codes]
        by_bound = np.zeros((len(y), self.class_count + 1))
        by_bound[rows, codes + 1] = 1 - at_most + gap_slopes
        by_bound[rows, codes] = at_least - 1 - gap_slopes
        return np.hstack([by_bound[:, 1:-1], matrix[:, 1:] * (at_most - at_least)[:, None]])

    def compute_information(
        self,
        matrix: Matrix,
        y: FloatArray,
        w: FloatArray,
        parameters: FloatArray,
        offset: Offset = 0.0,
    ) -> FloatArray:
        matrix = _wrap_matrix(matrix)
        link, thresholds = self.compute_link(matrix, parameters, offset)
        tails = self.compute_tails(y, link[:, 0], thresholds)
        upper, lower = (w * tail * (1 - tail) for tail in tails)
        gap_slopes = _compute_gap_slopes(thresholds)
        gaps = self._sum_by_class(y, w) * gap_slopes * (1 + gap_slopes)
        rows, codes = np.arange(len(y)), y.astype(np.intp)
        by_bound = np.zeros((self.class_count + 1, len(y)))
        by_bound[codes + 1, rows], by_bound[codes, rows] = upper, lower
        border = -_multiply_transposed(matrix, by_bound[1:-1])
        corner = np.diag(gaps[:-1] + gaps[1:] + by_bound[1:-1].sum(axis=1))
        corner -= np.diag(gaps[1:-1], 1) + np.diag(gaps[1:-1], -1)
        gram = matrix.compute_cross_products(upper, upper + lower).xx
        return np.block([[corner, border[:, 1:]], [border[:, 1:].T, gram[1:, 1:]]])

    def _sum_by_class(self, y: FloatArray, values: FloatArray) -> FloatArray:
        return np.bincount(y.astype(np.intp, copy=False), values, self.class_count)


class MultinomialLogit(ClassLikelihood):
    """log P(y = k) / P(y = 0) = x @ coefficients[k], as in `nnet::multinom`.

    The parameters are the coefficients of class 1, then those of class 2, and so on.
    """

    @property
    def link_count(self) -> int:
        return self.class_count - 1

    def split_parameters(self, parameters: FloatArray) -> tuple[FloatArray, FloatArray]:
        width = len(parameters) // max(self.link_count, 1)
        return parameters.reshape(self.link_count, width).T, parameters[:0]

    def join_parameters(self, coef: FloatArray, thresholds: FloatArray) -> FloatArray:
        return coef.T.ravel()

    def get_parameter_columns(self, width: int) -> IndexArray:
        return np.tile(np.arange(width), self.link_count)

    def get_parameter_classes(self, width: int) -> IndexArray:
        return np.repeat(np.arange(1, self.class_count), width)

    def estimate_intercepts(self, y: FloatArray, w: FloatArray, width: int) -> FloatArray:
        totals = np.bincount(y.astype(np.intp), w, self.class_count)
        parameters = np.zeros(self.link_count * width)
        parameters[::width] = np.log(totals[1:] / totals[0])
        return parameters

    def compute_null_information(self, shares: FloatArray, gram: FloatArray) -> FloatArray:
        return np.kron(np.diag(shares[1:]) - np.outer(shares[1:], shares[1:]), gram)

    def compute_log_probabilities(self, link: FloatArray, thresholds: FloatArray) -> FloatArray:
        logits = _shift_logits(link)
        logits -= np.log(np.exp(logits).sum(axis=0))
        return logits.T

    def compute_loss(
        self, matrix: Matrix, y: FloatArray, w: FloatArray, parameters: FloatArray, offset: Offset
    ) -> tuple[float, FloatArray]:
        cells = _shift_logits(self.compute_link(matrix, parameters, offset)[0])
        observed = y.astype(np.intp, copy=False) * len(y) + np.arange(len(y))
        loss = -(w @ cells.take(observed))
        totals = np.exp(cells, out=cells).sum(axis=0)
        cells *= -w / totals
        np.add.at(cells.reshape(-1), observed, w)
        scores = _multiply_transposed(_wrap_matrix(matrix), cells[1:])
        return float(loss + w @ np.log(totals)), scores.ravel()

    def compute_scores(
        self, matrix: FloatArray, y: FloatArray, parameters: FloatArray, offset: Offset = 0.0
    ) -> FloatArray:
        residuals = -self.compute_probabilities(matrix, parameters, offset)
        residuals[np.arange(len(y)), y.astype(np.intp)] += 1
        return (residuals[:, 1:, None] * matrix[:, None, :]).reshape(len(y), -1)

    def compute_information(
        self,
        matrix: Matrix,
        y: FloatArray,
        w: FloatArray,
        parameters: FloatArray,
        offset: Offset = 0.0,
    ) -> FloatArray:
        matrix = _wrap_matrix(matrix)
        probabilities = self.compute_probabilities(matrix, parameters, offset).T
        blocks = np.zeros((self.class_count, matrix.width) * 2)
        for j, k in combinations(range(self.class_count), 2):
            gram = matrix.compute_cross_products(w, w * probabilities[j] * probabilities[k]).xx
            blocks[j, :, k] = blocks[k, :, j] = -gram
            blocks[j, :, j] += gram
            blocks[k, :, k] += gram
        return blocks[1:, :, 1:].reshape(len(parameters), -1)


def build_likelihood(family: Family, class_count: int) -> ClassLikelihood:
    """Return the regression model of a multiclass family.

    Parameters
    ----------
    family : Family
    class_count : int

    Returns
    -------
    ClassLikelihood
    """
    return (ProportionalOdds if family.is_ordered else MultinomialLogit)(class_count)


def _wrap_matrix(matrix: Matrix) -> ModelMatrix:
    return matrix if isinstance(matrix, ModelMatrix) else ModelMatrix.from_array(matrix)


def _multiply_transposed(matrix: ModelMatrix, vectors: FloatArray) -> FloatArray:
    """Return `vectors`, of shape (count, rows), times `matrix`, which has no binned columns."""
    product = np.empty((len(vectors), matrix.width))
    product[:, matrix.dense_block.indices] = (matrix.dense_block.values @ vectors.T).T
    if matrix.sparse_block is not None:
        product[:, matrix.sparse_block.indices] = vectors @ matrix.sparse_block.values
    return product


def _compute_gap_slopes(thresholds: FloatArray) -> FloatArray:
    """Return, by class, the derivative of log(1 - exp(-gap)) in the gap between its thresholds."""
    return np.r_[0.0, 1 / np.expm1(np.minimum(np.diff(thresholds), MAX_EXPONENT)), 0.0]


def _shift_logits(link: FloatArray) -> FloatArray:
    """Return the log odds of all classes against the likeliest, of shape (classes, rows)."""
    logits = np.empty((link.shape[1] + 1, len(link)))
    logits[0] = -link.max(axis=1, initial=0)
    np.add(link.T, logits[0], out=logits[1:])
    return logits
