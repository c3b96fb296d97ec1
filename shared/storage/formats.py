"""How JSON and arrays are stored: each file carries a format number and a checksum."""

import hashlib
import json
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import safetensors.numpy

from ..arrays import Array, flatten, sha256, unflatten
from ..errors import InputError

Json = dict[str, Any]

FORMAT = 3
OLDEST_FORMAT = 2
_CHECKSUM = "checksum"
# A single metadata entry holds everything, because safetensors writes several in an order that varies between runs.
_STAMP = "flkit"


def damaged(path: Path, how: str) -> InputError:
    """Return the error for a stored file that cannot be used."""
    return InputError(f"{path} is missing or damaged ({how}). Restore it, or run its command anew with another --out.")


class _MissingKeyError(InputError, KeyError):
    """A stored file lacks a key. Code that expects a KeyError still gets one."""

    __str__ = Exception.__str__  # KeyError's own would quote the message.


class _Unchecked(dict[str, Any]):
    """A JSON object from a file that a user has edited and left without a checksum. A missing key names the file."""

    def __init__(self, path: Path, content: Json) -> None:
        super().__init__(content)
        self._path = path

    def __or__(self, other: Any) -> dict[Any, Any]:
        return _Unchecked(self._path, {**self, **other})

    def __missing__(self, key: str) -> Any:
        raise _MissingKeyError(str(damaged(self._path, f'it has no "{key}"')))


def json_to_array(value: Any) -> Array:
    """Encode JSON as an array of bytes, so that it can travel among the arrays of a safetensors file or message."""
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def array_to_json(array: Array) -> Any:
    """Decode what `json_to_array` made. Raises ValueError if the array holds no JSON."""
    return json.loads(array.tobytes())


def json_bytes(value: Json) -> bytes:
    """Return the content of a JSON file, with a checksum as its last key."""
    return json.dumps(value | {_CHECKSUM: _checksum(value)}, indent=1, allow_nan=False).encode()


def load_json(path: Path) -> Json:
    """Read a JSON file, and verify its checksum if it has one."""
    content = path.read_bytes()
    value = json.loads(content)
    if not isinstance(value, dict):
        raise damaged(path, "it holds no JSON object")
    _refuse_newer_format(path, value.get("format"))
    if _CHECKSUM not in value:
        return cast(Json, json.loads(content, object_hook=partial(_Unchecked, path)))
    if value.pop(_CHECKSUM) != _checksum(value):
        raise damaged(path, f'it does not match its "{_CHECKSUM}"; if you edited it on purpose, delete that key')
    return value


def array_bytes(tree: Mapping[Any, Any]) -> bytes:
    """Return the content of a safetensors file that holds nested dictionaries of arrays."""
    flat = flatten(tree)
    return safetensors.numpy.save(flat, {_STAMP: json.dumps({"format": FORMAT, "sha256": sha256(flat)})})


def load_arrays(path: Path) -> dict[str, Any]:
    """Read the nested dictionaries of a safetensors file, and verify its checksum if it has one."""
    with safetensors.safe_open(path, "numpy") as file:
        stamp = dict(json.loads((file.metadata() or {}).get(_STAMP, "{}")))
        _refuse_newer_format(path, stamp.get("format"))
        flat = {name: file.get_tensor(name) for name in file.offset_keys()}
    if stamp and stamp.get("sha256") != sha256(flat):
        raise damaged(path, "its arrays do not match their checksum")
    return unflatten(flat)


def _checksum(value: Json) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def _refuse_newer_format(path: Path, format_: object) -> None:
    if isinstance(format_, int) and format_ > FORMAT:
        raise InputError(f"{path} was written by a newer flkit (format {format_}). Upgrade flkit.")
