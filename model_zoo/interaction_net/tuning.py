"""Selection of an elastic net's penalty and mixture: a path per split, then one exact fit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from cv_schemes.families import Gaussian
from cv_schemes.typing import FloatArray, IndexArray, Split
from model_zoo.interaction_net.path import GaussianPath, NetProblem, NewtonPath, QuadraticNet
from model_zoo.linalg.irls import fit_irls
from model_zoo.linalg.least_squares import (
    RANK_TOLERANCE,
    CrossProducts,
    compute_split_products,
    solve_least_squares,
)

PENALTY_COUNT = 100
PENALTY_BATCH_SIZE = 10  # Penalties per call of the solver.
_PARENT_PENALTY_DIVISOR = 3  # Divides the penalty factor of a missing parent in each round.
N_ITER_NO_CHANGE = 20  # A path stops after this many consecutive penalties without a lower loss.
# It stops earlier if it has this many terms and its loss has risen to this multiple of its minimum.
OVERFIT_MIN_TERMS = 200
OVERFIT_LOSS_RATIO = 1.02


@dataclass(frozen=True)
class NetSettings:
    """The hyperparameters of an elastic net.

    Parameters
    ----------
    l1_ratios : Sequence[float]
        The mixtures to try; 1 is the lasso.
    adaptive : bool
        Whether to use the adaptive lasso's penalty factors.
    penalty : float, optional
        A fixed penalty in place of tuning, on the scale of glmnet's lambda.
    """

    l1_ratios: Sequence[float] = (1.0,)
    adaptive: bool = False
    penalty: float | None = None


@dataclass(frozen=True)
class NetFit:
    """A fitted elastic net.

    Parameters
    ----------
    coef : ndarray
        The intercept first.
    penalty, l1_ratio : float
        The selected hyperparameters.
    deviations : ndarray
        Each column's standard deviation; 0 if unpenalised and infinite if constant.
    is_tuned : bool
        Whether any split was usable.
    """

    coef: FloatArray
    penalty: float
    l1_ratio: float
    deviations: FloatArray
    is_tuned: bool


def _compute_penalty_factors(
    means: FloatArray, mean_squares: FloatArray, is_free: FloatArray
) -> FloatArray:
    """Return the factors that standardise the columns and exclude the constant ones."""
    variances = mean_squares - means**2
    deviations = np.sqrt(np.where(variances > RANK_TOLERANCE * mean_squares, variances, np.inf))
    return np.where(is_free, 0.0, deviations)


def _compute_pilot_ridge(deviations: FloatArray, curvature: float) -> FloatArray:
    """Return a small ridge for the adaptive lasso's pilot fit, proportional to the width."""
    finite = np.where(np.isfinite(deviations), deviations, 1.0)
    return 0.1 * len(deviations) * curvature * finite**2


def _compute_adaptive_factors(deviations: FloatArray, pilot: FloatArray) -> FloatArray:
    """Return Zou's (2006) factors: each deviation over the pilot's standardised estimate."""
    is_penalised = (deviations > 0) & np.isfinite(deviations)
    with np.errstate(divide="ignore"):
        return np.where(is_penalised, 1 / np.abs(pilot), deviations)


