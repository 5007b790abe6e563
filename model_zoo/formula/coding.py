"""The choice of each factor's coding, and its stored format."""

from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from cv_schemes.typing import FloatArray
from model_zoo.formula.bases import (
    BSplines,
    CubicSplines,
    Harmonics,
    Identity,
    Polynomial,
    Powers,
    Smooth,
    SmoothMargin,
    compute_quantile_knots,
    compute_tied_knots,
)
from model_zoo.formula.factors import is_spatial
from model_zoo.formula.formula import Factor
from model_zoo.formula.levels import Levels
from model_zoo.formula.spatial import SpatialSmooth

DEFAULT_DF = 4
DEFAULT_KNOTS = {"s": 10, "te": 5}

type Basis = (
    Identity | Powers | Polynomial | Harmonics | BSplines | CubicSplines | Smooth | SpatialSmooth
)
# models.json stores these strings and the field names of these classes. Neither may change.
_CLASS_BY_KIND: dict[str, type] = {
    "Levels": Levels,
    "Identity": Identity,
    "Powers": Powers,
    "Polynomial": Polynomial,
    "Harmonics": Harmonics,
    "BSplines": BSplines,
    "CubicSplines": CubicSplines,
    "Smooth": Smooth,
    "SpatialSmooth": SpatialSmooth,
}
_KIND_BY_CLASS = {coding_class: kind for kind, coding_class in _CLASS_BY_KIND.items()}


def learn_coding(
    factor: Factor, X: pd.DataFrame, weights: FloatArray, is_penalised: bool = False
) -> Basis | Levels:
    """Learn a factor's levels or basis.

    Parameters
    ----------
    factor : Factor
    X : DataFrame
        The training rows.
    weights : ndarray
    is_penalised : bool
        Whether the fit penalises smooths, which lets a spatial one have more columns.

    Returns
    -------
    Basis or Levels
    """
    options = factor.options
    if factor.is_categorical(X):
        return Levels.from_values(factor.evaluate_categories(X), weights, options.get("ref"))
    if factor.function is None:
        return Identity()
    if factor.function == "cycle":
        return Harmonics(options["period"], options.get("harmonics", 1))
    if options.get("raw"):
        return Powers(options["degree"])
    values = factor.evaluate_numbers(X)
    if is_spatial(factor):
        return SpatialSmooth.learn(factor, values, weights, is_penalised)
    if factor.is_smooth:
        size, cyclic = options.get("k", DEFAULT_KNOTS[factor.function]), options.get("bs") == "cc"
        period, robust = options.get("period"), options.get("robust", False)
        return Smooth([SmoothMargin.learn(x, size, cyclic, period, robust) for x in values])
    if np.ptp(values[0]) == 0:
        # A constant has no knots. Its one column is then found to repeat the intercept.
        return Identity()
    if factor.function == "poly":
        return Polynomial.learn(values[0], options["degree"])
    return _learn_spline(factor, values[0])


def _learn_spline(factor: Factor, x: FloatArray) -> Basis:
    options = factor.options
    degree = options.get("degree", 3) if factor.function == "bs" else 1
    count = max(options.get("df", degree if factor.function == "bs" else DEFAULT_DF) - degree, 0)
    if "knots" in options:
        low, high = float(x.min()), float(x.max())
        knots = [low, *sorted(float(k) for k in options["knots"] if low < k < high), high]
    elif factor.function == "cr":
        knots = compute_quantile_knots(np.unique(x), count)
    else:
        knots = compute_tied_knots(x, count)
        if factor.function == "ns" and len(knots) < count + 2:
            # R stops here, since every quantile equals one extreme.
            knots = compute_quantile_knots(np.unique(x), count)
    if factor.function == "bs":
        return BSplines(knots, degree)
    if factor.function == "ns" and len(set(knots)) < len(knots):
        return BSplines(knots, 3, natural=True)
    return CubicSplines(sorted(set(knots)))


def get_requested_width(factor: Factor) -> int:
    """Return the column count that the options of `factor` request, or 0 if they give none.

    Parameters
    ----------
    factor : Factor

    Returns
    -------
    int
    """
    options = factor.options
    if "knots" in options:
        return len(options["knots"]) + (options.get("degree", 3) if factor.function == "bs" else 1)
    if is_spatial(factor):
        return options.get("k", 1) - 1
    if "k" in options and not options.get("robust"):
        is_cyclic = "period" in options or options.get("bs") == "cc"
        return (options["k"] - is_cyclic) ** len(factor.arguments) - 1
    return options.get("df", options.get("degree", 0))


def serialize_coding(coding: Basis | Levels) -> dict[str, Any]:
    """Return `coding` in the format of models.json.

    Parameters
    ----------
    coding : Basis or Levels

    Returns
    -------
    dict
    """
    return {"kind": _KIND_BY_CLASS[type(coding)], **asdict(coding)}


def restore_coding(saved: dict[str, Any]) -> Basis | Levels:
    """Return the coding that `serialize_coding` saved.

    Parameters
    ----------
    saved : dict
        The result of `serialize_coding`.

    Returns
    -------
    Basis or Levels
    """
    if saved["kind"] == "Smooth":
        return Smooth([SmoothMargin.from_dict(margin) for margin in saved["margins"]])
    if saved["kind"] == "SpatialSmooth":
        return SpatialSmooth.from_dict(saved)
    return _CLASS_BY_KIND[saved["kind"]](**{key: saved[key] for key in saved if key != "kind"})
