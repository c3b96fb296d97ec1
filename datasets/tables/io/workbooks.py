"""Reading an Excel or OpenDocument workbook."""

from collections.abc import Iterator
from pathlib import Path

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from ....shared.errors import InputError, describe
from ..words import as_text, column_key
from .cells import HEADER_SEARCH_ROWS, TextCells, TextCellsBuilder, find_header, is_filled

MOST_BYTES = 2**28


def read_workbook(path: Path, name: str, header: bool) -> TextCells:
    """Read the first visible sheet that has room for a table, since a cover note may come before it."""
    sheets = _visible_sheets(path, name)
    sheets = [sheet for sheet in sheets if min(sheet.height, sheet.width) > 1] or sheets
    _require_one_table(sheets, name, header)
    stored_as_numbers: set[int] = set()

    def rows() -> Iterator[list[str]]:
        for row in sheets[0].iter_rows() if sheets else ():
            stored_as_numbers.update(column for column, cell in enumerate(row) if isinstance(cell, float) and cell % 1)
            yield list(map(as_text, row))

    numbered_rows = enumerate(rows(), 1)
    builder = TextCellsBuilder(numbered_rows, name, header)
    builder.add_rows(numbered_rows)
    return builder.build(None, stored_as_numbers)


def _visible_sheets(path: Path, name: str) -> list[CalamineSheet]:
    """Load the sheets that are neither hidden nor empty."""
    try:
        if path.stat().st_size > MOST_BYTES:
            raise InputError(f"{name} is over {MOST_BYTES // 2**20} MiB. Save it as CSV or Parquet.")
        with CalamineWorkbook.from_path(path) as book:
            titles = [about.name for about in book.sheets_metadata if about.visible == SheetVisibleEnum.Visible]
            sheets = [book.get_sheet_by_name(title, load_merged_cells=False) for title in titles]
    except (OSError, CalamineError) as error:
        raise InputError(f"{name} does not open as a workbook ({describe(error)}). Save it again.") from None
    return [sheet for sheet in sheets if sheet.height]


def _require_one_table(sheets: list[CalamineSheet], name: str, header: bool) -> None:
    """Refuse a workbook in which another sheet has most of the first one's columns."""
    if len(sheets) < 2:
        return
    first_columns = _column_keys(sheets[0], header)
    for other in sheets[1:]:
        if 2 * len(first_columns & _column_keys(other, header)) > len(first_columns):
            raise InputError(
                f'In {name}, the sheets "{sheets[0].name}" and "{other.name}" start alike, so either may be the '
                "table. Put all rows on one sheet, or save each as a file of its own."
            )


def _column_keys(sheet: CalamineSheet, header: bool) -> set[str]:
    """Return the keys of a sheet's column names. Without a header, its width stands for them."""
    rows = [list(map(as_text, row)) for row in sheet.to_python(nrows=2 * HEADER_SEARCH_ROWS)]
    top = [(line, cells) for line, cells in enumerate(rows) if is_filled(cells)][:HEADER_SEARCH_ROWS]
    if not header or not top:
        return {str(sheet.width)}
    _, names = top[find_header(top, len(rows[0]))]
    return {column_key(name) for name in names} - {""}
