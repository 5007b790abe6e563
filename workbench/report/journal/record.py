"""The record behind every rendering of a regression table."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from cv_schemes.errors import InputError
from workbench.report.atomic_write import create_staging_directory
from workbench.report.journal.renderers import RENDERERS, is_replaceable, render_html_table
from workbench.report.terminal import render_text_table, wrap_text
from workbench.results.base import Table

TEXT_WIDTH = 100


class Cell(NamedTuple):
    """A cell's plain `text`, and the significance `stars` that follow it as a superscript."""

    text: str
    stars: str = ""


@dataclass(frozen=True, repr=False)
class RegressionTable:
    """Models side by side, as formatted text without markup.

    Attributes
    ----------
    header, estimates, statistics : list of list of Cell
        The rows of the three sections. Each row has a label, and then one cell per model.
    notes : str
        The text below the table.
    title : str
        The caption; empty for none.
    """

    header: list[list[Cell]]
    estimates: list[list[Cell]]
    statistics: list[list[Cell]]
    notes: str
    title: str = ""

    @property
    def sections(self) -> list[list[list[Cell]]]:
        """The header, the estimates and the statistics."""
        return [self.header, self.estimates, self.statistics]

    def to_frame(self) -> pd.DataFrame:
        """Return the cells as text, with the models' names as the column names."""
        names, *rows = (["".join(cell) for cell in row] for part in self.sections for row in part)
        return pd.DataFrame(rows, columns=names)

    def save(self, path: str | Path) -> Path:
        """Write the table in the format that the suffix of `path` names.

        Parameters
        ----------
        path : str or Path
            Ends in .docx, .tex, .html or .md. Only an earlier table is replaced.

        Returns
        -------
        Path
        """
        path = Path(path)
        if (render := RENDERERS.get(path.suffix.lower())) is None:
            raise InputError(
                f"The format of '{path}' is unknown. End its name in one of {', '.join(RENDERERS)}."
            )
        if path.exists() and not is_replaceable(path):
            raise InputError(f"'{path}' exists and is not an earlier table. Name a new file.")
        content, target = render(self), path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        with create_staging_directory(target.parent) as staging:
            draft = staging / target.name
            draft.write_bytes(content.encode() if isinstance(content, str) else content)
            draft.replace(target)
        return path

    def _repr_html_(self) -> str:
        return render_html_table(self)

    def __repr__(self) -> str:
        frame = self.to_frame()
        width = TEXT_WIDTH * frame.shape[1]  # Wide enough that no model is omitted.
        grid = render_text_table(Table("", frame), width, max_rows=len(frame))
        title, notes = (wrap_text(text, TEXT_WIDTH) for text in (self.title, self.notes))
        return "\n".join([*title, grid, "", *notes])
