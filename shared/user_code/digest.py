"""A digest of a user's code, made from its source text and from every value that the text depends on."""

import copyreg
import hashlib
import logging
import sys
import weakref
from collections.abc import Iterable, Iterator, Mapping
from enum import Enum
from functools import cache, cached_property, partial
from pathlib import PurePath
from types import BuiltinFunctionType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import numpy as np
from pydantic import BaseModel

from .classes import class_members
from .libraries import is_local, is_local_module, library_name
from .references import closure_values, referenced_values
from .sources import UnknownCodeError, function_source, name_as_written

_CACHED_FUNCTION = type(cache(len))


def source_digest(value: Any) -> str | None:
    """Return a digest that is equal only for the same code with the same arguments.

    Functions count by their source text, defaults, closure cells and the globals that they name; classes by their
    bases, methods and attributes. Local modules are followed, and installed libraries count by name. The digest does
    not depend on where the code lies, how it was loaded, or the machine.

    Args:
        value: A class, function, `functools.partial` or instance, or plain data that holds such things.

    Returns:
        16 hexadecimal digits, or None if sameness cannot be shown. Two Nones never mean the same code.

    Example:
        >>> source_digest(partial(Net, noise=0)) == source_digest(partial(Net, noise=5))
        False
    """
    try:
        return _digest(value, {})
    except Exception:  # Looking into a user's objects runs their code, which can fail in any way.
        return None


def why_no_digest(value: Any) -> str | None:
    """Return the reason why `source_digest` gives None, as a clause for a message, or None if it gives a digest."""
    try:
        _digest(value, {})
    except UnknownCodeError as error:
        return str(error)
    except Exception as error:
        return f"inspecting it raised {type(error).__name__}"
    return None


def _digest(value: Any, seen: dict[int, tuple[int, Any]]) -> str:
    """Hash a value and all its parts. `seen` numbers the objects met so far, which also ends cycles."""
    digest = hashlib.sha256()

    def write(tag: str, content: bytes = b"") -> None:
        digest.update(f"{tag} {len(content)}:".encode())
        digest.update(content)

    def visit(item: Any) -> None:
        if type(item) is bytes:
            write("bytes", item)
        elif type(item) is str:
            write("str", item.encode(errors="surrogatepass"))
        elif item is None or type(item) in (bool, int, float, complex):
            write("number", repr(item).encode())
        elif type(item) is tuple:  # Whether equal tuples are one object is up to the compiler.
            visit_all("tuple", item)
        elif type(item) in (set, frozenset):
            visit_all("set", sorted(_digest(member, dict(seen)) for member in item))
        elif id(item) in seen:
            write(f"object {seen[id(item)][0]}")
        else:
            seen[id(item)] = (len(seen), item)  # Holding the object keeps its id from being used again.
            visit_all("object", _parts(item))

    def visit_all(tag: str, items: Iterable[Any]) -> None:
        write(tag)
        for item in items:
            visit(item)
        write("end")

    visit(value)
    return digest.hexdigest()[:16]


def _parts(item: Any) -> Iterable[Any]:
    """Return the values that together say what `item` is."""
    if isinstance(item, ModuleType):
        return _module_parts(item)
    if isinstance(item, type):
        return _class_parts(item)
    if isinstance(item, FunctionType):
        return _function_parts(item)
    if isinstance(item, MethodType):
        return ("method", item.__func__, item.__self__)
    if isinstance(item, staticmethod | classmethod):
        return (type(item), item.__func__)
    if isinstance(item, property):
        return (type(item), item.fget, item.fset, item.fdel)
    if isinstance(item, cached_property):
        return (type(item), item.func)
    if type(item) is partial:
        return ("partial", item.func, item.args, _by_name(item.keywords))
    if isinstance(item, _CACHED_FUNCTION):  # Its type decides, since a user's object may answer to any attribute.
        return ("cached", item.__wrapped__)
    return _data_parts(item)


def _module_parts(module: ModuleType) -> Iterable[Any]:
    """Return a library's name, or all the contents of a local module that is passed around whole."""
    if not is_local_module(module):
        return ("library", module.__name__)
    contents = {name: value for name, value in vars(module).items() if not name.startswith("__")}
    return ("module", _by_name(contents), vars(module).get("__getattr__"))


