"""The number of trees that predictions need, estimated from a small pilot forest."""

import numpy as np

from cv_schemes.typing import FloatArray
from model_zoo.forest.ensemble import Ensemble
from model_zoo.forest.subsampling import Subsamples

PILOT_TREE_COUNT, MIN_TREE_COUNT = 8, 50
# The Monte Carlo variance, as a fraction of the squared error and of the explained variance.
MAX_NOISE_FRACTION = 0.004


def estimate_tree_count(
    pilot: Ensemble, subsamples: Subsamples, matrix: FloatArray, y: FloatArray, w: FloatArray
) -> float:
    """Estimate how many trees bring the Monte Carlo variance down to `MAX_NOISE_FRACTION`.

    The squared error of `k` trees is that of infinitely many, plus the variance between trees
    divided by `k`. Both are estimated out of bag.

    Parameters
    ----------
    pilot : Ensemble
    subsamples : Subsamples
        The rows of the trees of `pilot`.
    matrix : ndarray of shape (rows, variables)
    y, w : ndarray
        Targets and weights.

    Returns
    -------
    float
        At least `MIN_TREE_COUNT`. It is infinite if the forest explains nothing, or everything.
    """
    counts, sums, square_sums = np.zeros((3, len(y)))
    for tree, _, rows in pilot.iter_out_of_bag(subsamples):
        predicted = tree.predict(matrix.take(rows, axis=0))
        errors = pilot.centre + pilot.scale * predicted.astype(float) - y[rows]
        counts[rows] += 1
        sums[rows] += errors
        square_sums[rows] += errors**2
    pair_count = w @ (counts * (counts - 1))
    if not pair_count:
        return np.inf
    # The product of two trees' errors has the expectation of an infinite forest's squared error.
    squared_error = w @ (sums**2 - square_sums) / pair_count
    tree_variance = w @ ((counts - 1) * square_sums) / pair_count - squared_error
    limit = MAX_NOISE_FRACTION * min(squared_error, pilot.scale**2 - squared_error)
    return max(float(tree_variance / limit), MIN_TREE_COUNT) if limit > 0 else np.inf
