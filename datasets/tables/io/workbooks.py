"""A workbook as a grid."""

from collections.abc import Iterator
from pathlib import Path

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from ....shared.errors import InputError, describe
from ..words import as_text, column_key
from .grids import TOP, Builder, Grid, filled, header_place

MOST_BYTES = 2**28


def read_workbook(path: Path, name: str, header: bool) -> Grid:
    """The first visible sheet that has room for a table, since a cover note may come before it."""
    try:
        if path.stat().st_size > MOST_BYTES:
            raise InputError(f"{name} is over {MOST_BYTES // 2**20} MiB. Save it as CSV or Parquet.")
        with CalamineWorkbook.from_path(path) as book:
            shown = [about.name for about in book.sheets_metadata if about.visible == SheetVisibleEnum.Visible]
            sheets = [one for title in shown if (one := book.get_sheet_by_name(title, load_merged_cells=False)).height]
    except (OSError, CalamineError) as error:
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

    builder = Builder(numbered := enumerate(rows(), 1), name, header)
    builder.add_rows(numbered)
    return builder.grid(None, native)


def _heading(sheet: CalamineSheet, header: bool) -> set[str]:
    """The names of a sheet's columns. Without a header, only their number tells."""
    top = [(0, cells) for row in sheet.to_python(nrows=2 * TOP) if filled(cells := list(map(as_text, row)))]
    if not header or not top:
        return {str(sheet.width)}
    return set(map(column_key, top[header_place(top[:TOP], len(top[0][1]))][1])) - {""}
