"""The base estimator: input validation, prediction and scoring."""

from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import ClassifierTags, RegressorTags, Tags, check_array, column_or_1d
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from cv_schemes.errors import InputError
from cv_schemes.families import FAMILIES, Family, get_family
from cv_schemes.typing import FloatArray, Split
from model_zoo.allocator import raise_trim_threshold
from model_zoo.classes import (
    PresentClasses,
    check_class_formula,
    encode_classes,
    is_multiclass,
    refuse_multiclass,
)
from model_zoo.diagnostics import Diagnostic, DiagnosticKind
from model_zoo.formula import Formula, parse
from model_zoo.threads import limit_threads

# With more rows, events and units than these, tuning uses one split instead of inner folds.
SINGLE_SPLIT_MIN_ROWS, SINGLE_SPLIT_MIN_EVENTS, SINGLE_SPLIT_MIN_UNITS = 150_000, 10_000, 500


def convert_to_frame(X: Any, allow_nan: bool) -> tuple[pd.DataFrame, bool]:
    """Convert `X` to a DataFrame. Unnamed columns become x0, x1, and so on.

    Parameters
    ----------
    X : array-like, DataFrame, or an object with `to_pandas`
    allow_nan : bool
        Whether an array may hold NaN.

    Returns
    -------
    frame : DataFrame
    has_names : bool
        Whether `X` had column names.
    """
    if not isinstance(X, pd.DataFrame) and hasattr(X, "to_pandas"):
        X = X.to_pandas()
    if not isinstance(X, pd.DataFrame):
        array = check_array(X, dtype=float, ensure_all_finite="allow-nan" if allow_nan else True)
        return pd.DataFrame(array, columns=[f"x{j}" for j in range(array.shape[1])]), False
    if X.columns.has_duplicates:
        duplicate = X.columns[X.columns.duplicated()][0]
        raise InputError(f"X has several columns named {duplicate!r}. Rename all but one.")
    if X.columns.inferred_type == "string":
        return X, True
    if not any(isinstance(name, str) for name in X.columns):
        return X.set_axis([f"x{j}" for j in range(X.shape[1])], axis=1), False
    return X.rename(columns=str), True


def _encode_outcome(
    y: Any, family: Family, row_count: int, classes: Any = None
) -> tuple[FloatArray, FloatArray | None]:
    """Return `y` as floats, and its classes if `family` is categorical."""
    if family.is_multiclass and hasattr(y, "to_pandas"):
        y = y.to_pandas()  # An array would lose the order of the categories.
    values = column_or_1d(y.to_numpy() if isinstance(y, pd.Series) else y, warn=True)
    if len(values) != row_count:
        raise InputError(f"X has {row_count:,} rows but y has {len(values):,}. Pass the same rows.")
    if missing := np.count_nonzero(pd.isna(values)):
        raise InputError(f"The outcome y is missing (NaN) in {missing:,} rows. Drop those rows.")
    if family.is_multiclass:
        return encode_classes(
            y if isinstance(y, pd.Series | pd.Categorical) else values, family, classes
        )
    if family.is_categorical:
        return _encode_classes(values)
    if values.dtype.kind in "mM":
        raise InputError(f"The outcome y holds {values.dtype} values. Convert them, say to days.")
    try:
        numbers = values.astype(float)
    except TypeError, ValueError:
        raise InputError(
            f"A {family.name} outcome must be numeric, but y holds {values[0]!r}. "
            "For classes use family='binomial', 'ordinal' or 'multinomial'."
        ) from None
    if np.isinf(numbers).any():
        raise InputError("The outcome y holds inf. Correct or drop those rows.")
    family.validate_outcome(numbers, "y")
    return numbers, None


def _encode_classes(values: FloatArray) -> tuple[FloatArray, FloatArray]:
    classes = np.sort(pd.unique(values))
    if set(classes.tolist()) <= {0, 1}:
        classes = np.array([0, 1]).astype(values.dtype)
    if len(classes) != 2:
        raise InputError(
            f"Only binary classification is supported. The outcome has {len(classes):,} classes "
            f"or continuous values ({', '.join(map(str, classes[:4]))}). Recode it as 0 and 1, "
            "or use family='ordinal' or 'multinomial'."
        )
    return (values == classes[1]).astype(float), classes


