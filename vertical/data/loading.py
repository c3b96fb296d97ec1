"""Building a cohort from the user's tables and options. The order of rows in the files never changes the result."""

import shlex
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...datasets.tables.columns import deal_as_asked, deal_evenly
from ...datasets.tables.identifiers import hashes_of, holds_ids, row_groups
from ...datasets.tables.labels import read_labels, with_positive_last
from ...datasets.tables.reader import Table
from ...datasets.tables.words import column_key, split_names
from ...shared.arrays import Rows
from ...shared.errors import InputError
from ..spec import ComparisonSpec, TableSpec, check_party_name
from ..tasks import make_task
from .alignment import NO_ID_MESSAGE, Alignment, IdIndex, align
from .cohort import MIN_ROWS, Cohort
from .sources import (
    ColumnOption,
    TableSources,
    allowed_column_counts,
    matching_columns,
    read_party_table,
    sort_columns,
    tables_by_party,
)


class _InputTables(NamedTuple):
    """The user's tables, with the role of each column. Every dictionary is by table name."""

    tables: dict[str, Table]
    id_columns: dict[str, str]
    feature_columns: dict[str, list[str]]
    label_table: str
    label: str


class _PartyColumns(NamedTuple):
    """A party's columns, and the name of the table that they are in."""

    table: str
    columns: list[str]


def load_cohort(sources: TableSources, spec: TableSpec) -> Cohort:
    """Read the tables, match their rows, and keep those that have a label."""
    data = _read_tables(sources, spec)
    parties = _assign_columns(data, spec)
    alignment = _align_rows(data, spec.min_overlap)

    label_table = data.tables[data.label_table]
    matched_labels = label_table.frame[[data.label]].take(alignment.rows[data.label_table])
    labels = read_labels(Table(label_table.name, matched_labels), data.label, spec.task)
    if spec.positive is not None:
        labels = with_positive_last(labels, spec.positive)
    labelled = labels.known
    if labelled.sum() < MIN_ROWS:
        raise InputError(
            f"Only {labelled.sum()} matched rows have a label, and a comparison needs {MIN_ROWS}. Add rows."
        )
    rows = {name: matched[labelled] for name, matched in alignment.rows.items()}

    frames = {}
    conventions = {}
    column_counts = {}
    for party, (name, columns) in parties.items():
        table = data.tables[name]
        frames[party] = table.frame[sort_columns(columns)].take(rows[name]).reset_index(drop=True)
        conventions[party] = table.conventions
        if not spec.header:
            column_counts[party] = allowed_column_counts(table, data.label if name == data.label_table else None)

    groups, group_notes = _find_row_groups(data, rows)
    holder_is_party = len(data.tables) > 1 and data.label_table in parties
    return Cohort(
        name=" + ".join(data.tables),
        frames=frames,
        label=data.label,
        task=make_task(labels.task, labels.classes),
        labels=labels.y[labelled],
        ids=alignment.ids[labelled].rename(data.id_columns.get(data.label_table, "row")),
        id_columns=data.id_columns,
        matching={"matched": len(alignment.ids), "unlabelled": int((~labelled).sum()), "tables": alignment.counts},
        notes=[*filter(None, [labels.note]), *alignment.notes, *group_notes],
        column_counts=column_counts,
        label_holder=data.label_table if holder_is_party else None,
        groups=groups,
        conventions=conventions,
    )


def partition_columns(frame: pd.DataFrame, spec: ComparisonSpec, label: str) -> dict[str, list[str]]:
    """Divide a single table's columns among the parties, as --columns says or else evenly."""
    columns = list(frame.columns)
    if spec.columns:
        asked = {party: split_names([",".join(words)], columns) for party, words in spec.columns.items()}
        return deal_as_asked(columns, asked, label=label)
    # Columns of IDs must not count as anyone's share. They go to the first party, whose preprocessing drops them.
    id_like = [column for column in columns if holds_ids(frame[column])]
    features = [column for column in columns if column not in id_like]
    parties = [f"hospital_{number}" for number in range(1, spec.clients + 1)]
    partition = deal_evenly(features, parties)
    partition[parties[0]] = [*partition[parties[0]], *id_like]
    return partition


