"""A hash of a user's code and of the data that it can reach, which shows an edit or a change of state."""

import dis
import hashlib
import inspect
import pickle
import sys
import sysconfig
from collections import deque
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
from torch import Tensor, nn

_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def digest(value: Any) -> str:
    """Installed libraries count by name, and what cannot be looked into by its type."""
    found = hashlib.sha256()
    seen = dict[int, Any]()

    def visit(item: Any) -> None:
        found.update(type(item).__name__.encode())
        if isinstance(item, bytes):
            found.update(item)
        elif item is None or isinstance(item, int | float | str):
            found.update(repr(item).encode())
        elif id(item) not in seen:
            seen[id(item)] = item  # Held, so that no other object comes to have its id.
            for part in _parts(item):
                visit(part)

    visit(value)
    return found.hexdigest()


def _parts(item: Any) -> Iterator[Any]:
    if isinstance(item, np.ndarray | np.generic):
        yield from (str(item.shape), item.tolist() if item.dtype.hasobject else item.tobytes())
    elif isinstance(item, Tensor | nn.Module):
        yield item.state_dict() if isinstance(item, nn.Module) else item.detach().cpu().double().numpy()
    elif isinstance(item, list | tuple | deque | dict):
        yield from item.items() if isinstance(item, dict) else item
    elif isinstance(item, set | frozenset):
        yield from sorted(map(digest, item))
    elif isinstance(item, type | ModuleType | FunctionType | CodeType):
        yield from _code(item)
    elif isinstance(item, MethodType | staticmethod | classmethod | property):
        yield item.fget if isinstance(item, property) else item.__func__
    elif callable(item) and (inner := getattr(item, "__wrapped__", None) or getattr(item, "pyfunc", None)):
        yield inner
    elif isinstance(item, partial):
        yield from (item.func, item.args, item.keywords)
    elif _is_users(type(item)) and hasattr(item, "__dict__"):
        yield from (type(item), vars(item))
    else:
        try:
            yield pickle.dumps(item)
        except Exception:  # An open file, for one. Pickling can fail in any way.
            return


def _code(item: type | ModuleType | FunctionType | CodeType) -> Iterator[Any]:
    if isinstance(item, CodeType):
        yield from (item.co_code, item.co_names, item.co_consts)
    elif not _is_users(item):
        yield item.__name__
    elif isinstance(item, ModuleType):
        yield Path(item.__file__).read_bytes() if item.__file__ else None
    elif isinstance(item, type):
        members = vars(item).items()
        yield from (item.__bases__, {k: v for k, v in members if not k.startswith("__") or inspect.isfunction(v)})
    else:
        reached = {name: item.__globals__[name] for name in _names(item.__code__) if name in item.__globals__}
        enclosed = [cell.cell_contents for cell in item.__closure__ or ()]
        yield from (item.__code__, item.__defaults__, item.__kwdefaults__, reached, enclosed)


def _names(code: CodeType) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _is_users(item: type | ModuleType | FunctionType) -> bool:
    name = item.__name__ if isinstance(item, ModuleType) else item.__module__
    if name == "__main__" or name not in sys.modules:
        return True
    file = getattr(sys.modules[name], "__file__", None)
    return file is not None and not file.startswith(_LIBRARIES)
