"""Classification with one logit for each class."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ..arrays import Array
from .metrics import MetricSums, accuracy, confidence_histogram, macro_f1
from .ranking import curves_by_label, logit_histogram
from .scores import mean_auc
from .task import Task, totals_of

if TYPE_CHECKING:
    from torch import Tensor

# Each class against the rest takes a count for every row and class, which is too much beyond this.
_MOST_RANKED_CLASSES = 100


@dataclass(frozen=True)
class Classification(Task):
    """Each row has one of `classes`, and its label is that class's position among them.

    Of two classes the second is the positive one. With more, AUC takes each class against the rest and averages.

    Attributes:
        ranks_each_class: Whether the sums give AUC and calibration for more than two classes too, which takes time.
    """

    classes: tuple[str, ...]
    ranks_each_class: bool = False

    kind = "classification"
    metrics = ("accuracy", "auc", "f1")
    headline_metric = "auc"
    selection_metric = "accuracy"
    output_meaning = "logits: the softmax is part of the cross-entropy loss, whose labels are class numbers"

    @property
    def n_outputs(self) -> int:
        return len(self.classes)

    def targets(self, labels: Array) -> Array:
        return labels.astype(np.int64, copy=False)

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        from torch.nn import functional

        return functional.cross_entropy(outputs.flatten(0, -2), targets.flatten(), reduction="none").view_as(targets)

    def predict(self, outputs: Tensor) -> Array:
        return outputs.softmax(dim=1).numpy()

    def prediction_columns(self, predictions: Array) -> dict[str, Array]:
        probabilities = {f"probability_{name}": predictions[:, number] for number, name in enumerate(self.classes)}
        return {"prediction": np.array(self.classes, object)[predictions.argmax(axis=1)], **probabilities}

    def perfect_predictions(self, labels: Array) -> Array:
        return np.asarray(np.eye(len(self.classes))[labels])

    def headline_score(self, labels: Array, predictions: Array) -> float | None:
        scored = self._scored_classes
        return mean_auc(labels[:, None] == scored, predictions[:, scored])

    def scores(self, labels: Array, predictions: Array) -> dict[str, float | None]:
        sums = MetricSums.from_predictions(labels, predictions.argmax(axis=1), len(self.classes), totals={})
        return {"accuracy": accuracy(sums), "auc": self.headline_score(labels, predictions), "f1": macro_f1(sums)}

    def row_statistics(self, outputs: Array, targets: Array) -> dict[str, Array]:
        return {"loss": -_log_softmax(outputs)[np.arange(len(targets)), targets]}

    @property
    def has_curves(self) -> bool:
        return len(self.classes) <= (_MOST_RANKED_CLASSES if self.ranks_each_class else 2)

    def curves(self, validation: MetricSums, test: MetricSums) -> dict[str, Any]:
        names = tuple(self.classes[number] for number in self._scored_classes)
        return curves_by_label(names, validation.histograms["logits"], test.histograms["logits"])

    def _quick_sums(self, outputs: Array, targets: Array) -> MetricSums:
        rows = np.arange(len(targets))
        predicted = outputs.argmax(axis=1)
        statistics = self.row_statistics(outputs, targets)
        # The loss gives the label's log probability, and the likeliest class's lies above that by their logits' gap.
        confidence = np.exp(outputs[rows, predicted] - outputs[rows, targets] - statistics["loss"])
        sums = MetricSums.from_predictions(targets, predicted, self.n_outputs, totals_of(statistics))
        return replace(sums, confidence=confidence_histogram(targets == predicted, confidence))

    def _all_sums(self, outputs: Array, targets: Array) -> MetricSums:
        sums = self._quick_sums(outputs, targets)
        if not self.has_curves:
            return sums
        scored = self._scored_classes
        is_positive = targets[:, None] == scored
        log_probabilities = _log_softmax(outputs)[:, scored]
        totals = sums.totals | {"brier": float(np.square(np.exp(log_probabilities) - is_positive).sum())}
        # The log odds of a class against the rest are, for two classes, the difference of their logits.
        against_rest = log_probabilities - np.log(-np.expm1(log_probabilities))
        log_odds = np.diff(outputs) if self.n_outputs == 2 else against_rest
        return replace(sums, totals=totals, histograms={"logits": logit_histogram(log_odds, is_positive)})

    @property
    def _scored_classes(self) -> Array:
        """The classes that are ranked against the rest. Of two, the first would only mirror the second."""
        return np.arange(1 if len(self.classes) == 2 else 0, len(self.classes))


def _log_softmax(outputs: Array) -> Array:
    shifted = outputs - outputs.max(axis=1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True)))
