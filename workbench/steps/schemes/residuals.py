"""The hypothesis' residuals, as inputs to the dependence diagnostics."""

from functools import cached_property

import numpy as np
import pandas as pd

from cv_schemes.dependence.base import SIGNIFICANCE_LEVEL, Dependence, DependenceStatistic
from cv_schemes.dependence.registry import build_dependences
from cv_schemes.diagnostics import Duplicates
from cv_schemes.errors import InputError
from cv_schemes.families import get_family
from cv_schemes.splitters import Splitter, make_inner_splits
from cv_schemes.typing import FloatArray
from model_zoo.cross_validation import predict_mean
from workbench.study import Study


class Residuals:
    """Pearson residuals of a study's hypothesis, computed on first use.

    Parameters
    ----------
    study : Study
    """

    def __init__(self, study: Study) -> None:
        self.study = study

    @cached_property
    def mean(self) -> FloatArray:
        """The hypothesis' predictions when it is fitted to all rows.

        A user's model may interpolate its training rows, so its held-out predictions are used:
        those of the primary scheme, and those of shuffled folds for rows that it does not test.
        """
        study = self.study
        if not study.has_model:
            return predict_mean(study.fit("hypothesis"), study.X)
        mean = pd.DataFrame()
        for scheme in dict.fromkeys([study.scheme_name, "random"]):
            evaluation = study.evaluate(["hypothesis"], scheme)["hypothesis"]
            if (held := evaluation.held_out) is not None:
                mean = mean.combine_first(pd.DataFrame(held.predicted).groupby(held.row).mean())
            if len(mean) == len(study.y):
                break
        if mean.empty:
            raise InputError(f"Your model cannot be fitted in {evaluation.failure}")
        values = mean.reindex(range(len(study.y))).fillna(mean.mean()).to_numpy(dtype=float)
        return values[:, 0] if values.shape[1] == 1 else values

    @cached_property
    def fitted(self) -> FloatArray:
        """The residuals of that fit."""
        return self._compute_pearson(self.mean)

    @cached_property
    def predictors(self) -> list[FloatArray]:
        """The formula's numeric variables, in which the mean may be nonlinear."""
        columns = [self.study.X[name] for name in self.study.variables]
        return [c.to_numpy(dtype=float) for c in columns if pd.api.types.is_numeric_dtype(c)]

    @cached_property
    def duplicates(self) -> Duplicates:
        """The rows that are equal in the outcome, the variables and the absorbed factors."""
        columns = dict.fromkeys([*self.study.variables, *self.study.formula.absorbed_columns])
        return Duplicates(self.study.X[list(columns)], self.study.y)

    def list_dependences(self, splitters: list[Splitter]) -> list[Dependence]:
        """Build the dependences that some splitters declare among the study's rows.

        Parameters
        ----------
        splitters : list of Splitter

        Returns
        -------
        list of Dependence
        """
        return build_dependences(splitters, self.study.X, context=self.study.dependence)

    def is_absorbed(self, dependence: Dependence) -> bool:
        """Return whether the formula absorbs an effect for each group of `dependence`.

        Parameters
        ----------
        dependence : Dependence

        Returns
        -------
        bool
        """
        absorbed = map(set, self.study.formula.absorbed)
        return dependence.is_grouping and set(dependence.columns) in absorbed

    def compute_for_dependence(self, dependence: Dependence) -> FloatArray:
        """Return the residuals in which to measure one kind of dependence.

        A formula with an effect per group absorbs the group dependence, so its errors on held-out
        groups are used instead, unless the score is a within score, which omits those effects.

        Parameters
        ----------
        dependence : Dependence

        Returns
        -------
        ndarray of float
            One residual per row.
        """
        study = self.study
        has_effect = set(dependence.columns) <= set(study.formula.columns)
        has_effect &= not study.has_model  # Its residuals are held-out errors already.
        if not (dependence.is_grouping and has_effect) or self.is_absorbed(dependence):
            return self.fitted
        splits = make_inner_splits(dependence.splitter, study.X)
        held = splits and study.evaluate(["hypothesis"], splits=splits)["hypothesis"].held_out
        if not held:
            return self.fitted
        mean = self.mean.copy()
        mean[held.row] = held.predicted
        return self._compute_pearson(mean)

    def find_dependence(self, splitter: Splitter) -> DependenceStatistic | None:
        """Test for the dependence that a splitter declares, after removing trends.

        Parameters
        ----------
        splitter : Splitter

        Returns
        -------
        DependenceStatistic or None
            The first significant statistic.
        """
        dependences = self.list_dependences([splitter])
        for dependence in dependences:
            values = self.compute_for_dependence(dependence)
            level = SIGNIFICANCE_LEVEL / len(dependences)
            if statistic := dependence.find_dependence(values, self.predictors, level):
                return statistic
        return None

    def _compute_pearson(self, mean: FloatArray) -> FloatArray:
        family = get_family(self.study.scorer.family)
        if family.is_multiclass:
            return family.compute_residuals(self.study.y, mean)
        trials = self.study.dataset.trials
        variance = family.variance(mean) / (1 if trials is None else trials)
        # The floor keeps one confident misprediction from outweighing all other rows.
        return (self.study.y - mean) / np.sqrt(np.maximum(variance, variance.mean() / 20 or 1))
