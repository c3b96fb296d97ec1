"""Named arrays: the form in which weights are exchanged, hashed and stored."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
Rows = NDArray[np.int64]
Weights = dict[str, Array]
# Arrays in dictionaries that may be nested to any depth.
ArrayTree = dict[str, Any]

_SEPARATOR = "::"


def nbytes(tree: ArrayTree) -> int:
    """Return the size of all the arrays in bytes."""
    return sum(nbytes(value) if isinstance(value, dict) else value.nbytes for value in tree.values())


def sha256(weights: Weights) -> str:
    """Return a hash of the arrays' names, types, shapes and values."""
    digest = hashlib.sha256()
    for name, array in sorted(weights.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


class RunningMean:
    """A weighted mean of named arrays that are added one at a time, so that none of them needs to be kept.

    Sums are taken in float64, which brings equal arrays back unchanged.
    """

    def __init__(self) -> None:
        self.total_weight = 0.0
        self._totals: Weights = {}
        self._dtypes: dict[str, np.dtype[Any]] = {}

    def add(self, arrays: Weights, weight: float) -> None:
        for name, array in arrays.items():
            if name not in self._totals:
                self._totals[name] = np.zeros(array.shape)
                self._dtypes[name] = array.dtype
            self._totals[name] += np.multiply(array, np.float64(weight))
        self.total_weight += weight

    def result(self) -> Weights:
        """Return the mean, with each array in the type in which it was added."""
        return {name: _cast(total / self.total_weight, self._dtypes[name]) for name, total in self._totals.items()}


def weighted_mean(many: Iterable[Weights], sizes: Iterable[float]) -> Weights:
    """Return the mean of several sets of arrays, each weighted by its size."""
    mean = RunningMean()
    for arrays, size in zip(many, sizes, strict=True):
        mean.add(arrays, size)
    return mean.result()


def cast_like(values: ArrayLike, like: Array) -> Array:
    """Return the values in the type of `like`, rounded if that is not a floating-point type."""
    return _cast(values, like.dtype)


def _cast(values: ArrayLike, dtype: np.dtype[Any]) -> Array:
    return np.asarray(values if dtype.kind == "f" else np.rint(np.asarray(values)), dtype)


def flatten(tree: Mapping[Any, Any]) -> Weights:
    """Turn nested dictionaries of arrays into one, for a safetensors file."""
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
