"""Metrics, and the sums from which they are computed. The sums add up across clients, so no row has to leave one.

To add a metric, write a function of `MetricSums` and list it in `METRICS`. If it needs a sum over rows that is not
there yet, add that to its task's `row_statistics`.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from ..arrays import Array
from . import ranking
from .histogram import Histogram, merged_cells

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
        n_classes: The number of classes. A task without classes counts all rows in one.
        cells: The confusion matrix's cells that are in use, each as `true class * n_classes + predicted class`.
        counts: The number of rows in each of those cells. A cell may be listed more than once.
        totals: Sums over the rows by name, such as that of the "loss".
        confidence: A histogram of the probability of the predicted class, as (count, sum) × (wrong, right) × bins.
        histograms: The counts from which rows can be ranked, by name.
    """

    n_classes: int
    cells: Array = field(default_factory=lambda: np.empty(0, np.int64))
    counts: Array = field(default_factory=lambda: np.empty(0, np.int64))
    totals: dict[str, float] = field(default_factory=dict)
    confidence: Array = field(default_factory=_no_confidence)
    histograms: dict[str, Histogram] = field(default_factory=dict)

    @classmethod
    def of_rows(cls, rows: int, totals: dict[str, float]) -> Self:
        """Return the sums of rows that have no classes."""
        return cls(1, np.zeros(1, np.int64), np.array([rows], np.int64), totals)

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
        # A far outlier among regression labels makes any model's loss large.
        scale = max(self.rows, self.totals.get("squared_target", 0.0))
        return bool(self.rows) and not self.totals["loss"] < _DIVERGED_LOSS * scale

    def mean(self, name: str) -> float:
        """Return the mean per row of one of the `totals`."""
        return self.totals[name] / self.rows

    def without(self, part: "MetricSums") -> "MetricSums":
        """Return the confusion counts that remain when some of the rows are taken out."""
        cells = np.concatenate([self.cells, part.cells])
        return MetricSums(self.n_classes, cells, np.concatenate([self.counts, -part.counts]))

    def scores(self, prefix: str = "", *, brief: bool = False) -> Scores:
        """Return every metric that is defined for these rows, or with `brief` only those that are quick to compute."""
        if not self.rows:
            return {}
        chosen = {name: metric for name, metric in METRICS.items() if not (brief and metric.is_slow)}
        scores = {prefix + name: metric.compute(self) for name, metric in chosen.items() if metric.applies_to(self)}
        return {name: score for name, score in scores.items() if score is not None}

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
    totals: dict[str, float] = {}
    histograms: dict[str, list[Histogram]] = {}
    for part in parts:
        for name, total in part.totals.items():
            totals[name] = totals.get(name, 0.0) + total
        for name, histogram in part.histograms.items():
            histograms.setdefault(name, []).append(histogram)
    confidence = np.asarray(sum(part.confidence for part in parts))
    cells, counts = merged_cells([part.cells for part in parts], [part.counts for part in parts])
    merged = {name: Histogram.sum(own) for name, own in histograms.items()}
    return MetricSums(n_classes, cells, counts, totals, confidence, merged)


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


def r2(sums: MetricSums) -> float | None:
    """Return the share of the labels' variance that is explained. The loss is the squared error of the targets."""
    mean_square = sums.mean("squared_target")
    variance = mean_square - sums.mean("target") ** 2
    return 1 - loss(sums) / variance if variance > 1e-12 * mean_square else None


def c_index(sums: MetricSums) -> float | None:
    """Return the share of the comparable pairs, each within one site, that the model puts in the right order."""
    pairs = sums.totals["comparable_pairs"]
    return sums.totals["concordant_pairs"] / pairs if pairs else None


class Metric(NamedTuple):
    """A metric.

    Attributes:
        label: Its name in tables and figures.
        compute: Returns its value, or None for rows on which it is undefined.
        needs: The total or histogram that it reads, or "classes". Sums without that do not have the metric.
        lower_is_better: Whether it measures an error.
        is_slow: Whether it takes too long to compute for every client in every round.
    """

    label: str
    compute: Callable[[MetricSums], float | None]
    needs: str = "classes"
    lower_is_better: bool = False
    is_slow: bool = False

    def applies_to(self, sums: MetricSums) -> bool:
        if self.needs == "classes":
            return sums.n_classes > 1
        return self.needs in sums.totals or self.needs in sums.histograms


def _of_logits(label: str, compute: Callable[[Array], float | None], *, is_slow: bool = False) -> Metric:
    """Return a metric that is a function of the histogram of logits."""
    return Metric(label, lambda sums: compute(sums.histograms["logits"].dense()), "logits", is_slow=is_slow)


# A run records each of these that applies, under its key.
METRICS = {
    "accuracy": Metric("accuracy", accuracy),
    "macro_f1": Metric("macro F1", macro_f1),
    "label_accuracy": Metric("accuracy per label", lambda sums: sums.mean("right_labels"), "right_labels"),
    "auc": _of_logits("AUC", ranking.auc),
    "average_precision": _of_logits("average precision", ranking.average_precision, is_slow=True),
    "brier": Metric("Brier score", lambda sums: sums.mean("brier"), "brier", lower_is_better=True),
    "calibration_slope": _of_logits("calibration slope", ranking.calibration_slope, is_slow=True),
    "r2": Metric("R²", r2, "squared_target"),
    "rmse": Metric("RMSE", lambda sums: math.sqrt(sums.mean("squared_error")), "squared_error", lower_is_better=True),
    "mae": Metric("MAE", lambda sums: sums.mean("absolute_error"), "absolute_error", lower_is_better=True),
    "c_index": Metric("C-index", c_index, "comparable_pairs"),
    "loss": Metric("loss", loss, "loss", lower_is_better=True),
}


def merit(scores: Scores, metric: str) -> float:
    """Return one of the scores, negated if that is needed for more to be better."""
    return -scores[metric] if METRICS[metric].lower_is_better else scores[metric]


def main_metric(scores: Scores) -> str:
    """Return the metric by which to follow a run that has these scores, in its figures and in a study."""
    return next(name for name in ("accuracy", "auc", "r2", "c_index", "loss") if name in scores)
