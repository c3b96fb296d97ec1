"""Scores of held-out predictions. One that the rows leave undefined is None."""

import numpy as np

from ...shared.arrays import Array
from ...shared.tasks.metrics import MetricSums, accuracy, macro_f1
from ..target import Target, guesses

Scores = dict[str, float | None]


def score(target: Target, truth: Array, predictions: Array) -> Scores:
    if target.task == "regression":
        errors = predictions - truth
        rmse = float(np.sqrt(np.mean(errors**2)))
        mae = float(np.abs(errors).mean())
        return {"r2": headline(target, truth, predictions), "rmse": rmse, "mae": mae}
    tally = MetricSums.from_predictions(truth, guesses(predictions), len(target.classes), {})
    counts = tally.confusion
    binary = target.task == "binary"
    f1 = float(2 * counts[1, 1] / max(counts[1].sum() + counts[:, 1].sum(), 1)) if binary else macro_f1(tally)
    return {"accuracy": accuracy(tally), "auc": headline(target, truth, predictions), "f1": f1}


def headline(target: Target, truth: Array, predictions: Array) -> float | None:
    """R², or AUC: with more than two classes the mean, over those that occur, of each against the rest."""
    if truth.min() == truth.max():
        return None
    if target.task == "regression":
        return float(1 - np.mean((predictions - truth) ** 2) / truth.var())
    if target.task == "binary":
        return _auc(truth == 1, predictions)
    return float(np.mean([_auc(truth == one, predictions[:, one]) for one in np.unique(truth)]))


def chance(target: Target) -> float:
    """The headline score of a model that knows nothing."""
    return 0.0 if target.task == "regression" else 0.5


def _auc(positive: Array, scores: Array) -> float:
    """Mann and Whitney's U. scikit-learn's checks would take most of the time of scoring every coalition."""
    above = np.sort(scores[positive])
    below = np.sort(scores[~positive])
    doubled = below.searchsorted(above, "left").sum() + below.searchsorted(above, "right").sum()  # A tie counts half.
    return float(doubled / (2 * len(above) * len(below)))
