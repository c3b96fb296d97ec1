"""What the server half of a strategy works with: the server, and the clients' updates."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch

from ...shared.arrays import ArrayTree, RunningMean, Weights, cast_like, flatten, unflatten, weighted_mean
from ...shared.errors import FlkitError
from ...shared.tasks.metrics import MetricSums, Scores
from .tensors import Tensors, TensorTree, to_arrays, to_tensors

# Under this key, the server's state names what a Flower strategy holds that a checkpoint cannot.
UNSAVED = "unsaved"


class WeightLayout:
    """The names of the tensors that clients and the server share, in the model's order."""

    def __init__(self, trainable: Sequence[str], buffers: Sequence[str]) -> None:
        self.trainable = list(trainable)
        self.buffers = list(buffers)  # Frozen parameters count among these.
        self.order = {name: position for position, name in enumerate([*trainable, *buffers])}

    def tensors(self, weights: Weights, names: Sequence[str]) -> Tensors:
        return to_tensors({name: weights[name] for name in names}, self.order)


class Server:
    """The server, as a strategy sees it.

    Attributes:
        round: The round's number, from 1.
        aggregation: The number of this aggregation, from 1. It falls behind `round` when rounds are skipped.
        n_clients: The number of clients in the federation, present or not.
        n_rows: The training rows of all those clients.
        is_simulation: Whether the clients are simulated. If not, noise that protects them must not follow the seed.
    """

    def __init__(
        self,
        layout: WeightLayout,
        weights: Weights,
        state: ArrayTree,
        *,
        round_: int,
        aggregation: int,
        n_clients: int,
        n_rows: int,
        is_simulation: bool = False,
    ) -> None:
        self.round = round_
        self.aggregation = aggregation
        self.n_clients = n_clients
        self.n_rows = n_rows
        self.is_simulation = is_simulation
        self._layout = layout
        self._weights = weights
        self._saved_state = state

    @cached_property
    def weights(self) -> Tensors:
        """The global trainable weights with which the round began."""
        return self._layout.tensors(self._weights, self._layout.trainable)

    @cached_property
    def buffers(self) -> Tensors:
        """The global buffers and frozen weights with which the round began."""
        return self._layout.tensors(self._weights, self._layout.buffers)

    @cached_property
    def state(self) -> TensorTree:
        """A dictionary of tensors, or of such dictionaries, that is empty at first and is kept across rounds."""
        return to_tensors(self._saved_state, self._layout.order)

    def state_to_save(self) -> ArrayTree:
        return to_arrays(self.state, "server.state")


@dataclass(frozen=True)
class Update:
    """What one client sent after training.

    Attributes:
        client: The client's number.
        n_rows: Its training rows.
        scores: Its metrics on the batches that it trained on.
        weights: Its trainable weights.
        buffers: Its buffers and frozen weights.
        extras: What it put into `client.extras`.
    """

    client: int
    n_rows: int
    scores: Scores
    weights: Tensors
    buffers: Tensors
    extras: TensorTree


class Updates:
    """A round's updates, which are summed as they arrive, in the order of the clients.

    Attributes:
        count: The number of updates.
        n_rows: The training rows of the clients that sent them.
        total_weight: The sum of those clients' `update_weight`.
    """

    def __init__(self, layout: WeightLayout, *, keep_each: bool) -> None:
        self.count = 0
        self.n_rows = 0
        self.total_weight = 0.0
        self._layout = layout
        self._each: list[Update] | None = [] if keep_each else None
        self._weights = RunningMean()
        self._buffers = RunningMean()
        self._extras = RunningMean()

    @cached_property
    def mean(self) -> Tensors:
        """The mean of the trainable weights, in which a client counts by its `update_weight`: as a rule, its rows."""
        return {name: torch.from_numpy(array) for name, array in self._weights.result().items()}

    @cached_property
    def extras(self) -> TensorTree:
        """The mean of `client.extras`, in which a client counts by its rows, and as zero where it sent nothing."""
        return to_tensors(unflatten(self._extras.result()), self._layout.order)

    @property
    def each(self) -> list[Update]:
        """Every client's own update, for a strategy that sets `needs_each_update`."""
        if self._each is None:
            raise FlkitError("The strategy reads updates.each. Give its class the line: needs_each_update = True")
        return self._each

    def add(
        self, client: int, weights: Weights, extras: ArrayTree, n_rows: int, weight: float, sums: MetricSums
    ) -> None:
        """Add one client's update. This is for flkit itself, and not for strategies."""
        layout = self._layout
        self.count += 1
        self.n_rows += n_rows
        self.total_weight += weight
        self._weights.add({name: weights[name] for name in layout.trainable}, weight)
        self._buffers.add({name: weights[name] for name in layout.buffers}, n_rows)
        # The mean of whole numbers, such as counts, must not be rounded.
        self._extras.add({key: array * 1.0 for key, array in flatten(extras).items()}, n_rows)
        if self._each is not None:
            trainable = layout.tensors(weights, layout.trainable)
            buffers = layout.tensors(weights, layout.buffers)
            self._each.append(
                Update(client, n_rows, sums.scores(), trainable, buffers, to_tensors(extras, layout.order))
            )

    def completed(self, aggregated: Tensors, before: Weights) -> Weights:
        """Return the next global weights: what `aggregate` gave, and the clients' mean for the rest.

        Buffers are averaged unless a rule returns them, since a server optimizer could push a variance below zero.
        """
        weights = to_arrays(aggregated, "What aggregate returns")
        for name, array in weights.items():
            if name not in before or getattr(array, "shape", None) != before[name].shape:
                raise FlkitError(f'aggregate returned "{name}", and the shared model has no such tensor of that shape.')
        means = self._buffers.result()
        if not weights.keys() >= set(self._layout.trainable):
            means |= self._weights.result()
        return {name: cast_like((weights if name in weights else means)[name], like) for name, like in before.items()}


def mean_of(updates: Sequence[Update]) -> Tensors:
    """Return the mean of some updates' weights and buffers, in which each counts by its rows."""
    arrays = (to_arrays(update.weights | update.buffers, "An update") for update in updates)
    return to_tensors(weighted_mean(arrays, [update.n_rows for update in updates]), {})
