"""A labelled data set in memory, split three ways."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..shared.arrays import Array, Rows, sha256

SPLITS = ("train", "validation", "test")
MOST_CLASSES = 1000
MOST_BYTES = 8 * 2**30
FEWEST_ROWS = 2  # Of a client, since BatchNorm cannot train on one.


@dataclass(frozen=True)
class Dataset:
    """`x` is (rows, channels, height, width) or (rows, features), `y` indexes `classes`, and `rows` has each split."""

    name: str
    x: Array
    y: Rows
    classes: tuple[str, ...]
    rows: dict[str, Rows]
    pooled: bool = False  # The splits are flkit's, and not the source's.

    @property
    def shape(self) -> tuple[int, ...]:
        return self.x.shape[1:]

    def class_counts(self, split: str) -> Array:
        return np.bincount(self.y[self.rows[split]], minlength=len(self.classes))

    @cached_property
    def scaling(self) -> tuple[Array, Array]:
        """The offset and scale of the training rows: a model sees `(x - offset) / scale`.

        Features are standardized one by one. Images are divided by their largest magnitude, as a rule 255.
        """
        flat, train = self.x.reshape(len(self.x), -1), self.rows["train"]
        if self.x.ndim == 2:
            offset, scale = flat[train].mean(axis=0, dtype=float), flat[train].std(axis=0, dtype=float)
        else:
            offset, scale = 0, max(float(flat.max(axis=1)[train].max()), -float(flat.min(axis=1)[train].min()))
        return np.asarray(offset, np.float32), np.where(scale, scale, 1).astype(np.float32)

    @cached_property
    def fingerprint(self) -> str:
        return sha256({"x": self.x, "y": self.y, "classes": np.array(self.classes), **self.rows})[:16]


@dataclass(frozen=True)
class Source:
    """A data set as it was read. `given` names the split that each row came in."""

    x: Array
    y: Rows
    classes: tuple[str, ...]
    given: Array
