"""A user's own partition: a table with a column a class and a row a client."""

from pathlib import Path

import numpy as np
import pandas as pd

from ..shared.arrays import Array
from ..shared.errors import InputError, suggest
from .dataset import FEWEST_ROWS, Dataset
from .spec import MOST_CLIENTS
from .tables import read_grid

_ROW_NAMES = ("", "client", "participant", "site")


def read_counts(path: Path, data: Dataset) -> Array:
    """The table with its columns in the order of the data's classes, once the data is known to cover it."""
    grid = read_grid(path, str(path), header=True)
    columns = [[grid.names[place], *grid.columns[place].to_pylist()] for place in grid.used]
    cells = np.array([list(map(str.strip, column)) for column in columns], object).T
    if cells[0, 0].lower() in _ROW_NAMES and cells[0, 0] not in data.classes:
        if any(name.lower() in ("total", "sum", "all") for name in cells[1:, 0]):
            raise InputError(f"{path} has a row of totals. Remove it, since every row is a client.")
        cells = cells[:, 1:]
    body = cells[1:, _columns(path, list(cells[0]), data)]
    if not 1 <= len(body) <= MOST_CLIENTS:
        raise InputError(
            f"{path} has {len(body)} rows under its header. Give it a row a client, 1 to {MOST_CLIENTS:,}."
        )
    # 1.000 may mean a thousand, so at most two zeros may follow a point.
    whole = pd.Series(body.ravel(), dtype=str).str.fullmatch(r"[0-9]{1,12}(\.00?)?").to_numpy(bool).reshape(body.shape)
    for client, label in np.argwhere(~whole):
        raise InputError(
            f'In {path}, client {client} has "{body[client, label]}" of class "{data.classes[label]}". '
            "Write a whole number of rows, such as 0 or 1200."
        )
    counts, totals = body.astype(float).astype(np.int64), data.class_counts("train")
    for client in np.flatnonzero(counts.sum(axis=1) < FEWEST_ROWS):
        raise InputError(f"In {path}, client {client} has under {FEWEST_ROWS} rows. Give it more, or remove it.")
    for label in np.flatnonzero(counts.sum(axis=0) > totals):
        raise InputError(
            f'{path} deals {counts[:, label].sum()} rows of class "{data.classes[label]}", and {data.name} has '
            f"{totals[label]} for training. Lower those counts."
        )
    return counts


def _columns(path: Path, header: list[str], data: Dataset) -> list[int]:
    """Where each class stands. A header may also number the classes from 0."""
    numbers = [str(label) for label in range(len(data.classes))]
    names = numbers if set(header) == set(numbers) and not set(header) & set(data.classes) else data.classes
    in_any_case = {name.casefold(): name for name in names}
    header = [name if name in names else in_any_case.get(name.casefold(), name) for name in header]
    for name in header:
        if name not in names:
            raise InputError(f'The header of {path} has "{name}", no class of {data.name}. {suggest(name, names)}')
        if header.count(name) > 1:
            raise InputError(f'The header of {path} has "{name}" twice. Give each class one column.')
    for name in names:
        if name not in header:
            raise InputError(f'{path} has no column for class "{name}". Add one, of zeros if no client holds it.')
    return [header.index(name) for name in names]
