"""A table of external predictions, validated and aligned with a study's folds."""

from typing import Any

import numpy as np
import pandas as pd

from cv_schemes.errors import InputError
from cv_schemes.families import get_family
from cv_schemes.scoring import HeldOut
from cv_schemes.typing import FloatArray, IndexArray
from workbench.prediction.classes import PROBABILITY_PREFIX
from workbench.reading import as_number, as_variable, match_names, read
from workbench.reading.notes import format_count
from workbench.steps.score.alignment import FoldEntries
from workbench.study import Study

DEFAULT_MODEL_NAME = "external"
MAX_MODEL_COUNT = 200
# Probabilities and outcomes may have been written with two decimals, or three digits.
ROUNDING_TOLERANCE = 0.005


def read_predictions(study: Study, source: Any) -> tuple[dict[str, HeldOut], list[str]]:
    """Read predictions for every test row of a study, or raise `InputError` with the cause.

    Parameters
    ----------
    study : Study
    source : DataFrame or path
        See `score_predictions`.

    Returns
    -------
    held : dict of str to HeldOut
        By model name, in the table's order.
    warnings : list of str
    """
    names = [f"{PROBABILITY_PREFIX}{label}" for label in study.classes or ()] or ["predicted"]
    required = ["row", "split", *names]
    table = match_names(read(source), [*required, "model", "scheme", "observed"])
    if missing := [name for name in required if name not in table]:
        raise InputError(
            f"The predictions lack the column {missing[0]!r}. They need {', '.join(required)}, and "
            f"optionally model; they have {', '.join(map(str, table.columns[:12]))}."
        )
    if "scheme" in table:
        table = table[table["scheme"] == study.scheme_name]
    if table.empty:
        raise InputError(f"The table has no predictions for the {study.scheme_name} folds.")
    row, split = (_parse_indices(table, name) for name in ("row", "split"))
    values = np.column_stack([_parse_predictions(study, table, name) for name in names])
    observed = _parse_outcomes(study, table)
    entries, held, warnings = FoldEntries(study), {}, list(table.attrs.get("notes", []))
    for model, lines in _group_by_model(table).items():
        subject = f"The predictions of {model!r}" if "model" in table else "The predictions"
        order = lines[entries.align_predictions(row[lines], split[lines], subject)]
        predicted = values[order] if study.classes else values[order, 0]
        held[model] = HeldOut(entries.row, entries.split, predicted)
        _validate_values(study, held[model], subject)
        if observed is not None:
            _validate_outcomes(study, entries.row, observed[order])
        warnings += _list_warnings(study, held[model], subject)
    return held, warnings


def _parse_indices(table: pd.DataFrame, name: str) -> IndexArray:
    values = as_number(table.copy(deep=False), name).to_numpy()
    if (is_invalid := ~(np.abs(values) < 2**40) | (values != np.rint(values))).any():
        value = values[is_invalid][0]
        raise InputError(
            f"The predictions' column {name!r} holds {'no value' if np.isnan(value) else value} in "
            f"data row {is_invalid.argmax() + 1:,}. Copy the whole numbers of folds.csv."
        )
    return values.astype(np.int64)


def _parse_predictions(study: Study, table: pd.DataFrame, name: str) -> FloatArray:
    try:
        return as_number(table.copy(deep=False), name).to_numpy()
    except InputError as error:
        if get_family(study.family).is_categorical and table[name].nunique() <= 2:
            raise InputError(
                f"The column {name!r} holds class labels, like {table[name].dropna().iloc[0]!r}. "
                "Give probabilities, as from predict_proba or type = 'response'."
            ) from error
        raise


def _parse_outcomes(study: Study, table: pd.DataFrame) -> FloatArray | None:
    """Return the optional column `observed`, if it can be compared with `study.y`."""
    if "observed" not in table or study.classes:
        return None
    if get_family(study.family).is_categorical and not table["observed"].isin([0, 1]).all():
        return None
    return as_number(table.copy(deep=False), "observed").to_numpy()


