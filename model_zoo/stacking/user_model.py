"""A user's estimator as a model of a study, fitted to the user's frame as it was given."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.frozen import FrozenEstimator
from sklearn.utils.metadata_routing import get_routing_for_object

from cv_schemes.encoding import INPUT_ROW_COLUMN
from cv_schemes.errors import InputError
from cv_schemes.families import get_family
from cv_schemes.splitters import Splitter
from cv_schemes.typing import FloatArray, IndexArray
from model_zoo.base import Model
from model_zoo.classes import PresentClasses
from model_zoo.diagnostics import Diagnostic, DiagnosticKind, format_names
from model_zoo.memoization import call_memoized
from model_zoo.stacking.estimator_stopping import needs_validation_rows
from model_zoo.stacking.frames import (
    FrameConversion,
    compute_fill_values,
    convert_to_pandas,
    has_labels,
    take_rows,
)
from model_zoo.stacking.routing import fit_in_scheme, list_components

# What scikit-learn, LightGBM and xgboost raise for a value or a dtype that they cannot read.
INPUT_ERRORS = (ValueError, TypeError)


@dataclass(frozen=True, eq=False, repr=False)
class FeatureTable:
    """The user's features for every input row. It holds no outcome, and clones share it.

    Attributes
    ----------
    frame : pandas or polars DataFrame
    names : list of str
        The study's name for each of its columns, as text with normalized spacing.
    weights : ndarray or None
        As given: a penalty such as ridge's depends on their scale.
    labels : ndarray or None
        The user's label for each code of a categorical outcome.
    """

    frame: Any
    names: list[str]
    weights: FloatArray | None = None
    labels: np.ndarray | None = None

    @cached_property
    def incomplete(self) -> pd.DataFrame:
        """The columns that have a missing value."""
        frame = convert_to_pandas(self.frame)
        return frame.loc[:, frame.isna().any().to_numpy()]

    def __sklearn_clone__(self) -> Self:
        return self


def predicts_classes(estimator: Any) -> bool:
    """Return whether `estimator` is a classifier, with or without scikit-learn's tags."""
    if hasattr(estimator, "__sklearn_tags__") and is_classifier(estimator):
        return True
    return hasattr(estimator, "predict_proba")


def accepts_categories(estimator: Any) -> bool:
    """Return whether `estimator`, or the one that it tunes, splits on pandas categories."""
    tuned = _get_tuned_estimator(estimator)
    return (
        _is_lightgbm(tuned)
        or getattr(tuned, "enable_categorical", None) is True
        or str(getattr(tuned, "categorical_features", None)) == "from_dtype"
    )


def _get_tuned_estimator(estimator: Any) -> Any:
    """Return the estimator inside a parameter search, or else `estimator` itself."""
    return getattr(estimator, "estimator", estimator) if hasattr(estimator, "refit") else estimator


def _is_lightgbm(estimator: Any) -> bool:
    classes = type(_get_tuned_estimator(estimator)).__mro__
    return any(cls.__module__.startswith("lightgbm") for cls in classes)


