"""Scores of subsets of the rows that can be compared with each other."""

from copy import copy
from dataclasses import replace
from functools import cached_property

import numpy as np

from cv_schemes.families import get_family
from cv_schemes.scoring.base import Metric
from cv_schemes.scoring.held_out import HeldOut
from cv_schemes.scoring.losses import ExplainedDeviance
from cv_schemes.scoring.metrics import METRICS, compute_pooled_metric
from cv_schemes.scoring.scorer import Estimate, Scorer
from cv_schemes.typing import FloatArray, IndexArray

DEVIANCE = METRICS["deviance"]


def has_common_denominator(metric: Metric) -> bool:
    """Return whether `SubsetScorer` divides the loss of `metric` by that of all rows."""
    return isinstance(metric, ExplainedDeviance) and not metric.is_within


class SubsetScorer:
    """Scores the predictions for a subset of the rows, on the scale of the whole table.

    R² and the deviance explained take the null deviance of all rows as their denominator, so
    that two subsets differ in score only if they differ in loss. Other metrics are unchanged.

    Parameters
    ----------
    scorer : Scorer
        The scorer of all rows.
    block_rows : array of int
        The sorted rows that are cut into blocks of time or space, for intervals. A subset of them
        keeps those blocks: cutting it again would count neighbouring rows as independent.
    """

    def __init__(self, scorer: Scorer, block_rows: IndexArray) -> None:
        self.scorer, self.family = copy(scorer), get_family(scorer.family)
        # Once the units are built, no subset needs a copy of the columns.
        self.scorer.units, self.scorer.X = scorer.units, scorer.X[[]]
        self._last_selection: tuple[IndexArray, Scorer] | None = None
        self._block_scorer = self.scorer.select_rows(block_rows)
        self._block_scorer.units = self._block_scorer.units.freeze_blocks()
        self._block_index = np.full(len(scorer.y), -1)
        self._block_index[block_rows] = np.arange(len(block_rows))

    def compute_value(self, held: HeldOut, metric: str) -> float:
        """Return the estimate of `score`, without the cost of its interval."""
        definition, fractions = self.scorer.get_metric(metric), self._normalize_weights(held)
        is_ratio = self._is_ratio(metric)
        outcome = self.family, self.scorer.y, fractions
        value = compute_pooled_metric(held, DEVIANCE if is_ratio else definition, *outcome).value
        return 1 - value / self._null_deviance[0] if is_ratio else value

    def score(self, held: HeldOut, metric: str, *, has_level_shifts: bool = False) -> Estimate:
        """Pool a metric over the rows that `held` predicts.

        Parameters
        ----------
        held : HeldOut
            The result of `Scorer.prepare_predictions`. A row that it predicts several times
            averages its losses.
        metric : str
        has_level_shifts : bool
            Whether the rows of a fold are so far from its training rows that they share one error
            of level, as in time folds.

        Returns
        -------
        Estimate
        """
        subset_scorer, subset = self._select_rows(held)
        needs_rescaling = self._is_ratio(metric) and len(subset_scorer.y) < len(self.scorer.y)
        scored_metric = DEVIANCE if needs_rescaling else metric
        score = subset_scorer.score(subset, scored_metric)
        if has_level_shifts:
            score = subset_scorer.extend_for_level_shifts(score, subset, scored_metric)
        return self._divide_by_null_deviance(score, held) if needs_rescaling else score

    def _divide_by_null_deviance(self, loss: Estimate, held: HeldOut) -> Estimate:
        """Convert the mean deviance `loss` of `held` to the fraction that is explained."""
        null, null_influence = self._null_deviance
        if not (loss.estimate > 0 and np.isfinite(loss.low)):
            return Estimate(1 - loss.estimate / null, np.nan, np.nan, loss.note)
        # On the log scale, the limits of the loss are stretched by the ratio of two standard
        # errors: that of the loss over the null deviance, and that of the loss alone.
        outcome = self.family, self.scorer.y, self._normalize_weights(held)
        influence = compute_pooled_metric(held, DEVIANCE, *outcome).influence / loss.estimate
        ratio_variance, loss_variance = (
            max(item.variance, item.row_variance)
            for values in (influence - null_influence / null, influence)
            for item in [self.scorer.units.estimate_variance(values, self.scorer.weights)]
        )
        exponent = (ratio_variance / loss_variance) ** 0.5 if loss_variance else 1
        factors = (np.array([loss.estimate, loss.high, loss.low]) / loss.estimate) ** exponent
        estimate, low, high = (1 - loss.estimate / null * factors).tolist()
        return Estimate(estimate, low, high, loss.note)

    def measure_gap(self, shuffled: HeldOut, held: HeldOut, metric: str) -> Estimate:
        """Compute how much worse `held` scores than `shuffled`, on the rows that both predict.

        Parameters
        ----------
        shuffled, held : HeldOut
            As in `score`.
        metric : str

        Returns
        -------
        Estimate
            On the scale of `score`.
        """
        weights = self._normalize_weights(held) * self._normalize_weights(shuffled)
        if not weights.any():
            return Estimate(np.nan, np.nan, np.nan)
        (scorer, first), (_, second) = (
            self._select_rows(item.select_entries(weights[item.row] > 0))
            for item in (shuffled, held)
        )
        if not self._is_ratio(metric) or len(scorer.y) == len(self.scorer.y):
            return scorer.gap(first, second, metric)
        gap, null = scorer.gap(first, second, DEVIANCE), self._null_deviance[0]
        return Estimate(gap.estimate / null, gap.low / null, gap.high / null, gap.note)

    @cached_property
    def _null_deviance(self) -> tuple[float, FloatArray]:
        """The mean null deviance of all rows, and each row's influence on it."""
        fractions = self.scorer.weights / self.scorer.weights.sum()
        losses = self.family.compute_null_deviance(self.scorer.y, fractions)
        mean = float(fractions @ losses)
        return mean or np.nan, fractions * (losses - mean)

    def _is_ratio(self, metric: str) -> bool:
        return has_common_denominator(self.scorer.get_metric(metric))

    def _normalize_weights(self, held: HeldOut) -> FloatArray:
        weights = np.zeros(len(self.scorer.y))
        weights[held.row] = self.scorer.weights[held.row]
        return weights / (weights.sum() or 1)

    def _select_rows(self, held: HeldOut) -> tuple[Scorer, HeldOut]:
        """Return the scorer of the predicted rows, and `held` with those rows numbered from 0."""
        rows = np.flatnonzero(np.bincount(held.row))
        if self._last_selection is None or not np.array_equal(rows, self._last_selection[0]):
            block_index = self._block_index[rows]
            if block_index.min() >= 0:
                self._last_selection = rows, self._block_scorer.select_rows(block_index)
            else:
                self._last_selection = rows, self.scorer.select_rows(rows)
        index = np.empty(len(self.scorer.y), dtype=np.intp)
        index[rows] = np.arange(len(rows))
        return self._last_selection[1], replace(held, row=index[held.row])
