"""Loading the class or function that `FILE.py:NAME` or `module:NAME` stands for."""

import ast
import importlib
import runpy
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from ..errors import InputError, describe, suggest
from ..options import expanded
from .libraries import is_local_module

_STARTED = time.time()
# Loading changes sys.path and sys.modules, which all threads share.
_LOADING = threading.RLock()
# The content of each local module's file when it was last loaded from here.
_loaded_content: dict[Path, bytes] = {}


def load_named(reference: str, flag: str) -> Callable[..., Any]:
    """Load a user's class or function as it is on disk now.

    The code can import its neighbours, as if Python had been started in its folder. That folder stays on `sys.path`
    only if the code does import from it, since worker processes and imports inside functions need it later.

    Args:
        reference: `FILE.py:NAME` or `module:NAME`.
        flag: The option that gave the reference, for error messages.
    """
    source, _, name = reference.rpartition(":")
    try:
        with _LOADING:
            namespace = _load(source)
    except (Exception, SystemExit) as error:
        raise InputError(f"Cannot load {source} for {flag}. {describe(error)}") from error
    found: dict[str, Callable[..., Any]] = {key: value for key, value in namespace.items() if callable(value)}
    if name not in found:
        raise InputError(f'{source} has no class or function "{name}". {suggest(name, found) if found else ""}')
    return found[name]


def with_absolute_path(reference: str, folder: Path = Path()) -> str:
    """Return the reference with an absolute path, so that it means the same from any working directory."""
    source, _, name = reference.rpartition(":")
    return f"{(folder / expanded(source)).absolute()}:{name}" if source.endswith(".py") else reference


def _load(source: str) -> dict[str, Any]:
    """Run a file or import a module, and return its namespace."""
    file = expanded(source).absolute() if source.endswith(".py") else None
    folder = file.parent if file else Path.cwd()
    importlib.invalidate_caches()
    _forget_outdated_modules(folder)
    known = set(sys.modules)
    was_on_path = str(folder) in sys.path
    if was_on_path:
        sys.path.remove(str(folder))
    sys.path.insert(0, str(folder))
    needs_folder = False
    try:
        namespace = runpy.run_path(str(file)) if file else vars(importlib.import_module(source))
        imported = _imported_names(file) if file else {source}
        # What the code imports through importlib cannot be read from its text.
        needs_folder = "importlib" in imported or any(_find_in(folder, name) for name in imported)
        return namespace
    finally:
        for name, path in _local_files().items():
            if name not in known or _is_from(folder, name, path):
                _loaded_content[path] = _content(path)
        if not was_on_path and not needs_folder and str(folder) in sys.path:
            sys.path.remove(str(folder))


def _forget_outdated_modules(folder: Path) -> None:
    """Make Python import local modules again if one was edited, or if `folder` has its own of the same name."""
    files = _local_files()
    relevant = {name: path for name, path in files.items() if path in _loaded_content or _is_from(folder, name, path)}
    edited = [name for name, path in relevant.items() if _was_edited(sys.modules[name], path)]
    shadowed = [
        name
        for name, path in files.items()
        if (other_file := _find_in(folder, name)) and other_file.is_file() and not _is_from(folder, name, path)
    ]
    for name in edited:
        # Python trusts a compiled file whose source has kept its size and was saved within the same second.
        if cached := vars(sys.modules[name]).get("__cached__"):
            with suppress(OSError):
                Path(cached).unlink()
    if edited or shadowed:
        # The unchanged ones go too, since they may hold classes and values from the others.
        for name in {*relevant, *shadowed}:
            del sys.modules[name]
        _forget_namespace_packages({*relevant, *shadowed})


def _forget_namespace_packages(forgotten: set[str]) -> None:
    """Drop the packages above forgotten modules, which would still offer them as attributes."""
    for name in forgotten:
        while name := name.rpartition(".")[0]:
            sys.modules.pop(name, None)


def _was_edited(module: ModuleType, path: Path) -> bool:
    """Return whether a module's file has changed since the module was imported."""
    if path in _loaded_content:
        return _content(path) != _loaded_content[path]
    # Someone else imported it. The best record of when is the compiled file that Python wrote then.
    cached = Path(vars(module).get("__cached__") or "")
    imported_at = cached.stat().st_mtime if cached.is_file() else _STARTED
    return not path.is_file() or path.stat().st_mtime > imported_at


def _local_files() -> dict[str, Path]:
    """Return the source file of each local module that is loaded, apart from the running script."""
    files = {}
    for name, module in list(sys.modules.items()):
        if isinstance(module, ModuleType) and module is not sys.modules.get("__main__"):
            file = vars(module).get("__file__")
            if isinstance(file, str) and file.endswith(".py") and is_local_module(module):
                files[name] = Path(file).absolute()
    return files


def _find_in(folder: Path, module_name: str) -> Path | None:
    """Return the file or directory in `folder` that provides a module's top-level package."""
    top_level = module_name.partition(".")[0]
    spec = PathFinder.find_spec(top_level, [str(folder)])
    if spec is None:
        return None
    return Path(spec.origin) if spec.origin else folder / top_level


def _is_from(folder: Path, module_name: str, path: Path) -> bool:
    """Return whether importing this name from `folder` leads to the file `path`."""
    stem = folder.joinpath(*module_name.split(".")).resolve()
    return path.resolve() in (stem.with_name(f"{stem.name}.py").resolve(), stem / "__init__.py")


def _imported_names(file: Path) -> set[str]:
    """Return the top-level modules that a file imports anywhere, also inside its functions."""
    names = set()
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.module:
            names.add(node.module)
    return {name.partition(".")[0] for name in names}


def _content(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""
