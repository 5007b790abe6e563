"""Overdispersed counts."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import betaln, xlogy

from cv_schemes.errors import InputError
from cv_schemes.families.base import ExportNames, Family
from cv_schemes.links import MIN_MEAN, LogLink
from cv_schemes.typing import FloatArray

# Counts that are not overdispersed reach the upper bound, where the fit is a Poisson one.
MIN_THETA, MAX_THETA = 1e-4, 1e8
# On log(theta). A smaller change counts as none.
THETA_TOLERANCE = 1e-4


@dataclass(frozen=True)
class NegativeBinomial(Family):
    """A count with the variance `mean + mean**2 / theta`, as in `MASS::glm.nb`.

    Attributes
    ----------
    theta : float
        Smaller values mean more overdispersion. Stata and glum report `1 / theta`.
    is_fixed : bool
        Whether fits keep `theta`. Otherwise it is the last estimate.
    """

    theta: float = 1.0
    is_fixed: bool = False

    name = "negative_binomial"
    link_function = LogLink()
    description = "a negative binomial count with a log link"
    mean_name = "rate"
    mean_bounds = (0.0, np.inf)
    is_discrete = True
    has_canonical_link = has_dispersion = False
    export_names = ExportNames(
        r="MASS::negative.binomial({theta})",
        statsmodels="NegativeBinomial",
        stata="glm",
        stata_mixed="",
        statsmodels_arguments="alpha=1 / {theta}",
        stata_options="family(nbinomial `=1/{theta}') link(log)",
        glmmtmb="glmmTMB::nbinom2",
    )

    @property
    def specification(self) -> str:
        return f"{self.name}({self.theta!r})" if self.is_fixed else self.name

    @property
    def shape_parameters(self) -> dict[str, float]:
        return {"theta": self.theta}

    @property
    def has_free_shape(self) -> bool:
        return not self.is_fixed

    def fix_parameter(self, value: float) -> Family:
        if not MIN_THETA <= value <= MAX_THETA:
            raise InputError(
                f"The negative binomial's theta must be from {MIN_THETA:g} to {MAX_THETA:g}, not "
                f"{value:g}. Write {self.name!r} to have it estimated."
            )
        return NegativeBinomial(value, is_fixed=True)

    def build_glum_distribution(self) -> Any:
        from glum import NegativeBinomialDistribution

        return NegativeBinomialDistribution(1 / self.theta)

    def variance(self, mean: FloatArray) -> FloatArray:
        return mean * (1 + mean / self.theta)

    def deviance(self, y: FloatArray, mean: FloatArray | float) -> FloatArray:
        # glum's `unit_deviance` loses its precision as theta grows.
        rate, theta = np.maximum(mean, MIN_MEAN), self.theta
        log_ratio = np.log1p(y / theta) - np.log1p(rate / theta)
        return 2 * np.maximum(xlogy(y, y / rate) - (y + theta) * log_ratio, 0)

    def estimate_dispersion(self, pearson_statistic: float, residual_df: float) -> float:
        return 1.0

    def compute_residual_weights(self, mean: FloatArray) -> FloatArray:
        return 1 / (1 + mean / self.theta)

    def compute_observed_gradients(
        self, y: FloatArray, mean: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        inflation = 1 + mean / self.theta
        return (mean - y) / inflation, mean * (1 + y / self.theta) / inflation**2

    def compute_hessian_slope(self, y: FloatArray, mean: FloatArray) -> FloatArray:
        hessian = self.compute_observed_gradients(y, mean)[1]
        return hessian * (self.theta - mean) / (self.theta + mean)

    def estimate_shape(
        self, y: FloatArray, w: FloatArray, mean: FloatArray, leverage: FloatArray | None = None
    ) -> Family:
        if self.is_fixed or not y.any():
            return self
        from scipy.optimize import minimize_scalar

        # The likelihood's gamma functions depend on the count alone, so each is computed once.
        counts, codes = np.unique(y[y > 0], return_inverse=True)
        count_weights, weighted_y = np.bincount(codes, w[y > 0]), w * y

        def compute_loss(log_theta: float) -> float:
            theta = np.exp(log_theta)
            log_ratio = np.log1p(mean / theta)
            loss = count_weights @ (betaln(counts, theta) + counts * log_theta)
            loss += weighted_y @ log_ratio + theta * (w @ log_ratio)
            if leverage is not None:
                loss += leverage @ (np.log1p(y / theta) / 2 - log_ratio)
            return float(loss)

        bounds, options = np.log([MIN_THETA, MAX_THETA]), {"xatol": THETA_TOLERANCE / 10}
        theta = float(np.exp(minimize_scalar(compute_loss, bounds=bounds, options=options).x))
        # Near the Poisson limit the likelihood is flat in theta, and so is the variance.
        change = np.log((1 + mean.max() / theta) / (1 + mean.max() / self.theta))
        return self if abs(change) < THETA_TOLERANCE else NegativeBinomial(theta)
