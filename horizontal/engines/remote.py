"""A federation whose clients are reached by messages: on Flower's simulation engine, or at real sites."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from ...shared.arrays import ArrayTree
from ...shared.errors import describe, printable
from ..federation import Failure, Reply, Request, Train
from . import messages
from .local import BaseFederation
from .messages import Payload


@dataclass(frozen=True)
class RemoteFederation(BaseFederation):
    """Each client's state goes out with its request and comes back with its update, so a checkpoint can hold it.

    Attributes:
        send: Takes a payload for each of some clients, and yields the one that comes back, in the same order.
        check: Raises if a reply, with the client's new state, cannot be the answer to its request.
        site_names: The name of each client, if they are real sites.
    """

    send: Callable[[Iterable[tuple[int, Payload]]], Iterator[Payload]]
    n_classes: int
    check: Callable[[Request, Reply, dict[str, ArrayTree]], None] | None = None
    site_names: Sequence[str] = ()

    def exchange(self, requests: Sequence[Request]) -> Iterator[Reply | Failure]:
        answers = self.send((request.client, self._payload(request)) for request in requests)
        for request, answer in zip(requests, answers, strict=True):
            result = self._read(request, answer)
            if isinstance(result, Failure) and self.site_names:
                result = replace(result, site=self.site_names[request.client])
            yield result

    def _payload(self, request: Request) -> Payload:
        payload = messages.from_request(request)
        payload.arrays["state"] = self.clients[request.client].state
        return payload

    def _read(self, request: Request, answer: Payload) -> Reply | Failure:
        """Turn a payload into the client's answer, and keep the state that comes with an update."""
        if failure := answer.failure(request.client):
            return failure
        state = answer.arrays.get("state", {})
        try:
            reply = messages.to_reply(answer, request, self.n_classes)
            if self.check:
                self.check(request, reply, state)
        except Exception as error:  # It is another party's data, and may be anything.
            return Failure(request.client, malformed(error))
        if isinstance(request, Train):
            self.clients[request.client].state = state
        return reply


def malformed(error: Exception) -> str:
    """Return the reason to record for a reply that could not be read."""
    return printable(f"Its reply was malformed. {describe(error)}")
