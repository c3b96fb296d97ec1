"""One reader for a user's table, however it was saved."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pandas.api import types

from ...shared.errors import InputError, describe
from ...shared.storage.run_folder import Json
from ..layout import PARQUET, WORKBOOKS
from .io.delimited import read_delimited
from .io.grids import Grid, check_size
from .io.workbooks import read_workbook
from .parsing import kinds
from .parsing.typed import Table, typed_table
from .words import as_text, column_key, split_names, tidy

__all__ = ["Table", "read_grid", "read_table"]


@dataclass(frozen=True)
class _Asked:
    """The options of `read_table`."""

    header: bool
    text: Collection[str]
    only: Collection[str] | None
    like: Json

    def as_text(self, columns: Collection[str]) -> set[str]:
        text, only = (set(map(column_key, split_names(names or (), columns))) for names in (self.text, self.only))
        return {c for c in columns if column_key(c) in text or (self.only is not None and column_key(c) not in only)}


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

    Columns named in `text` stay exact, trimmed text, of which only an empty cell is missing. The error for a column
    that mixes numbers and words tells the user to name it in --categorical, so commands pass that option on here.
    With `only`, all columns but those stay text too, so that a flaw in a column that is not used stops nothing.
    Both take COL,COL. `like` is the training table's `conventions`, which new rows follow where they leave a doubt.
    """
    asked = _Asked(header, [text] if isinstance(text, str) else text, only, like or {})
    if isinstance(source, pd.DataFrame):
        return _from_frame(source, name or "the DataFrame", asked)
    if not isinstance(source, str | Path):
        raise InputError(f"A table is a file's path or a DataFrame, not {type(source).__name__}.")
    path = Path(source).expanduser()
    if not path.is_file():
        raise InputError(f"{path} is a folder, not a table." if path.is_dir() else f"There is no file {path}.")
    name = name or path.name
    if path.suffix.lower() in PARQUET:
        return _from_frame(_read_parquet(path, name), name, asked)
    table = _from_grid(read_grid(path, name, header), name, asked)
    named = set(map(column_key, split_names([*asked.text, *(only or ())], table.frame)))
    if header and not any(key in named and key[:1].isalpha() for key in map(column_key, table.frame)):
        _require_header(table)
    return table


def read_grid(path: Path, name: str, header: bool) -> Grid:
    return (read_workbook if path.suffix.lower() in WORKBOOKS else read_delimited)(path, name, header)


def _read_parquet(path: Path, name: str) -> pd.DataFrame:
    try:
        with path.open("rb") as stream, pq.ParquetFile(stream) as file:
            check_size(name, file.metadata.num_rows, file.metadata.num_columns)
            # Long IDs do not fit floats, and days would become an object each.
            kept = {kind: pd.ArrowDtype(kind) for kind in (pa.int64(), pa.uint64(), pa.date32())}
            frame: pd.DataFrame = file.read().to_pandas(types_mapper=kept.get, split_blocks=True, self_destruct=True)
            return frame
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{name} does not open as Parquet ({describe(error)}). Save it again.") from None


def _from_grid(grid: Grid, name: str, asked: _Asked) -> Table:
    used = grid.used if asked.header else range(grid.used[-1] + 1)
    names = _names({place: grid.names[place] for place in used}, name, asked.header)
    text = asked.as_text(names.values())
    native = {names[place] for place in grid.native if place in names}

    def columns() -> Iterator[tuple[str, Any]]:
        for place, column in names.items():
            cells = grid.columns[place]
            grid.columns[place] = None  # Text is let go of as soon as it is typed.
            yield column, kinds.exact(cells) if column in text else cells

    table = typed_table(
        columns(), name, lambda row: f"Line {grid.lines[row]} of {name}", grid.separator, native, asked.like
    )
    return replace(table, positions=grid.positions)


def _from_frame(frame: pd.DataFrame, name: str, asked: _Asked) -> Table:
    check_size(name, *frame.shape)
    if asked.header and (named := [level for level in frame.index.names if level is not None and level not in frame]):
        frame = frame.reset_index(named)
    labels = [" ".join(map(str, label)) if isinstance(label, tuple) else str(label) for label in frame.columns]
    names = _names(dict(enumerate(labels)), name, asked.header)
    text = asked.as_text(names.values())
    native = set[str]()
    filled = frame.notna().any(axis=1).to_numpy()
    rows = np.flatnonzero(filled)

    def place(row: int) -> str:
        return f"Row {rows[row] + 1} of {name}"

    def typed(column: str, series: "pd.Series[Any]") -> Any:
        if column in text:
            return kinds.exact(_cells(series))
        if isinstance(series.dtype, pd.CategoricalDtype):
            return kinds.categories(_cells(series))
        if types.is_bool_dtype(series):
            return series.astype("boolean").array
        if types.is_timedelta64_dtype(series):
            series = pd.to_timedelta(series).dt.total_seconds() / 86_400
        if series.dtype == pd.ArrowDtype(pa.date32()):
            return np.asarray(pa.array(series)).astype("datetime64[us]")
        if types.is_datetime64_any_dtype(series):
            return pd.to_datetime(series, utc=True).dt.tz_localize(None).dt.as_unit("us").to_numpy()
        if types.is_any_real_numeric_dtype(series):
            values = series.to_numpy(np.float64, na_value=np.nan, copy=True)
            if not np.isinf(values).any():
                return values
        if not isinstance(series.dtype, pd.StringDtype) and any(
            not isinstance(value, str) and "." in as_text(value) for value in series.dropna()
        ):
            native.add(column)
        return _cells(series)

    part = frame if filled.all() else frame[filled]
    columns = ((column, typed(column, part.iloc[:, at])) for at, column in names.items())
    return replace(typed_table(columns, name, place, None, native, asked.like), positions=rows)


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
