"""Early stopping of a third-party estimator on a given validation split, by its own rule."""

from collections.abc import Iterator
from copy import deepcopy
from inspect import signature
from typing import Any

import numpy as np
from scipy.special import huber
from sklearn.base import is_classifier
from sklearn.utils import _safe_indexing
from sklearn.utils.class_weight import compute_class_weight

from cv_schemes.typing import FloatArray, IndexArray, Split

# Above this row count, scikit-learn's `early_stopping="auto"` is on.
AUTO_STOPPING_ROW_COUNT = 10_000
DEFAULT_VALIDATION_FRACTION = 0.2
# The parameters that enable early stopping, each with the value that disables it. The first one
# that an estimator has is its switch.
DISABLED_VALUES = {
    "early_stopping": False,
    "early_stopping_rounds": None,
    "early_stopping_round": None,
    "n_iter_no_change": None,
}

type Rows = tuple[Any, Any, FloatArray | None]
"""Inputs, outcome and weights."""


def find_stopping_parameter(estimator: Any, row_count: int) -> str | None:
    """Find the parameter that enables early stopping on held-out rows.

    Parameters
    ----------
    estimator : estimator
    row_count : int
        The number of training rows.

    Returns
    -------
    str or None
        None if `estimator` does not stop early.
    """
    parameters = estimator.get_params(deep=False)
    if any(type(c).__name__ == "EarlyStopping" for c in parameters.get("callbacks") or ()):
        return "callbacks"
    name = next((name for name in DISABLED_VALUES if name in parameters), None)
    if name is None or not parameters[name]:
        return None
    holds_out_no_rows = (
        (parameters[name] == "auto" and row_count <= AUTO_STOPPING_ROW_COUNT)
        or parameters.get("validation_fraction", DEFAULT_VALIDATION_FRACTION) is None
        or parameters.get("solver") == "lbfgs"
    )
    return None if holds_out_no_rows else name


def needs_validation_rows(estimator: Any, row_count: int) -> bool:
    """Return whether `estimator` stops early on `row_count` rows only if given an `eval_set`."""
    takes_rows = "eval_set" in signature(estimator.fit).parameters
    return takes_rows and find_stopping_parameter(estimator, row_count) is not None


def get_validation_fraction(estimator: Any, row_count: int) -> float:
    """Return the fraction of `row_count` rows that `estimator` would hold out.

    Parameters
    ----------
    estimator : estimator
    row_count : int

    Returns
    -------
    float
    """
    fraction = getattr(estimator, "validation_fraction", DEFAULT_VALIDATION_FRACTION)
    return fraction / row_count if fraction >= 1 else fraction


def fit_with_early_stopping(estimator: Any, parameter: str, rows: Rows, split: Split) -> bool:
    """Fit to the training side of `split`, and stop early on its test side.

    Parameters
    ----------
    estimator : estimator
        Fitted in place.
    parameter : str
        The result of `find_stopping_parameter`.
    rows : (X, y, weights)
    split : (train, test) row indices

    Returns
    -------
    bool
        False, without fitting, if `estimator` has no interface for validation rows.
    """
    from sklearn.ensemble import GradientBoostingClassifier, GradientBoostingRegressor

    training, validation = (_select_rows(rows, indices) for indices in split)
    arguments = signature(estimator.fit).parameters
    original = {parameter: estimator.get_params(deep=False)[parameter]}
    if "X_val" in arguments:
        estimator.set_params(**{parameter: True})
        names = "X_val", "y_val", "sample_weight_val"
        _fit_rows(estimator.fit, training, **dict(zip(names, validation, strict=True)))
    elif "eval_set" in arguments:
        _fit_with_eval_set(estimator, training, validation)
    elif isinstance(estimator, GradientBoostingClassifier | GradientBoostingRegressor):
        _fit_with_monitor(estimator, training, validation)
    elif parameter == "early_stopping" and hasattr(estimator, "partial_fit"):
        _fit_by_epoch(estimator, training, validation)
    else:
        return False
    estimator.set_params(**original)
    return True


