"""Private set intersection by Diffie–Hellman, in the prime-order group of edwards25519.

Each side hashes its IDs to points and blinds them, by multiplying them with a secret of its own. The other side blinds
them again. Two IDs are the same exactly when their twice-blinded points are, and a point says nothing about its ID to
anyone who lacks one of the secrets.
"""

import hashlib
import os
import secrets
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from nacl import bindings as sodium
from nacl.exceptions import CryptoError

from ...shared.arrays import Array, Rows
from .messages import MalformedMessageError

POINT_BYTES = 32
POINTS_PER_MESSAGE = 10_000
_POINTS_PER_TASK = 250
_NOT_IN_GROUP = "it has a point that is not in the group"


class Blinder:
    """One side's secret for one intersection, drawn from the operating system."""

    def __init__(self) -> None:
        self._secret = sodium.crypto_core_ed25519_scalar_reduce(secrets.token_bytes(64))

    def blind_ids(self, ids: Iterable[str]) -> Array:
        """Return a blinded point for each of this side's IDs."""
        return self._blind(_hash_to_point, ids)

    def blind_points(self, points: Array) -> Array:
        """Blind the other side's points a second time."""
        try:
            return self._blind(bytes, points)
        except CryptoError:
            # libsodium refuses a point outside the group, which could draw out bits of the secret.
            raise MalformedMessageError(_NOT_IN_GROUP) from None

    def _blind[Item](self, to_point: Callable[[Item], bytes], items: Iterable[Item]) -> Array:
        def multiply(item: Item) -> bytes:
            return sodium.crypto_scalarmult_ed25519_noclamp(self._secret, to_point(item))

        points = b"".join(_map_in_threads(multiply, items))
        return np.frombuffer(points, np.uint8).reshape(-1, POINT_BYTES)


def check_points(points: Array) -> None:
    """Raise unless every point is in the group."""
    if not all(_map_in_threads(sodium.crypto_core_ed25519_is_valid_point, map(bytes, points))):
        raise MalformedMessageError(_NOT_IN_GROUP)


def secret_permutation(count: int) -> Rows:
    """Return a random order in which to send points. Sorted, they would tell where an ID lies among the matches."""
    return np.argsort(np.frombuffer(secrets.token_bytes(8 * count), np.uint64))


def find_points(mine: Array, theirs: Array) -> Rows | None:
    """Return where each of my points is among theirs, or -1. Return None if a point comes twice, as no ID does."""
    positions = {point.tobytes(): position for position, point in enumerate(theirs)}
    if len(positions) < len(theirs) or len(set(map(bytes, mine))) < len(mine):
        return None
    return np.array([positions.get(point.tobytes(), -1) for point in mine], np.int64)


def _map_in_threads[Item, Output](function: Callable[[Item], Output], items: Iterable[Item]) -> list[Output]:
    """Apply `function` on all cores, which works because libsodium releases the interpreter's lock."""
    listed = list(items)

    def run_task(start: int) -> list[Output]:
        return [function(item) for item in listed[start : start + _POINTS_PER_TASK]]

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        tasks = pool.map(run_task, range(0, len(listed), _POINTS_PER_TASK))
        return [output for task in tasks for output in task]


def _hash_to_point(id_: str) -> bytes:
    """Hash an ID to the sum of two Elligator maps, since one map reaches only half of the group."""
    digest = hashlib.blake2b(id_.encode(), person=b"flkit psi 1").digest()
    first = sodium.crypto_core_ed25519_from_uniform(digest[:POINT_BYTES])
    second = sodium.crypto_core_ed25519_from_uniform(digest[POINT_BYTES:])
    return sodium.crypto_core_ed25519_add(first, second)
