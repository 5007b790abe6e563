"""Reproducible samples of rows."""

import numpy as np

from cv_schemes.typing import IndexArray


def sample_rows(row_count: int, sample_size: int, seed: int = 0) -> IndexArray:
    """Draw row indices without replacement.

    Parameters
    ----------
    row_count : int
    sample_size : int
        If it exceeds `row_count`, all rows are returned.
    seed : int

    Returns
    -------
    ndarray of int
        In increasing order.

    Examples
    --------
    >>> len(sample_rows(100, 10)), sample_rows(3, 10).tolist()
    (10, [0, 1, 2])
    """
    return np.sort(np.random.default_rng(seed).permutation(row_count)[:sample_size])
