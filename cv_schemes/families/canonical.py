"""The families with a canonical link and no shape parameter."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy.special import entr, rel_entr, xlogy

from cv_schemes.errors import InputError
from cv_schemes.families.base import ExportNames, Family
from cv_schemes.links import MAX_LOGIT, MIN_MEAN, IdentityLink, LogitLink, LogLink
from cv_schemes.typing import FloatArray


class Gaussian(Family):
    """A continuous outcome with constant variance."""

    name = "gaussian"
    link_function = IdentityLink()
    metrics = ("r2", "rmse", "mae")
    within_metric = "within_r2"
    description = "a Gaussian outcome"
    is_least_squares = True
    boosting_objective = "reg:squarederror"
    max_boosting_step = 0.0
    export_names = ExportNames("gaussian", "Gaussian", "regress", "mixed")

    def variance(self, mean: FloatArray) -> FloatArray:
        return np.ones_like(mean)

    def deviance(self, y: FloatArray, mean: FloatArray | float) -> FloatArray:
        return (y - mean) ** 2

    def initialize_link(self, y: FloatArray) -> FloatArray:
        return y

    def estimate_intercept(self, y: FloatArray, w: FloatArray, offset: FloatArray) -> float:
        return float(np.average(y - offset, weights=w))

    def compute_working_response(
        self, y: FloatArray, w: FloatArray, linear_predictor: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        return y, w


class Binomial(Family):
    """An outcome of two classes, coded 0 and 1."""

    name = "binomial"
    link_function = LogitLink()
    metrics: ClassVar[tuple[str, ...]] = ("d2", "log_loss", "brier", "auc")
    description = "a binary outcome with a logit link"
    mean_name = "probability"
    mean_bounds = (0.0, 1.0)
    is_categorical = is_discrete = True
    has_dispersion = False
    boosting_objective = "binary:logistic"
    max_boosting_step = 2.0
    export_names = ExportNames("binomial", "Binomial", "logit", "melogit")

    def variance(self, mean: FloatArray) -> FloatArray:
        return mean * (1 - mean)

    def deviance(self, y: FloatArray, mean: FloatArray | float) -> FloatArray:
        probability = np.clip(mean, MIN_MEAN, 1 - MIN_MEAN)
        return -2 * (y * np.log(probability) + (1 - y) * np.log(1 - probability))

    def resolve_variant(self, y: Any) -> Family:
        """Return `Quasibinomial` if `y` holds more than two numbers, all from 0 to 1."""
        y = np.asarray(y)
        is_share = y.dtype.kind == "f" and y.size and y.min() >= 0 and y.max() <= 1
        return Quasibinomial() if is_share and ((y > y.min()) & (y < y.max())).any() else self

    def attach_trials(self) -> Family:
        return Quasibinomial(trials_per_weight=1.0)

    def compute_link_variance(self, mean: float, dispersion: float) -> float:
        return np.pi**2 / 3

    def initialize_link(self, y: FloatArray) -> FloatArray:
        return np.log((y + 0.5) / (1.5 - y))  # The logit of (y + 0.5) / 2.

    def estimate_intercept(self, y: FloatArray, w: FloatArray, offset: FloatArray) -> float:
        # Rows of one class get half a row of the other, as in IRLS under separation.
        fraction = np.average(y, weights=w) if np.ptp(y) else (y.sum() + 0.5) / (len(y) + 1)
        return float(np.log(fraction / (1 - fraction)) - np.average(offset, weights=w))

    def estimate_dispersion(self, pearson_statistic: float, residual_df: float) -> float:
        return 1.0

    def compute_total_deviance(
        self, y: FloatArray, w: FloatArray, linear_predictor: FloatArray
    ) -> float:
        # A clipped probability would understate the deviance of an outlier.
        excess = np.maximum(linear_predictor, 0) - y * linear_predictor
        # `log1p` takes twice as long, and would change a row's term by at most 1e-16.
        return 2 * float(w @ (excess + np.log(1 + np.exp(-np.abs(linear_predictor)))))

    def compute_gradients(self, y: FloatArray, mean: FloatArray) -> tuple[FloatArray, FloatArray]:
        return mean - y, self.variance(mean)

    def compute_log_weight_slope(self, mean: FloatArray) -> FloatArray:
        return 1 - 2 * mean

    def compute_working_response(
        self, y: FloatArray, w: FloatArray, linear_predictor: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        # In terms of the less likely class, so that the weights of perfectly fitted rows approach
        # 0 without cancellation.
        likelier = linear_predictor > 0
        limit = MAX_LOGIT + (y == likelier) * (200 - MAX_LOGIT)
        odds = np.exp(-np.minimum(np.abs(linear_predictor), limit))
        probability = odds / (1 + odds)
        variance = probability * (1 - probability)
        residual = y - likelier + np.copysign(probability, likelier - 0.5)
        return linear_predictor + residual / variance, w * variance


@dataclass(frozen=True)
class Quasibinomial(Binomial):
    """A share from 0 to 1, with the binomial variance times a dispersion (Wedderburn 1974).

    Attributes
    ----------
    trials_per_weight : float or None
        For successes out of trials, the number of trials that a weight of 1 stands for. Mixed
        models then maximise the binomial likelihood; no other fit depends on it.
    """

    trials_per_weight: float | None = None

    name = "quasibinomial"
    metrics = Family.metrics
    description = "a share with a logit link and a quasibinomial variance"
    mean_name = "mean"
    is_categorical = is_discrete = False
    includes_bounds = has_dispersion = True
    export_names = ExportNames(
        r="quasibinomial",
        statsmodels="Binomial",
        stata="glm",
        stata_mixed="",
        stata_options="family(binomial) link(logit)",
        lme4="binomial",
    )

    @property
    def specification(self) -> str:
        trials = self.trials_per_weight
        return self.name if trials is None else f"{self.name}({trials!r})"

    @property
    def known_dispersion(self) -> float | None:
        return None if self.trials_per_weight is None else 1 / self.trials_per_weight

    @property
    def has_likelihood(self) -> bool:
        return self.trials_per_weight is not None

    def fix_parameter(self, value: float) -> Family:
        if not value > 0:
            raise InputError(f"The trials per unit of weight must be positive, not {value:g}.")
        return Quasibinomial(value)

    def resolve_variant(self, y: Any) -> Family:
        return self

    def build_glum_distribution(self) -> str:
        return Binomial.name

    def convert_dispersion(self, dispersion: float) -> float:
        return dispersion * (self.trials_per_weight or 1)

    def scale_weights(self, factor: float) -> Family:
        trials = self.trials_per_weight
        return self if trials is None else Quasibinomial(float(trials / factor))

    def compute_link_variance(self, mean: float, dispersion: float) -> float:
        # Of one trial if they are counted; otherwise of the share, by the delta method.
        if self.trials_per_weight is None:
            return dispersion / (mean * (1 - mean))
        return super().compute_link_variance(mean, dispersion)

    def validate_outcome(self, y: FloatArray, name: str) -> None:
        if y.min() >= 0 and 1 < y.max() <= 100:
            raise InputError(
                f"The outcome {name!r} reaches {y.max():g}, but a share runs from 0 to 1. For a "
                f"percentage write I({name} / 100), and for a count cbind({name}, failures)."
            )
        super().validate_outcome(y, name)

    def deviance(self, y: FloatArray, mean: FloatArray | float) -> FloatArray:
        share = np.clip(mean, MIN_MEAN, 1 - MIN_MEAN)
        return 2 * np.maximum(rel_entr(y, share) + rel_entr(1 - y, 1 - share), 0)

    def estimate_dispersion(self, pearson_statistic: float, residual_df: float) -> float:
        return pearson_statistic / residual_df

    def compute_total_deviance(
        self, y: FloatArray, w: FloatArray, linear_predictor: FloatArray
    ) -> float:
        saturated = 2 * float(w @ (entr(y) + entr(1 - y)))
        return max(super().compute_total_deviance(y, w, linear_predictor) - saturated, 0.0)


class Poisson(Family):
    """A count. xgboost's Poisson objective is not used: its Hessian differs between versions."""

    name = "poisson"
    link_function = LogLink()
    description = "a count outcome with a log link"
    mean_name = "rate"
    mean_bounds = (0.0, np.inf)
    is_discrete = True
    has_dispersion = False
    export_names = ExportNames("poisson", "Poisson", "poisson", "mepoisson")

    def variance(self, mean: FloatArray) -> FloatArray:
        return mean

    def deviance(self, y: FloatArray, mean: FloatArray | float) -> FloatArray:
        rate = np.maximum(mean, MIN_MEAN)
        return 2 * (xlogy(y, y / rate) - y + rate)

    def estimate_dispersion(self, pearson_statistic: float, residual_df: float) -> float:
        # Overdispersion is allowed for; underdispersion is not.
        return max(1.0, pearson_statistic / residual_df)

    def compute_log_weight_slope(self, mean: FloatArray) -> FloatArray:
        return np.ones_like(mean)
