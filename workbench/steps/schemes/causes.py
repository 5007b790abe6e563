"""Controls that attribute the gap between shuffled folds and a scheme to a cause."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from cv_schemes.dependence.base import DependenceStatistic
from cv_schemes.dependence.registry import list_group_columns
from cv_schemes.dependence.units import is_nested
from cv_schemes.diagnostics.duplicates import count_exposed_rows
from cv_schemes.families import get_family
from cv_schemes.links import MIN_MEAN
from cv_schemes.optimism.empirical import OptimismGap, find_common_test_rows
from cv_schemes.scoring import HeldOut
from cv_schemes.splitters import GroupFolds
from cv_schemes.typing import FloatArray, IndexArray, Split
from workbench.steps.schemes.diagnostics import Diagnosis
from workbench.steps.schemes.undeclared import iter_id_candidates
from workbench.study import Study

# A control names a cause if it removes at least this fraction of the gap's structure.
MIN_EXPLAINED_FRACTION = 0.5
MAX_GROUPING_CONTROLS = 3
MAX_CONTROL_FOLDS = 10
# Replacing more predictions than this would close any gap.
MAX_OUTSIDE_FRACTION = 0.2


@dataclass(frozen=True)
class Cause:
    """A gap's cause, with the evidence for it. See `SchemeComparison.causes`."""

    cause: str
    between: str | None = None
    correlation: float = np.nan
    copies: float = np.nan
    control: str | None = None
    through: str | None = None
    explained: float = np.nan


