"""`join`: answer the server's tasks with this site's data, until the run has ended."""

from contextlib import ExitStack, closing

from ...shared.errors import FlkitError
from ...shared.progress import ProgressDisplay
from ...shared.tls.credentials import Credentials
from ...shared.tls.names import Address
from ..exact.result import open_run
from ..result import Run
from .site import Site
from .spec import JoinSpec
from .transport.client import ServerConnection


def join(spec: JoinSpec) -> Run:
    """Take part in a run as one site, and return the site's copy of it."""
    credentials = Credentials.load(spec.certs, spec.name)
    say = ProgressDisplay(spec.progress).say
    with ExitStack() as stack:
        with ServerConnection(Address.parse(spec.server), credentials, say) as server:
            # Reading the data may take long, and a refusal need not wait for it.
            server.check_admission()
            site = stack.enter_context(closing(Site(spec, say)))
            while site.outcome is None:
                task_id, task = server.next_task()
                with server.heartbeats():
                    reply = site.respond(task)
                server.send_reply(task_id, reply, last=site.outcome is not None)
        # The connection is closed, so the server neither waits for this nor hears of it.
        if spec.compare_alone:
            site.compare_alone()
    if isinstance(site.outcome, FlkitError):
        raise site.outcome
    run = open_run(site.outcome, spec.model)
    if spec.report:
        run.rebuild_report()
    return run
