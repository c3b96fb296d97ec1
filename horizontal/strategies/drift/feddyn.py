"""FedDyn (Acar et al., 2021)."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import Field

from ..base import Strategy

if TYPE_CHECKING:
    from ..client import Client
    from ..server import Server, Updates
    from ..tensors import Tensors


class FedDyn(Strategy):
    """A regularizer that changes every round moves each client's optimum to that of the federation.

    A client minimizes L(w) − ⟨g, w⟩ + alpha/2 · ‖w − w_global‖², where its state g tracks its gradient at its last
    solution. The server's state h is the mean of all clients' g. As in the paper, every client counts alike.
    """

    name = "feddyn"
    paper = "Acar et al., Federated Learning Based on Dynamic Regularization, ICLR 2021"
    key_settings = "alpha, the strength of the regularizer"

    alpha: float = Field(0.01, gt=0)

    def before_training(self, client: Client) -> None:
        client.update_weight = 1
        client.proximal_mu = self.alpha
        client.gradient_correction = {name: -g for name, g in client.state.items()}

    def after_training(self, client: Client) -> None:
        trained = client.weights
        for name in client.trainable:
            client.state[name] = client.state.get(name, 0) - self.alpha * (trained[name] - client.global_weights[name])

    def aggregate(self, server: Server, updates: Updates) -> Tensors:
        self._update_h(server, updates)
        return {name: mean - server.state[name] / self.alpha for name, mean in updates.mean.items()}

    def after_skipped_round(self, server: Server, updates: Updates) -> None:
        self._update_h(server, updates)

    def _update_h(self, server: Server, updates: Updates) -> None:
        share = updates.count / server.n_clients
        for name, w in server.weights.items():
            server.state[name] = server.state.get(name, 0) - self.alpha * share * (updates.mean[name] - w)
