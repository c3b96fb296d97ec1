"""The cohort: the rows that every party has and that have a label."""

from collections.abc import Callable
from dataclasses import dataclass, field

import pandas as pd

from ...datasets.tables.identifiers import hashes_of
from ...shared.arrays import Array, Rows, sha256
from ...shared.storage.run_folder import Json
from ...shared.tasks.task import Task
from ..tasks import task_to_json
from .inputs import prepare_inputs

MIN_ROWS = 30


@dataclass(frozen=True)
class Cohort:
    """The matched, labelled rows, in the same order for every party.

    Attributes:
        name: The data's name in reports and folder names.
        frames: Each party's columns.
        label: The name of the label column.
        task: What kind of label it is.
        labels: Each row's label: a number, or the position of its class in `task.classes`.
        prepare: Turns a party's columns into its encoder's inputs, fitting on the given training rows only.
        ids: Each row's ID, or its row number in a table that has none.
        id_columns: The name of each table's ID column.
        matching: How many rows matched, and how many each table lost.
        notes: Sentences about the tables, for the report.
        column_counts: For each party whose table has no header, the numbers of columns that it may have later.
        label_holder: The party that has the labels as well as columns, if there is one.
        groups: A number for each row. Rows with the same number, such as one patient's visits, stay in one fold.
        conventions: How each party's table writes numbers and dates.
    """

    name: str
    frames: dict[str, pd.DataFrame]
    label: str
    task: Task
    labels: Array
    prepare: Callable[[pd.DataFrame, Rows], Array] = prepare_inputs
    ids: "pd.Index[str] | pd.Index[int] | None" = None
    id_columns: dict[str, str] = field(default_factory=dict)
    matching: Json = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    column_counts: dict[str, list[int]] = field(default_factory=dict)
    label_holder: str | None = None
    groups: Rows | None = None
    conventions: dict[str, Json] = field(default_factory=dict)

    @property
    def columns(self) -> dict[str, list[str]]:
        """The names of each party's columns."""
        return {party: list(frame.columns) for party, frame in self.frames.items()}

    def fingerprint(self) -> str:
        """Return a hash of the data, which is part of a run's identity."""
        # Stored runs are recognized by this hash, so the names and the spelling below must not change.
        task_fields = ", ".join(f"{name}={value!r}" for name, value in task_to_json(self.task).items())
        descriptions = [str(self.columns), f"Target({task_fields})", str(self.matching)]
        arrays = {f"party {party}": hashes_of(frame) for party, frame in self.frames.items()}
        arrays["labels"] = self.labels
        arrays["ids"] = hashes_of(pd.DataFrame({"ids": self.ids}))
        arrays["meaning"] = hashes_of(pd.DataFrame({"words": descriptions}))
        if self.groups is not None:
            arrays["groups"] = self.groups
        return sha256(arrays)[:16]
