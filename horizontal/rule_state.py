"""The state of a user's strategy as arrays, for a checkpoint that holds no pickle."""

import json
from collections.abc import Generator
from typing import Any

import numpy as np
from flwr.common import Parameters, ndarrays_to_parameters, parameters_to_ndarrays

from ..shared.arrays import Array, Weights
from .digests import digest
from .flower_rules import Moments

_UNSAVED, _OUTSIDE = "unsaved", "state outside its attributes"
_SEQUENCES: dict[str, Any] = {"list": list, "tuple": tuple, "set": set}


def marks(rule: object) -> dict[str, object]:
    """For each attribute, and for all else that the class can reach, a mark that changes when it does."""
    own = {name: object() if isinstance(value, Generator) else digest(value) for name, value in vars(rule).items()}
    return own | {_OUTSIDE: digest(type(rule))}


def changes(rule: object, fresh: dict[str, object]) -> Moments:
    changed = (name for name, mark in marks(rule).items() if mark != fresh.get(name))
    return {name: _encode(vars(rule).get(name, object())) for name in changed}


def unsaved(moments: Moments) -> list[str]:
    return [name for name, saved in moments.items() if _UNSAVED in saved]


def restore(rule: object, moments: Moments) -> None:
    for name, saved in moments.items():
        setattr(rule, name, _rebuilt(json.loads(saved["layout"].tobytes()), saved))


def _encode(value: Any) -> Weights:
    arrays: list[Array] = []
    try:
        layout = json.dumps(_layout(value, arrays))
    except (TypeError, RecursionError):
        return {_UNSAVED: np.zeros(1)}
    return {"layout": np.frombuffer(layout.encode(), np.uint8)} | {str(n): array for n, array in enumerate(arrays)}


def _layout(value: Any, arrays: list[Array]) -> tuple[str, Any]:
    """The value as JSON, with its arrays set aside. Types must match exactly, as a subclass would come back changed."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        arrays.append(np.array(value))
        return "array" if isinstance(value, np.ndarray) else "scalar", len(arrays) - 1
    if type(value) is Parameters:
        return "parameters", _layout(parameters_to_ndarrays(value), arrays)
    if type(value) is dict:
        return "dict", _layout(list(value.items()), arrays)
    if type(value) in _SEQUENCES.values():
        return type(value).__name__, [_layout(item, arrays) for item in value]
    if type(value) in (type(None), bool, int, float, str):
        return "plain", value
    raise TypeError


def _rebuilt(layout: list[Any], saved: Weights) -> Any:
    kind, content = layout
    if kind in ("array", "scalar"):
        return saved[str(content)] if kind == "array" else saved[str(content)][()]
    if kind in ("parameters", "dict"):
        return (dict if kind == "dict" else ndarrays_to_parameters)(_rebuilt(content, saved))
    return content if kind == "plain" else _SEQUENCES[kind](_rebuilt(item, saved) for item in content)
