"""A text file or a workbook as named columns of text: where the table starts, and what is no part of it."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from statistics import mode

import numpy as np
import pyarrow as pa
from clevercsv.detect import Detector
from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from ..shared.errors import InputError, describe
from ..shared.text import open_text
from .words import as_text

MOST_ROWS, MOST_COLUMNS, MOST_CELLS = 10_000_000, 25_000, 250_000_000
MOST_BYTES, MOST_WORKBOOK_BYTES = 2**32, 2**28
_TOP = 100  # The rows in which the header is looked for.
_TOTAL = re.compile(r"(grand )?totals?:?|sum(me)?:?|gesamt:?", re.IGNORECASE)

Row = tuple[int, list[str]]  # With its line in the file.


@dataclass(frozen=True)
class Grid:
    names: list[str]
    columns: list[pa.ChunkedArray]
    lines: np.ndarray
    separator: str | None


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
    for other in sheets[1:]:
        if other.to_python(nrows=1) == sheets[0].to_python(nrows=1):
            raise InputError(
                f'In {name}, the sheets "{sheets[0].name}" and "{other.name}" start alike, so either may be the '
                "table. Keep one, or save the one that you mean as CSV."
            )
    rows = (list(map(as_text, row)) for sheet in sheets[:1] for row in sheet.iter_rows())
    return _grid(enumerate(rows, 1), name, header, None)


def _separator(lines: list[str]) -> str:
    sample = "".join(lines).replace("\0", "")
    dialect = Detector().detect(sample[: sample.find("\n", 50_000) + 1 or 500_000], delimiters=list(",;\t|"))
    return (dialect.delimiter if dialect else None) or ","


def _grid(numbered: Iterable[Row], name: str, header: bool, separator: str | None) -> Grid:
    rows = (row for row in numbered if any(cell.strip().strip("-–—") for cell in row[1]))  # Dashes are rules.
    top = list(islice(rows, _TOP))
    if not top:
        raise InputError(f"{name} is empty. Give it a header, and a row a record.")
    width = mode(len(cells) for _, cells in reversed(top))
    start = _header_place(top, width) if header else 0
    names = top[start][1] if header else [""] * width
    names = [*names, *[""] * (width - len(names))]
    parts: list[list[pa.Array]] = [[] for _ in names]
    lines: list[int] = []
    body, last = chain(top[start + header :], rows), top[start]
    check_size(name, 0, len(names))
    while batch := list(islice(body, max(200, 500_000 // len(names)))):
        lines += (line for line, _ in batch)
        check_size(name, len(lines), len(names))
        cells = pa.array(list(_even(batch, names, name)), pa.list_(pa.string())).flatten()
        for place, part in enumerate(parts):
            part.append(cells.take(np.arange(place, len(cells), len(names))))
        last = batch[-1]
    if lines and _TOTAL.fullmatch(next(filter(None, map(str.strip, last[1])))) and not _is_common(last, top):
        raise InputError(f"Line {last[0]} of {name} is a row of totals. Remove it, since every row is a record.")
    return Grid(names, [pa.chunked_array(part, pa.string()) for part in parts], np.array(lines), separator)


def _is_common(last: Row, top: list[Row]) -> bool:
    """Whether the word that starts the last row is an ordinary value of its column."""
    place = next(place for place, cell in enumerate(last[1]) if cell.strip())
    return any(cells[place : place + 1] == [last[1][place]] for line, cells in top if line != last[0])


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
