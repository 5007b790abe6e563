"""A study that names its outcome and features, and perhaps an estimator, in place of a formula."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any
from uuid import uuid4

import numpy as np
import pandas as pd
from sklearn.base import clone

from cv_schemes.dependence.registry import get_dependence_class
from cv_schemes.encoding import INPUT_ROW_COLUMN
from cv_schemes.errors import InputError, require_names
from cv_schemes.families import get_family
from cv_schemes.splitters import Splitter
from model_zoo.base import Model
from model_zoo.diagnostics import format_names
from model_zoo.formula import Formula, quote_name
from model_zoo.formula.parser import has_distinct_values, has_identifier_name
from model_zoo.stacking.classifier import Classifier
from model_zoo.stacking.user_model import FeatureTable, predicts_classes
from workbench.reading import as_variable, match_names
from workbench.reading.options import as_list
from workbench.study.columns import list_dependence
from workbench.study.config import StudyConfig
from workbench.study.dataset import ParsedTable

MAX_DESCRIPTION_LENGTH = 300


@dataclass(frozen=True)
class UserEstimator:
    """The estimator of a study, and its input.

    Attributes
    ----------
    estimator : estimator
        An unfitted copy, so that later changes to the user's object do not affect the study.
    table : FeatureTable
    cache_token : str
        Unique to the study.
    """

    estimator: Any
    table: FeatureTable
    cache_token: str


def resolve_features(
    config: StudyConfig, table: pd.DataFrame, data: Any, splitters: Sequence[Splitter], model: Any
) -> tuple[StudyConfig, pd.DataFrame, list[str]]:
    """Derive the linear formula of a study that has `outcome` in place of `formula`.

    Parameters
    ----------
    config : StudyConfig
    table : DataFrame
        The result of `read(data)`.
    data : DataFrame or path
    splitters : list of Splitter
    model : estimator or None

    Returns
    -------
    config : StudyConfig
        With `formula`. It keeps `outcome` and `features` only if the study has a model.
    table : DataFrame
        With the spelling that `config` uses for each column.
    warnings : list of str
    """
    has_model = model is not None or config.model is not None
    _validate_declaration(config, has_model)
    if config.outcome is None:
        return config, table, []
    outcome, features = config.outcome, _list_named_features(config, table)
    ids = _list_id_columns(splitters)
    reserved = [outcome, *ids, *filter(None, [config.weights])]
    located = [name for splitter in splitters for name in splitter.columns]
    table = match_names(table, [*reserved, *features, *located])
    require_names([outcome, *features], table.columns)
    if outcome in features:
        raise InputError(f"features includes the outcome {outcome!r}. Remove it from features.")
    is_default = config.features is None
    if is_default:
        # `read` puts the levels of a named index before the columns.
        is_frame = has_model and isinstance(data, pd.DataFrame)
        columns = table.columns[table.shape[1] - data.shape[1] :] if is_frame else table.columns
        joined_time = ",".join(as_list(config.time)) if len(as_list(config.time)) > 1 else None
        features = [name for name in columns if name not in (*reserved, joined_time)]
    if not features:
        raise InputError(f"There is no feature to predict {outcome!r} from. Name some in features.")
    reasons = {
        name: reason
        for name in features
        if (has_model or is_default) and (reason := _find_exclusion_reason(table, name, has_model))
    }
    rhs = Formula.from_columns(name for name in features if name not in reasons).rhs
    warnings = _list_feature_warnings(features if is_default else [], reasons, has_model)
    config = replace(config, formula=f"{quote_name(outcome)} ~ {rhs}", features=[*features])
    if not has_model:
        return replace(config, outcome=None, features=None), table, warnings
    if model is not None:
        _validate_estimator(model)
        family = _choose_family(model, table[outcome], config.family)
        config = replace(config, model=_describe_estimator(model), family=family)
    return replace(config, impute=True), table, warnings


def attach_estimator(
    parsed: ParsedTable, config: StudyConfig, data: Any, model: Any
) -> tuple[ParsedTable, UserEstimator]:
    """Give each parsed row its index in the user's frame, and bind `model` to that frame.

    Parameters
    ----------
    parsed : ParsedTable
    config : StudyConfig
        The result of `resolve_features`.
    data : DataFrame or path
        As the user gave it.
    model : estimator

    Returns
    -------
    ParsedTable, UserEstimator
    """
    rows, labels = parsed.all_rows, None
    if get_family(rows.family).is_categorical:
        is_kept = parsed.row_filter.is_kept
        codes, indices = np.unique(rows.y[is_kept].astype(np.intp), return_index=True)
        # A declared class without rows needs an entry, which is never read.
        firsts = np.zeros(len(rows.classes) or 2, dtype=np.intp)
        firsts[codes] = indices
        labels = np.array(rows.input[config.outcome][is_kept].iloc[firsts].tolist())
    names = _list_named_features(config, rows.input)
    frame = _select_features(data, rows.input, names)
    table = FeatureTable(frame, names, None if config.weights is None else rows.w, labels)
    X = pd.concat([rows.X, pd.Series(np.arange(len(rows.X)), name=INPUT_ROW_COLUMN)], axis=1)
    parsed = parsed._replace(all_rows=replace(rows, X=X, unfilled_X=X))
    return parsed, UserEstimator(clone(model), table, uuid4().hex)


def _validate_declaration(config: StudyConfig, has_model: bool) -> None:
    if config.formula is not None and (has_model or config.outcome is not None):
        raise InputError(
            f"The study has both the formula {config.formula!r} and "
            f"{'a model' if has_model else 'an outcome'}. Give a formula, or else outcome and "
            "optionally model and features. To compare an estimator with a formula, use models."
        )
    if has_model and config.outcome is None:
        raise InputError('A model needs its outcome column. Add one, such as outcome="price".')
    if config.formula is None and config.outcome is None:
        raise InputError(
            'No formula was given. Add one, such as -f "y ~ age + sex", or name the --outcome.'
        )
    if not isinstance(config.outcome, str | None):
        raise InputError("outcome is the name of a column. Add your outcome to the table first.")


def _list_named_features(config: StudyConfig, table: pd.DataFrame) -> list[str]:
    """Return the distinct names in `config.features`, whose items may be lists or "a,b"."""
    items = [config.features] if isinstance(config.features, str) else config.features or []
    parts = ([item] if isinstance(item, str) and item in table else as_list(item) for item in items)
    return list(dict.fromkeys(str(name) for part in parts for name in part))


def _list_id_columns(splitters: Sequence[Splitter]) -> list[str]:
    """Return the columns that identify groups, nodes and the ends of dyads."""
    names: list[str] = []

    def add_names(part: Splitter) -> Splitter:
        if get_dependence_class(part).column_type in ("id", "node"):
            names.extend(part.columns)
        return part

    for splitter in list_dependence(splitters):
        splitter.map_parts(add_names)
    return names


def _find_exclusion_reason(table: pd.DataFrame, name: str, has_model: bool) -> str | None:
    """Return why the column `name` cannot be a term of the linear formula, or None."""
    if table[name].dtype == float and np.isfinite(table[name].to_numpy()).all():
        return None  # Avoids parsing every column twice.
    probe = table[[name]].copy(deep=False)  # It receives the notes, which parsing adds again.
    try:
        values = as_variable(probe, name)
    except InputError:
        # Without a model, the parser's own error says how to correct the column.
        return "has values that a formula cannot read" if has_model else None
    if not values.count():
        return "is missing in every row"
    is_identifier = values.dtype == "category" and has_distinct_values(values)
    return "has a different label in almost every row" if is_identifier else None


def _list_feature_warnings(
    defaults: list[str], reasons: dict[str, str], has_model: bool
) -> list[str]:
    subject = "Your model gets it, but the other models do not" if has_model else "It is left out"
    warnings = [f"The column {name!r} {reason}. {subject}." for name, reason in reasons.items()]
    if names := [name for name in defaults if name not in reasons and has_identifier_name(name)]:
        warnings.append(
            f"The features include {format_names(names)}, which may identify rows or groups. "
            "If so, declare the dependence, or list the other columns in features."
        )
    return warnings


def _validate_estimator(model: Any) -> None:
    if isinstance(model, type) or not all(hasattr(model, m) for m in ("fit", "get_params")):
        raise InputError(
            f"model is {model!r}. Give a scikit-learn estimator, such as Ridge(): an object with "
            "fit, predict and get_params."
        )
    if predicts_classes(model) and not hasattr(model, "predict_proba"):
        raise InputError(
            f"{type(model).__name__} has no predict_proba, and classifiers are scored on their "
            "probabilities. Wrap it in CalibratedClassifierCV."
        )
    if not hasattr(model, "predict"):
        raise InputError(f"{type(model).__name__} has no predict. End the pipeline with a model.")


def _choose_family(model: Any, outcome: pd.Series, family: str | None) -> str:
    """Return `family`, or by default the one that scores what `model` predicts."""
    if isinstance(model, Classifier):
        return family or model.build_model().family
    if isinstance(model, Model):
        return family or model.family
    if not predicts_classes(model):
        if family is not None and get_family(family).is_multiclass:
            raise InputError(
                f"{type(model).__name__} is a regressor, but family is {family!r}. Give a "
                "classifier that has predict_proba."
            )
        return family or "gaussian"
    if family is not None and not get_family(family).is_categorical:
        raise InputError(
            f"{type(model).__name__} is a classifier, but family is {family!r}. Leave family out, "
            "or give a regressor."
        )
    return family or ("binomial" if outcome.nunique() <= 2 else "multinomial")


def _describe_estimator(model: Any) -> str:
    text = " ".join(repr(model).split())
    return text if len(text) <= MAX_DESCRIPTION_LENGTH else f"{text[:MAX_DESCRIPTION_LENGTH]} ...)"


def _select_features(data: Any, table: pd.DataFrame, features: list[str]) -> Any:
    """Return `features` from the user's frame. `table` has its columns in the same order."""
    if not hasattr(data, "columns"):
        return table[features]
    if isinstance(data, pd.DataFrame):
        index_count = table.shape[1] - data.shape[1]
        positions = table.columns.get_indexer(features)
        if positions.min() < index_count:
            return data.reset_index(list(table.columns[:index_count])).iloc[:, positions]
        return data.iloc[:, positions - index_count]
    return data[:, table.columns.get_indexer(features).tolist()]
