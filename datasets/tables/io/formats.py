"""The file formats of tables. To add one, write a reader and list it in `TABLE_READERS`.

A reader takes the file's path, its name for messages, and whether it has a header. It returns a DataFrame, or
`TextCells` if the format holds text whose types are yet to be found. Readers import their libraries when they are
called, so that commands on images start without them.
"""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

    from .cells import TextCells

type TableReader = Callable[[Path, str, bool], pd.DataFrame | TextCells]
PLAIN_TEXT = (".txt", ".data")  # In a folder of tables, such a file may be only a note.


def _text(path: Path, name: str, header: bool) -> "TextCells":
    from .delimited import read_delimited

    return read_delimited(path, name, header)


def _workbook(path: Path, name: str, header: bool) -> "TextCells":
    from .workbooks import read_workbook

    return read_workbook(path, name, header)


def _parquet(path: Path, name: str, header: bool) -> "pd.DataFrame":
    from .parquet import read_parquet

    return read_parquet(path, name)


TABLE_READERS: dict[str, TableReader] = {
    **dict.fromkeys((".csv", ".tsv", *PLAIN_TEXT), _text),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), _workbook),
    **dict.fromkeys((".parquet", ".pq"), _parquet),
}


def read_file(path: Path, name: str, header: bool) -> "pd.DataFrame | TextCells":
    """Read a file with the reader of its extension. A file with an unknown extension is read as text."""
    return TABLE_READERS.get(path.suffix.lower(), _text)(path, name, header)
