"""Predictions for new rows from the models of an output directory, without a study."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cv_schemes.errors import InputError, require_names
from cv_schemes.families import get_family
from model_zoo.formula import parse
from model_zoo.formula.cuts import iter_rows_outside_cuts
from model_zoo.registry import restore
from workbench.prediction.applicability import Applicability
from workbench.prediction.classes import PROBABILITY_PREFIX, tabulate_class_predictions
from workbench.prediction.columns import convert_columns
from workbench.prediction.history import History
from workbench.prediction.intervals import HeldOutErrors
from workbench.prediction.model_file import MODEL_FILE_NAME, load_models, report_invalid_file
from workbench.reading import as_number, match_names, read
from workbench.reading.coordinates import CoordinateColumns, Geometry
from workbench.reading.notes import add_note, format_count
from workbench.reading.options import as_list


def predict(
    folder: str | Path, table: Any, *, model: str | None = None, level: float = 0.95, **reading: Any
) -> pd.DataFrame:
    """Apply a saved model to new rows.

    Parameters
    ----------
    folder : path
        The output directory of a `run`, a `refit` or a comparison of models.
    table : DataFrame or path
        The new rows. If the formula has `lag` or `diff`, include the earlier rows that they read.
    model : {"refit", "benchmark", "hypothesis"}, optional
        By default the first of these that was saved, but your formula if the refit was no better.
    level : float
        The coverage probability of the intervals, from 0.5 to 0.995.
    **reading
        Options of `read`. They override the formats saved with the study, whose `missing`
        codes always apply.

    Returns
    -------
    DataFrame
        `row, predicted, low, high, unlike_training`, one per new row. Without all its
        predictors a row gets no prediction, unless the study imputed. `attrs["notes"]` says
        what was done. Rows with coordinates also get `dissimilarity`, which is above 1 if they
        are unlike the training rows, and their coordinates in the study's system.
        For an ordinal or multinomial outcome, `predicted` is the likeliest class, and each class
        has a column `probability_<label>`. Unordered classes have `plausible` for `low, high`.
    """
    if not 0.5 <= level <= 0.995:
        raise InputError(f"level is {level}. Give a probability from 0.5 to 0.995, such as 0.95.")
    path = Path(folder) / MODEL_FILE_NAME
    saved = load_models(path)
    skips_refit = not model and saved.get("is_refit_rejected")
    model = "hypothesis" if skips_refit else model
    model = model or next((m for m in ("refit", "benchmark") if m in saved["models"]), "hypothesis")
    if (estimator := saved.get("unsaved_estimator")) and model == "hypothesis":
        raise InputError(
            f"Your model, {estimator}, is not saved: {MODEL_FILE_NAME} holds data, never code. "
            'Fit it with study.fit("hypothesis") and call its predict, or choose the model '
            f"{' or '.join(saved['models'])}."
        )
    require_names([model], saved["models"], "saved model")
    missing = [*saved["missing"], *as_list(reading.pop("missing", None))]
    history = History(**saved["history"]) if "history" in saved else None
    names = [*saved["levels"], *(history.input_columns if history else ())]
    untyped = [*names, *([history.time] if history and history.dates else ())]
    table = read(table, missing=missing, untyped=untyped, **reading)
    table = match_names(table, [*names, *(history.time.split(",") if history else ())])
    if coordinates := _find_coordinates(saved, table):
        table = coordinates.locate_rows(match_names(table, coordinates.names))
    lags = history.compute_lags(table) if history else {}
    table = table.assign(**lags)
    X = convert_columns(table, saved, lags)
    is_complete = X[saved["required"]].notna().all(axis=1)
    formula = parse(saved.get("formula", "1"))
    for text, rows in iter_rows_outside_cuts(formula, X, np.flatnonzero(is_complete)):
        if len(rows):
            is_complete.iloc[rows] = False
            add_note(table, f"No interval of {text} for {format_count(len(rows), 'row')}.")
    if history and (count := X[list(lags)].isna().any(axis=1).sum()):
        requirement = history.describe_requirement()
        add_note(table, f"No history for {format_count(count, 'row')}. {requirement}")
    complete_rows = X[is_complete]
    with report_invalid_file(path):
        errors, classes = HeldOutErrors(**saved["models"][model]["errors"]), saved.get("classes")
        has_sets = classes and not get_family(errors.family).is_ordered
    names = ["predicted", *(["plausible"] if has_sets else ["low", "high"])]
    result = pd.DataFrame({"row": np.arange(len(X)), **dict.fromkeys(names, np.nan)})
    result = result.assign(unlike_training=pd.Series(pd.NA, X.index, dtype="boolean"))
    points = _read_points(table, X, coordinates.names) if coordinates else {}
    if points:
        result = result.assign(dissimilarity=np.nan)
    result = result.assign(**{PROBABILITY_PREFIX + label: np.nan for label in classes or ()})
    if len(complete_rows):
        with report_invalid_file(path):
            predicted = restore(saved["models"][model]["predictor"]).predict(complete_rows)
            if np.isnan(predicted).any():
                raise ValueError(f"the {model} model has a parameter that is not a number")
            if classes:
                columns = tabulate_class_predictions(predicted, classes, errors, level)
            else:
                low, high = errors.compute_interval(predicted, level)
                columns = pd.DataFrame({"predicted": predicted, "low": low, "high": high})
            applicability = Applicability.from_dict(saved["applicability"])
            if points:
                dissimilarity = applicability.compute_dissimilarity(complete_rows)
                result.loc[is_complete, "dissimilarity"] = dissimilarity
                is_out_of_domain = dissimilarity > 1
            else:
                is_out_of_domain = applicability.flag_out_of_domain_rows(complete_rows)
        result = result.assign(**columns.set_axis(complete_rows.index).reindex(X.index))
        result.loc[is_complete, "unlike_training"] = is_out_of_domain
    if coordinates and points:
        points = {f"{name}_coordinate" if name in result else name: v for name, v in points.items()}
        result = result.assign(**points)
        settings = {"geographic": coordinates.geographic, "outcome": saved["outcome"]}
        result.attrs["map"] = {"columns": list(points), **settings}
    unlike_count = int(result["unlike_training"].sum())
    result.attrs["notes"] = [
        *table.attrs.get("notes", []),
        f"Predicted {saved['outcome']} with the {model} model for {len(complete_rows):,} of "
        f"{len(X):,} rows" + ("." if is_complete.all() else "; the others lack a predictor."),
        *(
            ["That is your formula: the refit predicted held-out rows no better."]
            if skips_refit
            else []
        ),
        *([f"That is not your own model, {estimator}, which is not saved."] if estimator else []),
        f"The {level:.1%} {'sets of plausible classes' if has_sets else 'intervals'} come from "
        f"held-out errors {saved['question']}."
        + f" They do not hold for the {unlike_count:,} rows marked unlike_training."
        * bool(unlike_count),
        *_describe_limits(saved["models"][model]["errors"], result["predicted"]),
    ]
    return result


def _find_coordinates(saved: dict[str, Any], table: pd.DataFrame) -> CoordinateColumns | None:
    """Return the study's coordinates or, if it had none, those of the geometry of `table`."""
    if "coordinates" in saved:
        return CoordinateColumns(**saved["coordinates"])
    if (geometry := Geometry.from_frame(table)) is None:
        return None
    return CoordinateColumns(list(geometry.columns), bool(geometry.crs), None)


