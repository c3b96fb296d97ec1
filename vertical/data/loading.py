"""From the user's tables and options to a cohort, in an order that the files have no say in."""

import shlex
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from ...datasets.tables.columns import deal_as_asked, deal_evenly
from ...datasets.tables.identifiers import hashes_of, holds_ids, row_groups
from ...datasets.tables.labels import read_labels
from ...datasets.tables.reader import Table
from ...datasets.tables.words import column_key, split_names
from ...shared.arrays import Rows
from ...shared.errors import InputError
from ...shared.storage.run_folder import Json
from ..spec import ComparisonSpec, TableSpec, check_party_name
from ..target import Target
from .alignment import NO_ID_MESSAGE, IdIndex, align
from .cohort import MIN_ROWS, Cohort
from .inputs import prepare_inputs
from .sources import (
    ColumnOption,
    TableSources,
    allowed_column_counts,
    matching_columns,
    read_party_table,
    sort_columns,
    tables_by_party,
)

_SAME_COLUMNS = "These tables have the same columns. If they hold different patients, use flkit horizontal run."


def deal(frame: pd.DataFrame, spec: ComparisonSpec, label: str) -> dict[str, list[str]]:
    """Columns of IDs count as no one's share. They go with the first party, whose preprocessing leaves them out."""
    columns = list(frame.columns)
    if spec.columns:
        asked = {party: split_names([",".join(words)], columns) for party, words in spec.columns.items()}
        return deal_as_asked(columns, asked, label=label)
    ids = [column for column in columns if holds_ids(frame[column])]
    dealt = deal_evenly([c for c in columns if c not in ids], [f"hospital_{n + 1}" for n in range(spec.clients)])
    return dealt | {"hospital_1": [*dealt["hospital_1"], *ids]}


def gather(given: TableSources, spec: TableSpec) -> Cohort:
    sources = tables_by_party(given)
    if len(sources) > 1 and spec.model_fields_set & {"columns", "clients"}:
        raise InputError(
            "--columns and --clients deal out a single table. With several, each is a party: leave both out."
        )
    options = {"--id": spec.id, "--label": [spec.label], "--categorical": spec.categorical, "--drop": spec.drop}
    id_, label, categorical, drop = (ColumnOption.parse(flag, words, sources) for flag, words in options.items())
    tables = {}
    for party, source in sources.items():
        text = [*id_.words(party), *categorical.words(party), *drop.words(party)]
        only = [*label.words(party), *map(",".join, spec.columns.values())] if spec.columns else None
        tables[party] = read_party_table(party, source, header=spec.header, text=text, only=only)
    _require_matchable(tables, spec)
    id_columns = {party: id_.one(party, table) for party, table in tables.items() if spec.id}
    for mentions in (label, categorical, drop):
        mentions.require(tables)
    holder, label_column = _label(label, tables, id_columns)
    own = {}
    for party, table in tables.items():
        dropped = drop.columns(party, table)
        wanted = split_names(map(",".join, spec.columns.values()), table.frame)
        for column in matching_columns(dropped, [*wanted, *[label_column] * (party == holder)]):
            raise InputError(f'"{column}" is in --drop, and also in --label or --columns. Take it out of one.')
        # Another file's copy of the label would give it away.
        unused = {
            id_columns.get(party),
            *matching_columns(table.frame.columns, [label_column] * (spec.header or party == holder)),
            *dropped,
        }
        own[party] = [column for column in table.frame.columns if column not in unused]
    holdings = _holdings(own, tables[holder], holder, spec, label_column)

    ids, places, losses, notes = _rows(tables, id_columns, own, label_column, spec.min_overlap)
    labels = read_labels(
        Table(tables[holder].name, tables[holder].frame[[label_column]].take(places[holder])), label_column, spec.task
    )
    known = labels.known
    if known.sum() < MIN_ROWS:
        raise InputError(f"Only {known.sum()} matched rows have a label, and a comparison needs {MIN_ROWS}. Add rows.")
    frames = {
        party: tables[source].frame[sort_columns(columns)].take(places[source][known]).reset_index(drop=True)
        for party, (source, columns) in holdings.items()
    }
    matching = {"matched": len(ids), "unlabelled": int((~known).sum()), "tables": losses}
    name = " + ".join(sources)
    target = Target(labels.task, labels.classes)
    ids = ids[known].rename(id_columns.get(holder, "row"))
    lengths = {
        party: allowed_column_counts(tables[source], label_column if source == holder else None)
        for party, (source, _) in holdings.items()
        if not spec.header
    }
    cohort = Cohort(
        name, frames, label_column, target, labels.y[known], prepare_inputs, ids, id_columns, matching, notes
    )
    for party, table in tables.items():
        found = row_groups(
            table.frame.drop(columns=matching_columns(table.frame.columns, [label_column, id_columns.get(party, "")]))
        )
        if found and (found.column or len(tables) == 1):  # One party's copies may differ at another.
            notes.append(f"Rows {found.what} are kept in one fold.")
            cohort = replace(cohort, groups=pd.factorize(found.codes[places[party][known]])[0])
            break
    conventions = {party: tables[source].conventions for party, (source, _) in holdings.items()}
    both = holder if len(tables) > 1 and holder in frames else None
    return replace(cohort, lengths=lengths, holder=both, conventions=conventions)


