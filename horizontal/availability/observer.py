"""Scoring absent clients and test rows outside the round loop, so that those scores cannot affect training."""

from collections.abc import Callable
from dataclasses import dataclass

from ...shared.arrays import Weights
from ...shared.tasks.metrics import MetricSums
from ..federation import Evaluate, Federation, Reply, collect


@dataclass(frozen=True)
class Observer:
    """Scores absent clients, and the test rows at the end.

    In a simulation it sees every client, present or not. In a real federation it sees those that are `reachable`.
    """

    federation: Federation
    clients: int
    reachable: Callable[[], list[int]] | None = None

    def absent(self, present: list[int]) -> list[int]:
        return sorted(set(range(self.clients)) - set(present))

    def validate(self, round_: int, weights: Weights, absent: list[int]) -> list[Reply] | None:
        """Return what the absent clients would have scored, or None if that cannot be known."""
        if self.reachable:
            return None if absent else []
        replies, _ = collect(self.federation, [Evaluate(client, round_, weights, "validation") for client in absent])
        return replies

    def score_selected(self, round_: int, weights: Weights, split: str) -> list[Reply]:
        """Return each client's scores for the round that the run reports. Those of a site that is away have no rows."""
        asked = self.reachable() if self.reachable else range(self.clients)
        requests = [Evaluate(client, round_, weights, split, selected=True) for client in asked]
        replies, failures = collect(self.federation, requests)
        if failures and not (self.reachable and replies):
            raise failures[0].error()
        by_client = {reply.client: reply for reply in replies}
        no_rows = MetricSums(replies[0].sums.n_classes)
        return [by_client.get(client) or Reply(client, no_rows) for client in range(self.clients)]
