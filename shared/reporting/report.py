"""Writing a report: one self-contained HTML page, and the same as Markdown with PNG and CSV files."""

import base64
import io
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from jinja2 import Environment, FileSystemLoader, select_autoescape
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from ..errors import escape_controls
from ..options import flag
from ..storage.run_folder import Json, RunFolder
from ..storage.spreadsheets import csv_bytes
from ..tasks.metrics import METRICS
from . import fonts
from .overview import Overview


@dataclass(frozen=True)
class Chart:
    """A figure of a report: its file name, a function that draws it, its size in inches, and how to read it."""

    name: str
    draw: Callable[[Axes], Axes]
    size: tuple[float, float] = (5.2, 3.6)
    caption: str = ""

    def png(self) -> bytes:
        """Draw the figure and return it as a PNG file."""
        figure = Figure(self.size, dpi=130, layout="constrained")
        image = io.BytesIO()
        self.draw(figure.subplots())
        with fonts.fallback_fonts(figure):
            # savefig would draw everything twice.
            FigureCanvasAgg(figure).print_png(image)  # type: ignore[no-untyped-call]
        return image.getvalue()


@dataclass(frozen=True)
class Section:
    """One heading of a report, with its text, charts and table.

    A blank line in `text` starts a new paragraph. `level=2` makes it a subsection of the section before, and a
    `folded` section opens on a click.
    """

    title: str
    text: str
    charts: Sequence[Chart] = ()
    table: pd.DataFrame | None = None
    level: int = 1
    folded: bool = False

    @property
    def paragraphs(self) -> list[str]:
        return list(filter(None, self.text.split("\n\n")))

    @property
    def cells(self) -> list[list[str]]:
        """The table as text, header first."""
        if self.table is None:
            return []
        header = [str(name).replace("_", " ") for name in self.table.columns]
        rows = [[_format_cell(value) for value in row] for row in self.table.astype(object).values]
        return [header, *rows]


def settings(spec: Json) -> pd.DataFrame:
    """Return a table of the options that have a value."""
    rows = [(flag(name), _format_option(value)) for name, value in spec.items() if value not in (None, {}, [])]
    return pd.DataFrame(rows, columns=["option", "value"])


def with_metric_labels(table: pd.DataFrame) -> pd.DataFrame:
    """Return a table whose columns of scores have their metrics' labels, such as "test macro F1" for test_macro_f1."""

    def heading(column: str) -> str:
        # The longest key, since "label_accuracy" also ends in "accuracy".
        key = max((key for key in METRICS if f"_{column}".endswith(f"_{key}")), key=len, default=None)
        return column.removesuffix(key) + METRICS[key].label if key else column

    return table.rename(columns=heading)


def write_report(
    folder: RunFolder, overview: Overview, sections: Sequence[Section], tables: dict[str, pd.DataFrame]
) -> None:
    """Write report.html, report.md, and under report/ the figures and `tables`."""
    images = {chart.name: chart.png() for section in sections for chart in section.charts}
    for name, image in images.items():
        folder.write(f"report/{name}.png", image)
    for name, table in tables.items():
        folder.write(f"report/{name}.csv", csv_bytes(table))
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=select_autoescape(["html.jinja"]),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["base64"] = lambda image: base64.b64encode(image).decode()
    templates.filters["md"] = _escape_markdown
    templates.filters["column_kinds"] = _column_kinds
    for name in ("report.md", "report.html"):
        page = templates.get_template(f"{name}.jinja").render(overview=overview, sections=sections, images=images)
        folder.write(name, escape_controls(page).encode())


def _column_kinds(cells: list[list[str]]) -> list[str]:
    """Return each column's CSS class, so that numbers line up on the right and words on the left."""
    kinds = []
    for index, column in enumerate(zip(*cells, strict=True)):
        filled = [cell for cell in column[1:] if cell]
        numbers = [cell for cell in filled if re.match(r"[-+]?\d", cell)]
        mostly_numbers = 2 * len(numbers) >= len(filled)
        kinds.append("number" if index > 0 and mostly_numbers else "words")  # The first column names the rows.
    return kinds


def _format_option(value: object) -> str:
    """Write an option's value without Python's brackets: "a, b" for a list, and "mu=0.1" for a dictionary."""
    if isinstance(value, dict):
        return ", ".join(f"{key}={own}" for key, own in value.items())
    return ", ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def _format_cell(value: object) -> str:
    if value is None or isinstance(value, float):
        return "" if pd.isna(value) else f"{value:.3f}"
    return str(value)


def _escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&$~#])", r"\\\1", " ".join(text.split()))
