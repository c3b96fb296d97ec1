"""The interface of a federated algorithm, which is one of flkit's four extension points."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, ClassVar

from pydantic import ConfigDict

from ...shared.options import Options
from .declaration import StrategyMeta

if TYPE_CHECKING:  # The command's help lists the strategies, and must not wait for torch to load.
    from torch import Tensor, nn

    from .client import Client
    from .server import Server, Updates
    from .tensors import Tensors, TensorTree


class Strategy(Options, metaclass=StrategyMeta):
    """A federated algorithm: its client half and its server half. As it stands, this class is FedAvg.

    Override the hooks that your algorithm changes. Annotated attributes are hyperparameters, which `--param` sets.
    A strategy is immutable: keep what must last from round to round in `client.state` and `server.state`.

    In each round the server calls `broadcast`. Each chosen client calls `before_training`, `train` and
    `after_training`. The server calls `aggregate`, and each client calls `personalize` and scores the result.

    Attributes:
        name: What `--strategy` calls a built-in strategy.
        paper: The paper that a report cites.
        key_settings: The settings that matter most, for a report.
        colour: The strategy's colour in figures. By default one is chosen for it.
        needs_each_update: Whether `aggregate` reads `updates.each`. If it needs only the means, updates are summed as
            they arrive, and memory does not grow with the number of clients.
        needs_sgd: Whether the algorithm is only right when clients train with SGD.
        needs_classes: Whether the algorithm is only for classification.
        is_baseline: Whether clients share nothing, so that there is no federation.
        pools_data: Whether all clients' rows are first pooled into one client.

    Example:
        >>> class Proximal(horizontal.Strategy):
        ...     mu: float = 0.01
        ...
        ...     def loss(self, client, inputs, targets):
        ...         weights = client.model.named_parameters()
        ...         drift = sum((w - client.global_weights[name]).square().sum() for name, w in weights)
        ...         return super().loss(client, inputs, targets) + self.mu / 2 * drift
        >>> horizontal.run(dataset="digits", strategy=Proximal, param={"mu": 0.1})
    """

    model_config = ConfigDict(defer_build=True)

    name: ClassVar[str] = ""
    paper: ClassVar[str] = ""
    key_settings: ClassVar[str] = ""
    colour: ClassVar[str | None] = None
    needs_each_update: ClassVar[bool] = False
    needs_sgd: ClassVar[bool] = False
    needs_classes: ClassVar[bool] = False
    is_baseline: ClassVar[bool] = False
    pools_data: ClassVar[bool] = False

    # The client half.

    def local_weights(self, model: nn.Module, layers: list[str]) -> Iterable[str]:
        """Return the names of the parameters and buffers that stay at each client, and are never sent.

        Args:
            model: The untrained model.
            layers: The names of its layers that have parameters, in the order in which they run.
        """
        return ()

    def before_training(self, client: Client) -> None:
        """Prepare a client's training, such as by setting `client.proximal_mu` or `client.frozen`."""

    def train(self, client: Client) -> None:
        """Do a client's whole local training. The weights that the client then has are its update."""
        client.fit()

    def step(self, client: Client, inputs: Tensor, targets: Tensor) -> None:
        """Take one optimizer step on a batch."""
        self.loss(client, inputs, targets).backward()
        client.optimizer.step()

    def loss(self, client: Client, inputs: Tensor, targets: Tensor) -> Tensor:
        """Return the loss of one batch."""
        return client.task_loss(client.model(inputs), targets)

    def after_training(self, client: Client) -> None:
        """Update `client.state`, and put into `client.extras` what the server needs beside the weights."""

    def personalize(self, client: Client) -> None:
        """Turn the client's weights into those of the model to evaluate. No change made here is sent or kept."""

    # The server half.

    @property
    def min_updates(self) -> int:
        """The fewest updates that `aggregate` can work with. A round that has fewer is skipped."""
        return 1

    def broadcast(self, server: Server) -> TensorTree:
        """Return what clients get beside the weights, which they find in `client.received`."""
        return {}

    def aggregate(self, server: Server, updates: Updates) -> Tensors:
        """Return the next global weights by name. Whatever is left out becomes the clients' mean."""
        return updates.mean

    def after_skipped_round(self, server: Server, updates: Updates) -> None:
        """Keep `server.state` in step with clients that trained in a round with too few updates to aggregate."""

    @classmethod
    def overrides(cls, *hooks: str) -> bool:
        """Return whether this strategy replaces any of these hooks."""
        return any(getattr(cls, hook) is not getattr(Strategy, hook) for hook in hooks)

    @classmethod
    def spelling(cls, name: str) -> str:
        return f"--param {name}"
