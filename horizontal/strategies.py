"""What a strategy comes to: what stays personal, how clients train, and Flower's rule for the server."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np
from flwr.common import Code, FitRes, Status, ndarrays_to_parameters, parameters_to_ndarrays
from flwr.server import strategy as flower
from flwr.server.client_proxy import ClientProxy
from torch import nn

from ..shared import modules
from ..shared.arrays import Weights, weighted_mean
from ..shared.errors import InputError, suggest
from ..shared.optimizer import Descent
from ..shared.training import Recipe
from .architectures import Shape
from .federation import Reply
from .models import layers_in_order
from .spec import Spec

Moments = dict[str, Weights]
# Where Flower's server optimizers keep what they carry from round to round.
_MOMENTS = ("momentum_vector", "m_t", "v_t")


@dataclass(frozen=True)
class Strategy:
    rule: Callable[..., flower.Strategy]
    recipe: Recipe
    trainable: frozenset[str]
    personal: frozenset[str]

    def aggregate(
        self, weights: Weights, moments: Moments, replies: list[Reply], number: int
    ) -> tuple[Weights, Moments]:
        """The `number`th aggregation. The rule is built anew each time, so all its state is in what is returned."""
        sizes, names = [reply.tally.rows for reply in replies], sorted(self.trainable & weights.keys())
        # A server optimizer can push a running variance below zero, so buffers are only averaged.
        buffers = weighted_mean(
            [{n: w for n, w in r.weights.items() if n not in self.trainable} for r in replies], sizes
        )
        if not names:
            return buffers, moments
        rule = self.rule(
            initial_parameters=ndarrays_to_parameters([weights[name] for name in names]),
            fit_metrics_aggregation_fn=lambda _: {},
        )
        for attribute, saved in moments.items():
            setattr(rule, attribute, [saved[name] for name in names])
        updates = [ndarrays_to_parameters([reply.weights[name] for name in names]) for reply in replies]
        results = [
            (cast(ClientProxy, None), FitRes(Status(Code.OK, ""), update, size, {}))
            for update, size in zip(updates, sizes, strict=True)
        ]
        with np.errstate(all="ignore"):  # The round loop reports an overflow as divergence.
            merged, _ = rule.aggregate_fit(number, results, [])
            assert merged is not None
            moments = {a: _by_name(names, getattr(rule, a)) for a in _MOMENTS if getattr(rule, a, None)}
            return buffers | _by_name(names, parameters_to_ndarrays(merged)), moments


def _by_name(names: list[str], arrays: list[Any]) -> Weights:
    """FedAdam answers in float64, which would double the bytes sent."""
    return {name: np.asarray(array, np.float32) for name, array in zip(names, arrays, strict=True)}


def make_strategy(spec: Spec, model: nn.Module, shape: Shape) -> Strategy:
    """A baseline is a federation that shares nothing, and whose clients keep their optimizer."""
    descent = Descent(spec.optimizer, spec.lr, spec.momentum, spec.weight_decay)
    recipe = Recipe(descent, spec.batch_size, spec.local_epochs, spec.param.get("mu", 0), spec.is_baseline)
    personal = list(modules.tensors(model)) if spec.is_baseline else []
    if spec.strategy == "fedper":
        personal = _personal_tensors(model, shape, spec.param["personal_layers"])
    return Strategy(_rule(spec), recipe, frozenset(modules.trainable(model)), frozenset(personal))


def _rule(spec: Spec) -> Callable[..., flower.Strategy]:
    if spec.strategy == "fedavgm":
        return partial(flower.FedAvgM, server_momentum=spec.param["beta"], server_learning_rate=spec.param["eta"])
    if spec.strategy == "fedadam":
        return partial(flower.FedAdam, **spec.param)
    # FedProx and FedPer differ on the client alone. Not in place, the sum rounds as FedAvgM's does.
    return partial(flower.FedAvg, inplace=False)


def _personal_tensors(model: nn.Module, shape: Shape, wanted: int | list[str]) -> list[str]:
    layers, names = layers_in_order(model, shape), list(modules.tensors(model))
    if isinstance(wanted, int):
        last = layers[max(len(layers) - wanted, 0) :]
        personal = [name for name in names if name.rpartition(".")[0] in last]
    else:
        for layer in wanted:
            if not any(name.startswith(f"{layer}.") for name in names):
                raise InputError(f'The model has no layer "{layer}" with weights. {suggest(layer, layers)}')
        personal = [name for name in names if name.startswith(tuple(f"{layer}." for layer in wanted))]
    if modules.trainable(model).keys() <= set(personal):
        raise InputError(
            f"personal_layers leaves none of the model's {len(layers)} layers to share. "
            "Choose fewer, or --strategy local."
        )
    return personal
