"""What the head predicts: the width of its output, its loss, and what an output means."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..shared.arrays import Array


@dataclass(frozen=True)
class Target:
    """A regression is learnt on `(label - offset) / scale`."""

    task: str
    classes: tuple[str, ...] = ()
    offset: float = 0.0
    scale: float = 1.0

    def fitted(self, labels: Array) -> "Target":
        if self.task != "regression":
            return self
        return Target(self.task, (), float(labels.mean()), float(labels.std()) or 1.0)

    @property
    def width(self) -> int:
        return len(self.classes) if self.task == "multiclass" else 1

    def encode(self, labels: Array) -> Tensor:
        if self.task == "multiclass":
            return torch.tensor(labels, dtype=torch.int64)
        return torch.tensor((labels - self.offset) / self.scale, dtype=torch.float32)

    def losses(self, outputs: Tensor, encoded: Tensor) -> Tensor:
        """Trainings × rows, as is `encoded`."""
        if self.task == "multiclass":
            return functional.cross_entropy(outputs.flatten(0, 1), encoded.flatten(), reduction="none").view_as(encoded)
        loss = functional.binary_cross_entropy_with_logits if self.task == "binary" else functional.mse_loss
        return loss(outputs.squeeze(2), encoded, reduction="none")

    def decode(self, outputs: Tensor) -> Array:
        """Each class's probability; for a binary label that of the second alone; for a regression the value."""
        if self.task == "multiclass":
            return outputs.softmax(dim=1).numpy()
        if self.task == "binary":
            return outputs.squeeze(1).sigmoid().numpy()
        return outputs.squeeze(1).numpy().astype(np.float64) * self.scale + self.offset


def guesses(probabilities: Array) -> Array:
    """The likeliest class of each row."""
    return np.asarray(probabilities.argmax(axis=1) if probabilities.ndim == 2 else probabilities >= 0.5, np.int64)
