"""At prediction: which table has which party's columns, and which of its columns is the ID."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from ...datasets.tables.features.encoder import Features
from ...datasets.tables.parsing.conventions import pooled
from ...datasets.tables.reader import Table
from ...datasets.tables.words import column_key
from ...shared.errors import InputError
from ..data.alignment import NO_ID_MESSAGE, IdIndex
from ..data.sources import ColumnOption, TableSource, matching_columns, read_party_table
from ..reporting.findings import listed
from .saved import PartyModel, SplitModel


def place_tables(
    model: SplitModel, sources: dict[str, TableSource], header: bool
) -> tuple[dict[str, Table], dict[str, str]]:
    """The tables that a party needs, and the name of each party's table."""
    tables = dict[str, Table]()
    homes = dict[str, str]()
    for name, source in sources.items():
        parties = matching_columns(model.parties, [name])
        if parties and len(sources) == 1:  # A joined table may happen to have a party's name.
            parties += _others_in(model, parties[0], read_party_table(name, source, header=header, only=()))
        if not parties:
            parties = _recognized(model, read_party_table(name, source, header=header, only=()))
        members = {party: model.parties[party] for party in parties}
        like = pooled({party: member.conventions for party, member in members.items()})
        table = read_party_table(name, source, header=header, only=non_categorical_columns(members.values()), like=like)
        for party in parties:
            if party in homes:
                raise InputError(f"{tables[homes[party]].name} and {table.name} both fit {party}. Write PARTY=FILE.")
            require_columns(model.parties[party], party, table)
            tables[name] = table
            homes[party] = name
    if not homes:
        raise InputError(f"No table has the columns of a party. Give those of {listed(list(model.parties))}.")
    return tables, homes


def list_ids(
    model: SplitModel, tables: dict[str, Table], homes: dict[str, str], given: list[str]
) -> dict[str, IdIndex]:
    """By the columns `given`, or else those of the training. With neither, a single table's rows are numbered."""
    trained = [member.id_column for member in model.parties.values() if member.id_column]
    id_ = ColumnOption.parse("--id", given or trained, [*tables, *model.parties])
    rosters = {}
    if not id_.pairs and len(tables) > 1:
        raise InputError(NO_ID_MESSAGE)
    for name, table in tables.items():
        parties = [party for party, home in homes.items() if home == name]
        rows = np.arange(len(table.frame))
        if not id_.pairs:
            rosters[name] = IdIndex(table.name, pd.Series(rows, index=table.positions + 1), len(rows))
            continue
        own = matching_columns(
            table.frame.columns, [model.parties[party].id_column or "" for party in parties if not given]
        )
        named = next((owner for owner, _ in id_.pairs if owner in parties), None)
        rosters[name] = IdIndex.of(table, own[0] if own else id_.one(named or name, table))
    return rosters


def non_categorical_columns(members: Iterable[PartyModel]) -> set[str]:
    """The columns that were no categories in training, at any of these parties. All others are read as text."""
    features = [member.features for member in members]
    return {column_key(name) for one in features for name in one.columns} - {
        column_key(name) for one in features for name in one.categorical
    }


def unseen_category_notes(features: Features, columns: pd.DataFrame) -> list[str]:
    return [
        f'Rows whose "{column}" is a value that training never saw, and so counts for nothing: {rows:,}.'
        for column, rows in features.unseen(columns).items()
    ]


def _others_in(model: SplitModel, party: str, table: Table) -> list[str]:
    """The parties that share no column with this one, and whose columns are all in its table."""
    if not model.header:
        return []
    needs = {name: set(map(column_key, member.features.columns)) for name, member in model.parties.items()}
    spare = set(map(column_key, table.frame.columns)) - needs[party]
    fitting = [name for name, columns in needs.items() if columns and columns <= spare]
    return [name for name in fitting if not any(needs[name] & needs[other] for other in needs if other != name)]


def _recognized(model: SplitModel, table: Table) -> list[str]:
    """The parties whose columns a table has, where its name is none of theirs."""
    has = set(map(column_key, table.frame.columns))
    needs = {party: set(map(column_key, member.features.columns)) for party, member in model.parties.items()}
    fitting = [party for party, columns in needs.items() if columns and columns <= has]
    fitting = [party for party in fitting if not any(needs[party] < needs[other] for other in fitting)]
    claimed = [column for party in fitting for column in needs[party]]
    if len(set(claimed)) < len(claimed):
        raise InputError(f"The columns of {table.name} fit more than one party. Give it as PARTY=FILE.")
    # A party that lacks only some columns is no absent one.
    partly = [party for party, columns in needs.items() if (columns & has) - set(claimed)]
    if not fitting + partly and column_key(model.label) not in has:
        raise InputError(f"{table.name} has no column of {listed(list(needs))}. Leave it out, or check its header.")
    return fitting + partly


def require_columns(member: PartyModel, party: str, table: Table) -> None:
    has = set(map(column_key, table.frame.columns))
    last = table.frame.columns[-1]
    lengths = member.lengths
    if lengths and last.isdecimal() and int(last) not in lengths:
        raise InputError(
            f"{table.name} has {last} columns, and had {lengths[0]} in training. Without a header they count by "
            "position, so keep every one in its place, also the label's, which may be empty."
        )
    if lacking := [name for name in member.features.columns if column_key(name) not in has]:
        raise InputError(
            f"{table.name} lacks {listed(lacking, 5)}, which {party} was trained on. Add what is lacking, with empty "
            "cells where the value is unknown. If the table is another party's, give it as PARTY=FILE."
        )


# Former names, until their importers have moved.
unseen_notes = unseen_category_notes
typed_columns = non_categorical_columns
