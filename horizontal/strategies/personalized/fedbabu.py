"""FedBABU (Oh et al., 2022)."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from pydantic import Field

from ..base import Strategy
from ..layers import head_and_body

if TYPE_CHECKING:
    from torch import nn

    from ..client import Client


class FedBABU(Strategy):
    """Only the body is trained and averaged, under a head that stays as it was initialized.

    Before it is scored, each client fine-tunes a copy of the whole model on its own rows.
    """

    name = "fedbabu"
    paper = "Oh et al., FedBABU: Towards Enhanced Representation for Federated Image Classification, ICLR 2022"
    key_settings = "finetune_epochs, the epochs of fine-tuning before a client is scored"

    finetune_epochs: int = Field(1, ge=0)

    def local_weights(self, model: nn.Module, layers: list[str]) -> Iterable[str]:
        head, _ = head_and_body(model.state_dict(), layers)
        return head

    def before_training(self, client: Client) -> None:
        client.frozen, _ = head_and_body(client.trainable, client.layers)

    def personalize(self, client: Client) -> None:
        client.fit(epochs=self.finetune_epochs)
