"""Recognizing the tables given for a prediction: which has which party's columns, and which column is its ID."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...datasets.tables.parsing.conventions import pooled
from ...datasets.tables.reader import Table
from ...datasets.tables.words import column_key
from ...shared.errors import InputError
from ..data.alignment import NO_ID_MESSAGE, IdIndex
from ..data.sources import ColumnOption, TableSource, matching_columns, read_party_table
from ..wording import join_words
from .saved import PartyModel, SplitModel


class PartyTables(NamedTuple):
    """The tables that some party needs, by name, and the name of each party's table."""

    tables: dict[str, Table]
    table_by_party: dict[str, str]


def assign_tables(model: SplitModel, sources: dict[str, TableSource], header: bool) -> PartyTables:
    """Give each table to the party that it is named after, or else to those whose columns it has, and read it."""
    tables: dict[str, Table] = {}
    table_by_party: dict[str, str] = {}
    for name, source in sources.items():
        parties = matching_columns(model.parties, [name])
        if not parties:
            parties = _parties_by_columns(model, read_party_table(name, source, header=header, only=()))
        elif len(sources) == 1:  # A joined table may happen to have one party's name.
            parties += _other_parties_in(model, parties[0], read_party_table(name, source, header=header, only=()))
        party_models = {party: model.parties[party] for party in parties}
        conventions = pooled({party: party_model.conventions for party, party_model in party_models.items()})
        typed = non_categorical_columns(party_models.values())
        table = read_party_table(name, source, header=header, only=typed, like=conventions)
        for party, party_model in party_models.items():
            if party in table_by_party:
                earlier = tables[table_by_party[party]]
                raise InputError(f"{earlier.name} and {table.name} both fit {party}. Write PARTY=FILE.")
            require_columns(party_model, party, table)
            tables[name] = table
            table_by_party[party] = name
    if not tables:
        raise InputError(f"No table has the columns of a party. Give those of {join_words(model.parties)}.")
    return PartyTables(tables, table_by_party)


def index_tables(model: SplitModel, assigned: PartyTables, given_ids: list[str]) -> dict[str, IdIndex]:
    """Index each table by the ID column that --id gives, or else by that of the training.

    With neither there can be only one table, whose rows are numbered.
    """
    trained_ids = {party: part.id_column for party, part in model.parties.items() if part.id_column}
    option = ColumnOption.parse("--id", given_ids or trained_ids.values(), [*assigned.tables, *model.parties])
    if not option.entries:
        if len(assigned.tables) > 1:
            raise InputError(NO_ID_MESSAGE)
        return {name: _index_by_row_number(table) for name, table in assigned.tables.items()}

    indexes = {}
    for name, table in assigned.tables.items():
        parties = [party for party, table_name in assigned.table_by_party.items() if table_name == name]
        as_in_training = matching_columns(table.frame.columns, [trained_ids.get(party, "") for party in parties])
        if as_in_training and not given_ids:
            column = as_in_training[0]
        else:
            # In --id NAME=COLUMN, the name may be that of the table or of a party in it.
            named_party = next((owner for owner, _ in option.entries if owner in parties), None)
            column = option.one(named_party or name, table)
        indexes[name] = IdIndex.of(table, column)
    return indexes


def non_categorical_columns(party_models: Iterable[PartyModel]) -> set[str]:
    """Return the keys of the columns that none of these parties treated as categories. Others are read as text."""
    used = set[str]()
    categorical = set[str]()
    for party_model in party_models:
        used |= _keys(party_model.features.columns)
        categorical |= _keys(party_model.features.categorical)
    return used - categorical


def require_columns(party_model: PartyModel, party: str, table: Table) -> None:
    """Raise an `InputError` unless the table has every column that the party was trained on."""
    last = table.frame.columns[-1]
    allowed_counts = party_model.column_counts
    if allowed_counts and last.isdecimal() and int(last) not in allowed_counts:
        raise InputError(
            f"{table.name} has {last} columns, and had {allowed_counts[0]} in training. Without a header they count "
            "by position, so keep every one in its place, also the label's, which may be empty."
        )
    available = _keys(table.frame.columns)
    lacking = [column for column in party_model.features.columns if column_key(column) not in available]
    if lacking:
        raise InputError(
            f"{table.name} lacks {join_words(lacking, 5)}, which {party} was trained on. Add what is lacking, with "
            "empty cells where the value is unknown. If the table is another party's, give it as PARTY=FILE."
        )


def _index_by_row_number(table: Table) -> IdIndex:
    n_rows = len(table.frame)
    return IdIndex(table.name, pd.Series(np.arange(n_rows), index=table.positions + 1), n_rows)


def _other_parties_in(model: SplitModel, party: str, table: Table) -> list[str]:
    """Return the other parties whose columns are all in this party's table, and are no one else's."""
    if not model.header:
        return []
    needed = _needed_keys(model)
    spare = _keys(table.frame.columns) - needed[party]
    others = []
    for name, keys in needed.items():
        is_shared = any(keys & other_keys for other, other_keys in needed.items() if other != name)
        if keys and keys <= spare and not is_shared:
            others.append(name)
    return others


def _parties_by_columns(model: SplitModel, table: Table) -> list[str]:
    """Return the parties whose columns a table has, for a table that is named after none of them."""
    available = _keys(table.frame.columns)
    needed = _needed_keys(model)
    complete = [party for party, keys in needed.items() if keys and keys <= available]
    # Where one party's columns are a subset of another's, the table belongs to the one with more.
    complete = [party for party in complete if not any(needed[party] < needed[other] for other in complete)]
    claimed = [key for party in complete for key in needed[party]]
    if len(set(claimed)) < len(claimed):
        raise InputError(f"The columns of {table.name} fit more than one party. Give it as PARTY=FILE.")
    # A party that has only some of its columns is returned too, so that it gets an error and is not taken for absent.
    incomplete = [party for party, keys in needed.items() if (keys & available) - set(claimed)]
    if not complete and not incomplete and column_key(model.label) not in available:
        raise InputError(f"{table.name} has no column of {join_words(needed)}. Leave it out, or check its header.")
    return complete + incomplete


def _needed_keys(model: SplitModel) -> dict[str, set[str]]:
    return {party: _keys(party_model.features.columns) for party, party_model in model.parties.items()}


def _keys(columns: Iterable[str]) -> set[str]:
    return set(map(column_key, columns))
