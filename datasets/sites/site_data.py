"""One site's own data in a real federation."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from ...shared.arrays import Array, Rows, sha256
from ...shared.errors import InputError
from ...shared.storage.run_folder import Json
from ...shared.tasks.registry import recorded_task, task_record
from ..checks.sites import EncodedRows, Outcomes, SiteCheck, sampled
from ..dataset import SPLITS, Dataset, NumericLabels, TableOrigin
from ..images.formats import read_arrays
from ..input_statistics import InputStatistics
from ..scaling import Scaling
from ..spec import DataSpec
from ..splits import require_test_split, split_by_group, split_one_site, with_splits
from ..table_files import splits_of_files, table_files
from ..tables.features.encoder import Features
from ..tables.identifiers import hashes_of
from ..tables.words import column_key
from .description import SiteDescription, shareable_statistics
from .files import read_combined
from .label_columns import LabelColumns, about_leaks, with_labels
from .populations import measure_population, population_record

__all__ = ["SiteData", "SiteDescription"]


@dataclass(frozen=True)
class SiteData:
    """A site's data, read and split.

    Attributes:
        data: The labels and splits, and the inputs unless they come from a table.
        frame: A table's columns, which can be encoded only once the sites have agreed how.
        table: How the table was read.
        patients: A number for each row that one patient's rows share, if some have several.
    """

    data: Dataset
    frame: pd.DataFrame | None = None
    table: Json | None = None
    patients: Rows | None = None

    @classmethod
    def load(cls, spec: DataSpec) -> "SiteData":
        """Read and split the site's files."""
        return _load_table(spec) if spec.label else _load_arrays(spec)

    def describe(self) -> SiteDescription:
        """Summarize the data for the server."""
        data = self.data
        train = data.rows["train"]
        content: dict[str, Array] = {"data": np.array(data.fingerprint)}
        statistics: Json
        if self.frame is None:
            statistics = {"inputs": InputStatistics.of_site(data, train)}
        else:
            statistics = {"columns": shareable_statistics(self.frame.iloc[train]), "table": self.table}
            content["cells"] = pd.util.hash_pandas_object(self.frame).to_numpy()
            statistics["header_fingerprint"] = self._header_fingerprint()
        if data.numeric:
            statistics |= {"task": task_record(data.task), "labels": data.task.summarize(data.labels[train])}
        statistics["task_note"] = data.task_note
        counts = [data.class_counts(split).tolist() for split in SPLITS]
        return SiteDescription.model_validate(
            {"fingerprint": sha256(content)[:16], "classes": data.classes, "counts": counts, **statistics}
        )

    def agreed(self, record: Json) -> tuple[Array, Array]:
        """Return the inputs and labels in the form that the sites agreed on, given the run's `data` record."""
        if self.frame is None:
            x = Scaling.from_json(record).cast(self.data.x)
        else:
            x = Features.from_json(record["table"]["features"]).transform(self.frame)
        return x, self.agreed_labels(record)

    def alone(self, record: Json) -> Dataset:
        """Return the site's rows as a data set of their own, with the inputs and the task that the sites agreed on."""
        x, labels = self.agreed(record)
        task = recorded_task(record)
        data = replace(self.data, name=Path(self.data.name).stem)
        if self.frame is not None:
            data = replace(data, x=x, table=TableOrigin(record["table"] | {"sites": []}, hashes_of(self.frame)))
        if task.classes:
            return replace(data, y=labels, classes=task.classes)
        return replace(data, numeric=NumericLabels(task, labels))

    def check(self, site: str, record: Json) -> SiteCheck:
        """Return the part that this site's table has in the checks, given the run's `data` record."""
        assert self.frame is not None
        about = record["table"]
        rows = sampled(self.data.rows["train"])
        outcomes = Outcomes.of(recorded_task(record), self.agreed_labels(record)[rows], about)
        encoded = EncodedRows.of(self.frame.iloc[rows], Features.from_json(about["features"]))
        return SiteCheck(site, encoded, outcomes)

    def with_own_population(self, site: str, record: Json) -> Json:
        """Return the run's `data` record for the site's own folder, which alone describes its patients."""
        if self.frame is None:
            return record
        task = recorded_task(record)
        statistics = measure_population(self.frame, self.agreed_labels(record), task, record["table"])
        own = population_record(site, statistics, task, record["table"])
        return record | {"populations": [own, *record.get("populations", [])]}

    def labels_among(self, classes: list[str]) -> Rows:
        """Return each row's class as an index into the federation's `classes`."""
        numbers = {column_key(name): number for number, name in enumerate(classes)}
        # A class that has no rows here need not be one of the federation's.
        own_numbers = np.array([numbers.get(column_key(name), -1) for name in self.data.classes], np.int64)
        return own_numbers[self.data.y]

    def agreed_labels(self, record: Json) -> Array:
        """Return the labels alone of what `agreed` returns."""
        return self.data.labels if self.data.numeric else self.labels_among(record["classes"])

    def _header_fingerprint(self) -> str:
        """Hash the names of a table's columns, in the order in which their cells are hashed."""
        assert self.frame is not None
        assert self.table is not None
        names = [self.table["label"], self.table.get("time", ""), *self.frame.columns]
        return sha256({"names": np.array(names, str)})[:16]


def _load_arrays(spec: DataSpec) -> SiteData:
    name = str(spec.dataset)
    raw = read_arrays(name, spec.image_size, spec.task)
    if raw.site_assignment and len(raw.site_assignment.names) > 1:
        raise InputError(f"{name} names several clients, and a site is one. Save it without its client_ arrays.")
    require_test_split(name, raw, spec.split)
    given_split = np.full(len(raw.y), "train") if spec.split == "pooled" else raw.given_split
    raw = replace(raw, given_split=given_split, site_assignment=None)
    return SiteData(with_splits(name, raw, split_one_site(name, raw), pooled="test" not in given_split))


def _load_table(spec: DataSpec) -> SiteData:
    name = str(spec.dataset)
    files = table_files(spec.dataset)
    combined = read_combined(files, spec, name)
    table = combined.table
    file_splits = splits_of_files(files)
    columns = LabelColumns.of(table, spec)
    labels = columns.read(table, spec, one_site=True)
    if not file_splits:
        combined.require_one_coding(labels.classes, labels.y)
    if not file_splits or spec.split == "pooled":
        file_splits = ["train"] * len(files)

    labelled = np.flatnonzero(labels.y >= 0)
    given_split = np.array(file_splits)[combined.file_of_row[labelled]]
    raw = with_labels(labels, labelled, given_split)
    groups = combined.groups(labelled, columns.all)
    rows = split_by_group(groups, raw, spec.split, lambda part, _: split_one_site(name, part))

    frame = table.frame.drop(columns=columns.all).take(labelled)
    about = {
        **columns.about,
        "header": spec.header,
        "unlabelled": len(labels.y) - len(labelled),
        **combined.about(groups),
        **about_leaks(frame, raw, rows["train"], rows["train"]),
    }
    return SiteData(with_splits(name, raw, rows, pooled=False), frame, about, groups.codes if groups else None)
