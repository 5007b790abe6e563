"""Write, load and validate models.json, which holds a study's fitted models as versioned data."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_type_hints

import numpy as np
import pandas as pd

from cv_schemes.errors import InputError
from model_zoo.formula.levels import encode_levels, format_level, is_categorical
from model_zoo.formula.shifts import parse_shift
from model_zoo.preprocessing.features import FeatureEncoder
from model_zoo.preprocessing.imputation import compute_imputation_values
from workbench.prediction.applicability import Applicability
from workbench.prediction.columns import ColumnSchema, describe_column
from workbench.prediction.history import History
from workbench.prediction.intervals import HeldOutErrors
from workbench.reading.coordinates import CoordinateColumns
from workbench.reading.options import ReadOptions
from workbench.type_checks import format_type, matches_type

if TYPE_CHECKING:
    from cv_schemes.scoring import HeldOut
    from workbench.execution.evaluator import Evaluation
    from workbench.study import Study

MODEL_FILE_NAME = "models.json"
SAVED_MODELS = ("hypothesis", "refit", "benchmark")

FORMAT = 1
KEY_TYPES: dict[str, Any] = {
    "outcome": str,
    "question": str,
    "required": list[str],
    "levels": dict[str, list[str] | None],
    "numbered": list[str],
    "codes": dict[str, dict[str, float | None]],
    "missing": list[str],
    "typical": dict[str, str | float],
    "applicability": dict[str, Any],
    "models": dict[str, dict[str, Any]],
}
APPLICABILITY_TYPES = {"features": dict[str, Any], "scales": list[float], "threshold": float}


def serialize_models(study: Study, evaluations: dict[str, Evaluation]) -> str | None:
    """Fit models to all rows, and serialize them with their held-out errors.

    Parameters
    ----------
    study : Study
    evaluations : dict[str, Evaluation]
        By model name. Third-party estimators are omitted, as they cannot be stored as data.

    Returns
    -------
    str or None
        The text of models.json; None if there is no refit or benchmark to save.
    """
    # Imported late: the splitters load scikit-learn, which `predict` does not need.
    from workbench.execution.keys import is_cacheable
    from workbench.results.score_tables import is_refit_rejected

    savable = {name: (e.estimator, e.held_out) for name, e in evaluations.items() if e.held_out}
    # A refit's predictor is a formula, whichever estimator proposed its terms.
    savable = {n: pair for n, pair in savable.items() if n == "refit" or is_cacheable(pair[0])}
    if not savable.keys() - {"hypothesis"}:
        return None
    held = {name: held_out for name, (_, held_out) in savable.items()}
    errors = fit_held_out_errors(study, held)
    models = {
        name: {"predictor": study.fit(estimator).export(), "errors": vars(errors[name])}
        for name, (estimator, _) in savable.items()
    }
    X, formula = study.X, study.formula
    features = FeatureEncoder.from_frame(X, formula.variables, study.w, formula.categorical)
    saved = {
        "format": FORMAT,
        "outcome": study.outcome,
        "question": study.get_question(),
        "formula": formula.rhs,
        **_serialize_columns(study),
        "applicability": Applicability.fit(features, X, study.get_splits(), study.seed).to_dict(),
        "models": models,
    }
    if {"refit", "hypothesis"} <= held.keys() and not study.has_model:
        scorer = study.scorer
        gain = scorer.compute_point_gain(held["refit"], held["hypothesis"], scorer.metrics[0])
        if is_refit_rejected(gain):
            saved["is_refit_rejected"] = True
    if study.classes:
        saved["classes"] = study.classes
    if study.has_model:
        saved["unsaved_estimator"] = study.config.model
    if history := _build_history(study):
        saved["history"] = asdict(history)
    if coordinates := _describe_coordinates(study):
        saved["coordinates"] = asdict(coordinates)
    return json.dumps(saved, allow_nan=False)


def fit_held_out_errors(study: Study, held: dict[str, HeldOut]) -> dict[str, HeldOutErrors]:
    """Return the errors of each model's held-out predictions `held`, within the outcome's range."""
    if study.classes:
        return {name: _fit_errors(study, part) for name, part in held.items()}
    # The limits are the outcome's, so any model's errors can establish them.
    lows, highs = zip(*(_find_limits(study, part) for part in held.values()), strict=True)
    return {name: _fit_errors(study, part, (max(lows), min(highs))) for name, part in held.items()}


def _fit_errors(
    study: Study, held: HeldOut, limits: tuple[float, float] = (-np.inf, np.inf)
) -> HeldOutErrors:
    w = study.sampling_weights[held.row] / np.bincount(held.row)[held.row]
    family = study.scorer.family  # Its name includes the estimated shape parameter.
    y, predicted = study.y[held.row], held.predicted
    if study.classes:  # The event is the row's own class.
        y, predicted = np.ones(len(y)), predicted[np.arange(len(y)), y.astype(np.intp)]
    return HeldOutErrors.fit(family, y, predicted, w, limits)


def _find_limits(study: Study, held: HeldOut) -> tuple[float, float]:
    """Return the outcome's range. Under repeated folds, a row counts with its first prediction."""
    rows, first = np.unique(held.row, return_index=True)
    split = np.full(len(study.y), -1)
    split[rows] = held.split[first]
    return _fit_errors(study, held).find_limits(study.y, split, held.predicted[first])


def _describe_coordinates(study: Study) -> CoordinateColumns | None:
    from workbench.study.locations import find_locations

    if (located := find_locations(study.input_table, study.X, study.dependence)) is None:
        return None
    return CoordinateColumns.from_frame(study.input_table, *located)


