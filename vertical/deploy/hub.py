"""The server's end of the connections: a stream a party, on which it asks and the party answers."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import Any

import grpc

from ...shared.errors import InputError
from ...shared.tls.credentials import CERTIFICATE, KEY, ROOT, Credentials
from .wire import METHOD, OPTIONS, SERVICE, MalformedError, Message

_FAREWELL = 5  # Seconds.


class DroppedError(Exception):
    """A party is gone until it joins again."""


class Link:
    """One connection of one party. Nothing is read from it but the answer to a question, so it cannot flood."""

    def __init__(self, name: str, context: grpc.ServicerContext, deadline: float) -> None:
        self.name = name
        self.open = True
        self._context = context
        self.deadline = deadline
        self._questions = SimpleQueue[bytes | None]()
        self._answers = SimpleQueue[bytes | None]()
        self._step = 0
        self._asked = ""

    def stream(self, requests: Iterator[bytes]) -> Iterator[bytes]:
        while question := self._questions.get():
            yield question
            self._answers.put(next(requests, None))

    def close(self) -> None:
        self.open = False
        self._questions.put(None)
        self._answers.put(None)

    def ask(self, kind: str, **parts: Any) -> None:
        if self._asked:  # Another party dropped before this one's answer was needed.
            with self.answer():
                pass
        self._step = self._step + 1
        self._asked = kind
        self._questions.put(Message.of(kind, self._step, parts).encode())

    @contextmanager
    def answer(self) -> Iterator[Message]:
        """A flaw that is found while the answer is read costs this party its connection."""
        kind = self._asked
        self._asked = ""
        try:
            data = self._answers.get(timeout=self.deadline)
        except Empty:
            self.close()
            self._context.cancel()
            raise DroppedError(f"{self.name} gave no answer in {self.deadline:g} s.") from None
        if data is None:
            self.close()
            raise DroppedError(f"{self.name} has left, or its connection broke.")
        try:
            if (message := Message.decode(data, self._step)).kind != kind:
                raise MalformedError("it answers another question")
            yield message
        except MalformedError as error:
            raise self.dismiss(f"sent a malformed message: {error}") from None

    def dismiss(self, reason: str) -> DroppedError:
        self.ask("refused", reason=reason)
        self.open = False
        self._questions.put(None)
        return DroppedError(f"{self.name} {reason}.")


class Hub:
    def __init__(self, parties: list[str], deadline: float, say: Callable[[str], None]) -> None:
        self._parties = parties
        self._deadline = deadline
        self._say = say
        self._links = dict[str, Link]()
        self._change = threading.Condition()

    @contextmanager
    def listening(self, address: str, credentials: Credentials) -> Iterator[None]:
        pair = credentials.pem(KEY), credentials.pem(CERTIFICATE)
        tls = grpc.ssl_server_credentials([pair], credentials.pem(ROOT), require_client_auth=True)
        talk = grpc.method_handlers_generic_handler(
            SERVICE, {METHOD: grpc.stream_stream_rpc_method_handler(self._talk)}
        )
        server = grpc.server(ThreadPoolExecutor(2 * len(self._parties) + 4), [talk], options=OPTIONS)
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

    def gather(self) -> list[Link]:
        """Every party's link, once all are there."""
        with self._change:
            told = None
            while missing := [name for name in self._parties if not self._here(name)]:
                if missing != told:
                    self._say(f"Waiting for {', '.join(told := missing)}.")
                self._change.wait(1)
            return [self._links[name] for name in self._parties]

    def end(self, failure: str | None = None) -> None:
        """Send the parties home. Nothing that is left to do needs their answer."""
        links = [link for link in list(self._links.values()) if link.open]
        for link in links:
            link.deadline = _FAREWELL
            with suppress(DroppedError):
                link.ask("end", failure=failure)
        for link in links:
            with suppress(DroppedError), link.answer():
                link.close()

    def _here(self, name: str) -> bool:
        return name in self._links and self._links[name].open

    def _talk(self, requests: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[bytes]:
        common: Any = context.auth_context().get("x509_common_name", [])
        name = b"".join(common).decode(errors="replace")
        if name not in self._parties:
            context.abort(grpc.StatusCode.PERMISSION_DENIED, "not among --parties")
        link = Link(name, context, self._deadline)
        with self._change:
            if self._here(name):
                context.abort(grpc.StatusCode.ALREADY_EXISTS, "already connected")
            if not context.add_callback(link.close):
                return
            self._links[name] = link
            self._change.notify()
        yield from link.stream(requests)
