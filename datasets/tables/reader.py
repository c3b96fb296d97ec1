"""Reading a user's table into typed columns, however it was saved."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api import types

from ...shared.errors import InputError
from ...shared.storage.run_folder import Json
from .io.cells import TextCells, check_size
from .io.formats import read_file
from .parsing.kinds import as_categories, as_exact_text
from .parsing.typed import Table, typed_table
from .words import as_text, column_key, split_names, tidy

__all__ = ["Table", "read_table"]
_SECONDS_PER_DAY = 86_400


@dataclass(frozen=True)
class _ReadOptions:
    """The options of `read_table`."""

    header: bool
    text: Collection[str]
    only: Collection[str] | None
    like: Json

    def text_columns(self, columns: Collection[str]) -> set[str]:
        """Return those of `columns` that are to stay text."""
        text = {column_key(name) for name in split_names(self.text, columns)}
        if self.only is not None:
            only = {column_key(name) for name in split_names(self.only, columns)}
            text |= {column_key(column) for column in columns} - only
        return {column for column in columns if column_key(column) in text}

    def names_a_column(self, columns: Collection[str]) -> bool:
        """Say whether the options name a column by a word, which shows that the first row is a header."""
        named = {column_key(name) for name in split_names([*self.text, *(self.only or ())], columns)}
        return any(key in named and key[:1].isalpha() for key in map(column_key, columns))


def read_table(
    source: str | Path | pd.DataFrame,
    *,
    name: str | None = None,
    header: bool = True,
    text: Collection[str] = (),
    only: Collection[str] | None = None,
    like: Json | None = None,
) -> Table:
    """Read CSV, TSV, a workbook, Parquet or a DataFrame.

    Args:
        source: The file's path, or a DataFrame.
        name: What messages call the table. The default is the file's name.
        header: Whether the first row names the columns. If not, they are numbered from 1.
        text: Columns, each entry as COL,COL, that stay exact text in which only an empty cell is missing. Commands pass
            `--categorical` on to this, since errors about mixed columns recommend that option.
        only: If given, all other columns stay text too, so that a flaw in an unused column stops nothing.
        like: The `conventions` of the training table, which new rows follow where they could be read in two ways.

    Returns:
        The table, with every column typed as numbers, booleans, dates or categories.
    """
    options = _ReadOptions(header, [text] if isinstance(text, str) else text, only, like or {})
    if isinstance(source, pd.DataFrame):
        return _from_frame(source, name or "the DataFrame", options)
    if not isinstance(source, str | Path):
        raise InputError(f"A table is a file's path or a DataFrame, not {type(source).__name__}.")
    path = Path(source).expanduser()
    if not path.is_file():
        raise InputError(f"{path} is a folder, not a table." if path.is_dir() else f"There is no file {path}.")
    name = name or path.name
    content = read_file(path, name, header)
    if isinstance(content, pd.DataFrame):
        return _from_frame(content, name, options)
    table = _from_cells(content, name, options)
    if header and not options.names_a_column(list(table.frame.columns)):
        _require_header(table)
    return table


def _from_cells(cells: TextCells, name: str, options: _ReadOptions) -> Table:
    # Without a header, an empty column keeps its number.
    used = cells.used_columns if options.header else range(cells.used_columns[-1] + 1)
    names = _column_names({number: cells.names[number] for number in used}, name, options.header)
    text_columns = options.text_columns(names.values())
    stored_as_numbers = {names[number] for number in cells.stored_as_numbers if number in names}

    def columns() -> Iterator[tuple[str, Any]]:
        for number, column in names.items():
            text = cells.columns[number]
            cells.columns[number] = None  # This frees the text as soon as the column is typed.
            yield column, as_exact_text(text) if column in text_columns else text

    def locate(row: int) -> str:
        return f"Line {cells.lines[row]} of {name}"

    table = typed_table(columns(), name, locate, cells.separator, stored_as_numbers, options.like)
    return replace(table, positions=cells.positions)


def _from_frame(frame: pd.DataFrame, name: str, options: _ReadOptions) -> Table:
    check_size(name, *frame.shape)
    index_columns = [level for level in frame.index.names if level is not None and level not in frame]
    if options.header and index_columns:
        frame = frame.reset_index(index_columns)
    labels = [" ".join(map(str, label)) if isinstance(label, tuple) else str(label) for label in frame.columns]
    names = _column_names(dict(enumerate(labels)), name, options.header)
    text_columns = options.text_columns(names.values())
    stored_as_numbers: set[str] = set()
    is_filled = frame.notna().any(axis=1).to_numpy()
    positions = np.flatnonzero(is_filled)
    filled = frame if is_filled.all() else frame[is_filled]

    def columns() -> Iterator[tuple[str, Any]]:
        for number, column in names.items():
            series = filled.iloc[:, number]
            values = as_exact_text(_as_cells(series)) if column in text_columns else _typed_values(series)
            if values is None:
                values = _as_cells(series)
                if _holds_fractions(series):
                    stored_as_numbers.add(column)
            yield column, values

    def locate(row: int) -> str:
        return f"Row {positions[row] + 1} of {name}"

    table = typed_table(columns(), name, locate, None, stored_as_numbers, options.like)
    return replace(table, positions=positions)


def _typed_values(series: "pd.Series[Any]") -> Any:
    """Convert a column whose dtype says what it holds. Return None if its values must be parsed as text."""
    if isinstance(series.dtype, pd.CategoricalDtype):
        return as_categories(_as_cells(series))
    if types.is_bool_dtype(series):
        return series.astype("boolean").array
    if types.is_timedelta64_dtype(series):
        series = pd.to_timedelta(series).dt.total_seconds() / _SECONDS_PER_DAY
    if series.dtype == pd.ArrowDtype(pa.date32()):
        return np.asarray(pa.array(series)).astype("datetime64[us]")
    if types.is_datetime64_any_dtype(series):
        return pd.to_datetime(series, utc=True).dt.tz_localize(None).dt.as_unit("us").to_numpy()
    if types.is_any_real_numeric_dtype(series):
        values = series.to_numpy(np.float64, na_value=np.nan, copy=True)
        return None if np.isinf(values).any() else values
    return None


def _holds_fractions(series: "pd.Series[Any]") -> bool:
    """Say whether a column of mixed objects has a fraction that is stored as a number."""
    if isinstance(series.dtype, pd.StringDtype):
        return False
    return any(not isinstance(value, str) and "." in as_text(value) for value in series.dropna())


def _as_cells(series: "pd.Series[Any]") -> pa.ChunkedArray:
    """Write a column's values as text."""
    if isinstance(series.dtype, pd.StringDtype) or types.is_integer_dtype(series):
        return pa.chunked_array([pa.array(series)]).cast(pa.string())
    words = [None if missing else as_text(value) for value, missing in zip(series.tolist(), series.isna(), strict=True)]
    return pa.chunked_array([words], pa.string())


def _column_names(labels: dict[int, str], name: str, header: bool) -> dict[int, str]:
    """Tidy the header's labels, and refuse missing or repeated ones. Without a header, number the columns."""
    if not header:
        return {number: str(number + 1) for number in labels}
    names = {number: tidy(label) for number, label in labels.items()}
    if names.get(0) == "":  # pandas and R save their row numbers under no name.
        names[0] = "unnamed"
    seen = set()
    cure = "or pass --no-header if the first row is data"
    for number, column in names.items():
        if not column:
            raise InputError(f"Column {number + 1} of {name} has no name. Keep one header row that names all, {cure}.")
        if column_key(column) in seen:
            raise InputError(f'The header of {name} has "{column}" twice. Give each column its own name, {cure}.')
        seen.add(column_key(column))
    return names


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
