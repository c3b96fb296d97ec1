"""Predictions from a saved model, for every ID that any party has."""

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ...datasets.checks.new_rows import notes_on_new_rows
from ...datasets.tables.reader import Table
from ...shared.arrays import Array
from ...shared.errors import InputError
from ...shared.storage.run_folder import MANIFEST, RunFolder
from ...shared.storage.spreadsheets import check_output, write_table
from ..data.alignment import IdIndex, near_miss_notes
from ..data.sources import TableSource, TableSources, matching_columns, tables_by_party
from ..spec import VerticalPredictSpec
from . import saved
from .recognition import PartyTables, assign_tables, index_tables
from .saved import PartyRows, SplitModel

MISSING_PARTIES = "missing_parties"


def predict(run: Path, given: TableSources, spec: VerticalPredictSpec) -> pd.DataFrame:
    """Predict with the model in a run folder, and write the result if `spec.output` asks for it."""
    _require_whole_model(run)
    model = saved.load(run, spec.encoder)
    sources = tables_by_party(given)
    if spec.output:
        check_output(spec.output, [*sources.values(), run / saved.PREDICTIONS])
    if len(sources) > 1:
        sources = {name: source for name, source in sources.items() if name != model.label_table}
    assigned = assign_tables(model, sources, model.header if spec.header is None else spec.header)
    indexes = index_tables(model, assigned, spec.id)
    first_name, first_table = next(iter(assigned.tables.items()))
    first_source = sources[first_name]

    has_ids = bool(model.id_column or spec.id)
    ids = _all_ids(indexes)
    if has_ids:
        id_column = model.id_column or spec.id[0].rpartition("=")[2]  # --id may be PARTY=COLUMN.
        ids = ids.rename(id_column)
    else:
        ids = _row_numbers(first_source, ids)
    party_rows, notes = _rows_by_party(model, assigned, indexes, ids, ignore_checks=spec.ignore_checks)
    frame = prediction_table(model, party_rows, ids)

    if has_ids:
        frame = frame.take(_input_order(indexes.values(), ids)).reset_index(drop=True)
        source_rows = first_table.positions[np.sort(indexes[first_name].row_by_id.to_numpy())]
    else:
        _insert_id_like_columns(model, first_table, frame)
        source_rows = np.arange(len(frame))
    if len(assigned.tables) == 1 and isinstance(first_source, pd.DataFrame):
        frame.index = first_source.index[source_rows]
    frame.attrs["notes"] = [*notes, *missing_id_notes(indexes.values()), *near_miss_notes(indexes)]
    if spec.output:
        write_table(frame, spec.output)
    return frame


def prediction_table(model: SplitModel, party_rows: PartyRows, ids: pd.Index) -> pd.DataFrame:
    """Return one row per ID, with its prediction, any class probabilities, and the parties that lack it."""
    absent = np.ones((len(ids), len(model.parties)), bool)
    for number, party in enumerate(model.parties):
        if party in party_rows:
            _, positions = party_rows[party]
            absent[positions, number] = False
    frame = pd.DataFrame(model.task.prediction_columns(model.predict(party_rows, len(ids))))
    frame.loc[absent.all(axis=1)] = np.nan  # With no party there is nothing to predict from.
    frame[MISSING_PARTIES] = _names_by_row(absent, list(model.parties))
    id_heading = prediction_header(str(ids.name), model.task.classes)[0]
    frame.insert(0, id_heading, ids)
    return frame


def prediction_header(id_column: str, classes: Sequence[str]) -> list[str]:
    """Return the column names of a `prediction_table`. An ID column whose name is taken is called "id"."""
    others = ["prediction", *(f"probability_{name}" for name in classes), MISSING_PARTIES]
    return ["id" if id_column in others else id_column, *others]


def count_missing_parties(frame: pd.DataFrame) -> dict[str, int]:
    """Return how many rows of a `prediction_table` lack each combination of parties."""
    return {str(parties): int(rows) for parties, rows in frame[MISSING_PARTIES].value_counts().items() if parties}


def missing_id_notes(indexes: Iterable[IdIndex]) -> list[str]:
    """Return a note for each table that has rows without an ID."""
    return [
        f"Rows of {index.name} left out for having no ID: {index.rows_without_id:,}."
        for index in indexes
        if index.rows_without_id
    ]


