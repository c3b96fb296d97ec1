"""Flower's server rules, called on named arrays."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from types import SimpleNamespace
from typing import Any, cast

import numpy as np
from flwr.common import Code, FitRes, Parameters, Status, ndarrays_to_parameters, parameters_to_ndarrays
from flwr.server import strategy as flower
from flwr.server.client_proxy import ClientProxy
from threadpoolctl import ThreadpoolController

from ..shared.arrays import Weights, cast_like, weighted_mean
from .federation import Reply

Moments = dict[str, Weights]
# From the weights, the moments, the replies and the number of this aggregation, to the next weights and moments.
ServerRule = Callable[[Weights, Moments, list[Reply], int], tuple[Weights, Moments]]

# Where Flower's server optimizers keep what they carry from round to round.
_MOMENTS = ("momentum_vector", "m_t", "v_t")
_thread_pools = cache(ThreadpoolController)


@dataclass(frozen=True)
class FlowerRule:
    """The rule is built anew each time, so all its state is in what is returned.

    One that reads only the clients' mean gets that as a single reply, since Flower copies each reply four times.
    """

    make: Callable[..., flower.Strategy]
    reads_mean: bool = False

    def __call__(
        self, weights: Weights, moments: Moments, replies: list[Reply], number: int
    ) -> tuple[Weights, Moments]:
        rule = self.make(initial_parameters=as_parameters(weights), fit_metrics_aggregation_fn=lambda _: {})
        for attribute, saved in moments.items():
            setattr(rule, attribute, [saved[name] for name in weights])
        if self.reads_mean:
            updates = [{name: reply.weights[name] for name in weights} for reply in replies]
            replies = [replace(replies[0], weights=weighted_mean(updates, [r.size for r in replies]), size=1)]
        merged = merge(rule, weights, replies, number)
        return merged, {a: _like(weights, getattr(rule, a)) for a in _MOMENTS if getattr(rule, a, None)}


def flower_rule(name: str, param: dict[str, Any]) -> ServerRule:
    adaptive = {"fedadam": flower.FedAdam, "fedyogi": flower.FedYogi, "fedadagrad": flower.FedAdagrad}
    if name in adaptive:
        return FlowerRule(partial(adaptive[name], **param), reads_mean=True)
    if name == "fedavgm":
        settings = {"server_momentum": param["beta"], "server_learning_rate": param["eta"]}
        return FlowerRule(partial(flower.FedAvgM, **settings), reads_mean=True)
    if name == "median":
        return FlowerRule(flower.FedMedian)
    if name == "trimmed-mean":
        return partial(_trimmed_mean, param["beta"])
    if name == "krum":
        return FlowerRule(
            partial(flower.Krum, num_malicious_clients=param["malicious"], num_clients_to_keep=param["keep"])
        )
    # FedProx, FedPer and FedBN differ on the client alone.
    return FlowerRule(flower.FedAvg, reads_mean=True)


def _trimmed_mean(
    beta: float, weights: Weights, moments: Moments, replies: list[Reply], number: int
) -> tuple[Weights, Moments]:
    """Flower rounds down, which among few clients would trim nothing."""
    share = max(beta, 1.01 / len(replies)) if beta and len(replies) > 2 else beta
    return FlowerRule(partial(flower.FedTrimmedAvg, beta=share))(weights, moments, replies, number)


def merge(rule: flower.Strategy, weights: Weights, replies: list[Reply], number: int) -> Weights:
    """The rule's aggregate of the tensors that `weights` names. By Flower's convention, none means no change."""
    results = []
    for reply in replies:
        update = as_parameters({name: reply.weights[name] for name in weights})
        results.append((proxy(reply.client), FitRes(Status(Code.OK, ""), update, reply.size, {**reply.tally.scores()})))
    # BLAS's threads would spin against the other workers, and make Krum's sums depend on the number of cores.
    with _thread_pools().limit(limits=1, user_api="blas"):
        merged, _ = rule.aggregate_fit(number, results, [])
    return weights if merged is None else _like(weights, parameters_to_ndarrays(merged))


def as_parameters(weights: Weights) -> Parameters:
    return ndarrays_to_parameters(list(weights.values()))


def proxy(client: int) -> ClientProxy:
    """A rule may ask who a client is, but never calls it."""
    return cast(ClientProxy, SimpleNamespace(cid=str(client), node_id=client))


def _like(weights: Weights, arrays: list[Any]) -> Weights:
    """FedAdam answers in float64, which would double the bytes sent."""
    if [np.shape(array) for array in arrays] != [like.shape for like in weights.values()]:
        raise ValueError("its arrays do not have the shapes of the model's")
    return {name: cast_like(array, like) for (name, like), array in zip(weights.items(), arrays, strict=True)}
