"""A federation simulated on this machine."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ...shared.training.jobs import Execute
from ..client import Client
from ..federation import Evaluate, Failure, Keep, Reply, Task, Train


@dataclass(frozen=True)
class Roster(ABC):
    """A federation whose clients' memory is at hand, so that `Keep` reaches the absent too."""

    clients: list[Client]
    attendance: Callable[[int], list[int]]

    def present(self, round_: int) -> list[int]:
        return self.attendance(round_)

    def exchange(self, tasks: Sequence[Task]) -> list[Reply | Failure]:
        for task in tasks:
            if isinstance(task, Keep):
                self.clients[task.client].keep()
        return self.answer([task for task in tasks if not isinstance(task, Keep)])

    @abstractmethod
    def answer(self, tasks: list[Train | Evaluate]) -> list[Reply | Failure]: ...


@dataclass(frozen=True)
class LocalFederation(Roster):
    execute: Execute

    def answer(self, tasks: list[Train | Evaluate]) -> list[Reply | Failure]:
        outcomes = self.execute([self.clients[task.client].job(task) for task in tasks])
        return [self.clients[task.client].reply(task, outcome) for task, outcome in zip(tasks, outcomes, strict=True)]
