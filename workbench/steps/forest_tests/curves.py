"""Effect curves: the forest's prediction as one variable moves, with bands."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr

from cv_schemes.typing import FloatArray
from model_zoo.forest import ForestPredictor
from model_zoo.forest.jackknife import JackknifeVariance

GRID_SIZE = 21
SHAPE_ROWS = 200
# A curve's height is averaged over all the rows of a table up to this size. Of a longer one, the
# pairs of trees cycle through several samples.
MAX_HEIGHT_ROWS, HEIGHT_SAMPLES, HEIGHT_SAMPLE_ROWS = 10_000, 20, 2500
SIMULATION_COUNT = 4000
INTERVAL_COLUMNS = ["estimate", "se", "low", "high", "band_low", "band_high"]
CURVE_COLUMNS = ["feature", "value", "level", *INTERVAL_COLUMNS]


class _Samples(NamedTuple):
    """Representative sets of rows, and the weight of each row within a set."""

    matrices: list[FloatArray]
    weights: FloatArray


class EffectCurves:
    """Effect curves of one fitted forest, with the offset removed: counts are per unit exposure.

    Parameters
    ----------
    forest : ForestPredictor
        With binned trees.
    X : DataFrame
    w : ndarray
        Row weights.
    at : {"average", "mean"}
        Average the predictions over the rows of `X`, or hold the other variables at their means
        and factors at their modes.
    seed : int
    """

    def __init__(
        self, forest: ForestPredictor, X: pd.DataFrame, w: FloatArray, at: str, seed: int
    ) -> None:
        self.forest, self.rng = forest, np.random.default_rng(seed)
        X = forest.prepare_frame(X)
        X, self.w = X[w > 0], w[w > 0] / w.sum()
        self.values = forest.features.transform(X)
        self.matrix = forest.features.build_tree_matrix(X)
        if at == "mean":
            typical = _Samples([self._build_typical_row()], np.ones(1))
            self.shape_samples = self.height_samples = typical
            return
        self.shape_samples = self._draw_samples(1, SHAPE_ROWS)
        size = len(self.w) if len(self.w) <= MAX_HEIGHT_ROWS else HEIGHT_SAMPLE_ROWS
        self.height_samples = self._draw_samples(HEIGHT_SAMPLES, size)

    def estimate_curves(
        self, names: Sequence[str], level: float, grids: Sequence[FloatArray] | None = None
    ) -> pd.DataFrame:
        """Estimate the curves of several variables.

        Parameters
        ----------
        names : sequence of str
        level : float
            The coverage, between 0 and 1.
        grids : sequence of ndarray, optional
            Per name, values of the variable or codes of a factor.

        Returns
        -------
        DataFrame
            One row per grid value. `low` and `high` are pointwise, `band_low` and `band_high`
            simultaneous. `noise` is the variance's relative Monte Carlo error.
        """
        grids = list(map(self._choose_grid, names)) if grids is None else grids
        # A few rows give a curve's shape. Many, at one value, correct its height.
        middles = [grid[[len(grid) // 2]] for grid in grids]
        shapes = self._compute_averages(names, grids, self.shape_samples)
        heights = self._compute_averages(names, middles, self.height_samples)
        curves = [
            self._tabulate_curve(name, grid, shape + height - shape[:, [len(grid) // 2]], level)
            for name, grid, shape, height in zip(names, grids, shapes, heights, strict=True)
        ]
        return pd.concat(curves, ignore_index=True)

    def _tabulate_curve(
        self, name: str, grid: FloatArray, per_tree: FloatArray, level: float
    ) -> pd.DataFrame:
        jackknife = self.forest.ensemble.estimate_variance(per_tree)
        band_level = self._compute_simultaneous_level(jackknife, level)
        band = self.forest.compute_interval(jackknife, band_level)
        labels = self.forest.features.levels.get(name)
        return self.forest.compute_interval(jackknife, level).assign(
            feature=name,
            value=grid if labels is None else np.nan,
            level=None if labels is None else [labels[int(code)] for code in grid],
            band_low=band["low"],
            band_high=band["high"],
            noise=jackknife.noise,
        )

    def _compute_averages(
        self, names: Sequence[str], grids: Sequence[FloatArray], samples: _Samples
    ) -> list[FloatArray]:
        """Per name, a row per tree and a column per value that is given to all the sampled rows."""
        features = self.forest.features
        columns = list(map(features.names.index, names))
        settings = np.full((len(features.names), max(map(len, grids))), np.nan, dtype=np.float32)
        for name, column, grid in zip(names, columns, grids, strict=True):
            settings[column, : len(grid)] = features.rescale_column(name, grid)
        averages = self.forest.ensemble.average_per_tree(*samples, settings)
        return [averages[:, j, : len(grid)] for j, grid in zip(columns, grids, strict=True)]

    def _draw_samples(self, count: int, size: int) -> _Samples:
        if len(self.w) <= size:
            return _Samples([self.matrix], self.w)
        drawn = self.rng.choice(len(self.w), (count, size), p=self.w)
        return _Samples(list(self.matrix[drawn]), np.full(size, 1 / size))

    def _build_typical_row(self) -> FloatArray:
        features, row = self.forest.features, []
        for name, column in zip(features.names, self.values.T, strict=True):
            values, w = column[~np.isnan(column)], self.w[~np.isnan(column)]
            if name in features.levels:
                row.append(float(np.bincount(values.astype(int), w).argmax()))
            else:
                row.append(float(features.rescale_column(name, np.average(values, weights=w))))
        return np.array([row], dtype=np.float32)

    def _choose_grid(self, name: str) -> FloatArray:
        """Return all values if few, else the most frequent levels or central quantiles."""
        column = self.values[:, self.forest.features.names.index(name)]
        counts = pd.Series(column).value_counts()
        if len(counts) <= GRID_SIZE or name in self.forest.features.levels:
            return np.sort(counts.index[:GRID_SIZE].to_numpy())
        probabilities = np.linspace(0.025, 0.975, GRID_SIZE)
        return np.unique(np.nanquantile(column, probabilities, method="nearest"))

    def _compute_simultaneous_level(self, jackknife: JackknifeVariance, level: float) -> float:
        """The pointwise level at which the whole curve is covered with probability `level`."""
        lengths = np.linalg.norm(jackknife.influence, axis=0)
        directions = jackknife.influence / np.where(lengths > 0, lengths, 1)
        draws = self.rng.normal(size=(SIMULATION_COUNT, len(directions))) @ directions
        return max(level, 2 * ndtr(np.quantile(np.abs(draws).max(axis=1), level)) - 1)
