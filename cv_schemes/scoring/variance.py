"""The variance of a sum of per-row values, under the declared dependence."""

from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

from cv_schemes.dependence.units import UnitSource, compute_fold_agreement, cross_codes
from cv_schemes.typing import FloatArray, IndexArray

# A few large blocks widen intervals by about 10%, and contain long-range correlation.
BLOCK_COUNT = 15
# With few folds, their variance often exceeds the units' by this factor through sampling alone.
FOLD_VARIANCE_TOLERANCE = 1.5
MIN_UNIT_COUNT = 5
MIN_EFFECTIVE_UNIT_COUNT = 3
# Folds that ignore a kind of unit have an agreement near 0; five time spans have about 0.3.
MIN_AGREEMENT = 0.1


@dataclass(frozen=True)
class VarianceEstimate:
    """The variance of a sum, and its degrees of freedom.

    Attributes
    ----------
    variance, df : float
    count, unit : int, str
        The number and name of the units with the smallest effective count, which sets `df`.
    row_variance : float
        The variance if rows were independent.
    between_folds : tuple of (variance, df)
        Further components, from rows that share a fitted model.
    """

    variance: float
    df: float
    count: int
    unit: str
    row_variance: float
    between_folds: tuple[tuple[float, int], ...] = ()

    @property
    def has_too_few_units(self) -> bool:
        """Whether the units are too few, or too unequal, to support an interval."""
        return self.count < MIN_UNIT_COUNT or self.df + 1 < MIN_EFFECTIVE_UNIT_COUNT

    def compute_margin(self, level: float = 0.95) -> float:
        """Return the half-width of a t interval at `level`: at least that of independent rows.

        It is NaN if the units are too few.
        """
        if self.has_too_few_units:
            return np.nan
        probability = (1 + level) / 2
        parts = [(self.variance, self.df), *self.between_folds]
        squared = sum(stdtrit(df, probability) ** 2 * variance for variance, df in parts)
        return float(max(squared, ndtri(probability) ** 2 * self.row_variance) ** 0.5)


@dataclass(frozen=True)
class _Membership:
    """Rows and the units that they belong to. A row of dyadic data belongs to two."""

    rows: IndexArray
    codes: IndexArray
    sign: int = 1

    def sum_by_unit(self, values: FloatArray) -> FloatArray:
        return np.bincount(self.codes, values[self.rows])

    def compute_jackknife(self, values: FloatArray, weights: FloatArray) -> float:
        """Return the signed delete-one-unit jackknife variance, which corrects for large units."""
        unit_weights = self.sum_by_unit(weights)
        count = max(int(np.count_nonzero(unit_weights)), 1)
        deviations = self.sum_by_unit(values) / np.maximum(1 - unit_weights, 1e-3)
        return self.sign * float(deviations @ deviations) * (count - 1) / count

    def intersect(self, partition: IndexArray) -> _Membership:
        if self.codes is self.rows:
            return replace(self, sign=-self.sign)
        return _Membership(self.rows, cross_codes(self.codes, partition[self.rows]), -self.sign)


class ClusterVarianceEstimator:
    """A multiway cluster jackknife (Cameron, Gelbach and Miller 2011).

    Two rows may be correlated if they share a unit of any `Dependence.unit_source`.

    Parameters
    ----------
    dependence : list of Splitter
        How rows are related. If empty, each row is a unit.
    X : DataFrame
        Holds the columns that `dependence` names.
    """

    def __init__(self, dependence: Iterable[Any], X: pd.DataFrame) -> None:
        # Imported late, since prediction loads this package but estimates no variance.
        from cv_schemes.dependence.registry import build_dependences

        self._row_count = len(X)
        self._sources = [item.unit_source for item in build_dependences(dependence, X)]
        self._cached_terms: tuple[IndexArray, _ClusterTerms] | None = None

    @property
    def names(self) -> list[str]:
        """The plural names of the kinds of unit."""
        return [source.name for source in self._sources] or ["rows"]

    @cached_property
    def _partitions(self) -> dict[str, IndexArray]:
        """Each row's unit, for the kinds that give it exactly one."""
        return {s.name: _encode_partition(s) for s in self._sources if s.is_partition}

    def find_held_out_units(self, fold: IndexArray, is_tested: FloatArray) -> list[str]:
        """Return the names of the units that the codes `fold` hold out among the tested rows."""
        agreement = partial(compute_fold_agreement, fold=fold, is_tested=is_tested)
        return [n for n, codes in self._partitions.items() if agreement(codes) > MIN_AGREEMENT]

    def find_small_cluster_counts(self) -> dict[str, int]:
        """Return the unit counts that are too small for an interval, if another kind's is not."""
        if len(self._sources) < 2:
            return {}
        counts = {}
        for name in self._partitions:
            estimate = self.select_units([name]).estimate_variance(np.zeros(self._row_count))
            if estimate.has_too_few_units:
                counts[name] = estimate.count
        return counts if len(counts) < len(set(self.names)) else {}

    def select_units(self, names: Iterable[str]) -> ClusterVarianceEstimator:
        """Return a copy that has only the kinds of unit in `names`."""
        subset, selected = copy(self), set(names)
        subset._sources = [source for source in self._sources if source.name in selected]
        subset._cached_terms = None
        subset._partitions = {k: v for k, v in self._partitions.items() if k in selected}
        return subset

    def select_rows(self, rows: IndexArray) -> ClusterVarianceEstimator:
        """Return a copy for `rows` alone, in which they are numbered from 0."""
        subset = copy(self)
        vars(subset).pop("_partitions", None)
        subset._sources = [item._replace(values=item.values[rows]) for item in self._sources]
        subset._row_count, subset._cached_terms = len(rows), None
        return subset

    def freeze_blocks(self) -> ClusterVarianceEstimator:
        """Return a copy whose subsets keep these blocks of time or space, and cut no finer ones."""
        frozen = copy(self)
        frozen._sources = [
            UnitSource(item.name, _encode_partition(item)) if item.is_continuous else item
            for item in self._sources
        ]
        return frozen

    def estimate_variance(
        self,
        values: FloatArray,
        weights: FloatArray | None = None,
        folds: Sequence[IndexArray] = (),
    ) -> VarianceEstimate:
        """Estimate the variance of ``values.sum()``.

        Parameters
        ----------
        values : array, one per row
            Centred and weighted: for a weighted mean, ``w * (x - mean) / w.sum()``.
        weights : array, one per row, optional
            Each row's weight in the estimate. Rows of weight 0 are excluded.
        folds : list of arrays, optional
            The fold that tested each row, if the values come from out-of-fold predictions.

        Returns
        -------
        VarianceEstimate
        """
        weights = np.ones(self._row_count) if weights is None else weights
        rows = np.flatnonzero(weights > 0)
        cached = self._cached_terms
        if cached is None or not np.array_equal(cached[0], rows):
            cached = self._cached_terms = rows, _ClusterTerms(self._sources, rows)
        terms, values, fractions = cached[1], values[rows], weights[rows] / weights.sum()
        between_folds = tuple(
            terms.compute_between_fold_variance(fold[rows], values, fractions) for fold in folds
        )
        return replace(terms.estimate_variance(values, fractions), between_folds=between_folds)


