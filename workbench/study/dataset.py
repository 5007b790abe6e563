"""The rows that a study uses, parsed and validated before any fit."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cv_schemes.errors import InputError
from cv_schemes.families import get_family
from cv_schemes.splitters import Splitter, make_validation_split
from cv_schemes.typing import FloatArray, IndexArray
from model_zoo.formula import Design, Formula, parse
from model_zoo.formula.coordinates import declare_coordinates
from model_zoo.formula.cuts import iter_rows_outside_cuts
from model_zoo.formula.levels import encode_levels, require_level
from model_zoo.formula.shifts import find_shifts, list_sources
from model_zoo.preprocessing.imputation import compute_imputation_values, fill_missing
from workbench.execution.evaluator import TaskData
from workbench.reading import as_number, match_names
from workbench.reading.notes import format_first_flagged_row
from workbench.study.classes import list_rare_class_warnings, mask_unanswered
from workbench.study.columns import (
    add_columns,
    format_interval_levels,
    list_dependence,
    parse_outcome_columns,
    parse_predictors,
)
from workbench.study.config import StudyConfig
from workbench.study.family_suggestion import suggest_family
from workbench.study.lagged_outcome import LaggedOutcome, find_lagged_outcome
from workbench.study.lags import Lags, find_time_folds
from workbench.study.outcome import compute_outcome, compute_trials, standardise_outcome
from workbench.study.where import evaluate_condition, list_condition_names

MIN_ROW_COUNT = 8
MAX_ROW_COUNT = 20_000_000


@dataclass(frozen=True)
class Dataset:
    """The used rows of a study. Arrays have one entry per used row.

    Attributes
    ----------
    input : DataFrame
        All rows and columns, as read.
    formula : Formula
    family : str
    X, unfilled_X : DataFrame
        The predictors and the splitters' columns, after and before imputation.
    y, w : array
        The outcome, and weights with mean 1.
    rows : array of int
        Indices into `input`.
    dropped : dict of str to int
        The number of unused rows, by reason.
    imputed : dict
        The fill value of each incomplete column.
    lags : Lags
        The columns of `lag` and `diff`.
    lagged_outcome : LaggedOutcome or None
        The predictors that hold the outcome of earlier periods.
    holdout : Dataset or None
        The rows that only `open_holdout` reads.
    warnings : tuple of str
    classes : list of str
        The label of each code of an ordinal or multinomial outcome; otherwise empty.
    trials : array or None
        Of a `cbind` outcome. `w` is then proportional to them times the sampling weights.
    suggested_family : str or None
        A family that suits the outcome better than the default.
    """

    input: pd.DataFrame
    formula: Formula
    family: str
    X: pd.DataFrame
    unfilled_X: pd.DataFrame
    y: FloatArray
    w: FloatArray
    rows: IndexArray
    dropped: dict[str, int]
    imputed: dict[str, Any]
    lags: Lags
    lagged_outcome: LaggedOutcome | None = None
    holdout: Dataset | None = None
    warnings: tuple[str, ...] = ()
    trials: FloatArray | None = None
    suggested_family: str | None = None
    classes: list[str] = field(default_factory=list)

    @property
    def sampling_weights(self) -> FloatArray:
        """`w` without the trials, with mean 1."""
        if self.trials is None:
            return self.w
        weights = self.w / self.trials
        # Without a weight column, the ratios differ by rounding errors alone.
        return (
            np.ones(len(weights))
            if np.allclose(weights / weights[0], 1)
            else weights / weights.mean()
        )

    @property
    def class_codes(self) -> list[int] | None:
        """The `classes` that models take: the codes of `classes`, or None if there are none."""
        return list(range(len(self.classes))) or None

    @property
    def model_family(self) -> str:
        """`family` as models take it: for a `cbind` outcome, with the trials per unit of `w`."""
        if self.trials is None:
            return self.family
        family = get_family(self.family).attach_trials()
        return family.scale_weights(np.mean(self.w / self.trials)).specification

    @cached_property
    def table(self) -> pd.DataFrame:
        """The used rows with every input column, unparsed, and with each `lag` and `diff`."""
        if len(self.rows) == len(self.input):
            return self.input
        return self.lags.table.iloc[self.rows].reset_index(drop=True)

    @property
    def outcome_sources(self) -> IndexArray | None:
        """For each row and lag, the used row whose outcome it has as a predictor, or -1."""
        if self.lagged_outcome is None:
            return None
        sources = self.lagged_outcome.find_source_rows(self.rows)
        return pd.Index(self.rows).get_indexer(sources.ravel()).reshape(sources.shape)

    @property
    def task_data(self) -> TaskData:
        """The data that fits receive, which impute within each fold."""
        return TaskData(self.unfilled_X, self.y, self.w, list(self.imputed))

    def select_rows(self, mask: IndexArray) -> Dataset:
        """Return the rows where `mask` is true, not imputed, with weights rescaled to mean 1."""
        X, w = self.unfilled_X, self.w[mask]
        if not mask.all():
            X = X.iloc[np.flatnonzero(mask)].reset_index(drop=True)
            for name in X.select_dtypes("category"):
                X[name] = X[name].cat.remove_unused_categories()
        y, rows = self.y[mask], self.rows[mask]
        selected = replace(self, X=X, unfilled_X=X, y=y, w=w / w.mean(), rows=rows, imputed={})
        return replace(selected, trials=None if self.trials is None else self.trials[mask])

    def replace_formula(self, formula: Formula) -> Dataset:
        """Return a copy in which these rows and the holdout rows have `formula`."""
        holdout = self.holdout and self.holdout.replace_formula(formula)
        return replace(self, formula=formula, holdout=holdout)

    def drop_incomplete_rows(self) -> Dataset:
        """Return the rows without an imputed value, or raise `InputError` if too few remain."""
        row_filter = RowFilter(len(self.y))
        row_filter.drop_missing(self.unfilled_X[list(self.imputed)])
        y = self.y[row_filter.is_kept]
        if len(y) < MIN_ROW_COUNT or np.ptp(y) == 0:
            raise InputError(
                f"Coefficients, effects and tests need {MIN_ROW_COUNT} complete rows in which the "
                f"outcome varies, and {len(y):,} of {len(self.y):,} rows are complete. "
                f"Leave out an incomplete column: {', '.join(self.imputed)}."
            )
        dropped = dict(Counter(self.dropped) + Counter(row_filter.dropped))
        return replace(self.select_rows(row_filter.is_kept), dropped=dropped)


class RowFilter:
    """A mask over `row_count` rows. A dropped row is counted under its first reason only."""

    def __init__(self, row_count: int) -> None:
        if not 0 < row_count <= MAX_ROW_COUNT:
            raise InputError(
                f"The table has {row_count:,} rows. A study takes 1 to {MAX_ROW_COUNT:,}."
            )
        self.is_kept = np.ones(row_count, dtype=bool)
        self.dropped: dict[str, int] = {}

    def drop(self, reason: str, mask: pd.Series | IndexArray) -> None:
        """Drop the rows where `mask` is true, and count them under `reason`."""
        is_dropped = self.is_kept & np.asarray(mask)
        if is_dropped.any():
            self.dropped[reason] = self.dropped.get(reason, 0) + int(is_dropped.sum())
            self.is_kept &= ~is_dropped

    def drop_missing(self, columns: pd.DataFrame) -> None:
        """Drop the rows with a missing value in any of `columns`."""
        for name, column in columns.items():
            self.drop(f"missing {name}", column.isna())

    def drop_outside_cuts(self, formula: Formula, columns: pd.DataFrame) -> None:
        """Drop the rows of `columns` for which a `cut` of `formula` has no interval."""
        for text, rows in iter_rows_outside_cuts(formula, columns, np.flatnonzero(self.is_kept)):
            self.drop(f"outside {text}", columns.index.isin(rows))

    def require_min_rows(self) -> None:
        """Raise `InputError` if fewer than `MIN_ROW_COUNT` rows remain."""
        if self.is_kept.sum() >= MIN_ROW_COUNT:
            return
        main_reason = max(self.dropped, key=self.dropped.__getitem__, default=None)
        cause = f" ({self.dropped[main_reason]:,} dropped: {main_reason})" if main_reason else ""
        raise InputError(
            f"Only {self.is_kept.sum()} of {len(self.is_kept):,} rows can be used{cause}, and a "
            f"study needs {MIN_ROW_COUNT}. Add rows, leave out an incomplete column, or use "
            "--impute."
        )


def _parse_weights(table: pd.DataFrame, name: str | None, is_selected: IndexArray) -> pd.Series:
    if name is None:
        return pd.Series(np.ones(len(table)))
    weights = as_number(table, name).where(is_selected)
    if (weights < 0).any():
        example = format_first_flagged_row(weights, weights < 0)
        raise InputError(
            f"The weights in {name!r} cannot be negative: {example}. "
            "Correct it, or declare it with --missing."
        )
    return weights


def _split_holdout_rows(
    table: pd.DataFrame, X: pd.DataFrame, scheme: Splitter, fraction: float
) -> tuple[IndexArray, IndexArray]:
    """Return masks of the training and the holdout rows; buffer rows are in neither.

    They depend only on the table and the scheme, so a new formula exposes no holdout unit.
    """
    if not 0.01 <= fraction <= 0.5:
        raise InputError(f"holdout is {fraction}. Give a share from 0.01 to 0.5, such as 0.2.")
    complete = X[scheme.columns].dropna() if scheme.columns else table
    split = make_validation_split(scheme, complete, fraction)
    if split is None:
        raise InputError(f"{scheme!r} has too few units to seal any off. Leave out --holdout.")
    return X.index.isin(complete.index[split[0]]), X.index.isin(complete.index[split[1]])


class ParsedTable(NamedTuple):
    """All input rows. `row_filter` marks the usable ones; the outcome is NaN in the others."""

    all_rows: Dataset
    splitters: list[Splitter]
    row_filter: RowFilter
    outcome_inputs: pd.DataFrame
    is_default_family: bool


def parse_table(
    table: pd.DataFrame, dependence: Sequence[Splitter], config: StudyConfig
) -> ParsedTable:
    """Parse the columns that a study names, and mark the rows that it cannot use.

    Parameters
    ----------
    table : DataFrame
    dependence : list of Splitter
    config : StudyConfig

    Returns
    -------
    ParsedTable
        Its `splitters` refer to the columns of ``all_rows.X``.
    """
    text, weights = str(config.formula), config.weights
    row_filter = RowFilter(len(table))
    reserved = [name for splitter in dependence for name in splitter.columns]
    if weights is not None and not isinstance(weights, str):
        raise InputError("weights is the name of a column. Add your weights to the table first.")
    reserved += [] if weights is None else [weights]
    names = [*_list_formula_columns(text), *reserved, *list_condition_names(config.where)]
    table = format_interval_levels(match_names(table, names))
    formula = declare_coordinates(_parse_formula(text, table, reserved), dependence)
    _validate_outcome_role(formula, dependence, weights)

    lags = Lags(table, dependence)
    if config.where is not None:
        row_filter.drop("excluded by where", ~evaluate_condition(config.where, table, lags))
    is_selected = row_filter.is_kept.copy()
    lags.add_columns(formula.outcome_columns + formula.columns, np.flatnonzero(is_selected))
    inputs = pd.DataFrame(parse_outcome_columns(table, formula))
    inputs = mask_unanswered(table, inputs, formula, config)
    columns = parse_predictors(table, formula)
    dependence = [cv.map_parts(partial(add_columns, table, columns)) for cv in dependence]
    X = pd.DataFrame(columns, table.index, copy=False)
    # Only predictors are ever imputed: not ids, times, places, offsets or lags.
    fixed = {name for splitter in dependence for name in splitter.columns}
    fixed |= {*formula.offset_columns, *formula.absorbed_columns, *lags.inputs}
    fixed |= {name for effect in formula.random for name in effect.group}
    row_filter.drop_missing(inputs)
    row_filter.drop_missing(X[[name for name in X if name in fixed or not config.impute]])

    w = _parse_weights(table, weights, is_selected)
    row_filter.drop(f"missing {weights}", w.isna())
    row_filter.drop("weight of 0", w == 0)
    trials = None
    if formula.has_trials:
        trials = compute_trials(formula, inputs, w, row_filter.is_kept)
        row_filter.drop("no trials", trials == 0)
        w = w * trials
    row_filter.drop_outside_cuts(formula, pd.DataFrame(dict(inputs) | columns, copy=False))
    row_filter.require_min_rows()
    used_inputs = inputs[row_filter.is_kept]
    has_codes = formula.outcome_columns[0] in table.attrs.get("codes", {})
    outcome, family, notes, classes = compute_outcome(formula, used_inputs, config, has_codes)
    y, rows = outcome.reindex(X.index).to_numpy(), np.arange(len(X))
    used_rows = rows[row_filter.is_kept]
    lagged = find_lagged_outcome(formula, lags, X, inputs, y, used_rows)
    if lagged and (time_folds := find_time_folds(dependence)):
        lagged.require_known(time_folds, X, used_rows)
    warnings = (*table.attrs.get("notes", []), *notes)
    table = table.drop(columns=list(lags.inputs))
    all_rows = Dataset(table, formula, family, X, X, y, w.to_numpy(), rows, {}, {}, lags, lagged)
    all_rows = replace(all_rows, warnings=warnings, trials=trials, classes=classes)
    return ParsedTable(all_rows, dependence, row_filter, used_inputs, config.family is None)


def _parse_formula(text: str, table: pd.DataFrame, reserved: list[str]) -> Formula:
    """Parse `text` as if `table` had its lags. `.` leaves out those, and the outcome's inputs."""
    shifts = [name for name in find_shifts(text) if name not in table]
    outcome_inputs = [name for name, _ in list_sources(find_shifts(text.partition("~")[0]))]
    extended = table.assign(**dict.fromkeys(shifts, np.nan))
    formula = parse(text, extended, exclude=[*reserved, *shifts, *outcome_inputs])
    if formula.response is None:
        raise InputError(f'The formula {text!r} has no outcome. Write it as "y ~ {formula.rhs}".')
    return formula


