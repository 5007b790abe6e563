"""Bases of numeric variables: learned on training rows, then evaluated on any rows.

Calling a basis on an array of shape (rows,) returns an array of shape (rows, width). Knots and
periods are in the variable's units. models.json stores the field names.
"""

from dataclasses import dataclass
from functools import cached_property, reduce
from math import prod
from typing import Any

import numpy as np
from scipy.interpolate import BSpline, PPoly

from cv_schemes.typing import FloatArray

# A robust smooth compresses a variable's tails above these: the ratio of the two halves of its
# middle 80%, and the longer tail as a multiple of that middle.
MAX_SKEW_RATIO = 2.0
MAX_TAIL_RATIO = 1.5


@dataclass(frozen=True)
class Identity:
    """The values themselves."""

    width = 1

    def __call__(self, x: FloatArray) -> FloatArray:
        return x[:, None]


@dataclass(frozen=True)
class Powers:
    """The raw powers x, x^2, ..., x^width."""

    width: int

    def __call__(self, x: FloatArray) -> FloatArray:
        return x[:, None] ** np.arange(1, self.width + 1)


@dataclass(frozen=True)
class Polynomial:
    """Polynomials that are orthonormal on the training values.

    Parameters
    ----------
    centres, norms : list[float]
        The coefficients of the three-term recurrence.
    """

    centres: list[float]
    norms: list[float]

    @classmethod
    def learn(cls, x: FloatArray, degree: int) -> Polynomial:
        """Return the polynomials up to `degree`, or as many as the distinct values of `x` allow.

        Parameters
        ----------
        x : ndarray
        degree : int

        Returns
        -------
        Polynomial
        """
        centres, norms = [], [float(np.sqrt(len(x)))]
        previous, current = np.zeros(len(x)), np.full(len(x), 1 / norms[0])
        for _ in range(min(degree, len(np.unique(x)) - 1)):
            centres.append(float(x @ current**2))
            unscaled = (x - centres[-1]) * current - norms[-1] * previous
            norms.append(float(np.linalg.norm(unscaled)))
            previous, current = current, unscaled / norms[-1]
        return cls(centres, norms)

    @property
    def width(self) -> int:
        """The number of basis columns."""
        return len(self.centres)

    def __call__(self, x: FloatArray) -> FloatArray:
        columns = np.zeros((self.width + 2, len(x)))
        columns[1] = 1 / self.norms[0]
        for j, centre in enumerate(self.centres):
            unscaled = (x - centre) * columns[j + 1] - self.norms[j] * columns[j]
            columns[j + 2] = unscaled / self.norms[j + 1]
        return columns[2:].T


@dataclass(frozen=True)
class Harmonics:
    """A sine and a cosine for each multiple of a frequency.

    Parameters
    ----------
    period : float
    count : int
        The number of multiples.
    """

    period: float
    count: int

    @property
    def width(self) -> int:
        """The number of basis columns."""
        return 2 * self.count

    def __call__(self, x: FloatArray) -> FloatArray:
        phases = (x[:, None] * np.arange(1, self.count + 1)) % self.period / self.period
        waves = np.stack([np.sin(2 * np.pi * phases), np.cos(2 * np.pi * phases)], axis=2)
        # sin(pi) is not exactly 0 in floating point, and the rounding error must not be fitted.
        return np.where(np.abs(waves) < 1e-14, 0.0, waves).reshape(len(x), self.width)


@dataclass(frozen=True)
class BSplines:
    """B-splines without the first, as R's `bs`.

    Parameters
    ----------
    knots : list[float]
        Including the two boundaries. Interior knots may repeat.
    degree : int
    natural : bool
        Whether the second derivative is 0 at both boundaries, as in R's `ns`.
    """

    knots: list[float]
    degree: int
    natural: bool = False

    @property
    def width(self) -> int:
        """The number of basis columns."""
        return len(self.knots) + self.degree - 2 - 2 * self.natural

    def __call__(self, x: FloatArray) -> FloatArray:
        return self.evaluate_curve(x, np.eye(self.width))

    def evaluate_curve(self, x: FloatArray, coef: FloatArray) -> FloatArray:
        """Return the basis at `x` times `coef`, without forming the basis.

        Parameters
        ----------
        x : ndarray
        coef : ndarray

        Returns
        -------
        ndarray of shape (rows,)
        """
        padded = np.pad(self.knots, self.degree, mode="edge")
        if self.natural:
            basis = BSpline(padded, _prepend_zero(np.eye(self.width + 2)), self.degree)
            curvatures = basis([self.knots[0], self.knots[-1]], 2)
            coef = np.linalg.qr(curvatures.T, "complete")[0][:, 2:] @ coef
        spline = BSpline(padded, _prepend_zero(coef), self.degree)
        return _extrapolate_linearly(spline, x, self.knots)


