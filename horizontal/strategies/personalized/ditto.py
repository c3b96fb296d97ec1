"""Ditto (Li et al., 2021)."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import AliasChoices, Field

from ..base import Strategy

if TYPE_CHECKING:
    from ..client import Client


class Ditto(Strategy):
    """Beside FedAvg's global model, each client trains a personal model v, and is scored with that.

    The personal model minimizes the client's loss plus lam/2 · ‖v − w_global‖².
    """

    name = "ditto"
    paper = "Li et al., Ditto: Fair and Robust Federated Learning Through Personalization, ICML 2021"
    key_settings = "lam, the pull of the personal model towards the global one"

    lam: float = Field(0.1, ge=0, validation_alias=AliasChoices("lam", "lambda"))

    def train(self, client: Client) -> None:
        client.fit()
        update = client.weights

        client.load(client.state.get("personal", client.global_weights))
        client.proximal_mu = self.lam
        client.fit()
        client.state["personal"] = client.weights

        client.load(update)

    def personalize(self, client: Client) -> None:
        client.load(client.state.get("personal", {}))