def _require_whole_model(run: Path) -> None:
    folder = RunFolder(run)
    if folder.has(MANIFEST) and folder.manifest()["kind"] in ("vertical serve", "vertical join"):
        raise InputError(
            f"{run} has only one party's part of a model. Run serve again with --predict TABLE --output FILE.csv, "
            "and have the parties join again."
        )


def _all_ids(indexes: Mapping[str, IdIndex]) -> "pd.Index[Any]":
    """Return the IDs that any table has. Tables with no ID in common are refused, as they are likely misspelled."""
    filled = [index for index in indexes.values() if not index.ids.empty]
    if not filled:
        raise InputError("No row has an ID. Fill them in, or give --id another column.")
    ids: pd.Index[Any] = reduce(pd.Index.union, (index.ids for index in indexes.values()))
    if len(filled) > 1 and len(ids) == sum(len(index.ids) for index in filled):
        examples = "; ".join(f'{index.name} has "{index.ids[0]}"' for index in filled)
        cure = "Write the IDs alike, or if these are different patients, predict from each table by itself."
        raise InputError(" ".join([f"No ID is in more than one table: {examples}.", *near_miss_notes(indexes), cure]))
    return ids


def _row_numbers(source: TableSource, filled_rows: "pd.Index[Any]") -> "pd.Index[Any]":
    """Number a table's rows from 1. Empty rows count too, so that the predictions line up with the table."""
    n_rows = len(source) if isinstance(source, pd.DataFrame) else filled_rows.max()
    return pd.RangeIndex(1, n_rows + 1, name="row")


def _rows_by_party(
    model: SplitModel,
    assigned: PartyTables,
    indexes: Mapping[str, IdIndex],
    ids: "pd.Index[Any]",
    *,
    ignore_checks: bool,
) -> tuple[PartyRows, list[str]]:
    """Return each party's columns for those of the IDs that it has data on, and the notes of their checks."""
    party_rows = {}
    notes = []
    for party, name in assigned.table_by_party.items():
        party_model = model.parties[party]
        frame = assigned.tables[name].frame
        columns = frame[matching_columns(frame.columns, party_model.features.columns)]
        rows = indexes[name].find(ids)
        present = (rows >= 0) & party_model.has_data(columns)[rows]
        used = columns.take(rows[present])
        party_rows[party] = (used, np.flatnonzero(present))
        source = assigned.tables[name].name
        notes += notes_on_new_rows(party_model.features, used, source, ignore_checks=ignore_checks)
    return party_rows, notes


def _input_order(indexes: Iterable[IdIndex], ids: "pd.Index[Any]") -> Array:
    """Return the order that sorts IDs as the first table has them, and those that it lacks as the next one does."""
    sort_keys = []
    for index in indexes:
        rows = index.find(ids)
        sort_keys.append(np.where(rows < 0, index.rows, rows))
    return np.lexsort(sort_keys[::-1])  # lexsort's main key is its last.


def _insert_id_like_columns(model: SplitModel, table: Table, frame: pd.DataFrame) -> None:
    """Copy the columns that training left out as IDs into the predictions, to tell numbered rows apart."""
    id_like = [
        column
        for party_model in model.parties.values()
        for column, reason in party_model.features.dropped.items()
        if "IDs" in reason
    ]
    for column in reversed(matching_columns(table.frame.columns, id_like)):
        if column not in frame:
            values = table.frame[column].astype(object).set_axis(table.positions)
            frame.insert(1, column, values.reindex(frame.index))


def _names_by_row(marked: Array, names: list[str]) -> Array:
    """Return, for each row of a boolean matrix, the names of its marked columns as "a, b"."""
    # Each row is packed into one integer, so that the text is built once per pattern and not once per row.
    bits = 1 << np.arange(len(names))
    pattern_of_row, patterns = pd.factorize(marked @ bits)
    texts = [", ".join(name for name, bit in zip(names, bits, strict=True) if pattern & bit) for pattern in patterns]
    return np.asarray(np.array(texts, object)[pattern_of_row])
