"""The headline of a result, as the terminal, a notebook and the report all show it."""

from dataclasses import dataclass
from html import escape

from rich import box
from rich.console import Console, Group
from rich.table import Table
from rich.text import Text


@dataclass(frozen=True)
class Overview:
    title: str
    cells: list[list[str]]  # The first row is the header.
    findings: list[str]

    def __rich__(self) -> Group:
        table = Table(box=box.SIMPLE_HEAD, padding=(0, 1), collapse_padding=True, pad_edge=False)
        for number, name in enumerate(self.cells[0]):
            table.add_column(Text(name), justify="right" if number else "left", overflow="fold")
        for row in self.cells[1:]:
            table.add_row(*map(Text, row))
        return Group(Text(self.title, style="bold"), table, *map(Text, self.findings))

    def __str__(self) -> str:
        console = Console(color_system=None, force_jupyter=False, width=100)
        with console.capture() as captured:
            console.print(self)
        return captured.get().rstrip()

    def html(self) -> str:
        rows = "".join(
            "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row) + "</tr>"
            for row, tag in zip(self.cells, ["th", *["td"] * len(self.cells)], strict=False)
        )
        findings = "".join(f"<p>{escape(finding)}</p>" for finding in self.findings)
        return f"<h3>{escape(self.title)}</h3><table>{rows}</table>{findings}"