def _encode_partition(source: UnitSource, rows: IndexArray | slice = slice(None)) -> IndexArray:
    return pd.factorize(source.compute_codes(BLOCK_COUNT, rows))[0]


class _ClusterTerms:
    """Inclusion-exclusion terms that count each related pair of `rows` once."""

    def __init__(self, sources: list[UnitSource], rows: IndexArray) -> None:
        indices = np.arange(len(rows))
        self.row_units = _Membership(indices, indices)
        self.units: dict[str, _Membership] = {}
        self.terms: list[_Membership] = []
        self.lower_bounds: list[_Membership] = []
        for source in sorted(sources, key=lambda source: source.is_partition):
            if source.is_partition:
                self._add_partition(source.name, _encode_partition(source, rows))
            else:
                self._add_dyads(source.name, source.values[rows])
        if not sources:
            self.units["rows"] = self.row_units
            self.terms.append(self.row_units)

    def _add_partition(self, name: str, codes: IndexArray) -> None:
        self.units[name] = units = _Membership(self.row_units.rows, codes)
        self.terms += [units, *(term.intersect(codes) for term in self.terms)]
        self.lower_bounds.append(units)

    def _add_dyads(self, name: str, endpoints: IndexArray) -> None:
        indices = self.row_units.rows
        low, high = endpoints.min(axis=1), endpoints.max(axis=1)
        pair_rows, pair = np.flatnonzero(low != high), cross_codes(low, high)
        self.units[name] = _Membership(np.r_[indices, pair_rows], np.r_[low, high[pair_rows]])
        self.terms.append(self.units[name])
        if len(pair_rows):
            self.terms.append(_Membership(pair_rows, pair[pair_rows], sign=-1))
        self.lower_bounds.append(_Membership(indices, pair))

    def compute_between_fold_variance(
        self, fold: IndexArray, values: FloatArray, weights: FloatArray
    ) -> tuple[float, int]:
        """Return the between-fold variance that the units do not explain, and its df."""
        between = _Membership(self.row_units.rows, fold).compute_jackknife(values, weights)
        explained = -sum(
            term.intersect(fold).compute_jackknife(values, weights) for term in self.terms
        )
        excess = between - FOLD_VARIANCE_TOLERANCE * max(explained, 0)
        return max(excess, 0), max(int(np.count_nonzero(np.bincount(fold))), MIN_UNIT_COUNT) - 1

    def estimate_variance(self, values: FloatArray, weights: FloatArray) -> VarianceEstimate:
        combined = sum(term.compute_jackknife(values, weights) for term in self.terms)
        # Subtracting overlaps can undershoot through sampling error.
        bounds = [bound.compute_jackknife(values, weights) for bound in self.lower_bounds]
        sizes = {name: units.sum_by_unit(weights) for name, units in self.units.items()}
        # The weights add up to 2 for dyadic rows, whose nodes thus count as half a unit each.
        effective = {name: size.sum() / (size @ size) for name, size in sizes.items()}
        limiting = min(effective, key=effective.__getitem__)
        return VarianceEstimate(
            variance=max([combined, *bounds]),
            df=float(effective[limiting] - 1),
            count=int(np.count_nonzero(sizes[limiting])),
            unit=limiting,
            row_variance=self.row_units.compute_jackknife(values, weights),
        )
