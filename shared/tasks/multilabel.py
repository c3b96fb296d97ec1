"""Multi-label classification, in which a row may have any number of the labels."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ..arrays import Array
from .metrics import MetricSums
from .ranking import curves_by_label, logit_histogram
from .scores import log_loss, mean_auc, sigmoid
from .task import Task

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Multilabel(Task):
    """Labels are rows × `names`, each 0 or 1. The model gives a logit for each name, and metrics average over them."""

    names: tuple[str, ...]
    classes: tuple[str, ...] = field(default=(), init=False)

    kind = "multilabel"
    metrics = ("auc",)
    headline_metric = "auc"
    output_meaning = "a logit for each label: the sigmoid is part of the binary cross-entropy loss"

    @property
    def label_shape(self) -> tuple[int, ...]:
        return (len(self.names),)

    @property
    def n_outputs(self) -> int:
        return len(self.names)

    @property
    def description(self) -> str:
        return f"{len(self.names)} labels"

    def strata(self, labels: Array, train: Array) -> tuple[Array, tuple[str, ...]]:
        """Group the rows by the rarest label that each has."""
        rarest_first = np.argsort(labels[train].sum(axis=0), kind="stable")
        has_label = np.column_stack([labels[:, rarest_first] > 0, np.ones(len(labels), bool)])
        names = [*(self.names[number] for number in rarest_first), "no label"]
        groups = has_label.argmax(axis=1)
        # A partition gives out each group by its training rows, so a group without any joins the next one.
        trained = np.unique(groups[train])
        return np.searchsorted(trained, groups).clip(max=len(trained) - 1), tuple(names[group] for group in trained)

    def targets(self, labels: Array) -> Array:
        return labels.astype(np.float32)

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        from torch.nn import functional

        return functional.binary_cross_entropy_with_logits(outputs, targets, reduction="none").mean(dim=-1)

    def predict(self, outputs: Tensor) -> Array:
        return outputs.sigmoid().numpy()

    def prediction_columns(self, predictions: Array) -> dict[str, Array]:
        by_name = dict(zip(self.names, predictions.T, strict=True))
        decisions = {f"prediction_{name}": (own >= 0.5).astype(np.int64) for name, own in by_name.items()}
        return decisions | {f"probability_{name}": own for name, own in by_name.items()}

    def headline_score(self, labels: Array, predictions: Array) -> float | None:
        return mean_auc(labels > 0, predictions)

    def row_statistics(self, outputs: Array, targets: Array) -> dict[str, Array]:
        return {
            "loss": log_loss(outputs, targets).mean(axis=1),
            "brier": np.square(sigmoid(outputs) - targets).mean(axis=1),
            "right_labels": ((outputs >= 0) == (targets > 0)).mean(axis=1),
        }

    @property
    def has_curves(self) -> bool:
        return True

    def curves(self, validation: MetricSums, test: MetricSums) -> dict[str, Any]:
        return curves_by_label(self.names, validation.histograms["logits"], test.histograms["logits"])

    def _all_sums(self, outputs: Array, targets: Array) -> MetricSums:
        return replace(self._quick_sums(outputs, targets), histograms={"logits": logit_histogram(outputs, targets > 0)})
