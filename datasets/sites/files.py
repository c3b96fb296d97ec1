"""Reading several table files into one frame."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from ...shared.arrays import Array, Rows
from ...shared.errors import InputError
from ...shared.parallel.threads import map_in_threads
from ...shared.storage.run_folder import Json
from ..spec import DataSpec
from ..tables.identifiers import RowGroups, named_like_id, row_groups
from ..tables.io.cells import check_size
from ..tables.io.formats import PLAIN_TEXT
from ..tables.parsing.conventions import pooled
from ..tables.reader import Table, read_table
from ..tables.words import column_key, split_names
from .classes import common_classes
from .label_columns import LabelColumns

_FILES_AT_ONCE = 2  # Each holds its whole text in memory while it is parsed.
_DTYPE_NAMES = {"f": "numbers", "b": "true and false", "M": "dates", "O": "words"}


@dataclass(frozen=True)
class CombinedTables:
    """The rows of one or more files, in one frame.

    Attributes:
        table: All rows, without the columns that the user dropped.
        dropped: Those of the dropped columns that every file has.
        file_of_row: The number of the file that each row came from.
        files: Each file as it was read, by name.
        dropped_keys: The `column_key` of every column that the user dropped.
    """

    table: Table
    dropped: pd.DataFrame
    file_of_row: Array
    files: dict[str, Table]
    dropped_keys: set[str]

    def only(self, file: str) -> "CombinedTables":
        """Return one file as its site would read it, without the others."""
        return _combine(self.files[file].name, {file: self.files[file]}, self.dropped_keys)

    def groups(self, rows: Rows, unused: list[str]) -> RowGroups | None:
        """Find which of `rows` belong together. A patient's rows do so even if the user dropped the ID."""
        frame = pd.concat([self.table.frame.drop(columns=unused), self.dropped], axis=1)
        is_every_row = np.array_equal(rows, np.arange(len(frame)))
        return row_groups(frame if is_every_row else frame.take(rows))

    def about(self, groups: RowGroups | None) -> Json:
        """Return what a run's records keep about how the files were read."""
        first_file = next(iter(self.files.values()))
        return {
            "width": first_file.frame.shape[1],
            "conventions": self.table.conventions,
            "ids": [column for column in self.dropped.columns if named_like_id(column)],
            "together": groups.what if groups else None,
        }

    def require_one_coding(self, classes: Sequence[str], y: Array) -> None:
        """Refuse files that code the label differently, which shows as more than two classes between them."""
        if len(self.files) == 1 or len(classes) <= 2:
            return
        names = list(self.files)
        labelled = y >= 0
        labels_by_file = pd.Series(y[labelled]).groupby(self.file_of_row[labelled]).unique()
        held = {names[file]: [classes[n] for n in sorted(labels_by_file[file])] for file in labels_by_file.index}
        common_classes(held, held, (), "if the classes do differ, give one table and --client-column")


def read_combined(files: Mapping[str, Path], spec: DataSpec, name: str) -> CombinedTables:
    """Read the files as `spec` says, and join their rows. `name` is what messages call them together."""
    text_columns = [*spec.categorical, *spec.drop]
    if spec.client_column:
        text_columns.append(spec.client_column)

    def read(path: Path) -> Table:
        try:
            table = read_table(path, name=str(path), header=spec.header, text=text_columns)
            LabelColumns.of(table, spec)
        except InputError as error:
            if len(files) > 1 and path.suffix.lower() in PLAIN_TEXT:
                raise InputError(f"{error} If the file is only a note, move it elsewhere.") from None
            raise
        return table

    by_name = {}
    rows = 0
    # A single file is read in this thread, where an interrupt takes effect at once.
    read_files = map_in_threads(read, files.values(), _FILES_AT_ONCE) if len(files) > 1 else map(read, files.values())
    for file, table in zip(files, read_files, strict=True):
        by_name[file] = table
        rows += len(table.frame)
        check_size(name, rows, table.frame.shape[1])

    tables = list(by_name.values())
    _named_columns(tables, spec.categorical, "--categorical")
    dropped_keys = _named_columns(tables, spec.drop, "--drop")
    LabelColumns.of(tables[0], spec).require_apart_from(dropped_keys, "--drop")
    column = spec.client_column
    if column and {column_key(table.column(column, "--client-column")) for table in tables} & dropped_keys:
        raise InputError(f'"{column}" is given to --client-column and to --drop. Leave one out.')
    return _combine(name, by_name, dropped_keys)


def _named_columns(tables: list[Table], entries: list[str], flag: str) -> set[str]:
    """Return the keys of the columns that an option names as COL,COL. Some table must have each of them."""
    known = {column_key(column) for table in tables for column in table.frame}
    names = split_names(entries, known)
    for name in names:
        if column_key(name) not in known:
            tables[0].column(name, flag)  # This raises the error, with the columns that there are.
    return {column_key(name) for name in names}


def _combine(name: str, files: dict[str, Table], dropped_keys: set[str]) -> CombinedTables:
    """Join tables that have the same columns, in any order and letter case. The first one's spelling is kept."""
    tables = list(files.values())
    columns = [{column_key(column): table.frame[column] for column in table.frame} for table in tables]
    for table, own in zip(tables, columns, strict=True):
        if unshared := (own.keys() ^ columns[0].keys()) - dropped_keys:
            key = min(unshared)
            has_it = table if key in own else tables[0]
            lacks_it = tables[0] if key in own else table
            raise InputError(
                f'{has_it.name} has the column "{has_it.column(key, "")}", and {lacks_it.name} does not. '
                "Give all files the same columns, or name it in --drop."
            )
    shared_keys = [key for key in columns[0] if all(key in own for own in columns)]
    joined = {columns[0][key].name: _join_column([own[key] for own in columns], tables) for key in shared_keys}
    frame = pd.DataFrame(joined, copy=False)
    dropped = [column for column in frame.columns if column_key(column) in dropped_keys]
    conventions = pooled({table.name: table.conventions for table in tables})
    combined = Table(name, frame.drop(columns=dropped), conventions=conventions)
    file_of_row = np.repeat(np.arange(len(tables)), [len(table.frame) for table in tables])
    return CombinedTables(combined, frame[dropped], file_of_row, files, dropped_keys)


def _join_column(parts: list[pd.Series], tables: list[Table]) -> pd.Series:
    """Join the parts of one column. Those with values must be of one kind, though booleans may stand among numbers."""
    if len(parts) == 1:
        return parts[0]
    file_by_kind = {part.dtype.kind: file for file, part in enumerate(parts) if part.notna().any()}
    if len(file_by_kind) > 1 and file_by_kind.keys() != {"f", "b"}:
        found = " and ".join(f"{_DTYPE_NAMES[kind]} in {tables[file].name}" for kind, file in file_by_kind.items())
        raise InputError(f'Column "{parts[0].name}" holds {found}. Write it one way, or name it in --categorical.')
    if "O" in file_by_kind:
        return pd.concat([part.astype(object) for part in parts], ignore_index=True).astype("category")
    first_with_values = min(file_by_kind.values(), default=0)
    dtype = parts[file_by_kind.get("f", first_with_values)].dtype
    converted = [part.astype(dtype) if part.notna().any() else pd.Series(None, part.index, dtype) for part in parts]
    return pd.concat(converted, ignore_index=True)
