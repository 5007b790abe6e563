"""A logit with an effect for each of many small groups, without incidental-parameter bias."""

from functools import reduce

import numpy as np
import pandas as pd
from scipy.special import softmax

from cv_schemes.dependence.units import cross_codes
from cv_schemes.families import Binomial, get_family
from cv_schemes.links import LogitLink
from cv_schemes.typing import FloatArray, IndexArray
from model_zoo.formula import Design
from model_zoo.formula.blocks import TermBlock
from model_zoo.linalg.absorption import split_effects
from model_zoo.linalg.irls import fit_irls
from model_zoo.linear.conditional_logit import (
    compute_working_residuals,
    condition_on_units,
    is_incidental,
    match_events,
)
from model_zoo.linear.effects import count_constant_unit_rows
from workbench.inference.absorbed import (
    NEGLIGIBLE_WEIGHT,
    AbsorbedFit,
    build_absorbed_blocks,
    build_absorbing_matrix,
)
from workbench.results.base import MethodDescription

# The values that a unit's mean link may take, in log odds.
EFFECT_GRID = np.linspace(-8, 8, 33)
DECONVOLUTION_RIDGE = 1e-3
# In a longer unit the estimated effect is used as it is. The bias of that is O(1 / rows).
MAX_DECONVOLVED_ROWS = 200
UNITS_PER_BATCH = 2_000


def describe_conditioning(term: str | None) -> list[MethodDescription]:
    """Describe the conditional logit for the report.

    Parameters
    ----------
    term : str or None
        The factor that it conditions on.

    Returns
    -------
    list of MethodDescription
        Empty if `term` is None.
    """
    text = f"The effects of {term} were removed by conditioning on each level's number of events."
    reference = (
        "Chamberlain, G. (1980). Analysis of covariance with qualitative data. Review of "
        "Economic Studies 47(1)."
    )
    return [MethodDescription(text, (reference,))] if term else []


def encode_cells(block: TermBlock, X: pd.DataFrame) -> IndexArray:
    """Encode each row's level, or combination of levels.

    Parameters
    ----------
    block : TermBlock
        A term whose factors are all categorical.
    X : DataFrame

    Returns
    -------
    ndarray of int
    """
    return reduce(cross_codes, block.get_codes(X))


def find_incidental_blocks(
    design: Design, X: pd.DataFrame, family: str, focus: str | None = None
) -> list[TermBlock]:
    """Find the categorical terms and absorbed factors whose dummies would bias a logit.

    Parameters
    ----------
    design : Design
    X : DataFrame
    family : str
    focus : str, optional
        A term that is never incidental, or a column whose terms never are.

    Returns
    -------
    list of TermBlock
        In descending order of their number of levels. Empty for a share, under another link, or
        if no other variable has a coefficient.
    """
    outcome = get_family(family)
    if not (outcome.is_categorical and isinstance(outcome.link_function, LogitLink)):
        return []
    candidates = [
        block
        for block in design.blocks
        if len(block.levels) == len(block.parts)
        and focus not in (block.term.text, *block.term.columns)
    ]
    candidates += build_absorbed_blocks(design.formula, X)
    sizes = [int(encode_cells(block, X).max()) + 1 for block in candidates]
    blocks = [
        block
        for size, block in sorted(zip(sizes, candidates, strict=True), key=lambda pair: -pair[0])
        if is_incidental(min(size, block.width + 1), len(X))
    ]
    absorbed = {factor for block in blocks for factor in block.term.factors}
    return blocks if set(design.formula.factors) - absorbed else []


