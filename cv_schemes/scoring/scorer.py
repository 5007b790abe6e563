"""Scores and paired differences, with intervals that follow the declared dependence."""

from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from cv_schemes.errors import InputError, require_names
from cv_schemes.families import get_family
from cv_schemes.scoring.base import Metric, PooledMetric, ScoredRows
from cv_schemes.scoring.held_out import HeldOut, intersect_folds
from cv_schemes.scoring.losses import MAX_SKEW, LossFunction, LossMetric
from cv_schemes.scoring.metrics import (
    CUSTOM_LOSS,
    METRICS,
    SUPPLEMENTARY_METRICS,
    compute_pooled_metric,
)
from cv_schemes.scoring.training_variance import (
    FoldErrors,
    compute_gap_margin,
    compute_level_difference_margin,
    compute_level_shift_margin,
    compute_null_optimism,
)
from cv_schemes.scoring.variance import (
    MIN_EFFECTIVE_UNIT_COUNT,
    ClusterVarianceEstimator,
    VarianceEstimate,
)
from cv_schemes.typing import FloatArray, IndexArray

ROUGH_INTERVAL_UNIT_COUNT = 8
# Scores that agree to this relative tolerance differ by rounding error alone.
ROUNDING_TOLERANCE = 1e-12


@dataclass(frozen=True)
class Estimate:
    """An `estimate` and its 95% limits `low` and `high`. If one is NaN, `note` gives the reason."""

    estimate: float
    low: float
    high: float
    note: str = ""

    def negate(self) -> Estimate:
        """Return the estimate of minus this quantity."""
        return Estimate(0 - self.estimate, 0 - self.high, 0 - self.low, self.note)


