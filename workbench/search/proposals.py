"""Shapes and pairs that the trees' SHAP values suggest, each with its evidence."""

import itertools
from dataclasses import dataclass

import numpy as np

from cv_schemes.typing import FloatArray
from model_zoo.boosting.shap_values import Shap
from model_zoo.preprocessing.scales import SCALES
from workbench.search.knots import MAX_DISCRETE_VALUES, find_shortest_decimal, list_periods
from workbench.search.shapes import Revision, Shape
from workbench.search.variables import Variables

MAX_CURVE_COUNT, MAX_PAIR_COUNT = 40, 30
MAX_HINGE_COUNT, MAX_HARMONICS = 3, 6
SPLINE_SIZES, MIN_ROWS_PER_SPLINE_COLUMN = (3, 4, 6), 20
# A shape is proposed if it follows this fraction of what the variable's best shape follows.
MIN_RELATIVE_FIT = 0.05
# A period that is read from the data must follow this fraction of the SHAP curve's departure.
MIN_CYCLE_FIT = 0.6


@dataclass(frozen=True)
class Proposal:
    """A shape of one variable, or a pair of variables, that is worth trying.

    Attributes
    ----------
    strength : float
        The root mean square, on the scale of the link, of the SHAP curve's departure from a
        straight line or of the pair's interaction values.
    fraction : float
        How much of that departure `shape` follows, or the pair's part of all interaction.
    """

    columns: tuple[str, ...]
    shape: Shape | None
    strength: float
    fraction: float

    @property
    def evidence(self) -> str:
        """The evidence in words."""
        if self.shape is None:
            return f"this pair holds {self.fraction:.0%} of all SHAP interaction"
        return f"follows {self.fraction:.0%} of the SHAP curve's departure from a straight line"


class ShapCurve:
    """One variable's SHAP values, less their fit by a straight line on the given scale.

    Unordered classes have a curve each, and a shape is judged on all of them together.
    """

    def __init__(
        self, variables: Variables, name: str, scale: str, shap: Shap, rows: FloatArray
    ) -> None:
        self._variables, self._name, self._scale = variables, name, scale
        self._values, self._root_weights = variables.values[name][rows], np.sqrt(shap.weights)
        scaled = SCALES[scale].function(self._values)
        line = np.array([np.ones(len(rows)), scaled - scaled.mean()]) * self._root_weights
        self._line = np.linalg.qr(line.T)[0]
        self._departure = self._remove_line(shap.values[:, shap.names.index(name)].T).T
        self._total = float(np.vdot(self._departure, self._departure))
        self.strength = float(np.sqrt(self._total / shap.weights.sum()))

    def assess_shape(self, shape: Shape) -> Proposal:
        """Return `shape` with the fraction of the departure that it follows."""
        columns = self._build_columns(shape).T
        fitted = columns @ np.linalg.lstsq(columns, self._departure)[0]
        fraction = float(np.vdot(fitted, fitted) / (self._total or 1))
        return Proposal((self._name,), shape, self.strength, fraction)

    def select_shapes(self, options: list[Shape], count: int) -> list[Proposal]:
        """Return up to `count` of the one-column `options`, each the best given those before."""
        if not options:
            return []
        columns = np.vstack([self._build_columns(shape) for shape in options])
        floor, residuals = 1e-8 * np.square(columns).sum(axis=1).max(), self._departure
        proposals = []
        for _ in range(count):
            squares = np.square(columns).sum(axis=1)
            gains = np.square(columns @ residuals).reshape(len(columns), -1).sum(axis=1)
            gains /= np.where(squares > floor, squares, np.inf)
            if gains[best := gains.argmax()] <= 0:
                break
            fraction = float(gains[best] / self._total)
            proposals.append(Proposal((self._name,), options[best], self.strength, fraction))
            direction = columns[best] / np.sqrt(squares[best])
            residuals = residuals - np.multiply.outer(direction, direction @ residuals)
            columns = columns - np.outer(columns @ direction, direction)
        return proposals

    def select_period(self, periods: list[float]) -> float:
        """Return the one of `periods` whose sine and cosine follow the departure best."""
        turns = self._values / np.array(periods)[:, None]
        # Single precision suffices to rank, and its sine is ten times as fast.
        angles = (2 * np.pi * (turns - np.floor(turns))).astype(np.float32)
        waves = self._remove_line(np.vstack([np.sin(angles), np.cos(angles)]))
        waves = waves.reshape(2, *angles.shape).swapaxes(0, 1)
        products = waves @ self._departure.reshape(len(self._values), -1)
        grams = np.vecdot(waves[:, None], waves[:, :, None])
        slopes = np.linalg.pinv(grams, rtol=1e-10, hermitian=True) @ products
        return periods[(slopes * products).sum(axis=(1, 2)).argmax()]

    def _build_columns(self, shape: Shape) -> FloatArray:
        return self._remove_line(self._variables.build_function(shape, self._scale)(self._values))

    def _remove_line(self, columns: FloatArray) -> FloatArray:
        weighted = columns * self._root_weights
        weighted -= weighted @ self._line @ self._line.T
        return weighted


