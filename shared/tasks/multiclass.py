"""Classification into several classes, scored from every row's probabilities."""

import numpy as np

from ..arrays import Array
from .classification import Classification
from .metrics import MetricSums, accuracy, macro_f1
from .scored import ScoredTask
from .scores import roc_auc


class MulticlassClassification(Classification, ScoredTask):
    """`Classification` with exact scores. AUC and F1 take each class that occurs against the rest, and average."""

    kind = "multiclass"
    metrics = ("accuracy", "auc", "f1")
    headline_metric = "auc"

    def perfect_predictions(self, labels: Array) -> Array:
        return np.asarray(np.eye(len(self.classes))[labels])

    def scores(self, labels: Array, predictions: Array) -> dict[str, float | None]:
        sums = MetricSums.from_predictions(labels, predictions.argmax(axis=1), len(self.classes), totals={})
        return {"accuracy": accuracy(sums), "auc": self.headline_score(labels, predictions), "f1": macro_f1(sums)}

    def _headline_score(self, labels: Array, predictions: Array) -> float:
        return float(np.mean([roc_auc(labels == label, predictions[:, label]) for label in np.unique(labels)]))
