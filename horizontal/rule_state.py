"""The attributes of a user's strategy as arrays, for a checkpoint that holds no pickle."""

import hashlib
import inspect
import json
import pickle
from contextlib import suppress
from typing import Any

import numpy as np
from flwr.common import Parameters, ndarrays_to_parameters, parameters_to_ndarrays

from ..shared.arrays import Weights
from .flower_rules import Moments

_UNSAVED = "unsaved"


def marks(rule: object) -> dict[str, object]:
    """For each attribute, something that is equal later only if the attribute has not changed."""
    return {name: _mark(value) for name, value in vars(rule).items()}


def changes(rule: object, fresh: dict[str, object]) -> Moments:
    return {name: _encode(getattr(rule, name)) for name, mark in marks(rule).items() if mark != fresh.get(name)}


def unsaved(moments: Moments) -> list[str]:
    """The attributes that changed, and were neither arrays nor plain data."""
    return [name for name, saved in moments.items() if _UNSAVED in saved]


def restore(rule: object, moments: Moments) -> None:
    for name, saved in moments.items():
        setattr(rule, name, _decode(saved))


def _mark(value: Any) -> object:
    if inspect.isroutine(value):
        return value
    try:
        return hashlib.sha256(pickle.dumps(value)).digest()
    except Exception:  # What cannot be compared counts as changed.
        return object()


def _encode(value: Any) -> Weights:
    if isinstance(value, Parameters):
        return {f"parameters {number}": array for number, array in enumerate(parameters_to_ndarrays(value))}
    if _numeric(value):
        return {"array 0" if isinstance(value, np.ndarray) else "scalar 0": np.array(value)}
    if type(value) is list and value and all(map(_numeric, value)):
        return {f"list {number}": np.array(array) for number, array in enumerate(value)}
    with suppress(TypeError, ValueError):
        text = json.dumps(value)
        if repr(json.loads(text)) == repr(value):  # JSON would turn number keys into text, and tuples into lists.
            return {"json 0": np.frombuffer(text.encode(), np.uint8)}
    return {_UNSAVED: np.zeros(1)}


def _decode(saved: Weights) -> Any:
    kind = next(iter(saved)).split()[0]
    arrays = [saved[f"{kind} {number}"] for number in range(len(saved))]
    if kind == "json":
        return json.loads(arrays[0].tobytes())
    if kind == "parameters":
        return ndarrays_to_parameters(arrays)
    return {"list": arrays, "array": arrays[0], "scalar": arrays[0][()]}[kind]


def _numeric(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf"
