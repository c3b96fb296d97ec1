"""Loading what `FILE.py:NAME` or `module:NAME` stands for."""

import importlib
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .errors import InputError, describe, suggest
from .options import expanded


def load_named(reference: str, flag: str) -> Callable[..., Any]:
    source, _, name = reference.rpartition(":")
    is_file = source.endswith(".py")
    folder = str(expanded(source).absolute().parent if is_file else Path.cwd())
    if folder not in sys.path:  # As when the user runs Python there, so that the code finds its neighbours.
        sys.path.insert(0, folder)
    try:
        names = runpy.run_path(str(expanded(source))) if is_file else vars(importlib.import_module(source))
    except (Exception, SystemExit) as error:
        raise InputError(f"Cannot load {source} for {flag}. {describe(error)}") from error
    found: dict[str, Callable[..., Any]] = {key: value for key, value in names.items() if callable(value)}
    if name not in found:
        raise InputError(f'{source} has no class or function "{name}". {suggest(name, found) if found else ""}')
    return found[name]


def anchored(reference: str, folder: Path = Path()) -> str:
    """The same reference from any working directory."""
    source, _, name = reference.rpartition(":")
    return f"{(folder / expanded(source)).absolute()}:{name}" if source.endswith(".py") else reference