def _select_rows(rows: Rows, indices: IndexArray) -> Rows:
    X, y, weights = rows
    weights = None if weights is None else np.asarray(weights)[indices]
    return _safe_indexing(X, indices), _safe_indexing(y, indices), weights


def _fit_rows(fit: Any, rows: Rows, **options: Any) -> None:
    X, y, weights = rows
    fit(X, y, **options, **({} if weights is None else {"sample_weight": weights}))


def _fit_with_eval_set(estimator: Any, training: Rows, validation: Rows) -> None:
    """The interface of xgboost and LightGBM."""
    X, y, weights = validation
    options: dict[str, Any] = {"verbose": False}
    if weights is not None:
        options |= {"sample_weight_eval_set": [weights], "eval_sample_weight": [weights]}
    arguments = signature(estimator.fit).parameters
    accepted = {name: value for name, value in options.items() if name in arguments}
    _fit_rows(estimator.fit, training, eval_set=[(X, y)], **accepted)


def _fit_with_monitor(estimator: Any, training: Rows, validation: Rows) -> None:
    """`GradientBoosting*` stops when a loss improves on none of the last `n_iter_no_change`."""
    window, losses = estimator.n_iter_no_change, []
    staged_losses = _generate_losses(estimator, training, validation)

    def should_stop(*_: Any) -> bool:
        losses.append(np.average(next(staged_losses), weights=validation[2]))
        return len(losses) > window and losses[-1] + estimator.tol >= max(losses[-window - 1 : -1])

    _fit_rows(estimator.set_params(n_iter_no_change=None).fit, training, monitor=should_stop)


def _generate_losses(estimator: Any, training: Rows, validation: Rows) -> Iterator[FloatArray]:
    """Each validation row's loss after each stage, on the scale of `estimator.train_score_`.

    A stage is read only when it is requested, so this can run while `estimator` is fitted.
    """
    X, y = validation[0], np.asarray(validation[1])
    if is_classifier(estimator):
        is_observed = y[:, None] == estimator.classes_
        for probabilities in estimator.staged_predict_proba(X):
            likelihood = np.maximum((probabilities * is_observed).sum(axis=1), np.finfo(float).eps)
            if estimator.loss == "exponential":
                yield np.sqrt((1 - likelihood) / likelihood)
            else:
                yield -np.log(likelihood) * (2 if len(estimator.classes_) == 2 else 1)
        return
    training_stages = estimator.staged_predict(training[0])
    for predicted in estimator.staged_predict(X):
        residuals = y - predicted
        match estimator.loss:
            case "absolute_error":
                yield np.abs(residuals)
            case "quantile":
                yield residuals * (estimator.alpha - (residuals < 0))
            case "huber":
                errors = np.abs(np.asarray(training[1]) - next(training_stages))
                delta = np.quantile(
                    errors, estimator.alpha, weights=training[2], method="inverted_cdf"
                )
                yield huber(delta, residuals)
            case _:
                yield residuals**2


def _fit_by_epoch(estimator: Any, training: Rows, validation: Rows) -> None:
    """MLP and SGD stop when `n_iter_no_change` epochs raise the best score by less than `tol`.

    The epoch with the best score is kept.
    """
    estimator.set_params(early_stopping=False)
    options = {"classes": np.unique(training[1])} if is_classifier(estimator) else {}
    if getattr(estimator, "class_weight", None) == "balanced":  # `partial_fit` needs numbers.
        weights = compute_class_weight("balanced", y=training[1], **options)
        estimator.set_params(class_weight=dict(zip(options["classes"], weights, strict=True)))
    tolerance = -np.inf if estimator.tol is None else estimator.tol
    best_score, best_state, stalled_count, epoch_count = -np.inf, {}, 0, 0
    while epoch_count < estimator.max_iter and stalled_count < estimator.n_iter_no_change:
        _fit_rows(estimator.partial_fit, training, **options)
        score = estimator.score(*validation)
        epoch_count += 1
        stalled_count = stalled_count + 1 if score < best_score + tolerance else 0
        if score > best_score:
            best_score, best_state = score, deepcopy(vars(estimator))
    vars(estimator).update(best_state, n_iter_=epoch_count)
