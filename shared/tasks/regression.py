"""Regression on one numeric label, with the squared error as its loss."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..arrays import Array
from .scored import ScoredTask
from .scores import r_squared


@dataclass(frozen=True)
class Regression(ScoredTask):
    """The model learns `(label - offset) / scale`. Predictions and scores are in the label's own units."""

    offset: float = 0.0
    scale: float = 1.0
    classes: tuple[str, ...] = field(default=(), init=False)

    kind = "regression"
    metrics = ("r2", "rmse", "mae")
    headline_metric = "r2"
    selection_metric = "r2"

    @property
    def n_outputs(self) -> int:
        return 1

    def fitted(self, labels: Array) -> Self:
        return replace(self, offset=float(labels.mean()), scale=float(labels.std()) or 1.0)

    def encode(self, labels: Array) -> Tensor:
        return torch.tensor((labels - self.offset) / self.scale, dtype=torch.float32)

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return functional.mse_loss(outputs.squeeze(-1), targets, reduction="none")

    def predict(self, outputs: Tensor) -> Array:
        return outputs.squeeze(1).numpy().astype(np.float64) * self.scale + self.offset

    def prediction_columns(self, predictions: Array) -> dict[str, Array]:
        return {"prediction": predictions}

    def scores(self, labels: Array, predictions: Array) -> dict[str, float | None]:
        errors = predictions - labels
        return {
            "r2": self.headline_score(labels, predictions),
            "rmse": float(np.sqrt(np.mean(errors**2))),
            "mae": float(np.abs(errors).mean()),
        }

    def _headline_score(self, labels: Array, predictions: Array) -> float:
        return r_squared(labels, predictions)
