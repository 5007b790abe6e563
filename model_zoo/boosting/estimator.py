"""Boosted trees that stop early on held-out units of the scheme."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cv_schemes.families import get_family
from cv_schemes.links import MIN_MEAN
from cv_schemes.scoring.metrics import HeldOut
from cv_schemes.typing import FloatArray, Split
from model_zoo.base import Model, TrainingData
from model_zoo.boosting.classes import BoostedClassPredictor, ClassBoostingData
from model_zoo.boosting.early_stopping import (
    SLOPES_PARAMETER,
    UNTUNED_ROUNDS,
    BoostingData,
    EarlyStoppingResult,
    build_dmatrix,
    choose_rounds,
    get_feature_types,
    train_booster,
)
from model_zoo.boosting.effect_sweep import build_effect_terms
from model_zoo.boosting.within_slopes import build_slope_columns
from model_zoo.cross_validation import SINGLE_SPLIT_MIN_ROWS, make_tuning_splits
from model_zoo.diagnostics import DiagnosticKind
from model_zoo.formula import Formula, parse
from model_zoo.linear.formula_effects import FittedEffects
from model_zoo.memoization import call_memoized
from model_zoo.preprocessing.features import FeatureEncoder

if TYPE_CHECKING:
    import xgboost

DEFAULT_DEPTH = 4
L2_PENALTY_ROWS = 10
# Explicit, because xgboost's default differs between its versions.
MAX_ONE_HOT_LEVELS = 4
HIGH_CARDINALITY_LEVELS = 100
# Above this variable count, the search over thresholds dominates the run time.
WIDE_TABLE_VARIABLES = 50
# Above this row count, trees are less noisy, so they need less shrinkage and no row sampling.
LONG_TABLE_ROWS = 100_000
MIN_SCALE_RATIO = 1e-4
MIN_CURVATURE = 1e-6


@dataclass(eq=False, repr=False, kw_only=True)
class Boosted(Model):
    """Gradient-boosted trees (xgboost) on the formula's variables, untransformed.

    The number of rounds is the one that best predicts held-out units of `cv`: whole groups,
    blocks or later periods. The trees are then grown on all rows. Above 30,000 rows, one fifth is
    held out; if it is a random sample of many units, only the last trees are grown again.
    Missing values are allowed.

    The formula's fixed and random effects are swept out of the gradient before each tree, so that
    the trees fit only what those effects leave. With fixed effects, linear terms in each number and
    its rank are boosted beside the trees, unless the held-out units are predicted better without.

    Ordered classes share one sum of trees, with proportional odds. Unordered ones have one each.

    Parameters
    ----------
    formula, family, cv : see `Model`
    max_depth : int
        Maximum number of variables that one tree can combine.
    min_leaf : int
        Minimum size of a leaf, in rows of average weight.
    max_split_variables : int, optional
        Number of variables, drawn at random, that a split tries. By default half of them, but at
        least 50.
    learning_rate : float, optional
        Shrinkage factor on each tree. By default 0.1, or 0.2 under early stopping on more than
        100,000 rows.
    n_rounds : int, optional
        A fixed number of trees, in place of early stopping.
    max_rounds : int
        Maximum number of trees under early stopping.
    subsample : float, optional
        Fraction of the rows sampled for each tree. By default 0.8, or 1 under early stopping on
        more than 100,000 rows.
    inner_folds : int
        Maximum number of inner folds for early stopping.
    random_state : int
        Seed of the row sampling.

    Examples
    --------
    >>> X = pd.DataFrame({"x": np.arange(200.0)})
    >>> Boosted("x").fit(X, 4.0 * (X["x"] > 100)).predict(X.iloc[[10, 190]]).round().tolist()
    [0.0, 4.0]
    """

    allows_missing = allows_absorbed = allows_multiclass = True

    max_depth: int = DEFAULT_DEPTH
    min_leaf: int = 5
    max_split_variables: int | None = None
    learning_rate: float | None = None
    n_rounds: int | None = None
    max_rounds: int = 2000
    subsample: float | None = None
    inner_folds: int = 3
    random_state: int = 0

    def start_fit(self, X: pd.DataFrame, y: FloatArray, w: FloatArray) -> Callable[[], Boosted]:
        """Run early stopping alone, which sets `n_rounds_` and `held_out_`.

        Parameters
        ----------
        X : DataFrame
        y, w : ndarray
            Outcomes and weights.

        Returns
        -------
        callable
            Completes the fit on all rows, and returns this model.
        """
        return self._tune_rounds(self._prepare_training_data(X, y, w))

    def _fit(self, training: TrainingData) -> None:
        finish_fit = self._tune_rounds(training)
        finish_fit()

    def _tune_rounds(self, training: TrainingData) -> Callable[[], Boosted]:
        self.splits_: list[Split]
        self.held_out_: HeldOut | None
        X, y, w, offset = training.X, training.y, training.w, training.offset
        formula, family = training.formula, training.family
        arguments = X, w, formula.variables, sorted(formula.categorical)
        features, matrix = call_memoized(_encode_features, *arguments)
        self.features_ = features
        if family.is_multiclass:
            return self._tune_class_rounds(training, matrix)
        intercept = family.estimate_intercept(y, w, offset)
        center, scale = np.zeros(len(X)), 1.0
        if family.is_least_squares:
            # xgboost works in single precision with absolute thresholds, so y is standardised.
            center = intercept + offset
            scale = float(np.average((y - offset - intercept) ** 2, weights=w) ** 0.5) or 1.0
        margin = intercept + offset - center
        feature_types = get_feature_types(features)
        data = BoostingData(matrix, feature_types, (y - center) / scale, w, margin, family)
        formula = _drop_incomplete_slopes(formula, X)
        if formula.absorbed and features.names:
            data = replace(data, slope_columns=build_slope_columns(features, matrix))
        if formula.absorbed or formula.random:
            data = replace(
                data, effects=build_effect_terms(training, formula, matrix, feature_types)
            )
            if family.is_least_squares:
                # The variation within levels may be a tiny part of the whole.
                residuals = data.y - data.start_sweep().link
                ratio = max(float(np.average(residuals**2, weights=w) ** 0.5), MIN_SCALE_RATIO)
                data, scale = replace(data, y=data.y / ratio), scale * ratio
        train_trees, means = self._choose_rounds(training, data, _compute_curvature(training))
        if self.splits_:
            pairs = zip(self.splits_, means, strict=True)
            means = [center[test] + scale * mean for (_, test), mean in pairs]
            self.held_out_ = HeldOut.gather(self.splits_, means)

        def finish_fit() -> Boosted:
            self.booster_, slopes = train_trees()
            self.predictor_ = BoostedPredictor(
                features, self.booster_, intercept, scale, self.family, formula.offset_text, slopes
            )
            if slopes:
                terms = self.predictor_.evaluate_slopes(matrix)
                self._mean_slope_terms = np.average(terms, axis=0, weights=w)
            if data.effects:
                effects = FittedEffects.from_link(
                    training, formula, self.predictor_.predict_link(X)
                )
                self.predictor_ = replace(self.predictor_, effects=effects)
            return self

        return finish_fit

    def _tune_class_rounds(
        self, training: TrainingData, matrix: FloatArray
    ) -> Callable[[], Boosted]:
        features, offset = self.features_, training.formula.offset_text
        rows = training.y, training.w, training.offset, training.family
        types = get_feature_types(features)
        data = ClassBoostingData(matrix, types, *rows, class_count=training.class_count)
        train_trees, means = self._choose_rounds(training, data, data.compute_curvature())
        if self.splits_:
            self.held_out_ = HeldOut.gather(self.splits_, means)

        def finish_fit() -> Boosted:
            self.booster_, _ = train_trees()
            self.predictor_ = BoostedClassPredictor.from_booster(
                features, self.booster_, data, offset
            )
            return self

        return finish_fit

    def _choose_rounds(
        self, training: TrainingData, data: BoostingData, curvature: float
    ) -> tuple[Callable[[], tuple[xgboost.Booster, list[float]]], list[FloatArray]]:
        """Set `n_rounds_`. Return the final training call, and the predictions for `splits_`."""
        curvature = max(curvature, MIN_CURVATURE)
        parameters, means = self._build_parameters(training, curvature), []
        # xgboost's own search for quantiles takes longer than binning the rows.
        if len(data.y) > SINGLE_SPLIT_MIN_ROWS or len(data.feature_types) > WIDE_TABLE_VARIABLES:
            data = data.share_bins(parameters["max_bin"])
        self.n_rounds_ = self.n_rounds or UNTUNED_ROUNDS
        self.held_out_, first_trees = None, None
        self.splits_ = (
            [] if self.n_rounds else make_tuning_splits(self.cv, training.X, self.inner_folds)
        )
        if self.splits_:
            best = self._run_early_stopping(training, data, parameters, curvature)
            parameters, self.n_rounds_, means = best.parameters, best.rounds, best.means
            if best.first_trees and training.has_exchangeable_units():
                first_trees = best.first_trees
        elif not self.n_rounds:
            reason = "Too few units to hold any out"
            message = f"{reason}, so boosting ran {UNTUNED_ROUNDS} rounds untuned."
            training.report(DiagnosticKind.UNTUNED, message)
        self.details_ = {"rounds": self.n_rounds_, "inner_folds": len(self.splits_)}
        arguments = data, parameters, self.n_rounds_, first_trees
        return partial(call_memoized, train_booster, *arguments), means

    def _run_early_stopping(
        self,
        training: TrainingData,
        data: BoostingData,
        parameters: dict[str, Any],
        curvature: float,
    ) -> EarlyStoppingResult:
        """Return the round count and factor strategy that best predict `splits_`."""
        # Without events, every round would move the mean closer to its bound.
        has_bounds = training.family.is_discrete or training.family.includes_bounds
        max_rounds = 0 if has_bounds and not np.ptp(training.y) else self.max_rounds
        tune = partial(_tune_strategies, data, self.splits_, max_rounds)
        strategies = _list_categorical_options(self.features_)
        if data.slope_columns is not None:  # Slopes extrapolate badly to a unit far from the rest.
            strategies = [
                s | {SLOPES_PARAMETER: flag} for flag in (True, False) for s in strategies
            ]
        if self.max_depth > DEFAULT_DEPTH and len(strategies) > 1:
            # Deep trees that partition many levels are very slow. The default trees choose
            # the strategy, and a study has memoized their trials.
            defaults = Boosted(random_state=self.random_state)
            trial = tune(defaults._build_parameters(training, curvature), strategies)
            strategies = [s for s in strategies if s.items() <= trial.parameters.items()]
        return tune(parameters, strategies)

    def _build_parameters(self, training: TrainingData, curvature: float) -> dict[str, Any]:
        variable_count = max(len(training.formula.variables), 1)
        default_count = max(variable_count // 2, WIDE_TABLE_VARIABLES)
        split_variable_count = self.max_split_variables or default_count
        is_long = len(training.y) > LONG_TABLE_ROWS and not self.n_rounds
        learning_rate, subsample = (0.2, 1.0) if is_long else (0.1, 0.8)
        # xgboost measures a leaf's size by its Hessian, which is small per row for rare events.
        return {
            "max_depth": self.max_depth,
            "eta": learning_rate if self.learning_rate is None else self.learning_rate,
            "subsample": subsample if self.subsample is None else self.subsample,
            "colsample_bynode": min(split_variable_count / variable_count, 1.0),
            "min_child_weight": self.min_leaf * curvature,
            "lambda": L2_PENALTY_ROWS * curvature,
            "max_delta_step": training.family.max_boosting_step,
            "max_bin": 128 if variable_count <= WIDE_TABLE_VARIABLES else 32,
            "max_cat_to_onehot": MAX_ONE_HOT_LEVELS,
            "seed": self.random_state,
            # Without this, boosters trained in lockstep would draw from one stream per thread.
            "seed_per_iteration": True,
        }

    def compute_shap_values(self, X: pd.DataFrame, interactions: bool = False) -> FloatArray:
        """Compute SHAP values on the link scale, without the offset and the effects.

        Parameters
        ----------
        X : DataFrame
        interactions : bool
            Whether to return a square matrix of pairwise values per row.

        Returns
        -------
        ndarray
            A row per row of `X`, and a column per variable with the baseline last. Unordered
            classes add a last axis, with an entry per class that has training rows.
        """
        matrix = self.features_.build_tree_matrix(X)
        option = "pred_interactions" if interactions else "pred_contribs"
        values = self.predictor_.scale * self.predictor_.evaluate_trees(matrix, option)
        if not self.features_.names:  # Drop the constant column of an empty formula.
            values = values[:, 1:, 1:] if interactions else values[:, 1:]
        main_effects = np.einsum("ijj...->ij...", values) if interactions else values  # A view.
        main_effects[:, -1] += self.predictor_.intercept
        if getattr(self.predictor_, "slopes", None):
            main_effects[:, :-1] += self.compute_slope_shap(matrix)
            main_effects[:, -1] += self.predictor_.scale * self._mean_slope_terms.sum()
        return values

    def compute_slope_shap(self, matrix: FloatArray) -> FloatArray:
        """Return the linear terms' SHAP values. `predictor_` must have `slopes`.

        Parameters
        ----------
        matrix : ndarray
            A tree matrix.

        Returns
        -------
        ndarray of the same shape
        """
        terms = self.predictor_.evaluate_slopes(matrix)
        return self.predictor_.scale * (terms - self._mean_slope_terms)

    def summary(self) -> pd.DataFrame:
        """Return each variable's share of the trees' total gain.

        Returns
        -------
        DataFrame
            The columns `variable` and `share`, largest share first.
        """
        gains = self.booster_.get_score(importance_type="total_gain")
        columns = range(len(self.features_.names))
        return self.features_.summarize_gains(np.array([gains.get(f"f{j}", 0.0) for j in columns]))


@dataclass(frozen=True)
class BoostedPredictor:
    """A fitted booster, whose linear predictor is `intercept + offset + scale * trees`.

    Parameters
    ----------
    features : FeatureEncoder
    booster : xgboost.Booster
    intercept, scale : float
        On the link scale.
    family : str
    offset : str or None
        The formula's offset terms.
    slopes : list of float
        With absorbed effects, the coefficients of `build_slope_columns`, which count as `trees`.
    effects : FittedEffects, optional
        The fixed and random effects, which add to that linear predictor.
    """

    features: FeatureEncoder
    booster: xgboost.Booster
    intercept: float
    scale: float
    family: str
    offset: str | None
    slopes: list[float]
    effects: FittedEffects | None = None

    def predict(self, X: pd.DataFrame) -> FloatArray:
        """Return each row's predicted mean.

        Parameters
        ----------
        X : DataFrame

        Returns
        -------
        ndarray of shape (rows,)
        """
        link, family = self.predict_link(X), get_family(self.family)
        return self.effects.predict(X, link) if self.effects else family.inverse_link(link)

    def predict_conditional(self, X: pd.DataFrame) -> FloatArray:
        """Return `predict`, with a typical effect for each new level of an absorbed factor.

        Parameters
        ----------
        X : DataFrame

        Returns
        -------
        ndarray of shape (rows,)
        """
        if self.effects is None:
            return self.predict(X)
        return self.effects.predict_conditional(X, self.predict_link(X))

    def predict_link(self, X: pd.DataFrame) -> FloatArray:
        """Return each row's linear predictor, without `effects`.

        Parameters
        ----------
        X : DataFrame

        Returns
        -------
        ndarray of shape (rows,)
        """
        offset = parse(self.offset).evaluate_offset(X) if self.offset else 0.0
        total = self.features.predict(self._sum_trees_and_slopes, X)
        return self.intercept + offset + self.scale * total

    def _sum_trees_and_slopes(self, matrix: FloatArray) -> FloatArray:
        trees = self.evaluate_trees(matrix)
        return trees + self.evaluate_slopes(matrix).sum(axis=1) if self.slopes else trees

    def evaluate_slopes(self, matrix: FloatArray) -> FloatArray:
        """Return each variable's unscaled linear terms for a tree `matrix`, given `slopes`.

        Parameters
        ----------
        matrix : ndarray

        Returns
        -------
        ndarray of the same shape
        """
        terms = build_slope_columns(self.features, matrix) * self.slopes
        return terms[:, ::2] + terms[:, 1::2]

    def evaluate_trees(self, matrix: FloatArray, output: str = "output_margin") -> FloatArray:
        """Return the unscaled `output`, a flag of `Booster.predict`, for a tree `matrix`.

        Parameters
        ----------
        matrix : ndarray
        output : str, optional

        Returns
        -------
        ndarray
        """
        data = build_dmatrix(matrix, get_feature_types(self.features))
        flags: dict[str, Any] = {output: True}
        return self.booster.predict(data, **flags).astype(float)

    def unusual(self, X: pd.DataFrame) -> dict[str, int]:
        """Count the rows with an unseen level, and those outside the training range.

        Parameters
        ----------
        X : DataFrame

        Returns
        -------
        dict[str, int]
            Row counts under "unseen level" and "outside training range"; with `effects`, also
            under "new group".
        """
        return self.features.unusual(X) | (self.effects.count_new_rows(X) if self.effects else {})

    def to_dict(self) -> dict[str, Any]:
        """Return the predictor as JSON data.

        Returns
        -------
        dict
        """
        booster = self.booster.save_raw("json").decode()
        parts = {"features": self.features.to_dict(), "booster": booster}
        effects = self.effects and self.effects.predictor.to_dict()
        return {"kind": "boosted", **vars(self), **parts, "effects": effects}

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> BoostedPredictor:
        """Return the predictor that `to_dict` stored as `saved`.

        Parameters
        ----------
        saved : dict
            The result of `to_dict`.

        Returns
        -------
        BoostedPredictor
        """
        import xgboost

        booster = xgboost.Booster(model_file=bytearray(saved["booster"].encode()))
        scalars = {key: saved[key] for key in ("intercept", "scale", "family", "offset")}
        features = FeatureEncoder.from_dict(saved["features"])
        effects = FittedEffects.from_dict(saved.get("effects"))
        return cls(features, booster, **scalars, slopes=saved.get("slopes", []), effects=effects)


def _encode_features(
    X: pd.DataFrame, w: FloatArray, variables: list[str], categorical: list[str]
) -> tuple[FeatureEncoder, FloatArray]:
    """Return the encoder that is learned on `X`, and the tree matrix of `X`."""
    features = FeatureEncoder.from_frame(X, variables, w, categorical).fit_knots(X)
    return features, features.build_tree_matrix(X)


def _compute_curvature(training: TrainingData) -> float:
    """Return the Hessian per row at the mean outcome."""
    low, high = training.family.mean_bounds
    mean = np.average(training.y, weights=training.w, keepdims=True)
    mean = np.clip(mean, low + MIN_MEAN, high - MIN_MEAN)
    return training.family.compute_gradients(mean, mean)[1].item()


def _drop_incomplete_slopes(formula: Formula, X: pd.DataFrame) -> Formula:
    """Drop the random effects with a slope on a variable that has missing values in `X`."""
    random = (
        effect
        for effect in formula.random
        if not any(X[name].hasnans for term in effect.slope_terms for name in term.columns)
    )
    return replace(formula, random=tuple(random))


def _list_categorical_options(features: FeatureEncoder) -> list[dict[str, int]]:
    """List the split strategies to compare. Partitions of many levels can overfit."""
    level_count = max(map(len, features.levels.values()), default=0)
    if level_count <= HIGH_CARDINALITY_LEVELS:
        return [{}]
    return [{"max_cat_to_onehot": limit} for limit in (level_count + 1, MAX_ONE_HOT_LEVELS)]


def _tune_strategies(
    data: BoostingData,
    splits: list[Split],
    max_rounds: int,
    parameters: dict[str, Any],
    strategies: list[dict[str, int]],
) -> EarlyStoppingResult:
    """Return the best result of early stopping among `strategies`, which override `parameters`.

    Partitions of many levels learn faster than single levels, and overfit sooner. So they are
    abandoned if they are behind after the first rounds.
    """
    results: list[EarlyStoppingResult] = []
    for strategy in strategies:
        arguments = data, parameters | strategy, splits, max_rounds
        limit = results[0].early_deviance if results else np.inf
        results.append(call_memoized(choose_rounds, *arguments, limit))
    return min(results, key=lambda result: result.deviance)