def fit_conditional(
    matrix: FloatArray,
    factors: list[IndexArray],
    order: IndexArray,
    y: FloatArray,
    w: FloatArray,
    offset: FloatArray,
) -> AbsorbedFit:
    """Fit a logit, conditional on the number of events in each level of the first factor.

    Parameters
    ----------
    matrix : ndarray of shape (rows, columns)
    factors : list of ndarray
        Each row's level in the strata, and in any further absorbed factors.
    order : ndarray of int
        Of collinear columns, the last in this order is aliased.
    y, w, offset : ndarray of shape (rows,)
        The 0/1 outcome, the weights, and the offset in log odds.

    Returns
    -------
    AbsorbedFit
    """
    rows = count_constant_unit_rows(y, Binomial(), factors[:1]) == 0
    recoded = [pd.factorize(codes[rows]) for codes in factors]
    codes = [level_codes for level_codes, _ in recoded]
    absorbing = build_absorbing_matrix(matrix[rows], codes, order)
    fit = fit_irls(absorbing, y[rows], w[rows], Binomial(), offset[rows])
    fit = condition_on_units(absorbing, fit, y[rows], w[rows], offset[rows], len(y))
    link = matrix @ fit.coef + offset
    if len(factors) > 1:
        effects = split_effects(fit.link - link[rows], codes, w[rows])
        for all_codes, (_, levels), effect in zip(factors, recoded, effects, strict=True):
            link += np.bincount(levels, effect - effect.mean(), all_codes.max() + 1)[all_codes]
    residuals, weights = np.zeros(len(y)), NEGLIGIBLE_WEIGHT * w
    residuals[rows], weights[rows] = compute_working_residuals(
        link[rows], y[rows], w[rows], codes, len(y)
    )
    return AbsorbedFit(fit, link, residuals, weights)


def deconvolve_effects(
    link: FloatArray, y: FloatArray, units: IndexArray
) -> tuple[FloatArray, FloatArray]:
    """Estimate each unit's effect as a signed distribution on `EFFECT_GRID`.

    A short unit's estimated effect is too noisy to put into a nonlinear function. These masses
    depend on the unit's number of events, and make the expected average of a smooth function
    close to its value at the true effect, whatever that is (Dhaene and Weidner 2023).

    Parameters
    ----------
    link, y, units : ndarray of shape (rows,)
        The log odds up to a constant per unit, the 0/1 outcome, and each row's unit.

    Returns
    -------
    shifts : ndarray of shape (units,)
        The constants to add to `link`, in log odds.
    masses : ndarray of shape (units, len(EFFECT_GRID))
    """
    sizes, events = np.bincount(units), np.bincount(units, y).astype(int)
    shifts = -np.bincount(units, link) / sizes
    centred = (link + shifts[units])[np.argsort(units, kind="stable")]
    starts = np.cumsum(sizes) - sizes
    masses = np.tile(1.0 * (EFFECT_GRID == 0), (len(sizes), 1))
    for size in np.unique(sizes[sizes <= MAX_DECONVOLVED_ROWS]):
        members = np.flatnonzero(sizes == size)
        for batch in np.array_split(members, 1 + len(members) // UNITS_PER_BATCH):
            links = centred[starts[batch, None] + np.arange(size)]
            masses[batch] = _compute_masses(links, events[batch])
    if (is_long := sizes > MAX_DECONVOLVED_ROWS).any():
        matched = match_events(link, units, events.clip(0.1, sizes - 0.1))
        shifts[is_long] = (np.bincount(units, matched - link) / sizes)[is_long]
    return shifts, masses


def _compute_masses(links: FloatArray, events: IndexArray) -> FloatArray:
    """Return the masses for units of one size. `links` has a row per unit."""
    unit_count, size = links.shape
    log_odds = np.full((unit_count, size + 1), -np.inf)  # Of each event count, against none.
    log_odds[:, 0] = 0
    for column in links.T:
        log_odds[:, 1:] = np.logaddexp(log_odds[:, 1:], log_odds[:, :-1] + column[:, None])
    log_tilt = np.outer(EFFECT_GRID, np.arange(size + 1))
    likelihood = softmax(log_odds[:, None, :] + log_tilt, axis=2)
    posterior = likelihood / likelihood.sum(axis=1, keepdims=True).clip(1e-300)
    operator = posterior @ likelihood.mT + DECONVOLUTION_RIDGE * np.eye(len(EFFECT_GRID))
    observed = posterior[np.arange(unit_count), :, events]
    return (1 + DECONVOLUTION_RIDGE) * np.linalg.solve(operator, observed[..., None])[..., 0]
