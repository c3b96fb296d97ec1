"""One reader for a user's table, however it was saved, and the writer for tables that a spreadsheet will open."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pandas.api import types

from ..shared.errors import InputError, describe, suggest
from ..shared.spreadsheets import write_table
from . import kinds
from .grids import Grid, check_size, read_delimited, read_workbook
from .words import as_text, column_key, tidy

__all__ = ["Table", "read_table", "write_table"]

WORKBOOKS, PARQUET = (".xlsx", ".xlsm", ".xls", ".ods"), (".parquet", ".pq")


@dataclass(frozen=True)
class Table:
    """Every column of `frame` is float64, boolean, datetime or categorical, and its rows count from 0."""

    name: str
    frame: pd.DataFrame

    def column(self, name: str, flag: str) -> str:
        """The table's own spelling of a column that the user named with `flag`."""
        spelled = {column_key(column): column for column in self.frame.columns}
        if found := spelled.get(column_key(name)):
            return found
        columns = list(spelled.values())
        hint = suggest(str(name), columns)
        listed = f"Its columns are {', '.join(columns[:30])}{', ...' if len(columns) > 30 else ''}."
        cure = hint if hint.startswith("Did") else f"Give {flag} one of them."
        raise InputError(f'{self.name} has no column "{name}" for {flag}. {listed} {cure}')


def read_table(
    source: str | Path | pd.DataFrame,
    *,
    name: str | None = None,
    header: bool = True,
    text: Collection[str] = (),
    only: Collection[str] | None = None,
) -> Table:
    """Read CSV, TSV, a workbook, Parquet or a DataFrame.

    Columns named in `text` stay exact, trimmed text, of which only an empty cell is missing. The error for a column
    that mixes numbers and words tells the user to name it in --categorical, so commands pass that option on here.
    With `only`, all columns but those stay text too, so that a flaw in a column that is not used stops nothing.
    """
    keys = {column_key(column) for column in ([text] if isinstance(text, str) else text)}
    typed = {column_key(column) for column in only or ()}

    def is_text(column: str) -> bool:
        return column_key(column) in keys or (only is not None and column_key(column) not in typed)

    if isinstance(source, pd.DataFrame):
        return _from_frame(source, name or "the DataFrame", header, is_text)
    if not isinstance(source, str | Path):
        raise InputError(f"A table is a file's path or a DataFrame, not {type(source).__name__}.")
    path = Path(source).expanduser()
    if not path.is_file():
        raise InputError(f"{path} is a folder, not a table." if path.is_dir() else f"There is no file {path}.")
    name = name or path.name
    if path.suffix.lower() in PARQUET:
        return _from_frame(_read_parquet(path, name), name, header, is_text)
    read = read_workbook if path.suffix.lower() in WORKBOOKS else read_delimited
    table = _from_grid(read(path, name, header), name, header, is_text)
    if header and not any(key in keys | typed and key[:1].isalpha() for key in map(column_key, table.frame)):
        _require_header(table)
    return table


def _read_parquet(path: Path, name: str) -> pd.DataFrame:
    try:
        with path.open("rb") as stream, pq.ParquetFile(stream) as file:
            check_size(name, file.metadata.num_rows, file.metadata.num_columns)
            whole = {kind: pd.ArrowDtype(kind) for kind in (pa.int64(), pa.uint64())}  # Long IDs do not fit floats.
            frame: pd.DataFrame = file.read().to_pandas(types_mapper=whole.get, split_blocks=True, self_destruct=True)
            return frame
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{name} does not open as Parquet ({describe(error)}). Save it again.") from None


def _from_grid(grid: Grid, name: str, header: bool, is_text: Callable[[str], bool]) -> Table:
    used = [
        place
        for place, cells in enumerate(grid.columns)
        if grid.names[place].strip() or pc.any(pc.not_equal(pc.utf8_trim_whitespace(cells), "")).as_py()
    ]
    used = used if header else list(range(used[-1] + 1))
    names = _names({place: grid.names[place] for place in used}, name, header)

    def columns() -> Iterator[tuple[str, Any]]:
        for place, column in names.items():
            cells, grid.columns[place] = grid.columns[place], None  # Text is let go of as soon as it is typed.
            yield column, kinds.exact(cells) if is_text(column) else cells

    return _typed(columns(), name, lambda row: f"Line {grid.lines[row]} of {name}", grid.separator)


