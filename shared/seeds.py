"""Random streams. Each derives from (seed, purpose, position), so none depends on what ran before it."""

import zlib

import numpy as np


def rng(seed: int, purpose: str, *position: int) -> np.random.Generator:
    """Return the numpy generator for `purpose` at `position`, such as (round, client)."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(zlib.crc32(purpose.encode()), *position)))


def derive(seed: int, purpose: str, *position: int) -> int:
    """Return an integer seed from the same stream as `rng`, for torch or scikit-learn."""
    return int(rng(seed, purpose, *position).integers(2**32))
