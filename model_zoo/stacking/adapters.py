"""Any scikit-learn estimator, as a model that reads named columns and tunes in the scheme."""

from collections.abc import Sequence
from inspect import signature
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.utils import ClassifierTags, RegressorTags, Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from cv_schemes.errors import InputError, require_names
from cv_schemes.typing import FloatArray
from model_zoo.base import convert_to_frame, validate_weights
from model_zoo.classes import PresentClasses
from model_zoo.diagnostics import Diagnostic, DiagnosticKind
from model_zoo.formula import is_categorical
from model_zoo.stacking.frames import MAX_LEVEL_COUNT, FrameConversion
from model_zoo.stacking.routing import fit_in_scheme, list_components
from model_zoo.stacking.user_model import accepts_categories

MAX_CATEGORY_COUNT = 500
POOLING_MESSAGE = "The rarest levels of {!r} were pooled, to leave {} columns."


class OnColumns(BaseEstimator):
    """Fit a third-party estimator to some columns, while splitters read the others.

    Parameters
    ----------
    estimator : scikit-learn estimator
        A regressor, or a classifier with `predict_proba`. Unless it is a pipeline or holds a
        `ColumnTransformer`, columns of categories reach it one-hot encoded. One that splits on
        categories, such as LightGBM, gets them as categories, up to 255 levels.
    columns : list of str
        The columns passed to it.
    cv : splitter, optional
        Replaces the estimator's own shuffled folds (as in `LassoCV` or `GridSearchCV`), and
        the shuffled rows on which it stops early. A study or a `SuperLearner` sets this.

    Attributes
    ----------
    estimator_ : estimator
        The fitted copy.
    diagnostics_ : list of Diagnostic
        Each way in which the fit differs from `estimator.fit`.

    Examples
    --------
    >>> from sklearn.linear_model import LinearRegression
    >>> X = pd.DataFrame({"x": [0.0, 1, 2], "school": list("abc")})
    >>> OnColumns(LinearRegression(), ["x"]).fit(X, [1, 3, 5]).predict(X).round().tolist()
    [1.0, 3.0, 5.0]
    """

    def __init__(self, estimator: Any, columns: Sequence[str], *, cv: Any = None) -> None:
        self.estimator = estimator
        self.columns = columns
        self.cv = cv

    @property
    def notes_(self) -> list[str]:
        """The message of each of `diagnostics_`."""
        return [diagnostic.message for diagnostic in self.diagnostics_]

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit a clone of the estimator to `X` and `y` with `sample_weight`, and return self.

        Parameters
        ----------
        X : DataFrame or array-like
        y : array-like
        sample_weight : array-like, optional

        Returns
        -------
        OnColumns
        """
        from sklearn.compose import make_column_transformer
        from sklearn.preprocessing import OneHotEncoder

        frame = convert_to_frame(X, allow_nan=True)[0]
        self.diagnostics_: list[Diagnostic] = []
        selected = self._select_columns(frame)
        factors = [name for name, column in selected.items() if is_categorical(column)]
        encodes_columns = hasattr(self.estimator, "steps") or any(
            hasattr(component, "transformers") for component in list_components(self.estimator)
        )
        self.encoder_: Any = None
        level_count = max((selected[name].nunique() for name in factors), default=0)
        if factors and level_count <= MAX_LEVEL_COUNT and accepts_categories(self.estimator):
            self.encoder_ = FrameConversion.learn_encoding(selected, one_hot=False)
        elif factors and not encodes_columns:
            one_hot = OneHotEncoder(
                handle_unknown="ignore", sparse_output=False, max_categories=MAX_CATEGORY_COUNT
            )
            encoder = make_column_transformer((one_hot, factors), remainder="passthrough")
            self.encoder_ = encoder.fit(selected)
            for name in factors:
                if frame[name].nunique() > MAX_CATEGORY_COUNT:
                    message = POOLING_MESSAGE.format(name, MAX_CATEGORY_COUNT)
                    self.diagnostics_.append(Diagnostic(DiagnosticKind.REDUCED_TERM, message))
        w = validate_weights(sample_weight, len(frame))
        weights = w / w.mean() if np.ptp(w) else None
        self.estimator_ = clone(self.estimator)
        inputs = selected if self.encoder_ is None else self.encoder_.transform(selected)
        self.diagnostics_ += fit_in_scheme(self.estimator_, inputs, y, weights, self.cv, frame)
        if hasattr(self.estimator_, "classes_"):
            self.classes_ = self.estimator_.classes_
        return self

    def predict(self, X: Any) -> FloatArray:
        """Return the mean: for a classifier, the probability of the second class.

        Parameters
        ----------
        X : DataFrame or array-like

        Returns
        -------
        ndarray of shape (rows,)
        """
        inputs = self._build_inputs(X)
        if not hasattr(self, "classes_"):
            return np.ravel(self.estimator_.predict(inputs)).astype(float)
        if len(self.classes_) == 1:
            return np.full(len(inputs), float(self.classes_[0]))
        if len(self.classes_) > 2 or not hasattr(self.estimator_, "predict_proba"):
            raise InputError(
                f"{type(self.estimator).__name__} gives no probability of a yes/no outcome. "
                "Use a regressor, or a classifier of two classes that has predict_proba."
            )
        return self.estimator_.predict_proba(inputs)[:, 1]

    @available_if(lambda self: hasattr(self.estimator, "predict_proba"))
    def predict_proba(self, X: Any) -> FloatArray:
        """Return the probability of each of `classes_`.

        Parameters
        ----------
        X : DataFrame or array-like

        Returns
        -------
        ndarray of shape (rows, classes)
        """
        inputs = self._build_inputs(X)
        return self.estimator_.predict_proba(inputs)

    @available_if(lambda self: hasattr(self.estimator, "decision_function"))
    def decision_function(self, X: Any) -> FloatArray:
        """Return the wrapped classifier's decision function.

        Parameters
        ----------
        X : DataFrame or array-like

        Returns
        -------
        ndarray
        """
        inputs = self._build_inputs(X)
        return self.estimator_.decision_function(inputs)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the estimator's score; for a meta-estimator with weights, accuracy or R^2.

        Parameters
        ----------
        X : DataFrame or array-like
        y : array-like
        sample_weight : array-like, optional

        Returns
        -------
        float
        """
        from sklearn.metrics import accuracy_score, r2_score

        inputs = self._build_inputs(X)
        if sample_weight is None:
            return self.estimator_.score(inputs, y)
        takes_weights = "sample_weight" in signature(self.estimator_.score).parameters
        if takes_weights and not hasattr(self.estimator_, "steps"):
            return self.estimator_.score(inputs, y, sample_weight=sample_weight)
        metric = accuracy_score if hasattr(self, "classes_") else r2_score
        return metric(y, self.estimator_.predict(inputs), sample_weight=sample_weight)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        if hasattr(self.estimator, "__sklearn_tags__") and is_classifier(self.estimator):
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        else:
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        return tags

    def _select_columns(self, frame: pd.DataFrame) -> pd.DataFrame:
        columns = [self.columns] if isinstance(self.columns, str) else list(self.columns)
        require_names(columns, frame.columns)
        # scikit-learn needs a column, so a formula without variables gets a constant one.
        return frame[columns] if columns else pd.DataFrame({"Intercept": 1.0}, frame.index)

    def _build_inputs(self, X: Any) -> Any:
        check_is_fitted(self, "estimator_")
        selected = self._select_columns(convert_to_frame(X, allow_nan=True)[0])
        return selected if self.encoder_ is None else self.encoder_.transform(selected)


