"""The fitted models of a result, read from the contents of results.json."""

import json
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from cv_schemes.errors import InputError
from cv_schemes.families import Family, get_family
from model_zoo.formula import Formula, parse
from workbench.report.json_output import FORMAT
from workbench.results.base import Result
from workbench.steps.coefficients import Coefficients
from workbench.steps.pipeline import add_scores
from workbench.study import StudyConfig

ESTIMATE_COLUMNS = ["estimate", "se", "low", "high", "p_value"]


@dataclass(frozen=True)
class ModelSummary:
    """What one column of a regression table shows.

    Attributes
    ----------
    coefficients : DataFrame
        The `ESTIMATE_COLUMNS`, and any `class`, indexed by the design's column names.
    covariance : str
        The words that follow "Standard errors are".
    sample_notes : list of str
        Sentences on those of the `row_count` rows that inform no coefficient.
    clusters : dict of str to int
        The number of clusters, by name.
    score : dict or None
        The held-out `metric` and its `estimate`, which answer `question`.
    is_selected : bool
        Whether a search chose the formula on these data.
    labels : dict of str to str
        The data file's variable labels, by column name.
    value_labels : dict
        The label of each numeric code, by column name.
    variance_components : list of dict
        group, term, sd and icc of each random effect.
    classes : list of str
        The classes of an ordinal or multinomial outcome: the lowest, or the reference, first.
    is_disproportional : bool
        Whether the test of proportional odds rejects them.
    """

    formula: Formula
    family: Family
    coefficients: pd.DataFrame
    covariance: str
    row_count: int
    sample_notes: list[str]
    clusters: dict[str, int]
    score: dict[str, Any] | None
    question: str
    is_selected: bool
    labels: dict[str, str]
    value_labels: dict[str, dict[str, str]]
    variance_components: list[dict[str, Any]]
    classes: list[str]
    is_disproportional: bool
    config: StudyConfig

    def split_classes(self) -> dict[str, ModelSummary]:
        """Return a multinomial model's equations by class; any other model under the key ""."""
        if "class" not in self.coefficients:
            return {"": self}
        equations = self.coefficients.groupby("class", sort=False)
        return {label: replace(self, coefficients=rows) for label, rows in equations}


def load_models(source: Result | str | Path, include_refit: bool) -> list[ModelSummary]:
    """Return `list_models` of a result, or of the output directory that it was saved to."""
    if isinstance(source, Result):
        results = (add_scores(source) if type(source) is Coefficients else source).to_dict()
        if "coefficients" not in results:
            raise InputError(
                f"The result '{source.title}' has no coefficients. "
                "Pass a result of wb.run or wb.coefficients."
            )
        return list_models(results, source.study.config, include_refit)
    if not isinstance(source, str | Path):
        raise InputError(
            f"A {type(source).__name__} is not a result. Pass results of wb.run or "
            "wb.coefficients, or their output directories."
        )
    path, study_path = Path(source, "results.json"), Path(source, "study.toml")
    if not path.is_file():
        raise InputError(f"'{source}' has no results.json. Name the --out directory of a run.")
    config = StudyConfig.from_file(study_path) if study_path.is_file() else StudyConfig()
    try:
        results = json.loads(path.read_bytes())
        if results["format"] != FORMAT:
            raise InputError(
                f"'{path}' has format {results['format']!r}, and this version reads format "
                f"{FORMAT}. Upgrade honest-workbench."
            )
        if "coefficients" not in results:
            raise InputError(
                f"'{source}' has no coefficients. Estimate them with: "
                f"workbench coefficients {study_path} --out NEW_DIR"
            )
        return list_models(results, config, include_refit)
    except InputError:
        raise
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"'{path}' is damaged ({error!r}). Run the study again.") from error


def list_models(
    results: dict[str, Any], config: StudyConfig, include_refit: bool
) -> list[ModelSummary]:
    """Return the user's model and, if `include_refit` and `results` has one, the refit."""
    scores = [s for s in results.get("scores", ()) if s["scheme"] == results["scheme"]]
    # The headline metric comes first, so it is the one that stays.
    headline = {score["model"]: score for score in reversed(scores)}
    # The folds flatter a formula that was selected on all rows. `selected` has its nested score.
    selected = results.get("selected")
    model = ModelSummary(
        formula=parse(results["formula"]),
        family=get_family(results["family"]),
        coefficients=_parse_coefficients(results["coefficients"]),
        covariance=results["covariance"],
        row_count=int(results.get("coefficient_rows", results["rows"]["used"])),
        sample_notes=results.get("sample_notes", []),
        clusters=results.get("clusters") or _migrate_clusters(results["covariance"]),
        score=selected or headline.get("linear" if "model" in results else "hypothesis"),
        question=results["question"],
        is_selected=bool(selected),
        labels=results.get("labels", {}),
        value_labels=results.get("value_labels", {}),
        variance_components=results.get("variance_components", []),
        classes=results.get("coefficient_classes", []),
        is_disproportional=results.get("proportional_odds", {}).get("is_rejected", False),
        config=config,
    )
    if not include_refit or not (refit := results.get("refit_coefficients")):
        return [model]
    refit_model = replace(
        model,
        formula=parse(refit["formula"]),
        coefficients=_parse_coefficients(refit["coefficients"]),
        covariance=refit["covariance"],
        clusters=refit["clusters"],
        score=None if selected else headline.get("refit"),
        is_selected=True,
        is_disproportional=False,
        variance_components=refit["variance_components"],
    )
    return [model, refit_model]


def _parse_coefficients(records: list[dict[str, Any]]) -> pd.DataFrame:
    has_classes = any("class" in record for record in records)
    table = pd.DataFrame(records, columns=["term", *ESTIMATE_COLUMNS, *["class"] * has_classes])
    return table.set_index("term").astype(dict.fromkeys(ESTIMATE_COLUMNS, float))


def _migrate_clusters(covariance: str) -> dict[str, int]:
    """Return the key `clusters` for release 0.1.0, which stored the counts only as text."""
    matches = re.findall(r"clustered by (.+?) \(([\d,]+) clusters\)", covariance)
    return {name: int(count.replace(",", "")) for name, count in matches}
