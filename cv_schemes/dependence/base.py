"""The interface of a kind of dependence. To add one, subclass it and list it in `registry`."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
import pandas as pd

from cv_schemes.dependence.covariances import Covariance
from cv_schemes.dependence.distances import DistanceScale, LevelScale
from cv_schemes.dependence.kernels import CovarianceKernel
from cv_schemes.dependence.units import UnitSource
from cv_schemes.diagnostics.correlation import Correlation, compute_intraclass_correlation
from cv_schemes.diagnostics.detrending import Curve, build_predictor_curves, remove_trends
from cv_schemes.typing import FloatArray, IndexArray, Split

# With many rows, a negligible correlation is still significant.
MIN_CORRELATION = 0.02
# Strict, because no trend is removed perfectly.
SIGNIFICANCE_LEVEL = 0.01
# Correlation crosses the borders of blocks, so a refitting jackknife uses a few large ones.
JACKKNIFE_BLOCK_COUNT = 12


class DependenceStatistic(NamedTuple):
    """A residual `correlation`, with the report's words for it and for the rows it is `between`."""

    statistic: str
    between: str
    correlation: Correlation


class UnscoredUse(NamedTuple):
    """A `use` of a model that a declaration does not score, and the setting that would."""

    use: str
    setting: str
    value: Any


