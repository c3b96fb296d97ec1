"""Dealing one table's columns to parties."""

from collections.abc import Mapping, Sequence

import numpy as np

from ..shared.errors import InputError, suggest


def deal_evenly(columns: Sequence[str], names: Sequence[str]) -> dict[str, list[str]]:
    """Neighbouring columns stay together, and the first parties get any left over."""
    return {name: part.tolist() for name, part in zip(names, np.array_split(columns, len(names)), strict=True)}


def deal_as_asked(columns: Sequence[str], asked: Mapping[str, Sequence[str]], *, label: str) -> dict[str, list[str]]:
    """Each party's columns, matched whatever their letter case."""
    spelled = {column.lower(): column for column in columns}
    owners: dict[str, str] = {}
    for party, wanted in asked.items():
        for word in wanted:
            if word.lower() == label.lower():
                raise InputError(f"{label} is the label, which the server holds. Leave it out of --columns.")
            if not (column := spelled.get(word.lower())):
                raise InputError(f'There is no column "{word}". {suggest(word, columns)}')
            if column in owners:
                raise InputError(f"{column} goes to {owners[column]} and again to {party}. List it once in --columns.")
            owners[column] = party
    return {party: [column for column, owner in owners.items() if owner == party] for party in asked}
