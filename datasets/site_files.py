"""The files that `--dataset` names as tables, read into one frame."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from ..shared.arrays import Array
from ..shared.errors import InputError
from ..shared.options import expanded
from .folders import SPLIT_NAMES, hidden
from .grids import check_size
from .spec import DataSpec
from .tables import PARQUET, WORKBOOKS, Table, read_table
from .words import column_key, in_natural_order


def table_files(dataset: str | Sequence[str]) -> dict[str, Path]:
    """By stem, in natural order."""
    paths = [expanded(name) for name in ([dataset] if isinstance(dataset, str) else dataset)]
    if len(paths) == 1 and paths[0].is_dir():
        files = [path for path in paths[0].iterdir() if not hidden(path.name) and not path.name.startswith("~$")]
        # Beside other tables, a .txt file is a note.
        kinds = ((".csv", ".tsv", *WORKBOOKS, *PARQUET), (".txt", ".data"))
        found = next(filter(None, ([path for path in files if path.suffix.lower() in kind] for kind in kinds)), None)
        if not found:
            raise InputError(f"{paths[0]} holds no tables. For a folder of images, leave out --label.")
        paths = found
    # north/data.csv and south/data.csv go by their folders.
    alike = len(paths) > 1 and len({path.stem for path in paths}) == 1
    named: dict[str, Path] = {}
    for path in paths:
        name = path.absolute().parent.name if alike else path.stem
        if name in named:
            raise InputError(f'{named[name]} and {path} would both be the site "{name}". Keep one, or rename it.')
        named[name] = path
    return {name: named[name] for name in in_natural_order(named)}


def own_splits(files: dict[str, Path]) -> list[str] | None:
    """Each file's split, where the files are a train.csv and a test.csv and not sites."""
    words = ([SPLIT_NAMES[w] for w in re.findall("[a-z]+", name.lower()) if w in SPLIT_NAMES] for name in files)
    splits = [found[-1] for found in words if found]
    if len(files) == 1 or not splits:
        return None
    if len(set(splits)) < len(files) or "train" not in splits:
        raise InputError(
            f"The tables {', '.join(list(files)[:6])} are named partly like splits and partly like sites. Give a file "
            "a site, or a train and a test file with the site in a column."
        )
    return splits if "test" in splits else ["test" if split == "validation" else split for split in splits]


def read_together(files: Sequence[Path], spec: DataSpec, name: str) -> tuple[Table, Array, int]:
    """All rows without the dropped columns, the file that each came from, and the first file's own width."""
    text = [*_spellings(spec.categorical), *_spellings(spec.drop), *filter(None, [spec.client_column])]
    tables, rows = [], 0
    for path in files:
        tables.append(table := read_table(path, name=str(path), header=spec.header, text=text))
        rows += len(table.frame)
        check_size(name, rows, table.frame.shape[1])
    _named(tables, spec.categorical, "--categorical")
    dropped = _named(tables, spec.drop, "--drop")
    for flag, column in (("--label", spec.label), ("--client-column", spec.client_column)):
        if column and {column_key(table.column(column, flag)) for table in tables} & dropped:
            raise InputError(f'"{column}" is given to {flag} and to --drop. Leave one out.')
    columns = [{key: t.frame[c] for c in t.frame if (key := column_key(c)) not in dropped} for t in tables]
    for table, own in zip(tables, columns, strict=True):
        for key in sorted(own.keys() ^ columns[0].keys()):
            has, lacks = (table, tables[0]) if key in own else (tables[0], table)
            raise InputError(
                f'{has.name} has the column "{has.column(key, "")}", and {lacks.name} does not. '
                "Give all files the same columns, or name it in --drop."
            )
    sizes = [len(table.frame) for table in tables]
    joined = {str(first.name): _joined([own[key] for own in columns], tables) for key, first in columns[0].items()}
    together = Table(name, pd.DataFrame(joined, copy=False))
    return together, np.repeat(np.arange(len(tables)), sizes), tables[0].frame.shape[1]


def _spellings(given: list[str]) -> list[str]:
    return [*given, *(part for entry in given for part in entry.split(","))]


def _named(tables: list[Table], given: list[str], flag: str) -> set[str]:
    """The columns of COL,COL, where a comma may also be part of a name. Some table must have each."""
    known = {column_key(column) for table in tables for column in table.frame}
    names = [name for entry in given for name in ([entry] if column_key(entry) in known else entry.split(","))]
    return {key if (key := column_key(name)) in known else tables[0].column(name, flag) for name in names}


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
