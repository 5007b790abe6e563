"""Each change of the refit in plain words, with its size in the user's units."""

import ast
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from cv_schemes.families import get_family
from cv_schemes.links import MIN_MEAN
from cv_schemes.typing import FloatArray
from model_zoo.cross_validation import predict_mean
from model_zoo.formula import is_categorical
from workbench.search import Refit
from workbench.search.knots import MAX_DISCRETE_VALUES, find_shortest_decimal
from workbench.search.search import Change
from workbench.search.shapes import FLEXIBLE_KINDS, KNOTTED_KINDS, Shape, format_literal
from workbench.study import Study

AVERAGED_ROW_COUNT = 200
MAX_COMPARED_LEVELS, MAX_NAMED_VARIABLES = 12, 4
# A larger ratio is given as a factor: "lowers by 100%" would be false, and "by 1900%" is obscure.
MAX_PERCENT_RATIO = 3
CURVE_DESCRIPTIONS = {
    "sqrt": "acts through its square root",
    "log": "acts through its logarithm",
    "log1p": "acts through its logarithm",
    "logit": "acts through its logit",
    "square": "has a curved effect",
    "spline": "has a smoothly curved effect",
    "hinge": "changes its slope at {}",
    "cycle": "has an effect that repeats every {}",
    "categorical": "has an effect for each value",
}


def compute_average_links(
    model: Any, sample: pd.DataFrame, weights: FloatArray, settings: Mapping[str, Sequence[Any]]
) -> FloatArray:
    """Return the model's linear predictor, averaged over `sample`, for each setting.

    Parameters
    ----------
    settings : mapping of str to sequence
        For each variable to set, its value in each setting.

    Returns
    -------
    ndarray of shape (settings,)
        For unordered classes, (settings, classes): the log probabilities minus their mean.
    """
    count = len(next(iter(settings.values())))
    frame = sample.iloc[np.tile(np.arange(len(sample)), count)].reset_index(drop=True)
    for name, values in settings.items():
        frame[name] = pd.Series(values).repeat(len(sample)).reset_index(drop=True)
    family, mean = get_family(model.family), predict_mean(model, frame)
    if family.is_ordered:  # Under proportional odds, the thresholds differ by a constant.
        above = 1 - np.cumsum(mean, axis=1)
        links = family.link(above[:, np.abs(above.mean(axis=0) - 0.5).argmin()])
    elif family.is_multiclass:
        links = np.log(np.maximum(mean, MIN_MEAN))
        links -= links.mean(axis=1, keepdims=True)
    else:
        links = family.link(mean)
    return np.average(links.reshape(count, len(sample), *links.shape[1:]), axis=1, weights=weights)