def compute_design_effect(w: FloatArray, squares: FloatArray) -> float:
    """Estimate the factor by which the weights `w` reduce the effective number of rows.

    Parameters
    ----------
    w, squares : arrays of shape (rows,)
        The weights, and the weighted squared residuals.

    Returns
    -------
    float
        Kish's design effect if the error variance is constant; 1 if it is proportional to 1 / `w`.
    """
    if np.ptp(w) == 0 or not squares.any():
        return 1.0
    return max(1.0, float(w @ squares / (w.mean() * squares.sum())))


def validate_weights(sample_weight: Any, row_count: int) -> FloatArray:
    """Return `sample_weight` as `row_count` floats (ones for None), or raise `InputError`.

    Weights must be finite and non-negative, and not all 0.

    Parameters
    ----------
    sample_weight : array-like or None
    row_count : int

    Returns
    -------
    ndarray of shape (row_count,)
    """
    if sample_weight is None:
        return np.ones(row_count)
    w = np.asarray(sample_weight, dtype=float)
    if w.shape != (row_count,):
        raise InputError(
            f"X has {row_count:,} rows but the weights have shape {w.shape}. Give one each."
        )
    if (is_invalid := ~(np.isfinite(w) & (w >= 0))).any():
        raise InputError(
            f"Weights must be finite and not negative, but one is {w[is_invalid][0]:g}. "
            "Correct or drop those rows."
        )
    if not w.any():
        raise InputError("All weights are zero. At least one row needs a positive weight.")
    return w


def _is_categorical(family_name: str) -> bool:
    """An unknown `family_name` is reported by `fit`, not when tags are read."""
    return family_name in FAMILIES and FAMILIES[family_name].is_categorical


@dataclass
class TrainingData:
    """The validated input of one fit.

    Attributes
    ----------
    X : DataFrame
    y : array
        The outcome; classes are coded from 0.
    w : array
        Positive weights with mean 1.
    offset : array
        On the scale of the link.
    formula : Formula
    family : Family
    cv : splitter or None
        The scheme for tuning.
    diagnostics : list of Diagnostic
        The model's `diagnostics_`.
    class_count : int
        The number of classes of a multiclass outcome, including those that `y` lacks.
    """

    X: pd.DataFrame
    y: FloatArray
    w: FloatArray
    offset: FloatArray
    formula: Formula
    family: Family
    cv: Any = None
    diagnostics: list[Diagnostic] = field(default_factory=list)
    class_count: int = 0

    @property
    def class_codes(self) -> list[int] | None:
        """The `classes` of a model that is fitted to `y`; None unless the family is multiclass."""
        return list(range(self.class_count)) or None

    @property
    def present_classes(self) -> PresentClasses:
        """The classes of a multiclass outcome that occur in `y`."""
        return PresentClasses.from_outcome(self.y, self.class_count)

    def report(self, kind: DiagnosticKind, message: str, subject: str | None = None) -> None:
        """Add a `Diagnostic` with these fields to the model's `diagnostics_`.

        Parameters
        ----------
        kind : DiagnosticKind
        message : str
        subject : str, optional
            As in `Diagnostic`.
        """
        self.diagnostics.append(Diagnostic(kind, message, subject))

    def select_rows(self, mask: FloatArray) -> TrainingData:
        """Return the rows where `mask` is true, which share `diagnostics`.

        Parameters
        ----------
        mask : array of bool

        Returns
        -------
        TrainingData
        """
        cv, indices = self.cv, np.cumsum(mask) - 1
        if isinstance(cv, list | tuple):
            cv = [tuple(indices[side][mask[side]] for side in split) for split in cv]
        X, y, w, offset = self.X[mask], self.y[mask], self.w[mask], self.offset[mask]
        return replace(self, X=X, y=y, w=w, offset=offset, cv=cv)

    @cached_property
    def splits(self) -> list[Split]:
        """The inner splits of `cv`. Empty, with a diagnostic, if the rows allow fewer than two."""
        from cv_schemes.splitters import make_inner_splits, make_validation_split

        if self._can_tune_on_one_split() and (split := make_validation_split(self.cv, self.X)):
            return [split]
        splits = make_inner_splits(self.cv, self.X)
        if not splits:
            message = "Too few units for two inner folds, so the model was not tuned."
            self.report(DiagnosticKind.UNTUNED, message)
        elif len(splits) < min(5, getattr(self.cv, "n_splits", 0) or 0):
            message = f"The training rows allowed only {len(splits)} inner folds."
            self.report(DiagnosticKind.UNTUNED, message, "inner folds")
        return splits

    def has_exchangeable_units(self) -> bool:
        """Return whether `cv` holds out a random sample of many rows or groups.

        A span of time or a region may differ from the rest in any way.
        """
        from cv_schemes.dependence.registry import build_dependences

        if not self._has_many_units():
            return False
        sources = build_dependences([self.cv] if self.cv else [], self.X)
        return all(source.is_grouping for source in sources)

    def _can_tune_on_one_split(self) -> bool:
        """Whether a held-out fifth has enough rows, events and units to replace the inner folds."""
        return (
            len(self.X) > SINGLE_SPLIT_MIN_ROWS
            and self._has_many_units()
            and self.family.count_informative_rows(self.y) >= SINGLE_SPLIT_MIN_EVENTS
        )

    def _has_many_units(self) -> bool:
        from cv_schemes.dependence.registry import get_unit_codes
        from cv_schemes.splitters import Splitter

        if not isinstance(self.cv, Splitter | None):
            return False
        codes = get_unit_codes([self.cv] if self.cv else [], self.X)
        return bool(codes.max() + 1 >= SINGLE_SPLIT_MIN_UNITS)