def _class_parts(cls: type) -> Iterable[Any]:
    if cls.__module__ == "builtins" or _is_importable(cls):
        return ("library", library_name(cls.__module__, cls.__qualname__))
    return ("class", cls.__name__, type(cls), cls.__bases__, _by_name(class_members(cls)))


def _function_parts(function: FunctionType) -> Iterable[Any]:
    # A decorator copies __module__ and __qualname__ from the function that it wraps, so neither can be trusted.
    module_name = function.__globals__.get("__name__", "")
    defaults = (function.__defaults__, _by_name(function.__kwdefaults__ or {}))
    if is_local(module_name):
        source = function_source(function.__code__)
        return ("function", source.text, defaults, referenced_values(function, source), _by_name(vars(function)))
    if _is_importable(function):
        return ("library", library_name(function.__module__, function.__qualname__))
    # A library made this function from arguments, which may include the user's own code.
    name = library_name(module_name, name_as_written(function.__code__))
    return ("library closure", name, defaults, _by_name(closure_values(function)))


def _is_importable(definition: FunctionType | type) -> bool:
    """Return whether a library offers this very function or class by name, and did not make it while running."""
    if is_local(definition.__module__):
        return False
    found: Any = sys.modules.get(definition.__module__)
    for name in definition.__qualname__.split("."):
        found = getattr(found, name, None)
    return getattr(found, "__func__", found) is definition


def _data_parts(item: Any) -> Iterable[Any]:
    """Return the parts of an object that is not code."""
    if type(item) is list:
        return ("list", *item)
    if type(item) in (dict, MappingProxyType):
        return ("dict", *item.items())
    if type(item) is np.ndarray or isinstance(item, np.generic):
        content = item.tolist() if item.dtype.hasobject else item.tobytes()
        return (type(item).__name__, str(item.dtype), item.shape, content)
    if isinstance(item, PurePath):
        return ("path", item.as_posix())
    if isinstance(item, Enum):
        return (type(item), item.name or item.value)
    if isinstance(item, weakref.ref):
        return ("weak reference", item())
    if isinstance(item, logging.Logger):
        return ("logger",)
    if isinstance(item, BaseModel):
        return (type(item), _by_name(vars(item)), item.__pydantic_extra__, item.__pydantic_private__)
    return _torch_parts(item) or _pickled_parts(item)


def _torch_parts(item: Any) -> tuple[Any, ...]:
    """Return the parts of a tensor, network or device, and nothing for any other object."""
    torch = sys.modules.get("torch")  # If torch is not loaded, nothing is a tensor.
    if torch is None:
        return ()
    if isinstance(item, torch.Tensor):
        content = item.detach().cpu().to_dense().contiguous().flatten().view(torch.uint8).numpy().tobytes()
        return (type(item), str(item.dtype), tuple(item.shape), item.requires_grad, content)
    if isinstance(item, torch.nn.Module):
        # Each release of torch adds empty tables of hooks.
        unused = {name for name in vars(torch.nn.Module()) if not vars(item).get(name)}
        return (type(item), _by_name({name: value for name, value in vars(item).items() if name not in unused}))
    if isinstance(item, torch.device):  # The same code picks another device on another machine.
        return ("device",)
    return ()


def _pickled_parts(item: Any) -> Iterator[Any]:
    """Yield what pickle would store of an object. One that pickle refuses cannot be looked into."""
    kind = type(item)
    if isinstance(item, BuiltinFunctionType) and isinstance(item.__self__, ModuleType | None):
        if item.__module__ and is_local(item.__module__):
            raise UnknownCodeError(f"{item.__name__} is compiled code")
        yield from ("library", library_name(item.__module__ or "", item.__name__))
        return
    try:
        reduced = copyreg.dispatch_table[kind](item) if kind in copyreg.dispatch_table else item.__reduce_ex__(4)
    except Exception:
        raise UnknownCodeError(f"it uses a {kind.__name__} object, whose content cannot be read") from None
    yield kind
    if isinstance(reduced, str):  # A library's constant, such as torch.float32.
        yield reduced
    else:
        yield from (tuple(part) if isinstance(part, Iterator) else part for part in reduced)
    if is_local(kind.__module__):  # The class may keep attributes out of its pickles.
        yield _by_name(getattr(item, "__dict__", {}))


def _by_name(values: Mapping[str, Any]) -> tuple[tuple[str, Any], ...]:
    return tuple((name, values[name]) for name in sorted(values))
