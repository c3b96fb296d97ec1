"""Payloads over Flower's `Grid`: the server's side, and the ClientApp that answers them."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from flwr.app import Array, ArrayRecord, Context, Message, MessageType, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid

from ...shared.errors import FlkitError
from .messages import Payload

_CHECK_SECONDS = 0.02
# Flower drops a message after 12 hours by default, and a client's training may take longer.
_TIME_TO_LIVE_SECONDS = 365 * 86400


@dataclass(frozen=True)
class GridSender:
    """Sends payloads to the nodes of a Flower simulation.

    Attributes:
        nodes: Each client's node id.
        max_pending: How many messages may be under way at once. Each holds a copy of the model.
        interrupted: Set when the run is to stop waiting.
    """

    grid: Grid
    nodes: list[int]
    max_pending: int
    interrupted: threading.Event

    def __call__(self, payloads: Iterable[tuple[int, Payload]]) -> Iterator[Payload]:
        """Yield each client's reply, in the order of the payloads."""
        pending: deque[str] = deque()
        for client, payload in payloads:
            kind = MessageType.TRAIN if payload.header["kind"] == "train" else MessageType.EVALUATE
            message = Message(_to_content(payload), self.nodes[client], kind, ttl=_TIME_TO_LIVE_SECONDS)
            pending.extend(self.grid.push_messages([message]))
            if len(pending) >= self.max_pending:
                yield self._receive(pending.popleft())
        while pending:
            yield self._receive(pending.popleft())

    def _receive(self, message_id: str) -> Payload:
        while not (replies := list(self.grid.pull_messages([message_id]))):
            if self.interrupted.wait(_CHECK_SECONDS):
                raise InterruptedError
        if replies[0].has_error():
            return Payload.of_failure(replies[0].error.reason or "")
        payload = _from_content(replies[0].content)
        if "error" in payload.header:
            raise FlkitError(payload.header["error"])
        return payload


def client_app(respond: Callable[[Payload], Payload]) -> ClientApp:
    """Wrap a function as a ClientApp. A `FlkitError` that it raises ends the run, as on the local engine."""

    def handle(message: Message, _: Context) -> Message:
        try:
            reply = respond(_from_content(message.content))
        except FlkitError as error:
            reply = Payload({"error": str(error)})
        return Message(_to_content(reply), reply_to=message)

    app = ClientApp()
    app.train()(handle)
    app.evaluate()(handle)
    return app


def _to_content(payload: Payload) -> RecordDict:
    block = payload.to_bytes()
    return RecordDict({"payload": ArrayRecord({"block": Array("uint8", (len(block),), "safetensors", block)})})


def _from_content(content: RecordDict) -> Payload:
    return Payload.from_bytes(content.array_records["payload"]["block"].data)
