"""A federation over Flower's `Grid`, in a simulation or across a network."""

import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from flwr.app import Message, MessageType
from flwr.common.constant import ErrorCode
from flwr.serverapp import Grid, ServerApp

from ...shared.errors import describe, printable
from ..federation import Failure, Reply, Request, Train
from . import messages
from .local import BaseFederation
from .messages import Payload

_PAUSE = 0.05
_YEAR = 365 * 86400


def server_app(work: Callable[[Grid], None]) -> ServerApp:
    app = ServerApp()
    app.main()(lambda grid, _: work(grid))
    return app


@dataclass(frozen=True)
class Post:
    """A parcel to each of some clients, and one back from each: its answer, or why there is none."""

    grid: Grid
    nodes: Mapping[int, int]
    deadline: float = math.inf
    stopped: threading.Event = field(default_factory=threading.Event)

    def __call__(self, parcels: Mapping[int, Payload]) -> dict[int, Payload]:
        kinds = {"train": MessageType.TRAIN, "evaluate": MessageType.EVALUATE}
        outgoing = {
            client: Message(
                parcel.pack(), self.nodes[client], kinds.get(parcel.head["ask"], MessageType.QUERY), ttl=_YEAR
            )
            for client, parcel in parcels.items()
        }
        self.grid.push_messages(list(outgoing.values()))
        waiting = {message.metadata.message_id: client for client, message in outgoing.items()}
        answers = {}
        end = time.monotonic() + self.deadline
        while waiting and time.monotonic() < end:
            if self.stopped.wait(_PAUSE):
                raise InterruptedError
            for reply in self.grid.pull_messages(list(waiting)):
                answers[waiting.pop(reply.metadata.reply_to_message_id)] = _opened(reply)
        late = Payload.refusal(f"It sent no reply within the --deadline of {self.deadline:g} s.", silent=True)
        return answers | dict.fromkeys(waiting.values(), late)


@dataclass(frozen=True)
class GridFederation(BaseFederation):
    """Each client's state goes out with its request and comes back with its update, so a checkpoint can hold it."""

    post: Callable[[Mapping[int, Payload]], dict[int, Payload]]
    n_classes: int

    def exchange(self, requests: Sequence[Request]) -> Iterator[Reply | Failure]:
        payloads = {request.client: messages.from_request(request) for request in requests}
        for client, payload in payloads.items():
            payload.arrays["state"] = self.clients[client].state
        answers = self.post(payloads)
        for request in requests:
            yield self._read(request, answers.pop(request.client))

    def check(self, request: Request, reply: Reply, answer: Payload) -> None:
        """Raise if the reply cannot be the request's. A simulation's always is."""

    def _read(self, request: Request, answer: Payload) -> Reply | Failure:
        if failure := answer.failure(request.client):
            return failure
        try:
            reply = messages.to_reply(answer, request, self.n_classes)
            self.check(request, reply, answer)
        except Exception as error:  # It is another party's data, and may be anything.
            return Failure(request.client, _malformed(error))
        if isinstance(request, Train):
            self.clients[request.client].state = answer.arrays.get("state", {})
        return reply


def _opened(reply: Message) -> Payload:
    try:
        if reply.has_error():
            return Payload.refusal(reply.error.reason or "", silent=reply.error.code == ErrorCode.NODE_UNAVAILABLE)
        return Payload.unpack(reply.content)
    except Exception as error:
        return Payload.refusal(_malformed(error))


def _malformed(error: Exception) -> str:
    return printable(f"Its reply was malformed. {describe(error)}")