class ChangeDescriber:
    """Describes changes by contrasts of the final model, averaged over a sample of the rows."""

    def __init__(self, study: Study, model: Refit) -> None:
        self._study, self._model = study, model
        rows = model.shap_.rows[:: max(1, len(model.shap_.rows) // AVERAGED_ROW_COUNT)]
        self._sample, self._weights = study.X.iloc[rows], study.w[rows]
        # The quantity that a difference on the scale of the link multiplies, if there is one.
        self._ratio_name = get_family(study.family).link_function.ratio_name
        if get_family(study.family).is_ordered:
            self._ratio_name = f"the odds of a higher {study.outcome_label}"
        assert study.formula.response is not None
        match study.formula.response.arguments[0]:
            case ast.Call(ast.Name("log"), [ast.Name()]) if not self._ratio_name:
                self._ratio_name = study.formula.outcome_columns[0]

    def describe_change(self, change: Change) -> str:
        """Return one sentence on what `change` does."""
        if change.kind == "group":
            return f"Each {change.revision.group} has its own level."
        if change.kind == "bounds":
            names = [name for name in self._study.variables if name in change.revision.bounded]
            if len(names) > MAX_NAMED_VARIABLES:
                return f"{len(names)} variables are held inside their training range."
            return f"New values of {', '.join(names)} are held inside the training range."
        if len(change.term) > 1:
            return self._describe_product(*change.term)
        return self._describe_curve(change.term[0])

    def _describe_curve(self, shape: Shape) -> str:
        name, knot = shape.column, shape.parameter
        kind = self._model.revision_.get_scale(name) if shape.kind == "base" else shape.kind
        values = self._study.X[name]
        if kind == "step":
            below, above = self._compute_links({name: [np.nextafter(knot, -np.inf), knot]})
            change = self._format_change(above - below)
            return f"Where {name} reaches {self._format_value(name, knot)}, it {change}."
        points = self._list_points(shape)
        if kind == "log":
            half = values.max() / 2
            lowest = max(values.min(), half / 2)
            middle = points[1] if points[1] <= half else find_shortest_decimal(lowest, half)
            points = [middle, 2 * middle]
        links = self._compute_links({name: points})
        if kind == "log":
            is_alone = name not in self._study.formula.offset_columns and not any(
                name == s.column for t in self._model.revision_.terms for s in t
            )
            start = "" if is_alone else f" from {self._format_value(name, points[0])}"
            return f"Doubling {name}{start} {self._format_change(links[1] - links[0])}."
        pairs = [(0, 1), (1, 2)] if len(points) == 3 else [(links.argmin(), links.argmax())]
        steps = ", and ".join(
            f"{self._format_span(name, points[i], points[j])} "
            + self._format_change(links[j] - links[i])
            for i, j in pairs
            if points[i] != points[j]
        )
        parameter = self._format_value(name, knot) if kind == "hinge" else format_literal(knot)
        return f"{name} {CURVE_DESCRIPTIONS[kind].format(parameter)}: going {steps}."

    def _describe_product(self, *shapes: Shape) -> str:
        """Name the two values of each variable whose difference in differences is largest."""
        first, second = sorted(
            shapes, key=lambda s: (self._is_factor(s.column), s.kind not in FLEXIBLE_KINDS)
        )
        points, conditions = self._list_points(first), self._list_points(second)
        settings = {
            first.column: [point for point in points for _ in conditions],
            second.column: conditions * len(points),
        }
        links = self._compute_links(settings, len(conditions)).reshape(len(points), -1)
        effects = links[None] - links[:, None]
        start, end = np.unravel_index(np.ptp(effects, axis=2).argmax(), effects.shape[:2])
        extremes = sorted({effects[start, end].argmin(), effects[start, end].argmax()})
        sizes = ", and ".join(
            f"{self._format_change(effects[start, end, index])} where {second.column} is "
            + self._format_value(second.column, conditions[index])
            for index in extremes
        )
        return (
            f"The effect of {first.column} depends on {second.column}: going "
            f"{self._format_span(first.column, points[start], points[end])} {sizes}."
        )

    def _is_factor(self, name: str) -> bool:
        values = self._study.X[name]
        return (
            is_categorical(values)
            or name in self._study.formula.categorical
            or values.nunique() == 2
        )

    def _list_points(self, shape: Shape) -> list[Any]:
        """Return the commonest levels, a grid for a cycle, or a low, a middle and a high value."""
        values = self._study.X[shape.column]
        if self._is_factor(shape.column):
            counts = values.value_counts()
            return counts.index[counts > 0][:MAX_COMPARED_LEVELS].sort_values().tolist()
        if shape.kind in ("cycle", "categorical"):
            distinct = np.unique(values)
            return distinct[:: 1 + len(distinct) // 60].tolist()
        is_knotted = shape.kind in KNOTTED_KINDS
        middle = shape.parameter if is_knotted else _find_round_quantile(values, 0.5)
        sides = [(values[values < middle], 0.2), (values[values > middle], 0.8)]
        low, high = (_find_round_quantile(side, q) if len(side) else middle for side, q in sides)
        # A slope beside one knot holds only up to the next.
        for other, *_ in self._model.revision_.terms if is_knotted else ():
            if other.column == shape.column and other.kind == "hinge":
                low = other.parameter if low < other.parameter < middle else low
                high = other.parameter if middle < other.parameter < high else high
        return [low, middle, high]

    def _compute_links(
        self, settings: Mapping[str, Sequence[Any]], condition_count: int = 1
    ) -> FloatArray:
        """Return one link per setting. A product's settings cycle through `condition_count` values.

        Unordered classes give the log odds of the two that the settings separate most, which
        `_ratio_name` then names.
        """
        links = compute_average_links(self._model, self._sample, self._weights, settings)
        if links.ndim == 1:
            return links
        effects = links.reshape(-1, condition_count, links.shape[1])
        effects = effects - effects.mean(axis=0)
        if condition_count > 1:
            effects -= effects.mean(axis=1, keepdims=True)
        study = self._study
        totals = np.bincount(study.y.astype(np.intp), study.w, links.shape[1])
        # The variance of a log odds is proportional to 1 / n + 1 / m, so rare classes count less.
        precisions = np.outer(totals, totals) / np.maximum(np.add.outer(totals, totals), MIN_MEAN)
        sizes = np.square(effects[..., None] - effects[..., None, :]).sum(axis=(0, 1)) * precisions
        first, second = np.unravel_index(sizes.argmax(), sizes.shape)
        labels = study.classes
        self._ratio_name = f"the odds of {labels[second]} against {labels[first]}"
        return links[:, second] - links[:, first]

    def _format_span(self, name: str, start: object, end: object) -> str:
        return f"from {self._format_value(name, start)} to {self._format_value(name, end)}"

    def _format_value(self, name: str, value: object) -> str:
        if not isinstance(value, float):
            return str(value)
        if self._study.table[name].dtype.kind == "M":  # A formula reads dates as days since 1970.
            return f"{pd.Timestamp(value, unit='D'):%Y-%m-%d %H:%M}".removesuffix(" 00:00")
        return format_literal(float(f"{value:.15g}"))

    def _format_change(self, difference: float) -> str:
        if self._ratio_name and abs(difference) > np.log(MAX_PERCENT_RATIO):
            ratio = _format_size(np.exp(abs(difference)))
            return f"{'multiplies' if difference > 0 else 'divides'} {self._ratio_name} by {ratio}"
        if self._ratio_name:
            percent = _format_size(100 * abs(np.expm1(difference)))
            return f"{'raises' if difference > 0 else 'lowers'} {self._ratio_name} by {percent}%"
        size, outcome = _format_size(abs(difference)), self._study.outcome_label
        return f"adds {size} to {outcome}" if difference > 0 else f"takes {size} from {outcome}"


def _find_round_quantile(values: pd.Series, probability: float) -> float:
    low, middle, high = np.quantile(values, probability + np.array([-0.1, 0, 0.1]), method="lower")
    is_discrete = len(values) >= 2 * values.nunique() and values.nunique() <= MAX_DISCRETE_VALUES
    return float(middle) if is_discrete else find_shortest_decimal(low, high)


def _format_size(size: float) -> str:
    return format_literal(float(f"{size:.2g}"))
