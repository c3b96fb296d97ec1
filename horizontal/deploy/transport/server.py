"""The HTTPS server, which shows each site its own mailbox and nothing else."""

import asyncio
import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from http import HTTPStatus
from typing import Any

import uvicorn
from cryptography import x509
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Mount, Route
from uvicorn.protocols.http.h11_impl import H11Protocol

from ....shared.errors import InputError
from ....shared.tls.credentials import Credentials, certificate_problem, name_of
from ....shared.tls.names import Address
from . import protocol
from .mailbox import Mailbox, NameInUseError, TaskWithdrawnError


@contextmanager
def listening(mailboxes: Mapping[str, Mailbox], address: Address, credentials: Credentials) -> Iterator[None]:
    """Serve the sites' mailboxes, by name, from a background thread until the block ends."""
    config = uvicorn.Config(
        _Endpoints(mailboxes, credentials.root).app(),
        http=_ProtocolWithCertificate,
        ws="none",
        loop="asyncio",
        lifespan="off",
        proxy_headers=False,
        server_header=False,
        log_config=None,
        log_level="critical",
        ssl_context_factory=lambda config, default: credentials.server_context(),
        timeout_keep_alive=int(protocol.ABSENCE_SECONDS),
        timeout_graceful_shutdown=1,
    )
    server = uvicorn.Server(config)
    with _bind(address) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield
        finally:
            server.should_exit = True
            thread.join(5)
            for mailbox in mailboxes.values():
                mailbox.on_new_task = None


def _bind(address: Address) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        listener = socket.create_server(address, family=family)
    except OSError as error:
        reason = str(error.strerror).partition(" (")[0]
        raise InputError(f"Cannot listen on {address}: {reason}. Choose another --listen.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class _ProtocolWithCertificate(H11Protocol):
    """Uvicorn's HTTP protocol, which here tells each request whose key the TLS handshake proved."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        encoded = transport.get_extra_info("ssl_object").getpeercert(binary_form=True)
        self._lost_at: float | None = None
        # A new dictionary, since all connections share the one that is there.
        self.app_state = {
            "certificate": x509.load_der_x509_certificate(encoded),
            "seconds_disconnected": self._seconds_disconnected,
        }

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._lost_at = time.monotonic()

    def _seconds_disconnected(self) -> float:
        return 0.0 if self._lost_at is None else time.monotonic() - self._lost_at


class _Endpoints:
    """The requests that `protocol` lists."""

    def __init__(self, mailboxes: Mapping[str, Mailbox], root: x509.Certificate) -> None:
        self._mailboxes = mailboxes
        self._root = root

    def app(self) -> Starlette:
        routes = [
            Route("/admission", self._admission),
            Route("/poll", self._poll, methods=["POST"]),
            Route("/tasks/{task}", self._read_task),
            Route("/heartbeat", self._heartbeat, methods=["POST"]),
            Route("/replies/{task}", self._write_reply, methods=["PUT"]),
            Route("/leave", self._leave, methods=["POST"]),
        ]
        handlers: dict[Any, Callable[..., Response]] = {
            NameInUseError: lambda _, error: JSONResponse({"requests": error.requests}, protocol.NAME_IN_USE),
            TaskWithdrawnError: lambda _, error: Response(status_code=protocol.TASK_WITHDRAWN),
        }
        return Starlette(routes=[Mount(protocol.PATH_PREFIX, routes=routes)], exception_handlers=handlers)

    async def _admission(self, request: Request) -> Response:
        self._authenticate(request)
        return _no_content()

    async def _poll(self, request: Request) -> Response:
        mailbox = self._open_mailbox(request)
        task_sent = asyncio.Event()
        mailbox.on_new_task = partial(asyncio.get_running_loop().call_soon_threadsafe, task_sent.set)
        # A session's first poll returns at once, so that the site can say that it has joined.
        was_available = mailbox.is_available()
        mailbox.ask_for_task()
        if was_available and not mailbox.offered_task():
            with suppress(TimeoutError):
                await asyncio.wait_for(task_sent.wait(), protocol.POLL_SECONDS)
        if offered := mailbox.offered_task():
            task_id, size = offered
            return JSONResponse({"id": task_id, "size": size})
        return _no_content()

    async def _read_task(self, request: Request) -> Response:
        mailbox = self._open_mailbox(request)
        length = min(_number(request, "length"), protocol.MAX_CHUNK_BYTES)
        return Response(mailbox.read_task(request.path_params["task"], _number(request, "offset"), length))

    async def _heartbeat(self, request: Request) -> Response:
        self._open_mailbox(request)
        return _no_content()

    async def _write_reply(self, request: Request) -> Response:
        mailbox = self._open_mailbox(request)
        mailbox.write_reply(
            request.headers[protocol.SESSION_HEADER],
            request.path_params["task"],
            _number(request, "offset"),
            _number(request, "size"),
            await _read_chunk(request),
            last=bool(_number(request, "last")),
        )
        return _no_content()

    async def _leave(self, request: Request) -> Response:
        self._open_mailbox(request).leave()
        return _no_content()

    def _authenticate(self, request: Request) -> Mailbox:
        """Return the mailbox of the site that the connection's certificate names."""
        certificate = request.state.certificate
        # The handshake has checked this too, but a connection can outlast its certificate.
        if problem := certificate_problem(certificate, self._root):
            raise HTTPException(protocol.CERTIFICATE_REFUSED, problem)
        if name_of(certificate) not in self._mailboxes:
            raise HTTPException(protocol.CERTIFICATE_REFUSED, "names none of its --sites")
        return self._mailboxes[name_of(certificate)]

    def _open_mailbox(self, request: Request) -> Mailbox:
        """Return the site's mailbox, if the request is from the session that speaks for the site."""
        mailbox = self._authenticate(request)
        if protocol.SESSION_HEADER not in request.headers:
            raise HTTPException(HTTPStatus.BAD_REQUEST)
        mailbox.note_request(request.headers[protocol.SESSION_HEADER], request.state.seconds_disconnected)
        return mailbox


async def _read_chunk(request: Request) -> bytes:
    """Read a request's body, unless it is too long or breaks off."""
    length = request.headers.get("content-length", "")
    if "transfer-encoding" in request.headers or not length.isdecimal() or int(length) > protocol.MAX_CHUNK_BYTES:
        raise HTTPException(HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
    try:
        return await asyncio.wait_for(request.body(), protocol.ABSENCE_SECONDS)
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(HTTPStatus.SERVICE_UNAVAILABLE, headers={"connection": "close"}) from None


def _number(request: Request, name: str) -> int:
    text = request.query_params.get(name, "")
    if not text.isdecimal() or len(text) > 18:
        raise HTTPException(HTTPStatus.BAD_REQUEST)
    return int(text)


def _no_content() -> Response:
    return Response(status_code=HTTPStatus.NO_CONTENT)
