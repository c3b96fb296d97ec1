"""The client as a Flower ClientApp."""

from collections.abc import Callable

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from ...shared.training.jobs import Execute
from ..client import Client
from ..federation import Failure
from . import messages
from .messages import Payload


def client_app(respond: Callable[[Payload], Payload]) -> ClientApp:
    def handle(message: Message, _: Context) -> Message:
        return Message(respond(Payload.unpack(message.content)).pack(), reply_to=message)

    app = ClientApp()
    for register in (app.train, app.evaluate, app.query):
        register()(handle)
    return app


def answer(client: Client, execute: Execute, parcel: Payload) -> Payload:
    task = messages.to_task(parcel)
    reply = client.reply(task, execute([client.job(task)])[0])
    return (
        Payload.refusal(reply.reason, blew_up=reply.blew_up)
        if isinstance(reply, Failure)
        else messages.from_reply(reply)
    )
