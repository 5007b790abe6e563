"""Monotone scales of a non-negative variable, and the skewness on each."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import logit

from cv_schemes.typing import FloatArray
from model_zoo.formula import Formula

# Up to this absolute skewness, a variable counts as symmetric.
SYMMETRIC_SKEWNESS = 0.5
# A shift of 1 inside a logarithm must be small beside the values, unless they are counts.
MIN_SHIFTED_RANGE = 10
LOGARITHM_NAME = re.compile(r"^(ln|log)|[._ ](ln|log)$", re.IGNORECASE)


class Scale(NamedTuple):
    """A function, its `template` in the formula language, and the open `domain` it is finite on."""

    function: Callable[[FloatArray], FloatArray]
    template: str
    domain: tuple[float, float | None] | None = None


SCALES = {
    "linear": Scale(np.asarray, "{}"),
    "sqrt": Scale(np.sqrt, "sqrt({})", (-1e-300, None)),
    "log": Scale(np.log, "log({})", (0.0, None)),
    "log1p": Scale(np.log1p, "log({} + 1)", (-1.0, None)),
    "logit": Scale(logit, "logit({})", (0.0, 1.0)),
}


def compute_skewness_by_scale(name: str, values: FloatArray) -> dict[str, float]:
    """Return the absolute skewness of `values` on each key of `SCALES` that suits them.

    The scales are ordered by strength, from "linear". Only that one is returned for a variable with
    negative values, with a narrow range (such as calendar years), or whose `name` marks it as a
    logarithm. No skewness is reported below `SYMMETRIC_SKEWNESS`.

    Examples
    --------
    >>> list(compute_skewness_by_scale("visits", np.array([0.0, 1, 2, 30])))
    ['linear', 'sqrt', 'log1p']
    """
    scales = _list_scales(name, values)
    return {scale: _compute_skewness(SCALES[scale].function(values)) for scale in scales}


def symmetrize_formula(formula: Formula, X: pd.DataFrame) -> Formula:
    """Return `formula` with each plain numeric term on its most symmetric scale in the rows `X`."""
    replacements = {}
    for term in formula.terms:
        factor, *others = term.factors
        if not others and factor.is_column and not factor.is_categorical(X):
            (name,), (values,) = factor.columns, factor.evaluate_numbers(X)
            is_inner = (values > values.min()) & (values < values.max())
            if is_inner.any() and len(_list_scales(name, values)) > 1:
                skewness = compute_skewness_by_scale(name, values)
                scale = SCALES[min(skewness, key=skewness.__getitem__)]
                replacements[term.text] = scale.template.format(term.text)
    return formula.replace_terms(replacements)


def _list_scales(name: str, values: FloatArray) -> list[str]:
    low, high = values.min(), values.max()
    scales = ["linear"]
    if low >= 0 and high > 2 * low and not LOGARITHM_NAME.search(name):
        scales.append("sqrt")
        if low > 0:
            scales += ["log", "logit"] if 0.5 < high < 1 else ["log"]
        elif high >= MIN_SHIFTED_RANGE:
            scales.append("log1p")
    return scales


def _compute_skewness(values: FloatArray) -> float:
    standardized = (values - values.mean()) / (values.std() or 1)
    return max(abs(float(np.mean(standardized * standardized**2))), SYMMETRIC_SKEWNESS)
