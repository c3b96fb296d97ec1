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


def concordance(times: Array, events: Array, risks: Array) -> tuple[float, int]:
    """Return the concordant and the comparable pairs, whose ratio is Harrell's C-index, in O(n log² n) time.

    A row with an event is comparable with each row that was followed for longer, or was censored at the same time.
    The pair is concordant if the first has the higher risk, and a tie in risk counts as half.
    """
    n_rows = len(times)
    # With the longest follow-up first, the rows that an event is comparable with are a prefix of all rows.
    place = 2 * np.unique(-times, return_inverse=True)[1] + (events > 0)
    order = np.argsort(place, kind="stable")
    place = place[order]
    ranks = np.unique(risks, return_inverse=True)[1][order]
    has_event = place % 2 == 1
    prefixes = np.searchsorted(place, place[has_event])
    event_ranks = ranks[has_event]

    # A prefix is one block of rows for each bit of its length, and a sorted block is searched by bisection.
    doubled_concordant = 0
    for bit in range(n_rows.bit_length()):
        sorted_blocks = np.sort((np.arange(n_rows) >> bit) * n_rows + ranks)
        has_block = (prefixes >> bit) % 2 == 1
        blocks = (prefixes[has_block] >> bit) - 1
        wanted = blocks * n_rows + event_ranks[has_block]
        for side in ("left", "right"):
            doubled_concordant += int((sorted_blocks.searchsorted(wanted, side) - (blocks << bit)).sum())
    return doubled_concordant / 2, int(prefixes.sum())
