"""FedAvgM (Hsu et al., 2019)."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import AliasChoices, Field

from ..base import Strategy

if TYPE_CHECKING:
    from ..server import Server, Updates
    from ..tensors import Tensors


class FedAvgM(Strategy):
    """The server applies the mean update by SGD with momentum `beta` and learning rate `eta`."""

    name = "fedavgm"
    paper = (
        "Hsu et al., Measuring the Effects of Non-Identical Data Distribution for Federated Visual Classification, 2019"
    )
    key_settings = "beta, the server's momentum"
    colour = "#44AA99"

    beta: float = Field(0.5, ge=0, lt=1, validation_alias=AliasChoices("beta", "server_momentum"))
    eta: float = Field(1.0, gt=0, validation_alias=AliasChoices("eta", "server_learning_rate"))

    def aggregate(self, server: Server, updates: Updates) -> Tensors:
        from ..flower_rules import optimizer_step

        return optimizer_step("FedAvgM", server, updates, server_momentum=self.beta, server_learning_rate=self.eta)
