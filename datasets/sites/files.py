"""Several sites' tables, read into one frame."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from ...shared.arrays import Array, Rows
from ...shared.errors import InputError
from ...shared.storage.run_folder import Json
from ..layout import PLAIN
from ..spec import DataSpec
from ..tables.identifiers import Groups, named_like_id, row_groups
from ..tables.io.grids import check_size
from ..tables.parsing.conventions import pooled
from ..tables.reader import Table, read_table
from ..tables.words import column_key, split_names
from .classes import common_classes


@dataclass(frozen=True)
class Together:
    """All files' rows. `file` says where each came from, and `spare` has the dropped columns that all files have."""

    table: Table
    spare: pd.DataFrame
    names: list[str]
    file: Array
    width: int  # Of the first file, as it was.

    def groups(self, rows: Rows, unused: list[str]) -> Groups | None:
        """A patient's rows belong together even if the ID is dropped."""
        frame = pd.concat([self.table.frame.drop(columns=unused), self.spare], axis=1)
        return row_groups(frame if np.array_equal(rows, np.arange(len(frame))) else frame.take(rows))

    def about(self, groups: Groups | None) -> Json:
        """What the records keep of the reading."""
        return {
            "width": self.width,
            "conventions": self.table.conventions,
            "ids": [column for column in self.spare.columns if named_like_id(column)],
            "together": groups and groups.what,
        }

    def require_one_coding(self, classes: Sequence[str], y: Array) -> None:
        """Files that code two classes differently have more than two between them."""
        if len(self.names) > 1 and len(classes) > 2:
            found = pd.Series(y[y >= 0]).groupby(self.file[y >= 0]).unique()
            held = {self.names[at]: [classes[n] for n in sorted(found[at])] for at in found.index}
            common_classes(held, held, (), "if the classes do differ, give one table and --client-column")


def read_together(files: Mapping[str, Path], spec: DataSpec, name: str) -> Together:
    text = [*spec.categorical, *spec.drop, *filter(None, [spec.client_column])]
    tables = []
    rows = 0
    for path in files.values():
        try:
            tables.append(table := read_table(path, name=str(path), header=spec.header, text=text))
            table.column(spec.label or "", "--label")
        except InputError as error:
            note = len(files) > 1 and path.suffix.lower() in PLAIN
            raise InputError(f"{error}{' If the file is only a note, move it elsewhere.' * note}") from None
        rows += len(table.frame)
        check_size(name, rows, table.frame.shape[1])
    _named(tables, spec.categorical, "--categorical")
    dropped = _named(tables, spec.drop, "--drop")
    for flag, column in (("--label", spec.label), ("--client-column", spec.client_column)):
        if column and {column_key(table.column(column, flag)) for table in tables} & dropped:
            raise InputError(f'"{column}" is given to {flag} and to --drop. Leave one out.')
    columns = [{column_key(c): t.frame[c] for c in t.frame} for t in tables]
    for table, own in zip(tables, columns, strict=True):
        for key in sorted((own.keys() ^ columns[0].keys()) - dropped):
            has, lacks = (table, tables[0]) if key in own else (tables[0], table)
            raise InputError(
                f'{has.name} has the column "{has.column(key, "")}", and {lacks.name} does not. '
                "Give all files the same columns, or name it in --drop."
            )
    shared = [key for key in columns[0] if all(key in own for own in columns)]
    joined = pd.DataFrame(
        {columns[0][key].name: _joined([own[key] for own in columns], tables) for key in shared}, copy=False
    )
    spare = [column for column in joined.columns if column_key(column) in dropped]
    whole = Table(name, joined.drop(columns=spare), conventions=pooled({t.name: t.conventions for t in tables}))
    file = np.repeat(np.arange(len(tables)), [len(table.frame) for table in tables])
    return Together(whole, joined[spare], list(files), file, tables[0].frame.shape[1])


def _named(tables: list[Table], given: list[str], flag: str) -> set[str]:
    """The columns of COL,COL. Some table must have each."""
    known = {column_key(column) for table in tables for column in table.frame}
    return {key if (key := column_key(n)) in known else tables[0].column(n, flag) for n in split_names(given, known)}


def _joined(parts: list[pd.Series], tables: list[Table]) -> pd.Series:
    if len(parts) == 1:
        return parts[0]
    names = {"f": "numbers", "b": "true and false", "M": "dates", "O": "words"}
    filled = {part.dtype.kind: place for place, part in enumerate(parts) if part.notna().any()}
    if len(filled) > 1 and filled.keys() != {"f", "b"}:
        found = " and ".join(f"{names[kind]} in {tables[place].name}" for kind, place in filled.items())
        raise InputError(f'Column "{parts[0].name}" holds {found}. Write it one way, or name it in --categorical.')
    if "O" in filled:
        return pd.concat([part.astype(object) for part in parts], ignore_index=True).astype("category")
    kind = parts[filled.get("f", min(filled.values(), default=0))].dtype
    even = [part.astype(kind) if part.notna().any() else pd.Series(None, part.index, kind) for part in parts]
    return pd.concat(even, ignore_index=True)