class Scorer:
    """Scores out-of-fold predictions of one outcome.

    Parameters
    ----------
    X : DataFrame
        Holds the columns that `dependence` names.
    y, weights : array, one per row
        The outcome and the sampling weights (or None).
    family : str
        A key of `cv_schemes.families.FAMILIES`.
    dependence : list of splitters
        How rows are related. Intervals follow all of it, whichever folds made the predictions.
    has_effects : bool
        Whether the predictions carry `HeldOut.effects`, for the family's within metric.
    metric : str or callable, optional
        The headline metric: a name, or a loss per row ``f(observed, predicted)``, which is then
        called "loss". By default `default_metric`.

    Attributes
    ----------
    family : str
        With any shape parameter fixed at its estimate under a constant mean, so that one deviance
        scores all predictions.
    default_metric : str
        The family's first metric, or its within metric: a fraction of deviance explained.
    main_metrics : tuple of str
        The headline metric, then the family's.
    metrics : tuple of str
        `main_metrics`, then the supplementary metrics that apply.
    headline : Metric
        The metric that `metric` selects.
    """

    def __init__(
        self,
        X: pd.DataFrame,
        y: FloatArray,
        weights: FloatArray | None = None,
        family: str = "gaussian",
        dependence: Iterable[Any] = (),
        has_effects: bool = False,
        metric: str | LossFunction | None = None,
    ) -> None:
        self.X = X
        self.y = np.asarray(y, dtype=float)
        self.weights = np.ones(len(X)) if weights is None else np.asarray(weights, dtype=float)
        self.dependence = list(dependence)
        outcome = get_family(family).resolve_variant(self.y).fix_null_shape(self.y, self.weights)
        self.family = outcome.specification
        names = [*[outcome.within_metric] * has_effects, *outcome.metrics]
        self.default_metric = names[0]
        if callable(metric):
            self.headline: Metric = replace(CUSTOM_LOSS, function=metric)
        else:
            self.headline = self._require_metric(metric or self.default_metric, names)
        self.main_metrics = tuple(dict.fromkeys([self.headline.name, *names]))
        extras = [m.name for m in SUPPLEMENTARY_METRICS if not m.find_obstacle(outcome, self.y)]
        self.metrics = tuple(dict.fromkeys([*self.main_metrics, *extras]))

    def _require_metric(self, name: str, family_metrics: list[str]) -> Metric:
        """Return the metric `name`, or raise `InputError` if it does not apply to the outcome."""

        def find_obstacle(metric: Metric) -> str:
            if metric.name in family_metrics:
                return ""
            obstacle = metric.find_obstacle(get_family(self.family), self.y)
            return obstacle or "it needs absorbed effects, as in y ~ x | unit" * metric.is_within

        require_names([name], METRICS, "metric")
        if obstacle := find_obstacle(METRICS[name]):
            valid = ", ".join(key for key, metric in METRICS.items() if not find_obstacle(metric))
            raise InputError(f"Cannot use the metric {name!r}: {obstacle}. Use one of: {valid}.")
        return METRICS[name]

    def get_metric(self, name: str | Metric) -> Metric:
        """Return the metric `name`, which must be one of `metrics` unless it is a `Metric`."""
        if isinstance(name, Metric):
            return name
        require_names([name], self.metrics, f"{self.family} metric")
        return self.headline if name == self.headline.name else METRICS[name]

    def select_rows(self, rows: IndexArray) -> Scorer:
        """Return the scorer of `rows` alone, in which they are numbered from 0."""
        subset = copy(self)
        for name in ("_small_counts", "_sufficient_units"):
            vars(subset).pop(name, None)
        subset.X, subset.y, subset.weights = self.X.iloc[rows], self.y[rows], self.weights[rows]
        subset.units = self.units.select_rows(rows)
        return subset

    @cached_property
    def headline_unit(self) -> float:
        """The size of a typical value of the headline metric; 1 for a fraction."""
        unit = self.headline.compute_unit(get_family(self.family), self.y)
        return unit if 0 < unit < np.inf else 1.0

    @property
    def decimals(self) -> int:
        """The decimals with which sentences give the headline metric: 3 for a size near 1."""
        return max(3 - int(np.log10(self.headline_unit)), 0)

    def estimate_variance(self, values: FloatArray, weights: FloatArray) -> VarianceEstimate:
        """Estimate the variance of ``values.sum()`` over the kinds of unit that are numerous."""
        return self._sufficient_units.estimate_variance(values, weights)

    @cached_property
    def units(self) -> ClusterVarianceEstimator:
        """The variance estimator for the declared dependence."""
        return ClusterVarianceEstimator(self.dependence, self.X)

    @cached_property
    def _small_counts(self) -> dict[str, int]:
        return self.units.find_small_cluster_counts()

    @cached_property
    def _sufficient_units(self) -> ClusterVarianceEstimator:
        return self.units.select_units(set(self.units.names) - set(self._small_counts))

    @property
    def unit_description(self) -> str:
        """The names of the units that the intervals treat as independent, for the report."""
        return " and ".join(name for name in self.units.names if name not in self._small_counts)

    @property
    def coverage_note(self) -> str:
        """The report's statement of what the intervals cover."""
        small_count_note = self._format_small_count_note()
        return (
            f"Intervals are 95%, and treat {self.unit_description} as the observations. They "
            "cover the score that the same procedure, trained on as much data and tested as far "
            "from it, would average on fresh data of the same kind. They do not cover a change in "
            f"the population, or dependence that was not declared. {small_count_note}"
        ).strip()

    def score(
        self, held: HeldOut, metric: str | Metric, rows: IndexArray | None = None
    ) -> Estimate:
        """Pool a metric over the tested rows.

        Parameters
        ----------
        held : HeldOut
            The out-of-fold predictions.
        metric : str
            One of `metrics`.
        rows : array of int, optional
            Score only these rows.

        Returns
        -------
        Estimate
        """
        return self.score_metrics(held, [metric], rows)[0]

    def score_metrics(
        self, held: HeldOut, metrics: Sequence[str | Metric], rows: IndexArray | None = None
    ) -> list[Estimate]:
        """Return the `score` of `held` on `rows` in each of `metrics`, which share their errors."""
        fractions, scores = self._normalize_weights([held], rows), []
        shared: dict[bool, tuple[list[FoldErrors], str]] = {}
        for metric in metrics:
            definition, prepared = self.get_metric(metric), self.prepare_predictions(held, metric)
            pooled = self._pool(prepared, definition, fractions)
            if pooled.undefined_reason:
                scores.append(Estimate(np.nan, np.nan, np.nan, pooled.undefined_reason))
                continue
            if definition.is_within not in shared:
                shared[definition.is_within] = self._build_fold_errors([prepared], fractions)
            [errors], units_note = shared[definition.is_within]
            scores.append(self._add_interval(prepared, definition, pooled, errors, units_note))
        return scores

    def extend_for_level_shifts(
        self, score: Estimate, held: HeldOut, metric: str | Metric
    ) -> Estimate:
        """Extend the `score` of `held` as for time folds, whose rows share an error of level."""
        [errors], _ = self._build_fold_errors([held], self._normalize_weights([held], None))
        if np.isnan(score.low) or errors.df == 0:
            return score
        slope = _compute_metric_slope(self.get_metric(metric), score.estimate, errors)
        return _extend_interval(score, compute_level_shift_margin(errors) * slope)

    def _add_interval(
        self,
        held: HeldOut,
        definition: Metric,
        pooled: PooledMetric,
        errors: FoldErrors,
        units_note: str,
    ) -> Estimate:
        margin, note = _compute_margin(definition, pooled.influence, [errors], pooled.leverage)
        limits = definition.compute_limits(pooled.value, margin)
        if np.isnan(limits[0]):
            note = note or f"An {definition.label} of exactly {pooled.value:.0f} has no interval."
        result = Estimate(pooled.value, *limits, f"{units_note} {note}".strip())
        if pooled.leverage is not None:
            wide_margin = margin * _compute_tail_factor(pooled.leverage, errors)
            result = replace(result, high=definition.compute_limits(pooled.value, wide_margin)[1])
        if definition.has_fitted_null:
            shift = (1 - result.high) * compute_null_optimism(errors, get_family(self.family))
            result = replace(result, high=result.high + shift)
        if errors.has_time_folds:
            slope = _compute_metric_slope(definition, pooled.value, errors)
            result = _extend_interval(result, compute_level_shift_margin(errors) * slope)
        return result

    def difference(
        self, a: HeldOut, b: HeldOut, metric: str, rows: IndexArray | None = None
    ) -> Estimate:
        """Compute the paired difference of two scores, on the rows that both tested.

        Parameters
        ----------
        a, b : HeldOut
            The out-of-fold predictions to compare.
        metric, rows
            As in `score`.

        Returns
        -------
        Estimate
            The score of `a` minus that of `b`.
        """
        return self._compare(a, b, metric, rows, is_gap=False)

    def gain(self, a: HeldOut, b: HeldOut, metric: str, rows: IndexArray | None = None) -> Estimate:
        """Compute how much better one set of predictions scores, on the rows that both tested.

        Parameters
        ----------
        a, b : HeldOut
            The out-of-fold predictions of a model, and of its baseline.
        metric, rows
            As in `score`.

        Returns
        -------
        Estimate
            Positive if `a` is better: higher in R², lower in a loss, or closer to a target.
        """
        definition = self.get_metric(metric)
        if definition.has_target:
            return self._compare_distances(a, b, definition, rows)
        result = self.difference(a, b, metric, rows)
        return result if definition.ideal > 0 else result.negate()

    def compute_point_gain(self, a: HeldOut, b: HeldOut, metric: str) -> float:
        """Compute the estimate of `gain` without the cost of its interval.

        Parameters
        ----------
        a, b, metric
            As in `gain`.

        Returns
        -------
        float
            NaN if either score is undefined.
        """
        definition, fractions = self.get_metric(metric), self._normalize_weights([a, b], None)
        a, b = (self.prepare_predictions(held, metric) for held in (a, b))
        first, second = self._pool_pair([a, b], definition, fractions)
        if first.undefined_reason or second.undefined_reason:
            return np.nan
        return float(definition.compute_merit(first.value) - definition.compute_merit(second.value))

    def gap(
        self,
        shuffled: HeldOut,
        held: HeldOut,
        metric: str | Metric,
        rows: IndexArray | None = None,
        *,
        paired_with: Sequence[HeldOut] = (),
    ) -> Estimate:
        """Compute the optimism of one model's score under shuffled folds.

        Parameters
        ----------
        shuffled, held : HeldOut
            Its predictions under shuffled folds and under a scheme.
        metric, rows
            As in `score`.
        paired_with : list of HeldOut
            AUC ranks only the pairs that share a fold in `shuffled`, `held` and all of these.

        Returns
        -------
        Estimate
            Positive if `shuffled` scores better.
        """
        definition = self.get_metric(metric)
        if definition.has_target:
            return self._compare_distances(shuffled, held, definition, rows)
        result = self._compare(held, shuffled, metric, rows, is_gap=True, others=paired_with)
        return result.negate() if definition.ideal > 0 else result

    def find_dominant_unit(
        self, held: HeldOut, metric: str, units: IndexArray
    ) -> tuple[int, float] | None:
        """Find the unit that makes over half of the loss behind a score.

        Parameters
        ----------
        held : HeldOut
            The out-of-fold predictions.
        metric : str
            One of `metrics`.
        units : array of int
            Each row's unit code.

        Returns
        -------
        (int, float) or None
            The unit's code and its fraction of the loss. None unless `metric` is made from
            non-negative losses.
        """
        if not isinstance(definition := self.get_metric(metric), LossMetric):
            return None
        held = self.prepare_predictions(held, metric)
        rows = ScoredRows(held, get_family(self.family), self.y, self.weights)
        losses = np.bincount(units[held.row], rows.entry_weights * definition.compute_losses(rows))
        # Of two units, one always makes half of the error.
        if np.count_nonzero(losses) <= 2 or losses.min() < 0 or not losses.max() > losses.sum() / 2:
            return None
        return int(losses.argmax()), float(losses.max() / losses.sum())

    def prepare_predictions(self, held: HeldOut, metric: str | Metric) -> HeldOut:
        """Return `held` as `metric` scores it: a within metric conditions on the new levels."""
        if not self.get_metric(metric).is_within:
            return held
        return held.condition_on_new_levels(self.family, self.y, self.weights)

    def _pool(self, held: HeldOut, metric: Metric, fractions: FloatArray) -> PooledMetric:
        return compute_pooled_metric(held, metric, get_family(self.family), self.y, fractions)

    def _pool_pair(
        self, held_outs: list[HeldOut], metric: Metric, fractions: FloatArray
    ) -> tuple[PooledMetric, PooledMetric]:
        """Pool the first two of `held_outs`. Values that differ only by rounding are made equal."""
        aligned = intersect_folds(held_outs) if metric.pairs_within_folds else held_outs
        first, second = (self._pool(held, metric, fractions) for held in aligned[:2])
        if np.isclose(first.value, second.value, rtol=ROUNDING_TOLERANCE, atol=0):
            second = replace(second, value=first.value)
        return first, second

    def _compare_distances(
        self, a: HeldOut, b: HeldOut, metric: Metric, rows: IndexArray | None
    ) -> Estimate:
        """Return how much closer to the metric's target `a` is than `b`.

        The interval joins those for each side of the target on which either score may lie.
        """
        fractions = self._normalize_weights([a, b], rows)
        first, second = self._pool_pair([a, b], metric, fractions)
        if reason := first.undefined_reason or second.undefined_reason:
            return Estimate(np.nan, np.nan, np.nan, reason)
        errors, units_note = self._build_fold_errors([a, b], fractions)

        def list_signs(pooled: PooledMetric) -> list[int]:
            margin = _compute_margin(metric, pooled.influence, errors)[0]
            return [sign for sign in (-1, 1) if not sign * (pooled.value - metric.ideal) < -margin]

        limits = []
        for sign_a, sign_b in product(list_signs(first), list_signs(second)):
            value = sign_b * (second.value - metric.ideal) - sign_a * (first.value - metric.ideal)
            influence = sign_b * second.influence - sign_a * first.influence
            margin, note = _compute_margin(metric, influence, errors)
            limits += [value - margin, value + margin]
        # Two distances differ by no more than the scores do.
        margin = _compute_margin(metric, first.influence - second.influence, errors)[0]
        bound = abs(first.value - second.value) + margin
        low, high = np.clip([np.min(limits), np.max(limits)], -bound, bound)
        gain = float(metric.compute_merit(first.value) - metric.compute_merit(second.value))
        return Estimate(gain, float(low), float(high), f"{units_note} {note}".strip())

    def _compare(
        self,
        a: HeldOut,
        b: HeldOut,
        metric: str | Metric,
        rows: IndexArray | None,
        is_gap: bool,
        others: Sequence[HeldOut] = (),
    ) -> Estimate:
        definition, fractions = self.get_metric(metric), self._normalize_weights([a, b], rows)
        a, b = (self.prepare_predictions(held, metric) for held in (a, b))
        first, second = self._pool_pair([a, b, *others], definition, fractions)
        if reason := first.undefined_reason or second.undefined_reason:
            return Estimate(np.nan, np.nan, np.nan, reason)
        influence = first.influence - second.influence
        (errors_a, errors_b), units_note = self._build_fold_errors([a, b], fractions)
        margin, note = _compute_margin(definition, influence, [errors_a, errors_b], first.leverage)
        limits = definition.compute_difference_limits(first.value, second.value, margin)
        result = Estimate(first.value - second.value, *limits, f"{units_note} {note}".strip())
        if first.leverage is not None and not is_gap:
            wide_margin = margin * _compute_tail_factor(first.leverage, errors_a)
            low, high = definition.compute_difference_limits(first.value, second.value, wide_margin)
            result = _extend_interval(
                result, (high if result.estimate > 0 else low) - result.estimate
            )
        slopes = (
            _compute_metric_slope(definition, first.value, errors_a),
            -_compute_metric_slope(definition, second.value, errors_b),
        )
        if is_gap:
            upper_margin = (result.high if slopes[0] > 0 else result.low) - result.estimate
            gap_margin = compute_gap_margin(errors_b, errors_a) * slopes[0]
            total_margin = np.hypot(upper_margin, gap_margin)
            result = _extend_interval(result, total_margin * np.sign(slopes[0]))
        if errors_a.has_time_folds or errors_b.has_time_folds:
            time_folds = errors_a if errors_a.has_time_folds else errors_b
            # Extend towards a worse score for the model with the larger error of level.
            level_a, level_b = map(time_folds.compute_level, (errors_a.error, errors_b.error))
            level_margin = compute_level_difference_margin(time_folds, errors_a, errors_b)
            result = _extend_interval(result, level_margin * slopes[level_a < level_b])
        return result

    def _build_fold_errors(
        self, held_outs: list[HeldOut], fractions: FloatArray
    ) -> tuple[list[FoldErrors], str]:
        """Return the errors with their units, and a note if some kind of unit is left out.

        A kind with too few units is conditioned on, unless the folds hold it out.
        """
        fold_errors = [
            FoldErrors.from_held_out(held, self.y, fractions, self.units) for held in held_outs
        ]
        if not self._small_counts or any(
            set(errors.held_out_units) & set(self._small_counts) for errors in fold_errors
        ):
            return fold_errors, ""
        reduced = [replace(errors, units=self._sufficient_units) for errors in fold_errors]
        return reduced, self._format_small_count_note()

    def _format_small_count_note(self) -> str:
        if not self._small_counts:
            return ""
        counts = " and ".join(f"{count} {name}" for name, count in self._small_counts.items())
        return (
            f"The {counts} are too few to generalise from. Intervals cover new "
            f"{self.unit_description} "
            "within these same ones, and folds that hold them out get no interval."
        )

    def _normalize_weights(self, held_outs: list[HeldOut], rows: IndexArray | None) -> FloatArray:
        """Return weights that sum to 1 over those of `rows` that all of `held_outs` tested."""
        weights = self.weights
        for indices in [held.row for held in held_outs] + ([] if rows is None else [rows]):
            masked = np.zeros(len(weights))
            masked[indices] = weights[indices]
            weights = masked
        return weights / (weights.sum() or 1)


