"""A view of the clients from outside the rounds. The round loop never has it, so it steers nothing."""

from collections.abc import Callable
from dataclasses import dataclass

from ...shared.arrays import Weights
from ...shared.tasks.metrics import MetricSums
from ..federation import Evaluate, Federation, Reply, answers


@dataclass(frozen=True)
class Observer:
    """A simulation's sees every client, present or not. A real one sees those that are `reachable`."""

    federation: Federation
    clients: int
    reachable: Callable[[], list[int]] | None = None

    def absent(self, present: list[int]) -> list[int]:
        return sorted(set(range(self.clients)) - set(present))

    def validate(self, weights: Weights, absent: list[int]) -> list[Reply] | None:
        """What the absent would have scored, if that can be known."""
        if self.reachable:
            return None if absent else []
        return answers(self.federation, [Evaluate(client, weights, "validation") for client in absent])[0]

    def score_kept(self, weights: Weights, split: str) -> list[MetricSums]:
        """Each client's tally for the round to report. That of a site that is away has no rows."""
        asked = self.reachable() if self.reachable else range(self.clients)
        replies, failures = answers(self.federation, [Evaluate(client, weights, split, kept=True) for client in asked])
        if failures and not (self.reachable and replies):
            raise failures[0].error()
        found = {reply.client: reply.tally for reply in replies}
        none = MetricSums(0 * replies[0].tally.confusion, 0)
        return [found.get(client, none) for client in range(self.clients)]
