"""The files of an output directory."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from model_zoo.formula import parse
from workbench.prediction.held_out_table import build_prediction_table
from workbench.prediction.model_file import SAVED_MODELS, serialize_models
from workbench.prediction.predict import MODEL_FILE_NAME
from workbench.report.atomic_write import write_directory_atomically
from workbench.report.figures import start_rendering
from workbench.report.html import render_page
from workbench.report.journal import build_table
from workbench.report.journal.models import list_models
from workbench.report.journal.renderers import RENDERERS
from workbench.report.methods import build_methods_paragraph, build_row_count_table
from workbench.report.tables import escape_markdown, render_latex, render_markdown, write_csv
from workbench.results.base import Result
from workbench.steps.folds import build_role_table
from workbench.study import StudyConfig
from workbench.study.provenance import compute_selection_key
from workbench.study.saving import build_saved_config, format_study_file


def save_result(result: Result, output_directory: Path) -> Path:
    """Write every rendering of `result` to `output_directory`, and return that path."""
    study, results = result.study, result.to_dict()
    charts = result.merge_sections(lambda part: part.build_charts())
    with (
        write_directory_atomically(output_directory) as staging,
        start_rendering(charts, study.executor.jobs) as pending_images,
    ):
        options = result.merge_sections(lambda part: part.options)
        config = build_saved_config(study, options, staging, output_directory)
        files = _build_study_files(result, results, config)
        files |= result.merge_sections(lambda part: part.build_files())
        files["results.json"] = json.dumps(results, indent=1, allow_nan=False) + "\n"
        if "folds.csv" not in files:
            files["folds.csv"] = build_role_table(study.rows, study.get_splits())
        if results.get("scores") and "predictions.csv" not in files:
            files["predictions.csv"] = _tabulate_scored_predictions(result, results["scores"])
        table = None
        if "coefficients" in results:
            models = list_models(results, study.config, include_refit=True)
            table = build_table(models, names=["Formula", "Refit"] if len(models) > 1 else None)
            files |= {f"tables/regression{key}": render(table) for key, render in RENDERERS.items()}
        _write_files(staging, files | _build_text_files(result))
        _write_files(staging, _build_page_files(result, dict(pending_images), table))
    return output_directory


def _build_text_files(result: Result) -> dict[str, Any]:
    """Return the tables and methods.md, by relative path."""
    files: dict[str, Any] = {}
    tables = result.merge_sections(lambda part: part.tables())
    tables["rows"] = build_row_count_table(result.study)
    for name, stem in _make_file_stems(tables).items():
        files[f"tables/{stem}.csv"] = tables[name].frame
        files[f"tables/{stem}.md"] = render_markdown(tables[name])
        files[f"tables/{stem}.tex"] = render_latex(tables[name])
    text, references = build_methods_paragraph(result)
    files["methods.md"] = "\n\n".join(map(escape_markdown, [text, *references])) + "\n"
    return files


def _build_page_files(
    result: Result, images: dict[str, dict[str, bytes]], regression_table: object
) -> dict[str, Any]:
    """Return the figures and report.html, by relative path."""
    files: dict[str, Any] = {}
    for name, stem in _make_file_stems(images).items():
        files |= {f"figures/{stem}.{suffix}": data for suffix, data in images[name].items()}
    drawings = {name: data["svg"] for name, data in images.items()}
    return files | {"report.html": render_page(result, drawings, regression_table)}


def _build_study_files(
    result: Result, results: dict[str, Any], config: StudyConfig
) -> dict[str, Any]:
    """Return study.toml and, if those steps ran, models.json and refit.toml."""
    study, files = result.study, {"study.toml": format_study_file(config)}
    scores = [s for s in results.get("scores", ()) if s["scheme"] == study.scheme_name]
    # The headline metric comes first, so it is the one that stays.
    headline = {score["model"]: score for score in reversed(scores)}
    evaluations = result.merge_sections(lambda part: part.evaluations)
    keys = {name: (study.scheme_name, name) for name in SAVED_MODELS if name in headline}
    fitted = {name: evaluations[key] for name, key in keys.items() if key in evaluations}
    if models := serialize_models(study, fitted):
        files[MODEL_FILE_NAME] = models
    if "refit" in headline and results.get("refit", {}).get("ladder"):
        formula = results["refit"]["formula"]
        nested = {key: v for key, v in headline["refit"].items() if v is not None}
        selected = study.selected or nested | {"from": study.formula_text}
        if study.has_model:
            config = replace(config, outcome=None, features=None, model=None)
        files["refit.toml"] = format_study_file(replace(config, formula=formula, selected=selected))
        if study.cache:  # A later study recognises the formula if it is pasted in.
            study.cache.put(compute_selection_key(study.y, parse(formula)), selected)
    return files


def _write_files(directory: Path, files: Mapping[str, pd.DataFrame | str | bytes]) -> None:
    for name, content in files.items():
        path = directory / name
        path.parent.mkdir(exist_ok=True)
        if isinstance(content, pd.DataFrame):
            write_csv(content, path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)


def _make_file_stems(named: Mapping[str, Any]) -> dict[str, str]:
    """A safe and distinct file name for each key, which may hold a column's name."""
    stems: dict[str, str] = {}
    for name in named:
        stem = re.sub(r"[^\w-]+", "_", name)[:80]
        is_taken = stem.casefold() in map(str.casefold, stems.values())
        stems[name] = f"{stem}_{len(stems)}" if is_taken else stem
    return stems


def _tabulate_scored_predictions(result: Result, scores: list[dict[str, Any]]) -> pd.DataFrame:
    """The out-of-fold predictions behind each reported score."""
    pairs = dict.fromkeys((score["scheme"], score["model"]) for score in scores)
    study, evaluations = result.study, result.merge_sections(lambda part: part.evaluations)
    held = {pair: evaluations[pair].held_out for pair in pairs if pair in evaluations}
    return build_prediction_table(study, {pair: part for pair, part in held.items() if part})
