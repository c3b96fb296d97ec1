"""Repeatable torch code that leaves the caller's global state as it was.

Any model may draw from the global random generators, and all threads of a process share those. So only one thread at
a time can be inside `seeded`.
"""

import os
import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ..parallel.global_lock import GLOBAL_LOCK


@dataclass(frozen=True)
class _GlobalState:
    """A snapshot of the process-wide generators and settings that `seeded` changes."""

    python_generator: Any
    numpy_generator: Any
    torch_generator: Tensor
    cuda_generator: Tensor | None
    dtype: torch.dtype
    fp32_precisions: list[str]

    @classmethod
    def capture(cls, *, cuda: bool) -> Self:
        return cls(
            python_generator=random.getstate(),
            numpy_generator=np.random.get_state(),  # noqa: NPY002
            torch_generator=torch.get_rng_state(),
            cuda_generator=torch.cuda.get_rng_state() if cuda else None,
            dtype=torch.get_default_dtype(),
            fp32_precisions=[backend.fp32_precision for backend in _precision_backends(cuda)],
        )

    @property
    def cuda(self) -> bool:
        return self.cuda_generator is not None

    def restore(self) -> None:
        random.setstate(self.python_generator)
        np.random.set_state(self.numpy_generator)  # noqa: NPY002
        torch.set_rng_state(self.torch_generator)
        if self.cuda_generator is not None:
            torch.cuda.set_rng_state(self.cuda_generator)
        torch.set_default_dtype(self.dtype)
        for backend, precision in zip(_precision_backends(self.cuda), self.fp32_precisions, strict=True):
            if backend.fp32_precision != precision:
                backend.fp32_precision = precision


# The state that each open `seeded` block found, outermost first. It belongs to the thread that holds the lock.
_found_states: list[_GlobalState] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_found_states.clear)


@contextmanager
def seeded(seed: int, device: str = "cpu") -> Iterator[None]:
    """Run a block repeatably, and restore the caller's generators and settings afterwards.

    The block has seeded global generators, true fp32 arithmetic (no TF32), gradients enabled, and one thread, which
    fixes the order of sums. Other threads wait before they enter a block of their own, so a block that waits for
    another thread must do so inside `paused`.
    """
    cuda = device == "cuda"
    with GLOBAL_LOCK.held(), torch.enable_grad():
        threads = torch.get_num_threads()
        found = _GlobalState.capture(cuda=cuda)
        depth = len(_found_states)
        try:
            _found_states.append(found)
            _use_threads(1)
            torch.set_default_dtype(torch.float32)
            for backend in _precision_backends(cuda):
                if backend.fp32_precision in ("tf32", "bf16"):
                    backend.fp32_precision = "ieee"
            torch.default_generator.manual_seed(seed)
            if cuda:
                torch.cuda.manual_seed(seed)
            random.seed(seed)
            np.random.seed(seed)  # noqa: NPY002
            yield
        finally:
            _use_threads(threads)
            if GLOBAL_LOCK.is_held:  # It is not if `paused` was interrupted, and that has restored the state already.
                del _found_states[depth:]
                found.restore()


@contextmanager
def paused() -> Iterator[None]:
    """Let other threads enter `seeded` while this one waits, as for a peer. Outside `seeded` it does nothing.

    The surrounding block then goes on with its generators where they were.
    """
    if not GLOBAL_LOCK.is_held or not _found_states:
        yield
        return
    found_states = _found_states.copy()
    own = _GlobalState.capture(cuda=any(state.cuda for state in found_states))
    while _found_states:
        _found_states.pop().restore()
    try:
        with GLOBAL_LOCK.released():
            yield
    finally:
        if GLOBAL_LOCK.is_held:
            _found_states.extend(found_states)
            own.restore()
            _use_threads(1)


def _precision_backends(cuda: bool) -> list[Any]:
    """Return the backends that can be told to round fp32 operands to TF32 or bf16. cuDNN does so by default."""
    backends: Any = torch.backends
    if cuda:
        return [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn]
    return [backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn]


def _use_threads(count: int) -> None:
    if torch.get_num_threads() != count:  # Setting it empties oneDNN's cache of prepared operators.
        torch.set_num_threads(count)
