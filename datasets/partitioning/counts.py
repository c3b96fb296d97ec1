"""A user's own partition: a table with a column a class and a row a client."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from ...shared.arrays import Array
from ...shared.errors import InputError, suggest
from ..dataset import FEWEST_ROWS, Dataset
from ..spec import MOST_CLIENTS
from ..tables.parsing.numerals import normalized, read_numbers
from ..tables.reader import read_grid

_ROW_NAMES = ("", "client", "participant", "site")


def read_counts(path: Path, data: Dataset) -> Array:
    """The table with its columns in the order of the data's classes, once the data is known to cover it."""
    grid = read_grid(path, str(path), header=True)
    columns = [(grid.names[at].strip(), list(map(str.strip, grid.columns[at].to_pylist()))) for at in grid.used]
    if not 1 <= len(grid.lines) <= MOST_CLIENTS:
        raise InputError(
            f"{path} has {len(grid.lines)} rows under its header. Give it a row a client, 1 to {MOST_CLIENTS:,}."
        )
    columns = [(name, cells) for name, cells in columns if not _only_describes(path, name, cells, data)]
    body = np.array([columns[at][1] for at in _columns(path, [name for name, _ in columns], data)], object).T
    counts = _whole_numbers(path, body, data)
    totals = data.class_counts("train")
    for client in np.flatnonzero(counts.sum(axis=1) < FEWEST_ROWS):
        raise InputError(f"In {path}, client {client} has under {FEWEST_ROWS} rows. Give it more, or remove it.")
    for label in np.flatnonzero(counts.sum(axis=0) > totals):
        raise InputError(
            f'{path} deals {counts[:, label].sum()} rows of class "{data.classes[label]}", and {data.name} has '
            f"{totals[label]} for training. Lower those counts."
        )
    return counts


def _only_describes(path: Path, name: str, cells: list[str], data: Dataset) -> bool:
    """Whether the column has the clients' names, or remarks."""
    if name.casefold() in map(str.casefold, data.classes) or name.isdecimal():
        return False
    if any(cell.lower() in ("total", "sum", "all") for cell in cells):
        raise InputError(f"{path} has a row of totals. Remove it, since every row is a client.")
    return name.lower() in _ROW_NAMES or not all(cell[:1].isdecimal() for cell in cells)


def _whole_numbers(path: Path, body: Array, data: Dataset) -> Array:
    """Only one decimal mark makes 1,250 a whole number. Both do so of 1.000, which is refused."""
    readings = read_numbers(normalized(pa.array(body.ravel(), pa.string())))[1].values()
    whole = [np.where((v >= 0) & (v < 1e12) & (v % 1 == 0), v, np.nan).reshape(body.shape) for v in readings]
    best, other = sorted(whole, key=lambda values: np.isnan(values).sum())
    for client, label in np.argwhere(np.isnan(best) if np.isnan(other).any() else best != other):
        raise InputError(
            f'In {path}, client {client} has "{body[client, label]}" of class "{data.classes[label]}". '
            "Write a whole number of rows, such as 0 or 1200."
        )
    return best.astype(np.int64)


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
