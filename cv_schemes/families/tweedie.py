"""Skewed amounts, whose variance is a power of the mean: Gamma, and Tweedie with exact zeros."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cv_schemes.errors import InputError
from cv_schemes.families.base import ExportNames, Family
from cv_schemes.links import MIN_MEAN, LogLink
from cv_schemes.typing import FloatArray

# The bounds of mgcv's `tw()`. A change below the tolerance counts as none.
MIN_POWER, MAX_POWER, POWER_TOLERANCE = 1.01, 1.99, 2e-3
# The density's normalising term is smooth in log(y), and is evaluated once per bin.
BIN_COUNT = 50
# Below this squared coefficient of variation the density's series has thousands of terms, and the
# corrected saddlepoint approximation is within 1e-4 of its logarithm.
MAX_SADDLEPOINT_VARIATION = 0.02


@dataclass(frozen=True)
class PowerVarianceFamily(Family):
    """A family with a log link and a variance proportional to `mean**power`.

    Attributes
    ----------
    power : float
    unit : float
        The `outcome_unit`: in a fit, the mean of the training outcomes.
    """

    power: float
    unit: float = 1.0

    link_function = LogLink()
    has_canonical_link = False
    mean_bounds = (0.0, np.inf)

    @property
    def outcome_unit(self) -> float:
        return self.unit

    def initialize(self, y: FloatArray, w: FloatArray, offset: FloatArray) -> Family:
        rescaled = replace(self, unit=float(np.average(y, weights=w)) or 1.0)
        return Family.initialize(rescaled, y, w, offset)

    def build_glum_distribution(self) -> Any:
        from glum import TweedieDistribution

        return TweedieDistribution(self.power)

    def convert_dispersion(self, dispersion: float) -> float:
        return dispersion * self.unit ** (2 - self.power)

    def variance(self, mean: FloatArray) -> FloatArray:
        return self.unit**2 * (mean / self.unit) ** self.power

    def compute_residual_weights(self, mean: FloatArray) -> FloatArray:
        return mean / self.variance(mean)

    def compute_observed_gradients(
        self, y: FloatArray, mean: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        weight, ratio = (mean / self.unit) ** (2 - self.power), y / mean
        return weight * (1 - ratio), weight * (2 - self.power + (self.power - 1) * ratio)

    def compute_hessian_slope(self, y: FloatArray, mean: FloatArray) -> FloatArray:
        weight = (mean / self.unit) ** (2 - self.power)
        return weight * ((2 - self.power) ** 2 - (self.power - 1) ** 2 * y / mean)

    def estimate_likelihood_dispersion(
        self, y: FloatArray, w: FloatArray, mean: FloatArray, leverage: FloatArray
    ) -> float:
        return _Profile(y, w, mean, leverage).fit_dispersion(self)[1] if y.any() else 1.0


@dataclass(frozen=True)
class Gamma(PowerVarianceFamily):
    """A positive amount with a constant coefficient of variation."""

    power: float = 2.0

    name = "gamma"
    description = "a Gamma outcome with a log link"
    export_names = ExportNames(
        r='Gamma(link = "log")',
        statsmodels="Gamma",
        stata="glm",
        stata_mixed="",
        statsmodels_arguments="sm.families.links.Log()",
        stata_options="family(gamma) link(log)",
        glmmtmb='Gamma(link = "log")',
    )

    def validate_outcome(self, y: FloatArray, name: str) -> None:
        if y.min() == 0:
            raise InputError(
                f"The outcome {name!r} is 0 in {(y == 0).sum():,} rows, but a gamma outcome must "
                "be positive. Use the tweedie family, which allows zeros."
            )
        super().validate_outcome(y, name)

    def deviance(self, y: FloatArray, mean: FloatArray | float) -> FloatArray:
        ratio = y / np.maximum(mean, MIN_MEAN * y)
        return 2 * (ratio - 1 - np.log(ratio))


@dataclass(frozen=True)
class Tweedie(PowerVarianceFamily):
    """An amount that can be exactly 0: a Poisson number of Gamma amounts, with 1 < `power` < 2.

    Attributes
    ----------
    is_fixed : bool
        Whether fits keep `power`. Otherwise it is the last estimate.
    """

    power: float = 1.5
    is_fixed: bool = False

    name = "tweedie"
    description = "a Tweedie outcome with a log link"
    includes_bounds = True
    export_names = ExportNames(
        r='mgcv::Tweedie({power}, link = "log")',
        statsmodels="Tweedie",
        stata="",
        stata_mixed="",
        statsmodels_arguments="var_power={power}",
        glmmtmb="glmmTMB::tweedie",
    )

    @property
    def specification(self) -> str:
        return f"{self.name}({self.power!r})" if self.is_fixed else self.name

    @property
    def shape_parameters(self) -> dict[str, float]:
        return {"power": self.power}

    @property
    def has_free_shape(self) -> bool:
        return not self.is_fixed

    def fix_parameter(self, value: float) -> Family:
        if not MIN_POWER <= value <= MAX_POWER:
            raise InputError(
                f"The Tweedie power must be from {MIN_POWER} to {MAX_POWER}, not {value:g}. Write "
                f"{self.name!r} to have it estimated, or use poisson (1) or gamma (2)."
            )
        return Tweedie(value, is_fixed=True)

    def deviance(self, y: FloatArray, mean: FloatArray | float) -> FloatArray:
        # glum's `unit_deviance` holds the power in single precision, and is not 0 at a perfect fit.
        y, mean = y / self.unit, np.maximum(mean, np.maximum(MIN_MEAN * y, 1e-200)) / self.unit
        low, high = 1 - self.power, 2 - self.power
        half = y**high / (low * high) + mean**low * (mean / high - y / low)
        return 2 * np.maximum(half, 0)

    def estimate_shape(
        self, y: FloatArray, w: FloatArray, mean: FloatArray, leverage: FloatArray | None = None
    ) -> Family:
        if self.is_fixed or not y.any():
            return self
        from scipy.optimize import minimize_scalar

        profile = _Profile(y, w, mean, leverage)
        power = minimize_scalar(
            lambda power: profile.fit_dispersion(replace(self, power=power))[0],
            bounds=(MIN_POWER, MAX_POWER),
            options={"xatol": POWER_TOLERANCE},
        ).x
        is_same = abs(power - self.power) < POWER_TOLERANCE
        return self if is_same else replace(self, power=round(float(power), 3))


class _Profile:
    """The likelihood of the dispersion, for the arguments of `Family.estimate_shape`.

    It is the saturated likelihood, which depends on `y` alone, less the scaled deviance.
    """

    def __init__(
        self, y: FloatArray, w: FloatArray, mean: FloatArray, leverage: FloatArray | None
    ) -> None:
        self.y, self.w, self.mean, self.leverage = y, w, mean, leverage
        logs, weights = np.log(y[y > 0]), w[y > 0]
        bins = np.rint((logs - logs.min()) / (np.ptp(logs) or 1) * BIN_COUNT).astype(np.intp)
        totals = np.bincount(bins, weights)
        self.bin_weights = totals[totals > 0]
        self.bin_outcomes = np.exp(np.bincount(bins, weights * logs)[totals > 0] / self.bin_weights)

    def fit_dispersion(self, family: PowerVarianceFamily) -> tuple[float, float]:
        """Return the minimal negative log likelihood of `family`, and its dispersion."""
        from scipy.optimize import minimize_scalar

        power, distribution = family.power, family.build_glum_distribution()
        outcomes, weights = self.bin_outcomes / family.unit, self.bin_weights
        deviance = max(float(self.w @ family.deviance(self.y, self.mean)), MIN_MEAN)
        effect_count = determinant = 0.0
        if self.leverage is not None:
            effect_count = self.leverage.sum()
            hessian = family.compute_observed_gradients(self.y, self.mean)[1]
            determinant = float(self.leverage @ np.log(hessian))

        def compute_loss(log_dispersion: float) -> float:
            dispersion = np.exp(log_dispersion)
            variation = dispersion * outcomes ** (power - 2)
            is_exact = variation > MAX_SADDLEPOINT_VARIATION
            saddlepoint = variation * power * (power - 3) / 24
            saddlepoint -= np.log(2 * np.pi * variation * outcomes**2) / 2
            saturated = weights[~is_exact] @ saddlepoint[~is_exact]
            exact = outcomes[is_exact]
            saturated += distribution.log_likelihood(exact, exact, weights[is_exact], dispersion)
            loss = (deviance / dispersion + determinant - effect_count * log_dispersion) / 2
            return min(loss - saturated, 1e100)  # The series underflows far from the optimum.

        # The saddlepoint estimate is within a small factor of the optimum.
        start = np.log(deviance / max(weights.sum() - effect_count, weights.sum() / 10))
        best = minimize_scalar(compute_loss, bounds=(start - 3, start + 2), options={"xatol": 1e-3})
        return float(best.fun), float(np.exp(best.x))
