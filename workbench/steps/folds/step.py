"""The `folds` step: what each split trains on, tests and leaves out."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from workbench.results.base import Chart, MethodDescription, Result, Table
from workbench.steps.folds.export import build_role_table, build_wide_table, can_list_training_rows
from workbench.steps.folds.plots import build_fold_chart
from workbench.study import Study
from workbench.study.tested_rows import describe_tested_rows

HEADINGS = {"train": "Training rows", "test": "Test rows", "excluded": "Excluded rows"}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class FoldsResult(Result):
    """The folds of the headline scheme and of every other declared one.

    Attributes
    ----------
    sizes : DataFrame
        `scheme, split, train, test, excluded`: the rows in each role.
    settings : dict
        Each scheme's settings as they were resolved on the data, the headline scheme first.
    """

    title = "Folds"
    is_detail = True

    sizes: pd.DataFrame
    settings: dict[str, dict[str, Any]]

    @property
    def roles(self) -> pd.DataFrame:
        """`row, split, role` for the headline scheme. `row` counts the input's rows from 0."""
        return build_role_table(self.study.rows, self.study.get_splits())

    def answers(self) -> list[str]:
        description, row_count = next(iter(self.settings.values())), len(self.study.X)
        train, test, excluded = (_format_range(description[f"{role}_rows"]) for role in HEADINGS)
        sizes = f"A split trains on {train} of the {row_count:,} rows and tests {test}"
        sizes += f"; {excluded} are in neither side." if any(description["excluded_rows"]) else "."
        if description["never_tested"]:
            sizes += f" Rows never tested: {description['never_tested']:,}."
        question = self.study.get_question() + describe_tested_rows(self.study)
        method, note = self.describe_methods()[0].text, self.study.block_size_note
        return [f"The folds measure prediction {question}.", method, sizes, *filter(None, [note])]

    def build_json_fields(self) -> dict[str, Any]:
        return {"folds": list(self.settings.values())}

    def tables(self) -> dict[str, Table]:
        frame = self.sizes.rename(columns=HEADINGS | {"scheme": "Scheme", "split": "Split"})
        return {"fold_sizes": Table("Rows in each split", frame)}

    def build_charts(self) -> dict[str, Chart]:
        study = self.study
        return {
            f"folds_{name}": build_fold_chart(study.schemes[name], study.X, study.get_splits(name))
            for name in self.settings
        }

    def describe_methods(self) -> list[MethodDescription]:
        methods = []
        for name, description in self.settings.items():
            splitter = self.study.schemes[name]
            text = splitter.format_method(description)
            methods.append(MethodDescription(text, splitter.references))
        note = self.study.block_size_note
        return [*methods, MethodDescription(note)] if note else methods

    def build_files(self) -> dict[str, pd.DataFrame | str]:
        wide_table = build_wide_table(self.study.rows, self.study.get_splits())
        return {"folds.csv": self.roles, "folds_wide.csv": wide_table}


def folds(study: Study) -> FoldsResult:
    """Describe, draw and export a study's folds. No model is fitted.

    Parameters
    ----------
    study : Study
        Every declared scheme is described; the headline scheme is exported.

    Returns
    -------
    FoldsResult

    Examples
    --------
    >>> from cv_schemes import GroupFolds
    >>> pupils = pd.DataFrame({"school": list("abcde") * 4, "x": range(20), "y": range(20)})
    >>> folds(Study(pupils, "y ~ x", dependence=[GroupFolds("school")])).sizes["test"].tolist()
    [4, 4, 4, 4, 4]
    """
    settings, sizes, warnings = {}, [], []
    for name in dict.fromkeys([study.scheme_name, *(n for n in study.schemes if n != "random")]):
        splitter = study.schemes[name]
        settings[name] = description = splitter.describe(study.X, study.get_splits(name))
        columns = {"scheme": name, "split": range(description["n_splits"])}
        row_counts = {role: description[f"{role}_rows"] for role in HEADINGS}
        sizes.append(pd.DataFrame(columns | row_counts))
        warnings += splitter.list_warnings(description)
    if not can_list_training_rows(len(study.X), study.get_splits()):
        warnings.append("There are so many splits that folds.csv leaves out the training rows.")
    return FoldsResult(
        study=study,
        sizes=pd.concat(sizes, ignore_index=True),
        settings=settings,
        warnings=tuple(dict.fromkeys(warnings)),
    )


def _format_range(counts: list[int]) -> str:
    minimum, maximum = min(counts), max(counts)
    return f"{minimum:,}" if minimum == maximum else f"{minimum:,} to {maximum:,}"
