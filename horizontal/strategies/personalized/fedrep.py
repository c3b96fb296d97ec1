"""FedRep (Collins et al., 2021)."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from pydantic import Field

from ..base import Strategy
from ..layers import head_and_body

if TYPE_CHECKING:
    from torch import nn

    from ..client import Client


class FedRep(Strategy):
    """Clients share a representation, and each keeps a head. A client trains its head first, and then the body."""

    name = "fedrep"
    paper = "Collins et al., Exploiting Shared Representations for Personalized Federated Learning, ICML 2021"
    key_settings = "head_epochs, the epochs for which the head is trained alone"

    head_epochs: int = Field(1, ge=1)

    def local_weights(self, model: nn.Module, layers: list[str]) -> Iterable[str]:
        head, _ = head_and_body(model.state_dict(), layers)
        return head

    def train(self, client: Client) -> None:
        head, body = head_and_body(client.trainable, client.layers)
        client.frozen = body
        client.fit(epochs=self.head_epochs)
        client.frozen = head
        client.fit()