class GaussianNet:
    """A least-squares net, for which one pass over the rows serves all splits and penalties.

    Parameters
    ----------
    problem : NetProblem
        With a standardised outcome. The offset is ignored.
    splits : Sequence[Split]
    is_free : ndarray
        Whether each column is unpenalised.
    adaptive : bool
    """

    def __init__(
        self, problem: NetProblem, splits: Sequence[Split], is_free: FloatArray, adaptive: bool
    ) -> None:
        all_rows = np.arange(len(problem.y))
        *split_products, (self.products, _) = compute_split_products(
            problem.matrix, problem.y, problem.w, [*splits, (all_rows, all_rows)]
        )
        xx, weight = self.products.xx, self.products.weight
        self.deviations = _compute_penalty_factors(xx[0] / weight, np.diag(xx) / weight, is_free)
        self.adaptive, self.score_deviation = adaptive, 1.0
        self.factors = self._compute_factors(self.products)
        self.split_products = [
            (QuadraticNet(train, self._compute_factors(train)), test)
            for train, test in split_products
        ]
        self.max_score = np.abs(QuadraticNet(self.products, self.factors).scores).max(initial=0)
        self.start = np.zeros(len(is_free))

    def build_paths(self, l1_ratio: float) -> list[GaussianPath]:
        """Return one path per split for the mixture `l1_ratio`.

        Parameters
        ----------
        l1_ratio : float

        Returns
        -------
        list[GaussianPath]
        """
        return [GaussianPath(train, test, l1_ratio) for train, test in self.split_products]

    def fit(
        self, penalty: float, l1_ratio: float, factors: FloatArray, start: FloatArray
    ) -> FloatArray:
        """Fit all rows at fixed hyperparameters.

        Parameters
        ----------
        penalty, l1_ratio : float
        factors, start : ndarray
            Each column's penalty factor and initial coefficient.

        Returns
        -------
        ndarray
            The coefficients.
        """
        quadratic = QuadraticNet(self.products, factors)
        return quadratic.solve_path(np.array([penalty]), l1_ratio, start, 1e-10)[:, 0]

    def _compute_factors(self, products: CrossProducts) -> FloatArray:
        if not self.adaptive:
            return self.deviations
        pilot = solve_least_squares(products, _compute_pilot_ridge(self.deviations, 1.0))
        return _compute_adaptive_factors(self.deviations, pilot.coef)


class GeneralisedNet:
    """A net of any other family, with the parameters of `GaussianNet`.

    Approximate paths select the penalty, and glum computes the final fit.
    """

    def __init__(
        self, problem: NetProblem, splits: Sequence[Split], is_free: FloatArray, adaptive: bool
    ) -> None:
        matrix, family, shares = problem.matrix, problem.family, problem.w / problem.w.sum()
        # Separation by the unpenalised columns is corrected first, as no penalty bounds them.
        null = fit_irls(matrix[:, is_free], problem.y, problem.w, family, problem.offset)
        self.problem = problem = replace(problem, y=null.outcome)
        self.splits, self.adaptive = splits, adaptive
        squares = np.einsum("i,ij,ij->j", shares, matrix, matrix)
        self.deviations = _compute_penalty_factors(shares @ matrix, squares, is_free)
        null_mean = family.inverse_link(family.link(np.array([shares @ problem.y])))
        gradient, _ = family.compute_gradients(problem.y, null_mean)
        self.score_deviation = float(np.sqrt(shares @ gradient**2))
        self.factors, self.start = self._initialize_split(np.arange(len(shares)))
        self.split_states = [self._initialize_split(train) for train, _ in splits]
        mean = family.inverse_link(matrix @ self.start + problem.offset)
        score = shares * family.compute_gradients(problem.y, mean)[0] @ matrix
        self.max_score = np.abs(score[~is_free] / self.factors[~is_free]).max(initial=0)

    def build_paths(self, l1_ratio: float) -> list[NewtonPath]:
        """Return one path per split for the mixture `l1_ratio`.

        Parameters
        ----------
        l1_ratio : float

        Returns
        -------
        list[NewtonPath]
        """
        return [
            NewtonPath(self.problem, train, test, factors, l1_ratio, start)
            for (train, test), (factors, start) in zip(self.splits, self.split_states, strict=True)
        ]

    def fit(
        self, penalty: float, l1_ratio: float, factors: FloatArray, start: FloatArray
    ) -> FloatArray:
        """Return the coefficients on all rows, as `GaussianNet.fit` does.

        Parameters
        ----------
        penalty : float
        l1_ratio : float
        factors : ndarray
        start : ndarray

        Returns
        -------
        ndarray
        """
        if penalty * l1_ratio >= self.max_score - 1e-12:
            return self.start
        from glum import GeneralizedLinearRegressor

        problem, used = self.problem, np.flatnonzero(np.isfinite(factors))
        # glum diverges from a poor start, which the mean of the folds' coefficients can be.
        links = (problem.columns @ coef + problem.offset for coef in (start, self.start))
        start_deviance, null_deviance = map(problem.compute_deviance, links)
        start = self.start if null_deviance < start_deviance else start
        model = GeneralizedLinearRegressor(
            family=problem.family.build_glum_distribution(),
            link=problem.family.link_function.name,
            alpha=penalty,
            l1_ratio=l1_ratio,
            P1=factors[used[1:]],
            P2=factors[used[1:]] ** 2,
            start_params=start[used],
            gradient_tol=1e-6 * self.score_deviation,
        )
        unit = problem.family.outcome_unit  # Other than 1 only under a log link.
        offset = problem.offset - np.log(unit)
        model.fit(problem.matrix[:, used[1:]], problem.y / unit, problem.w, offset=offset)
        coef = np.zeros(len(factors))
        coef[used] = np.r_[model.intercept_, model.coef_]
        return coef

    def _initialize_split(self, train: IndexArray) -> tuple[FloatArray, FloatArray]:
        """Return the penalty factors and the fit of the unpenalised columns on the rows `train`."""
        problem, is_free = self.problem, self.deviations == 0
        data = problem.y[train], problem.w[train], problem.family, problem.offset[train]
        start = np.zeros(len(is_free))
        start[is_free] = fit_irls(problem.matrix[np.ix_(train, is_free)], *data).coef
        if not self.adaptive:
            return self.deviations, start
        null_mean = problem.family.inverse_link(problem.family.link(problem.y.mean(keepdims=True)))
        curvature = problem.family.compute_gradients(null_mean, null_mean)[1].item()
        pilot = fit_irls(
            problem.matrix[train], *data, _compute_pilot_ridge(self.deviations, curvature), start
        )
        return _compute_adaptive_factors(self.deviations, pilot.coef), start


