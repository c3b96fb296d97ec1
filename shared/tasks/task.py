"""The interface of a task, which is one of flkit's four extension points.

No module of this package imports torch when it loads, so that data sets and stored results can know their task.
Only training needs it: sums are taken with NumPy.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from ..arrays import Array
from .metrics import MetricSums
from .scores import CHANCE

if TYPE_CHECKING:
    from torch import Tensor

# What a site tells the server about its training labels, such as their mean.
LabelSummary = dict[str, float]


class Task(ABC):
    """What a model predicts. A task owns the output size, the loss, the metrics and the prediction columns.

    *Labels* are in the user's own units, and *targets* are what `targets` makes of them for the loss. A task is scored
    in two ways: by `scores` where one party has every row, and by `metric_sums` where the rows are at several sites.

    Attributes:
        kind: The task's name in stored files.
        metrics: The keys of what `scores` returns.
        headline_metric: The metric on which models are compared. It needs no threshold, and 1 is perfect.
        selection_metric: The metric whose best validation score selects the round to report.
        compares_rows: Whether a row's loss and score depend on the other rows of its site.
        output_meaning: What the model's outputs are, as a phrase for reports.
        classes: The names of the classes, if each row has exactly one of them. Otherwise there are none.
    """

    kind: ClassVar[str]
    metrics: ClassVar[tuple[str, ...]]
    headline_metric: ClassVar[str]
    selection_metric: ClassVar[str] = "loss"
    compares_rows: ClassVar[bool] = False
    output_meaning: ClassVar[str] = "logits"
    classes: tuple[str, ...]

    @property
    @abstractmethod
    def n_outputs(self) -> int:
        """The number of values that the model gives for each row."""

    @property
    def label_shape(self) -> tuple[int, ...]:
        """The shape of one row's label."""
        return ()

    @property
    def n_counted_classes(self) -> int:
        """The `n_classes` of this task's sums."""
        return len(self.classes) or 1

    def counted_classes(self, rows_by_stratum: Array) -> Array:
        """Return row counts by class or stratum, along the last axis, as this task's sums count them."""
        return rows_by_stratum if self.classes else rows_by_stratum.sum(axis=-1, keepdims=True)

    @property
    def description(self) -> str:
        """A few words on what is predicted, such as "10 classes"."""
        return f"{len(self.classes)} classes" if self.classes else self.kind

    # Labels.

    def summarize(self, labels: Array) -> LabelSummary:
        """Return what `fitted_to` needs to know of one site's training labels."""
        return {}

    def fitted_to(self, summaries: Sequence[LabelSummary]) -> Self:
        """Return the task with whatever it learns from all sites' training labels, such as their scale."""
        return self

    def fitted(self, labels: Array) -> Self:
        """Return the task as it is fitted to training labels that are all in one place."""
        return self.fitted_to([self.summarize(labels)])

    def strata(self, labels: Array, train: Array) -> tuple[Array, tuple[str, ...]] | None:
        """Group rows with similar labels, for partitions with label skew, unless they come in such groups already.

        Returns each row's group and the groups' names. The groups are chosen on the rows `train`.
        """
        return None

    @abstractmethod
    def targets(self, labels: Array) -> Array:
        """Turn labels into the targets that the loss and the sums take."""

    def targets_at_sites(self, labels: Array, site: Array) -> Array:
        """Return the targets of rows from several sites, given each row's, for a task that scores within sites."""
        return self.targets(labels)

    def encode(self, labels: Array) -> Tensor:
        """Return the targets as a tensor."""
        import torch

        return torch.tensor(self.targets(labels))

    # Training and prediction.

    @abstractmethod
    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return each row's loss, in the shape of `outputs` without its last dimension, which is `n_outputs`."""

    def stacked_loss(self, outputs: Tensor, targets: Tensor, row_weights: Tensor) -> Tensor:
        """Return the weighted sum of the losses of several batches, each of which is another model's.

        Args:
            outputs: The outputs, as batches × rows × `n_outputs`.
            targets: The targets of the batches, laid end to end.
            row_weights: Each row's weight, laid end to end. A row of weight zero is padding, and must have no effect.
        """
        return self.losses(outputs.flatten(0, 1), targets).dot(row_weights)

    @abstractmethod
    def predict(self, outputs: Tensor) -> Array:
        """Turn the outputs for some rows into probabilities, risk scores or values in the label's own units."""

    @abstractmethod
    def prediction_columns(self, predictions: Array) -> dict[str, Array]:
        """Return the columns of a table of predictions, from what `predict` gave."""

    # Scores from every row.

    @property
    def chance(self) -> float:
        """The headline score of a model that knows nothing."""
        return CHANCE[self.headline_metric]

    def perfect_predictions(self, labels: Array) -> Array:
        """Return what `predict` would give for a model that is always right."""
        return labels.astype(float)

    @abstractmethod
    def headline_score(self, labels: Array, predictions: Array) -> float | None:
        """Return the `headline_metric`, or None where it is undefined, as it is if all labels are the same."""

    def scores(self, labels: Array, predictions: Array) -> dict[str, float | None]:
        """Return all `metrics` of what `predict` gave for rows with these labels."""
        return {self.headline_metric: self.headline_score(labels, predictions)}

    # Scores from sums.

    @np.errstate(all="ignore")  # A model that has diverged shows in its loss.
    def metric_sums(self, outputs: Array, targets: Array) -> MetricSums:
        """Return the sums from which all metrics of one client's rows are computed."""
        return self._all_sums(outputs.astype(np.float64), targets)

    @np.errstate(all="ignore")
    def training_sums(self, outputs: Array, targets: Array) -> MetricSums:
        """Return only those of the `metric_sums` that are cheap enough to take of every epoch of training."""
        return self._quick_sums(outputs.astype(np.float64), targets)

    def no_sums(self, *, of_training: bool = False) -> MetricSums:
        """Return the sums of no rows, which show the totals and histograms that any rows' sums have."""
        take_sums = self.training_sums if of_training else self.metric_sums
        return take_sums(np.empty((0, self.n_outputs)), self.targets(np.empty((0, *self.label_shape))))

    @abstractmethod
    def row_statistics(self, outputs: Array, targets: Array) -> dict[str, Array]:
        """Return the values for each row that are summed into `MetricSums.totals`. One of them is the "loss"."""

    @property
    def has_curves(self) -> bool:
        """Whether `curves` gives any."""
        return False

    def curves(self, validation: MetricSums, test: MetricSums) -> dict[str, Any]:
        """Return the curves of the test rows as JSON. Any threshold in them is chosen on the validation rows."""
        return {}

    def _quick_sums(self, outputs: Array, targets: Array) -> MetricSums:
        return MetricSums.of_rows(len(targets), totals_of(self.row_statistics(outputs, targets)))

    def _all_sums(self, outputs: Array, targets: Array) -> MetricSums:
        return self._quick_sums(outputs, targets)


def totals_of(row_statistics: dict[str, Array]) -> dict[str, float]:
    """Return the sum over the rows of each statistic."""
    return {name: float(values.sum(dtype=np.float64)) for name, values in row_statistics.items()}
