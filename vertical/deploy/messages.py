"""The messages between the label holder and a party, and the gRPC settings that carry them.

A party opens one stream, on which the server sends numbered requests and the party sends one reply to each.
"""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import safetensors.numpy

from ...shared.arrays import Array, Rows
from ...shared.storage.formats import Json, array_to_json, json_to_array

SERVICE = "flkit.vertical.v2"
METHOD = "Talk"
# The gRPC metadata in which a party names its process, and in which the server confirms that it has a session.
TOKEN_KEY = "flkit-token"
# What a party sends in place of a reply when it leaves for good.
GOODBYE = b""

MAX_MESSAGE_BYTES = 2**24
MAX_NUMBERS = 2**20
MAX_IDS = 5_000_000
# No working training comes near this, and no sum of such numbers overflows.
MAX_MAGNITUDE = 1e6

_PING_INTERVAL = 2
_PING_TIMEOUT = 4
# Both ends notice a connection that has silently gone dead within this time.
DEAD_CONNECTION_SECONDS = _PING_INTERVAL + _PING_TIMEOUT

GRPC_OPTIONS = [
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.enable_http_proxy", 0),
    ("grpc.so_reuseport", 0),
    ("grpc.keepalive_time_ms", 1000 * _PING_INTERVAL),
    ("grpc.keepalive_timeout_ms", 1000 * _PING_TIMEOUT),
    # Without this, gRPC waits a minute for the answer to a ping, whatever the keepalive timeout.
    ("grpc.http2.ping_timeout_ms", 1000 * _PING_TIMEOUT),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.max_ping_strikes", 0),
    # This keeps the flow-control window small. On a slow link a ping would otherwise queue behind a large message and
    # time out, on every attempt to send that message.
    ("grpc.http2.bdp_probe", 0),
]

_HEADER = "head"


class MalformedMessageError(Exception):
    """A message breaks the protocol. The error's text never quotes the message."""


@dataclass(frozen=True)
class Message:
    """A request or its reply: a kind, the request's number, some values as JSON, and plain arrays.

    The receiver reads each part through a method that checks its type, shape and range.
    """

    kind: str
    step: int
    values: Json = field(default_factory=dict)
    arrays: dict[str, Array] = field(default_factory=dict)

    @classmethod
    def from_parts(cls, kind: str, step: int, parts: dict[str, Any]) -> Self:
        """Make a message from a mix of arrays and JSON values."""
        arrays = {name: np.ascontiguousarray(part) for name, part in parts.items() if isinstance(part, np.ndarray)}
        values = {name: part for name, part in parts.items() if name not in arrays}
        return cls(kind, step, values, arrays)

    @classmethod
    def decode(cls, data: bytes) -> Self:
        """Read a message from bytes that cannot be trusted."""
        try:
            arrays = safetensors.numpy.load(data)
            kind, step, values = array_to_json(arrays.pop(_HEADER))
        except Exception:
            raise MalformedMessageError("it cannot be read") from None
        if not (isinstance(kind, str) and isinstance(step, int) and isinstance(values, dict)):
            raise MalformedMessageError("it cannot be read")
        return cls(kind, step, values, arrays)

    def encode(self) -> bytes:
        header = json_to_array([self.kind, self.step, self.values])
        return safetensors.numpy.save({_HEADER: header, **self.arrays})

    def array(self, name: str, dtype: type[np.generic], *shape: int | None) -> Array:
        """Return an array that must have this type and shape, where None stands for any length."""
        found = self.arrays.get(name)
        if found is None or found.dtype != dtype or found.ndim != len(shape):
            raise MalformedMessageError(f"it has no {name} of the right type")
        if any(expected not in (None, length) for expected, length in zip(shape, found.shape, strict=True)):
            raise MalformedMessageError(f"its {name} has the wrong shape")
        if found.dtype.kind == "f" and not is_bounded(found):
            raise MalformedMessageError(f"its {name} has numbers that are not finite, or too large")
        return found

    def rows(self, row_count: int) -> Rows:
        """Return the requested row numbers, which must lie in a table of `row_count` rows."""
        rows = self.array("rows", np.int64, None)
        if not 0 < len(rows) <= min(row_count, MAX_NUMBERS) or rows.min() < 0 or rows.max() >= row_count:
            raise MalformedMessageError("its rows are out of range")
        return rows

    def integer(self, name: str, low: int, high: int) -> int:
        """Return a whole number that must lie from `low` to `high`."""
        found = self.values.get(name)
        if type(found) is not int or not low <= found <= high:
            raise MalformedMessageError(f"its {name} is not a number from {low:,} to {high:,}")
        return found


def is_bounded(values: Array) -> bool:
    """Return whether all values are finite and small enough to be sent."""
    return bool((np.abs(values) <= MAX_MAGNITUDE).all())
