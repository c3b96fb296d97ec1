"""A party's connection to the server, which can break and be made again without losing any work."""

import secrets
import socket
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

import grpc

from ....shared.errors import FlkitError, InputError, printable
from ....shared.tls.connection_errors import why_unreached
from ....shared.tls.credentials import CERTIFICATE, KEY, ROOT, Credentials
from ....shared.tls.names import Address
from ..messages import GOODBYE, GRPC_OPTIONS, METHOD, SERVICE, TOKEN_KEY, MalformedMessageError, Message

_CONNECT_SECONDS = 5
_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 1.0
# A gRPC server refuses a certificate by hanging up after the handshake, as a broken connection may do too. So it counts
# as a refusal only if it happens this often in a row, at a server that has never accepted the certificate.
_HANG_UPS_FOR_REFUSAL = 12
_HANG_UP_PAUSE = 0.25

_CHANNEL_OPTIONS = [
    *GRPC_OPTIONS,
    # Despite its name, this is how long an attempt to connect may take.
    ("grpc.min_reconnect_backoff_ms", 1000 * _CONNECT_SECONDS),
    # With the shared pool, a new channel would inherit the last one's pause between attempts.
    ("grpc.use_local_subchannel_pool", 1),
]

Replier = Callable[[Message], dict[str, Any]]


class ServerLostError(Exception):
    """The server cannot be reached for now. The text tells the user why."""

    def __init__(self, notice: str, *, was_connected: bool) -> None:
        super().__init__(notice)
        self.was_connected = was_connected


