"""Classification into two classes with a single logit."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ..arrays import Array
from .metrics import MetricSums, accuracy
from .scores import log_loss, roc_auc
from .task import Task

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class BinaryClassification(Task):
    """Labels are 0 or 1, and a prediction is the probability of the second of `classes`, the positive one."""

    classes: tuple[str, ...]

    kind = "binary"
    metrics = ("accuracy", "auc", "f1")
    headline_metric = "auc"

    @property
    def n_outputs(self) -> int:
        return 1

    def targets(self, labels: Array) -> Array:
        return labels.astype(np.float32)

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        from torch.nn import functional

        return functional.binary_cross_entropy_with_logits(outputs.squeeze(-1), targets, reduction="none")

    def predict(self, outputs: Tensor) -> Array:
        return outputs.squeeze(1).sigmoid().numpy()

    def prediction_columns(self, predictions: Array) -> dict[str, Array]:
        negative, positive = self.classes
        return {
            "prediction": np.array(self.classes, object)[_likelier_class(predictions)],
            f"probability_{negative}": 1 - predictions,
            f"probability_{positive}": predictions,
        }

    def scores(self, labels: Array, predictions: Array) -> dict[str, float | None]:
        sums = MetricSums.from_predictions(labels, _likelier_class(predictions), n_classes=2, totals={})
        positive_f1 = float(2 * sums.correct[1] / max(sums.actual[1] + sums.predicted[1], 1))
        return {"accuracy": accuracy(sums), "auc": self.headline_score(labels, predictions), "f1": positive_f1}

    def row_statistics(self, outputs: Array, targets: Array) -> dict[str, Array]:
        return {"loss": log_loss(outputs[:, 0], targets)}

    def headline_score(self, labels: Array, predictions: Array) -> float | None:
        return roc_auc(labels == 1, predictions) if labels.min() < labels.max() else None


def _likelier_class(probabilities: Array) -> Array:
    return np.asarray(probabilities >= 0.5, np.int64)