def _serialize_columns(study: Study) -> dict[str, Any]:
    """Return the keys of models.json that describe the training columns."""
    from cv_schemes.dependence.registry import list_group_columns

    X, required = study.X, study.formula.columns
    # A refit may add an intercept for a declared group.
    groups = [name for columns in list_group_columns(study.dependence) for name in columns]
    lags = study.dataset.lags.inputs
    imputed = [name for name in study.variables if study.config.impute and name not in lags]
    fill_values = compute_imputation_values(X, imputed, study.w)
    typical = {n: format_level(v) if is_categorical(X[n]) else v for n, v in fill_values.items()}
    columns = _describe_columns(study, X[list(dict.fromkeys([*required, *groups]))])
    return columns | {"required": required, "typical": typical}


def _describe_columns(study: Study, X: pd.DataFrame) -> dict[str, Any]:
    """Describe the parsed columns `X` for `convert_columns`, all required and none imputed."""
    names, codes = list(X), study.input_table.attrs.get("codes", {})
    factors = [name for name in names if is_categorical(X[name])]
    return {
        "required": names,
        "levels": {n: encode_levels(X[n])[1] if n in factors else None for n in names},
        "numbered": [name for name in factors if X[name].cat.categories.dtype.kind in "iuf"],
        "codes": {name: codes[name] for name in factors if name in codes},
        "missing": list(ReadOptions.from_frame(study.input_table).missing),
        "schema": {name: describe_column(study.input_table, name) for name in names},
        "typical": {},
    }


def _build_history(study: Study) -> History | None:
    """Return how the right side's lags were computed; None if it has none."""
    lags, table = study.dataset.lags, study.input_table
    names = [name for name in study.formula.columns if name in lags.inputs]
    if not names:
        return None
    time, period = str(lags.panel.times.name), lags.panel.period
    inputs = {name: _describe_columns(study, lags.inputs[name]) for name in names}
    dates = describe_column(table, time)["dates"]
    return History(
        time, lags.unit_columns, period.length, period.is_date, period.skips_weekends, dates, inputs
    )


def load_models(path: Path) -> dict[str, Any]:
    """Load and validate models.json.

    Parameters
    ----------
    path : Path
        The file. An invalid one raises `InputError`.

    Returns
    -------
    dict[str, Any]
        The decoded JSON.
    """
    try:
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, ValueError) as error:
        raise InputError(
            f"'{path.parent}' holds no readable {path.name}. "
            "Give the --out directory of a run or a refit."
        ) from error
    with report_invalid_file(path):
        saved = json.loads(text)
        if (version := saved["format"]) != FORMAT:
            raise InputError(
                f"'{path}' has format {version!r}, and this version reads format "
                f"{FORMAT}. Upgrade honest-workbench."
            )
        _check_contents(saved)
    return saved


@contextlib.contextmanager
def report_invalid_file(path: Path) -> Iterator[None]:
    """Raise a failure to decode or apply the saved models as `InputError`.

    Parameters
    ----------
    path : Path
        The models.json to name in the message.

    Returns
    -------
    Iterator[None]
        A context manager.
    """
    try:
        yield
    except InputError, MemoryError, ImportError:
        raise
    except Exception as error:  # Each predictor and its library have errors of their own.
        reason = f"the key {error} is missing" if isinstance(error, KeyError) else str(error)
        reason = reason.partition("\n")[0].rstrip(".")
        raise InputError(
            f"'{path}' is incomplete or invalid: {reason}. "
            "Restore the file, or run the study again to write a new one."
        ) from error


def _check_contents(saved: dict[str, Any]) -> None:
    _check_types(saved, KEY_TYPES)
    _check_types(saved["applicability"], APPLICABILITY_TYPES)
    _check_types({"formula": "1"} | saved, {"formula": str})
    _check_types({"classes": []} | saved, {"classes": list[str]})
    if "history" in saved:
        _check_types(saved["history"], get_type_hints(History))
        for name, columns in History(**saved["history"]).inputs.items():
            if parse_shift(name) is None:
                raise ValueError(f"the key 'history' holds {name!r}, which is no lag")
            _check_types(
                columns, {key: KEY_TYPES[key] for key in ("required", "levels", "numbered")}
            )
    if not saved["models"]:
        raise ValueError("the key 'models' is empty")
    for model in saved["models"].values():
        defaults: dict[str, Any] = {
            "minimum": None,
            "maximum": None,
            "trend": [],
            "limit_shares": [],
        }
        _check_types(defaults | model["errors"], get_type_hints(HeldOutErrors))
    if "coordinates" in saved:
        _check_types(saved["coordinates"], get_type_hints(CoordinateColumns))
        if len(CoordinateColumns(**saved["coordinates"]).names) != 2:
            raise ValueError("the key 'coordinates' must name two columns")
    for name in [*saved["required"], *saved["numbered"], *saved["typical"]]:
        if name not in saved["levels"]:
            raise ValueError(f"the key 'levels' lacks the column {name!r}")
    for name in saved["numbered"]:
        _check_types(saved["levels"], {name: list[str]})
    for name in saved["levels"] if "schema" in saved else ():
        _check_types(saved["schema"][name], get_type_hints(ColumnSchema))


def _check_types(saved: dict[str, Any], expected_types: dict[str, Any]) -> None:
    for key, expected_type in expected_types.items():
        if not matches_type(saved[key], expected_type):
            raise TypeError(f"the key {key!r} must be {format_type(expected_type)}")
