"""Dividing one table's columns among the parties of a simulated vertical federation."""

from collections.abc import Mapping, Sequence

import numpy as np

from ...shared.errors import InputError, suggest
from .words import column_key


def deal_evenly(columns: Sequence[str], names: Sequence[str]) -> dict[str, list[str]]:
    """Give each named party a run of neighbouring columns. The first parties get any that are left over."""
    if len(columns) < len(names):
        raise InputError(f"{len(names)} parties need a column each, and there are {len(columns)}. Lower --clients.")
    return {name: part.tolist() for name, part in zip(names, np.array_split(columns, len(names)), strict=True)}


def deal_as_asked(columns: Sequence[str], asked: Mapping[str, Sequence[str]], *, label: str) -> dict[str, list[str]]:
    """Give each party the columns that the user listed for it, matched whatever their letter case."""
    spellings = {column_key(column): column for column in columns}
    owners: dict[str, str] = {}
    for party, wanted in asked.items():
        for word in wanted:
            if column_key(word) == column_key(label):
                raise InputError(f"{label} is the label, which the server holds. Leave it out of --columns.")
            column = spellings.get(column_key(word))
            if not column:
                raise InputError(f'There is no column "{word}". {suggest(word, columns)}')
            if column in owners:
                raise InputError(f"{column} goes to {owners[column]} and again to {party}. List it once in --columns.")
            owners[column] = party
    return {party: [column for column, owner in owners.items() if owner == party] for party in asked}
