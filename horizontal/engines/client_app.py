"""The client as a Flower ClientApp."""

from collections.abc import Callable

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from ..federation import Failure, Reply, Request
from ..participants import Participant
from . import messages
from .messages import Payload


def client_app(respond: Callable[[Payload], Payload]) -> ClientApp:
    def handle(message: Message, _: Context) -> Message:
        return Message(respond(Payload.unpack(message.content)).pack(), reply_to=message)

    app = ClientApp()
    for register in (app.train, app.evaluate, app.query):
        register()(handle)
    return app


def answer(
    respond: Callable[[Request, Participant], Reply | Failure], client: Participant, payload: Payload
) -> Payload:
    """Answer the request in a payload, with a function from `ClientRunner.in_this_process`."""
    return messages.from_answer(respond(messages.to_request(payload), client))
