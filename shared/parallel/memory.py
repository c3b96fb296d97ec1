"""Returning freed memory to the operating system, which matters before a fork and between large tasks."""

import ctypes
import platform
import sys

# Beside the work on a model or message of this size, the page faults after a release matter little.
LARGE_BYTES = 2**24


def release_memory() -> None:
    """Return Arrow's and glibc's unused memory. This changes no setting, so it is safe in a user's interpreter."""
    if pyarrow := sys.modules.get("pyarrow"):  # A run on images has no other need to load it.
        pyarrow.default_memory_pool().release_unused()
    if platform.system() == "Linux" and platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
