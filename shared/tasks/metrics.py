"""Classification metrics, computed from sums that add up across clients, so that pooled scores are exact.

To add a metric, write a function of `MetricSums` and list it in `METRICS`. If it needs a sum over rows that is not
there yet, add that to `Classification.row_statistics`.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from ..arrays import Array

Scores = dict[str, float]
CONFIDENCE_BINS = 20
# Guessing among 1,000 classes costs 7, so a finite loss beyond this has diverged as surely as a NaN.
_DIVERGED_LOSS = 1e5


def _no_confidence() -> Array:
    return np.zeros((2, 2, CONFIDENCE_BINS))


@dataclass(frozen=True)
class MetricSums:
    """The statistics of some rows from which every metric is computed.

    The confusion matrix is kept sparse, because a dense one for 1,000 classes would take 8 MB for each client.

    Attributes:
        n_classes: The number of classes.
        cells: The confusion matrix's cells that are in use, each as `true class * n_classes + predicted class`.
        counts: The number of rows in each of those cells. A cell may be listed more than once.
        totals: Sums over the rows by name, such as that of the "loss".
        confidence: A histogram of the probability of the predicted class, as (count, sum) × (wrong, right) × bins.
    """

    n_classes: int
    cells: Array = field(default_factory=lambda: np.empty(0, np.int64))
    counts: Array = field(default_factory=lambda: np.empty(0, np.int64))
    totals: dict[str, float] = field(default_factory=dict)
    confidence: Array = field(default_factory=_no_confidence)

    @classmethod
    def from_predictions(cls, labels: Array, predicted: Array, n_classes: int, totals: dict[str, float]) -> Self:
        cells, counts = np.unique(labels * n_classes + predicted, return_counts=True)
        return cls(n_classes, cells, counts, totals)

    @classmethod
    def from_confusion(cls, confusion: Array, totals: dict[str, float]) -> Self:
        cells = np.flatnonzero(confusion)
        return cls(len(confusion), cells, confusion.ravel()[cells], totals)

    @property
    def confusion(self) -> Array:
        """The dense confusion matrix, as true class × predicted class."""
        return self._count_by(self.cells, self.n_classes**2).reshape(self.n_classes, self.n_classes)

    @cached_property
    def rows(self) -> int:
        return round(float(self.counts.sum()))

    @property
    def actual(self) -> Array:
        """For each class, the number of rows that have it as their label."""
        return self._count_by(self.cells // self.n_classes, self.n_classes)

    @property
    def predicted(self) -> Array:
        """For each class, the number of rows for which it was predicted."""
        return self._count_by(self.cells % self.n_classes, self.n_classes)

    @property
    def correct(self) -> Array:
        """For each class, the number of its rows that were predicted correctly."""
        true_class, predicted_class = np.divmod(self.cells, self.n_classes)
        on_diagonal = self.counts * (true_class == predicted_class)
        return np.bincount(true_class, on_diagonal, self.n_classes).astype(self.counts.dtype)

    @property
    def diverged(self) -> bool:
        """Whether the loss is not finite, or too large to come from a model that is still learning."""
        return bool(self.rows) and not loss(self) < _DIVERGED_LOSS

    def mean(self, name: str) -> float:
        """Return the mean per row of one of the `totals`."""
        return self.totals[name] / self.rows

    def without(self, part: "MetricSums") -> "MetricSums":
        """Return the confusion counts that remain when some of the rows are taken out."""
        cells = np.concatenate([self.cells, part.cells])
        return MetricSums(self.n_classes, cells, np.concatenate([self.counts, -part.counts]))

    def scores(self, prefix: str = "") -> Scores:
        """Return every metric by name, or nothing if there are no rows."""
        return {prefix + name: metric.compute(self) for name, metric in METRICS.items()} if self.rows else {}

    def confidence_summary(self) -> dict[str, dict[str, object]]:
        """Return the mean confidence and its histogram, for the wrong and for the right predictions."""
        return {
            name: {"mean": sums.sum() / counts.sum() if counts.any() else None, "bins": counts.astype(int).tolist()}
            for name, counts, sums in zip(("wrong", "right"), *self.confidence, strict=True)
        }

    def _count_by(self, groups: Array, length: int) -> Array:
        return np.bincount(groups, self.counts, length).astype(self.counts.dtype)


def pooled(parts: Iterable[MetricSums], n_classes: int) -> MetricSums:
    """Add up the sums of several sets of rows."""
    parts = [MetricSums(n_classes), *parts]
    cells, positions = np.unique(np.concatenate([part.cells for part in parts]), return_inverse=True)
    counts = np.concatenate([part.counts for part in parts])
    totals: dict[str, float] = {}
    for part in parts:
        for name, total in part.totals.items():
            totals[name] = totals.get(name, 0.0) + total
    confidence = np.asarray(sum(part.confidence for part in parts))
    return MetricSums(n_classes, cells, np.bincount(positions, counts).astype(counts.dtype), totals, confidence)


def confidence_histogram(is_right: Array, probabilities: Array) -> Array:
    """Return `MetricSums.confidence` for rows whose predicted classes have these probabilities."""
    probabilities = np.nan_to_num(probabilities)
    bins = (probabilities * CONFIDENCE_BINS).astype(int).clip(max=CONFIDENCE_BINS - 1)
    cells = is_right * CONFIDENCE_BINS + bins
    sums = [np.bincount(cells, weights, 2 * CONFIDENCE_BINS) for weights in (None, probabilities)]
    return np.reshape(sums, (2, 2, CONFIDENCE_BINS))


def accuracy(sums: MetricSums) -> float:
    return float(sums.correct.sum() / sums.rows)


def macro_f1(sums: MetricSums) -> float:
    """Return the mean F1 score of the classes that occur, as a label or as a prediction."""
    mentions = sums.actual + sums.predicted
    return float(np.mean(2 * sums.correct[mentions > 0] / mentions[mentions > 0]))


def loss(sums: MetricSums) -> float:
    return sums.mean("loss")


class Metric(NamedTuple):
    """A metric's name in tables and figures, and how it is computed."""

    label: str
    compute: Callable[[MetricSums], float]


# A run records each of these for every round and client, under its key.
METRICS = {
    "accuracy": Metric("accuracy", accuracy),
    "macro_f1": Metric("macro F1", macro_f1),
    "loss": Metric("loss", loss),
}
