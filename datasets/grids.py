"""A text file or a workbook as named columns of text: where the table starts, and what is no part of it."""

import csv
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path
from statistics import mode

import numpy as np
import pyarrow as pa
from clevercsv.detect import Detector
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from ..shared.errors import InputError, describe
from ..shared.text import open_text
from .words import as_text, column_key

MOST_ROWS, MOST_COLUMNS, MOST_CELLS = 10_000_000, 25_000, 250_000_000
MOST_BYTES, MOST_WORKBOOK_BYTES = 2**32, 2**28
_TOP = 100  # The rows in which the header is looked for.

Row = tuple[int, list[str]]  # With its line in the file.


@dataclass(frozen=True)
class Grid:
    """`positions` counts rows from the header on, empty ones too. `native` columns hold a workbook's own fractions."""

    names: list[str]
    columns: list[pa.ChunkedArray]
    lines: np.ndarray
    positions: np.ndarray
    separator: str | None
    native: set[int] = field(default_factory=set)


def check_size(name: str, rows: int, columns: int) -> None:
    sizes = {"columns": (columns, MOST_COLUMNS), "rows": (rows, MOST_ROWS), "cells": (rows * columns, MOST_CELLS)}
    for what, (size, most) in sizes.items():
        if size > most:
            raise InputError(f"{name} has over {most:,} {what}, which is the limit. Keep a part of it.")


def read_delimited(path: Path, name: str, header: bool) -> Grid:
    with open_text(path, MOST_BYTES) as file:
        top = list(islice(file, _TOP))
        if any(line.count("\0") > len(line) / 4 for line in top[:1]) or "".join(top[:1]).startswith("PK\3\4"):
            raise InputError(f"{name} is not a text file. Save it as CSV in UTF-8, or give it its true extension.")
        separator = _separator(top)
        reader = csv.reader(chain(top, file), delimiter=separator, skipinitialspace=True, strict=True)
        try:
            return _grid(((reader.line_num, row) for row in reader), name, header, separator)
        except csv.Error as error:
            if "field limit" in str(error):
                raise InputError(
                    f"{name} has a cell of over {csv.field_size_limit():,} characters, which is the limit, at line "
                    f"{reader.line_num}. Shorten it, or close a quotation mark that was left open before it."
                ) from None
            raise InputError(
                f"{name} has a quotation mark out of place, at or before line {reader.line_num} ({error}). "
                "Close it, or save the file again from a spreadsheet."
            ) from None


def read_workbook(path: Path, name: str, header: bool) -> Grid:
    """The first visible sheet that has room for a table, since a cover note may come before it."""
    if path.stat().st_size > MOST_WORKBOOK_BYTES:
        raise InputError(f"{name} is over {MOST_WORKBOOK_BYTES // 2**20} MiB. Save it as CSV or Parquet.")
    try:
        with CalamineWorkbook.from_path(path) as book:
            shown = [about.name for about in book.sheets_metadata if about.visible == SheetVisibleEnum.Visible]
            sheets = [one for title in shown if (one := book.get_sheet_by_name(title, load_merged_cells=False)).height]
    except CalamineError as error:
        raise InputError(f"{name} does not open as a workbook ({describe(error)}). Save it again.") from None
    sheets = [sheet for sheet in sheets if min(sheet.height, sheet.width) > 1] or sheets
    first, *others = [_heading(sheet, header) for sheet in sheets] or [set()]
    for other, heading in zip(sheets[1:], others, strict=True):
        if 2 * len(first & heading) > len(first):
            raise InputError(
                f'In {name}, the sheets "{sheets[0].name}" and "{other.name}" start alike, so either may be the '
                "table. Put all rows on one sheet, or save each as a file of its own."
            )
    native = set[int]()

    def rows() -> Iterator[list[str]]:
        for row in sheets[0].iter_rows() if sheets else ():
            native.update(place for place, cell in enumerate(row) if isinstance(cell, float) and cell % 1)
            yield list(map(as_text, row))

    return replace(_grid(enumerate(rows(), 1), name, header, None), native=native)


def _heading(sheet: CalamineSheet, header: bool) -> set[str]:
    """The names of a sheet's columns. Without a header, only their number tells."""
    top = [(0, cells) for row in sheet.to_python(nrows=2 * _TOP) if _filled(cells := list(map(as_text, row)))]
    if not header or not top:
        return {str(sheet.width)}
    return set(map(column_key, top[_header_place(top[:_TOP], len(top[0][1]))][1])) - {""}


def _filled(cells: list[str]) -> bool:
    return any(cell.strip().strip("-–—") for cell in cells)  # Dashes are rules.


def _separator(lines: list[str]) -> str:
    sample = "".join(lines).replace("\0", "")
    dialect = Detector().detect(sample[: sample.find("\n", 50_000) + 1 or 500_000], delimiters=list(",;\t|"))
    return (dialect.delimiter if dialect else None) or ","


def _grid(numbered: Iterable[Row], name: str, header: bool, separator: str | None) -> Grid:
    empty: list[int] = []

    def records() -> Iterator[Row]:
        for row in numbered:
            if _filled(row[1]):
                yield row
            elif row[1]:  # A line with no cell at all is no row, as in pandas.
                empty.append(row[0])

    rows = records()
    top = list(islice(rows, _TOP))
    if not top:
        raise InputError(f"{name} is empty. Give it a header, and a row a record.")
    width = mode(len(cells) for _, cells in reversed(top))
    start = _header_place(top, width) if header else 0
    names = top[start][1] if header else [""] * width
    names = [*names, *[""] * (width - len(names))]
    parts: list[list[pa.Array]] = [[] for _ in names]
    lines: list[int] = []
    body = chain(top[start + header :], rows)
    check_size(name, 0, len(names))
    while batch := list(islice(body, max(200, 500_000 // len(names)))):
        lines += (line for line, _ in batch)
        check_size(name, len(lines), len(names))
        cells = pa.array(list(_even(batch, names, name)), pa.list_(pa.string())).flatten()
        for place, part in enumerate(parts):
            part.append(cells.take(np.arange(place, len(cells), len(names))))
    positions = np.arange(len(lines)) + np.searchsorted(empty, lines) - np.searchsorted(empty, top[start][0] * header)
    return Grid(names, [pa.chunked_array(part, pa.string()) for part in parts], np.array(lines), positions, separator)


def _header_place(top: list[Row], width: int) -> int:
    """Titles and notes fill at most half of the table's width, or have too few cells and fill at most two."""
    filled = [[bool(cell.strip()) for cell in cells] for _, cells in top]
    most = max((sum(row) for row in filled if len(row) >= width), default=0)
    for place, row in enumerate(filled):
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
