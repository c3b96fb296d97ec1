"""The interface of a task, which is one of flkit's four extension points."""

from abc import ABC, abstractmethod
from typing import ClassVar

from torch import Tensor

from ..arrays import Array


class Task(ABC):
    """What a model predicts. A task owns the output size, the loss, the metrics and the prediction columns.

    Attributes:
        selection_metric: The metric whose highest validation score selects the round to report.
    """

    selection_metric: ClassVar[str]

    @property
    @abstractmethod
    def n_outputs(self) -> int:
        """The number of values that the model gives for each row."""

    @abstractmethod
    def encode(self, labels: Array) -> Tensor:
        """Turn labels into the targets that `losses` takes."""

    @abstractmethod
    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return each row's loss, in the shape of `targets`. `outputs` has one more dimension, of `n_outputs`."""

    @abstractmethod
    def predict(self, outputs: Tensor) -> Array:
        """Turn the outputs for some rows into probabilities, or into values in the label's own units."""

    @abstractmethod
    def prediction_columns(self, predictions: Array) -> dict[str, Array]:
        """Return the columns of a table of predictions, from what `predict` gave."""
