"""Link functions, which map an outcome's mean to the linear predictor."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import expit, logit, softmax

from cv_schemes.typing import FloatArray

# A probability or rate of exactly 0 would make one row's deviance infinite.
MIN_MEAN = 1e-12
# Past these, a probability rounds to 0 or 1, and the square of a rate comes close to overflow.
MAX_LOGIT = 30.0
MAX_LOG = 80.0


@dataclass(frozen=True)
class Link(ABC):
    """A link function. All methods work elementwise on arrays with one entry per row.

    Attributes
    ----------
    name : str
        As in R and glum.
    scale_description : str
        The scale of coefficients, as a phrase for the report. Empty for the outcome's own scale.
    offset_description : str or None
        What `remove_offset` leaves, as a phrase that follows the outcome's name. None if an offset
        cannot be removed from the outcome.
    ratio_name : str or None
        The quantity that a difference in the linear predictor multiplies, if there is one.
    """

    name: ClassVar[str]
    scale_description: ClassVar[str]
    offset_description: ClassVar[str | None] = None
    ratio_name: ClassVar[str | None] = None

    @abstractmethod
    def link(self, mean: FloatArray) -> FloatArray:
        """Return the linear predictor for `mean`."""

    @abstractmethod
    def inverse(self, linear_predictor: FloatArray) -> FloatArray:
        """Return the mean for `linear_predictor`: finite, and strictly inside its range."""

    @abstractmethod
    def compute_slope(self, mean: FloatArray) -> FloatArray:
        """Return the derivative of the mean with respect to the linear predictor, at `mean`."""

    def compute_marginal_mean(self, location: FloatArray, variance: FloatArray) -> FloatArray:
        """Return the expected mean for a normal linear predictor with `location` and `variance`."""
        # The trapezoid rule, unlike Gauss-Hermite's, stays accurate when the curve is steep.
        # In its range of variances, each coarser rule is within 1e-11 of the finest one.
        mean = self.inverse(location)
        for low, high, node_count in ((0, 0.25, 19), (0.25, 1, 29), (1, np.inf, 71)):
            if (rows := (variance > low) & (variance <= high)).any():
                nodes = np.linspace(-7, 7, node_count)
                center, deviation = location[rows], np.sqrt(variance[rows])
                mean[rows] = sum(
                    weight * self.inverse(center + node * deviation)
                    for node, weight in zip(nodes, softmax(-(nodes**2) / 2), strict=True)
                )
        return mean

    @property
    def can_remove_offset(self) -> bool:
        """Whether `remove_offset` takes an offset out of the outcome."""
        return self.offset_description is not None

    def remove_offset(self, y: FloatArray, offset: FloatArray) -> FloatArray:
        """Return the outcome `y` at an `offset` of 0, or unchanged unless `can_remove_offset`."""
        return y

    def restore_offset(self, mean: FloatArray, offset: FloatArray) -> FloatArray:
        """Return `mean` at the given `offset`: the inverse of `remove_offset`."""
        return self.remove_offset(mean, -offset)

    def compute_exposure(self, offset: FloatArray) -> FloatArray:
        """Return the factor by which `remove_offset` divides the outcome at this `offset`."""
        return np.ones(len(offset))


class IdentityLink(Link):
    """The linear predictor is the mean."""

    name = "identity"
    scale_description = ""
    offset_description = "less the offset"

    def link(self, mean: FloatArray) -> FloatArray:
        return mean

    def inverse(self, linear_predictor: FloatArray) -> FloatArray:
        return linear_predictor

    def compute_slope(self, mean: FloatArray) -> FloatArray:
        return np.ones_like(mean)

    def compute_marginal_mean(self, location: FloatArray, variance: FloatArray) -> FloatArray:
        return location

    def remove_offset(self, y: FloatArray, offset: FloatArray) -> FloatArray:
        return y - offset


class LogitLink(Link):
    """The linear predictor is the log odds."""

    name = "logit"
    scale_description = "in log odds"
    ratio_name = "the odds"

    def link(self, mean: FloatArray) -> FloatArray:
        return logit(np.clip(mean, MIN_MEAN, 1 - MIN_MEAN))

    def inverse(self, linear_predictor: FloatArray) -> FloatArray:
        return expit(np.clip(linear_predictor, -MAX_LOGIT, MAX_LOGIT))

    def compute_slope(self, mean: FloatArray) -> FloatArray:
        return mean * (1 - mean)


class LogLink(Link):
    """The linear predictor is the logarithm of the mean."""

    name = "log"
    scale_description = "on the log scale"
    offset_description = "per unit exposure"
    ratio_name = "the mean"

    def link(self, mean: FloatArray) -> FloatArray:
        return np.log(np.maximum(mean, MIN_MEAN))

    def inverse(self, linear_predictor: FloatArray) -> FloatArray:
        return np.exp(np.clip(linear_predictor, -MAX_LOG, MAX_LOG))

    def compute_slope(self, mean: FloatArray) -> FloatArray:
        return mean

    def compute_marginal_mean(self, location: FloatArray, variance: FloatArray) -> FloatArray:
        return self.inverse(location + variance / 2)

    def remove_offset(self, y: FloatArray, offset: FloatArray) -> FloatArray:
        return y / np.exp(offset)

    def compute_exposure(self, offset: FloatArray) -> FloatArray:
        return np.exp(offset)
