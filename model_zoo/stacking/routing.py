"""Passing weights and the scheme's inner splits to every component of a third-party estimator.

A component inside a search or a stack is fitted to a subset of the rows, often transformed. So
each one is wrapped in a `ComponentProxy`, which requests `sample_weight` and `row_indices` through
scikit-learn's metadata routing, and makes its inner splits from those rows of the table.
"""

from contextlib import nullcontext
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from joblib import parallel_config
from sklearn import config_context
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, get_tags
from sklearn.utils.metadata_routing import MetadataRequest, MetadataRouter, get_routing_for_object
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from cv_schemes.errors import InputError
from cv_schemes.splitters import GroupFolds, Splitter, make_inner_splits, make_validation_split
from cv_schemes.typing import FloatArray, IndexArray, Split
from model_zoo.diagnostics import Diagnostic, DiagnosticKind
from model_zoo.stacking.estimator_stopping import (
    DISABLED_VALUES,
    Rows,
    find_stopping_parameter,
    fit_with_early_stopping,
    get_validation_fraction,
)


def fit_in_scheme(
    estimator: Any, X: Any, y: Any, weights: FloatArray | None, cv: Any, frame: pd.DataFrame
) -> list[Diagnostic]:
    """Fit `estimator` in place, with weights and inner splits routed to its components.

    Parameters
    ----------
    estimator : estimator
    X, y : array-like
    weights : ndarray or None
        Passed to each component that predicts, and to a transformer that requests them.
    cv : splitter or None
        The scheme. With None, the components keep their own inner splits.
    frame : DataFrame
        The rows of `X`, with the columns that `cv` reads.

    Returns
    -------
    list of Diagnostic
        One for each difference from `estimator.fit`.
    """
    context = FitContext(cv, frame)
    context.fit_component(estimator, X, y, weights, np.arange(len(frame)))
    context.cv, context.frame = None, pd.DataFrame()  # A fitted model keeps no training rows.
    return [Diagnostic(DiagnosticKind.FALLBACK, note) for note in dict.fromkeys(context.notes)]


def list_components(estimator: Any) -> list[Any]:
    """Return `estimator` and every estimator nested in its parameters.

    Parameters
    ----------
    estimator : estimator

    Returns
    -------
    list[Any]
    """
    values = estimator.get_params().values() if _is_estimator(estimator) else ()
    return [estimator, *filter(_is_estimator, values)]


