"""A convex combination of models, with weights learned on held-out units of the scheme."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from sklearn.base import clone

from cv_schemes.errors import InputError, require_names
from cv_schemes.families import Binomial, Family
from cv_schemes.links import MIN_MEAN
from cv_schemes.scoring.metrics import HeldOut
from cv_schemes.scoring.within import condition_on_new_levels, find_new_levels
from cv_schemes.typing import FloatArray, Split
from model_zoo.base import Model, TrainingData
from model_zoo.boosting.estimator import Boosted
from model_zoo.cross_validation import (
    Fold,
    make_tuning_splits,
    predict_conditional,
    predict_mean,
    predict_out_of_fold,
)
from model_zoo.diagnostics import DiagnosticKind
from model_zoo.linear.formula_effects import encode_absorbed, select_known_effects
from model_zoo.preprocessing.features import FeatureEncoder
from model_zoo.registry import restore
from model_zoo.stacking.library import (
    adapt_to_classes,
    build_library,
    name_estimators,
    wrap_estimator,
)
from model_zoo.subtasks import map_subtasks

# A smaller weight is set to 0, which saves the candidate's final fit.
MIN_WEIGHT = 0.005


def fit_convex_weights(
    predicted: FloatArray, y: FloatArray, w: FloatArray, family: Family
) -> FloatArray:
    """Find the convex combination of predictions with the lowest deviance.

    Parameters
    ----------
    predicted : ndarray of shape (rows, candidates)
        Predicted means. For a multiclass family, the probability of each row's own class.
    y, w : ndarray
        Outcomes and row weights.
    family : Family

    Returns
    -------
    ndarray
        A non-negative weight per candidate. They sum to 1.

    Examples
    --------
    >>> from cv_schemes.families import Gaussian
    >>> predicted = np.array([[0.0, 4], [2, 6]])
    >>> fit_convex_weights(predicted, np.array([1.0, 3]), np.ones(2), Gaussian())
    array([0.75, 0.25])
    """
    if family.is_multiclass:  # The deviance is that of an event with this probability.
        return fit_convex_weights(predicted, np.ones(len(y)), w, Binomial())
    candidate_count = predicted.shape[1]
    losses = np.array([w @ family.deviance(y, column) for column in predicted.T])
    best_only = np.eye(candidate_count)[losses.argmin()]
    if losses.min() <= 0:
        return best_only

    # Differences from the best candidate keep the outcome's origin out of the gradient.
    best = predicted[:, losses.argmin()]
    differences = predicted - best[:, None]

    def compute_relative_loss(weights: FloatArray) -> tuple[float, FloatArray]:
        mean = best + differences @ weights
        variance = np.maximum(family.variance(mean), MIN_MEAN * family.outcome_unit**2)
        gradient = 2 * (w * (mean - y) / variance) @ differences
        return w @ family.deviance(y, mean) / losses.min(), gradient / losses.min()

    weights = minimize(
        compute_relative_loss,
        best_only,
        jac=True,
        method="SLSQP",
        bounds=[(0, 1)] * candidate_count,
        constraints={"type": "eq", "fun": lambda a: a.sum() - 1, "jac": np.ones_like},
        options={"ftol": 1e-10},
    ).x
    weights = np.where(weights < MIN_WEIGHT, 0, weights)
    is_better = weights.sum() > 0 and compute_relative_loss(weights / weights.sum())[0] <= 1
    return weights / weights.sum() if is_better else best_only


@dataclass(eq=False, repr=False, kw_only=True)
class SuperLearner(Model):
    """The convex combination of candidates that best predicts held-out units of `cv`.

    See van der Laan, Polley and Hubbard (2007). Rows that no inner split tests, such as the
    first periods under forward splits, do not affect the weights. With absorbed effects, the
    weights minimise the within loss.

    Parameters
    ----------
    formula, family, cv : see `Model`
    library : "default", "paper", list or dict of estimators
        The candidates: models of this package, or any scikit-learn estimators. Those with no
        formula or `cv` of their own get this model's variables and `cv`. "paper" is the
        formula and Verhagen's grid of 36 boosted models.
    combine : {"convex", "discrete"}
        Average the candidates, or take the best one.
    inner_folds : int
        Maximum number of inner folds to learn the weights on.
    random_state : int
        Seed of the preset candidates.

    Attributes
    ----------
    weights_ : dict
        Each candidate's weight.
    winner_ : str
        The candidate with the lowest held-out deviance.

    Examples
    --------
    >>> from model_zoo import Linear
    >>> X = pd.DataFrame({"x": np.arange(1.0, 31)})
    >>> library = {"line": Linear("x"), "log": Linear("log(x)")}
    >>> SuperLearner(library=library).fit(X, np.log(X["x"])).winner_
    'log'
    """

    allows_absorbed = allows_multiclass = True

    library: str | Sequence[Any] | Mapping[str, Any] = "default"
    combine: str = "convex"
    inner_folds: int = 3
    random_state: int = 0

    def _fit(self, training: TrainingData) -> None:
        require_names([self.combine], ("convex", "discrete"), "way to combine")
        all_rows = Fold(training.X, training.y, training.w, training.X.iloc[:0])
        splits = make_tuning_splits(self.cv, training.X, self.inner_folds)
        candidates = self._build_candidates(training, splits)
        final_fits: dict[str, Callable[[], Any]] = {}
        self.deviances_ = dict.fromkeys(candidates, np.nan)
        self.weights_ = dict.fromkeys(candidates, 0.0)
        if splits:
            held_out, final_fits = self._predict_candidates(candidates, training, splits)
            self._fit_weights(held_out, training, splits)
        else:
            message = "Too few units for inner folds, so the first candidate was used."
            training.report(DiagnosticKind.UNTUNED, message)
            self.winner_ = next(iter(candidates))
            self.weights_[self.winner_] = 1.0
        self.models_ = {
            name: final_fits[name]() if name in final_fits else all_rows.fit(candidates[name])
            for name, weight in self.weights_.items()
            if weight > 0
        }
        for model in self.models_.values():
            # Under absorbed effects, candidates have aliased main effects that the formula lacks.
            self.diagnostics_ += [
                item
                for item in model.diagnostics_
                if item.kind is not DiagnosticKind.ALIASED_COLUMNS or not training.formula.absorbed
            ]
        candidate_rows = self.summary().to_dict("records")
        self.details_ = {"candidates": candidate_rows, "inner_folds": len(splits)}
        formula = training.formula
        features = FeatureEncoder.from_frame(
            training.X, formula.variables, training.w, formula.categorical
        )
        members = [getattr(model, "predictor_", model) for model in self.models_.values()]
        self.predictor_ = Stack(features, members, [self.weights_[name] for name in self.models_])

    def _build_candidates(self, training: TrainingData, splits: list[Split]) -> dict[str, Any]:
        if isinstance(self.library, str):
            known = select_known_effects(training.formula, training.X, splits)
            library = build_library(self.library, training.formula, self.random_state, known)
            if training.family.is_multiclass:
                library = adapt_to_classes(library, training)
        else:
            library = name_estimators(self.library)
        if not library:
            raise InputError(f"library={self.library!r} is empty. Pass at least one estimator.")
        return {
            name: wrap_estimator(
                model,
                training.formula,
                training.family.specification,
                self.cv,
                training.class_codes,
            )
            for name, model in library.items()
        }

    def _predict_candidates(
        self, candidates: dict[str, Any], training: TrainingData, splits: list[Split]
    ) -> tuple[dict[str, HeldOut], dict[str, Callable[[], Any]]]:
        """Predict the inner test rows with each candidate, excluding any that raises.

        Also returns the function that completes each boosted fit that was started.
        """
        X, y, w = training.X, training.y, training.w

        def predict_candidate(model: Any) -> tuple[Any, Callable[[], Any] | None] | Exception:
            try:
                if not self._can_reuse_early_stopping(model):
                    return predict_out_of_fold(model, X, y, w, splits), None
                booster = clone(model)
                finish_fit = booster.start_fit(X, y, w)
                return booster.held_out_, finish_fit
            except Exception as error:  # Any estimator may be a candidate, and raise anything.
                return error

        held_out, final_fits, failures = {}, {}, []
        outputs = map_subtasks(predict_candidate, list(candidates.values()))
        for name, output in zip(candidates, outputs, strict=True):
            if isinstance(output, Exception):
                failures.append(output)
                message = f"The candidate {name!r} failed and was left out: {output}"
                training.report(DiagnosticKind.FALLBACK, message, name)
                continue
            held_out[name], finish_fit = output
            if finish_fit:
                final_fits[name] = finish_fit
        if not held_out:
            raise failures[0]
        return held_out, final_fits

    def _can_reuse_early_stopping(self, model: Any) -> bool:
        """Whether early stopping already predicts the inner test rows, so they need no refits."""
        return (
            isinstance(model, Boosted)
            and not model.n_rounds
            and model.inner_folds == self.inner_folds
            and repr(model.cv) == repr(self.cv)
        )

    def _fit_weights(
        self, held_out: dict[str, HeldOut], training: TrainingData, splits: list[Split]
    ) -> None:
        rows = next(iter(held_out.values())).row
        # A row that is tested several times counts once in all.
        y, w = training.y[rows], training.w[rows] / np.bincount(rows)[rows]
        new_levels = find_new_levels(encode_absorbed(training.formula, training.X), splits)
        means = {
            name: condition_on_new_levels(training.family, y, w, part.within_predicted, new_levels)
            for name, part in held_out.items()
        }
        for name, mean in means.items():
            deviance = training.family.deviance(y, mean)
            self.deviances_[name] = np.average(deviance, weights=w)
        self.winner_ = min(held_out, key=self.deviances_.__getitem__)
        if self.combine == "discrete":
            self.weights_[self.winner_] = 1.0
            return
        if training.family.is_multiclass:
            means = {name: mean[np.arange(len(y)), y.astype(int)] for name, mean in means.items()}
        predicted = np.column_stack(list(means.values()))
        weights = fit_convex_weights(predicted, y, w, training.family)
        self.weights_.update(zip(held_out, weights.tolist(), strict=True))

    def summary(self) -> pd.DataFrame:
        """Return each candidate's weight and mean held-out deviance (squared error if Gaussian).

        Returns
        -------
        DataFrame
            The columns `candidate`, `deviance`, `weight` and `winner`.
        """
        table = pd.DataFrame({"deviance": self.deviances_, "weight": self.weights_})
        return table.assign(winner=table.index == self.winner_).reset_index(names="candidate")


@dataclass(frozen=True)
class Stack:
    """A weighted average of predictors' means.

    Parameters
    ----------
    features : FeatureEncoder
        The training levels and ranges.
    members : list of predictors
    weights : list of float
        One per member.
    """

    features: FeatureEncoder
    members: list[Any]
    weights: list[float]

    def predict(self, X: pd.DataFrame) -> FloatArray:
        """Return each row's predicted mean.

        Parameters
        ----------
        X : DataFrame

        Returns
        -------
        ndarray of shape (rows,)
        """
        pairs = zip(self.weights, self.members, strict=True)
        return np.sum([weight * predict_mean(member, X) for weight, member in pairs], axis=0)

    def predict_conditional(self, X: pd.DataFrame) -> FloatArray:
        """Return `predict`, with a typical effect for each new level of an absorbed factor.

        Parameters
        ----------
        X : DataFrame

        Returns
        -------
        ndarray of shape (rows,)
        """
        return np.array(self.weights) @ [predict_conditional(item, X) for item in self.members]

    def unusual(self, X: pd.DataFrame) -> dict[str, int]:
        """Count the rows with an unseen level, and those outside the training range.

        Parameters
        ----------
        X : DataFrame

        Returns
        -------
        dict[str, int]
            Row counts under "unseen level" and "outside training range".
        """
        return self.features.unusual(X)

    def to_dict(self) -> dict[str, Any]:
        """Return the predictor as JSON data.

        Returns
        -------
        dict
        """
        for member in self.members:
            if not hasattr(member, "to_dict"):
                raise InputError(f"{member!r} cannot be saved as data. Use this package's models.")
        members = [member.to_dict() for member in self.members]
        parts = {"features": self.features.to_dict(), "members": members}
        return {"kind": "stack", **vars(self), **parts}

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Stack:
        """Return the predictor that `to_dict` stored as `saved`.

        Parameters
        ----------
        saved : dict
            The result of `to_dict`.

        Returns
        -------
        Stack
        """
        members = [restore(member) for member in saved["members"]]
        return cls(FeatureEncoder.from_dict(saved["features"]), members, saved["weights"])
