"""The server's state for one site: which session speaks for it, its current task, and the reply so far."""

import secrets
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from tempfile import SpooledTemporaryFile

from ....shared.errors import FlkitError
from . import protocol

# Larger messages wait on disk, so that the server's memory does not grow with the number of sites.
_MAX_BYTES_IN_MEMORY = 2**18
_CHECK_SECONDS = 0.2
_LONGEST_STEP_SECONDS = 1.0


class NoReplyError(Exception):
    """A task will get no reply. The message says why, as a sentence about the site."""


class TaskWithdrawnError(Exception):
    """The server no longer waits for the task that a site asks about."""


class NameInUseError(Exception):
    """Another session speaks for this site. `requests` counts that session's requests, and rises while it lives."""

    def __init__(self, requests: int) -> None:
        super().__init__(requests)
        self.requests = requests


class AwakeClock:
    """A clock that stands still while this process does, so that sites are not blamed for a paused server.

    Whoever waits reads it several times a second. A longer gap between two readings is therefore a pause.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._last_reading = time.monotonic()
        self._seconds = 0.0

    def now(self) -> float:
        with self._lock:
            reading = time.monotonic()
            self._seconds += min(reading - self._last_reading, _LONGEST_STEP_SECONDS)
            self._last_reading = reading
            return self._seconds


@dataclass
class _Session:
    """One `join` command, as the server sees it."""

    id: str
    heard_at: float
    seconds_disconnected: Callable[[], float]
    requests: int = 0
    wants_tasks: bool = False
    is_ending: bool = False
    has_left: bool = False


class _PendingTask:
    """A task, and as much of its reply as has arrived."""

    def __init__(self, content: bytes, sent_at: float, max_reply_bytes: int) -> None:
        self.id = secrets.token_hex(16)
        self.size = len(content)
        self.sent_at = sent_at
        self.max_reply_bytes = max_reply_bytes
        self.received = 0
        self.is_answered = False
        self.error: Exception | None = None
        # The reply follows the task in one file, which has no name and goes when it is closed.
        self.file = SpooledTemporaryFile(_MAX_BYTES_IN_MEMORY)  # noqa: SIM115
        self.write(0, content)

    @property
    def is_open(self) -> bool:
        return not self.is_answered and self.error is None

    def read(self, position: int, length: int) -> bytes:
        self.file.seek(position)
        return self.file.read(length)

    def write(self, position: int, content: bytes) -> None:
        try:
            self.file.seek(position)
            self.file.write(content)
            self.file.flush()
        except OSError as error:
            self.error = FlkitError(
                f"The server cannot keep a message in its temporary folder: {error.strerror}. "
                "Make room there, or set TMPDIR to another folder."
            )


class Mailbox:
    """Holds one task at a time for one site. The round loop and the HTTPS server use it from different threads."""

    def __init__(self, clock: AwakeClock) -> None:
        self._clock = clock
        self._changed = threading.Condition()
        self._session: _Session | None = None
        self._task: _PendingTask | None = None
        self.on_new_task: Callable[[], object] | None = None

    # The round loop's side.

    def is_available(self) -> bool:
        """Say whether the site should be given tasks. A short silence does not count against it."""
        with self._changed:
            return self._session is not None and self._session.wants_tasks and not self._is_lost()

    def send(self, content: bytes, max_reply_bytes: int) -> None:
        """Offer a task in place of any earlier one, so that a late reply is never taken for a timely one."""
        task = _PendingTask(content, self._clock.now(), max_reply_bytes)
        with self._changed:
            self._withdraw_task()
            self._task = task
        if wake_poll := self.on_new_task:
            wake_poll()

    def receive(self, deadline: float) -> bytes:
        """Wait for the reply until `deadline` seconds after the task was sent, or raise `NoReplyError`."""
        with self._changed:
            task = self._task
            assert task is not None, "No task was sent."
            try:
                while task.is_open:
                    self._raise_if_given_up(task, deadline)
                    self._changed.wait(_CHECK_SECONDS)
                if task.error:
                    raise task.error
                return task.read(task.size, task.received)
            finally:
                self._withdraw_task()

    def wait_for_departure(self, until: float) -> None:
        """Wait for a site that has sent its last reply to leave. Until then, it may not know that the reply came."""
        with self._changed:
            session = self._session
            while session and session.is_ending and not session.has_left and self._clock.now() < until:
                self._changed.wait(_CHECK_SECONDS)

    def _raise_if_given_up(self, task: _PendingTask, deadline: float) -> None:
        if self._session is None or self._session.has_left:
            raise NoReplyError("It was stopped before it had replied.")
        if self._is_lost():
            raise NoReplyError("Its connection was lost.")
        if self._clock.now() - task.sent_at > deadline:
            # A site that hangs costs one deadline, and not one in every round.
            self._session.wants_tasks = False
            raise NoReplyError(f"It sent no reply within the --deadline of {deadline:g} s.")

    def _is_lost(self) -> bool:
        return self._session is None or self._clock.now() - self._session.heard_at > protocol.ABSENCE_SECONDS

    def _withdraw_task(self) -> None:
        if self._task:
            self._task.file.close()
        self._task = None

    # The site's side.

    def note_request(self, session_id: str, seconds_disconnected: Callable[[], float]) -> None:
        """Record that a session is alive, or raise `NameInUseError` if another one speaks for the site."""
        with self._changed:
            now = self._clock.now()
            if self._session is None or self._session.id != session_id:
                if self._session and not _can_be_replaced(self._session, now):
                    raise NameInUseError(self._session.requests)
                self._start_session(_Session(session_id, now, seconds_disconnected))
            assert self._session is not None
            self._session.heard_at = now
            self._session.seconds_disconnected = seconds_disconnected
            self._session.requests += 1

    def ask_for_task(self) -> None:
        """Record that the site is idle."""
        with self._changed:
            if self._session and not self._session.is_ending:
                self._session.wants_tasks = True

    def offered_task(self) -> tuple[str, int] | None:
        """Return the id and the size of the task that waits for a reply, if there is one."""
        with self._changed:
            return (self._task.id, self._task.size) if self._task and self._task.is_open else None

    def read_task(self, task_id: str, offset: int, length: int) -> bytes:
        with self._changed:
            task = self._open_task(task_id)
            offset = min(offset, task.size)
            return task.read(offset, min(length, task.size - offset))

    def write_reply(self, session_id: str, task_id: str, offset: int, size: int, chunk: bytes, *, last: bool) -> None:
        """Store a chunk of a reply of `size` bytes. A chunk that is sent again only overwrites itself."""
        with self._changed:
            # The session may have been replaced while the chunk was on its way.
            if self._session is None or self._session.id != session_id:
                raise TaskWithdrawnError
            if last:
                self._session.is_ending = True
                self._session.wants_tasks = False
            task = self._open_task(task_id)
            end = offset + len(chunk)
            if size > task.max_reply_bytes:
                task.error = NoReplyError(f"Its reply was too large: over {task.max_reply_bytes:,} bytes.")
            elif offset > task.received or end > size:
                # The site then gets the task again, and starts over.
                raise TaskWithdrawnError
            else:
                task.write(task.size + offset, chunk)
                task.received = max(task.received, end)
                task.is_answered = task.received >= size
            self._changed.notify_all()

    def leave(self) -> None:
        with self._changed:
            if self._session:
                self._session.is_ending = True
                self._session.wants_tasks = False
                self._session.has_left = True
            self._changed.notify_all()

    def _start_session(self, session: _Session) -> None:
        """Hand the site over to a new session, which is offered the task that the last one left undone."""
        self._session = session
        if self._task and self._task.is_open:
            self._task.received = 0

    def _open_task(self, task_id: str) -> _PendingTask:
        if self._task is None or self._task.id != task_id or not self._task.is_open:
            raise TaskWithdrawnError
        return self._task


def _can_be_replaced(session: _Session, now: float) -> bool:
    """Say whether a session has ended or died. A killed process loses its connection, and makes no new one."""
    if session.has_left or session.seconds_disconnected() > 1.5 * protocol.POLL_SECONDS:
        return True
    return now - session.heard_at > protocol.RECOVERY_SECONDS
