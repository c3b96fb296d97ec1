"""Repeatable torch code that leaves the caller's global state as it was."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


@contextmanager
def seeded(seed: int, device: str = "cpu") -> Iterator[None]:
    """Seed the global generators, which any model may draw from, and use one thread, which fixes the order of sums."""
    threads = torch.get_num_threads()
    python_state = random.getstate()
    numpy_state = np.random.get_state()  # noqa: NPY002
    dtype = torch.get_default_dtype()
    gpus = [torch.cuda.current_device()] if device == "cuda" else []
    try:
        with torch.random.fork_rng(devices=gpus, device_type="cuda"), torch.enable_grad():
            _use_threads(1)
            torch.set_default_dtype(torch.float32)
            torch.default_generator.manual_seed(seed)
            if gpus:
                torch.cuda.manual_seed(seed)
            random.seed(seed)
            np.random.seed(seed)  # noqa: NPY002
            yield
    finally:
        _use_threads(threads)
        torch.set_default_dtype(dtype)
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002


def _use_threads(count: int) -> None:
    if torch.get_num_threads() != count:  # Setting it empties oneDNN's cache of prepared operators.
        torch.set_num_threads(count)