def _group_by_model(table: pd.DataFrame) -> dict[str, IndexArray]:
    """Return the positions of each model's rows in `table`."""
    if "model" not in table:
        return {DEFAULT_MODEL_NAME: np.arange(len(table))}
    codes, models = pd.factorize(as_variable(table.copy(deep=False), "model", categorical=True))
    if (codes < 0).any():
        raise InputError(
            f"The predictions' column 'model' is empty in data row {codes.argmin() + 1:,}. "
            "Name the model in every row."
        )
    if len(models) > MAX_MODEL_COUNT:
        raise InputError(
            f"The predictions' column 'model' has {len(models):,} values, and the limit is "
            f"{MAX_MODEL_COUNT}. Give a model one name in all its splits."
        )
    groups = pd.Series(codes).groupby(codes).indices
    return {str(model): groups[code] for code, model in enumerate(models)}


def _validate_values(study: Study, held: HeldOut, subject: str) -> None:
    """Raise `InputError` unless the predictions are means of the study's family."""
    family, values = get_family(study.family), held.predicted.reshape(len(held.row), -1)

    def describe_row(is_flagged: FloatArray) -> str:
        index = is_flagged.any(axis=1).argmax()
        return f"row {study.rows[held.row[index]]} in split {held.split[index]}"

    if (is_missing := np.isnan(values)).any():
        count = format_count(int(is_missing.any(axis=1).sum()), "test row")
        raise InputError(
            f"{subject} are missing (NA) for {count}, such as "
            f"{describe_row(is_missing)}. Predict every test row; a missing predictor or a new "
            "level is the usual cause."
        )
    low, high = (0, 1) if family.is_categorical else family.mean_bounds
    is_label_set = np.isin(values, (0, 1)).all() or np.isin(values, (1, 2)).all()
    if family.is_categorical and is_label_set:
        raise InputError(
            f"{subject} hold only {' and '.join(f'{v:g}' for v in np.unique(values))}, so they are "
            "class labels. Give probabilities, as from predict_proba or type = 'response'."
        )
    if (is_outside := (values < low) | (values > high)).any():
        link = "logits" if np.isfinite(high) else "logarithms"
        scale = "percentages" if values.min() >= 0 and values.max() <= 100 else link
        raise InputError(
            f"{subject} hold {values[is_outside][0]:.4g} for {describe_row(is_outside)}, but a "
            f"{family.mean_name} lies between {low:g} and {high:g}. If they are {scale}, convert "
            "them; in R, predict with type = 'response'."
        )
    totals = values.sum(axis=1, keepdims=True)
    is_unnormalized = np.abs(totals - 1) > ROUNDING_TOLERANCE * values.shape[1]
    if family.is_multiclass and is_unnormalized.any():
        raise InputError(
            f"{subject} sum to {totals[is_unnormalized][0]:.4g} for "
            f"{describe_row(is_unnormalized)}. "
            "Give each class's own probability, so that they sum to 1."
        )


def _validate_outcomes(study: Study, rows: IndexArray, observed: FloatArray) -> None:
    y = study.y[rows]
    is_different = np.abs(observed - y) > ROUNDING_TOLERANCE * (np.abs(y) + min(y.std(), 1))
    if is_different.any():
        index = is_different.argmax()
        raise InputError(
            f"The predictions' column 'observed' holds {observed[index]:g} for row "
            f"{study.rows[rows[index]]}, but {study.outcome} is {y[index]:g} there. The rows are "
            "misnumbered (folds.csv counts from 0), the outcome is on another scale, or the data "
            "have changed since the export."
        )


def _list_warnings(study: Study, held: HeldOut, subject: str) -> list[str]:
    """Warn about predictions that fit the other class, or a neighbouring row, far better."""
    if study.classes or np.ptp(held.predicted) == 0:
        return []
    y = pd.Series(study.y, study.rows)
    rows, predicted = study.rows[held.row], pd.Series(held.predicted)
    with np.errstate(all="ignore"):
        own, previous = (predicted.corr(pd.Series(y.reindex(rows - k).to_numpy())) for k in (0, 1))
    # Five standard errors of a correlation between independent rows, and at least 0.2.
    threshold = max(5 / len(rows) ** 0.5, 0.2)
    # A forecast may rightly follow the previous period's outcome.
    if previous - abs(own) > threshold and study.dataset.lags.time_folds is None:
        return [
            f"{subject} correlate at {previous:.2f} with the previous row's outcome, and at "
            f"{own:z.2f} with their own. folds.csv counts from 0, so in R use data[row + 1, ]."
        ]
    if get_family(study.family).is_categorical and own < -threshold:
        return [
            f"{subject} correlate at {own:.2f} with the outcome. Check that they are the "
            "probability of the class that the study counts as 1."
        ]
    return []