class UserModel(BaseEstimator):
    """Fit a user's estimator to the rows of `table` that a study's frame points to.

    A study's frame has parsed, imputed columns. Its `INPUT_ROW_COLUMN` holds each row's index in
    `table`, from which the estimator gets the original names, dtypes and missing values.

    Parameters
    ----------
    estimator : scikit-learn estimator
        A regressor, or a classifier with `predict_proba`. A `Model` gets the study's frame.
    table : FeatureTable
    family : str
    cv : Splitter, optional
        Replaces the estimator's inner splits, unless it is shuffled.
    cache_token : str, optional
        Identifies `estimator` and `table` for the lifetime of a study, so that fits can be reused.

    Attributes
    ----------
    estimator_ : estimator
        The fitted copy.
    conversion_ : FrameConversion
        Empty, unless the estimator rejected the frame as given.
    diagnostics_ : list of Diagnostic
        Each way in which the fit differs from `estimator.fit`.
    """

    def __init__(
        self,
        estimator: Any,
        table: FeatureTable,
        *,
        family: str = "gaussian",
        cv: Any = None,
        cache_token: str | None = None,
    ) -> None:
        self.estimator = estimator
        self.table = table
        self.family = family
        self.cv = cv
        self.cache_token = cache_token

    @property
    def notes_(self) -> list[str]:
        """The message of each of `diagnostics_`."""
        return [diagnostic.message for diagnostic in self.diagnostics_]

    def fit(self, X: pd.DataFrame, y: FloatArray, sample_weight: Any = None) -> Self:
        """Fit a clone of the estimator.

        Parameters
        ----------
        X : DataFrame
            Rows of a study's frame.
        y : ndarray
            The study's outcome: for a classifier, class codes.
        sample_weight : ndarray, optional
            Ignored in favour of `table.weights`, which are not rescaled.

        Returns
        -------
        UserModel
        """
        if self.cache_token is None:
            return self._fit(X, np.asarray(y))
        # In one fold, the hypothesis and the refit's proposals share a fit.
        key = self.compute_fingerprint(), X[INPUT_ROW_COLUMN].to_numpy(), np.asarray(y)
        self.__dict__.update(call_memoized(lambda *_: vars(self._fit(X, np.asarray(y))), *key))
        return self

    def compute_fingerprint(self) -> str:
        """Return a key that is equal for models of one study that give the same fits."""
        settings = self.estimator.get_params().items()
        scalars = {name: v for name, v in settings if isinstance(v, str | int | float | None)}
        scheme = self.cv and self.cv.compute_fingerprint()
        return repr((self.cache_token, type(self.estimator), scalars, self.family, scheme))

    def select_inputs(self, X: Any) -> Any:
        """Return the estimator's features for `X`: a study's rows, or a table like the user's."""
        if INPUT_ROW_COLUMN not in X.columns:
            return X if isinstance(self.estimator, Model) else X[list(self.table.frame.columns)]
        if isinstance(self.estimator, Model):
            return X.drop(columns=INPUT_ROW_COLUMN)
        return take_rows(self.table.frame, X[INPUT_ROW_COLUMN].to_numpy())

    def predict(self, X: Any) -> FloatArray:
        """Return the means for `X`, as in `select_inputs`; for several classes, a matrix.

        Parameters
        ----------
        X : DataFrame

        Returns
        -------
        ndarray of shape (rows,) or (rows, classes)
        """
        return self.predict_inputs(self.select_inputs(X))

    def predict_proba(self, X: Any) -> FloatArray:
        """Return the probability of each class code for `X`, as in `select_inputs`."""
        predicted = self.predict(X)
        return predicted if predicted.ndim == 2 else np.column_stack([1 - predicted, predicted])

    def list_feature_names(self, X: pd.DataFrame) -> list[str]:
        """Return the study's name for each column of ``select_inputs(X)``."""
        if isinstance(self.estimator, Model):
            return list(X.columns.drop(INPUT_ROW_COLUMN))
        return self.table.names

    def predict_inputs(self, inputs: Any) -> FloatArray:
        """Return the means for `inputs`, a result of `select_inputs`."""
        try:
            predicted = self._predict_means(self.conversion_.transform(inputs))
            if not self.unseen_fill_values_ or not np.isnan(predicted).any():
                return predicted
        except INPUT_ERRORS:
            if not self.unseen_fill_values_:
                raise
        fill_values = {**self.conversion_.fill_values, **self.unseen_fill_values_}
        return self._predict_means(
            replace(self.conversion_, fill_values=fill_values).transform(inputs)
        )

    def _predict_means(self, inputs: Any) -> FloatArray:
        if isinstance(self.estimator, Model):
            return self.estimator_.predictor_.predict(inputs)
        if not predicts_classes(self.estimator):
            return np.ravel(self.estimator_.predict(inputs)).astype(float)
        assert self.table.labels is not None
        probabilities = np.zeros((len(inputs), len(self.table.labels)))
        probabilities[:, self.class_codes_] = self.estimator_.predict_proba(inputs)
        if not get_family(self.family).is_multiclass:
            return probabilities[:, 1]
        return self.present_.expand_probabilities(probabilities[:, self.present_.codes])

    def _fit(self, X: pd.DataFrame, y: FloatArray) -> Self:
        rows, inputs = X[INPUT_ROW_COLUMN].to_numpy(), self.select_inputs(X)
        weights = None if self.table.weights is None else self.table.weights[rows]
        self.conversion_ = FrameConversion()
        if get_family(self.family).is_multiclass:
            assert self.table.labels is not None
            self.present_ = PresentClasses.from_outcome(y, len(self.table.labels))
        self.unseen_fill_values_: dict[Any, Any] = {}
        if isinstance(self.estimator, Model):
            self.estimator_ = clone(self.estimator).fit(inputs, y, sample_weight=weights)
            self.diagnostics_: list[Diagnostic] = self.estimator_.diagnostics_
            return self
        incomplete = self.table.incomplete.iloc[rows]
        fill_values = compute_fill_values(
            incomplete, np.ones(len(y)) if weights is None else weights
        )
        # For missing test values in columns that are complete in these rows.
        self.unseen_fill_values_ = {
            name: fill_values.pop(name)
            for name in list(fill_values)
            if not incomplete[name].hasnans
        }
        target, codes = self._encode_target(y)
        errors = []
        for conversion in self._iter_conversions(inputs, fill_values):
            estimator, cv = self._clone_estimator(X)
            try:
                converted = conversion.transform(inputs)
                notes = fit_in_scheme(estimator, converted, target, weights, cv, X)
                # Nearest neighbours store a categorical column in `fit`, and reject it only here.
                if has_labels(converted):
                    estimator.predict(take_rows(converted, np.arange(1)))
                break
            except InputError:
                raise
            except INPUT_ERRORS as error:
                errors.append(error)
        else:
            raise errors[-1]
        self.estimator_, self.conversion_ = estimator, conversion
        self.diagnostics_ = [
            *_describe_frozen(estimator),
            *_describe_conversion(conversion),
            *notes,
        ]
        if codes:
            self.class_codes_ = [codes[label] for label in getattr(estimator, "classes_", codes)]
        return self

    def _encode_target(self, y: FloatArray) -> tuple[np.ndarray, dict[Any, int]]:
        """Return the target for `estimator.fit`, and the code of each of its sorted labels."""
        if not predicts_classes(self.estimator):
            return y, {}
        assert self.table.labels is not None
        codes: IndexArray = y.astype(np.intp)
        present, labels = np.unique(codes), self.table.labels
        present = present[np.argsort(labels[present])]
        # xgboost accepts only the labels 0, 1, ...
        if any(type(c).__module__.startswith("xgboost") for c in list_components(self.estimator)):
            labels = np.zeros(len(labels), dtype=np.intp)
            labels[present] = range(len(present))
        return labels[codes], dict(zip(labels[present], present.tolist(), strict=True))

    def _clone_estimator(self, X: pd.DataFrame) -> tuple[Any, Splitter | None]:
        """Return an unfitted copy, and the scheme for its inner splits of the rows `X`."""
        estimator = clone(self.estimator)
        # Shuffled folds keep the estimator's own splits, and so give scikit-learn's own score.
        is_shuffled = self.cv is None or self.cv.is_shuffled
        needs_scheme = not is_shuffled
        for component in list_components(estimator):
            needs_scheme |= needs_validation_rows(component, len(X))
            cv = component.get_params(deep=False).get("cv")
            if isinstance(cv, Splitter) and set(cv.columns) <= set(X.columns):
                needs_scheme = True
            elif not (
                isinstance(cv, Integral | str | None) or (is_shuffled and _is_standalone(cv))
            ):
                count = getattr(cv, "n_splits", None)
                component.set_params(cv=count if isinstance(count, int) and count > 1 else None)
                needs_scheme = True
        return estimator, self.cv if needs_scheme else None

    def _iter_conversions(
        self, inputs: Any, fill_values: dict[Any, Any]
    ) -> Iterator[FrameConversion]:
        """Yield the conversions to try, from the least change to the most.

        Trial is the only test: a pipeline's tags do not say which values its steps accept.
        """
        is_polars = not isinstance(inputs, pd.DataFrame)
        if _is_lightgbm(self.estimator) and is_polars and has_labels(inputs):
            # LightGBM aborts the process on these, where it could raise an error.
            yield FrameConversion(to_pandas=True)
            yield FrameConversion.learn_encoding(convert_to_pandas(inputs), one_hot=False)
            return
        yield FrameConversion()
        numeric = {name: value for name, value in fill_values.items() if isinstance(value, float)}
        if numeric:
            yield FrameConversion(numeric)
        if len(numeric) < len(fill_values):
            yield FrameConversion(fill_values)
        if any(hasattr(c, "transformers") for c in list_components(self.estimator)):
            return
        one_hot = not accepts_categories(self.estimator)
        encoding = FrameConversion.learn_encoding(convert_to_pandas(inputs), one_hot)
        if encoding.levels or encoding.dates:
            yield encoding
            if fill_values:
                yield replace(encoding, fill_values=fill_values)


