"""The state of a user's strategy as arrays, for a checkpoint that holds no pickle."""

import json
from collections.abc import Generator
from typing import Any

import numpy as np
from flwr.common import Parameters, ndarrays_to_parameters, parameters_to_ndarrays

from ...shared.arrays import ArrayTree, Weights
from .digests import digest
from .server import UNSAVED

_OUTSIDE = "state outside its attributes"
_CONTAINERS: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "dict": dict}


def marks(rule: object) -> dict[str, object]:
    """For each attribute, and for all else that the class can reach, a mark that changes when it does."""
    own = {name: object() if isinstance(value, Generator) else digest(value) for name, value in vars(rule).items()}
    return own | {_OUTSIDE: digest(type(rule))}


def changes(rule: object, fresh: dict[str, object]) -> ArrayTree:
    """The attributes that have changed, packed together since two may be one object."""
    packer = _Packer()
    layouts = {}
    lost = {}
    for name in (name for name, mark in marks(rule).items() if mark != fresh.get(name)):
        try:
            layouts[name] = packer.layout(vars(rule)[name])
        except (KeyError, TypeError, RecursionError):
            lost[name] = np.zeros(1)
    layout = np.frombuffer(json.dumps(layouts).encode(), np.uint8)
    return {UNSAVED: lost} if lost else {"attributes": {"layout": layout} | packer.arrays}


def unsaved(moments: ArrayTree) -> list[str]:
    return list(moments.get(UNSAVED, {}))


def restore(rule: object, moments: ArrayTree) -> None:
    saved = moments["attributes"]
    made = dict[str, Any]()
    for name, layout in json.loads(saved["layout"].tobytes()).items():
        setattr(rule, name, _rebuilt(layout, saved, made))


class _Packer:
    def __init__(self) -> None:
        self.arrays: Weights = {}
        self._packed: dict[int, tuple[str, Any]] = {}  # Each value is held, so that no other comes to have its id.

    def layout(self, value: Any) -> tuple[str, str, Any]:
        """The value as JSON: its kind, its key and its content. A subclass would not come back as itself."""
        if type(value) in (type(None), bool, int, float, str):
            return "plain", "", value
        if id(value) in self._packed:
            return "again", self._packed[id(value)][0], None
        if type(value) in _CONTAINERS.values():
            items = value.items() if type(value) is dict else value
            kind = type(value).__name__
            content = [self.layout(item) for item in items]
        elif type(value) is Parameters:
            kind = "parameters"
            content = [self.layout(array) for array in parameters_to_ndarrays(value)]
        elif isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
            kind = "array" if isinstance(value, np.ndarray) else "scalar"
            content = []
            self.arrays[str(len(self._packed))] = np.array(value)
        else:
            raise TypeError
        key, _ = self._packed[id(value)] = str(len(self._packed)), value
        return kind, key, content


def _rebuilt(layout: list[Any], saved: Weights, made: dict[str, Any]) -> Any:
    kind, key, content = layout
    if kind == "plain":
        return content
    if kind in ("array", "scalar"):
        made[key] = saved[key] if kind == "array" else saved[key][()]
    elif kind != "again":
        made[key] = _CONTAINERS.get(kind, ndarrays_to_parameters)([_rebuilt(item, saved, made) for item in content])
    return made[key]
