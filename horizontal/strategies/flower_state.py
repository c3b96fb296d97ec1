"""What a Flower strategy holds: the strategies inside it, and its state as arrays for a checkpoint without pickles."""

import inspect
import io
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
from flwr import app
from flwr.common import Parameters, ndarrays_to_parameters, parameters_to_ndarrays
from flwr.server import strategy as legacy
from flwr.serverapp import strategy as modern

from ...shared.arrays import ArrayTree, Weights
from ...shared.storage.formats import array_to_json, json_to_array
from ...shared.user_code import source_digest
from ...shared.user_code.libraries import is_local
from ...shared.user_code.references import closure_values
from .server import UNSAVED

FlowerStrategy = legacy.Strategy | modern.Strategy

_OUTSIDE = "state outside its attributes"
_COLLECTIONS: dict[str, Any] = {"list": list, "tuple": tuple, "set": set}
_MAPPINGS: dict[str, Any] = {
    kind.__name__: kind for kind in (dict, app.ArrayRecord, app.ConfigRecord, app.MetricRecord)
}
# These cannot be looked into, and hold nothing that a result depends on.
_STATELESS = (io.IOBase, type(threading.Lock()), type(threading.RLock()))


def strategies_within(strategy: FlowerStrategy) -> list[Any]:
    """Return the strategy and all that it can reach through attributes, containers, closures and globals."""
    seen: dict[int, Any] = {}
    waiting: list[Any] = [strategy]
    while waiting:
        value = waiting.pop()
        if id(value) not in seen:
            seen[id(value)] = value
            waiting.extend(_referents(value))
    return [value for value in seen.values() if isinstance(value, FlowerStrategy)]


@contextmanager
def temporarily(owner: object, name: str, value: Any) -> Iterator[None]:
    """Give an object an attribute within the block, so that it does not come to count as the object's state."""
    attributes = vars(owner)
    before = {name: attributes[name]} if name in attributes else {}
    attributes[name] = value
    try:
        yield
    finally:
        del attributes[name]
        attributes.update(before)


class AttributeState:
    """Saves and restores the attributes that have changed since a strategy was built.

    Those of a strategy that is itself an attribute have dotted names, such as "strategy.m_t".
    """

    def __init__(self, strategy: FlowerStrategy) -> None:
        self._owners: dict[str, Any] = {}
        self._add_owner("", strategy)
        self._initial = {name: self._digest(value) for name, value in self._attributes().items()}
        self._initial_classes = self._classes_digest()
        self._changed: set[str] = set()

    def save(self) -> ArrayTree:
        """Return the changed attributes or, under `UNSAVED`, the names of what cannot be saved."""
        encoder = _Encoder()  # One serves all attributes, since two of them may be the same object.
        layouts = {}
        lost = []
        for name, value in self._attributes().items():
            if name in self._changed or self._has_changed(name, value):
                self._changed.add(name)
                try:
                    layouts[name] = encoder.encode(value)
                except (TypeError, RecursionError):
                    lost.append(name)
        if self._classes_digest() != self._initial_classes:
            lost.append(_OUTSIDE)
        if lost:
            return {UNSAVED: {name: np.zeros(1) for name in lost}}
        return {"attributes": {"layout": json_to_array(layouts)} | encoder.arrays}

    def restore(self, saved: ArrayTree) -> None:
        """Set the attributes to what `save` returned."""
        arrays = saved["attributes"]
        decoded: dict[str, Any] = {}
        for name, layout in array_to_json(arrays["layout"]).items():
            prefix, dot, attribute = name.rpartition(".")
            setattr(self._owners[prefix + dot], attribute, _decode(layout, arrays, decoded))

    def _add_owner(self, prefix: str, strategy: FlowerStrategy) -> None:
        self._owners[prefix] = strategy
        for name, value in vars(strategy).items():
            if isinstance(value, FlowerStrategy) and not self._is_owner(value):
                self._add_owner(f"{prefix}{name}.", value)

    def _is_owner(self, value: object) -> bool:
        return any(value is owner for owner in self._owners.values())

    def _attributes(self) -> dict[str, Any]:
        return {prefix + name: value for prefix, owner in self._owners.items() for name, value in vars(owner).items()}

    def _has_changed(self, name: str, value: Any) -> bool:
        """Return whether an attribute has changed. One without a digest, such as a generator, counts as changed."""
        digest = self._digest(value)
        return digest is None or digest != self._initial.get(name)

    def _digest(self, value: Any) -> str | None:
        if self._is_owner(value) or isinstance(value, _STATELESS):
            return str(id(value))
        if isinstance(value, MethodType) and self._is_owner(value.__self__):
            return source_digest(value.__func__)
        return source_digest(value)

    def _classes_digest(self) -> str | None:
        """Return a digest that changes with a class attribute, or with a global or a closure that a method uses."""
        return source_digest([type(owner) for owner in self._owners.values()])


