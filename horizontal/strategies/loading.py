"""From `--strategy` and `--param` to a strategy that is known to fit the model."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import nn

from ...shared.errors import InputError, describe, suggest
from ...shared.training import modules
from ...shared.training.isolation import seeded
from ...shared.user_code import load_named
from .base import Strategy
from .declaration import require_a_hook
from .registry import BUILT_IN
from .server import WeightLayout

_CLIENT_HOOKS = ("before_training", "train", "step", "loss", "after_training", "personalize")
_HOOKS = [*_CLIENT_HOOKS, "local_weights", "broadcast", "aggregate", "after_skipped_round"]


@dataclass(frozen=True)
class LoadedStrategy:
    """A strategy, and what it means for one model.

    Attributes:
        server_half: The strategy itself.
        client_half: What clients run. It is a built-in strategy wherever that will do, so that sites need no code.
        local_weights: The names of the tensors that stay at the clients.
        layout: The names of those that are shared.
    """

    server_half: Strategy
    client_half: Strategy
    local_weights: frozenset[str]
    layout: WeightLayout

    @property
    def personalizes(self) -> bool:
        """Whether clients are scored with models of their own."""
        return bool(self.local_weights) or self.client_half.overrides("personalize")


def find_strategy(strategy: str | Callable[..., Any]) -> Callable[..., Any]:
    """Return the class or function that a name stands for."""
    if callable(strategy):
        return strategy
    if strategy in BUILT_IN:
        return BUILT_IN[strategy]
    # A file often seeds the global generators as it loads, which would disturb a run in another thread.
    with seeded(0):
        return load_named(strategy, "--strategy")


def load_strategy(
    factory: Callable[..., Any], param: dict[str, Any], model: nn.Module, layers: list[str], *, seed: int, cohort: int
) -> LoadedStrategy:
    """Build a strategy from a `Strategy` class, one of Flower's, or a function that returns either.

    `cohort` is the number of clients that train in a round when all are present.
    """
    strategy = build_own(factory, param)
    if strategy:
        client_half = client_half_of(strategy)
    else:
        from .flower_adapter import FlowerAdapter  # Flower takes a while to import.

        strategy = FlowerAdapter.wrap(factory, param, model, seed=seed, cohort=cohort)
        client_half = strategy.client_half()
    local = _local_weights(strategy, model, layers)
    trainable = [name for name in modules.trainable(model) if name not in local]
    buffers = [name for name in modules.tensors(model) if name not in local and name not in trainable]
    if not trainable and not strategy.is_baseline:
        raise InputError(
            f"The strategy leaves none of the model's {len(layers)} layers to share. Keep fewer at the clients, choose "
            "a deeper --model, or use --strategy local."
        )
    return LoadedStrategy(strategy, client_half, local, WeightLayout(trainable, buffers))


def client_half_of(strategy: Strategy) -> Strategy:
    """Return what clients run: the strategy itself, or the base class if it changes nothing that they do."""
    return strategy if strategy.overrides(*_CLIENT_HOOKS) else Strategy()


def build_own(factory: Callable[..., Any], param: dict[str, Any]) -> Strategy | None:
    """Return the strategy if `factory` makes one of flkit's kind, and None if it makes one of Flower's."""
    strategy = _call_factory(factory, param)
    if strategy:
        require_a_hook(type(strategy), _HOOKS)
    return strategy


def _call_factory(factory: Callable[..., Any], param: dict[str, Any]) -> Strategy | None:
    if isinstance(factory, partial) and _is_strategy_class(factory.func):
        return _call_factory(factory.func, factory.keywords | param)
    if isinstance(factory, type):
        return factory.build(param) if issubclass(factory, Strategy) else None
    try:
        inspect.signature(factory).bind(**param)
    except TypeError:  # It may want what Flower's strategies are given, such as initial_parameters.
        return None
    try:
        with seeded(0):
            built = factory(**param)
    except Exception:  # Flower's adapter calls it again, with more arguments, and reports what goes wrong.
        return None
    return built if isinstance(built, Strategy) else None


def _is_strategy_class(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, Strategy)


def _local_weights(strategy: Strategy, model: nn.Module, layers: list[str]) -> frozenset[str]:
    try:
        with seeded(0):
            names = frozenset(strategy.local_weights(modules.copy_model(model), list(layers)))
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"The strategy's local_weights failed. {describe(error)}") from error
    known = model.state_dict().keys()
    if unknown := sorted(names - known):
        raise InputError(
            f'The strategy keeps "{unknown[0]}" local, which the model lacks. {suggest(unknown[0], known)}'
        )
    return names.intersection(modules.tensors(model))  # A tied tensor counts under its first name alone.
