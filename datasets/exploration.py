"""A look at a data set: its classes in each split, and samples of each."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..shared import seeds
from ..shared.reporting.overview import Overview
from ..shared.result import Result
from ..shared.storage.run_folder import SUMMARY, claim
from .dataset import SPLITS, Dataset
from .reporting.notes import table_findings
from .spec import DataSpec

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_SAMPLES = "samples.safetensors"
_EACH = 10
_MOST_SIDE = 64


class Exploration(Result):
    kind = "data"

    def __init__(self, folder: str | Path) -> None:
        super().__init__(folder)
        self.samples = self._files.read_arrays(_SAMPLES)

    @property
    def table(self) -> "pd.DataFrame":
        """The rows of each class in each split."""
        import pandas as pd

        return pd.DataFrame(self.summary["counts"], index=pd.Index(self.summary["classes"], name="class"))

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The class histogram."""
        from ..shared.reporting.figures import new_axes
        from .reporting.figures import class_histogram

        return class_histogram(self.table, ax or new_axes())

    def overview(self) -> Overview:
        summary = self.summary
        counts = np.array([summary["counts"][split] for split in SPLITS]).T
        shares = counts / counts.sum(axis=0)
        cells = [["class", *SPLITS]]
        for name, row, share in zip(summary["classes"], counts, shares, strict=True):
            cells.append([name, *(f"{count:,} ({part:.1%})" for count, part in zip(row, share, strict=True))])
        cells.append(["all", *(f"{count:,}" for count in counts.sum(axis=0))])
        totals = counts.sum(axis=1)
        shape = " × ".join(map(str, summary["shape"]))
        table = summary.get("table")
        how = "All rows were pooled and split 60/10/30, stratified by class"
        if table and table["sites"]:
            how = "Each site's rows were split 60/10/30, class by class"
        findings = [
            f"{how}, with random_state=42." if summary["pooled"] else "The data's own test split is kept.",
            f"A class's share differs between splits by {100 * np.ptp(shares, axis=1).max():.2f} points at most.",
            f"The largest class has {totals.max():,} rows, and the smallest {totals.min():,}.",
            *table_findings(table, table["sites"] if table else []),
        ]
        return Overview(
            f"{summary['dataset']}: {totals.sum():,} rows of {shape}, {len(totals)} classes", cells, findings
        )

    def write_report(self) -> None:
        from ..shared.reporting.report import write_report
        from .reporting.report import exploration_section

        write_report(self._files, self.overview(), [exploration_section(self)], {"classes": self.table.reset_index()})


def record(spec: DataSpec, data: Dataset, out: Path | None, *, report: bool = False) -> Exploration:
    identity = {"data fingerprint": data.fingerprint, "seed": spec.seed}
    with claim(out, kind=Exploration.kind, label=f"{data.name}-data", identity=identity, details={}) as folder:
        folder.write_arrays(_SAMPLES, _samples(data, spec.seed))
        summary = {
            "status": "finished",
            "dataset": data.name,
            "pooled": data.pooled,
            "shape": data.shape,
            "classes": data.classes,
            "rows": {split: len(data.rows[split]) for split in SPLITS},
            "counts": {split: data.class_counts(split).tolist() for split in SPLITS},
            **data.about,
        }
        folder.write_json(SUMMARY, summary)
        exploration = Exploration(folder.path)
        if report:
            exploration.write_report()
    return exploration


def _samples(data: Dataset, seed: int) -> dict[str, np.ndarray]:
    """Training images of each class, thinned to thumbnails. Rows of features have no picture."""
    if len(data.shape) != 3:
        return {}
    rng = seeds.rng(seed, "samples")
    train = data.rows["train"]
    stride = -(-max(data.shape[1:]) // _MOST_SIDE)
    rows = np.concatenate([rng.permutation(train[data.y[train] == c])[:_EACH] for c in range(len(data.classes))])
    return {"x": data.x[rows, :, ::stride, ::stride], "y": data.y[rows]}