@dataclass(eq=False)
class FitContext:
    """The state that all components of one fit share.

    Parameters
    ----------
    cv, frame : see `fit_in_scheme`
    notes : list of str
        The differences from a plain fit so far.
    """

    cv: Any
    frame: pd.DataFrame
    notes: list[str] = field(default_factory=list)

    def fit_component(
        self,
        estimator: Any,
        X: Any,
        y: Any,
        weights: FloatArray | None,
        row_indices: IndexArray | None,
        method: str = "fit",
    ) -> Any:
        """Fit one component in the scheme.

        Parameters
        ----------
        estimator, X, y, weights : see `fit_in_scheme`
        row_indices : ndarray or None
            The indices in `frame` of the rows of `X`, if known.
        method : {"fit", "fit_transform"}

        Returns
        -------
        object
            The result of `method`.
        """
        row_count = np.shape(X)[0]
        if row_indices is None and row_count == len(self.frame):
            row_indices = np.arange(row_count)
        needs_rows = self.cv is not None and any(
            "cv" in component.get_params(deep=False)
            or find_stopping_parameter(component, row_count)
            for component in list_components(estimator)
        )
        if weights is None and not needs_rows:
            return getattr(estimator, method)(X, y)
        _set_default_children(estimator)
        has_children = self._wrap_children(estimator)
        is_router = has_children and _is_router(estimator)
        if not is_router and weights is not None and not self._accepts_weights(estimator):
            weights = None
        metadata = {} if weights is None else {"sample_weight": weights}
        if is_router:
            _request_scoring_weights(estimator)
            metadata |= {} if row_indices is None else {"row_indices": row_indices}
        # Children that run in other processes could not add to `notes`.
        backend = parallel_config(backend="threading") if has_children else nullcontext()
        with config_context(enable_metadata_routing=is_router), backend:
            if needs_rows:
                self._set_inner_splits(estimator, row_indices, row_count)
                if self._fit_early_stopped(estimator, (X, y, weights), row_indices):
                    return estimator
            return getattr(estimator, method)(X, y, **metadata)

    def _wrap_children(self, estimator: Any) -> bool:
        """Put each direct child of `estimator` in a proxy. Returns whether it has any."""
        if not _is_estimator(estimator):
            return False

        def wrap_child(value: Any) -> Any:
            if isinstance(value, ComponentProxy):
                return value
            return ComponentProxy(value, self) if _is_estimator(value) else value

        children = {}
        for name, value in estimator.get_params(deep=False).items():
            if _is_estimator(value):
                children[name] = wrap_child(value)
            elif isinstance(value, list) and any(map(_is_named_estimator, value)):
                children[name] = [tuple(map(wrap_child, item)) for item in value]
        estimator.set_params(**children)
        return bool(children)

    def _accepts_weights(self, estimator: Any) -> bool:
        # Set by `set_fit_request`. The public getter recurses without end for `RidgeCV`.
        request = getattr(estimator, "_metadata_request", None)
        fit_requests = request.fit.requests if isinstance(request, MetadataRequest) else {}
        if (is_requested := fit_requests.get("sample_weight")) is not None:
            return bool(is_requested)
        if not hasattr(estimator, "predict"):
            return False
        if has_fit_parameter(estimator, "sample_weight"):
            return True
        self.notes.append(f"{_get_name(estimator)} takes no weights, so it was fitted without.")
        return False

    def _select_rows(
        self, estimator: Any, row_indices: IndexArray | None, row_count: int
    ) -> pd.DataFrame:
        if row_indices is None or len(row_indices) != row_count:
            raise InputError(
                f"{_get_name(estimator)} splits its {row_count:,} rows, but the estimator around "
                "it resamples them without routing metadata, so the split cannot follow the "
                "scheme. Use a component without cv or early stopping there."
            )
        return self.frame.iloc[row_indices]

    def _set_inner_splits(
        self, estimator: Any, row_indices: IndexArray | None, row_count: int
    ) -> None:
        name, own_cv = _get_name(estimator), estimator.get_params(deep=False).get("cv", "prefit")
        if isinstance(own_cv, str):
            return
        if not isinstance(own_cv, Splitter | Integral | None):
            self.notes.append(
                f"{name} kept its own cv, a {type(own_cv).__name__}, which may split dependent "
                "rows. Set cv to a number to use the scheme."
            )
            return
        frame = self._select_rows(estimator, row_indices, row_count)
        count: int | None
        if isinstance(own_cv, Splitter):
            cv, count = own_cv, own_cv.get_n_splits(frame)
        else:
            cv, count = self.cv, None if own_cv is None else int(own_cv)
            self.notes.append(f"{name} used inner folds of the scheme in place of cv={own_cv}.")
        splits = make_inner_splits(cv, frame, count)
        if _needs_partition(estimator) and not _is_partition(splits, row_count):
            splits = _make_partition(cv, frame, count)
            self.notes.append(
                f"{name} must test every training row once, so its inner folds held out whole "
                "periods or units in turn."
            )
        if not splits:
            raise InputError(
                f"{name} needs two inner folds, but its {row_count:,} rows have too few units. "
                "Use an estimator without cv."
            )
        estimator.set_params(cv=splits)

    def _fit_early_stopped(
        self, estimator: Any, rows: Rows, row_indices: IndexArray | None
    ) -> bool:
        """Fit `estimator` if it stops early and can do so in the scheme. Returns whether it did."""
        name, row_count = _get_name(estimator), np.shape(rows[0])[0]
        if not (parameter := find_stopping_parameter(estimator, row_count)):
            return False
        frame = self._select_rows(estimator, row_indices, row_count)
        split = make_validation_split(self.cv, frame, get_validation_fraction(estimator, row_count))
        y = np.ravel(rows[1])
        if split is None or (is_classifier(estimator) and set(y[split[0]]) != set(y)):
            reason = "the scheme has too few units to hold any out"
        elif fit_with_early_stopping(estimator, parameter, rows, split):
            self.notes.append(f"{name} stopped early on rows that the scheme held out.")
            return True
        else:
            reason = "its fit takes no validation rows"
        if parameter == "early_stopping_rounds" and not has_fit_parameter(estimator, "eval_set"):
            # Such an estimator, as an explainable boosting machine, has no useful round limit.
            self.notes.append(f"{name} stopped early on its own choice of rows: {reason}.")
        else:
            estimator.set_params(**{parameter: DISABLED_VALUES.get(parameter)})
            self.notes.append(f"{name} ran without early stopping: {reason}.")
        return False