def fit_elastic_net(
    matrix: FloatArray,
    y: FloatArray,
    w: FloatArray,
    splits: Sequence[Split],
    *,
    unpenalised: Sequence[int] | IndexArray = (),
    adaptive: bool = False,
    l1_ratios: Sequence[float] = (1.0,),
) -> NetFit:
    """Tune and fit a Gaussian elastic net or adaptive lasso, penalising standardised columns.

    Parameters
    ----------
    matrix : ndarray
        Of shape (rows, columns), without an intercept.
    y, w : ndarray
        The outcome and the weights.
    splits : Sequence[Split]
        The splits on which the penalty is tuned.
    unpenalised : Sequence[int] or ndarray of int
        Column indices.
    adaptive, l1_ratios
        As in `NetSettings`.

    Returns
    -------
    NetFit
        With coefficients in the columns' own units.

    Examples
    --------
    >>> x = np.random.default_rng(0).normal(size=(200, 3))
    >>> halves = [(np.arange(100), np.arange(100, 200)), (np.arange(100, 200), np.arange(100))]
    >>> fit_elastic_net(x, 1 + 2 * x[:, 0], np.ones(200), halves, adaptive=True).coef.round(2)
    array([1., 2., 0., 0.])
    """
    centres = matrix.mean(axis=0)
    centred = np.column_stack([np.ones(len(y)), (matrix - centres) * (np.ptp(matrix, axis=0) > 0)])
    is_free = np.r_[True, np.isin(np.arange(len(centres)), unpenalised)]
    problem = NetProblem(centred, y, w / w.mean(), np.zeros(len(y)), Gaussian())
    fit = fit_net(problem, splits, is_free, NetSettings(l1_ratios, adaptive))
    fit.coef[0] -= centres @ fit.coef[1:]
    return fit