class OnClasses(BaseEstimator):
    """Fit a third-party classifier to the classes that have rows, and predict all classes.

    Parameters
    ----------
    model : OnColumns
    classes : sequence of int
        The codes from 0. A class without rows is handled as in `PresentClasses`.
    family : str
        The multiclass family in which the predictions are scored.
    """

    def __init__(self, model: OnColumns, classes: Sequence[int], *, family: str) -> None:
        self.model = model
        self.classes = classes
        self.family = family

    def fit(self, X: Any, y: FloatArray, sample_weight: Any = None) -> Self:
        """Fit a clone of `model` to `X` and the codes `y` with `sample_weight`, and return self."""
        if not hasattr(self.model, "predict_proba"):
            raise InputError(
                f"{type(self.model.estimator).__name__} gives no class probabilities, which the "
                f"{self.family} family scores. Use a classifier that has predict_proba."
            )
        self.classes_ = np.asarray(self.classes)
        self.present_ = PresentClasses.from_outcome(y, len(self.classes))
        self.diagnostics_: list[Diagnostic] = []
        if len(self.present_.codes) > 1:
            codes = self.present_.compress_codes(y).astype(np.intp)
            self.model_ = clone(self.model).fit(X, codes, sample_weight)
            self.diagnostics_ = self.model_.diagnostics_
        return self

    def predict_proba(self, X: Any) -> FloatArray:
        """Return the probabilities for the rows of `X`, of shape (rows, classes)."""
        is_constant = len(self.present_.codes) == 1
        probabilities = np.ones((len(X), 1)) if is_constant else self.model_.predict_proba(X)
        return self.present_.expand_probabilities(probabilities)

    def predict(self, X: Any) -> FloatArray:
        """Return the likeliest class of each row of `X`."""
        return self.classes_[self.predict_proba(X).argmax(axis=1)]
