"""FedSAM (Qu et al., 2022)."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import Field

from ..base import Strategy

if TYPE_CHECKING:
    from torch import Tensor

    from ..client import Client


class FedSAM(Strategy):
    """Clients take sharpness-aware steps: each uses the gradient at the worst point within `rho` of the weights."""

    name = "fedsam"
    paper = "Qu et al., Generalized Federated Learning via Sharpness Aware Minimization, ICML 2022"
    key_settings = "rho, the radius in which the loss should be flat"

    rho: float = Field(0.05, ge=0)

    def step(self, client: Client, inputs: Tensor, targets: Tensor) -> None:
        self.loss(client, inputs, targets).backward()
        gradients = {w: w.grad for w in client.model.parameters() if w.grad is not None}
        originals = {w: w.detach().clone() for w in gradients}
        norm = sum(gradient.square().sum() for gradient in gradients.values()) ** 0.5
        for w, gradient in gradients.items():
            w.data.add_(gradient * (self.rho / (norm + 1e-12)))

        client.optimizer.zero_grad()
        self.loss(client, inputs, targets).backward()
        for w, original in originals.items():
            w.data.copy_(original)
        client.optimizer.step()
