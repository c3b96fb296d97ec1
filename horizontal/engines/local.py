"""A federation simulated on this machine."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ...shared.training import Execute
from ..client import Client
from ..federation import Failure, Keep, Reply, Task


@dataclass(frozen=True)
class LocalFederation:
    clients: list[Client]
    execute: Execute
    attendance: Callable[[int], list[int]]

    def present(self, round_: int) -> list[int]:
        return self.attendance(round_)

    def exchange(self, tasks: Sequence[Task]) -> list[Reply | Failure]:
        for task in tasks:
            if isinstance(task, Keep):
                self.clients[task.client].keep()
        work = [task for task in tasks if not isinstance(task, Keep)]
        outcomes = self.execute([self.clients[task.client].job(task) for task in work])
        return [self.clients[task.client].reply(task, outcome) for task, outcome in zip(work, outcomes, strict=True)]
