"""FedAdagrad (Reddi et al., 2021)."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from pydantic import Field

from ..base import Strategy

if TYPE_CHECKING:
    from ..server import Server, Updates
    from ..tensors import Tensors


class FedAdagrad(Strategy):
    """The server applies the mean update by Adagrad, with learning rate `eta`. `tau` damps the adaptive rate."""

    name = "fedadagrad"
    paper = "Reddi et al., Adaptive Federated Optimization, ICLR 2021"
    key_settings = "eta, the server's learning rate; tau, which damps it"
    colour = "#332288"
    flower_class: ClassVar[str] = "FedAdagrad"

    eta: float = Field(0.03, gt=0)
    tau: float = Field(0.001, gt=0)

    def aggregate(self, server: Server, updates: Updates) -> Tensors:
        from ..flower_rules import optimizer_step

        return optimizer_step(self.flower_class, server, updates, **self.model_dump())