def _from_frame(frame: pd.DataFrame, name: str, header: bool, is_text: Callable[[str], bool]) -> Table:
    check_size(name, *frame.shape)
    if header and (named := [level for level in frame.index.names if level is not None and level not in frame]):
        frame = frame.reset_index(named)
    labels = [" ".join(map(str, label)) if isinstance(label, tuple) else str(label) for label in frame.columns]
    names = _names(dict(enumerate(labels)), name, header)
    filled = frame.notna().any(axis=1).to_numpy()
    rows = np.flatnonzero(filled)

    def place(row: int) -> str:
        return f"Row {rows[row] + 1} of {name}"

    def typed(column: str, series: "pd.Series[Any]") -> Any:
        if is_text(column):
            return kinds.exact(_cells(series))
        if isinstance(series.dtype, pd.CategoricalDtype):
            return kinds.categories(_cells(series))
        if types.is_bool_dtype(series):
            return series.astype("boolean").array
        if types.is_timedelta64_dtype(series):
            series = pd.to_timedelta(series).dt.total_seconds() / 86_400
        if types.is_datetime64_any_dtype(series):
            return pd.to_datetime(series, utc=True).dt.tz_localize(None).dt.as_unit("us").to_numpy()
        if types.is_any_real_numeric_dtype(series):
            values = series.to_numpy(np.float64, na_value=np.nan, copy=True)
            if not np.isinf(values).any():
                return values
        return _cells(series)

    part = frame if filled.all() else frame[filled]
    return _typed(((column, typed(column, part.iloc[:, at])) for at, column in names.items()), name, place, None)


def _cells(series: "pd.Series[Any]") -> pa.ChunkedArray:
    if isinstance(series.dtype, pd.StringDtype) or types.is_integer_dtype(series):
        return pa.chunked_array([pa.array(series)]).cast(pa.string())
    words = [None if gap else as_text(value) for value, gap in zip(series.tolist(), series.isna(), strict=True)]
    return pa.chunked_array([words], pa.string())


def _names(labels: dict[int, str], name: str, header: bool) -> dict[int, str]:
    if not header:
        return {place: str(place + 1) for place in labels}
    # pandas and R save their row numbers under no name.
    names = {place: tidy(label) or ("" if place else "unnamed") for place, label in labels.items()}
    seen = set()
    cure = "or pass --no-header if the first row is data"
    for place, column in names.items():
        if not column:
            raise InputError(f"Column {place + 1} of {name} has no name. Keep one header row that names all, {cure}.")
        if column_key(column) in seen:
            raise InputError(f'The header of {name} has "{column}" twice. Give each column its own name, {cure}.')
        seen.add(column_key(column))
    return names


def _typed(columns: Iterator[tuple[str, Any]], name: str, place: Callable[[int], str], separator: str | None) -> Table:
    found, doubtful = {}, {}
    for label, cells in columns:
        if not len(cells):
            break
        column = kinds.Column(label, cells, place)
        found[label] = kinds.readings(column) if isinstance(cells, pa.ChunkedArray) else {"": cells}
        if len(found[label]) > 1:
            doubtful[label] = column
        pa.default_memory_pool().release_unused()
    if not found:
        raise InputError(f"{name} has no rows of data. Give it a header, and a row a record.")
    shown = {style for readings in found.values() if len(readings) == 1 for style in readings}
    for label, column in doubtful.items():
        style = kinds.settle(column, found[label], shown, separator)
        found[label] = {style: found[label][style]}
    return Table(name, pd.DataFrame({label: next(iter(one.values())) for label, one in found.items()}, copy=False))


def _require_header(table: Table) -> None:
    """Refuse a first row that is a record. Numbers in order, such as years or wavelengths, are names."""
    numeric = [str(column) for column in table.frame.select_dtypes(float) if table.frame[column].notna().any()]
    values = pd.to_numeric(pd.Series([column.replace(",", ".") for column in numeric]), errors="coerce")
    in_order = len(values) > 1 and (values.is_monotonic_increasing or values.is_monotonic_decreasing)
    if numeric and values.notna().all() and not in_order:
        raise InputError(
            f"The first row of {table.name} looks like data, not names: {', '.join(table.frame.columns[:5])}. "
            "Add a header, or pass --no-header to number the columns from 1."
        )
