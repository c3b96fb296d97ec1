"""The client as a Flower ClientApp."""

from collections.abc import Callable

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from ...shared.jobs import Execute
from ..client import Client
from ..federation import Failure
from . import wire
from .wire import Parcel


def client_app(respond: Callable[[Parcel], Parcel]) -> ClientApp:
    def handle(message: Message, _: Context) -> Message:
        return Message(respond(Parcel.unpack(message.content)).pack(), reply_to=message)

    app = ClientApp()
    for register in (app.train, app.evaluate, app.query):
        register()(handle)
    return app


def answer(client: Client, execute: Execute, parcel: Parcel) -> Parcel:
    task = wire.to_task(parcel)
    reply = client.reply(task, execute([client.job(task)])[0])
    return Parcel.refusal(reply.reason, blew_up=reply.blew_up) if isinstance(reply, Failure) else wire.from_reply(reply)
