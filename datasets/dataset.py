"""A labelled data set in memory, split three ways."""

import json
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..shared.arrays import Array, Rows, sha256
from ..shared.storage.run_folder import Json

SPLITS = ("train", "validation", "test")
MOST_CLASSES = 1000
MOST_BYTES = 8 * 2**30
FEWEST_ROWS = 2  # Of a client, since BatchNorm cannot train on one.


@dataclass(frozen=True)
class Tabular:
    """What a table adds to a data set. `about` goes into the run folder, and `site` indexes `about["sites"]`.

    `hashes` are of the rows as they were read, since the inputs' last bits depend on the CPU.
    """

    about: Json
    site: Rows
    hashes: Array


@dataclass(frozen=True)
class Dataset:
    """`x` is (rows, channels, height, width) or (rows, features), `y` indexes `classes`, and `rows` has each split."""

    name: str
    x: Array
    y: Rows
    classes: tuple[str, ...]
    rows: dict[str, Rows]
    pooled: bool = False  # The splits are flkit's, and not the source's.
    table: Tabular | None = None

    @property
    def sites(self) -> list[str]:
        """The holders that the data itself names, if any."""
        return list(self.table.about["sites"]) if self.table else []

    @property
    def about(self) -> Json:
        """What a folder's records say of a table."""
        return {"table": self.table.about} if self.table else {}

    @property
    def shape(self) -> tuple[int, ...]:
        return self.x.shape[1:]

    def class_counts(self, split: str) -> Array:
        return np.bincount(self.y[self.rows[split]], minlength=len(self.classes))

    @cached_property
    def scaling(self) -> tuple[Array, Array]:
        """The offset and scale of the training rows: a model sees `(x - offset) / scale`.

        Features are standardized one by one. Images are divided by their largest magnitude, as a rule 255.
        A table's inputs are scaled already.
        """
        if self.table:
            return np.array(0, np.float32), np.array(1, np.float32)
        flat = self.x.reshape(len(self.x), -1)
        train = self.rows["train"]
        if self.x.ndim == 2:
            offset = flat[train].mean(axis=0, dtype=float)
            scale = flat[train].std(axis=0, dtype=float)
        else:
            offset = 0
            scale = max(float(flat.max(axis=1)[train].max()), -float(flat.min(axis=1)[train].min()))
        return np.asarray(offset, np.float32), np.where(scale, scale, 1).astype(np.float32)

    @cached_property
    def fingerprint(self) -> str:
        content = {"x": self.x}
        if self.table:
            about = json.loads(json.dumps(self.table.about), parse_float=lambda x: f"{round(float(x), 6) + 0:.6g}")
            content = {"x": self.table.hashes, "site": self.table.site, "about": np.array(json.dumps(about))}
        return sha256({"y": self.y, "classes": np.array(self.classes), **self.rows, **content})[:16]


@dataclass(frozen=True)
class Source:
    """A data set as it was read. `given` names the split that each row came in."""

    x: Array
    y: Rows
    classes: tuple[str, ...]
    given: Array
