"""Charts drawn in one style, as figures and as SVG and PDF files."""

import io
import warnings
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from threading import Lock
from typing import Any

import matplotlib
from matplotlib.backend_bases import RendererBase
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.rcsetup import cycler

from workbench.results.base import Chart

FORMATS = ("svg", "pdf")
CREATOR = "honest-workbench"
# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555"]
STYLE: dict[Any, Any] = {
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#666666",
    "axes.titlesize": 11.5,
    # A Times-like face that ships with matplotlib, and is quick to embed in a PDF.
    "font.family": ["STIXGeneral", "DejaVu Sans"],
    "font.size": 10.5,
    "legend.frameon": False,
    "pdf.fonttype": 42,
    # The PDF backend reads this too. Otherwise it embeds the font again for the minus sign.
    "ps.fonttype": 42,
    "savefig.dpi": 150,
    "svg.hashsalt": "workbench",
    # A column called "US$ (2010$)" is a name, not mathtext.
    "text.parse_math": False,
}
# Matplotlib is not thread-safe.
_MATPLOTLIB_LOCK = Lock()


class NotebookFigure(Figure):
    """A figure that keeps the report's style, and shows itself in a notebook without pyplot."""

    def draw(self, renderer: RendererBase) -> None:
        """Draw with `renderer` in `STYLE`, since colours such as "C0" are resolved only now."""
        with _apply_style():
            super().draw(renderer)

    def savefig(self, *args: Any, **kwargs: Any) -> None:
        """Call `Figure.savefig` with `args` and `kwargs`, and the fonts and dpi of `STYLE`."""
        with _apply_style():
            super().savefig(*args, **kwargs)

    def _repr_svg_(self) -> str:
        return _encode_figure(self, "svg").decode()


def draw_chart(chart: Chart) -> Figure:
    """Return a figure of `chart` in the style of the report."""
    with _apply_style():
        figure = NotebookFigure(figsize=chart.size, layout="constrained")
        chart.draw(figure)
    return figure


def render_chart(chart: Chart, formats: tuple[str, ...] = FORMATS) -> dict[str, bytes]:
    """Lay a chart out once, and encode it in each format.

    Parameters
    ----------
    chart : Chart
    formats : tuple of str

    Returns
    -------
    dict of str to bytes
    """
    return _render_figure(draw_chart(chart), formats)


@contextmanager
def start_rendering(
    charts: Mapping[str, Chart], jobs: int
) -> Iterator[Iterator[tuple[str, dict[str, bytes]]]]:
    """Render `charts` on up to `jobs` of the running processes, while the `with` block runs.

    The block gets an iterator that waits for each name and its `render_chart`. It must not draw.
    """
    from workbench.execution.workers import get_worker_pool

    render = _render_figure if jobs == 1 else partial(get_worker_pool().call, _render_figure)
    # The warning filters are global, so they are set outside all threads.
    with _apply_style(), ThreadPoolExecutor(jobs) as threads:
        with _MATPLOTLIB_LOCK:  # Charts hold their study, so they are drawn in this process.
            images = threads.map(render, map(draw_chart, charts.values()))
        yield zip(charts, images, strict=True)


def _render_figure(figure: Figure, formats: tuple[str, ...] = FORMATS) -> dict[str, bytes]:
    FigureCanvasSVG(figure)  # Text is measured as the files will show it.
    with _MATPLOTLIB_LOCK, _apply_style():
        ConstrainedLayoutEngine().execute(figure)
        # With an engine, each save would lay the figure out and draw it twice.
        figure.set_layout_engine(None)
        return {file_format: _encode_figure(figure, file_format) for file_format in formats}


def _encode_figure(figure: Figure, file_format: str) -> bytes:
    file = io.BytesIO()
    # Without a date, a rerun writes the same bytes.
    metadata = {"Date" if file_format == "svg" else "CreationDate": None, "Creator": CREATOR}
    figure.savefig(file, format=file_format, metadata=metadata)
    return file.getvalue()


@contextmanager
def _apply_style() -> Iterator[None]:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield
