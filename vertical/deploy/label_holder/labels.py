"""Reading the label holder's labels.

Parties can tell the number of classes from their gradients, so it must not depend on any one patient's label.
"""

from typing import Literal

import numpy as np
import pandas as pd

from ....datasets.tables.labels import Labels, read_labels, with_positive_last
from ....datasets.tables.reader import Table
from ....datasets.tables.words import GAPS, folded
from ....shared.arrays import Rows
from ....shared.errors import InputError
from ....shared.storage.run_folder import RunFolder
from ..local_table import LocalTable
from ..spec import VerticalServeSpec

# With this many rows in each class, the list of classes is the same whatever one patient's label is.
_MIN_CLASS_ROWS = 5
_MISSING = -1


def read_label_column(table: LocalTable, spec: VerticalServeSpec, rows: Rows | slice = slice(None)) -> Labels:
    """Return the labels of these rows, and refuse labels that could not be protected."""
    assert table.label
    frame = table.table.frame[[table.label]].take(table.index.row_by_id.to_numpy()[rows])
    if spec.classes:
        labels = _read_declared_classes(frame[table.label], spec.classes, table.label)
    else:
        labels = read_labels(Table(table.table.name, frame), table.label, _asked_task(spec))
        if spec.protect and labels.classes:
            _check_class_sizes(labels, table.label)
        elif spec.protect:
            _check_bounds(labels, spec.bounds, table.label)
    return labels if spec.positive is None else with_positive_last(labels, spec.positive)


def _asked_task(spec: VerticalServeSpec) -> Literal["auto", "classification", "regression"]:
    """Return the task that the options imply. A finished run keeps its classes, which may once have been counts."""
    if spec.bounds:
        return "regression"
    finished = RunFolder(spec.out).summary() if spec.out and spec.task == "auto" else None
    return "classification" if finished and finished.get("classes") else spec.task


def _check_class_sizes(labels: Labels, name: str) -> None:
    counts = np.bincount(labels.y[labels.known])
    if counts.min() < _MIN_CLASS_ROWS:
        raise InputError(
            f'Class "{labels.classes[counts.argmin()]}" of "{name}" has under {_MIN_CLASS_ROWS} rows, so the number of '
            "classes, which parties can tell, would give those patients away. List all that can occur, with "
            "--classes NAME,NAME."
        )


def _check_bounds(labels: Labels, bounds: tuple[float, float] | None, name: str) -> None:
    if not bounds:
        raise InputError(
            f'"{name}" holds numbers, which are noised within bounds. Give --bounds LOW,HIGH from what the label can '
            "be, not from its values here; or --task classification if they are classes."
        )
    low, high = bounds
    outside = ((labels.y < low) | (labels.y > high)).sum()
    known = labels.known.sum()
    if outside > known / 2:
        raise InputError(
            f'{outside:,} of the {known:,} values of "{name}" are outside --bounds, so ε would be spent on little but '
            "noise. Give the LOW,HIGH that the label can take, in the table's unit."
        )


def _read_declared_classes(column: "pd.Series[str]", classes: list[str], name: str) -> Labels:
    """Read each cell by itself, so that what it means never depends on another patient's label."""
    class_numbers = {folded(label): number for number, label in enumerate(classes)}
    if len(class_numbers) < len(classes):
        raise InputError("--classes has a class twice. Give each once.")
    meanings = dict.fromkeys(GAPS - {"none"}, _MISSING) | class_numbers
    codes, words = pd.factorize(column)
    unlisted = [word for word in words if folded(word) not in meanings]
    if unlisted:
        raise InputError(
            f'"{name}" has the class "{unlisted[0]}", which is not in --classes. Add it, or correct the table.'
        )
    # An empty cell has the code -1, which picks the last entry.
    meaning_by_code = np.array([*(meanings[folded(word)] for word in words), _MISSING], np.int64)
    y = meaning_by_code[codes]
    known = y != _MISSING
    if len(np.unique(y[known])) < 2:
        raise InputError(f'"{name}" has under two of --classes, so there is nothing to learn. Check --label.')
    return Labels("binary" if len(classes) == 2 else "multiclass", tuple(classes), y, known)
