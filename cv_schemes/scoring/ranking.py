"""Metrics of how predictions rank rows or classes."""

from dataclasses import replace

import numpy as np
from scipy.special import expit, logit

from cv_schemes.families import Family
from cv_schemes.scoring.base import Metric, PooledMetric, ScoredRows
from cv_schemes.typing import FloatArray


class RankingMetric(Metric):
    """A fraction in which higher is better, with limits on the logit scale."""

    ideal = np.inf

    def compute_limits(self, value: float, margin: float) -> tuple[float, float]:
        # A value of 0 or 1 has no variance estimate.
        step = margin / (value * (1 - value) or np.nan)
        return float(expit(logit(value) - step)), float(expit(logit(value) + step))


class Accuracy(RankingMetric):
    """The fraction of rows whose likeliest class is the observed one."""

    def pool(self, rows: ScoredRows) -> PooledMetric:
        is_correct = rows.held.predicted.argmax(axis=1) == rows.observed
        pooled = rows.pool_mean(is_correct.astype(float))
        return replace(pooled, value=1.0) if is_correct.all() else pooled


class WithinFoldAuc(RankingMetric):
    """The weighted fraction of concordant pairs, among pairs that one fit predicted."""

    pairs_within_folds = True

    def pool(self, rows: ScoredRows) -> PooledMetric:
        held = rows.held
        order = np.lexsort((held.predicted, held.split))
        row, split, predicted = held.row[order], held.split[order], held.predicted[order]
        is_new_fold = np.diff(split, prepend=split[0] - 1) != 0
        is_new_value = is_new_fold | (np.diff(predicted, prepend=np.nan) != 0)
        weight, observed = rows.entry_weights[order], rows.observed[order]
        positive, negative = weight * observed, weight * (1 - observed)
        negatives_below, negatives = _sum_weight_below(negative, is_new_fold, is_new_value)
        positives_below, positives = _sum_weight_below(positive, is_new_fold, is_new_value)
        pair_weight = positive @ negatives
        if pair_weight == 0:
            reason = "No test fold holds both outcomes, so there are no pairs to rank."
            return rows.make_undefined(reason)
        auc = _round_to_bound(positive @ negatives_below / pair_weight)
        # A fold's deviation from the pooled AUC appears in both classes, so each gets half.
        fold = np.cumsum(is_new_fold) - 1
        fold_pair_weights = np.bincount(fold, positive * negatives)
        concordant_weights = np.bincount(fold, positive * negatives_below)
        fold_aucs = concordant_weights / np.where(fold_pair_weights > 0, fold_pair_weights, 1)
        centre = (auc + fold_aucs[fold]) / 2
        excess = positive * (negatives_below - centre * negatives)
        excess += negative * (positives - positives_below - centre * positives)
        return PooledMetric(auc, np.bincount(row, excess, minlength=len(rows.y)) / pair_weight)


class AveragePrecision(RankingMetric):
    """The mean, over events, of the precision among the rows predicted at least as high."""

    def find_obstacle(self, family: Family, y: FloatArray) -> str:
        is_binary = family.is_categorical and not family.is_multiclass and np.isin(y, (0, 1)).all()
        return "" if is_binary else "it needs a binary outcome"

    def pool(self, rows: ScoredRows) -> PooledMetric:
        weights, observed = rows.entry_weights, rows.observed
        if np.ptp(observed) == 0:
            return rows.make_undefined("The outcome does not vary among the tested rows.")
        rank = np.unique(-rows.held.predicted, return_inverse=True)[1]
        events, selected = (
            np.bincount(rank, weights * observed),
            np.bincount(rank, weights).cumsum(),
        )
        precision, event_total = events.cumsum() / selected, events.sum()
        value = _round_to_bound(float(events @ precision / event_total))
        # An entry also changes the precision at every event that is ranked no higher.
        gain, loss = (
            np.cumsum(terms[::-1])[::-1][rank]
            for terms in (events / selected, events * precision / selected)
        )
        influence = weights * (observed * (precision[rank] - value + gain) - loss) / event_total
        return PooledMetric(value, rows.sum_by_row(influence))


def _round_to_bound(fraction: float) -> float:
    """Return `fraction`, or 0 or 1 if it differs from that by the rounding error of its sums."""
    bound = np.rint(fraction)
    return float(bound if abs(fraction - bound) < 1e-10 else fraction)


def _sum_weight_below(
    weight: FloatArray, is_new_fold: FloatArray, is_new_value: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the weight below each sorted entry in its fold (ties count half), and the total."""
    fold, value = np.cumsum(is_new_fold) - 1, np.cumsum(is_new_value) - 1
    before = np.cumsum(weight) - weight
    below = before[is_new_value][value] - before[is_new_fold][fold]
    return below + np.bincount(value, weight)[value] / 2, np.bincount(fold, weight)[fold]
