"""`Family`: what the models, the scores and the report ask of an outcome's distribution."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from cv_schemes.errors import InputError
from cv_schemes.links import Link
from cv_schemes.typing import FloatArray


class ExportNames(NamedTuple):
    """A family's name in R and statsmodels, and Stata's commands for it.

    A shape parameter's name in braces stands for its estimate. An empty command gets no script.
    `lme4` is the family of a mixed model if that differs from `r`, and `glmmtmb` if lme4 lacks our
    estimator.
    """

    r: str
    statsmodels: str
    stata: str
    stata_mixed: str
    statsmodels_arguments: str = ""
    stata_options: str = ""
    lme4: str = ""
    glmmtmb: str = ""


@dataclass(frozen=True)
class Family(ABC):
    """An outcome's distribution. Other code reads its attributes, and never compares its name.

    A subclass sets the attributes and writes `variance` and `deviance`. The other methods hold for
    any link. A shape parameter, such as a Tweedie power, is a dataclass field of the subclass,
    which then overrides `estimate_shape`.
    Array arguments have one entry per row: `y` is the outcome and `w` the weights.

    Attributes
    ----------
    name : str
        The value of `family=` and `--family`, which result files store.
    link_function : Link
    metrics : tuple of str
        The metrics of `cv_schemes.scoring` that apply, the headline metric first.
    within_metric : str
        The headline metric of a formula with absorbed effects.
    description, mean_name : str
        The outcome and its mean, in words for the report.
    mean_bounds : (float, float)
        The open range of the mean.
    is_least_squares : bool
        Whether one least-squares solve maximises the likelihood.
    is_categorical : bool
        Whether the outcome is a class label, so that models have `classes_` and `predict_proba`.
    is_multiclass : bool
        Whether the outcome holds class codes from 0, and a prediction is a matrix of probabilities
        with one column per class.
    is_ordered : bool
        Whether those classes have an order.
    is_discrete : bool
        Whether the outcome takes whole values only.
    includes_bounds : bool
        Whether an outcome that is not discrete can equal a finite one of `mean_bounds`.
    has_canonical_link : bool
        Whether a fit's residuals sum to 0 without weights.
    has_dispersion : bool
        Whether the variance has a free scale parameter.
    boosting_objective : str or None
        The xgboost objective. With None, trees are grown on `compute_gradients`.
    max_boosting_step : float
        The most that one leaf may move the linear predictor; 0 is no limit.
    export_names : ExportNames or None
        With None, no scripts are exported.

    Examples
    --------
    >>> from cv_schemes.families import get_family
    >>> get_family("poisson").inverse_link(np.array([0.0]))
    array([1.])
    """

    name: ClassVar[str]
    link_function: ClassVar[Link]
    metrics: ClassVar[tuple[str, ...]] = ("d2", "deviance")
    within_metric: ClassVar[str] = "within_d2"
    description: ClassVar[str]
    mean_name: ClassVar[str] = "mean"
    mean_bounds: ClassVar[tuple[float, float]] = (-np.inf, np.inf)
    is_least_squares: ClassVar[bool] = False
    is_categorical: ClassVar[bool] = False
    is_multiclass: ClassVar[bool] = False
    is_ordered: ClassVar[bool] = False
    is_discrete: ClassVar[bool] = False
    includes_bounds: ClassVar[bool] = False
    has_canonical_link: ClassVar[bool] = True
    has_dispersion: ClassVar[bool] = True
    boosting_objective: ClassVar[str | None] = None
    max_boosting_step: ClassVar[float] = 0.7
    export_names: ClassVar[ExportNames | None] = None

    @abstractmethod
    def variance(self, mean: FloatArray) -> FloatArray:
        """Return the variance function at `mean`, without the dispersion."""

    @abstractmethod
    def deviance(self, y: FloatArray, mean: FloatArray | float) -> FloatArray:
        """Return each row's deviance for the predicted `mean`."""

    @property
    def boundary_outcomes(self) -> list[float]:
        """The outcomes that only an infinite linear predictor fits, and so cause separation."""
        is_closed = self.is_discrete or self.includes_bounds
        return [bound for bound in self.mean_bounds if is_closed and np.isfinite(bound)]

    @property
    def specification(self) -> str:
        """The argument of `get_family`: `name`, with any fixed parameter in brackets."""
        return self.name

    @property
    def shape_parameters(self) -> dict[str, float]:
        """The shape parameters by name. They change the variance function and the deviance."""
        return {}

    @property
    def has_free_shape(self) -> bool:
        """Whether `estimate_shape` may change `shape_parameters`."""
        return False

    @property
    def known_dispersion(self) -> float | None:
        """The dispersion of the likelihood at a weight of 1, or None if it must be estimated."""
        return None if self.has_dispersion else 1.0

    @property
    def has_likelihood(self) -> bool:
        """Whether the family is a distribution, and not only a mean and a variance."""
        return True

    @property
    def outcome_unit(self) -> float:
        """The outcome that counts as 1 in the deviance, which makes a fit free of units."""
        return 1.0

    def fix_parameter(self, value: float) -> Family:
        """Return this family with its parameter fixed at `value`, or raise `InputError`."""
        raise InputError(
            f"The {self.name} family has no parameter to set to {value:g}. Write {self.name!r}."
        )

    def resolve_variant(self, y: Any) -> Family:
        """Return the family that this name stands for, given the array-like outcomes `y`."""
        return self

    def build_glum_distribution(self) -> Any:
        """Return glum's `family=` argument for this family, at an `outcome_unit` of 1."""
        return self.name

    def attach_trials(self) -> Family:
        """Return the family of a share whose weights count its trials, or raise `InputError`."""
        raise InputError(
            f"cbind(successes, failures) needs the binomial family, not {self.name}. Choose that, "
            "or name one column as the outcome."
        )

    def scale_weights(self, factor: float) -> Family:
        """Return the family for the same outcome after its weights are multiplied by `factor`."""
        return self

    def initialize(self, y: FloatArray, w: FloatArray, offset: FloatArray) -> Family:
        """Return the family from which a fit starts, for weights `w` with mean 1.

        A free shape is estimated under a model of the intercept and the `offset`.
        """
        if not self.has_free_shape:
            return self
        mean = self.inverse_link(offset + self.estimate_intercept(y, w, offset))
        return self.estimate_shape(y, w, mean)

    def estimate_shape(
        self, y: FloatArray, w: FloatArray, mean: FloatArray, leverage: FloatArray | None = None
    ) -> Family:
        """Return the family with the most likely shape at `mean`: `self`, if that has not changed.

        `leverage` is each row's hat value for the effects in `mean` that the likelihood integrates
        out. It adds the shape's part of Laplace's determinant (Cox and Reid 1987).
        """
        return self

    def fix_null_shape(self, y: FloatArray, w: FloatArray) -> Family:
        """Return the family that scores predictions of `y`, with the shape of a constant mean."""
        if not self.has_free_shape:
            return self
        (value,) = self.initialize(y, w / w.mean(), np.zeros(len(y))).shape_parameters.values()
        return self.fix_parameter(float(f"{value:.3g}"))

    def estimate_likelihood_dispersion(
        self, y: FloatArray, w: FloatArray, mean: FloatArray, leverage: FloatArray
    ) -> float:
        """Return a mixed model's dispersion, for the arguments of `estimate_shape`."""
        residual_df = max(len(y) - leverage.sum(), 1)
        return self.known_dispersion or w @ ((y - mean) ** 2 / self.variance(mean)) / residual_df

    def convert_dispersion(self, dispersion: float) -> float:
        """Return a fit's `dispersion` as others report it: per trial, in the outcome's own unit."""
        return dispersion

    def compute_link_variance(self, mean: float, dispersion: float) -> float:
        """Return a row's own variance on the scale of the link (Nakagawa et al. 2017).

        This is the lognormal approximation, for a log link.
        """
        return float(np.log1p(dispersion * self.variance(np.array(mean)) / mean**2))

    def link(self, mean: FloatArray) -> FloatArray:
        """Return the linear predictor for `mean`."""
        return self.link_function.link(mean)

    def inverse_link(self, linear_predictor: FloatArray) -> FloatArray:
        """Return the mean for `linear_predictor`."""
        return self.link_function.inverse(linear_predictor)

    def compute_null_deviance(self, y: FloatArray, w: FloatArray) -> FloatArray:
        """Return each row's deviance for the best constant. The weights `w` sum to 1."""
        return self.deviance(y, w @ y)

    def compute_residuals(self, y: FloatArray, mean: FloatArray) -> FloatArray:
        """Return one residual per row, with expectation 0 if `mean` is right."""
        return y - mean

    def summarize_predictions(self, y: FloatArray, mean: FloatArray) -> tuple[FloatArray, str]:
        """Return one number per row of `mean` to plot `compute_residuals` against, and its name."""
        return mean, "Predicted"

    def validate_outcome(self, y: FloatArray, name: str) -> None:
        """Raise `InputError` if the numeric outcome `y`, called `name`, is out of range."""
        low, high = self.mean_bounds
        is_valid = ((y > low) & (y < high)) | np.isin(y, self.boundary_outcomes)
        if not is_valid.all():
            raise InputError(
                f"The outcome {name!r} holds {y[~is_valid].min():g}, outside the range of the "
                f"{self.name} family ({low:g} to {high:g}). If that value means missing, declare "
                "it with --missing; otherwise use the gaussian family."
            )

    def count_informative_rows(self, y: FloatArray) -> int:
        """Return the row count; of a discrete outcome, the events or non-events if fewer."""
        return int(min((y != 0).sum(), (y != 1).sum())) if self.is_discrete else len(y)

    def initialize_link(self, y: FloatArray) -> FloatArray:
        """Return a linear predictor close to each outcome, from which IRLS can start."""
        return self.link((y + y.mean()) / 2)

    def estimate_intercept(self, y: FloatArray, w: FloatArray, offset: FloatArray) -> float:
        """Return a finite constant that, added to `offset`, fits the weighted mean of `y`."""
        exposure = self.link_function.compute_exposure(offset)
        return float(self.link((w @ y or 0.5) / (w @ exposure)))

    def estimate_dispersion(self, pearson_statistic: float, residual_df: float) -> float:
        """Return the factor on `variance`, from Pearson's statistic and its degrees of freedom."""
        return pearson_statistic / residual_df

    def compute_total_deviance(
        self, y: FloatArray, w: FloatArray, linear_predictor: FloatArray
    ) -> float:
        """Return the weighted sum of the deviances at `linear_predictor`."""
        return float(w @ self.deviance(y, self.inverse_link(linear_predictor)))

    def compute_gradients(self, y: FloatArray, mean: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the gradient and expected Hessian of half the deviance in the linear predictor."""
        slope = self.link_function.compute_slope(mean)
        ratio = slope / self.variance(mean)
        return (mean - y) * ratio, slope * ratio

    def compute_log_weight_slope(self, mean: FloatArray) -> FloatArray:
        """Return the derivative of the log working weight in the linear predictor, at `mean`."""
        step, linear_predictor = 1e-4, self.link(mean)
        above, below = (self.inverse_link(linear_predictor + shift) for shift in (step, -step))
        ratio = self.compute_gradients(above, above)[1] / self.compute_gradients(below, below)[1]
        return np.log(ratio) / (2 * step)

    def compute_residual_weights(self, mean: FloatArray) -> FloatArray | float:
        """Return the factor on `mean - y` in the gradient: 1 under a canonical link."""
        return 1.0

    def compute_observed_gradients(
        self, y: FloatArray, mean: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return `compute_gradients` with the observed Hessian: the same under a canonical link."""
        return self.compute_gradients(y, mean)

    def compute_hessian_slope(self, y: FloatArray, mean: FloatArray) -> FloatArray:
        """Return the derivative of the observed Hessian in the linear predictor."""
        return self.compute_gradients(y, mean)[1] * self.compute_log_weight_slope(mean)

    def compute_working_response(
        self, y: FloatArray, w: FloatArray, linear_predictor: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the response and weights of the IRLS step at `linear_predictor`."""
        gradient, hessian = self.compute_gradients(y, self.inverse_link(linear_predictor))
        return linear_predictor - gradient / hessian, w * hessian