@dataclass(frozen=True)
class CubicSplines:
    """A cubic spline whose coefficients are its values at the knots minus that at the first.

    Parameters
    ----------
    knots : list[float]
        Distinct and sorted.
    cyclic : bool
        Whether the spline is periodic; otherwise it is natural.
    """

    knots: list[float]
    cyclic: bool = False

    @property
    def width(self) -> int:
        """The number of basis columns."""
        return len(self.knots) - 1 - self.cyclic

    def __call__(self, x: FloatArray) -> FloatArray:
        return self.evaluate_curve(x, np.eye(self.width))

    def evaluate_curve(self, x: FloatArray, coef: FloatArray) -> FloatArray:
        """Return the basis at `x` times `coef`, without forming the basis.

        Parameters
        ----------
        x : ndarray
        coef : ndarray

        Returns
        -------
        ndarray of shape (rows,)
        """
        return self.interpolate(_prepend_zero(coef), x)

    def interpolate(self, heights: FloatArray, x: FloatArray) -> FloatArray:
        """Return the values at `x` of the curves that have these `heights` at the knots.

        Parameters
        ----------
        heights : ndarray
        x : ndarray

        Returns
        -------
        ndarray
        """
        curves = self.build_interpolator(heights)
        return curves(x) if self.cyclic else _extrapolate_linearly(curves, x, self.knots)

    def build_interpolator(self, heights: FloatArray) -> PPoly:
        """Return the natural or periodic spline through `heights`, which has one row per knot.

        Parameters
        ----------
        heights : ndarray

        Returns
        -------
        CubicSpline
        """
        # SciPy's CubicSpline takes five times as long, which dominates a fit of many smooths.
        knots = np.array(self.knots, dtype=float)
        values = np.concatenate([heights, heights[:1]]) if self.cyclic else heights
        values = values.reshape(len(knots), -1)
        gaps = (knots[1:] - knots[:-1])[:, None]
        slopes = (values[1:] - values[:-1]) / gaps
        curvatures = _solve_curvatures(gaps[:, 0], slopes, self.cyclic)
        left, right = curvatures[:-1], curvatures[1:]
        linear = slopes - gaps * (2 * left + right) / 6
        coef = np.array([(right - left) / (6 * gaps), left / 2, linear, values[:-1]])
        coef = coef.reshape(4, len(gaps), *heights.shape[1:])
        return PPoly.construct_fast(coef, knots, "periodic" if self.cyclic else True)


def _solve_curvatures(gaps: FloatArray, slopes: FloatArray, cyclic: bool) -> FloatArray:
    """Return the second derivatives at the knots that make the first derivative continuous.

    `gaps` and `slopes` have one row per interval between knots: its width, and its chords' slopes.
    """
    count = len(gaps)
    # Equation i joins the intervals i - 1 and i. Only a cyclic spline has equation 0.
    indices, previous = np.arange(count), np.arange(-1, count - 1)
    system = np.diag(2 * (gaps[previous] + gaps))
    system[indices, previous] += gaps[previous]
    system[previous, indices] += gaps[previous]
    free = slice(0 if cyclic else 1, count)
    curvatures = np.zeros((count + 1, slopes.shape[1]))
    curvatures[free] = np.linalg.solve(system[free, free], 6 * (slopes - slopes[previous])[free])
    curvatures[-1] = curvatures[0]
    return curvatures


def compute_quantile_knots(values: FloatArray, count: int) -> list[float]:
    """Compute knots at evenly spaced quantiles.

    Parameters
    ----------
    values : ndarray
    count : int
        The number of interior knots.

    Returns
    -------
    list[float]
        The two extremes and the interior knots, sorted and without repeats.
    """
    return np.unique(_compute_quantiles(values, count)).tolist()


def compute_tied_knots(values: FloatArray, count: int) -> list[float]:
    """Compute knots at evenly spaced quantiles with repeats, as R's `bs` and `ns` do.

    A quantile that equals an extreme moves an eighth of the way to the next knot.

    Parameters
    ----------
    values : ndarray
    count : int
        The number of interior knots.

    Returns
    -------
    list[float]
        The extremes and the interior knots; only the extremes if all quantiles equal one of them.

    Examples
    --------
    >>> compute_tied_knots(np.array([0.0, 0, 0, 8, 8, 8, 8, 9, 10]), 3)
    [0.0, 1.0, 8.0, 8.0, 10.0]
    """
    knots = _compute_quantiles(values, count)
    interior = knots[1:-1]
    for boundary in (knots[0], knots[-1]):
        tied = interior == boundary
        if tied.all():
            return [float(knots[0]), float(knots[-1])]
        gaps = interior[~tied] - boundary
        interior[tied] += gaps[np.abs(gaps).argmin()] / 8
    return knots.tolist()


