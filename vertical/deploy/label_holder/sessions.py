"""The label holder's gRPC server, and its session with each party.

A session belongs to one `join` process and outlasts that process's connections. A broken connection therefore only
delays a reply, and the code that waits for the reply does not notice.
"""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import grpc

from ....shared.errors import InputError
from ....shared.tls.credentials import CERTIFICATE, KEY, ROOT, Credentials
from ....shared.training.isolation import paused
from ..messages import (
    DEAD_CONNECTION_SECONDS,
    GOODBYE,
    GRPC_OPTIONS,
    METHOD,
    SERVICE,
    TOKEN_KEY,
    MalformedMessageError,
    Message,
)

# The time that a process without a connection has to come back before another one may take its name.
_RECONNECT_SECONDS = 3.0
# The time that parties have to confirm the end of the run. It covers noticing a dead connection and making a new one.
_END_SECONDS = 12.0
_TICK = 0.25


class PartyDroppedError(Exception):
    """A party's session is over, so the run must wait until that party joins again."""


class PartySession:
    """The requests to one `join` process and its replies.

    The main thread calls `request` and `reply`, and gRPC's threads call `relay`. Nothing is read from a party but the
    reply to a request, so it cannot flood the server.
    """

    def __init__(self, name: str, token: str, deadline: float, say: Callable[[str], None]) -> None:
        self.name = name
        self.token = token
        self.is_closed = False
        self.said_goodbye = False
        self._deadline = deadline
        self._say = say
        self._step = 0
        self._unread_kind: str | None = None
        # This guards the attributes below, and wakes the threads that wait on them.
        self._changed = threading.Condition()
        self._stream: grpc.ServicerContext | None = None
        self._unanswered_request: bytes | None = None
        self._reply: bytes | None = None
        self._refusal: bytes | None = None
        self._signs_of_life = 0

    @property
    def is_connected(self) -> bool:
        return self._stream is not None and not self.is_closed

    def request(self, kind: str, **parts: Any) -> None:
        """Send a request without waiting for its reply."""
        if self._unread_kind:
            # Another party dropped out before this one's last reply was needed.
            self.wait()
        self.request_at_once(kind, **parts)

    def request_at_once(self, kind: str, **parts: Any) -> None:
        """Send a request that takes the place of any earlier one."""
        self._step += 1
        self._unread_kind = kind
        data = Message.from_parts(kind, self._step, parts).encode()
        with self._changed:
            self._unanswered_request = data
            self._reply = None
            self._changed.notify_all()

    @contextmanager
    def reply(self) -> Iterator[Message]:
        """Wait for the reply to the last request. If reading it shows it to be malformed, the party is dismissed."""
        kind = self._unread_kind
        self._unread_kind = None
        # Other threads of the user's program may train meanwhile, and one of them may be the party.
        with paused():
            data = self._wait_for_reply()
        try:
            message = Message.decode(data)
            if message.step != self._step:
                raise MalformedMessageError(f"it is not for step {self._step}")
            if message.kind != kind:
                raise MalformedMessageError("it replies to another request")
            yield message
        except MalformedMessageError as error:
            raise self.dismiss(f"sent a malformed message: {error}") from None

    def wait(self) -> None:
        """Wait for a reply that carries nothing."""
        with self.reply():
            pass

    def dismiss(self, reason: str) -> PartyDroppedError:
        """End the session, tell the party why, and return the error for the caller to raise."""
        with self._changed:
            self._refusal = Message("refused", self._step + 1, {"reason": reason}).encode()
            self.close()
        return PartyDroppedError(f"{self.name} {reason}.")

    def close(self) -> None:
        with self._changed:
            self.is_closed = True
            self._changed.notify_all()

    def is_alive(self) -> bool:
        """Watch the session until it is clear whether its process still runs."""
        seconds_connected = 0.0
        seconds_away = 0.0
        with self._changed:
            signs_before = self._signs_of_life
            while not self.is_closed and seconds_away < _RECONNECT_SECONDS:
                # A connection that outlasts the keepalive pings has a live process at its other end.
                if self._signs_of_life > signs_before or seconds_connected > DEAD_CONNECTION_SECONDS + 2:
                    return True
                if self._stream is None:
                    seconds_away += _wait_a_tick(self._changed)
                else:
                    seconds_connected += _wait_a_tick(self._changed)
        return False

    def relay(self, replies: Iterator[bytes], stream: grpc.ServicerContext) -> Iterator[bytes]:
        """Serve a new connection of this process, starting with any request that has no reply yet."""
        self._attach(stream)
        while request := self._next_request(stream):
            yield request
            reply = next(replies, None)
            if reply is None:
                return
            with self._changed:
                self._signs_of_life += 1
                if reply == GOODBYE:
                    self.said_goodbye = True
                    self.is_closed = True
                elif request is self._unanswered_request:
                    self._unanswered_request = None
                    self._reply = reply
                self._changed.notify_all()
        if self._refusal:
            yield self._refusal

    def _attach(self, stream: grpc.ServicerContext) -> None:
        """Make `stream` the session's connection. The party may notice that the last one is dead before gRPC does."""

        def detach() -> None:
            with self._changed:
                if self._stream is stream:
                    self._stream = None
                self._changed.notify_all()

        with self._changed:
            previous = self._stream
            self._stream = stream
            self._signs_of_life += 1
            self._changed.notify_all()
        if previous:
            previous.cancel()
        if not stream.add_callback(detach):
            detach()

    def _next_request(self, stream: grpc.ServicerContext) -> bytes | None:
        """Wait for a request to send, or return None when `stream` has nothing more to do."""
        with self._changed:
            while self._stream is stream and not self.is_closed:
                if self._unanswered_request:
                    return self._unanswered_request
                self._changed.wait()
        return None

    def _wait_for_reply(self) -> bytes:
        """Return the reply's bytes. Only the time in which the party is connected counts towards its deadline."""
        seconds_connected = 0.0
        seconds_away = 0.0
        told_user = False
        with self._changed:
            while self._reply is None and not self.is_closed and seconds_connected < self._deadline:
                if self._stream is None:
                    seconds_away += _wait_a_tick(self._changed)
                else:
                    seconds_connected += _wait_a_tick(self._changed)
                if seconds_away > _RECONNECT_SECONDS and not told_user:
                    self._say(f"Lost the connection to {self.name}. Waiting for it to come back.")
                    told_user = True
            if self.is_closed:
                raise PartyDroppedError(f"{self.name} has left, or was restarted.")
            if self._reply is not None:
                return self._reply
            stream = self._stream
            self.close()
        if stream:
            stream.cancel()
        raise PartyDroppedError(f"{self.name} gave no reply in {self._deadline:g} s.")