class ComponentProxy:
    """A wrapper with the parameters and attributes of `component`, which fits in `context`.

    Parameters
    ----------
    component : estimator
    context : FitContext
    """

    def __init__(self, component: Any, context: FitContext) -> None:
        self._component, self._context = component, context

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, row_indices: Any = None
    ) -> Self:
        """Fit the wrapped component through the routing context.

        Parameters
        ----------
        X : DataFrame or array-like
        y : array-like, optional
        sample_weight : array-like, optional
        row_indices : array-like, optional

        Returns
        -------
        ComponentProxy
        """
        self._context.fit_component(self._component, X, y, sample_weight, row_indices)
        return self

    @available_if(lambda self: hasattr(self._component, "fit_transform"))
    def fit_transform(
        self, X: Any, y: Any = None, sample_weight: Any = None, row_indices: Any = None
    ) -> Any:
        """Fit the wrapped component through the routing context, and transform `X`.

        Parameters
        ----------
        X : DataFrame or array-like
        y : array-like, optional
        sample_weight : array-like, optional
        row_indices : array-like, optional

        Returns
        -------
        DataFrame or array-like
        """
        arguments = self._component, X, y, sample_weight, row_indices
        return self._context.fit_component(*arguments, method="fit_transform")

    def set_params(self, **parameters: Any) -> Self:
        """Set `parameters` on the wrapped component.

        Parameters
        ----------
        **parameters : Any

        Returns
        -------
        ComponentProxy
        """
        self._component.set_params(**parameters)
        return self

    def get_metadata_routing(self) -> MetadataRequest:
        """Request `row_indices` and `sample_weight` from scikit-learn's metadata routing.

        Returns
        -------
        MetadataRequest
        """
        request = MetadataRequest(owner=_get_name(self._component))
        request.fit.add_request(param="sample_weight", alias=True)
        request.fit.add_request(param="row_indices", alias=True)
        request.score.add_request(param="sample_weight", alias=True)
        return request

    def __sklearn_clone__(self) -> ComponentProxy:
        return ComponentProxy(clone(self._component), self._context)

    def __sklearn_tags__(self) -> Tags:
        return get_tags(self._component)

    def __sklearn_is_fitted__(self) -> bool:
        try:
            check_is_fitted(self._component)
        except NotFittedError:
            return False
        return True

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "_component":  # Unpickling precedes `__init__`.
            raise AttributeError(name)
        return getattr(self._component, name)

    def __getitem__(self, key: Any) -> Any:
        return self._component[key]

    def __repr__(self) -> str:
        return repr(self._component)


def _get_name(estimator: Any) -> str:
    return type(estimator).__name__


def _is_estimator(value: Any) -> bool:
    """Whether `value` is an estimator that gets fitted. A frozen one is its own clone."""
    is_excluded = isinstance(value, type) or _get_name(value) == "FrozenEstimator"
    return hasattr(value, "fit") and hasattr(value, "get_params") and not is_excluded


def _is_named_estimator(item: Any) -> bool:
    return isinstance(item, tuple) and any(map(_is_estimator, item))


def _needs_partition(estimator: Any) -> bool:
    """Whether `estimator` cross-fits: a stack, a target encoder, or calibration of one model."""
    from sklearn.preprocessing import TargetEncoder

    is_single_calibrator = getattr(estimator, "ensemble", None) is False
    is_stack = hasattr(estimator, "final_estimator")
    return is_stack or is_single_calibrator or isinstance(estimator, TargetEncoder)


def _is_partition(splits: list[Split], row_count: int) -> bool:
    tested = [test for _, test in splits]
    return bool(tested) and np.array_equal(np.sort(np.concatenate(tested)), np.arange(row_count))


def _make_partition(cv: Any, frame: pd.DataFrame, count: int | None) -> list[Split]:
    """Return splits that test every row once and keep the units of `cv` whole, or none."""
    if not isinstance(cv, Splitter):
        return []
    blocked = cv.map_parts(lambda part: part.make_cross_fitting_splitter())
    if _is_partition(splits := make_inner_splits(blocked, frame, count), len(frame)):
        return splits
    return make_inner_splits(GroupFolds("unit"), pd.DataFrame({"unit": cv.units(frame)}), count)


def _is_router(estimator: Any) -> bool:
    try:
        return isinstance(get_routing_for_object(estimator), MetadataRouter)
    except NotImplementedError:  # AdaBoost has no metadata routing.
        return False


def _set_default_children(estimator: Any) -> None:
    """Make the children that scikit-learn creates for None explicit, so that they get a proxy."""
    from sklearn.compose import TransformedTargetRegressor
    from sklearn.ensemble import StackingClassifier, StackingRegressor
    from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeCV

    for parent_class, parameter, child_class in (
        (StackingClassifier, "final_estimator", LogisticRegression),
        (StackingRegressor, "final_estimator", RidgeCV),
        (TransformedTargetRegressor, "regressor", LinearRegression),
    ):
        if isinstance(estimator, parent_class) and getattr(estimator, parameter) is None:
            estimator.set_params(**{parameter: child_class()})


def _request_scoring_weights(estimator: Any) -> None:
    """Make a search weight its held-out rows, as it does without metadata routing."""
    from sklearn.metrics import get_scorer

    def request_weights(scoring: Any) -> Any:
        if isinstance(scoring, dict):
            return {name: request_weights(scorer) for name, scorer in scoring.items()}
        if isinstance(scoring, list | tuple | set):
            return {name: request_weights(name) for name in scoring}
        scorer = get_scorer(scoring)
        if hasattr(scorer, "set_score_request") and scorer._accept_sample_weight():
            return scorer.set_score_request(sample_weight=True)
        return scorer

    if scoring := estimator.get_params(deep=False).get("scoring"):
        with config_context(enable_metadata_routing=True):
            estimator.set_params(scoring=request_weights(scoring))
