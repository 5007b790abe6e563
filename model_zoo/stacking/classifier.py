"""A model of a categorical outcome under scikit-learn's classifier contract."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils import Tags, get_tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from cv_schemes.errors import InputError
from cv_schemes.families import get_family
from cv_schemes.typing import FloatArray
from model_zoo.base import Model
from model_zoo.linear.linear import Linear


class Classifier(ClassifierMixin, BaseEstimator):
    """Wrap a model so that `predict` returns labels and `score` is the accuracy.

    Use it where scikit-learn expects a classifier: in `VotingClassifier`, in
    `TunedThresholdClassifierCV`, or with ``scoring="f1"``.

    Parameters
    ----------
    model : Model, optional
        Binomial, ordinal or multinomial. The default family, Gaussian, is replaced by binomial.
        By default a logistic regression on every column.

    Attributes
    ----------
    model_ : Model
        The fitted copy.
    classes_ : ndarray
        The labels, in the order of the columns of `predict_proba`.

    Examples
    --------
    >>> X, y = [[0], [1], [2], [3], [4], [5]], ["no", "no", "yes", "no", "yes", "yes"]
    >>> Classifier(Linear()).fit(X, y).predict([[0], [5]]).tolist()
    ['no', 'yes']
    """

    def __init__(self, model: Model | None = None) -> None:
        self.model = model

    def build_model(self) -> Model:
        """Return an unfitted copy of `model`, with a categorical family."""
        model = Linear() if self.model is None else self.model
        if not isinstance(model, Model):
            raise InputError(f"model is {model!r}. Give a model of model_zoo, such as GAM().")
        if get_family(model.family).is_least_squares:
            return clone(model).set_params(family="binomial")
        if not get_family(model.family).is_categorical:
            raise InputError(
                f"The model has family={model.family!r}. Use binomial, ordinal or multinomial."
            )
        return clone(model)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit a clone of the model.

        Parameters
        ----------
        X : DataFrame or array of shape (rows, columns)
        y : array-like
            Class labels.
        sample_weight : array-like, optional
            Sampling weights.

        Returns
        -------
        Classifier
        """
        if y is not None:
            check_classification_targets(y)
        self.model_ = self.build_model().fit(X, y, sample_weight=sample_weight)
        self.classes_, self.n_features_in_ = self.model_.classes_, self.model_.n_features_in_
        return self

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The column names in `fit`, if it was given a DataFrame."""
        return self.model_.feature_names_in_

    def predict_proba(self, X: Any) -> FloatArray:
        """Return the probability of each of `classes_`, with one row per row of `X`."""
        check_is_fitted(self, "model_")
        return self.model_.predict_proba(X)

    def predict(self, X: Any) -> np.ndarray:
        """Return the most probable label for each row of `X`."""
        indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[indices]

    def __sklearn_tags__(self) -> Tags:
        return get_tags(self.build_model())
