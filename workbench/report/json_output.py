"""A result as strict JSON: an undefined number is null."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from cv_schemes.families import get_family
from workbench.results.base import Result
from workbench.study import Study
from workbench.study.tested_rows import summarize_rows

FORMAT = 1


def serialize_result(result: Result) -> dict[str, Any]:
    """Return the contents of results.json: the common keys, and those of `result`."""
    study = result.study
    names = [*study.formula.outcome_columns, *study.X]
    all_labels: dict[str, Any] = {
        "labels": study.variable_labels,
        "value_labels": study.value_labels,
    }
    labels = {key: {n: part[n] for n in names if n in part} for key, part in all_labels.items()}
    return convert_to_json(
        {
            "format": FORMAT,
            "formula": study.formula_text,
            **({"model": _describe_model(study)} if study.has_model else {}),
            "family": study.family,
            **describe_family_fields(study),
            "rows": summarize_rows(study),
            "scheme": study.scheme_name,
            "question": study.get_question(),
            **({"selected": study.selected} if study.selected else {}),
            **{key: part for key, part in labels.items() if part},
            **result.build_json_fields(),
            "warnings": result.collect_warnings(),
        }
    )


def _describe_model(study: Study) -> dict[str, Any]:
    """The user's estimator, which is the model named hypothesis. `formula` is then linear."""
    config = study.config
    return {"estimator": config.model, "outcome": config.outcome, "features": study.features}


def describe_family_fields(study: Study) -> dict[str, Any]:
    """Return the `suggested_family` and the `scoring_shape` of `study`, where it has them."""
    fields = {
        "suggested_family": study.dataset.suggested_family,
        "scoring_shape": get_family(study.scorer.family).shape_parameters,
    }
    return {key: value for key, value in fields.items() if value}


def convert_to_json(value: Any) -> Any:
    """Return `value` in JSON types, with None for a missing or infinite number."""
    if isinstance(value, pd.DataFrame):
        return convert_to_json(value.to_dict("records"))
    if isinstance(value, Mapping):
        return {str(key): convert_to_json(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic | pd.Series):
        return convert_to_json(value.tolist())
    if isinstance(value, list | tuple):
        return [convert_to_json(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, str | int):
        return value
    return None if pd.isna(value) else str(value)
