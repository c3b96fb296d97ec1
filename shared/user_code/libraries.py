"""Telling installed libraries from a user's local code. A digest has a library's name, and local code's source."""

import sys
from types import ModuleType

from ..installed import is_library_file


def is_flkit(module_name: str) -> bool:
    """Return whether a module is one of flkit's own, wherever flkit is installed."""
    return module_name.partition(".")[0] == "flkit"


def is_local_module(module: ModuleType) -> bool:
    """Return whether a module is the user's: a script, a notebook, or a file that is not installed."""
    # Reading the namespace directly keeps lazy modules from importing anything.
    namespace = vars(module)
    name = namespace.get("__name__", "")
    if is_flkit(name) or name in sys.builtin_module_names:
        return False
    if name == "__main__":
        return True
    package = sys.modules.get(name.partition(".")[0])
    # Compiled libraries make submodules that have no file, or a made-up one.
    if isinstance(package, ModuleType) and package is not module and not is_local_module(package):
        return False
    if file := namespace.get("__file__"):
        return not is_library_file(file)
    if folders := list(namespace.get("__path__", ())):
        return not all(map(is_library_file, folders))
    return name.partition(".")[0] not in sys.stdlib_module_names


def is_local(module_name: str | None) -> bool:
    """Return whether what was defined in the module of this name is the user's code."""
    name = module_name or ""
    module = sys.modules.get(name) or sys.modules.get(name.partition(".")[0])
    # A file that was run as FILE.py:NAME leaves no module behind.
    return not isinstance(module, ModuleType) or is_local_module(module)


def library_name(module_name: str, name: str) -> str:
    """Return the name of a library's class or function, without the parts that move between releases."""
    if is_flkit(module_name):
        return f"flkit.{name}"
    package, *submodules = module_name.split(".")
    public = [part for part in submodules if not part.startswith("_")]
    return ".".join([package.lstrip("_"), *public, name])
