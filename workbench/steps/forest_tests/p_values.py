"""Joint, combined and multiplicity-adjusted p-values."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import fdtrc

from cv_schemes.typing import FloatArray
from model_zoo.forest.ensemble import Ensemble


class Significance(NamedTuple):
    """A test's `p_value`, and about that of an exact linear effect, or 0 if that is unknown."""

    p_value: float
    min_p_value: float = 0.0


def compute_joint_p_value(forest: Ensemble, contrasts: FloatArray) -> float:
    """Test that all contrasts have expectation zero.

    Their covariance is inverted along its principal axes, where each variance can be corrected for
    Monte Carlo noise. It is estimated from few blocks, so Hotelling's distribution replaces the
    chi-square.

    Parameters
    ----------
    forest : Ensemble
    contrasts : ndarray of shape (trees, contrasts)

    Returns
    -------
    float
    """
    block_count = min(forest.sizes)
    influence = forest.estimate_variance(contrasts).influence
    _, singular_values, axes = np.linalg.svd(influence, full_matrices=False)
    rank = min(int((singular_values > 1e-7 * forest.scale).sum()), block_count - 1)
    if rank == 0:
        return 1.0
    jackknife = forest.estimate_variance(contrasts @ axes[:rank].T)
    statistic = (jackknife.mean**2 / jackknife.variance).sum()
    df = block_count - rank
    return float(fdtrc(rank, df, statistic * df / rank / (block_count - 1)))


def combine_by_simes(p_values: Sequence[float]) -> float:
    """Return the p-value of the intersection of the nulls of `p_values` (Simes 1986).

    Examples
    --------
    >>> combine_by_simes([0.01, 0.5, 0.9, 0.012])
    0.024
    """
    ordered = np.sort(p_values)
    return float(min((len(ordered) * ordered / np.arange(1, len(ordered) + 1)).min(), 1))


def combine_split_p_values(p_values: Sequence[float]) -> float:
    """Return twice the median of `p_values`, which is valid however the splits overlap.

    See Meinshausen, Meier and Buehlmann (2009).

    Examples
    --------
    >>> combine_split_p_values([0.01, 0.02, 0.9])
    0.04
    """
    median = np.quantile(p_values, 0.5, method="higher")
    return float(min((2 if len(p_values) > 1 else 1) * median, 1))


def adjust_by_holm(p_values: FloatArray) -> FloatArray:
    """Return `p_values` adjusted for multiplicity (Holm 1979). NaN entries are not counted."""
    from statsmodels.stats.multitest import multipletests

    adjusted, is_defined = np.full(len(p_values), np.nan), ~np.isnan(p_values)
    if is_defined.any():
        adjusted[is_defined] = multipletests(p_values[is_defined], method="holm")[1]
    return adjusted