def _require_matchable(tables: Mapping[str, Table], spec: TableSpec) -> None:
    if len(tables) > 1 and not spec.id:
        same = spec.header and len({frozenset(map(column_key, table.frame.columns)) for table in tables.values()}) == 1
        raise InputError(f"{NO_ID_MESSAGE} {_SAME_COLUMNS}" if same else NO_ID_MESSAGE)


def _label(label: ColumnOption, tables: Mapping[str, Table], id_columns: Mapping[str, str]) -> tuple[str, str]:
    """The table that has the label, and its column there."""
    found = [(party, column) for party, table in tables.items() for column in label.columns(party, table)]
    (holder, column) = found[0]
    holders = dict(found)
    if len(holders) > 1:
        raise InputError(
            f'{" and ".join(tables[party].name for party in holders)} each have a column "{column}". Keep the label '
            f"in one file, or write --label {shlex.quote(f'{holder}={column}')}, which leaves the copies out."
        )
    if len(found) > 1 or column == id_columns.get(holder):
        raise InputError(f'--label cannot be "{label.pairs[0][1]}". Give it one column, which is not the ID.')
    return holder, column


def _holdings(
    own: dict[str, list[str]], table: Table, holder: str, spec: TableSpec, label: str
) -> dict[str, tuple[str, list[str]]]:
    """Each party's table and columns. A table with the label and nothing else is no party."""
    if len(own) == 1:
        return {party: (holder, columns) for party, columns in deal(table.frame[own[holder]], spec, label).items()}
    for party, columns in own.items():
        if columns:
            check_party_name(party, "Name its table as NAME=FILE.")
        elif party != holder:
            raise InputError(f"{party} has no column to learn from, only IDs. Leave that table out.")
    return {party: (party, columns) for party, columns in own.items() if columns}


def _rows(
    tables: dict[str, Table], id_columns: dict[str, str], own: dict[str, list[str]], label: str, min_overlap: float
) -> tuple["pd.Index[str] | pd.Index[int]", dict[str, Rows], Json, list[str]]:
    """The matched IDs, their rows in each table, what each table lost, and notes."""
    if id_columns:
        rosters = {party: IdIndex.of(table, id_columns[party]) for party, table in tables.items()}
        ids, losses, notes = align(rosters, min_overlap)
        return ids, {party: roster.find(ids) for party, roster in rosters.items()}, losses, notes
    ((party, table),) = tables.items()
    # With no ID to sort by, the content does; the label only orders rows that are otherwise alike.
    order = np.lexsort([hashes_of(table.frame[[label]]), hashes_of(table.frame[sort_columns(own[party])])])
    return (
        pd.Index(table.positions[order] + 1),
        {party: order},
        {party: {"rows": len(order), "lost": 0, "no_id": 0}},
        [],
    )