@dataclass(eq=False, repr=False)
class Model(BaseEstimator):
    """The base of every model. A subclass implements `_fit`, which sets `predictor_`.

    A subclass declares further parameters as keyword-only dataclass fields. `eq=False` and
    `repr=False` preserve the hashing and `repr` of `BaseEstimator`.

    Parameters
    ----------
    formula : str, optional
        By default every column except those that `cv` names. An array's columns are x0, x1, ...
    family : str
        The outcome's distribution: a key of `cv_schemes.families.FAMILIES`. A number in brackets
        fixes a shape parameter, as in "tweedie(1.5)".
    cv : splitter, optional
        The scheme in which the model tunes itself.
    classes : sequence, optional
        Every class of an ordinal or multinomial outcome, in order: lowest or reference first. By
        default those in `y`, in the order of its categories, else sorted. A class that `y` lacks
        counts as half a training row.

    Attributes
    ----------
    formula_ : Formula
        The parsed formula.
    family_ : Family
        With any shape parameter as estimated on the training rows.
    diagnostics_ : list of Diagnostic
        Fallbacks, aliased columns and separation.
    notes_ : list of str
        Their messages.
    predictor_
        Plain data that predicts, and converts to and from JSON.
    """

    formula: str | None = None
    _: KW_ONLY
    family: str = "gaussian"
    cv: Any = None
    classes: Any = None
    predictor_: Any = field(init=False)
    allows_multiclass = False
    allows_missing = False
    allows_absorbed = False  # Whether `_fit` handles `Formula.absorbed`.

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : DataFrame or array of shape (rows, columns)
            The training rows, with the columns that the formula and `cv` name.
        y : array-like, optional
            By default the formula's left side, evaluated on `X`.
        sample_weight : array-like, optional
            Sampling weights: multiplying them by a constant changes nothing.

        Returns
        -------
        self
        """
        raise_trim_threshold()
        training = self._prepare_training_data(X, y, sample_weight)
        with limit_threads():
            self._fit(training)
        return self

    @property
    def notes_(self) -> list[str]:
        """The message of each of `diagnostics_`."""
        return [diagnostic.message for diagnostic in self.diagnostics_]

    def predict(self, X: Any) -> FloatArray:
        """Return each row's mean for `X`: of a binary outcome, the second class's probability.

        An ordinal or multinomial model returns the likeliest of `classes_`.

        Parameters
        ----------
        X : DataFrame or array-like
            Rows with the columns that the formula names.

        Returns
        -------
        ndarray of shape (rows,)
        """
        frame = self._prepare_frame(X)  # Raises `NotFittedError` before `predictor_` is read.
        mean = self.predictor_.predict(frame)
        return self.classes_[mean.argmax(axis=1)] if is_multiclass(self.family) else mean

    def _has_classes(self) -> bool:
        """Whether the outcome is a class. Only `fit` finds out that a binomial one is a share."""
        fitted = getattr(self, "family_", None)
        return _is_categorical(self.family) and (fitted is None or fitted.is_categorical)

    @available_if(_has_classes)
    def predict_proba(self, X: Any) -> FloatArray:
        """Return the probability of each of `classes_`, with one row per row of `X`.

        Parameters
        ----------
        X : DataFrame or array-like
            Rows with the columns that the formula names.

        Returns
        -------
        ndarray of shape (rows, classes)
        """
        frame = self._prepare_frame(X)
        if is_multiclass(self.family):
            return self.predictor_.predict(frame)
        probability = self.predict(X)
        return np.column_stack([1 - probability, probability])

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the fraction of deviance explained (R^2 if Gaussian), with `y` as in `fit`.

        Parameters
        ----------
        X : DataFrame or array-like
            Rows with the columns that the formula names.
        y : array-like, optional
            As in `fit`.
        sample_weight : array-like, optional
            The rows' weights in the score.

        Returns
        -------
        float
            NaN if the null deviance is 0.
        """
        check_is_fitted(self, "family_")
        family = get_family(self.family_.specification)
        predicted = self.predict_proba(X) if family.is_multiclass else self.predict(X)
        y = self._resolve_outcome(self._prepare_frame(X), None) if y is None else y
        if family.is_categorical and not family.is_multiclass:
            if unknown := set(pd.unique(np.ravel(y)).tolist()) - set(self.classes_.tolist()):
                raise InputError(
                    f"y holds {unknown.pop()!r}, but the model was fitted to the classes "
                    f"{self.classes_.tolist()}. Code both alike."
                )
            y = np.asarray(y) == self.classes_[1]
        y = _encode_outcome(y, family, len(predicted), getattr(self, "classes_", None))[0]
        w = validate_weights(sample_weight, len(y))
        if self.formula_.has_trials:
            w = w * self.formula_.evaluate_trials(self._prepare_frame(X))
        family = family.fix_null_shape(y, w)
        null = w @ family.compute_null_deviance(y, w / w.sum())
        return float(1 - w @ family.deviance(y, predicted) / null) if null > 0 else np.nan

    def unusual(self, X: Any) -> dict[str, int]:
        """Count the rows of `X` with an unseen level, and outside the training range.

        Parameters
        ----------
        X : DataFrame or array-like
            Rows with the columns that the formula names.

        Returns
        -------
        dict[str, int]
            Row counts by reason; empty if the predictor has no `unusual` method.
        """
        frame = self._prepare_frame(X)
        return self.predictor_.unusual(frame) if hasattr(self.predictor_, "unusual") else {}

    def summary(self) -> pd.DataFrame:
        """Return the fitted terms as a table.

        Returns
        -------
        DataFrame
        """
        raise NotImplementedError

    def export(self) -> dict[str, Any]:
        """Return the fitted model as strict JSON data, which `model_zoo.restore` reads.

        Returns
        -------
        dict
        """
        check_is_fitted(self, "predictor_")
        return self.predictor_.to_dict()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.allow_nan = self.allows_missing
        if self._has_classes():
            tags.estimator_type = "classifier"
            tags.classifier_tags = ClassifierTags(multi_class=is_multiclass(self.family))
        else:
            tags.estimator_type = "regressor"
            tags.regressor_tags = RegressorTags()
            family = FAMILIES.get(self.family)
            tags.target_tags.positive_only = family is not None and family.mean_bounds[0] >= 0
        return tags

    def _fit(self, training: TrainingData) -> None:
        raise NotImplementedError

    def _list_reserved_columns(self) -> list[str]:
        """Return the columns that are predictors only if the formula names them."""
        return list(getattr(self.cv, "columns", ()))

    def _prepare_training_data(self, X: Any, y: Any, sample_weight: Any) -> TrainingData:
        """Validate the arguments of `fit`, and set the attributes that describe them."""
        family = get_family(self.family)
        frame, has_names = convert_to_frame(X, self.allows_missing)
        if not len(frame):
            raise InputError("X has no rows to fit. Check how it was filtered.")
        self.n_features_in_ = frame.shape[1]
        self.__dict__.pop("feature_names_in_", None)
        if has_names:
            self.feature_names_in_ = frame.columns.to_numpy(dtype=object)
        reserved = self._list_reserved_columns()
        if self.formula is None:
            self.formula_ = Formula.from_columns(name for name in frame if name not in reserved)
        else:
            self.formula_ = parse(self.formula, frame, exclude=reserved, check_outcome=y is None)
        if self.formula_.absorbed and not self.allows_absorbed:
            raise InputError(
                f"{type(self).__name__} cannot absorb the fixed effects of "
                f"{', '.join(self.formula_.absorbed_names)}. Use Linear, GAM or Boosted."
            )
        self._check_multiclass_support(family)
        y = self._resolve_outcome(frame, y)
        family = family.attach_trials() if self.formula_.has_trials else family.resolve_variant(y)
        self.__dict__.pop("classes_", None)
        outcome, classes = _encode_outcome(y, family, len(frame), self.classes)
        w = validate_weights(sample_weight, len(frame))
        if self.formula_.has_trials:
            # A row's weight is its trials, times a sampling weight with mean 1.
            w = validate_weights(w / w[w > 0].mean() * self.formula_.evaluate_trials(frame), len(w))
        self.diagnostics_: list[Diagnostic] = []
        if classes is not None:
            self.classes_ = classes
            if not family.is_multiclass and classes.tolist() != [0, 1]:
                message = f"The event is {classes[1]}, against {classes[0]}."
                self.diagnostics_.append(Diagnostic(DiagnosticKind.CODING, message))
        if not (is_used := w > 0).all():
            if isinstance(self.cv, list | tuple):
                raise InputError(
                    "Rows with weight 0 are left out, which would shift the indices in cv's "
                    "list of splits. Drop those rows first, or pass a splitter."
                )
            message = f"{(~is_used).sum():,} rows with weight 0 were left out."
            self.diagnostics_.append(Diagnostic(DiagnosticKind.DROPPED_ROWS, message, "weights"))
            frame, outcome, w = frame[is_used], outcome[is_used], w[is_used]
        offset = self.formula_.evaluate_offset(frame)
        mean_weight = w.mean()
        family, w = family.scale_weights(1 / mean_weight), w / mean_weight
        self.family_ = family = family.initialize(outcome, w, offset)
        training = TrainingData(
            frame, outcome, w, offset, self.formula_, family, self.cv, self.diagnostics_
        )
        if family.is_multiclass:
            training.class_count = len(self.classes_)
            if len(training.present_classes.absent_codes):
                message = (
                    "Some classes have no training rows. Each of them counts as half a row, "
                    "whatever the predictors are."
                )
                training.report(DiagnosticKind.FALLBACK, message, "absent classes")
        return training

    def _check_multiclass_support(self, family: Family) -> None:
        """Raise `InputError` if the model or its formula cannot take a multiclass `family`."""
        if self.classes is not None and not family.is_multiclass:
            raise InputError(
                f"classes is given, but family={family.name!r} does not use it. Leave it out, or "
                "use family='ordinal' or 'multinomial'."
            )
        if not self.allows_multiclass:
            remedy = "Use Linear, Splines, Boosted or SuperLearner."
            refuse_multiclass(family, type(self).__name__, remedy)
        check_class_formula(self.formula_, family)

    def _resolve_outcome(self, frame: pd.DataFrame, y: Any) -> Any:
        formula = self.formula_
        if y is None and formula.response is None:
            raise InputError(
                f"{type(self).__name__} requires y to be passed, but the target y is None. "
                "Pass it, or name it in the formula: y ~ x."
            )
        if y is None:
            return formula.evaluate_outcome(frame)
        name = getattr(y, "name", None)
        if name in formula.columns and np.array_equal(y, frame[name]):
            raise InputError(
                f"The outcome {name!r} is also among the predictors, which would leak it into "
                "the predictions. Drop it from X, or leave it out of the formula."
            )
        is_in_frame = formula.response and set(formula.outcome_columns) <= set(frame.columns)
        if is_in_frame and not np.array_equal(np.ravel(y), formula.evaluate_outcome(frame)):
            raise InputError(
                f"y differs from the formula's outcome, {formula.outcome}. Pass only one of them."
            )
        return y

    def _prepare_frame(self, X: Any) -> pd.DataFrame:
        """Return new rows as a DataFrame. Named columns are matched by name, others by index."""
        check_is_fitted(self, "formula_")
        frame, has_names = convert_to_frame(X, self.allows_missing)
        names = getattr(self, "feature_names_in_", None)
        if has_names and names is not None:
            return frame
        if frame.shape[1] != self.n_features_in_:
            raise InputError(
                f"X has {frame.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input. Pass the columns it was fitted on."
            )
        positional = [f"x{j}" for j in range(frame.shape[1])]
        return frame.set_axis(positional if names is None else names, axis=1)
