"""The part of Flower's server that calls a strategy, with the clients and the updates of flkit's round loop."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import flwr
import numpy as np
import torch
from flwr.server import strategy as legacy
from flwr.server.strategy.aggregate import aggregate_krum
from flwr.serverapp import strategy as modern

from ...shared.arrays import Weights
from ...shared.errors import InputError
from ...shared.training.isolation import seeded
from . import flower_privacy
from .flower_apis import ClientResult, FlowerApi, LegacyApi, MessageApi
from .flower_client import LOSS_BEFORE, WAS_CLIPPED
from .flower_rules import as_parameters, named_like, one_blas_thread
from .flower_state import FlowerStrategy, strategies_within, temporarily
from .server import Server, Update
from .tensors import Tensors

# The keys that a strategy may send to clients, as Flower's two interfaces and its older wrappers spell them.
_MU_KEYS = {"proximal_mu", "proximal-mu"}
_NORM_KEYS = {"clipping_norm", "dpfedavg_clip_norm"}
_KEYS_WITHOUT_EFFECT = {"server-round", "dpfedavg_adaptive_clip_enabled"}

_TREE_STRATEGIES = (
    legacy.FedXgbBagging,
    legacy.FedXgbCyclic,
    legacy.FedXgbNnAvg,
    modern.FedXgbBagging,
    modern.FedXgbCyclic,
)


class FlowerServer:
    """Calls a Flower strategy as Flower's server would, but with the clients that flkit has picked.

    Attributes:
        wrappers: The differential-privacy wrappers in the strategy, which may be one itself.
    """

    def __init__(self, strategy: FlowerStrategy, log_filter: "QuietLog") -> None:
        self.strategy = strategy
        self.api: FlowerApi = LegacyApi(strategy) if isinstance(strategy, legacy.Strategy) else MessageApi(strategy)
        self._log_filter = log_filter
        self._strategies = strategies_within(strategy)
        self.wrappers = self.find(*flower_privacy.WRAPPERS)
        if trees := self.find(*_TREE_STRATEGIES):
            raise InputError(
                f"{type(trees[0]).__name__} merges XGBoost's trees, and flkit trains PyTorch models. Choose a strategy "
                "that aggregates weights."
            )
        for bulyan in self.find(legacy.Bulyan):
            if bulyan.first_aggregation_rule is aggregate_krum:  # Flower needs this argument, and has no default.
                bulyan.aggregation_rule_kwargs.setdefault("to_keep", 0)

    def find(self, *classes: type) -> list[Any]:
        """Return the strategies of these classes, among the strategy and those inside it."""
        return [strategy for strategy in self._strategies if isinstance(strategy, classes)]

    def client_side_norm(self) -> float | None:
        """Return the norm to which clients must clip their next update, if any."""
        wrappers = self.find(*flower_privacy.CLIENT_SIDE_WRAPPERS)
        return flower_privacy.clipping_norm(wrappers[0]) if wrappers else None

    def check(self, start: Tensors, cohort: int) -> float:
        """Configure a first round, and return the proximal mu. Aggregating might write the user's files."""
        clients = list(range(cohort))
        with seeded(0), self._log_filter.applied():
            if self.api.initial_weights(clients) not in (None, as_parameters(start).tensors):
                raise InputError("The strategy has initial weights of its own. Set them in your --model instead.")
            mu = self._configure(1, start, clients)
        self._refuse_new_wrappers()
        return mu

    def aggregate(self, server: Server, updates: Sequence[Update], mu: float) -> Tensors:
        """Return the next trainable weights, from clients that have trained with this proximal mu."""
        with ExitStack() as stack:
            stack.enter_context(self._log_filter.applied())
            stack.enter_context(one_blas_thread())
            for rule in self.find(legacy.QFedAvg):
                if rule.evaluate_fn is None:  # It takes its one loss from there.
                    stack.enter_context(temporarily(rule, "evaluate_fn", lambda *_: (_mean_loss_before(updates), {})))
            if self._configure(server.aggregation, server.weights, [update.client for update in updates]) != mu:
                raise InputError("The strategy changes proximal_mu as it goes, and flkit's clients take one value.")
            arrays = self.api.aggregate(server.aggregation, [self._result(update) for update in updates])
        self._refuse_new_wrappers()
        if arrays is None:
            return server.weights
        weights = named_like(self._without_scalars(server.weights), arrays)
        return {name: weights[name].reshape(before.shape) for name, before in server.weights.items()}

    def _configure(self, round_: int, weights: Tensors, clients: list[int]) -> float:
        """Return the proximal mu that the strategy sends, and refuse what clients would silently ignore."""
        norm = self.client_side_norm()
        with ExitStack() as stack:
            for rule in self.find(modern.FedAvg):  # It would wait for more clients, where flkit has its --quorum.
                for minimum in ("min_train_nodes", "min_available_nodes"):
                    stack.enter_context(temporarily(rule, minimum, min(getattr(rule, minimum), len(clients))))
            instructions = self.api.configure(round_, self._arrays(weights), clients)

        if 0 < len(instructions) < len(clients):
            raise InputError("The strategy picks its own clients, which flkit does. Use --fraction for that.")
        if any(instruction.changes_weights for instruction in instructions):
            raise InputError(
                f"The strategy's {self.api.configure_method} changes the weights. Do that in "
                f"{self.api.aggregate_method}."
            )
        mus = {_proximal_mu(instruction.config, norm) for instruction in instructions}
        if len(mus) > 1:
            raise InputError("The strategy gives clients different values of proximal_mu, and flkit's take one.")
        return mus.pop() if mus else 0.0

    def _result(self, update: Update) -> ClientResult:
        """Return an update with the metrics that Flower's own clients would add."""
        metrics: dict[str, float] = dict(update.scores)
        if isinstance(self.api, MessageApi):
            metrics["train_loss"] = update.scores["loss"]
        for rule in self.find(modern.QFedAvg):
            metrics[rule.train_loss_key] = float(update.extras[LOSS_BEFORE])
        if self.client_side_norm() is not None:
            was_clipped = bool(update.extras[WAS_CLIPPED])
            metrics["norm_bit"] = int(was_clipped)
            metrics["dpfedavg_norm_bit"] = int(not was_clipped)
        return ClientResult(update.client, update.n_rows, self._arrays(update.weights), metrics)

    def _without_scalars(self, weights: Tensors) -> Tensors:
        """Give each scalar parameter one dimension under a privacy wrapper, as Flower's clipping misses scalars."""
        return {name: torch.atleast_1d(tensor) for name, tensor in weights.items()} if self.wrappers else weights

    def _arrays(self, weights: Tensors) -> Weights:
        return {name: tensor.numpy() for name, tensor in self._without_scalars(weights).items()}

    def _refuse_new_wrappers(self) -> None:
        for strategy in strategies_within(self.strategy):
            if isinstance(strategy, flower_privacy.WRAPPERS) and not any(strategy is one for one in self.wrappers):
                raise InputError(
                    f"The strategy makes its {type(strategy).__name__} during a round, too late for flkit to pass the "
                    "model's buffers through it. Make it in __init__."
                )


