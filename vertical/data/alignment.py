"""Matching the parties' rows by ID."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...datasets.tables.reader import Table
from ...shared.arrays import Rows
from ...shared.errors import InputError
from ...shared.storage.run_folder import Json

NO_ID_MESSAGE = "Rows are matched by ID, never by position. Name the column that has it, with --id COLUMN."
# A note is given when a smaller share of the shortest table's IDs match.
_LOW_OVERLAP = 0.5


@dataclass(frozen=True)
class IdIndex:
    """A table's rows, looked up by ID.

    Attributes:
        name: The table's name in messages.
        row_by_id: Each ID's row. It is sorted by ID, so the order of the file cannot change a result.
        rows: The number of rows in the table, including those with no ID.
    """

    name: str
    row_by_id: "pd.Series[int]"
    rows: int

    @classmethod
    def of(cls, table: Table, column: str) -> "IdIndex":
        """Index a table by one of its columns, which may not have an ID twice."""
        ids = table.frame[column].dropna().astype("string[pyarrow]")
        row_by_id = pd.Series(ids.index, index=pd.Index(ids, name=None)).sort_index()
        if not row_by_id.index.is_unique:
            repeated = row_by_id.index[row_by_id.index.duplicated()].unique()
            raise InputError(
                f'Column "{column}" of {table.name} has duplicate IDs: {len(repeated):,} on more than one row, such as '
                f"{_examples(repeated)}. Keep one row for each, or give --id the column that tells the rows apart."
            )
        return cls(table.name, row_by_id, len(table.frame))

    @property
    def ids(self) -> "pd.Index[str]":
        return self.row_by_id.index

    @property
    def rows_without_id(self) -> int:
        return self.rows - len(self.ids)

    def find(self, ids: "pd.Index[str]") -> Rows:
        """Return the row of each ID, or -1 where the table does not have it."""
        rows_then_missing = np.append(self.row_by_id.to_numpy(np.int64), -1)
        return rows_then_missing[self.ids.get_indexer(ids)]

    def ids_not_in(self, ids: "pd.Index[str]") -> "pd.Index[str]":
        """Return this table's IDs that are not among `ids`."""
        return self.ids[ids.get_indexer(self.ids) < 0]


class Alignment(NamedTuple):
    """The rows that all tables have in common.

    Attributes:
        ids: The matched IDs, or row numbers for a single table that has no IDs.
        rows: For each table, the row of each matched ID.
        counts: For each table, its "rows", how many were "lost", and how many of those had "no_id".
        notes: Sentences about anything that looks wrong.
    """

    ids: "pd.Index[str] | pd.Index[int]"
    rows: dict[str, Rows]
    counts: Json
    notes: list[str]


def align(indexes: Mapping[str, IdIndex], min_overlap: float) -> Alignment:
    """Find the IDs that every table has, and refuse if they are under `min_overlap` of the shortest table's."""
    first, *others = indexes.values()
    ids = first.ids
    for index in others:
        ids = ids[index.ids.get_indexer(ids) >= 0]

    shortest = min(len(index.ids) for index in indexes.values())
    notes = near_miss_notes(indexes)
    if ids.empty or len(ids) < max(_LOW_OVERLAP, min_overlap) * shortest:
        notes.insert(0, _low_overlap_note(indexes, ids, shortest))
    if ids.empty or len(ids) < min_overlap * shortest:
        other_cure = "" if ids.empty else ", or lower --min-overlap if so little overlap is right"
        raise InputError(" ".join([*notes, f"Check --id and write the IDs alike in all tables{other_cure}."]))

    rows = {party: index.find(ids) for party, index in indexes.items()}
    counts = {
        party: {"rows": index.rows, "lost": index.rows - len(ids), "no_id": index.rows_without_id}
        for party, index in indexes.items()
    }
    return Alignment(ids, rows, counts, notes)


def near_miss_notes(indexes: Mapping[str, IdIndex]) -> list[str]:
    """Return notes on IDs that differ only in ways that a spreadsheet or a typist introduces."""
    first, *others = indexes.values()
    notes = []
    for other in others:
        here = _by_simplified_id(first.ids_not_in(other.ids))
        there = _by_simplified_id(other.ids_not_in(first.ids))
        alike = here.index.intersection(there.index)
        if not alike.empty:
            notes.append(
                f"{len(alike):,} IDs differ only in leading zeros, letter case or punctuation, and were not matched, "
                f'as IDs are text: {first.name} has "{here[alike[0]]}" where {other.name} has "{there[alike[0]]}".'
            )
    return notes


def _low_overlap_note(indexes: Mapping[str, IdIndex], matched: "pd.Index[str]", shortest: int) -> str:
    examples = []
    for index in indexes.values():
        unmatched = index.ids_not_in(matched)
        if not unmatched.empty:
            examples.append(f"{index.name} has {_examples(unmatched)}")
    count = "No ID is" if matched.empty else f"Only {len(matched):,} of the shortest table's {shortest:,} IDs are"
    return f"{count} in every table. Of those that do not match, {'; '.join(examples) or 'all are empty'}."


def _by_simplified_id(ids: "pd.Index[str]") -> "pd.Series[str]":
    """Index IDs by their spelling without letter case, punctuation, leading zeros or a trailing ".0"."""
    simplified = ids.str.lower().str.replace(r"[.,]0+$|[-_ .,/']", "", regex=True).str.lstrip("0")
    return pd.Series(ids, index=simplified)[~simplified.duplicated()]


def _examples(ids: "pd.Index[str]") -> str:
    return ", ".join(f'"{id_[:40]}"' for id_ in ids[:3])
