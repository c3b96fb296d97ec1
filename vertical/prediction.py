"""Predictions from a saved model, for every ID that any party has."""

from collections.abc import Mapping
from functools import reduce
from pathlib import Path

import numpy as np
import pandas as pd

from ..datasets.tables import write_table
from ..shared.arrays import Rows
from ..shared.errors import InputError
from ..shared.records import MANIFEST, RunFolder
from ..shared.spreadsheets import check_output
from . import saved
from .alignment import near_misses
from .party import blank
from .recognition import list_ids, place_tables
from .saved import Model
from .sources import Sources, among, named
from .spec import PredictSpec
from .target import guesses

ABSENT = "missing_parties"


def predict(run: Path, given: Sources, spec: PredictSpec) -> pd.DataFrame:
    if RunFolder(run).has(MANIFEST) and RunFolder(run).manifest()["kind"] in ("vertical serve", "vertical join"):
        raise InputError(
            f"{run} has only one party's part of a model. Run serve again with --predict TABLE --output FILE.csv, "
            "and have the parties join again."
        )
    model, sources = saved.load(run, spec.encoder), named(given)
    if spec.output:
        check_output(spec.output, [*sources.values(), run / saved.PREDICTIONS])
    if len(sources) > 1:
        sources = {name: source for name, source in sources.items() if name != model.label_table}
    tables, homes = place_tables(model, sources, model.header if spec.header is None else spec.header)
    rosters = list_ids(model, tables, homes, spec.id)
    if not any(len(roster.ids) for roster in rosters.values()):
        raise InputError("No row has an ID. Fill them in, or give --id another column.")
    ids = reduce(pd.Index.union, (roster.ids for roster in rosters.values()))
    held = {}
    for party, home in homes.items():
        member, rows = model.members[party], rosters[home].find(ids)
        columns = tables[home].frame[among(tables[home].frame.columns, member.features.columns)]
        # In a joined table, a patient whom a party does not know has nothing but empty cells there.
        there = (rows >= 0) & (member.blank_rows or ~blank(columns)[rows])
        held[party] = columns.take(rows[there]), np.flatnonzero(there)
    frame = table_of(model, held, ids.rename(model.id_column or next(iter(spec.id), "row").rpartition("=")[2]))
    # In the order of the first table, then of the next.
    places = [np.where((rows := roster.find(ids)) < 0, roster.rows, rows) for roster in rosters.values()]
    frame = frame.take(np.lexsort(places[::-1])).reset_index(drop=True)
    nameless = {roster.name: roster.rows - len(roster.ids) for roster in rosters.values()}
    notes = [f"Rows of {name} left out for having no ID: {rows:,}." for name, rows in nameless.items() if rows]
    frame.attrs["notes"] = [*notes, *near_misses(rosters)]
    if spec.output:
        write_table(frame, spec.output)
    return frame


def absences(frame: pd.DataFrame) -> dict[str, int]:
    """How many rows of the predictions lack which parties."""
    return {str(parties): int(rows) for parties, rows in frame[ABSENT].value_counts().items() if parties}


def table_of(model: Model, held: Mapping[str, tuple[pd.DataFrame, Rows]], ids: pd.Index) -> pd.DataFrame:
    """ID, prediction, each class's probability, and the parties that had nothing on the row."""
    values, classes = model.predict(held, len(ids)), model.target.classes
    absent = np.ones((len(ids), len(model.members)), bool)
    for number, party in enumerate(model.members):
        absent[held[party][1] if party in held else [], number] = False
    if classes:
        shares = values if values.ndim == 2 else np.column_stack([1 - values, values])
        columns = {"prediction": np.array(classes, object)[guesses(values)]}
        columns |= {f"probability_{name}": share for name, share in zip(classes, shares.T, strict=True)}
    else:
        columns = {"prediction": values}
    frame = pd.DataFrame(columns)
    frame.loc[absent.all(axis=1)] = np.nan  # With no party there is nothing to predict from.
    codes, patterns = pd.factorize(absent @ (1 << np.arange(absent.shape[1])))
    names = [", ".join(party for at, party in enumerate(model.members) if bits >> at & 1) for bits in patterns]
    frame[ABSENT] = np.array(names, object)[codes]
    frame.insert(0, "id" if ids.name in frame else str(ids.name), ids)
    return frame