def propose_shapes(
    variables: Variables, revision: Revision, shap: Shap, rows: FloatArray
) -> list[Proposal]:
    """Return, for each numeric variable, the shapes that follow its SHAP curve.

    `rows` holds the index among the rows of `variables` of each row that `shap` explains.
    """
    curves = {
        name: ShapCurve(variables, name, revision.get_scale(name), shap, rows)
        for name in variables.values
    }
    proposals = []
    for name in sorted(curves, key=lambda name: -curves[name].strength)[:MAX_CURVE_COUNT]:
        curve = curves[name]
        steps, hinges = (
            [Shape(kind, name, knot) for knot in variables.get_knots(kind, name)]
            for kind in ("step", "hinge")
        )
        fixed = _list_fixed_shapes(variables, name, revision.get_scale(name))
        found = [curve.assess_shape(shape) for shape in fixed]
        found += curve.select_shapes(steps, 1)
        if not variables.periods[name]:
            found += _propose_fitted_cycle(curve, name, variables.values[name])
        threshold = MIN_RELATIVE_FIT * max((proposal.fraction for proposal in found), default=0)
        proposals += [proposal for proposal in found if proposal.fraction > threshold]
        proposals += curve.select_shapes(hinges, MAX_HINGE_COUNT)
    return proposals


def propose_pairs(shap: Shap) -> list[Proposal]:
    """Return the pairs with the largest interaction values. Selection settles their shapes."""
    strengths = shap.compute_pair_strengths()
    total = sum(strength**2 for strength in strengths.values())
    return [
        Proposal(pair, None, strength, strength**2 / total)
        for pair, strength in itertools.islice(strengths.items(), MAX_PAIR_COUNT)
        if strength > 0
    ]


def _list_fixed_shapes(variables: Variables, name: str, scale: str) -> list[Shape]:
    """Return the shapes whose form follows from the variable's values alone."""
    values, shapes = variables.values[name], []
    distinct = variables.get_distinct(name)
    if scale != "sqrt" and (name in variables.plain or name in variables.fixed_scales):
        scaled = SCALES[scale].function(values)
        mean, deviation = scaled.mean(), scaled.std()
        is_far_from_zero = abs(mean) > 5 * deviation
        center = (
            find_shortest_decimal(mean - deviation, mean + deviation) if is_far_from_zero else 0
        )
        shapes.append(Shape("square", name, center))
    if name in variables.replaceable:
        max_size = min(len(distinct) - 3, len(values) // MIN_ROWS_PER_SPLINE_COLUMN)
        shapes += [Shape("spline", name, size) for size in SPLINE_SIZES if size <= max_size]
        if len(distinct) <= MAX_DISCRETE_VALUES and (distinct == distinct.round()).all():
            shapes.append(Shape("categorical", name))
    if scale == "linear":
        shapes += [Shape(key, name) for key in variables.skewness.get(name, ()) if key != "linear"]
    if period := variables.periods[name]:
        counts = range(1, min(MAX_HARMONICS, (len(distinct) - 2) // 2) + 1)
        shapes += [Shape("cycle", name, period, count) for count in counts]
    return shapes


def _propose_fitted_cycle(curve: ShapCurve, name: str, values: FloatArray) -> list[Proposal]:
    spline = curve.assess_shape(Shape("spline", name, 3))
    if spline.fraction > 1 - MIN_CYCLE_FIT:  # A smooth curve leaves too little for any cycle.
        return []
    if not (periods := list_periods(values)):
        return []
    cycle = curve.assess_shape(Shape("cycle", name, curve.select_period(periods)))
    return [cycle] if cycle.fraction >= MIN_CYCLE_FIT else []
