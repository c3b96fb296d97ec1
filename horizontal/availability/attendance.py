"""Who is there in a simulated round, and what a score is worth while someone is not."""

from dataclasses import dataclass

import numpy as np

from ...shared import seeds
from ...shared.arrays import Array
from ...shared.errors import InputError
from ...shared.tasks.metrics import MetricSums
from ..spec import Spec
from .windows import by_client

_MOST_PLAYERS = 100


@dataclass(frozen=True)
class Attendance:
    clients: int
    windows: dict[int, list[tuple[float, float]]]
    dropout: float = 0.0
    seed: int = 0

    @classmethod
    def of(cls, spec: Spec, clients: int) -> "Attendance":
        """A baseline has no federation to be absent from."""
        if spec.is_baseline:
            return cls(clients, {})
        attendance = cls(clients, by_client(spec.available), spec.dropout, spec.seed)
        if (highest := max(attendance.windows, default=0)) >= clients:
            raise InputError(f"--available names client {highest}, and clients run from 0 to {clients - 1}.")
        if all(len(attendance.scheduled(round_)) < spec.fewest_updates for round_ in attendance.changes(spec.rounds)):
            raise InputError(
                f"No round would have the {spec.fewest_updates} of {clients} clients that it needs. "
                "Lower --quorum, or widen --available."
            )
        if spec.shapley and (cohort := spec.cohort_size(clients)) > _MOST_PLAYERS:
            raise InputError(
                f"--shapley takes {_MOST_PLAYERS} clients a round at most, not {cohort}. Lower --fraction."
            )
        return attendance

    def scheduled(self, round_: float) -> list[int]:
        away = {c for c, spans in self.windows.items() if not any(first <= round_ <= last for first, last in spans)}
        return [client for client in range(self.clients) if client not in away]

    def changes(self, rounds: int) -> set[float]:
        """The rounds in which someone may arrive."""
        return {1.0} | {first for spans in self.windows.values() for first, _ in spans if first <= rounds}

    def __call__(self, round_: int) -> list[int]:
        """All enrol in round 0. Who drops out depends on the seed and the round alone, so runs stay paired."""
        if round_ == 0:
            return list(range(self.clients))
        stays = seeds.rng(self.seed, "dropout", round_).random(self.clients) >= self.dropout
        return [client for client in self.scheduled(round_) if stays[client]]


def estimate(seen: MetricSums, census: Array) -> MetricSums:
    """What all clients would have scored, if a class is as hard at the absent ones as at those `seen`.

    `census` has each class's rows at all clients. A class that nobody saw counts as wrong, since it is the one that a
    model forgets. The loss stays the mean of those seen.
    """
    counted = seen.confusion.sum(axis=1)
    if np.array_equal(counted, census):
        return seen
    wrong = (1 - np.eye(len(census))) / (len(census) - 1)
    shares = np.where(counted[:, None], seen.confusion / counted.clip(min=1)[:, None], wrong)
    return MetricSums(shares * census[:, None], seen.total_loss * float(census.sum()) / max(seen.rows, 1))
