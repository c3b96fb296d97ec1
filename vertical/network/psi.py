"""Private set intersection by Diffie–Hellman, in the prime-order group of edwards25519.

Each side raises its IDs' points to a secret of its own, and the other raises them again. Two IDs are the same exactly
when their twice-raised points are, and a point that lacks either secret says nothing about its ID.
"""

import hashlib
import secrets
from collections.abc import Iterable

import numpy as np
from nacl import bindings as sodium
from nacl.exceptions import CryptoError

from ...shared.arrays import Array, Rows
from .wire import MalformedError

POINT, CHUNK = 32, 10_000


class Blinder:
    """A secret from the operating system, for one intersection."""

    def __init__(self) -> None:
        self._secret = sodium.crypto_core_ed25519_scalar_reduce(secrets.token_bytes(64))

    def blind(self, ids: Iterable[str]) -> Array:
        return self._raised(map(_point, ids))

    def again(self, points: Array) -> Array:
        """The other side's points. libsodium refuses one outside the group, which could draw out bits of the secret."""
        try:
            return self._raised(point.tobytes() for point in points)
        except CryptoError:
            raise MalformedError("it has a point that is not in the group") from None

    def _raised(self, points: Iterable[bytes]) -> Array:
        raised = b"".join(sodium.crypto_scalarmult_ed25519_noclamp(self._secret, point) for point in points)
        return np.frombuffer(raised, np.uint8).reshape(-1, POINT)


def checked(points: Array) -> Array:
    if not all(sodium.crypto_core_ed25519_is_valid_point(point.tobytes()) for point in points):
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


def _point(id_: str) -> bytes:
    """The sum of two Elligator maps, as one reaches only half of the group."""
    digest = hashlib.blake2b(id_.encode(), person=b"flkit psi 1").digest()
    return sodium.crypto_core_ed25519_add(
        *map(sodium.crypto_core_ed25519_from_uniform, (digest[:POINT], digest[POINT:]))
    )
