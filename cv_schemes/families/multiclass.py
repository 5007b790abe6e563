"""The families of an outcome with more than two classes."""

import numpy as np

from cv_schemes.families.base import ExportNames, Family
from cv_schemes.links import MIN_MEAN, LogitLink
from cv_schemes.typing import FloatArray


class MulticlassFamily(Family):
    """An outcome of K classes, coded 0 to K - 1. `mean` holds probabilities, of shape (rows, K).

    The methods that IRLS calls do not apply: `model_zoo.linalg.class_likelihood` has the models.
    """

    link_function = LogitLink()
    metrics = ("d2", "log_loss", "brier", "accuracy")
    mean_name = "probability"
    is_categorical = is_multiclass = is_discrete = True
    has_dispersion = False
    max_boosting_step = 2.0

    def variance(self, mean: FloatArray) -> FloatArray:
        return mean * (1 - mean)

    def deviance(self, y: FloatArray, mean: FloatArray | float) -> FloatArray:
        probability = np.asarray(mean)[np.arange(len(y)), y.astype(np.intp)]
        return -2 * np.log(np.maximum(probability, MIN_MEAN))

    def compute_null_deviance(self, y: FloatArray, w: FloatArray) -> FloatArray:
        codes = y.astype(np.intp)
        totals = np.bincount(codes, w)
        return -2 * np.log(np.maximum(totals / totals.sum(), MIN_MEAN))[codes]

    def count_informative_rows(self, y: FloatArray) -> int:
        """Return the number of rows outside the most frequent class."""
        return len(y) - int(np.bincount(y.astype(np.intp)).max())


class Ordinal(MulticlassFamily):
    """Ordered classes, with proportional odds: logit P(y <= k) = threshold[k] - x @ slopes."""

    name = "ordinal"
    description = "an ordered outcome with proportional odds"
    metrics = ("d2", "log_loss", "rps", "accuracy")
    is_ordered = True
    export_names = ExportNames("MASS::polr", "OrderedModel", "ologit", "")

    def compute_residuals(self, y: FloatArray, mean: FloatArray) -> FloatArray:
        """Return P(a lower class than `y`) - P(a higher class) (Li and Shepherd 2012)."""
        return (mean * np.sign(y[:, None] - np.arange(mean.shape[1]))).sum(axis=1)

    def summarize_predictions(self, y: FloatArray, mean: FloatArray) -> tuple[FloatArray, str]:
        return mean @ np.arange(1.0, mean.shape[1] + 1), "Expected rank of the class, from 1"


class Multinomial(MulticlassFamily):
    """Unordered classes, each with its own log odds against the first."""

    name = "multinomial"
    description = "an unordered outcome with a multinomial logit link"
    export_names = ExportNames("nnet::multinom", "MNLogit", "mlogit", "", "", "baseoutcome(1)")

    def compute_residuals(self, y: FloatArray, mean: FloatArray) -> FloatArray:
        """Return the indicator of the most frequent class, minus its probability."""
        code = np.bincount(y.astype(np.intp)).argmax()
        return (y == code) - mean[:, code]

    def summarize_predictions(self, y: FloatArray, mean: FloatArray) -> tuple[FloatArray, str]:
        code = np.bincount(y.astype(np.intp)).argmax()
        return mean[:, code], "Predicted probability of the most frequent class"
