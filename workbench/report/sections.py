"""What each section of the page shows at once, and what it folds away."""

from dataclasses import dataclass, field

from workbench.reading.notes import format_count
from workbench.results.base import Chart, Result, Table

# Per section of a whole run. A single step shows one more table.
MAX_SENTENCE_COUNT, MAX_TABLE_COUNT = 4, 1


@dataclass(frozen=True)
class Content:
    """Sentences, charts by name, and tables, in the order in which the page shows them."""

    sentences: list[str] = field(default_factory=list)
    charts: dict[str, Chart] = field(default_factory=dict)
    tables: list[Table] = field(default_factory=list)

    @property
    def summary(self) -> str:
        """The counts of figures and tables, such as "1 figure, 2 tables"; empty without content."""
        counts = {"finding": self.sentences, "figure": self.charts, "table": self.tables}
        return ", ".join(format_count(len(items), noun) for noun, items in counts.items() if items)


@dataclass(frozen=True)
class Section:
    """A step's part of the page: its `title`, its `visible` content and its folded `detail`."""

    title: str
    visible: Content
    detail: Content


def list_page_sections(result: Result) -> list[Section]:
    """Lay out the sections of `result`, without the sentences that open the page."""
    opening = " ".join(" ".join(sentences) for _, sentences in result.list_findings())
    return [_build_section(part, opening, part is result) for part in result.list_sections()]


def _build_section(part: Result, opening: str, is_only_section: bool) -> Section:
    sentences = [sentence for sentence in part.answers() if sentence not in opening]
    charts, tables = part.build_charts(), list(part.tables().values())
    if part.is_detail and not is_only_section:
        return Section(part.title, Content(sentences[:1]), Content(sentences[1:], charts, tables))
    visible_tables = [table for table in tables if not table.is_detail]
    visible_tables = visible_tables[: MAX_TABLE_COUNT + is_only_section]
    visible = Content(
        sentences[:MAX_SENTENCE_COUNT],
        {name: chart for name, chart in charts.items() if not chart.is_detail},
        visible_tables,
    )
    detail = Content(
        sentences[MAX_SENTENCE_COUNT:],
        {name: chart for name, chart in charts.items() if chart.is_detail},
        [table for table in tables if not any(table is other for other in visible_tables)],
    )
    return Section(part.title, visible, detail)