class PartyServer:
    """Admits the parties by their certificates, and keeps one session for each name."""

    def __init__(self, parties: list[str], deadline: float, say: Callable[[str], None]) -> None:
        self._parties = parties
        self._deadline = deadline
        self._say = say
        self._sessions: dict[str, PartySession] = {}
        self._changed = threading.Condition()

    @contextmanager
    def listening(self, address: str, credentials: Credentials) -> Iterator[None]:
        """Accept connections over mutual TLS until the block ends."""
        key_pair = (credentials.pem(KEY), credentials.pem(CERTIFICATE))
        tls = grpc.ssl_server_credentials([key_pair], credentials.pem(ROOT), require_client_auth=True)
        method: grpc.RpcMethodHandler[bytes, bytes] = grpc.stream_stream_rpc_method_handler(self._serve_stream)
        service = grpc.method_handlers_generic_handler(SERVICE, {METHOD: method})
        # Each party may hold a thread for its connection, one for a dead one, and one for a second join.
        threads = ThreadPoolExecutor(3 * len(self._parties) + 4)
        server = grpc.server(threads, [service], options=GRPC_OPTIONS)
        try:
            server.add_secure_port(address, tls)
        except RuntimeError:
            raise InputError(
                f"Cannot listen on {address}: the port is taken, or the host is not this machine. Change --listen."
            ) from None
        server.start()
        try:
            yield
        finally:
            server.stop(0.2).wait()

    def wait_for_all(self) -> list[PartySession]:
        """Return every party's session, in the order of the parties, once all are connected."""
        last_missing: list[str] = []
        with self._changed:
            while missing := [name for name in self._parties if not self._is_connected(name)]:
                if missing != last_missing:
                    self._say(f"Waiting for {', '.join(missing)}.")
                    last_missing = missing
                self._changed.wait(_TICK)
            return [self._sessions[name] for name in self._parties]

    def end_run(self, run_id: str, failure: str | None = None) -> None:
        """Tell the parties that the run is over, and give them a short time to confirm it."""
        told: set[PartySession] = set()
        waited = 0.0
        with self._changed:
            unconfirmed = [name for name, session in self._sessions.items() if not session.is_closed]
            while unconfirmed and waited < _END_SECONDS:
                # A party that is restarted meanwhile has a new session, which must be told too.
                for session in {self._sessions[name] for name in unconfirmed} - told:
                    session.request_at_once("end", run=run_id, failure=failure)
                    told.add(session)
                waited += _wait_a_tick(self._changed)
                unconfirmed = [name for name in unconfirmed if not self._sessions[name].said_goodbye]

    def _is_connected(self, name: str) -> bool:
        return name in self._sessions and self._sessions[name].is_connected

    def _serve_stream(self, replies: Iterator[bytes], stream: grpc.ServicerContext) -> Iterator[bytes]:
        """Serve one connection. gRPC calls this in a thread of its own."""
        common_names: Any = stream.auth_context().get("x509_common_name", [])
        name = b"".join(common_names).decode(errors="replace")
        if name not in self._parties:
            stream.abort(grpc.StatusCode.PERMISSION_DENIED, "not among --parties")
        token = next((str(value) for key, value in stream.invocation_metadata() if key == TOKEN_KEY), "")
        session = self._session_for(name, token)
        if session is None:
            self._say(f"Refused a second join as {name}, since the first is still running.")
            stream.abort(grpc.StatusCode.ALREADY_EXISTS, "already connected")
        stream.send_initial_metadata(((TOKEN_KEY, "accepted"),))
        yield from session.relay(replies, stream)
        with self._changed:
            self._changed.notify_all()

    def _session_for(self, name: str, token: str) -> PartySession | None:
        """Return the session of the process with this token, or None if a live process already has its name."""
        while True:
            with self._changed:
                session = self._sessions.get(name)
                if session is None or session.is_closed:
                    session = PartySession(name, token, self._deadline, self._say)
                    self._sessions[name] = session
                    self._changed.notify_all()
            if session.token == token:
                return session
            if session.is_alive():
                return None
            session.close()


def wait_for_replies(sessions: Iterable[PartySession]) -> None:
    """Wait until each party has carried out its last request."""
    for session in sessions:
        session.wait()


def _wait_a_tick(changed: threading.Condition) -> float:
    """Wait briefly for a change, and return the seconds that passed while this process was running.

    A server that was suspended finds that much time has passed, which must not be held against a party.
    """
    start = time.monotonic()
    changed.wait(_TICK)
    return min(time.monotonic() - start, 2 * _TICK)
