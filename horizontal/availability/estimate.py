"""What a score is worth while some clients are absent."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ...shared.arrays import Array
from ...shared.tasks.metrics import MetricSums


def estimate_for_all(seen: MetricSums, class_counts: Array) -> MetricSums:
    """Estimate what all clients would have scored, if a class is as hard at the absent ones as at those seen.

    A class that nobody saw counts as wrong, since it is the one that a model forgets. The other metrics, and all
    those of a task without classes, stay those of the rows seen.

    Args:
        seen: The pooled sums of the clients that were present.
        class_counts: Each class's rows at all clients.
    """
    rows_seen = seen.actual
    if np.array_equal(rows_seen, class_counts) or len(class_counts) == 1:
        return seen
    n_classes = len(class_counts)
    evenly_wrong = (1 - np.eye(n_classes)) / (n_classes - 1)
    shares = np.where(rows_seen[:, None], seen.confusion / rows_seen.clip(min=1)[:, None], evenly_wrong)
    totals = {name: total * float(class_counts.sum()) / max(seen.rows, 1) for name, total in seen.totals.items()}
    return replace(MetricSums.from_confusion(shares * class_counts[:, None], totals), histograms=seen.histograms)


@dataclass(frozen=True)
class KnownLosses:
    """The validation loss that each client last reported, summed over its `rows`. Both are 0 until it first does.

    The mean over those present cannot select a round: it is lowest whenever the hardest client is away.
    """

    totals: Array
    rows: Array

    @classmethod
    def of_nobody(cls, n_clients: int) -> Self:
        return cls(np.zeros(n_clients), np.zeros(n_clients, np.int64))

    @property
    def mean(self) -> float:
        """The loss per row, in which an absent client counts as it did when it was last there."""
        return float(self.totals.sum() / self.rows.sum())

    def updated(self, reported: Mapping[int, MetricSums]) -> Self:
        """Return the losses after some clients, by number, have scored a round."""
        totals = self.totals.copy()
        rows = self.rows.copy()
        for client, sums in reported.items():
            totals[client] = sums.totals["loss"]
            rows[client] = sums.rows
        return type(self)(totals, rows)