def _compute_margin(
    metric: Metric,
    influence: FloatArray,
    errors: list[FoldErrors],
    leverage: FloatArray | None = None,
) -> tuple[float, str]:
    """Return the half-width of a symmetric interval, and a note if the units are few."""
    folds = [item.fold for item in errors]
    distinct = folds[:1] if np.array_equal(folds[0], folds[-1]) else folds
    variance = errors[0].units.estimate_variance(influence, errors[0].weights, distinct)
    note = _format_unit_note(variance)
    if leverage is not None and not variance.has_too_few_units:
        weights = np.where(errors[0].weights > 0, np.maximum(leverage, 1e-300), 0)
        ratio = errors[0].units.estimate_variance(influence, weights, distinct)
        variance = replace(ratio, df=min(variance.df, max(ratio.df, MIN_EFFECTIVE_UNIT_COUNT - 1)))
    noise = 0 if metric.is_linear else max(item.estimate_copied_noise() for item in errors)
    margin = _adjust_df_for_heavy_tails(variance).compute_margin()
    return margin * (1 + 2 * noise) ** 0.5, note


def _compute_tail_factor(leverage: FloatArray, errors: FoldErrors) -> float:
    """Return the factor on a within score's upper margin, from its denominator's relative error.

    A sample that lacks the rare rows with the most to explain understates both the score and its
    variance.
    """
    variance = errors.units.estimate_variance(leverage - errors.weights, errors.weights).variance
    return 1 + min(4 * variance**0.5, MAX_SKEW)


