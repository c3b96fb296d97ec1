"""A labelled data set in memory, as it was read and as it is split into training, validation and test rows."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ..shared.arrays import Array, Rows, sha256
from ..shared.data_problems import DataProblem, empty_columns_record
from ..shared.storage.run_folder import Json
from ..shared.tasks.classification import Classification
from ..shared.tasks.registry import task_record
from ..shared.tasks.task import Task

SPLITS = ("train", "validation", "test")
MOST_CLASSES = 1000
MOST_BYTES = 8 * 2**30
FEWEST_ROWS = 2  # Per client, since BatchNorm cannot train on one row.
ONE_STRATUM = ("all rows",)


@dataclass(frozen=True)
class SiteAssignment:
    """Which site holds each row, for data that says so itself. `of_row` indexes `names`."""

    names: list[str]
    of_row: Rows

    def rows_by_site(self, rows: Rows) -> list[Rows]:
        """Divide `rows` among the sites, keeping their order."""
        site = self.of_row[rows]
        ends = np.cumsum(np.bincount(site, minlength=len(self.names)))
        return np.split(rows[np.argsort(site, kind="stable")], ends[:-1])


@dataclass(frozen=True)
class NumericLabels:
    """Labels that are not one class per row, in the form that their task documents and in their own units."""

    task: Task
    values: Array

    def take(self, rows: Rows) -> "NumericLabels":
        return replace(self, values=self.values[rows])


@dataclass(frozen=True)
class RawData:
    """What a reader returns: a data set before it is split.

    Attributes:
        x: The inputs, of shape (rows, features) or (rows, channels, height, width).
        y: Each row's class, as an index into `classes`. Beside `numeric` labels it is only the row's stratum: the
            group, such as "censored", by which rows are split, partitioned and counted in place of a class.
        classes: The names of the classes or strata.
        given_split: The name of the split that each row came in, which is "train" if the source has no splits.
        pixels: Whether the inputs are known to be pixels, as those of image files are.
        site_assignment: Each row's site, if the source names them.
        numeric: The labels, if the task is not classification.
        task_note: Which task was chosen and how to choose the other, if the labels leave that open.
    """

    x: Array
    y: Rows
    classes: tuple[str, ...]
    given_split: Array
    pixels: bool = False
    site_assignment: SiteAssignment | None = None
    numeric: NumericLabels | None = None
    task_note: str | None = None


@dataclass(frozen=True)
class TableOrigin:
    """What a data set remembers of the table that it came from.

    Attributes:
        about: How the table was read and encoded, for the run's records.
        row_hashes: A hash of each row as it was read. The encoded inputs cannot identify the data, because their last
            bits depend on the CPU.
        problems: What the checks found at its sites. Whoever trains on the data must heed them.
        populations: Who the patients of each site are, for a report.
        patients: A number for each row that the rows of one patient share, if any has several.
    """

    about: Json
    row_hashes: Array
    problems: Sequence[DataProblem] = ()
    populations: Sequence[Json] = ()
    patients: Rows | None = None


@dataclass(frozen=True)
class Dataset:
    """A data set that is ready to be partitioned. The fields that it shares with `RawData` mean the same.

    Attributes:
        rows: The row numbers of each split.
        pooled: Whether flkit made the splits, and not the source.
        table: Where the inputs came from, if they encode a table.
        earlier_record: The `data` entry of a run that is being continued, if that run predates today's scaling rule.
    """

    name: str
    x: Array
    y: Rows
    classes: tuple[str, ...]
    rows: dict[str, Rows]
    pooled: bool = False
    table: TableOrigin | None = None
    pixels: bool = False
    site_assignment: SiteAssignment | None = None
    numeric: NumericLabels | None = None
    task_note: str | None = None
    earlier_record: Json = field(default_factory=dict)

    @property
    def task(self) -> Task:
        """What a model is to predict."""
        return self.numeric.task if self.numeric else Classification(self.classes, ranks_each_class=bool(self.table))

    @property
    def labels(self) -> Array:
        """Each row's label, in the form that `task` takes."""
        return self.numeric.values if self.numeric else self.y

    @cached_property
    def targets(self) -> Array:
        """Each row's label as the loss takes it."""
        if self.site_assignment:
            return self.task.targets_at_sites(self.labels, self.site_assignment.of_row)
        return self.task.targets(self.labels)

    def with_fitted_task(self) -> "Dataset":
        """Fit the task to the training labels, site by site as a real federation does, and form its strata."""
        if not self.numeric:
            return self
        train = self.rows["train"]
        by_site = self.site_assignment.rows_by_site(train) if self.site_assignment else [train]
        task = self.task.fitted_to([self.task.summarize(self.labels[rows]) for rows in by_site if len(rows)])
        strata, names = task.strata(self.labels, train) or (self.y, self.classes)
        return replace(self, y=strata, classes=names, numeric=NumericLabels(task, self.labels))

    @property
    def task_entries(self) -> Json:
        """What a run's records say about the task."""
        return {"task": task_record(self.task)} | ({"task_note": self.task_note} if self.task_note else {})

    @property
    def sites(self) -> list[str]:
        """The names of the sites, if the data has any."""
        return self.site_assignment.names if self.site_assignment else []

    @property
    def about(self) -> Json:
        """What a folder's records say about the data's table or sites."""
        if self.table:
            populations = {"populations": self.table.populations} if self.table.populations else {}
            return {"table": self.table.about, **populations, **empty_columns_record(self.problems)}
        return {"sites": self.sites} if self.sites else {}

    @property
    def problems(self) -> Sequence[DataProblem]:
        """What the checks found, if the data is tables from several sites."""
        return self.table.problems if self.table else ()

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one row's inputs."""
        return self.x.shape[1:]

    def record(self, scaling: Json) -> Json:
        """Return what a run's manifest says of its data, which is all that prediction needs, given its scaling."""
        return {
            "name": self.name,
            "shape": self.shape,
            **scaling,
            "classes": self.classes,
            **self.task_entries,
            "rows": {split: len(rows) for split, rows in self.rows.items()},
            **self.about,
        }

    def class_counts(self, split: str) -> Array:
        """Count the rows of each class in one split."""
        return np.bincount(self.y[self.rows[split]], minlength=len(self.classes))

    @cached_property
    def fingerprint(self) -> str:
        """A short hash of the inputs, labels, splits and sites, by which a stored run knows its data."""
        content = {"y": self.y, "classes": np.array(self.classes), **self.rows}
        if self.numeric:
            content["labels"] = self.labels
            content["task"] = np.array(_with_rounded_floats(task_record(self.task)))
        if self.site_assignment:
            content["site"] = self.site_assignment.of_row
        if self.table:
            content.setdefault("site", np.zeros_like(self.y))
            content["x"] = self.table.row_hashes
            content["about"] = np.array(_with_rounded_floats(self.table.about))
        else:
            content["x"] = self.x
        return sha256(content)[:16]


def _with_rounded_floats(record: Json) -> str:
    """Write a record as JSON without the last digits of its floats, which depend on the CPU."""

    def rounded(number: str) -> str:
        return f"{round(float(number), 6) + 0:.6g}"  # Adding 0 turns -0.0 into 0.0.

    return json.dumps(json.loads(json.dumps(record), parse_float=rounded))
