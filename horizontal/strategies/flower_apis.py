"""Flower's two interfaces for strategies, behind one that works with named arrays.

Strategies from `flwr.server.strategy` exchange lists of arrays, and those from `flwr.serverapp.strategy` messages.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, cast

import numpy as np
from flwr import app
from flwr.common import Code, FitRes, Parameters, Status, ndarrays_to_parameters, parameters_to_ndarrays
from flwr.server import strategy as legacy
from flwr.server.client_proxy import ClientProxy
from flwr.supercore.task_identity import TaskIdentity

from ...shared.arrays import Array, Weights
from ...shared.errors import InputError
from .flower_rules import client_proxy

_ROWS = "num-examples"
_EXTRA_ARRAY = "flkit.buffers"
_POLLS_ALLOWED = 5
_WAIT_SECONDS = 3


@dataclass(frozen=True)
class ClientInstruction:
    """What a strategy would send to one client."""

    changes_weights: bool
    config: Mapping[str, Any]


@dataclass(frozen=True)
class ClientResult:
    """What a strategy is told of one client's training."""

    client: int
    n_rows: int
    weights: Weights
    metrics: dict[str, float]


class FlowerApi(ABC):
    """One of Flower's interfaces. A payload is its container of arrays, and a reply its form of a `ClientResult`.

    Attributes:
        configure_method: The name of the strategy's method that is called before training.
        aggregate_method: The name of the one that is called after it.
    """

    configure_method: ClassVar[str]
    aggregate_method: ClassVar[str]

    def __init__(self, strategy: Any) -> None:
        self._strategy = strategy

    def initial_weights(self, clients: list[int]) -> list[bytes] | None:
        """Return the serialized weights from which the strategy wants to start, if it has any."""
        return None

    @abstractmethod
    def configure(self, round_: int, weights: Weights, clients: list[int]) -> list[ClientInstruction]:
        """Show the strategy the global weights, and return what it would send to each client that it picks."""

    @abstractmethod
    def aggregate(self, round_: int, results: Sequence[ClientResult]) -> list[Array] | None:
        """Return the next global weights in the order of a result's, or None if the strategy gives none."""

    @abstractmethod
    def append(self, payload: Any, array: Array) -> Any:
        """Return a payload that has one more array."""

    @abstractmethod
    def split(self, payload: Any) -> tuple[Any, Array]:
        """Undo `append`."""

    @abstractmethod
    def read(self, reply: Any) -> tuple[int, float, Any]:
        """Return a reply's client, its weight in a mean, and its payload."""

    @abstractmethod
    def with_payload(self, reply: Any, payload: Any) -> Any:
        """Return a copy of a reply that has another payload."""


class LegacyApi(FlowerApi):
    """The interface of `flwr.server.strategy`."""

    configure_method = "configure_fit"
    aggregate_method = "aggregate_fit"

    def initial_weights(self, clients: list[int]) -> list[bytes] | None:
        parameters = self._strategy.initialize_parameters(_ClientManager(clients))
        return None if parameters is None else list(parameters.tensors)

    def configure(self, round_: int, weights: Weights, clients: list[int]) -> list[ClientInstruction]:
        parameters = self._encode(weights)
        given = list(parameters.tensors)
        pairs = self._strategy.configure_fit(round_, parameters, _ClientManager(clients)) or []
        return [ClientInstruction(sent.parameters.tensors != given, sent.config) for _, sent in pairs]

    def aggregate(self, round_: int, results: Sequence[ClientResult]) -> list[Array] | None:
        replies = []
        for result in results:
            reply = FitRes(Status(Code.OK, ""), self._encode(result.weights), result.n_rows, {**result.metrics})
            replies.append((client_proxy(result.client), reply))
        parameters, _ = self._strategy.aggregate_fit(round_, replies, [])
        return None if parameters is None else self._decode(parameters, results[0].weights)

    def append(self, payload: Parameters, array: Array) -> Parameters:
        return replace(payload, tensors=payload.tensors + ndarrays_to_parameters([array]).tensors)

    def split(self, payload: Parameters) -> tuple[Parameters, Array]:
        (last,) = parameters_to_ndarrays(replace(payload, tensors=payload.tensors[-1:]))
        return replace(payload, tensors=payload.tensors[:-1]), last

    def read(self, reply: tuple[ClientProxy, FitRes]) -> tuple[int, float, Parameters]:
        client, result = reply
        return int(client.cid), result.num_examples, result.parameters

    def with_payload(self, reply: tuple[ClientProxy, FitRes], payload: Parameters) -> tuple[ClientProxy, FitRes]:
        client, result = reply
        return client, replace(result, parameters=payload)

    def _encode(self, weights: Weights) -> Parameters:
        if isinstance(self._strategy, legacy.FedAvgAndroid):  # It reads bare float32 values, without their shapes.
            return self._strategy.ndarrays_to_parameters([array.astype(np.float32) for array in weights.values()])
        return ndarrays_to_parameters(list(weights.values()))

    def _decode(self, parameters: Parameters, like: Weights) -> list[Array]:
        if isinstance(self._strategy, legacy.FedAvgAndroid):
            pairs = zip(self._strategy.parameters_to_ndarrays(parameters), like.values(), strict=True)
            return [flat.reshape(array.shape) for flat, array in pairs]
        return parameters_to_ndarrays(parameters)


