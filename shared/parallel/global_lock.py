"""The lock under which flkit's threads take turns to use process-wide state, such as torch's global generator."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class _GlobalLock:
    """A lock that a thread can enter repeatedly, and can give up for a while at any depth, which an RLock cannot."""

    def __init__(self) -> None:
        self._reset()
        if hasattr(os, "register_at_fork"):
            # The thread that holds the lock does not exist in a forked child, and would never release it there.
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._owner: int | None = None

    @property
    def is_held(self) -> bool:
        """Whether the calling thread holds the lock."""
        return self._owner == threading.get_ident()

    @contextmanager
    def held(self) -> Iterator[None]:
        """Wait for the lock, unless this thread already has it, and hold it within the block."""
        if self.is_held:
            yield
            return
        self._acquire()
        try:
            yield
        finally:
            self._release()

    @contextmanager
    def released(self) -> Iterator[None]:
        """Let other threads have the lock within the block. The calling thread must hold it."""
        self._release()
        try:
            yield
        finally:
            self._acquire()

    def _acquire(self) -> None:
        self._lock.acquire()
        self._owner = threading.get_ident()

    def _release(self) -> None:
        # After a fork, or an interrupt while waiting, a block can end without holding the lock.
        if self.is_held:
            self._owner = None
            self._lock.release()


GLOBAL_LOCK = _GlobalLock()
