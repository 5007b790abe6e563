"""The variances of a mixed model's random effects, and its intraclass correlations."""

from collections import defaultdict

import numpy as np
import pandas as pd

from cv_schemes.typing import FloatArray
from workbench.inference.formula_fit import FormulaFit
from workbench.results.base import MethodDescription

VARIANCE_COLUMNS = ["group", "term", "variance", "sd", "icc"]
CORRELATION_COLUMNS = ["group", "term", "correlation"]
INTRACLASS_CORRELATION = MethodDescription(
    "Intraclass correlations are each grouping's fraction of the variance that the fixed terms "
    "leave, on the scale of the link, with random slopes averaged over the rows.",
    (
        "Nakagawa, S., Johnson, P. C. D. and Schielzeth, H. (2017). The coefficient of "
        "determination R2 and intra-class correlation coefficient from generalized linear "
        "mixed-effects models revisited and expanded. Journal of the Royal Society Interface 14.",
    ),
)


def tabulate_variance_components(
    fit: FormulaFit, X: pd.DataFrame, w: FloatArray
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Tabulate the random effects' variances and correlations, on the scale of the link.

    Parameters
    ----------
    fit : FormulaFit
    X, w : DataFrame, ndarray
        The fitted rows and their weights.

    Returns
    -------
    variances : DataFrame
        group, term, variance, sd, icc. Only the first row of a grouping has an `icc`.
    correlations : DataFrame
        group, term, correlation. Both tables are empty without random effects.
    """
    if fit.mixed is None:
        return pd.DataFrame(columns=VARIANCE_COLUMNS), pd.DataFrame(columns=CORRELATION_COLUMNS)
    group_variances: dict[str, float] = defaultdict(float)
    for term in fit.mixed.predictor_.terms:
        values = term.build_matrix(X)
        row_variances = np.einsum("ij,ij->i", values @ term.covariance, values)
        group_variances[term.groups.name] += np.average(row_variances, weights=w)
    residual_variance = fit.mixed.residual_variance_
    if residual_variance is None:
        mean, dispersion = float(np.average(fit.y, weights=w)), fit.mixed.dispersion_
        residual_variance = fit.mixed.family_.compute_link_variance(mean, dispersion)
    total = sum(group_variances.values()) + residual_variance
    summary = fit.mixed.summary()
    variances, correlations = (
        summary[summary["part"] == part].rename(columns={"estimate": part}).reset_index(drop=True)
        for part in ("variance", "correlation")
    )
    variances["sd"] = np.sqrt(variances["variance"])
    variances["icc"] = variances["group"].drop_duplicates().map(dict(group_variances)) / total
    return variances[VARIANCE_COLUMNS], correlations[CORRELATION_COLUMNS]