def fit_net(
    problem: NetProblem,
    splits: Sequence[Split],
    is_free: FloatArray,
    settings: NetSettings,
    parents: IndexArray | None = None,
) -> NetFit:
    """Tune and fit an elastic net.

    Parameters
    ----------
    problem : NetProblem
    splits : Sequence[Split]
        The splits on which the penalty is tuned.
    is_free : ndarray
        Whether each column is unpenalised.
    settings : NetSettings
    parents : ndarray of int, optional
        Row j lists the columns that must be in the model whenever column j is.

    Returns
    -------
    NetFit
    """
    centre, scale, y, w = 0.0, 1.0, problem.y - problem.offset, problem.w
    net: GaussianNet | GeneralisedNet
    if problem.family.is_least_squares:
        centre = float(np.average(y, weights=w))
        scale = float(np.sqrt(np.average((y - centre) ** 2, weights=w))) or 1.0
        standardised = replace(problem, y=(y - centre) / scale)
        net = GaussianNet(standardised, splits, is_free, settings.adaptive)
    else:
        splits = _select_informative_splits(splits, problem.y)
        net = GeneralisedNet(problem, splits, is_free, settings.adaptive)
    if settings.penalty is not None:
        penalty, l1_ratio, start = settings.penalty / scale, settings.l1_ratios[0], net.start
    elif splits and net.max_score > 1e-12:
        trials = [_search_paths(net, ratio) for ratio in settings.l1_ratios]
        _, penalty, l1_ratio, start = min(trials, key=lambda trial: trial[0])
    else:
        # Without tuning, use the expected maximum of the columns' scores under the null model.
        null_score = net.score_deviation * np.sqrt(2 * np.log(len(is_free) + 1) / len(y))
        l1_ratio, start = settings.l1_ratios[0], net.start
        penalty = (null_score**2 if settings.adaptive else null_score) / l1_ratio
    coef = scale * _fit_with_parents(net, penalty, l1_ratio, start, parents)
    coef[0] += centre
    return NetFit(coef + 0.0, float(penalty * scale), float(l1_ratio), net.deviations, bool(splits))


def _select_informative_splits(splits: Sequence[Split], y: FloatArray) -> list[Split]:
    """Return the splits whose training outcome varies; none if the test outcome is constant."""
    kept = [(train, test) for train, test in splits if np.ptp(y[train]) > 0]
    return kept if kept and np.ptp(np.concatenate([y[test] for _, test in kept])) > 0 else []


def _search_paths(
    net: GaussianNet | GeneralisedNet, l1_ratio: float
) -> tuple[float, float, float, FloatArray]:
    """Advance all splits' paths together. Return the best loss, penalty, mixture and a start."""
    min_ratio = 1e-7 if net.adaptive else 1e-4
    penalties = (1 + 1e-9) * net.max_score / l1_ratio * np.geomspace(1, min_ratio, PENALTY_COUNT)
    paths, losses, starts = net.build_paths(l1_ratio), np.zeros(0), []
    for batch in penalties.reshape(-1, PENALTY_BATCH_SIZE):
        losses = np.append(losses, sum(path.extend_path(batch) for path in paths))
        coefs = [path.coef for path in paths]
        starts.append(np.mean(coefs, axis=0))
        best = int(np.argmin(losses))
        if len(losses) - best > N_ITER_NO_CHANGE or _is_overfitting(losses, coefs):
            break
    return losses[best], penalties[best], l1_ratio, starts[best // PENALTY_BATCH_SIZE]


def _is_overfitting(losses: FloatArray, coefs: list[FloatArray]) -> bool:
    """Return whether the rest of the path, its most expensive part, would only fit noise."""
    is_rising = (np.diff(losses[-PENALTY_BATCH_SIZE // 2 - 1 :]) > 0).all()
    is_large = min(map(np.count_nonzero, coefs)) >= OVERFIT_MIN_TERMS
    return bool(is_rising and is_large and losses[-1] > OVERFIT_LOSS_RATIO * losses.min())


def _fit_with_parents(
    net: GaussianNet | GeneralisedNet,
    penalty: float,
    l1_ratio: float,
    coef: FloatArray,
    parents: IndexArray | None,
) -> FloatArray:
    """Reduce the penalty on the missing parents of selected columns until they are selected."""
    factors = net.factors.copy()
    for _ in range(20):
        coef = net.fit(penalty, l1_ratio, factors, coef)
        required = np.unique(parents[coef != 0]) if parents is not None else np.arange(0)
        missing = required[(coef[required] == 0) & (required > 0)]
        if not len(missing):
            break
        factors[missing] /= _PARENT_PENALTY_DIVISOR
    return coef
