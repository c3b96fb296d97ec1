"""The sites as the server sees them: which are there, and a message to each with one back."""

import math
import time
from collections.abc import Callable, Collection, Iterable, Iterator

from ...shared.storage.run_folder import Json
from ..engines.messages import Payload
from ..engines.remote import malformed
from .transport import protocol
from .transport.mailbox import AwakeClock, Mailbox, NoReplyError

_CHECK_SECONDS = 0.05
_ASK_AGAIN_SECONDS = 1.0
# The limit on a site's description of its data, which comes before the model's size is known.
_MAX_DESCRIPTION_BYTES = 2**27


class RemoteSites:
    """Reaches the sites through their mailboxes. A site's client number is its position in `names`.

    Attributes:
        mailboxes: Each site's mailbox, by name, for the HTTPS server.
        setups: What each site needs to take up the run. It goes with every task, since a site may have restarted.
        max_reply_bytes: The size above which a reply is refused.
    """

    def __init__(self, names: list[str], deadline: float, say: Callable[[str], None]) -> None:
        self._deadline = deadline
        self._say = say
        self._clock = AwakeClock()
        self.names = names
        self.everyone = range(len(names))
        self.mailboxes = {name: Mailbox(self._clock) for name in names}
        self.setups: list[Json] = []
        self.max_reply_bytes = _MAX_DESCRIPTION_BYTES

    def available(self, wanted: Collection[int]) -> list[int]:
        """Return those of the wanted clients that take tasks now, in order."""
        return [client for client in sorted(wanted) if self._mailbox(client).is_available()]

    def wait_for(self, wanted: Collection[int], *, at_least: int, patience: float = 0) -> list[int]:
        """Return the available clients once all wanted ones are, or after `patience` seconds once enough are."""
        end = self._clock.now() + patience
        last_missing: list[int] = []
        while True:
            available = self.available(wanted)
            missing = sorted(set(wanted) - set(available))
            out_of_patience = self._clock.now() >= end
            if not missing or (out_of_patience and len(available) >= at_least):
                return available
            if missing != last_missing:
                self._say(f"Waiting for {self.listed(missing)}.")
                last_missing = missing
            time.sleep(_CHECK_SECONDS)

    def ask_all(self, task: Payload, *, at_least: int = 0, patience: float = math.inf) -> dict[str, Payload]:
        """Have every site do a task before the rounds, and return the replies by name, in client order.

        A site that fails is named with the cause, and asked again once it is back. After `patience` seconds,
        `at_least` replies will do.
        """
        end = self._clock.now() + patience
        replies: dict[int, Payload] = {}
        last_missing: set[int] = set()
        while missing := set(self.everyone) - replies.keys():
            asked = self.available(missing)
            for client, reply in zip(asked, self.exchange((client, task) for client in asked), strict=True):
                if failure := reply.failure(client):
                    self._say(f"Site {self.names[client]} did not enrol. {failure.reason}")
                    last_missing = set()
                    time.sleep(_ASK_AGAIN_SECONDS)
                else:
                    replies[client] = reply
            if self._clock.now() >= end and len(replies) >= at_least:
                break
            if not asked:
                if missing != last_missing:
                    self._say(f"Waiting for {self.listed(missing)}.")
                    last_missing = missing
                time.sleep(_CHECK_SECONDS)
        return {self.names[client]: replies[client] for client in sorted(replies)}

    def exchange(self, tasks: Iterable[tuple[int, Payload]]) -> Iterator[Payload]:
        """Send each client its task, and yield the replies in the same order, reading one into memory at a time."""
        clients = []
        for client, task in tasks:
            setup = {"setup": self.setups[client]} if self.setups else {}
            content = Payload(task.header | setup, task.arrays).to_bytes()
            self._mailbox(client).send(content, self.max_reply_bytes)
            clients.append(client)
        for client in clients:
            yield self._receive(client)

    def wait_for_departures(self) -> None:
        """Stay until the sites that have finished have heard so, since a lost response would leave one trying."""
        until = self._clock.now() + protocol.RECOVERY_SECONDS
        for mailbox in self.mailboxes.values():
            mailbox.wait_for_departure(until)

    def listed(self, clients: Iterable[int]) -> str:
        """Return the clients' names, for a message."""
        return ", ".join(self.names[client] for client in sorted(clients))

    def _mailbox(self, client: int) -> Mailbox:
        return self.mailboxes[self.names[client]]

    def _receive(self, client: int) -> Payload:
        try:
            content = self._mailbox(client).receive(self._deadline)
        except NoReplyError as error:
            return Payload.of_failure(str(error), silent=True)
        try:
            return Payload.from_bytes(content)
        except Exception as error:  # It is another party's data, and may be anything.
            return Payload.of_failure(malformed(error))