@dataclass(frozen=True)
class QuietLog:
    """A logging filter that drops Flower's running commentary, and lets each of its warnings through once."""

    _seen: set[str] = field(default_factory=set)

    def filter(self, record: logging.LogRecord) -> bool:
        if not Path(record.pathname).is_relative_to(Path(flwr.__file__).parent):  # The user's own line.
            return True
        is_new = str(record.msg) not in self._seen
        self._seen.add(str(record.msg))
        return is_new and record.levelno >= logging.WARNING

    @contextmanager
    def applied(self) -> Iterator[None]:
        logger = logging.getLogger("flwr")
        logger.addFilter(self)
        try:
            yield
        finally:
            logger.removeFilter(self)


def _proximal_mu(config: Mapping[str, Any], norm: float | None) -> float:
    """Return the mu in what is sent to a client, and refuse all else but the `norm` to which it clips."""
    mu = 0.0
    for key, value in sorted(config.items()):
        is_norm_in_use = key in _NORM_KEYS and value == norm
        if key in _MU_KEYS:
            mu = float(value)
        elif not is_norm_in_use and key not in _KEYS_WITHOUT_EFFECT:
            raise InputError(
                f'The strategy sends clients "{key}", and flkit\'s clients read only proximal_mu and the norm of '
                "Flower's client-side clipping. To change their training, derive from horizontal.Strategy."
            )
    return mu


def _mean_loss_before(updates: Sequence[Update]) -> float:
    losses = [float(update.extras[LOSS_BEFORE]) for update in updates]
    return float(np.average(losses, weights=[update.n_rows for update in updates]))
