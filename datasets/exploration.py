"""A look at a data set: its classes in each split, and samples of each class."""

import math
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..shared import seeds
from ..shared.arrays import Array
from ..shared.reporting.overview import Overview
from ..shared.storage.run_folder import SUMMARY, claim
from ..shared.tasks.registry import recorded_task
from .dataset import SPLITS, Dataset
from .reporting.notes import table_findings
from .spec import DataSpec
from .stored_exploration import SAMPLES, StoredExploration
from .task_labels import task_findings

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SAMPLES_PER_CLASS = 10
_THUMBNAIL_SIDE = 64


class Exploration(StoredExploration):
    """The result of `explore`: a data set's class counts in each split, and sample images."""

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the number of rows of each class, stacked by split.

        Args:
            ax: The axes to draw on. The default is a new figure.

        Returns:
            The axes.

        Example:
            >>> datasets.explore("digits").plot()
        """
        from ..shared.reporting.figures import new_axes
        from .reporting.figures import class_histogram

        return class_histogram(self.table, ax or new_axes())

    def overview(self) -> Overview:
        """Return the closing table and findings."""
        summary = self.summary
        counts = np.array([summary["counts"][split] for split in SPLITS]).T
        shares = counts / counts.sum(axis=0)
        cells = [["class", *SPLITS]]
        for name, row, row_shares in zip(summary["classes"], counts, shares, strict=True):
            cells.append([name, *(f"{count:,} ({share:.1%})" for count, share in zip(row, row_shares, strict=True))])
        cells.append(["all", *(f"{count:,}" for count in counts.sum(axis=0))])

        totals = counts.sum(axis=1)
        table = summary.get("table")
        sites = (table or summary).get("sites", [])
        if not summary["pooled"]:
            how_split = "The data's own test split is kept."
        elif not recorded_task(summary).classes:
            how_split = "The rows were split 60/10/30, with random_state=42."
        elif sites:
            how_split = "Each site's rows were split 60/10/30, class by class, with random_state=42."
        else:
            how_split = "All rows were pooled and split 60/10/30, stratified by class, with random_state=42."
        findings = [
            how_split,
            f"A class's share differs between splits by {100 * np.ptp(shares, axis=1).max():.2f} points at most.",
            f"The largest class has {totals.max():,} rows, and the smallest {totals.min():,}.",
            *task_findings(summary),
            *table_findings(table, sites),
        ]
        shape = " × ".join(map(str, summary["shape"]))
        title = f"{summary['dataset']}: {totals.sum():,} rows of {shape}, {len(totals)} classes"
        return Overview(title, cells, findings)

    def write_report(self) -> None:
        """Write report.html and report.md into the folder."""
        from ..shared.reporting.report import write_report
        from .reporting.report import exploration_section

        write_report(self._files, self.overview(), [exploration_section(self)], {"classes": self.table.reset_index()})


def record(spec: DataSpec, data: Dataset, out: Path | None, *, report: bool = False) -> Exploration:
    """Write the class counts and samples of `data` into a folder, and return them."""
    identity = {"data fingerprint": data.fingerprint, "seed": spec.seed}
    with claim(out, kind=Exploration.kind, label=f"{data.name}-data", identity=identity, details={}) as folder:
        folder.write_arrays(SAMPLES, _samples(data, spec.seed))
        summary = {
            "status": "finished",
            "dataset": data.name,
            "pooled": data.pooled,
            "shape": data.shape,
            "classes": data.classes,
            "rows": {split: len(data.rows[split]) for split in SPLITS},
            "counts": {split: data.class_counts(split).tolist() for split in SPLITS},
            **data.task_entries,
            **data.about,
        }
        folder.write_json(SUMMARY, summary)
        exploration = Exploration(folder.path)
        if report:
            exploration.write_report()
    return exploration


def _samples(data: Dataset, seed: int) -> dict[str, Array]:
    """Draw training images of each class, reduced to thumbnails. Rows of features have no picture, and give none."""
    if len(data.shape) != 3:
        return {}
    rng = seeds.rng(seed, "samples")
    train = data.rows["train"]
    by_class = [rng.permutation(train[data.y[train] == label]) for label in range(len(data.classes))]
    rows = np.concatenate([class_rows[:_SAMPLES_PER_CLASS] for class_rows in by_class])
    stride = math.ceil(max(data.shape[1:]) / _THUMBNAIL_SIDE)
    return {"x": data.x[rows, :, ::stride, ::stride], "y": data.y[rows]}
