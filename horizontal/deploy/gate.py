"""What the server shows to the network: over TLS, Flower's Fleet API and a way to be admitted to it.

A stock SuperLink has its Control API on the same port, where anyone could start code at the sites. That stays shut.
"""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from flwr.superlink.main import create_app
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from ...shared.errors import InputError
from ...shared.tls.credentials import CERTIFICATE, KEY, Credentials, certificate_problem, name_of
from ...shared.tls.names import Address
from .admission import ADMIT
from .link import Link

_LONGEST_REQUEST = 2**23  # Flower cuts arrays into pieces of 5 MB.


@contextmanager
def listening(link: Link, sites: list[str], address: Address, credentials: Credentials) -> Iterator[None]:
    superlink = create_app()
    superlink.state.linkstate_factory = link.factory
    superlink.state.enable_supernode_auth = True
    config = uvicorn.Config(
        _Gate(superlink, link, sites, credentials.root),
        interface="asgi3",
        lifespan="off",
        log_config=None,
        log_level="critical",
        ssl_keyfile=credentials.folder / KEY,
        ssl_certfile=credentials.folder / CERTIFICATE,
        timeout_graceful_shutdown=1,
    )
    try:
        listener = socket.create_server(address, family=socket.AF_INET6 if ":" in address.host else socket.AF_INET)
    except OSError as error:
        reason = str(error.strerror).partition(" (")[0]
        raise InputError(f"Cannot listen on {address}: {reason}. Choose another --listen.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    with listener:
        thread.start()
        try:
            yield
        finally:
            server.should_exit = True
            thread.join(5)


class _Gate:
    def __init__(self, superlink: ASGIApp, link: Link, sites: list[str], root: x509.Certificate) -> None:
        self._superlink = superlink
        self._link = link
        self._sites = sites
        self._root = root

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        app = self._superlink
        length = request.headers.get("content-length", "")
        if scope["path"] != ADMIT and not scope["path"].startswith("/v1/fleet/"):
            app = Response(status_code=404)
        elif not length.isdecimal() or int(length) > _LONGEST_REQUEST or "transfer-encoding" in request.headers:
            app = Response(status_code=413)
        elif scope["path"] == ADMIT:
            app = self._admit(await request.body())
        await app(scope, receive, send)

    def _admit(self, pem: bytes) -> Response:
        """A certificate is no secret. Flower then checks with every request that its sender has the key."""
        try:
            certificate = x509.load_pem_x509_certificate(pem)
        except ValueError:
            return PlainTextResponse("is missing or damaged", 403)
        if flaw := certificate_problem(certificate, self._root):
            return PlainTextResponse(flaw, 403)
        if (name := name_of(certificate)) not in self._sites:
            return PlainTextResponse("names none of its --sites", 403)
        key = certificate.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
        return PlainTextResponse(str(self._link.admit(self._sites.index(name), key)))
