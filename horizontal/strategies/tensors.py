"""Conversions between the arrays that flkit sends and stores, and the tensors that a strategy works with."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...shared.arrays import ArrayTree
from ...shared.errors import FlkitError, describe

Tensors = dict[str, Tensor]
# Tensors in dictionaries that may be nested to any depth.
TensorTree = dict[str, Any]


def to_tensors(tree: ArrayTree, order: Mapping[str, int], device: str = "cpu") -> TensorTree:
    """Return copies of the arrays as tensors, so that a strategy may change them in place.

    Keys come in the model's `order`, and then alphabetically. A checkpoint or a message does not keep their order,
    and a sum over them must not depend on whether a run was resumed.
    """
    tensors: TensorTree = {}
    for key in sorted(tree, key=lambda key: (order.get(key, len(order)), key)):
        value = tree[key]
        is_branch = isinstance(value, dict)
        tensors[key] = to_tensors(value, order, device) if is_branch else torch.from_numpy(value.copy()).to(device)
    return tensors


def to_arrays(tree: Mapping[str, Any], what: str) -> ArrayTree:
    """Return copies of the tensors as arrays. Plain numbers become arrays too, and empty dictionaries are dropped."""
    if not isinstance(tree, Mapping):
        raise FlkitError(f"{what} must be a dictionary of tensors, and is a {type(tree).__name__}.")
    arrays: ArrayTree = {}
    for key, value in tree.items():
        if not isinstance(key, str) or "::" in key or key.startswith("#"):
            raise FlkitError(f'{what} has the key {key!r}. Use text that has no "::" and does not start with "#".')
        if isinstance(value, Mapping):
            if branch := to_arrays(value, f'{what}["{key}"]'):
                arrays[key] = branch
        elif isinstance(value, Tensor):
            value = value.float() if value.dtype == torch.bfloat16 else value
            arrays[key] = value.detach().to("cpu", copy=True, memory_format=torch.contiguous_format).numpy()
        elif isinstance(value, int | float | np.number | np.ndarray):
            arrays[key] = np.array(value)
        else:
            raise FlkitError(
                f'{what}["{key}"] is a {type(value).__name__}, which cannot be saved or sent. Use tensors, or '
                "dictionaries of tensors such as client.weights."
            )
    return arrays


@contextmanager
def blamed_on_strategy(strategy: object) -> Iterator[None]:
    """Turn whatever a strategy's hook raises into one message, which names the place in the user's code."""
    try:
        yield
    except FlkitError:
        raise
    except Exception as error:
        raise FlkitError(f"The strategy {type(strategy).__name__} failed. {describe(error)}") from error
