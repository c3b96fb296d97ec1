"""Regression on one numeric label, with the squared error as its loss."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ..arrays import Array
from .histogram import Histogram
from .metrics import MetricSums
from .moments import mean_and_deviation, summarize_numbers
from .ranking import bin_numbers, calibration_curve, values_at
from .scores import r_squared
from .task import LabelSummary, Task

if TYPE_CHECKING:
    from torch import Tensor

_STRATA = 10
_BINS = 512


@dataclass(frozen=True)
class Regression(Task):
    """The model learns `(label - offset) / scale`. Predictions and scores are in the label's own units."""

    offset: float = 0.0
    scale: float = 1.0
    classes: tuple[str, ...] = field(default=(), init=False)

    kind = "regression"
    metrics = ("r2", "rmse", "mae")
    headline_metric = "r2"
    output_meaning = "one number, the standardized label, and its loss is the squared error"

    @property
    def n_outputs(self) -> int:
        return 1

    def summarize(self, labels: Array) -> LabelSummary:
        return summarize_numbers(labels)

    def fitted_to(self, summaries: Sequence[LabelSummary]) -> Self:
        mean, deviation = mean_and_deviation(summaries)
        return replace(self, offset=mean, scale=deviation or 1.0)

    def strata(self, labels: Array, train: Array) -> tuple[Array, tuple[str, ...]]:
        """Group the rows by tenths of the training labels."""
        starts = np.unique(np.quantile(labels[train], np.arange(_STRATA) / _STRATA, method="lower"))
        return np.searchsorted(starts[1:], labels, side="right"), tuple(f"from {start:.10g}" for start in starts)

    def targets(self, labels: Array) -> Array:
        return np.asarray((labels - self.offset) / self.scale, np.float32)

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        from torch.nn import functional

        return functional.mse_loss(outputs.squeeze(-1), targets, reduction="none")

    def predict(self, outputs: Tensor) -> Array:
        return outputs.squeeze(1).numpy().astype(np.float64) * self.scale + self.offset

    def prediction_columns(self, predictions: Array) -> dict[str, Array]:
        return {"prediction": predictions}

    def headline_score(self, labels: Array, predictions: Array) -> float | None:
        return r_squared(labels, predictions) if labels.min() < labels.max() else None

    def scores(self, labels: Array, predictions: Array) -> dict[str, float | None]:
        errors = predictions - labels
        return {
            "r2": self.headline_score(labels, predictions),
            "rmse": float(np.sqrt(np.mean(errors**2))),
            "mae": float(np.abs(errors).mean()),
        }

    def row_statistics(self, outputs: Array, targets: Array) -> dict[str, Array]:
        errors = outputs[:, 0] - targets
        return {
            "loss": np.square(errors),
            "target": targets,
            "squared_target": np.square(targets, dtype=np.float64),
            "squared_error": np.square(errors * self.scale),
            "absolute_error": np.abs(errors * self.scale),
        }

    @property
    def has_curves(self) -> bool:
        return True

    def curves(self, validation: MetricSums, test: MetricSums) -> dict[str, Any]:
        """Return the mean prediction and the mean label in each tenth of the rows by prediction."""
        counts = test.histograms["predictions"].dense()
        values = values_at(np.arange(_BINS) + 0.5, _BINS) * self.scale + self.offset
        return {"calibration": calibration_curve(counts.sum(axis=1), values, counts @ values)}

    def _all_sums(self, outputs: Array, targets: Array) -> MetricSums:
        histogram = Histogram.of((_BINS, _BINS), (bin_numbers(outputs[:, 0], _BINS), bin_numbers(targets, _BINS)))
        return replace(self._quick_sums(outputs, targets), histograms={"predictions": histogram})
