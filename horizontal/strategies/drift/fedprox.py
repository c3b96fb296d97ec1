"""FedProx (Li et al., 2020)."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import AliasChoices, Field

from ..base import Strategy

if TYPE_CHECKING:
    from ..client import Client


class FedProx(Strategy):
    """Each client minimizes its loss plus mu/2 · ‖w − w_global‖², which keeps it close to the global model."""

    name = "fedprox"
    paper = "Li et al., Federated Optimization in Heterogeneous Networks, MLSys 2020"
    key_settings = "mu, the pull towards the global model"
    colour = "#D55E00"

    mu: float = Field(0.01, ge=0, validation_alias=AliasChoices("mu", "proximal_mu"))

    def before_training(self, client: Client) -> None:
        client.proximal_mu = self.mu
