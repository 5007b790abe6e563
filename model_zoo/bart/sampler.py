"""The Gibbs sampler of BART (Chipman, George and McCulloch 2010), on stochtree's tree updates.

`stochtree.BARTModel` 0.4.5 documents `observation_weights` as precisions but applies them as
variances: with weights of 9 and 1 on outcomes of 1 and 0, it predicts 0.1. So the loop is written
on stochtree's low-level interface, whose variance weights are unambiguous.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from cv_schemes.typing import FloatArray
from model_zoo.base import compute_design_effect

# Each chain starts from this many sweeps that regrow every tree (He and Hahn 2023).
GROW_FROM_ROOT_SWEEPS = 5
# As in `stochtree.BARTModel`. The shape is that of the inverse-gamma prior of the leaves' variance.
MIN_LEAF_ROWS, MAX_DEPTH, LEAF_PRIOR_SHAPE = 5, 10, 3.0
# Added to the standardised residual sum of squares, so that an exact fit has a positive variance.
MIN_SQUARE_SUM = 1e-3


@dataclass(frozen=True)
class ForestChain:
    """One Markov chain over sums of trees.

    Parameters
    ----------
    matrix : ndarray of shape (rows, columns)
    column_weights : ndarray
        Each column's prior probability of a split, up to a factor.
    is_indicator : ndarray of bool
        Whether each column holds only 0 and 1.
    y : ndarray
        The standardised outcome; or 0 and 1, with `probit_intercept`.
    w : ndarray
        Sampling weights with mean 1.
    tree_count : int
    probit_intercept : float or None
        For a binary outcome, the probit around which the trees vary.
    """

    matrix: FloatArray
    column_weights: FloatArray
    is_indicator: FloatArray
    y: FloatArray
    w: FloatArray
    tree_count: int
    probit_intercept: float | None

    def sample_forests(self, burn_in: int, draw_count: int, rng: np.random.Generator) -> Any:
        """Run the chain on one thread.

        Parameters
        ----------
        burn_in, draw_count : int
            The number of Metropolis-Hastings sweeps that are discarded, and then kept.
        rng : Generator

        Returns
        -------
        stochtree.ForestContainer
        """
        import stochtree

        row_count, column_count = self.matrix.shape
        dataset, residual = stochtree.Dataset(), stochtree.Residual(self.y.copy())
        dataset.add_covariates(self.matrix)
        if np.ptp(self.w) > 0:
            dataset.add_variance_weights(1 / self.w)
        leaf_prior = 1 / self.tree_count
        errors = stochtree.GlobalModelConfig(global_error_variance=1.0)
        trees = stochtree.ForestModelConfig(
            num_trees=self.tree_count,
            num_features=column_count,
            num_observations=row_count,
            feature_types=self.is_indicator.astype(int),
            variable_weights=self.column_weights / self.column_weights.sum(),
            leaf_model_scale=leaf_prior,
            # stochtree raises an error unless the root has more rows than two leaves need.
            min_samples_leaf=min(MIN_LEAF_ROWS, (row_count - 1) // 2),
            max_depth=MAX_DEPTH,
        )
        sampler = stochtree.ForestSampler(dataset, errors, trees)
        forest = stochtree.Forest(self.tree_count, 1, True, False)
        draws = stochtree.ForestContainer(self.tree_count, 1, True, False)
        tree_rng, leaves = stochtree.RNG(int(rng.integers(2**31))), stochtree.LeafVarianceModel()
        sampler.prepare_for_sampler(dataset, residual, forest, 0, np.zeros(1))
        fitted = np.zeros(row_count)
        for sweep in range(-GROW_FROM_ROOT_SWEEPS, burn_in + draw_count):
            if self.probit_intercept is None:
                residuals = self.y - fitted
                square_sum = float(self.w @ residuals**2) + MIN_SQUARE_SUM
                variance = square_sum / float(rng.chisquare(row_count))
            else:
                residuals = self._draw_latent_errors(self.probit_intercept + fitted, rng)
                variance = 1.0
                residual.update_data(residuals)
            variance *= compute_design_effect(self.w, self.w * residuals**2)
            errors.update_global_error_variance(variance)
            is_kept, regrows = sweep >= burn_in, sweep < 0
            sampler.sample_one_iteration(
                draws, forest, dataset, residual, tree_rng, errors, trees, is_kept, regrows, 1
            )
            scale = leaves.sample_one_iteration(forest, tree_rng, LEAF_PRIOR_SHAPE, leaf_prior)
            trees.update_leaf_model_scale(scale)
            fitted = sampler.get_cached_forest_predictions()
        return draws

    def _draw_latent_errors(self, probit: FloatArray, rng: np.random.Generator) -> FloatArray:
        """Draw normal errors such that `probit` + error > 0 where `y` is 1 (Albert, Chib 1993)."""
        signs = 2 * self.y - 1
        return -signs * ndtri_exp(log_ndtr(signs * probit) - rng.exponential(size=len(signs)))