def _validate_outcome_role(
    formula: Formula, dependence: Sequence[Splitter], weights: str | None
) -> None:
    """Raise `InputError` if the outcome also determines the folds or the weights."""
    roles = {name: f"{cv.name} column" for cv in list_dependence(dependence) for name in cv.columns}
    outcome, *others = formula.outcome_columns
    if not others and (role := "weight" if outcome == weights else roles.get(outcome)):
        raise InputError(
            f"{outcome!r} is both the outcome and the {role}, so it would decide how its own "
            "predictions are scored. Name another column."
        )


def build_dataset(
    parsed: ParsedTable, scheme: Splitter, holdout: float | None, has_model: bool = False
) -> Dataset:
    """Select the usable rows, withhold the holdout units and impute predictors.

    Parameters
    ----------
    parsed : ParsedTable
        Its `row_filter` is updated.
    scheme : Splitter
        The primary scheme, which defines the units.
    holdout : float or None
        The fraction of units to withhold.
    has_model : bool
        Whether the hypothesis is a user's estimator, which gets the missing values.

    Returns
    -------
    Dataset
    """
    all_rows, row_filter, is_sealed = parsed.all_rows, parsed.row_filter, None
    if holdout is not None:
        is_training, is_holdout = _split_holdout_rows(all_rows.input, all_rows.X, scheme, holdout)
        if not (is_sealed := row_filter.is_kept & is_holdout).any():
            raise InputError(
                f"None of the {is_holdout.sum():,} rows that holdout seals off is complete "
                "and selected. Leave out an incomplete column, use --impute, or widen --where."
            )
        row_filter.drop("sealed by holdout", is_holdout)
        if lagged := all_rows.lagged_outcome:
            rows = np.flatnonzero(row_filter.is_kept)
            is_training[rows] &= ~np.append(is_holdout, False)[lagged.find_source_rows(rows)].any(1)
        row_filter.drop("next to the sealed rows", ~is_training)
        row_filter.require_min_rows()
        if np.ptp(all_rows.y[row_filter.is_kept]) == 0:
            raise InputError(
                f"The outcome {all_rows.formula.outcome!r} varies only in the rows that holdout "
                "seals off. Leave out --holdout."
            )
    inputs = parsed.outcome_inputs
    if scaled := standardise_outcome(all_rows.formula, inputs, row_filter.is_kept[inputs.index]):
        y = scaled[0].reindex(all_rows.X.index).to_numpy()
        all_rows = replace(all_rows, y=y, warnings=(*all_rows.warnings, scaled[1]))
    holdout_rows = None if is_sealed is None else all_rows.select_rows(is_sealed)
    used = all_rows.select_rows(row_filter.is_kept)
    if parsed.is_default_family and get_family(used.family).is_least_squares:
        used = _add_family_suggestion(used)
    incomplete = [name for name in used.X if used.X[name].hasnans]
    imputed = compute_imputation_values(used.X, incomplete, used.w, strict=not has_model)
    X = fill_missing(used.X, imputed)
    _validate_terms(used.formula, X)
    notes = (*used.warnings, *_list_row_warnings(row_filter.dropped, used.X[incomplete], has_model))
    notes += tuple(list_rare_class_warnings(used.y, used.classes))
    used = replace(used, X=X, dropped=row_filter.dropped, imputed=imputed)
    return replace(used, holdout=holdout_rows, warnings=notes)


