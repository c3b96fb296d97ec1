"""The built-in strategies by name. A new file in one of the sub-folders is found without being listed."""

import importlib
import pkgutil
from pathlib import Path

from .base import Strategy


def _discover() -> dict[str, type[Strategy]]:
    found = {}
    for folder in pkgutil.iter_modules([str(Path(__file__).parent)]):
        if folder.ispkg:
            for file in pkgutil.iter_modules([str(Path(__file__).parent / folder.name)]):
                module = importlib.import_module(f".{folder.name}.{file.name}", __package__)
                for value in vars(module).values():
                    is_strategy = isinstance(value, type) and issubclass(value, Strategy)
                    if is_strategy and value.__module__ == module.__name__ and "name" in vars(value):
                        found[value.name] = value
    return found


BUILT_IN = _discover()
STRATEGIES = {name: strategy for name, strategy in BUILT_IN.items() if not strategy.is_baseline}
BASELINES = {name: strategy for name, strategy in BUILT_IN.items() if strategy.is_baseline}
DEFAULT = "fedavg"


def strategy_class(strategy: object) -> type[Strategy]:
    """Return the class that a built-in name stands for, and the base class for a user's strategy."""
    return BUILT_IN.get(strategy, Strategy) if isinstance(strategy, str) else Strategy
