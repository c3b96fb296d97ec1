"""Which clients are available in a simulated round, and how many of them train."""

from dataclasses import dataclass
from typing import Self

from ...shared import seeds
from ...shared.errors import InputError
from .windows import Window

_MOST_SHAPLEY_CLIENTS = 100


@dataclass(frozen=True)
class Attendance:
    """The availability of a run's clients, round by round.

    Attributes:
        clients: The number of clients.
        windows: For each client that is not always available, the spans of rounds in which it is.
        dropout: The chance that a scheduled client is absent from a round.
        quorum: The fewest updates that a round needs.
        fraction: The share of those present that train.
    """

    clients: int
    windows: dict[int, list[Window]]
    dropout: float = 0.0
    seed: int = 0
    quorum: int = 1
    fraction: float = 1.0

    def checked(self, rounds: int, *, shapley: bool) -> Self:
        """Return this schedule, or raise an `InputError` if a run cannot follow it."""
        highest = max(self.windows, default=0)
        if highest >= self.clients:
            raise InputError(f"--available names client {highest}, and clients run from 0 to {self.clients - 1}.")
        arrivals = {1.0} | {first for spans in self.windows.values() for first, _ in spans if first <= rounds}
        if all(len(self.scheduled(round_)) < self.quorum for round_ in arrivals):
            raise InputError(
                f"No round would have the {self.quorum} of {self.clients} clients that it needs. "
                "Lower --quorum, or widen --available."
            )
        cohort = self.cohort_size(self.clients)
        if shapley and cohort > _MOST_SHAPLEY_CLIENTS:
            raise InputError(
                f"--shapley takes at most {_MOST_SHAPLEY_CLIENTS} clients per round, not {cohort}. Lower --fraction."
            )
        return self

    def cohort_size(self, present: int) -> int:
        """Return how many clients train in a round in which so many are present."""
        return min(max(self.quorum, int(self.fraction * present + 0.5)), present)

    def scheduled(self, round_: float) -> list[int]:
        """Return the clients whose windows include this round."""
        away = {
            client
            for client, spans in self.windows.items()
            if not any(first <= round_ <= last for first, last in spans)
        }
        return [client for client in range(self.clients) if client not in away]

    def __call__(self, round_: int) -> list[int]:
        """Return the clients that are present. All of them are in round 0.

        Who drops out depends on the seed and the round alone, so that runs with one seed stay paired.
        """
        if round_ == 0:
            return list(range(self.clients))
        stays = seeds.rng(self.seed, "dropout", round_).random(self.clients) >= self.dropout
        return [client for client in self.scheduled(round_) if stays[client]]
