"""Scores that are computed from every row's prediction. They need no torch, so stored results can use them."""

import numpy as np

from ..arrays import Array

# What a model that knows nothing scores.
CHANCE = {"auc": 0.5, "r2": 0.0, "c_index": 0.5}


def sigmoid(logits: Array) -> Array:
    """Return the probabilities that these logits stand for."""
    return np.asarray(np.exp(-np.logaddexp(0, -logits)))


def log_loss(logits: Array, is_positive: Array) -> Array:
    """Return the binary cross-entropy of each logit."""
    return np.asarray(np.logaddexp(0, logits) - logits * is_positive)


def roc_auc(is_positive: Array, predictions: Array) -> float:
    """Return the area under the ROC curve, computed as Mann and Whitney's U.

    This equals scikit-learn's `roc_auc_score`, whose input checks would take most of the time of Shapley values.
    """
    positives = np.sort(predictions[is_positive])
    negatives = np.sort(predictions[~is_positive])
    # Each pair in the right order is counted twice, and each tie once.
    doubled_wins = negatives.searchsorted(positives, "left").sum() + negatives.searchsorted(positives, "right").sum()
    return float(doubled_wins / (2 * len(positives) * len(negatives)))


def r_squared(labels: Array, predictions: Array) -> float:
    """Return the share of the labels' variance that the predictions explain."""
    return float(1 - np.mean((predictions - labels) ** 2) / labels.var())


def mean_auc(is_positive: Array, predictions: Array) -> float | None:
    """Return the mean AUC of the columns that have both outcomes, or None if there is no such column."""
    varies = is_positive.any(axis=0) & ~is_positive.all(axis=0)
    aucs = [roc_auc(is_positive[:, column], predictions[:, column]) for column in np.flatnonzero(varies)]
    return float(np.mean(aucs)) if aucs else None
