"""The adapter that makes any of Flower's strategies the server half of a flkit `Strategy`."""

import inspect
from collections.abc import Callable
from typing import Any, Self

import torch
from flwr.server import strategy as legacy
from flwr.serverapp import strategy as modern
from pydantic import PrivateAttr
from torch import nn

from ...shared import seeds
from ...shared.errors import FlkitError, InputError, describe, suggest
from ...shared.training import modules
from ...shared.training.isolation import seeded
from . import flower_privacy
from .base import Strategy
from .drift.fedprox import FedProx
from .flower_client import CLIPPING_NORM, FlowerClient, FlowerClientWithLoss
from .flower_rules import as_parameters, no_metrics
from .flower_server import FlowerServer, QuietLog
from .flower_state import AttributeState, FlowerStrategy
from .server import Server, Updates
from .tensors import Tensors, TensorTree, to_tensors

# Under this key, the server's state says for each buffer whether it gets noise.
_NOISED = "noised buffers"


class FlowerAdapter(Strategy):
    """Aggregates with a strategy from `flwr.server.strategy` or `flwr.serverapp.strategy`.

    One Flower object lives through the run, since its state may be more than a checkpoint can hold.
    """

    needs_each_update = True

    _flower: FlowerServer = PrivateAttr()
    _mu: float = PrivateAttr()
    _state: AttributeState = PrivateAttr()
    _aggregations: int = PrivateAttr(0)

    @classmethod
    def wrap(
        cls, factory: Callable[..., Any], param: dict[str, Any], model: nn.Module, *, seed: int, cohort: int
    ) -> Self:
        """Build a Flower strategy, and refuse it if it asks for something that flkit would not do.

        Args:
            factory: The strategy's class, or a function that returns the strategy.
            param: Its keyword arguments.
            cohort: The number of clients that train in a round when all are present.
        """
        start = {name: tensor.detach().clone() for name, tensor in modules.trainable(model).items()}
        log_filter = QuietLog()

        def build() -> FlowerServer:
            with seeded(seeds.derive(seed, "server rule")), log_filter.applied():
                return FlowerServer(_build(factory, param, start, cohort), log_filter)

        adapter = cls()
        try:
            adapter._flower = build()
            # A second copy takes the trial round, which would otherwise change the state of the first.
            adapter._mu = build().check(start, cohort)
        except FlkitError:
            raise
        except Exception as error:
            raise InputError(f"The strategy {getattr(factory, '__name__', '')} failed. {describe(error)}") from error
        adapter._state = AttributeState(adapter._flower.strategy)
        return adapter

    def client_half(self) -> Strategy:
        """Return the simplest built-in strategy that does what the Flower strategy needs of clients."""
        if self._flower.find(legacy.QFedAvg, modern.QFedAvg):
            return FlowerClientWithLoss(mu=self._mu)
        if self._flower.client_side_norm() is not None:
            return FlowerClient(mu=self._mu)
        return FedProx(mu=self._mu) if self._mu else Strategy()

    @property
    def min_updates(self) -> int:
        malicious = [rule.num_malicious_clients for rule in self._flower.find(legacy.Bulyan)]
        malicious += [rule.num_malicious_nodes for rule in self._flower.find(modern.Bulyan)]
        return 4 * int(max(malicious)) + 3 if malicious else 1

    def broadcast(self, server: Server) -> TensorTree:
        self._restore_if_resumed(server)
        norm = self._flower.client_side_norm()
        return {} if norm is None else {CLIPPING_NORM: norm}

    def aggregate(self, server: Server, updates: Updates) -> Tensors:
        self._restore_if_resumed(server)
        try:
            if self._flower.wrappers:
                weights = self._aggregate_privately(server, updates)
            else:
                weights = self._flower.aggregate(server, updates.each, self._mu)
        except FlkitError:
            raise
        except Exception as error:
            name = type(self._flower.strategy).__name__
            raise FlkitError(f"The strategy {name} failed. {describe(error)}") from error
        self._aggregations = server.aggregation
        for key in server.state.keys() - {_NOISED}:
            del server.state[key]
        server.state.update(to_tensors(self._state.save(), {}))
        return weights

    def _aggregate_privately(self, server: Server, updates: Updates) -> Tensors:
        """Aggregate under a differential-privacy wrapper, and return the buffers too."""
        if _NOISED not in server.state:  # Chosen once, or the rounds in which a buffer changes would show.
            learned = flower_privacy.learned_buffers(server.buffers, updates.each)
            server.state[_NOISED] = {name: torch.tensor(name in learned) for name in server.buffers}
        learned = [name for name in server.buffers if server.state[_NOISED][name]]
        buffers = flower_privacy.NoisedBuffers(self._flower.api, server.buffers, learned, updates.each)
        if not server.is_simulation:
            flower_privacy.seed_noise_secretly()
        with buffers.passing_through(self._flower.wrappers):
            weights = self._flower.aggregate(server, updates.each, self._mu)
        return weights | buffers.result()

    def _restore_if_resumed(self, server: Server) -> None:
        if self._aggregations != server.aggregation - 1:
            self._state.restore(server.state_to_save())
            self._aggregations = server.aggregation - 1


def _build(factory: Callable[..., Any], param: dict[str, Any], start: Tensors, cohort: int) -> FlowerStrategy:
    """Call the factory with `param`, and with those of the arguments that only flkit knows which it takes."""
    takes = inspect.signature(factory).parameters
    if isinstance(factory, type) and issubclass(factory, flower_privacy.WRAPPERS):
        if "num_sampled_clients" in takes:
            param = {"num_sampled_clients": cohort} | param
        if "strategy" in takes:
            wrapped = _flower_class(param.get("strategy", "FedAvg"), like=factory)
            param = param | {"strategy": _build(wrapped, {}, start, cohort)}

    offered = {"initial_parameters": as_parameters(start), "fit_metrics_aggregation_fn": no_metrics}
    named = {key: value for key, value in offered.items() if key in takes}
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in takes.values())
    try:
        strategy = factory(**(offered if takes_any else named) | param)
    except TypeError as error:
        # Its **options may go on to a class that has no such arguments, as none in flwr.serverapp.strategy has.
        if not takes_any or not any(key in str(error) for key in offered):
            raise
        strategy = factory(**named | param)
    if not isinstance(strategy, FlowerStrategy):
        raise InputError(
            f"--strategy gave a {type(strategy).__module__}.{type(strategy).__name__}. It must be a "
            "horizontal.Strategy, a flwr.server.strategy.Strategy or a flwr.serverapp.strategy.Strategy."
        )
    return strategy


def _flower_class(name: object, like: type) -> Any:
    """Return the strategy of this name from the same module of Flower's as the wrapper `like`."""
    module = legacy if issubclass(like, legacy.Strategy) else modern
    if name not in module.__all__:
        raise InputError(f'{module.__name__} has no strategy "{name}" to wrap. {suggest(str(name), module.__all__)}')
    return getattr(module, str(name))
