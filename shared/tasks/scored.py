"""A task that can also be scored exactly, where one party has the label and the prediction of every row."""

from abc import abstractmethod
from typing import ClassVar, Self

from ..arrays import Array
from .scores import CHANCE
from .task import Task


class ScoredTask(Task):
    """A `Task` with metrics that take all rows at once, as the label holder of a vertical federation can.

    Attributes:
        kind: The task's name in stored files.
        metrics: The keys of what `scores` returns.
        headline_metric: The metric on which models are compared. It needs no threshold, and 1 is perfect.
        classes: The names of the label's classes, or none if the label is a number.
    """

    kind: ClassVar[str]
    metrics: ClassVar[tuple[str, ...]]
    headline_metric: ClassVar[str]
    classes: tuple[str, ...]

    @property
    def chance(self) -> float:
        """The headline score of a model that knows nothing."""
        return CHANCE[self.headline_metric]

    def fitted(self, labels: Array) -> Self:
        """Return the task with whatever it learns from the training labels, such as their scale."""
        return self

    def perfect_predictions(self, labels: Array) -> Array:
        """Return what `predict` would give for a model that is always right."""
        return labels.astype(float)

    def headline_score(self, labels: Array, predictions: Array) -> float | None:
        """Return the `headline_metric`, or None if all labels are the same, which leaves it undefined."""
        if labels.min() == labels.max():
            return None
        return self._headline_score(labels, predictions)

    @abstractmethod
    def scores(self, labels: Array, predictions: Array) -> dict[str, float | None]:
        """Return all `metrics` of what `predict` gave for rows with these labels."""

    @abstractmethod
    def _headline_score(self, labels: Array, predictions: Array) -> float:
        """Return the `headline_metric` of rows that have at least two different labels."""
