"""Classification with one logit for each class."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..arrays import Array
from .metrics import MetricSums, confidence_histogram
from .task import Task


@dataclass(frozen=True)
class Classification(Task):
    """Each row has one of `classes`, and its label is that class's position among them."""

    classes: tuple[str, ...]
    selection_metric = "accuracy"

    @property
    def n_outputs(self) -> int:
        return len(self.classes)

    def encode(self, labels: Array) -> Tensor:
        return torch.tensor(labels, dtype=torch.int64)

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(outputs.flatten(0, -2), targets.flatten(), reduction="none").view_as(targets)

    def predict(self, outputs: Tensor) -> Array:
        return outputs.softmax(dim=1).numpy()

    def prediction_columns(self, predictions: Array) -> dict[str, Array]:
        probabilities = {f"probability_{name}": predictions[:, number] for number, name in enumerate(self.classes)}
        return {"prediction": np.array(self.classes, object)[predictions.argmax(axis=1)], **probabilities}

    def row_statistics(self, outputs: Tensor, targets: Tensor) -> dict[str, Tensor]:
        """Return the values for each row that are summed into `MetricSums.totals`."""
        return {"loss": self.losses(outputs, targets)}

    def metric_sums(self, outputs: Tensor, targets: Tensor) -> MetricSums:
        """Return the sums from which the metrics of these rows are computed."""
        totals = {name: float(values.double().sum()) for name, values in self.row_statistics(outputs, targets).items()}
        labels = targets.numpy()
        confidence, predicted = (tensor.numpy() for tensor in outputs.softmax(dim=1).max(dim=1))
        sums = MetricSums.from_predictions(labels, predicted, self.n_outputs, totals)
        return replace(sums, confidence=confidence_histogram(labels == predicted, confidence))
