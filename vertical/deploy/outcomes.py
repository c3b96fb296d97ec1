"""The label holder's labels. The head's shape reaches the parties, so it must not hang on any one patient's."""

import numpy as np
import pandas as pd

from ...datasets.tables.labels import Labels, read_labels
from ...datasets.tables.reader import Table
from ...datasets.tables.words import GAPS, folded
from ...shared.arrays import Rows
from ...shared.errors import InputError
from .holding import Holding
from .spec import ServeSpec

_FEWEST = 5  # Rows of each class, for the list of classes to be the same whatever one patient's label is.


def read_outcomes(holding: Holding, spec: ServeSpec, rows: Rows | slice = slice(None)) -> Labels:
    """At these places in the roster."""
    assert holding.label
    frame = holding.table.frame[[holding.label]].take(holding.roster.places.to_numpy()[rows])
    where = f'"{holding.label}"'
    if spec.classes:
        return _declared(frame[holding.label], spec.classes, where)
    labels = read_labels(Table(holding.table.name, frame), holding.label, "regression" if spec.bounds else spec.task)
    if not spec.protect:
        return labels
    if not labels.classes and not spec.bounds:
        raise InputError(
            f"{where} holds numbers, which are noised within bounds. Give --bounds LOW,HIGH from what the label can "
            "be, not from its values here; or --task classification if they are classes."
        )
    if (
        spec.bounds
        and 2 * (outside := (labels.y < spec.bounds[0]) | (labels.y > spec.bounds[1])).sum() > labels.known.sum()
    ):
        raise InputError(
            f"{outside.sum():,} of the {labels.known.sum():,} values of {where} are outside --bounds, so ε would be "
            "spent on little but noise. Give the LOW,HIGH that the label can take, in the table's unit."
        )
    if labels.classes and (counts := np.bincount(labels.y[labels.known])).min() < _FEWEST:
        raise InputError(
            f'Class "{labels.classes[counts.argmin()]}" of {where} has under {_FEWEST} rows, so the number of classes, '
            "which parties can tell, would give those patients away. List all that can occur, with --classes NAME,NAME."
        )
    return labels


def _declared(column: "pd.Series[str]", classes: list[str], where: str) -> Labels:
    """What a cell means follows from that cell and the list alone, and never from another patient's."""
    places = {folded(name): place for place, name in enumerate(classes)}
    if len(places) < len(classes):
        raise InputError("--classes has a class twice. Give each once.")
    places = dict.fromkeys(GAPS - {"none"}, -1) | places
    (codes, words) = pd.factorize(column)
    for word in (word for word in words if folded(word) not in places):
        raise InputError(f'{where} has the class "{word}", which is not in --classes. Add it, or correct the table.')
    y = np.array([*(places[folded(word)] for word in words), -1], np.int64)[codes]
    if len(np.unique(y[y >= 0])) < 2:
        raise InputError(f"{where} has under two of --classes, so there is nothing to learn. Check --label.")
    return Labels("binary" if len(classes) == 2 else "multiclass", tuple(classes), y, y >= 0)
