"""Private set intersection by Diffie–Hellman, in the prime-order group of edwards25519.

Each side raises its IDs' points to a secret of its own, and the other raises them again. Two IDs are the same exactly
when their twice-raised points are, and a point that lacks either secret says nothing about its ID.
"""

import hashlib
import os
import secrets
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
from nacl import bindings as sodium
from nacl.exceptions import CryptoError

from ...shared.arrays import Array, Rows
from .wire import MalformedError

POINT = 32
CHUNK = 10_000
_SHARE = 250  # Points that a thread takes at a time.

Item = TypeVar("Item")
Result = TypeVar("Result")


class Blinder:
    """A secret from the operating system, for one intersection."""

    def __init__(self) -> None:
        self._secret = sodium.crypto_core_ed25519_scalar_reduce(secrets.token_bytes(64))

    def blind(self, ids: Iterable[str]) -> Array:
        return self._raised(_point, ids)

    def again(self, points: Array) -> Array:
        """The other side's points. libsodium refuses one outside the group, which could draw out bits of the secret."""
        try:
            return self._raised(bytes, points)
        except CryptoError:
            raise MalformedError("it has a point that is not in the group") from None

    def _raised(self, point: Callable[[Item], bytes], items: Iterable[Item]) -> Array:
        raised = b"".join(_each(lambda one: sodium.crypto_scalarmult_ed25519_noclamp(self._secret, point(one)), items))
        return np.frombuffer(raised, np.uint8).reshape(-1, POINT)


def checked(points: Array) -> Array:
    if not all(_each(sodium.crypto_core_ed25519_is_valid_point, map(bytes, points))):
        raise MalformedError("it has a point that is not in the group")
    return points


def shuffled(count: int) -> Rows:
    """In the order of the IDs, a point's place would tell where its ID lies between those that matched."""
    return np.argsort(np.frombuffer(secrets.token_bytes(8 * count), np.uint64))


def places(mine: Array, theirs: Array) -> Rows | None:
    """Where each of my points is among theirs, or -1. Nothing if a point comes twice, as no ID does."""
    found = {point.tobytes(): place for place, point in enumerate(theirs)}
    if len(found) < len(theirs) or len(set(map(bytes, mine))) < len(mine):
        return None
    return np.array([found.get(point.tobytes(), -1) for point in mine], np.int64)


def _each(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """On all cores, as libsodium works without the interpreter's lock."""
    listed = list(items)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        shares = pool.map(lambda at: list(map(function, listed[at : at + _SHARE])), range(0, len(listed), _SHARE))
        return [result for share in shares for result in share]


def _point(id_: str) -> bytes:
    """The sum of two Elligator maps, as one reaches only half of the group."""
    digest = hashlib.blake2b(id_.encode(), person=b"flkit psi 1").digest()
    return sodium.crypto_core_ed25519_add(
        *map(sodium.crypto_core_ed25519_from_uniform, (digest[:POINT], digest[POINT:]))
    )
