"""The client halves that some of Flower's strategies need. They are part of flkit, so sites run them with no file."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import Field

from .base import Strategy
from .registry import STRATEGIES

if TYPE_CHECKING:
    from torch import Tensor

    from .client import Client

# The keys in `client.received` and `client.extras`.
CLIPPING_NORM = "clipping_norm"
WAS_CLIPPED = "was_clipped"
LOSS_BEFORE = "loss_before"


class FlowerClient(Strategy):
    """Trains with a proximal term of strength `mu`, and clips its update if the server has sent a norm."""

    name = "flower-client"

    mu: float = Field(0.0, ge=0)

    def before_training(self, client: Client) -> None:
        client.proximal_mu = self.mu

    def after_training(self, client: Client) -> None:
        if CLIPPING_NORM not in client.received:
            return
        limit = float(client.received[CLIPPING_NORM])
        start = client.global_weights
        trained = client.weights
        changes = {name: change(start[name], trained[name]) for name in start if start[name].is_floating_point()}
        norm = sum(float(tensor.double().square().sum()) for tensor in changes.values()) ** 0.5
        if norm > limit:
            client.load({name: start[name] + tensor * (limit / norm) for name, tensor in changes.items()})
        client.extras[WAS_CLIPPED] = int(norm > limit)


class FlowerClientWithLoss(FlowerClient):
    """Also reports the global model's loss on its training rows, by which q-FedAvg weighs an update."""

    name = "flower-client-with-loss"

    def train(self, client: Client) -> None:
        client.extras[LOSS_BEFORE] = client.evaluate()["loss"]
        client.fit()


# Every client half that a site runs when the server names it. `--strategy` does not offer the two of this file.
SITE_STRATEGIES = STRATEGIES | {half.name: half for half in (FlowerClient, FlowerClientWithLoss)}


def change(before: Tensor, after: Tensor) -> Tensor:
    """Return `after - before`, which is zero, and not NaN, where both hold the same infinity, as a mask may."""
    return (after - before).where(after != before, 0)