def _add_family_suggestion(used: Dataset) -> Dataset:
    if (suggestion := suggest_family(used.y, str(used.formula.outcome))) is None:
        return used
    warnings = (*used.warnings, suggestion.message)
    return replace(used, warnings=warnings, suggested_family=suggestion.family)


def _list_row_warnings(
    dropped: dict[str, int], incomplete: pd.DataFrame, has_model: bool
) -> list[str]:
    """Return warnings about the `dropped` rows and the `incomplete` columns."""
    warnings = []
    if dropped:
        reasons = "; ".join(f"{count:,} {reason}" for reason, count in dropped.items())
        warnings.append(f"Rows left out: {reasons}.")
    if not incomplete.empty:
        counts = ", ".join(f"{n:,} in {name}" for name, n in incomplete.isna().sum().items())
        complete_count = int(incomplete.notna().all(axis=1).sum())
        purpose = "the models that cannot take them" if has_model else "prediction"
        warnings.append(
            f"Missing values were imputed for {purpose}: {counts}. Coefficients, effects and "
            f"tests use only the {complete_count:,} complete rows."
        )
    return warnings


def _validate_terms(formula: Formula, X: pd.DataFrame) -> None:
    """Evaluate every term once, so that a logarithm of 0 raises before any fold is fitted."""
    design = Design.learn(formula, X)
    design.multiply(X, np.zeros(design.width))
    formula.evaluate_offset(X)
    slopes = (term for effect in formula.random for term in effect.slope_terms)
    for factor in (factor for term in (*formula.terms, *slopes) for factor in term.factors):
        if "ref" in factor.options:
            require_level(factor.options["ref"], encode_levels(factor.evaluate_categories(X))[1])


def _list_formula_columns(text: str) -> list[str]:
    """Return the columns that `text` names. Syntax errors are raised later, with the table."""
    try:
        formula = parse(text)
    except InputError:
        return []
    return [name for name, _ in list_sources(formula.outcome_columns + formula.columns)]