@dataclass
class CauseFinder:
    """Tests candidate causes of one scheme's gaps.

    Parameters
    ----------
    study : Study
    scheme : str
        A key of `study.schemes`.
    diagnostics : Diagnosis
    models : dict
        Names and estimators, by model name.
    """

    study: Study
    scheme: str
    diagnostics: Diagnosis
    models: dict[str, Any]

    def find_cause(
        self,
        model: str,
        gap: OptimismGap,
        shuffled: HeldOut,
        held: HeldOut,
        control: HeldOut | None,
    ) -> Cause:
        """Return the first cause that the evidence supports, direct controls first.

        Parameters
        ----------
        model : str
        gap : OptimismGap
            The model's gap in `Scorer.default_metric`, to which the thresholds refer.
        shuffled, held : HeldOut
            Its predictions under shuffled folds and under the scheme.
        control : HeldOut or None
            Its predictions under size-matched shuffled folds, if those were needed.

        Returns
        -------
        Cause
        """
        scorer, reference = self.study.scorer, shuffled if control is None else control
        metric = scorer.default_metric
        label = gap.classify_cause(scorer.score(held, metric).estimate)
        if label != "unexplained":
            return Cause(label)
        rows = find_common_test_rows([shuffled, held, reference])
        held, reference = (scorer.prepare_predictions(item, metric) for item in (held, reference))
        required = MIN_EXPLAINED_FRACTION * gap.structure.estimate

        def measure_gain(better: HeldOut, worse: HeldOut) -> float:
            return scorer.difference(better, worse, metric, rows).estimate

        for cause, splits in self._groupings:
            evaluation = self.study.evaluate({model: self.models[model]}, "random", splits)[model]
            if evaluation.held_out is not None:
                change = scorer.difference(shuffled, evaluation.held_out, metric, rows)
                if change.low > 0 and change.estimate >= required:
                    return replace(cause, explained=change.estimate)
        explained = measure_gain(self._replace_extrapolations(held, reference), held)
        if explained >= required:
            return Cause("drift or extrapolation", control="range", explained=explained)
        statistic = self._dependence_statistic
        if statistic and gap.is_consistent_with(statistic.correlation.estimate):
            return Cause("leakage", statistic.between, statistic.correlation.estimate)
        explained = measure_gain(self._remove_fold_bias(held, held), held)
        explained -= measure_gain(self._remove_fold_bias(reference, held), reference)
        if explained >= required:
            return Cause("drift or extrapolation", control="level", explained=explained)
        return Cause(label)

    @cached_property
    def _dependence_statistic(self) -> DependenceStatistic | None:
        return self.diagnostics.residuals.find_dependence(self.study.schemes[self.scheme])

    @cached_property
    def _groupings(self) -> list[tuple[Cause, list[Split]]]:
        """Each grouping that only shuffled folds separate, with folds that keep it together."""
        study, groupings = self.study, []
        scheme_splits, shuffled_splits = study.get_splits(self.scheme), study.get_splits("random")
        scheme_units = study.schemes[self.scheme].units(study.X)
        for column, codes in self._iter_group_codes():
            exposed = count_exposed_rows(codes, shuffled_splits)
            remaining = count_exposed_rows(codes, scheme_splits)
            # A control on the scheme's own units, or on coarser ones, would reproduce any gap.
            if 2 * remaining >= exposed or is_nested(scheme_units, codes):
                continue
            fold_count = min(len(shuffled_splits), MAX_CONTROL_FOLDS)
            if column is not None and np.bincount(codes).max() > len(codes) / (4 * fold_count):
                continue
            cv = GroupFolds("key", n_splits=max(fold_count, 2), random_state=study.seed)
            keys = pd.DataFrame({"key": codes})
            if cv.count_min_training_rows(keys):
                cause = Cause("leakage", control="grouping", through=column)
                if column is None:
                    copies = (exposed - remaining) / len(codes)
                    cause = Cause("leakage", control="duplicates", copies=copies)
                groupings.append((cause, list(cv.split(keys))))
            if len(groupings) == MAX_GROUPING_CONTROLS:
                break
        return groupings

    def _iter_group_codes(self) -> Iterator[tuple[str | None, IndexArray]]:
        """Yield codes for duplicates, the formula's groups, declared groups and id columns."""
        study = self.study
        if self.diagnostics.has_excess_duplicates:
            yield None, self.diagnostics.residuals.duplicates.codes
        keys = [effect.group for effect in study.formula.random]
        keys += [*map(list, study.formula.absorbed), *list_group_columns(study.dependence)]
        keys += [[name] for name in study.variables if name in study.formula.categorical]
        table = study.table.drop(columns=study.formula.outcome_columns).reset_index(drop=True)
        numeric = set(study.X[study.variables].select_dtypes("number"))
        keys += [candidate.names for candidate in iter_id_candidates(table, unlikely=numeric)]
        for names in dict.fromkeys(map(tuple, keys)):
            source = study.X if set(names) <= set(study.X) else table
            codes = source.groupby(list(names), dropna=False, observed=True).ngroup().to_numpy()
            own_columns = study.schemes[self.scheme].columns
            yield ":".join([name for name in names if name not in own_columns] or names), codes

    def _replace_extrapolations(self, held: HeldOut, reference: HeldOut) -> HeldOut:
        """Use the reference's predictions for rows outside their training rows' numeric range."""
        study = self.study
        values = study.X[study.variables].select_dtypes("number").to_numpy(dtype=float)
        masks = []
        for train, test in study.get_splits(self.scheme):
            low, high = values[train].min(axis=0), values[train].max(axis=0)
            masks.append(((values[test] < low) | (values[test] > high)).any(axis=1))
        is_outside = np.concatenate(masks)
        if is_outside.mean() > MAX_OUTSIDE_FRACTION:
            return held
        # Monte Carlo splits leave some rows untested; those keep their own predictions.
        means = pd.DataFrame(reference.predicted).groupby(reference.row).mean()
        is_outside &= np.isin(held.row, means.index)
        replacements = means.reindex(held.row).to_numpy().reshape(held.predicted.shape)
        return replace(held, predicted=np.where(is_outside, replacements.T, held.predicted.T).T)

    def _remove_fold_bias(self, predictions: HeldOut, held: HeldOut) -> HeldOut:
        """Give `predictions` a mean error of 0 within each test set of `held`."""
        study = self.study
        fold = np.zeros(len(study.y), dtype=np.intp)
        fold[held.row] = held.split + 1
        fold, weights = fold[predictions.row], study.w[predictions.row]
        if study.classes:
            return replace(predictions, predicted=_match_shares(study, predictions, fold))
        observed, expected, total = (
            np.bincount(fold, weights * values)[fold]
            for values in (study.y[predictions.row], predictions.predicted, 1)
        )
        family = get_family(study.family)
        shift = family.link(observed / total) - family.link(expected / total)
        shifted = family.inverse_link(family.link(predictions.predicted) + shift)
        return replace(predictions, predicted=shifted)


def _match_shares(study: Study, predictions: HeldOut, fold: IndexArray) -> FloatArray:
    """Rescale class probabilities towards the observed class shares in each entry's `fold`."""
    predicted, weights = predictions.predicted, study.w[predictions.row, None]
    indicators = study.y[predictions.row, None] == np.arange(predicted.shape[1])
    observed, expected = (
        pd.DataFrame(weights * values).groupby(fold).transform("sum").to_numpy()
        for values in (indicators, np.maximum(predicted, MIN_MEAN))
    )
    rescaled = np.maximum(predicted, MIN_MEAN) * observed / expected
    return rescaled / rescaled.sum(axis=1, keepdims=True)