def _compute_metric_slope(metric: Metric, value: float, errors: FoldErrors) -> float:
    """Approximate the metric's derivative in the squared error."""
    squared = float(np.sum(errors.weights @ errors.error**2))
    return metric.compute_slope(value, squared) if squared else 0.0


def _extend_interval(result: Estimate, step: float) -> Estimate:
    """Extend the interval, if it is defined, to contain the estimate plus `step`."""
    if np.isnan(result.low):
        return result
    end = float(result.estimate + step)
    return replace(result, low=min(result.low, end), high=max(result.high, end))


def _adjust_df_for_heavy_tails(variance: VarianceEstimate) -> VarianceEstimate:
    """Remove up to half of the degrees of freedom, as far as the variance lies between units.

    A unit's loss is then the square of one shared error, which is heavy-tailed.
    """
    if variance.has_too_few_units or variance.variance <= variance.row_variance:
        return variance
    df_fraction = (1 + variance.row_variance / variance.variance) / 2
    return replace(variance, df=min(variance.df, max(variance.df * df_fraction, 2.5)))


def _format_unit_note(variance: VarianceEstimate) -> str:
    effective = variance.df + 1
    units = f"{variance.count if variance.count > 1 else 'one of the'} {variance.unit}"
    if effective < 0.8 * variance.count:
        units += f", worth {effective:.1f} equal and separate ones"
    if variance.has_too_few_units:
        return f"Too few units for an interval: the tested rows hold {units}."
    if effective < ROUGH_INTERVAL_UNIT_COUNT:
        return f"Intervals are rough: they rest on only {units}."
    return ""