class LabelHolderConnection:
    """Carries the server's requests to a party, and its replies back, over one gRPC stream after another.

    The server knows this process by a random token, and after a break it repeats the request that has no reply yet. If
    only the reply was lost, it is sent again as it was, so no request is carried out twice.
    """

    def __init__(self, address: Address, credentials: Credentials, name: str, say: Callable[[str], None]) -> None:
        self._address = address
        self._credentials = credentials
        self._name = name
        self._say = say
        self._token = secrets.token_hex(16)
        self._certificate_accepted = False
        self._server_was_up = False
        self._failed_attempts = 0
        self._lost_at: float | None = None
        self._last_step = 0
        self._last_request = b""
        self._last_reply = b""
        self._end: Message | None = None

    @property
    def seconds_without_server(self) -> float:
        """How long ago the present series of failed attempts began."""
        return 0.0 if self._lost_at is None else time.monotonic() - self._lost_at

    def next_pause(self) -> float:
        """Return the seconds to wait before the next attempt, which double with each failed one."""
        return min(_FIRST_PAUSE * 2.0 ** min(self._failed_attempts, 10), _LONGEST_PAUSE)

    def probe(self) -> str | None:
        """Try a TLS handshake, since gRPC does not tell a refused certificate from a server that is down.

        Return None if the server is up. Otherwise return what is wrong, which is "" if it just does not listen.
        """
        context = ssl.create_default_context(cadata=self._credentials.pem(ROOT).decode())
        context.load_cert_chain(self._credentials.folder / CERTIFICATE, self._credentials.folder / KEY)
        context.set_alpn_protocols(["h2"])
        for _ in range(_HANG_UPS_FOR_REFUSAL):
            try:
                self._server_was_up = self._server_sends_first_bytes(context)
            except ssl.SSLEOFError:
                return "the connection was closed during the TLS handshake"
            except (OSError, UnicodeError) as error:
                return why_unreached(error, self._address)
            if self._server_was_up:
                self._certificate_accepted = True
                return None
            if self._certificate_accepted:
                return "the connection was closed after the TLS handshake"
            time.sleep(_HANG_UP_PAUSE)
        raise InputError(
            f"The server at {self._address} refuses the certificate in {self._credentials.folder}. Use the --certs of "
            "its federation, and check both machines' clocks."
        )

    def reply_until_end(self, reply_to: Replier) -> Message:
        """Connect once, reply to each request, and return the one that ends the run.

        Raises:
            ServerLostError: The connection failed, and another attempt may help.
        """
        try:
            problem = None if self._server_was_up else self.probe()
            if problem is not None:
                reason = f": {problem}" if problem else ""
                raise ServerLostError(f"Waiting for the server at {self._address}{reason}.", was_connected=False)
            return self._use_stream(reply_to)
        except ServerLostError as error:
            if self._end:
                # The goodbye may have been lost. One more attempt spares the server its wait, if it still listens.
                with suppress(ServerLostError, FlkitError):
                    self._use_stream(reply_to)
                return self._end
            self._server_was_up = error.was_connected
            self._failed_attempts = 0 if error.was_connected else self._failed_attempts + 1
            if error.was_connected or self._lost_at is None:
                self._lost_at = time.monotonic()
            raise

    def _server_sends_first_bytes(self, context: ssl.SSLContext) -> bool:
        """Return whether the server sends its first bytes after the handshake, rather than hanging up."""
        with (
            socket.create_connection(self._address, _CONNECT_SECONDS) as plain,
            context.wrap_socket(plain, server_hostname=self._address.host) as secure,
        ):
            try:
                return bool(secure.recv(1))
            except (ssl.SSLError, ConnectionError):
                return False

    def _use_stream(self, reply_to: Replier) -> Message:
        """Open a stream, and reply on it until the run ends or the stream does."""
        pem = self._credentials.pem
        tls = grpc.ssl_channel_credentials(pem(ROOT), pem(KEY), pem(CERTIFICATE))
        replies = SimpleQueue[bytes | None]()
        with grpc.secure_channel(f"dns:///{self._address}", tls, _CHANNEL_OPTIONS) as channel:
            talk: grpc.StreamStreamMultiCallable[bytes, bytes] = channel.stream_stream(f"/{SERVICE}/{METHOD}")
            requests = talk(iter(replies.get, None), metadata=((TOKEN_KEY, self._token),))
            connected = False
            try:
                connected = any(key == TOKEN_KEY for key, _ in requests.initial_metadata() or ())
                if connected and not self._end:
                    self._say(f"Joined {self._address}.")
                end = self._reply_to_all(requests, replies, reply_to)
                if end:
                    return end
                reason = "it closed the stream"
            except grpc.RpcError as error:
                reason = self._explain(error)
            finally:
                replies.put(None)
        notice = f"Lost the server at {self._address} ({reason}). Trying again."
        raise ServerLostError(notice, was_connected=connected)

    def _reply_to_all(
        self, requests: Iterator[bytes], replies: SimpleQueue[bytes | None], reply_to: Replier
    ) -> Message | None:
        """Return the request that ends the run, or None if the stream closes before it comes."""
        for data in requests:
            if data != self._last_request:
                try:
                    request = self._handle_request(data, reply_to)
                except Exception:
                    with suppress(grpc.RpcError):
                        _say_goodbye(requests, replies)
                    raise
                if request.kind == "end":
                    self._end = request
                    _say_goodbye(requests, replies)
                    return request
            replies.put(self._last_reply)
        return None

    def _handle_request(self, data: bytes, reply_to: Replier) -> Message:
        """Work out the reply to a new request, and keep it in case the request is repeated."""
        try:
            request = Message.decode(data)
            if request.kind == "refused":
                raise FlkitError(f"The server says that this party {printable(request.values.get('reason'))}.")
            if request.kind == "end":
                return request
            # The count starts again when the server has restarted, or has dropped this party.
            if request.step not in (1, self._last_step + 1):
                raise MalformedMessageError(f"it is not for step {self._last_step + 1}")
            self._last_reply = Message.from_parts(request.kind, request.step, reply_to(request)).encode()
        except MalformedMessageError as error:
            raise FlkitError(
                f"The server sent a malformed message: {error}. Check that both run the same flkit."
            ) from None
        self._last_request = data
        self._last_step = request.step
        return request

    def _explain(self, error: grpc.RpcError) -> str:
        """Return gRPC's account of an error that another attempt may cure, and raise for any other."""
        code = error.code()
        account = f"gRPC {code.name}: {printable(error.details())}"
        server = f"The server at {self._address}"
        if code == grpc.StatusCode.PERMISSION_DENIED:
            raise InputError(f'{server} refuses the certificate of "{self._name}". Ask to be in its --parties.')
        if code == grpc.StatusCode.ALREADY_EXISTS:
            raise InputError(
                f'{server} already works with another join as "{self._name}". Leave that one running, or stop it and '
                "run this command again."
            )
        if code == grpc.StatusCode.UNIMPLEMENTED:
            raise InputError(
                f"{self._address} is not this version's flkit vertical serve. Check --server, and that both run the "
                "same flkit."
            )
        if code == grpc.StatusCode.RESOURCE_EXHAUSTED:
            raise FlkitError(f"A message was too large ({account}). Check that both run the same flkit.")
        return account


def _say_goodbye(requests: Iterator[bytes], replies: SimpleQueue[bytes | None]) -> None:
    """Tell the server not to wait for this process, and keep the stream open until the server has read that."""
    replies.put(GOODBYE)
    next(requests, None)