def _is_standalone(cv: Any) -> bool:
    """Whether `cv` can split any rows: it is no list of splits, and needs no `groups`."""
    return hasattr(cv, "split") and not get_routing_for_object(cv).consumes("split", ["groups"])


def _describe_frozen(estimator: Any) -> list[Diagnostic]:
    parts = estimator, *estimator.get_params().values()
    if not any(isinstance(part, FrozenEstimator) for part in parts):
        return []
    message = (
        "A FrozenEstimator is not fitted again in the folds. If it was trained on these rows, no "
        "score is held out: give the estimator inside it instead."
    )
    return [Diagnostic(DiagnosticKind.FALLBACK, message)]


def _describe_conversion(conversion: FrameConversion) -> list[Diagnostic]:
    coding = "one-hot encoded" if conversion.one_hot else "converted to categories"
    changes = {
        "missing values in {} were filled with the training median or mode": conversion.fill_values,
        f"the labels in {{}} were {coding}": conversion.levels,
        "the dates in {} were converted to days": conversion.dates,
    }
    return [
        Diagnostic(
            DiagnosticKind.FALLBACK,
            "The estimator rejected the features as given, so "
            f"{template.format(format_names(list(map(str, names))))}.",
            template,
        )
        for template, names in changes.items()
        if names
    ]
