"""Classification scores from counts that add up across clients, so that pooled scores are exact."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from ..arrays import Array

Scores = dict[str, float]
SCORES = ("accuracy", "macro_f1", "loss")
CONFIDENCE_BINS = 20
# Guessing among 1,000 classes costs 7, so a finite loss beyond this is no less a blow-up than NaN.
_EXPLODED_LOSS = 1e5


@dataclass(frozen=True)
class MetricSums:
    """Confusion counts (true class × predicted class) and the summed loss of the same rows.

    `confidence` is (count, sum) × (wrong, right) × bins, of the probability given to the predicted class.
    """

    confusion: Array
    total_loss: float
    confidence: Array = field(default_factory=lambda: np.zeros((2, 2, CONFIDENCE_BINS)))

    @classmethod
    def count(cls, labels: Array, guesses: Array, n_classes: int, total_loss: float) -> "MetricSums":
        cells = np.bincount(labels * n_classes + guesses, minlength=n_classes**2)
        return cls(cells.reshape(n_classes, n_classes), total_loss)

    def with_confidence(self, right: Array, probabilities: Array) -> "MetricSums":
        probabilities = np.nan_to_num(probabilities)
        cells = right * CONFIDENCE_BINS + (probabilities * CONFIDENCE_BINS).astype(int).clip(max=CONFIDENCE_BINS - 1)
        sums = [np.bincount(cells, weights, 2 * CONFIDENCE_BINS) for weights in (None, probabilities)]
        return MetricSums(self.confusion, self.total_loss, np.reshape(sums, (2, 2, CONFIDENCE_BINS)))

    def confidence_summary(self) -> dict[str, dict[str, object]]:
        """The mean and the histogram, for wrong and for right predictions."""
        return {
            name: {"mean": sums.sum() / counts.sum() if counts.any() else None, "bins": counts.astype(int).tolist()}
            for name, counts, sums in zip(("wrong", "right"), *self.confidence, strict=True)
        }

    @property
    def rows(self) -> int:
        return round(float(self.confusion.sum()))

    @property
    def accuracy(self) -> float:
        return float(self.confusion.trace() / self.rows)

    @property
    def loss(self) -> float:
        return self.total_loss / self.rows

    @property
    def sound(self) -> bool:
        return not self.rows or self.loss < _EXPLODED_LOSS

    @property
    def macro_f1(self) -> float:
        """The mean F1 of the classes that occur, as a label or as a prediction."""
        mentions = self.confusion.sum(axis=0) + self.confusion.sum(axis=1)
        return float(np.mean(2 * self.confusion.diagonal()[mentions > 0] / mentions[mentions > 0]))

    def scores(self, prefix: str = "") -> Scores:
        """Accuracy, macro F1 and loss; nothing where there are no rows."""
        names = SCORES if self.rows else ()
        return {prefix + name: getattr(self, name) for name in names}


def pooled(tallies: Iterable[MetricSums]) -> MetricSums:
    tallies = list(tallies)
    confusion = sum(t.confusion for t in tallies)
    confidence = sum(t.confidence for t in tallies)
    return MetricSums(np.asarray(confusion), sum(t.total_loss for t in tallies), np.asarray(confidence))