def _read_tables(given: TableSources, spec: TableSpec) -> _InputTables:
    """Read the tables, and find the columns that --id, --label and --drop name."""
    sources = tables_by_party(given)
    if len(sources) > 1 and spec.model_fields_set & {"columns", "clients"}:
        raise InputError(
            "--columns and --clients divide a single table. With several, each is a party: leave both out."
        )
    id_option = ColumnOption.parse("--id", spec.id, sources)
    label_option = ColumnOption.parse("--label", [spec.label], sources)
    categorical_option = ColumnOption.parse("--categorical", spec.categorical, sources)
    drop_option = ColumnOption.parse("--drop", spec.drop, sources)
    assigned = [",".join(words) for words in spec.columns.values()]

    tables = {}
    for name, source in sources.items():
        text = [*id_option.words(name), *categorical_option.words(name), *drop_option.words(name)]
        only = [*label_option.words(name), *assigned] if assigned else None
        tables[name] = read_party_table(name, source, header=spec.header, text=text, only=only)
    _require_id_option(tables, spec)
    id_columns = {name: id_option.one(name, table) for name, table in tables.items() if spec.id}
    for option in (label_option, categorical_option, drop_option):
        option.require(tables)
    label_table, label = _find_label(label_option, tables, id_columns)

    feature_columns = {}
    for name, table in tables.items():
        dropped = drop_option.columns(name, table)
        needed = split_names(assigned, table.frame)
        if name == label_table:
            needed = [*needed, label]
        conflicts = matching_columns(dropped, needed)
        if conflicts:
            raise InputError(f'"{conflicts[0]}" is in --drop, and also in --label or --columns. Take it out of one.')
        unused = {id_columns.get(name), *dropped}
        # Another table's copy of the label would give it away. Without a header, equal names mean nothing.
        if spec.header or name == label_table:
            unused.update(matching_columns(table.frame.columns, [label]))
        feature_columns[name] = [column for column in table.frame.columns if column not in unused]
    return _InputTables(tables, id_columns, feature_columns, label_table, label)


def _require_id_option(tables: Mapping[str, Table], spec: TableSpec) -> None:
    if len(tables) == 1 or spec.id:
        return
    headers = {frozenset(map(column_key, table.frame.columns)) for table in tables.values()}
    if spec.header and len(headers) == 1:
        raise InputError(
            f"{NO_ID_MESSAGE} These tables have the same columns. If they hold different patients, use flkit "
            "horizontal run."
        )
    raise InputError(NO_ID_MESSAGE)


def _find_label(option: ColumnOption, tables: Mapping[str, Table], id_columns: Mapping[str, str]) -> tuple[str, str]:
    """Return the name of the table that has the label, and the label's column there."""
    found = [(name, column) for name, table in tables.items() for column in option.columns(name, table)]
    label_table, column = found[0]
    candidates = dict(found)
    if len(candidates) > 1:
        raise InputError(
            f'{" and ".join(tables[name].name for name in candidates)} each have a column "{column}". Keep the label '
            f"in one file, or write --label {shlex.quote(f'{label_table}={column}')}, which leaves the copies out."
        )
    if len(found) > 1 or column == id_columns.get(label_table):
        _, written = option.entries[0]
        raise InputError(f'--label cannot be "{written}". Give it one column, which is not the ID.')
    return label_table, column


def _assign_columns(data: _InputTables, spec: TableSpec) -> dict[str, _PartyColumns]:
    """Return each party's columns. A table that has the label and nothing else is not a party."""
    if len(data.tables) == 1:
        name = data.label_table
        partition = partition_columns(data.tables[name].frame[data.feature_columns[name]], spec, data.label)
        return {party: _PartyColumns(name, columns) for party, columns in partition.items()}
    parties = {}
    for name, columns in data.feature_columns.items():
        if columns:
            check_party_name(name, "Name its table as NAME=FILE.")
            parties[name] = _PartyColumns(name, columns)
        elif name != data.label_table:
            raise InputError(f"{name} has no column to learn from, only IDs. Leave that table out.")
    return parties


def _align_rows(data: _InputTables, min_overlap: float) -> Alignment:
    """Match the rows by ID. A single table with no IDs is sorted by its content instead."""
    if data.id_columns:
        indexes = {name: IdIndex.of(table, data.id_columns[name]) for name, table in data.tables.items()}
        return align(indexes, min_overlap)
    name = data.label_table
    table = data.tables[name]
    feature_hashes = hashes_of(table.frame[sort_columns(data.feature_columns[name])])
    # The label only orders rows whose features are the same.
    order = np.lexsort([hashes_of(table.frame[[data.label]]), feature_hashes])
    counts = {name: {"rows": len(order), "lost": 0, "no_id": 0}}
    return Alignment(pd.Index(table.positions[order] + 1), {name: order}, counts, notes=[])


def _find_row_groups(data: _InputTables, rows: Mapping[str, Rows]) -> tuple[Rows | None, list[str]]:
    """Number the cohort's rows so that those of one patient share a number, and say so in a note."""
    for name, table in data.tables.items():
        label_and_id = matching_columns(table.frame.columns, [data.label, data.id_columns.get(name, "")])
        groups = row_groups(table.frame.drop(columns=label_and_id))
        # Duplicate rows count only in a single table, since one party's duplicates may differ at another.
        if groups and (groups.column or len(data.tables) == 1):
            return pd.factorize(groups.codes[rows[name]])[0], [f"Rows {groups.what} are kept in one fold."]
    return None, []
