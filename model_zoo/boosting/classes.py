"""Boosting of class probabilities.

Ordered classes share one sum of trees, which thresholds cut into classes. Unordered classes have
a sum of trees each, which a softmax turns into probabilities (Friedman 2001).
"""

from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from cv_schemes.typing import FloatArray, IndexArray
from model_zoo.boosting.early_stopping import (
    ROUNDS_PER_CHECK,
    BoostingData,
    build_dmatrix,
    get_feature_types,
)
from model_zoo.classes import PresentClasses
from model_zoo.formula import parse
from model_zoo.linalg.class_fit import fit_classes
from model_zoo.linalg.class_likelihood import ProportionalOdds
from model_zoo.preprocessing.features import FeatureEncoder

if TYPE_CHECKING:
    import xgboost


@dataclass(frozen=True)
class ClassScale:
    """The map from sums of trees, of shape (rows, `output_count`), to class probabilities.

    Parameters
    ----------
    is_ordered : bool
    present : PresentClasses
    intercepts : list of float
        The thresholds of ordered classes, or the log share of each unordered one.
    """

    is_ordered: bool
    present: PresentClasses
    intercepts: list[float]

    @classmethod
    def from_rows(cls, rows: ClassBoostingData, link: FloatArray) -> ClassScale:
        """Estimate the intercepts on `rows`. Thresholds are fitted around their sums `link`."""
        present = PresentClasses.from_outcome(rows.y, rows.class_count)
        y = present.compress_codes(rows.y).astype(np.intp)
        if not rows.family.is_ordered:
            return cls(False, present, np.log(np.bincount(y, rows.w) / rows.w.sum()).tolist())
        if len(present.codes) == 1:
            return cls(True, present, [])
        likelihood = ProportionalOdds(len(present.codes))
        fit = fit_classes(np.ones((len(y), 1)), y, rows.w, likelihood, link[:, 0])
        return cls(True, present, fit.parameters.tolist())

    @property
    def output_count(self) -> int:
        """The number of trees per round."""
        return 1 if self.is_ordered else len(self.present.codes)

    def compute_probabilities(self, link: FloatArray) -> FloatArray:
        """Return the probabilities of all classes for the sums `link`."""
        if not self.is_ordered:
            return self.present.expand_probabilities(softmax(link + self.intercepts, axis=1))
        likelihood = ProportionalOdds(len(self.present.codes))
        logs = likelihood.compute_log_probabilities(link, np.array(self.intercepts))
        return self.present.expand_probabilities(np.exp(logs))

    def compute_gradients(self, y: FloatArray, link: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the gradient and Hessian of half the deviance in `link`, for compressed `y`."""
        count = len(self.present.codes)
        if self.is_ordered:
            tails = ProportionalOdds(count).compute_tails(y, link[:, 0], np.array(self.intercepts))
            at_most, at_least = (tail[:, None] for tail in tails)
            return at_least - at_most, at_most * (1 - at_most) + at_least * (1 - at_least)
        probabilities = softmax(np.asfortranarray(link) + self.intercepts, axis=1)
        # The steps of all classes add up, so each is shortened (Friedman 2001, equation 32).
        hessian = probabilities * (1 - probabilities) * (count / max(count - 1, 1))
        return probabilities - (y[:, None] == np.arange(count)), hessian


@dataclass(frozen=True, kw_only=True)
class ClassBoostingData(BoostingData):
    """`BoostingData` whose outcome holds codes of `class_count` classes. `margin` is the offset."""

    class_count: int

    def can_continue_from(self, rows: IndexArray) -> bool:
        """Return whether the subset `rows` also has every class."""
        return super().can_continue_from(rows) and bool(np.isin(self.y, self.y[rows]).all())

    def start_booster(self, *arguments: Any) -> Any:
        """Return a `ClassBooster` of these rows, with its other `arguments`."""
        return ClassBooster(self, *arguments)

    def compute_curvature(self) -> float:
        """Return the mean Hessian per row and tree, before the first round."""
        scale = ClassScale.from_rows(self, self.margin[:, None])
        link = np.tile(self.margin[:, None], scale.output_count)
        hessian = scale.compute_gradients(scale.present.compress_codes(self.y), link)[1]
        return float(np.average(hessian.mean(axis=1), weights=self.w))


class ClassBooster:
    """The counterpart of `IncrementalBooster` for classes, with the same arguments and methods."""

    def __init__(
        self,
        training: ClassBoostingData,
        parameters: dict[str, Any],
        first_trees: xgboost.Booster | None = None,
    ) -> None:
        import xgboost

        self._training, self._rounds = replace(training, matrix=np.empty(0)), 0
        self._scale = ClassScale.from_rows(training, training.margin[:, None])
        self._y = self._scale.present.compress_codes(training.y)
        self._link = np.tile(training.margin[:, None], self._scale.output_count)
        # xgboost takes the number of outputs from the shape of the labels.
        labelled = replace(training, y=np.zeros(self._link.shape))
        self._data = labelled.build_training_matrix(parameters["max_bin"])
        parameters = parameters | {"base_score": [0.0] * self._scale.output_count, "nthread": 1}
        self._booster = xgboost.Booster(parameters, [self._data], first_trees)
        if first_trees:
            self._rounds = first_trees.num_boosted_rounds()
            self._update_link()
            self._scale = ClassScale.from_rows(training, self._link)

    def predict_mean(self, test: BoostingData, data: xgboost.DMatrix) -> FloatArray:
        """Return the class probabilities of the rows `test`, which `data` holds too."""
        link = np.tile(test.margin[:, None], self._scale.output_count)
        if self._rounds:
            link += self._booster.predict(data, output_margin=True, strict_shape=True)
        return self._scale.compute_probabilities(link)

    def grow_to(self, rounds: int) -> xgboost.Booster:
        """Train up to a total of `rounds` rounds, and return the booster."""
        rows, has_thresholds = self._training, self._scale.is_ordered and self._scale.intercepts
        for iteration in range(self._rounds, rounds):
            derivatives = self._scale.compute_gradients(self._y, self._link)
            gradient, hessian = (rows.w[:, None] * values for values in derivatives)
            self._booster.boost(self._data, iteration, grad=gradient, hess=hessian)
            self._update_link()
            if has_thresholds and (iteration + 1) % ROUNDS_PER_CHECK == 0:
                self._update_thresholds()
        self._rounds = rounds
        return self._booster

    def _update_link(self) -> None:
        sums = self._booster.predict(self._data, output_margin=True, strict_shape=True)
        self._link = self._training.margin[:, None] + sums

    def _update_thresholds(self) -> None:
        """Take one Newton step around the trees so far, if it reduces the loss."""
        thresholds = np.array(self._scale.intercepts)
        likelihood = ProportionalOdds(len(thresholds) + 1)
        problem = np.ones((len(self._y), 1)), self._y, self._training.w
        loss, score = likelihood.compute_loss(*problem, thresholds, self._link[:, 0])
        information = likelihood.compute_information(*problem, thresholds, self._link[:, 0])
        thresholds = thresholds + np.linalg.lstsq(information, score)[0]
        if likelihood.compute_loss(*problem, thresholds, self._link[:, 0])[0] < loss:
            self._scale = replace(self._scale, intercepts=thresholds.tolist())


@dataclass(frozen=True)
class BoostedClassPredictor:
    """A fitted booster of classes. Its methods are those of `BoostedPredictor`.

    Parameters
    ----------
    features : FeatureEncoder
    booster : xgboost.Booster
    class_scale : ClassScale
    offset : str or None
        The formula's offset terms.
    """

    features: FeatureEncoder
    booster: xgboost.Booster
    class_scale: ClassScale
    offset: str | None
    scale = 1.0  # The trees are on the scale of the link.

    @classmethod
    def from_booster(
        cls,
        features: FeatureEncoder,
        booster: xgboost.Booster,
        rows: ClassBoostingData,
        offset: str | None,
    ) -> BoostedClassPredictor:
        """Return the predictor of `booster`, with intercepts from its training `rows`."""
        data = build_dmatrix(rows.matrix, rows.feature_types, zero_margin=False)
        sums = booster.predict(data, output_margin=True, strict_shape=True)
        return cls(
            features, booster, ClassScale.from_rows(rows, rows.margin[:, None] + sums), offset
        )

    @property
    def intercept(self) -> FloatArray | float:
        """The constant in the link of each unordered class; 0 for ordered ones."""
        return 0.0 if self.class_scale.is_ordered else np.array(self.class_scale.intercepts)

    def predict(self, X: pd.DataFrame) -> FloatArray:
        """Return the probabilities for the rows of `X`, of shape (rows, classes)."""
        link = self.features.predict(self.evaluate_trees, X)
        link = link.reshape(len(X), self.class_scale.output_count)
        if self.offset:
            link += parse(self.offset).evaluate_offset(X)[:, None]
        return self.class_scale.compute_probabilities(link)

    def evaluate_trees(self, matrix: FloatArray, output: str = "output_margin") -> FloatArray:
        """Return `output`, a flag of `Booster.predict`, with any axis of classes last."""
        data = build_dmatrix(matrix, get_feature_types(self.features), zero_margin=False)
        flags: dict[str, Any] = {output: True}
        values = self.booster.predict(data, strict_shape=True, **flags).astype(float)
        values = values.reshape(len(matrix), self.class_scale.output_count, *values.shape[2:])
        return values[:, 0] if self.class_scale.is_ordered else np.moveaxis(values, 1, -1)

    def unusual(self, X: pd.DataFrame) -> dict[str, int]:
        """Count the rows of `X` with an unseen level, and those outside the training range."""
        return self.features.unusual(X)

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON data that `from_dict` reads."""
        return {
            "kind": "boosted_classes",
            "features": self.features.to_dict(),
            "booster": self.booster.save_raw("json").decode(),
            **asdict(self.class_scale),
            "offset": self.offset,
        }

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> BoostedClassPredictor:
        """Restore a predictor from `saved`, the result of `to_dict`."""
        import xgboost

        booster = xgboost.Booster(model_file=bytearray(saved["booster"].encode()))
        present = PresentClasses(**saved["present"])
        scale = ClassScale(saved["is_ordered"], present, saved["intercepts"])
        return cls(FeatureEncoder.from_dict(saved["features"]), booster, scale, saved["offset"])
