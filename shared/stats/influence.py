"""Scores together with each row's influence on them, from which their sampling error follows without resampling.

A row's influence is the first-order change in a score that the row accounts for. The influences sum to zero, and the
sum of their squares estimates the score's variance. For the AUC this is DeLong's method.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ..arrays import Array, Rows
from ..concordance import count_below, survival_pairs

# Given some rows, it returns how many concordant and how many comparable pairs each of them is in.
_PairCounter = Callable[[Rows], tuple[Array, Array]]


@dataclass(frozen=True)
class InfluencedScore:
    """A score of some rows, and each row's influence on it.

    Attributes:
        disjoint_pairs: For a share of pairs, such as the AUC, about how many of them have no row in common.
    """

    value: float
    influence: Array
    disjoint_pairs: int = 0

    def __sub__(self, other: "InfluencedScore") -> "InfluencedScore":
        """Return the paired difference from another model's score on the same rows."""
        return InfluencedScore(self.value - other.value, self.influence - other.influence)


def influenced_score(
    metric: str, labels: Array, predictions: Array, blocks: Array | None = None
) -> InfluencedScore | None:
    """Score one model's predictions. Return None if the labels leave the score undefined.

    Args:
        metric: "auc", "r2" or "c_index".
        labels: Class numbers or a matrix of 0 and 1; amounts; or two columns, the time and the event.
        predictions: For the AUC, the positive class's probability, or one column per class or label, whose AUCs are
            averaged. For the C-index, risks.
        blocks: A number for each row. The AUC and the C-index compare only rows with the same number.
    """
    if metric == "r2":
        return _r_squared(labels, predictions)
    if blocks is None:
        blocks = np.zeros(len(labels), np.int64)
    if metric == "c_index":
        return _share_of_pairs(
            lambda rows: survival_pairs(labels[rows, 0], labels[rows, 1], predictions[rows]), blocks, labels[:, 1] > 0
        )
    if predictions.ndim == 1:
        return _auc(labels == 1, predictions, blocks)
    is_positive = labels > 0 if labels.ndim == 2 else labels[:, None] == np.arange(predictions.shape[1])
    aucs = [_auc(column, scores, blocks) for column, scores in zip(is_positive.T, predictions.T, strict=True)]
    defined = [auc for auc in aucs if auc]
    return mean_score(defined) if defined else None


def mean_score(scores: Sequence[InfluencedScore]) -> InfluencedScore:
    """Return the mean of several scores of the same rows."""
    return InfluencedScore(
        float(np.mean([score.value for score in scores])),
        np.mean([score.influence for score in scores], axis=0),
        min(score.disjoint_pairs for score in scores),
    )


def _auc(is_positive: Array, predictions: Array, blocks: Array) -> InfluencedScore | None:
    def count_pairs(rows: Rows) -> tuple[Array, Array]:
        positive = is_positive[rows]
        scores = predictions[rows]
        negatives_below = count_below(np.sort(scores[~positive]), scores)
        positives_above = positive.sum() - count_below(np.sort(scores[positive]), scores)
        comparable = np.where(positive, (~positive).sum(), positive.sum())
        return np.where(positive, negatives_below, positives_above), comparable

    is_rarer = is_positive if is_positive.mean() < 0.5 else ~is_positive
    return _share_of_pairs(count_pairs, blocks, is_rarer)


def _share_of_pairs(count_pairs: _PairCounter, blocks: Array, is_event: Array) -> InfluencedScore | None:
    """Return the share of concordant pairs among the comparable ones, each of which has a row that `is_event`."""
    concordant = np.zeros(len(blocks))
    comparable = np.zeros(len(blocks))
    order = np.argsort(blocks, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(blocks[order])) + 1):
        concordant[rows], comparable[rows] = count_pairs(rows)
    if not comparable.any():
        return None
    share = float(concordant.sum() / comparable.sum())
    n_pairs = comparable.sum() / 2
    disjoint_pairs = min(int(is_event.sum()), len(blocks) // 2)
    return InfluencedScore(share, (concordant - share * comparable) / n_pairs, disjoint_pairs)


def _r_squared(labels: Array, predictions: Array) -> InfluencedScore | None:
    if not len(labels) or labels.min() == labels.max():
        return None
    errors = np.square(predictions - labels, dtype=np.float64)
    deviations = np.square(labels - labels.mean(), dtype=np.float64)
    unexplained = float(errors.sum() / deviations.sum())
    return InfluencedScore(1 - unexplained, (unexplained * deviations - errors) / deviations.sum())
