"""What a function depends on besides its own text: the globals, closure cells and imports that it names."""

import ast
import importlib
import importlib.util
import os
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePath
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

from ..installed import is_library_file
from .libraries import is_flkit, is_local_module
from .sources import DottedName, FunctionSource, UnknownCodeError

# Through these, code can reach values that its text does not name.
_DYNAMIC_BUILTINS = {"eval", "exec", "globals", "__import__"}
_DYNAMIC_LOOKUPS = (importlib.import_module, os.environ, os.getenv, sys.argv, sys.modules)


def closure_values(function: FunctionType) -> dict[str, Any]:
    """Return the variables that a function took from the functions around it."""
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The variable was never assigned.
            values[name] = cell.cell_contents
    return values


def referenced_values(function: FunctionType, source: FunctionSource) -> dict[str, Any]:
    """Return the current value of everything outside a function that its source names, by dotted name."""
    module_globals = function.__globals__
    if dynamic := sorted(source.global_names & _DYNAMIC_BUILTINS - set(module_globals)):
        raise UnknownCodeError(f"{function.__qualname__} uses {dynamic[0]}()")

    # __file__ and __name__ say only where the code lies and how it was started.
    names = sorted(source.global_names.intersection(module_globals) - {"__file__", "__name__"})
    roots = [(name, module_globals[name]) for name in names]
    roots += closure_values(function).items()
    for statement in source.imports:
        roots += _imported_values(statement, module_globals.get("__package__"))

    values = {}
    for place, (root, root_value) in enumerate(roots):
        uses = [dotted for dotted in source.names if dotted[0] == root]
        for dotted in uses or [(root,)]:
            name, value = _follow_attributes(dotted, root_value)
            if _is_dynamic_lookup(value):
                raise UnknownCodeError(f"{function.__qualname__} uses {name}")
            # The place keeps two imports under one name apart, as in the branches of an `if`.
            values[f"{place} {name}"] = _relative_to_file(value, module_globals.get("__file__"))
    return values


def _follow_attributes(dotted: DottedName, value: Any) -> tuple[str, Any]:
    """Resolve `helpers.NOISE` or `args.noise` to that one value, so that the rest of the namespace does not count."""
    name, *attributes = dotted
    for attribute in attributes:
        is_namespace = isinstance(value, ModuleType) or type(value) in (Namespace, SimpleNamespace)
        if not is_namespace or attribute not in vars(value):
            break
        inner = vars(value)[attribute]
        if isinstance(value, ModuleType) and not is_local_module(value) and not _is_dynamic_lookup(inner):
            break  # The source text already names this part of a library.
        name = f"{name}.{attribute}"
        value = inner
    return name, value


def _is_dynamic_lookup(value: Any) -> bool:
    return any(value is lookup for lookup in _DYNAMIC_LOOKUPS)


def _imported_values(statement: ast.Import | ast.ImportFrom, package: str | None) -> Iterator[tuple[str, Any]]:
    """Yield the names that an import inside a function takes from local modules, with their values."""
    for alias in statement.names:
        if isinstance(statement, ast.Import):
            if module := _import_if_local(alias.name):
                top_level = alias.name.partition(".")[0]
                yield (alias.asname, module) if alias.asname else (top_level, sys.modules[top_level])
        else:
            name = importlib.util.resolve_name("." * statement.level + (statement.module or ""), package)
            if module := _import_if_local(name):
                if not hasattr(module, alias.name):
                    importlib.import_module(f"{name}.{alias.name}")
                yield alias.asname or alias.name, getattr(module, alias.name)


def _import_if_local(name: str) -> ModuleType | None:
    """Import a local module, as the function itself would. A library that is not loaded yet is left alone."""
    top_level = name.partition(".")[0]
    if top_level in sys.modules:
        # The standard modules that hold _DYNAMIC_LOOKUPS are always loaded, and must be looked into as well.
        wanted = name in ("importlib", "os", "sys") or is_local_module(sys.modules[top_level])
    elif is_flkit(name) or top_level in sys.stdlib_module_names:
        wanted = False
    elif spec := importlib.util.find_spec(top_level):
        places = [spec.origin] if spec.origin else list(spec.submodule_search_locations or ())
        wanted = not all(map(is_library_file, places))
    else:
        wanted = False
    return importlib.import_module(name) if wanted else None


def _relative_to_file(value: Any, file: str | None) -> Any:
    """Make a path that was built from `__file__` the same in every copy of the folder."""
    if file and isinstance(value, str | PurePath):
        folder = Path(file).absolute().parent
        if PurePath(value).is_relative_to(folder):
            return ("beside the file", PurePath(value).relative_to(folder).as_posix())
    return value