def _compute_quantiles(values: FloatArray, count: int) -> FloatArray:
    ordered = values if (values[1:] >= values[:-1]).all() else np.sort(values)
    positions = np.arange(count + 2) * (len(values) - 1) / (count + 1)
    below, above = ordered[positions.astype(int)], ordered[np.ceil(positions).astype(int)]
    return below + positions % 1 * (above - below)


def _prepend_zero(coef: FloatArray) -> FloatArray:
    return np.concatenate([np.zeros((1, *coef.shape[1:])), coef])


def _extrapolate_linearly(spline: Any, x: FloatArray, knots: list[float]) -> FloatArray:
    """Evaluate `spline` between the outer knots, and its tangent outside them."""
    clipped = np.clip(x, knots[0], knots[-1])
    values = spline(clipped)
    if (outside := np.flatnonzero(clipped != x)).size:
        values[outside] += (spline(clipped[outside], 1).T * (x - clipped)[outside]).T
    return values


@dataclass(frozen=True)
class InputTransform:
    """A robust smooth's transform of its variable.

    Parameters
    ----------
    low, high : float
        The range to which values are clipped.
    centre : float
    scale : float, optional
        If given, the clipped values become `asinh((x - centre) / scale)`.
    """

    low: float
    high: float
    centre: float = 0.0
    scale: float | None = None

    @classmethod
    def learn(cls, distinct: FloatArray) -> InputTransform:
        """Return the transform for the sorted `distinct` values; ties do not count as skew.

        Parameters
        ----------
        distinct : ndarray

        Returns
        -------
        InputTransform
        """
        positions = np.array([0, 0.01, 0.1, 0.5, 0.9, 0.99, 1]) * (len(distinct) - 1)
        quantiles = distinct[positions.round().astype(int)].tolist()
        low, bottom, lower, median, upper, top, high = quantiles
        if upper - median > MAX_SKEW_RATIO * (median - lower) and median > bottom:
            return cls(low, high, bottom, (median - bottom) / 2)
        if median - lower > MAX_SKEW_RATIO * (upper - median) and median < top:
            return cls(low, high, top, (top - median) / 2)
        if max(high - upper, lower - low) > MAX_TAIL_RATIO * (upper - lower):
            return cls(low, high, median, (upper - lower) / 2)
        return cls(2 * low - high, 2 * high - low)

    def __call__(self, x: FloatArray) -> FloatArray:
        x = np.clip(x, self.low, self.high)
        return x if self.scale is None else np.arcsinh((x - self.centre) / self.scale)


