"""SCAFFOLD (Karimireddy et al., 2020)."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import Field

from ..base import Strategy

if TYPE_CHECKING:
    from ..client import Client
    from ..server import Server, Updates
    from ..tensors import Tensors, TensorTree


class Scaffold(Strategy):
    """Control variates turn each client's gradients towards those of the whole federation.

    A client's variate c_i estimates its own mean gradient, and is its state. The server's variate c is the mean of
    all clients' variates, weighted by rows as their weights are. `eta` is the server's learning rate.
    """

    name = "scaffold"
    paper = "Karimireddy et al., SCAFFOLD: Stochastic Controlled Averaging for Federated Learning, ICML 2020"
    key_settings = "the clients' and the server's learning rates"
    colour = "#88CCEE"
    needs_sgd = True

    eta: float = Field(1.0, gt=0)

    def broadcast(self, server: Server) -> TensorTree:
        return server.state.get("control") or {name: w.new_zeros(w.shape) for name, w in server.weights.items()}

    def before_training(self, client: Client) -> None:
        client.gradient_correction = {name: c - client.state.get(name, 0) for name, c in client.received.items()}

    def after_training(self, client: Client) -> None:
        # This is the paper's option II, which tells the mean gradient from how far the weights moved.
        step_length = client.optimizer_config.step_length(client.steps)
        trained = client.weights
        for name, c in client.received.items():
            change = (client.global_weights[name] - trained[name]) / step_length - c
            client.state[name] = client.state.get(name, 0) + change
            client.extras[name] = change

    def aggregate(self, server: Server, updates: Updates) -> Tensors:
        self._update_control(server, updates)
        return {name: w + self.eta * (updates.mean[name] - w) for name, w in server.weights.items()}

    def after_skipped_round(self, server: Server, updates: Updates) -> None:
        self._update_control(server, updates)

    def _update_control(self, server: Server, updates: Updates) -> None:
        share = updates.n_rows / server.n_rows
        server.state["control"] = {name: c + share * updates.extras[name] for name, c in self.broadcast(server).items()}
