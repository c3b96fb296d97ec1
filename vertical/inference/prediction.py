"""Predictions from a saved model, for every ID that any party has."""

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ...datasets.tables.reader import Table
from ...shared.arrays import Rows
from ...shared.errors import InputError
from ...shared.storage.run_folder import MANIFEST, RunFolder
from ...shared.storage.spreadsheets import check_output, write_table
from ..data.alignment import IdIndex, near_miss_notes
from ..data.sources import TableSources, matching_columns, tables_by_party
from ..spec import VerticalPredictSpec
from ..target import guesses
from . import saved
from .recognition import list_ids, place_tables, unseen_category_notes
from .saved import SplitModel

ABSENT = "missing_parties"


def predict(run: Path, given: TableSources, spec: VerticalPredictSpec) -> pd.DataFrame:
    if RunFolder(run).has(MANIFEST) and RunFolder(run).manifest()["kind"] in ("vertical serve", "vertical join"):
        raise InputError(
            f"{run} has only one party's part of a model. Run serve again with --predict TABLE --output FILE.csv, "
            "and have the parties join again."
        )
    model = saved.load(run, spec.encoder)
    sources = tables_by_party(given)
    if spec.output:
        check_output(spec.output, [*sources.values(), run / saved.PREDICTIONS])
    if len(sources) > 1:
        sources = {name: source for name, source in sources.items() if name != model.label_table}
    tables, homes = place_tables(model, sources, model.header if spec.header is None else spec.header)
    rosters = list_ids(model, tables, homes, spec.id)
    if not any(len(roster.ids) for roster in rosters.values()):
        raise InputError("No row has an ID. Fill them in, or give --id another column.")
    ids: pd.Index[Any] = reduce(pd.Index.union, (roster.ids for roster in rosters.values()))
    _require_overlap(rosters, len(ids))
    first = next(iter(tables))
    numbered = not (model.id_column or spec.id)
    source = sources[first]
    notes = list[str]()
    held = {}
    if numbered:  # Empty rows keep their places, so that the result lines up with the table.
        ids = pd.RangeIndex(1, 1 + (len(source) if isinstance(source, pd.DataFrame) else ids.max()))
    for party, home in homes.items():
        member = model.parties[party]
        rows = rosters[home].find(ids)
        columns = tables[home].frame[matching_columns(tables[home].frame.columns, member.features.columns)]
        there = (rows >= 0) & member.has_data(columns)[rows]
        notes += unseen_category_notes(member.features, columns)
        held[party] = columns.take(rows[there]), np.flatnonzero(there)
    frame = prediction_table(model, held, ids.rename(model.id_column or next(iter(spec.id), "row").rpartition("=")[2]))
    if numbered:
        _carry_ids(model, tables[first], frame)
        places = np.arange(len(frame))
    else:  # In the order of the first table, then of the next.
        keys = [np.where((rows := roster.find(ids)) < 0, roster.rows, rows) for roster in rosters.values()]
        frame = frame.take(np.lexsort(keys[::-1])).reset_index(drop=True)
        places = tables[first].positions[np.sort(rosters[first].row_by_id.to_numpy())]
    if len(tables) == 1 and isinstance(source, pd.DataFrame):
        frame.index = source.index[places]
    frame.attrs["notes"] = [*notes, *missing_id_notes(rosters.values()), *near_miss_notes(rosters)]
    if spec.output:
        write_table(frame, spec.output)
    return frame


def missing_id_notes(rosters: Iterable[IdIndex]) -> list[str]:
    lost = {roster.name: roster.rows - len(roster.ids) for roster in rosters}
    return [f"Rows of {name} left out for having no ID: {rows:,}." for name, rows in lost.items() if rows]


def _require_overlap(rosters: dict[str, IdIndex], ids: int) -> None:
    listing = [roster for roster in rosters.values() if len(roster.ids)]
    if len(listing) > 1 and ids == sum(len(roster.ids) for roster in listing):
        shown = "; ".join(f'{roster.name} has "{roster.ids[0]}"' for roster in listing)
        cure = "Write the IDs alike, or if these are different patients, predict from each table by itself."
        raise InputError(" ".join([f"No ID is in more than one table: {shown}.", *near_miss_notes(rosters), cure]))


def _carry_ids(model: SplitModel, table: Table, frame: pd.DataFrame) -> None:
    """Columns that training left out as IDs go along, to tell numbered rows apart."""
    alike = [name for one in model.parties.values() for name, why in one.features.dropped.items() if "IDs" in why]
    for column in reversed([column for column in matching_columns(table.frame.columns, alike) if column not in frame]):
        frame.insert(1, column, table.frame[column].astype(object).set_axis(table.positions).reindex(frame.index))


def count_missing_parties(frame: pd.DataFrame) -> dict[str, int]:
    """How many rows of the predictions lack which parties."""
    return {str(parties): int(rows) for parties, rows in frame[ABSENT].value_counts().items() if parties}


def prediction_header(id_column: str, classes: Sequence[str]) -> list[str]:
    rest = ["prediction", *(f"probability_{name}" for name in classes), ABSENT]
    return ["id" if id_column in rest else id_column, *rest]


def prediction_table(model: SplitModel, held: Mapping[str, tuple[pd.DataFrame, Rows]], ids: pd.Index) -> pd.DataFrame:
    """ID, prediction, each class's probability, and the parties that had nothing on the row."""
    values = model.predict(held, len(ids))
    classes = model.target.classes
    absent = np.ones((len(ids), len(model.parties)), bool)
    for number, party in enumerate(model.parties):
        absent[held[party][1] if party in held else [], number] = False
    if classes:
        shares = values if values.ndim == 2 else np.column_stack([1 - values, values])
        columns = [np.array(classes, object)[guesses(values)], *shares.T]
    else:
        columns = [values]
    first, *headings, _ = prediction_header(str(ids.name), classes)
    frame = pd.DataFrame(dict(zip(headings, columns, strict=True)))
    frame.loc[absent.all(axis=1)] = np.nan  # With no party there is nothing to predict from.
    codes, patterns = pd.factorize(absent @ (1 << np.arange(absent.shape[1])))
    names = [", ".join(party for at, party in enumerate(model.parties) if bits >> at & 1) for bits in patterns]
    frame[ABSENT] = np.array(names, object)[codes]
    frame.insert(0, first, ids)
    return frame


# Former names, until their importers have moved.
header_of = prediction_header
nameless = missing_id_notes
table_of = prediction_table
absences = count_missing_parties
