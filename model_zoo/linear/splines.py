"""Regression on a fixed basis for each numeric variable, its size tuned in the scheme."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from cv_schemes.errors import InputError, require_names
from model_zoo.base import TrainingData
from model_zoo.formula import Centring, Design, Factor, Formula
from model_zoo.formula.factors import MAX_DEGREE, set_spline_df
from model_zoo.linalg.irls import fit_irls
from model_zoo.linalg.least_squares import compute_held_out_error, compute_split_products
from model_zoo.linalg.matrix import AbsorbingMatrix, ModelMatrix
from model_zoo.linear.classes import MAX_PARAMETERS, compute_held_out_losses
from model_zoo.linear.groups import Groups
from model_zoo.linear.linear import Linear, find_flexible_factors

SIZES = {
    "natural": (1, 2, 3, 4, 5, 6, 8, 10, 13, 16, 20),
    "bspline": (1, 2, 3, 4, 5, 6, 8, 10, 13, 16, 20),
    "polynomial": (1, 2, 3, 4, 5, 6, 7, 8, 10),
    "step": (1, 2, 3, 4, 6, 8, 11, 15, 20),
}
UNTUNED_SIZE = 3
# The search stops once this many larger sizes have not improved the held-out deviance.
EARLY_STOPPING_SIZES = 3
# A larger basis must reduce that deviance by the fraction MIN_GAIN_ROWS / rows, or by 1%.
MIN_GAIN_ROWS = 3
MAX_COLUMNS = 1000
MAX_TUNING_ROWS = 50_000
# With this many events, each inner fold's fit is one Newton step from the fit to all rows.
ONE_STEP_MIN_EVENTS, ONE_STEP_EVENTS_PER_COLUMN = 3000, 30


@dataclass(eq=False, repr=False, kw_only=True)
class Splines(Linear):
    """Linear regression in which each bare numeric column gets a flexible basis.

    All columns share one size, the one that predicts the held-out rows of `cv` best. The size of
    `cr(x)`, `ns(x)` and `bs(x)` is tuned too, if the formula leaves it out. Other terms stay as
    they are written.

    Parameters
    ----------
    formula, family, cv
        As in `Model`.
    basis : {"natural", "bspline", "polynomial", "step"}
        Knots and steps are at quantiles. Past the training range, splines continue linearly,
        steps stay flat, and polynomials remain polynomials.
    size : int, optional
        Columns per variable. By default it is tuned.

    Attributes
    ----------
    size_ : int
        The columns per variable in the final fit.
    tuning_ : DataFrame
        The held-out deviance of each size that was tried.

    Examples
    --------
    >>> X = pd.DataFrame({"x": np.linspace(-1, 1, 50)})
    >>> Splines("x", basis="polynomial").fit(X, X["x"] ** 3).size_
    3
    """

    basis: str = "natural"
    size: int | None = None

    def _fit(self, training: TrainingData) -> None:
        require_names([self.basis], SIZES, "basis")
        if self.size is not None and self.size not in range(1, MAX_DEGREE + 1):
            raise InputError(f"size must be from 1 to {MAX_DEGREE}, or None, not {self.size!r}.")
        self._check_formula(training.formula)
        factors = _find_tunable_factors(training)
        losses, sample = {}, training
        if self.size is None and factors and (sample := _sample_tuning_rows(training)).splits:
            losses = self._score_sizes(factors, sample)
        self.tuning_ = pd.DataFrame({"size": list(losses), "deviance": list(losses.values())})
        self.size_ = int(self.size or _select_size(losses, len(sample.y)))
        self.details_ = {"size": self.size_}
        self._fit_formula(self._expand_formula(factors, training, self.size_), training)

    def _score_sizes(self, factors: list[Factor], training: TrainingData) -> dict[int, float]:
        losses: dict[int, float] = {}
        max_columns = min(MAX_COLUMNS, *(len(train) / 2 for train, _ in training.splits))
        if training.family.is_multiclass and not training.family.is_ordered:
            # Half of the parameters are left for the other terms.
            max_columns = min(max_columns, MAX_PARAMETERS / 2) / max(training.class_count - 1, 1)
        for size in SIZES[self.basis]:
            if losses and size * len(factors) > max_columns:
                break
            formula = self._expand_formula(factors, training, size)
            losses[size] = _compute_held_out_deviance(formula, training)
            best_size = _select_size(losses, len(training.y))
            if sum(scored > best_size for scored in losses) == EARLY_STOPPING_SIZES:
                break
        return losses

    def _expand_formula(self, factors: list[Factor], training: TrainingData, size: int) -> Formula:
        bases = {factor.text: self._build_basis(factor, training.X, size) for factor in factors}
        return replace(training.formula.replace_terms(bases), response=None)

    def _build_basis(self, factor: Factor, X: pd.DataFrame, size: int) -> Factor | Formula | str:
        """Return the term or terms that give `factor` a basis of `size` columns."""
        if factor.function:
            min_size = factor.options.get("degree", 3) if factor.function == "bs" else 1
            return set_spline_df(factor, max(size, min_size))
        x = factor.evaluate_numbers(X)[0]
        if self.basis == "step":
            cuts = np.quantile(x, np.arange(1, size + 1) / (size + 1), method="higher")
            cuts = np.unique(np.maximum(cuts, x[x > x.min()].min()))
            return Formula.from_terms(f"step({factor}, {cut!r})" for cut in cuts.tolist())
        size = min(size, len(np.unique(x)) - 1)
        if size == 1:
            return factor
        if self.basis == "bspline":
            return f"bs({factor}, {size})" if size > 2 else f"bs({factor}, 2, degree=2)"
        return f"{'cr' if self.basis == 'natural' else 'poly'}({factor}, {size})"


def _find_tunable_factors(training: TrainingData) -> list[Factor]:
    """Return the bare numeric columns, and the splines whose size the formula omits."""
    main_effects = [term.factors[0] for term in training.formula.terms if len(term.factors) == 1]
    splines = [factor for factor in main_effects if factor.function in ("bs", "cr", "ns")]
    unsized = [factor for factor in splines if not factor.options.keys() & {"df", "knots"}]
    return find_flexible_factors(training.formula, training.X, min_distinct=3) + unsized


def _sample_tuning_rows(training: TrainingData) -> TrainingData:
    """Return all rows, or a random sample with `MAX_TUNING_ROWS` informative ones."""
    row_count = training.family.count_informative_rows(training.y)
    # A sample would leave few rows to compare within the levels of an absorbed factor.
    if row_count <= MAX_TUNING_ROWS or training.formula.absorbed:
        return training
    ranks = np.random.default_rng(0).permutation(len(training.y))
    return training.select_rows(ranks < len(ranks) * MAX_TUNING_ROWS / row_count)


def _select_size(losses: dict[int, float], row_count: int) -> int:
    """Return the smallest size whose loss is within the minimum gain of the lowest loss."""
    limit = min(losses.values(), default=0) * (1 + min(MIN_GAIN_ROWS / row_count, 0.01))
    return min((size for size, loss in losses.items() if loss <= limit), default=UNTUNED_SIZE)


def _compute_held_out_deviance(formula: Formula, training: TrainingData) -> float:
    """Knots come from all training rows, so that the inner folds share one matrix."""
    y, w, family, offset = training.y, training.w, training.family, training.offset
    factors = [Groups.from_columns(training.X, names)[1] for names in formula.absorbed]
    design = Centring(Design.learn(formula, training.X, w), training.X, factors).design
    if family.is_multiclass:
        matrix = ModelMatrix.from_design(design, training.X, absorb=False)
        return float(w @ compute_held_out_losses(matrix, training))
    matrix = ModelMatrix.from_design(design, training.X, absorb=not factors)
    if factors:
        return _compute_one_step_deviance(AbsorbingMatrix.from_matrix(matrix, factors), training)
    min_events = max(ONE_STEP_MIN_EVENTS, ONE_STEP_EVENTS_PER_COLUMN * matrix.width)
    has_many_events = family.count_informative_rows(y) > min_events
    if family.is_least_squares or matrix.absorbed is not None or has_many_events:
        return _compute_one_step_deviance(matrix, training)
    total = 0.0
    for train, test in training.splits:
        problem = matrix[train], y[train], w[train], family, offset[train]
        link = matrix[test] @ fit_irls(*problem, coefficients_only=True).coef + offset[test]
        total += w[test] @ family.deviance(y[test], family.inverse_link(link))
    return max(float(total), 1e-12 * len(y))


def _compute_one_step_deviance(matrix: ModelMatrix, training: TrainingData) -> float:
    """Expand the held-out deviance around the fit to all rows. For least squares it is exact."""
    y, w, family, offset = training.y, training.w, training.family, training.offset
    link = y
    if not family.is_least_squares:
        link = fit_irls(matrix, y, w, family, offset, coefficients_only=True).link
    z, weights = family.compute_working_response(y, w, link)
    target = z - offset - np.mean(z - offset)
    split_products = compute_split_products(matrix, target, weights, training.splits)
    total = compute_held_out_error(split_products, order=matrix.order)
    # The squared error matches the deviance around `link` only up to a constant per row.
    constants = w * family.deviance(y, family.inverse_link(link)) - weights * (z - link) ** 2
    total += sum(constants[test].sum() for _, test in training.splits)
    return max(float(total), 1e-12 * split_products[0][0].yy)