def _read_points(table: pd.DataFrame, X: pd.DataFrame, names: list[str]) -> dict[str, pd.Series]:
    """Return the coordinate columns `names` as numbers; none if one is absent or unreadable."""
    if not {*names} <= {*table}:
        return {}
    points = {}
    for name in names:
        if name in X and X[name].dtype.kind == "f":  # A predictor, read in the study's format.
            points[name] = X[name].where(table[name].notna())
            continue
        try:
            points[name] = as_number(table, name)
        except InputError as error:
            add_note(table, f"There is no map. {error}")
            return {}
    return points


def _describe_limits(errors: dict[str, Any], predicted: pd.Series) -> list[str]:
    """Return the note on the outcome's limits, if the saved `errors` have any."""
    minimum, maximum = errors.get("minimum"), errors.get("maximum")
    sides = {"below": minimum, "above": maximum}
    limits = [f"{side} {limit:g}" for side, limit in sides.items() if limit is not None]
    if not limits:
        return []
    note = f"No interval goes {' or '.join(limits)}, since no outcome of the study does."
    if count := (predicted.clip(minimum, maximum) != predicted)[predicted.notna()].sum():
        note += (
            f" The model's own prediction does, for {format_count(count, 'row')}. To prevent that, "
            "fit a family with this range, such as binomial for a share or tweedie for an amount."
        )
    return [note]
