"""Reading a user's own partition: a table of counts with one column per class and one row per client."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from ...shared.arrays import Array
from ...shared.errors import InputError, suggest
from ..dataset import FEWEST_ROWS, Dataset
from ..spec import MOST_CLIENTS
from ..tables.io.formats import read_file
from ..tables.parsing.numerals import normalized, read_numbers

_CLIENT_HEADINGS = ("", "client", "participant", "site")


def read_counts(path: Path, data: Dataset) -> Array:
    """Read the counts as clients × classes, and check that the data has enough training rows for them."""
    table = read_file(path, str(path), header=True)
    if isinstance(table, pd.DataFrame):
        raise InputError(f"--counts takes a text file or a workbook, and {path} is neither. Save it as CSV.")
    if not 1 <= len(table.lines) <= MOST_CLIENTS:
        raise InputError(
            f"{path} has {len(table.lines)} rows under its header. Give it one row per client, 1 to {MOST_CLIENTS:,}."
        )
    header = []
    columns = []
    for number in table.used_columns:
        name = table.names[number].strip()
        cells = [cell.strip() for cell in table.columns[number].to_pylist()]
        if _holds_counts(path, name, cells, data):
            header.append(name)
            columns.append(cells)
    body = np.array([columns[number] for number in _column_of_each_class(path, header, data)], object).T
    counts = _whole_numbers(path, body, data)

    too_small = counts.sum(axis=1) < FEWEST_ROWS
    if too_small.any():
        raise InputError(
            f"In {path}, client {too_small.argmax()} has under {FEWEST_ROWS} rows. Give it more, or remove it."
        )
    available = data.class_counts("train")
    too_many = counts.sum(axis=0) > available
    if too_many.any():
        label = too_many.argmax()
        raise InputError(
            f'{path} assigns {counts[:, label].sum()} rows of class "{data.classes[label]}", and {data.name} has '
            f"{available[label]} for training. Lower those counts."
        )
    return counts


def _holds_counts(path: Path, name: str, cells: list[str], data: Dataset) -> bool:
    """Say whether a column holds counts, and not the clients' names or remarks."""
    if name.casefold() in map(str.casefold, data.classes) or name.isdecimal():
        return True
    if any(cell.lower() in ("total", "sum", "all") for cell in cells):
        raise InputError(f"{path} has a row of totals. Remove it, since every row is a client.")
    return name.lower() not in _CLIENT_HEADINGS and all(cell[:1].isdecimal() for cell in cells)


def _whole_numbers(path: Path, body: Array, data: Dataset) -> Array:
    """Parse the cells with the decimal mark under which all are whole numbers.

    Only one mark makes 1,250 a whole number. Both marks make one of 1.000, which is therefore refused.
    """
    _, readings = read_numbers(normalized(pa.array(body.ravel(), pa.string())))
    candidates = []
    for values in readings.values():
        is_count = (values >= 0) & (values < 1e12) & (values % 1 == 0)
        candidates.append(np.where(is_count, values, np.nan).reshape(body.shape))
    best, other = sorted(candidates, key=lambda values: np.isnan(values).sum())
    unclear = np.isnan(best) if np.isnan(other).any() else best != other
    if unclear.any():
        client, label = np.argwhere(unclear)[0]
        raise InputError(
            f'In {path}, client {client} has "{body[client, label]}" of class "{data.classes[label]}". '
            "Write a whole number of rows, such as 0 or 1200."
        )
    return np.asarray(best, np.int64)


def _column_of_each_class(path: Path, header: list[str], data: Dataset) -> list[int]:
    """Find each class in the header, which names the classes or numbers them from 0."""
    numbers = [str(label) for label in range(len(data.classes))]
    is_numbered = set(header) == set(numbers) and not set(header) & set(data.classes)
    names = numbers if is_numbered else data.classes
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
