"""The study file of an output directory, which reruns the study."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tomli_w

from cv_schemes.encoding import as_names
from cv_schemes.splitters import Splitter
from workbench.execution.keys import get_library_versions
from workbench.reading import read_edges
from workbench.reading.dtypes import select_stored_attributes
from workbench.reading.options import ReadOptions
from workbench.study.config import FORMAT, StudyConfig, format_key, get_flag_definitions
from workbench.study.provenance import compute_checksum
from workbench.study.study import Study
from workbench.study.where import list_condition_names

DATA_COPY_NAME = "data.feather"


def build_saved_config(
    study: Study, options: dict[str, Any], staging: Path, output_directory: Path
) -> StudyConfig:
    """Build the configuration that reruns a study, copying its inputs if necessary.

    Inputs are copied unless all were read from files outside `output_directory`.

    Parameters
    ----------
    study : Study
    options : dict
        The step's keys; None unsets one.
    staging : Path
        Receives the copies.
    output_directory : Path
        Paths are relative to it.

    Returns
    -------
    StudyConfig
    """
    output_directory = output_directory.resolve()
    input_paths: list[Path] = []

    def relocate_path(name: str) -> str:
        input_paths.append(Path(name).resolve())
        return _make_relative_path(output_directory, input_paths[-1])

    config = replace(study.config, out=None, **options).map_paths(relocate_path)
    if config.data is None or any(path.is_relative_to(output_directory) for path in input_paths):
        config = _copy_inputs(study, config, staging)
    # A study's seed replaces its splitters' own, so it is left out where they differ.
    keys = [item for splitter in study.declared_splitters for item in splitter.get_params().items()]
    seeds = {value for name, value in keys if name.endswith("random_state")}
    return replace(
        config,
        formula=study.formula_text if config.model is None else None,
        family=None if study.dataset.suggested_family else study.family,
        seed=int(study.seed) if seeds <= {study.seed} else None,
        selected=study.selected,
        record={**(config.record or {}), "versions": get_library_versions()},
    )


def format_study_file(config: StudyConfig) -> str:
    """Return `config` as TOML, without the execution options, which do not affect results."""
    excluded = get_flag_definitions("execution")
    names = [name for name in vars(config) if name not in excluded]
    keys = {format_key(name): value for name, value in config.get_values(names).items()}
    return tomli_w.dumps({"format": FORMAT} | keys)


def _make_relative_path(directory: Path, file: Path) -> str:
    """Return a relative path if `file` is near `directory`, so that a project can be moved."""
    is_near = file.is_relative_to(directory.parent.parent) and len(directory.parents) > 2
    return Path(os.path.relpath(file, directory)).as_posix() if is_near else str(file)


def _copy_inputs(study: Study, config: StudyConfig, staging: Path) -> StudyConfig:
    formula, weights = study.formula, config.weights
    used_names = {*formula.outcome_columns, *formula.columns, weights, config.strata, config.by}
    used_names |= set(study.features)
    used_names |= {*as_names(config.absorb), *list_condition_names(config.where)}
    used_names |= {name for inputs in study.dataset.lags.inputs.values() for name in inputs}
    used_names |= {name for splitter in study.declared_splitters for name in splitter.columns}
    # Under shuffled folds, the holdout rows depend on the values of all columns.
    needs_all_columns = config.holdout is not None and not study.scheme.columns
    names = [name for name in study.input_table if needs_all_columns or name in used_names]
    table = study.input_table[names]
    # Unlike Parquet, Feather gives back categories that are numbers as categories.
    _make_storable(table).to_feather(staging / DATA_COPY_NAME)
    codes = {
        name: {label: np.nan if code is None else code for label, code in by_label.items()}
        for name, by_label in study.input_table.attrs.get("codes", {}).items()
        if name in table
    }
    models = study.models
    has_names = isinstance(models, list | tuple) and all(isinstance(m, str) for m in models)
    keys = replace(config, formula=None).get_sections("study")
    keys = {name: _to_toml_value(value) for name, value in keys.items()}
    keys["models"] = list(models or ()) if has_names else None
    keys["positive"] = None if config.positive is None else str(config.positive)
    keys["impute"], keys["max_terms"] = bool(config.impute), int(study.max_terms)
    reading = ReadOptions.from_frame(study.input_table)
    return StudyConfig(
        **keys | config.options,
        data=DATA_COPY_NAME,
        model=config.model,
        value_codes=codes or None,
        decimal=reading.decimal or ("," if study.input_table.attrs.get("decimal") == "," else None),
        dates=reading.dates,
        letter_case=reading.letter_case,
        accounting=reading.accounting,
        dependence=[_serialize_splitter(cv, staging) for cv in study.declared_splitters] or None,
        record={"sha256": compute_checksum(staging / DATA_COPY_NAME)},
    )


def _make_storable(table: pd.DataFrame) -> pd.DataFrame:
    """Arrow holds one type per column, so columns of mixed Python objects become text."""
    mixed = [name for name in table if pd.api.types.infer_dtype(table[name]).startswith("mixed")]
    table = table.astype(dict.fromkeys(mixed, "str"))
    table.attrs = select_stored_attributes(table)
    return table


def _serialize_splitter(splitter: Splitter, staging: Path) -> dict[str, Any]:
    """A `[[dependence]]` table. Graphs and targets are written beside the study file."""
    keys: dict[str, Any] = {"kind": type(splitter).__name__}
    for name, value in splitter.get_params(deep=False).items():
        if name in ("graph", "targets"):
            table = read_edges(value) if name == "graph" else pd.DataFrame(value)
            keys[name] = f"{name}-{splitter.compute_fingerprint()[:8]}.parquet"
            _make_storable(table.rename(columns=str)).to_parquet(staging / keys[name])
        elif isinstance(value, Splitter):
            keys[name] = _serialize_splitter(value, staging)
        elif value is not None:
            keys[name] = _to_toml_value(value)
    return keys


def _to_toml_value(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, str | int | float | list | tuple | None):
        return value
    # Any other value is a time span: whole months, or a fixed duration.
    start = pd.Timestamp("2001-01-01")
    end = start + value
    if {"years", "months"} & set(getattr(value, "kwds", ())):
        return f"{12 * (end.year - start.year) + end.month - start.month}M"
    return f"{(end - start).total_seconds():f}s"
