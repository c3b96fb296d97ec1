"""Turning rows of cells into named columns of text: finding the header, and skipping what is no part of the table."""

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
HEADER_SEARCH_ROWS = 100
_CELLS_PER_BATCH = 500_000

NumberedRow = tuple[int, list[str]]  # A row's line number in the file, and its cells.


@dataclass(frozen=True)
class TextCells:
    """A table whose cells are all still text.

    Attributes:
        names: The header's cells, which are empty if there is no header.
        columns: The cells of each column.
        lines: Each row's line in the file, for messages.
        positions: Each row's position under the header, from 0, where empty rows count too.
        separator: What stands between the cells of a text file.
        stored_as_numbers: The columns in which a workbook held fractions as numbers, so that their mark is a point.
    """

    names: list[str]
    columns: list[pa.ChunkedArray]
    lines: Rows
    positions: Rows
    separator: str | None
    stored_as_numbers: set[int]

    @property
    def used_columns(self) -> list[int]:
        """The numbers of the columns that have a name or a value."""
        return [
            number
            for number, (name, cells) in enumerate(zip(self.names, self.columns, strict=True))
            if name.strip() or pc.any(pc.not_equal(pc.utf8_trim_whitespace(cells), "")).as_py()
        ]


def check_size(name: str, rows: int, columns: int) -> None:
    """Refuse a table that passes a limit."""
    sizes = {"columns": (columns, MOST_COLUMNS), "rows": (rows, MOST_ROWS), "cells": (rows * columns, MOST_CELLS)}
    for what, (size, limit) in sizes.items():
        if size > limit:
            raise InputError(f"{name} has over {limit:,} {what}, which is the limit. Keep a part of it.")


class TextCellsBuilder:
    """Collects a file's rows into `TextCells`.

    The constructor finds the header in the first `HEADER_SEARCH_ROWS` filled rows, and takes no more than those from
    `rows`. The caller adds the rest.
    """

    def __init__(self, rows: Iterator[NumberedRow], name: str, header: bool) -> None:
        self._name = name
        self._row_count = 0
        self._empty_lines: list[int] = []
        self._lines = [np.arange(0)]
        top = list(islice(self._skip_empty(rows), HEADER_SEARCH_ROWS))
        if not top:
            raise InputError(f"{name} is empty. Give it a header, and its rows under that.")
        width = mode(len(cells) for _, cells in reversed(top))
        self._header_line = 0
        names: list[str] = []
        if header:
            start = find_header(top, width)
            self._header_line, names = top[start]
            top = top[start + 1 :]
        self.names = names + [""] * (width - len(names))
        self._chunks: list[list[pa.Array]] = [[] for _ in self.names]
        check_size(name, 0, len(self.names))
        self.add_rows(top)

    def add_rows(self, rows: Iterable[NumberedRow]) -> None:
        """Add rows of cells, skipping the empty ones."""
        filled_rows = self._skip_empty(rows)
        width = len(self.names)
        while batch := list(islice(filled_rows, max(200, _CELLS_PER_BATCH // width))):
            cells = pa.array(list(self._fit_to_width(batch)), pa.list_(pa.string())).flatten()
            columns = [cells.take(np.arange(column, len(cells), width)) for column in range(width)]
            self.add_columns(columns, np.array([line for line, _ in batch]))

    def add_columns(self, columns: list[pa.Array], lines: Rows) -> None:
        """Add rows that are already divided into columns."""
        self._row_count += len(lines)
        check_size(self._name, self._row_count, len(self.names))
        self._lines.append(lines)
        for chunks, column in zip(self._chunks, columns, strict=True):
            chunks.append(column)

    def build(self, separator: str | None, stored_as_numbers: set[int]) -> TextCells:
        """Return everything that was added."""
        lines = np.concatenate(self._lines)
        empty_above_header = np.searchsorted(self._empty_lines, self._header_line)
        empty_above_row = np.searchsorted(self._empty_lines, lines)
        positions = np.arange(len(lines)) + empty_above_row - empty_above_header
        columns = [pa.chunked_array(chunks, pa.string()) for chunks in self._chunks]
        return TextCells(self.names, columns, lines, positions, separator, stored_as_numbers)

    def _skip_empty(self, rows: Iterable[NumberedRow]) -> Iterator[NumberedRow]:
        for line, cells in rows:
            if is_filled(cells):
                yield line, cells
            elif cells:  # A line with no cell at all is no row, as in pandas.
                self._empty_lines.append(line)

    def _fit_to_width(self, rows: list[NumberedRow]) -> Iterator[list[str]]:
        """Give every row the table's width. Rows may differ from it only by empty cells beyond the named columns."""
        width = len(self.names)
        named = max((number + 1 for number, name in enumerate(self.names) if name.strip()), default=width)
        for line, cells in rows:
            if len(cells) == width:
                yield cells
            elif len(cells) >= named and not any(map(str.strip, cells[width:])):
                yield (cells + [""] * width)[:width]
            else:
                cure = "Put quotes around a value that holds the separator" if len(cells) > width else "Complete it"
                raise InputError(
                    f'Line {line} of {self._name}, which starts with "{cells[0][:40]}", has {len(cells)} cells where '
                    f"the table has {named}. {cure}, or remove the line."
                )


def is_filled(cells: list[str]) -> bool:
    """Say whether a row has any content. A row of dashes is only a ruled line."""
    return any(cell.strip().strip("-–—") for cell in cells)


def find_header(top: list[NumberedRow], width: int) -> int:
    """Return the index of the first row that is no title or note.

    Titles and notes fill at most half of the table's width, or have too few cells and fill at most two.
    """
    rows = [[bool(cell.strip()) for cell in cells] for _, cells in top]
    most_filled = max((sum(row) for row in rows if len(row) >= width), default=0)
    for index, row in enumerate(rows):
        filled = sum(row)
        has_unnamed_index = len(row) > 1 and not row[0] and filled >= most_filled - 1
        mostly_filled = 2 * filled > most_filled and (len(row) >= width or filled > 2)
        if filled == most_filled or has_unnamed_index or mostly_filled:
            return index
    return 0
