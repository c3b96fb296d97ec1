"""`join`: keep a SuperNode going, through the server's restarts, until the run has ended."""

import multiprocessing
import os
import time
from contextlib import suppress
from functools import cache, partial
from multiprocessing.connection import Connection
from pathlib import Path

from ...datasets.loading import holds_tables
from ...shared.errors import FlkitError
from ...shared.options import expanded
from ...shared.parallel.workers import ProcessPool
from ...shared.progress import ProgressDisplay
from ...shared.tls.credentials import Credentials
from ...shared.tls.names import Address
from ..engines.client_app import client_app
from ..models import loading as models
from ..result import Run
from .admission import knock
from .node import run_node
from .site import Site
from .spec import JoinSpec

_PAUSE = 1.0
_MOST_DEATHS = 3


def join(spec: JoinSpec) -> Run:
    credentials = Credentials.load(spec.certs, spec.name)
    address = Address.parse(spec.server)
    site = Site(spec, ProgressDisplay(spec.progress).say)
    deaths = 0
    knock(address, credentials)  # A refusal need not wait for the data.
    if spec.model:
        models.find_factory(spec.model)
    if spec.label or not holds_tables(expanded(str(spec.dataset))):
        site.holding({})
    while True:
        told = cache(lambda why: site.say(f"Waiting for the server at {address}{why and ': '}{why}."))
        while not (node := knock(address, credentials, told)):
            time.sleep(_PAUSE)
        site.say(f"Joined {address} as {spec.name}.")
        ending = _stay(site, address, credentials, node)
        if isinstance(ending, FlkitError):
            raise ending
        if ending:
            run = Run(ending, factory=spec.model)
            if spec.report:
                run.rebuild_report()
            return run
        if (deaths := deaths + 1 if knock(address, credentials) == node else 0) == _MOST_DEATHS:
            raise FlkitError(
                f"This site's node ended {deaths} times while the server was up. It may lack memory, or this "
                "machine's clock may be wrong: it must not be over 5 s ahead of the server's, or 5 minutes behind."
            )


def _stay(site: Site, address: Address, credentials: Credentials, node: str) -> Path | FlkitError | None:
    """Nothing, if the node died or the server is a new one. A SuperNode takes over its process, so it gets its own."""
    news, sender = multiprocessing.Pipe(duplex=False)
    with ProcessPool() as crew, news, sender:
        crew.start(node, partial(_work, site, address, credentials.folder, sender))
        while not news.poll(_PAUSE):
            if crew.wait(0) or knock(address, credentials) not in (node, None):
                break
        ending: Path | FlkitError | None = news.recv() if news.poll() else None
    return ending


def _work(site: Site, address: Address, certs: Path, sender: Connection) -> None:
    def replied() -> None:
        if site.ending:
            sender.send(site.ending)

    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        del os.environ[name]  # The knock went straight to the server, and so must the node.
    with suppress(Exception):  # The next knock tells why.
        run_node(client_app(site), address, Credentials.load(certs, site.spec.name), replied)
    os._exit(1)
