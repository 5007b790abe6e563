"""A result as plain text for a terminal."""

import shutil
import textwrap

import rich.table
from rich.cells import cell_len
from rich.console import Console

from workbench.encoding import escape_unencodable
from workbench.report.tables import format_cells
from workbench.results.base import Result, Table

MAX_TABLE_ROWS = 24
SCREEN_LINES = 24
# After the summary come the report's path and the prompt.
TRAILING_LINES = 2
MIN_WARNING_LINES, MAX_WARNING_LINES = 2, 8
MIN_TEXT_WIDTH = 16
MAX_WIDTH = 110


def render_summary(result: Result) -> str:
    """Render the findings and the first warnings.

    Parameters
    ----------
    result : Result

    Returns
    -------
    str
        One screen for a whole run; with the main tables for a single step.
    """
    screen = shutil.get_terminal_size((100, SCREEN_LINES))
    width = min(max(screen.columns, 60), MAX_WIDTH)
    study, warnings = result.study, result.collect_warnings()
    lines = wrap_text(study.description, width, max_lines=1) + wrap_text(study.outline, width)
    if result in result.list_sections():
        lines += ["", *_format_findings(result.list_findings(), width)]
        for table in result.list_main_tables():
            lines += ["", render_text_table(table, width)]
        max_lines = MAX_WARNING_LINES + 1
    else:
        max_lines = max(screen.lines, SCREEN_LINES) - TRAILING_LINES - len(lines)
        reserved = MIN_WARNING_LINES * bool(warnings)
        answers = _truncate_findings(result.list_findings(), width, max_lines - reserved)
        max_lines -= len(answers)
        if max_lines > MAX_WARNING_LINES * bool(warnings):
            answers, max_lines = ["", *answers], max_lines - 1
        lines += answers
    max_warning_lines = min(max(max_lines, MIN_WARNING_LINES), MAX_WARNING_LINES)
    warning_lines = _format_warnings(warnings, width, max_warning_lines)
    return "\n".join(lines + [""] * (0 < len(warning_lines) < max_lines) + warning_lines)


def render_text_table(table: Table, width: int = MAX_WIDTH, max_rows: int = MAX_TABLE_ROWS) -> str:
    """Render a table in aligned columns.

    Parameters
    ----------
    table : Table
    width : int
        In characters. To fit, text wraps and then the last columns are omitted.
    max_rows : int

    Returns
    -------
    str
    """
    header, rows, is_numeric = format_cells(table.frame.head(max_rows))
    grid = rich.table.Table(box=None, pad_edge=False)
    for index, name in enumerate(header):
        lengths = [len(row[index]) for row in rows]
        longest = max([*lengths, *map(len, name.split())], default=1)
        grid.add_column(
            _make_printable(name),
            justify="right" if is_numeric[index] else "left",
            overflow="fold",
            min_width=longest if is_numeric[index] else min(longest, MIN_TEXT_WIDTH),
        )
    for row in rows:
        grid.add_row(*map(_make_printable, row))
    console = Console(width=width, markup=False, emoji=False, highlight=False)
    while True:
        lines = "".join(segment.text for segment in console.render(grid)).splitlines()
        if max(map(cell_len, lines), default=0) <= width:
            break
        grid.columns.pop()
    if len(table.frame) > max_rows:
        lines.append(f"... and {len(table.frame) - max_rows} more rows")
    return "\n".join(line.rstrip() for line in lines)


def _format_findings(
    findings: list[tuple[str, list[str]]], width: int, is_joined: bool = False
) -> list[str]:
    """Start a line for each heading and, unless `is_joined`, for each of its findings."""
    lines = []
    for heading, sentences in findings:
        lines += wrap_text(heading, width)
        for paragraph in [" ".join(sentences)] if is_joined else sentences:
            lines += wrap_text(paragraph, width, "   ")
    return lines


def _truncate_findings(
    findings: list[tuple[str, list[str]]], width: int, max_lines: int
) -> list[str]:
    """Format `findings`, cutting each in turn to its first sentence until they fit."""
    # The blank lines before and after the findings matter more than their own line breaks.
    if len(lines := _format_findings(findings, width)) + 2 <= max_lines:
        return lines
    for truncated_count in range(len(findings) + 1):
        truncated = [(heading, sentences[:1]) for heading, sentences in findings[:truncated_count]]
        lines = _format_findings(truncated + findings[truncated_count:], width, is_joined=True)
        if len(lines) <= max_lines:
            break
    return lines


def _format_warnings(warnings: list[str], width: int, max_lines: int) -> list[str]:
    """Format as many whole `warnings` as fit, or else the start of the first."""
    for count in range(min(len(warnings), max_lines), 0, -1):
        lines = [line for text in warnings[:count] for line in wrap_text(text, width, "! ")]
        overflow = [f"! The report lists {len(warnings) - count} more."] * (count < len(warnings))
        if len(lines + overflow) <= max_lines:
            return lines + overflow
        if count == 1:
            return wrap_text(warnings[0], width, "! ", max_lines - len(overflow)) + overflow
    return []


def wrap_text(text: str, width: int, prefix: str = "", max_lines: int | None = None) -> list[str]:
    """Wrap `text` after `prefix`, with a hanging indent."""
    wrapper = textwrap.TextWrapper(width, prefix, " " * len(prefix), break_on_hyphens=False)
    wrapper.max_lines = max_lines
    return wrapper.wrap(_make_printable(text))


def _make_printable(text: str) -> str:
    """Return `text` without control characters or unencodable characters."""
    return escape_unencodable("".join(char if char.isprintable() else " " for char in text))
