"""Generalised linear fits by iteratively reweighted least squares, and their diagnostics."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from cv_schemes.families import Family
from cv_schemes.typing import FloatArray, IndexArray
from model_zoo.diagnostics import Diagnostic, DiagnosticKind, format_names
from model_zoo.formula import Design
from model_zoo.formula.coding import get_requested_width
from model_zoo.formula.levels import Levels, find_level
from model_zoo.linalg.least_squares import CrossProducts, Solution, solve_least_squares
from model_zoo.linalg.matrix import ModelMatrix

type Penalty = FloatArray | Callable[[CrossProducts, float], FloatArray]

MAX_STEPS = 100
MAX_HALVINGS = 30
# On the relative decrease of the penalised deviance.
TOLERANCE = 1e-10
# For an approximate fit, and while the penalty is being estimated too: its own error exceeds a
# tighter tolerance.
LOOSE_TOLERANCE = 1e-5
# Freeze the penalty after this many steps, to prevent oscillation.
MAX_TUNING_STEPS = 20
# While tuning on this many rows, cross-products are reused until the linear predictor has changed
# by MAX_REUSE_CHANGE on average.
REUSE_MIN_ROWS = 5_000
MAX_REUSE_CHANGE = 0.25
# With `coefficients_only` and this many columns, cross-products are reused once a step's relative
# gain is below MAX_REUSE_GAIN, for as long as each step gains at most a tenth of the previous one.
REUSE_MIN_COLUMNS = 100
MAX_REUSE_GAIN = 1e-2
MIN_PRECISE_FRACTION = 1e-2
# A family's shape is estimated again after each step with a smaller relative gain, until stable.
MAX_SHAPE_GAIN = 1e-3
# A separated row's linear predictor changes by about 1 per step, however small the gain.
MIN_DIVERGING_STEP = 0.1
SATURATED_LINK = 15.0
NON_CONVERGENCE = Diagnostic(
    DiagnosticKind.NON_CONVERGENCE,
    "The fit did not converge. Check for extreme values in the predictors.",
)


@dataclass(frozen=True)
class GlmFit:
    """A fitted generalised linear model.

    Attributes
    ----------
    coef : array
        One coefficient per column of the matrix.
    link : array
        Each row's linear predictor, with the offset.
    outcome : array
        The outcome as fitted: with Haldane's correction, under separation.
    deviance : float
    pearson : float
        The Pearson statistic before the last step, from which the dispersion is estimated.
    solution, products, penalty
        The last step's factorisation, and the cross-products and penalty that it solved.
    converged : bool
    family : Family
        With the shape that the fit used.
    divergence : array or None
        Under separation, the direction in which the design's coefficients diverged.
    separated : int
        The number of rows whose outcome the columns predict perfectly.
    """

    coef: FloatArray
    link: FloatArray
    outcome: FloatArray
    deviance: float
    pearson: float
    solution: Solution
    products: CrossProducts
    penalty: FloatArray
    converged: bool
    family: Family
    divergence: FloatArray | None = None
    separated_row_count: int = 0


def fit_irls(
    matrix: FloatArray | ModelMatrix,
    y: FloatArray,
    w: FloatArray,
    family: Family,
    offset: FloatArray | float = 0.0,
    penalty: Penalty | None = None,
    start: FloatArray | None = None,
    *,
    coefficients_only: bool = False,
    estimate_shape: bool = False,
    approximate: bool = False,
    products: CrossProducts | None = None,
) -> GlmFit:
    """Minimise the weighted deviance plus `coef @ penalty @ coef`, by Fisher scoring.

    Under separation no finite minimum exists. The separated rows then share half an observation of
    the other outcome (Haldane's correction), and the fit is repeated.

    Parameters
    ----------
    matrix : array of shape (rows, columns), or ModelMatrix
    y, w : arrays of shape (rows,)
        The outcome and the weights.
    family : Family
    offset : array or float
        Added to the linear predictor.
    penalty : array or callable, optional
        A matrix, its diagonal, or a function that estimates one at each step from the working
        cross-products and the Pearson statistic.
    start : array, optional
        The initial coefficients.
    coefficients_only : bool
        If true, `products` and `solution` may be those of an early step, and give no covariance.
        Nor is `pearson` valid.
    estimate_shape : bool
        Whether to maximise the likelihood in the family's free shape parameter too.
    approximate : bool
        Whether `LOOSE_TOLERANCE` suffices, as for the start of another fit.
    products : CrossProducts, optional
        Those of `matrix`, `y - offset` and `w`, if known. Only for a least-squares `family`.

    Returns
    -------
    GlmFit

    Examples
    --------
    >>> from cv_schemes.families import Poisson
    >>> fit_irls(np.ones((2, 1)), np.array([1.0, 3]), np.ones(2), Poisson()).coef.round(4)
    array([0.6931])
    """
    matrix = matrix if isinstance(matrix, ModelMatrix) else ModelMatrix.from_array(matrix)
    penalty = np.zeros(matrix.width) if penalty is None else penalty
    options = coefficients_only, estimate_shape, approximate
    problem = _IrlsProblem(matrix, y, w, family, offset, penalty, *options)
    fit, is_separated = problem.minimize(start, products)
    if not is_separated.any():
        return fit
    correction = 0.5 * y[y > 0].min(initial=family.outcome_unit) / (w[is_separated].sum() + 1)
    corrected = y - correction * is_separated * problem.boundary_signs
    # The shape stays that of the outcome as observed: a Tweedie power depends on the exact zeros.
    family = fit.family
    refit = replace(problem, y=corrected, family=family, estimate_shape=False).minimize(None)[0]
    deviance = float(w @ family.deviance(y, family.inverse_link(refit.link)))
    return replace(
        refit,
        deviance=deviance,
        divergence=fit.divergence,
        separated_row_count=fit.separated_row_count,
    )


@dataclass(frozen=True)
class _IrlsProblem:
    matrix: ModelMatrix
    y: FloatArray
    w: FloatArray
    family: Family
    offset: FloatArray | float
    penalty: Penalty
    coefficients_only: bool
    estimate_shape: bool
    approximate: bool

    @property
    def boundary_signs(self) -> FloatArray:
        """Per row, the sign of the infinite linear predictor that fits it; 0 if there is none."""
        signs = np.zeros(len(self.y))
        for outcome in self.family.boundary_outcomes:
            signs += (self.y == outcome) * (-1.0 if outcome == self.family.mean_bounds[0] else 1.0)
        return signs

    def minimize(
        self, start: FloatArray | None, known_products: CrossProducts | None = None
    ) -> tuple[GlmFit, FloatArray]:
        """Return the fit from the coefficients `start`, and a mask of the separated rows."""
        matrix, family, y, w = self.matrix, self.family, self.y, self.w
        coef = np.zeros(matrix.width) if start is None else start
        link = (np.zeros(len(y)) if start is None else matrix @ start) + self.offset
        # The point at which the deviance is expanded. It equals `link` after the first step.
        origin = self._initialize_link() if start is None else link
        deviance = np.inf if start is None else family.compute_total_deviance(y, w, link)
        products, products_origin, gains = None, origin, [np.inf, np.inf]
        is_shape_free = self.estimate_shape and family.has_free_shape
        for iteration in range(MAX_STEPS):
            z, weights = family.compute_working_response(y, w, origin)
            is_stale = products is None or self._is_stale(origin - products_origin, gains)
            if products is None or is_stale:
                products = known_products or matrix.compute_cross_products(z - self.offset, weights)
                products_origin = origin
            if start is None and iteration == 0:  # The residuals are the outcome itself.
                score = products.xy
            else:
                residuals = z - link
                if matrix.absorbs_levels:
                    residuals -= matrix.compute_level_means(residuals, weights)
                score = matrix.multiply_transposed(weights * residuals)
            if not is_stale:
                products = _replace_outcome(products, coef, score, float(weights @ residuals**2))
            # A few outliers can inflate Pearson's statistic without limit; the deviance bounds it.
            pearson = min(float(weights @ (z - origin) ** 2), 3 * deviance)
            if is_stale or callable(self.penalty):
                if not callable(self.penalty):
                    penalty = self.penalty
                elif iteration < MAX_TUNING_STEPS:
                    penalty = self.penalty(products, pearson)
                solution = solve_least_squares(products, penalty, matrix.order)
            # Solving for the change, not the coefficients, also corrects earlier rounding errors.
            step = solution.multiply_inverse(score - _multiply_penalty(penalty, coef))
            change = matrix.compute_fitted(step, z - link, weights)
            before = deviance + coef @ _multiply_penalty(penalty, coef)
            for _ in range(MAX_HALVINGS):
                deviance = family.compute_total_deviance(y, w, link + change)
                after = deviance + (coef + step) @ _multiply_penalty(penalty, coef + step)
                if after <= before + TOLERANCE * (abs(before) + 0.1):
                    break
                step, change = step / 2, change / 2
            coef = coef + step
            origin = link = link + change
            gains.append(float((before - after) / (abs(after) + 0.1)))
            if is_shape_free and gains[-1] < MAX_SHAPE_GAIN and iteration < MAX_STEPS // 2:
                previous, family = family, family.estimate_shape(y, w, family.inverse_link(link))
                if is_shape_free := family is not previous:
                    products, deviance = None, family.compute_total_deviance(y, w, link)
                    continue
            converged = self._has_converged(iteration, gains[-1], change, solution)
            if converged or iteration == MAX_STEPS - 1:
                if not family.boundary_outcomes:
                    is_separated = np.zeros(len(y), dtype=bool)
                    break
                signs = self.boundary_signs
                is_diverging = signs * change > MIN_DIVERGING_STEP
                is_saturated = signs * link > SATURATED_LINK
                is_separated = self._find_separated_rows(is_diverging | is_saturated, link)
                if is_separated.any() or not is_diverging.any():
                    break
        assert products is not None
        fit = GlmFit(
            coef, link, y, deviance, pearson, solution, products, penalty, converged, family
        )
        if is_separated.any():
            divergence = matrix.to_design_coefficients(step, change)
            fit = replace(fit, divergence=divergence, separated_row_count=int(is_separated.sum()))
        return fit, is_separated

    def _initialize_link(self) -> FloatArray:
        """Start near the outcomes, and far out in an absorbed level that must diverge."""
        link = self.family.initialize_link(self.y)
        if self.matrix.absorbed is not None and not callable(self.penalty):
            for sign in (-1, 1):
                diverges = self.matrix.compute_level_means(self.boundary_signs != sign, self.w) == 0
                link = np.where(diverges, 2 * sign * SATURATED_LINK, link)
        return link

    def _has_converged(
        self, iteration: int, gain: float, change: FloatArray, solution: Solution
    ) -> bool:
        is_tuned = callable(self.penalty)
        if self.family.is_least_squares:
            # The second step corrects the rounding errors of collinear columns.
            return is_tuned or iteration == 1 or (self.coefficients_only and _is_precise(solution))
        is_loose = (is_tuned or self.approximate) and np.abs(change).max() < MIN_DIVERGING_STEP
        return bool(gain < (LOOSE_TOLERANCE if is_loose else TOLERANCE))

    def _find_separated_rows(self, is_candidate: FloatArray, link: FloatArray) -> FloatArray:
        """Mask the candidates whose `link` the other rows do not determine, unlike an outlier's."""
        if not is_candidate.any():
            return is_candidate
        fitted = link - self.offset
        target, w = np.where(is_candidate, 0, fitted), np.where(is_candidate, 1e-40, self.w)
        products = self.matrix.compute_cross_products(target, w)
        coef = solve_least_squares(products, order=self.matrix.order).coef
        implied = self.matrix.compute_fitted(coef, target, w)
        return is_candidate & ~np.isclose(fitted, implied, rtol=1e-3, atol=MIN_DIVERGING_STEP)

    def _is_stale(self, change: FloatArray, gains: list[float]) -> bool:
        """Whether to recompute the cross-products after this `change` of the linear predictor."""
        if self.family.is_least_squares:
            return False
        if self.coefficients_only and self.matrix.width >= REUSE_MIN_COLUMNS:
            return gains[-1] > min(MAX_REUSE_GAIN, gains[-2] / 10)
        if not callable(self.penalty) or len(change) < REUSE_MIN_ROWS:
            return True
        distance = np.abs(change)
        return bool(distance.mean() > MAX_REUSE_CHANGE or distance.max() > 8 * MAX_REUSE_CHANGE)


def _replace_outcome(
    products: CrossProducts, coef: FloatArray, score: FloatArray, squared_error: float
) -> CrossProducts:
    """Return the same X'WX, for the outcome that has this `score` and `squared_error` at `coef`."""
    fitted = products.xx @ coef
    return replace(products, xy=score + fitted, yy=squared_error + coef @ (2 * score + fitted))


def _is_precise(solution: Solution) -> bool:
    """Whether each column has `MIN_PRECISE_FRACTION` of its sum of squares to itself."""
    squares = solution.factor**2
    return bool((np.diag(squares) >= MIN_PRECISE_FRACTION * squares.sum(axis=1)).all())


def _multiply_penalty(penalty: FloatArray, coef: FloatArray) -> FloatArray:
    return penalty * coef if penalty.ndim == 1 else penalty @ coef


def get_aliased_indices(matrix: ModelMatrix, fit: GlmFit) -> IndexArray:
    """Return the design's indices of the columns of `matrix` that `fit` found aliased.

    Parameters
    ----------
    matrix : ModelMatrix
    fit : GlmFit

    Returns
    -------
    ndarray of int
    """
    aliased = fit.solution.aliased
    return matrix.design_indices[aliased[aliased > 0]]


def diagnose_fit(design: Design, matrix: ModelMatrix, fit: GlmFit) -> list[Diagnostic]:
    """Return the diagnostics of `fit`, which was fitted to `matrix`, the columns of `design`.

    Parameters
    ----------
    design : Design
    matrix : ModelMatrix
    fit : GlmFit

    Returns
    -------
    list[Diagnostic]
    """
    diagnostics = diagnose_design(design, get_aliased_indices(matrix, fit))
    if fit.divergence is not None:
        terms = format_names(_find_diverging_terms(design, matrix, fit, fit.divergence))
        message = (
            f"Separation: the outcome of {fit.separated_row_count:,} rows is predicted "
            f"perfectly by {terms}. "
            "Those coefficients have no finite estimate, and were held finite by adding half an "
            "observation of the other outcome."
        )
        diagnostics.append(Diagnostic(DiagnosticKind.SEPARATION, message, terms))
    if not fit.converged:
        diagnostics.append(NON_CONVERGENCE)
    return diagnostics


def diagnose_design(design: Design, aliased_indices: IndexArray) -> list[Diagnostic]:
    """Return the diagnostics of the terms and columns that a fit of `design` left out.

    Parameters
    ----------
    design : Design
    aliased_indices : array of int
        The design's columns that were aliased.

    Returns
    -------
    list[Diagnostic]
    """
    diagnostics = []

    def report(kind: DiagnosticKind, message: str, subject: str | None = None) -> None:
        diagnostics.append(Diagnostic(kind, message, subject))

    if constant := [block.term.text for block in design.blocks if not block.width]:
        message = f"Constant in the training rows, and left out: {format_names(constant)}."
        report(DiagnosticKind.REDUCED_TERM, message)
    for factor in design.formula.factors:
        coding, reference = design.codings[factor.text], factor.options.get("ref")
        if isinstance(coding, Levels):
            if reference is not None and find_level(reference, coding.labels) is None:
                message = (
                    f"No training row has the level ref={reference!r} of {factor}, so the "
                    f"reference is {coding.labels[0]!r}."
                )
                report(DiagnosticKind.CODING, message)
        elif 0 < coding.width < (requested := get_requested_width(factor)):
            message = (
                f"{factor} has {coding.width} of its {requested} columns: the training rows have "
                "too few distinct values, or no values beyond a knot."
            )
            report(DiagnosticKind.REDUCED_TERM, message, factor.text)
    # Any further columns are the dummies of absorbed factors.
    aliased = [j for j in aliased_indices if j < design.width]
    if aliased and design.formula.absorbed:  # The level that `ref=` names is meant to be left out.
        references = np.concatenate([[0], *(block.reference_counts for block in design.blocks)])
        aliased = [j for j in aliased if not references[j]]
    if names := [design.names[j] for j in aliased]:
        others = "the fixed effects or " * bool(design.formula.absorbed) + "other columns"
        message = (
            f"Constant or collinear with {others} in the training rows, and left out: "
            f"{format_names(names)}."
        )
        report(DiagnosticKind.ALIASED_COLUMNS, message, "the design")
    return diagnostics


def _find_diverging_terms(
    design: Design, matrix: ModelMatrix, fit: GlmFit, divergence: FloatArray
) -> list[str]:
    """Return the terms whose `divergence` changed the linear predictor."""
    scales = np.ones(len(divergence))
    scales[matrix.design_indices] = np.sqrt(np.diag(fit.products.xx) / fit.products.weight)
    change = np.abs(divergence) * scales
    largest = change[1:].max(initial=0)
    terms = [term for term, span in design.slices.items() if (change[span] > 1e-3 * largest).any()]
    constant = "the fixed effects" if design.formula.absorbed else "the intercept"
    return terms if terms and largest > 1e-6 else [constant]
