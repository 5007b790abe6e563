"""Clipping of predictors where a model is undefined or would extrapolate."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from cv_schemes.typing import FloatArray
from model_zoo.base import Model, TrainingData
from model_zoo.cross_validation import predict_conditional
from model_zoo.formula.factors import make_column_factor
from model_zoo.preprocessing.features import FeatureEncoder
from model_zoo.preprocessing.scales import symmetrize_formula
from model_zoo.registry import restore
from model_zoo.sampling import sample_rows


@dataclass(frozen=True)
class BoundedPredictor:
    """A predictor that replaces values outside a column's domain by the nearest training value.

    Parameters
    ----------
    inner : predictor
    bounds : dict
        Per column: the lower and upper limit of the open domain, then the training minimum and
        maximum. The upper limit may be None.
    mean_range : list of float, optional
        The lowest and the highest mean to predict.
    """

    inner: Any
    bounds: dict[str, list[Any]]
    mean_range: list[float] | None = None

    def predict(self, frame: pd.DataFrame) -> FloatArray:
        """Return each row's predicted mean."""
        return self._clip_means(self.inner.predict(self._clip_columns(frame)))

    def predict_conditional(self, frame: pd.DataFrame) -> FloatArray:
        """Return `predict`, with a typical effect for each new level of an absorbed factor."""
        return self._clip_means(predict_conditional(self.inner, self._clip_columns(frame)))

    def unusual(self, frame: pd.DataFrame) -> dict[str, int]:
        """Count the rows with an unseen level, and those outside the training range."""
        return self.inner.unusual(frame)

    def to_dict(self) -> dict[str, Any]:
        """Return the predictor as JSON data."""
        return {"kind": "bounded", **vars(self), "inner": self.inner.to_dict()}

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> BoundedPredictor:
        """Return the predictor that `to_dict` stored as `saved`."""
        return cls(restore(saved["inner"]), saved["bounds"], saved.get("mean_range"))

    def _clip_means(self, means: FloatArray) -> FloatArray:
        low, high = self.mean_range or (-np.inf, np.inf)
        return means.clip(low, high)

    def _clip_columns(self, frame: pd.DataFrame) -> pd.DataFrame:
        frame = frame.copy(deep=False)
        for name, (below, above, low, high) in self.bounds.items():
            (x,) = make_column_factor(name).evaluate_numbers(frame)
            clipped = np.where(x <= below, low, x)
            if above is not None:
                clipped[(x >= above) & (x > below)] = high
            if not np.array_equal(clipped, x):  # Setting a column costs more than this test.
                frame[name] = clipped
        return frame


class WithinRange(Model):
    """A model whose numeric predictors, and predictions, are clipped to their training range.

    Inner folds rarely test extrapolation, so a stack cannot learn to down-weight it. A product can
    extrapolate although each of its variables is in range, as in an empty corner of a map.

    Parameters
    ----------
    formula, family, cv, classes : see `Model`
    model : Model
        The model to fit.
    max_rows : int, optional
        A table with more rows is randomly subsampled to this row count.
    rescale : bool
        Whether each variable enters on its most symmetric scale: itself, a root or a logarithm.
    """

    allows_absorbed = allows_multiclass = True

    def __init__(
        self,
        formula: str | None = None,
        *,
        family: str = "gaussian",
        cv: Any = None,
        classes: Any = None,
        model: Any,
        max_rows: int | None = None,
        rescale: bool = False,
    ) -> None:
        super().__init__(formula, family=family, cv=cv, classes=classes)
        self.model = model
        self.max_rows = max_rows
        self.rescale = rescale

    def _fit(self, training: TrainingData) -> None:
        X, y, w, formula = training.X, training.y, training.w, training.formula
        rescaled = symmetrize_formula(formula, X) if self.rescale else formula
        if self.max_rows and len(X) > self.max_rows:
            rows = sample_rows(len(X), self.max_rows)
            X, y, w = X.iloc[rows], y[rows], w[rows]
        model = clone(self.model).set_params(
            formula=rescaled.rhs,
            family=self.family_.specification,
            cv=self.cv,
            classes=training.class_codes,
        )
        self.diagnostics_ += model.fit(X, y, w).diagnostics_
        unbounded = {*formula.offset_columns, *formula.absorbed_columns}
        columns = [name for name in formula.variables if name not in unbounded]
        ranges = FeatureEncoder.from_frame(X, columns, w, formula.categorical).ranges
        # The training range serves as the column's domain too.
        bounds = {name: [*limits, *limits] for name, limits in ranges.items()}
        # An offset can rightly move a mean out of the outcome's range.
        has_range = not (formula.offset_text or training.family.is_multiclass) and np.ptp(y) > 0
        mean_range = [float(training.y.min()), float(training.y.max())] if has_range else None
        self.predictor_ = BoundedPredictor(model.predictor_, bounds, mean_range)
