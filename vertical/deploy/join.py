"""The `join` command of a feature party. It replies to the server, through outages and restarts, until the run ends."""

import math
import time
from contextlib import closing

from ...shared.errors import FlkitError, printable
from ...shared.progress import ProgressDisplay
from ...shared.tls.credentials import Credentials
from ...shared.tls.names import Address
from ..data.sources import TableSource
from .local_table import LocalTable
from .party.connection import LabelHolderConnection, ServerLostError
from .party.consent import require_way_to_consent
from .party.handler import RequestHandler
from .party.run import find_run_awaiting_end
from .result import PartyResult
from .spec import VerticalJoinSpec

# A server that has finished stops listening. So a party that has done its work but missed the end of the run waits only
# this many seconds: longer if it lost the server just now, and briefly if it was itself restarted.
_END_WAIT = 60.0
_END_WAIT_AFTER_RESTART = 10.0


def join(source: TableSource, spec: VerticalJoinSpec) -> PartyResult:
    """Take part in the server's run with the table in `source`, and return this party's result."""
    credentials = Credentials.load(spec.certs, spec.name)
    require_way_to_consent(spec)
    say = ProgressDisplay(spec.progress).say
    connection = LabelHolderConnection(Address.parse(spec.server), credentials, spec.name, say)
    # A refused certificate is reported at once, without waiting for a large table to be read.
    connection.probe()
    table = LocalTable.read(spec.name, source, spec)
    if spec.predict is not None:
        table.read_new_rows(spec.predict, None)

    with closing(RequestHandler(table, spec)) as handler:
        interrupted_run = find_run_awaiting_end(table, spec)
        last_notice = ""
        while True:
            try:
                end = connection.reply_until_end(handler.reply)
                break
            except ServerLostError as error:
                if str(error) != last_notice or error.was_connected:
                    last_notice = str(error)
                    say(last_notice)
            if connection.seconds_without_server > _seconds_to_wait(handler, interrupted_run):
                return _finish_without_server(handler, interrupted_run)
            time.sleep(connection.next_pause())

        failure = end.values.get("failure")
        if failure:
            if handler.run:
                handler.run.stop_awaiting_end()
            raise FlkitError(f"The server ended the run. {printable(failure)}")
        if handler.predicted_rows:
            say(
                f"Sent the embeddings of {handler.predicted_rows:,} rows to predict. "
                "Only the server gets the predictions."
            )
        return handler.open_run(end.values.get("run")).finish(confirmed=True)


def _seconds_to_wait(handler: RequestHandler, interrupted_run: str | None) -> float:
    """Return how long to wait for a server that cannot be reached. While work remains, there is no limit."""
    if handler.run:
        return _END_WAIT if handler.run.is_awaiting_end else math.inf
    return _END_WAIT_AFTER_RESTART if interrupted_run else math.inf


def _finish_without_server(handler: RequestHandler, interrupted_run: str | None) -> PartyResult:
    run = handler.run or handler.open_run(interrupted_run)
    ProgressDisplay(True).say(
        f"The server no longer listens, and its word that the run has ended never arrived. {run.folder.path} has this "
        "party's trained encoder. If the server still waits for this party, run the same command again."
    )
    return run.finish(confirmed=False)
