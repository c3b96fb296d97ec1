"""The bytes of stored files. Each carries a checksum, and one that was written without is still read."""

import hashlib
import json
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, cast

import safetensors.numpy

from ..arrays import flatten, sha256, unflatten
from ..errors import InputError

Json = dict[str, Any]

FORMAT = 2
_CHECKSUM = "checksum"
# One entry of metadata holds all, as safetensors writes several in an order that changes from run to run.
_STAMP = "flkit"


def damaged(path: Path, how: str) -> InputError:
    return InputError(f"{path} is missing or damaged ({how}). Restore it, or run its command anew with another --out.")


class _MissingKeyError(InputError, KeyError):
    __str__ = Exception.__str__  # KeyError's own would quote the message.


class _Unchecked(dict[str, Any]):
    """An object from a file with no checksum, where damage shows only when a key is asked for."""

    def __init__(self, path: Path, content: Json) -> None:
        super().__init__(content)
        self._path = path

    def __missing__(self, key: str) -> Any:
        raise _MissingKeyError(str(damaged(self._path, f'it has no "{key}"')))


def json_bytes(value: Json) -> bytes:
    return json.dumps(value | {_CHECKSUM: _digest(value)}, indent=1, allow_nan=False).encode()


def load_json(path: Path) -> Json:
    content = path.read_bytes()
    value = json.loads(content)
    if not isinstance(value, dict):
        raise damaged(path, "it holds no JSON object")
    _require_known(path, value.get("format"))
    if _CHECKSUM not in value:
        return cast(Json, json.loads(content, object_hook=partial(_Unchecked, path)))
    if value.pop(_CHECKSUM) != _digest(value):
        raise damaged(path, f'it does not match its "{_CHECKSUM}"; if you edited it on purpose, delete that key')
    return value


def array_bytes(tree: Mapping[Any, Any]) -> bytes:
    flat = flatten(tree)
    return safetensors.numpy.save(flat, {_STAMP: json.dumps({"format": FORMAT, "sha256": sha256(flat)})})


def load_arrays(path: Path) -> dict[str, Any]:
    with safetensors.safe_open(path, "numpy") as file:
        stamp = dict(json.loads((file.metadata() or {}).get(_STAMP, "{}")))
        _require_known(path, stamp.get("format"))
        flat = {name: file.get_tensor(name) for name in file.offset_keys()}
    if stamp and stamp.get("sha256") != sha256(flat):
        raise damaged(path, "its arrays do not match their checksum")
    return unflatten(flat)


def _digest(value: Json) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def _require_known(path: Path, format_: object) -> None:
    if isinstance(format_, int) and format_ > FORMAT:
        raise InputError(f"{path} was written by a newer flkit (format {format_}). Upgrade flkit.")
