"""Typing all columns of a table together, so that a clear column can decide how an ambiguous one is read."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ....shared.arrays import Rows
from ....shared.errors import InputError, suggest
from ....shared.storage.run_folder import Json
from ..words import column_key
from .conventions import pooled
from .kinds import TextColumn, choose_style, parse_column
from .numerals import ANY_STYLE, POINT, Readings
from .summaries import refuse_summaries

_MOST_LISTED = 30


@dataclass(frozen=True)
class Table:
    """A user's table with typed columns.

    Attributes:
        name: What messages call it.
        frame: The rows, numbered from 0. Every column is float64, boolean, datetime or categorical.
        positions: Each row's position in the source, from 0, where empty rows count too.
        conventions: How it wrote its numbers and dates.
    """

    name: str
    frame: pd.DataFrame
    positions: Rows = field(default_factory=lambda: np.arange(0))
    conventions: Json = field(default_factory=dict)

    def column(self, name: str, flag: str) -> str:
        """Return the table's own spelling of a column that the user named with `flag`, or refuse the name."""
        spellings = {column_key(column): column for column in self.frame.columns}
        if found := spellings.get(column_key(name)):
            return found
        columns = list(spellings.values())
        listed = ", ".join(columns[:_MOST_LISTED]) + (", ..." if len(columns) > _MOST_LISTED else "")
        hint = suggest(str(name), columns)
        cure = hint if hint.startswith("Did") else f"Give {flag} one of them."
        raise InputError(f'{self.name} has no column "{name}" for {flag}. Its columns are {listed}. {cure}')


def typed_table(
    columns: Iterator[tuple[str, Any]],
    name: str,
    locate: Callable[[int], str],
    separator: str | None,
    stored_as_numbers: set[str],
    like: Json,
) -> Table:
    """Parse the columns that are still text, and build the table.

    Args:
        columns: Each column's name, with its Arrow array of text or its values if they are typed already.
        name: What messages call the table.
        locate: Says where a row stands in the source.
        separator: What stood between the cells, if the source is a text file.
        stored_as_numbers: Columns that were numbers before they became text. Their decimal point is certain, and says
            nothing about how the author typed other columns.
        like: The conventions of the training table, if these are new rows.
    """
    readings: dict[str, Readings] = {}
    units = {}
    ambiguous = []
    for label, cells in columns:
        if not len(cells):
            break
        column = TextColumn(label, cells, locate)
        found, units[label] = parse_column(column) if isinstance(cells, pa.ChunkedArray) else ({ANY_STYLE: cells}, "")
        if label in stored_as_numbers and POINT in found:
            found = {ANY_STYLE: found[POINT]}
        if len(found) > 1:
            ambiguous.append(column)
        readings[label] = found
        pa.default_memory_pool().release_unused()
    if not readings:
        raise InputError(f"{name} has no rows of data. Give it a header, and one row per record.")

    own_styles = {style for found in readings.values() if len(found) == 1 for style in found}
    # A file with another separator is another export, which may have other conventions.
    training_styles = like.get("styles", {}).get(separator or "", ())
    for column in ambiguous:
        style = choose_style(column, readings[column.name], (own_styles, training_styles), separator)
        readings[column.name] = {style: readings[column.name][style]}
    frame = pd.DataFrame({label: next(iter(found.values())) for label, found in readings.items()}, copy=False)
    refuse_summaries(frame, locate)

    has_amounts = [label for label in units if frame[label].dtype == float and frame[label].any()]
    conventions = {
        "styles": {separator or "": sorted(own_styles - {ANY_STYLE})},
        "units": {column_key(label): units[label] for label in has_amounts},
    }
    pooled({"the training data": like, name: conventions})  # This refuses units that differ from the training table's.
    return Table(name, frame, conventions=conventions)
