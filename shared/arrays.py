"""Named arrays: the form in which weights are exchanged, hashed and stored."""

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
Rows = NDArray[np.int64]
Weights = dict[str, Array]

_SEPARATOR = "::"


def nbytes(weights: Weights) -> int:
    return sum(array.nbytes for array in weights.values())


def sha256(weights: Weights) -> str:
    digest = hashlib.sha256()
    for name, array in sorted(weights.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def weighted_mean(many: list[Weights], sizes: list[int]) -> Weights:
    """The mean in each array's own type. Summing in float64 brings equal arrays back unchanged."""
    mean = {}
    for name, like in many[0].items():
        total = np.zeros(like.shape)
        term = np.empty(like.shape)
        for one, size in zip(many, sizes, strict=True):
            total += np.multiply(one[name], np.float64(size), out=term)
        mean[name] = cast_like(total / sum(sizes), like)
    return mean


def cast_like(values: ArrayLike, like: Array) -> Array:
    return np.asarray(values if like.dtype.kind == "f" else np.rint(values), like.dtype)


def flatten(tree: Mapping[Any, Any]) -> Weights:
    """Nested dictionaries of arrays as one, for a safetensors file."""
    flat: Weights = {}
    for key, value in tree.items():
        if isinstance(value, Mapping):
            flat |= {f"{key}{_SEPARATOR}{name}": array for name, array in flatten(value).items()}
        else:
            flat[str(key)] = np.asarray(value, order="C")
    return flat


def unflatten(flat: Weights) -> dict[str, Any]:
    """Undo `flatten`, except that keys are now text and empty dictionaries are gone."""
    tree: dict[str, Any] = {}
    for path, array in flat.items():
        *parents, name = path.split(_SEPARATOR)
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[name] = array
    return tree
