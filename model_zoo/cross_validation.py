"""Out-of-fold prediction, and the inner splits for early stopping and stacking."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from cv_schemes.scoring.metrics import HeldOut
from cv_schemes.splitters import make_inner_splits, make_validation_split
from cv_schemes.typing import FloatArray, IndexArray, Split
from model_zoo.classes import is_multiclass
from model_zoo.subtasks import map_subtasks

# Above this, one held-out fifth measures the error as well as several folds, at half the cost.
SINGLE_SPLIT_MIN_ROWS = 30_000


@dataclass(frozen=True)
class Fold:
    """Training data and test features of one split, without the test outcomes.

    Parameters
    ----------
    X : DataFrame
        Training features.
    y, w : ndarray
        Training outcomes and weights.
    new : DataFrame
        Test features.
    """

    X: pd.DataFrame
    y: FloatArray
    w: FloatArray
    X_test: pd.DataFrame

    @classmethod
    def from_split(
        cls, X: pd.DataFrame, y: FloatArray, w: FloatArray, train: IndexArray, test: IndexArray
    ) -> Fold:
        """Return the fold with the row indices `train` and `test` of `X`, `y` and `w`.

        Parameters
        ----------
        X : DataFrame
        y : ndarray
        w : ndarray
            Row weights.
        train : ndarray of int
        test : ndarray of int

        Returns
        -------
        Fold
        """
        return cls(X.iloc[train], y[train], w[train], X.iloc[test])

    def fit(self, estimator: Any) -> Any:
        """Return a clone of `estimator`, fitted to the training rows.

        Parameters
        ----------
        estimator : estimator

        Returns
        -------
        estimator
        """
        return clone(estimator).fit(self.X, self.y, sample_weight=self.w)

    def predict(self, fitted: Any) -> FloatArray:
        """Return the means that the estimator `fitted` predicts for the test rows.

        Parameters
        ----------
        fitted : estimator

        Returns
        -------
        ndarray of shape (rows,)
            For a multiclass family, probabilities of shape (rows, classes).
        """
        predicted = predict_mean(fitted, self.X_test)
        if not np.isfinite(predicted).all():
            raise FloatingPointError(
                f"{(~np.isfinite(predicted)).sum()} predictions are not finite"
            )
        return predicted

    def predict_conditional(self, fitted: Any) -> FloatArray | None:
        """Return `HeldOut.conditional` for the test rows, from the estimator `fitted`.

        Parameters
        ----------
        fitted : estimator

        Returns
        -------
        ndarray of shape (rows,) or None
            None unless the outcome is binary and the model has absorbed effects.
        """
        if hasattr(fitted, "classes_") and hasattr(fitted, "formula_") and fitted.formula_.absorbed:
            return predict_conditional(fitted.predictor_, self.X_test)
        return None


def predict_mean(fitted: Any, X: pd.DataFrame) -> FloatArray:
    """Predict what is scored: the mean, or under a multiclass family the classes' probabilities.

    Parameters
    ----------
    fitted : estimator or predictor
    X : DataFrame

    Returns
    -------
    ndarray of shape (rows,) or (rows, classes)
    """
    has_classes = is_multiclass(getattr(fitted, "family", None)) and hasattr(fitted, "classes_")
    return np.asarray(fitted.predict_proba(X) if has_classes else fitted.predict(X), dtype=float)


def predict_conditional(predictor: Any, X: pd.DataFrame) -> FloatArray:
    """Predict means with a typical effect for each new level of an absorbed factor.

    Parameters
    ----------
    predictor
        A model's `predictor_`. One that never averages over effects has only `predict`.
    X : DataFrame

    Returns
    -------
    ndarray of shape (rows,)
    """
    return getattr(predictor, "predict_conditional", predictor.predict)(X)


def predict_out_of_fold(
    estimator: Any, X: pd.DataFrame, y: FloatArray, w: FloatArray, splits: Sequence[Split]
) -> HeldOut:
    """Fit `estimator` to each split's training rows, and predict its test rows.

    Parameters
    ----------
    estimator : estimator
    X : DataFrame
    y, w : ndarray
        Outcomes and weights.
    splits : sequence of (train, test) row indices

    Returns
    -------
    HeldOut
        Predicted means. Rows that no split tests have no entry.
    """

    def predict_split(split: Split) -> tuple[FloatArray, FloatArray | None]:
        fold = Fold.from_split(X, y, w, *split)
        fitted = fold.fit(estimator)
        return fold.predict(fitted), fold.predict_conditional(fitted)

    pairs = map_subtasks(predict_split, splits)
    return HeldOut.gather(splits, [pair[0] for pair in pairs], [pair[1] for pair in pairs])


def make_tuning_splits(cv: Any, X: pd.DataFrame, max_fold_count: int) -> list[Split]:
    """Split the rows in the scheme, to tune a model.

    Parameters
    ----------
    cv : splitter or None
    X : DataFrame
    max_fold_count : int

    Returns
    -------
    list of (train, test) row indices
        One split above `SINGLE_SPLIT_MIN_ROWS` rows. Empty if two folds are infeasible.
    """
    if len(X) > SINGLE_SPLIT_MIN_ROWS and (split := make_validation_split(cv, X)):
        return [split]
    return make_inner_splits(cv, X, max_fold_count)
