"""Incremental training of xgboost boosters, with early stopping on held-out rows."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from cv_schemes.families import Family
from cv_schemes.scoring.within import condition_on_new_levels, find_new_levels
from cv_schemes.typing import FloatArray, IndexArray, Split
from model_zoo.boosting.effect_sweep import EffectSweep, EffectTerm
from model_zoo.boosting.within_slopes import WithinSlopes
from model_zoo.memoization import call_memoized
from model_zoo.preprocessing.features import FeatureEncoder

if TYPE_CHECKING:
    import xgboost

UNTUNED_ROUNDS = 100
# Given beside xgboost's parameters: whether to boost the `slope_columns`, as by default.
SLOPES_PARAMETER = "within_slopes"
ROUNDS_PER_CHECK = 5
SWEEPS_PER_CHECK = 3
# xgboost picks the bin edges among these quantiles, so it can skip those that are tied.
QUANTILES_PER_BIN = 16
# After kept trees, new ones are grown on all rows until their learning rates sum to this. They then
# remove all but exp(-5) of an error that they can fit.
REGROWN_RATE_SUM = 5
# Boosting stops when this many rounds together explain less than this fraction of the deviance.
EARLY_STOPPING_ROUNDS, MIN_GAIN_FRACTION = 25, 3e-4


@dataclass(frozen=True)
class BoostingData:
    """The rows that a booster is trained or evaluated on.

    Parameters
    ----------
    matrix : ndarray of shape (rows, variables)
    feature_types : list of str
        Per column, "c" if categorical and "q" if numeric.
    y, w : ndarray
        Outcomes and weights.
    margin : ndarray
        Each row's initial linear predictor.
    family : Family
    effects : tuple of EffectTerm
        The fixed and random effects to sweep out of the gradient.
    binning_matrix : ndarray, optional
        The values that set the bin edges, for every subset too. By default `matrix` does.
    slope_columns : ndarray, optional
        Those of the `WithinSlopes`, if any of `effects` is absorbed.
    """

    matrix: FloatArray
    feature_types: list[str]
    y: FloatArray
    w: FloatArray
    margin: FloatArray
    family: Family
    effects: tuple[EffectTerm, ...] = ()
    binning_matrix: FloatArray | None = None
    slope_columns: FloatArray | None = None

    def select_rows(self, rows: IndexArray) -> BoostingData:
        """Return the subset at the indices `rows`.

        Parameters
        ----------
        rows : ndarray of int

        Returns
        -------
        BoostingData
        """
        arrays = {name: getattr(self, name)[rows] for name in ("matrix", "y", "w", "margin")}
        if self.slope_columns is not None:
            arrays["slope_columns"] = self.slope_columns[rows]
        effects = tuple(term.select_rows(rows) for term in self.effects)
        return replace(self, effects=effects, **arrays)

    def share_bins(self, max_bin: int) -> BoostingData:
        """Return a copy whose `binning_matrix` holds each column's quantiles.

        A factor, or a column with at most `max_bin` distinct values, keeps all its values.
        """
        columns = []
        for column, feature_type in zip(self.matrix.T, self.feature_types, strict=True):
            ordered = np.sort(column[~np.isnan(column)])
            values = ordered[np.diff(ordered, prepend=-np.inf) > 0]
            if feature_type != "c" and len(values) > max_bin:
                ranks = np.linspace(0, len(ordered) - 1, QUANTILES_PER_BIN * max_bin, dtype=int)
                values = ordered[ranks]
            columns.append(values)
        matrix = np.full((max(1, *map(len, columns)), len(columns)), np.nan, self.matrix.dtype)
        for index, values in enumerate(columns):
            matrix[: len(values), index] = values
        return replace(self, binning_matrix=matrix)

    def can_continue_from(self, rows: IndexArray) -> bool:
        """Return whether the subset `rows` has the bins, levels and objective of all rows."""
        if self.binning_matrix is None:
            return False
        columns = zip(self.matrix.T, self.feature_types, strict=True)
        factors = (np.nan_to_num(x, nan=-1).astype(int) for x, kind in columns if kind == "c")
        has_levels = all(np.isin(codes, codes[rows]).all() for codes in factors)
        return has_levels and bool(np.ptp(self.margin[rows])) == bool(np.ptp(self.margin))

    def start_sweep(self, tree_sum: FloatArray | float = 0.0) -> EffectSweep:
        """Return the effects of these rows, fitted around `margin + tree_sum`."""
        return EffectSweep(self.effects, self.y, self.w, self.family, self.margin + tree_sum)

    def start_booster(self, *arguments: Any) -> Any:
        """Return an `IncrementalBooster` of these rows, with its other `arguments`."""
        return IncrementalBooster(self, *arguments)

    def build_training_matrix(self, max_bin: int) -> xgboost.DMatrix:
        """Return these rows as xgboost's input, with at most `max_bin` bins per variable.

        Parameters
        ----------
        max_bin : int

        Returns
        -------
        xgboost.DMatrix
        """
        import xgboost

        options: dict[str, Any] = {"max_bin": max_bin, "nthread": 1}
        options |= {"feature_types": self.feature_types, "enable_categorical": True}
        if self.binning_matrix is not None:
            options["ref"] = xgboost.QuantileDMatrix(self.binning_matrix, **options)
        w = self.w if np.ptp(self.w) else None
        return xgboost.QuantileDMatrix(self.matrix, self.y, weight=w, **options)

    def compute_mean(self, tree_sum: FloatArray | float) -> FloatArray:
        """Return each row's mean at `margin + tree_sum`.

        Parameters
        ----------
        tree_sum : ndarray or float
            The sum of the trees on the link scale.

        Returns
        -------
        ndarray of shape (rows,)
        """
        return self.family.inverse_link(self.margin + tree_sum)


class IncrementalBooster:
    """A booster whose training can be continued.

    Parameters
    ----------
    training : BoostingData
    parameters : dict
        xgboost parameters.
    first_trees : xgboost.Booster, optional
        Trees to continue from.
    """

    def __init__(
        self,
        training: BoostingData,
        parameters: dict[str, Any],
        first_trees: xgboost.Booster | None = None,
    ) -> None:
        import xgboost

        family, margin = training.family, training.margin
        self._data = call_memoized(
            BoostingData.build_training_matrix, training, parameters["max_bin"]
        )
        self._rounds = first_trees.num_boosted_rounds() if first_trees else 0
        # A built-in objective is faster, but offsets must enter through custom gradients: with
        # `base_margin`, xgboost 3.5.0 predicts from all earlier trees in every round.
        is_builtin = family.boosting_objective is not None and not np.ptp(margin)
        is_builtin = is_builtin and not training.effects
        # `_data` replaces the matrix, which takes four times the memory.
        self._training, self._is_builtin = replace(training, matrix=np.empty(0)), is_builtin
        self._base_margin = float(margin[0]) if is_builtin else 0.0
        parameters = parameters | {"base_score": 0.0, "nthread": 1}
        has_slopes = parameters.pop(SLOPES_PARAMETER, True)
        if is_builtin:
            parameters["objective"] = family.boosting_objective
            parameters["base_score"] = float(family.inverse_link(margin[0]))
        self._booster = xgboost.Booster(parameters, [self._data], first_trees)
        self._tree_sum = self.predict_tree_sum(self._data) if first_trees else np.zeros(len(margin))
        self._sweep = training.start_sweep(self._tree_sum) if training.effects else None
        self._learning_rate, self._slopes = parameters["eta"], None
        if has_slopes and (columns := training.slope_columns) is not None:
            factors = [term.codes for term in training.effects if term.is_absorbed]
            self._slopes = WithinSlopes(columns, factors, self._compute_gradients()[1])

    @property
    def slopes(self) -> list[float]:
        """The coefficients of the `slope_columns`; empty if there are none."""
        return self._slopes.coef.tolist() if self._slopes else []

    def _compute_gradients(self) -> tuple[FloatArray, FloatArray]:
        rows, effects = self._training, self._sweep.link if self._sweep else 0
        gradient, hessian = rows.family.compute_gradients(
            rows.y, rows.compute_mean(self._tree_sum + effects)
        )
        return rows.w * gradient, rows.w * hessian

    def predict_tree_sum(self, data: xgboost.DMatrix) -> FloatArray:
        """Return the sum of the trees for `data`. xgboost caches it, and adds only new trees.

        Parameters
        ----------
        data : xgboost.DMatrix

        Returns
        -------
        ndarray of shape (rows,)
        """
        margin = self._booster.predict(data, output_margin=True)
        return margin.astype(float) - self._base_margin

    def predict_mean(self, test: BoostingData, data: xgboost.DMatrix) -> FloatArray:
        """Return the means of the trees and effects so far. A new level's effect is 0.

        Parameters
        ----------
        test : BoostingData
        data : xgboost.DMatrix
            The same rows as `test`.

        Returns
        -------
        ndarray of shape (rows,)
        """
        link = self.predict_tree_sum(data) if self._rounds else np.zeros(len(test.y))
        if self._sweep:
            link += self._sweep.predict_link(test.effects)
        if self._slopes and test.slope_columns is not None:
            link += test.slope_columns @ self._slopes.coef
        return test.compute_mean(link)

    def grow_to(self, rounds: int) -> xgboost.Booster:
        """Train up to a total of `rounds` rounds, and return the booster.

        Parameters
        ----------
        rounds : int
            The total, including the rounds already trained.

        Returns
        -------
        xgboost.Booster
        """
        rows, sweep = self._training, self._sweep
        for iteration in range(self._rounds, rounds):
            if self._is_builtin:
                self._booster.update(self._data, iteration)
                continue
            gradient, hessian = self._compute_gradients()
            self._booster.boost(self._data, iteration, grad=gradient, hess=hessian)
            self._tree_sum = self.predict_tree_sum(self._data)
            if self._slopes and rows.slope_columns is not None:
                self._slopes.update_coefficients(gradient, self._learning_rate)
                self._tree_sum += rows.slope_columns @ self._slopes.coef
            if sweep:
                sweep.update_effects(rows.margin + self._tree_sum)
        self._rounds = rounds
        return self._booster


class ValidationLoss:
    """The weighted deviance of one split's test rows, allowing for levels that training lacks.

    A new level of an absorbed factor is conditioned on, as in the within score. A new group of a
    random term gets its most likely effects, at the cost of their prior. Otherwise the noise of
    those effects would decide when boosting stops.

    Parameters
    ----------
    data : BoostingData
    split : (train, test) row indices

    Attributes
    ----------
    test : BoostingData
        Without its `matrix`.
    test_matrix : xgboost.DMatrix
    """

    def __init__(self, data: BoostingData, split: Split) -> None:
        test = data.select_rows(split[1])
        self.test_matrix = build_dmatrix(test.matrix, test.feature_types, zero_margin=False)
        self.test = test = replace(test, matrix=np.empty(0))
        absorbed = [term.codes for term in data.effects if term.is_absorbed]
        self._new_levels = find_new_levels(absorbed, [split])
        random = (term.select_new_levels(split) for term in data.effects if not term.is_absorbed)
        self._terms = tuple(term for term in random if term.values.any())
        self._sweep = replace(test, effects=self._terms).start_sweep() if self._terms else None

    def compute_total(self, mean: FloatArray) -> float:
        """Return the loss of `mean`, in which a new level has an effect of 0.

        Parameters
        ----------
        mean : ndarray

        Returns
        -------
        float
        """
        test, family, penalty = self.test, self.test.family, 0.0
        if sweep := self._sweep:
            link = family.link(mean)
            for _ in range(SWEEPS_PER_CHECK):
                sweep.update_effects(link)
            mean, penalty = family.inverse_link(link + sweep.link), sweep.compute_penalty()
        mean = condition_on_new_levels(family, test.y, test.w, mean, self._new_levels)
        return test.w @ family.deviance(test.y, mean) + penalty

    def marginalize_mean(self, mean: FloatArray) -> FloatArray:
        """Return `mean` averaged over the random effects of new groups.

        Parameters
        ----------
        mean : ndarray

        Returns
        -------
        ndarray
        """
        if not self._terms:
            return mean
        variance = np.sum([(t.values @ t.covariance * t.values).sum(1) for t in self._terms], 0)
        link = self.test.family.link_function
        return link.compute_marginal_mean(link.link(mean), variance)


@dataclass(frozen=True)
class EarlyStoppingResult:
    """The best round count for one set of xgboost parameters.

    Parameters
    ----------
    parameters : dict
    rounds : int
    means : list of ndarray
        The predicted means of each split's test rows.
    deviance, early_deviance : float
        Their total `ValidationLoss`, and the lowest one in the first `EARLY_STOPPING_ROUNDS`.
    first_trees : xgboost.Booster or None
        Trees of a split's training rows, from which the fit to all rows can continue.
    """

    parameters: dict[str, Any]
    rounds: int
    means: list[FloatArray]
    deviance: float
    early_deviance: float
    first_trees: xgboost.Booster | None


def get_feature_types(features: FeatureEncoder) -> list[str]:
    """Return the xgboost type of each of `features`: "c" if categorical, "q" if numeric."""
    return ["c" if name in features.levels else "q" for name in features.names] or ["q"]


def build_dmatrix(
    matrix: FloatArray, feature_types: list[str], *, zero_margin: bool = True
) -> xgboost.DMatrix:
    """Convert rows to xgboost's input for prediction.

    Parameters
    ----------
    matrix, feature_types : see `BoostingData`
    zero_margin : bool
        Whether predictions are the sum of the trees alone, without the base score.

    Returns
    -------
    xgboost.DMatrix
    """
    import xgboost

    margin = np.zeros(len(matrix)) if zero_margin else None
    return xgboost.DMatrix(
        matrix, base_margin=margin, feature_types=feature_types, enable_categorical=True, nthread=1
    )


def choose_rounds(
    training: BoostingData,
    parameters: dict[str, Any],
    splits: list[Split],
    max_rounds: int,
    max_early_deviance: float,
) -> EarlyStoppingResult:
    """Train one booster per split in lockstep, until their held-out deviance stops decreasing.

    Parameters
    ----------
    training : BoostingData
    parameters : dict
        xgboost parameters.
    splits : list of (train, test) row indices
    max_rounds : int
    max_early_deviance : float
        Training also stops if the result's `early_deviance` exceeds this.

    Returns
    -------
    EarlyStoppingResult
    """
    boosters = [training.select_rows(train).start_booster(parameters) for train, _ in splits]
    losses = [ValidationLoss(training, split) for split in splits]

    def predict_means(rounds: int) -> list[FloatArray]:
        means = []
        for booster, loss in zip(boosters, losses, strict=True):
            booster.grow_to(rounds)
            means.append(booster.predict_mean(loss.test, loss.test_matrix))
        return means

    def compute_deviance(means: list[FloatArray]) -> float:
        return np.sum([loss.compute_total(m) for loss, m in zip(losses, means, strict=True)])

    best_rounds, best_means = 0, predict_means(0)
    lowest = [compute_deviance(best_means)]
    min_gain = MIN_GAIN_FRACTION * lowest[0]
    window = EARLY_STOPPING_ROUNDS // ROUNDS_PER_CHECK
    for rounds in [*range(ROUNDS_PER_CHECK, max_rounds, ROUNDS_PER_CHECK), max_rounds]:
        means = predict_means(rounds)
        if (loss := compute_deviance(means)) < lowest[-1]:
            best_rounds, best_means = rounds, means
        lowest.append(min(loss, lowest[-1]))
        if len(lowest) > window and (
            lowest[-window - 1] - lowest[-1] <= min_gain or lowest[window] > max_early_deviance
        ):
            break
    means = [loss.marginalize_mean(mean) for loss, mean in zip(losses, best_means, strict=True)]
    first_trees, kept_rounds = None, best_rounds - REGROWN_RATE_SUM / parameters["eta"]
    if kept_rounds >= 1 and len(splits) == 1 and training.can_continue_from(splits[0][0]):
        first_trees = boosters[0].grow_to(rounds)[: int(kept_rounds)]
    deviances = lowest[-1], lowest[: window + 1][-1]
    return EarlyStoppingResult(parameters, best_rounds, means, *deviances, first_trees)


def train_booster(
    training: BoostingData,
    parameters: dict[str, Any],
    rounds: int,
    first_trees: xgboost.Booster | None,
) -> tuple[xgboost.Booster, list[float]]:
    """Train a booster on all rows.

    Parameters
    ----------
    training : BoostingData
    parameters : dict
        xgboost parameters.
    rounds : int
        The total, including the rounds of `first_trees`.
    first_trees : xgboost.Booster or None
        Trees to continue from.

    Returns
    -------
    booster : xgboost.Booster
        With its training data released.
    slopes : list of float
        The coefficients of the `slope_columns`; empty if there are none.
    """
    # xgboost cannot hold a model without trees, so no rounds are one round that adds nothing.
    parameters = parameters if rounds else parameters | {"eta": 0.0}
    booster = training.start_booster(parameters, first_trees)
    trees = booster.grow_to(max(rounds, 1)).reset()
    return trees, [] if training.slope_columns is None else booster.slopes
