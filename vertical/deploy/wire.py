"""Messages: a kind, a step number, a few facts as JSON, and plain arrays. Whoever reads a part says what it must be."""

import json
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import safetensors.numpy

from ...shared.arrays import Array, Rows
from ...shared.storage.run_folder import Json

SERVICE = "flkit.vertical.v1"
METHOD = "Talk"
MOST_BYTES = 2**24
MOST_NUMBERS = 2**20
MOST_IDS = 5_000_000
LARGEST = 1e6  # No sound training comes near it, and no sum of such numbers overflows.
OPTIONS = [
    ("grpc.max_receive_message_length", MOST_BYTES),
    ("grpc.enable_http_proxy", 0),
    ("grpc.so_reuseport", 0),
    # A machine that vanishes closes no connection, so both ends ping.
    ("grpc.keepalive_time_ms", 20_000),
    ("grpc.keepalive_timeout_ms", 40_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
]
_HEAD = "head"


class MalformedError(Exception):
    """Its text never quotes the message."""


@dataclass(frozen=True)
class Message:
    kind: str
    step: int
    facts: Json = field(default_factory=dict)
    arrays: dict[str, Array] = field(default_factory=dict)

    @classmethod
    def of(cls, kind: str, step: int, parts: dict[str, Any]) -> "Message":
        arrays = {name: np.ascontiguousarray(part) for name, part in parts.items() if isinstance(part, np.ndarray)}
        return cls(kind, step, {name: part for name, part in parts.items() if name not in arrays}, arrays)

    @classmethod
    def decode(cls, data: bytes, step: int) -> "Message":
        try:
            arrays = safetensors.numpy.load(data)
            kind, number, facts = json.loads(arrays.pop(_HEAD).tobytes())
        except Exception:
            raise MalformedError("it cannot be read") from None
        if not isinstance(kind, str) or not isinstance(facts, dict):
            raise MalformedError("it cannot be read")
        if number != step:
            raise MalformedError(f"it is not for step {step}")
        return cls(kind, step, facts, arrays)

    def encode(self) -> bytes:
        head = np.frombuffer(json.dumps([self.kind, self.step, self.facts]).encode(), np.uint8)
        return safetensors.numpy.save({_HEAD: head, **self.arrays})

    def array(self, name: str, dtype: type[np.generic], *shape: int | None) -> Array:
        """None in `shape` is any length."""
        found = self.arrays.get(name)
        if found is None or found.dtype != dtype or found.ndim != len(shape):
            raise MalformedError(f"it has no {name} of the right type")
        if any(size not in (None, length) for size, length in zip(shape, found.shape, strict=True)):
            raise MalformedError(f"its {name} has the wrong shape")
        if found.dtype.kind == "f" and not sound(found):
            raise MalformedError(f"its {name} has numbers that are not finite, or too large")
        return found

    def rows(self, count: int, most: int) -> Rows:
        rows = self.array("rows", np.int64, None)
        if not 0 < len(rows) <= most or rows.min() < 0 or rows.max() >= count:
            raise MalformedError("its rows are out of range")
        return rows

    def number(self, name: str, low: int, high: int) -> int:
        found = self.facts.get(name)
        if type(found) is not int or not low <= found <= high:
            raise MalformedError(f"its {name} is not a number from {low:,} to {high:,}")
        return found


def sound(values: Array) -> bool:
    return bool((np.abs(values) <= LARGEST).all())
