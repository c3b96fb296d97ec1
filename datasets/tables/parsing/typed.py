"""A table whose columns have their kinds, decided together so that one can settle another's doubt."""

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
from . import kinds
from .conventions import pooled
from .numerals import POINT
from .summaries import refuse_summaries


@dataclass(frozen=True)
class Table:
    """Every column of `frame` is float64, boolean, datetime or categorical, and its rows count from 0.

    `positions` has each row's place in the source, from 0, where empty rows count too.
    """

    name: str
    frame: pd.DataFrame
    positions: Rows = field(default_factory=lambda: np.arange(0))
    conventions: Json = field(default_factory=dict)

    def column(self, name: str, flag: str) -> str:
        """The table's own spelling of a column that the user named with `flag`."""
        spelled = {column_key(column): column for column in self.frame.columns}
        if found := spelled.get(column_key(name)):
            return found
        columns = list(spelled.values())
        hint = suggest(str(name), columns)
        listed = f"Its columns are {', '.join(columns[:30])}{', ...' if len(columns) > 30 else ''}."
        cure = hint if hint.startswith("Did") else f"Give {flag} one of them."
        raise InputError(f'{self.name} has no column "{name}" for {flag}. {listed} {cure}')


def typed_table(
    columns: Iterator[tuple[str, Any]],
    name: str,
    place: Callable[[int], str],
    separator: str | None,
    native: set[str],
    like: Json,
) -> Table:
    """The `native` columns held numbers before they were text, so their point is sure, and says nothing of others."""
    found = {}
    doubtful = {}
    units = {}
    for label, cells in columns:
        if not len(cells):
            break
        column = kinds.Column(label, cells, place)
        found[label] = kinds.readings(column) if isinstance(cells, pa.ChunkedArray) else {"": cells}
        units[label] = column.unit
        if label in native and POINT in found[label]:
            found[label] = {"": found[label][POINT]}
        if len(found[label]) > 1:
            doubtful[label] = column
        pa.default_memory_pool().release_unused()
    if not found:
        raise InputError(f"{name} has no rows of data. Give it a header, and a row a record.")
    shown = {style for readings in found.values() if len(readings) == 1 for style in readings}
    trained = like.get("styles", {}).get(separator or "", ())  # Another separator is another export.
    for label, column in doubtful.items():
        style = kinds.settle(column, found[label], (shown, trained), separator)
        found[label] = {style: found[label][style]}
    frame = pd.DataFrame({label: next(iter(one.values())) for label, one in found.items()}, copy=False)
    refuse_summaries(frame, place)
    own = {
        "styles": {separator or "": sorted(shown - {""})},
        "units": {column_key(c): unit for c, unit in units.items() if frame[c].dtype == float and frame[c].any()},
    }
    pooled({"the training data": like, name: own})
    return Table(name, frame, conventions=own)
