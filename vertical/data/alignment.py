"""Matching the parties' rows by ID."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pandas as pd

from ...datasets.tables.reader import Table
from ...shared.arrays import Rows
from ...shared.errors import InputError
from ...shared.storage.run_folder import Json

NO_ID_MESSAGE = "Rows are matched by ID, never by position. Name the column that has it, with --id COLUMN."
_LITTLE = 0.5  # Of the shortest table's IDs.


@dataclass(frozen=True)
class IdIndex:
    """A table's rows by ID, sorted, so that their order in the file counts for nothing. `rows` counts them all."""

    name: str
    row_by_id: "pd.Series[int]"
    rows: int

    @classmethod
    def of(cls, table: Table, column: str) -> "IdIndex":
        ids = table.frame[column].dropna().astype("string[pyarrow]")
        places = pd.Series(ids.index, index=pd.Index(ids, name=None)).sort_index()
        if not places.index.is_unique:
            repeated = places.index[places.index.duplicated()].unique()
            raise InputError(
                f'Column "{column}" of {table.name} has duplicate IDs: {len(repeated):,} on more than one row, such as '
                f"{_examples(repeated)}. Keep one row for each, or give --id the column that tells the rows apart."
            )
        return cls(table.name, places, len(table.frame))

    @property
    def places(self) -> "pd.Series[int]":
        return self.row_by_id

    @property
    def ids(self) -> "pd.Index[str]":
        return self.row_by_id.index

    def find(self, ids: "pd.Index[str]") -> Rows:
        """The row of each ID, or -1."""
        return np.append(self.row_by_id.to_numpy(np.int64), -1)[self.ids.get_indexer(ids)]


def align(rosters: Mapping[str, IdIndex], min_overlap: float) -> tuple["pd.Index[str]", Json, list[str]]:
    """The IDs that every table has, what each table lost, and notes on what looks wrong."""
    ids = reduce(lambda kept, more: kept[more.get_indexer(kept) >= 0], (roster.ids for roster in rosters.values()))
    shortest = min(len(roster.ids) for roster in rosters.values())
    lost = {party: roster.ids[ids.get_indexer(roster.ids) < 0] for party, roster in rosters.items()}
    notes = near_miss_notes(rosters)
    if len(ids) < max(_LITTLE, min_overlap) * shortest or not len(ids):
        shown = "; ".join(f"{rosters[party].name} has {_examples(own)}" for party, own in lost.items() if len(own))
        count = f"Only {len(ids):,} of the shortest table's {shortest:,} IDs are" if len(ids) else "No ID is"
        notes.insert(0, f"{count} in every table. Of those that do not match, {shown or 'all are empty'}.")
    if len(ids) < min_overlap * shortest or not len(ids):
        cure = ", or lower --min-overlap if so little overlap is right" if len(ids) else ""
        raise InputError(" ".join([*notes, f"Check --id and write the IDs alike in all tables{cure}."]))
    tables = {
        party: {"rows": roster.rows, "lost": roster.rows - len(ids), "no_id": roster.rows - len(roster.ids)}
        for party, roster in rosters.items()
    }
    return ids, tables, notes


def near_miss_notes(rosters: Mapping[str, IdIndex]) -> list[str]:
    """Notes on IDs that would match but for what a spreadsheet or a typist does to them."""
    first, *others = rosters.values()
    notes = []
    for other in others:
        here, there = (_loosely(a.ids[b.ids.get_indexer(a.ids) < 0]) for a, b in ((first, other), (other, first)))
        if len(alike := here.index.intersection(there.index)):
            notes.append(
                f"{len(alike):,} IDs differ only in leading zeros, letter case or punctuation, and were not matched, "
                f'as IDs are text: {first.name} has "{here[alike[0]]}" where {other.name} has "{there[alike[0]]}".'
            )
    return notes


def _loosely(ids: "pd.Index[str]") -> "pd.Series[str]":
    keys = ids.str.lower().str.replace(r"[.,]0+$|[-_ .,/']", "", regex=True).str.lstrip("0")
    return pd.Series(ids, index=keys)[~keys.duplicated()]


def _examples(ids: "pd.Index[str]") -> str:
    return ", ".join(f'"{one[:40]}"' for one in ids[:3])


# Former names, until their importers have moved.
Roster = IdIndex
