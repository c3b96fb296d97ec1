"""Sparse histograms, which are never larger than the rows that they count nor than their bins."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ..arrays import Array


@dataclass(frozen=True)
class Histogram:
    """Counts in an array of some `shape`, kept sparse: `counts` belong to the flat positions `cells`."""

    shape: tuple[int, ...]
    cells: Array
    counts: Array

    @classmethod
    def of(cls, shape: tuple[int, ...], indices: tuple[Array, ...]) -> Self:
        """Count how often each position occurs. `indices` has an array for each axis."""
        cells, counts = np.unique(np.ravel_multi_index(indices, shape), return_counts=True)
        return cls(shape, cells, counts)

    @classmethod
    def sum(cls, parts: Sequence[Self]) -> Self:
        """Add up histograms of one shape."""
        return cls(parts[0].shape, *merged_cells([part.cells for part in parts], [part.counts for part in parts]))

    def dense(self) -> Array:
        """Return the counts as an array of floats."""
        return np.bincount(self.cells, self.counts, math.prod(self.shape)).reshape(self.shape)


def merged_cells(cells: Sequence[Array], counts: Sequence[Array]) -> tuple[Array, Array]:
    """Return each cell that occurs in any of several lists, and the sum of its counts."""
    distinct, positions = np.unique(np.concatenate(cells), return_inverse=True)
    all_counts = np.concatenate(counts)
    return distinct, np.bincount(positions, all_counts).astype(all_counts.dtype)
