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
from ..data.alignment import Roster, near_misses
from ..data.sources import Sources, among, named
from ..spec import PredictSpec
from ..target import guesses
from . import saved
from .recognition import list_ids, place_tables, unseen_notes
from .saved import Model

ABSENT = "missing_parties"


def predict(run: Path, given: Sources, spec: PredictSpec) -> pd.DataFrame:
    if RunFolder(run).has(MANIFEST) and RunFolder(run).manifest()["kind"] in ("vertical serve", "vertical join"):
        raise InputError(
            f"{run} has only one party's part of a model. Run serve again with --predict TABLE --output FILE.csv, "
            "and have the parties join again."
        )
    model = saved.load(run, spec.encoder)
    sources = named(given)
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
        member = model.members[party]
        rows = rosters[home].find(ids)
        columns = tables[home].frame[among(tables[home].frame.columns, member.features.columns)]
        there = (rows >= 0) & member.knows(columns)[rows]
        notes += unseen_notes(member.features, columns)
        held[party] = columns.take(rows[there]), np.flatnonzero(there)
    frame = table_of(model, held, ids.rename(model.id_column or next(iter(spec.id), "row").rpartition("=")[2]))
    if numbered:
        _carry_ids(model, tables[first], frame)
        places = np.arange(len(frame))
    else:  # In the order of the first table, then of the next.
        keys = [np.where((rows := roster.find(ids)) < 0, roster.rows, rows) for roster in rosters.values()]
        frame = frame.take(np.lexsort(keys[::-1])).reset_index(drop=True)
        places = tables[first].positions[np.sort(rosters[first].places.to_numpy())]
    if len(tables) == 1 and isinstance(source, pd.DataFrame):
        frame.index = source.index[places]
    frame.attrs["notes"] = [*notes, *nameless(rosters.values()), *near_misses(rosters)]
    if spec.output:
        write_table(frame, spec.output)
    return frame


def nameless(rosters: Iterable[Roster]) -> list[str]:
    lost = {roster.name: roster.rows - len(roster.ids) for roster in rosters}
    return [f"Rows of {name} left out for having no ID: {rows:,}." for name, rows in lost.items() if rows]


def _require_overlap(rosters: dict[str, Roster], ids: int) -> None:
    listing = [roster for roster in rosters.values() if len(roster.ids)]
    if len(listing) > 1 and ids == sum(len(roster.ids) for roster in listing):
        shown = "; ".join(f'{roster.name} has "{roster.ids[0]}"' for roster in listing)
        cure = "Write the IDs alike, or if these are different patients, predict from each table by itself."
        raise InputError(" ".join([f"No ID is in more than one table: {shown}.", *near_misses(rosters), cure]))


def _carry_ids(model: Model, table: Table, frame: pd.DataFrame) -> None:
    """Columns that training left out as IDs go along, to tell numbered rows apart."""
    alike = [name for one in model.members.values() for name, why in one.features.dropped.items() if "IDs" in why]
    for column in reversed([column for column in among(table.frame.columns, alike) if column not in frame]):
        frame.insert(1, column, table.frame[column].astype(object).set_axis(table.positions).reindex(frame.index))


def absences(frame: pd.DataFrame) -> dict[str, int]:
    """How many rows of the predictions lack which parties."""
    return {str(parties): int(rows) for parties, rows in frame[ABSENT].value_counts().items() if parties}


def header_of(id_column: str, classes: Sequence[str]) -> list[str]:
    rest = ["prediction", *(f"probability_{name}" for name in classes), ABSENT]
    return ["id" if id_column in rest else id_column, *rest]


def table_of(model: Model, held: Mapping[str, tuple[pd.DataFrame, Rows]], ids: pd.Index) -> pd.DataFrame:
    """ID, prediction, each class's probability, and the parties that had nothing on the row."""
    values = model.predict(held, len(ids))
    classes = model.target.classes
    absent = np.ones((len(ids), len(model.members)), bool)
    for number, party in enumerate(model.members):
        absent[held[party][1] if party in held else [], number] = False
    if classes:
        shares = values if values.ndim == 2 else np.column_stack([1 - values, values])
        columns = [np.array(classes, object)[guesses(values)], *shares.T]
    else:
        columns = [values]
    first, *headings, _ = header_of(str(ids.name), classes)
    frame = pd.DataFrame(dict(zip(headings, columns, strict=True)))
    frame.loc[absent.all(axis=1)] = np.nan  # With no party there is nothing to predict from.
    codes, patterns = pd.factorize(absent @ (1 << np.arange(absent.shape[1])))
    names = [", ".join(party for at, party in enumerate(model.members) if bits >> at & 1) for bits in patterns]
    frame[ABSENT] = np.array(names, object)[codes]
    frame.insert(0, first, ids)
    return frame
