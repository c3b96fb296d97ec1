"""A simulation's view of every client, present or not. The round loop never has it, so it steers nothing."""

from dataclasses import dataclass

from ...shared.arrays import Weights
from ...shared.metrics import Tally
from ..federation import Evaluate, Reply, answers
from .local import LocalFederation


@dataclass(frozen=True)
class Observer:
    federation: LocalFederation

    def absent(self, present: list[int]) -> list[int]:
        return sorted(set(range(len(self.federation.clients))) - set(present))

    def validate(self, weights: Weights, clients: list[int]) -> list[Reply]:
        return answers(self.federation, [Evaluate(client, weights, "validation") for client in clients])[0]

    def score_kept(self, weights: Weights, split: str) -> list[Tally]:
        """Each client's tally for the round to report."""
        tasks = [Evaluate(client, weights, split, kept=True) for client in range(len(self.federation.clients))]
        replies, failures = answers(self.federation, tasks)
        if failures:
            raise failures[0].error()
        return [reply.tally for reply in replies]
