"""Flower's server optimizers and robust rules, as functions of named tensors."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from functools import cache
from types import SimpleNamespace
from typing import Any, cast

import numpy as np
import torch
from flwr.app import ArrayRecord, RecordDict
from flwr.common import Code, FitRes, Parameters, Status, ndarrays_to_parameters, parameters_to_ndarrays
from flwr.server import strategy as flower
from flwr.server.client_proxy import ClientProxy
from flwr.server.strategy.aggregate import aggregate_median, aggregate_trimmed_avg
from flwr.serverapp.strategy.multikrum import select_multikrum
from threadpoolctl import ThreadpoolController

from ...shared.arrays import Array, cast_like
from .server import Server, Update, Updates
from .tensors import Tensors

# The attributes in which Flower's server optimizers keep what they carry from round to round.
_OPTIMIZER_STATE = ("momentum_vector", "m_t", "v_t")
_thread_pools = cache(ThreadpoolController)


def optimizer_step(flower_class: str, server: Server, updates: Updates, **settings: float) -> Tensors:
    """Apply the mean update with one of Flower's server optimizers.

    The optimizer is built anew each time, so all its state is in `server.state`.
    """
    weights = server.weights
    optimizer = getattr(flower, flower_class)(
        initial_parameters=as_parameters(weights), fit_metrics_aggregation_fn=no_metrics, **settings
    )
    for attribute, saved in server.state.items():
        setattr(optimizer, attribute, [saved[name].numpy() for name in weights])
    mean = FitRes(Status(Code.OK, ""), as_parameters(updates.mean), 1, {})
    stepped, _ = optimizer.aggregate_fit(server.aggregation, [(client_proxy(0), mean)], [])
    for attribute in _OPTIMIZER_STATE:
        if arrays := getattr(optimizer, attribute, None):
            server.state[attribute] = named_like(weights, arrays)
    return named_like(weights, parameters_to_ndarrays(stepped))


def median(updates: Sequence[Update]) -> Tensors:
    """Return the median of each weight and buffer."""
    return named_like(_all_tensors(updates[0]), aggregate_median(_as_results(updates)))


def trimmed_mean(updates: Sequence[Update], share: float) -> Tensors:
    """Return the mean of each weight and buffer, without this share of the updates at each end."""
    return named_like(_all_tensors(updates[0]), aggregate_trimmed_avg(_as_results(updates), share))


def select_by_krum(updates: Sequence[Update], malicious: int, count: int) -> list[Update]:
    """Return the `count` updates that are nearest to their neighbours."""
    records = [RecordDict({"weights": ArrayRecord(_as_arrays(update.weights.values()))}) for update in updates]
    with one_blas_thread():
        chosen = select_multikrum(records, malicious, count)
    return [update for update, record in zip(updates, records, strict=True) if any(record is one for one in chosen)]


def one_blas_thread() -> AbstractContextManager[Any]:
    """Limit NumPy to one thread. More would compete with the workers, and make sums depend on the number of cores."""
    return cast(AbstractContextManager[Any], _thread_pools().limit(limits=1, user_api="blas"))


def as_parameters(tensors: Tensors) -> Parameters:
    """Serialize tensors as Flower's list of arrays, which keeps their order and not their names."""
    return ndarrays_to_parameters(_as_arrays(tensors.values()))


def no_metrics(client_metrics: object) -> dict[str, Any]:
    """Aggregate no metrics. flkit does that itself, and Flower warns unless it is given such a function."""
    return {}


def client_proxy(client: int) -> ClientProxy:
    """Return a stand-in for Flower's proxy. A rule may ask who a client is, but never calls it."""
    return cast(ClientProxy, SimpleNamespace(cid=str(client), node_id=client))


def named_like(tensors: Tensors, arrays: Sequence[Any]) -> Tensors:
    """Give Flower's list of arrays the names and types of these tensors. FedAdam, for one, answers in float64."""
    if [np.shape(array) for array in arrays] != [tuple(tensor.shape) for tensor in tensors.values()]:
        raise ValueError("The arrays that it returned do not have the shapes of the model's trainable weights.")
    pairs = zip(tensors.items(), arrays, strict=True)
    return {name: torch.tensor(cast_like(array, like.numpy())) for (name, like), array in pairs}


def _all_tensors(update: Update) -> Tensors:
    return update.weights | update.buffers


def _as_results(updates: Sequence[Update]) -> list[tuple[list[Array], int]]:
    return [(_as_arrays(_all_tensors(update).values()), update.n_rows) for update in updates]


def _as_arrays(tensors: Iterable[torch.Tensor]) -> list[Array]:
    return [tensor.numpy() for tensor in tensors]
