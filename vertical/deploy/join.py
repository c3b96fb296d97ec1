"""`join`: answer the server, through its restarts and broken connections, until it ends the run."""

import socket
import ssl
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from queue import SimpleQueue

import grpc

from ...shared.errors import FlkitError, InputError, printable
from ...shared.progress import ProgressDisplay
from ...shared.tls.connection_errors import why_unreached
from ...shared.tls.credentials import CERTIFICATE, KEY, ROOT, Credentials
from ...shared.tls.names import Address
from ...shared.training.isolation import seeded
from ..data.sources import Source
from .guest import Guest
from .holding import Holding
from .result import Share
from .seat import unreleased
from .spec import JoinSpec
from .wire import METHOD, OPTIONS, SERVICE, MalformedError, Message

_PAUSE = 0.25
_PATIENCE = 20
_MOST_SNUBS = 3


def join(table: Source, spec: JoinSpec) -> Share:
    credentials = Credentials.load(spec.certs, spec.name)
    address = Address.parse(spec.server)
    knock(address, credentials)  # A refusal need not wait for the data.
    holding = Holding.read(spec.name, table, spec)
    say = ProgressDisplay(spec.progress).say
    said = ""
    if spec.predict is not None:
        holding.to_predict(spec.predict, None)
    with ExitStack() as stack, seeded(0):
        guest = Guest(holding, spec, stack)
        while True:
            if (trouble := knock(address, credentials)) is None:
                try:
                    return _talk(guest, address, credentials, say)
                except grpc.RpcError as error:
                    news = _setback(error, address, spec.name)
            else:
                news = f"Waiting for the server at {address}{trouble and ': '}{trouble}.{unreleased(spec)}"
            if news != said:
                say(said := news)
            time.sleep(_PAUSE)


def knock(address: Address, credentials: Credentials) -> str | None:
    """None if the server is up, or else what is odd, if anything. To gRPC, a refused certificate looks the same."""
    trust = ssl.create_default_context(cadata=credentials.pem(ROOT).decode())
    trust.load_cert_chain(credentials.folder / CERTIFICATE, credentials.folder / KEY)
    trust.set_alpn_protocols(["h2"])
    for _ in range(_MOST_SNUBS):  # A server that is being killed hangs up too, but only once.
        try:
            with (
                socket.create_connection(address, _PATIENCE) as plain,
                trust.wrap_socket(plain, server_hostname=address.host) as tls,
                suppress(ssl.SSLError, ConnectionError),
            ):
                if tls.recv(1):
                    return None
        except (OSError, UnicodeError) as error:
            return why_unreached(error, address)
        time.sleep(_PAUSE)
    raise InputError(
        f"The server at {address} refuses the certificate in {credentials.folder}. Use the --certs of its federation, "
        "and check both machines' clocks."
    )


def _talk(guest: Guest, address: Address, credentials: Credentials, say: Callable[[str], None]) -> Share:
    tls = grpc.ssl_channel_credentials(*map(credentials.pem, (ROOT, KEY, CERTIFICATE)))
    answers = SimpleQueue[bytes | None]()
    # A pool of its own, or this channel would inherit the last one's pause between attempts.
    with grpc.secure_channel(f"dns:///{address}", tls, [*OPTIONS, ("grpc.use_local_subchannel_pool", 1)]) as channel:
        try:
            talk: grpc.StreamStreamMultiCallable[bytes, bytes] = channel.stream_stream(f"/{SERVICE}/{METHOD}")
            for step, data in enumerate(talk(iter(answers.get, None)), start=1):
                message = Message.decode(data, step)
                if step == 1:
                    say(f"Joined {address}.")
                if message.kind == "refused":
                    raise FlkitError(f"The server says that this party {printable(message.facts.get('reason'))}.")
                if message.kind == "end":
                    break
                answers.put(Message.of(message.kind, step, guest.answer(message)).encode())
            else:
                raise grpc.RpcError
        except MalformedError as error:
            raise FlkitError(
                f"The server sent a malformed message: {error}. Check that both run the same flkit."
            ) from None
        finally:
            answers.put(None)
    if message.facts.get("failure") or not guest.seat:
        raise FlkitError(f"The server ended the run. {printable(message.facts.get('failure'))}")
    if guest.predicted:
        say(f"Sent the embeddings of {guest.predicted:,} rows to predict. Only the server gets the predictions.")
    return guest.seat.leave()


def _setback(error: grpc.RpcError, address: Address, name: str) -> str:
    """What to say before trying again, if that can help."""
    code = error.code() if isinstance(error, grpc.Call) else None
    if code == grpc.StatusCode.PERMISSION_DENIED:
        raise InputError(f'The server at {address} refuses the certificate of "{name}". Ask to be in its --parties.')
    if code == grpc.StatusCode.UNIMPLEMENTED:
        raise InputError(f"{address} is not this version's flkit vertical serve. Check --server.")
    if code == grpc.StatusCode.RESOURCE_EXHAUSTED:
        raise FlkitError("The server sent an oversized message. Check that both run the same flkit.")
    if code == grpc.StatusCode.ALREADY_EXISTS:
        return f"The server still has a connection from {name}. Waiting for that to end."
    return f"Lost the server at {address}. Trying again."