@dataclass(frozen=True)
class SmoothMargin:
    """Cubic splines in one variable: the constant, the line, then curves of rising roughness.

    In this rotation the smoothing penalty is diagonal.

    Parameters
    ----------
    knots : list[float]
        On the scale of `scale_input`.
    heights : list[list[float]]
        Column j holds the values of curve j at the knots.
    roughness : list[float]
        Each curve's integrated squared second derivative, with the knots scaled to [0, 1].
    cyclic : bool
    warp : InputTransform, optional
    """

    knots: list[float]
    heights: list[list[float]]
    roughness: list[float]
    cyclic: bool = False
    warp: InputTransform | None = None

    @classmethod
    def learn(
        cls, x: FloatArray, size: int, cyclic: bool, period: float | None, robust: bool
    ) -> SmoothMargin:
        """Choose knots at quantiles of the distinct values, or evenly over a period.

        Parameters
        ----------
        x : ndarray
            The training values.
        size : int
            The maximum number of knots.
        cyclic : bool
            Whether the range of `x` is one period.
        period : float, optional
            A period in the units of `x`, which overrides `cyclic` and `robust`.
        robust : bool
            Whether to learn an `InputTransform`.

        Returns
        -------
        SmoothMargin
        """
        if period is not None:
            return cls._from_spline(CubicSplines(np.linspace(0, period, size).tolist(), True), None)
        distinct = np.unique(x)
        if len(distinct) == 1:
            distinct = distinct + np.array([0, 1 + abs(distinct[0])])
        warp = InputTransform.learn(distinct) if robust and not cyclic else None
        interior_count = min(size, len(distinct)) - 2
        knots = compute_quantile_knots(warp(distinct) if warp else distinct, interior_count)
        return cls._from_spline(CubicSplines(knots, cyclic and len(knots) > 2), warp)

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> SmoothMargin:
        """Return the margin whose fields `dataclasses.asdict` saved.

        Parameters
        ----------
        saved : dict
            The result of `dataclasses.asdict`.

        Returns
        -------
        SmoothMargin
        """
        warp: Any = saved["warp"] and InputTransform(**saved["warp"])
        return cls(**saved | {"warp": warp})

    @classmethod
    def _from_spline(cls, spline: CubicSplines, warp: InputTransform | None) -> SmoothMargin:
        scaled = (np.array(spline.knots) - spline.knots[0]) / np.ptp(spline.knots)
        size, nullity = spline.width + 1, 1 if spline.cyclic else 2
        basis = np.linalg.qr(np.vander(scaled[:size], nullity, increasing=True), "complete")[0]
        curves = CubicSplines(scaled.tolist(), spline.cyclic).build_interpolator(basis[:, nullity:])
        # The second derivative is linear between knots, so this root of the integral is exact.
        curvatures, gaps = curves(scaled, 2), np.diff(scaled)[:, None]
        middle, change = (curvatures[1:] + curvatures[:-1]) / 2, np.diff(curvatures, axis=0)
        root = np.vstack([np.sqrt(gaps) * middle, np.sqrt(gaps / 12) * change])
        _, singular, rotation = np.linalg.svd(root, full_matrices=False)
        basis[:, nullity:] = basis[:, nullity:] @ rotation[::-1].T
        heights = basis * np.sqrt(size)
        heights[:, :nullity] *= np.sign(heights[-1, :nullity])
        roughness = [0.0] * nullity + (singular[::-1] ** 2 * size).tolist()
        return cls(spline.knots, heights.tolist(), roughness, spline.cyclic, warp)

    @cached_property
    def spline(self) -> CubicSplines:
        """The cubic splines on `knots`."""
        return CubicSplines(self.knots, self.cyclic)

    def scale_input(self, x: FloatArray) -> FloatArray:
        """Return `x` on the scale of the knots.

        Parameters
        ----------
        x : ndarray

        Returns
        -------
        ndarray
        """
        if self.cyclic:
            return (x - self.knots[0]) % np.ptp(self.knots) + self.knots[0]
        return self.warp(x) if self.warp else x

    def evaluate_basis(self, scaled: FloatArray) -> FloatArray:
        """Return one column per curve, at values `scaled` by `scale_input`.

        Parameters
        ----------
        scaled : ndarray

        Returns
        -------
        ndarray
        """
        return self.spline.interpolate(np.array(self.heights), scaled)

    def evaluate_curve(self, x: FloatArray, coef: FloatArray) -> FloatArray:
        """Return the non-constant curves at `x` times `coef`, without forming them.

        Parameters
        ----------
        x : ndarray
        coef : ndarray

        Returns
        -------
        ndarray of shape (rows,)
        """
        return self.spline.interpolate(np.array(self.heights)[:, 1:] @ coef, self.scale_input(x))


@dataclass(frozen=True)
class Smooth:
    """The basis of `s()` and `te()`: the tensor product of `margins`, without the constant."""

    margins: list[SmoothMargin]

    @property
    def width(self) -> int:
        """The number of basis columns."""
        return prod(len(margin.roughness) for margin in self.margins) - 1

    def __call__(self, *values: FloatArray) -> FloatArray:
        pairs = zip(self.margins, values, strict=True)
        bases = (margin.evaluate_basis(margin.scale_input(x)) for margin, x in pairs)
        return reduce(multiply_rowwise, bases)[:, 1:]

    def build_penalties(self) -> FloatArray:
        """Return the diagonal of each margin's roughness penalty, in shape (margins, width).

        Returns
        -------
        ndarray
        """
        grids = np.meshgrid(*(margin.roughness for margin in self.margins), indexing="ij")
        return np.array([grid.ravel(order="F")[1:] for grid in grids])


def multiply_rowwise(first: FloatArray, second: FloatArray) -> FloatArray:
    """Compute the row-wise Kronecker product of two matrices.

    Parameters
    ----------
    first, second : ndarray
        With equal row counts.

    Returns
    -------
    ndarray
        The product of each pair of columns. Those of `first` vary fastest, as in R.
    """
    width = first.shape[1] * second.shape[1]
    return (second[:, :, None] * first[:, None, :]).reshape(len(first), width)
