"""A site's connection to the server, which repeats each request until it gets through."""

import math
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from typing import NoReturn, Self

import httpx
from pydantic import BaseModel, Field, ValidationError

from ....shared.errors import InputError, printable
from ....shared.tls.connection_errors import why_unreached
from ....shared.tls.credentials import Credentials
from ....shared.tls.names import Address
from . import protocol

_FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 1.0
_MIN_CHUNK_BYTES = 2**14
_FIRST_CHUNK_BYTES = 2**18
# How long a site that has finished keeps trying to say so. The server may be gone for good.
_LAST_REPLY_SECONDS = 30.0


class _TaskOffer(BaseModel):
    id: str = Field(pattern="^[0-9a-f]{32}$")
    size: int = Field(ge=0)


class _OtherSession(BaseModel):
    requests: int


class _UnreachableError(Exception):
    """A request did not get through. The message is a hint for the user, or empty."""


class _ChunkSize:
    """The size of the next chunk, chosen so that it takes about a second, however slow or lossy the line is."""

    def __init__(self) -> None:
        self.bytes = _FIRST_CHUNK_BYTES

    @contextmanager
    def adapting(self, length: int) -> Iterator[None]:
        """Learn from the transfer of `length` bytes that the block makes."""
        began = time.monotonic()
        try:
            yield
        except _UnreachableError:
            self.bytes = max(self.bytes // 4, _MIN_CHUNK_BYTES)
            raise
        if length == self.bytes and time.monotonic() - began < 1:
            self.bytes = min(2 * self.bytes, protocol.MAX_CHUNK_BYTES)


class ServerConnection:
    """Fetches tasks and sends replies, through any number of network faults and restarts of the server.

    Example:
        with ServerConnection(address, credentials, print) as server:
            task_id, task = server.next_task()
            with server.heartbeats():
                reply = work_on(task)
            server.send_reply(task_id, reply)
    """

    def __init__(self, address: Address, credentials: Credentials, say: Callable[[str], None]) -> None:
        self._address = address
        self._credentials = credentials
        self._say = say
        self._session_id = secrets.token_hex(16)
        # An httpx.Client would log every request, and follow the environment's proxy settings.
        self._transport = httpx.HTTPTransport(verify=credentials.client_context())
        # A line is often much slower in one direction.
        self._download_chunk = _ChunkSize()
        self._upload_chunk = _ChunkSize()
        self._has_joined = False
        self._other_session_requests: int | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        with self._transport, suppress(_UnreachableError, InputError):
            if self._has_joined:
                self._request("POST", "/leave", timeout=protocol.POLL_SECONDS)

    def check_admission(self) -> None:
        """Raise if the server is up and will never let this site in."""
        with suppress(_UnreachableError):
            self._request("GET", "/admission")

    def next_task(self) -> tuple[str, bytes]:
        """Wait for a task, however long it takes, and return its id and its content."""
        while True:
            response = self._retry(lambda: self._request("POST", "/poll"))
            if not self._has_joined:
                self._has_joined = True
                self._say(f"Joined {self._address} as {self._credentials.name}.")
            if response.status_code == HTTPStatus.OK:
                offer = self._parse(response, _TaskOffer)
                content = self._download(offer)
                if content is not None:
                    return offer.id, content

    def send_reply(self, task_id: str, content: bytes, *, last: bool = False) -> None:
        """Upload a reply, unless the server no longer wants it. `last` says that this site takes no more tasks."""
        offset = 0

        def send_chunk() -> httpx.Response:
            nonlocal offset
            chunk = content[offset : offset + self._upload_chunk.bytes]
            query = {"offset": offset, "size": len(content), "last": int(last)}
            with self._upload_chunk.adapting(len(chunk)):
                response = self._request("PUT", f"/replies/{task_id}", query, chunk)
            offset += len(chunk)
            return response

        with suppress(_UnreachableError):
            while True:
                response = self._retry(send_chunk, _LAST_REPLY_SECONDS if last else math.inf)
                if offset == len(content) or response.status_code == protocol.TASK_WITHDRAWN:
                    return

    @contextmanager
    def heartbeats(self) -> Iterator[None]:
        """Show the server that this site is alive while the block runs."""
        done = threading.Event()

        def beat() -> None:
            pause = protocol.POLL_SECONDS
            while not done.wait(pause):
                try:
                    self._request("POST", "/heartbeat")
                    pause = protocol.POLL_SECONDS
                except (_UnreachableError, InputError):  # A lasting problem is reported when the reply is sent.
                    pause = min(_LONGEST_PAUSE_SECONDS, protocol.POLL_SECONDS)

        thread = threading.Thread(target=beat, daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
        thread.join()

    def _download(self, offer: _TaskOffer) -> bytes | None:
        """Return a task's content, or None if the server withdraws it."""
        content = bytearray()

        def fetch_chunk() -> httpx.Response:
            length = min(self._download_chunk.bytes, offer.size - len(content))
            with self._download_chunk.adapting(length):
                return self._request("GET", f"/tasks/{offer.id}", {"offset": len(content), "length": length})

        while len(content) < offer.size:
            response = self._retry(fetch_chunk)
            if response.status_code == protocol.TASK_WITHDRAWN:
                return None
            content += response.content
        return bytes(content)

    def _retry(self, request: Callable[[], httpx.Response], patience: float = math.inf) -> httpx.Response:
        """Repeat a request until the server answers it, or for `patience` seconds."""
        began = time.monotonic()
        pause = _FIRST_PAUSE_SECONDS
        hints_shown: set[str] = set()
        while True:
            try:
                response = request()
            except _UnreachableError as error:
                waited = time.monotonic() - began
                if waited > patience:
                    raise
                hint = str(error)
                # A single fault in the middle of a run is not worth a line.
                if hint not in hints_shown and (not self._has_joined or waited > protocol.RECOVERY_SECONDS):
                    hints_shown.add(hint)
                    ending = f": {hint}." if hint else "."
                    self._say(f"Waiting for the server at {self._address}{ending}")
                time.sleep(pause)
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
                continue
            if hints_shown and self._has_joined:
                self._say(f"The server at {self._address} is back.")
            return response

    def _request(
        self,
        method: str,
        path: str,
        query: dict[str, int] | None = None,
        content: bytes = b"",
        timeout: float | None = None,
    ) -> httpx.Response:
        """Make one request. Raise `_UnreachableError` if it is worth repeating, and `InputError` if not."""
        request = httpx.Request(
            method,
            f"https://{self._address}{protocol.PATH_PREFIX}{path}",
            params=query,
            content=content,
            headers={protocol.SESSION_HEADER: self._session_id},
            extensions={"timeout": httpx.Timeout(timeout or protocol.STALL_SECONDS).as_dict()},
        )
        try:
            response = self._transport.handle_request(request)
            response.read()
        except (httpx.RequestError, UnicodeError) as error:
            # The server drops an expired certificate without a word, which looks like a network fault.
            self._credentials.require_valid()
            raise _UnreachableError(self._hint(error)) from None
        self._check_status(response)
        return response

    def _hint(self, error: BaseException) -> str:
        """Explain a failed request. Before the site has joined, raise if the server's certificate is wrong."""
        cause = error
        while not isinstance(cause, OSError | UnicodeError):
            earlier = cause.__cause__ or cause.__context__
            if earlier is None:
                return ""
            cause = earlier
        try:
            return why_unreached(cause, self._address)
        except InputError:
            if not self._has_joined:
                raise
            # A network's login page can stand in for every server for a while.
            return "what answers there has another certificate"

    def _check_status(self, response: httpx.Response) -> None:
        status = response.status_code
        if status == protocol.CERTIFICATE_REFUSED:
            raise InputError(
                f"The server at {self._address} refuses the certificate in {self._credentials.folder}, "
                f"which {printable(response.text)}."
            )
        if status == protocol.NAME_IN_USE:
            self._wait_for_name(self._parse(response, _OtherSession).requests)
        self._other_session_requests = None
        if response.is_server_error:
            raise _UnreachableError("")
        if not response.is_success and status != protocol.TASK_WITHDRAWN:
            raise self._wrong_server()

    def _wait_for_name(self, requests: int) -> NoReturn:
        """Give up if the session that has this site's name proves to be alive, and otherwise ask again."""
        # The count starts again when the server does.
        if self._other_session_requests is None or requests < self._other_session_requests:
            self._other_session_requests = requests
        # One more request may have been under way when that session was killed.
        if requests > self._other_session_requests + 1:
            raise InputError(
                f'Another flkit horizontal join is connected to {self._address} as "{self._credentials.name}". '
                "Stop that one first, or join under this site's own name."
            )
        raise _UnreachableError("an earlier join under this name may still be running")

    def _parse[Parsed: BaseModel](self, response: httpx.Response, model: type[Parsed]) -> Parsed:
        try:
            return model.model_validate_json(response.content)
        except ValidationError:
            raise self._wrong_server() from None

    def _wrong_server(self) -> InputError:
        return InputError(
            f"{self._address} is not a server of flkit horizontal serve, or has another version of flkit. "
            "Check --server, and install the same version on both."
        )
