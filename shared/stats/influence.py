"""Scores together with each row's influence on them, from which their sampling error follows without resampling.

A row's influence is the first-order change in a score that the row accounts for. The influences sum to zero, and the
sum of their squares estimates the score's variance. For the AUC this is DeLong's method.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ..arrays import Array, Rows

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


def survival_pairs(times: Array, events: Array, risks: Array) -> tuple[Array, Array]:
    """Count the concordant and the comparable pairs of Harrell's C-index that each row is in, in O(n log² n) time.

    A row with an event is comparable with each row that was followed for longer, or was censored at the same time.
    The pair is concordant if the first has the higher risk, and a tie in risk counts as half.
    """
    has_event = events > 0
    # A row with an event is comparable with exactly the rows that have a lower place.
    place = 2 * np.unique(-times, return_inverse=True)[1] + has_event
    concordant, comparable = _count_lower(-place[has_event], -risks[has_event], -place, -risks)
    own_concordant, own_comparable = _count_lower(place, risks, place[has_event], risks[has_event])
    concordant[has_event] += own_concordant
    comparable[has_event] += own_comparable
    return concordant, comparable


def _count_lower(places: Array, risks: Array, at_places: Array, at_risks: Array) -> tuple[Array, Array]:
    """For each of the `at_` points, count the rows that are lower in both place and risk, and those lower in place."""
    order = np.argsort(places, kind="stable")
    prefixes = np.searchsorted(places[order], at_places)
    distinct, all_ranks = np.unique(np.concatenate([risks[order], at_risks]), return_inverse=True)
    ranks, at_ranks = np.split(all_ranks, [len(risks)])

    # A prefix is one block of rows for each bit of its length, and a sorted block is searched by bisection.
    lower = np.zeros(len(at_places))
    for bit in range(len(ranks).bit_length()):
        sorted_blocks = np.sort((np.arange(len(ranks)) >> bit) * len(distinct) + ranks)
        has_block = (prefixes >> bit) % 2 == 1
        blocks = (prefixes[has_block] >> bit) - 1
        lower[has_block] += _count_below(sorted_blocks, blocks * len(distinct) + at_ranks[has_block]) - (blocks << bit)
    return lower, prefixes


def _count_below(ascending: Array, values: Array) -> Array:
    """Count the entries below each value. One that equals it counts as half."""
    return np.asarray((ascending.searchsorted(values, "left") + ascending.searchsorted(values, "right")) / 2)


def _auc(is_positive: Array, predictions: Array, blocks: Array) -> InfluencedScore | None:
    def count_pairs(rows: Rows) -> tuple[Array, Array]:
        positive = is_positive[rows]
        scores = predictions[rows]
        negatives_below = _count_below(np.sort(scores[~positive]), scores)
        positives_above = positive.sum() - _count_below(np.sort(scores[positive]), scores)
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
