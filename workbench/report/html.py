"""A result as one offline HTML page, or as a notebook cell."""

import base64
from collections.abc import Mapping

import jinja2

from workbench.report.figures import render_chart
from workbench.report.methods import build_methods_paragraph, build_row_count_table
from workbench.report.sections import list_page_sections
from workbench.report.tables import format_cells
from workbench.results.base import Result

MAX_TABLE_ROWS = 60
ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader("workbench.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
ENVIRONMENT.globals.update(format_cells=format_cells, max_table_rows=MAX_TABLE_ROWS)
ENVIRONMENT.filters["base64"] = lambda data: base64.b64encode(data).decode()


def render_page(
    result: Result, drawings: Mapping[str, bytes], regression_table: object = None
) -> str:
    """Render report.html.

    Parameters
    ----------
    result : Result
    drawings : dict of str to bytes
        Each chart's SVG, by name.
    regression_table : RegressionTable, optional

    Returns
    -------
    str
    """
    text, references = build_methods_paragraph(result)
    rows, template = build_row_count_table(result.study), ENVIRONMENT.get_template("report.html")
    return template.render(
        result=result,
        sections=list_page_sections(result),
        drawings=drawings,
        rows=rows,
        methods=text,
        references=references,
        regression_table=regression_table,
    )


def render_notebook_cell(result: Result) -> str:
    """Return the findings, the main table and the main chart of `result` as HTML."""
    chart = next(iter(result.build_charts().values()), None)
    table = next(iter(result.tables().values()), None)
    drawing = chart and render_chart(chart, ("svg",))["svg"]
    template = ENVIRONMENT.get_template("cell.html")
    return template.render(result=result, table=table, chart=chart, drawing=drawing)
