"""The headline of a result, as the terminal, a notebook and the report all show it."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

from rich import box
from rich.console import Console, Group
from rich.table import Table
from rich.text import Text

from ..errors import escape_controls


@dataclass(frozen=True)
class Overview:
    """A title, a table of text whose first row is the header, and sentences that say what was found.

    The sentences of `answer` come before the table, for a reader who wants nothing else.
    """

    title: str
    cells: list[list[str]]
    findings: list[str]
    answer: Sequence[str] = ()

    def __rich__(self) -> Group:
        table = Table(box=box.SIMPLE_HEAD, padding=(0, 1), collapse_padding=True, pad_edge=False)
        for number, name in enumerate(self.cells[0]):
            table.add_column(_plain(name), justify="right" if number else "left", overflow="fold")
        for row in self.cells[1:]:
            table.add_row(*map(_plain, row))
        return Group(_plain(self.title, style="bold"), *map(_plain, self.answer), table, *map(_plain, self.findings))

    def __str__(self) -> str:
        console = Console(color_system=None, force_jupyter=False, width=100)
        with console.capture() as captured:
            console.print(self)
        return captured.get().rstrip()

    def html(self) -> str:
        """Return the overview as an HTML fragment, for a notebook."""
        rows = _html_row(self.cells[0], "th") + "".join(_html_row(row, "td") for row in self.cells[1:])
        answer = _html_paragraphs(self.answer)
        findings = _html_paragraphs(self.findings)
        return escape_controls(f"<h3>{escape(self.title)}</h3>{answer}<table>{rows}</table>{findings}")


def _plain(text: str, style: str = "") -> Text:
    """Wrap text so that neither rich nor the terminal interprets any of it."""
    return Text(escape_controls(text), style=style)


def _html_paragraphs(texts: Sequence[str]) -> str:
    return "".join(f"<p>{escape(text)}</p>" for text in texts)


def _html_row(cells: list[str], tag: str) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"
