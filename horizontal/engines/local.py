"""A federation that is simulated on this machine."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from ...shared.training.parallel import Stream
from ..federation import Failure, Reply, Request
from ..participants import ClientRunner, Participant


@dataclass(frozen=True)
class BaseFederation:
    """A federation whose server holds the clients' state, or IDs for it, so that `select` reaches the absent too."""

    clients: list[Participant]
    attendance: Callable[[int], list[int]]

    def present(self, round_: int) -> list[int]:
        return self.attendance(round_)

    def select(self, clients: Iterable[int]) -> None:
        for client in clients:
            self.clients[client].select()


@dataclass(frozen=True)
class LocalFederation(BaseFederation):
    """Answers requests in this machine's workers."""

    runner: ClientRunner
    stream: Stream

    def exchange(self, requests: Sequence[Request]) -> Iterator[Reply | Failure]:
        return self.runner.answer(((request, self.clients[request.client]) for request in requests), self.stream)