class MessageApi(FlowerApi):
    """The interface of `flwr.serverapp.strategy`. A reply has the records "arrays" and "metrics"."""

    configure_method = "configure_train"
    aggregate_method = "aggregate_train"

    def configure(self, round_: int, weights: Weights, clients: list[int]) -> list[ClientInstruction]:
        _allow_messages()
        arrays = _as_record(weights)
        given = _serialized([arrays])
        instructions = []
        for message in self._strategy.configure_train(round_, arrays, app.ConfigRecord(), _NodeList(clients)) or []:
            content = message.content
            config: dict[str, Any] = {}
            for record in (*content.config_records.values(), *content.metric_records.values()):
                config.update(record)
            instructions.append(ClientInstruction(_serialized(content.array_records.values()) != given, config))
        return instructions

    def aggregate(self, round_: int, results: Sequence[ClientResult]) -> list[Array] | None:
        replies = []
        for result in results:
            metrics = app.MetricRecord({_ROWS: result.n_rows, **result.metrics})
            content = app.RecordDict({"arrays": _as_record(result.weights), "metrics": metrics})
            request = app.Message(app.RecordDict(), result.client, app.MessageType.TRAIN)
            replies.append(app.Message(content, reply_to=request))
        record, _ = self._strategy.aggregate_train(round_, replies)
        if record is None:
            return None
        names = results[0].weights.keys()
        # A record that was made from a list of arrays has numbers for keys.
        return [record[name].numpy() for name in (names if set(record) == names else record)]

    def append(self, payload: app.ArrayRecord, array: Array) -> app.ArrayRecord:
        return app.ArrayRecord({**payload, _EXTRA_ARRAY: app.Array(array)})

    def split(self, payload: app.ArrayRecord) -> tuple[app.ArrayRecord, Array]:
        arrays = dict(payload)
        extra = arrays.pop(_EXTRA_ARRAY)
        return app.ArrayRecord(arrays), extra.numpy()

    def read(self, reply: app.Message) -> tuple[int, float, app.ArrayRecord]:
        rows = cast(float, reply.content.metric_records["metrics"][_ROWS])
        return reply.metadata.src_node_id, rows, reply.content.array_records["arrays"]

    def with_payload(self, reply: app.Message, payload: app.ArrayRecord) -> app.Message:
        content = app.RecordDict({**reply.content, "arrays": payload})
        return app.Message(content=content, metadata=reply.metadata)  # type: ignore[call-overload, no-any-return]


class _ClientManager:
    """Stands in for Flower's client manager, which would wait for ever for its minimum of clients."""

    def __init__(self, clients: list[int]) -> None:
        self._clients = [client_proxy(client) for client in clients]

    def num_available(self) -> int:
        return len(self._clients)

    def all(self) -> dict[str, ClientProxy]:
        return {client.cid: client for client in self._clients}

    def sample(self, num_clients: int, *_: Any, **__: Any) -> list[ClientProxy]:
        return self._clients[:num_clients]


class _NodeList:
    """Stands in for Flower's grid. It lists the round's clients, and stops a strategy that waits for more."""

    def __init__(self, clients: list[int]) -> None:
        self._clients = clients
        self._polls = 0
        self._deadline = time.monotonic() + _WAIT_SECONDS

    def get_node_ids(self) -> list[int]:
        self._polls += 1
        if self._polls > _POLLS_ALLOWED and time.monotonic() > self._deadline:
            raise InputError(
                f"The strategy waits for more than the round's {len(self._clients)} clients. Lower its minimum, and "
                "use --quorum to skip rounds that have too few."
            )
        return list(self._clients)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"flkit exchanges the messages itself, so its grid has get_node_ids and no {name}")


def _allow_messages() -> None:
    """Give this process the identity that Flower stamps on a new message, unless a running server has done so."""
    for field in ("task_id", "run_id", "node_id"):
        try:
            getattr(TaskIdentity, field)
        except RuntimeError:
            setattr(TaskIdentity, field, 1)


def _as_record(weights: Weights) -> app.ArrayRecord:
    return app.ArrayRecord({name: app.Array(array) for name, array in weights.items()})


def _serialized(records: Iterable[app.ArrayRecord]) -> list[bytes]:
    return [array.data for record in records for array in record.values()]
