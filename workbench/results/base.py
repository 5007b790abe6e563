"""What every step returns: a plain record, from which all renderings are made."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import pandas as pd

from cv_schemes.errors import InputError, require_names

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from workbench.execution.evaluator import Evaluation
    from workbench.study import Study


@dataclass(frozen=True)
class Table:
    """A table for the report.

    Parameters
    ----------
    caption : str
    frame : DataFrame
        With readable column names and unrounded numbers. Its index is not shown.
    is_detail : bool
        Whether the report folds it away.
    """

    caption: str
    frame: pd.DataFrame
    is_detail: bool = False


@dataclass(frozen=True)
class Chart:
    """A figure that is drawn on demand.

    Parameters
    ----------
    caption : str
    draw : callable
        Draws onto an empty `Figure`.
    size : (float, float)
        Width and height in inches.
    is_detail : bool
        Whether the report folds it away.
    """

    caption: str
    draw: Callable[[Figure], None]
    size: tuple[float, float] = (7.0, 4.0)
    is_detail: bool = False


@dataclass(frozen=True)
class MethodDescription:
    """Sentences for a paper's methods paragraph, and the works that they cite."""

    text: str
    references: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Result:
    """The record of one step. A subclass adds its DataFrames, and overrides the renderings.

    Attributes
    ----------
    study : Study
        The study that the step ran on.
    ignores_model : bool
        Whether the step reads only the study's formula, even if the study has an estimator.
    is_detail : bool
        Whether the report of a whole run folds away all but the step's first sentence.
    warnings : tuple of str
        The step's own warnings. `collect_warnings` adds those of the study.
    options : dict
        The step's arguments, as fields of `StudyConfig`, for the saved study file. None unsets one.
    evaluations : dict of (str, str) to Evaluation
        The fits behind the reported scores, by scheme and model name, for predictions.csv and
        models.json.
    """

    title: ClassVar[str]
    ignores_model: ClassVar[bool] = False
    is_detail: ClassVar[bool] = False

    study: Study
    warnings: tuple[str, ...] = ()
    options: dict[str, Any] = field(default_factory=dict)
    evaluations: dict[tuple[str, str], Evaluation] = field(default_factory=dict)

    def answers(self) -> list[str]:
        """Return the findings in a few plain sentences, the main one first."""
        raise NotImplementedError

    def build_json_fields(self) -> dict[str, Any]:
        """Return this step's keys of results.json. Values may be DataFrames, arrays or NaN."""
        raise NotImplementedError

    def tables(self) -> dict[str, Table]:
        """Return the tables by file name, the main one first."""
        return {}

    def list_main_tables(self) -> list[Table]:
        """Return the tables that the terminal shows."""
        return list(self.tables().values())[:1]

    def build_charts(self) -> dict[str, Chart]:
        """Return the charts by file name, the main one first."""
        return {}

    def build_optional_charts(self) -> dict[str, Chart]:
        """Return the charts that `plot` draws on request, and that the report leaves out."""
        return {}

    def describe_methods(self) -> list[MethodDescription]:
        """Return the sentences of the methods paragraph."""
        return []

    def build_files(self) -> dict[str, pd.DataFrame | str]:
        """Return further output files by name. A DataFrame is written as CSV."""
        return {}

    def list_sections(self) -> list[Result]:
        """Return the results that the report shows, in order."""
        return [self]

    def merge_sections(self, get_items: Callable[[Result], dict[Any, Any]]) -> dict[Any, Any]:
        """Return the union of ``get_items(section)`` over all sections; later sections win."""
        return {k: v for section in self.list_sections() for k, v in get_items(section).items()}

    def list_findings(self) -> list[tuple[str, list[str]]]:
        """Return the report's opening headings, each with its sentences."""
        return [(section.title, section.answers()) for section in self.list_sections()]

    def collect_warnings(self) -> list[str]:
        """Return the distinct warnings of the study and of every section."""
        texts = (text for part in (self, *self.list_sections()) for text in part.warnings)
        scope = (
            "Coefficients, effects and tests describe a formula in the features, not your model."
        )
        parts = (self, *self.list_sections())
        scopes = [scope] * (self.study.has_model and any(part.ignores_model for part in parts))
        distinct = list(dict.fromkeys([*self.study.warnings, *texts, *scopes]))
        # A section that covers several models repeats a warning after their names. A warning
        # about folds does not repeat the same one about the fit to all rows.
        repeated = {text.partition(": ")[2] for text in distinct if not text.startswith("In ")}
        return [text for text in distinct if text not in repeated]

    def to_dict(self) -> dict[str, Any]:
        """Return the contents of results.json."""
        from workbench.report.json_output import serialize_result

        return serialize_result(self)

    def save(self, folder: str | Path) -> Path:
        """Write the report, tables, figures and study file.

        Parameters
        ----------
        folder : str or Path
            It must be new, empty, or hold only an earlier result, which is replaced.

        Returns
        -------
        Path
        """
        from workbench.report.output_directory import save_result

        return save_result(self, Path(folder))

    def plot(self, name: str | None = None) -> Figure:
        """Draw a chart.

        Parameters
        ----------
        name : str, optional
            A key of `build_charts`, by default the first, or of `build_optional_charts`.

        Returns
        -------
        Figure
        """
        from workbench.report.figures import draw_chart

        if not (charts := self.build_charts()):
            raise InputError(f"'{self.title}' has no figure for this study. See its tables().")
        name = name or next(iter(charts))
        charts |= self.merge_sections(lambda part: part.build_optional_charts())
        require_names([name], charts, "figure")
        return draw_chart(charts[name])

    def _repr_html_(self) -> str:
        from workbench.report.html import render_notebook_cell

        return render_notebook_cell(self)

    def __repr__(self) -> str:
        from workbench.report.terminal import render_summary

        return render_summary(self)
