"""The label holder's labels. The head's shape reaches the parties, so it must not hang on any one patient's."""

from dataclasses import replace

import numpy as np

from ...datasets.labels import Labels, read_labels
from ...datasets.tables import Table
from ...datasets.words import folded
from ...shared.arrays import Rows
from ...shared.errors import InputError
from .holding import Holding
from .spec import ServeSpec

_FEWEST = 5  # Rows of each class, for the list of classes to be the same whatever one patient's label is.


def read_outcomes(holding: Holding, spec: ServeSpec, rows: Rows | slice = slice(None)) -> Labels:
    """At these places in the roster."""
    assert holding.label
    frame = holding.table.frame[[holding.label]].take(holding.roster.places.to_numpy()[rows])
    task = "regression" if spec.bounds else "classification" if spec.classes else spec.task
    labels, where = read_labels(Table(holding.table.name, frame), holding.label, task), f'"{holding.label}"'
    if spec.classes:
        return _declared(labels, spec.classes, where)
    if not spec.protect:
        return labels
    if not labels.classes and not spec.bounds:
        raise InputError(
            f"{where} holds numbers, which are noised within bounds. Give --bounds LOW,HIGH from what the label can "
            "be, not from its values here; or --task classification if they are classes."
        )
    if labels.classes and (counts := np.bincount(labels.y[labels.known])).min() < _FEWEST:
        raise InputError(
            f'Class "{labels.classes[counts.argmin()]}" of {where} has under {_FEWEST} rows, so the number of classes, '
            "which parties can tell, would give those patients away. List all that can occur, with --classes NAME,NAME."
        )
    return labels


def _declared(labels: Labels, classes: list[str], where: str) -> Labels:
    places = {folded(name): place for place, name in enumerate(classes)}
    if len(places) < len(classes):
        raise InputError("--classes has a class twice. Give each once.")
    for name in (name for name in labels.classes if folded(name) not in places):
        raise InputError(f'{where} has the class "{name}", which is not in --classes. Add it, or correct the table.')
    y = np.array([*(places[folded(name)] for name in labels.classes), -1])[labels.y]
    return replace(labels, task="binary" if len(classes) == 2 else "multiclass", classes=tuple(classes), y=y)