class Dependence(ABC):
    """One declared kind of dependence among the rows of `X`.

    Other code calls its methods and reads its attributes, and never tests its class. Columns are
    read on first use. Every `residuals` argument has one entry per row of `X`.

    Parameters
    ----------
    splitter : Splitter
        The declaration, neither crossed nor stratified.
    X : DataFrame
        Holds the splitter's columns.
    panel : Dependence, optional
        The groups that are observed repeatedly, if the data are a panel.

    Attributes
    ----------
    flag, splitter_class_name : str
        How to declare it, on the command line and in Python.
    column_type : {"id", "node", "number", "time"}
        How its columns are parsed.
    is_grouping : bool
        Whether its columns form a factor, whose levels a model can give their own effects.
    has_clusters : bool
        Whether `unit_codes` are natural clusters, and not arbitrary blocks.
    subsample_block_count : int
        The number of blocks that a forest draws from, if `unit_source` is continuous.
    """

    flag: ClassVar[str]
    splitter_class_name: ClassVar[str]
    column_type: ClassVar[Literal["id", "node", "number", "time"]] = "id"
    is_grouping: ClassVar[bool] = False
    has_clusters: ClassVar[bool] = False
    subsample_block_count: ClassVar[int] = 15

    def __init__(self, splitter: Any, X: pd.DataFrame, panel: Dependence | None = None) -> None:
        self.splitter, self.X, self.panel = splitter, X, panel
        self.columns: list[str] = splitter.columns

    @cached_property
    def unit_codes(self) -> IndexArray:
        """Each row's unit, as the splitter codes it."""
        return self.splitter.units(self.X)

    @property
    @abstractmethod
    def unit_source(self) -> UnitSource:
        """The units that variances of scores treat as independent."""

    @abstractmethod
    def build_kernel(self, residuals: FloatArray) -> CovarianceKernel:
        """Return the kernel of a sandwich covariance, with its bandwidth set by `residuals`."""

    @abstractmethod
    def fit_covariance(self, residuals: FloatArray) -> Covariance:
        """Return a `Covariance` that matches the moments of `residuals`.

        It misses what the model has absorbed, and any correlation that all rows share.
        """

    @abstractmethod
    def _measure_correlations(
        self, residuals: FloatArray, fast: bool
    ) -> Iterable[DependenceStatistic]:
        """Return this kind's statistics, including undefined (NaN) ones."""

    def _build_trend_curves(self, predictors: Sequence[FloatArray]) -> list[Curve]:
        """Return the smooth trends that could be mistaken for this kind of dependence."""
        return build_predictor_curves(predictors, self.unit_codes)

    @property
    def distance_scale(self) -> DistanceScale:
        """The unit and the labels of `measure_distances`."""
        name = f"{' x '.join(map(repr, self.columns))} group"
        return LevelScale("Relation to the training data", (f"known {name}", f"new {name}"))

    def measure_distances(self, train: IndexArray, test: IndexArray) -> FloatArray:
        """Measure how far each test row is from the training data.

        Parameters
        ----------
        train, test : array of int
            The row indices of one split, of any scheme.

        Returns
        -------
        array of float
            One per test row, on `distance_scale`. By default 0 if the row's unit has a training
            row, and otherwise 1.
        """
        is_new = np.ones(self.unit_codes.max() + 1)
        is_new[self.unit_codes[train]] = 0
        return is_new[self.unit_codes[test]]

    def measure_target_distances(self) -> FloatArray | None:
        """Return the distance from each declared prediction target to all the rows, if any."""
        return None

    def make_buffered_splits(self, buffer: float) -> list[Split]:
        """Return splits whose test rows are farther than `buffer` from their training rows.

        A training set may be small or empty. `InputError` means that no such folds exist.
        """
        return []

    def make_missing_level_splits(self) -> list[Split]:
        """Return splits for the levels of `distance_scale` that the declared folds do not test."""
        return []

    def list_unscored_uses(self) -> list[UnscoredUse]:
        """Return the uses that other settings of this declaration would score."""
        return []

    def compute_subsample_units(self) -> IndexArray:
        """Return the units that a forest draws: a column of codes from 0, or two for dyads."""
        codes = self.unit_source.compute_codes(self.subsample_block_count)
        return pd.factorize(codes.ravel(), sort=True)[0].reshape(len(self.X), -1)

    def compute_jackknife_units(self) -> IndexArray:
        """Return one code per row, for a jackknife that refits without each unit."""
        codes = self.unit_source.compute_codes(JACKKNIFE_BLOCK_COUNT)
        return codes if codes.ndim == 1 else self.unit_codes

    def compute_correlograms(self, residuals: FloatArray) -> dict[str, Any]:
        """Return the ``autocorrelation`` or ``variogram`` of `residuals`, if this kind has one."""
        return {}

    def compute_statistics(
        self, residuals: FloatArray, *, fast: bool = False
    ) -> list[DependenceStatistic]:
        """Measure the correlation of related rows.

        Parameters
        ----------
        residuals : array
        fast : bool
            Whether design effects may count nearest neighbours only.

        Returns
        -------
        list of DependenceStatistic
            Those that are defined on these rows.
        """
        statistics = self._measure_correlations(residuals, fast)
        return [item for item in statistics if not np.isnan(item.correlation.estimate)]

    def find_dependence(
        self,
        residuals: FloatArray,
        predictors: Sequence[FloatArray] = (),
        level: float = SIGNIFICANCE_LEVEL,
    ) -> DependenceStatistic | None:
        """Test for correlation that no smooth trend explains.

        A misspecified mean correlates residuals even when errors are independent, so trends over
        time, space and the predictors are removed first.

        Parameters
        ----------
        residuals : array
        predictors : list of arrays
            The model's numeric variables.
        level : float
            The significance level, before Bonferroni's correction.

        Returns
        -------
        DependenceStatistic or None
            The largest significant correlation.
        """
        detrended = remove_trends(residuals, self._build_trend_curves(predictors))
        statistics = self.compute_statistics(detrended, fast=True)
        significant = [
            item
            for item in statistics
            if item.correlation.p_value * len(statistics) < level
            and item.correlation.estimate > MIN_CORRELATION
        ]
        return max(significant, key=lambda item: item.correlation.estimate, default=None)

    def _format_columns(self) -> str:
        return ", ".join(map(str, self.columns))

    @staticmethod
    def _measure_within(unit: str, residuals: FloatArray, codes: IndexArray) -> DependenceStatistic:
        correlation = compute_intraclass_correlation(residuals, codes)
        return DependenceStatistic("intraclass correlation", f"rows of one {unit}", correlation)


def clip_fraction(value: float) -> float:
    """Return `value` clipped to [0, 1], or 0 if it is NaN."""
    return float(np.clip(np.nan_to_num(value), 0, 1))
