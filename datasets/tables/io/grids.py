"""Rows of cells as named columns of text: where the table starts, and what is no part of it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from statistics import mode

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ....shared.arrays import Rows
from ....shared.errors import InputError

MOST_ROWS = 10_000_000
MOST_COLUMNS = 25_000
MOST_CELLS = 250_000_000
TOP = 100  # The rows in which the header is looked for.

Row = tuple[int, list[str]]  # With its line in the file.


@dataclass(frozen=True)
class Grid:
    """`positions` counts rows from the header on, empty ones too. `native` columns hold a workbook's own fractions."""

    names: list[str]
    columns: list[pa.ChunkedArray]
    lines: Rows
    positions: Rows
    separator: str | None
    native: set[int]

    @property
    def used(self) -> list[int]:
        """The places of the columns that have a name or a value."""
        return [
            place
            for place, (name, cells) in enumerate(zip(self.names, self.columns, strict=True))
            if name.strip() or pc.any(pc.not_equal(pc.utf8_trim_whitespace(cells), "")).as_py()
        ]


def check_size(name: str, rows: int, columns: int) -> None:
    sizes = {"columns": (columns, MOST_COLUMNS), "rows": (rows, MOST_ROWS), "cells": (rows * columns, MOST_CELLS)}
    for what, (size, most) in sizes.items():
        if size > most:
            raise InputError(f"{name} has over {most:,} {what}, which is the limit. Keep a part of it.")


class Builder:
    """Finds the header in the first `TOP` rows that are filled, and takes no more than those from `rows`."""

    def __init__(self, rows: Iterator[Row], name: str, header: bool) -> None:
        self._name = name
        self._count = 0
        self._empty = list[int]()
        self._lines = [np.arange(0)]
        top = list(islice(self._records(rows), TOP))
        if not top:
            raise InputError(f"{name} is empty. Give it a header, and its rows under that.")
        width = mode(len(cells) for _, cells in reversed(top))
        start = header_place(top, width) if header else 0
        names, self._header_line = (top[start][1], top[start][0]) if header else ([], 0)
        self.names = [*names, *[""] * (width - len(names))]
        self._parts: list[list[pa.Array]] = [[] for _ in self.names]
        check_size(name, 0, len(self.names))
        self.add_rows(top[start + header :])

    def add_rows(self, rows: Iterable[Row]) -> None:
        records = self._records(rows)
        width = len(self.names)
        while batch := list(islice(records, max(200, 500_000 // width))):
            cells = pa.array(list(_even(batch, self.names, self._name)), pa.list_(pa.string())).flatten()
            columns = [cells.take(np.arange(place, len(cells), width)) for place in range(width)]
            self.add_columns(columns, np.array([line for line, _ in batch]))

    def add_columns(self, columns: list[pa.Array], lines: Rows) -> None:
        self._count += len(lines)
        check_size(self._name, self._count, len(self.names))
        self._lines.append(lines)
        for part, column in zip(self._parts, columns, strict=True):
            part.append(column)

    def grid(self, separator: str | None, native: set[int]) -> Grid:
        lines = np.concatenate(self._lines)
        empty = self._empty
        positions = np.arange(len(lines)) + np.searchsorted(empty, lines) - np.searchsorted(empty, self._header_line)
        columns = [pa.chunked_array(part, pa.string()) for part in self._parts]
        return Grid(self.names, columns, lines, positions, separator, native)

    def _records(self, rows: Iterable[Row]) -> Iterator[Row]:
        for row in rows:
            if filled(row[1]):
                yield row
            elif row[1]:  # A line with no cell at all is no row, as in pandas.
                self._empty.append(row[0])


def filled(cells: list[str]) -> bool:
    return any(cell.strip().strip("-–—") for cell in cells)  # Dashes are rules.


def header_place(top: list[Row], width: int) -> int:
    """Titles and notes fill at most half of the table's width, or have too few cells and fill at most two."""
    marks = [[bool(cell.strip()) for cell in cells] for _, cells in top]
    most = max((sum(row) for row in marks if len(row) >= width), default=0)
    for place, row in enumerate(marks):
        beside_an_index = len(row) > 1 and not row[0] and sum(row) >= most - 1
        if sum(row) == most or beside_an_index or (2 * sum(row) > most and (len(row) >= width or sum(row) > 2)):
            return place
    return 0


def _even(batch: list[Row], names: list[str], name: str) -> Iterator[list[str]]:
    """Rows may differ only by empty cells beyond the table."""
    width = len(names)
    named = max((place + 1 for place, column in enumerate(names) if column.strip()), default=width)
    for line, cells in batch:
        if len(cells) == width:
            yield cells
        elif len(cells) >= named and not any(map(str.strip, cells[width:])):
            yield (cells + [""] * width)[:width]
        else:
            cure = "Put quotes around a value that holds the separator" if len(cells) > width else "Complete it"
            raise InputError(
                f'Line {line} of {name}, which starts with "{cells[0][:40]}", has {len(cells)} cells where the table '
                f"has {named}. {cure}, or remove the line."
            )