class _Encoder:
    """Turns values into JSON, and collects the arrays in them."""

    def __init__(self) -> None:
        self.arrays: Weights = {}
        self._keys: dict[int, str] = {}
        self._values: list[Any] = []  # Holding each value keeps its id from being used again.

    def encode(self, value: Any) -> tuple[str, str, Any]:
        """Return a value's kind, key and content. Types must match exactly, as a subclass would not be restored."""
        if type(value) in (type(None), bool, int, float, str):
            return "plain", "", value
        if id(value) in self._keys:
            return "again", self._keys[id(value)], None
        kind, parts = _kind_and_parts(value)
        content = [self.encode(part) for part in parts]
        key = str(len(self._values))
        self._keys[id(value)] = key
        self._values.append(value)
        if kind in ("array", "scalar"):
            self.arrays[key] = np.array(value)
        return kind, key, content


def _kind_and_parts(value: Any) -> tuple[str, Iterable[Any]]:
    if type(value) in _COLLECTIONS.values():
        return type(value).__name__, value
    if type(value) in _MAPPINGS.values():
        return type(value).__name__, value.items()
    if type(value) is Parameters:
        return "parameters", parameters_to_ndarrays(value)
    if type(value) is app.Array:
        return "Array", [value.numpy()]
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        return ("array" if isinstance(value, np.ndarray) else "scalar"), []
    raise TypeError(f"a {type(value).__name__} cannot be saved")


def _decode(layout: list[Any], arrays: Weights, decoded: dict[str, Any]) -> Any:
    """Undo `_Encoder.encode`. `decoded` has the values so far, by key."""
    kind, key, content = layout
    if kind == "plain":
        return content
    if kind == "again":
        return decoded[key]
    parts = [_decode(part, arrays, decoded) for part in content]
    if kind in _COLLECTIONS:
        decoded[key] = _COLLECTIONS[kind](parts)
    elif kind in _MAPPINGS:
        decoded[key] = _MAPPINGS[kind](dict(parts))
    elif kind == "parameters":
        decoded[key] = ndarrays_to_parameters(parts)
    elif kind == "Array":
        decoded[key] = app.Array(parts[0])
    else:
        decoded[key] = arrays[key] if kind == "array" else arrays[key][()]
    return decoded[key]


def _referents(value: Any) -> Iterable[Any]:
    """Return the values that `value` refers to, without going into the code of libraries."""
    if isinstance(value, dict):
        return value.values()
    if isinstance(value, list | tuple | set | deque):
        return value
    if isinstance(value, partial):
        return value.func, value.args, value.keywords
    if isinstance(value, MethodType):
        return value.__self__, value.__func__
    if isinstance(value, ModuleType):
        return vars(value).values() if is_local(value.__name__) else ()
    if inspect.isclass(value):
        return (*vars(value).values(), *value.__bases__) if is_local(value.__module__) else ()
    if isinstance(value, FunctionType):
        names = value.__code__.co_names if is_local(value.__module__) else ()
        return (*closure_values(value).values(), *map(value.__globals__.get, names))
    if isinstance(value, FlowerStrategy) or is_local(type(value).__module__) or type(value) is SimpleNamespace:
        return (*getattr(value, "__dict__", {}).values(), type(value))
    return ()
