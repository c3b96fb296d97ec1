"""One of Flower's strategies as the server half of a flkit strategy."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self, cast

from flwr.common import Code, FitRes, Status, parameters_to_ndarrays
from flwr.server import strategy as flower
from flwr.server.client_manager import ClientManager
from flwr.server.client_proxy import ClientProxy
from pydantic import PrivateAttr
from torch import nn

from ...shared import seeds
from ...shared.errors import FlkitError, InputError, describe
from ...shared.training import modules
from ...shared.training.isolation import seeded
from . import flower_state
from .base import Strategy
from .drift.fedprox import FedProx
from .flower_rules import as_parameters, client_proxy, named_like, one_blas_thread
from .server import Server, Updates
from .tensors import Tensors, to_tensors


class FlowerAdapter(Strategy):
    """Aggregates with a Flower strategy."""

    needs_each_update = True
    _rule: "UserRule" = PrivateAttr()

    @classmethod
    def wrap(
        cls, factory: Callable[..., Any], param: dict[str, Any], model: nn.Module, *, seed: int, cohort: int
    ) -> Self:
        adapter = cls()
        start = {name: tensor.detach().clone() for name, tensor in modules.trainable(model).items()}
        adapter._rule = UserRule(factory, param, start, seed)
        adapter._rule.check(cohort)
        return adapter

    def client_half(self) -> Strategy:
        return FedProx(mu=self._rule.mu) if self._rule.mu else Strategy()

    def aggregate(self, server: Server, updates: Updates) -> Tensors:
        return self._rule(server, updates)


class UserRule:
    """One object lives through the run, since its state may be more than a checkpoint can hold."""

    def __init__(self, factory: Callable[..., Any], param: dict[str, Any], start: Tensors, seed: int) -> None:
        self._factory = factory
        self._param = param
        self._start = start
        self._seed = seed
        self.mu = 0.0
        with self._blamed(InputError), seeded(seeds.derive(seed, "server rule")):
            self._rule = self._build()
        self._fresh = flower_state.marks(self._rule)
        self._number = 0

    def __call__(self, server: Server, updates: Updates) -> Tensors:
        number = server.aggregation
        if number != self._number + 1:
            flower_state.restore(self._rule, server.state_to_save())
        self._number = number
        results = [
            (client_proxy(u.client), FitRes(Status(Code.OK, ""), as_parameters(u.weights), u.n_rows, {**u.scores}))
            for u in updates.each
        ]
        with self._blamed(FlkitError), one_blas_thread():
            if self._configure(server.weights, [update.client for update in updates.each], number) != self.mu:
                raise InputError("The strategy changes proximal_mu as it goes, and flkit's clients take one value.")
            merged, _ = self._rule.aggregate_fit(number, results, [])
            weights = server.weights if merged is None else named_like(server.weights, parameters_to_ndarrays(merged))
        server.state.clear()
        server.state.update(to_tensors(flower_state.changes(self._rule, self._fresh), {}))
        return weights

    def check(self, clients: int) -> None:
        """Ask a twin what it wants of clients, and learn its mu. Aggregating might write the user's files."""
        twin = UserRule(self._factory, self._param, self._start, self._seed)
        with self._blamed(InputError), seeded(0):
            first = twin._rule.initialize_parameters(cast(ClientManager, _Cohort(list(range(clients)))))
            if first is not None and first.tensors != as_parameters(self._start).tensors:
                raise InputError("The strategy has initial weights of its own. Set them in your --model instead.")
            self.mu = twin._configure(self._start, list(range(clients)), 1)

    def _build(self) -> flower.Strategy:
        offered = {"initial_parameters": as_parameters(self._start), "fit_metrics_aggregation_fn": lambda _: {}}
        takes = inspect.signature(self._factory).parameters
        takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in takes.values())
        rule = self._factory(**{key: v for key, v in offered.items() if takes_any or key in takes} | self._param)
        if not isinstance(rule, flower.Strategy):
            kind = f"{type(rule).__module__}.{type(rule).__name__}"
            raise InputError(
                f"--strategy gave a {kind}. It must be a flwr.server.strategy.Strategy, with aggregate_fit."
            )
        return rule

    def _configure(self, weights: Tensors, clients: list[int], number: int) -> float:
        """The proximal mu that the strategy sends. Whatever else it asks of clients would be silently lost."""
        cohort = _Cohort(clients)
        parameters = as_parameters(weights)
        sent = list(parameters.tensors)
        orders = [order for _, order in self._rule.configure_fit(number, parameters, cast(ClientManager, cohort)) or []]
        if 0 < len(orders) < len(clients):
            raise InputError("The strategy picks its own clients, which flkit does. Use --fraction for that.")
        if any(order.parameters.tensors != sent for order in orders):
            raise InputError("The strategy's configure_fit changes the weights. Do that in aggregate_fit.")
        if unread := sorted({key for order in orders for key in order.config} - {"proximal_mu"}):
            raise InputError(f'The strategy sends clients "{unread[0]}", and flkit\'s clients read only proximal_mu.')
        mus = {float(order.config.get("proximal_mu", 0)) for order in orders}
        if len(mus) > 1:
            raise InputError("The strategy gives clients different values of proximal_mu, and flkit's take one.")
        return mus.pop() if mus else 0.0

    @contextmanager
    def _blamed(self, kind: type[FlkitError]) -> Iterator[None]:
        try:
            yield
        except FlkitError:
            raise
        except Exception as error:
            raise kind(f"The strategy {getattr(self._factory, '__name__', '')} failed. {describe(error)}") from error


class _Cohort:
    """What `configure_fit` needs of a client manager. Flower's own would wait for ever for its minimum of clients."""

    def __init__(self, clients: list[int]) -> None:
        self._clients = [client_proxy(client) for client in clients]

    def num_available(self) -> int:
        return len(self._clients)

    def all(self) -> dict[str, ClientProxy]:
        return {client.cid: client for client in self._clients}

    def sample(self, num_clients: int, *_: Any, **__: Any) -> list[ClientProxy]:
        return self._clients[:num_clients]
